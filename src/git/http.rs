//! Git's smart HTTP transport.

use std::io;

use futures_util::TryStreamExt;
use reqwest::{RequestBuilder, Response, StatusCode, header};
use tokio_util::io::StreamReader;
use url::Url;

use super::{
    Access, Error, ErrorKind,
    pktline::{self, Reader, Request},
};
use crate::net;

const MAX_REDIRECTS: usize = 5;

pub fn client() -> Result<reqwest::Client, String> {
    net::http_client(true)?
        // Some hosts speak the smart protocol only to agents whose name starts with "git/".
        .user_agent(concat!("git/2.0 (sheaf ", env!("CARGO_PKG_VERSION"), ")"))
        .redirect(reqwest::redirect::Policy::none())
        .build()
        .map_err(|error| net::root_cause(&error))
}

pub struct Http {
    client: reqwest::Client,
    access: Access,
    /// The URL that the credentials were given for.
    given: Url,
    /// Where the repository is after redirects.
    base: Url,
}

impl Http {
    pub fn new(client: reqwest::Client, url: Url, access: Access) -> Self {
        Self { client, access, given: url.clone(), base: url }
    }

    /// Asks for the greeting. As in Git, only this request follows redirects.
    pub async fn greet(&mut self) -> Result<Reader, Error> {
        self.base = self.given.clone();
        for _ in 0..=MAX_REDIRECTS {
            let url = format!("{}/info/refs?service=git-upload-pack", self.base.as_str().trim_end_matches('/'));
            let response = self.send(self.client.get(url)).await?;
            if !response.status().is_redirection() {
                return self.reader(response);
            }
            self.base = redirected(&response)?;
        }
        Err(Error::unreachable(format!("more than {MAX_REDIRECTS} redirects; use the repository's present URL")))
    }

    pub async fn request(&mut self, request: Request) -> Result<Reader, Error> {
        let post = (self.client.post(format!("{}/git-upload-pack", self.base.as_str().trim_end_matches('/'))))
            .header(header::CONTENT_TYPE, "application/x-git-upload-pack-request")
            .header(header::ACCEPT, "application/x-git-upload-pack-result")
            .body(request.0);
        self.reader(self.send(post).await?)
    }

    async fn send(&self, mut request: RequestBuilder) -> Result<Response, Error> {
        if let Some(authorization) = &self.access.authorization
            && may_carry_credentials(&self.given, &self.base)
        {
            request = request.header(header::AUTHORIZATION, authorization);
        }
        request.header("Git-Protocol", "version=2").send().await.map_err(|error| {
            Error::unreachable(format!("cannot connect: {}; check the URL and the network", net::root_cause(&error)))
        })
    }

    fn reader(&self, response: Response) -> Result<Reader, Error> {
        let status = response.status();
        let has_credentials = self.access.authorization.is_some();
        let (kind, advice) = match status {
            StatusCode::OK => {
                let content_type = response.headers().get(header::CONTENT_TYPE);
                if !content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/x-git-upload-pack")) {
                    return Err(pktline::not_git());
                }
                return Ok(Reader::new(StreamReader::new(response.bytes_stream().map_err(io::Error::other))));
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                let advice = if !has_credentials {
                    "name a Secret with credentials in secretRef".to_owned()
                } else if may_carry_credentials(&self.given, &self.base) {
                    "check the credentials in the Secret, and that they may read this repository".to_owned()
                } else {
                    format!("it redirected to {}, where the credentials are not sent; use that URL", self.base)
                };
                (ErrorKind::Authentication, advice)
            }
            StatusCode::NOT_FOUND => {
                (ErrorKind::Unreachable, "check the URL, and for a private repository the secretRef".to_owned())
            }
            _ => (ErrorKind::Unreachable, "it will be tried again".to_owned()),
        };
        Err(Error::new(kind, format!("the server answered {status}; {advice}")))
    }
}

/// The repository's URL after a redirect of its greeting.
fn redirected(response: &Response) -> Result<Url, Error> {
    let location = response.headers().get(header::LOCATION).and_then(|value| value.to_str().ok());
    let mut url = location.and_then(|location| response.url().join(location).ok()).ok_or_else(pktline::not_git)?;
    let Some(path) = url.path().strip_suffix("/info/refs").map(str::to_owned) else {
        let message =
            "the server redirected to a page that is no repository, perhaps a login; check the URL and the secretRef";
        return Err(Error::unreachable(message));
    };
    if url.scheme() != "https" && url.scheme() != response.url().scheme() {
        return Err(Error::unreachable(
            "the server redirected to an unencrypted address; use an https:// URL that does not",
        ));
    }
    url.set_path(&path);
    url.set_query(None);
    url.set_fragment(None);
    let _ = (url.set_username(""), url.set_password(None));
    Ok(url)
}

/// Only to the origin that they were given for, or from its plain port to its encrypted one.
fn may_carry_credentials(given: &Url, to: &Url) -> bool {
    let upgraded = to.scheme() == "https" && to.host() == given.host() && to.port().is_none() && given.port().is_none();
    given.origin() == to.origin() || upgraded
}
