//! Picks a Consumer's files out of an artifact, and writes them to disk. Everything here blocks.

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use crate::{
    content::compose::{File, Listing},
    model::{Claim, path},
    support::{disk, suggest, work},
};

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("{0}")]
    Invalid(String),
    #[error("the artifact has no directory {path:?}{advice}")]
    Missing { path: String, advice: String },
}

/// The files under the Consumer's `path`, relative to it.
pub fn under_path(artifact: &Listing, claim: &Claim) -> Result<Listing, PathError> {
    let written = &claim.consumer.spec.path;
    let directory = path::clean(written).map_err(PathError::Invalid)?;
    if directory.is_empty() {
        return Ok(artifact.clone());
    }
    let relative = |file: &File| Some(File { path: path::below(&file.path, &directory)?.into(), ..file.clone() });
    let files: Listing = artifact.iter().filter_map(relative).collect();
    if files.is_empty() && !claim.artifact.as_ref().is_some_and(|it| it.empty_directories().contains(&directory)) {
        let hint = suggest::hint(&directory, artifact.iter().flat_map(|file| path::ancestors(&file.path)).take(10_000));
        let advice = if hint.is_empty() { "; correct spec.path".into() } else { hint };
        return Err(PathError::Missing { path: written.clone(), advice });
    }
    Ok(files)
}

/// A directory that is removed when this is dropped.
pub struct Scratch(pub PathBuf);

impl Scratch {
    /// Only the agent's user can enter it.
    pub fn create(directory: PathBuf, files: &[File]) -> io::Result<Self> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let scratch = Self(directory);
        write_files(files, &scratch.0, false, || Ok(())).map(|()| scratch)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let directory = std::mem::take(&mut self.0);
        let remove = move || drop(disk::remove(&directory));
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn_blocking(remove)),
            Err(_) => remove(),
        }
    }
}

/// Writes a listing into an empty directory, for as long as `may_go_on`.
pub fn write_files(
    files: &[File],
    directory: &Path,
    durable: bool,
    may_go_on: impl Fn() -> io::Result<()> + Sync,
) -> io::Result<()> {
    let parents: std::collections::BTreeSet<&str> = files.iter().flat_map(|file| path::ancestors(&file.path)).collect();
    parents.iter().try_for_each(|parent| fs::create_dir(directory.join(parent)))?;
    // Syncs that wait side by side share the disk's flushes.
    let threads = if durable { (files.len() / 4).min(16) } else { 1 };
    work::try_map(files, threads, |file| {
        may_go_on()?;
        let mut out =
            fs::File::options().write(true).create_new(true).mode(file.mode()).open(directory.join(&*file.path))?;
        file.blob.copy(&mut out)?;
        if durable { out.sync_all() } else { Ok(()) }
    })?;
    parents.into_iter().chain([""]).filter(|_| durable).try_for_each(|parent| disk::sync(&directory.join(parent)))
}
