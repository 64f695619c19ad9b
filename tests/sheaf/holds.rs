//! An operator's hold stays until someone lifts it.

use std::fs;

use serde_json::{Value, json};

use crate::support::{git::*, process::*, server::*, *};

fn list(objects: &[Value]) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string()
}

pub fn apply(server: &Server, objects: &[Value], flags: &[&str]) -> String {
    run_with_input(server.client().args(["apply", "-f", "-"]).args(flags), list(objects)).ok()
}

/// The file for `serve -f manifests.json`.
pub fn save(server: &Server, objects: &[Value]) {
    fs::write(server.dir.path().join("manifests.json"), list(objects)).unwrap();
}

fn spec_with(object: &Value, spec: Value) -> Value {
    with(object.clone(), json!({"spec": spec}))
}

fn holds(server: &Server, kind: &str, name: &str) -> (String, bool) {
    let spec = &server.get(kind, name)["spec"];
    (text(&spec["pin"]), spec["suspend"] == true)
}

/// The Bundle `b`, which has served `good` and then `bad`. Returns its manifest and the first revision.
fn two_revisions(server: &Server, repo: &Repo) -> (Value, String) {
    let manifest = bundle("b", json!([repo.include("i", json!({}))]));
    let good = revision(&server.build(manifest.clone()));
    repo.commit(&[("f", "bad")]);
    server.reconcile("b");
    (manifest, good)
}

#[test]
fn holds_outlive_every_way_of_applying_the_same_manifests() {
    let (git, mut server) = (GitServer::start(), Server::start(&[]));
    let (shop, good) = two_revisions(&server, &git.repo("r", &[("f", "good")]));
    let manifests = [shop, consumer("c", "b", json!({"target": {"directory": {"path": "c"}}}))];
    save(&server, &manifests);
    server.restart_with(&["-f", "manifests.json"]);
    for command in ["rollback bundle/b", "suspend bundle/b", "suspend consumer/c"] {
        server.cli(command).ok();
    }
    let cursor = server.cursor();
    let assert_held = |server: &Server| {
        assert_eq!(files(&server.reconcile("b"))["f"], "good");
        assert_eq!((holds(server, "bundle", "b"), holds(server, "consumer", "c").1), ((good.clone(), true), true));
    };

    server.restart();
    assert_held(&server);
    for flags in [&["--dry-run"][..], &[]] {
        let said = apply(&server, &manifests, flags);
        let [of_bundle, of_consumer] = said.lines().collect::<Vec<_>>()[..] else { panic!("{said}") };
        assert!(of_bundle.starts_with("bundle/b unchanged") && of_consumer.starts_with("consumer/c unchanged"));
        assert_contains(of_bundle, "held: pinned to bundle+");
        assert_contains(
            of_bundle,
            "`sheaf rollback --undo bundle/b -n default` and `sheaf resume bundle/b -n default`",
        );
        assert_contains(of_consumer, "held: suspended, until `sheaf resume consumer/c -n default`");
    }
    assert_eq!(server.send("POST", "/v1/apply", &list(&manifests)).json(), json!(["unchanged", "unchanged"]));
    for manifest in &manifests {
        server.put(manifest.clone());
    }
    assert_held(&server);
    let preview = server.cli("diff -f manifests.json --exit-code").ok();
    assert_contains(&preview, "Bundle default/b stays held: pinned to");
    assert_contains(&preview, "Consumer default/c stays held: suspended");
    assert!(!headlines(&server.events_since(&cursor)).contains(&"bundle.revised default/b".into()));

    let edited = manifests.map(|manifest| spec_with(&manifest, json!({"interval": "12h"})));
    assert_contains(apply(&server, &edited, &[]), "bundle/b configured; held");
    assert_held(&server);
    for command in ["rollback bundle/b --undo", "resume bundle/b", "resume consumer/c"] {
        server.cli(command).ok();
    }
    assert_eq!(files(&server.reconcile("b"))["f"], "bad");
    assert_eq!(apply(&server, &edited, &[]), "bundle/b unchanged\nconsumer/c unchanged\n");
}

#[test]
fn a_manifest_that_sets_the_field_decides_and_can_remove_it_again() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let (plain, good) = two_revisions(&server, &git.repo("r", &[("f", "good")]));
    let apply_spec = |spec: Value| apply(&server, &[spec_with(&plain, spec)], &[]);
    let hold = || ["rollback bundle/b", "suspend bundle/b"].map(|command| server.cli(command).ok());

    hold();
    assert_eq!(apply_spec(json!({"pin": good, "suspend": true})), "bundle/b configured\n");
    let preview = run_with_input(server.client().args(["diff", "-f", "-"]), plain.to_string()).ok();
    assert_contains(preview, "-good\n\\ No newline at end of file\n+bad\n");
    assert_eq!(apply_spec(json!({})), "bundle/b configured\n");
    assert_eq!((holds(&server, "bundle", "b"), &*files(&server.reconcile("b"))["f"]), (("".into(), false), "bad"));

    hold();
    assert_contains(apply_spec(json!({"suspend": false})), "held: pinned");
    assert_eq!(holds(&server, "bundle", "b"), (good, false));
    assert_contains(server.cli("suspend bundle/b").err, "applying it again undoes this");
    apply_spec(json!({"pin": ""}));
    assert_eq!(holds(&server, "bundle", "b"), ("".into(), true));
}

#[test]
fn a_program_that_reads_edits_and_puts_lifts_only_the_holds_that_it_saw() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let (manifest, good) = two_revisions(&server, &git.repo("r", &[("f", "good")]));
    let (pin, read_before) = (|| holds(&server, "bundle", "b").0, server.get("bundle", "b"));
    server.put(spec_with(&read_before, json!({"pin": good})));
    server.put(manifest.clone());
    assert_eq!(pin(), good);
    server.put(read_before.clone());
    assert_eq!(pin(), "");

    server.cli(&format!("rollback bundle/b --to {good}")).ok();
    server.put(read_before);
    server.patch("bundle", "b", json!({"interval": "1h"}));
    server.put(manifest);
    assert_eq!(pin(), good);
    server.patch("bundle", "b", json!({"pin": null}));
    assert_eq!(files(&server.reconcile("b"))["f"], "bad");
}

#[test]
fn applying_what_get_printed_leaves_the_holds_the_operators() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let (manifest, good) = two_revisions(&server, &git.repo("r", &[("f", "good")]));
    for command in ["rollback bundle/b", "suspend bundle/b"] {
        server.cli(command).ok();
    }
    let edited = spec_with(&server.get("bundle", "b"), json!({"interval": "12h"}));
    assert_contains(apply(&server, &[edited], &[]), "bundle/b configured; held");
    apply(&server, &[manifest], &[]);
    assert_eq!(holds(&server, "bundle", "b"), (good, true));
}

#[test]
fn a_hold_that_makes_no_sense_is_refused_and_changes_nothing() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let (_, good) = two_revisions(&server, &git.repo("r", &[("f", "good")]));
    server.put(consumer("c", "b", json!({"target": {"directory": {"path": "c"}}})));
    let cursor = server.cursor();
    for (kind, name, body, status, cause) in [
        ("bundle", "b", json!({"pin": "bundle+0@sha256:0"}), 404, "no retained revision"),
        ("bundle", "b", json!({"pin": good, "suspend": true}), 422, "send one of"),
        ("bundle", "b", json!({"interval": "1s"}), 422, "send one of"),
        ("bundle", "none", json!({"suspend": true}), 404, "does not exist"),
        ("consumer", "c", json!({"pin": good}), 404, "has applied no revision"),
        ("secret", "s", json!({"suspend": true}), 404, "no such route"),
    ] {
        let answer = server.send("POST", &format!("{}/hold", route(kind, name)), &body.to_string());
        assert_eq!(answer.status, status, "{body}");
        assert_contains(answer.text(), cause);
    }
    assert_contains(server.cli("rollback bundle/b --to none").fails(1), "no retained revision");
    server.cli("rollback bundle/b --to=").fails(2);
    assert_eq!(server.cursor(), cursor);
}

#[test]
fn a_hold_that_overtakes_a_build_keeps_it_from_the_bundles_above() {
    let (git, server) = (GitServer::start(), Server::start(&["--wave-timeout", "5m"]));
    let repo = git.repo("r", &[("f", "good")]);
    server.build(bundle("b", json!([repo.include("i", json!({}))])));
    server.build(bundle("above", json!([{"name": "b", "bundle": {"name": "b"}}])));
    let (cursor, runs) = (server.cursor(), || server.metric("archive_runs_compressed_total"));
    let before = runs();
    (0..40).for_each(|n| repo.write(&format!("d{n}/noise"), noise(n, 200_000)));
    repo.commit(&[]);
    server.send("POST", &format!("{}/reconcile", route("bundle", "b")), "");
    eventually_eq(|| runs() > before, true);
    server.patch("bundle", "b", json!({"suspend": true}));

    // The build may have won the race, but then for both.
    let above = server.reconcile("above");
    assert_eq!(paths(&above).len(), paths(&server.get("bundle", "b")).len());
    let events = headlines(&server.events_since(&cursor));
    let revised = |name: &str| events.iter().filter(|line| **line == format!("bundle.revised default/{name}")).count();
    assert_eq!(revised("above"), revised("b"), "{events:?}");
}
