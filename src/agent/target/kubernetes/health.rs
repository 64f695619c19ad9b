//! Whether an object has become what its spec asks, by the conventions of kstatus.

use serde_json::Value;

use crate::kubernetes::cluster::text;

#[derive(Debug, PartialEq)]
pub enum Health {
    Current,
    InProgress(String),
    Failed(String),
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|condition| condition["type"] == kind)
        .unwrap_or(&Value::Null)
}

fn unless(is_current: bool, why: impl Into<String>) -> Health {
    if is_current { Health::Current } else { Health::InProgress(why.into()) }
}

pub fn of(object: &Value) -> Health {
    let (spec, status) = (&object["spec"], &object["status"]);
    let holds = |kind: &str| condition(object, kind)["status"] == "True";
    let message = |kind: &str| text(condition(object, kind), "/message").to_owned();
    let count = |field: &str| status[field].as_i64().unwrap_or(0);
    let all = |wanted: i64, fields: &[&str]| match fields.iter().find(|field| count(field) != wanted) {
        Some(field) => Health::InProgress(format!("{field} is {} of {wanted}", count(field))),
        None => Health::Current,
    };
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let group = text(object, "/apiVersion").split_once('/').map_or("", |(group, _)| group);
    let is_unobserved = status["observedGeneration"] != object["metadata"]["generation"]
        && (group == "apps" && object["kind"] != "ControllerRevision" || status["observedGeneration"].is_i64());

    match (group, text(object, "/kind")) {
        _ if !object["metadata"]["deletionTimestamp"].is_null() => Health::InProgress("it is being deleted".into()),
        _ if is_unobserved => Health::InProgress("its controller has not seen this generation".into()),
        _ if holds("Stalled") => Health::Failed(message("Stalled")),
        _ if holds("Reconciling") => Health::InProgress(message("Reconciling")),
        ("apps", "Deployment") if condition(object, "Progressing")["reason"] == "ProgressDeadlineExceeded" => {
            Health::Failed(message("Progressing"))
        }
        ("apps", "Deployment") => all(replicas, &["updatedReplicas", "availableReplicas", "replicas"]),
        ("apps", "ReplicaSet") => all(replicas, &["availableReplicas", "replicas"]),
        ("apps", "DaemonSet" | "StatefulSet") if spec["updateStrategy"]["type"] == "OnDelete" => Health::Current,
        ("apps", "DaemonSet") => all(count("desiredNumberScheduled"), &["updatedNumberScheduled", "numberAvailable"]),
        ("apps", "StatefulSet") => {
            let held_back = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
            match all(replicas, &["readyReplicas", "replicas"]) {
                Health::Current => {
                    unless(count("updatedReplicas") >= replicas - held_back, "its pods are being updated")
                }
                waiting => waiting,
            }
        }
        ("batch", "Job") if holds("Failed") => Health::Failed(message("Failed")),
        ("batch", "Job") => unless(holds("Complete") || spec["suspend"] == true, "it has not completed"),
        ("", "Pod") if status["phase"] == "Failed" => Health::Failed(text(status, "/message").to_owned()),
        ("", "Pod") => unless(status["phase"] == "Succeeded" || holds("Ready"), "it is not ready"),
        ("", "PersistentVolumeClaim") => unless(status["phase"] == "Bound", "it is not bound"),
        ("apiextensions.k8s.io", _) if condition(object, "NamesAccepted")["status"] == "False" => {
            Health::Failed(message("NamesAccepted"))
        }
        ("apiextensions.k8s.io", _) => unless(holds("Established"), "it is not established"),
        _ => unless(condition(object, "Ready").is_null() || holds("Ready"), message("Ready")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn objects_are_judged_by_their_kind_or_else_by_their_conditions() {
        let with = |kind: &str, status: &str| json!({"conditions": [{"type": kind, "status": status}]});
        let rolled = |updated: u32, total: u32| json!({"observedGeneration": 2, "updatedReplicas": updated, "availableReplicas": 1, "readyReplicas": 1, "replicas": total});
        for (api_version, kind, status, expected) in [
            ("v1", "ConfigMap", json!(null), "Current"),
            ("apps/v1", "Deployment", json!({}), "InProgress"),
            ("apps/v1", "Deployment", rolled(1, 2), "InProgress"),
            ("apps/v1", "Deployment", rolled(1, 1), "Current"),
            ("apps/v1", "StatefulSet", rolled(0, 1), "InProgress"),
            ("apps/v1", "StatefulSet", rolled(1, 1), "Current"),
            ("batch/v1", "Job", json!({}), "InProgress"),
            ("batch/v1", "Job", with("Failed", "True"), "Failed"),
            ("x.io/v1", "Thing", json!({"observedGeneration": 1}), "InProgress"),
            ("x.io/v1", "Thing", with("Ready", "False"), "InProgress"),
            ("x.io/v1", "Thing", with("Stalled", "True"), "Failed"),
            ("x.io/v1", "Thing", with("Ready", "True"), "Current"),
        ] {
            let object =
                json!({"apiVersion": api_version, "kind": kind, "metadata": {"generation": 2}, "status": status});
            assert!(format!("{:?}", of(&object)).starts_with(expected), "{object}");
        }
    }
}
