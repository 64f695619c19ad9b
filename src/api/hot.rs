//! Artifacts that were asked for lately, in memory, so that a download needs no thread and no file.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::RwLock;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::support::hash::Digest;

/// The limit includes evicted copies that slow downloads still hold.
const BUDGET: usize = 48 << 20;
const MAX_SIZE: u32 = 16 << 20;
const KEPT_FOR: Duration = Duration::from_secs(10);

pub struct ArtifactCache {
    files: RwLock<HashMap<Digest, Bytes>>,
    budget: Arc<Semaphore>,
}

/// Memory for one file, which is given back when its last reader has finished.
pub struct Room {
    pub bytes: Vec<u8>,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Room {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl ArtifactCache {
    pub fn new() -> Arc<Self> {
        let hot = Arc::new(Self { files: RwLock::default(), budget: Arc::new(Semaphore::new(BUDGET)) });
        tokio::spawn(forget(Arc::downgrade(&hot)));
        hot
    }

    pub fn get(&self, digest: &Digest) -> Option<Bytes> {
        self.files.read().get(digest).cloned()
    }

    /// `None` if the file is too large to cache, or the cache is full.
    pub fn room_for(&self, length: u64) -> Option<Room> {
        let length = u32::try_from(length).ok().filter(|length| *length <= MAX_SIZE)?;
        let share = self.budget.clone().try_acquire_many_owned(length.max(4096)).ok()?;
        Some(Room { bytes: vec![0; length as usize], _share: share })
    }

    pub fn keep(&self, digest: Digest, filled: Room) -> Bytes {
        self.files.write().entry(digest).or_insert_with(|| Bytes::from_owner(filled)).clone()
    }
}

async fn forget(hot: Weak<ArtifactCache>) {
    loop {
        tokio::time::sleep(KEPT_FOR).await;
        let Some(hot) = hot.upgrade() else { return };
        *hot.files.write() = HashMap::new();
    }
}
