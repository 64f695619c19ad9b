//! Flux's sources: how an include names one, and what its readers need to know of it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    ArtifactOwner,
    report::{FluxCondition, find},
};
use crate::model::{ConditionStatus, Key, Kind, Metadata, Timestamp, group_of};

/// A Flux source in the Bundle's namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FluxRef {
    /// The source's kind.
    pub kind: FluxKind,
    /// The source's name.
    pub name: String,
}

/// The kinds of Flux source that have an archive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum FluxKind {
    GitRepository,
    #[serde(rename = "OCIRepository")]
    OciRepository,
    Bucket,
    HelmChart,
    ExternalArtifact,
}

impl FluxKind {
    pub(crate) const ALL: [Self; 5] =
        [Self::GitRepository, Self::OciRepository, Self::Bucket, Self::HelmChart, Self::ExternalArtifact];

    /// The kind and the plural.
    pub(crate) fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::GitRepository => ("GitRepository", "gitrepositories"),
            Self::OciRepository => ("OCIRepository", "ocirepositories"),
            Self::Bucket => ("Bucket", "buckets"),
            Self::HelmChart => ("HelmChart", "helmcharts"),
            Self::ExternalArtifact => ("ExternalArtifact", "externalartifacts"),
        }
    }
}

/// Names one Flux source in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FluxId {
    pub kind: FluxKind,
    pub key: Key,
}

impl FluxRef {
    pub(crate) fn resolve(&self, from: &Metadata) -> FluxId {
        FluxId { kind: self.kind, key: Key::new(&from.namespace, &self.name) }
    }
}

impl fmt::Display for FluxId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.names().0, self.key)
    }
}

impl FluxId {
    /// `kind/namespace/name`, as statuses name an object.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.kind.names().0.to_lowercase(), self.key)
    }
}

/// One source, as the cluster has it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SourceFacts {
    pub uid: String,
    pub version: u128,
    pub generation: i64,
    pub artifact: Option<SourceArtifact>,
    /// Its controller has seen its spec and has not given up. helm-controller reads no other.
    pub is_settled: bool,
    /// For an ExternalArtifact: who publishes it.
    pub owner: Option<ArtifactOwner>,
    /// The UID in its owner reference to that Bundle or Consumer.
    pub owner_uid: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SourceArtifact {
    pub revision: String,
    pub digest: String,
    pub url: String,
    pub last_update_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SourceStatus {
    observed_generation: i64,
    conditions: Vec<FluxCondition>,
    artifact: Option<SourceArtifact>,
}

impl SourceFacts {
    pub fn parse(kind: FluxKind, object: &Value) -> Self {
        let (metadata, is_external) = (&object["metadata"], kind == FluxKind::ExternalArtifact);
        let status = SourceStatus::deserialize(&object["status"]).unwrap_or_default();
        let generation = metadata["generation"].as_i64().unwrap_or_default();
        let is_stalled = find(&status.conditions, "Stalled").is_some_and(|it| it.status == ConditionStatus::True);
        let reference = owner_references(object).iter().find(|owner| names_publisher(owner, object));
        Self {
            uid: text(&metadata["uid"]).to_owned(),
            version: text(&metadata["resourceVersion"]).parse().unwrap_or_default(),
            generation,
            artifact: status.artifact,
            is_settled: is_external || (status.observed_generation == generation && !is_stalled),
            owner: is_external.then(|| ArtifactOwner::of(object)),
            owner_uid: reference.map_or("", |reference| text(&reference["uid"])).to_owned(),
        }
    }

    /// The Consumer for which Sheaf publishes it.
    pub fn consumer(&self) -> Option<&str> {
        match &self.owner {
            Some(ArtifactOwner::Consumer(name)) => Some(name),
            _ => None,
        }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn owner_references(object: &Value) -> &[Value] {
    object["metadata"]["ownerReferences"].as_array().map_or(&[], Vec::as_slice)
}

/// Whether a reference is to the Bundle or Consumer that an ExternalArtifact's `sourceRef` names.
fn names_publisher(reference: &Value, object: &Value) -> bool {
    let named = &object["spec"]["sourceRef"];
    group_of(text(&reference["apiVersion"])) == Kind::Consumer.group()
        && (&reference["kind"], &reference["name"]) == (&named["kind"], &named["name"])
}

impl ArtifactOwner {
    /// An ExternalArtifact goes by name: it is also the object's if it was made for an earlier one of that name.
    pub fn of(object: &Value) -> Self {
        let (named, owners) = (&object["spec"]["sourceRef"], owner_references(object));
        let is_owned_by_other = !owners.is_empty() && !owners.iter().any(|owner| names_publisher(owner, object));
        match text(&named["kind"]) {
            _ if is_owned_by_other || !names_publisher(named, object) => Self::Other,
            "Bundle" if named["name"] == object["metadata"]["name"] => Self::Bundle,
            "Consumer" => Self::Consumer(text(&named["name"]).to_owned()),
            _ => Self::Other,
        }
    }
}
