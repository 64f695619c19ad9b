//! Tells the server what a Consumer wants in the cluster, so that no other Consumer prunes it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    Kubernetes, Run, TargetError,
    apply::Applied,
    objects::{Objects, is_marked, manifest},
    render::Render,
    substitute::Values,
};
use crate::{
    agent::{lease::Lease, policy},
    model::{
        AfterWrite, Claim, InventoryEntry, Key, Kind,
        footprint::{Footprint, ObjectNames},
    },
    support::hash::Digest,
};

/// What the render names, unless a name cannot be substituted.
pub fn names(claim: &Claim, rendered: &[Value]) -> Option<ObjectNames> {
    let (consumer, mut values) = (claim.consumer.metadata.key(), Values::new(&claim.values, &claim.secret_keys));
    let entry = |object: &Value| {
        if is_marked(object, "substitute", "disabled") {
            return Some(manifest::entry(object, &consumer));
        }
        let metadata = json!({"name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"]});
        let identity = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata});
        Some(manifest::entry(&values.substitute(&identity).ok()?, &consumer))
    };
    Some(rendered.iter().map(entry).collect::<Option<Vec<_>>>()?.iter().collect())
}

impl Kubernetes {
    pub(super) async fn cluster_id(&self) -> Option<String> {
        // Rendering does not need the cluster, and must not wait long for one that is away.
        const PATIENCE: Duration = Duration::from_secs(2);
        timeout(PATIENCE, async { self.cluster_id.get(&self.discovery().await.ok()?.cluster).await }).await.ok()?
    }

    pub async fn report_failed_render(&self, lease: &Lease) {
        lease.report_footprint(Footprint { has_failed: true, ..self.footprint(lease).await });
    }

    pub(super) async fn report_render(&self, lease: &Lease, render: &Render) {
        let (children, has_failed) = (render.children.clone(), render.names.is_none());
        lease.report_footprint(Footprint {
            objects: render.names.clone(),
            has_failed,
            children,
            ..self.footprint(lease).await
        });
    }

    /// Other Consumers may be waiting to hear of it, so it is sent before this run prunes or waits.
    pub(super) async fn report_applied(
        &self,
        lease: &Lease,
        render: &Render,
        applied: &Applied,
    ) -> Result<(), TargetError> {
        let (children, owners) = (render.children.clone(), Some(applied.owners.clone()));
        let status = lease.status();
        let has_news = !policy::is_routine(&status) || lease.claim.lacks_footprint || !applied.changed.is_empty();
        let is_urgent = status.inventory.len() > applied.entries.len()
            || (has_news && (children.is_some() || !applied.owners.is_empty()));
        lease.report_footprint(Footprint {
            owners,
            applied_children: children.clone(),
            children,
            ..self.footprint(lease).await
        });
        if is_urgent {
            lease.write_lease(AfterWrite::Renew).await?;
        }
        Ok(())
    }

    async fn footprint(&self, lease: &Lease) -> Footprint {
        let stamp = lease.claim.stamp.clone().unwrap_or_default();
        Footprint { stamp, cluster: self.cluster_id().await, ..Footprint::default() }
    }
}

/// Stands for the Consumers and Bundles in the render, with the values that are substituted in them.
pub fn children(claim: &Claim, rendered: &[Value]) -> Option<String> {
    let own_kinds = rendered.iter().filter(|object| object["apiVersion"] == Kind::Consumer.api_version());
    let manifests: Vec<String> = own_kinds.map(Value::to_string).collect();
    (!manifests.is_empty()).then(|| Digest::of_parts(manifests.iter().chain(&claim.settings)).short())
}

/// Gives the server a moment to learn of the Consumers and Bundles that were applied. Objects may be moving to them.
pub async fn await_new_consumers(run: &Run, objects: &Objects<'_>, changed: &[InventoryEntry]) {
    const PATIENCE: Duration = Duration::from_secs(5);
    let is_own = |entry: &InventoryEntry| {
        entry.kind == "Consumer" && Key::new(&entry.namespace, &entry.name) == objects.consumer
    };
    let is_unseen = |live: Value| live["status"]["observedGeneration"] != live["metadata"]["generation"];
    let all_seen = async {
        for entry in changed.iter().filter(|entry| entry.api_version == Kind::Consumer.api_version() && !is_own(entry))
        {
            while objects.get(entry).await.is_ok_and(|live| live.is_some_and(is_unseen)) {
                run.start_waiting();
                sleep(Duration::from_millis(50)).await;
            }
        }
    };
    let _ = timeout(PATIENCE.min(run.consumer().spec.timeout.get() / 4), all_seen).await;
}
