//! The `flux` source of an include.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Key, Metadata};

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
