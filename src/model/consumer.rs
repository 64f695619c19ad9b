use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    ApprovalMode, Behaviour, Conditions, ConsumerStatus, Duration, Hold, Id, Key, Kind, Metadata, ObjectRef, Summary,
    TargetSpec, Window, is_default, meta::is_shared, validate,
};

/// Applies a Bundle's artifact to a target, after the Consumers that it depends on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Consumer {
    /// `sheaf.dev/v1`.
    pub api_version: String,
    /// `Consumer`.
    pub kind: String,
    /// The Consumer's identity.
    pub metadata: Metadata,
    /// What to apply, and where.
    pub spec: ConsumerSpec,
    /// What was applied. Set by the agent and the server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: ConsumerStatus,
}

impl Behaviour for Consumer {
    fn has_same_spec(&self, other: &Self) -> bool {
        self.spec == other.spec
    }

    fn validate(&self) -> validate::Checked {
        validate::consumer_spec(&self.spec).and_then(|()| validate::consumer_spelling(&self.spec))
    }

    fn references(&self) -> Vec<Id> {
        (self.bundle().into_iter().map(|key| Id::new(Kind::Bundle, key)))
            .chain(self.value_sources().map(|(id, _)| id))
            .chain(self.dependencies().map(|(id, _)| id))
            .chain(self.flux_target().map(|(id, _)| id))
            .collect()
    }

    fn conditions(&self) -> Option<&Conditions> {
        Some(&self.status.conditions)
    }

    fn take_status_of(&mut self, other: &Self) {
        self.status = other.status.clone();
    }

    fn holds(&self) -> Vec<Hold> {
        vec![Hold::Pin(self.spec.pin.clone()), Hold::Suspend(self.spec.suspend)]
    }

    fn set_hold(&mut self, hold: Hold) {
        match hold {
            Hold::Pin(revision) => self.spec.pin = revision,
            Hold::Suspend(is_on) => self.spec.suspend = is_on,
        }
    }

    fn event_details(&self) -> Summary {
        let last_applied_revision = self.status.last_applied_revision.clone();
        let next_revision = self.status.waiting_for.as_ref().and_then(|wait| wait.revision.clone());
        Summary { agent: Some(self.spec.agent.clone()), last_applied_revision, next_revision, ..Summary::default() }
    }
}

impl Consumer {
    /// The Bundle that it applies. Only a `flux` target can do without.
    pub(crate) fn bundle(&self) -> Option<Key> {
        self.spec.has_bundle().then(|| self.spec.bundle_ref.resolve(&self.metadata))
    }

    pub(crate) fn is_shared_with(&self, namespace: &str) -> bool {
        is_shared(&self.metadata, &self.spec.share_with, namespace)
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether what it applied stays when it is deleted. As in Flux, that of a suspended one does.
    pub(crate) fn orphans(&self) -> bool {
        self.spec.deletion_policy == DeletionPolicy::Orphan || self.spec.suspend
    }

    pub(crate) fn dependencies(&self) -> impl Iterator<Item = (Id, &Dependency)> {
        self.spec.depends_on.iter().map(|edge| {
            let namespace = edge.namespace.as_ref().unwrap_or(&self.metadata.namespace);
            let kind = match edge.kind {
                None | Some(DependencyKind::Consumer) => Kind::Consumer,
                Some(DependencyKind::Kustomization) => Kind::Kustomization,
                Some(DependencyKind::HelmRelease) => Kind::HelmRelease,
            };
            (Id::new(kind, Key::new(namespace, &edge.name)), edge)
        })
    }

    pub(crate) fn value_sources(&self) -> impl Iterator<Item = (Id, &ValuesFrom)> {
        self.spec.values_from.iter().map(|source| {
            let kind = match source.kind {
                ValuesKind::ConfigMap => Kind::ConfigMap,
                ValuesKind::Secret => Kind::Secret,
            };
            (Id::new(kind, Key::new(&self.metadata.namespace, &source.name)), source)
        })
    }

    /// Whether a reconcile request has not yet been seen by the agent.
    pub(crate) fn has_new_request(&self) -> bool {
        self.metadata.requested_at().is_some_and(|at| Some(at) != self.status.last_handled_reconcile_at.as_ref())
    }

    /// Whether it is Ready at its present generation, for the inputs that `stamp` stands for.
    pub(crate) fn is_ready_at(&self, stamp: Option<&String>) -> bool {
        self.status.is_ready_at(self.metadata.generation, stamp)
    }
}

/// What a Consumer applies, where and when.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConsumerSpec {
    /// The Bundle to apply. Only a `flux` target can do without.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bundle_ref: ObjectRef,
    /// The directory of the artifact to apply. Defaults to the root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: String,
    /// The name of the agent that runs this Consumer.
    #[serde(default = "default_agent")]
    pub agent: String,
    /// How often to run the target when nothing changes.
    #[serde(default = "seconds::<600>")]
    pub interval: Duration,
    /// How long one attempt may take.
    #[serde(default = "seconds::<300>")]
    pub timeout: Duration,
    /// The pause after a failed attempt.
    #[serde(default = "seconds::<30>")]
    pub retry_interval: Duration,
    /// How often to try again after a failure before stalling; -1 is for ever.
    #[serde(default = "for_ever")]
    #[schemars(range(min = -1))]
    pub retries: i32,
    /// Raise Stalled when no success comes within this time, waiting included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress_deadline: Option<Duration>,
    /// Run nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// A revision that it has applied before, to run instead of any newer one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pin: String,
    /// Whether a new revision waits for a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: ApprovalMode,
    /// A new revision waits until one of these is open.
    #[serde(default, skip_serializing_if = "is_default")]
    pub windows: Vec<Window>,
    /// A new revision waits until the last success is this old.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dwell: Option<Duration>,
    /// What becomes of the applied content when the Consumer is deleted.
    #[serde(default)]
    pub deletion_policy: DeletionPolicy,
    /// Other namespaces that may depend on this Consumer, or `*` for all.
    #[serde(default, skip_serializing_if = "is_default")]
    pub share_with: Vec<String>,
    /// The Consumers and Flux objects that must be current before this one runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub depends_on: Vec<Dependency>,
    /// Values for the target. They win over `valuesFrom`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: BTreeMap<String, String>,
    /// ConfigMaps and Secrets with more values. A later one wins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values_from: Vec<ValuesFrom>,
    /// Where the content goes.
    pub target: TargetSpec,
}

impl ConsumerSpec {
    pub(crate) fn has_bundle(&self) -> bool {
        !is_default(&self.bundle_ref)
    }

    /// Whether it is meant to stay at an older revision for long.
    pub(crate) fn is_stage(&self) -> bool {
        !self.pin.is_empty()
            || self.approval == ApprovalMode::Manual
            || !self.windows.is_empty()
            || self.dwell.is_some()
            || self.depends_on.iter().any(|edge| edge.soak.is_some())
    }

    /// Without the fields that say only when a revision may run. Changing those changes nothing that was applied.
    pub(crate) fn as_input(&self) -> Self {
        let (suspend, pin, approval, windows, dwell) = Default::default();
        let mut spec = Self { suspend, pin, approval, windows, dwell, ..self.clone() };
        spec.depends_on.iter_mut().for_each(|edge| edge.soak = None);
        spec
    }
}

fn default_agent() -> String {
    "default".to_owned()
}

fn seconds<const N: u32>() -> Duration {
    Duration::from_secs(N)
}

fn for_ever() -> i32 {
    -1
}

/// `Delete` removes what the Consumer applied; `Orphan` leaves it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Orphan,
}

/// A Consumer, a Kustomization or a HelmRelease that must be current first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Dependency {
    /// Defaults to `Consumer`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<DependencyKind>,
    /// The dependency's name.
    pub name: String,
    /// Defaults to this Consumer's namespace. A dependency in any other must list that one in `shareWith`, or
    /// in the annotation `sheaf.dev/share-with` if it is Flux's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// How often to look again while waiting, should a wake-up be lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requeue_after: Option<Duration>,
    /// Do not wait while the dependency's input is that of its last success.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_unchanged: bool,
    /// Satisfied for good once the dependency has ever been Ready.
    #[serde(default, skip_serializing_if = "is_default")]
    pub once: bool,
    /// A new revision waits until the dependency has run it for this long, without failure or replacement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<Duration>,
}

/// The kinds that a Consumer can depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum DependencyKind {
    Consumer,
    Kustomization,
    HelmRelease,
}

/// An object in the Consumer's namespace whose keys become values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ValuesFrom {
    /// The object's kind.
    pub kind: ValuesKind,
    /// The object's name.
    pub name: String,
    /// Go on without it when it is missing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

/// The kinds that can hold values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum ValuesKind {
    ConfigMap,
    Secret,
}
