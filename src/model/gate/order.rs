//! Which Consumers are current, and which edges hold the others back.

use std::collections::BTreeMap;

use super::inputs::{inputs, missing, wait};
use crate::model::{Consumer, Dependency, Id, Key, Kind, Reason, Wait, catalog::Catalog, graph};

pub struct Verdict {
    pub stamp: Option<String>,
    pub wait: Option<Wait>,
    pub satisfied_once: Vec<String>,
    is_current: bool,
    is_unchanged: bool,
    has_outdated_bundle: bool,
    /// The cycle that it is on, or that keeps it from becoming current.
    cycle: Option<String>,
}

pub struct Verdicts(BTreeMap<Key, Verdict>);

impl Verdicts {
    /// Judges `roots` and all that they depend on.
    pub fn new(catalog: &Catalog, roots: impl IntoIterator<Item = Key>) -> Self {
        let analysis = graph::analyze(roots, |key| catalog.dependencies_of(key));
        let mut verdicts = Self(BTreeMap::new());
        for key in analysis.order {
            if let Some(consumer) = catalog.consumer(&key) {
                let verdict = verdicts.judge(catalog, consumer, analysis.cycles.get(&key));
                verdicts.0.insert(key, verdict);
            }
        }
        verdicts
    }

    pub fn get(&self, key: &Key) -> Option<&Verdict> {
        self.0.get(key)
    }

    fn judge(&self, catalog: &Catalog, consumer: &Consumer, cycle: Option<&Vec<Key>>) -> Verdict {
        let inputs = inputs(catalog, consumer);
        let stamp = inputs.as_ref().ok().map(|inputs| inputs.stamp.clone());
        let has_outdated_bundle = inputs.as_ref().is_ok_and(|inputs| inputs.is_outdated);
        let building = inputs.as_ref().ok().and_then(|inputs| inputs.building.clone());
        let satisfied_once = satisfied_once(catalog, consumer);
        let own_id = Id::new(Kind::Consumer, consumer.metadata.key());

        let (wait, blocking_cycle) = if let Some(path) = cycle.map(|cycle| graph::format_path(cycle)) {
            let message = format!("dependsOn forms a cycle: {path}; remove one of these edges");
            (Some(wait(Reason::DEPENDENCY_CYCLE, &own_id, message)), Some(path))
        } else if let Err(wait) = inputs {
            (Some(wait), None)
        } else {
            let open = consumer.dependencies().filter(|(key, _)| !satisfied_once.contains(&key.to_string()));
            let held = open.filter_map(|(key, edge)| self.edge(catalog, consumer, key, edge));
            // What needs a person comes before what only needs time.
            (building.map(|wait| (wait, None)).into_iter().chain(held))
                .min_by_key(|(wait, _)| wait.ordering)
                .map_or((None, None), |(wait, cycle)| (Some(wait), cycle))
        };
        let is_live = !has_outdated_bundle && !consumer.is_deleting();
        Verdict {
            is_current: is_live && wait.is_none() && consumer.is_ready_at(stamp.as_ref()),
            is_unchanged: is_live && consumer.status.is_unchanged_at(stamp.as_ref()),
            wait: if consumer.is_deleting() { deletion_wait(catalog, own_id, cycle.is_some()) } else { wait },
            stamp,
            satisfied_once,
            has_outdated_bundle,
            cycle: blocking_cycle,
        }
    }

    /// The wait that one edge causes, with the cycle behind it.
    fn edge(&self, catalog: &Catalog, from: &Consumer, key: Key, edge: &Dependency) -> Option<(Wait, Option<String>)> {
        let namespace = &from.metadata.namespace;
        let is_visible = catalog.consumer(&key).is_some_and(|target| target.is_shared_with(namespace));
        let verdict = self.0.get(&key).filter(|_| is_visible);
        let id = Id::new(Kind::Consumer, key);
        let not_ready = |why: &str| wait(Reason::DEPENDENCY_NOT_READY, &id, format!("{id} {why}"));
        let wait = match verdict {
            None => missing(Reason::DEPENDENCY_NOT_FOUND, &id, namespace),
            Some(verdict) if verdict.is_current || (edge.skip_unchanged && verdict.is_unchanged) => return None,
            Some(Verdict { cycle: Some(path), .. }) => not_ready(&format!("is held up by the dependsOn cycle {path}")),
            Some(verdict) if verdict.has_outdated_bundle => {
                Wait { ordering: true, ..not_ready("is not current: its Bundle has changes that are not built") }
            }
            Some(_) if catalog.consumer(&id.key).is_some_and(|target| target.spec.suspend) => {
                Wait { ordering: true, ..not_ready("is not current, and is suspended") }
            }
            Some(_) => Wait { ordering: true, ..not_ready("is not current yet") },
        };
        Some((Wait { requeue_after: edge.requeue_after, ..wait }, verdict.and_then(|verdict| verdict.cycle.clone())))
    }
}

/// Remembered in the dependent's status, so that it outlasts the dependency itself.
fn satisfied_once(catalog: &Catalog, consumer: &Consumer) -> Vec<String> {
    let has_been_ready = |key: &Key| {
        let target = catalog.consumer(key).filter(|target| target.is_shared_with(&consumer.metadata.namespace));
        target.is_some_and(|target| target.status.first_ready_at.is_some())
            || consumer.status.satisfied_once.contains(&key.to_string())
    };
    consumer
        .dependencies()
        .filter(|(key, edge)| edge.once && has_been_ready(key))
        .map(|(key, _)| key.to_string())
        .collect()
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
