//! Holds on the cluster's objects.
//!
//! An apply removes only fields that its manager has. So a hold that no manager has stays through
//! every apply, and a manifest that comes to set the field has it alone, and can remove it again.

use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};

use crate::{
    cluster::{Address, Cluster, Error, FIELD_MANAGER, json::text},
    model::{Hold, Object, manifest::LAST_APPLIED},
    store::{Snapshot, Store},
};

const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(30);
/// The managers of edits by hand. Flux and the `kubernetes` target take over kubectl's fields, and remove them.
const OPERATORS: [&str; 3] = [FIELD_MANAGER, "kubectl-patch", "kubectl-edit"];
const HOLD_FIELDS: [&str; 2] = ["f:pin", "f:suspend"];

/// Patches the spec, and waits until the store has the change.
pub async fn set_hold(cluster: &Cluster, store: &Store, stored: &Object, hold: &Hold) -> anyhow::Result<()> {
    let (id, uid) = (stored.id(), &stored.metadata().uid);
    let spec = if hold.is_on() { json!(hold) } else { json!({hold.field(): null}) };
    let patch = json!({"metadata": {"uid": uid}, "spec": spec});
    let patched = cluster.merge(&Address::new(id.kind, id.key.clone()), &patch).await.map_err(|error| {
        let advice = if matches!(error, Error::Forbidden(_)) {
            "; is the RBAC from this release's deploy/ installed?"
        } else {
            ""
        };
        anyhow::anyhow!("the server cannot patch {id}: {error}{advice}")
    })?;
    let generation = patched["metadata"]["generation"].as_i64().unwrap_or_default();
    let has_arrived = |snapshot: &std::sync::Arc<Snapshot>| {
        let metadata = snapshot.catalog.get(&id).map(Object::metadata);
        metadata.is_none_or(|metadata| metadata.uid != *uid || metadata.generation >= generation)
    };
    let mut snapshots = store.watch();
    let arrived = tokio::time::timeout(ARRIVAL_TIMEOUT, async { snapshots.wait_for(has_arrived).await.map(drop) });
    Ok(arrived.await.context("the cluster has the change, but this server has not seen it yet")??)
}

fn managers(object: &Value) -> impl Iterator<Item = &Value> {
    object["metadata"]["managedFields"].as_array().into_iter().flatten()
}

/// Whether the next apply that leaves out the field of `hold` would remove it.
pub fn is_set_by_manifest(object: &Value, hold: &Hold) -> bool {
    let field = format!("f:{}", hold.field());
    let mut appliers = managers(object).filter(|entry| entry["operation"] == "Apply");
    // A client-side apply goes by its own copy of the manifest, and not by who has the field.
    let last_applied = object["metadata"]["annotations"][LAST_APPLIED].as_str();
    let last_applied = last_applied.and_then(|text| serde_json::from_str::<Value>(text).ok());
    appliers.any(|entry| entry["fieldsV1"]["f:spec"].get(&field).is_some())
        || last_applied.is_some_and(|manifest| manifest["spec"].get(hold.field()).is_some())
}

/// The object's `managedFields` without the holds that operators have set, if it has any.
pub fn managers_without_holds(object: &Value) -> Option<Vec<Value>> {
    let has_hold = |entry: &Value| {
        entry["operation"] == "Update"
            && OPERATORS.contains(&text(entry, "/manager"))
            && HOLD_FIELDS.iter().any(|field| entry["fieldsV1"]["f:spec"].get(field).is_some())
    };
    let without_holds = |entry: &Value| {
        let mut entry = entry.clone();
        if has_hold(&entry) {
            let fields = entry["fieldsV1"].as_object_mut()?;
            let spec = fields.get_mut("f:spec")?.as_object_mut()?;
            spec.retain(|field, _| !HOLD_FIELDS.contains(&field.as_str()));
            // An empty set would stand for the spec itself.
            if spec.is_empty() {
                fields.remove("f:spec");
            }
            if fields.is_empty() {
                return None;
            }
        }
        Some(entry)
    };
    managers(object).any(has_hold).then(|| managers(object).filter_map(without_holds).collect())
}
