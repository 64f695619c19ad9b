//! Holds and history are the same on every replica.

use serde_json::{Value, json};

use crate::{
    rig::Rig,
    support::{server::*, *},
};

#[test]
fn a_hold_placed_on_one_replica_outlives_an_apply_on_another_and_a_new_leader() {
    let mut rig = Rig::start(2, None, &["--leader-lease", "2s"]);
    let repo = rig.git.repo("r", &[("f", "1")]);
    let manifest = bundle("b", json!([repo.include("i", json!({}))]));
    let first = revision(&rig.replicas[0].build(manifest.clone()));
    repo.commit(&[("f", "2")]);
    rig.replicas[0].reconcile("b");
    rig.replicas[1].cli("rollback bundle/b").ok();
    rig.replicas[0].put(manifest);

    let log = |server: &Server| {
        let history = server.send("GET", &format!("{}/history", route("bundle", "b")), "").json();
        history["items"].as_array().unwrap().iter().map(|entry| entry["served"].clone()).collect::<Vec<Value>>()
    };
    let before = log(&rig.replicas[0]);
    assert_eq!((before.len(), &log(&rig.replicas[1])), (3, &before));
    rig.replicas[0].restart();
    for replica in &rig.replicas {
        assert_eq!((revision(&replica.reconcile("b")), log(replica)), (first.clone(), before.clone()));
    }
}
