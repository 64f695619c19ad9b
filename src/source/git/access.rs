//! Credentials, from the keys that Flux reads in a Secret.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::header::HeaderValue;
use url::Url;

use crate::{
    model::{SecretBytes, git_url::GitUrl},
    support::{hash::Digest, yaml::encoding},
};

pub type SecretData = BTreeMap<String, SecretBytes>;

const AUTHORITIES: [&str; 2] = ["ca.crt", "caFile"];
const CREDENTIALS: [&str; 12] = [
    "username",
    "password",
    "bearerToken",
    "identity",
    "known_hosts",
    "tls.crt",
    "tls.key",
    "githubAppID",
    "githubAppPrivateKey",
    "githubAppInstallationID",
    "githubAppInstallationOwner",
    "githubAppBaseURL",
];
/// The keys that hold a text file, which an editor may have saved in its own way. A password is taken byte for byte.
const FILES: [&str; 7] = ["ca.crt", "caFile", "identity", "known_hosts", "tls.crt", "tls.key", "githubAppPrivateKey"];

/// All that a connection needs besides the URL. It has no `Debug`, so that it cannot be logged.
///
/// Errors complete a sentence about the Secret, and quote none of it.
#[derive(Clone, Default)]
pub struct Access {
    values: BTreeMap<&'static str, Vec<u8>>,
    /// With its user name and password.
    pub(super) proxy: Option<Url>,
    /// Where there are no credentials, use those of the person who runs the command.
    pub(super) is_callers: bool,
}

/// A token saved by an editor or by `echo` ends in a newline.
fn trimmed<'a>(data: &'a SecretData, key: &str) -> Option<&'a [u8]> {
    let bytes = &data.get(key)?.0;
    Some(&bytes[..=bytes.iter().rposition(|byte| !b"\r\n".contains(byte))?])
}

pub(super) fn basic(username: &[u8], password: &[u8]) -> Option<HeaderValue> {
    sensitive(format!("Basic {}", STANDARD.encode([username, password].join(&b':'))).as_bytes())
}

/// The secret in an `Authorization` header: a token, a password, or a user name that has none and so is a token.
pub(super) fn secret_in(header: &HeaderValue) -> Option<String> {
    let (scheme, given) = str::from_utf8(header.as_bytes()).ok()?.split_once(' ')?;
    if scheme != "Basic" {
        return Some(given.to_owned());
    }
    let pair = STANDARD.decode(given).ok()?;
    let pair = String::from_utf8_lossy(&pair);
    pair.split_once(':').map(|(username, password)| if password.is_empty() { username } else { password }.to_owned())
}

pub(super) fn sensitive(bytes: &[u8]) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_bytes(bytes).ok()?;
    value.set_sensitive(true);
    Some(value)
}

impl Access {
    pub fn new(is_callers: bool) -> Self {
        Self { is_callers, ..Self::default() }
    }

    pub fn add_secret(&mut self, data: &SecretData, url: &GitUrl) -> Result<(), &'static str> {
        let keys = AUTHORITIES.into_iter().chain(CREDENTIALS);
        self.values = keys.filter_map(|key| Some((key, trimmed(data, key)?.to_vec()))).collect();
        for (key, value) in self.values.iter_mut().filter(|(key, _)| FILES.contains(key)) {
            let refusal = "has a certificate, a key or a known_hosts that is not text; save it as UTF-8";
            *value = encoding::decode(&data[*key].0).map_err(|_| refusal)?.trim_end_matches('\n').into();
        }
        let has = |key| self.get(key).is_some();
        let is_app = self.values.keys().any(|key| key.starts_with("githubApp"));
        let names_one_installation = has("githubAppInstallationID") != has("githubAppInstallationOwner");
        Err(match url {
            GitUrl::Ssh(_) if !has("identity") => "has no identity; give it the SSH private key under that name",
            GitUrl::Ssh(_) if !has("known_hosts") => {
                "has no known_hosts; add the host's keys, which ssh-keyscan prints"
            }
            GitUrl::Ssh(_) | GitUrl::Local(_) => return Ok(()),
            // Its password is the key's passphrase, which no server may see.
            _ if has("identity") && !has("username") && !has("bearerToken") && !is_app => {
                "has an SSH key; use the repository's SSH address, or give it username and password"
            }
            _ if self.values.is_empty() => "has no credentials; give it username and password, or bearerToken",
            _ if has("tls.crt") != has("tls.key") => "has only one of tls.crt and tls.key; give it both",
            _ if is_app && !(has("githubAppID") && has("githubAppPrivateKey") && names_one_installation) => {
                "needs githubAppID, githubAppPrivateKey, and one of githubAppInstallationID and githubAppInstallationOwner"
            }
            _ if has("bearerToken") && self.authorization().is_none() => {
                "has a bearerToken with control characters; remove them"
            }
            _ => return Ok(()),
        })
    }

    pub fn add_proxy(&mut self, data: &SecretData) -> Result<(), &'static str> {
        let text = |key, refusal| trimmed(data, key).map(str::from_utf8).transpose().map_err(|_| refusal);
        let address = text("address", "has an address that is not UTF-8; save it as UTF-8")?;
        let username = text("username", "has a username that is not UTF-8; save it as UTF-8")?;
        let password = text("password", "has a password that is not UTF-8; save it as UTF-8")?;
        let mut url = (address.and_then(|address| Url::parse(address).ok()))
            .filter(|url| url.has_host() && matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h"))
            .ok_or("needs an address such as http://proxy.example.com:3128 or socks5://proxy.example.com:1080")?;
        if let Some(username) = username {
            let escape = |text: &str| text.replace('%', "%25");
            let _ = url.set_username(&escape(username));
            let _ = url.set_password(password.map(escape).as_deref());
        }
        self.proxy = Some(url);
        Ok(())
    }

    /// As in Flux, the user in an HTTP URL goes with a password that has none.
    pub fn add_user_of(&mut self, url: &str) {
        let url =
            url::Url::parse(url).ok().filter(|url| url.scheme().starts_with("http") && !url.username().is_empty());
        if let Some(url) = url.filter(|_| self.values.contains_key("password")) {
            self.values
                .entry("username")
                .or_insert_with(|| percent_encoding::percent_decode_str(url.username()).collect());
        }
    }

    pub(super) fn get(&self, key: &str) -> Option<&[u8]> {
        self.values.get(key).map(Vec::as_slice)
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        str::from_utf8(self.get(key)?).ok()
    }

    pub(super) fn authorities(&self) -> Option<&[u8]> {
        AUTHORITIES.into_iter().find_map(|key| self.get(key))
    }

    pub(super) fn authorization(&self) -> Option<HeaderValue> {
        match (self.get("bearerToken"), self.get("username"), self.get("password")) {
            (Some(token), _, _) => sensitive(&[b"Bearer ", token].concat()),
            (None, None, None) => None,
            (None, username, password) => basic(username.unwrap_or_default(), password.unwrap_or_default()),
        }
    }

    /// What may be used with any host: the proxy, and the authorities to trust.
    pub(super) fn without_credentials(&self) -> Self {
        let mut access = self.clone();
        access.values.retain(|key, _| AUTHORITIES.contains(key));
        access
    }

    pub(super) fn id(&self) -> Digest {
        let values = self.values.iter().flat_map(|(key, value)| [key.as_bytes(), value]);
        Digest::of_parts(values.chain([self.proxy.as_ref().map_or("", Url::as_str).as_bytes()]))
    }
}

/// A repository as one credential sees it.
#[derive(Clone)]
pub struct Endpoint {
    pub url: GitUrl,
    pub access: Access,
}

impl Endpoint {
    /// Names the mirror. Different credentials never share one.
    pub fn id(&self) -> Digest {
        Digest::of_parts([self.url.to_string().as_bytes(), &self.access.id().0])
    }

    /// Another URL that this repository names. It gets the credentials only on the same server.
    pub(super) fn follow(&self, url: GitUrl) -> Self {
        let is_same_server = match (&self.url, &url) {
            (GitUrl::Http(given), GitUrl::Http(to)) => may_carry_credentials(given, to),
            (GitUrl::Ssh(given), GitUrl::Ssh(to)) => given.address == to.address,
            _ => false,
        };
        Self { url, access: if is_same_server { self.access.clone() } else { self.access.without_credentials() } }
    }
}

/// Only to the origin that they were given for, or from its plain port to its encrypted one.
pub(super) fn may_carry_credentials(given: &Url, to: &Url) -> bool {
    let upgraded = to.scheme() == "https" && to.host() == given.host() && to.port().is_none() && given.port().is_none();
    given.origin() == to.origin() || upgraded
}
