//! The addresses that a Git include may have.

use std::{fmt, path::PathBuf};

use url::Url;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GitUrl {
    /// Without user name or trailing slash.
    Http(Url),
    Local(PathBuf),
}

impl GitUrl {
    /// Errors never quote the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() || text.contains(char::is_control) {
            return Err("must be a repository's URL or path, on one line".into());
        }
        if !text.contains("://") {
            let has_host = text.split_once(':').is_some_and(|(host, _)| !host.contains('/'));
            if has_host {
                return Err("is an SSH address, which is not supported; use the https:// address".into());
            }
            return Ok(Self::Local(text.into()));
        }
        let mut url = Url::parse(text).map_err(|error| format!("is not a URL: {error}"))?;
        if url.password().is_some() {
            return Err("holds a password; move it to a Secret and name that in secretRef".into());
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
            "file" => url.to_file_path().map(Self::Local).map_err(|()| "must have the form file:///path".into()),
            other => Err(format!("has the scheme {other:?}; use https:// or http://")),
        }
    }
}

impl fmt::Display for GitUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(url) => url.fmt(f),
            Self::Local(path) => path.display().fmt(f),
        }
    }
}
