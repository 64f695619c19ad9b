//! Renders manifests and applies them to a cluster, as the Consumer's ServiceAccount.

mod apply;
mod footprint;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod kustomization;
mod objects;
mod prune;
mod removal;
mod render;
mod secrets;
mod substitute;

use std::path::PathBuf;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Run, Target, TargetError};
use crate::{
    agent::policy,
    client::Client,
    cluster::{Cluster, discovery::Discovery},
    model::{Consumer, Key, KubernetesTarget},
    support::hash::Digest,
};
use objects::Objects;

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
    cluster_id: OnceCell<String>,
}

fn spec(consumer: &Consumer) -> Result<&KubernetesTarget, TargetError> {
    Ok(consumer.spec.target.kubernetes.as_ref().ok_or("the Consumer has no kubernetes target")?)
}

impl Kubernetes {
    pub fn new(options: KubernetesOptions, client: Client) -> Self {
        Self { options, client, discovery: OnceCell::new(), cluster_id: OnceCell::new() }
    }

    async fn rendered<'a>(&self, run: &'a Run) -> Result<&'a Vec<Value>, TargetError> {
        run.rendered
            .get_or_try_init(|| secrets::hide_in_render(run, render::render(run, &self.options.kustomize)))
            .await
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
            return Err("the agent has no cluster; start it with KUBECONFIG set, or in a pod".into());
        }
        Ok(self.discovery.get_or_try_init(async || Cluster::connect().await.map(Discovery::new)).await?)
    }

    async fn objects(&self, consumer: &Consumer) -> Result<Objects<'_>, TargetError> {
        Ok(Objects::new(self.discovery().await?, &self.account(consumer)?, consumer.metadata.key()))
    }
}

#[async_trait]
impl Target for Kubernetes {
    /// Before substitution: the values are in the input already, and no hash may reveal a Secret's.
    async fn content(&self, run: &Run) -> Result<String, TargetError> {
        let rendered = self.rendered(run).await?;
        self.report_render(run, rendered).await;
        Ok(Digest::of_parts(rendered.iter().map(Value::to_string)).hex())
    }

    async fn apply(&self, run: &Run) -> Result<(), TargetError> {
        let (rendered, objects) = (self.rendered(run).await?, self.objects(run.consumer()).await?);
        let manifests = substitute::all(run, rendered, objects.discovery).await?;
        let manifests = secrets::hide_in_manifests(run, manifests).await;
        let applied = apply::all(run, &objects, manifests).await?;

        if let (true, [first, others @ ..]) = (policy::is_routine(&run.lease.status()), &*applied.changed) {
            let more = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
            run.lease.note_repair(format!("{first}{more} differed from the render"));
        }
        footprint::await_new_consumers(run, &objects, &applied.changed).await;
        self.report_applied(run, rendered, &applied).await?;
        self.prune_stale(run, &objects, &applied.entries).await?;
        if spec(run.consumer())?.wait { apply::await_health(run, &objects, &applied).await } else { Ok(()) }
    }
}
