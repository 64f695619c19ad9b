//! Keeps a Consumer's history by watching its status. The server sees every write, so no agent has to report it.

use std::sync::Arc;

use super::{
    inputs::Inputs,
    waves::{Entry, just_after},
};
use crate::model::{
    Approval, Consumer, ConsumerRun, ConsumerStatus, RunNotes, RunResult, Timestamp, input_hash, rollback_position,
};

const MAX_ENTRIES: usize = 16;

/// The history with all that the status tells. `inputs` is absent while one of them is missing.
pub fn updated(consumer: &Consumer, inputs: Option<&Inputs<'_>>, now: Timestamp) -> Arc<Vec<ConsumerRun>> {
    let mut runs = Vec::clone(&consumer.status.history);
    if !consumer.is_deleting() {
        assume_first(&mut runs, consumer, now);
        record(&mut runs, consumer, inputs, now);
    }
    if let Some(waves) = inputs.and_then(|inputs| inputs.waves.as_ref()) {
        let last_success = runs.iter().position(|run| run.succeeded_at.is_some());
        for (index, run) in runs.iter_mut().enumerate() {
            let is_live = index == 0 || Some(index) == last_success;
            match waves.find(run.latest_revision()) {
                // A revision that is served again is as far on as its new wave.
                Some(entry) if is_live && entry.wave != run.notes.wave => move_to(&mut run.notes, &entry, None),
                _ if run.notes.replaced_by.is_some() => {}
                Some(entry) if entry.wave == run.notes.wave => note_replacement(&mut run.notes, &entry),
                _ => (run.notes.replaced_by, run.notes.is_replaced_late) = (Some(just_after(run.notes.wave)), true),
            }
        }
    }
    if runs == *consumer.status.history { consumer.status.history.clone() } else { Arc::new(runs) }
}

/// Whether an attempt has begun and has no result yet.
pub fn is_attempting(status: &ConsumerStatus) -> bool {
    status.attempting || status.flux.as_ref().is_some_and(|flux| flux.attempt.is_some())
}

/// A Consumer that is older than its history begins that with what it has applied.
fn assume_first(runs: &mut Vec<ConsumerRun>, consumer: &Consumer, now: Timestamp) {
    if let Some(revision) = consumer.status.last_applied_revision.as_ref().filter(|_| runs.is_empty()) {
        begin(runs, consumer, consumer.status.applied_input.as_deref().unwrap_or_default(), revision, now);
        runs.iter_mut().for_each(|run| (run.result, run.succeeded_at) = (RunResult::Succeeded, Some(now)));
    }
}

fn record(runs: &mut Vec<ConsumerRun>, consumer: &Consumer, inputs: Option<&Inputs<'_>>, now: Timestamp) {
    let status = &consumer.status;
    // The status is that of one copy, which may be ahead of the others.
    let is_applied = status.is_unchanged()
        && status.agents.iter().all(|it| it.last_applied_revision == status.last_applied_revision);
    let is_tried = is_applied || status.failures > 0 || is_attempting(status);
    let (Some(input), Some(attempted), true) = (&status.observed_input, &status.last_attempted_revision, is_tried)
    else {
        return;
    };
    let observed = inputs.and_then(|inputs| observed_entry(inputs, status));
    let entry = observed.or_else(|| inputs?.waves.as_ref()?.find(attempted));
    if runs.first().is_none_or(|last| last.notes.input != *input) {
        let is_pinned = consumer.spec.pin == *attempted;
        // Or it is that of a copy that lags, and has yet to follow.
        let is_echo = runs.first().is_some_and(|last| {
            let is_older = entry.is_none_or(|entry| entry.wave < last.notes.wave) && !is_pinned;
            status.agents.len() > 1 && (is_older || (observed.is_none() && !status.attempting))
        });
        if is_echo {
            return;
        }
        begin(runs, consumer, input, attempted, now);
    }
    let Some(run) = runs.first_mut() else { return };
    if let Some(inputs) = inputs.filter(|inputs| observed.is_some() || inputs.waves.is_none()) {
        run.notes.settings.clone_from(&inputs.settings);
    }
    if let Some(entry) = entry.filter(|entry| entry.wave > run.notes.wave || run.notes.wave == Timestamp::default()) {
        let is_next = run.notes.replaced_by == Some(entry.wave) && run.succeeded_at.is_some();
        let same_since = is_next.then(|| run.notes.same_since.unwrap_or(run.notes.wave));
        run.notes.same_as = (entry.revision != run.revision).then(|| entry.revision.to_owned());
        move_to(&mut run.notes, &entry, same_since);
    }
    if status.failures > 0 {
        (run.result, run.recovered_at) = (RunResult::Failed, None);
        interrupt(run, now);
    } else if is_applied && (run.succeeded_at.is_none() || !(is_attempting(status) || status.run_owed)) {
        if run.result == RunResult::Failed && run.succeeded_at.is_some() {
            run.recovered_at = Some(now);
        }
        run.result = RunResult::Succeeded;
        run.succeeded_at.get_or_insert(now);
    }
}

/// The entry that the status is about, if that is about the present spec and values too.
fn observed_entry<'a>(inputs: &Inputs<'a>, status: &ConsumerStatus) -> Option<Entry<'a>> {
    let waves = inputs.waves.as_ref()?;
    // A Flux object's stamp changes with each piece of its news.
    let is_observed = |entry: &Entry<'_>| match inputs.flux {
        Some(_) => Some(input_hash(&inputs.settings, entry.revision)) == status.observed_input,
        None => Some(entry.stamp(&inputs.settings, None)) == status.observed_stamp,
    };
    let likely = status.last_attempted_revision.as_ref().and_then(|revision| waves.find(revision));
    likely.into_iter().chain(waves.iter()).find(is_observed)
}

fn begin(runs: &mut Vec<ConsumerRun>, consumer: &Consumer, input: &str, revision: &str, now: Timestamp) {
    if let Some(last) = runs.first_mut() {
        if last.result == RunResult::Running {
            last.result = RunResult::Superseded;
        }
        interrupt(last, now);
    }
    // An edit runs under the approval of its revision.
    let earlier = runs.first().filter(|last| last.has_revision(revision)).and_then(|last| last.approval.as_deref());
    let approval = consumer.status.approvals.iter().find(|approval| approval.revision == revision).or(earlier);
    let run = ConsumerRun {
        number: runs.first().map_or(1, |last| last.number + 1),
        revision: revision.to_owned(),
        started_at: now,
        result: RunResult::Running,
        succeeded_at: None,
        interrupted_at: None,
        recovered_at: None,
        approval: approval
            .map(|approval| Box::new(Approval { has_soaked: false, is_proven: false, ..approval.clone() })),
        pinned: consumer.spec.pin == revision,
        notes: RunNotes { input: input.to_owned(), ..RunNotes::default() },
    };
    runs.insert(0, run);
    if runs.len() > MAX_ENTRIES {
        // The last success stays however many failures follow it, and the way back however many edits.
        let needed = [runs.iter().position(|run| run.succeeded_at.is_some()), rollback_position(runs)];
        let spare = (0..runs.len()).rfind(|at| !needed.contains(&Some(*at)));
        spare.into_iter().for_each(|at| drop(runs.remove(at)));
    }
}

fn interrupt(run: &mut ConsumerRun, now: Timestamp) {
    if run.succeeded_at.is_some() {
        run.interrupted_at.get_or_insert(now);
    }
}

fn move_to(notes: &mut RunNotes, entry: &Entry<'_>, same_since: Option<Timestamp>) {
    (notes.wave, notes.same_since) = (entry.wave, same_since);
    note_replacement(notes, entry);
}

fn note_replacement(notes: &mut RunNotes, entry: &Entry<'_>) {
    (notes.replaced_by, notes.is_replaced_late) = (entry.replaced_by, entry.is_replaced_late);
}
