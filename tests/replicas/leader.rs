//! One replica bundles at a time.

use rustix::process::Signal;
use serde_json::json;

use crate::{
    rig::*,
    support::{server::*, *},
};

#[test]
fn a_leader_that_stops_hands_over_without_waiting_for_its_lease_and_without_an_event() {
    let mut rig = Rig::start(2, None, &["--leader-lease", "1h"]);
    let repo = rig.git.repo("r", &[("f", "1")]);
    rig.replicas[0].build(bundle("b", json!([repo.include("i", json!({}))])));
    let cursor = rig.replicas[1].cursor();
    assert!(rig.replicas[0].process.terminate().success());
    let next = &rig.replicas[rig.leader_other_than(0)];
    next.reconcile("b");
    assert_eq!(next.cursor(), cursor);
    repo.commit(&[("f", "2")]);
    assert_eq!(content(next, &next.reconcile("b")), "2");
}

#[test]
fn a_request_outlives_the_leader_and_a_paused_leader_comes_back_as_a_follower() {
    let rig = Rig::start(2, None, &["--leader-lease", "3s"]);
    let repo = rig.git.repo("r", &[("f", "1")]);
    let leader = rig.leader();
    let (paused, other) = (&rig.replicas[leader], &rig.replicas[1 - leader]);
    other.build(bundle("b", json!([repo.include("i", json!({}))])));
    paused.process.signal(Signal::STOP);
    repo.commit(&[("f", "2")]);
    let revised = other.reconcile("b");
    paused.process.signal(Signal::CONT);
    assert_eq!(content(paused, &revised), "2");
    eventually_eq(|| paused.process.log().contains("no longer leading"), true);
}

#[test]
fn a_leader_that_has_not_noticed_its_successor_cannot_publish() {
    let rig = Rig::start(1, None, &["--leader-lease", "1h"]);
    let (repo, server) = (rig.git.repo("r", &[("f", "1")]), &rig.replicas[0]);
    let built = server.build(bundle("b", json!([repo.include("i", json!({}))])));
    rig.postgres.sql("UPDATE leader SET epoch = epoch + 1");
    repo.commit(&[("f", "2")]);
    let waves = server.metric("wave_duration_seconds_count");
    assert_eq!(server.send("POST", &format!("{}/reconcile", route("bundle", "b")), "").status, 202);
    eventually_eq(|| server.metric("wave_duration_seconds_count") >= waves + 3.0, true);
    assert_eq!((server.metric("leader"), revision(&server.get("bundle", "b"))), (1.0, revision(&built)));
    // Only the leader's own writes are fenced.
    server.put(object("ConfigMap", "a", json!({})));
    rig.postgres.sql("UPDATE leader SET epoch = epoch - 1");
    assert_eq!(content(server, &server.revised("b", &built)), "2");
}

#[test]
fn a_leader_that_cannot_follow_makes_way() {
    let mut rig = Rig::start(1, None, &["--leader-lease", "2s"]);
    // A key that is put first before every replica has it.
    let key = rig.dir.path().join("key");
    std::fs::write(&key, format!("a key that the leader lacks\n{}", std::fs::read_to_string(&key).unwrap())).unwrap();
    let newer = Server::start_with(|command| {
        rig.configure(command.args(["--leader-lease", "2s"]));
    });
    newer.put(object("Secret", "s", json!({"stringData": {"k": "v"}})));
    let built = newer.build(bundle("b", json!([rig.git.repo("r", &[("f", "1")]).include("i", json!({}))])));
    assert_eq!((content(&newer, &built), newer.metric("leader")), ("1".into(), 1.0));
    eventually_eq(|| rig.replicas[0].metric("leader"), 0.0);
    assert!(rig.replicas[0].process.terminate().success());
}

#[test]
fn after_a_migration_that_bars_it_a_running_replica_writes_nothing_and_still_stops() {
    let mut rig = Rig::start(1, None, &["--leader-lease", "2s"]);
    let server = &mut rig.replicas[0];
    let built = server.build(bundle("b", json!([rig.git.repo("r", &[("f", "1")]).include("i", json!({}))])));
    rig.postgres.sql("UPDATE leader SET oldest_writer = 9999");
    assert_contains(server.cli("delete bundle/b").fails(1), "newer release");
    eventually_eq(|| server.metric("leader"), 0.0);
    assert_eq!(content(server, &built), "1");

    let url = format!("{}{}/reconcile?wait=true", server.url, route("bundle", "b"));
    let waiting = std::thread::spawn(move || http::send("POST", &url, &[], b"").unwrap().status);
    eventually_eq(|| rig.postgres.sql("SELECT count(*) FROM requests WHERE body LIKE '%Reconcile%'"), "1");
    assert!(server.process.terminate().success());
    assert_eq!(waiting.join().unwrap(), 503);
}
