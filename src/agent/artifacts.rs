//! Downloads each artifact once, for all Consumers and across restarts.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::{self, Seek},
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use tokio::sync::Semaphore;

use crate::{
    client::{self, Client},
    content::{archive, compose::Listing},
    model::{Artifact, Key, limits::Limits},
    support::{disk, hash::Digest, work},
};

pub enum Unavailable {
    /// Something to wait for.
    Unreachable(String),
    /// A failed attempt.
    Unusable(String),
}

impl From<io::Error> for Unavailable {
    fn from(error: io::Error) -> Self {
        Self::Unusable(format!("cannot store the artifact: {error}; check the agent's --data-dir"))
    }
}

pub struct ArtifactCache {
    client: Client,
    /// The archives, by digest.
    directory: PathBuf,
    limits: Limits,
    /// Each holds a descriptor and its unpacked size on disk, so only a few stay unpacked.
    unpacked: Cache<Digest, Listing>,
    unpackers: Semaphore,
    used: Mutex<BTreeMap<Key, Digest>>,
}

impl ArtifactCache {
    pub fn new(client: Client, data_dir: &Path, limits: Limits) -> Self {
        Self {
            client,
            directory: data_dir.join("downloads"),
            limits,
            unpacked: Cache::new(32),
            unpackers: Semaphore::new(2 * *work::CORES),
            used: Mutex::default(),
        }
    }

    /// Keeps the artifact's archive for as long as it is this Consumer's latest.
    pub fn mark_used(&self, consumer: Key, artifact: &Artifact) {
        self.used.lock().extend(Digest::parse(&artifact.digest).map(|digest| (consumer, digest)));
    }

    /// The artifact's files. Nothing is unpacked before its digest is checked.
    pub async fn files(&self, artifact: &Artifact) -> Result<Listing, Unavailable> {
        let digest = Digest::parse(&artifact.digest)
            .ok_or_else(|| Unavailable::Unusable(format!("{:?} is not a SHA-256 digest", artifact.digest)))?;
        let load = async {
            let path = self.directory.join(digest.hex());
            let kept = work::blocking(move || {
                fs::File::open(path).ok().filter(|file| Digest::of_reader(file).is_ok_and(|(found, _)| found == digest))
            });
            let mut archive = match kept.await {
                Some(file) => file,
                None => self.download(artifact, digest).await?,
            };
            let _turn = self.unpackers.acquire().await;
            let (scratch, limits) = (self.directory.clone(), self.limits);
            let unpacked =
                work::blocking(move || archive.rewind().map(|()| archive::unpack(archive, &scratch, &limits)));
            unpacked.await?.map_err(|error| Unavailable::Unusable(error.to_string()))
        };
        self.unpacked.get_or_insert_async(&digest, load).await
    }

    async fn download(&self, artifact: &Artifact, digest: Digest) -> Result<fs::File, Unavailable> {
        let directory = self.directory.clone();
        let (file, temporary) = work::blocking(move || disk::temporary_file(&directory)).await?.into_parts();
        let mut out = tokio::io::BufWriter::with_capacity(256 << 10, tokio::fs::File::from_std(file));
        self.client.download(artifact, &mut out).await.map_err(|error| match error {
            client::Error::Io(error) => error.into(),
            client::Error::DigestMismatch { .. } => Unavailable::Unusable(error.to_string()),
            _ => Unavailable::Unreachable(error.to_string()),
        })?;
        let path = self.directory.join(digest.hex());
        work::blocking(move || temporary.persist(path)).await.map_err(io::Error::from)?;
        Ok(out.into_inner().into_std().await)
    }

    /// Closes what is unpacked, and removes the archives that no existing Consumer uses.
    pub async fn sweep(&self, exists: impl Fn(&Key) -> bool) {
        self.used.lock().retain(|consumer, _| exists(consumer));
        let used: BTreeSet<Digest> = self.used.lock().values().copied().collect();
        let (closed, directory): (Vec<_>, _) = (self.unpacked.drain().collect(), self.directory.clone());
        work::blocking(move || {
            drop(closed);
            disk::sweep(&directory, Duration::from_secs(60), |name| {
                Digest::parse(name).is_some_and(|digest| used.contains(&digest))
            });
        })
        .await;
    }
}
