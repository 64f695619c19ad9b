//! Which Consumers and Flux objects are current, and which edges hold the Consumers back.

use std::collections::BTreeMap;

use super::{
    flux,
    inputs::{inputs, missing, wait},
};
use crate::model::{
    Consumer, Edge, FluxObject, FluxState, Freshness, Id, Key, Kind, Object, Reason, Wait, catalog::Catalog, graph,
};

/// The gate in front of one Consumer.
pub struct Gate {
    /// Stands for its spec, values and artifact. Absent while one of them is missing.
    pub stamp: Option<String>,
    /// Absent if the gate is open.
    pub wait: Option<Wait>,
    pub satisfied_once: Vec<String>,
}

/// How far a Consumer or a Flux object has got, as its dependents see it.
struct Progress {
    freshness: Freshness,
    has_outdated_bundle: bool,
    is_suspended: bool,
    /// The cycle that it is on, or that keeps it from becoming current.
    cycle: Option<String>,
}

#[derive(Default)]
pub struct Gates {
    gates: BTreeMap<Key, Gate>,
    progress: BTreeMap<Id, Progress>,
}

/// What must get on before this Consumer or Flux object can. Flux's own `dependsOn` counts, since a cycle may pass
/// through both.
pub fn prerequisites(catalog: &Catalog, id: &Id) -> Vec<Id> {
    match catalog.get(id) {
        Some(Object::Consumer(consumer)) => {
            let named = consumer.dependencies().map(|(id, _)| id);
            let target = consumer.flux_target().and_then(|(target, _)| catalog.flux(&target));
            (named.filter(|named| catalog.dependency(named, &id.key.namespace).is_some()))
                .chain(target.into_iter().flat_map(FluxObject::dependencies))
                .collect()
        }
        Some(other) if let Some(object) = other.as_flux() => {
            let gatekeeper = flux::gatekeeper(catalog, id).map(|key| Id::new(Kind::Consumer, key));
            object.dependencies().chain(gatekeeper).collect()
        }
        _ => Vec::new(),
    }
}

impl Gates {
    /// Works out the gates of `roots`, and of all that they depend on.
    pub fn new(catalog: &Catalog, roots: impl IntoIterator<Item = Key>) -> Self {
        let roots = roots.into_iter().map(|key| Id::new(Kind::Consumer, key));
        let analysis = graph::analyze(roots, |id| prerequisites(catalog, id));
        let mut gates = Self::default();
        for id in analysis.order {
            let steps = analysis.cycles.get(&id).map(|path| path.iter().map(Id::as_dependency).collect::<Vec<_>>());
            let cycle = steps.map(|steps| graph::format_path(&steps));
            let progress = match catalog.get(&id) {
                Some(Object::Consumer(consumer)) => gates.add_gate(catalog, consumer, cycle),
                Some(other) if let Some(object) = other.as_flux() => gates.flux_progress(catalog, object, cycle),
                _ => continue,
            };
            gates.progress.insert(id, progress);
        }
        gates
    }

    pub fn get(&self, key: &Key) -> Option<&Gate> {
        self.gates.get(key)
    }

    fn add_gate(&mut self, catalog: &Catalog, consumer: &Consumer, cycle: Option<String>) -> Progress {
        let inputs = inputs(catalog, consumer);
        let stamp = inputs.as_ref().ok().map(|inputs| inputs.stamp.clone());
        let has_outdated_bundle = inputs.as_ref().is_ok_and(|inputs| inputs.is_outdated);
        let (met_for_good, open): (Vec<_>, _) = consumer.edges().partition(|it| it.is_met_for_good(catalog, consumer));
        let (own_id, is_on_cycle) = (Id::new(Kind::Consumer, consumer.metadata.key()), cycle.is_some());

        let (wait, blocking_cycle) = match (cycle, inputs) {
            (Some(path), _) => (Some(wait(Reason::DEPENDENCY_CYCLE, &own_id, graph::cycle_message(&path))), Some(path)),
            (None, Err(wait)) => (Some(wait), None),
            (None, Ok(inputs)) => {
                let held = open.iter().filter_map(|edge| self.wait_on(catalog, consumer, edge));
                // What needs a person comes before what only needs time.
                (inputs.held.map(|wait| (wait, None)).into_iter().chain(held))
                    .min_by_key(|(wait, _)| wait.ordering)
                    .map_or((None, None), |(wait, cycle)| (Some(wait), cycle))
            }
        };
        let freshness = consumer.verdict_at(stamp.as_ref(), wait.as_ref()).freshness(has_outdated_bundle);
        let gate = Gate {
            wait: if consumer.is_deleting() { deletion_wait(catalog, own_id, is_on_cycle) } else { wait },
            stamp,
            satisfied_once: met_for_good.iter().map(|edge| edge.to.as_dependency()).collect(),
        };
        self.gates.insert(consumer.metadata.key(), gate);
        Progress { freshness, has_outdated_bundle, is_suspended: consumer.spec.suspend, cycle: blocking_cycle }
    }

    /// An object is no further than the Consumer that holds back its revisions.
    fn flux_progress(&self, catalog: &Catalog, object: &FluxObject, cycle: Option<String>) -> Progress {
        let gatekeeper = flux::gatekeeper(catalog, &object.id()).map(|key| Id::new(Kind::Consumer, key));
        let gatekeeper = gatekeeper.and_then(|id| self.progress.get(&id));
        let at_best = match (&cycle, gatekeeper) {
            (Some(_), _) => Freshness::Behind,
            (None, gatekeeper) => gatekeeper.map_or(Freshness::Current, |it| it.freshness),
        };
        Progress {
            freshness: flux::freshness(catalog, object).min(at_best),
            has_outdated_bundle: gatekeeper.is_some_and(|it| it.has_outdated_bundle),
            is_suspended: object.spec.suspend,
            cycle: cycle.or_else(|| gatekeeper?.cycle.clone()),
        }
    }

    /// The wait that one edge causes, with the cycle behind it.
    fn wait_on(&self, catalog: &Catalog, from: &Consumer, edge: &Edge) -> Option<(Wait, Option<String>)> {
        let (id, namespace) = (&edge.to, &from.metadata.namespace);
        let progress = catalog.dependency(id, namespace).and(self.progress.get(id));
        let not_ready = |why: &str| wait(Reason::DEPENDENCY_NOT_READY, id, format!("{id} {why}"));
        // One without a UID stands for a whole kind, and so tells nothing of another namespace.
        let known = catalog.flux(id).filter(|it| it.metadata.uid.is_empty() || it.is_shared_with(namespace));
        let unreadable = known.filter(|it| it.status.state == FluxState::Unreadable);
        let wait = match progress {
            _ if let Some(object) = unreadable => not_ready(&format!("is not known: {}", object.message())),
            None => missing(Reason::DEPENDENCY_NOT_FOUND, id, namespace),
            Some(progress) if edge.is_met_by(progress.freshness) => return None,
            Some(Progress { cycle: Some(path), .. }) => not_ready(&format!("is held up by the dependsOn cycle {path}")),
            Some(progress) if progress.has_outdated_bundle => {
                Wait { ordering: true, ..not_ready("is not current: its Bundle has changes that are not built") }
            }
            Some(progress) if progress.is_suspended => {
                Wait { ordering: true, ..not_ready("is not current, and is suspended") }
            }
            Some(_) => Wait { ordering: true, ..not_ready("is not current yet") },
        };
        Some((Wait { requeue_after: edge.requeue_after, ..wait }, progress.and_then(|it| it.cycle.clone())))
    }
}

/// Of Consumers that are deleted together, dependents go first. On a cycle there is no order.
fn deletion_wait(catalog: &Catalog, id: Id, is_on_cycle: bool) -> Option<Wait> {
    let mut dependents = catalog.referrers(&id, Kind::Consumer).into_iter().filter(|_| !is_on_cycle);
    let leaving = dependents.find(|key| {
        catalog.consumer(key).is_some_and(|dependent| dependent.is_deleting())
            && catalog.dependencies_of(key).contains(&id.key)
    })?;
    let dependent = Id::new(Kind::Consumer, leaving);
    Some(wait(Reason::DEPENDENTS_REMAIN, &dependent, format!("{dependent} depends on it and is being deleted first")))
}
