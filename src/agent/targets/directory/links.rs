//! The symlinks under a target root, and who owns each. Everything here blocks.
//!
//! A link points into its owner's storage, `.sheaf/<owner>/`, which holds the owner's record, the revision
//! that is linked and the one before it. Trees are written and deleted in `.sheaf/staging/`, and move in
//! and out of a storage whole, under the root's lock.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::root::{Root, Staged};
use crate::{
    model::{path, validate::RESERVED_DIRECTORY},
    support::{
        disk,
        hash::{Digest, random_id},
    },
};

const RECORD: &str = "owner.json";
/// Holds the hash of the input that the linked revision was last checked against.
const INPUT: &str = "input";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The link's place under the root.
    pub path: String,
    /// The agent that keeps it.
    pub agent: Option<String>,
    /// Its agent has let go of it and left it in place.
    #[serde(default)]
    pub is_orphan: bool,
}

#[derive(Serialize, Deserialize)]
struct Record {
    #[serde(flatten)]
    owner: Owner,
    /// The storages of the orphans that the linked revision replaced. Readers may still be in them.
    #[serde(default)]
    replaced: Vec<String>,
}

/// A link as it was found.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub owner: Owner,
    revision: String,
}

/// Another owner's link that may be removed, as long as it is unchanged.
#[derive(Clone)]
pub struct Yielding {
    pub link: Link,
    /// Nobody will clean up its storage.
    pub is_orphan: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Obstacle {
    #[error("another Consumer's link is in the way")]
    Link(Box<Link>),
    #[error("{0:?} under the target root was not made by Sheaf; remove it, or choose another path")]
    Foreign(String),
    #[error("another attempt has published since this one began")]
    Overtaken,
    #[error("cannot write under the target root: {0}")]
    Io(#[from] io::Error),
}

/// What an attempt wants at its owner's path.
pub trait Tree {
    fn input(&self) -> &str;
    fn is_in(&self, directory: &Path) -> bool;
    fn write(&self, root: &Root) -> io::Result<Staged>;
    /// Fails once nobody waits for the attempt any more.
    fn is_still_wanted(&self) -> io::Result<()>;
}

pub struct Links {
    pub root: Root,
}

fn storage_name(uid: &str) -> String {
    Digest::of(uid).short()
}

impl Links {
    fn record(&self, storage: &str) -> Option<Record> {
        serde_json::from_slice(&fs::read(self.root.reserved(storage).join(RECORD)).ok()?).ok()
    }

    fn write_record(&self, record: &Record) -> io::Result<()> {
        let storage = self.root.reserved(&storage_name(&record.owner.uid));
        disk::replace(&storage.join(RECORD), &serde_json::to_vec(record)?, disk::Durability::Synced)
    }

    /// The storage and the revision that the link at `place` points to, if it is one of ours.
    fn pointee(&self, place: &str) -> Option<(String, String)> {
        // A place below another link is in someone's files.
        let is_real = |parent: &str| fs::symlink_metadata(self.root.path.join(parent)).is_ok_and(|it| it.is_dir());
        let target = fs::read_link(self.root.path.join(place)).ok().filter(|_| path::ancestors(place).all(is_real))?;
        let inside = target.to_str()?.trim_start_matches("../").strip_prefix(RESERVED_DIRECTORY)?.strip_prefix('/')?;
        inside.split_once('/').map(|(storage, revision)| (storage.to_owned(), revision.to_owned()))
    }

    fn link_at(&self, place: &str) -> Option<Link> {
        let (storage, revision) = self.pointee(place)?;
        Some(Link { owner: Owner { path: place.to_owned(), ..self.record(&storage)?.owner }, revision })
    }

    /// The revision at the owner's path, if the link there is the owner's.
    fn linked(&self, owner: &Owner) -> Option<String> {
        self.pointee(&owner.path).filter(|(storage, _)| *storage == storage_name(&owner.uid)).map(|found| found.1)
    }

    /// The directory that the owner's link points to.
    pub fn current(&self, owner: &Owner) -> Option<PathBuf> {
        Some(self.root.reserved(&storage_name(&owner.uid)).join(self.linked(owner)?)).filter(|path| path.exists())
    }

    pub fn input(&self, owner: &Owner) -> Option<String> {
        fs::read_to_string(self.root.reserved(&storage_name(&owner.uid)).join(INPUT)).ok()
    }

    /// Changes whenever something is published for the owner, or withdrawn.
    fn version(&self, owner: &Owner) -> (Vec<String>, Option<String>) {
        let mut names = disk::names(&self.root.reserved(&storage_name(&owner.uid)));
        names.sort();
        (names, self.input(owner))
    }

    /// Makes the owner's link point to `tree`. Returns whether that took a new revision.
    ///
    /// What it has replaced, or has written in vain, is left for [`Root::empty_staging`].
    pub fn publish(&self, owner: &Owner, yielding: &[Yielding], tree: &impl Tree) -> Result<bool, Obstacle> {
        let lock = self.root.lock()?;
        self.links_to_remove(owner, yielding)?;
        let (version, current) = (self.version(owner), self.current(owner));
        drop(lock);
        let staged = match &current {
            Some(directory) if tree.is_in(directory) => None,
            _ => Some(tree.write(&self.root)?),
        };
        let _lock = self.root.lock()?;
        tree.is_still_wanted()?;
        if self.version(owner) != version || (staged.is_none() && self.current(owner) != current) {
            return Err(Obstacle::Overtaken);
        }
        let storage = storage_name(&owner.uid);
        match (&staged, self.record(&storage)) {
            (Some(staged), former) => self.swap(owner, yielding, former, &staged.path)?,
            (None, Some(record)) if record.owner == *owner => {}
            (None, record) => {
                let replaced = record.map(|record| record.replaced).unwrap_or_default();
                self.write_record(&Record { owner: owner.clone(), replaced })?;
            }
        }
        if version.1.as_deref() != Some(tree.input()) {
            let path = self.root.reserved(&storage).join(INPUT);
            disk::replace(&path, tree.input().as_bytes(), disk::Durability::Cached)?;
        }
        Ok(staged.is_some())
    }

    /// Needs the lock.
    fn swap(&self, owner: &Owner, yielding: &[Yielding], former: Option<Record>, tree: &Path) -> Result<(), Obstacle> {
        let in_the_way = self.links_to_remove(owner, yielding)?;
        let (name, revision) = (storage_name(&owner.uid), random_id());
        let (storage, link) = (self.root.reserved(&name), self.root.path.join(&owner.path));
        let previous = former.as_ref().and_then(|former| self.linked(&former.owner));
        fs::create_dir_all(&storage)?;
        fs::rename(tree, storage.join(&revision))?;

        // A link at the same path is replaced in one step.
        let others = in_the_way.iter().map(|other| &other.link.owner).chain(former.as_ref().map(|it| &it.owner));
        others.filter(|other| other.path != owner.path).try_for_each(|other| self.unlink(other))?;
        let orphans = in_the_way.iter().filter(|other| other.is_orphan);
        let replaced: Vec<String> = orphans.map(|orphan| storage_name(&orphan.link.owner.uid)).collect();
        if former.as_ref().is_none_or(|former| (&former.owner, &former.replaced) != (owner, &replaced)) {
            self.write_record(&Record { owner: owner.clone(), replaced })?;
        }
        let parent = link.parent().unwrap_or(&self.root.path);
        fs::create_dir_all(parent)?;
        remove_empty_directories(&link);
        // Relative, so that the root can be mounted elsewhere.
        let up = "../".repeat(path::ancestors(&owner.path).count());
        let staged = storage.join(random_id());
        symlink(format!("{up}{RESERVED_DIRECTORY}/{name}/{revision}"), &staged)?;
        disk::sync(&storage)?;
        fs::rename(staged, &link)?;
        disk::sync(parent)?;

        // The revision before stays, for readers that are still in it. If the link was taken, any may be that one.
        if let Some(previous) = previous {
            let old = disk::names(&storage)
                .into_iter()
                .filter(|entry| ![RECORD, INPUT, &revision, &previous].contains(&&**entry));
            old.into_iter().try_for_each(|entry| self.root.discard(&storage.join(entry)))?;
        }
        Ok(former.map_or(Ok(()), |former| self.discard_replaced(&former))?)
    }

    /// The links of others that give way. No write may follow a symlink, or replace anything else.
    fn links_to_remove(&self, owner: &Owner, yielding: &[Yielding]) -> Result<Vec<Yielding>, Obstacle> {
        let mut found = Vec::new();
        let is_directory = |place: &str| fs::symlink_metadata(self.root.path.join(place)).map(|it| it.is_dir());
        let first_other = path::ancestors(&owner.path).find(|place| !matches!(is_directory(place), Ok(true)));
        let mut places = vec![first_other.unwrap_or(&owner.path).to_owned()];
        while let Some(place) = places.pop() {
            match (is_directory(&place), self.link_at(&place)) {
                (Err(error), _) if error.kind() == io::ErrorKind::NotFound => {}
                (Err(error), _) => return Err(error.into()),
                // A real directory gives way if everything in it does.
                (Ok(true), _) => {
                    for entry in fs::read_dir(self.root.path.join(&place))? {
                        let name = entry?.file_name().into_string().map_err(|_| Obstacle::Foreign(place.clone()))?;
                        places.push(path::join(&place, &name));
                    }
                }
                (_, None) => return Err(Obstacle::Foreign(place)),
                (_, Some(link)) if link.owner.uid == owner.uid && place == owner.path => {}
                (_, Some(link)) if link.owner.uid == owner.uid => found.push(Yielding { link, is_orphan: false }),
                (_, Some(link)) => match yielding.iter().find(|other| other.link == link) {
                    Some(other) => found.push(other.clone()),
                    None => return Err(Obstacle::Link(link.into())),
                },
            }
        }
        Ok(found)
    }

    /// Removes the owner's link, if it is still the owner's, and the directories that this empties.
    fn unlink(&self, owner: &Owner) -> io::Result<()> {
        if self.linked(owner).is_some() {
            fs::remove_file(self.root.path.join(&owner.path))?;
            let parents: Vec<&str> = path::ancestors(&owner.path).collect();
            let _ = parents.into_iter().rev().try_for_each(|parent| fs::remove_dir(self.root.path.join(parent)));
        }
        Ok(())
    }

    fn discard_replaced(&self, record: &Record) -> io::Result<()> {
        let is_unlinked = |name: &&String| self.record(name).is_some_and(|other| self.linked(&other.owner).is_none());
        record.replaced.iter().filter(is_unlinked).try_for_each(|name| self.root.discard(&self.root.reserved(name)))
    }

    /// Lets go of a Consumer's link, if `is_ours` says so of its record. An orphan stays in place.
    pub fn withdraw(&self, uid: &str, orphans: bool, is_ours: impl Fn(&Owner) -> bool) -> io::Result<()> {
        let name = storage_name(uid);
        if !self.root.reserved(&name).exists() {
            return Ok(());
        }
        let lock = self.root.lock()?;
        match self.record(&name) {
            Some(record) if !is_ours(&record.owner) || (orphans && record.owner.is_orphan) => {}
            Some(record) if orphans && self.linked(&record.owner).is_some() => {
                self.write_record(&Record { owner: Owner { is_orphan: true, ..record.owner }, ..record })?;
            }
            record => {
                record.iter().try_for_each(|record| self.unlink(&record.owner).and(self.discard_replaced(record)))?;
                self.root.discard(&self.root.reserved(&name))?;
            }
        }
        drop(lock);
        self.root.empty_staging();
        Ok(())
    }
}

/// A tree of empty directories is as good as nothing.
fn remove_empty_directories(path: &Path) {
    if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) {
        disk::names(path).into_iter().for_each(|name| remove_empty_directories(&path.join(name)));
        let _ = fs::remove_dir(path);
    }
}
