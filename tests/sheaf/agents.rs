//! Agents that die, that share a name, and that lose a Consumer to another.

use std::fs;

use serde_json::{Value, json};

use crate::{
    directories::directory,
    rig::Rig,
    support::{process::Daemon, server::Server, *},
};

/// An agent with a short lease, whose data and target root are under `home`.
pub fn agent(server: &Server, name: &str, home: &str) -> Daemon {
    let mut command = server.client();
    command.args(["agent", "--name", name, "--data-dir", home, "--lease-duration", "2s", "--requeue-dependency", "1h"]);
    Daemon::start(&mut command, &server.dir.path().join(format!("{home}.log")))
}

fn content(rig: &Rig, home: &str, path: &str) -> String {
    fs::read_to_string(rig.path(home).join("targets").join(path).join("f")).unwrap_or_default()
}

#[test]
fn a_consumer_with_work_due_is_not_ready_once_its_agent_is_silent() {
    let mut rig = Rig::with(&[("version", "1")], &[], &["--lease-duration", "2s"]);
    rig.server.build(bundle("still", json!([rig.git.repo("still", &[("f", "")]).include("i", json!({}))])));
    rig.consume("pushed", "b", json!({}));
    rig.consume("dependent", "b", json!({"dependsOn": [{"name": "pushed"}]}));
    rig.consume("routine", "still", json!({"interval": "500ms"}));
    rig.consume("idle", "still", json!({}));
    let all = ["pushed", "dependent", "routine", "idle"];
    all.into_iter().for_each(|name| drop(rig.settled(name)));
    // An agent looks at a Consumer once more after its own last write, and must not die holding that lease.
    rig.round_trip();
    rig.agent.kill();
    rig.push(&[("version", "2")]);
    assert_contains(rig.server.cli("wait consumer/pushed --timeout 100ms").fails(1), "the agent \"default\"");
    all[..3].iter().for_each(|name| drop(rig.reason(name, "AgentSilent")));

    let metric =
        |name| rig.server.metric(&format!("object_ready{{kind=\"consumer\",namespace=\"default\",name=\"{name}\"}}"));
    assert_eq!(all.map(metric), [0.0, 0.0, 0.0, 1.0]);
    for command in ["describe consumer/pushed", "why consumer/dependent", "get consumer/pushed"] {
        assert_contains(rig.server.cli(command).out, "has not been heard from");
    }
    rig.restart_agent();
    all.into_iter().for_each(|name| drop(rig.settled(name)));
}

#[test]
fn a_busy_agent_is_not_silent_but_what_waits_for_its_worker_is_not_ready() {
    let rig =
        Rig::with(&[("a/version", "1"), ("b/version", "1")], &[], &["--lease-duration", "2s", "--concurrency", "1"]);
    for name in ["a", "b"] {
        rig.consume(name, "b", json!({"path": name}));
        rig.settled(name);
    }
    rig.hold("a", true);
    rig.push(&[("a/version", "2")]);
    eventually_eq(|| rig.journal().len(), 3);
    rig.push(&[("b/version", "2")]);
    assert_contains(ready_message(&rig.reason("b", "Progressing")), "waiting for a free worker");
    rig.reason("a", "Progressing");
    rig.hold("a", false);
    rig.settled("b");
}

#[test]
fn each_agent_of_a_name_keeps_its_own_root_current_and_ready_means_all() {
    let (rig, homes) = (Rig::new(&[("f", "0")]), ["one", "two", "three"]);
    let mut agents = homes.map(|home| agent(&rig.server, "fleet", home));
    let (contents, listed) = (
        || homes.map(|home| content(&rig, home, "x")),
        |x: &Value| x["status"]["agents"].as_array().map_or(0, Vec::len),
    );
    rig.server.put(directory("x", "x", json!({"agent": "fleet"})));
    eventually_eq(contents, ["0"; 3]);
    for version in ["1", "2", "3"] {
        rig.server.until("consumer", "x", |x| listed(x) == 3);
        rig.push(&[("f", version)]);
        let x = rig.settled("x");
        assert_eq!(contents().iter().filter(|it| *it == version).count().min(listed(&x)), listed(&x));
    }
    assert_contains(rig.server.cli("describe consumer/x").ok(), "three/targets");

    // One that fails makes the Consumer fail, whatever the others do.
    rig.settled("x");
    fs::create_dir_all(rig.path("two/targets/y/foreign")).unwrap();
    fs::write(rig.path("two/targets/y/foreign/file"), "").unwrap();
    rig.server.put(directory("y", "y", json!({"agent": "fleet"})));
    let y = rig.server.until("consumer", "y", |y| listed(y) == 3 && y["status"]["failures"] != 0);
    assert!(!is_true(&y, "Ready"));
    assert_contains(ready_message(&y), "two/targets: \"y/foreign/file\" under the target root was not made by Sheaf");

    agents[2].kill();
    rig.push(&[("f", "4")]);
    rig.server.until("consumer", "x", |x| listed(x) == 2 && is_true(x, "Ready"));
    eventually_eq(contents, ["4", "4", "3"]);
    agents[2] = agent(&rig.server, "fleet", "three");
    eventually_eq(contents, ["4"; 3]);
    rig.server.until("consumer", "x", |x| listed(x) == 3 && is_true(x, "Ready"));
    rig.server.cli("delete consumer/x").ok();
    assert_eq!(contents(), [""; 3]);
}

#[test]
fn the_former_agent_of_a_consumer_cleans_up_by_its_deletion_policy() {
    let rig = Rig::new(&[("f", "1")]);
    let (mut old, _new) = (agent(&rig.server, "old", "old"), agent(&rig.server, "new", "new"));
    let names = ["at-once", "orphan", "while-down"];
    for name in names {
        rig.server.put(directory(name, name, json!({"agent": "old"})));
        rig.settled(name);
    }
    rig.server.patch("consumer", "at-once", json!({"agent": "mistyped"}));
    eventually_eq(|| condition(&rig.server.get("consumer", "at-once"), "Ready")["reason"].clone(), "AgentSilent");
    assert_eq!(content(&rig, "old", "at-once"), "1");
    rig.server.patch("consumer", "orphan", json!({"agent": "new", "deletionPolicy": "Orphan"}));
    rig.settled("orphan");
    rig.server.patch("consumer", "at-once", json!({"agent": "new"}));
    rig.server.cli("delete consumer/at-once").ok();
    assert_eq!(names.map(|name| content(&rig, "old", name)), ["", "1", "1"]);

    old.kill();
    rig.server.patch("consumer", "while-down", json!({"agent": "new"}));
    rig.settled("while-down");
    let _old = agent(&rig.server, "old", "old");
    eventually_eq(|| names.map(|name| content(&rig, "old", name)), ["", "1", ""]);
    assert_eq!(names.map(|name| content(&rig, "new", name)), ["", "1", "1"]);
    rig.server.put(directory("heir", "orphan", json!({"agent": "old"})));
    rig.settled("heir");
}

#[test]
fn a_directory_stays_as_it_is_when_its_new_agent_shares_the_root() {
    let rig = Rig::new(&[("f", "1")]);
    let mut command = rig.server.client();
    let other =
        Daemon::start(command.args(["agent", "--name", "other", "--target-root", "targets"]), &rig.path("other.log"));
    eventually(|| other.log().contains("following").then_some(()).ok_or("it has not started".into()));
    rig.server.put(directory("x", "x", json!({})));
    rig.settled("x");
    let before = fs::read_link(rig.path("targets/x")).unwrap();
    rig.server.patch("consumer", "x", json!({"agent": "other"}));
    rig.settled("x");
    rig.round_trip();
    assert_eq!(fs::read_link(rig.path("targets/x")).unwrap(), before);
}
