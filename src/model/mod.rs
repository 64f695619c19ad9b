//! The objects that users write and the statuses and events that Sheaf answers with.
//!
//! Schemas derive from these types. Nothing here does I/O, reads a clock or draws a random number.

mod approval;
mod backlog;
mod blame;
mod bundle;
pub(crate) mod catalog;
mod claim;
mod condition;
mod consumer;
mod consumer_status;
pub(crate) mod contents;
mod data;
mod duration;
mod edge;
mod event;
pub(crate) mod flux;
pub(crate) mod footprint;
pub(crate) mod gate;
mod git;
pub(crate) mod git_url;
pub(crate) mod graph;
mod history;
mod hold;
mod kind;
mod kubernetes;
pub(crate) mod limits;
pub(crate) mod manifest;
mod meta;
mod object;
pub(crate) mod overview;
pub(crate) mod path;
mod problem;
mod revision;
mod run;
pub(crate) mod set;
mod target;
pub(crate) mod validate;
mod verdict;
pub(crate) mod version_range;
pub(crate) mod window;

pub(crate) use approval::ApprovalRequest;
pub use approval::{Approval, ApprovalMode};
pub(crate) use backlog::Backlog;
pub use blame::Blame;
pub use bundle::{
    Artifact, Bundle, BundleSpec, BundleStatus, Include, IncludeStatus, LikeFlux, LikeFluxKind, OnConflict,
    RemoteStatus,
};
pub(crate) use bundle::{IncludeSource, LocalId};
pub(crate) use claim::{
    AfterWrite, Claim, ClaimRequest, Leave, LeaveRequest, Look, LookRequest, Newest, StatusWrite, TargetRoot,
};
pub(crate) use condition::Observation;
pub use condition::{Condition, ConditionStatus, ConditionType, Conditions, Reason};
pub use consumer::{Consumer, ConsumerSpec, DeletionPolicy, Dependency, DependencyKind, ValuesFrom, ValuesKind};
pub use consumer_status::{
    AgentActivity, AgentStatus, AttemptReason, ConsumerStatus, Failure, KeptObject, NextAttempt, Repair, Wait,
};
pub use data::{ConfigMap, Secret, SecretBytes};
pub use duration::Duration;
pub(crate) use edge::{Edge, Requirement};
pub use event::{Change, Event, EventData, Revised, Summary};
pub(crate) use flux::FluxId;
pub use flux::{
    FluxChild, FluxDependency, FluxKind, FluxObject, FluxRef, FluxSourceRef, FluxSpec, FluxState, FluxStatus,
    FluxTarget, FluxTargetKind, HelmRelease, Kustomization,
};
pub use git::{GitRef, GitSource, Verify, VerifyMode};
pub(crate) use history::LogEntry;
pub use history::{HistoryEntry, Served};
pub(crate) use hold::{Hold, Origin};
/// A moment. It stays this version of `jiff`'s type, and converts to and from `std::time::SystemTime`.
pub use jiff::Timestamp;
pub(crate) use kind::Ability;
pub use kind::Kind;
pub(crate) use kubernetes::{ExpiringJob, group_of};
pub use kubernetes::{InventoryEntry, KubernetesTarget, Patch, PatchTarget};
pub use meta::{Key, LocalRef, Metadata, ObjectRef};
pub(crate) use meta::{ORIGIN_REVISION, REQUESTED_AT};
pub(crate) use object::{Applied, Behaviour, Id, Object};
pub use object::{List, Resource};
pub use problem::{InvalidField, ProblemCode};
pub use revision::{Provenance, Revision, RevisionInclude};
pub(crate) use revision::{artifact_path, changes};
pub use run::{ConsumerRun, RunResult};
pub(crate) use run::{GateNotes, NewestInput, PendingEdit, RunNotes, input_hash, rollback_position};
pub use set::{
    BundleSet, BundleSetSpec, BundleSetStatus, BundleTemplate, ConsumerTemplate, MemberMetadata, Removal,
    SkippedDirectory,
};
pub(crate) use target::TargetKind;
pub use target::{CommandTarget, DirectoryTarget, TargetSpec};
pub(crate) use verdict::{ConsumerState, ConsumerVerdict, Freshness, HOW_TO_FOLLOW};
pub use window::{Day, Window};

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Says whether a PUT `created` or `configured` the object, or left it `unchanged`.
pub(crate) const RESULT_HEADER: &str = "sheaf-result";
/// The cursor at which an event stream starts.
pub(crate) const CURSOR_HEADER: &str = "sheaf-cursor";
