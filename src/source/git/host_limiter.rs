//! Bounds the requests in progress to each host and port.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::git_url::Address;

pub struct HostLimiter {
    limit: usize,
    /// For each host: the permits of all remotes, of those that are not healthy, and of those that fail.
    hosts: Mutex<HashMap<Address, [Arc<Semaphore>; 3]>>,
}

/// How a remote's last request to its host went.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Standing {
    Failing,
    Untried,
    Healthy,
}

pub struct HostPermit {
    _permits: [Option<OwnedSemaphorePermit>; 3],
}

impl HostLimiter {
    pub fn new(limit: usize) -> Self {
        Self { limit, hosts: Mutex::default() }
    }

    /// Failing remotes get half of a host's permits at most, and with the untried ones three quarters, so
    /// that some are always left for healthy remotes.
    pub async fn acquire(&self, address: &Address, standing: Standing) -> HostPermit {
        let fresh = || {
            [self.limit, (self.limit * 3).div_ceil(4), self.limit.div_ceil(2)]
                .map(|count| Arc::new(Semaphore::new(count)))
        };
        let [all, unproven, failing] = self.hosts.lock().entry(address.clone()).or_insert_with(fresh).clone();
        let failing = if standing == Standing::Failing { failing.acquire_owned().await.ok() } else { None };
        let unproven = if standing < Standing::Healthy { unproven.acquire_owned().await.ok() } else { None };
        HostPermit { _permits: [failing, unproven, all.acquire_owned().await.ok()] }
    }

    pub fn forget_idle(&self) {
        self.hosts.lock().retain(|_, [all, ..]| Arc::strong_count(all) > 1);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn untried_remotes_leave_permits_for_healthy_ones() {
        let (limiter, at) = (HostLimiter::new(4), Address { host: "git.test".into(), port: 1 });
        let untried: Vec<HostPermit> =
            (0..4).filter_map(|_| limiter.acquire(&at, Standing::Untried).now_or_never()).collect();
        assert_eq!(untried.len(), 3);
        assert!(limiter.acquire(&at, Standing::Healthy).now_or_never().is_some());
    }

    #[tokio::test]
    async fn failing_remotes_leave_permits_for_healthy_ones() {
        let (limiter, at) = (HostLimiter::new(2), |port| Address { host: "git.test".into(), port });
        let _failing = limiter.acquire(&at(1), Standing::Failing).await;
        assert!(limiter.acquire(&at(1), Standing::Failing).now_or_never().is_none());
        let healthy = limiter.acquire(&at(1), Standing::Healthy).await;
        limiter.forget_idle();
        assert!(limiter.acquire(&at(1), Standing::Healthy).now_or_never().is_none());
        assert!(limiter.acquire(&at(2), Standing::Healthy).now_or_never().is_some());
        drop(healthy);
        assert!(limiter.acquire(&at(1), Standing::Healthy).now_or_never().is_some());
    }
}
