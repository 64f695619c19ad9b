//! The stored summary of a Kustomization or a HelmRelease. A routine run of Flux leaves it as it is.

use std::ops::{Deref, DerefMut};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FluxId, FluxKind, FluxTargetKind};
use crate::model::{
    Behaviour, Condition, Conditions, Id, Key, Kind, Metadata, Object, Summary, Timestamp, is_default, meta::is_shared,
};

/// What Sheaf has seen of one of Flux's Kustomizations or HelmReleases. It can only be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FluxObject {
    /// That of Flux's object.
    pub api_version: String,
    /// `Kustomization` or `HelmRelease`.
    pub kind: FluxTargetKind,
    /// Its identity, without labels and annotations.
    pub metadata: Metadata,
    /// What it names.
    pub spec: FluxSpec,
    /// How it fares.
    pub status: FluxStatus,
}

/// The part of a Flux object's spec that decides when it can run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct FluxSpec {
    /// Its `sourceRef`, its `chartRef`, or the HelmChart that Flux makes from its `chart`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<FluxSourceRef>,
    /// The objects of its own kind that must be Ready first.
    #[serde(skip_serializing_if = "is_default")]
    pub depends_on: Vec<FluxDependency>,
    /// The Kustomizations and HelmReleases that it applies, or whose health it checks.
    #[serde(skip_serializing_if = "is_default")]
    pub applies: Vec<FluxChild>,
    /// Flux does not run it.
    #[serde(skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// From the annotation `sheaf.dev/share-with`: the other namespaces whose Consumers may depend on it.
    #[serde(skip_serializing_if = "is_default")]
    pub share_with: Vec<String>,
    /// The setting by which a HelmRelease retries or undoes a failure by itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_retries: Option<String>,
}

/// A Flux source in any namespace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct FluxSourceRef {
    /// The source's kind.
    pub kind: FluxKind,
    /// The source's namespace.
    pub namespace: String,
    /// The source's name.
    pub name: String,
}

/// An entry of a Flux object's `dependsOn`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FluxDependency {
    /// The dependency's namespace.
    pub namespace: String,
    /// The dependency's name.
    pub name: String,
    /// Flux judges it by an expression, which Sheaf does not evaluate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_ready_expr: bool,
}

/// A Flux object that a Kustomization applies or checks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FluxChild {
    /// Its kind.
    pub kind: FluxTargetKind,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The Kustomization is not Ready before this is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_awaited: bool,
}

/// How a Flux object fares with its present input: its generation and its source's revision.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct FluxStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// In one word.
    pub state: FluxState,
    /// Ready and Stalled, as Sheaf reads them. Ready is true only for the present input.
    pub conditions: Conditions,
    /// While it is `Waiting`: the object, as `kind/namespace/name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<String>,
    /// The `dependsOn` cycle that it is on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cycle: Option<String>,
    /// The revision that its source has now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_revision: Option<String>,
    /// The source's revision at its last success, if Sheaf knows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_revision: Option<String>,
    /// Who publishes its source, if that is an ExternalArtifact that exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) source_owner: Option<ArtifactOwner>,
    /// When that was given its revision, if it is a Consumer's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) published_at: Option<Timestamp>,
    /// A hash of the identities and versions of the ConfigMaps and Secrets that it takes values from.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) values: String,
    /// Its last success was of its present input, and no other has been attempted since.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_unchanged: bool,
    /// Its failure is known to be of its present input.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_attempted: bool,
    /// It has been Ready at some time.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) has_been_ready: bool,
    /// The last `reconcile.fluxcd.io/requestedAt` whose run has ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_reconcile_at: Option<String>,
    /// The number of a HelmRelease's newest release.
    #[serde(skip_serializing_if = "is_default")]
    pub release: i64,
}

/// `Pending`: Flux has yet to take up its input. `Waiting`: it lacks a dependency, a source, a ConfigMap or a Secret.
/// `Unblocked`: Flux last said so too, but Sheaf finds nothing missing. `Unreadable`: Sheaf may not read it, or its source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum FluxState {
    Applied,
    #[default]
    Pending,
    Running,
    Waiting,
    Unblocked,
    Failed,
    OnCycle,
    Suspended,
    Unreadable,
}

/// Who publishes an ExternalArtifact: the Bundle of its name, a Consumer of its namespace, or someone else.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum ArtifactOwner {
    Bundle,
    Consumer(String),
    Other,
}

impl FluxSourceRef {
    pub(crate) fn id(&self) -> FluxId {
        FluxId { kind: self.kind, key: Key::new(&self.namespace, &self.name) }
    }
}

impl FluxDependency {
    /// `kind` is that of the object whose entry this is.
    pub(crate) fn id(&self, kind: Kind) -> Id {
        Id::new(kind, Key::new(&self.namespace, &self.name))
    }
}

impl FluxChild {
    pub(crate) fn id(&self) -> Id {
        Id::new(self.kind.into(), Key::new(&self.namespace, &self.name))
    }
}

impl FluxObject {
    pub(crate) fn id(&self) -> Id {
        Id::new(self.kind.into(), self.metadata.key())
    }

    pub(crate) fn dependencies(&self) -> impl Iterator<Item = Id> {
        self.spec.depends_on.iter().map(|entry| entry.id(self.kind.into()))
    }

    /// The Bundle whose ExternalArtifact it reads.
    pub(crate) fn bundle(&self) -> Option<Key> {
        let source = self.spec.source.as_ref().filter(|_| self.status.source_owner == Some(ArtifactOwner::Bundle));
        source.map(|source| source.id().key)
    }

    pub(crate) fn is_shared_with(&self, namespace: &str) -> bool {
        is_shared(&self.metadata, &self.spec.share_with, namespace)
    }

    /// The reason and the message of its Ready condition.
    pub(crate) fn ready(&self) -> Option<&Condition> {
        self.status.conditions.ready()
    }

    pub(crate) fn message(&self) -> &str {
        self.ready().map_or("", |ready| &ready.message)
    }
}

impl From<FluxObject> for Object {
    fn from(object: FluxObject) -> Self {
        match object.kind {
            FluxTargetKind::Kustomization => Kustomization(object).into(),
            FluxTargetKind::HelmRelease => HelmRelease(object).into(),
        }
    }
}

impl Object {
    pub fn as_flux(&self) -> Option<&FluxObject> {
        match self {
            Self::Kustomization(object) => Some(object),
            Self::HelmRelease(object) => Some(object),
            _ => None,
        }
    }
}

/// Each kind needs a type of its own.
macro_rules! flux_kind {
    ($kind:ident) => {
        #[doc = concat!("What Sheaf has seen of one of Flux's ", stringify!($kind), "s.")]
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        pub struct $kind(FluxObject);

        impl Deref for $kind {
            type Target = FluxObject;

            fn deref(&self) -> &FluxObject {
                &self.0
            }
        }

        impl DerefMut for $kind {
            fn deref_mut(&mut self) -> &mut FluxObject {
                &mut self.0
            }
        }

        impl Behaviour for $kind {
            fn has_same_spec(&self, other: &Self) -> bool {
                self.spec == other.spec
            }

            fn references(&self) -> Vec<Id> {
                let awaited = self.spec.applies.iter().filter(|child| child.is_awaited).map(FluxChild::id);
                // A Bundle of that name has, or would take, the ExternalArtifact.
                let is_free = self.status.source_owner.is_none();
                let source = self.spec.source.as_ref().filter(|it| is_free && it.kind == FluxKind::ExternalArtifact);
                let bundle = self.bundle().or(source.map(|it| it.id().key)).map(|key| Id::new(Kind::Bundle, key));
                self.dependencies().chain(awaited).chain(bundle).collect()
            }

            fn conditions(&self) -> Option<&Conditions> {
                Some(&self.status.conditions)
            }

            fn event_details(&self) -> Summary {
                Summary { last_applied_revision: self.status.last_applied_revision.clone(), ..Summary::default() }
            }
        }
    };
}

flux_kind!(Kustomization);
flux_kind!(HelmRelease);
