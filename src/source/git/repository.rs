//! A repository as its users share it: the includes that follow its refs, and the parents of submodules.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use git2::Oid;
use tokio::{sync::Mutex, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    Endpoint, Error, ErrorKind, Git, Head, Heads,
    blobs::BlobFetches,
    connection::Connection,
    lfs,
    local::LocalRepository,
    mirror::{Mirror, SyncRequest},
};
use crate::{
    model::{self, GitRef, git_url::GitUrl},
    support::hash::Digest,
};

/// How long the fetch of a submodule keeps the mirror from its other users.
const SUBMODULE_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub struct Deadline {
    pub(super) at: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { at: Instant::now() + timeout, timeout }
    }

    /// The same timeout, from now.
    pub(super) fn renewed(self) -> Self {
        Self::after(self.timeout)
    }

    pub(super) fn missed(self) -> Error {
        self.missed_with("check the server, or raise git.timeout")
    }

    pub(super) fn missed_with(self, advice: &str) -> Error {
        Error::unreachable(format!("timed out after {}; {advice}", model::Duration::from(self.timeout)))
    }

    pub(super) async fn bound<T>(self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::time::timeout_at(self.at, work).await.unwrap_or_else(|_| Err(self.missed()))
    }
}

/// What one poll found.
#[derive(Default)]
pub struct Synced {
    /// The newest commit that is here for each ref, or why there is none. A ref is absent during its first fetch.
    pub heads: Heads,
    /// The refs whose commit on the remote is not here.
    pub lags: BTreeMap<GitRef, Lag>,
    /// The fetches that go on, by id. Each token is cancelled when its fetch ends, which calls for another poll.
    pub fetches: Vec<(Digest, CancellationToken)>,
    /// When to poll again at the latest, for a fetch that is put off.
    pub next_attempt: Option<Instant>,
}

/// How a ref is behind the remote.
#[derive(Clone)]
pub struct Lag {
    /// Why its last fetch failed, if it did.
    pub failure: Option<Error>,
    /// For this many of the latest polls, its fetch has neither succeeded nor failed yet.
    pub unanswered_polls: u64,
    /// Its head is not merely one that an earlier process left.
    pub is_confirmed: bool,
}

impl Lag {
    /// Whether the remote has answered that it does not have the commit, so that there is nothing to catch up with.
    pub fn is_not_found(&self) -> bool {
        self.failure.as_ref().is_some_and(|error| error.kind == ErrorKind::RefNotFound)
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some() && !self.is_not_found()
    }
}

enum Contents {
    Local(LocalRepository),
    Mirror(Box<Mirror>),
}

pub struct Repository {
    pub(super) git: Arc<Git>,
    pub(super) endpoint: Endpoint,
    pub(super) large: lfs::Store,
    pub(super) blobs: BlobFetches,
    /// Opened by the first sync.
    contents: Mutex<Option<Contents>>,
}

impl Repository {
    pub(super) fn new(git: Arc<Git>, endpoint: Endpoint) -> Self {
        let large = lfs::Store::new(git.directory.join(endpoint.id().hex()).join(lfs::DIRECTORY));
        Self { git, endpoint, large, blobs: BlobFetches::default(), contents: Mutex::default() }
    }

    /// Lists `references`, and fetches what is missing of them. Waits for those fetches no longer than `patience`.
    ///
    /// A ref that cannot be fetched fails alone, and is then left out for a while unless it moves or is in `retried`.
    pub async fn sync(&self, request: &SyncRequest<'_>) -> Result<Synced, Error> {
        let mut slot = request.deadline.bound(async { Ok(self.contents.lock().await) }).await?;
        let contents = match &mut *slot {
            Some(contents) => contents,
            None => slot.insert(self.open().await),
        };
        match contents {
            Contents::Mirror(mirror) => mirror.sync(request).await,
            Contents::Local(local) => {
                let heads = request.deadline.bound(local.heads(&self.git, &self.endpoint, request.references)).await?;
                Ok(Synced { heads, ..Synced::default() })
            }
        }
    }

    async fn open(&self) -> Contents {
        let (git, endpoint) = (self.git.clone(), self.endpoint.clone());
        let connection = match &endpoint.url {
            GitUrl::Local(path) => return Contents::Local(LocalRepository::new(path.clone())),
            GitUrl::Http(url) => Connection::over_http(git.clone(), &endpoint, url),
            GitUrl::Ssh(url) => Connection::over_ssh(git.clone(), &endpoint, url),
        };
        Contents::Mirror(Mirror::open(git, endpoint, connection).await.into())
    }

    /// Nothing for a local repository.
    pub(super) async fn connect(&self) -> Option<Connection> {
        if let Some(Contents::Mirror(mirror)) = &*self.contents.lock().await { Some(mirror.connect()) } else { None }
    }

    /// Where the refs stood when they were last fetched, perhaps by an earlier process.
    pub async fn last_heads(&self) -> Heads {
        match &*self.contents.lock().await {
            Some(Contents::Mirror(mirror)) => mirror.last_heads(),
            Some(Contents::Local(local)) => local.last_heads(),
            None => Heads::new(),
        }
    }

    /// A submodule's commit, which is fetched unless it is here. If `is_requested`, even after a costly failure.
    pub(super) async fn commit(&self, id: Oid, is_requested: bool, deadline: Deadline) -> Result<Arc<Head>, Error> {
        self.git.check(&self.endpoint)?;
        let reference = GitRef { commit: Some(id.to_string()), ..GitRef::default() };
        let (references, none) = (&[reference.clone()].into(), &BTreeSet::new());
        let mut request = SyncRequest {
            references,
            is_poll: false,
            retried: references,
            is_requested,
            may_filter: false,
            deadline,
            patience: SUBMODULE_PATIENCE,
        };
        let head = loop {
            let mut synced = self.sync(&request).await?;
            match synced.lags.remove(&reference) {
                None => break synced.heads.remove(&reference),
                Some(Lag { failure: Some(error), unanswered_polls: 0, .. }) => break Some(Err(error)),
                Some(_) => {}
            }
            let mut ends: FuturesUnordered<_> = synced.fetches.iter().map(|(_, ended)| ended.cancelled()).collect();
            let next_attempt = synced.next_attempt.unwrap_or(deadline.at);
            tokio::select! {
                () = tokio::time::sleep_until(deadline.at) => return Err(deadline.missed()),
                () = tokio::time::sleep_until(next_attempt), if next_attempt < deadline.at => {}
                Some(()) = ends.next() => {}
            }
            request.retried = none;
        };
        head.filter(|head| !head.as_ref().is_err_and(|error| error.kind == ErrorKind::RefNotFound)).unwrap_or_else(
            || {
                Err(Error::new(
                    ErrorKind::RefNotFound,
                    format!("it has no commit {id}; push that, or update the submodule"),
                ))
            },
        )
    }
}
