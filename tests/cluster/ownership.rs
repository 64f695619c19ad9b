//! Whose fields go, and whose stay.

use serde_json::{Value, json};

use crate::{cases::*, support::*};

const FLUX: &str = "kustomize-controller";

#[test]
fn a_field_that_git_lacks_goes_unless_the_object_is_shared() {
    run_all(&[
        ("merge", a_shared_object_keeps_the_fields_of_flux),
        ("strings", a_key_dropped_from_string_data_goes),
        ("adopt", an_object_without_managers_loses_what_git_lacks_and_keeps_what_the_cluster_gave_it),
        ("clash", a_field_added_by_hand_does_not_fail_the_dry_run),
        ("orphan", orphaning_gives_the_fields_to_whoever_applies_next),
        ("left", whatever_is_left_behind_is_given_up),
        ("rightless", orphaning_ends_a_deletion_that_has_lost_its_rights),
    ]);
}

fn data(case: &Case, kind: &str, name: &str) -> Value {
    case.cluster.get(kind, name)["data"].clone()
}

fn a_shared_object_keeps_the_fields_of_flux(case: &Case) {
    let shared = |name, data| mark(&map(name, data), "ssa", "Merge");
    case.apply_as(FLUX, &map("by-us", json!({"flux": "1"})));
    case.apply_as(FLUX, &shared("by-flux", json!({"flux": "1"})));
    case.apply_as(FLUX, &map("moved", json!({"flux": "1"})));
    for ours in [json!({"a": "1", "b": "2"}), json!({"a": "1"})] {
        let all = with(ours.clone(), json!({"flux": "1"}));
        case.deploy(&[&shared("by-us", ours.clone()), &map("by-flux", ours.clone()), &map("moved", ours.clone())])
            .unwrap();
        assert_eq!(["by-us", "by-flux", "moved"].map(|name| data(case, "configmap", name)), [all.clone(), all, ours]);
    }
    case.cluster.kubectl("delete consumer merge").ok();
    let flux = ["by-us", "by-flux", "moved"].map(|name| data(case, "configmap", name)["flux"].clone());
    assert_eq!(flux, [json!("1"), json!("1"), Value::Null]);
}

fn a_key_dropped_from_string_data_goes(case: &Case) {
    let secret = |name, strings| object("Secret", name, json!({"stringData": strings}));
    // As an earlier release applied it, when `gone` was dropped.
    case.apply_as("sheaf", &secret("old", json!({"a": "1", "b": "2", "gone": "3"})));
    case.apply_as("sheaf", &secret("old", json!({"a": "1", "b": "2"})));
    case.apply_as("operator", &secret("old", json!({"theirs": "4"})));
    case.deploy(&[&secret("new", json!({"a": "1", "b": "2"}))]).unwrap();
    case.deploy(&[&secret("new", json!({"a": "1"})), &secret("old", json!({"a": "1"}))]).unwrap();
    assert_eq!(data(case, "secret", "new"), json!({"a": "MQ=="}));
    assert_eq!(data(case, "secret", "old"), json!({"a": "MQ==", "theirs": "NA=="}));
}

fn an_object_without_managers_loses_what_git_lacks_and_keeps_what_the_cluster_gave_it(case: &Case) {
    let stale =
        json!({"metadata": {"labels": {"stale": "yes"}, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}});
    let service = object("Service", "bare", json!({"spec": {"ports": [{"port": 80}]}}));
    let (web, task) = (workload("Deployment", "bare", json!({})), job("bare", "main:1", json!({})));
    case.cluster.apply(&[
        with(map("bare", json!({"a": "1", "b": "2"})), json!({"metadata": {"finalizers": ["example.com/hold"]}})),
        with(claim("bare", json!({"volumeName": "bound"})), stale),
        workload("Deployment", "bare", json!({"env": [{"name": "STALE", "value": "yes"}]})),
        service.clone(),
        task.clone(),
    ]);
    let kinds = ["configmap", "pvc", "deployment", "service", "job"];
    kinds.iter().for_each(|kind| case.cluster.patch(kind, "bare", json!({"metadata": {"managedFields": [{}]}})));
    let specs = || ["pvc", "service", "job"].map(|kind| case.cluster.get(kind, "bare")["spec"].clone());
    let before = specs();

    case.deploy(&[&map("bare", json!({"a": "1"})), &claim("bare", json!({})), &web, &service, &task]).unwrap();
    let [map, claim, web, ..] = kinds.map(|kind| case.cluster.get(kind, "bare"));
    assert_eq!((&map["data"], &map["metadata"]["finalizers"]), (&json!({"a": "1"}), &json!(["example.com/hold"])));
    assert_eq!(claim["metadata"]["labels"], Value::Null);
    assert_eq!(claim["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"], "yes");
    assert_eq!(web["spec"]["template"]["spec"]["containers"][0]["env"], Value::Null);
    assert_eq!(specs(), before);

    let versions = || kinds.map(|kind| case.cluster.get(kind, "bare")["metadata"]["resourceVersion"].clone());
    let adopted = versions();
    case.rerun().unwrap();
    assert_eq!(versions(), adopted);
}

fn a_field_added_by_hand_does_not_fail_the_dry_run(case: &Case) {
    let web = |variable: Value| workload("Deployment", "clash", json!({"env": [with(json!({"name": "V"}), variable)]}));
    case.cluster.apply(&[web(json!({"value": "by hand"}))]);
    let managers = || case.cluster.kubectl("get deployment clash -o jsonpath={..managedFields[*].manager}").ok();
    let before = managers();
    let from = json!({"valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}});
    let invalid = with(web(from.clone()), json!({"spec": {"replicas": -1}}));
    assert_contains(case.deploy(&[&invalid]).unwrap_err(), "spec.replicas");
    assert_eq!((managers(), before.is_empty()), (before, false));
    case.deploy(&[&web(from.clone())]).unwrap();
    let env = &case.cluster.get("deployment", "clash")["spec"]["template"]["spec"]["containers"][0]["env"];
    assert_eq!(env, &json!([with(from, json!({"name": "V"}))]));
}

fn orphaning_gives_the_fields_to_whoever_applies_next(case: &Case) {
    let [one, two] = [json!({"a": "1"}), json!({"a": "1", "b": "2"})];
    let names = ["flux-before", "flux-after", "other", "consumer"];
    let maps = names.map(|name| map(name, two.clone()));
    let shared = mark(&map("shared", json!({"ours": "1"})), "ssa", "Merge");
    let taken = map("taken", one.clone());
    case.start(&Vec::from_iter(maps.iter().chain([&shared, &taken])), json!({}), json!({"deletionPolicy": "Orphan"}));
    case.outcome().unwrap();
    case.apply_as(FLUX, &maps[0]);
    case.apply_as(FLUX, &map("shared", json!({"theirs": "1"})));
    case.cluster.patch("configmap", "taken", json!({"metadata": {"annotations": {"sheaf.dev/consumer": "x/y"}}}));
    let version = |name| case.cluster.get("configmap", name)["metadata"]["resourceVersion"].clone();
    let untouched = version("taken");
    case.cluster.kubectl("delete consumer orphan").ok();
    assert_eq!(version("taken"), untouched);
    for name in names {
        let live = case.cluster.get("configmap", name);
        assert_eq!((&live["data"], &live["metadata"]["annotations"]), (&two, &Value::Null), "{name}");
    }

    case.apply_as(FLUX, &maps[1]);
    case.apply_as("another-tool", &maps[2]);
    for (name, manager) in names.into_iter().zip([FLUX, FLUX, "another-tool"]) {
        case.apply_as(manager, &map(name, one.clone()));
    }
    case.deploy(&[&map("consumer", one.clone())]).unwrap();
    assert_eq!(names.map(|name| data(case, "configmap", name)), [(); 4].map(|()| one.clone()));
    case.apply_as(FLUX, &map("shared", json!({"theirs": "2"})));
    assert_eq!(data(case, "configmap", "shared"), json!({"ours": "1", "theirs": "2"}));
}

fn whatever_is_left_behind_is_given_up(case: &Case) {
    let full = |name| map(name, json!({"a": "1", "b": "2"}));
    let exempt = |name| mark(&full(name), "prune", "disabled");
    let delete = || case.cluster.kubectl("delete consumer left").ok();

    case.deploy(&[&exempt("exempt-removed"), &exempt("exempt-deleted")]).unwrap();
    case.deploy(&[&exempt("exempt-deleted")]).unwrap();
    delete();
    case.start(&[&full("unpruned-removed"), &full("unpruned-deleted")], json!({"prune": false}), json!({}));
    case.outcome().unwrap();
    case.deploy(&[&full("unpruned-deleted")]).unwrap();
    delete();
    case.deploy(&[&full("suspended")]).unwrap();
    case.cluster.patch("consumer", "left", json!({"spec": {"suspend": true}}));
    delete();

    for name in ["exempt-removed", "exempt-deleted", "unpruned-removed", "unpruned-deleted", "suspended"] {
        case.apply_as(FLUX, &full(name));
        case.apply_as(FLUX, &map(name, json!({"a": "1"})));
        assert_eq!(data(case, "configmap", name), json!({"a": "1"}), "{name}");
    }
}

fn orphaning_ends_a_deletion_that_has_lost_its_rights(case: &Case) {
    case.cluster.grant("demoted", false);
    case.start(&[&map("stranded", json!({"a": "1"}))], json!({"serviceAccountName": "demoted"}), json!({}));
    case.outcome().unwrap();
    case.cluster.kubectl("delete rolebinding demoted").ok();
    case.cluster.kubectl("delete consumer rightless --wait=false").ok();
    case.cluster.until("consumer", "rightless", |consumer| ready_message(consumer).contains("cannot clean up"));
    case.cluster.patch("consumer", "rightless", json!({"spec": {"deletionPolicy": "Orphan"}}));
    case.cluster.until("consumer", "rightless", Value::is_null);
    assert_eq!(data(case, "configmap", "stranded"), json!({"a": "1"}));
}
