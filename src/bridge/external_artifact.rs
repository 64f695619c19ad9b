//! The ExternalArtifact through which stock Flux reads a Bundle. Pure.
//!
//! Sheaf's are its status, the Bundle's labels and the Bundle's owner reference. Whatever else it has is left alone.

use serde_json::{Map, Value, json};

use crate::{
    cluster::{
        ApiResource, FIELD_MANAGER,
        json::{list, text, version_of},
    },
    model::{Bundle, ConditionStatus, FluxKind, Kind, REQUESTED_AT, Reason, flux::ArtifactOwner, group_of},
    support::hash::Digest,
};

/// What the bridge must know of one, whoever owns it.
#[derive(Clone)]
pub struct ExternalArtifact {
    pub uid: String,
    pub version: u128,
    pub generation: i64,
    pub is_ours: bool,
    pub requested_at: Option<String>,
    pub labels: Box<[Label]>,
    /// Of the owner references that name the Bundle.
    pub own_owners: Digest,
    pub other_owners: Box<[Value]>,
    pub status: Digest,
}

#[derive(Clone)]
pub struct Label {
    key: Box<str>,
    value: Box<str>,
    is_set_by_sheaf: bool,
}

fn names_its_bundle(reference: &Value, object: &Value) -> bool {
    reference["kind"] == "Bundle"
        && group_of(text(reference, "/apiVersion")) == Kind::Bundle.group()
        && reference["name"] == object["metadata"]["name"]
}

fn owner(bundle: &Bundle) -> Value {
    let (api_version, metadata) = (Kind::Bundle.api_version(), &bundle.metadata);
    json!({"apiVersion": api_version, "kind": "Bundle", "name": metadata.name, "uid": metadata.uid, "controller": true})
}

/// A new one, without its status.
pub fn manifest(bundle: &Bundle) -> Value {
    let (resource, metadata) = (ApiResource::from(FluxKind::ExternalArtifact), &bundle.metadata);
    let (name, namespace) = (&metadata.name, &metadata.namespace);
    json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": name, "namespace": namespace, "labels": metadata.labels, "ownerReferences": [owner(bundle)]},
        "spec": {"sourceRef": {"apiVersion": Kind::Bundle.api_version(), "kind": "Bundle", "name": name, "namespace": namespace}},
    })
}

impl ExternalArtifact {
    pub fn of(object: &Value) -> Self {
        let (metadata, is_ours) = (&object["metadata"], ArtifactOwner::of(object) == ArtifactOwner::Bundle);
        // A label that admission adds has no manager.
        let label = |(key, value): (&String, &Value)| Label {
            key: key.as_str().into(),
            value: value.as_str().unwrap_or_default().into(),
            is_set_by_sheaf: list(&metadata["managedFields"]).any(|entry| {
                entry["manager"] == FIELD_MANAGER
                    && !entry["fieldsV1"]["f:metadata"]["f:labels"][format!("f:{key}")].is_null()
            }),
        };
        let (own_owners, other_owners): (Vec<&Value>, Vec<&Value>) =
            list(&metadata["ownerReferences"]).filter(|_| is_ours).partition(|owner| names_its_bundle(owner, object));
        Self {
            uid: text(metadata, "/uid").to_owned(),
            version: version_of(object),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            is_ours,
            requested_at: metadata["annotations"][REQUESTED_AT].as_str().map(str::to_owned),
            labels: metadata["labels"].as_object().filter(|_| is_ours).into_iter().flatten().map(label).collect(),
            own_owners: Digest::of_parts(own_owners.iter().map(|owner| text(owner, "/uid"))),
            other_owners: other_owners.into_iter().cloned().collect(),
            status: Digest::of(object["status"].to_string()),
        }
    }

    /// The merge patch of `metadata` that gives it the Bundle's labels and owner, if it needs one.
    pub fn metadata_patch(&self, bundle: &Bundle) -> Option<Value> {
        let wanted = &bundle.metadata.labels;
        let has = |key: &str, value: &str| self.labels.iter().any(|label| (&*label.key, &*label.value) == (key, value));
        let lacking =
            wanted.iter().filter(|(key, value)| !has(key, value)).map(|(key, value)| (key.clone(), json!(value)));
        let dropped = self.labels.iter().filter(|label| label.is_set_by_sheaf && !wanted.contains_key(&*label.key));
        let labels: Map<_, _> = lacking.chain(dropped.map(|label| (label.key.to_string(), Value::Null))).collect();
        let mut patch = Map::new();
        if !labels.is_empty() {
            patch.insert("labels".into(), labels.into());
        }
        if self.own_owners != Digest::of_parts([&bundle.metadata.uid]) {
            patch.insert("ownerReferences".into(), self.other_owners.iter().cloned().chain([owner(bundle)]).collect());
        }
        (!patch.is_empty()).then(|| patch.into())
    }

    /// The status that it should have, unless it has it.
    pub fn new_status(&self, bundle: &Bundle) -> Option<Value> {
        Some(status(bundle, self.generation)).filter(|status| Digest::of(status.to_string()) != self.status)
    }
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
            (ConditionStatus::False, reason) if *reason == Reason::VERIFICATION_FAILED => "VerificationFailed",
            (ConditionStatus::False, _) => "FetchFailed",
            (_, reason) => reason.as_str(),
        };
        status["conditions"] = json!([ready]);
        status["conditions"][0]["reason"] = reason.into();
        status["conditions"][0]["observedGeneration"] = generation.into();
    }
    status
}
