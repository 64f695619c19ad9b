//! One poll of one remote, with all else that needs the network, so that no build waits for it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared, join_all},
};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    Deadline, Head, Heads, Lag, Repository, Synced,
    binding::Preparation,
    mirror::SyncRequest,
    prepare::{PreparationRun, PrepareResult, PreparedCommit},
};
use crate::{
    model::{GitRef, limits::Limits},
    source::{Problem, git},
    support::{cancel::Cancel, hash::Digest, work},
};

/// A preparation that runs beside the polls. It ends by its own deadline.
#[derive(Clone)]
pub struct Underway {
    head: Arc<Head>,
    pub outcome: Shared<BoxFuture<'static, PrepareResult>>,
    /// Stops its search once nobody wants it.
    _wanted: Arc<DropGuard>,
}

/// The newest commit is known, and cannot be built yet.
pub fn preparing() -> Problem {
    Problem { is_behind: true, ..Problem::pending("fetching files, submodules or LFS objects") }
}

/// What a remote last gave.
#[derive(Clone, Default)]
pub struct RemoteState {
    pub heads: Heads,
    /// The refs whose newest commit is still being fetched, or cannot be.
    pub lags: BTreeMap<GitRef, Lag>,
    /// The fetches that outlasted a poll's patience, each with what tells of its end.
    pub fetches: Vec<(Digest, CancellationToken)>,
    /// When a fetch that was put off is due.
    pub next_attempt: Option<Instant>,
    /// By the id of the preparation, for the refs that have a head.
    pub prepared: BTreeMap<Digest, PrepareResult>,
    /// The preparations that outlasted a poll's patience.
    pub underway: BTreeMap<Digest, Underway>,
    /// A poll has succeeded since this process started.
    pub is_confirmed: bool,
    pub failure: Option<git::Error>,
}

impl RemoteState {
    /// Whether a build that could go ahead with `earlier` would find the same in this.
    pub fn is_same(&self, earlier: &Self) -> bool {
        let has_same_head = |(reference, head): (&GitRef, &Result<Arc<Head>, git::Error>)| matches!((head, earlier.heads.get(reference)), (Ok(head), Some(Ok(same))) if head.is_same(same));
        let is_kept = |(id, outcome): (&Digest, &PrepareResult)| matches!((outcome, self.prepared.get(id)), (Ok(old), Some(Ok(new))) if old.is_same(new));
        let is_settled = |known: &Self| {
            known.is_confirmed && known.failure.is_none() && known.underway.is_empty() && known.lags.is_empty()
        };
        is_settled(self)
            && is_settled(earlier)
            && self.heads.iter().all(has_same_head)
            && earlier.prepared.iter().all(is_kept)
    }

    /// The failures that may pass without a push or a new spec.
    pub fn passing_failures(&self) -> impl Iterator<Item = &git::Error> {
        use git::ErrorKind::{Content, HostNotAllowed, Verification};
        let of_preparations = self.prepared.values().filter_map(|prepared| Some(&prepared.as_ref().err()?.error));
        self.failure
            .iter()
            .chain(of_preparations.filter(|error| !matches!(error.kind, Content | HostNotAllowed | Verification)))
    }

    /// Nothing if the poll that will tell is still to come.
    pub fn get(&self, reference: &GitRef, preparation: &Preparation) -> Option<Result<PreparedCommit, Problem>> {
        let head = self.heads.get(reference)?;
        Some(
            match (
                head,
                Some(preparation).filter(|preparation| head.as_ref().is_ok_and(|head| preparation.has_work_on(head))),
            ) {
                (Err(error), _) => Err(error.into()),
                (Ok(head), None) => Ok(PreparedCommit::plain(head.clone())),
                (Ok(_), Some(Preparation { id, .. }))
                    if self.underway.contains_key(id) && !self.prepared.contains_key(id) =>
                {
                    Err(preparing())
                }
                (Ok(_), Some(preparation)) => self
                    .prepared
                    .get(&preparation.id)?
                    .clone()
                    .map_err(|failure| Problem { is_behind: true, ..(&failure.error).into() }),
            },
        )
    }
}

pub struct Poll {
    pub repository: Arc<Repository>,
    pub references: BTreeSet<GitRef>,
    /// Those of the users who asked for this poll. They are fetched even if that failed a moment ago.
    pub retried: BTreeSet<GitRef>,
    pub preparations: BTreeMap<Digest, Arc<Preparation>>,
    pub timeout: Duration,
    /// How long the remote's other users wait for a fetch or a preparation, so as to be published together with it.
    pub patience: Duration,
    pub limits: Limits,
}

impl Poll {
    pub async fn run(self, known: RemoteState) -> RemoteState {
        let known = self.sync_and_prepare(known).await;
        // The server has withheld a blob, so the mirror is to be fetched whole.
        let has_given_up =
            known.heads.values().flatten().any(|head| head.objects.is_partial() && head.objects.is_damaged());
        if has_given_up && known.failure.is_none() { self.sync_and_prepare(known).await } else { known }
    }

    async fn sync_and_prepare(&self, mut known: RemoteState) -> RemoteState {
        let request = SyncRequest {
            references: &self.references,
            is_poll: true,
            retried: &self.retried,
            is_requested: true,
            may_filter: self.preparations.values().all(|preparation| preparation.takes_part()),
            deadline: Deadline::after(self.timeout),
            patience: self.patience,
        };
        match self.repository.sync(&request).await {
            Ok(Synced { heads, lags, fetches, next_attempt }) => {
                known = RemoteState { heads, lags, fetches, next_attempt, is_confirmed: true, failure: None, ..known };
            }
            Err(error) => {
                (known.fetches, known.next_attempt) = Default::default();
                if !known.is_confirmed {
                    known.heads = self.repository.last_heads().await;
                }
                known.failure = Some(error);
            }
        }
        self.carry_over(&mut known).await;
        let runs = join_all(self.preparations.values().map(|preparation| self.advance(preparation, &known))).await;
        (known.prepared, known.underway) = Default::default();
        for (id, (outcome, underway)) in self.preparations.keys().zip(runs) {
            known.prepared.extend(outcome.map(|outcome| (*id, outcome)));
            known.underway.extend(underway.map(|underway| (*id, underway)));
        }
        known
    }

    /// Settles in one go the includes that a new commit leaves as they were, of which a monorepo has thousands.
    async fn carry_over(&self, known: &mut RemoteState) {
        let with_new_head = |preparation: &Arc<Preparation>| {
            let earlier = known.prepared.get(&preparation.id)?.as_ref().ok()?;
            let head = known.heads.get(&preparation.reference)?.as_ref().ok()?;
            let is_free = preparation.trust.is_none() && !known.underway.contains_key(&preparation.id);
            (is_free && !earlier.head.is_same(head)).then(|| (preparation.id, earlier.clone(), head.clone()))
        };
        let moved: Vec<_> = self.preparations.values().filter_map(with_new_head).collect();
        if !moved.is_empty() {
            let carry =
                |(id, earlier, head): (Digest, PreparedCommit, Arc<Head>)| Some((id, Ok(earlier.carried_to(head)?)));
            known
                .prepared
                .extend(work::blocking(move || moved.into_iter().filter_map(carry).collect::<Vec<_>>()).await);
        }
    }

    /// What to report of a preparation, and its run if that goes on. A preparation has one run at a time.
    async fn advance(
        &self,
        preparation: &Arc<Preparation>,
        known: &RemoteState,
    ) -> (Option<PrepareResult>, Option<Underway>) {
        let Some(Ok(head)) = known.heads.get(&preparation.reference) else { return (None, None) };
        if !preparation.has_work_on(head) {
            return (None, None);
        }
        let is_requested = self.retried.contains(&preparation.reference);
        let mut last = known.prepared.get(&preparation.id).cloned();
        // A commit that has just been prepared, though a newer one has come. Whoever asks for a poll wants only the newest.
        let mut passed = None;
        if let Some(underway) = known.underway.get(&preparation.id) {
            match underway.outcome.clone().now_or_never() {
                None => return (last, Some(underway.clone())),
                Some(Err(failure)) if is_requested => last = Some(Err(failure)),
                Some(outcome) if underway.head.is_same(head) => return (Some(outcome), None),
                outcome => {
                    passed = outcome.clone().filter(|it| !is_requested && it.as_ref().is_ok_and(|it| !it.is_damaged()));
                    last = outcome;
                }
            }
        }
        let (earlier, failure) = match last {
            Some(Ok(earlier)) if earlier.is_damaged() => (None, None),
            Some(Ok(earlier)) if earlier.head.is_same(head) => return (Some(Ok(earlier)), None),
            Some(Ok(earlier)) => (Some(earlier), None),
            Some(Err(failure)) if failure.error.retry_at.is_some_and(|at| Instant::now() < at) => {
                return (Some(Err(failure)), None);
            }
            failure => (None, failure),
        };
        let cancel = Cancel::default();
        let wanted = cancel.set_on_drop();
        let run = PreparationRun {
            cancel,
            repository: self.repository.clone(),
            preparation: preparation.clone(),
            head: head.clone(),
            limits: self.limits,
            is_requested,
        };
        let outcome = work::detach(run.prepare(earlier, Deadline::after(self.timeout)));
        match tokio::time::timeout(self.patience, outcome.clone()).await {
            Ok(outcome) => (Some(outcome), None),
            Err(_) => (failure.or(passed), Some(Underway { head: head.clone(), outcome, _wanted: wanted.into() })),
        }
    }
}
