//! Renders manifests and applies them to a cluster, as the Consumer's ServiceAccount.

mod apply;
mod discovery;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod health;
mod kustomization;
mod objects;
mod prune;
mod render;
mod secrets;
mod substitute;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Run, Target, TargetError};
use crate::{
    hash::Digest,
    kubernetes::{Cluster, cluster::Route},
    model::{Consumer, InventoryEntry, Key, KubernetesTarget},
};
use discovery::Discovery;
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
    discovery: OnceCell<Discovery>,
}

fn spec(consumer: &Consumer) -> Result<&KubernetesTarget, TargetError> {
    Ok(consumer.spec.target.kubernetes.as_ref().ok_or("the Consumer has no kubernetes target")?)
}

fn without(mut entries: Vec<InventoryEntry>, deleted: &[InventoryEntry]) -> Vec<InventoryEntry> {
    let deleted: BTreeSet<_> = deleted.iter().collect();
    entries.retain(|entry| !deleted.contains(entry));
    entries
}

impl Kubernetes {
    pub fn new(options: KubernetesOptions) -> Self {
        Self { options, discovery: OnceCell::new() }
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

    /// Leaves the Consumer's objects in place, for whoever applies them next.
    pub async fn orphan(&self, consumer: &Consumer) -> Result<(), TargetError> {
        if consumer.spec.target.kubernetes.is_none() || consumer.status.inventory.is_empty() || !self.has_cluster() {
            return Ok(());
        }
        Ok(self.objects(consumer).await?.give_up(&consumer.status.inventory).await?)
    }

    async fn objects(&self, consumer: &Consumer) -> Result<Objects<'_>, TargetError> {
        if !self.has_cluster() {
            return Err("the agent has no cluster; start it with KUBECONFIG set, or in a pod".into());
        }
        let discovery = self.discovery.get_or_try_init(async || Cluster::connect().await.map(Discovery::new)).await?;
        Ok(Objects::new(discovery, &self.account(consumer)?, consumer.metadata.key()))
    }
}

#[async_trait]
impl Target for Kubernetes {
    /// Before substitution: the values are in the input already, and no hash may reveal a Secret's.
    async fn content(&self, run: &Run) -> Result<String, TargetError> {
        Ok(Digest::of_parts(self.rendered(run).await?.iter().map(Value::to_string)).hex())
    }

    async fn apply(&self, run: &Run) -> Result<(), TargetError> {
        let (consumer, target) = (run.consumer(), spec(run.consumer())?);
        let (rendered, objects) = (self.rendered(run).await?, self.objects(consumer).await?);
        let mut values = substitute::Values::new(run.values(), &run.lease.claim.secret_keys);
        let manifests = values.substitute_all(rendered, objects.discovery).await;
        run.hide(values.derived_secrets.iter());
        let manifests = secrets::hide_in_manifests(run, manifests?).await;
        let applied = apply::all(run, &objects, manifests).await?;

        let kept: BTreeSet<_> = applied.entries.iter().map(InventoryEntry::identity).collect();
        let mut stale = run.lease.status().inventory;
        stale.retain(|entry| !kept.contains(&entry.identity()));
        let deleted = if target.prune { objects.prune(stale.clone()).await? } else { Vec::new() };
        deleted.iter().for_each(|entry| run.print(format!("{entry} deleted\n")));
        objects.give_up(&without(stale, &deleted)).await?;
        run.lease.edit(|status| status.inventory = applied.entries.iter().cloned().collect());
        if target.wait { apply::await_health(run, &objects, &applied).await } else { Ok(()) }
    }

    async fn remove(&self, consumer: &Consumer) -> Result<(), TargetError> {
        if !spec(consumer)?.prune || consumer.status.inventory.is_empty() {
            return self.orphan(consumer).await;
        }
        let objects = self.objects(consumer).await?;
        let mut deleted = match objects.prune(consumer.status.inventory.clone()).await {
            // Its namespace is being deleted, and waiting would hold that up for ever.
            Err(error)
                if error.code == Some(403)
                    && !objects
                        .discovery
                        .has(&Route::new("v1", "ServiceAccount", "serviceaccounts"), &self.account(consumer)?)
                        .await? =>
            {
                tracing::warn!(consumer = %consumer.metadata.key(), "its ServiceAccount is gone, so its objects are left in place");
                return Ok(());
            }
            pruned => pruned?,
        };
        objects.give_up(&without(consumer.status.inventory.clone(), &deleted)).await?;
        // What it depends on, such as an operator, may be needed to finalize these.
        deleted.retain(|entry| !consumer.spec.depends_on.is_empty() && entry.kind != "Namespace");
        for entry in deleted {
            while objects
                .get(&entry)
                .await
                .is_ok_and(|live| live.is_some_and(|live| !live["metadata"]["deletionTimestamp"].is_null()))
            {
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
        Ok(())
    }
}
