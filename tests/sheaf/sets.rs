//! BundleSets on a server that has no cluster.

use serde_json::{Value, json};

use crate::{
    rig::Rig,
    support::{git::*, server::*, *},
};

const OVERLAY: &str = "resources: [../../../base]";
const FLEET: [(&str, &str); 6] = [
    ("base/kustomization.yaml", "resources: [a.yaml]"),
    ("base/a.yaml", "1"),
    ("apps/web/dev/kustomization.yaml", OVERLAY),
    ("apps/web/prod/kustomization.yaml", OVERLAY),
    ("apps/db/prod/version", "1"),
    ("apps/db/README.md", ""),
];

fn names(server: &Server, kind: &str) -> String {
    let list = server.send("GET", &format!("/v1/{kind}s"), "").json();
    list["items"].as_array().unwrap().iter().map(|it| text(&it["metadata"]["name"])).collect::<Vec<_>>().join(" ")
}

/// Members that keep their directories as directory targets. The rig's own Bundle is `b`.
fn fleet(spec: Value) -> Rig {
    let rig = Rig::new(&FLEET);
    let consumer = json!({"spec": {"path": "{path}", "target": {"directory": {"path": "{app}/{env}"}}}});
    rig.server.put(bundle_set("apps", &rig.repo.url, with(json!({"consumer": consumer}), spec)));
    assert_contains(rig.server.cli("wait bundleset/apps").ok(), "3 of 3 directories");
    ["db-prod", "web-dev", "web-prod"].iter().for_each(|name| drop(rig.settled(name)));
    rig
}

#[track_caller]
fn reconcile(server: &Server) -> String {
    server.cli("reconcile bundleset/apps").ok()
}

#[track_caller]
fn fails_with(server: &Server, part: &str) {
    let ran = server.cli("reconcile bundleset/apps");
    assert_eq!(ran.code, Some(1));
    assert_contains(ran.err, part);
}

#[test]
fn directories_come_and_go_with_their_members_and_a_bad_name_spoils_only_itself() {
    let rig = fleet(json!({"exclude": ["apps/legacy/**"]}));
    rig.repo.commit(&[
        ("apps/api/dev/version", "7"),
        ("apps/Shop/dev/v", ""),
        ("apps/legacy/dev/v", ""),
        ("apps/.x/y/z", ""),
    ]);
    assert_contains(reconcile(&rig.server), "4 of 5 directories");
    rig.settled("api-dev");
    assert_eq!(std::fs::read_to_string(rig.path("targets/api/dev/version")).unwrap(), "7");
    assert_eq!(paths(&rig.server.get("bundle", "api-dev")), ["apps/api/dev/version"]);
    assert_contains(rig.server.cli("describe bundleset/apps").ok(), "\"Shop-dev\" is not a valid name");
    assert_contains(rig.server.cli("get bundlesets").ok(), "(1 skipped)");

    rig.repo.remove("apps/web/dev");
    reconcile(&rig.server);
    eventually_eq(|| names(&rig.server, "bundle"), "api-dev b db-prod web-prod");
    assert_eq!(names(&rig.server, "consumer"), "api-dev db-prod web-prod");
    assert!(!rig.path("targets/web/dev").exists());
}

#[test]
fn a_change_to_a_base_revises_exactly_its_users_with_one_fetch() {
    let rig = fleet(json!({}));
    let (cursor, fetches) = (rig.server.cursor(), rig.git.behaviour().fetches);
    rig.repo.commit(&[("base/a.yaml", "2")]);
    rig.server.reconcile("db-prod");
    let mut revised = headlines(&rig.server.events_since(&cursor));
    revised.retain(|line| line.starts_with("bundle"));
    assert_eq!(revised, ["b", "web-dev", "web-prod"].map(|name| format!("bundle.revised default/{name}")));
    assert_eq!(rig.git.behaviour().fetches, fetches + 1);
}

#[test]
fn an_outage_and_an_emptied_tree_delete_nothing_even_across_a_restart() {
    let mut rig = fleet(json!({}));
    let everything = |rig: &Rig| assert_eq!(names(&rig.server, "consumer"), "db-prod web-dev web-prod");
    rig.git.behaviour().is_down = true;
    fails_with(&rig.server, "FetchFailed");
    rig.server.restart();
    fails_with(&rig.server, "FetchFailed");
    everything(&rig);

    rig.repo.remove("apps");
    rig.git.behaviour().is_down = false;
    fails_with(&rig.server, "RemovalHeld: 3 of 3 members would be removed, and no directory matches");
    rig.server.restart();
    fails_with(&rig.server, "sheaf approve bundleset/apps");
    everything(&rig);
    assert!(rig.path("targets/db/prod/version").exists());

    assert_contains(rig.server.cli("approve bundleset/apps --revision old").err, "now holds the removal");
    assert_contains(rig.server.cli("approve bundleset/apps").ok(), "removes 3 of 3 members");
    eventually_eq(|| names(&rig.server, "bundle"), "b");
    assert_contains(reconcile(&rig.server), "no directory matches");
    assert_contains(rig.server.cli("approve bundleset/apps").err, "nothing to approve");
}

#[test]
fn a_template_reaches_the_members_unless_the_set_is_suspended_and_holds_stay() {
    let rig = fleet(json!({}));
    rig.server.cli("suspend consumer/web-prod bundleset/apps").ok();
    let set = with(
        rig.server.get("bundleset", "apps"),
        json!({"spec": {"consumer": {"metadata": {"labels": {"{app}": "${env}/{env}"}}}}}),
    );
    rig.server.put(set);
    rig.server.cli("delete consumer/web-dev").ok();
    assert_contains(rig.server.cli("wait bundleset/apps").ok(), "suspended");
    assert_eq!(names(&rig.server, "consumer"), "db-prod web-prod");
    rig.server.cli("resume bundleset/apps").ok();
    rig.settled("web-dev");
    let member = rig.server.get("consumer", "web-prod");
    assert_eq!(
        (&member["metadata"]["labels"]["web"], &member["spec"]["suspend"]),
        (&json!("${env}/prod"), &json!(true))
    );
}

#[test]
fn deleting_a_set_orphans_its_members_unless_it_says_otherwise() {
    let rig = fleet(json!({}));
    let (set, uid) =
        (rig.server.get("bundleset", "apps"), rig.server.get("consumer", "db-prod")["metadata"]["uid"].take());
    rig.server.cli("delete bundleset/apps").ok();
    rig.round_trip();
    rig.server.put(with(set, json!({"spec": {"deletionPolicy": "Delete"}})));
    rig.server.cli("wait bundleset/apps").ok();
    assert_eq!(rig.server.get("consumer", "db-prod")["metadata"]["uid"], uid);
    rig.server.cli("delete bundleset/apps").ok();
    assert_eq!(names(&rig.server, "bundle"), "b");
    assert!(!rig.path("targets/db/prod").exists());
}

#[test]
fn a_set_can_look_in_a_bundle_and_waits_for_a_name_that_is_taken() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &FLEET);
    let includes = json!([{"name": "i", "bundle": {"name": "whole"}, "kustomize": ["{path}"]}]);
    server.put(bundle_set(
        "apps",
        "",
        json!({"git": null, "bundle": {"name": "whole", "spec": {"includes": includes}}}),
    ));
    server.reason("bundleset", "apps", "IncludeUnavailable");
    let foreign = server.build(bundle("web-dev", json!([repo.include("own", json!({}))])));
    server.put(bundle("whole", json!([repo.include("all", json!({}))])));
    assert_contains(ready_message(&server.reason("bundleset", "apps", "Succeeded")), "2 of 3");
    assert_eq!(server.get("bundle", "web-dev")["metadata"], foreign["metadata"]);

    server.cli("delete bundle/web-dev").ok();
    repo.commit(&[("apps/api/dev/version", "")]);
    assert_contains(reconcile(&server), "4 of 4");
    assert_eq!(paths(&server.reason("bundle", "web-dev", "Succeeded")).len(), 3);
}
