use std::{borrow::Cow, fmt};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Kubernetes refuses messages past 32,768 bytes; nobody reads past this many.
const MAX_MESSAGE: usize = 4096;

/// Cuts a message to the length that a status may hold.
pub(super) fn shortened(message: String) -> String {
    shortened_to(message, MAX_MESSAGE)
}

pub(super) fn shortened_to(mut message: String, length: usize) -> String {
    if message.len() > length {
        message.truncate(message.floor_char_boundary(length - '…'.len_utf8()));
        message.push('…');
    }
    message
}

/// Why a condition has its status: one word for programs to match on.
///
/// Later releases may add reasons, so this is a string with named constants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Reason(Cow<'static, str>);

macro_rules! words {
    ($type:ident { $($(#[$doc:meta])* $constant:ident = $word:literal,)* }) => {
        impl $type {
            $($(#[$doc])* pub const $constant: Self = Self(Cow::Borrowed($word));)*

            /// The word as it stands in the API.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

words!(Reason {
    /// Built, or applied.
    SUCCEEDED = "Succeeded",
    /// Work is under way.
    PROGRESSING = "Progressing",
    /// `spec.suspend` is set and nothing has been done yet.
    SUSPENDED = "Suspended",
    /// The spec cannot work as written.
    INVALID_SPEC = "InvalidSpec",
    /// The remote gave no usable answer.
    FETCH_FAILED = "FetchFailed",
    /// The remote refused the credentials, or their Secret is missing or unusable.
    AUTHENTICATION_FAILED = "AuthenticationFailed",
    /// The remote has no such branch, tag or commit.
    REF_NOT_FOUND = "RefNotFound",
    /// A commit or tag lacks a trusted signature, or the Secret with the keys is missing.
    VERIFICATION_FAILED = "VerificationFailed",
    /// The server's `--allow-git-host` does not list a host that is needed.
    HOST_NOT_ALLOWED = "HostNotAllowed",
    /// The files could not be selected, placed or merged.
    BUILD_FAILED = "BuildFailed",
    /// A size or count is past its limit.
    LIMIT_EXCEEDED = "LimitExceeded",
    /// The server could not read or write its own files.
    STORAGE_FAILED = "StorageFailed",
    /// An included source is missing, not shared, or has nothing to give.
    INCLUDE_UNAVAILABLE = "IncludeUnavailable",
    /// The Bundle includes itself.
    INCLUDE_CYCLE = "IncludeCycle",
    /// `spec.pin` names no retained revision, or one that the Consumer has not applied.
    PIN_NOT_FOUND = "PinNotFound",
    /// A BundleSet would remove so many members that it waits for `sheaf approve`.
    REMOVAL_HELD = "RemovalHeld",
    /// A BundleSet passes over some directories.
    DIRECTORIES_SKIPPED = "DirectoriesSkipped",
    /// Someone else has the name of the ExternalArtifact that a Bundle or a Consumer needs.
    NAME_TAKEN = "NameTaken",
    /// The cluster does not take a write: of an ExternalArtifact, a status, a finalizer, or a request to Flux.
    WRITE_REFUSED = "WriteRefused",
    /// The Consumer's Bundle is missing or not shared.
    BUNDLE_NOT_FOUND = "BundleNotFound",
    /// The Consumer's Bundle has no artifact, or it cannot be downloaded.
    ARTIFACT_NOT_READY = "ArtifactNotReady",
    /// A ConfigMap or Secret in `valuesFrom` is missing.
    VALUES_NOT_FOUND = "ValuesNotFound",
    /// A ConfigMap or Secret in `valuesFrom` cannot be read from the cluster.
    VALUES_UNREADABLE = "ValuesUnreadable",
    /// A value of a Secret in `valuesFrom` is not UTF-8.
    VALUES_NOT_TEXT = "ValuesNotText",
    /// An object in `dependsOn` is missing or not shared.
    DEPENDENCY_NOT_FOUND = "DependencyNotFound",
    /// An object in `dependsOn` is not current.
    DEPENDENCY_NOT_READY = "DependencyNotReady",
    /// A dependency has not run the new revision for its edge's `soak`.
    SOAKING = "Soaking",
    /// The new revision waits for `sheaf approve`.
    AWAITING_APPROVAL = "AwaitingApproval",
    /// The new revision waits for one of the Consumer's `windows`.
    OUTSIDE_WINDOW = "OutsideWindow",
    /// The new revision waits until the Consumer's last success is as old as its `dwell`.
    DWELLING = "Dwelling",
    /// The Consumer depends on itself.
    DEPENDENCY_CYCLE = "DependencyCycle",
    /// The Consumer is being deleted, after those that depend on it.
    DEPENDENTS_REMAIN = "DependentsRemain",
    /// Work is due, and the Consumer's agent has not been heard from for a lease.
    AGENT_SILENT = "AgentSilent",
    /// The target has a newer input than the server, whose database was restored.
    TARGET_AHEAD = "TargetAhead",
    /// The Flux object of a `flux` target does not exist.
    TARGET_NOT_FOUND = "TargetNotFound",
    /// The server cannot read that Flux object.
    TARGET_UNREADABLE = "TargetUnreadable",
    /// The Consumer's ServiceAccount may not patch that Flux object.
    TARGET_FORBIDDEN = "TargetForbidden",
    /// An older Consumer drives that Flux object.
    TARGET_TAKEN = "TargetTaken",
    /// That Flux object is suspended.
    TARGET_SUSPENDED = "TargetSuspended",
    /// Flux has not started a run within the Consumer's `timeout`.
    TARGET_SILENT = "TargetSilent",
    /// Objects that are no longer rendered are not safe to delete.
    OBJECTS_KEPT = "ObjectsKept",
    /// Of a Kubernetes Event: a run undid what someone else had done to the target.
    REPAIRED = "Repaired",
    /// The target failed.
    APPLY_FAILED = "ApplyFailed",
    /// The target failed once more than `retries` allows.
    RETRIES_EXCEEDED = "RetriesExceeded",
    /// No success came within `progressDeadline`.
    PROGRESS_DEADLINE_EXCEEDED = "ProgressDeadlineExceeded",
});

impl Reason {
    /// One of Flux's own reasons, passed on.
    pub(crate) fn of_flux(word: &str) -> Self {
        Self(word.to_owned().into())
    }
}

/// What a condition is about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct ConditionType(Cow<'static, str>);

words!(ConditionType {
    /// The object has done what its spec asks.
    READY = "Ready",
    /// Work is under way. Present only when true.
    RECONCILING = "Reconciling",
    /// Someone has to step in. Present only when true.
    STALLED = "Stalled",
    /// The Consumer keeps objects that it no longer renders. Present only when true.
    PRUNE_HELD = "PruneHeld",
    /// A remote did not answer. Present only when true.
    FETCH_FAILED = "FetchFailed",
    /// Something new arrived and is not built. Present only when true.
    ARTIFACT_OUTDATED = "ArtifactOutdated",
    /// The Bundle cannot have its ExternalArtifact. Present only when true, and only in the cluster.
    PUBLISH_BLOCKED = "PublishBlocked",
    /// The BundleSet passes over some directories. Present only when true.
    DIRECTORIES_SKIPPED = "DirectoriesSkipped",
});

/// Whether a condition holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
#[allow(missing_docs)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl fmt::Display for ConditionStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// One observation about an object, by the conventions of Kubernetes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub kind: ConditionType,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, in one word.
    pub reason: Reason,
    /// Why, for people.
    pub message: String,
    /// The generation that it describes.
    #[serde(default)]
    pub observed_generation: i64,
    /// When `status` last changed.
    pub last_transition_time: Timestamp,
}

/// An object's conditions, at most one of each type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(inline)]
pub struct Conditions(Vec<Condition>);

/// A condition before it is dated.
pub(crate) type Observation = (ConditionType, ConditionStatus, Reason, String);

impl Conditions {
    /// The condition of this type, if present.
    pub fn get(&self, kind: &ConditionType) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == *kind)
    }

    /// Whether the condition is present and true.
    pub fn is_true(&self, kind: &ConditionType) -> bool {
        self.get(kind).is_some_and(|condition| condition.status == ConditionStatus::True)
    }

    /// The Ready condition, if present.
    pub fn ready(&self) -> Option<&Condition> {
        self.get(&ConditionType::READY)
    }

    /// Every condition.
    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }

    /// Exactly `observed`, keeping the transition time of each whose status is as before.
    pub(crate) fn replaced(
        &self,
        observed: impl IntoIterator<Item = Observation>,
        generation: i64,
        now: Timestamp,
    ) -> Self {
        let whole_second = Timestamp::from_second(now.as_second()).unwrap_or(now);
        let dated = observed.into_iter().map(|(kind, status, reason, message)| {
            let message = shortened(message);
            let last_transition_time = self
                .get(&kind)
                .filter(|before| before.status == status)
                .map_or(whole_second, |before| before.last_transition_time);
            Condition { kind, status, reason, message, observed_generation: generation, last_transition_time }
        });
        Self(dated.collect())
    }

    pub(crate) fn progressing(message: &str) -> [Observation; 2] {
        [(ConditionType::READY, ConditionStatus::Unknown), (ConditionType::RECONCILING, ConditionStatus::True)]
            .map(|(kind, status)| (kind, status, Reason::PROGRESSING, message.to_owned()))
    }

    pub(crate) fn joined(&self, more: Self) -> Self {
        Self([self.0.clone(), more.0].concat())
    }

    /// The conditions as they would be observed again.
    pub(crate) fn observations(&self) -> impl Iterator<Item = Observation> {
        self.0.iter().map(|c| (c.kind.clone(), c.status, c.reason.clone(), c.message.clone()))
    }
}
