//! The gate decides whether a Consumer may run, and otherwise what it waits for. These are pure functions of one snapshot.

// A wait is as usual a result as the other, so boxing it would save nothing.
#![expect(clippy::result_large_err)]

mod approval;
mod bottleneck;
mod choice;
mod claim;
mod findings;
pub mod flux;
mod history;
mod inputs;
mod order;
mod progress;
mod pruning;
mod retention;
mod silence;
mod sites;
mod waves;

pub use approval::{NotApproved, approval_news, approve};
pub use claim::{Refusal, activity, claim, has_moved, leave, with_runtime, write_status};
use findings::Changes;
pub use findings::Findings;
pub use order::prerequisites;
use order::{Gate, Gates};
pub use pruning::{Lagging, Wave, judge_pruning};
pub use retention::revisions_in_use;
pub use silence::Silences;

use crate::model::{Consumer, Id, Key, Kind, Reason, Timestamp, Wait, catalog::Catalog, is_default};

/// Brings the server's part of each affected Consumer's status up to date after an edit.
///
/// That change is the event which wakes the Consumer's agent, in the same transaction as its cause
/// and in the Consumer's own namespace.
pub fn refresh(before: &Catalog, after: &mut Catalog, now: Timestamp) {
    settle(after, Changes::between(before, after), now);
}

/// The same for some Consumers, because time has passed.
pub fn review(catalog: &mut Catalog, keys: Vec<Key>, now: Timestamp) {
    let moved = keys.into_iter().map(|key| Id::new(Kind::Consumer, key)).collect();
    settle(catalog, Changes { moved, ..Changes::default() }, now);
}

fn settle(catalog: &mut Catalog, changes: Changes, now: Timestamp) {
    let snapshot = catalog.clone();
    store(catalog, &Gates::new(&snapshot, changes, now), now);
}

fn store(catalog: &mut Catalog, gates: &Gates<'_>, now: Timestamp) {
    catalog.findings = gates.findings.clone();
    for (key, gate) in &gates.gates {
        if let Some(updated) = catalog.consumer(key).and_then(|consumer| with_gate(consumer, gate, now)) {
            catalog.put(updated);
        }
    }
}

/// Nothing if its status says all that already.
fn with_gate(consumer: &Consumer, gate: &Gate<'_>, now: Timestamp) -> Option<Consumer> {
    let is_idle = consumer.verdict_at(gate.stamp.as_ref(), None).is_applied && !consumer.is_deleting();
    // A dependency's change is no news to a Consumer that has nothing to do.
    let is_of_order = |wait: &Wait| wait.ordering && (wait.reason == Reason::DEPENDENCY_NOT_READY || wait.is_planned());
    let waiting_for = gate.wait.as_ref().filter(|wait| !(is_idle && is_of_order(wait))).or(gate.hold.as_ref());
    let (old, notes) = (&consumer.status, Some(&gate.notes).filter(|notes| !is_default(*notes)));
    let is_same = (&old.stamp, old.waiting_for.as_ref(), &old.satisfied_once)
        == (&gate.stamp, waiting_for, &gate.satisfied_once)
        && (&old.history, &old.approvals, old.gate.as_deref()) == (&gate.history, &gate.approvals, notes);
    if is_same {
        return None;
    }
    let mut updated = consumer.clone();
    let status = &mut updated.status;
    if status.stamp != gate.stamp {
        (status.stamp, status.stamped_at) = (gate.stamp.clone(), Some(now));
    }
    (status.waiting_for, status.satisfied_once) = (waiting_for.cloned(), gate.satisfied_once.clone());
    (status.history, status.approvals, status.gate) =
        (gate.history.clone(), gate.approvals.clone(), notes.cloned().map(Box::new));
    Some(updated)
}
