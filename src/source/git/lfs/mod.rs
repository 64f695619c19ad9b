//! Git LFS: pointers, and the files that a mirror keeps for them.

mod refusal;
mod transfer;

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    io::{self, Write},
    path::PathBuf,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;

use super::{Error, Head, Repository};
use crate::support::{disk, hash::Digest, work};

/// Its name in a mirror's directory.
pub const DIRECTORY: &str = "lfs";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Pointer {
    pub digest: Digest,
    pub size: u64,
}

impl Pointer {
    pub const MAX_SIZE: usize = 1023;

    pub fn parse(blob: &[u8]) -> Option<Self> {
        let rest = blob
            .strip_prefix(b"version https://git-lfs.github.com/spec/v1")
            .filter(|_| blob.len() <= Self::MAX_SIZE)?;
        let field = |name: &str| str::from_utf8(rest).ok()?.lines().find_map(|line| line.strip_prefix(name));
        Some(Self { digest: Digest::parse(field("oid sha256:")?)?, size: field("size ")?.parse().ok()? })
    }
}

/// The content of one LFS object. Its file is kept for as long as this lives.
pub struct LfsFile {
    pub pointer: Pointer,
    path: PathBuf,
    /// The file has been checked against the pointer, and no read has failed since.
    is_whole: AtomicBool,
}

impl LfsFile {
    pub fn is_damaged(&self) -> bool {
        !self.is_whole.load(Ordering::Relaxed)
    }

    /// Blocks.
    fn check(&self) -> bool {
        let found = fs::File::open(&self.path).and_then(Digest::of_reader);
        let is_whole = found.is_ok_and(|found| found == (self.pointer.digest, self.pointer.size));
        self.is_whole.store(is_whole, Ordering::Relaxed);
        is_whole
    }

    /// Checks the bytes first, as libgit2 does for its objects.
    pub fn copy(&self, to: &mut dyn Write) -> io::Result<()> {
        if !self.check() {
            return Err(io::Error::other(format!("the file of LFS object {} is lost or damaged", self.pointer.digest)));
        }
        io::copy(&mut fs::File::open(&self.path)?, to).map(drop)
    }
}

pub struct Store {
    directory: PathBuf,
    live: Mutex<HashMap<Pointer, Weak<LfsFile>>>,
}

impl Store {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, live: Mutex::default() }
    }

    /// Blocks, since a sweep may hold the lock.
    fn hold(&self, pointer: Pointer) -> Arc<LfsFile> {
        let mut live = self.live.lock();
        live.get(&pointer).and_then(Weak::upgrade).unwrap_or_else(|| {
            let path = self.directory.join(pointer.digest.hex());
            let large = Arc::new(LfsFile { pointer, path, is_whole: AtomicBool::new(false) });
            live.insert(pointer, Arc::downgrade(&large));
            large
        })
    }

    /// Removes the files that nothing holds. Blocks.
    pub fn sweep(&self, grace: Duration) {
        let mut live = self.live.lock();
        live.retain(|_, large| large.strong_count() > 0);
        let held: std::collections::HashSet<Digest> = live.keys().map(|pointer| pointer.digest).collect();
        disk::sweep(&self.directory, grace, |name| Digest::parse(name).is_some_and(|digest| held.contains(&digest)));
    }
}

/// The object for each pointer, which comes with a path for errors. Downloads those that are not here.
pub async fn fetch(
    repository: &Arc<Repository>,
    head: &Arc<Head>,
    wanted: BTreeMap<Pointer, Arc<str>>,
) -> Result<BTreeMap<Pointer, Arc<LfsFile>>, Error> {
    let owner = repository.clone();
    let (held, missing) = work::blocking(move || {
        let held: Vec<_> = wanted.into_iter().map(|(pointer, path)| (owner.large.hold(pointer), path)).collect();
        let missing: Vec<_> = held.iter().filter(|(large, _)| large.is_damaged() && !large.check()).cloned().collect();
        (held, missing)
    })
    .await;
    if !missing.is_empty() {
        transfer::download(repository, head, missing).await?;
    }
    Ok(held.into_iter().map(|(large, _)| (large.pointer, large)).collect())
}
