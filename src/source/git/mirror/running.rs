//! The fetches of a mirror that are under way, and what the end of each means for its refs.

use std::collections::BTreeSet;

use git2::Oid;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;

use super::{
    Mirror, SyncRequest,
    fetch::{Fetch, FetchFailure, FetchOutcome},
    plan::{Batch, Fault, Priority, Setback},
    tracked::TrackedRef,
};
use crate::{
    model::GitRef,
    source::git::{
        Error,
        connection::Connection,
        host_limiter::Standing,
        refs::{self, Targets},
    },
    support::{hash::Digest, work},
};

/// The most commits that a request names as being here.
const MAX_HAVES: usize = 256;

pub struct RunningFetch {
    pub id: Digest,
    pub targets: Targets,
    /// The poll whose listing gave the targets.
    poll: u64,
    /// It is slow, so its refs are also fetched in halves beside it.
    pub is_overtaken: bool,
    pub ended: CancellationToken,
    task: AbortOnDropHandle<FetchOutcome>,
}

impl Mirror {
    /// Starts a fetch, and returns what tells of its end.
    pub(super) fn start(&mut self, batch: &Batch, targets: &Targets, request: &SyncRequest<'_>) -> CancellationToken {
        let deadline = request.deadline.renewed();
        let is_meant = |(reference, tracked): &(&GitRef, &TrackedRef)| {
            batch.ids.contains(&tracked.target.id) && reference.commit.is_some() == batch.is_pinned
        };
        let meant = self.idle(targets).filter(is_meant);
        let targets: Targets = meant.map(|(reference, tracked)| (reference.clone(), tracked.target.clone())).collect();
        // The fetch takes the open connection, and gives it back if the poll is still waiting when it ends.
        let mut connection = self.connection.sibling();
        match batch.priority {
            Priority::Suspect => connection.standing = Standing::Failing,
            _ => std::mem::swap(&mut connection, &mut self.connection),
        }
        let fetch = Fetch {
            git: self.git.clone(),
            connection,
            scratch: self.storage.directory.clone(),
            objects: self.storage.objects.clone(),
            haves: self.haves(&targets),
            targets: targets.clone(),
            searched: self.searched.clone(),
            has_moved: targets.keys().all(|it| self.refs.get(it).is_some_and(|it| it.is_in(&self.storage.objects))),
            may_filter: request.may_filter,
        };
        let ended = CancellationToken::new();
        let guard = ended.clone().drop_guard();
        let run = async move {
            let _guard = guard;
            fetch.run(deadline).await
        };
        let (id, task) = (Digest::of(fastrand::u128(..).to_le_bytes()), tokio::spawn(run.in_current_span()));
        let task = AbortOnDropHandle::new(task);
        self.running.push(RunningFetch {
            id,
            targets,
            poll: self.polls,
            is_overtaken: false,
            ended: ended.clone(),
            task,
        });
        self.storage.is_untidy = true;
        ended
    }

    /// The commits that are here and most like `targets`: their own earlier ones, then those of other branches.
    fn haves(&self, targets: &Targets) -> Vec<Oid> {
        let mut here: Vec<_> = self.refs.iter().filter(|(_, tracked)| tracked.is_in(&self.storage.objects)).collect();
        here.sort_by_key(|(reference, _)| (!targets.contains_key(reference), reference.commit.is_some()));
        let commits = here.iter().filter_map(|(_, tracked)| Some(tracked.head()?.commit)).take(MAX_HAVES);
        Vec::from_iter(commits.collect::<BTreeSet<_>>())
    }

    pub(super) async fn collect_ended(&mut self) {
        while let Some(position) = self.running.iter().position(|fetch| fetch.ended.is_cancelled()) {
            let fetch = self.running.remove(position);
            let (mut connection, fault) = self.finish(fetch).await;
            connection.end_poll();
            // It knows how long the server wants to be left alone.
            if fault == Some(Fault::Remote) {
                self.connection = connection;
            }
        }
    }

    /// Records how a fetch has ended for each of its refs.
    pub(super) async fn finish(&mut self, fetch: RunningFetch) -> (Connection, Option<Fault>) {
        let mut targets = self.still_wanted(&fetch);
        let FetchOutcome { connection, arrived, failure } = work::joined(fetch.task).await;
        let missing = fetch.targets.iter().filter(|(reference, _)| !arrived.contains_key(reference));
        let is_shared = missing.map(|(_, target)| target.id).collect::<BTreeSet<_>>().len() > 1;
        for (reference, fetched) in arrived {
            let Some(tracked) = targets.remove(&reference).and(self.refs.get_mut(&reference)) else { continue };
            tracked.receive(fetched);
            tracked.answered_poll = tracked.answered_poll.max(fetch.poll);
            self.storage.is_unsaved = true;
        }
        match &failure {
            Some(FetchFailure { fault, error, is_divisible: true }) if is_shared => {
                self.halve(&targets);
                for reference in targets.keys() {
                    self.refs.get_mut(reference).into_iter().for_each(|to| to.share_failure(*fault, error.clone()));
                }
            }
            failure => self.fail_together(&targets, failure.as_ref(), fetch.poll),
        }
        (connection, failure.map(|failure| failure.fault))
    }

    /// Gives `targets` one pause and one group, so that their next attempt is one request too.
    fn fail_together(&mut self, targets: &Targets, failure: Option<&FetchFailure>, poll: u64) {
        let Some((fault, error)) = targets.keys().next().map(|reference| blame(reference, failure)) else { return };
        let failures = targets.keys().filter_map(|reference| self.refs.get(reference)).map(TrackedRef::failures);
        let setback = Setback::new(fault, error, failures.min().unwrap_or(0), Instant::now());
        self.groups += 1;
        // What failed for a reason of its own shares no request with other refs from now on.
        let group = if fault.is_costly() || fault == Fault::NoSuchCommit { self.groups } else { 0 };
        for (reference, target) in targets {
            let Some(tracked) = self.refs.get_mut(reference) else { continue };
            tracked.fail(target, Setback { error: blame(reference, failure).1, ..setback });
            (tracked.group, tracked.answered_poll) = (group, tracked.answered_poll.max(poll));
        }
    }

    fn halve(&mut self, targets: &Targets) {
        let ids: BTreeSet<Oid> = targets.values().map(|target| target.id).collect();
        let middle = ids.iter().nth(ids.len() / 2);
        for (reference, target) in targets {
            let Some(tracked) = self.refs.get_mut(reference) else { continue };
            tracked.group = self.groups + 1 + u64::from(Some(&target.id) >= middle);
        }
        self.groups += 2;
    }

    /// Lets the halves of the latest fetch start beside it, since one slow commit may be holding up the others.
    ///
    /// A half that is slow in turn gives way to its own halves. The whole goes on, in case all of it is merely large.
    pub(super) fn overtake_latest(&mut self) {
        let Some(fetch) = self.running.pop() else { return };
        self.halve(&fetch.targets);
        let is_whole = |other: &RunningFetch| {
            other.is_overtaken && fetch.targets.iter().all(|(reference, to)| other.targets.get(reference) == Some(to))
        };
        if !self.running.iter().any(is_whole) {
            self.running.push(RunningFetch { is_overtaken: true, ..fetch });
        }
    }

    /// The targets for which the outcome of `fetch` still counts. An overtaken one must not take a ref backwards.
    pub(super) fn still_wanted(&self, fetch: &RunningFetch) -> Targets {
        let wanted = fetch.targets.iter().filter(|(reference, target)| {
            self.refs.get(reference).is_some_and(|tracked| {
                !tracked.is_settled_in(&self.storage.objects) && (!fetch.is_overtaken || tracked.target == **target)
            })
        });
        wanted.map(|(reference, target)| (reference.clone(), target.clone())).collect()
    }
}

/// Why `reference` did not arrive.
fn blame(reference: &GitRef, failure: Option<&FetchFailure>) -> (Fault, Error) {
    match failure {
        Some(FetchFailure { fault, error, .. }) if *fault != Fault::NoSuchCommit => (*fault, error.clone()),
        _ if reference.commit.is_some() => (Fault::NoSuchCommit, refs::not_found(reference)),
        _ => (Fault::BadPack, refs::not_found(reference)),
    }
}
