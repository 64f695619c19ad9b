//! Artifact files, at `<namespace>/<name>/<digest>.tar.gz`. Every function here blocks.

use std::{
    fs,
    io::{self, Seek},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::Duration,
};

use quick_cache::sync::Cache;

use crate::{
    archive::Written,
    catalog::Catalog,
    disk,
    hash::Digest,
    model::{Key, artifact_path},
};

/// Changes when a file is written to or replaced.
#[derive(Clone, Copy, PartialEq)]
struct Fingerprint([u64; 4]);

impl Fingerprint {
    fn of(metadata: &fs::Metadata) -> Self {
        Self([metadata.ino(), metadata.size(), metadata.ctime() as u64, metadata.ctime_nsec() as u64])
    }
}

pub struct Artifacts {
    directory: PathBuf,
    /// The files that are known to match their names, so that each is hashed once.
    verified: Cache<PathBuf, Fingerprint>,
}

impl Artifacts {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, verified: Cache::new(50_000) }
    }

    fn path(&self, bundle: &Key, digest: &str) -> PathBuf {
        self.directory.join(artifact_path(bundle, digest))
    }

    /// Stores what `produce` writes. When this returns, the file survives a power cut.
    pub fn save(
        &self,
        bundle: &Key,
        produce: impl FnOnce(&mut fs::File) -> io::Result<Written>,
    ) -> io::Result<Written> {
        let directory = self.directory.join(bundle.to_string());
        let is_new = !directory.exists();
        let mut temporary = disk::temporary_file(&directory)?;
        let written = produce(temporary.as_file_mut())?;
        temporary.as_file().sync_all()?;
        let path = self.path(bundle, &written.digest.hex());
        let file = temporary.persist(&path)?;
        directory.ancestors().take(if is_new { 4 } else { 1 }).try_for_each(disk::sync)?;
        self.verified.insert(path, Fingerprint::of(&file.metadata()?));
        Ok(written)
    }

    /// The file and its length, if it is there and matches its digest.
    pub fn open(&self, bundle: &Key, digest: &str) -> io::Result<Option<(fs::File, u64)>> {
        let path = self.path(bundle, digest);
        let mut file = match fs::File::open(&path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            opened => opened?,
        };
        let metadata = file.metadata()?;
        if self.verified.get(&path) != Some(Fingerprint::of(&metadata)) {
            if Digest::parse(digest) != Some(Digest::of_reader(&file)?.0) {
                tracing::warn!(path = %path.display(), "an artifact does not match its digest");
                return Ok(None);
            }
            file.rewind()?;
            self.verified.insert(path, Fingerprint::of(&metadata));
        }
        Ok(Some((file, metadata.len())))
    }

    /// A passing error, such as too many open files, is no proof of loss.
    pub fn is_lost(&self, bundle: &Key, digest: &str) -> bool {
        matches!(self.open(bundle, digest), Ok(None))
    }

    /// Whether the file exists, without reading it.
    pub fn exists(&self, bundle: &Key, digest: &str) -> bool {
        self.path(bundle, digest).try_exists().unwrap_or(true)
    }

    /// Removes the files that no retained revision names. A download in progress holds its file open.
    pub fn sweep(&self, catalog: &Catalog, is_building: impl Fn(&Key) -> bool) {
        for namespace in disk::names(&self.directory) {
            let parent = self.directory.join(&namespace);
            for name in disk::names(&parent) {
                let (directory, key) = (parent.join(&name), Key::new(&namespace, name));
                if is_building(&key) {
                    continue;
                }
                let history = catalog.history(&key);
                disk::sweep(&directory, Duration::ZERO, |file| {
                    history.iter().any(|record| self.path(&key, &record.digest).ends_with(file))
                });
                if history.is_empty() {
                    let _ = fs::remove_dir(directory);
                }
            }
        }
    }
}
