//! A hidden copy of a large linked revision, made of hard links, from which the next revision is made.
//!
//! No reader has ever been in it, and no file is changed in place. A hand edit of the linked revision shows in it too,
//! so each file is checked before it is used again.

use std::{collections::BTreeSet, fs, io, path::Path, sync::Arc};

use parking_lot::Mutex;
use quick_cache::{Weighter, unsync::Cache};
use rustix::fs::{AtFlags, linkat, statat};
use tokio::sync::OwnedMutexGuard;

use super::{
    root::{Root, Staged},
    tree::is_intact,
};
use crate::{
    content::compose::File,
    model::path,
    support::{disk, hash::Digest, work},
};

/// A smaller tree is as quickly written anew.
const MIN_FILES: usize = 64;
const MIN_BYTES: u64 = 1 << 20;
/// How many files all spares may have together. Each spare also holds a descriptor, which counts as 4,000.
const MAX_FILES: u64 = 1_000_000;
const FILES_PER_THREAD: usize = 1024;

pub fn is_worthwhile(files: &[File]) -> bool {
    files.len() >= MIN_FILES || files.iter().map(|file| file.blob.size).sum::<u64>() >= MIN_BYTES
}

pub struct Spare {
    staged: Staged,
    directories: Vec<(String, Stamp)>,
    files: Vec<Checked>,
}

/// A file that had the right content while it had this stamp.
pub struct Checked {
    path: Arc<str>,
    digest: Digest,
    executable: bool,
    stamp: Stamp,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    /// The inode, the size and the time of modification.
    content: [u64; 4],
    owner: [u32; 2],
    permissions: u32,
    /// Nobody can set this time back, but making or removing a link moves it too.
    changed: [u64; 2],
}

impl Stamp {
    // The types of these fields differ between platforms.
    #[allow(clippy::unnecessary_cast)]
    fn of(directory: &fs::File, path: &str) -> io::Result<Self> {
        let it = statat(directory, path, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(Self {
            content: [it.st_ino as u64, it.st_size as u64, it.st_mtime as u64, it.st_mtime_nsec as u64],
            owner: [it.st_uid, it.st_gid],
            permissions: it.st_mode as u32 & 0o7777,
            changed: [it.st_ctime as u64, it.st_ctime_nsec as u64],
        })
    }
}

impl Checked {
    pub fn is(&self, file: &File) -> bool {
        self.digest == file.blob.digest && self.executable == file.executable && self.path == file.path
    }
}

impl Spare {
    /// Links the files of `revision`, and reads those that are not as in `known`. Fails if one is wrong. Blocks.
    pub fn make(root: &Root, revision: &Path, listing: &[File], known: &[Checked]) -> io::Result<Self> {
        let staged = root.stage()?;
        let (from, to) = (fs::File::open(revision)?, fs::File::open(&staged.path)?);
        // A new directory shows what a new file would get.
        let fresh = Stamp::of(&to, ".")?;
        let mut directories: BTreeSet<&str> = listing.iter().flat_map(|file| path::ancestors(&file.path)).collect();
        directories.iter().try_for_each(|directory| fs::create_dir(staged.path.join(directory)))?;
        let (mut known, mut files) = (known.iter().peekable(), Vec::with_capacity(listing.len()));
        for file in listing {
            linkat(&from, &*file.path, &to, &*file.path, AtFlags::empty())?;
            let stamp = Stamp::of(&to, &file.path)?;
            let has_content = match known.next_if(|known| known.is(file)) {
                Some(known) => known.stamp.content == stamp.content,
                None => is_intact(&staged.path.join(&*file.path), file),
            };
            let is_right =
                has_content && (stamp.owner, stamp.permissions) == (fresh.owner, fresh.permissions & file.mode());
            if !is_right {
                return Err(io::Error::other(format!("{:?} has been changed", file.path)));
            }
            files.push(Checked {
                path: file.path.clone(),
                digest: file.blob.digest,
                executable: file.executable,
                stamp,
            });
        }
        directories.insert(".");
        let directories = work::try_map(&Vec::from_iter(directories), disk::SYNC_THREADS, |directory| {
            disk::sync(&staged.path.join(directory))?;
            io::Result::Ok((directory.to_string(), Stamp::of(&to, directory)?))
        })?;
        Ok(Self { staged, directories, files })
    }

    pub fn holds(&self, listing: &[File]) -> bool {
        self.files.len() == listing.len() && self.files.iter().zip(listing).all(|(own, file)| own.is(file))
    }

    /// Whether nothing has been added to it, removed or replaced. Blocks.
    pub fn has_its_directories(&self) -> bool {
        let Ok(top) = fs::File::open(&self.staged.path) else { return false };
        self.directories.iter().all(|(path, stamp)| Stamp::of(&top, path).is_ok_and(|now| now == *stamp))
    }

    /// Removes all but the files that are as `listing` has them, and returns those. Blocks.
    pub fn reduce_to(self, listing: &[File]) -> io::Result<(Staged, Vec<Checked>)> {
        let Self { staged, files, .. } = self;
        let top = fs::File::open(&staged.path)?;
        let verdicts = work::try_map(&Vec::from_iter(files.chunks(FILES_PER_THREAD)), *work::CORES, |share| {
            let mut wanted = listing[listing.partition_point(|file| file.path < share[0].path)..].iter().peekable();
            let is_kept = |own: &Checked| {
                while wanted.next_if(|file| file.path < own.path).is_some() {}
                wanted.next_if(|file| own.is(file)).is_some()
                    && Stamp::of(&top, &own.path).is_ok_and(|now| now == own.stamp)
            };
            io::Result::Ok(share.iter().map(is_kept).collect::<Vec<_>>())
        })?;
        let (mut kept, mut verdicts) = (files, verdicts.into_iter().flatten());
        let stale: Vec<Checked> = kept.extract_if(.., |_| verdicts.next() != Some(true)).collect();
        stale.iter().try_for_each(|file| disk::remove(&staged.path.join(&*file.path)))?;

        // A directory that still gets a file is synced with that.
        let is_refilled = |file: &&Checked| listing.binary_search_by(|wanted| wanted.path.cmp(&file.path)).is_ok();
        let gone = stale.iter().filter(|file| !is_refilled(file));
        let parents: BTreeSet<&str> = gone.flat_map(|file| path::ancestors(&file.path)).collect();
        for parent in parents.into_iter().rev().map(|parent| staged.path.join(parent)) {
            fs::remove_dir(&parent).or_else(|_| disk::sync(&parent))?;
        }
        Ok((staged, kept))
    }
}

/// It is locked during an attempt, and while the spare is made after that.
type Slot = Arc<tokio::sync::Mutex<Option<Spare>>>;

/// By the UID of the Consumer. One that is dropped goes with the rest of the staging directory.
pub struct Spares(Mutex<Cache<String, (u64, Slot), ByFiles>>);

#[derive(Clone)]
struct ByFiles;

impl Weighter<String, (u64, Slot)> for ByFiles {
    fn weight(&self, _: &String, (files, _): &(u64, Slot)) -> u64 {
        files + 4000
    }
}

impl Default for Spares {
    fn default() -> Self {
        Self(Mutex::new(Cache::with_weighter(MAX_FILES, ByFiles)))
    }
}

impl Spares {
    /// `files` is the number that the next spare will have.
    pub async fn lock(&self, uid: &str, files: usize) -> OwnedMutexGuard<Option<Spare>> {
        let slot = self.0.lock().peek(uid).map(|(_, slot)| slot.clone()).unwrap_or_default();
        self.0.lock().insert(uid.to_owned(), (files as u64, slot.clone()));
        slot.lock_owned().await
    }

    pub async fn forget(&self, uid: &str) {
        let removed = self.0.lock().remove(uid);
        if let Some((_, (_, slot))) = removed {
            slot.lock().await.take();
        }
    }
}
