//! The ExternalArtifact through which stock Flux reads a Bundle.

use serde_json::{Value, json};

use super::export::version_of;
use crate::{
    cluster::client::{Cluster, Error, Route, set, set_status, text},
    model::{Bundle, ConditionStatus, FluxKind, Kind, REQUESTED_AT, Reason},
    support::hash::Digest,
};

/// What the bridge must know of one, whoever owns it.
#[derive(Clone)]
pub struct ExternalArtifact {
    pub uid: String,
    pub version: u128,
    generation: i64,
    pub is_ours: bool,
    pub requested_at: Option<String>,
    metadata: Digest,
    status: Digest,
}

/// Whether it was made for the Bundle of its name: this one, or one that was deleted before it.
pub fn is_ours(object: &Value) -> bool {
    let is_bundle = |reference: &Value| {
        reference["kind"] == "Bundle"
            && text(reference, "/apiVersion").starts_with("sheaf.dev/")
            && reference["name"] == object["metadata"]["name"]
    };
    let mut owners = object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    is_bundle(&object["spec"]["sourceRef"]) && owners.all(is_bundle)
}

fn metadata_digest(labels: &Value, owners: &Value) -> Digest {
    let labels = if labels.is_null() { &json!({}) } else { labels };
    Digest::of_parts([labels.to_string(), owners.to_string()])
}

impl ExternalArtifact {
    pub fn of(object: &Value) -> Self {
        let metadata = &object["metadata"];
        Self {
            uid: text(metadata, "/uid").to_owned(),
            version: version_of(object),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            is_ours: is_ours(object),
            requested_at: metadata["annotations"][REQUESTED_AT].as_str().map(str::to_owned),
            metadata: metadata_digest(&metadata["labels"], &metadata["ownerReferences"]),
            status: Digest::of(object["status"].to_string()),
        }
    }
}

/// Creates or corrects the Bundle's ExternalArtifact. Returns it if anything was written.
pub async fn publish(
    cluster: &Cluster,
    bundle: &Bundle,
    existing: Option<ExternalArtifact>,
) -> Result<Option<ExternalArtifact>, Error> {
    // The garbage collector is at work, and must not be undone.
    if bundle.metadata.deletion_timestamp.is_some() {
        return Ok(None);
    }
    let (route, key, api_version) =
        (Route::from(FluxKind::ExternalArtifact), bundle.metadata.key(), Kind::Bundle.api_version());
    let labels = json!(bundle.metadata.labels);
    let owners = json!([{"apiVersion": api_version, "kind": "Bundle", "name": key.name, "uid": bundle.metadata.uid, "controller": true}]);
    let mut written = match &existing {
        Some(existing) if existing.metadata == metadata_digest(&labels, &owners) => None,
        Some(existing) => {
            let operations = [set("/metadata/labels", labels), set("/metadata/ownerReferences", owners)];
            Some(cluster.patch(&route.object(&key), &existing.uid, operations).await?)
        }
        None => {
            let object = json!({
                "apiVersion": route.api_version,
                "kind": route.kind,
                "metadata": {"name": key.name, "namespace": key.namespace, "labels": labels, "ownerReferences": owners},
                "spec": {"sourceRef": {"apiVersion": api_version, "kind": "Bundle", "name": key.name, "namespace": key.namespace}},
            });
            Some(cluster.create(&route.collection(&key.namespace), &object).await?)
        }
    }
    .as_ref()
    .map(ExternalArtifact::of);
    let Some(present) = written.clone().or(existing) else { return Ok(None) };
    let status = status(bundle, present.generation);
    if present.status != Digest::of(status.to_string()) {
        let path = format!("{}/status", route.object(&key));
        written =
            Some(ExternalArtifact::of(&cluster.patch(&path, &present.uid, set_status(status, present.version)).await?));
    }
    Ok(written)
}

fn status(bundle: &Bundle, generation: i64) -> Value {
    let mut status = json!({});
    if let Some(artifact) = &bundle.status.artifact {
        status["artifact"] = json!(artifact);
    }
    if let Some(ready) = bundle.status.conditions.ready() {
        // These are the reasons that Flux defines for the kind.
        let reason = match (ready.status, &ready.reason) {
            (ConditionStatus::False, reason) if *reason == Reason::STORAGE_FAILED => "StorageOperationFailed",
            (ConditionStatus::False, reason) if reason.as_str().contains("Verification") => "VerificationFailed",
            (ConditionStatus::False, _) => "FetchFailed",
            (_, reason) => reason.as_str(),
        };
        status["conditions"] = json!([ready]);
        status["conditions"][0]["reason"] = reason.into();
        status["conditions"][0]["observedGeneration"] = generation.into();
    }
    status
}
