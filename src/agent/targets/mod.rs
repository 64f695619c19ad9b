//! Where content goes: the public [`Target`] trait, and the register of the built-in kinds of target.

mod command;
mod directory;
mod driver;
mod kubernetes;
mod registered;

#[cfg(any(test, fuzzing))]
pub(crate) use kubernetes::fuzz;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use async_trait::async_trait;
use tokio::sync::mpsc;

pub use command::Command;
use directory::Directory;
pub use driver::{Prepared, Removal, TargetDriver, TargetWork};
use kubernetes::Kubernetes;
pub use kubernetes::KubernetesOptions;
use registered::Registered;

use super::{Run, lease::Lease};
use crate::{
    client::Client,
    model::{Consumer, Key, Leave, TargetKind, TargetRoot},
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
        Ok(run.checksum().await?)
    }

    /// Removes what was applied for a Consumer that is being deleted. By default, nothing.
    async fn remove(&self, _consumer: &Consumer) -> Result<(), TargetError> {
        Ok(())
    }
}

/// What the agent's operator has said of the targets.
#[derive(Default)]
pub struct TargetOptions {
    pub commands: BTreeMap<String, Arc<dyn Target>>,
    pub target_root: Option<PathBuf>,
    pub kubernetes: KubernetesOptions,
}

/// What the agent gives each kind of target when it starts.
pub struct Host {
    pub client: Client,
    pub agent: String,
    /// Identifies this agent's process.
    pub holder: String,
    pub data_dir: PathBuf,
    pub work_dir: PathBuf,
    /// Asks for a pass over a Consumer, for a cause that the server does not see.
    pub wake: mpsc::Sender<Key>,
}

/// One driver for each [`TargetKind`].
pub struct Targets {
    directory: Directory,
    registered: Registered,
    kubernetes: Kubernetes,
}

impl Targets {
    pub async fn start(options: TargetOptions, host: &Host) -> std::io::Result<Self> {
        Ok(Self {
            directory: Directory::start(options.target_root, host).await?,
            registered: Registered::start(options.commands, host).await,
            kubernetes: Kubernetes::new(options.kubernetes, host.client.clone()),
        })
    }

    fn all(&self) -> [&dyn TargetDriver; 3] {
        let Self { directory, registered, kubernetes } = self;
        [directory, registered, kubernetes]
    }

    pub fn driver(&self, consumer: &Consumer) -> &dyn TargetDriver {
        match consumer.spec.target.kind() {
            Some(TargetKind::Directory(_)) => &self.directory,
            Some(TargetKind::Kubernetes(_)) => &self.kubernetes,
            // The agent runs neither a `flux` target nor an invalid spec. It has nothing of them to remove, as
            // of a command that is not registered.
            Some(TargetKind::Command(_) | TargetKind::Flux(_)) | None => &self.registered,
        }
    }

    /// The root that this agent names in its claims.
    pub fn root(&self) -> TargetRoot {
        self.directory.root.clone()
    }

    /// Lets go of whatever the Consumer has with other kinds of target than its present one. Returns the first
    /// error, once each kind has been asked.
    pub async fn release_former(&self, lease: &Lease) -> Result<(), TargetError> {
        let (present, mut released) = (self.driver(&lease.claim.consumer), Ok(()));
        for driver in self.all().into_iter().filter(|driver| !std::ptr::addr_eq(*driver, present)) {
            released = released.and(driver.release_former(lease).await);
        }
        released
    }

    /// Lets go of whatever this agent has of a Consumer that names another agent by now.
    pub async fn leave(&self, consumer: &Key, leave: &Leave) -> Result<(), TargetError> {
        for driver in self.all() {
            driver.leave(consumer, leave).await?;
        }
        Ok(())
    }
}
