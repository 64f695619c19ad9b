//! A chain moves on while commits keep coming, and what it still needs is retained.

use std::fs;

use serde_json::json;

use crate::{rig::Rig, support::*};

fn versions(rig: &Rig, name: &str) -> Vec<u32> {
    rig.journal().iter().filter_map(|run| run.strip_prefix(name)?.trim().parse().ok()).collect()
}

#[test]
fn the_end_of_a_chain_runs_while_its_start_is_never_idle() {
    for bundles in [["b", "b", "b"], ["dev", "staging", "prod"]] {
        let rig = Rig::with(&[("version", "0")], &["--retention-count", "1", "--retention-age", "1s"], &[]);
        for (at, name) in ["dev", "staging", "prod"].into_iter().enumerate() {
            rig.server.build(bundle(bundles[at], json!([rig.repo.include("all", json!({}))])));
            let before = Vec::from_iter(["dev", "staging"][..at].last().map(|name| json!({"name": name})));
            rig.consume(name, bundles[at], json!({"dependsOn": before}));
        }
        rig.settled("prod");
        rig.hold("dev 1", true);
        rig.push(&[("version", "1")]);
        for version in 1..=5 {
            // The next commit is there before dev ends, so dev is never current.
            eventually_eq(|| versions(&rig, "dev").pop(), Some(version));
            rig.hold(&format!("dev {}", version + 1), true);
            rig.push(&[("version", &(version + 1).to_string())]);
            assert_eq!(versions(&rig, "staging").pop(), Some(version - 1));
            rig.hold(&format!("dev {version}"), false);
            eventually_eq(|| versions(&rig, "prod").pop(), Some(version));
        }
        assert_contains(rig.server.cli("why consumer/prod").ok(), ", and next bundle+");
        rig.hold("dev 6", false);
        rig.settled("prod");
        assert_eq!(versions(&rig, "prod"), Vec::from_iter(0..=6));
    }
}

#[test]
fn what_a_stage_runs_or_is_approved_for_outlives_retention_and_its_drift_is_corrected() {
    let rig = Rig::with(&[("version", "0")], &["--retention-count", "1", "--retention-age", "1s"], &[]);
    rig.consume("staging", "b", json!({}));
    let stage = json!({"approval": "Manual", "interval": "1s", "dependsOn": [{"name": "staging"}]});
    rig.server.put(consumer("prod", "b", with(stage, json!({"target": {"directory": {"path": "prod"}}}))));
    rig.reason("prod", "AwaitingApproval");
    rig.server.cli("approve consumer/prod").ok();
    rig.settled("prod");
    let running = rig.server.get("bundle", "b");

    rig.server.patch("consumer", "prod", json!({"dwell": "1h"}));
    rig.push(&[("version", "1")]);
    let approved = rig.server.get("bundle", "b");
    rig.reason("prod", "AwaitingApproval");
    assert_contains(rig.server.cli("approve consumer/prod").err, "dwell");
    (2..52).for_each(|version| rig.push(&[("version", &version.to_string())]));
    eventually_eq(|| rig.server.revisions("b").len() <= 4, true);
    assert_eq!([&running, &approved].map(|bundle| server::files(bundle)["version"].clone()), ["0", "1"]);

    let deployed = || fs::read_to_string(rig.path("targets/prod/version")).unwrap_or_default();
    fs::remove_file(rig.path("targets/prod")).unwrap();
    eventually_eq(deployed, "0");
    rig.server.patch("consumer", "prod", json!({"dwell": null}));
    eventually_eq(deployed, "1");
    rig.reason("prod", "AwaitingApproval");
}
