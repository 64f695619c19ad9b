//! All that a pass knows of a kind of target. Whatever only one kind needs stays behind these traits.

use async_trait::async_trait;
use serde_json::Value;

use super::{Run, TargetError};
use crate::{
    agent::{
        artifacts::{ArtifactCache, Unavailable},
        error::RunError,
        lease::Lease,
        pool::Worker,
    },
    content::compose::Listing,
    model::{Claim, Consumer, ConsumerStatus, Key, Leave, Timestamp, Wait},
};

/// One kind of target. The methods stand in the order in which a pass calls them, and only `prepare` and
/// `remove` are required.
#[async_trait]
pub trait TargetDriver: Send + Sync {
    /// Puts what [`Self::notes`] saved into a status that was restored from a backup.
    fn restore(&self, _status: &mut ConsumerStatus, _notes: Value) {}

    /// Whether the cause of the Consumer's last failure has gone since this was last asked. The Consumer then
    /// runs without sitting out its `retryInterval`.
    fn take_retry(&self, _consumer: &Key) -> bool {
        false
    }

    /// Corrects the status where a quick look at the target contradicts it. Called on every pass.
    async fn inspect(&self, _lease: &Lease) {}

    /// The files to work on, or what to wait for. It has a renderer, and no `timeout`.
    async fn fetch(&self, claim: &Claim, artifacts: &ArtifactCache) -> Result<Listing, Unavailable> {
        artifacts.files(claim).await
    }

    /// Works out the content without changing the target. It has a renderer.
    async fn prepare<'a>(&'a self, run: &Run) -> Result<Prepared<'a>, RunError>;

    /// Called when `fetch` or `prepare` has failed or timed out.
    async fn report_unusable(&self, _lease: &Lease) {}

    /// What an attempt has changed in the status that must outlive a restore of the server's database.
    fn notes(&self, _before: &ConsumerStatus, _after: &ConsumerStatus) -> Option<Value> {
        None
    }

    /// How to go about a Consumer that is being deleted.
    fn plan_removal(&self, consumer: &Consumer, _now: Timestamp) -> Removal {
        if consumer.orphans() { Removal::AtOnce } else { Removal::OnWorker }
    }

    /// Cleans up after a Consumer that is being deleted, or says what that must wait for.
    async fn remove(&self, lease: &Lease, worker: &Worker) -> Result<Option<Wait>, RunError>;

    /// Called for a Consumer that has *another* kind of target, once that has succeeded or is being removed.
    async fn release_former(&self, _lease: &Lease) -> Result<(), TargetError> {
        Ok(())
    }

    /// Called for a Consumer that has moved to another agent, whatever its kind of target.
    async fn leave(&self, _consumer: &Key, _leave: &Leave) -> Result<(), TargetError> {
        Ok(())
    }
}

pub struct Prepared<'a> {
    /// Text that changes exactly when the content to apply does.
    pub content: String,
    pub work: Box<dyn TargetWork + 'a>,
}

/// What is left to do once the content is known. It owns whatever `prepare` made, and runs on a worker.
#[async_trait]
pub trait TargetWork: Send + Sync {
    async fn apply(&self, run: &Run) -> Result<(), RunError>;

    /// Called in place of `apply` when only [a follow-up](ConsumerStatus::has_follow_up) is due.
    async fn follow_up(&self, run: &Run) -> Result<(), RunError> {
        self.apply(run).await
    }
}

pub enum Removal {
    Waiting(Wait),
    OnWorker,
    /// There is next to nothing to do, so it does not queue behind other runs.
    AtOnce,
}
