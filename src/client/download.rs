//! Downloads with a digest check.

use std::convert::Infallible;

use futures_util::FutureExt;
use tokio::io::AsyncWrite;

use super::{Client, Error, checked};
use crate::{
    model::Artifact,
    support::{
        hash::Digest,
        net::download::{DownloadError, unless_silent},
    },
};

impl Client {
    /// Streams an artifact into `to`. Use what was written only if this succeeds: the digest can be
    /// checked only at the end.
    pub async fn download(&self, artifact: &Artifact, to: impl AsyncWrite + Unpin) -> Result<(), Error> {
        let nearby =
            |(base_url, nearby): &(String, String)| Some(nearby.clone() + artifact.url.strip_prefix(base_url)?);
        let url = self.shortcut.as_ref().and_then(nearby).unwrap_or_else(|| artifact.url.clone());
        match self.downloader.download(&url, artifact.size, to).await {
            Ok(digest) if Digest::parse(&artifact.digest) == Some(digest) => Ok(()),
            Ok(_) | Err(DownloadError::TooLarge) => {
                Err(Error::DigestMismatch { url: artifact.url.clone(), expected: artifact.digest.clone() })
            }
            Err(DownloadError::Unreachable { origin, cause }) => Err(Error::unreachable(&origin, &*cause)),
            Err(DownloadError::Refused(response)) => {
                let origin = response.url().origin().ascii_serialization();
                let explained = unless_silent(checked(*response).map(Ok::<_, Infallible>)).await;
                explained.map_err(|cause| Error::unreachable(&origin, &*cause))?.map(drop)
            }
            Err(DownloadError::Write(error)) => Err(error.into()),
        }
    }
}
