//! Tells the server what a Consumer wants in the cluster, so that no other Consumer prunes it.

use std::{collections::BTreeSet, time::Duration};

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::{
    Kubernetes, Run,
    objects::{Objects, is_marked, manifest},
    substitute::Values,
};
use crate::{
    agent::lease::Lease,
    kubernetes::cluster::{Route, text},
    model::{
        InventoryEntry, Key, Kind,
        footprint::{Footprint, ObjectNames},
    },
};

/// What the render names, unless a name cannot be substituted.
pub fn names(run: &Run, rendered: &[Value]) -> Option<ObjectNames> {
    let (consumer, mut values) =
        (run.consumer().metadata.key(), Values::new(run.values(), &run.lease.claim.secret_keys));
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
    /// The UID of kube-system, which no two clusters share.
    pub(super) async fn cluster_id(&self) -> Option<String> {
        // Rendering does not need the cluster, and must not wait long for one that is away.
        const PATIENCE: Duration = Duration::from_secs(2);
        let read = async || {
            let path = Route::new("v1", "Namespace", "namespaces").object(&Key::new("", "kube-system"));
            let namespace = self.discovery().await.map_err(drop)?.cluster.get(&path).await.map_err(drop)?;
            namespace.map(|namespace| text(&namespace, "/metadata/uid").to_owned()).ok_or(())
        };
        timeout(PATIENCE, self.cluster_id.get_or_try_init(read)).await.ok()?.ok().cloned()
    }

    /// `objects` is `None` if the render has failed.
    pub async fn report_footprint(&self, lease: &Lease, objects: Option<ObjectNames>) {
        let has_failed = objects.is_none();
        lease.report_footprint(Footprint { objects, has_failed, ..self.footprint(lease).await });
    }

    pub(super) async fn report_owners(&self, lease: &Lease, owners: &BTreeSet<String>) {
        lease.report_footprint(Footprint { owners: Some(owners.clone()), ..self.footprint(lease).await });
    }

    async fn footprint(&self, lease: &Lease) -> Footprint {
        let stamp = lease.claim.stamp.clone().unwrap_or_default();
        Footprint { stamp, cluster: self.cluster_id().await, ..Footprint::default() }
    }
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
