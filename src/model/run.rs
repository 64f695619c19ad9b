//! What the server notes of a Consumer's runs, and of its place among its Bundle's revisions.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Approval, ConsumerStatus, is_default};
use crate::support::hash::Digest;

/// Stands for all that a run depends on: the spec, the values and the content.
pub(crate) fn input_hash(settings: &str, content: &str) -> String {
    Digest::of_parts([settings, content]).short()
}

/// One input that a Consumer was given, with all the attempts at it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConsumerRun {
    /// Counts the Consumer's entries from 1.
    pub number: u64,
    /// The revision that it ran.
    pub revision: String,
    /// When the first attempt began.
    pub started_at: Timestamp,
    /// How the last attempt ended.
    pub result: RunResult,
    /// When one first succeeded. `soak` and `dwell` count from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub succeeded_at: Option<Timestamp>,
    /// When it was first replaced, or failed, after that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupted_at: Option<Timestamp>,
    /// Since when it has run without failure again, if it failed after its first success.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovered_at: Option<Timestamp>,
    /// Who approved the revision, or overrode its waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Box<Approval>>,
    /// Whether a rollback chose it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pinned: bool,
    /// The policy's own notes.
    #[serde(default)]
    pub(crate) notes: RunNotes,
}

/// `Superseded`: a newer input came before any attempt had ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum RunResult {
    Running,
    Succeeded,
    Failed,
    Superseded,
}

/// Waves are numbered by the times of their publication.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RunNotes {
    /// The hash of the input.
    pub input: String,
    /// The hash of the spec and the values. Empty if those changed before the run was seen.
    pub settings: String,
    /// A later revision that gives the same input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_as: Option<String>,
    /// The wave that brought that revision, or else the run's own.
    pub wave: Timestamp,
    /// Every revision from this wave up to that one gives the same input. Absent: only that one is known to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub same_since: Option<Timestamp>,
    /// The wave that brought the Bundle's next revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced_by: Option<Timestamp>,
    /// That revision may have a commit that other Bundles had in an earlier wave.
    #[serde(skip_serializing_if = "is_default")]
    pub is_replaced_late: bool,
}

impl ConsumerRun {
    /// The newest revision that this run stands for.
    pub(crate) fn latest_revision(&self) -> &str {
        self.notes.same_as.as_ref().unwrap_or(&self.revision)
    }

    pub(crate) fn has_revision(&self, revision: &str) -> bool {
        self.revision == revision || self.latest_revision() == revision
    }
}

/// What the gate remembers of one Consumer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct GateNotes {
    /// The revision that `stamp` is for, unless that is the Bundle's newest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// The stamp that the newest would have in that case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest_stamp: Option<String>,
    /// An edit of the spec or the values that has not been attempted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edit: Option<PendingEdit>,
    /// The newest waiting revision that has been through every `soak`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soaked: Option<String>,
    /// A hash of the edges for which that holds, and each approval's `hasSoaked`.
    #[serde(skip_serializing_if = "is_default")]
    pub soaks: String,
    /// When the passing of time alone may change the gate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub review_at: Option<Timestamp>,
}

/// An edit may go with a commit, so it is not run on an older revision, nor before that commit has reached the dependencies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PendingEdit {
    /// The hash of the new spec and values.
    pub settings: String,
    /// When they were first seen.
    pub at: Timestamp,
}

/// What an agent has found the Bundle's newest revision to give, while its Consumer is at an older one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct NewestInput {
    /// The stamp that it would have.
    pub stamp: String,
    /// The hash of that input.
    pub input: String,
}

impl ConsumerStatus {
    /// The newest entry of the history that has ever succeeded.
    pub(crate) fn last_success(&self) -> Option<&ConsumerRun> {
        self.history.iter().find(|run| run.succeeded_at.is_some())
    }

    /// The entries to which it may be pinned, newest first. Any other revision would get past its approval that way.
    pub(crate) fn pinnable(&self) -> impl Iterator<Item = &ConsumerRun> {
        self.history.iter().filter(|run| run.succeeded_at.is_some() || run.pinned)
    }

    /// The success before the revision that it was last given. One rollback after another goes further back.
    pub(crate) fn rollback_target(&self) -> Option<&ConsumerRun> {
        rollback_position(&self.history).map(|position| &self.history[position])
    }
}

pub(crate) fn rollback_position(runs: &[ConsumerRun]) -> Option<usize> {
    let present = runs.first()?;
    let is_origin = |run: &ConsumerRun| !run.pinned && run.has_revision(&present.revision);
    let origin = if present.pinned { runs.iter().position(is_origin)? } else { 0 };
    (origin..runs.len()).find(|at| runs[*at].succeeded_at.is_some() && !runs[*at].has_revision(&present.revision))
}
