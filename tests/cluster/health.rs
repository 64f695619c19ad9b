//! `wait: true`.

use serde_json::{Value, json};

use crate::{cases::*, support::*};

#[test]
fn a_wait_ends_when_all_that_was_applied_is_healthy() {
    run_all(&[
        ("daemons", a_daemon_set_is_waited_for_whatever_its_strategy),
        ("relapse", an_object_that_breaks_during_the_wait_is_noticed),
        ("itself", neither_the_consumer_nor_a_skipped_object_is_waited_for),
        ("completes", a_job_that_completes_and_vanishes_is_done_for_this_input),
        ("fails", a_job_that_fails_and_vanishes_has_failed),
        ("unseen", a_job_that_completes_between_two_attempts_is_done),
    ]);
}

fn wait() -> Value {
    json!({"wait": true})
}

fn daemons(ready: u32) -> Value {
    json!({"status": {
        "observedGeneration": 1,
        "desiredNumberScheduled": 3,
        "currentNumberScheduled": 3,
        "updatedNumberScheduled": 3,
        "numberAvailable": ready,
        "numberReady": ready,
    }})
}

fn a_daemon_set_is_waited_for_whatever_its_strategy(case: &Case) {
    let set = with(workload("DaemonSet", "set", json!({})), json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}));
    case.apply_as("sheaf", &set);
    case.cluster.patch("daemonset", "set", daemons(0));
    case.start(&[&set], wait(), json!({"timeout": "5s"}));
    assert_contains(case.outcome().unwrap_err(), "waiting for DaemonSet default/set: numberAvailable is 0 of 3");
    case.cluster.patch("daemonset", "set", daemons(3));
    case.rerun().unwrap();
}

fn an_object_that_breaks_during_the_wait_is_noticed(case: &Case) {
    let (thing, slow) = (custom("Thing", "v1", "early", json!({})), workload("DaemonSet", "slow", json!({})));
    case.start(&[&crd("Thing", &[("v1", json!({}))]), &thing, &slow], wait(), json!({}));
    case.cluster.until("thing", "early", Value::is_object);
    case.cluster.until("daemonset", "slow", Value::is_object);
    let stalled = json!([{"type": "Stalled", "status": "True", "message": "it broke"}]);
    case.cluster.patch("thing", "early", json!({"status": {"conditions": stalled}}));
    case.cluster.patch("daemonset", "slow", daemons(3));
    assert_contains(case.outcome().unwrap_err(), "Thing default/early has failed: it broke");
}

fn neither_the_consumer_nor_a_skipped_object_is_waited_for(case: &Case) {
    let existing = mark(&workload("Deployment", "existing", json!({})), "ssa", "IfNotPresent");
    case.cluster.apply(std::slice::from_ref(&existing));
    case.start(&[&case.consumer(wait(), json!({})), &existing], wait(), json!({}));
    case.outcome().unwrap();
    assert_eq!(
        case.cluster.get("consumer", "itself")["metadata"]["annotations"]["sheaf.dev/consumer"],
        "default/itself"
    );
}

fn brief_job(name: &str) -> Value {
    job(name, "main:1", json!({"ttlSecondsAfterFinished": 0}))
}

/// Ends the Job as its controller would, and waits until Kubernetes has deleted it.
fn finish(case: &Case, name: &str, end: &str) {
    let uid = case.cluster.until("job", name, Value::is_object)["metadata"]["uid"].clone();
    let at = "2020-01-01T00:00:00Z";
    let holds = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": at, "message": "it ran"});
    let status = match end {
        "Complete" => {
            json!({"conditions": [holds("SuccessCriteriaMet"), holds(end)], "succeeded": 1, "completionTime": at})
        }
        _ => json!({"conditions": [holds("FailureTarget"), holds(end)], "failed": 1}),
    };
    case.cluster.patch("job", name, json!({"status": with(status, json!({"startTime": at}))}));
    case.cluster.until("job", name, |job| job["metadata"]["uid"] != uid);
}

fn a_job_that_completes_and_vanishes_is_done_for_this_input(case: &Case) {
    let spec = json!({"timeout": "5s", "retryInterval": "100ms"});
    case.start(&[&brief_job("once"), &workload("DaemonSet", "late", json!({}))], wait(), spec);
    finish(case, "once", "Complete");
    let failures = || case.server.get("consumer", case.name)["status"]["failures"].as_u64().unwrap_or(0);
    let seen = failures();
    eventually_eq(|| failures() > seen, true);
    case.cluster.patch("daemonset", "late", daemons(3));
    case.server.reason("consumer", case.name, "Succeeded");
    assert!(case.cluster.get("job", "once").is_null());

    case.cluster.request("consumer", case.name);
    finish(case, "once", "Complete");
}

fn a_job_that_fails_and_vanishes_has_failed(case: &Case) {
    case.start(&[&brief_job("doomed")], wait(), json!({}));
    finish(case, "doomed", "Failed");
    assert_contains(case.outcome().unwrap_err(), "Job default/doomed has failed: it ran");

    case.cluster.request("consumer", case.name);
    case.cluster.until("job", "doomed", Value::is_object);
    case.cluster.kubectl("delete job doomed").ok();
    assert_contains(case.outcome().unwrap_err(), "it was deleted before it finished");
}

fn a_job_that_completes_between_two_attempts_is_done(case: &Case) {
    case.start(&[&brief_job("long")], wait(), json!({"timeout": "4s", "retryInterval": "4s"}));
    assert_contains(case.outcome().unwrap_err(), "timed out");
    finish(case, "long", "Complete");
    case.server.reason("consumer", case.name, "Succeeded");
    assert!(case.cluster.get("job", "long").is_null());
}
