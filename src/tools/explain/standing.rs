//! From an object's status to one state, and to the next object on the way to its cause.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    Bundle, ConditionStatus, ConditionType, Consumer, Id, Include, Key, Kind, Reason,
    catalog::Catalog,
    overview::{NodeState, Standing, node_id},
};

/// The reasons for which a repository is to blame, and not what a Bundle makes of its files.
const OF_REMOTES: [Reason; 4] =
    [Reason::FETCH_FAILED, Reason::AUTHENTICATION_FAILED, Reason::REF_NOT_FOUND, Reason::HOST_NOT_ALLOWED];

pub fn standing(state: NodeState, reason: impl ToString, message: impl ToString) -> Standing {
    Standing { state, reason: reason.to_string(), message: message.to_string(), cause: None }
}

pub fn source_id(bundle: &Bundle, include: &Include) -> String {
    match &include.bundle {
        Some(included) => node_id(&Id::new(Kind::Bundle, included.resolve(&bundle.metadata))),
        None => format!("source/{}", include.source(&bundle.metadata)),
    }
}

/// Judges objects, each after those that it names.
pub struct Standings<'a> {
    catalog: &'a Catalog,
    judged: BTreeMap<Id, Standing>,
    /// The Consumers that their dependents must wait for. A status does not say so of one that is idle.
    behind: BTreeSet<Key>,
}

impl<'a> Standings<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, judged: BTreeMap::new(), behind: BTreeSet::new() }
    }

    pub fn bundle(&mut self, bundle: &Bundle) -> Standing {
        let mut found = of_bundle(bundle);
        if found.state == NodeState::Ready {
            let included = self.catalog.included_by(&bundle.metadata.key()).into_iter();
            found.cause = included.map(|key| Id::new(Kind::Bundle, key)).find_map(|id| self.if_blocked(&id));
        }
        self.judged.insert(Id::new(Kind::Bundle, bundle.metadata.key()), found.clone());
        found
    }

    pub fn consumer(&mut self, consumer: &Consumer) -> Standing {
        let (mut found, status) = (of_consumer(consumer), &consumer.status);
        let bundle = Id::new(Kind::Bundle, consumer.bundle());
        let is_outdated = self.catalog.bundle(&bundle.key).is_some_and(|bundle| is_outdated(bundle));
        let holds_up = |key: &Key, skip_unchanged: bool| {
            let is_skipped = skip_unchanged && self.catalog.consumer(key).is_some_and(|it| self.is_unchanged(it));
            self.behind.contains(key) && !is_skipped && !status.satisfied_once.contains(&key.to_string())
        };
        let dependency = consumer.dependencies().find(|(key, edge)| holds_up(key, edge.skip_unchanged));
        let dependency = dependency.map(|(key, _)| node_id(&Id::new(Kind::Consumer, key)));
        let is_idle = consumer.is_ready_at(status.stamp.as_ref()) && status.waiting_for.is_none();
        if !is_idle || is_outdated || dependency.is_some() || consumer.is_deleting() {
            self.behind.insert(consumer.metadata.key());
        }
        if found.state == NodeState::Ready {
            found.cause = is_outdated.then(|| node_id(&bundle)).or(dependency).or_else(|| self.if_blocked(&bundle));
        }
        found
    }

    fn is_unchanged(&self, consumer: &Consumer) -> bool {
        let bundle = self.catalog.bundle(&consumer.bundle());
        consumer.status.is_unchanged_at(consumer.status.stamp.as_ref())
            && !bundle.is_some_and(|bundle| is_outdated(bundle))
    }

    /// The Bundle's id, if a push would not get through it.
    fn if_blocked(&self, bundle: &Id) -> Option<String> {
        let found = self.judged.get(bundle)?;
        (found.state != NodeState::Ready || found.cause.is_some()).then(|| node_id(bundle))
    }
}

fn is_outdated(bundle: &Bundle) -> bool {
    bundle.status.observed_generation != bundle.metadata.generation
        || bundle.status.conditions.is_true(&ConditionType::ARTIFACT_OUTDATED)
}

fn of_bundle(bundle: &Bundle) -> Standing {
    let (spec, status) = (&bundle.spec, &bundle.status);
    let Some(ready) = status.conditions.ready().filter(|_| status.observed_generation == bundle.metadata.generation)
    else {
        return standing(NodeState::Progressing, Reason::PROGRESSING, "its spec is new, and is being built");
    };
    let as_said = |state| standing(state, &ready.reason, &ready.message);
    match ready.status {
        ConditionStatus::True if spec.suspend => standing(NodeState::Held, Reason::SUSPENDED, &ready.message),
        ConditionStatus::True if !spec.pin.is_empty() => standing(NodeState::Held, "Pinned", &ready.message),
        ConditionStatus::True => as_said(NodeState::Ready),
        ConditionStatus::Unknown => as_said(NodeState::Progressing),
        ConditionStatus::False if ready.reason == Reason::SUSPENDED => as_said(NodeState::Held),
        ConditionStatus::False => {
            let is_upstream = OF_REMOTES.contains(&ready.reason) || ready.reason == Reason::INCLUDE_UNAVAILABLE;
            let blame = status.blame.as_ref().filter(|_| is_upstream);
            let blamed = blame.and_then(|blame| spec.includes.iter().find(|include| include.name == blame.include));
            let is_bundle = blamed.is_some_and(|include| include.bundle.is_some());
            let state = if is_bundle { NodeState::Waiting } else { NodeState::Failed };
            Standing { cause: blamed.map(|include| source_id(bundle, include)), ..as_said(state) }
        }
    }
}

fn of_consumer(consumer: &Consumer) -> Standing {
    let (spec, status) = (&consumer.spec, &consumer.status);
    let ready = status.conditions.ready().filter(|_| status.observed_generation == consumer.metadata.generation);
    let has_given_up = |reason: &Reason| {
        *reason == Reason::INVALID_SPEC
            || (*reason == Reason::RETRIES_EXCEEDED && status.observed_stamp == status.stamp)
    };
    let agent = |reason: &str, what: &str| {
        let (agent, namespace) = (&spec.agent, &consumer.metadata.namespace);
        let message = format!("the agent {agent:?} {what}; it must be running, and serve the namespace {namespace}");
        standing(NodeState::Waiting, reason, message)
    };
    match (&status.waiting_for, ready) {
        (Some(wait), _) if wait.reason == Reason::DEPENDENCY_CYCLE => {
            standing(NodeState::Failed, &wait.reason, &wait.message)
        }
        _ if spec.suspend && !consumer.is_deleting() => {
            standing(NodeState::Held, Reason::SUSPENDED, "it will not run until it is resumed")
        }
        (_, Some(ready)) if has_given_up(&ready.reason) => standing(NodeState::Failed, &ready.reason, &ready.message),
        (None, _) if let Some(silence) = status.silence() => {
            standing(NodeState::Failed, &silence.reason, &silence.message)
        }
        _ if status.attempting && status.failures == 0 && status.silence().is_none() => {
            let message = format!("the agent {:?} has started its target", spec.agent);
            standing(NodeState::Progressing, Reason::PROGRESSING, message)
        }
        (Some(wait), _) => {
            Standing { cause: Some(wait.object.clone()), ..standing(NodeState::Waiting, &wait.reason, &wait.message) }
        }
        (_, Some(ready)) if ready.reason == Reason::APPLY_FAILED => {
            standing(NodeState::Failed, &ready.reason, &ready.message)
        }
        _ if consumer.is_deleting() => agent("Deleting", "has not cleaned up after it"),
        // The gate's own waits start with the object, and have ended; this one is for a download.
        (_, Some(ready)) if ready.reason == Reason::ARTIFACT_NOT_READY && !ready.message.starts_with("Bundle ") => {
            standing(NodeState::Waiting, &ready.reason, &ready.message)
        }
        (_, Some(ready)) if ready.reason == Reason::TARGET_AHEAD => {
            standing(NodeState::Waiting, &ready.reason, &ready.message)
        }
        (_, Some(ready)) if ready.status == ConditionStatus::Unknown && status.observed_stamp == status.stamp => {
            standing(NodeState::Progressing, &ready.reason, &ready.message)
        }
        (_, Some(ready)) if consumer.is_ready_at(status.stamp.as_ref()) && !consumer.has_new_request() => {
            standing(NodeState::Ready, &ready.reason, &ready.message)
        }
        _ => agent("AgentPending", "has not picked it up"),
    }
}
