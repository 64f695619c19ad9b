//! What a target is given.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::{TargetError, lease::Lease, output::Output};
use crate::{
    content::compose::{File, Listing},
    model::{Consumer, path},
    support::{disk, hash::random_id, suggest, work},
};

/// One attempt to apply one revision for one Consumer.
pub struct Run {
    pub(super) lease: Arc<Lease>,
    /// The whole artifact.
    pub(super) artifact: Listing,
    /// What a `kubernetes` target rendered for the input, and goes on to apply.
    pub(super) rendered: OnceCell<Vec<serde_json::Value>>,
    work_dir: PathBuf,
    copy: OnceCell<Scratch>,
    output: Mutex<Output>,
    worker: Mutex<Option<OwnedSemaphorePermit>>,
    waiting: CancellationToken,
}

impl Run {
    pub(super) fn new(lease: Arc<Lease>, artifact: Listing, work_dir: PathBuf) -> Self {
        let output = Mutex::new(Output::of(&lease.claim));
        Self {
            lease,
            artifact,
            work_dir,
            copy: OnceCell::new(),
            rendered: OnceCell::new(),
            output,
            worker: Mutex::new(None),
            waiting: CancellationToken::new(),
        }
    }

    /// The Consumer, as it was when the attempt began.
    pub fn consumer(&self) -> &Consumer {
        &self.lease.claim.consumer
    }

    /// The revision to apply.
    pub fn revision(&self) -> &str {
        self.lease.claim.artifact.as_ref().map_or("", |artifact| &artifact.revision)
    }

    /// The Consumer's `args`.
    pub fn args(&self) -> &[String] {
        self.consumer().spec.target.command.as_ref().map_or(&[], |command| &command.args)
    }

    /// `valuesFrom` and `values`, merged. Some may be secret.
    pub fn values(&self) -> &BTreeMap<String, String> {
        &self.lease.claim.values
    }

    /// A private copy of the files under the Consumer's `path`, removed after the attempt.
    pub async fn directory(&self) -> Result<&Path, TargetError> {
        let copy = self.copy.get_or_try_init(async || Ok::<_, TargetError>(self.scratch(self.files()?).await?));
        Ok(&copy.await?.0)
    }

    /// Adds to the output whose end is shown in the status. Secret values in it are masked.
    pub fn print(&self, output: impl AsRef<[u8]>) {
        self.output.lock().push(output.as_ref());
    }

    /// Says that the rest of the attempt is only waiting. That frees its worker, and lets a newer
    /// input cancel it without a failure.
    pub fn start_waiting(&self) {
        self.worker.lock().take();
        self.waiting.cancel();
    }

    /// The files under the Consumer's `path`, relative to it.
    pub(super) fn files(&self) -> Result<Listing, TargetError> {
        let written = &self.consumer().spec.path;
        let directory = path::clean(written)?;
        if directory.is_empty() {
            return Ok(self.artifact.clone());
        }
        let relative = |file: &File| Some(File { path: path::below(&file.path, &directory)?.into(), ..file.clone() });
        let files: Listing = self.artifact.iter().filter_map(relative).collect();
        let artifact = self.lease.claim.artifact.as_ref();
        if files.is_empty() && !artifact.is_some_and(|artifact| artifact.empty_directories().contains(&directory)) {
            let hint = suggest::hint(
                &directory,
                self.artifact.iter().flat_map(|file| path::ancestors(&file.path)).take(10_000),
            );
            let advice = if hint.is_empty() { "; correct spec.path" } else { &hint };
            return Err(format!("the artifact has no directory {written:?}{advice}").into());
        }
        Ok(files)
    }

    /// A directory that only the agent's user can enter, with `files` in it.
    pub(super) async fn scratch(&self, files: Listing) -> io::Result<Scratch> {
        let directory = self.work_dir.join(random_id());
        work::blocking(move || {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
            let scratch = Scratch(directory);
            write_files(&files, &scratch.0, false, || Ok(())).map(|()| scratch)
        })
        .await
    }

    pub(super) fn occupy(&self, worker: OwnedSemaphorePermit) {
        *self.worker.lock() = Some(worker);
    }

    pub(super) async fn until_waiting(&self) {
        self.waiting.cancelled().await;
    }

    pub(super) fn output(&self) -> String {
        self.output.lock().tail()
    }

    /// Masks these too from now on.
    pub(super) fn hide<'a>(&self, secrets: impl Iterator<Item = &'a String>) {
        self.output.lock().hide(secrets);
    }

    pub(super) fn mask(&self, text: &str) -> String {
        self.output.lock().mask(text.as_bytes(), 0)
    }
}

/// A directory that is removed when this is dropped.
pub(super) struct Scratch(pub PathBuf);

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

/// Writes a listing into an empty directory, for as long as `may_go_on`. Blocks.
pub(super) fn write_files(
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
