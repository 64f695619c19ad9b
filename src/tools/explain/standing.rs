//! The state that the graph shows for each object, and the object that causes it.

use std::collections::BTreeMap;

use super::{flux, sets};
use crate::model::{
    Bundle, BundleSet, ConditionStatus, Consumer, ConsumerState, ConsumerVerdict, FluxObject, Freshness, Id, Include,
    Kind, Metadata, Reason,
    catalog::Catalog,
    gate,
    overview::{NodeState, Standing, node_id},
};

/// The reasons for which a repository is to blame, and not what a Bundle makes of its files.
pub const OF_REMOTES: [Reason; 4] =
    [Reason::FETCH_FAILED, Reason::AUTHENTICATION_FAILED, Reason::REF_NOT_FOUND, Reason::HOST_NOT_ALLOWED];

/// The reason of a Bundle or a Consumer that is held by a pin.
pub const PINNED: &str = "Pinned";

pub fn standing(state: NodeState, reason: impl ToString, message: impl ToString) -> Standing {
    Standing { state, reason: reason.to_string(), message: message.to_string(), cause: None }
}

pub fn source_id(user: &Metadata, include: &Include) -> String {
    match &include.bundle {
        Some(included) => node_id(&Id::new(Kind::Bundle, included.resolve(user))),
        None => format!("source/{}", include.describe_source(user)),
    }
}

/// Judges objects, each after those that it names.
pub struct Standings<'a> {
    catalog: &'a Catalog,
    /// Whether the catalog would hold an object if that existed.
    would_see: &'a dyn Fn(&Id) -> bool,
    judged: BTreeMap<Id, Standing>,
    freshness: BTreeMap<Id, Freshness>,
}

impl<'a> Standings<'a> {
    pub fn new(catalog: &'a Catalog, would_see: &'a dyn Fn(&Id) -> bool) -> Self {
        Self { catalog, would_see, judged: BTreeMap::new(), freshness: BTreeMap::new() }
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

    pub fn set(&self, set: &BundleSet) -> Standing {
        let mut found = sets::judge(set);
        if found.state == NodeState::Ready {
            let source = set.source_bundle().map(|key| Id::new(Kind::Bundle, key));
            found.cause = source.and_then(|id| self.if_blocked(&id));
        }
        found
    }

    pub fn consumer(&mut self, consumer: &Consumer) -> Standing {
        let (id, verdict) = (Id::new(Kind::Consumer, consumer.metadata.key()), consumer.verdict());
        let target = consumer.flux_target().and_then(|(target, _)| self.catalog.flux(&target));
        let bundle = consumer.bundle().or_else(|| target?.bundle()).map(|key| Id::new(Kind::Bundle, key));
        let is_outdated =
            bundle.as_ref().and_then(|id| self.catalog.bundle(&id.key)).is_some_and(|bundle| bundle.is_outdated());
        // The status of an idle Consumer does not name a dependency that would hold back its next run.
        let unmet = (consumer.open_edges(self.catalog))
            .find(|edge| self.freshness.get(&edge.to).is_some_and(|freshness| !edge.is_met_by(*freshness)));
        let at_best = if unmet.is_some() { Freshness::Unchanged } else { Freshness::Current };
        self.freshness.insert(id.clone(), verdict.freshness(is_outdated).min(at_best));

        let cause = match verdict.state {
            ConsumerState::Ready(_) if is_outdated => bundle.as_ref().map(node_id),
            ConsumerState::Ready(_) => {
                unmet.map(|edge| node_id(&edge.to)).or_else(|| self.if_blocked(bundle.as_ref()?))
            }
            state => verdict.blamed().map(str::to_owned).or_else(|| self.if_at_fault(target?, &id, state)),
        };
        let found = match verdict.state {
            ConsumerState::Ready(ready) if !consumer.spec.pin.is_empty() => {
                standing(NodeState::Held, PINNED, &ready.message)
            }
            _ => Standing { cause, ..standing(node_state(&verdict), verdict.reason(), verdict.message()) },
        };
        self.judged.extend(target.map(|_| (id, found.clone())));
        found
    }

    pub fn flux(&mut self, object: &FluxObject) -> Standing {
        let (id, mut found) = (object.id(), flux::judge(self.catalog, object, self.would_see));
        let gatekeeper = gate::flux::gatekeeper(self.catalog, &id).map(|key| Id::new(Kind::Consumer, key));
        let at_best = gatekeeper.and_then(|id| self.freshness.get(&id).copied()).unwrap_or(Freshness::Current);
        self.freshness.insert(id.clone(), gate::flux::freshness(self.catalog, object).min(at_best));

        if found.state == NodeState::Ready {
            let holds_back = |dependency: &Id| {
                flux::urgency(flux::state_of(self.catalog, dependency, self.would_see)).is_some()
                    || self.judged.get(dependency).is_some_and(|found| found.cause.is_some())
            };
            let publisher = object.publisher(self.catalog).and_then(|id| self.if_blocked(&id));
            found.cause = publisher.or_else(|| object.dependencies().find(holds_back).as_ref().map(node_id));
        }
        self.judged.insert(id, found.clone());
        found
    }

    /// The id of a Bundle, or of a Consumer with a `flux` target, if a push would not get through it.
    fn if_blocked(&self, id: &Id) -> Option<String> {
        let found = self.judged.get(id)?;
        (found.state != NodeState::Ready || found.cause.is_some()).then(|| node_id(id))
    }

    /// The id of a Consumer's target, if the Consumer's state is that object's doing.
    fn if_at_fault(&self, target: &FluxObject, consumer: &Id, state: ConsumerState<'_>) -> Option<String> {
        let found = flux::judge(self.catalog, target, self.would_see);
        let is_at_fault = match state {
            ConsumerState::Running | ConsumerState::AgentWaiting(_) => found.state != NodeState::Ready,
            // While Flux tries again, only the Consumer still has the error.
            ConsumerState::Failing(_) | ConsumerState::GaveUp(_) => {
                found.state == NodeState::Failed || found.cause.is_some()
            }
            _ => false,
        };
        (is_at_fault && found.cause != Some(node_id(consumer))).then(|| node_id(&target.id()))
    }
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
        ConditionStatus::True if !spec.pin.is_empty() => standing(NodeState::Held, PINNED, &ready.message),
        ConditionStatus::True => as_said(NodeState::Ready),
        ConditionStatus::Unknown => as_said(NodeState::Progressing),
        ConditionStatus::False if ready.reason == Reason::SUSPENDED => as_said(NodeState::Held),
        ConditionStatus::False => {
            let is_upstream = OF_REMOTES.contains(&ready.reason) || ready.reason == Reason::INCLUDE_UNAVAILABLE;
            let blame = status.blame.as_ref().filter(|_| is_upstream);
            let blamed = blame.and_then(|blame| spec.includes.iter().find(|include| include.name == blame.include));
            let is_bundle = blamed.is_some_and(|include| include.bundle.is_some());
            let state = if is_bundle { NodeState::Waiting } else { NodeState::Failed };
            Standing { cause: blamed.map(|include| source_id(&bundle.metadata, include)), ..as_said(state) }
        }
    }
}

fn node_state(verdict: &ConsumerVerdict<'_>) -> NodeState {
    use ConsumerState::*;
    match verdict.state {
        Ready(_) => NodeState::Ready,
        Suspended => NodeState::Held,
        Attended(_) | Running | Queued(_) => NodeState::Progressing,
        AgentPending | Deleting | Waiting(_) | AgentWaiting(_) => NodeState::Waiting,
        Failing(_) | AgentSilent(_) | OnCycle(_) | GaveUp(_) | Invalid(_) => NodeState::Failed,
    }
}
