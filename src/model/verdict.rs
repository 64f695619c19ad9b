//! The one reading of a Consumer's status.
//!
//! A status has two authors. The server notes the present input (`stamp`) and what stands in the way (`waitingFor`)
//! as soon as they change. The agent writes the conditions, and may not have seen that change yet. So a condition
//! alone can be out of date, and whatever needs to know how a Consumer fares asks here.

mod flux;

pub use flux::HOW_TO_FOLLOW;

use super::{
    AgentActivity, Condition, ConditionStatus, ConditionType, Consumer, ConsumerStatus, Failure, Reason, Wait,
};

/// How a Consumer fares. Each condition in here is its Ready condition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ConsumerState<'a> {
    /// It has applied its present input, and has nothing to do.
    Ready(&'a Condition),
    /// It runs nothing until it is resumed.
    Suspended,
    /// Its agent has yet to look at a change.
    AgentPending,
    /// Its agent has yet to clean up after its deletion.
    Deleting,
    /// Its agent has seen a change or the deletion, and has not reported on it yet.
    Attended(AgentActivity),
    /// Its target is running, and has not failed on this input.
    Running,
    /// Its agent has work for it, but needs a free worker or another copy first.
    Queued(&'a Condition),
    /// The gate holds it back, or holds back a newer revision than the one that it has applied.
    Waiting(&'a Wait),
    /// The gate is open, but its agent waits for something, such as a download.
    AgentWaiting(&'a Condition),
    /// Its last attempt failed. Another is to come, or is running.
    Failing(&'a Condition),
    /// Work is due, and its agent has not been heard from.
    AgentSilent(&'a Condition),
    /// It is on a `dependsOn` cycle.
    OnCycle(&'a Wait),
    /// Its retries are used up.
    GaveUp(&'a Condition),
    /// Its spec cannot work.
    Invalid(&'a Condition),
}

/// How far a Consumer has got, as those that depend on it see it. In rising order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Freshness {
    /// Its target may lack its present input.
    Behind,
    /// Its present input is that of its last success, but it is not Ready or is held back itself.
    Unchanged,
    /// It is Ready for its present input, and waits for nothing.
    Current,
}

/// A Consumer's state, with the facts that hold beside it. It borrows from the status, and costs no allocation.
#[derive(Clone, Copy, Debug)]
pub struct ConsumerVerdict<'a> {
    pub state: ConsumerState<'a>,
    /// Its agent has reported Ready for the present spec, values and artifact.
    pub is_applied: bool,
    /// A run has been asked for, is owed or is under way, whether or not the input is new.
    pub has_run_due: bool,
    /// The Stalled condition, while it is past its `progressDeadline`.
    pub missed_deadline: Option<&'a Condition>,
    consumer: &'a Consumer,
    status: &'a ConsumerStatus,
    wait: Option<&'a Wait>,
    is_unchanged: bool,
}

impl Consumer {
    /// By what is stored.
    pub(crate) fn verdict(&self) -> ConsumerVerdict<'_> {
        self.verdict_on(&self.status)
    }

    /// By the status of one copy of its target.
    pub(crate) fn verdict_on<'a>(&'a self, status: &'a ConsumerStatus) -> ConsumerVerdict<'a> {
        judge(self, status, self.status.stamp.as_ref(), self.status.waiting_for.as_ref())
    }

    /// By a stamp and a wait that the gate has just worked out, and has not stored yet.
    pub(crate) fn verdict_at<'a>(&'a self, stamp: Option<&String>, wait: Option<&'a Wait>) -> ConsumerVerdict<'a> {
        judge(self, &self.status, stamp, wait)
    }
}

fn is_requested(consumer: &Consumer, status: &ConsumerStatus) -> bool {
    consumer.metadata.requested_at().is_some_and(|at| Some(at) != status.last_handled_reconcile_at.as_ref())
}

fn judge<'a>(
    consumer: &'a Consumer,
    status: &'a ConsumerStatus,
    stamp: Option<&String>,
    wait: Option<&'a Wait>,
) -> ConsumerVerdict<'a> {
    use ConsumerState::*;
    let (generation, is_deleting) = (consumer.metadata.generation, consumer.is_deleting());
    let (is_requested, silence) = (is_requested(consumer, status), status.silence());
    let is_applied = status.is_ready_at(generation, stamp);
    let has_run_due = is_requested || status.run_owed || status.attempting;
    let has_seen_spec = status.observed_generation == generation;
    // Without a stamp there is no input that could be new.
    let has_seen_input = stamp.is_none() || status.observed_stamp.as_ref() == stamp;
    let ready = status.conditions.ready();
    let reported = ready.filter(|_| has_seen_spec);
    let reported_as = |reason: Reason| reported.filter(|ready| ready.reason == reason);

    let state = match () {
        () if let Some(wait) = wait.filter(|wait| wait.reason == Reason::DEPENDENCY_CYCLE) => OnCycle(wait),
        () if !is_deleting && let Some(ready) = reported_as(Reason::INVALID_SPEC) => Invalid(ready),
        () if !is_deleting && consumer.spec.suspend => Suspended,
        () if !is_deleting
            && !is_requested
            && has_seen_input
            && let Some(ready) = reported_as(Reason::RETRIES_EXCEEDED) =>
        {
            GaveUp(ready)
        }
        () if status.attempting && silence.is_none() => reported_as(Reason::APPLY_FAILED).map_or(Running, Failing),
        () if let Some(wait) = wait.filter(|wait| !wait.goes_on || (is_applied && !has_run_due)) => Waiting(wait),
        () if let Some(silence) = silence => AgentSilent(silence),
        () if let Some(ready) = reported_as(Reason::APPLY_FAILED) => Failing(ready),
        () if let Some(ready) = reported.filter(|ready| is_agents_own_wait(status, ready)) => AgentWaiting(ready),
        // The server writes this condition too, for a spec that the agent has had no worker for.
        () if let Some(ready) = ready.filter(|it| it.status == ConditionStatus::Unknown)
            && (has_seen_spec || ready.observed_generation == generation) =>
        {
            Queued(ready)
        }
        () if let Some(ready) = ready.filter(|_| is_applied && !has_run_due && !is_deleting && !status.awaits_next) => {
            Ready(ready)
        }
        () if let Some(activity) = status.activity => Attended(activity),
        () if is_deleting => Deleting,
        () => AgentPending,
    };
    // A new input or a request resets the deadline, but only once the agent gets to it.
    let may_be_reset = is_requested || !(has_seen_input || matches!(state, AgentWaiting(_) | AgentSilent(_)));
    let missed_deadline = (status.conditions.get(&ConditionType::STALLED))
        .filter(|stalled| stalled.reason == Reason::PROGRESS_DEADLINE_EXCEEDED && has_seen_spec && !may_be_reset);
    let is_unchanged = status.is_unchanged_at(stamp);
    ConsumerVerdict { state, is_applied, has_run_due, missed_deadline, consumer, status, wait, is_unchanged }
}

/// Any other wait in the Ready condition was the gate's, and is over once `waitingFor` is gone.
fn is_agents_own_wait(status: &ConsumerStatus, ready: &Condition) -> bool {
    ready.status == ConditionStatus::False && (status.agent_waits_for.is_some() || ready.reason == Reason::TARGET_AHEAD)
}

impl<'a> ConsumerVerdict<'a> {
    /// Why it is in its state, in one word.
    pub fn reason(&self) -> &'a str {
        use ConsumerState::*;
        match self.state {
            Suspended => "Suspended",
            AgentPending => "AgentPending",
            Deleting => "Deleting",
            Attended(_) | Running => "Progressing",
            Waiting(wait) | OnCycle(wait) => wait.reason.as_str(),
            Ready(it) | Queued(it) | AgentWaiting(it) | Failing(it) | AgentSilent(it) | GaveUp(it) | Invalid(it) => {
                it.reason.as_str()
            }
        }
    }

    /// The same, for people.
    pub fn message(&self) -> String {
        use ConsumerState::*;
        let (agent, namespace) = (&self.consumer.spec.agent, &self.consumer.metadata.namespace);
        let absent =
            |what| format!("the agent {agent:?} {what}; it must be running, and serve the namespace {namespace}");
        match self.state {
            Suspended if let Some((id, _)) = self.consumer.flux_target() => {
                format!("it will ask nothing of Flux until it is resumed; Flux still runs {id}")
            }
            Running if let Some((id, target)) = self.consumer.flux_target() => {
                format!("waiting for {} to apply {id}", target.kind.controller())
            }
            Suspended => "it will not run until it is resumed".to_owned(),
            AgentPending => absent("has not picked it up"),
            Deleting => absent("has not cleaned up after it"),
            Attended(AgentActivity::Queued) => format!("waiting for a free worker of the agent {agent:?}"),
            Attended(AgentActivity::Working) => format!("the agent {agent:?} is working on it"),
            Running => format!("the agent {agent:?} has started its target"),
            Waiting(wait) | OnCycle(wait) => wait.message.clone(),
            Ready(it) | Queued(it) | AgentWaiting(it) | Failing(it) | AgentSilent(it) | GaveUp(it) | Invalid(it) => {
                it.message.clone()
            }
        }
    }

    /// The object that the gate holds it back for, as `kind/namespace/name`. The state of that object explains this one.
    pub fn blamed(&self) -> Option<&'a str> {
        match self.state {
            ConsumerState::Waiting(wait) if !wait.is_planned() && wait.reason != Reason::PIN_NOT_FOUND => {
                Some(&wait.object)
            }
            _ => None,
        }
    }

    /// What its Ready condition says once its agent has caught up. A run on request, a suspension and a wait that is
    /// only a matter of order all leave a Consumer Ready if it has applied its input.
    pub fn readiness(&self) -> ConditionStatus {
        use ConsumerState::*;
        match self.state {
            Ready(_) => ConditionStatus::True,
            Suspended | AgentPending | Attended(_) | Running | Waiting(Wait { ordering: true, .. })
                if self.is_applied && !self.consumer.is_deleting() && !self.lacks_next() =>
            {
                ConditionStatus::True
            }
            AgentPending | Attended(_) | Deleting | Running | Queued(_) => ConditionStatus::Unknown,
            Suspended | Waiting(_) | AgentWaiting(_) | Failing(_) | AgentSilent(_) | OnCycle(_) | GaveUp(_)
            | Invalid(_) => ConditionStatus::False,
        }
    }

    /// Whether a newer revision waits, or has been reported to.
    fn lacks_next(&self) -> bool {
        self.status.awaits_next || self.wait.is_some_and(|wait| wait.goes_on)
    }

    /// The Ready condition, if it has applied its input and has nothing more to do or to wait for, suspended or not.
    pub fn settled(&self) -> Option<&'a Condition> {
        match self.state {
            ConsumerState::Ready(ready) => Some(ready),
            ConsumerState::Suspended
                if self.is_applied && !self.has_run_due && self.wait.is_none() && !self.lacks_next() =>
            {
                self.status.conditions.ready()
            }
            _ => None,
        }
    }

    /// The reason and the message, if someone has to step in.
    pub fn stall(&self) -> Option<(&'a Reason, &'a str)> {
        match self.state {
            ConsumerState::OnCycle(wait) => Some((&wait.reason, &wait.message)),
            ConsumerState::GaveUp(it) | ConsumerState::Invalid(it) => Some((&it.reason, &it.message)),
            _ => self.missed_deadline.map(|it| (&it.reason, &*it.message)),
        }
    }

    /// The last failure, unless a reconcile request has come since.
    pub fn failure(&self) -> Option<&'a Failure> {
        self.status.last_failure.as_ref().filter(|_| !is_requested(self.consumer, self.status))
    }

    /// Whether it needs more than its agent's next run to apply its input.
    pub fn is_held_up(&self) -> bool {
        use ConsumerState::*;
        match self.state {
            Ready(_) | AgentPending | Attended(_) | Deleting | Running | Queued(_) => {
                self.wait.is_some() || self.status.failures > 0
            }
            Suspended | Waiting(_) | AgentWaiting(_) | Failing(_) | AgentSilent(_) | OnCycle(_) | GaveUp(_)
            | Invalid(_) => true,
        }
    }

    /// What its dependents may count on. They can count on nothing while its Bundle has changes that are not built.
    pub fn freshness(&self, has_outdated_bundle: bool) -> Freshness {
        if has_outdated_bundle || self.consumer.is_deleting() || !self.is_unchanged || self.lacks_next() {
            Freshness::Behind
        } else if self.is_applied && self.wait.is_none() {
            Freshness::Current
        } else {
            Freshness::Unchanged
        }
    }
}

#[cfg(test)]
mod tests;
