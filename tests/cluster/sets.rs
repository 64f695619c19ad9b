//! BundleSets whose members are custom resources.

use serde_json::{Value, json};

use crate::{
    rig::Rig,
    support::{cluster::*, *},
};

fn fleet(args: &[&str], labels: Value) -> (Rig, Value) {
    let files = ["a", "b", "c"].map(|app| (format!("apps/{app}/prod/own.yaml"), config_map(app, "1")));
    let git = git::GitServer::start();
    let repo = git.repo("r", &files.each_ref().map(|(path, text)| (&**path, &**text)));
    let rig = Rig::of(git, repo, args);
    let target = json!({"kubernetes": {"serviceAccountName": "admin"}});
    let consumer = json!({"spec": {"path": "{path}", "retryInterval": "500ms", "target": target}});
    let set =
        with(bundle_set("apps", &rig.repo.url, json!({"consumer": consumer})), json!({"metadata": {"labels": labels}}));
    rig.cluster.apply(std::slice::from_ref(&set));
    ["a-prod", "b-prod", "c-prod"].iter().for_each(|name| rig.settled(name));
    (rig, set)
}

fn uid(rig: &Rig, kind: &str, name: &str) -> String {
    text(&rig.cluster.get(kind, name)["metadata"]["uid"])
}

fn members(rig: &Rig, kind: &str) -> String {
    rig.cluster.kubectl(&format!("get {kind} -l sheaf.dev/bundleset=apps -o jsonpath={{..metadata.name}}")).ok()
}

#[test]
fn objects_keep_their_uids_when_a_commit_moves_them_to_a_directory_that_has_no_consumer_yet() {
    let (rig, _) = fleet(&[], json!({}));
    let before = ["a", "b"].map(|name| uid(&rig, "configmap", name));
    rig.repo.git(&["mv", "apps/a", "apps/renamed"]);
    rig.repo.commit(&[]);
    rig.server.cli("reconcile bundleset/apps").ok();
    eventually_eq(|| members(&rig, "bundles"), "b-prod c-prod renamed-prod");

    // The giver stays, and gets the commit while the set cannot make the receiver.
    rig.server.cli("suspend bundleset/apps").ok();
    rig.repo.commit(&[
        ("apps/b/prod/own.yaml", &config_map("other", "1")),
        ("apps/d/prod/own.yaml", &config_map("b", "2")),
    ]);
    rig.server.reconcile("b-prod");
    rig.server.until("consumer", "b-prod", |it| {
        text(&condition(it, "PruneHeld")["message"]).contains("BundleSet default/apps is suspended")
    });
    rig.server.cli("resume bundleset/apps").ok();
    rig.cluster.until_value("b", "2");
    rig.server.until("consumer", "b-prod", |it| condition(it, "PruneHeld").is_null());
    assert_eq!(["a", "b"].map(|name| uid(&rig, "configmap", name)), before);

    rig.repo.remove("apps/c");
    rig.server.cli("reconcile bundleset/apps").ok();
    rig.cluster.until("configmap", "c", Value::is_null);
}

#[test]
fn a_held_removal_outlasts_a_lost_volume_and_takes_the_verb_approve() {
    let (mut rig, set) = fleet(&[], json!({}));
    rig.repo.git(&["mv", "apps", "old"]);
    rig.repo.commit(&[("apps/x/prod/own.yaml", &config_map("x", "")), ("apps/y/prod/own.yaml", &config_map("y", ""))]);
    rig.repo.commit(&[("apps/z/prod/own.yaml", &config_map("z", ""))]);
    rig.cluster.request("bundleset", "apps");
    rig.cluster.reason("bundleset", "apps", "RemovalHeld");
    rig.server.process.kill();
    std::fs::remove_dir_all(rig.server.data("")).unwrap();
    rig.server.restart();
    assert_contains(rig.server.cli("reconcile bundleset/apps").err, "3 of 3 members would be removed");
    assert_eq!(members(&rig, "consumers"), "a-prod b-prod c-prod x-prod y-prod z-prod");

    let approve_as = |role: &str| {
        rig.cluster.kubectl(&format!("create serviceaccount {role}")).ok();
        rig.cluster
            .kubectl(&format!("create rolebinding {role} --clusterrole {role} --serviceaccount default:{role}"))
            .ok();
        let token = rig.cluster.kubectl(&format!("create token {role}")).ok();
        rig.server
            .send_as(Some(token.trim()), "POST", &format!("{}/approve", server::route("bundleset", "apps")), "{}")
            .status
    };
    assert_eq!([approve_as("sheaf-edit"), approve_as("sheaf-approve")], [403, 200]);
    eventually_eq(|| members(&rig, "bundles"), "x-prod y-prod z-prod");

    rig.cluster.kubectl("delete bundleset apps").ok();
    assert_eq!(members(&rig, "consumers"), "x-prod y-prod z-prod");
    rig.cluster.apply(&[with(set, json!({"spec": {"deletionPolicy": "Delete"}}))]);
    rig.cluster.reason("bundleset", "apps", "Succeeded");
    rig.cluster.kubectl("delete bundleset apps").ok();
    assert_eq!((members(&rig, "bundles"), uid(&rig, "configmap", "x")), (String::new(), String::new()));
}

#[test]
fn a_set_of_a_shard_keeps_holds_undoes_edits_and_reports_what_the_cluster_refuses() {
    let (rig, set) = fleet(&["--watch-label-selector", "shard in (one)"], json!({"shard": "one"}));
    rig.cluster.patch("consumer", "a-prod", json!({"spec": {"suspend": true, "retryInterval": "1h"}}));
    let undone = rig.cluster.until("consumer", "a-prod", |it| it["spec"]["retryInterval"] == "500ms");
    assert_eq!(undone["spec"]["suspend"], true);

    // One is hidden from this server, and the other cannot be a label.
    rig.cluster.apply(&[bundle("d-prod", json!([rig.repo.include("own", json!({}))]))]);
    let long = format!("apps/{}/prod/own.yaml", "e".repeat(64));
    rig.repo.commit(&[("apps/d/prod/own.yaml", ""), (&long, ""), ("apps/f/prod/own.yaml", &config_map("f", "1"))]);
    rig.cluster.apply(&[with(set, json!({"spec": {"bundle": {"metadata": {"labels": {"app": "{app}"}}}}}))]);
    rig.cluster.until_value("f", "1");
    let status = rig.cluster.until("bundleset", "apps", |it| it["status"]["skippedCount"] == 2 && is_true(it, "Ready"))
        ["status"]
        .take();
    assert_contains(&status["skipped"][0]["message"], "is not this set's");
    assert_contains(&status["skipped"][1]["message"], "metadata.labels");
    assert_eq!(members(&rig, "consumers"), "a-prod b-prod c-prod f-prod");
    assert_eq!(rig.cluster.get("bundle", "d-prod")["metadata"]["generation"], 1);
    assert_eq!(rig.cluster.get("bundle", "a-prod")["metadata"]["labels"]["app"], "a");
}
