use std::{collections::BTreeMap, fmt};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::is_default;

/// The annotation whose change asks for a run. Flux's tools set the same one.
pub(crate) const REQUESTED_AT: &str = "reconcile.fluxcd.io/requestedAt";
/// The artifact metadata from which Flux takes the commit for commit statuses.
pub(crate) const ORIGIN_REVISION: &str = "org.opencontainers.image.revision";

/// Names one object of a kind. Displays as `namespace/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    /// The object's namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
}

impl Key {
    /// The key of `name` in `namespace`.
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Another name in the same namespace.
    pub(crate) fn sibling(&self, name: &str) -> Self {
        Self::new(&self.namespace, name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// An object's identity, in the form that Kubernetes uses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Metadata {
    /// Lower-case letters, digits, `-` and `.`; unique among its kind in the namespace.
    pub name: String,
    /// Defaults to `default`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    /// Free-form labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// Free-form annotations.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
    /// Set by the server: tells this object from an earlier one of the same name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub uid: String,
    /// Set by the server: counts the changes to the spec or data.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generation: i64,
    /// Set by the server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_timestamp: Option<Timestamp>,
    /// Set by the server while a deletion waits for clean-up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_timestamp: Option<Timestamp>,
    // What else `kubectl get -o yaml` prints is known, so that it is no error, and dropped.
    #[serde(default, skip_serializing)]
    resource_version: Dropped,
    #[serde(default, skip_serializing)]
    managed_fields: Dropped,
    #[serde(default, skip_serializing)]
    finalizers: Dropped,
    #[serde(default, skip_serializing)]
    owner_references: Dropped,
    #[serde(default, skip_serializing)]
    self_link: Dropped,
    #[serde(default, skip_serializing)]
    generate_name: Dropped,
    #[serde(default, skip_serializing)]
    deletion_grace_period_seconds: Dropped,
}

impl Metadata {
    /// The object's namespace and name.
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }

    pub(crate) fn named(key: &Key) -> Self {
        Self { namespace: key.namespace.clone(), name: key.name.clone(), ..Self::default() }
    }

    pub(crate) fn requested_at(&self) -> Option<&String> {
        self.annotations.get(REQUESTED_AT)
    }
}

/// Accepted and not kept.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(with = "serde_json::Value", inline)]
struct Dropped;

impl<'de> Deserialize<'de> for Dropped {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(deserializer).map(|_| Self)
    }
}

/// Names an object in the same namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct LocalRef {
    /// The object's name.
    pub name: String,
}

/// Names an object, perhaps in another namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ObjectRef {
    /// The object's name.
    pub name: String,
    /// Defaults to the referring object's namespace. Any other must list that one in `shareWith`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

impl ObjectRef {
    pub(crate) fn resolve(&self, from: &Metadata) -> Key {
        Key::new(self.namespace.as_ref().unwrap_or(&from.namespace), &self.name)
    }
}

/// Whether an object in `owner` that is shared with `share_with` may be named from `namespace`.
pub(super) fn is_shared(owner: &Metadata, share_with: &[String], namespace: &str) -> bool {
    owner.namespace == namespace || share_with.iter().any(|entry| entry == "*" || entry == namespace)
}
