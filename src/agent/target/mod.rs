//! Where content goes.

mod command;
mod directory;
mod kubernetes;
mod links;

#[cfg(any(test, fuzzing))]
pub(crate) use kubernetes::fuzz;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use async_trait::async_trait;

pub use command::{Command, remove_values_files};
use directory::Directory;
use kubernetes::Kubernetes;
pub use kubernetes::KubernetesOptions;

use super::Run;
use crate::{client::Client, compose, model::Consumer, suggest};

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
    ) -> Self {
        Self { commands, directory: Directory::new(target_root, client), kubernetes: Kubernetes::new(kubernetes) }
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

    /// Whether what was applied is known to be gone, as it is after the loss of a disk.
    pub async fn is_missing(&self, consumer: &Consumer) -> bool {
        self.directory.is_missing(consumer).await
    }

    pub async fn content(&self, run: &Run) -> Result<String, TargetError> {
        self.chosen(run.consumer())?.content(run).await
    }

    pub async fn apply(&self, run: &Run) -> Result<(), TargetError> {
        self.chosen(run.consumer())?.apply(run).await?;
        self.remove_former(run.consumer()).await
    }

    pub async fn remove(&self, consumer: &Consumer) -> Result<(), TargetError> {
        // A command that is not registered has applied nothing that this agent could undo.
        if let Ok(target) = self.chosen(consumer) {
            target.remove(consumer).await?;
        }
        self.remove_former(consumer).await
    }

    /// Lets go of what a deleted Consumer leaves in place.
    pub async fn orphan(&self, consumer: &Consumer) -> Result<(), TargetError> {
        self.kubernetes.orphan(consumer).await
    }

    /// Removes the directory that the Consumer kept before it had another kind of target.
    async fn remove_former(&self, consumer: &Consumer) -> Result<(), TargetError> {
        if consumer.spec.target.directory.is_none()
            && consumer.spec.deletion_policy == crate::model::DeletionPolicy::Delete
        {
            self.directory.remove(consumer).await?;
        }
        Ok(())
    }
}
