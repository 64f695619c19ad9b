//! A mirror as its users share it: the includes that follow its refs, and the parents of submodules.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use git2::Oid;
use tokio::{sync::Mutex, time::Instant};

use super::{Endpoint, Error, Git, Head, Heads, lfs, mirror::Mirror};
use crate::model::{self, GitRef};

#[derive(Clone, Copy)]
pub struct Deadline {
    at: Instant,
    timeout: Duration,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { at: Instant::now() + timeout, timeout }
    }

    pub(super) async fn bound<T>(self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::time::timeout_at(self.at, work).await.unwrap_or_else(|_| {
            let timeout = model::Duration::from(self.timeout);
            Err(Error::unreachable(format!("timed out after {timeout}; check the server, or raise git.timeout")))
        })
    }
}

pub struct Repository {
    pub(super) git: Arc<Git>,
    pub(super) endpoint: Endpoint,
    pub(super) large: lfs::Store,
    mirror: Mutex<Mirror>,
}

impl Repository {
    pub(super) fn new(git: Arc<Git>, endpoint: Endpoint) -> Self {
        let large = lfs::Store::new(git.directory.join(endpoint.id().hex()).join(lfs::DIRECTORY));
        Self { mirror: Mutex::new(Mirror::new(git.clone(), endpoint.clone())), git, endpoint, large }
    }

    /// Brings `references` up to date with one listing, and a fetch if anything is missing.
    pub async fn sync(&self, references: &BTreeSet<GitRef>, deadline: Deadline) -> Result<Heads, Error> {
        let mut mirror = deadline.bound(async { Ok(self.mirror.lock().await) }).await?;
        mirror.sync(references, false, deadline).await
    }

    /// Where the refs stood when they were last fetched, perhaps by an earlier process.
    pub async fn last_heads(&self) -> Heads {
        self.mirror.lock().await.last_heads()
    }

    /// One commit, which is fetched unless it is here.
    pub(super) async fn commit(&self, id: Oid, deadline: Deadline) -> Result<Arc<Head>, Error> {
        self.git.check(&self.endpoint)?;
        let reference = GitRef { commit: Some(id.to_string()), ..GitRef::default() };
        let mut mirror = deadline.bound(async { Ok(self.mirror.lock().await) }).await?;
        let head = mirror.sync(&[reference.clone()].into(), true, deadline).await?.remove(&reference);
        head.and_then(Result::ok).ok_or_else(|| {
            Error::new(
                super::ErrorKind::RefNotFound,
                format!("it has no commit {id}; push that, or update the submodule"),
            )
        })
    }
}
