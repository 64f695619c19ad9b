use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;

const THEN: &str = "2026-01-01T00:00:00Z";

/// Merges maps, and lets any other value replace.
fn merge(base: &mut Value, patch: &Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            patch.iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, patch) => *base = patch.clone(),
    }
}

/// A Consumer that has applied its input, with these changes.
fn consumer(changes: &[Value]) -> Consumer {
    let mut json = json!({
        "apiVersion": "", "kind": "Consumer",
        "metadata": {"namespace": "a", "name": "x", "generation": 1},
        "spec": {"bundleRef": {"name": "b"}, "target": {"command": {"name": "c"}}},
        "status": {"observedGeneration": 1, "stamp": "s", "observedStamp": "s", "observedInput": "i", "appliedInput": "i"},
    });
    [reported("True", "Succeeded")].iter().chain(changes).for_each(|change| merge(&mut json, change));
    serde_json::from_value(json).unwrap()
}

fn condition(kind: &str, status: &str, reason: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": "m", "observedGeneration": 1, "lastTransitionTime": THEN})
}

fn status(fields: Value) -> Value {
    json!({"status": fields})
}

fn reported(is_ready: &str, reason: &str) -> Value {
    status(json!({"conditions": [condition("Ready", is_ready, reason)]}))
}

fn failed(reason: &str) -> Value {
    let mut change = status(json!({"failures": 1, "lastFailure": {"at": THEN, "message": "m"}, "appliedInput": null}));
    merge(&mut change, &reported("False", reason));
    change
}

fn late(reason: &str) -> Value {
    let stalled = condition("Stalled", "True", "ProgressDeadlineExceeded");
    status(json!({"conditions": [condition("Ready", "False", reason), stalled]}))
}

fn gate(reason: &str, ordering: bool) -> Value {
    status(json!({"waitingFor": {"reason": reason, "message": "m", "object": "consumer/a/db", "ordering": ordering}}))
}

fn pushed() -> Value {
    status(json!({"stamp": "new"}))
}

fn running() -> Value {
    status(json!({"attempting": true}))
}

fn undownloaded() -> Value {
    status(json!({"agentWaitsFor": "bundle/a/b"}))
}

fn edited() -> Value {
    json!({"metadata": {"generation": 2}})
}

fn requested() -> Value {
    json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": "now"}}})
}

fn deleted() -> Value {
    json!({"metadata": {"deletionTimestamp": THEN}})
}

fn suspended() -> Value {
    json!({"spec": {"suspend": true}})
}

fn name_of(state: ConsumerState<'_>) -> String {
    format!("{state:?}").split('(').next().unwrap().to_owned()
}

/// The state, the reason, the readiness and the freshness, and whether it is settled or stalled.
fn gist(consumer: &Consumer) -> String {
    let verdict = consumer.verdict();
    let end = verdict.settled().map(|_| " settled").or(verdict.stall().map(|_| " stalled")).unwrap_or_default();
    format!(
        "{} {} {} {:?}{end}",
        name_of(verdict.state),
        verdict.reason(),
        verdict.readiness(),
        verdict.freshness(false)
    )
}

#[test]
fn each_status_has_one_reading() {
    let (silent, unseen) = (reported("False", "AgentSilent"), status(json!({"observedGeneration": 0})));
    let (queued, no_bundle) = (reported("Unknown", "Progressing"), status(json!({"stamp": null})));
    let (invalid, no_artifact) = (reported("False", "InvalidSpec"), reported("False", "ArtifactNotReady"));
    for (changes, expected) in [
        (vec![], "Ready Succeeded True Current settled"),
        // A Ready condition that the agent wrote before a change counts for nothing.
        (vec![pushed()], "AgentPending AgentPending Unknown Behind"),
        (vec![edited()], "AgentPending AgentPending Unknown Unchanged"),
        (vec![deleted()], "Deleting Deleting Unknown Behind"),
        (vec![gate("DependencyNotFound", false)], "Waiting DependencyNotFound False Unchanged"),
        (vec![gate("DependencyCycle", false)], "OnCycle DependencyCycle False Unchanged stalled"),
        // What has applied its input stays Ready through these.
        (vec![requested()], "AgentPending AgentPending True Current"),
        (vec![status(json!({"runOwed": true}))], "AgentPending AgentPending True Current"),
        (vec![running()], "Running Progressing True Current"),
        (vec![gate("ArtifactNotReady", true)], "Waiting ArtifactNotReady True Unchanged"),
        (vec![suspended()], "Suspended Suspended True Current settled"),
        (vec![suspended(), pushed()], "Suspended Suspended False Behind"),
        (vec![suspended(), deleted()], "Deleting Deleting Unknown Behind"),
        (vec![pushed(), gate("DependencyNotReady", true)], "Waiting DependencyNotReady False Behind"),
        // A wait that the gate has lifted is over, and one that the agent has met itself is not.
        (vec![reported("False", "DependencyCycle")], "AgentPending AgentPending Unknown Unchanged"),
        (vec![pushed(), no_artifact.clone()], "AgentPending AgentPending Unknown Behind"),
        (vec![pushed(), no_artifact, undownloaded()], "AgentWaiting ArtifactNotReady False Behind"),
        (vec![pushed(), reported("False", "TargetAhead")], "AgentWaiting TargetAhead False Behind"),
        (vec![pushed(), status(json!({"activity": "Queued"}))], "Attended Progressing Unknown Behind"),
        (vec![deleted(), status(json!({"activity": "Working"}))], "Attended Progressing Unknown Behind"),
        (vec![requested(), status(json!({"activity": "Queued"}))], "Attended Progressing True Current"),
        (vec![pushed(), queued.clone()], "Queued Progressing Unknown Behind"),
        (vec![pushed(), queued.clone(), unseen], "Queued Progressing Unknown Behind"),
        (vec![pushed(), queued, edited()], "AgentPending AgentPending Unknown Behind"),
        (vec![silent.clone(), running()], "AgentSilent AgentSilent False Unchanged"),
        (vec![silent, gate("ValuesNotFound", false)], "Waiting ValuesNotFound False Unchanged"),
        (vec![failed("ApplyFailed")], "Failing ApplyFailed False Behind"),
        (vec![failed("ApplyFailed"), running()], "Failing ApplyFailed False Behind"),
        (vec![failed("ApplyFailed"), edited()], "AgentPending AgentPending Unknown Behind"),
        (vec![failed("RetriesExceeded")], "GaveUp RetriesExceeded False Behind stalled"),
        (vec![failed("RetriesExceeded"), no_bundle], "GaveUp RetriesExceeded False Behind stalled"),
        (vec![failed("RetriesExceeded"), pushed()], "AgentPending AgentPending Unknown Behind"),
        (vec![failed("RetriesExceeded"), requested()], "AgentPending AgentPending Unknown Behind"),
        (vec![failed("RetriesExceeded"), deleted()], "Deleting Deleting Unknown Behind"),
        (vec![invalid.clone(), pushed(), suspended()], "Invalid InvalidSpec False Behind stalled"),
        (vec![invalid, edited()], "AgentPending AgentPending Unknown Unchanged"),
        (vec![late("ApplyFailed")], "Failing ApplyFailed False Unchanged stalled"),
        (vec![late("ApplyFailed"), pushed()], "Failing ApplyFailed False Behind"),
        (
            vec![late("ArtifactNotReady"), pushed(), undownloaded()],
            "AgentWaiting ArtifactNotReady False Behind stalled",
        ),
    ] {
        assert_eq!(gist(&consumer(&changes)), expected, "{}", json!(changes));
    }
}

#[test]
fn the_answers_about_a_random_status_do_not_contradict_each_other() {
    let reports = [
        vec![json!({}), json!({}), reported("Unknown", "Progressing"), late("ApplyFailed")],
        ["AgentSilent", "InvalidSpec", "ArtifactNotReady"].map(|reason| reported("False", reason)).into(),
        ["ApplyFailed", "RetriesExceeded"].map(failed).into(),
    ]
    .concat();
    let waits = [gate("DependencyCycle", false), gate("ValuesNotFound", false), gate("DependencyNotReady", true)];
    let others = [pushed(), running(), undownloaded(), edited(), requested(), deleted(), suspended()];
    let (mut random, mut seen) = (fastrand::Rng::with_seed(14), BTreeSet::new());
    for _ in 0..5000 {
        let mut changes = vec![random.choice(&reports).unwrap().clone()];
        changes.extend(others.iter().chain(&waits).filter(|_| random.u8(..7) == 0).cloned());
        let (consumer, case) = (consumer(&changes), json!(changes));
        let verdict = consumer.verdict();
        let (is_ready, is_settled) = (verdict.readiness() == ConditionStatus::True, verdict.settled().is_some());
        let is_current = verdict.freshness(false) == Freshness::Current;
        let is_stale = changes.contains(&pushed()) || changes.contains(&edited()) || changes.contains(&deleted());
        seen.insert(name_of(verdict.state));

        // When `wait` returns, the gate is open for dependents; and when that is open, the metric is 1.
        assert!(!is_settled || is_current, "{case}");
        assert!(!is_current || is_ready, "{case}");
        assert!(!is_ready || (!is_stale && consumer.status.conditions.is_true(&ConditionType::READY)), "{case}");
        assert!(!is_ready || verdict.stall().is_none(), "{case}");
        assert!(verdict.blamed().is_none() || verdict.is_held_up(), "{case}");
        assert_eq!(verdict.freshness(true), Freshness::Behind, "{case}");

        // No answer depends on the text of a message.
        let reworded: Consumer =
            serde_json::from_str(&json!(consumer).to_string().replace(r#""m""#, r#""Bundle ""#)).unwrap();
        assert_eq!(gist(&reworded), gist(&consumer), "{case}");
    }
    assert_eq!(seen.len(), 13, "{seen:?}");
}
