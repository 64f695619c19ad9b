//! Every view of a Consumer tells the same story, and causes come as data.

use serde_json::{Value, json};

use crate::{
    explain::squeezed,
    rig::Rig,
    support::{git::*, server::*, *},
};

fn graph_node(server: &Server, id: &str) -> Value {
    let graph = server.send("GET", "/v1/graph", "").json();
    graph["nodes"].as_array().unwrap().iter().find(|node| node["id"] == id).unwrap().clone()
}

/// What `wait` does.
enum Wait {
    Ends,
    Stalls,
    GoesOn,
}

/// Waits until the graph, which the dashboard draws, gives the Consumer this state and reason. Then holds every other
/// view against that.
#[track_caller]
fn agree(server: &Server, name: &str, (state, reason, ready): (&str, &str, &str), wait: Wait, sentence: &str) {
    let gist =
        || ["state", "reason"].map(|field| text(&graph_node(server, &format!("consumer/default/{name}"))[field]));
    eventually_eq(gist, [state, reason]);
    let object = format!("consumer/{name}");
    let why: Value = serde_json::from_str(&server.cli(&format!("why {object} -o json")).ok()).unwrap();
    assert_eq!([&why[0]["state"], &why[0]["reason"]], [state, reason], "{name}");
    let row = squeezed(&server.cli(&format!("get {object}")).ok());
    assert_contains(&row, &format!("\n{name} {ready} "));
    assert_contains(&row, reason);
    assert_contains(server.cli(&format!("describe {object}")).ok(), sentence);

    let labels = format!(r#"{{kind="consumer",namespace="default",name="{name}"}}"#);
    let gauges = ["ready", "stalled"].map(|gauge| server.metric(&format!("object_{gauge}{labels}")) == 1.0);
    assert_eq!(gauges, [ready == "True", matches!(wait, Wait::Stalls)], "{name}");
    let waited = |timeout: &str| server.cli(&format!("wait {object} --timeout {timeout}"));
    match wait {
        Wait::Ends => assert_contains(waited("60s").ok(), "is Ready"),
        Wait::Stalls => assert_contains(waited("60s").fails(1), &format!("Stalled: {reason}")),
        Wait::GoesOn => assert_contains(waited("200ms").fails(1), "timed out"),
    }

    // The gate: a new dependent, which no agent serves, is held back unless this one is Ready.
    let spec = json!({"agent": "none", "dependsOn": [{"name": name}], "target": {"command": {"name": "true"}}});
    server.put(consumer("probe", "b", spec));
    let blamed = server.get("consumer", "probe")["status"]["waitingFor"]["object"].clone();
    assert_eq!(blamed, json!((ready != "True").then(|| format!("consumer/default/{name}"))), "{name}");
    server.cli("delete consumer/probe --force").ok();
}

#[test]
fn the_gate_the_commands_the_metrics_and_the_graph_agree_in_each_state() {
    // With such leases, no agent counts as silent while the test runs.
    let mut rig = Rig::with(&[("good/version", "1"), ("bad/fail", "")], &[], &["--lease-duration", "1h"]);
    rig.hold("running", true);
    for (name, spec) in [
        ("ready", json!({})),
        ("deleted", json!({})),
        ("running", json!({"timeout": "1h"})),
        ("suspended", json!({"suspend": true})),
        ("waiting", json!({"valuesFrom": [{"kind": "ConfigMap", "name": "absent"}]})),
        ("failing", json!({"path": "bad", "retryInterval": "1h"})),
        ("gave-up", json!({"path": "bad", "retries": 0})),
        ("cycle", json!({"dependsOn": [{"name": "cycle"}]})),
    ] {
        rig.consume(name, "b", with(json!({"path": "good"}), spec));
    }
    let server = &rig.server;
    for (name, reason) in [("deleted", "Succeeded"), ("waiting", "ValuesNotFound"), ("cycle", "DependencyCycle")] {
        rig.reason(name, reason);
    }
    agree(server, "ready", ("Ready", "Succeeded", "True"), Wait::Ends, "It is up to date");
    agree(server, "running", ("Progressing", "Progressing", "Unknown"), Wait::GoesOn, "Its target is running now");
    agree(server, "suspended", ("Held", "Suspended", "False"), Wait::GoesOn, "It is suspended");
    agree(server, "waiting", ("Waiting", "ValuesNotFound", "False"), Wait::GoesOn, "It waits because ConfigMap");
    agree(server, "failing", ("Failed", "ApplyFailed", "False"), Wait::GoesOn, "Attempt 1 failed");
    agree(server, "gave-up", ("Failed", "RetriesExceeded", "False"), Wait::Stalls, "It will not run by itself");
    agree(server, "cycle", ("Failed", "DependencyCycle", "False"), Wait::Stalls, "It will not run by itself");
    rig.hold("running", false);
    rig.settled("running");

    // Without an agent the conditions stay as they are, and no view may take them at their word.
    rig.agent.kill();
    let (server, pending) = (&rig.server, ("Waiting", "AgentPending", "Unknown"));
    server.cli("delete consumer/deleted --wait=false").ok();
    agree(server, "deleted", ("Waiting", "Deleting", "Unknown"), Wait::GoesOn, "It is being deleted");
    server.cli("reconcile consumer/gave-up --wait=false").ok();
    agree(server, "gave-up", pending, Wait::GoesOn, "It has a change to look at");
    server.put(object("ConfigMap", "absent", json!({"data": {}})));
    agree(server, "waiting", pending, Wait::GoesOn, "It has a change to look at");
    rig.push(&[("good/version", "2")]);
    agree(server, "ready", pending, Wait::GoesOn, "It has a change to look at");
    server.patch("consumer", "running", json!({"dependsOn": [{"name": "running"}]}));
    agree(server, "running", ("Failed", "DependencyCycle", "False"), Wait::Stalls, "It will not run by itself");
}

#[test]
fn a_bundle_blames_its_include_and_only_an_object_that_its_own_spec_names() {
    let (git, mut server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "1")]);
    let locked = repo.include("locked", json!({"toPath": "l", "git": {"secretRef": {"name": "key"}}}));
    let base = bundle("base", json!([repo.include("open", json!({})), locked]));
    server.put(with(base, json!({"spec": {"shareWith": ["*"]}})));
    server.put(bundle("tenant/top", json!([{"name": "shared", "bundle": {"name": "base", "namespace": "default"}}])));
    server.put(bundle("typo", json!([repo.include("app", json!({"fromPath": "absent"}))])));
    let blame = |server: &Server, name: &str, reason: &str| {
        let blame = &server.reason("bundle", name, reason)["status"]["blame"];
        json!([blame["include"], blame["object"]])
    };
    assert_eq!(blame(&server, "base", "AuthenticationFailed"), json!(["locked", "secret/default/key"]));
    assert_eq!(blame(&server, "tenant/top", "AuthenticationFailed"), json!(["shared", "bundle/default/base"]));
    assert_eq!(blame(&server, "typo", "BuildFailed"), json!(["app", null]));
    assert_eq!(graph_node(&server, "bundle/tenant/top")["explainedBy"], "bundle/default/base");

    let before = server.get("bundle", "typo")["status"]["blame"].clone();
    server.restart();
    assert_eq!(server.reconcile("typo")["status"]["blame"], before);
    server.patch("bundle", "base", json!({"includes": [repo.include("open", json!({}))]}));
    for name in ["base", "tenant/top"] {
        assert_eq!(blame(&server, name, "Succeeded"), json!([null, null]));
    }
}

#[test]
fn refusals_with_one_status_have_different_codes() {
    let server = Server::start(&["--max-object-size", "1KiB"]);
    server.build(bundle("b", json!([GitServer::start().repo("r", &[("f", "")]).include("i", json!({}))])));
    server.put(consumer("x", "b", json!({"target": {"command": {"name": "true"}}})));
    let (b, x) = (route("bundle", "b"), route("consumer", "x"));
    let agent = |name: &str| json!({"agent": name, "holder": "h", "leaseDuration": "1h"}).to_string();
    let map = |value: String| object("ConfigMap", "m", json!({"data": {"k": value}})).to_string();
    for (method, route, body, status, code) in [
        ("GET", route("bundle", "none"), String::new(), 404, "NotFound"),
        ("GET", format!("{b}/files?revision=none"), String::new(), 404, "ContentNotFound"),
        ("GET", "/v1/things".into(), String::new(), 404, "NoSuchRoute"),
        ("POST", format!("{x}/claim"), agent("other"), 409, "OtherAgent"),
        ("POST", format!("{x}/leave"), json!({"agent": "default"}).to_string(), 409, "SameAgent"),
        ("PUT", format!("{x}/status"), json!({"lease": "", "then": "Renew"}).to_string(), 409, "LeaseLost"),
        ("PUT", route("configmap", "m"), map("x".repeat(2000)), 413, "BodyTooLarge"),
    ] {
        let answer = server.send(method, &route, &body);
        assert_eq!((answer.status, &answer.json()["code"]), (status, &json!(code)), "{route}");
    }
    let invalid = server.send("POST", "/v1/apply", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: NO}\n").json();
    assert_eq!(
        json!([invalid["code"], invalid["field"]["line"], invalid["field"]["path"]]),
        json!(["Invalid", 3, "metadata.name"])
    );
}

#[test]
fn the_404_of_a_proxy_is_not_taken_for_a_missing_object() {
    let answering = |body: &'static str| http::serve(move |_| http::response("404 Not Found", "", body.as_bytes()));
    let delete = |url: String| {
        process::run(process::sheaf().args(["delete", "configmap/m", "--ignore-not-found", "--server", &url]))
    };
    delete(answering(r#"{"code": "NotFound", "detail": "it is gone"}"#)).ok();
    assert_contains(delete(answering("default backend")).fails(1), "answered 404");
    assert_contains(delete(answering(r#"{"code": "OfALaterRelease", "detail": "the cause"}"#)).fails(1), "the cause");
}

#[test]
fn the_manual_lists_each_code_of_the_contract() {
    let contract: Value = serde_json::from_str(include_str!("../../api/openapi.json")).unwrap();
    let codes = contract["components"]["schemas"]["ProblemCode"]["oneOf"].as_array().unwrap();
    assert!(!codes.is_empty());
    for name in codes.iter().map(|code| &code["const"]) {
        let code: sheaf::model::ProblemCode = serde_json::from_value(name.clone()).unwrap();
        assert_contains(include_str!("../../docs/api.md"), &format!("| {} | `{}` |", code.status(), text(name)));
    }
}
