//! Mirrors of Git remotes: list the wanted refs, fetch what is missing at depth 1, read objects.
//!
//! libgit2 stores and reads packs but opens no socket. The conversation with a server is async
//! code of ours, so a silent remote holds no thread and every poll ends at its deadline.

mod access;
mod connection;
mod http;
mod local;
mod mirror;
mod objects;
mod pack;
mod pktline;
mod protocol;
mod refs;
mod saved;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
    time::Duration,
};

use git2::Oid;
use jiff::Timestamp;
use tokio::sync::Semaphore;

pub use access::{Access, Endpoint};
pub use mirror::Mirror;
pub use objects::Objects;

use crate::{compose::ObjectId, disk, hash::Digest, limits::Limits, model::GitRef, work};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    Unreachable,
    Authentication,
    RefNotFound,
    Limit,
    Storage,
}

/// The message gives the cause and the fix. Callers add the include and the URL.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

impl Error {
    fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    fn unreachable(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unreachable, message)
    }

    fn storage(error: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Storage, format!("cannot write the mirror: {error}; check the data directory's disk"))
    }

    fn sha256() -> Self {
        Self::unreachable("it is a SHA-256 repository, which is not supported; use a SHA-1 repository")
    }
}

/// The commit that a ref leads to, with its objects at hand.
pub struct Head {
    /// The branch, tag or ref name; empty for a bare commit id.
    label: String,
    commit: Oid,
    pub tree: ObjectId,
    /// The first line of the commit's message.
    pub message: String,
    pub time: Option<Timestamp>,
    pub objects: Arc<Objects>,
}

impl Head {
    /// As Flux writes it: `main@sha1:<id>`.
    pub fn revision(&self) -> String {
        let separator = if self.label.is_empty() { "" } else { "@" };
        format!("{}{separator}sha1:{}", self.label, self.commit)
    }
}

/// The outcome for each wanted ref. One that is missing fails alone.
pub type Heads = BTreeMap<GitRef, Result<Arc<Head>, Error>>;

/// What all mirrors share.
pub struct Git {
    directory: PathBuf,
    limits: Limits,
    caches: Arc<objects::Caches>,
    http: OnceLock<Result<reqwest::Client, String>>,
    /// Bounds how many large packs are indexed at once.
    indexers: Semaphore,
}

impl Git {
    pub fn new(directory: PathBuf, limits: Limits) -> Arc<Self> {
        // Parsed trees are cached here, within a bound of our own.
        git2::opts::enable_caching(false);
        let indexers = Semaphore::new(*work::CORES);
        Arc::new(Self { directory, limits, caches: Arc::default(), http: OnceLock::new(), indexers })
    }

    /// Removes the mirrors that `in_use` does not name, and closes the files of all. Blocks.
    pub fn sweep(&self, grace: Duration, in_use: impl Fn(Digest) -> bool) {
        self.caches.close_files();
        disk::sweep(&self.directory, grace, |name| Digest::parse(name).is_some_and(&in_use));
    }
}
