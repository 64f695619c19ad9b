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
