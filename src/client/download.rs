//! Downloads with a digest check.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use rustls::ClientConfig;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::OnceCell,
    time::timeout,
};
use url::Url;

use super::{Client, Error, checked};
use crate::{
    model::Artifact,
    support::{
        hash::{Digest, Hasher},
        net, work,
    },
};

const SILENCE: Duration = Duration::from_secs(30);

impl Client {
    /// Streams an artifact into `to`. Use what was written only if this succeeds: the digest can be
    /// checked only at the end.
    pub async fn download(&self, artifact: &Artifact, to: impl AsyncWrite + Unpin) -> Result<(), Error> {
        let nearby =
            |(base_url, nearby): &(String, String)| Some(nearby.clone() + artifact.url.strip_prefix(base_url)?);
        let url = self.shortcut.as_ref().and_then(nearby).unwrap_or_else(|| artifact.url.clone());
        match self.downloader.download(&url, artifact.size, to).await? {
            Some(digest) if Digest::parse(&artifact.digest) == Some(digest) => Ok(()),
            _ => Err(Error::DigestMismatch { url: artifact.url.clone(), expected: artifact.digest.clone() }),
        }
    }
}

/// Streams `url` into `to` and returns its digest, or nothing as soon as more than `size` bytes come.
pub async fn download(url: &str, size: u64, to: impl AsyncWrite + Unpin) -> Result<Option<Digest>, Error> {
    static SHARED: LazyLock<Downloader> = LazyLock::new(Downloader::default);
    SHARED.download(url, size, to).await
}

/// Keeps connections between downloads. It has no token to send: a URL in a status may lead anywhere.
#[derive(Default)]
pub struct Downloader {
    tls: Option<Arc<ClientConfig>>,
    /// Made on first use, and indexed by whether the URL is on loopback and whether it has TLS.
    clients: [[OnceCell<reqwest::Client>; 2]; 2],
}

impl Downloader {
    pub fn trusting(tls: ClientConfig) -> Self {
        Self { tls: Some(Arc::new(tls)), ..Self::default() }
    }

    async fn client(&self, url: Url) -> Result<&reqwest::Client, Error> {
        let client = &self.clients[usize::from(net::is_loopback(&url))][usize::from(url.scheme() == "https")];
        let tls = self.tls.clone();
        let build = || work::blocking(move || net::download_client(&url, tls.as_deref()));
        client.get_or_try_init(build).await.map_err(Error::Invalid)
    }

    async fn download(&self, url: &str, size: u64, mut to: impl AsyncWrite + Unpin) -> Result<Option<Digest>, Error> {
        let parsed = Url::parse(url).map_err(|error| Error::unreachable(url, &error))?;
        let origin = parsed.origin().ascii_serialization();
        let broken = |error: &(dyn std::error::Error + 'static)| Error::unreachable(&origin, error);
        let silent = |_| Error::no_answer(&origin, format!("nothing came for {SILENCE:?}"));

        let http = self.client(parsed).await?;
        let response = timeout(SILENCE, http.get(url).send()).await.map_err(silent)?.map_err(|error| broken(&error))?;
        let mut response = timeout(SILENCE, checked(response)).await.map_err(silent)??;
        let (mut hasher, mut length) = (Hasher::default(), 0);
        while let Some(chunk) =
            timeout(SILENCE, response.chunk()).await.map_err(silent)?.map_err(|error| broken(&error))?
        {
            length += chunk.len() as u64;
            if length > size {
                return Ok(None);
            }
            hasher.update(&chunk);
            to.write_all(&chunk).await?;
        }
        to.flush().await?;
        Ok(Some(hasher.finish()))
    }
}
