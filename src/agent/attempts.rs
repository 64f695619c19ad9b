//! What the agent remembers of each Consumer's last attempt, apart from the server, whose database can be restored.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    disk,
    hash::Digest,
    model::{Claim, ConsumerStatus, Key, Reason, Timestamp, Wait},
    work,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attempt {
    /// By the server's clock.
    pub at: Timestamp,
    pub input: String,
    pub revision: String,
}

impl Attempt {
    /// The last one that the status tells of, if that succeeded.
    pub fn applied(status: &ConsumerStatus) -> Option<Self> {
        let (input, revision) = (status.applied_input.clone()?, status.last_applied_revision.clone()?);
        Some(Self { at: status.attempted_at?, input, revision })
    }

    pub fn is_forgotten_by(&self, status: &ConsumerStatus) -> bool {
        status.attempted_at < Some(self.at)
    }

    /// For a forgotten attempt: the wait that keeps the target from going back to an older input.
    pub fn hold_back(&self, claim: &Claim, status: &ConsumerStatus) -> Option<Wait> {
        // An edit of the spec or the values gives an old artifact a new stamp.
        let is_other = claim.artifact.as_ref().is_some_and(|artifact| artifact.revision != self.revision);
        let has_old_artifact = is_other && (claim.served_at < Some(self.at) || claim.may_be_stale);
        // A status that is blank is that of a new Consumer, or of a root that was silent for a while.
        let has_run = status.last_attempted_revision.is_some();
        let is_older = status.stamped_at < Some(self.at) || (has_run && has_old_artifact);
        let bundle = claim.consumer.spec.bundle_ref.resolve(&claim.consumer.metadata);
        let message = format!(
            "the target was given {} after this database was backed up; it waits for that or a newer input from \
             Bundle {bundle}, or for sheaf reconcile to take it back",
            self.revision
        );
        let object = format!("bundle/{bundle}");
        (is_older && status.observed_input.as_ref() != Some(&self.input)).then_some(Wait {
            reason: Reason::TARGET_AHEAD,
            message,
            object,
            requeue_after: None,
            ordering: false,
        })
    }
}

/// One file for each Consumer that has run.
pub struct Attempts {
    directory: PathBuf,
    known: Mutex<BTreeMap<Key, Attempt>>,
}

impl Attempts {
    /// Blocks.
    pub fn load(data_dir: &Path) -> Self {
        let directory = data_dir.join("attempts");
        let read = |name: String| {
            let (namespace, name, attempt): (String, String, Attempt) =
                serde_json::from_slice(&fs::read(directory.join(name)).ok()?).ok()?;
            Some((Key::new(namespace, name), attempt))
        };
        let known = Mutex::new(disk::names(&directory).into_iter().filter_map(read).collect());
        Self { directory, known }
    }

    pub fn consumers(&self) -> Vec<Key> {
        self.known.lock().keys().cloned().collect()
    }

    pub fn last(&self, key: &Key) -> Option<Attempt> {
        self.known.lock().get(key).cloned()
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.directory.join(Digest::of(key.to_string()).hex())
    }

    /// Ignores one that is not the latest.
    pub async fn remember(&self, key: &Key, attempt: Attempt) {
        if self.last(key).is_some_and(|last| last.at >= attempt.at) {
            return;
        }
        let json = serde_json::json!([key.namespace, key.name, attempt]).to_string();
        self.known.lock().insert(key.clone(), attempt);
        let (directory, path) = (self.directory.clone(), self.path(key));
        let written = work::blocking(move || {
            let mut file = disk::temporary_file(&directory)?;
            file.write_all(json.as_bytes())?;
            file.persist(path).map_err(io::Error::from)
        });
        if let Err(error) = written.await {
            tracing::warn!(consumer = %key, %error, "cannot record the attempt in --data-dir");
        }
    }

    pub async fn forget(&self, key: &Key) {
        if self.known.lock().remove(key).is_some() {
            let path = self.path(key);
            let _ = work::blocking(move || disk::remove(&path)).await;
        }
    }
}
