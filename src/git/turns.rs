//! Bounds the requests in progress to each host and port.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::git_url::Address;

pub struct Turns {
    limit: usize,
    /// The turns of all remotes, and the share of them that failing remotes may take.
    hosts: Mutex<HashMap<Address, [Arc<Semaphore>; 2]>>,
}

pub struct Turn {
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Turns {
    pub fn new(limit: usize) -> Self {
        Self { limit, hosts: Mutex::default() }
    }

    /// Remotes that are failing get half of the turns at most, so they cannot starve their neighbours.
    pub async fn take(&self, address: &Address, is_failing: bool) -> Turn {
        let fresh = || [self.limit, self.limit.div_ceil(2)].map(|count| Arc::new(Semaphore::new(count)));
        let [all, failing] = self.hosts.lock().entry(address.clone()).or_insert_with(fresh).clone();
        let share = if is_failing { failing.acquire_owned().await.ok() } else { None };
        Turn { _permits: [share, all.acquire_owned().await.ok()] }
    }

    pub fn forget_idle(&self) {
        self.hosts.lock().retain(|_, [all, _]| Arc::strong_count(all) > 1);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn failing_remotes_leave_turns_for_healthy_ones() {
        let (turns, at) = (Turns::new(2), |port| Address { host: "git.test".into(), port });
        let _failing = turns.take(&at(1), true).await;
        assert!(turns.take(&at(1), true).now_or_never().is_none());
        let healthy = turns.take(&at(1), false).await;
        turns.forget_idle();
        assert!(turns.take(&at(1), false).now_or_never().is_none());
        assert!(turns.take(&at(2), false).now_or_never().is_some());
        drop(healthy);
        assert!(turns.take(&at(1), false).now_or_never().is_some());
    }
}
