//! Reads commits, trees and blobs from a directory of Git objects.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use git2::{ObjectType, Odb, Oid};
use jiff::Timestamp;
use quick_cache::{Weighter, sync::Cache};

use super::{Error, ErrorKind, Head, lfs::Pointer, refs::Target};
use crate::{
    compose::{Blobs, Entry, Node, NodeKind, ObjectId, Tree},
    hash::Digest,
    limits::format_size,
};

const MAX_TAG_DEPTH: usize = 8;
const MAX_MESSAGE: usize = 200;

/// An object as one mirror has it. Knowing an id must not unlock another credential's object.
type Scoped = (u64, Oid);

pub(super) struct Caches {
    /// Open packs hold descriptors and mapped memory, so only a few mirrors stay open.
    databases: Cache<PathBuf, Arc<Odb<'static>>>,
    trees: Cache<Scoped, Arc<[Entry]>, ByEntries>,
    blobs: Cache<Scoped, Measured>,
}

#[derive(Clone, Copy)]
struct Measured {
    digest: Digest,
    size: u64,
    is_lfs_pointer: bool,
}

#[derive(Clone)]
struct ByEntries;

impl Weighter<Scoped, Arc<[Entry]>> for ByEntries {
    fn weight(&self, _: &Scoped, entries: &Arc<[Entry]>) -> u64 {
        entries.len() as u64 + 2
    }
}

impl Default for Caches {
    fn default() -> Self {
        Self {
            databases: Cache::new(16),
            trees: Cache::with_weighter(50_000, 500_000, ByEntries),
            blobs: Cache::new(1_000_000),
        }
    }
}

impl Caches {
    pub fn close_files(&self) {
        self.databases.clear();
    }
}

pub struct Objects {
    directory: PathBuf,
    scope: u64,
    max_size: u64,
    caches: Arc<Caches>,
    damaged: AtomicBool,
}

fn object_id(oid: Oid) -> ObjectId {
    let mut id = [0; 32];
    id[..20].copy_from_slice(oid.as_bytes());
    ObjectId(id)
}

pub(super) fn oid(id: ObjectId) -> io::Result<Oid> {
    Oid::from_bytes(&id.0[..20]).map_err(io::Error::other)
}

impl Objects {
    pub(super) fn new(git: &super::Git, mirror: Digest, directory: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            directory,
            scope: u64::from_le_bytes(mirror.0.as_chunks().0[0]),
            max_size: git.limits.max_bundle_size,
            caches: git.caches.clone(),
            damaged: AtomicBool::new(false),
        })
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    /// Whether an object that should be here could not be read.
    pub fn is_damaged(&self) -> bool {
        self.damaged.load(Ordering::Relaxed)
    }

    pub(super) fn database(&self) -> Result<Arc<Odb<'static>>, git2::Error> {
        self.caches.databases.get_or_insert_with(&self.directory, || {
            let database = Odb::new()?;
            database.add_disk_alternate(&self.directory.to_string_lossy())?;
            Ok(Arc::new(database))
        })
    }

    /// Makes the next read open the packs afresh.
    pub(super) fn close(&self) {
        self.caches.databases.remove(&self.directory);
    }

    pub(super) fn has(&self, id: Oid) -> bool {
        self.database().is_ok_and(|database| database.exists(id))
    }

    fn read<T>(&self, id: Oid, take: impl FnOnce(ObjectType, &[u8]) -> io::Result<T>) -> io::Result<T> {
        let damaged = |error: git2::Error| {
            self.damaged.store(true, Ordering::Relaxed);
            self.close();
            io::Error::other(format!("cannot read Git object {id}: {}", error.message()))
        };
        let database = self.database().map_err(damaged)?;
        if database.read_header(id).map_err(damaged)?.0 as u64 > self.max_size {
            let message = format!(
                "Git object {id} is larger than {}; ignore it, or raise --max-bundle-size",
                format_size(self.max_size)
            );
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        let object = database.read(id).map_err(damaged)?;
        take(object.kind(), object.data())
    }

    pub(super) fn raw(&self, id: Oid) -> Result<(ObjectType, Vec<u8>), Error> {
        self.read(id, |kind, data| Ok((kind, data.to_vec()))).map_err(Error::unreadable)
    }

    fn measured(&self, blob: ObjectId) -> io::Result<Measured> {
        let id = oid(blob)?;
        self.caches.blobs.get_or_insert_with(&(self.scope, id), || {
            self.read(id, |_, data| {
                let is_lfs_pointer = Pointer::parse(data).is_some();
                Ok(Measured { digest: Digest::of(data), size: data.len() as u64, is_lfs_pointer })
            })
        })
    }

    /// Follows tags down to the commit.
    pub(super) fn head(self: &Arc<Self>, target: &Target) -> Result<Arc<Head>, Error> {
        let mut id = target.id;
        for _ in 0..MAX_TAG_DEPTH {
            let read = self.read(id, |kind, data| Ok((kind, String::from_utf8_lossy(data).into_owned())));
            let (kind, text) = read.map_err(Error::unreadable)?;
            let (headers, message) = text.split_once("\n\n").unwrap_or((&text, ""));
            let header = |name: &str| headers.lines().find_map(|line| line.strip_prefix(name));
            let link = |name: &str| header(name).and_then(|id| Oid::from_str(id).ok());
            match (kind, link("object "), link("tree ")) {
                (ObjectType::Tag, Some(next), _) => id = next,
                (ObjectType::Commit, _, Some(tree)) => {
                    let seconds = header("committer ").and_then(|line| line.rsplit(' ').nth(1)?.parse().ok());
                    return Ok(Arc::new(Head {
                        label: target.label.clone(),
                        target: target.id,
                        commit: id,
                        tree: object_id(tree),
                        message: message.lines().next().unwrap_or_default().chars().take(MAX_MESSAGE).collect(),
                        time: seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()),
                        objects: self.clone(),
                    }));
                }
                _ => break,
            }
        }
        Err(Error::new(ErrorKind::RefNotFound, format!("{} does not lead to a commit; correct ref", target.id)))
    }
}

impl Blobs for Objects {
    fn copy(&self, id: ObjectId, to: &mut dyn Write) -> io::Result<()> {
        self.read(oid(id)?, |_, data| to.write_all(data))
    }
}

impl Tree for Objects {
    fn list(&self, directory: ObjectId) -> io::Result<Arc<[Entry]>> {
        let id = oid(directory)?;
        self.caches.trees.get_or_insert_with(&(self.scope, id), || {
            self.read(id, |kind, data| {
                let entries = parse_tree(data).filter(|_| kind == ObjectType::Tree);
                entries.ok_or_else(|| io::Error::other(format!("Git tree {id} is malformed; git fsck says how")))
            })
        })
    }

    fn known(&self, blob: ObjectId) -> Option<(Digest, u64)> {
        self.caches.blobs.peek(&(self.scope, oid(blob).ok()?)).map(|blob| (blob.digest, blob.size))
    }

    fn measure(&self, blob: ObjectId) -> io::Result<(Digest, u64)> {
        self.measured(blob).map(|blob| (blob.digest, blob.size))
    }

    fn is_lfs_pointer(&self, blob: ObjectId) -> bool {
        self.measured(blob).is_ok_and(|blob| blob.is_lfs_pointer)
    }
}

/// Each entry is `<octal mode> <name>\0<20 bytes of id>`.
fn parse_tree(mut data: &[u8]) -> Option<Arc<[Entry]>> {
    let mut entries = Vec::new();
    while !data.is_empty() {
        let (mode, rest) = data.split_at(data.iter().position(|byte| *byte == b' ')?);
        let (name, rest) = rest[1..].split_at(rest[1..].iter().position(|byte| *byte == 0)?);
        let (id, rest) = rest[1..].split_at_checked(20)?;
        let mode = u32::from_str_radix(str::from_utf8(mode).ok()?, 8).ok()?;
        let kind = match mode & 0o170000 {
            0o040000 => NodeKind::Directory,
            0o120000 => NodeKind::Symlink,
            0o160000 => NodeKind::Submodule,
            0o100000 if mode & 0o100 != 0 => NodeKind::Executable,
            0o100000 => NodeKind::File,
            _ => return None,
        };
        entries.push(Entry { name: name.into(), node: Node { kind, id: object_id(Oid::from_bytes(id).ok()?) } });
        data = rest;
    }
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    entries.windows(2).all(|pair| pair[0].name != pair[1].name).then(|| entries.into())
}
