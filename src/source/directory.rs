//! A directory on disk, read as if it were a commit.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;

use super::Snapshot;
use crate::{
    content::compose::{Blobs, Entry, Node, NodeKind, ObjectId, Tree},
    support::hash::Digest,
};

/// An id is a hash of a path, which is enough for one build.
struct Directory {
    paths: Mutex<HashMap<ObjectId, PathBuf>>,
    hidden: HashSet<PathBuf>,
}

impl Snapshot {
    /// `hidden` has the canonical paths of the files and directories to leave out.
    pub fn directory(path: &Path, hidden: HashSet<PathBuf>) -> io::Result<Self> {
        fs::read_dir(path)?;
        let directory = Directory { paths: Mutex::default(), hidden };
        let root = directory.register(fs::canonicalize(path)?);
        Ok(Self::Tree(Arc::new(directory), root))
    }
}

impl Directory {
    fn register(&self, path: PathBuf) -> ObjectId {
        let id = ObjectId(Digest::of(path.as_os_str().as_bytes()).0);
        self.paths.lock().insert(id, path);
        id
    }

    fn path(&self, id: ObjectId) -> io::Result<PathBuf> {
        self.paths.lock().get(&id).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// A symlink's bytes are its target, as in Git.
    fn open(&self, id: ObjectId) -> io::Result<Box<dyn io::Read>> {
        let path = self.path(id)?;
        Ok(match fs::read_link(&path) {
            Ok(target) => Box::new(io::Cursor::new(target.as_os_str().as_bytes().to_vec())),
            Err(_) => Box::new(fs::File::open(&path).map_err(|error| named(&path, &error))?),
        })
    }
}

fn named(path: &Path, error: &io::Error) -> io::Error {
    io::Error::other(format!("cannot read {}: {error}", path.display()))
}

impl Blobs for Directory {
    fn copy(&self, id: ObjectId, to: &mut dyn io::Write) -> io::Result<()> {
        io::copy(&mut self.open(id)?, to).map(drop)
    }
}

impl Tree for Directory {
    fn list(&self, directory: ObjectId) -> io::Result<Arc<[Entry]>> {
        let (path, mut entries) = (self.path(directory)?, Vec::new());
        for entry in fs::read_dir(&path).map_err(|error| named(&path, &error))? {
            let (metadata, entry) = entry.and_then(|entry| Ok((entry.metadata()?, entry)))?;
            let kind = match metadata.file_type() {
                _ if entry.file_name() == ".git" || self.hidden.contains(&entry.path()) => continue,
                kind if kind.is_dir() => NodeKind::Directory,
                kind if kind.is_symlink() => NodeKind::Symlink,
                kind if !kind.is_file() => continue,
                _ if metadata.permissions().mode() & 0o100 != 0 => NodeKind::Executable,
                _ => NodeKind::File,
            };
            entries.push(Entry {
                name: entry.file_name().as_bytes().into(),
                node: Node { kind, id: self.register(entry.path()) },
            });
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries.into())
    }

    fn known(&self, _: ObjectId) -> Option<(Digest, u64)> {
        None
    }

    fn measure(&self, blob: ObjectId) -> io::Result<(Digest, u64)> {
        Digest::of_reader(self.open(blob)?)
    }
}
