//! The addresses that a Git include may have.

use std::{fmt, path::PathBuf};

use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GitUrl {
    /// Without user name or trailing slash.
    Http(Url),
    Ssh(SshUrl),
    Local(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshUrl {
    pub user: String,
    pub address: Address,
    /// As the server gets it: without a leading slash, it starts at the user's home.
    pub path: String,
}

/// Where a connection goes. An IPv6 host has its brackets.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn of(url: &Url) -> Self {
        // SOCKS is the only scheme in use whose port `url` does not know.
        Self {
            host: url.host_str().unwrap_or_default().to_lowercase(),
            port: url.port_or_known_default().unwrap_or(1080),
        }
    }

    pub fn bare_host(&self) -> &str {
        self.host.trim_matches(['[', ']'])
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

const HOLDS_PASSWORD: &str = "holds a password; move it to a Secret and name that in secretRef";

impl GitUrl {
    /// Errors never quote the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() || text.contains(char::is_control) {
            return Err("must be a repository's URL or path, on one line".into());
        }
        if !text.contains("://") {
            let host_end = text.find("]:").map(|at| at + 1).or_else(|| text.find(':'));
            return match host_end.map(|at| (&text[..at], &text[at + 1..])) {
                Some((login, _)) if login.contains('/') => Ok(Self::Local(text.into())),
                Some((_, path)) if path.split_once('@').is_some_and(|(_, rest)| rest.contains(':')) => {
                    Err(HOLDS_PASSWORD.into())
                }
                Some((login, path)) => {
                    let (user, host) = login.rsplit_once('@').unwrap_or(("", login));
                    Self::ssh(user, host, 22, path)
                }
                None => Ok(Self::Local(text.into())),
            };
        }
        let mut url = Url::parse(text).map_err(|error| format!("is not a URL: {error}"))?;
        if url.password().is_some() {
            return Err(HOLDS_PASSWORD.into());
        }
        if url.query().is_some() || url.fragment().is_some() {
            return Err("has a \"?\" or \"#\" part; name the branch in ref and credentials in secretRef".into());
        }
        match url.scheme() {
            "http" | "https" => {
                // Azure DevOps prints its URLs with a user name, which no request needs.
                let _ = url.set_username("");
                let path = url.path().trim_end_matches('/').to_owned();
                url.set_path(&path);
                Ok(Self::Http(url))
            }
            "ssh" => {
                let [user, path] =
                    [url.username(), url.path()].map(|part| percent_decode_str(part).decode_utf8_lossy());
                let path = path.strip_prefix('/').filter(|rest| rest.starts_with('~')).unwrap_or(&path);
                Self::ssh(&user, url.host_str().unwrap_or_default(), url.port().unwrap_or(22), path)
            }
            "file" => url.to_file_path().map(Self::Local).map_err(|()| "must have the form file:///path".into()),
            other => Err(format!("has the scheme {other:?}; use https://, http:// or ssh://")),
        }
    }

    fn ssh(user: &str, host: &str, port: u16, path: &str) -> Result<Self, String> {
        let host = url::Host::parse(host).map_err(|error| format!("has no usable host: {error}"))?.to_string();
        let path = path.trim_end_matches('/');
        // The server would take a leading dash for an option.
        if path.is_empty() || path.starts_with('-') || [user, path].iter().any(|part| part.contains(char::is_control)) {
            return Err("must have a repository's path after the host, such as git@example.com:team/shop.git".into());
        }
        let user = if user.is_empty() { "git" } else { user }.to_owned();
        Ok(Self::Ssh(SshUrl { user, address: Address { host, port }, path: path.to_owned() }))
    }

    pub fn address(&self) -> Option<Address> {
        match self {
            Self::Http(url) => Some(Address::of(url)),
            Self::Ssh(url) => Some(url.address.clone()),
            Self::Local(_) => None,
        }
    }

    /// What the SSH and HTTPS spellings of one repository have in common.
    pub fn repository(&self) -> Option<String> {
        let path = match self {
            Self::Http(url) => url.path(),
            Self::Ssh(url) => &url.path,
            Self::Local(_) => return None,
        };
        // Azure DevOps escapes spaces even in the form `host:path`.
        let path = percent_decode_str(path).decode_utf8_lossy().to_lowercase();
        let segments: Vec<&str> = path.trim_matches('/').trim_end_matches(".git").split('/').collect();
        Some(usual_spelling(&self.address()?.host, &segments).join("/"))
    }

    /// The URL of a submodule of this repository. A remote one cannot name a local one.
    pub fn submodule(&self, text: &str) -> Result<Self, String> {
        if !text.starts_with("./") && !text.starts_with("../") {
            return match (Self::parse(text)?, self) {
                (Self::Local(_), Self::Http(_) | Self::Ssh(_)) => Err("is a local path; use a URL".into()),
                (url, _) => Ok(url),
            };
        }
        let follow = |base: &str| {
            let mut names: Vec<&str> = base.split('/').collect();
            for name in text.split('/').filter(|name| !matches!(*name, "" | ".")) {
                if name != ".." {
                    names.push(name);
                } else if names.pop().is_none_or(str::is_empty) {
                    return Err("climbs above the root of its host; correct it".to_owned());
                }
            }
            Ok(names.join("/"))
        };
        match self {
            Self::Http(url) => Self::parse(&format!("{}{}", url.origin().ascii_serialization(), follow(url.path())?)),
            Self::Ssh(url) => Self::ssh(&url.user, &url.address.host, url.address.port, &follow(&url.path)?),
            Self::Local(path) => Ok(Self::Local(path.join(text))),
        }
    }
}

/// The host and the path of a repository, for the services that have several of either for it.
fn usual_spelling<'a>(host: &'a str, path: &[&'a str]) -> Vec<&'a str> {
    const AZURE: &str = "dev.azure.com";
    let mut all = match (host, host.strip_suffix(".visualstudio.com"), path) {
        ("ssh.dev.azure.com" | "vs-ssh.visualstudio.com", _, &["v3", organization, project, name]) => {
            vec![AZURE, organization, project, "_git", name]
        }
        (_, Some(organization), ["defaultcollection", rest @ ..] | rest) => [&[AZURE, organization], rest].concat(),
        // These serve SSH on port 443.
        ("ssh.github.com", ..) => [&["github.com"], path].concat(),
        ("altssh.gitlab.com", ..) => [&["gitlab.com"], path].concat(),
        ("altssh.bitbucket.org", ..) => [&["bitbucket.org"], path].concat(),
        _ => [&[host], path].concat(),
    };
    // Azure DevOps lets a URL leave out a project that has the name of its repository.
    if matches!(all[..], [_, _, .., project, "_git", name] if project == name) {
        all.remove(all.len() - 3);
    }
    all
}

impl fmt::Display for GitUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(url) => url.fmt(f),
            Self::Ssh(SshUrl { user, address, path }) => match (address.port, path.strip_prefix('/')) {
                (22, Some(path)) => write!(f, "ssh://{user}@{}/{path}", address.host),
                (22, None) => write!(f, "{user}@{}:{path}", address.host),
                (_, rest) => write!(f, "ssh://{user}@{address}/{}", rest.unwrap_or(path)),
            },
            Self::Local(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spellings_of_a_repository_match() {
        for text in
            ["git@Host.test:Team/shop.git", "ssh://host.test:2222/team/shop", "https://host.test/team/shop.git/"]
        {
            assert_eq!(GitUrl::parse(text).unwrap().repository().unwrap(), "host.test/team/shop");
        }
        assert_eq!(GitUrl::parse("me@[::1]:shop").unwrap().to_string(), "me@[::1]:shop");
        for text in ["host.test:--upload-pack=x", "me:secret@host.test:shop", "ssh://host.test", ":shop"] {
            assert!(!GitUrl::parse(text).unwrap_err().contains("secret@"), "{text}");
        }
    }

    #[test]
    fn the_hosts_and_paths_that_a_service_has_for_one_repository_match() {
        let groups = [
            "https://acme@dev.azure.com/acme/Web%20Shop/_git/cart git@ssh.dev.azure.com:v3/acme/Web%20Shop/cart
             ssh://git@ssh.dev.azure.com/v3/acme/Web%20Shop/cart acme@vs-ssh.visualstudio.com:v3/acme/Web%20Shop/cart
             https://acme.visualstudio.com/Web%20Shop/_git/cart
             https://acme.visualstudio.com/DefaultCollection/Web%20Shop/_git/cart",
            "https://dev.azure.com/acme/cart/_git/cart https://dev.azure.com/acme/_git/cart
             https://acme.visualstudio.com/_git/cart git@ssh.dev.azure.com:v3/acme/cart/cart",
            "https://dev.azure.com/cart/cart/_git/cart https://dev.azure.com/cart/_git/cart",
            "https://host.test/tfs/main/cart/_git/cart ssh://host.test:22/tfs/main/_git/cart",
            "https://github.com/acme/cart ssh://git@ssh.github.com:443/acme/cart.git",
            "https://gitlab.com/acme/cart ssh://git@altssh.gitlab.com:443/acme/cart.git",
            "https://bitbucket.org/acme/cart ssh://git@altssh.bitbucket.org:443/acme/cart.git",
        ];
        let mut seen = std::collections::BTreeSet::new();
        for group in groups {
            let mut names = group.split_whitespace().map(|text| GitUrl::parse(text).unwrap().repository().unwrap());
            let first = names.next().unwrap();
            names.for_each(|name| assert_eq!(name, first));
            assert!(seen.insert(first), "{group}");
        }
    }

    #[test]
    fn a_relative_submodule_stays_on_its_host() {
        let of = |parent: &str, text: &str| GitUrl::parse(parent).unwrap().submodule(text).map(|url| url.to_string());
        assert_eq!(of("https://host.test/a/b.git", "../c.git").unwrap(), "https://host.test/a/c.git");
        assert_eq!(of("git@host.test:a/b.git", "../../d/c.git").unwrap(), "git@host.test:d/c.git");
        assert_eq!(of("ssh://host.test:23/a/b", "./c").unwrap(), "ssh://git@host.test:23/a/b/c");
        for text in ["../../../other.test/c", "/srv/c", "file:///srv/c", "c"] {
            assert!(of("https://host.test/a/b.git", text).is_err(), "{text}");
        }
    }
}
