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

use super::{Checkout, Deadline, Head, Heads, Lag, Repository, Synced, binding::Preparation};
use crate::{
    content::compose::{ObjectId, Tree},
    model::{GitRef, Include, LikeFlux, limits::Limits},
    source::{IncludedFiles, Problem, Snapshot, git, included},
    support::{cancel::Cancel, hash::Digest, work},
};

/// A commit that is verified, and whose submodules and LFS objects are fetched, as far as an include asks.
#[derive(Clone)]
pub struct PreparedCommit {
    pub head: Arc<Head>,
    /// Absent if the commit's own objects are all that is needed.
    pub checkout: Option<Arc<Checkout>>,
    /// What the search for LFS pointers took, which spares the next commit a search if those files are the same.
    searched: Option<Arc<IncludedFiles>>,
}

impl PreparedCommit {
    fn is_same(&self, other: &Self) -> bool {
        self.head.is_same(&other.head) && Arc::ptr_eq(&self.tree(), &other.tree())
    }

    pub fn tree(&self) -> Arc<dyn Tree> {
        match &self.checkout {
            Some(checkout) => checkout.clone(),
            None => self.head.objects.clone(),
        }
    }

    pub fn is_damaged(&self) -> bool {
        self.head.objects.is_damaged() || self.checkout.as_ref().is_some_and(|checkout| checkout.is_damaged())
    }
}

#[derive(Clone)]
pub struct PrepareFailure {
    error: git::Error,
    /// Held so that their mirrors remember what has arrived and what has failed.
    _submodules: Vec<Arc<Repository>>,
}

type PrepareResult = Result<PreparedCommit, PrepareFailure>;

/// A preparation that runs beside the polls. It ends by its own deadline.
#[derive(Clone)]
pub struct Underway {
    head: Arc<Head>,
    pub outcome: Shared<BoxFuture<'static, PrepareResult>>,
    /// Stops its search for LFS pointers once nobody wants it.
    _wanted: Arc<DropGuard>,
}

/// The newest commit is known, and cannot be built yet.
pub fn preparing() -> Problem {
    Problem { is_behind: true, ..Problem::pending("fetching submodules or LFS objects") }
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
    pub fn get(
        &self,
        reference: &GitRef,
        preparation: Option<&Preparation>,
    ) -> Option<Result<PreparedCommit, Problem>> {
        let head = self.heads.get(reference)?;
        Some(
            match (
                head,
                preparation.filter(|preparation| head.as_ref().is_ok_and(|head| preparation.has_work_on(head))),
            ) {
                (Err(error), _) => Err(error.into()),
                (Ok(head), None) => Ok(PreparedCommit { head: head.clone(), checkout: None, searched: None }),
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
    pub async fn run(self, mut known: RemoteState) -> RemoteState {
        match self.repository.sync(&self.references, &self.retried, Deadline::after(self.timeout), self.patience).await
        {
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
        let runs = join_all(self.preparations.values().map(|preparation| self.advance(preparation, &known))).await;
        (known.prepared, known.underway) = Default::default();
        for (id, (outcome, underway)) in self.preparations.keys().zip(runs) {
            known.prepared.extend(outcome.map(|outcome| (*id, outcome)));
            known.underway.extend(underway.map(|underway| (*id, underway)));
        }
        known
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

struct PreparationRun {
    repository: Arc<Repository>,
    preparation: Arc<Preparation>,
    head: Arc<Head>,
    limits: Limits,
    /// A user has asked for it, so a submodule that failed is tried at once.
    is_requested: bool,
    cancel: Cancel,
}

impl PreparationRun {
    async fn prepare(self, earlier: Option<PreparedCommit>, deadline: Deadline) -> PrepareResult {
        let mut submodules = Vec::new();
        let prepared = self.check_out(earlier, &mut submodules, deadline).await;
        prepared.map_err(|error| PrepareFailure { error, _submodules: submodules })
    }

    async fn check_out(
        self,
        earlier: Option<PreparedCommit>,
        submodules: &mut Vec<Arc<Repository>>,
        deadline: Deadline,
    ) -> Result<PreparedCommit, git::Error> {
        let Self { preparation, head, .. } = &self;
        // First, so that an untrusted commit cannot send the server anywhere.
        if let Some(trust) = preparation.trust.clone() {
            let head = head.clone();
            work::blocking(move || trust.verify(&head)).await?;
        }
        let (earlier, mut searched) = earlier.map_or((None, None), |earlier| (earlier.checkout, earlier.searched));
        let mut checkout = Checkout::new(self.repository.clone(), head.clone());
        if preparation.submodules {
            checkout.add_submodules(submodules, self.is_requested, deadline).await?;
        }
        if let Some(selection) = preparation.lfs.clone().filter(|_| checkout.may_have_lfs_pointers()) {
            let tree: Arc<dyn Tree> =
                if checkout.is_plain() { head.objects.clone() } else { Arc::new(checkout.clone()) };
            let (root, limits, cancel) = (head.tree, self.limits, self.cancel.clone());
            searched = work::blocking(move || search(&selection, tree, root, searched, &limits, &cancel)).await;
            let pointers = searched.iter().flat_map(|taken| taken.placed.lfs_pointers.clone()).collect();
            checkout.add_large_files(pointers, deadline).await?;
        }
        // Builds reuse their work only for the very same tree.
        let same = earlier.filter(|old| old.reads_like(&checkout));
        let checkout = (!checkout.is_plain()).then(|| same.unwrap_or_else(|| Arc::new(checkout)));
        Ok(PreparedCommit { head: head.clone(), checkout, searched })
    }
}

/// What the include takes while its LFS files are still pointers. If that fails, the build does too, and says why.
fn search(
    (include, like_flux): &(Include, Option<LikeFlux>),
    tree: Arc<dyn Tree>,
    root: ObjectId,
    earlier: Option<Arc<IncludedFiles>>,
    limits: &Limits,
    cancel: &Cancel,
) -> Option<Arc<IncludedFiles>> {
    let source = Snapshot::Tree(tree, root);
    let gather = |like| included::gather(like, vec![(include.clone(), source.clone())], None, limits, cancel);
    let rules = like_flux.as_ref().map(gather).transpose().ok()?.map(|gathered| gathered.rules.clone());
    let taker = included::Taker { limits, explain: false, cancel, scratch: None };
    taker.take(include, &source, rules.as_ref(), earlier.as_ref()).ok().map(IncludedFiles::without_files)
}
