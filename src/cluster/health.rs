//! Whether an object has become what its spec asks, by the rules of kstatus and Flux's for Jobs.
//!
//! The cluster suite compiles this file to compare it with those libraries, so it uses nothing of the crate.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

/// How long a new Pod may be unschedulable before it has failed.
const TIME_TO_SCHEDULE: SignedDuration = SignedDuration::from_secs(15);
const UNOBSERVED: &str = "its controller has not seen this generation";

#[derive(Debug, PartialEq)]
pub enum Health {
    Current,
    InProgress(String),
    Failed(String),
}

/// The first rule that is not met gives the health.
type Rules = Result<(), Health>;

pub fn of(object: &Value, now: Timestamp) -> Health {
    judge(object, now).err().unwrap_or(Health::Current)
}

pub fn is_complete(job: &Value) -> bool {
    condition(job, "Complete", "True").is_some()
}

fn judge(object: &Value, now: Timestamp) -> Rules {
    let (spec, status) = (&object["spec"], &object["status"]);
    let group = text(&object["apiVersion"]).split_once('/').map_or("", |(group, _)| group);
    let kind = (group, text(&object["kind"]));
    // A Job that has finished stays so while it is deleted.
    if kind != ("batch", "Job") {
        any_kind(object)?;
    }
    match kind {
        ("batch", "Job") => job(object),
        ("apps" | "extensions", "Deployment") => deployment(object),
        ("apps" | "extensions", "ReplicaSet") => replica_set(object),
        ("apps" | "extensions", "DaemonSet") => daemon_set(object),
        ("apps", "StatefulSet") => stateful_set(object),
        ("", "Pod") => pod(object, now),
        ("", "PersistentVolumeClaim") => require(status["phase"] == "Bound", "it is not bound"),
        ("", "Service") => {
            require(spec["type"] != "LoadBalancer" || !text(&spec["clusterIP"]).is_empty(), "it has no cluster IP")
        }
        ("apiextensions.k8s.io", "CustomResourceDefinition") => definition(object),
        ("", "ConfigMap" | "Secret") | ("batch", "CronJob") | ("policy", "PodDisruptionBudget") => Ok(()),
        _ => match conditions(object).find(|(kind, holds, _)| *kind == "Ready" && is_status(holds)) {
            Some((_, "False" | "Unknown", ready)) => Err(Health::InProgress(explain(ready))),
            _ => Ok(()),
        },
    }
}

fn any_kind(object: &Value) -> Rules {
    require(text(&object["metadata"]["deletionTimestamp"]).is_empty(), "it is being deleted")?;
    let generations = object["metadata"]["generation"].as_i64().zip(object["status"]["observedGeneration"].as_i64());
    require(generations.is_none_or(|(wanted, seen)| wanted == seen), UNOBSERVED)?;
    conditions(object).try_for_each(|found| match found {
        ("Reconciling", "True", condition) => Err(Health::InProgress(explain(condition))),
        ("Stalled", "True", condition) => Err(Health::Failed(explain(condition))),
        _ => Ok(()),
    })
}

fn job(object: &Value) -> Rules {
    if object["spec"]["suspend"] == true {
        return Ok(());
    }
    match conditions(object).find(|found| matches!(found, ("Complete" | "Failed", "True", _))) {
        Some(("Failed", _, failed)) => Err(Health::Failed(explain(failed))),
        end => require(end.is_some(), "it has not completed"),
    }
}

fn deployment(object: &Value) -> Rules {
    let progress =
        |reason| conditions(object).filter(move |(kind, _, found)| *kind == "Progressing" && found["reason"] == reason);
    if let Some((.., exceeded)) = progress("ProgressDeadlineExceeded").next() {
        return Err(Health::Failed(explain(exceeded)));
    }
    replicas(object, &["updatedReplicas", "readyReplicas"])?;
    at_least(object, count(object, "updatedReplicas"), &["availableReplicas"])?;
    // Without a deadline, the controller does not report progress.
    let has_deadline =
        object["spec"]["progressDeadlineSeconds"].as_i64().is_some_and(|limit| limit != i64::from(i32::MAX));
    let has_rolled_out = progress("NewReplicaSetAvailable").any(|(_, holds, _)| holds == "True");
    require(has_rolled_out || !has_deadline, "its new ReplicaSet is not available")?;
    require(condition(object, "Available", "True").is_some(), "it is not available")
}

fn replica_set(object: &Value) -> Rules {
    if let Some(failure) = condition(object, "ReplicaFailure", "True") {
        return Err(Health::InProgress(explain(failure)));
    }
    at_least(object, wanted(object), &["fullyLabeledReplicas", "availableReplicas", "readyReplicas"])?;
    no_surplus(object)
}

fn daemon_set(object: &Value) -> Rules {
    let status = &object["status"];
    require(object["metadata"]["generation"].is_i64() && status["observedGeneration"].is_i64(), UNOBSERVED)?;
    let nodes = status["desiredNumberScheduled"].as_i64().ok_or(Health::InProgress(UNOBSERVED.into()))?;
    at_least(object, nodes, &["currentNumberScheduled", "updatedNumberScheduled", "numberAvailable", "numberReady"])
}

fn stateful_set(object: &Value) -> Rules {
    let (strategy, status) = (&object["spec"]["updateStrategy"], &object["status"]);
    if strategy["type"] == "OnDelete" {
        return Ok(());
    }
    replicas(object, &["readyReplicas"])?;
    if let Some(held_back) = strategy["rollingUpdate"]["partition"].as_i64() {
        return at_least(object, wanted(object).saturating_sub(held_back), &["updatedReplicas"]);
    }
    at_least(object, wanted(object), &["currentReplicas"])?;
    require(text(&status["currentRevision"]) == text(&status["updateRevision"]), "its pods are being updated")
}

fn pod(object: &Value, now: Timestamp) -> Rules {
    let status = &object["status"];
    let crashing = || {
        let mut containers = status["containerStatuses"].as_array().into_iter().flatten();
        containers.find(|container| container["state"]["waiting"]["reason"] == "CrashLoopBackOff")
    };
    let unschedulable = || {
        let created = text(&object["metadata"]["creationTimestamp"]).parse().unwrap_or(Timestamp::UNIX_EPOCH);
        condition(object, "PodScheduled", "False").filter(|scheduled| {
            scheduled["reason"] == "Unschedulable" && now.duration_since(created) >= TIME_TO_SCHEDULE
        })
    };
    let failure = match text(&status["phase"]) {
        "Succeeded" => return Ok(()),
        "Running" if condition(object, "Ready", "True").is_some() => return Ok(()),
        // For kstatus it is current, since it has ended. That is no ground for Ready.
        "Failed" => Some(status["message"].as_str().unwrap_or("a container ended with an error").to_owned()),
        "Running" => crashing().map(|container| format!("container {} keeps crashing", text(&container["name"]))),
        "Pending" => unschedulable().map(explain),
        _ => None,
    };
    Err(failure.map_or_else(|| Health::InProgress("it is not ready".into()), Health::Failed))
}

fn definition(object: &Value) -> Rules {
    for found in conditions(object) {
        match found {
            ("Established", "True", _) => return Ok(()),
            ("Established", "False", condition) if condition["reason"] == "Installing" => {}
            ("Established" | "NamesAccepted", "False", condition) => return Err(Health::Failed(explain(condition))),
            _ => {}
        }
    }
    require(false, "it is not established")
}

/// It has as many replicas as it should, and that many count under each of `fields`.
fn replicas(object: &Value, fields: &[&str]) -> Rules {
    at_least(object, wanted(object), &["replicas"])?;
    at_least(object, wanted(object), fields)?;
    no_surplus(object)
}

fn no_surplus(object: &Value) -> Rules {
    require(count(object, "replicas") <= wanted(object), "old pods are still running")
}

fn at_least(object: &Value, wanted: i64, fields: &[&str]) -> Rules {
    match fields.iter().find(|field| count(object, field) < wanted) {
        Some(field) => Err(Health::InProgress(format!("{field} is {} of {wanted}", count(object, field)))),
        None => Ok(()),
    }
}

fn require(holds: bool, otherwise: &str) -> Rules {
    if holds { Ok(()) } else { Err(Health::InProgress(otherwise.into())) }
}

fn wanted(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

fn count(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or(0)
}

/// Each condition's type and status, and the whole of it.
fn conditions(object: &Value) -> impl Iterator<Item = (&str, &str, &Value)> {
    let all = object["status"]["conditions"].as_array().into_iter().flatten();
    all.map(|condition| (text(&condition["type"]), text(&condition["status"]), condition))
}

fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    conditions(object).find(|found| (found.0, found.1) == (kind, status)).map(|(.., condition)| condition)
}

fn is_status(text: &str) -> bool {
    matches!(text, "True" | "False" | "Unknown")
}

fn explain(condition: &Value) -> String {
    let said = [&condition["message"], &condition["reason"]].map(text).into_iter().find(|said| !said.is_empty());
    said.map_or_else(|| format!("{} is {}", text(&condition["type"]), text(&condition["status"])), str::to_owned)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
