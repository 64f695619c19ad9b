//! Picks a Consumer's files out of an artifact, and writes them to disk. Everything here blocks.

use std::{fs, io, os::unix::fs::DirBuilderExt, path::PathBuf};

use crate::{
    content::{
        compose::{File, Listing, files_below},
        write::write_files,
    },
    model::{Claim, path},
    support::{disk, suggest},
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
    let files: Listing = files_below(artifact, &directory).iter().filter_map(relative).collect();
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
