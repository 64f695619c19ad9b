//! What the agent remembers of each Consumer's last attempt, apart from the server, whose database can be restored.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    model::{Claim, Consumer, ConsumerStatus, Key, Timestamp, Wait},
    support::{disk, hash::Digest, work},
};

/// How many Consumers are remembered after they have gone.
const MAX_GONE: usize = 1000;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    /// By the server's clock.
    at: Timestamp,
    input: String,
    /// As `namespace/name`.
    bundle: String,
    revision: String,
    /// The Consumer has been deleted since, or has left this agent.
    is_gone: bool,
}

impl Attempt {
    pub fn new(consumer: &Consumer, at: Timestamp, input: String, revision: String) -> Self {
        Self { at, input, bundle: bundle_of(consumer), revision, is_gone: false }
    }

    /// The last attempt according to the status, if it succeeded.
    pub fn applied(consumer: &Consumer) -> Option<Self> {
        let status = Some(&consumer.status).filter(|it| it.observed_generation == consumer.metadata.generation)?;
        Some(Self::new(
            consumer,
            status.attempted_at?,
            status.applied_input.clone()?,
            status.last_applied_revision.clone()?,
        ))
    }

    /// Whether the status is from before this attempt, or before the clean-up that followed it.
    pub fn is_forgotten_by(&self, status: &ConsumerStatus) -> bool {
        status.attempted_at < Some(self.at) || (self.is_gone && status.attempted_at == Some(self.at))
    }

    /// For a forgotten attempt: the wait that keeps the target from going back to an older input.
    pub fn hold_back(&self, claim: &Claim, status: &ConsumerStatus) -> Option<Wait> {
        let bundle = bundle_of(&claim.consumer);
        // An edit of the spec or the values gives an old artifact a new stamp, so the stamp's age is not enough.
        let is_other = bundle == self.bundle && claim.artifact.as_ref().is_some_and(|it| it.revision != self.revision);
        // A status that has never run is that of a new Consumer, or of a root that was silent for a while.
        let may_be_stale = claim.may_be_stale && status.last_attempted_revision.is_some();
        let mut wait = super::policy::bundle_behind(&claim.consumer, &self.revision);
        if !(is_other && (claim.served_at < Some(self.at) || may_be_stale)) {
            if status.stamped_at >= Some(self.at) {
                return None;
            }
            wait.message = "the target was given another spec or other values after this database was backed up; apply those again, or run sheaf reconcile to take it back".into();
        }
        (status.observed_input.as_ref() != Some(&self.input)).then_some(wait)
    }
}

fn bundle_of(consumer: &Consumer) -> String {
    consumer.bundle().map(|key| key.to_string()).unwrap_or_default()
}

/// One file for each Consumer that has run, and another for its target's notes.
pub struct Attempts {
    directory: PathBuf,
    by_consumer: Mutex<BTreeMap<Key, Attempt>>,
}

impl Attempts {
    /// Blocks.
    pub fn load(data_dir: &Path) -> Self {
        let directory = data_dir.join("attempts");
        let read = |name: String| {
            let (namespace, name, attempt): (String, String, Attempt) = read_json(&directory.join(name))?;
            Some((Key::new(namespace, name), attempt))
        };
        let names = disk::names(&directory).into_iter().filter(|name| !name.contains('.'));
        let by_consumer = Mutex::new(names.filter_map(read).collect());
        Self { directory, by_consumer }
    }

    /// The Consumers that have run here, and have not been deleted or moved as far as the agent knows.
    pub fn consumers(&self) -> Vec<Key> {
        self.by_consumer.lock().iter().filter(|(_, attempt)| !attempt.is_gone).map(|(key, _)| key.clone()).collect()
    }

    pub fn last(&self, key: &Key) -> Option<Attempt> {
        self.by_consumer.lock().get(key).cloned()
    }

    fn path(&self, key: &Key) -> PathBuf {
        self.directory.join(Digest::of(key.to_string()).hex())
    }

    /// The extension is part of the stored format.
    fn notes_path(&self, key: &Key) -> PathBuf {
        self.path(key).with_extension("inventory")
    }

    /// Ignores an attempt that is older than the one remembered.
    pub async fn remember(&self, key: &Key, attempt: Attempt) {
        if self.last(key).is_none_or(|last| last.at < attempt.at) {
            self.store(key, attempt).await;
        }
    }

    async fn store(&self, key: &Key, attempt: Attempt) {
        let json = serde_json::json!([key.namespace, key.name, attempt]);
        self.by_consumer.lock().insert(key.clone(), attempt);
        self.write(key, self.path(key), json).await;
    }

    pub async fn remember_notes(&self, key: &Key, notes: serde_json::Value) {
        self.write(key, self.notes_path(key), notes).await;
    }

    pub async fn notes(&self, key: &Key) -> Option<serde_json::Value> {
        let path = self.notes_path(key);
        work::blocking(move || read_json(&path)).await
    }

    async fn write(&self, key: &Key, path: PathBuf, json: serde_json::Value) {
        let written =
            work::blocking(move || disk::replace(&path, json.to_string().as_bytes(), disk::Durability::Cached));
        if let Err(error) = written.await {
            tracing::warn!(consumer = %key, %error, "cannot record the attempt in --data-dir");
        }
    }

    /// A restore can bring the Consumer back, so its attempt is still remembered.
    pub async fn mark_gone(&self, key: &Key) {
        let Some(attempt) = self.last(key).filter(|attempt| !attempt.is_gone) else { return };
        self.store(key, Attempt { is_gone: true, ..attempt }).await;
        remove(self.notes_path(key)).await;
        if let Some(oldest) = self.oldest_of_too_many_gone() {
            self.forget(&oldest).await;
        }
    }

    fn oldest_of_too_many_gone(&self) -> Option<Key> {
        let by_consumer = self.by_consumer.lock();
        let gone = || by_consumer.iter().filter(|(_, attempt)| attempt.is_gone);
        gone().min_by_key(|(_, attempt)| attempt.at).filter(|_| gone().count() > MAX_GONE).map(|(key, _)| key.clone())
    }

    pub async fn forget(&self, key: &Key) {
        self.by_consumer.lock().remove(key);
        remove(self.path(key)).await;
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

async fn remove(path: PathBuf) {
    let _ = work::blocking(move || disk::remove(&path)).await;
}
