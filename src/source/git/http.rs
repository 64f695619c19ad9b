//! Git's smart HTTP transport.

use std::io;

use futures_util::TryStreamExt;
use reqwest::{Method, Response, header};
use tokio_util::io::StreamReader;
use url::Url;

use super::{
    Error,
    pktline::{self, Reader, Request},
    web::{self, Web},
};

const VERSION: (&str, &str) = ("Git-Protocol", "version=2");

#[derive(Clone)]
pub struct Http {
    web: Web,
    given: Url,
    /// Where the repository is after redirects.
    base: Url,
}

impl Http {
    pub fn new(web: Web, url: Url) -> Self {
        Self { web, given: url.clone(), base: url }
    }

    /// Asks for the greeting. As in Git, only this request follows redirects.
    pub async fn greet(&mut self) -> Result<Reader, Error> {
        self.base = self.given.clone();
        for _ in 0..=web::MAX_REDIRECTS {
            let mut url = below(&self.base, "info/refs");
            url.set_query(Some("service=git-upload-pack"));
            let response = self.web.send(Method::GET, &url, |get| get.header(VERSION.0, VERSION.1)).await?;
            if !response.status().is_redirection() {
                return self.reader(response);
            }
            self.base = redirected(&response)?;
        }
        Err(web::too_many_redirects())
    }

    pub async fn request(&mut self, request: Request) -> Result<Reader, Error> {
        let url = below(&self.base, "git-upload-pack");
        let response = self.web.send(Method::POST, &url, |post| {
            post.header(VERSION.0, VERSION.1)
                .header(header::CONTENT_TYPE, "application/x-git-upload-pack-request")
                .header(header::ACCEPT, "application/x-git-upload-pack-result")
                .body(request.0.clone())
        });
        let response = response.await?;
        // Some servers answer so where Git sends an ERR line.
        let is_refusal = matches!(response.status().as_u16(), 400 | 422);
        self.reader(response)
            .map_err(|error| if is_refusal { Error { kind: super::ErrorKind::Refused, ..error } } else { error })
    }

    fn reader(&self, response: Response) -> Result<Reader, Error> {
        let response = self.web.accept(response)?;
        let content_type = response.headers().get(header::CONTENT_TYPE);
        if !content_type.is_some_and(|value| value.as_bytes().starts_with(b"application/x-git-upload-pack")) {
            return Err(pktline::not_git());
        }
        Ok(Reader::new(StreamReader::new(response.bytes_stream().map_err(io::Error::other))).hiding(self.web.secrets()))
    }
}

pub fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

/// The repository's URL after a redirect of its greeting.
fn redirected(response: &Response) -> Result<Url, Error> {
    let mut url = web::location(response)?;
    let Some(path) = url.path().strip_suffix("/info/refs").map(str::to_owned) else {
        let message =
            "the server redirected to a page that is no repository, perhaps a login; check the URL and the secretRef";
        return Err(Error::unreachable(message));
    };
    url.set_path(&path);
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}
