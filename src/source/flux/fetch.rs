//! Downloads, checks and unpacks the artifact of one Flux source.

use std::{
    fs,
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use sha2::{Sha384, Sha512};

use super::{Advertised, Offer};
use crate::{
    content::{
        archive::{self, UnpackError},
        compose::Listing,
    },
    model::{
        FluxId, Provenance, Reason,
        limits::{Limits, format_size},
    },
    source::{Available, Input, Problem, Severity, Snapshot},
    support::{
        disk,
        hash::Digest,
        net::download::{DownloadError, Downloader},
        work,
    },
};

static DOWNLOADER: LazyLock<Downloader> = LazyLock::new(Downloader::default);

/// Each text completes a sentence about the source.
enum Failure {
    Unavailable(String),
    TooLarge(String),
    /// It may pass.
    Unreachable(String),
}

pub async fn fetch(id: &FluxId, offer: &Offer, scratch: &Path, limits: Limits) -> Input {
    let fetched = match offer {
        Ok(artifact) => download(artifact, scratch.to_owned(), limits).await.map(|files| (files, &artifact.origin)),
        Err(why) => Err(Failure::Unavailable(why.clone())),
    };
    let (severity, reason, why) = match fetched {
        Ok((files, origin)) => {
            let from = Provenance {
                commit: origin.clone(),
                source: Digest::of(id.to_string()).short(),
                ..Provenance::default()
            };
            return Ok(Available::new(
                Snapshot::Listing(files),
                Some(from).filter(|from| from.commit.contains("sha1:")),
            ));
        }
        Err(Failure::Unavailable(why)) => (Severity::Build, Reason::INCLUDE_UNAVAILABLE, why),
        Err(Failure::TooLarge(why)) => (Severity::Build, Reason::LIMIT_EXCEEDED, why),
        Err(Failure::Unreachable(why)) => (Severity::Fetch, Reason::FETCH_FAILED, why),
    };
    Err(Problem::new(severity, reason, format!("{id} {why}")))
}

async fn download(artifact: &Advertised, scratch: PathBuf, limits: Limits) -> Result<Listing, Failure> {
    let directory = scratch.clone();
    let spool = work::blocking(move || disk::unnamed_file(&directory)).await;
    let mut spool =
        tokio::fs::File::from_std(spool.map_err(|error| Failure::Unreachable(format!("cannot be stored: {error}")))?);
    let limit = limits.max_fetch_size.min(limits.max_bundle_size);
    let sha256 =
        DOWNLOADER.download(&local_url(&artifact.url), limit, &mut spool).await.map_err(|error| match error {
            DownloadError::TooLarge => Failure::TooLarge(format!(
                "is larger than {}; raise --max-bundle-size and --max-fetch-size",
                format_size(limit)
            )),
            error => Failure::Unreachable(format!("cannot be downloaded: {error}")),
        })?;
    let (mut file, expected) = (spool.into_std().await, artifact.digest.clone());
    let unpacked = work::blocking(move || {
        let found = match expected.split(':').next() {
            Some("sha256") => sha256.to_string(),
            Some("sha384") => format!("sha384:{}", hash::<Sha384>(&mut file)?),
            Some("sha512") => format!("sha512:{}", hash::<Sha512>(&mut file)?),
            other => {
                return Err(UnpackError::Invalid(format!(
                    "its digest is {:?}; have Flux use sha256, sha384 or sha512",
                    other.unwrap_or_default()
                )));
            }
        };
        file.rewind()?;
        (found == expected).then(|| archive::unpack(file, &scratch, &limits)).transpose()
    });
    match unpacked.await {
        Ok(Some(files)) => Ok(files),
        // Flux overwrites a file before it updates the status, so this may pass.
        Ok(None) => {
            Err(Failure::Unreachable(format!("does not match its digest {}; it will be tried again", artifact.digest)))
        }
        Err(UnpackError::Limit(why)) => Err(Failure::TooLarge(format!("has {why}"))),
        Err(UnpackError::Invalid(why)) => Err(Failure::Unavailable(format!("cannot be included: {why}"))),
        Err(UnpackError::Io(error)) => Err(Failure::Unreachable(format!("cannot be unpacked as a tar.gz: {error}"))),
    }
}

fn hash<H: sha2::Digest>(file: &mut fs::File) -> io::Result<String> {
    let (mut hasher, mut buffer) = (H::new(), vec![0; 128 << 10]);
    file.rewind()?;
    while let length @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hex::encode(hasher.finalize()))
}

/// Outside the cluster, the variables that Flux's own controllers read name a forwarded port.
fn local_url(url: &str) -> String {
    let variable =
        if url.contains("//source-watcher") { "SOURCE_WATCHER_LOCALHOST" } else { "SOURCE_CONTROLLER_LOCALHOST" };
    match (std::env::var(variable), url::Url::parse(url)) {
        (Ok(host), Ok(url)) if !host.is_empty() => {
            format!("{}://{host}{}", url.scheme(), &url[url::Position::BeforePath..])
        }
        _ => url.to_owned(),
    }
}
