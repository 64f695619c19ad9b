//! Which Consumers are current, and which edges hold the others back.

use std::collections::BTreeMap;

use super::inputs::{inputs, missing, wait};
use crate::model::{Consumer, Edge, Freshness, Id, Key, Kind, Reason, Wait, catalog::Catalog, graph};

/// The gate in front of one Consumer.
pub struct Gate {
    /// Stands for its spec, values and artifact. Absent while one of them is missing.
    pub stamp: Option<String>,
    /// Absent if the gate is open.
    pub wait: Option<Wait>,
    pub satisfied_once: Vec<String>,
    freshness: Freshness,
    has_outdated_bundle: bool,
    /// The cycle that it is on, or that keeps it from becoming current.
    cycle: Option<String>,
}

pub struct Gates(BTreeMap<Key, Gate>);

impl Gates {
    /// Works out the gates of `roots`, and of all that they depend on.
    pub fn new(catalog: &Catalog, roots: impl IntoIterator<Item = Key>) -> Self {
        let analysis = graph::analyze(roots, |key| catalog.dependencies_of(key));
        let mut gates = Self(BTreeMap::new());
        for key in analysis.order {
            if let Some(consumer) = catalog.consumer(&key) {
                let gate = gates.gate(catalog, consumer, analysis.cycles.get(&key));
                gates.0.insert(key, gate);
            }
        }
        gates
    }

    pub fn get(&self, key: &Key) -> Option<&Gate> {
        self.0.get(key)
    }

    fn gate(&self, catalog: &Catalog, consumer: &Consumer, cycle: Option<&Vec<Key>>) -> Gate {
        let inputs = inputs(catalog, consumer);
        let stamp = inputs.as_ref().ok().map(|inputs| inputs.stamp.clone());
        let has_outdated_bundle = inputs.as_ref().is_ok_and(|inputs| inputs.is_outdated);
        let building = inputs.as_ref().ok().and_then(|inputs| inputs.building.clone());
        let (met_for_good, open): (Vec<_>, _) = consumer.edges().partition(|it| it.is_met_for_good(catalog, consumer));
        let own_id = Id::new(Kind::Consumer, consumer.metadata.key());

        let (wait, blocking_cycle) = if let Some(path) = cycle.map(|cycle| graph::format_path(cycle)) {
            let message = format!("dependsOn forms a cycle: {path}; remove one of these edges");
            (Some(wait(Reason::DEPENDENCY_CYCLE, &own_id, message)), Some(path))
        } else if let Err(wait) = inputs {
            (Some(wait), None)
        } else {
            let held = open.iter().filter_map(|edge| self.wait_on(catalog, consumer, edge));
            // What needs a person comes before what only needs time.
            (building.map(|wait| (wait, None)).into_iter().chain(held))
                .min_by_key(|(wait, _)| wait.ordering)
                .map_or((None, None), |(wait, cycle)| (Some(wait), cycle))
        };
        Gate {
            freshness: consumer.verdict_at(stamp.as_ref(), wait.as_ref()).freshness(has_outdated_bundle),
            wait: if consumer.is_deleting() { deletion_wait(catalog, own_id, cycle.is_some()) } else { wait },
            stamp,
            satisfied_once: met_for_good.iter().map(|edge| edge.to.to_string()).collect(),
            has_outdated_bundle,
            cycle: blocking_cycle,
        }
    }

    /// The wait that one edge causes, with the cycle behind it.
    fn wait_on(&self, catalog: &Catalog, from: &Consumer, edge: &Edge) -> Option<(Wait, Option<String>)> {
        let namespace = &from.metadata.namespace;
        let dependency = catalog.consumer(&edge.to).filter(|it| it.is_shared_with(namespace));
        let gate = dependency.and(self.0.get(&edge.to));
        let id = Id::new(Kind::Consumer, edge.to.clone());
        let not_ready = |why: &str| wait(Reason::DEPENDENCY_NOT_READY, &id, format!("{id} {why}"));
        let wait = match gate {
            None => missing(Reason::DEPENDENCY_NOT_FOUND, &id, namespace),
            Some(gate) if edge.is_met_by(gate.freshness) => return None,
            Some(Gate { cycle: Some(path), .. }) => not_ready(&format!("is held up by the dependsOn cycle {path}")),
            Some(gate) if gate.has_outdated_bundle => {
                Wait { ordering: true, ..not_ready("is not current: its Bundle has changes that are not built") }
            }
            Some(_) if dependency.is_some_and(|it| it.spec.suspend) => {
                Wait { ordering: true, ..not_ready("is not current, and is suspended") }
            }
            Some(_) => Wait { ordering: true, ..not_ready("is not current yet") },
        };
        Some((Wait { requeue_after: edge.requeue_after, ..wait }, gate.and_then(|gate| gate.cycle.clone())))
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
