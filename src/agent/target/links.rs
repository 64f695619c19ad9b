//! The symlinks under a target root, and who owns each. Everything here blocks.
//!
//! A link points into `.sheaf/<owner>/`, which holds the owner's record, the revision that is
//! linked and the one before it.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

use crate::{
    disk,
    hash::{Digest, random_id},
    model::{path, validate::RESERVED_DIRECTORY},
};

const RECORD: &str = "owner.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The link's place under the root.
    pub path: String,
}

#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("the path {:?} belongs to Consumer {}/{}; choose another", .0.path, .0.namespace, .0.name)]
    Taken(Owner),
    #[error("the path overlaps {:?}, which belongs to Consumer {}/{}; choose another", .0.path, .0.namespace, .0.name)]
    Nested(Owner),
    #[error("{0:?} under the target root was not made by Sheaf; remove it, or choose another path")]
    Foreign(String),
    #[error("cannot write under the target root: {0}")]
    Io(#[from] io::Error),
}

pub struct Links {
    root: PathBuf,
}

impl Links {
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    fn storage_name(uid: &str) -> String {
        Digest::of(uid).short()
    }

    fn storage(&self, name: &str) -> PathBuf {
        self.root.join(RESERVED_DIRECTORY).join(name)
    }

    fn record(&self, storage_name: &str) -> Option<Owner> {
        serde_json::from_slice(&fs::read(self.storage(storage_name).join(RECORD)).ok()?).ok()
    }

    /// The storage and the revision that the link at `place` points to, if it is one of ours.
    fn pointee(&self, place: &str) -> Option<(String, String)> {
        let target = fs::read_link(self.root.join(place)).ok()?;
        let inside = target.to_str()?.trim_start_matches("../").strip_prefix(RESERVED_DIRECTORY)?.strip_prefix('/')?;
        inside.split_once('/').map(|(storage, revision)| (storage.to_owned(), revision.to_owned()))
    }

    fn owner_at(&self, place: &str) -> Option<Owner> {
        Some(Owner { path: place.to_owned(), ..self.record(&self.pointee(place)?.0)? })
    }

    /// The directory that the owner's link points to.
    pub fn current(&self, owner: &Owner) -> Option<PathBuf> {
        let (storage, revision) =
            self.pointee(&owner.path).filter(|(storage, _)| *storage == Self::storage_name(&owner.uid))?;
        Some(self.storage(&storage).join(revision))
    }

    /// Keeps out other tasks, and other agents that share the root.
    fn lock(&self) -> io::Result<fs::File> {
        fs::create_dir_all(self.storage(""))?;
        let file = fs::File::create(self.storage("lock"))?;
        file.lock().map(|()| file)
    }

    /// Has `fill` write a new revision, and swaps the link to it. It may take the link of `abandoned`.
    pub fn publish(
        &self,
        owner: &Owner,
        abandoned: Option<&Owner>,
        fill: impl FnOnce(&Path) -> io::Result<()>,
    ) -> Result<(), Obstacle> {
        self.check(owner, abandoned)?;
        let (name, revision) = (Self::storage_name(&owner.uid), random_id());
        let directory = self.storage(&name).join(&revision);
        let swapped = (fs::create_dir_all(&directory).and_then(|()| fill(&directory)))
            .map_err(Obstacle::from)
            .and_then(|()| self.swap(owner, abandoned, &revision));
        let previous = swapped.inspect_err(|_| {
            if self.current(owner).as_ref() != Some(&directory) {
                let _ = disk::remove(&directory);
            }
        })?;
        // The revision before stays, for readers that are still in it.
        disk::sweep(&self.storage(&name), Duration::ZERO, |entry| {
            [RECORD, &revision].contains(&entry) || previous.as_deref() == Some(entry)
        });
        Ok(())
    }

    /// Returns the revision that was linked before.
    fn swap(&self, owner: &Owner, abandoned: Option<&Owner>, revision: &str) -> Result<Option<String>, Obstacle> {
        let _lock = self.lock()?;
        self.check(owner, abandoned)?;
        let (name, link) = (Self::storage_name(&owner.uid), self.root.join(&owner.path));
        let (storage, former) = (self.storage(&name), self.record(&name));
        let previous = former.as_ref().and_then(|former| self.pointee(&former.path)).map(|(_, revision)| revision);
        if former.as_ref() != Some(owner) {
            former.map_or(Ok(()), |former| self.unlink(&former))?;
            fs::write(storage.join(RECORD), serde_json::to_vec(owner).map_err(io::Error::from)?)?;
            disk::sync(&storage.join(RECORD))?;
        }
        let parent = link.parent().unwrap_or(&self.root);
        fs::create_dir_all(parent)?;
        // An empty directory is as good as nothing.
        let _ = fs::remove_dir(&link);
        // Relative, so that the root can be mounted elsewhere.
        let target =
            format!("{}{RESERVED_DIRECTORY}/{name}/{revision}", "../".repeat(path::ancestors(&owner.path).count()));
        let staged = storage.join(random_id());
        symlink(target, &staged)?;
        disk::sync(&storage)?;
        fs::rename(staged, &link)?;
        disk::sync(parent)?;
        abandoned.map_or(Ok(()), |abandoned| self.discard(abandoned))?;
        Ok(previous)
    }

    /// No write may follow a symlink, or replace anything of someone else's.
    fn check(&self, owner: &Owner, abandoned: Option<&Owner>) -> Result<(), Obstacle> {
        for place in path::ancestors(&owner.path).chain([&*owner.path]) {
            let is_final = place == owner.path;
            let Ok(found) = fs::symlink_metadata(self.root.join(place)) else { return Ok(()) };
            match self.owner_at(place) {
                Some(other) if other.uid == owner.uid || (is_final && Some(&other) == abandoned) => return Ok(()),
                Some(other) if is_final => return Err(Obstacle::Taken(other)),
                Some(other) => return Err(Obstacle::Nested(other)),
                None if found.is_dir() => {}
                None => return Err(Obstacle::Foreign(place.to_owned())),
            }
        }
        self.check_below(&owner.path, owner)
    }

    /// A real directory can give way only if it holds nothing but the owner's own former link.
    fn check_below(&self, directory: &str, owner: &Owner) -> Result<(), Obstacle> {
        disk::names(&self.root.join(directory)).into_iter().try_for_each(|name| {
            let place = path::join(directory, &name);
            match self.owner_at(&place) {
                Some(other) if other.uid == owner.uid => Ok(()),
                Some(other) => Err(Obstacle::Nested(other)),
                None if fs::symlink_metadata(self.root.join(&place))?.is_dir() => self.check_below(&place, owner),
                None => Err(Obstacle::Foreign(place)),
            }
        })
    }

    /// Removes the owner's link, if it is still the owner's, and the directories that this empties.
    fn unlink(&self, owner: &Owner) -> io::Result<()> {
        if self.current(owner).is_some() {
            fs::remove_file(self.root.join(&owner.path))?;
            let parents: Vec<&str> = path::ancestors(&owner.path).collect();
            let _ = parents.into_iter().rev().try_for_each(|parent| fs::remove_dir(self.root.join(parent)));
        }
        Ok(())
    }

    /// Removes a link that nobody wants any more, with the revisions behind it.
    pub fn evict(&self, abandoned: &Owner) -> io::Result<()> {
        let _lock = self.lock()?;
        if self.current(abandoned).is_none() && self.owner_at(&abandoned.path).as_ref() == Some(abandoned) {
            return Err(io::Error::other(format!("{:?} does not match its record; remove it", abandoned.path)));
        }
        self.unlink(abandoned)?;
        self.discard(abandoned)
    }

    /// Removes an owner's revisions, unless it has moved them to another link.
    fn discard(&self, abandoned: &Owner) -> io::Result<()> {
        let name = Self::storage_name(&abandoned.uid);
        if self.record(&name).as_ref() == Some(abandoned) { disk::remove(&self.storage(&name)) } else { Ok(()) }
    }

    /// Removes a Consumer's link and revisions.
    pub fn withdraw(&self, uid: &str) -> io::Result<()> {
        let name = Self::storage_name(uid);
        if let Some(owner) = self.record(&name) {
            let _lock = self.lock()?;
            self.unlink(&owner)?;
        }
        disk::remove(&self.storage(&name))
    }
}
