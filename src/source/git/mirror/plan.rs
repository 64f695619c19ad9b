//! Which missing commits go into the next fetch, and what a failed fetch means for each.
//!
//! Commits are fetched in batches, and a server answers a batch as a whole. So a batch that fails is
//! halved until the commit at fault is alone. Only then does a ref fail, and wait before its next attempt.

use std::{collections::BTreeSet, time::Duration};

use git2::Oid;
use tokio::time::Instant;

use crate::{source::git::Error, support::backoff::Backoff};

/// The most commits in one request, which bounds the work that one failure loses.
const MAX_BATCH: usize = 256;
/// With this many fetches of a mirror under way, only refs that were healthy start another.
const MAX_RUNNING: usize = 4;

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
    /// The server cannot be reached or refuses the credentials, whatever is asked for.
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
    /// The failures in a row at the same commit.
    pub count: u32,
}

impl Setback {
    pub fn new(fault: Fault, error: Error, earlier: Option<&Self>, now: Instant) -> Self {
        let count = earlier.map_or(0, |earlier| earlier.count).saturating_add(1);
        let until = error.retry_at.unwrap_or(now).max(now + fault.backoff().after(count));
        Self { fault, error, until, count }
    }
}

/// Refs of different priorities never share a request, so a new or failing ref costs a healthy one nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// An earlier commit of the ref was fetched.
    Moved,
    New,
    /// The last attempt failed at little cost.
    Retry,
    /// The commit is served from a directory that is being replaced.
    Refill,
    /// The last attempt was costly. No poll waits for the next.
    Suspect,
}

/// A commit or tag that a ref lacks.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub id: Oid,
    pub is_pinned: bool,
    pub priority: Priority,
    /// Only wants of the same group share a request. Each half of a failed batch gets a new, higher one.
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
    let may_start = |want: &&Want| match want.priority {
        Priority::Moved => true,
        Priority::New | Priority::Retry => running < MAX_RUNNING,
        Priority::Suspect => running < MAX_RUNNING / 2,
        Priority::Refill => running == 0,
    };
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
            (&[(false, New, 0), (false, Moved, 0)], 100, &[1]),
        ] {
            assert_eq!(next(wants, running), expected, "{wants:?} beside {running}");
        }
    }

    #[test]
    fn a_setback_lasts_longer_each_time_and_as_long_as_the_server_asks() {
        let (now, error) = (Instant::now(), Error::new(ErrorKind::Unreachable, "no"));
        let again = |earlier: &Setback| Some(Setback::new(Fault::TimedOut, error.clone(), Some(earlier), now));
        let first = Setback::new(Fault::TimedOut, error.clone(), None, now);
        let pauses: Vec<_> = std::iter::successors(Some(first), again).take(6).map(|s| s.until - now).collect();
        assert!(pauses.is_sorted() && pauses[0].as_secs() >= 30 && pauses[5].as_secs() >= 960, "{pauses:?}");

        let asked = now + Duration::from_secs(1800);
        assert_eq!(Setback::new(Fault::Remote, Error { retry_at: Some(asked), ..error }, None, now).until, asked);
    }
}
