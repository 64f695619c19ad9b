use std::sync::Arc;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Approval, Condition, ConditionStatus, Conditions, ConsumerRun, Duration, GateNotes, InventoryEntry, NewestInput,
    Reason,
    flux::{FluxAccess, FluxProgress},
    is_default,
};

/// What a Consumer has applied, and all that its agent needs to go on after a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// Ready, Reconciling, Stalled and PruneHeld.
    pub conditions: Conditions,
    /// The revision of the last success.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_revision: Option<String>,
    /// The revision of the last attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_attempted_revision: Option<String>,
    /// Failed attempts since the last success, new input or reconcile request.
    pub failures: u32,
    /// The latest of those failures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<Failure>,
    /// The end of what the target printed, with Secret values masked.
    #[serde(skip_serializing_if = "is_default")]
    pub output: String,
    /// The last time that a run undid what someone else had done to the target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_repair: Option<Repair>,
    /// When the Consumer was first Ready.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_ready_at: Option<Timestamp>,
    /// The last `reconcile.fluxcd.io/requestedAt` annotation that was seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_reconcile_at: Option<String>,
    /// When the agent looks at it next if nothing changes. Only a retry is stored; the rest is
    /// shown on API reads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_attempt: Option<NextAttempt>,
    /// When the target last ran. Shown on API reads only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_run_at: Option<Timestamp>,
    /// What its agent is doing about a change that the conditions do not show yet. Shown on API reads only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<AgentActivity>,
    /// Where `progressDeadline` counts from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progressing_since: Option<Timestamp>,
    /// An attempt has started and has not yet ended.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) attempting: bool,
    /// The target must run even though the input is unchanged.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) run_owed: bool,
    /// It has applied its input, and Ready is False only because a newer revision waits.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) awaits_next: bool,
    /// What the Bundle's newest revision would give.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) newest: Option<Box<NewestInput>>,
    /// Set by the server: a hash of the present spec, values and artifact.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stamp: Option<String>,
    /// Set by the server: when `stamp` last changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) stamped_at: Option<Timestamp>,
    /// When the last attempt that was not routine began, by the server's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) attempted_at: Option<Timestamp>,
    /// The stamp for which the agent worked out `observedInput`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) observed_stamp: Option<String>,
    /// A hash of the spec, the values and the content.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) observed_input: Option<String>,
    /// The input of the last success, until another input is attempted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) applied_input: Option<String>,
    /// The objects that a `kubernetes` target has applied and not pruned.
    #[serde(skip_serializing_if = "is_default")]
    pub inventory: Vec<InventoryEntry>,
    /// The Jobs with `ttlSecondsAfterFinished` that a `kubernetes` target has waited for.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) expiring_jobs: Vec<super::ExpiringJob>,
    /// The first hundred of those that are no longer rendered, but are not safe to prune.
    #[serde(skip_serializing_if = "is_default")]
    pub kept: Vec<KeptObject>,
    /// The pauses between attempts to prune them grow from this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) kept_since: Option<Timestamp>,
    /// What the agent wants of Flux for a `flux` target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) flux: Option<Box<FluxProgress>>,
    /// Set by the server: whether it may drive that Flux object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) flux_access: Option<Box<FluxAccess>>,
    /// Set by the server: the agents that keep a `directory` target, one for each target root.
    #[serde(skip_serializing_if = "is_default")]
    pub agents: Vec<AgentStatus>,
    /// Set by the server: what stands in the way of the next run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<Wait>,
    /// The object, as `kind/namespace/name`, if Ready tells of a wait that the agent has met and the server has not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent_waits_for: Option<Box<str>>,
    /// Set by the server: the `once` dependencies that have been Ready.
    #[serde(skip_serializing_if = "is_default")]
    pub satisfied_once: Vec<String>,
    /// Set by the server: the approvals of revisions that it has yet to run, with the last one given at the end.
    #[serde(skip_serializing_if = "is_default")]
    pub approvals: Vec<Approval>,
    /// Set by the server: the last inputs that it was given, newest first.
    #[serde(skip_serializing_if = "is_default")]
    pub history: Arc<Vec<ConsumerRun>>,
    /// Set by the server: the gate's own notes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gate: Option<Box<GateNotes>>,
}

impl ConsumerStatus {
    /// Whether the observed input is that of the last success, with no other attempted since.
    pub(crate) fn is_unchanged(&self) -> bool {
        self.applied_input.is_some() && self.applied_input == self.observed_input
    }

    pub(crate) fn is_unchanged_at(&self, stamp: Option<&String>) -> bool {
        stamp.is_some() && self.observed_stamp.as_ref() == stamp && self.is_unchanged()
    }

    pub(crate) fn is_ready_at(&self, generation: i64, stamp: Option<&String>) -> bool {
        self.reports_success() && self.observed_generation == generation && self.is_unchanged_at(stamp)
    }

    /// Whether it is Ready, or would be if no newer revision were waiting.
    pub(crate) fn reports_success(&self) -> bool {
        self.conditions.ready().is_some_and(|ready| match ready.status {
            ConditionStatus::True => true,
            ConditionStatus::False => self.awaits_next && ready.reason != Reason::AGENT_SILENT,
            ConditionStatus::Unknown => false,
        })
    }

    /// The stamp that the Bundle's newest revision would have, while the Consumer is at an older one.
    pub(crate) fn newest_stamp(&self) -> Option<&String> {
        self.gate.as_ref()?.newest_stamp.as_ref()
    }

    /// The condition by which the server says that no agent does the work that is due.
    pub(crate) fn silence(&self) -> Option<&Condition> {
        self.conditions.ready().filter(|ready| ready.reason == Reason::AGENT_SILENT)
    }

    /// This status, with the fields that only the server sets as they are in `stored`.
    pub(crate) fn with_server_fields(self, stored: &Self) -> Self {
        Self {
            stamp: stored.stamp.clone(),
            stamped_at: stored.stamped_at,
            waiting_for: stored.waiting_for.clone(),
            satisfied_once: stored.satisfied_once.clone(),
            approvals: stored.approvals.clone(),
            history: stored.history.clone(),
            gate: stored.gate.clone(),
            agents: stored.agents.clone(),
            flux_access: stored.flux_access.clone(),
            activity: None,
            ..self
        }
    }
}

/// `Queued`: the Consumer waits for its turn under the agent's `--concurrency`. `Working`: the agent holds its lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum AgentActivity {
    Queued,
    Working,
}

/// One agent's copy of a `directory` target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct AgentStatus {
    /// The name of the agent's machine.
    pub host: String,
    /// Its `--target-root`.
    pub root: String,
    /// Whether it last reported success.
    pub ready: bool,
    /// The revision of its last success.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_revision: Option<String>,
}

/// An object that is not pruned yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct KeptObject {
    /// The object.
    pub object: InventoryEntry,
    /// Why it is kept.
    pub message: String,
}

/// A run that undid a change to the target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Repair {
    /// When.
    pub at: Timestamp,
    /// What it found.
    pub message: String,
}

/// A failed attempt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Failure {
    /// When it ended.
    pub at: Timestamp,
    /// What went wrong.
    pub message: String,
}

/// When a Consumer is looked at next, and why.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NextAttempt {
    /// When.
    pub at: Timestamp,
    /// Why.
    pub reason: AttemptReason,
    /// The look only asks the server whether anything has changed, and is repeated this often.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) every: Option<Duration>,
}

impl NextAttempt {
    /// The first of a repeated look that is still to come.
    pub(crate) fn upcoming(self, now: Timestamp) -> Self {
        let late = std::time::Duration::try_from(now.duration_since(self.at)).ok();
        let Some((late, every)) = late.zip(self.every.map(Duration::get)) else { return self };
        let since_last =
            std::time::Duration::from_nanos_u128(late.as_nanos().checked_rem(every.as_nanos()).unwrap_or_default());
        Self { at: Duration::from(late - since_last + every).after(self.at), ..self }
    }
}

/// `Interval` is a routine run, `Retry` follows a failure, and `Waiting` is the safety net under
/// a wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum AttemptReason {
    Interval,
    Retry,
    Waiting,
}

/// What a Consumer must wait for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Wait {
    /// Becomes the reason of Ready.
    pub reason: Reason,
    /// The same, for people.
    pub message: String,
    /// The object waited for, as `kind/namespace/name`.
    pub object: String,
    /// The edge's `requeueAfter`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requeue_after: Option<Duration>,
    /// The wait is only a matter of order, so a Consumer with nothing to do stays Ready.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ordering: bool,
    /// The revision that waits, if the wait is about one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// When the wait ends by itself, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
    /// Only that revision waits. The Consumer goes on with an older one meanwhile.
    #[serde(default, skip_serializing_if = "is_default")]
    pub goes_on: bool,
}

impl Wait {
    /// `object` is written as `kind/namespace/name`.
    pub(crate) fn new(reason: Reason, object: String, message: String) -> Self {
        Self {
            reason,
            message,
            object,
            requeue_after: None,
            ordering: false,
            revision: None,
            until: None,
            goes_on: false,
        }
    }

    /// Whether a stage was told to wait so. It ends by a timer or an approval, and is no lack of progress.
    pub(crate) fn is_planned(&self) -> bool {
        [Reason::SOAKING, Reason::AWAITING_APPROVAL, Reason::OUTSIDE_WINDOW, Reason::DWELLING].contains(&self.reason)
    }
}
