use serde_json::json;

use super::{Rig, driver};
use crate::support::{flux_objects::*, *};

#[test]
fn kustomizations_are_stages_of_one_bundle_with_a_soak_an_approval_and_a_rollback() {
    let rig = Rig::start(&["--retention-count", "1", "--retention-age", "200ms"]);
    rig.allow_driving("default");
    let repo = rig.git.repo("r", &[]);
    let commit = |value: &str| {
        ["staging", "prod"].iter().for_each(|name| write_directory(&repo, name, value));
        repo.commit(&[]);
    };
    let release = |value: &str| {
        commit(value);
        revision(&rig.server.reconcile("b"))
    };
    commit("1");
    rig.api.create(&[bundle("b", json!([repo.include("all", json!({}))]))]);
    let promotion = json!({"dependsOn": [{"name": "staging", "soak": "1s"}], "approval": "Manual"});
    for (name, spec) in [("staging", json!({})), ("prod", promotion)] {
        let source = from_artifact(&format!("{name}-gated"));
        rig.api.create(&[kustomization(name, source, json!({})), driver("Kustomization", name, Some("b"), spec)]);
    }
    let awaits = |revision: &str| {
        rig.server.until("consumer", "prod", |prod| {
            let wait = &prod["status"]["waitingFor"];
            wait["reason"] == "AwaitingApproval" && wait["revision"] == revision
        })
    };
    let first = revision(&rig.server.reason("bundle", "b", "Succeeded"));
    awaits(&first);
    rig.server.cli("approve consumer/prod").ok();
    rig.applied("prod", &first);

    let second = release("2");
    awaits(&second);
    let third = release("3");
    awaits(&third);
    rig.applied("prod", &first);
    rig.server.cli("approve consumer/prod").ok();
    rig.applied("prod", &third);
    rig.settled("prod");

    rig.server.cli("rollback consumer/prod").ok();
    rig.applied("prod", &first);
    rig.applied("staging", &third);
    let offers = rig.journal.of("ExternalArtifact", "prod-gated");
    assert!(offers.iter().all(|offer| offer["status"]["artifact"]["revision"] != second));
}
