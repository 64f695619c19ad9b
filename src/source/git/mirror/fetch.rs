//! One fetch of a batch of commits. It is a task of its own, so that it can outlast the poll that started it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use git2::Oid;
use parking_lot::Mutex;
use tokio::time::{timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::{plan::Fault, tracked::Fetched};
use crate::{
    model::GitRef,
    source::git::{
        Deadline, Error, ErrorKind, Git, Objects,
        connection::Connection,
        protocol::{Capabilities, Extent, FetchRequest, Wanted},
        refs::Targets,
    },
    support::{hash::Digest, work},
};

/// Packs below this size are indexed at once, without waiting behind large ones.
const SMALL_PACK: u64 = 1 << 20;
const MAX_REMEMBERED_SEARCHES: usize = 64;
/// How long a server has, after a failed fetch, to show that it still sends packs.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// The sets of tips whose whole history is in a mirror, so that a missing commit is not sought in it again.
pub type SearchedTips = Arc<Mutex<Vec<Digest>>>;

pub struct Fetch {
    pub git: Arc<Git>,
    pub connection: Connection,
    /// Where packs are downloaded to.
    pub scratch: PathBuf,
    pub objects: Arc<Objects>,
    /// All of them are pinned commits, or none is.
    pub targets: Targets,
    /// Commits in `objects`, against which the server may send a thin pack.
    pub haves: Vec<Oid>,
    pub searched: SearchedTips,
    /// Earlier commits of these refs are among `haves`.
    pub has_moved: bool,
    /// No user takes the whole repository.
    pub may_filter: bool,
}

pub struct FetchOutcome {
    pub connection: Connection,
    pub arrived: BTreeMap<GitRef, Fetched>,
    /// Why the others did not arrive. Without one, the server sent a sound pack that lacks them.
    pub failure: Option<FetchFailure>,
}

pub struct FetchFailure {
    pub fault: Fault,
    pub error: Error,
    /// A part of the batch might have succeeded by itself.
    pub is_divisible: bool,
}

impl FetchFailure {
    fn new(fault: Fault, error: Error) -> Self {
        let is_divisible = !matches!(fault, Fault::Remote | Fault::DamagedMirror) && error.kind != ErrorKind::Storage;
        Self { fault, error, is_divisible }
    }

    fn of_remote(error: Error) -> Self {
        Self::new(Fault::Remote, error)
    }

    fn of_download(error: Error, is_pinned: bool) -> Self {
        let fault = match error.kind {
            _ if error.retry_at.is_some() => Fault::Remote,
            ErrorKind::Authentication | ErrorKind::HostNotAllowed => Fault::Remote,
            ErrorKind::Limit => Fault::TooLarge,
            ErrorKind::Refused if is_pinned => Fault::NoSuchCommit,
            _ => Fault::Interrupted,
        };
        Self::new(fault, error)
    }
}

impl Fetch {
    pub async fn run(mut self, deadline: Deadline) -> FetchOutcome {
        let failure = match self.transfer_by(deadline).await {
            Ok(()) => None,
            Err(failure) => Some(self.diagnose(failure).await),
        };
        let Self { mut connection, objects, targets, .. } = self;
        match &failure {
            Some(FetchFailure { fault: Fault::Remote, error, .. }) => connection.record_failure(error),
            Some(FetchFailure { fault: Fault::Interrupted | Fault::TimedOut | Fault::TooLarge, .. }) => {
                connection.reset()
            }
            _ => connection.record_success(),
        }
        connection.release_host();
        FetchOutcome { connection, arrived: read_present(objects, targets).await, failure }
    }

    fn wants(&self) -> Vec<Oid> {
        Vec::from_iter(self.targets.values().map(|target| target.id).collect::<BTreeSet<_>>())
    }

    /// Blames the remote for a failed batch if it fails other fetches too. Halving would only multiply the requests.
    async fn diagnose(&mut self, failure: FetchFailure) -> FetchFailure {
        let is_unclear = match failure.fault {
            Fault::Interrupted => true,
            // Only a commit that is here is sure to be quick.
            Fault::TimedOut => !self.haves.is_empty(),
            _ => false,
        };
        if !is_unclear || !failure.is_divisible || self.wants().len() < 2 {
            return failure;
        }
        match timeout(PROBE_TIMEOUT, self.probe()).await {
            Ok(Ok(())) => failure,
            Ok(Err(Error { retry_at, .. })) => FetchFailure::of_remote(Error { retry_at, ..failure.error }),
            Err(_) => FetchFailure::of_remote(failure.error),
        }
    }

    /// Asks for a commit that is here. If there is none that the server still gives, asks for two of the batch in turn.
    async fn probe(&mut self) -> Result<(), Error> {
        if let Some(&here) = self.haves.first() {
            match self.begin_pack(here).await {
                Err(error) if error.kind == ErrorKind::Refused => {}
                begun => return begun,
            }
        }
        let [first, .., last] = self.wants()[..] else { return Ok(()) };
        match self.begin_pack(first).await {
            Err(error) if error.retry_at.is_none() && error.kind != ErrorKind::Authentication => {
                self.begin_pack(last).await
            }
            begun => begun,
        }
    }

    /// Asks for one commit, and hangs up at the first bytes of its pack.
    async fn begin_pack(&mut self, commit: Oid) -> Result<(), Error> {
        self.connection.reset();
        let request = FetchRequest { wants: &[commit], haves: &self.haves, extent: self.extent() };
        match self.connection.download(&request, &self.scratch, 0).await {
            Err(error) if error.kind != ErrorKind::Limit => Err(error),
            _ => Ok(()),
        }
    }

    async fn transfer_by(&mut self, deadline: Deadline) -> Result<(), FetchFailure> {
        // Until the server has been reached, no commit is to blame.
        let reached = timeout_at(deadline.at, self.connection.reach()).await;
        let reached = reached.unwrap_or_else(|_| Err(self.connection.timed_out(deadline)));
        let transfer = self.transfer(reached.map_err(FetchFailure::of_remote)?);
        let transferred = timeout_at(deadline.at, transfer).await;
        transferred.unwrap_or_else(|_| Err(FetchFailure::new(Fault::TimedOut, deadline.missed())))
    }

    async fn transfer(&mut self, capabilities: Capabilities) -> Result<(), FetchFailure> {
        let is_pinned = self.targets.keys().any(|reference| reference.commit.is_some());
        if is_pinned && !capabilities.serves_any_commit() {
            return self.search_history().await;
        }
        if self.may_filter && self.haves.is_empty() && capabilities.can_filter() {
            let objects = self.objects.clone();
            let marked = work::blocking(move || objects.become_partial()).await;
            marked.map_err(|error| FetchFailure::new(Fault::Interrupted, Error::storage(error)))?;
        }
        let (wants, haves, extent) = (self.wants(), self.haves.clone(), self.extent());
        let request = FetchRequest { wants: &wants, haves: &haves, extent };
        match self.add_pack(&request, is_pinned).await {
            // A server may offer filters and not allow this one.
            Err(failure) if failure.error.kind == ErrorKind::Refused && extent != Extent::Files => {
                self.connection.reset();
                self.add_pack(&FetchRequest { extent: Extent::Files, ..request }, is_pinned).await?;
                self.objects.stop_filtering();
                Ok(())
            }
            added => added,
        }
    }

    fn extent(&self) -> Extent {
        match self.objects.filters() {
            true if self.has_moved => Extent::SmallChanges,
            true => Extent::Trees,
            false => Extent::Files,
        }
    }

    /// An older server gives only what its refs lead to. Tries the branches named beside the commits, then all refs.
    async fn search_history(&mut self) -> Result<(), FetchFailure> {
        let branches: BTreeSet<String> = self.targets.keys().filter_map(|reference| reference.branch.clone()).collect();
        let branches = branches.iter().map(|branch| Wanted([format!("refs/heads/{branch}")].into()));
        let mut outcome = Ok(());
        for wanted in branches.chain([Wanted(["refs/heads/*".into(), "refs/tags/*".into()].into())]) {
            if read_present(self.objects.clone(), self.targets.clone()).await.len() == self.targets.len() {
                return Ok(());
            }
            outcome = self.add_history(&wanted).await;
            if outcome.as_ref().is_err_and(|failure| !failure.is_divisible) {
                break;
            }
        }
        // Each half of the batch would make the same search of all refs.
        outcome.map_err(|failure| FetchFailure { is_divisible: false, ..failure })
    }

    async fn add_history(&mut self, wanted: &Wanted) -> Result<(), FetchFailure> {
        let listing = self.connection.list(wanted).await.map_err(FetchFailure::of_remote)?;
        let tips = Vec::from_iter(listing.refs.into_values().collect::<BTreeSet<_>>());
        let directory = self.objects.directory().as_os_str().as_encoded_bytes();
        let search = Digest::of_parts(tips.iter().map(Oid::as_bytes).chain([directory]));
        if tips.is_empty() || self.searched.lock().contains(&search) {
            return Ok(());
        }
        self.add_pack(&FetchRequest { wants: &tips, haves: &[], extent: Extent::History }, false).await?;
        let mut searched = self.searched.lock();
        searched.truncate(MAX_REMEMBERED_SEARCHES);
        searched.insert(0, search);
        Ok(())
    }

    async fn add_pack(&mut self, request: &FetchRequest<'_>, is_pinned: bool) -> Result<(), FetchFailure> {
        let downloaded = self.connection.download(request, &self.scratch, self.git.limits.max_fetch_size).await;
        let (pack, length) = downloaded.map_err(|error| FetchFailure::of_download(error, is_pinned))?;
        let (objects, is_thin) = (self.objects.clone(), !request.haves.is_empty());
        index(&self.git, length, move |cancel| {
            objects.add(pack, cancel).map_err(|error| {
                let fault = match error.kind {
                    ErrorKind::Limit => Fault::TooLarge,
                    ErrorKind::Storage => Fault::Interrupted,
                    // A sound thin pack cannot be completed from damaged objects.
                    _ if is_thin && !objects.verify(cancel) => Fault::DamagedMirror,
                    _ => Fault::BadPack,
                };
                FetchFailure::new(fault, error)
            })
        })
        .await
    }
}

/// Runs the indexing of a pack of this length, in its turn. When a deadline drops this future, that stops too.
pub async fn index<T: Send + 'static>(
    git: &Git,
    length: u64,
    add: impl FnOnce(&CancellationToken) -> T + Send + 'static,
) -> T {
    let _permit = if length > SMALL_PACK { git.indexers.acquire().await.ok() } else { None };
    let cancel = CancellationToken::new();
    let _cancel_on_drop = cancel.clone().drop_guard();
    work::blocking(move || add(&cancel)).await
}

/// Those of `targets` that `objects` has.
pub async fn read_present(objects: Arc<Objects>, targets: Targets) -> BTreeMap<GitRef, Fetched> {
    if targets.is_empty() {
        return BTreeMap::new();
    }
    let read = move |(reference, target)| Some((reference, Fetched::read(&objects, &target)?));
    work::blocking(move || targets.into_iter().filter_map(read).collect()).await
}
