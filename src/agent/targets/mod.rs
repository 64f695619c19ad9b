//! Where content goes.

mod command;
mod directory;
mod kubernetes;
mod links;
mod root;
mod waiters;

#[cfg(any(test, fuzzing))]
pub(crate) use kubernetes::fuzz;

use std::{collections::BTreeMap, io, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use tokio::sync::mpsc;

pub use command::{Command, remove_values_files};
use directory::Directory;
pub use directory::OnDisk;
use kubernetes::Kubernetes;
pub use kubernetes::KubernetesOptions;
pub use root::Root;

use super::{Run, lease::Lease};
use crate::{
    client::Client,
    content::compose,
    model::{Consumer, Key, Leave, Wait},
    support::suggest,
};

/// Why a target failed. Its text goes into the Consumer's status, with Secret values masked.
pub type TargetError = Box<dyn std::error::Error + Send + Sync>;

/// Applies content somewhere. Implement it under `#[async_trait::async_trait]`.
///
/// The agent decides when to call it, and drops its future at the Consumer's `timeout` or when the
/// lease is lost. Never are two calls for one Consumer under way at once.
#[async_trait]
pub trait Target: Send + Sync + 'static {
    /// Applies the run's content. It is called again at each `interval`, so it must be idempotent.
    async fn apply(&self, run: &Run) -> Result<(), TargetError>;

    /// Text that changes exactly when the content to apply does. By default, a checksum of the
    /// files under the Consumer's `path`.
    async fn content(&self, run: &Run) -> Result<String, TargetError> {
        Ok(compose::checksum(&run.files()?).hex())
    }

    /// Removes what was applied for a Consumer that is being deleted. By default, nothing.
    async fn remove(&self, _consumer: &Consumer) -> Result<(), TargetError> {
        Ok(())
    }
}

/// Chooses the target that a spec names.
pub struct Targets {
    commands: BTreeMap<String, Arc<dyn Target>>,
    directory: Directory,
    kubernetes: Kubernetes,
}

impl Targets {
    pub fn new(
        commands: BTreeMap<String, Arc<dyn Target>>,
        target_root: PathBuf,
        client: Client,
        kubernetes: KubernetesOptions,
        wake: mpsc::Sender<Key>,
    ) -> Self {
        let directory = Directory::new(target_root, client.clone(), wake);
        Self { commands, directory, kubernetes: Kubernetes::new(kubernetes, client) }
    }

    fn chosen(&self, consumer: &Consumer) -> Result<&dyn Target, TargetError> {
        if consumer.spec.target.kubernetes.is_some() {
            return Ok(&self.kubernetes);
        }
        let Some(command) = &consumer.spec.target.command else { return Ok(&self.directory) };
        let registered = self.commands.get(&command.name).map(|target| &**target);
        registered.ok_or_else(|| {
            let hint = suggest::hint(&command.name, self.commands.keys().map(String::as_str));
            let advice = if hint.is_empty() { "; start it with --command NAME=PROGRAM" } else { &hint };
            format!("the agent has no command {:?}{advice}", command.name).into()
        })
    }

    pub async fn on_disk(&self, consumer: &Consumer) -> Option<OnDisk> {
        self.directory.on_disk(consumer).await
    }

    /// Whether what kept the Consumer from its directory's path has given way since this was last asked.
    pub fn take_freed_path(&self, consumer: &Key) -> bool {
        self.directory.waiters.take_freed(consumer)
    }

    pub async fn content(&self, run: &Run) -> Result<String, TargetError> {
        self.chosen(run.consumer())?.content(run).await
    }

    pub async fn report_failed_render(&self, lease: &Lease) {
        if lease.claim.consumer.spec.target.kubernetes.is_some() {
            self.kubernetes.report_failed_render(lease).await;
        }
    }

    pub async fn apply(&self, run: &Run) -> Result<(), TargetError> {
        if run.consumer().spec.target.kubernetes.is_none() {
            run.lease.edit(|status| (status.kept, status.kept_since) = (Vec::new(), None));
        }
        self.chosen(run.consumer())?.apply(run).await
    }

    /// Tries again to prune what an earlier run has kept.
    pub async fn prune(&self, run: &Run) -> Result<(), TargetError> {
        self.kubernetes.prune_again(run).await
    }

    /// Cleans up after a Consumer that is being deleted, or says what that must wait for.
    pub async fn remove(&self, lease: &Lease) -> Result<Option<Wait>, TargetError> {
        let consumer = &lease.claim.consumer;
        self.directory.release(consumer).await?;
        if consumer.spec.target.kubernetes.is_some() {
            return self.kubernetes.clean_up(lease).await;
        }
        // A command that is not registered has applied nothing that this agent could undo.
        if let Some(target) = self.chosen(consumer).ok().filter(|_| !consumer.orphans()) {
            target.remove(consumer).await?;
        }
        Ok(None)
    }

    /// Lets go of the directory that the Consumer kept before it had another kind of target.
    pub async fn release_former_directory(&self, consumer: &Consumer) -> io::Result<()> {
        if consumer.spec.target.directory.is_none() { self.directory.release(consumer).await } else { Ok(()) }
    }

    /// Lets go of the directory of a Consumer that `agent` no longer runs.
    pub async fn leave(&self, consumer: &Key, agent: &str, leave: Leave) -> io::Result<()> {
        self.directory.waiters.forget(consumer);
        self.directory.leave(agent, leave).await
    }
}
