//! Select, place, merge and checksum: plain functions over listings and a reader of blobs.

mod combine;
mod discover;
mod emptied;
mod extract;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod ignore;
mod like_flux;
mod merge;
mod narrow;
mod pattern;
mod place;
mod reach;
mod revision;
mod select;
mod sieve;
mod tree;
mod walk;

use std::{io, sync::Arc};

use bytes::Bytes;

pub use combine::{Part, combine};
pub use discover::Search;
pub use emptied::empty_directories;
pub use extract::extract;
pub use ignore::SOURCEIGNORE;
pub use like_flux::FluxRules;
pub use pattern::{is_wildcard, wildcard};
pub use place::{Placed, Placer};
pub use reach::{Files, Follower, Lookup, Reach};
pub use revision::{checksum, revision};
pub use tree::{Entry, Node, NodeKind, Probes, Tree, is_same_at};

use crate::support::hash::Digest;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The spec and the files do not fit together.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Limit(String),
    /// The source could not be read.
    #[error("{0}")]
    Read(#[from] io::Error),
}

/// Names a blob or a directory to the source that holds it, and means nothing elsewhere.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ObjectId(pub [u8; 32]);

/// Where the bytes of files are kept.
pub trait Blobs: Send + Sync {
    fn copy(&self, id: ObjectId, to: &mut dyn io::Write) -> io::Result<()>;
}

#[derive(Clone)]
enum Data {
    Inline(Bytes),
    Stored(Arc<dyn Blobs>, ObjectId),
}

/// The bytes of a file, read only on demand.
#[derive(Clone)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
    data: Data,
}

impl Blob {
    pub fn inline(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { digest: Digest::of(&bytes), size: bytes.len() as u64, data: Data::Inline(bytes) }
    }

    pub fn stored(blobs: Arc<dyn Blobs>, id: ObjectId, digest: Digest, size: u64) -> Self {
        Self { digest, size, data: Data::Stored(blobs, id) }
    }

    pub fn copy(&self, to: &mut dyn io::Write) -> io::Result<()> {
        match &self.data {
            Data::Inline(bytes) => to.write_all(bytes),
            Data::Stored(blobs, id) => blobs.copy(*id, to),
        }
    }

    pub fn read(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.copy(&mut bytes)?;
        Ok(bytes)
    }
}

#[derive(Clone)]
pub struct File {
    pub path: Arc<str>,
    pub executable: bool,
    pub blob: Blob,
}

impl File {
    pub fn mode(&self) -> u32 {
        if self.executable { 0o755 } else { 0o644 }
    }
}

/// Files sorted by the bytes of their paths, none of them at another's path or above it.
pub type Listing = Arc<[File]>;

/// The part of a listing that is below `directory`.
pub fn files_below<'a>(files: &'a [File], directory: &str) -> &'a [File] {
    let inside = if directory.is_empty() { String::new() } else { format!("{directory}/") };
    let rest = &files[files.partition_point(|file| *file.path < *inside)..];
    &rest[..rest.partition_point(|file| file.path.starts_with(&inside))]
}

#[cfg(test)]
pub mod testing {
    use super::*;

    pub fn file(path: &str, bytes: impl AsRef<[u8]>) -> File {
        File { path: path.into(), executable: false, blob: Blob::inline(bytes.as_ref().to_vec()) }
    }

    pub fn listing(files: impl IntoIterator<Item = File>) -> Listing {
        let mut files: Vec<File> = files.into_iter().collect();
        files.sort_by(|a, b| a.path.cmp(&b.path));
        files.into()
    }

    /// Seeded, so that a failure repeats.
    pub fn proptest_config(cases: u32) -> proptest::test_runner::Config {
        proptest::test_runner::Config {
            cases,
            rng_seed: proptest::test_runner::RngSeed::Fixed(0x5eaf),
            failure_persistence: None,
            ..Default::default()
        }
    }
}
