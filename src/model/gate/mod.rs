//! The gate decides whether a Consumer may run, and otherwise what it waits for. These are pure functions of one snapshot.

mod claim;
pub mod flux;
mod inputs;
mod order;
mod pruning;
mod silence;
mod sites;

pub use claim::{Refusal, activity, claim, leave, with_runtime, write_status};
use order::Gates;
pub use order::prerequisites;
pub use pruning::{Lagging, Wave, judge_pruning};
pub use silence::Silences;

use crate::model::{Consumer, Id, Key, Kind, Object, Reason, Timestamp, Wait, catalog::Catalog, graph};

/// Brings the server's part of each affected Consumer's status up to date after an edit.
///
/// That change is the event which wakes the Consumer's agent, in the same transaction as its cause
/// and in the Consumer's own namespace.
pub fn refresh(before: &Catalog, after: &mut Catalog, now: Timestamp) {
    let affected = affected(before, after);
    let snapshot = after.clone();
    let gates = Gates::new(&snapshot, affected.iter().cloned());
    for key in &affected {
        let (Some(consumer), Some(gate)) = (snapshot.consumer(key), gates.get(key)) else { continue };
        let is_idle = consumer.verdict_at(gate.stamp.as_ref(), None).is_applied && !consumer.is_deleting();
        // A dependency's change is no news to a Consumer that has nothing to do.
        let concerns_it = |wait: &Wait| !(is_idle && wait.ordering && wait.reason == Reason::DEPENDENCY_NOT_READY);
        let waiting_for = gate.wait.clone().filter(concerns_it);
        let status = &consumer.status;
        if (&status.stamp, &status.waiting_for, &status.satisfied_once)
            != (&gate.stamp, &waiting_for, &gate.satisfied_once)
        {
            let mut updated = Consumer::clone(consumer);
            if status.stamp != gate.stamp {
                updated.status.stamped_at = Some(now);
            }
            updated.status.stamp.clone_from(&gate.stamp);
            updated.status.waiting_for = waiting_for;
            updated.status.satisfied_once.clone_from(&gate.satisfied_once);
            after.put(updated);
        }
    }
}

/// The Consumers whose gates an edit may have changed.
fn affected(before: &Catalog, after: &Catalog) -> Vec<Key> {
    let mut touched = Vec::new();
    for (id, old, _) in after.changes_since(before) {
        touched.push(id.clone());
        if let Some(Object::Consumer(old)) = old {
            // A dependency that is being deleted waits for its dependents.
            let named = old.dependencies().map(|(id, _)| id).filter(|id| id.kind == Kind::Consumer);
            touched.extend(named.filter(|id| after.consumer(&id.key).is_some_and(|it| it.is_deleting())));
            touched.extend(old.flux_target().map(|(id, _)| id));
        }
    }
    let followers = |id: &Id| {
        let naming = [Kind::Consumer, Kind::Kustomization, Kind::HelmRelease].into_iter();
        let naming = naming.flat_map(|kind| after.referrers(id, kind).into_iter().map(move |key| Id::new(kind, key)));
        let consumer = after.consumer(&id.key).filter(|_| id.kind == Kind::Consumer);
        naming.chain(consumer.and_then(|it| it.flux_target()).map(|(id, _)| id)).collect::<Vec<_>>()
    };
    let reached = graph::reachable(touched, followers).into_iter();
    reached.filter(|id| id.kind == Kind::Consumer).map(|id| id.key).collect()
}
