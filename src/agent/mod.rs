//! The consuming loop: claims Consumers through the API and runs their targets under one policy.
//!
//! To apply artifacts somewhere new and keep the ordering, retries and status, implement [`Target`]
//! and register it with [`Agent::target`].

mod artifacts;
mod attempts;
mod error;
mod files;
mod lease;
mod net;
mod output;
mod pass;
mod policy;
mod pool;
mod run;
mod schedule;
mod targets;

#[cfg(any(test, fuzzing))]
pub(crate) use targets::fuzz;

use std::{io, path::PathBuf, sync::Arc, time::Duration};

pub use run::Run;
pub(crate) use targets::KubernetesOptions;
pub use targets::{Target, TargetError};

use crate::{client::Client, model::limits::Limits};
use targets::TargetOptions;

/// Runs the Consumers whose `spec.agent` is its name.
pub struct Agent {
    client: Client,
    data_dir: PathBuf,
    name: String,
    /// `None` is every namespace.
    namespaces: Option<Vec<String>>,
    targets: TargetOptions,
    concurrency: usize,
    requeue_dependency: Duration,
    lease_duration: Duration,
    limits: Limits,
}

impl Agent {
    /// An agent named `default` for the namespace `default`, which keeps its files in `data_dir`.
    pub fn new(client: Client, data_dir: impl Into<PathBuf>) -> Self {
        Self {
            client,
            data_dir: data_dir.into(),
            name: "default".into(),
            namespaces: Some(vec!["default".into()]),
            targets: TargetOptions::default(),
            concurrency: 4,
            requeue_dependency: Duration::from_secs(5),
            lease_duration: Duration::from_secs(30),
            limits: Limits::default(),
        }
    }

    /// Sets the name that Consumers give in `spec.agent`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Serves these namespaces.
    pub fn namespaces(self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { namespaces: Some(namespaces.into_iter().map(Into::into).collect()), ..self }
    }

    /// Serves every namespace.
    pub fn all_namespaces(self) -> Self {
        Self { namespaces: None, ..self }
    }

    /// Sets where `directory` targets go. The default is `targets` in the data directory.
    pub fn target_root(mut self, root: impl Into<PathBuf>) -> Self {
        self.targets.target_root = Some(root.into());
        self
    }

    /// Runs `target` for the Consumers that have `target: {command: {name: <name>}}`.
    pub fn target(mut self, name: impl Into<String>, target: impl Target) -> Self {
        self.targets.commands.insert(name.into(), Arc::new(target));
        self
    }

    /// Runs `program` for the Consumers that have `target: {command: {name: <name>}}`.
    pub fn command(self, name: impl Into<String>, program: impl Into<PathBuf>) -> Self {
        self.target(name, targets::Command::new(program.into()))
    }

    /// Sets how many targets run at once, and how many are downloaded and rendered at once. The default is 4.
    ///
    /// A namespace that runs nothing may start one more, as long as fewer namespaces than this run anything.
    pub fn concurrency(self, workers: usize) -> Self {
        Self { concurrency: workers.clamp(1, 4096), ..self }
    }

    /// Sets how often a waiting Consumer is looked at, should a wake-up be lost. The default is 5 s.
    pub fn requeue_dependency(self, requeue_dependency: Duration) -> Self {
        Self { requeue_dependency, ..self }
    }

    pub(crate) fn lease_duration(self, lease_duration: Duration) -> Self {
        Self { lease_duration, ..self }
    }

    pub(crate) fn kubernetes(mut self, kubernetes: KubernetesOptions) -> Self {
        self.targets.kubernetes = kubernetes;
        self
    }

    pub(crate) fn limits(self, limits: Limits) -> Self {
        Self { limits, ..self }
    }

    /// Works until `stop` resolves, then gives running targets ten seconds to finish.
    ///
    /// Fails only if its directories cannot be used. It waits for a server that is away.
    pub async fn run(self, stop: impl Future<Output = ()>) -> io::Result<()> {
        schedule::run(self, stop).await
    }
}
