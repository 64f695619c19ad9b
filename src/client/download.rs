//! Downloads with a digest check.

use std::time::Duration;

use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use url::Url;

use super::{Client, Error, checked};
use crate::{
    hash::{Digest, Hasher},
    model::Artifact,
    net, work,
};

const SILENCE: Duration = Duration::from_secs(30);

impl Client {
    /// Streams an artifact into `to`. Use what was written only if this succeeds: the digest can be
    /// checked only at the end.
    pub async fn download(&self, artifact: &Artifact, to: impl AsyncWrite + Unpin) -> Result<(), Error> {
        match download(&artifact.url, artifact.size, to).await? {
            Some(digest) if Digest::parse(&artifact.digest) == Some(digest) => Ok(()),
            _ => Err(Error::DigestMismatch { url: artifact.url.clone(), expected: artifact.digest.clone() }),
        }
    }
}

/// Streams `url` into `to` and returns its digest, or nothing as soon as more than `size` bytes come.
pub async fn download(url: &str, size: u64, mut to: impl AsyncWrite + Unpin) -> Result<Option<Digest>, Error> {
    let parsed = Url::parse(url).map_err(|error| Error::unreachable(url, &error))?;
    let origin = parsed.origin().ascii_serialization();
    let broken = |error: &(dyn std::error::Error + 'static)| Error::unreachable(&origin, error);
    let silent = |_| Error::Unreachable { url: origin.clone(), cause: format!("nothing came for {SILENCE:?}") };

    let http = work::blocking(move || net::direct_client(&parsed)).await.map_err(Error::Invalid)?;
    let response = timeout(SILENCE, http.get(url).send()).await.map_err(silent)?.map_err(|error| broken(&error))?;
    let mut response = timeout(SILENCE, checked(response)).await.map_err(silent)??;
    let (mut hasher, mut length) = (Hasher::default(), 0);
    while let Some(chunk) = timeout(SILENCE, response.chunk()).await.map_err(silent)?.map_err(|error| broken(&error))? {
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
