//! Compares Sheaf's health rules with kstatus and Flux's Job reader, on generated objects.

#[allow(dead_code)]
#[path = "../../src/cluster/health.rs"]
mod rules;

use std::{collections::BTreeSet, process::Command};

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::{process::run_with_input, *};
use rules::Health;

const KINDS: [(&str, &str); 19] = [
    ("apps/v1", "Deployment"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "ControllerRevision"),
    ("extensions/v1beta1", "Deployment"),
    ("batch/v1", "Job"),
    ("batch/v1", "CronJob"),
    ("v1", "Pod"),
    ("v1", "Service"),
    ("v1", "PersistentVolumeClaim"),
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "Namespace"),
    ("policy/v1", "PodDisruptionBudget"),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("example.com/v1", "Widget"),
    ("example.com/v1", "Deployment"),
    ("example.com/v1", "Job"),
];
const COUNTS: &str = "observedGeneration replicas updatedReplicas readyReplicas availableReplicas currentReplicas \
    fullyLabeledReplicas desiredNumberScheduled currentNumberScheduled updatedNumberScheduled numberAvailable numberReady";
const CONDITIONS: &str = "Ready Available Progressing ReplicaFailure Complete Failed PodScheduled Established NamesAccepted Stalled Reconciling";

fn one_of(rng: &mut Rng, choices: Value) -> Value {
    rng.choice(choices.as_array().unwrap()).unwrap().clone()
}

/// Mostly the `usual` number, so that each rule is often the only one that is broken.
fn number(rng: &mut Rng, usual: u32) -> Value {
    if rng.u8(..10) == 0 { one_of(rng, json!([null, 0, 1, 2, 3])) } else { usual.into() }
}

fn generate(rng: &mut Rng, (api_version, kind): (&str, &str)) -> Value {
    let usual = rng.u32(..3);
    let mut conditions = Vec::new();
    for kind in CONDITIONS.split(' ') {
        let reason = match kind {
            "Progressing" => {
                json!(["NewReplicaSetAvailable", "NewReplicaSetAvailable", "ProgressDeadlineExceeded", ""])
            }
            _ => json!(["Installing", "Unschedulable", ""]),
        };
        let status = one_of(rng, json!(["True", "True", "True", "False", "False", "Unknown", ""]));
        let times = if matches!(kind, "Stalled" | "Reconciling") { rng.usize(..11) / 10 } else { rng.usize(..2) };
        conditions.extend(vec![json!({"type": kind, "status": status, "reason": one_of(rng, reason)}); times]);
    }
    rng.shuffle(&mut conditions);
    let waiting = one_of(rng, json!(["CrashLoopBackOff", "ContainerCreating"]));
    let mut status = json!({
        "conditions": conditions,
        "phase": one_of(rng, json!([null, "Pending", "Pending", "Running", "Running", "Succeeded", "Failed", "Unknown", "Bound"])),
        "currentRevision": one_of(rng, json!([null, "a", "a", "b"])),
        "updateRevision": one_of(rng, json!([null, "a", "a"])),
        "startTime": one_of(rng, json!([null, "2020-01-01T00:00:00Z"])),
        "containerStatuses": [{"name": "main", "state": {"waiting": {"reason": waiting}}}],
    });
    COUNTS.split(' ').for_each(|field| status[field] = number(rng, usual));
    let object = json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {
            "name": "n",
            "generation": number(rng, usual),
            "creationTimestamp": one_of(rng, json!(["2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z"])),
            "deletionTimestamp": (rng.u8(..20) == 0).then_some("2020-01-01T00:00:00Z"),
        },
        "spec": {
            "replicas": number(rng, usual),
            "progressDeadlineSeconds": one_of(rng, json!([null, 600, 600, i32::MAX])),
            "suspend": one_of(rng, json!([null, null, false, true])),
            "type": one_of(rng, json!([null, "LoadBalancer"])),
            "clusterIP": one_of(rng, json!([null, "", "None"])),
            "updateStrategy": {
                "type": one_of(rng, json!([null, "RollingUpdate", "RollingUpdate", "OnDelete"])),
                "rollingUpdate": {"partition": one_of(rng, json!([null, null, 0, 1, 3]))},
            },
        },
        "status": (rng.u8(..20) != 0).then_some(status),
    });
    // Drops the nulls.
    with(json!({}), object)
}

#[test]
fn health_is_what_flux_would_find_except_that_a_failed_pod_has_failed() {
    let mut rng = Rng::with_seed(1);
    let objects: Vec<Value> =
        KINDS.iter().cycle().take(KINDS.len() * 1500).map(|kind| generate(&mut rng, *kind)).collect();
    let mut go = Command::new("go");
    go.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/kstatus")).args(["run", "."]);
    let statuses = run_with_input(&mut go, String::from_iter(objects.iter().map(|object| format!("{object}\n")))).ok();
    assert_eq!(statuses.lines().count(), objects.len());

    let mut seen = BTreeSet::new();
    for (object, status) in objects.iter().zip(statuses.lines()) {
        let expected = match status {
            "Current" if object["kind"] == "Pod" && object["status"]["phase"] == "Failed" => "Failed",
            "Terminating" | "Unknown" => "InProgress",
            status => status,
        };
        let found = match rules::of(object, Timestamp::now()) {
            Health::Current => "Current",
            Health::InProgress(_) => "InProgress",
            Health::Failed(_) => "Failed",
        };
        assert_eq!(found, expected, "{object:#}");
        seen.insert((text(&object["apiVersion"]), text(&object["kind"]), found));
    }
    assert_eq!(seen.len(), KINDS.len() * 3, "some kind never had one of the results: {seen:?}");
}
