//! Renders manifests and applies them to a cluster, as the Consumer's ServiceAccount.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod health;
mod kustomization;
mod objects;
mod render;
mod substitute;

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Run, Target, TargetError};
use crate::{
    hash::Digest,
    kubernetes::{Cluster, cluster::Route},
    model::{AfterWrite, Consumer, InventoryEntry, Key, KubernetesTarget},
};
use health::Health;
use objects::{Discovery, Objects, Placed, stage};

const CONCURRENT_REQUESTS: usize = 8;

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

impl Kubernetes {
    pub fn new(options: KubernetesOptions) -> Self {
        Self { options, discovery: OnceCell::new() }
    }

    async fn rendered<'a>(&self, run: &'a Run) -> Result<&'a Vec<Value>, TargetError> {
        run.rendered.get_or_try_init(|| render::render(run, &self.options.kustomize)).await
    }

    fn account(&self, consumer: &Consumer) -> Result<Key, TargetError> {
        let name = spec(consumer)?.service_account_name.as_ref().unwrap_or(&self.options.default_service_account);
        Ok(Key::new(&consumer.metadata.namespace, name))
    }

    async fn objects(&self, consumer: &Consumer) -> Result<Objects<'_>, TargetError> {
        let is_named = ["KUBECONFIG", "KUBERNETES_SERVICE_HOST"].iter().any(|name| std::env::var_os(name).is_some());
        if !is_named && !self.options.wants_cluster {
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
        let rendered = self.rendered(run).await?.iter();
        let mut values = substitute::Values::new(run.values(), &run.lease.claim.secret_keys);
        let manifests = rendered.map(|object| values.substitute(object)).collect::<Result<Vec<_>, _>>();
        run.hide(values.derived_secrets.iter());
        let mut manifests = manifests?;
        manifests.sort_by_key(|manifest| stage(manifest["kind"].as_str().unwrap_or_default()));
        let objects = self.objects(consumer).await?;

        let (mut wanted, mut unhealthy) = (Vec::new(), Vec::new());
        let stage_of = |manifest: &Value| stage(manifest["kind"].as_str().unwrap_or_default());
        for manifests in
            manifests.chunk_by(|a, b| stage_of(a) == stage_of(b)).map(<[Value]>::to_vec).collect::<Vec<_>>()
        {
            let placed = objects.place(manifests, &wanted).await?;
            unhealthy.extend(apply_stage(run, &objects, &placed).await?);
            wanted.extend(placed);
        }

        let kept: BTreeSet<_> = wanted.iter().map(|placed| placed.entry.identity()).collect();
        let stale =
            run.lease.status().inventory.into_iter().filter(|entry| target.prune && !kept.contains(&entry.identity()));
        for entry in objects.prune(stale.collect()).await? {
            run.print(format!("{entry} deleted\n"));
        }
        let inventory: BTreeSet<InventoryEntry> = wanted.into_iter().map(|placed| placed.entry).collect();
        run.lease.edit(|status| status.inventory = inventory.into_iter().collect());
        if target.wait { await_health(run, &objects, unhealthy).await } else { Ok(()) }
    }

    async fn remove(&self, consumer: &Consumer) -> Result<(), TargetError> {
        if !spec(consumer)?.prune || consumer.status.inventory.is_empty() {
            return Ok(());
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

/// Applies the objects, those of one kind side by side, and returns the ones that are not healthy yet.
async fn apply_stage(run: &Run, objects: &Objects<'_>, placed: &[Placed]) -> Result<Vec<InventoryEntry>, TargetError> {
    // An object enters the inventory before it is made, so that no crash can leave it untracked.
    let listed: BTreeSet<InventoryEntry> = run.lease.status().inventory.into_iter().collect();
    let mut unmade: BTreeSet<InventoryEntry> =
        placed.iter().map(|placed| placed.entry.clone()).filter(|entry| !listed.contains(entry)).collect();
    if !unmade.is_empty() {
        run.lease.edit(|status| status.inventory = listed.union(&unmade).cloned().collect());
        run.lease.write_status(AfterWrite::Renew).await?;
    }
    let mut unhealthy = Vec::new();
    for same_kind in placed.chunk_by(|a, b| a.entry.kind == b.entry.kind).collect::<Vec<_>>() {
        let applies: Vec<_> = same_kind.iter().map(|placed| objects.apply(placed)).collect();
        let results: Vec<_> = stream::iter(applies).buffered(CONCURRENT_REQUESTS).collect().await;
        let mut first_error = None;
        for (Placed { entry, .. }, result) in same_kind.iter().zip(results) {
            if !result.as_ref().is_err_and(|error| matches!(error.code, Some(400..500))) {
                unmade.remove(entry);
            }
            match result {
                Ok(Some((change, live))) => {
                    change.inspect(|change| run.print(format!("{entry} {change}\n")));
                    unhealthy.extend((health::of(&live) != Health::Current).then(|| entry.clone()));
                }
                Ok(None) => {}
                Err(error) => drop(first_error.get_or_insert(format!("{entry}: {error}"))),
            }
        }
        if let Some(error) = first_error {
            // Pruning what was refused would be refused too, for ever.
            run.lease.edit(|status| status.inventory.retain(|entry| !unmade.contains(entry)));
            // The last line of output goes into the message, and must be about the failure.
            run.print(format!("{error}\n"));
            return Err(error.into());
        }
    }
    Ok(unhealthy)
}

async fn await_health(run: &Run, objects: &Objects<'_>, mut unhealthy: Vec<InventoryEntry>) -> Result<(), TargetError> {
    let (mut pause, mut last_said) = (Duration::from_millis(50), String::new());
    while !unhealthy.is_empty() {
        run.start_waiting();
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(2));
        let reads: Vec<_> = unhealthy.iter().map(|entry| objects.get(entry)).collect();
        let found: Vec<_> = stream::iter(reads).buffered(CONCURRENT_REQUESTS).collect().await;
        let mut waiting = Vec::new();
        for (entry, live) in unhealthy.into_iter().zip(found) {
            match live.map(|live| live.as_ref().map(health::of)) {
                Ok(Some(Health::Current)) => {}
                Ok(Some(Health::Failed(why))) => return Err(format!("{entry} has failed: {why}").into()),
                Ok(Some(Health::InProgress(why))) => waiting.push((entry, why)),
                Ok(None) => waiting.push((entry, "it is gone".into())),
                Err(error) => waiting.push((entry, error.message)),
            }
        }
        if let Some(said) = waiting
            .first()
            .map(|(entry, why)| format!("waiting for {entry}: {why}\n"))
            .filter(|said| *said != last_said)
        {
            run.print(&said);
            last_said = said;
        }
        unhealthy = waiting.into_iter().map(|(entry, _)| entry).collect();
    }
    Ok(())
}
