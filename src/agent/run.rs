//! What a target is given.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::{
    TargetError,
    files::{self, PathError, Scratch},
    lease::Lease,
    output::Output,
    pool::Worker,
};
use crate::{
    content::compose::{self, Listing},
    model::{Consumer, TargetKind},
    support::{hash::random_id, work},
};

/// One attempt to apply one revision for one Consumer.
pub struct Run {
    pub(super) lease: Arc<Lease>,
    pub(super) worker: Worker,
    artifact: Mutex<Listing>,
    work_dir: PathBuf,
    copy: OnceCell<Scratch>,
    output: Mutex<Output>,
    waiting: CancellationToken,
}

impl Run {
    pub(super) fn new(lease: Arc<Lease>, artifact: Listing, work_dir: PathBuf) -> Self {
        let output = Mutex::new(Output::of(&lease.claim));
        Self {
            lease,
            artifact: Mutex::new(artifact),
            work_dir,
            copy: OnceCell::new(),
            output,
            worker: Worker::default(),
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
        match self.consumer().spec.target.kind() {
            Some(TargetKind::Command(command)) => &command.args,
            _ => &[],
        }
    }

    /// `valuesFrom` and `values`, merged. Some may be secret.
    pub fn values(&self) -> &BTreeMap<String, String> {
        &self.lease.claim.values
    }

    /// A private copy of the files under the Consumer's `path`, removed after the attempt.
    pub async fn directory(&self) -> Result<&Path, TargetError> {
        let copy = self.copy.get_or_try_init(async || Ok::<_, TargetError>(self.scratch(self.files().await?).await?));
        Ok(&copy.await?.0)
    }

    /// Adds to the output whose end is shown in the status. Secret values in it are masked.
    pub fn print(&self, output: impl AsRef<[u8]>) {
        self.output.lock().push(output.as_ref());
    }

    /// Says that the rest of the attempt is only waiting. That frees its worker, and lets a newer
    /// input cancel it without a failure.
    pub fn start_waiting(&self) {
        self.worker.release();
        self.waiting.cancel();
    }

    /// The whole artifact.
    pub(super) fn artifact(&self) -> Listing {
        self.artifact.lock().clone()
    }

    /// Lets go of the unpacked artifact, for a target that has read all it needs and may go on for long.
    pub(super) fn close_artifact(&self) {
        *self.artifact.lock() = Listing::default();
    }

    /// The files under the Consumer's `path`, relative to it.
    pub(super) async fn files(&self) -> Result<Listing, PathError> {
        let (artifact, lease) = (self.artifact(), self.lease.clone());
        work::blocking(move || files::under_path(&artifact, &lease.claim)).await
    }

    /// Changes exactly when those files do.
    pub(super) async fn checksum(&self) -> Result<String, PathError> {
        let (artifact, lease) = (self.artifact(), self.lease.clone());
        work::blocking(move || Ok(compose::checksum(&files::under_path(&artifact, &lease.claim)?).hex())).await
    }

    pub(super) async fn scratch(&self, files: Listing) -> io::Result<Scratch> {
        let directory = self.work_dir.join(random_id());
        work::blocking(move || Scratch::create(directory, &files)).await
    }

    pub(super) async fn until_waiting(&self) {
        self.waiting.cancelled().await;
    }

    /// The end of what was printed, with Secret values masked.
    pub(super) async fn output(&self) -> String {
        let output = self.output.lock().clone();
        if output.is_empty() { String::new() } else { work::blocking(move || output.tail()).await }
    }

    /// Masks these too from now on.
    pub(super) fn hide<'a>(&self, secrets: impl Iterator<Item = &'a String>) {
        self.output.lock().hide(secrets);
    }

    pub(super) async fn mask(&self, text: String) -> String {
        let output = self.output.lock().clone();
        work::blocking(move || output.mask(text.as_bytes(), 0)).await
    }
}
