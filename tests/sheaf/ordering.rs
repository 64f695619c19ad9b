//! Waits, `dependsOn` and cycles.

use serde_json::{Value, json};

use crate::{rig::Rig, support::*};

fn after(name: &str) -> Value {
    json!({"dependsOn": [{"name": name}]})
}

#[test]
fn a_push_to_an_included_repository_reaches_a_directory_unasked() {
    let rig = Rig::new(&[("f", "1")]);
    rig.server.build(bundle("a", json!([{"name": "base", "bundle": {"name": "b"}, "toPath": "base"}])));
    rig.server.put(consumer("x", "a", json!({"target": {"directory": {"path": "x"}}})));
    rig.settled("x");
    rig.push(&[("f", "2")]);
    eventually_eq(|| std::fs::read_to_string(rig.path("targets/x/base/f")).unwrap(), "2");
}

#[test]
fn a_consumer_runs_as_soon_as_the_last_thing_it_waits_for_arrives() {
    let rig = Rig::new(&[("version", "1")]);
    let sources = json!([{"kind": "ConfigMap", "name": "map"}, {"kind": "Secret", "name": "secret"}, {"kind": "Secret", "name": "no", "optional": true}]);
    rig.consume("x", "late", with(after("first"), json!({"valuesFrom": sources, "retries": 0})));
    rig.reason("x", "BundleNotFound");
    assert_contains(
        rig.server.cli("describe consumer/x").ok(),
        "It waits because Bundle default/late does not exist; it will run as soon as",
    );
    rig.server.put(bundle("late", json!([rig.repo.include("all", json!({"git": {"ref": {"branch": "late"}}}))])));
    rig.reason("x", "ArtifactNotReady");
    rig.repo.git(&["branch", "late"]);
    rig.server.reconcile("late");
    rig.reason("x", "ValuesNotFound");
    rig.server.put(object("ConfigMap", "map", json!({"data": {"k": "1"}})));
    rig.server.until("consumer", "x", |x| ready_message(x).contains("Secret default/secret"));
    rig.server.put(object("Secret", "secret", json!({"stringData": {"s": "one"}})));
    rig.reason("x", "DependencyNotFound");
    rig.consume("first", "b", json!({}));
    assert_eq!(rig.settled("x")["status"]["failures"], 0);
    assert_eq!(rig.journal(), ["first 1", "x 1"]);

    for (changed, runs) in [
        (object("ConfigMap", "map", json!({"data": {"k": "2"}})), 3),
        (object("ConfigMap", "map", json!({"data": {"k": "2"}, "metadata": {"labels": {"a": "b"}}})), 3),
        (object("Secret", "secret", json!({"stringData": {"s": "two"}})), 4),
    ] {
        rig.server.put(changed);
        rig.settled("x");
        assert_eq!(rig.journal().len(), runs);
    }
}

#[test]
fn an_edge_overrides_the_safety_net() {
    let rig = Rig::new(&[("f", "")]);
    rig.consume("x", "b", json!({"dependsOn": [{"name": "absent", "requeueAfter": "50ms"}]}));
    let first = rig.reason("x", "DependencyNotFound")["status"]["nextAttempt"].clone();
    let cursor = rig.server.cursor();
    let later = rig.server.until("consumer", "x", |x| x["status"]["nextAttempt"] != first);
    assert_eq!((text(&later["status"]["nextAttempt"]["reason"]), rig.server.cursor()), ("Waiting".into(), cursor));
}

#[test]
fn a_chain_of_ten_runs_in_order_and_a_change_for_the_last_runs_only_that() {
    let rig = Rig::new(&[("f", "")]);
    let version = |text: &str| (0..10).for_each(|n| rig.repo.write(&format!("c{n}/version"), text));
    let expected = |text: &str| (0..10).map(|n| format!("c{n} {text}")).collect::<Vec<_>>();
    version("1");
    rig.push(&[]);
    for n in (0..10).rev() {
        rig.consume(
            &format!("c{n}"),
            "b",
            with(if n > 0 { after(&format!("c{}", n - 1)) } else { json!({}) }, json!({"path": format!("c{n}")})),
        );
    }
    rig.settled("c9");
    version("2");
    rig.push(&[]);
    rig.settled("c9");
    assert_eq!(rig.journal(), [expected("1"), expected("2")].concat());

    rig.push(&[("c9/version", "3")]);
    rig.settled("c9");
    assert_eq!(rig.journal()[20..], ["c9 3"]);
    assert_eq!(rig.settled("c0")["status"]["lastAppliedRevision"], revision(&rig.server.get("bundle", "b")));
}

#[test]
fn order_holds_across_bundles_cut_from_one_commit() {
    let rig = Rig::new(&[("db/version", "0"), ("app/version", "0")]);
    for name in ["db", "app"] {
        rig.server.build(bundle(name, json!([rig.repo.include("dir", json!({"fromPath": name}))])));
    }
    rig.consume("db", "db", json!({}));
    rig.consume("app", "app", after("db"));
    for round in 0..=100 {
        rig.push(&[("db/version", &round.to_string()), ("app/version", &round.to_string())]);
        rig.settled("app");
    }
    assert_eq!(rig.journal(), (0..=100).flat_map(|n| [format!("db {n}"), format!("app {n}")]).collect::<Vec<_>>());

    rig.repo.git(&["rm", "-rq", "db"]);
    rig.push(&[("app/version", "alone")]);
    assert_contains(
        ready_message(&rig.reason("app", "DependencyNotReady")),
        "its Bundle has changes that are not built",
    );
    assert_eq!(rig.journal().len(), 202);
}

#[test]
fn skip_unchanged_and_once_go_on_where_a_plain_edge_waits() {
    let mut rig = Rig::new(&[("root/version", "1"), ("middle/version", "1"), ("leaf/version", "1")]);
    rig.consume("root", "b", json!({"path": "root"}));
    rig.consume("middle", "b", with(after("root"), json!({"path": "middle"})));
    for (name, edge) in
        [("plain", json!({})), ("skip", json!({"skipUnchanged": true})), ("once", json!({"once": true}))]
    {
        rig.consume(name, "b", json!({"path": "leaf", "dependsOn": [with(json!({"name": "middle"}), edge)]}));
        rig.settled(name);
    }
    rig.push(&[("root/fail", ""), ("leaf/version", "2")]);
    rig.reason("root", "ApplyFailed");
    rig.settled("skip");
    rig.settled("once");
    rig.reason("plain", "DependencyNotReady");

    rig.server.restart();
    rig.restart_agent();
    rig.push(&[("middle/version", "3"), ("leaf/version", "3")]);
    rig.settled("once");
    rig.reason("skip", "DependencyNotReady");
    let mut leaves: Vec<String> = rig.journal().into_iter().filter(|run| !run.ends_with(" 1")).collect();
    leaves.sort();
    assert_eq!(leaves, ["once 2", "once 3", "skip 2"]);

    rig.server.cli("delete consumer/middle --force").ok();
    rig.reason("skip", "DependencyNotFound");
    rig.push(&[("leaf/version", "4")]);
    rig.settled("once");
}

#[test]
fn a_cycle_stalls_its_members_at_once_and_nobody_else() {
    for (first, second, second_bundle) in
        [("default/p", "default/q", "b"), ("default/p", "team/q", "team/own"), ("default/p", "default/p", "b")]
    {
        let rig = Rig::new(&[("version", "1")]);
        rig.server.build(bundle("team/own", json!([rig.repo.include("all", json!({}))])));
        let edge =
            |to: &str| json!({"dependsOn": [{"namespace": split_name(to).0, "name": split_name(to).1, "once": true}]});
        rig.consume(second, second_bundle, json!({"shareWith": ["*"]}));
        rig.consume(first, "b", json!({"shareWith": ["*"]}));
        rig.consume("third", "b", json!({}));
        rig.consume("below", "b", after("p"));
        [first, second, "third", "below"].iter().for_each(|name| drop(rig.settled(name)));

        if first != second {
            rig.server.patch("consumer", first, edge(second));
            rig.settled(first);
        }
        rig.server.patch("consumer", second, edge(first));
        for (member, other) in [(first, second), (second, first)] {
            let stalled = rig.reason(member, "DependencyCycle");
            assert!(is_true(&stalled, "Stalled"));
            assert_contains(ready_message(&stalled), &format!("{member} -> {other}"));
        }
        assert_contains(
            ready_message(&rig.reason("below", "DependencyNotReady")),
            &format!("cycle {first} -> {second}"),
        );
        assert_contains(rig.server.cli("wait consumer/p").fails(1), "Stalled: DependencyCycle");
        rig.push(&[("version", "2")]);
        rig.settled("third");
        assert_eq!(rig.journal().iter().filter(|run| run.ends_with('2')).collect::<Vec<_>>(), ["third 2"]);

        rig.server.patch("consumer", second, json!({"dependsOn": null}));
        [first, second, "below"].iter().for_each(|name| drop(rig.settled(name)));
    }
}

#[test]
fn a_change_to_one_tenant_runs_no_consumer_of_another() {
    let rig = Rig::new(&[("version", "1")]);
    let other = rig.git.repo("other", &[("version", "1")]);
    rig.server.build(bundle("team/own", json!([other.include("all", json!({}))])));
    rig.consume("platform", "b", json!({}));
    rig.consume("team/app", "own", json!({"dependsOn": [{"name": "platform", "namespace": "default"}]}));
    rig.consume("team/thief", "default/b", json!({}));
    rig.reason("team/app", "DependencyNotFound");
    rig.reason("team/thief", "BundleNotFound");
    rig.server.patch("consumer", "platform", json!({"shareWith": ["team"]}));
    rig.settled("team/app");

    let (cursor, runs) = (rig.server.cursor(), rig.journal().len());
    rig.push(&[("version", "2")]);
    rig.settled("platform");
    rig.round_trip();
    assert!(rig.server.events_since(&cursor).iter().all(|event| !text(&event["subject"]).starts_with("team/")));
    other.commit(&[("version", "3")]);
    rig.server.reconcile("team/own");
    rig.settled("team/app");
    assert_eq!(rig.journal()[runs..], ["platform 2", "app 3"]);
}

#[test]
fn an_idle_chain_is_silent_and_waiting_consumers_hold_no_worker() {
    let rig = Rig::with(&[("version", "1")], &[], &["--concurrency", "1"]);
    for n in 0..10 {
        rig.consume(&format!("waiting{n}"), "b", json!({"dependsOn": [{"name": "absent", "requeueAfter": "100ms"}]}));
        rig.reason(&format!("waiting{n}"), "DependencyNotFound");
    }
    rig.consume("c0", "b", json!({"interval": "30ms"}));
    rig.consume("c1", "b", with(after("c0"), json!({"interval": "30ms"})));
    rig.consume("c2", "b", with(after("c1"), json!({"interval": "30ms"})));
    rig.settled("c2");
    let cursor = rig.server.cursor();
    eventually_eq(
        || ["c0 1", "c1 1", "c2 1"].iter().all(|name| rig.journal().iter().filter(|run| run == name).count() > 10),
        true,
    );
    assert_eq!(rig.server.events_since(&cursor), Vec::<Value>::new());
}

#[test]
fn one_apply_keeps_the_order_whatever_the_order_of_its_documents() {
    let rig = Rig::new(&[("version", "1")]);
    for round in 0..5 {
        let edited = |name: &str, spec| {
            consumer(
                name,
                "b",
                with(json!({"values": {"round": round}, "target": {"command": {"name": "record"}}}), spec),
            )
        };
        let padding = (0..20).map(|n| object("ConfigMap", &format!("m{n}"), json!({"data": {"round": round}})));
        let items: Vec<Value> =
            [edited("app", after("db"))].into_iter().chain(padding).chain([edited("db", json!({}))]).collect();
        process::run_with_input(
            rig.server.client().args(["apply", "-f", "-"]),
            json!({"kind": "List", "items": items}).to_string(),
        )
        .ok();
        rig.settled("app");
    }
    assert_eq!(rig.journal(), ["db 1", "app 1"].repeat(5));
}

#[test]
fn a_consumer_and_its_waiter_hold_still_while_an_edit_of_its_bundle_is_fetched() {
    let rig = Rig::new(&[("version", "1")]);
    rig.consume("x", "b", json!({"retries": 0}));
    rig.settled("x");
    rig.repo.git(&["checkout", "-qb", "next"]);
    rig.repo.commit(&[("new/version", "2")]);

    let stalled_server = rig.git.behaviour();
    rig.server.patch(
        "bundle",
        "b",
        json!({"includes": [rig.repo.include("all", json!({"git": {"ref": {"branch": "next"}}}))]}),
    );
    assert_contains(rig.server.cli("wait consumer/x --timeout 300ms").fails(1), "timed out");
    rig.server.patch("consumer", "x", json!({"path": "new"}));
    rig.reason("x", "ArtifactNotReady");
    drop(stalled_server);
    rig.server.cli("wait consumer/x").ok();
    assert_eq!(rig.journal(), ["x 1", "x 2"]);
}

#[test]
fn a_suspended_dependency_holds_others_up_only_when_it_has_something_to_do() {
    let rig = Rig::new(&[("db/version", "1"), ("app/version", "1")]);
    rig.consume("db", "b", json!({"path": "db"}));
    rig.consume("app", "b", json!({"path": "app", "dependsOn": [{"name": "db", "skipUnchanged": true}]}));
    rig.settled("app");
    rig.server.cli("suspend consumer/db").ok();
    rig.push(&[("app/version", "2")]);
    rig.settled("app");
    rig.push(&[("app/version", "3"), ("db/version", "3")]);
    assert_contains(ready_message(&rig.reason("app", "DependencyNotReady")), "is suspended");
}
