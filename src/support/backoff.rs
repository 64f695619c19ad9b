//! How long to wait before trying again.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// More doublings than any pause needs to reach its limit.
const MAX_DOUBLINGS: u32 = 32;

#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The pause after this many failures in a row: `first`, doubling up to `longest`. Chance takes off up
    /// to half, so that those who failed together do not return together.
    pub fn after(self, failures: u32) -> Duration {
        let halves = ExponentialBuilder::new().with_min_delay(self.first / 2).with_max_delay(self.longest / 2);
        let doublings = failures.saturating_sub(1).min(MAX_DOUBLINGS);
        halves.with_jitter().without_max_times().build().nth(doublings as usize).unwrap_or(self.longest)
    }
}
