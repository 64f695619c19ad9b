//! The local copy of one remote, as one credential sees it.
//!
//! Many Bundles share a mirror, so each ref succeeds, fails and waits by itself. A poll lists the refs, and then
//! runs one fetch after another for as long as it may wait. A fetch that takes longer goes on beside later polls.

mod fetch;
mod plan;
mod running;
mod saved;
mod storage;
mod tracked;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use git2::Oid;
use tokio::time::Instant;

use super::{
    Deadline, Endpoint, Error, Git, Heads, Synced,
    connection::Connection,
    protocol::Listing,
    refs::{self, Targets},
};
use crate::{model::GitRef, support::work};
pub use fetch::index;
use fetch::{SearchedTips, read_present};
use plan::{Fault, Priority, Want};
use running::RunningFetch;
use storage::Storage;
use tracked::TrackedRef;

/// The most commits that are remembered though no poll follows them, as those of submodules are.
const MAX_UNFOLLOWED: usize = 64;
/// How long a slow fetch runs alone before the next one starts beside it.
const HEAD_START: Duration = Duration::from_secs(1);

pub struct SyncRequest<'a> {
    pub references: &'a BTreeSet<GitRef>,
    /// Whether these are all the refs that Bundles follow, and not a submodule's commit.
    pub is_poll: bool,
    /// Those that are tried at once, even if they failed a moment ago.
    pub retried: &'a BTreeSet<GitRef>,
    /// A user has asked for those, so even an attempt that may be costly is made.
    pub is_requested: bool,
    /// No user takes the whole repository, so a new mirror may leave files out.
    pub may_filter: bool,
    /// For the listing. Each fetch has as long again.
    pub deadline: Deadline,
    /// How long to wait for fetches.
    pub patience: Duration,
}

pub struct Mirror {
    git: Arc<Git>,
    connection: Connection,
    storage: Storage,
    refs: BTreeMap<GitRef, TrackedRef>,
    running: Vec<RunningFetch>,
    searched: SearchedTips,
    polls: u64,
    /// The last number that was given to a group of wants.
    groups: u64,
    /// The last sync left new or replaced refs unfetched. The mirror has not reached its size yet.
    has_backlog: bool,
}

impl Mirror {
    pub async fn open(git: Arc<Git>, endpoint: Endpoint, connection: Connection) -> Self {
        let shared = git.clone();
        let (storage, targets) = work::blocking(move || Storage::open(&shared, &endpoint)).await;
        let restore = |(reference, fetched): (GitRef, tracked::Fetched)| {
            let tracked = TrackedRef::new(fetched.target.clone(), 0, Instant::now());
            let is_followed = reference.commit.is_none();
            (reference, TrackedRef { fetched: Some(fetched), is_followed, ..tracked })
        };
        let refs = read_present(storage.objects.clone(), targets).await.into_iter().map(restore).collect();
        let (running, searched) = Default::default();
        Self { git, connection, storage, refs, running, searched, polls: 0, groups: 0, has_backlog: false }
    }

    /// Where the refs stood when they were last fetched, perhaps by an earlier process.
    pub fn last_heads(&self) -> Heads {
        self.refs
            .iter()
            .filter_map(|(reference, tracked)| Some((reference.clone(), Ok(tracked.head()?.clone()))))
            .collect()
    }

    /// Fails only if the remote cannot be listed, or the mirror cannot be written.
    pub async fn sync(&mut self, request: &SyncRequest<'_>) -> Result<Synced, Error> {
        self.polls += u64::from(request.is_poll);
        self.collect_ended().await;
        let synced = self.list_and_fetch(request).await;
        self.connection.end_poll();
        synced
    }

    async fn list_and_fetch(&mut self, request: &SyncRequest<'_>) -> Result<Synced, Error> {
        // A commit that is too large stays so. A submodule is asked for at every poll of its parent.
        let is_retried =
            |fault: Fault| if request.is_requested { fault != Fault::TooLarge } else { !fault.is_costly() };
        for reference in request.retried {
            self.refs.get_mut(reference).into_iter().for_each(|tracked| tracked.retry(Instant::now(), is_retried));
        }
        let wanted = refs::wanted(request.references);
        let listing = match wanted.0.is_empty() {
            true => Listing::default(),
            false => self.connection.list_by(&wanted, request.deadline).await?,
        };
        let (now, (mut targets, heads)) = (Instant::now(), refs::resolve_all(request.references, &listing));
        let tied = refs::tied_tags(request.references, &listing);
        if !tied.is_empty() {
            self.track(&tied, false, now);
            self.fetch_missing(&tied, request, now).await?;
            refs::settle_ties(&mut targets, &listing, |tag| self.refs.get(tag)?.head()?.time);
        }
        self.track(&targets, request.is_poll, now);
        self.fetch_missing(&targets, request, now).await?;
        if !targets.is_empty() {
            self.forget_unused(now);
        }
        if self.storage.is_unsaved {
            self.storage.save(self.fetched_targets()).await?;
        }
        self.storage.tidy(!self.running.is_empty()).await;
        Ok(self.report(&targets, heads, now))
    }

    fn track(&mut self, targets: &Targets, is_poll: bool, now: Instant) {
        for (reference, target) in targets {
            let new = || TrackedRef::new(target.clone(), self.polls.saturating_sub(1), now);
            let tracked = self.refs.entry(reference.clone()).or_insert_with(new);
            tracked.move_to(target.clone(), now);
            // It may have been reset to the commit that is here.
            if tracked.is_settled_in(&self.storage.objects) {
                tracked.forget_failure();
            }
        }
        for (reference, tracked) in self.refs.iter_mut().filter(|_| is_poll) {
            tracked.is_followed = targets.contains_key(reference);
        }
    }

    async fn fetch_missing(&mut self, targets: &Targets, request: &SyncRequest<'_>, now: Instant) -> Result<(), Error> {
        self.receive_present(targets).await;
        let may_compact = !self.has_backlog && self.running.is_empty() && !self.storage.objects.is_damaged();
        // A partial mirror also grows between commits.
        let may_grow = self.storage.objects.is_partial() || !self.wants(targets, now).is_empty();
        if may_compact && may_grow && self.storage.is_bloated().await {
            self.repack().await;
        }
        let mut has_healed = false;
        loop {
            if self.storage.objects.is_damaged() {
                if std::mem::replace(&mut has_healed, true) {
                    return Err(Error::storage("what was just fetched cannot be read"));
                }
                self.running.clear();
                self.storage.start_afresh();
                self.refs.values_mut().for_each(|tracked| tracked.retry(now, |fault| fault == Fault::DamagedMirror));
            }
            let Some(batch) = plan::next_batch(&self.wants(targets, now), self.running.len()) else { break };
            let ended = self.start(&batch, targets, request);
            if batch.priority == Priority::Suspect {
                continue;
            }
            if tokio::time::timeout(request.patience.saturating_sub(now.elapsed()), ended.cancelled()).await.is_err() {
                if batch.priority <= Priority::Recovering && batch.ids.len() > 1 {
                    self.overtake_latest();
                }
                break;
            }
            let Some(fetch) = self.running.pop() else { break };
            let (connection, fault) = self.finish(fetch).await;
            self.connection = connection;
            // One pack may bring other commits too.
            self.receive_present(targets).await;
            // A poll offers a refused credential only once.
            if fault == Some(Fault::Remote) {
                break;
            }
        }
        let is_backlog = |tracked: &TrackedRef| tracked.failures() == 0 && !tracked.is_in(&self.storage.objects);
        self.has_backlog = targets.keys().filter_map(|reference| self.refs.get(reference)).any(is_backlog);
        if !self.has_backlog {
            self.storage.mark_filled().await;
        }
        Ok(())
    }

    /// Moves the refs to a new directory that has only what they lead to.
    async fn repack(&mut self) {
        let here = self.fetched_targets();
        if self.storage.repack(here.values().map(|target| target.id).collect()).await {
            for (reference, fetched) in read_present(self.storage.objects.clone(), here).await {
                self.refs.entry(reference).and_modify(|tracked| tracked.fetched = Some(fetched));
            }
        }
    }

    /// Where each ref stands in the present directory of objects.
    fn fetched_targets(&self) -> Targets {
        let here = self.refs.iter().filter(|(_, tracked)| tracked.is_in(&self.storage.objects));
        here.filter_map(|(reference, to)| Some((reference.clone(), to.fetched.as_ref()?.target.clone()))).collect()
    }

    /// For a request beside the polls.
    pub fn connect(&self) -> Connection {
        self.connection.sibling()
    }

    /// Those of `targets` that no running fetch is about, other than an overtaken one.
    fn idle<'a>(&'a self, targets: &'a Targets) -> impl Iterator<Item = (&'a GitRef, &'a TrackedRef)> {
        let busy = self.running.iter().filter(|fetch| !fetch.is_overtaken).flat_map(|fetch| &fetch.targets);
        let (references, ids): (BTreeSet<&GitRef>, BTreeSet<Oid>) = busy.map(|(name, to)| (name, to.id)).unzip();
        let idle =
            targets.iter().filter(move |(reference, to)| !references.contains(reference) && !ids.contains(&to.id));
        idle.filter_map(|(reference, _)| self.refs.get_key_value(reference))
    }

    fn wants(&self, targets: &Targets, now: Instant) -> Vec<Want> {
        let want = |(reference, tracked): (&GitRef, &TrackedRef)| {
            tracked.want(reference.commit.is_some(), &self.storage.objects, now)
        };
        self.idle(targets).filter_map(want).collect()
    }

    /// Brings up to date the refs whose commits are here already.
    async fn receive_present(&mut self, targets: &Targets) {
        let objects = self.storage.objects.clone();
        let behind = self.idle(targets).filter(|(_, tracked)| !tracked.is_settled_in(&objects));
        let behind = behind.map(|(reference, tracked)| (reference.clone(), tracked.target.clone())).collect();
        for (reference, fetched) in read_present(objects, behind).await {
            let Some(tracked) = self.refs.get_mut(&reference) else { continue };
            tracked.receive(fetched);
            self.storage.is_unsaved = true;
        }
    }

    /// Forgets the refs that nothing follows, but for the commits that were asked for last. Stops needless fetches.
    fn forget_unused(&mut self, now: Instant) {
        let unfollowed = self.refs.values().filter(|tracked| !tracked.is_followed);
        let mut times: Vec<Instant> = unfollowed.map(|tracked| tracked.last_asked).collect();
        times.sort();
        let oldest_kept = times.iter().rev().nth(MAX_UNFOLLOWED).copied();
        self.refs.retain(|reference, tracked| {
            let is_recent = oldest_kept.is_none_or(|oldest| tracked.last_asked > oldest);
            let holds_old_files = tracked.fetched.is_some() && !tracked.is_in(&self.storage.objects);
            tracked.is_followed
                || tracked.last_asked == now
                || reference.commit.is_some() && is_recent && !holds_old_files
        });
        let running = std::mem::take(&mut self.running);
        self.running = running.into_iter().filter(|fetch| !self.still_wanted(fetch).is_empty()).collect();
    }

    fn report(&mut self, targets: &Targets, heads: Heads, now: Instant) -> Synced {
        let fetches = self.running.iter().map(|fetch| (fetch.id, fetch.ended.clone())).collect();
        let mut synced =
            Synced { heads, lags: BTreeMap::new(), fetches, next_attempt: self.next_attempt(targets, now) };
        for reference in targets.keys() {
            let Some(tracked) = self.refs.get_mut(reference) else { continue };
            let (head, lag) = tracked.report(self.polls, now);
            synced.heads.extend(head.map(|head| (reference.clone(), head)));
            synced.lags.extend(lag.map(|lag| (reference.clone(), lag)));
        }
        synced
    }

    /// When a poll should come for the sake of a ref that is neither here nor being fetched.
    fn next_attempt(&self, targets: &Targets, now: Instant) -> Option<Instant> {
        let queued = plan::next_batch(&self.wants(targets, now), self.running.len());
        let paused = || self.idle(targets).filter_map(|(_, tracked)| Some((tracked, tracked.pause(now)?)));
        let retries = paused().filter(|(_, pause)| !matches!(pause.fault, Fault::TooLarge | Fault::NoSuchCommit));
        // A missing commit is not polled for. But it may have come with the push that led to this poll, which skipped it.
        let skipped =
            paused().filter(|(to, pause)| pause.fault == Fault::NoSuchCommit && to.answered_poll < self.polls);
        let times = retries.map(|(_, pause)| pause.until).chain(skipped.map(|(_, pause)| pause.until).max());
        times.chain(queued.map(|_| Instant::now() + HEAD_START)).min()
    }
}
