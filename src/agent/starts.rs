//! When this agent last started each Consumer's target on something new. A status that knows of no
//! run since then comes from a restored database, and no longer says what the target holds.

use std::{collections::HashSet, fs, path::PathBuf, time::Duration};

use crate::{
    disk,
    hash::Digest,
    model::{self, Key, Timestamp},
    work,
};

/// An agent that cannot reach its server, as during a restore, knows of no Consumers.
const KEPT_UNUSED: Duration = Duration::from_secs(7 * 24 * 3600);

pub struct Starts(pub PathBuf);

fn file_name(consumer: &Key) -> String {
    Digest::of(consumer.to_string()).hex()
}

impl Starts {
    /// Not synced: without the note, the Consumer's `interval` mends the same.
    pub async fn note(&self, consumer: &Key) {
        let (directory, name) = (self.0.clone(), file_name(consumer));
        let write = move || {
            fs::create_dir_all(&directory).and_then(|()| fs::write(directory.join(name), model::now().to_string()))
        };
        if let Err(error) = work::blocking(write).await {
            tracing::warn!(%consumer, %error, "cannot note the start of a run");
        }
    }

    pub async fn has_one_after(&self, consumer: &Key, last_run: Timestamp) -> bool {
        let noted = tokio::fs::read_to_string(self.0.join(file_name(consumer))).await;
        noted.ok().and_then(|text| text.parse::<Timestamp>().ok()).is_some_and(|start| start > last_run)
    }

    pub async fn sweep(&self, consumers: Vec<Key>) {
        let directory = self.0.clone();
        work::blocking(move || {
            let used: HashSet<String> = consumers.iter().map(file_name).collect();
            disk::sweep(&directory, KEPT_UNUSED, |name| used.contains(name));
        })
        .await;
    }
}
