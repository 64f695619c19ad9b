//! Credentials, from the keys that Flux reads in a Secret.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use reqwest::header::HeaderValue;

use crate::{
    hash::Digest,
    model::{SecretBytes, git_url::GitUrl},
};

/// All that a connection needs besides the URL. It has no `Debug`, so that it cannot be logged.
#[derive(Clone, Default)]
pub struct Access {
    pub(super) authorization: Option<HeaderValue>,
}

impl Access {
    /// The error completes a sentence about the Secret, and quotes none of it.
    pub fn from_secret(data: &BTreeMap<String, SecretBytes>) -> Result<Self, String> {
        // A token saved by an editor or by `echo` ends in a newline.
        let value = |key: &str| {
            let bytes = &data.get(key)?.0;
            let end = bytes.iter().rposition(|byte| !b"\r\n".contains(byte))?;
            Some(&bytes[..=end])
        };
        let header = match (value("bearerToken"), value("username"), value("password")) {
            (Some(token), _, _) => [b"Bearer ", token].concat(),
            (None, None, None) => {
                return Err("has no credentials; give it username and password, or bearerToken".into());
            }
            (None, username, password) => {
                let pair = [username.unwrap_or_default(), password.unwrap_or_default()].join(&b':');
                format!("Basic {}", STANDARD.encode(pair)).into_bytes()
            }
        };
        let mut authorization =
            HeaderValue::from_bytes(&header).map_err(|_| "has a bearerToken with control characters; remove them")?;
        authorization.set_sensitive(true);
        Ok(Self { authorization: Some(authorization) })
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
        let authorization = self.access.authorization.as_ref().map(HeaderValue::as_bytes);
        Digest::of_parts([self.url.to_string().as_bytes(), authorization.unwrap_or_default()])
    }
}
