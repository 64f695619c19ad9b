use serde_json::{Value, json};

use super::*;
use crate::{agent::policy, model::Duration};

/// A Consumer without a Bundle, which looks at one summary after another.
struct Follower {
    consumer: Consumer,
    now: Timestamp,
}

impl Follower {
    fn new(kind: &str, retries: i32) -> Self {
        let spec = json!({"retries": retries, "target": {"flux": {"kind": kind, "name": "a"}}});
        let consumer =
            json!({"apiVersion": "sheaf.dev/v1", "kind": "Consumer", "metadata": {"name": "a"}, "spec": spec});
        Self { consumer: serde_json::from_value(consumer).unwrap(), now: Timestamp::UNIX_EPOCH }
    }

    /// Returns the reason of Ready. `flux` has more fields of the summary's status.
    fn look(&mut self, seconds_later: u32, state: &str, reason: &str, flux: Value) -> String {
        self.now = Duration::from_secs(seconds_later).after(self.now);
        let condition = |kind, reason| json!({"type": kind, "status": "False", "reason": reason, "message": "", "lastTransitionTime": self.now});
        let stalled = flux.get("release").map(|_| condition("Stalled", "RetriesExceeded"));
        let mut status = flux;
        status["conditions"] = [condition("Ready", reason)].into_iter().chain(stalled).collect();
        (status["state"], status["sourceRevision"]) = (state.into(), "1".into());
        let kind = self.consumer.flux_target().unwrap().1.kind;
        let object = json!({"apiVersion": "", "kind": kind, "metadata": {"name": "a"}, "spec": {}, "status": status});
        let stamp = object.to_string();
        self.consumer.status.stamp = Some(stamp.clone());
        let claim = json!({"lease": "", "at": self.now, "consumer": self.consumer, "stamp": stamp, "settings": object["status"]["values"].to_string(),
            "values": {}, "secretKeys": [], "mayBeStale": false, "lacksFootprint": false, "flux": object});
        let claim: Claim = serde_json::from_value(claim).unwrap();
        let mut status = policy::catch_up(&self.consumer, self.now);
        observe(&claim, &mut status);
        let outcome = follow(&claim, &mut status, None, self.now);
        self.consumer.status = policy::decide(&self.consumer, status, outcome, Duration::from_secs(5), self.now);
        self.consumer.status.conditions.ready().unwrap().reason.to_string()
    }

    fn attempt(&self) -> FluxAttempt {
        self.consumer.status.flux.as_ref().unwrap().attempt.clone().unwrap()
    }

    /// The field by which Flux says that it has run for the present token.
    fn handled(&self) -> Value {
        json!({"lastHandledReconcileAt": self.attempt().token})
    }
}

#[test]
fn a_reset_that_buys_no_upgrade_is_sent_again_and_an_upgrade_counts_once() {
    let mut follower = Follower::new("HelmRelease", 1);
    let stalled =
        |release: i64, token: &str| json!({"isAttempted": true, "release": release, "lastHandledReconcileAt": token});
    assert_eq!(follower.look(0, "Failed", "UpgradeFailed", stalled(2, "")), "ApplyFailed");
    follower.look(30, "Failed", "UpgradeFailed", stalled(2, ""));
    let first = follower.attempt();
    follower.look(1, "Failed", "UpgradeFailed", stalled(2, &first.token));
    let second = follower.attempt();
    assert!(first.resets && second.resets && first.token != second.token);
    assert_eq!(follower.consumer.status.failures, 1);
    assert_eq!(follower.look(1, "Failed", "UpgradeFailed", stalled(3, "someone else's")), "RetriesExceeded");
}

#[test]
fn a_download_that_fails_is_a_wait_and_is_asked_for_again() {
    let mut follower = Follower::new("Kustomization", 0);
    assert_eq!(follower.look(0, "Applied", "Succeeded", json!({"isUnchanged": true})), "Succeeded");
    follower.look(600, "Unblocked", "ArtifactFailed", json!({}));
    follower.look(1, "Unblocked", "ArtifactFailed", follower.handled());
    let token = follower.attempt().token;
    assert_eq!(follower.look(1, "Unblocked", "ArtifactFailed", follower.handled()), "ArtifactFailed");
    follower.look(30, "Unblocked", "ArtifactFailed", follower.handled());
    assert_ne!(follower.attempt().token, token);
    assert_eq!(follower.consumer.status.failures, 0);
}

#[test]
fn values_that_flux_keeps_missing_though_they_exist_are_a_failure() {
    let mut follower = Follower::new("Kustomization", 0);
    follower.look(0, "Unblocked", "BuildFailed", json!({}));
    assert_eq!(follower.look(1, "Unblocked", "BuildFailed", follower.handled()), "Progressing");
    assert_eq!(follower.look(1, "Unblocked", "BuildFailed", follower.handled()), "RetriesExceeded");
}

#[test]
fn values_that_come_and_go_need_a_run_and_a_run_that_never_starts_is_reported() {
    let mut follower = Follower::new("Kustomization", -1);
    assert_eq!(follower.look(0, "Applied", "Succeeded", json!({})), "Succeeded");
    follower.consumer.spec.suspend = true;
    follower.look(1, "Applied", "Succeeded", json!({"values": "for a while"}));
    follower.consumer.spec.suspend = false;
    follower.look(1, "Applied", "Succeeded", json!({}));
    assert!(follower.attempt().needs_run);
    assert_eq!(follower.look(300, "Applied", "Succeeded", json!({})), "TargetSilent");
    assert_eq!(follower.look(1, "Running", "Progressing", json!({})), "Progressing");
    assert_eq!(follower.look(1, "Pending", "Progressing", follower.handled()), "TargetSilent");
    assert_eq!(follower.look(1, "Applied", "Succeeded", follower.handled()), "Succeeded");
}
