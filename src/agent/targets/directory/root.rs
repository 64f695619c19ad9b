//! What the agents that share a target root keep in its `.sheaf` directory. Everything here blocks.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{
    model::validate::RESERVED_DIRECTORY,
    support::{
        disk,
        hash::{Digest, random_id},
    },
};

const STAGING: &str = "staging";

pub struct Root {
    pub path: PathBuf,
}

/// An empty directory, which nobody removes until this is dropped.
pub struct Staged {
    pub path: PathBuf,
    _lock: fs::File,
}

impl Root {
    pub fn reserved(&self, name: &str) -> PathBuf {
        self.path.join(RESERVED_DIRECTORY).join(name)
    }

    /// Keeps out other tasks, and other agents.
    pub fn lock(&self) -> io::Result<fs::File> {
        fs::create_dir_all(self.reserved(STAGING))?;
        let file = fs::File::create(self.reserved("lock"))?;
        file.lock().map(|()| file)
    }

    fn presence(&self, agent: &str) -> PathBuf {
        self.reserved(&format!("agent-{}", Digest::of(agent).short()))
    }

    /// The root's identity, and a file that shows the agent to be here for as long as it is open.
    pub fn enter(&self, agent: &str) -> io::Result<(String, fs::File)> {
        let (_lock, path) = (self.lock()?, self.reserved("id"));
        let stored = fs::read_to_string(&path).ok().filter(|id| !id.is_empty()).unwrap_or_else(random_id);
        fs::write(&path, &stored)?;
        let presence = fs::File::options().read(true).append(true).create(true).open(self.presence(agent))?;
        presence.lock_shared()?;
        // A copy of the root is another root.
        Ok((format!("{stored}-{}", fs::metadata(path)?.ino()), presence))
    }

    /// Whether an agent of this name runs on this root now.
    pub fn is_used_by(&self, agent: &str) -> bool {
        let presence = fs::File::options().append(true).open(self.presence(agent));
        presence.is_ok_and(|file| file.try_lock().is_err())
    }

    pub fn stage(&self) -> io::Result<Staged> {
        let (_root_lock, path) = (self.lock()?, self.reserved(STAGING).join(random_id()));
        fs::create_dir(&path)?;
        let lock = fs::File::open(&path)?;
        lock.lock_shared()?;
        Ok(Staged { path, _lock: lock })
    }

    /// Moves something out of sight at once, for `empty_staging` to delete. Needs the lock.
    pub fn discard(&self, path: &Path) -> io::Result<()> {
        let bin = self.reserved(STAGING).join(random_id());
        fs::create_dir(&bin)?;
        fs::rename(path, bin.join("discarded"))
    }

    /// Deletes what is discarded, and what attempts have left that failed or were killed.
    pub fn empty_staging(&self) {
        let staging = self.reserved(STAGING);
        let Ok(root_lock) = self.lock() else { return };
        let claim = |name: String| {
            let path = staging.join(name);
            fs::File::open(&path).ok().filter(|file| file.try_lock().is_ok()).map(|lock| (path, lock))
        };
        let unused: Vec<_> = disk::names(&staging).into_iter().filter_map(claim).collect();
        drop(root_lock);
        for (path, _lock) in unused {
            if let Err(error) = disk::remove(&path) {
                tracing::warn!(path = %path.display(), %error, "cannot remove an unused directory");
            }
        }
    }
}
