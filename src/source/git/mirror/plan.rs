//! Which missing commits go into the next fetch, and what a failed fetch means for each.
//!
//! Commits are fetched in batches, and a server answers a batch as a whole. So a batch whose failure may be one
//! commit's fault is halved until that commit is alone. All its refs show the failure meanwhile, but only that one pauses.

use std::{collections::BTreeSet, time::Duration};

use git2::Oid;
use tokio::time::Instant;

use crate::{source::git::Error, support::backoff::Backoff};

/// The most commits in one request, which bounds the work that one failure loses.
const MAX_BATCH: usize = 256;

/// Why a fetch failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    TooLarge,
    /// The pack is malformed, or lacks what was asked for.
    BadPack,
    TimedOut,
    /// The server does not have a pinned commit, or will not give it.
    NoSuchCommit,
    /// The server answered with an error, the connection broke, or the disk is full.
    Interrupted,
    /// The server cannot be reached, refuses the credentials or sends no pack, whatever is asked for.
    Remote,
    /// The objects that were here before cannot be read.
    DamagedMirror,
}

impl Fault {
    /// Whether another attempt would probably waste a whole download or timeout.
    pub fn is_costly(self) -> bool {
        matches!(self, Self::TooLarge | Self::BadPack | Self::TimedOut)
    }

    fn backoff(self) -> Backoff {
        let (first, longest) = match self {
            Self::TooLarge => (6 * 3600, 24 * 3600),
            Self::BadPack | Self::TimedOut => (60, 3600),
            Self::NoSuchCommit => (10, 300),
            Self::Interrupted | Self::Remote | Self::DamagedMirror => (1, 300),
        };
        Backoff { first: Duration::from_secs(first), longest: Duration::from_secs(longest) }
    }
}

/// The last failure of one ref.
pub struct Setback {
    pub fault: Fault,
    pub error: Error,
    /// The ref is not fetched before this.
    pub until: Instant,
    /// The failures in a row at the same commit. One that another ref may be to blame for does not count.
    pub count: u32,
}

impl Setback {
    pub fn new(fault: Fault, error: Error, earlier_failures: u32, now: Instant) -> Self {
        let count = earlier_failures.saturating_add(1);
        let until = error.retry_at.unwrap_or(now).max(now + fault.backoff().after(count));
        Self { fault, error, until, count }
    }
}

/// Refs of different priorities never share a request, so a new or failing ref costs a healthy one nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// An earlier commit of the ref was fetched.
    Moved,
    /// Like `Retry`, for a branch or tag of which an earlier commit was fetched.
    Recovering,
    New,
    /// The last attempt failed at little cost, or was not for this commit alone.
    Retry,
    /// The commit is served from a directory that is being replaced.
    Refill,
    /// The last attempt was costly. No poll waits for the next.
    Suspect,
}

impl Priority {
    /// With this many fetches of a mirror under way, no other starts. So hung fetches leave room for healthier refs,
    /// and one mirror leaves turns at its host for others.
    fn max_running(self) -> usize {
        match self {
            Self::Moved => 8,
            Self::Recovering => 6,
            Self::New | Self::Retry => 4,
            Self::Suspect => 2,
            Self::Refill => 1,
        }
    }
}

/// A commit or tag that a ref lacks.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub id: Oid,
    pub is_pinned: bool,
    pub priority: Priority,
    /// Only wants of the same group share a request. Each half of a batch gets a new, higher one.
    pub group: u64,
}

#[derive(Debug, PartialEq)]
pub struct Batch {
    pub ids: BTreeSet<Oid>,
    pub is_pinned: bool,
    pub priority: Priority,
}

/// The fetch to start while `running` others are under way. Branches and tags go before pinned commits.
pub fn next_batch(wants: &[Want], running: usize) -> Option<Batch> {
    let may_start = |want: &&Want| running < want.priority.max_running();
    let rank = |want: &Want| (want.priority.max(Priority::Retry), want.is_pinned, want.priority, want.group);
    let first = wants.iter().filter(may_start).min_by_key(|want| rank(want))?;
    let ids = wants.iter().filter(|want| rank(want) == rank(first)).map(|want| want.id).take(MAX_BATCH).collect();
    Some(Batch { ids, is_pinned: first.is_pinned, priority: first.priority })
}

#[cfg(test)]
mod tests {
    use super::{Priority::*, *};
    use crate::source::git::ErrorKind;

    /// The positions of the wants in the next batch. Each is given as whether it is pinned, its priority and its group.
    fn next(wants: &[(bool, Priority, u64)], running: usize) -> Vec<u8> {
        let want = |(number, &(is_pinned, priority, group)): (usize, _)| Want {
            id: Oid::from_bytes(&[number as u8; 20]).unwrap(),
            is_pinned,
            priority,
            group,
        };
        let wants: Vec<Want> = wants.iter().enumerate().map(want).collect();
        next_batch(&wants, running).iter().flat_map(|batch| &batch.ids).map(|id| id.as_bytes()[0]).collect()
    }

    #[test]
    fn healthy_refs_go_first_and_share_a_request_only_with_their_like() {
        for (wants, running, expected) in [
            (&[(false, New, 0), (false, Moved, 0), (true, New, 0), (false, Moved, 0)][..], 0, &[1, 3][..]),
            (&[(true, New, 0), (false, Retry, 0)], 0, &[1]),
            (&[(false, Suspect, 1), (false, Refill, 0), (true, New, 0), (true, New, 0)], 0, &[2, 3]),
            (&[(true, New, 4), (true, New, 2), (true, New, 3), (true, New, 2)], 0, &[1, 3]),
            (&[(false, Refill, 0), (false, Suspect, 1)], 1, &[1]),
            (&[(false, Suspect, 1)], 2, &[]),
            (&[(false, Suspect, 1), (true, New, 0)], 3, &[1]),
            (&[(false, New, 0), (false, Retry, 0)], 4, &[]),
            (&[(false, New, 0), (false, Recovering, 0)], 4, &[1]),
            (&[(false, Recovering, 0), (false, Moved, 0)], 7, &[1]),
            (&[(false, Moved, 0)], 8, &[]),
        ] {
            assert_eq!(next(wants, running), expected, "{wants:?} beside {running}");
        }
    }

    #[test]
    fn a_setback_lasts_longer_each_time_and_as_long_as_the_server_asks() {
        let (now, error) = (Instant::now(), Error::new(ErrorKind::Unreachable, "no"));
        let again = |earlier: &Setback| Some(Setback::new(Fault::TimedOut, error.clone(), earlier.count, now));
        let first = Setback::new(Fault::TimedOut, error.clone(), 0, now);
        let pauses: Vec<_> = std::iter::successors(Some(first), again).take(6).map(|s| s.until - now).collect();
        assert!(pauses.is_sorted() && pauses[0].as_secs() >= 30 && pauses[5].as_secs() >= 960, "{pauses:?}");

        let asked = now + Duration::from_secs(1800);
        assert_eq!(Setback::new(Fault::Remote, Error { retry_at: Some(asked), ..error }, 0, now).until, asked);
    }
}
