//! Renders manifests and applies them to a cluster, as the Consumer's ServiceAccount.

mod apply;
mod cluster_id;
mod footprint;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod kept;
mod objects;
mod prune;
mod removal;
mod render;
mod secrets;
mod substitute;

use std::{path::PathBuf, sync::Arc};

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Prepared, Removal, Run, TargetDriver, TargetError, TargetWork};
use crate::{
    agent::{error::RunError, lease::Lease, policy, pool::Worker},
    client::Client,
    cluster::{Cluster, discovery::Discovery},
    model::{Consumer, ConsumerStatus, InventoryEntry, Key, KubernetesTarget, TargetKind, Timestamp, Wait},
};
use cluster_id::ClusterId;
use objects::Objects;
use render::{Render, Renders};

pub struct KubernetesOptions {
    pub kustomize: PathBuf,
    pub default_service_account: String,
    /// The operator has asked for a cluster, so the kubeconfig in the home directory may be used.
    pub wants_cluster: bool,
}

impl Default for KubernetesOptions {
    fn default() -> Self {
        Self { kustomize: "kustomize".into(), default_service_account: "default".into(), wants_cluster: false }
    }
}

pub struct Kubernetes {
    options: KubernetesOptions,
    client: Client,
    discovery: OnceCell<Discovery>,
    cluster_id: ClusterId,
    renders: Arc<Renders>,
}

#[derive(Debug, thiserror::Error)]
enum SetupError {
    #[error("the Consumer has no kubernetes target")]
    OtherTarget,
    #[error("the agent has no cluster; start it with KUBECONFIG set, or in a pod")]
    NoCluster,
}

fn spec(consumer: &Consumer) -> Result<&KubernetesTarget, TargetError> {
    match consumer.spec.target.kind() {
        Some(TargetKind::Kubernetes(target)) => Ok(target),
        _ => Err(SetupError::OtherTarget.into()),
    }
}

impl Kubernetes {
    pub fn new(options: KubernetesOptions, client: Client) -> Self {
        Self { options, client, discovery: OnceCell::new(), cluster_id: ClusterId::default(), renders: Arc::default() }
    }

    fn account(&self, consumer: &Consumer) -> Result<Key, TargetError> {
        let name = spec(consumer)?.service_account_name.as_ref().unwrap_or(&self.options.default_service_account);
        Ok(Key::new(&consumer.metadata.namespace, name))
    }

    fn has_cluster(&self) -> bool {
        let is_named = ["KUBECONFIG", "KUBERNETES_SERVICE_HOST"].iter().any(|name| std::env::var_os(name).is_some());
        is_named || self.options.wants_cluster
    }

    async fn discovery(&self) -> Result<&Discovery, TargetError> {
        if !self.has_cluster() {
            return Err(SetupError::NoCluster.into());
        }
        Ok(self.discovery.get_or_try_init(async || Cluster::connect().await.map(Discovery::new)).await?)
    }

    async fn objects(&self, consumer: &Consumer) -> Result<Objects<'_>, TargetError> {
        Ok(Objects::new(self.discovery().await?, &self.account(consumer)?, consumer.metadata.key()))
    }
}

#[async_trait]
impl TargetDriver for Kubernetes {
    /// The cluster may hold what either inventory lists.
    fn restore(&self, status: &mut ConsumerStatus, notes: Value) {
        status.inventory.extend(serde_json::from_value::<Vec<InventoryEntry>>(notes).unwrap_or_default());
        status.inventory.sort();
        status.inventory.dedup();
    }

    async fn prepare<'a>(&'a self, run: &Run) -> Result<Prepared<'a>, RunError> {
        let render = render::render(run, &self.options.kustomize, &self.renders).await?;
        run.close_artifact();
        self.report_render(&run.lease, &render).await;
        Ok(Prepared { content: render.digest.hex(), work: Box::new(RenderedWork { target: self, render }) })
    }

    async fn report_unusable(&self, lease: &Lease) {
        self.report_failed_render(lease).await;
    }

    fn notes(&self, before: &ConsumerStatus, after: &ConsumerStatus) -> Option<Value> {
        (before.inventory != after.inventory).then(|| serde_json::json!(after.inventory))
    }

    fn plan_removal(&self, consumer: &Consumer, now: Timestamp) -> Removal {
        match consumer.orphans() {
            true if consumer.status.inventory.is_empty() => Removal::AtOnce,
            true => Removal::OnWorker,
            false => kept::deletion_pause(consumer, now).map_or(Removal::OnWorker, Removal::Waiting),
        }
    }

    async fn remove(&self, lease: &Lease, worker: &Worker) -> Result<Option<Wait>, RunError> {
        Ok(self.clean_up(lease, worker).await?)
    }

    /// No other kind of target will prune what was kept.
    async fn release_former(&self, lease: &Lease) -> Result<(), TargetError> {
        lease.edit(|status| (status.kept, status.kept_since) = (Vec::new(), None));
        Ok(())
    }
}

/// A render on its way to the cluster.
struct RenderedWork<'a> {
    target: &'a Kubernetes,
    render: Render,
}

#[async_trait]
impl TargetWork for RenderedWork<'_> {
    async fn apply(&self, run: &Run) -> Result<(), RunError> {
        print_error(run, self.target.apply(run, &self.render).await)
    }

    async fn follow_up(&self, run: &Run) -> Result<(), RunError> {
        print_error(run, self.target.prune_again(run, &self.render).await)
    }
}

/// Ends the run's output with its error, after the changes that it has listed.
fn print_error(run: &Run, result: Result<(), TargetError>) -> Result<(), RunError> {
    Ok(result.inspect_err(|error| run.print(format!("{error}\n")))?)
}

impl Kubernetes {
    async fn apply(&self, run: &Run, render: &Render) -> Result<(), TargetError> {
        let objects = self.objects(run.consumer()).await?;
        let manifests = substitute::all(run, render.objects.clone(), objects.discovery).await?;
        let manifests = secrets::hide_in_manifests(run, manifests).await;
        let applied = apply::all(run, &objects, manifests).await?;

        if let (true, [first, others @ ..]) = (policy::is_routine(&run.lease.status()), &*applied.changed) {
            let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            run.lease.note_repair(format!("{first}{more} differed from the render"));
        }
        footprint::await_new_consumers(run, &objects, &applied.changed).await;
        self.report_applied(&run.lease, render, &applied).await?;
        self.prune_stale(run, &objects, &applied.entries).await?;
        if spec(run.consumer())?.wait { apply::await_health(run, &objects, &applied).await } else { Ok(()) }
    }
}
