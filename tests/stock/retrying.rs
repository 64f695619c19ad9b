use serde_json::{Value, json};

use super::{Rig, driver};
use crate::support::{flux_objects::*, *};

fn release(object: &Value) -> i64 {
    object["status"]["history"][0]["version"].as_i64().unwrap_or_default()
}

#[test]
fn a_failing_release_is_upgraded_once_more_than_its_retries_and_never_rolled_back() {
    let mut rig = Rig::start(&[]);
    let repo = rig.git.repo("r", &[]);
    write_chart(&repo, 1, "1");
    repo.commit(&[]);
    let policy = json!({"retries": 2, "retryInterval": "1s"});
    rig.api.create(&[git_repository("r", &repo), driver("HelmRelease", "app", None, policy)]);
    assert_contains(ready_message(&rig.reason("Consumer", "app", "TargetNotFound")), "HelmRelease default/app");
    rig.api.create(&[helm_release("app", from_git("r"), json!({}))]);
    assert_contains(ready_message(&rig.reason("Consumer", "app", "TargetForbidden")), "ServiceAccount default/default");
    for (account, complaint) in
        [("mistyped", "default/mistyped does not exist"), ("default", "default/default may not patch")]
    {
        rig.cluster.patch("consumer", "app", json!({"spec": {"target": {"flux": {"serviceAccountName": account}}}}));
        rig.server.until("consumer", "app", |consumer| ready_message(consumer).contains(complaint));
    }
    rig.released("app", 1);
    rig.allow_driving("default");
    assert_eq!(rig.settled("app")["status"]["lastAppliedRevision"], "1.0.1");

    let gives_up_at = |rig: &Rig, chart: &str, expected: i64| {
        let consumer = rig.server.until("consumer", "app", |it| {
            condition(it, "Stalled")["reason"] == "RetriesExceeded" && it["status"]["lastAttemptedRevision"] == chart
        });
        assert_eq!(consumer["status"]["failures"], 3);
        assert_contains(ready_message(&consumer), BROKEN);
        let stalled = rig.api.until("HelmRelease", "app", |it| is_true(it, "Stalled"));
        assert_eq!((release(&stalled), &stalled["status"]["history"][0]["status"]), (expected, &json!("failed")));
    };
    // Sheaf is killed after the first failure, and again as soon as it has asked for the second upgrade.
    write_chart(&repo, 2, BROKEN);
    rig.push("r", &repo);
    rig.server.until("consumer", "app", |it| it["status"]["failures"] != 0);
    rig.server.restart();
    rig.api.until("HelmRelease", "app", |it| !it["metadata"]["annotations"]["reconcile.fluxcd.io/resetAt"].is_null());
    rig.server.restart();
    gives_up_at(&rig, "1.0.2", 4);

    // A new chart starts afresh, and so does a request.
    write_chart(&repo, 3, BROKEN);
    rig.push("r", &repo);
    gives_up_at(&rig, "1.0.3", 7);
    let token = rig.api.request("Consumer", "app");
    rig.server.until("consumer", "app", |it| it["status"]["lastHandledReconcileAt"] == token);
    gives_up_at(&rig, "1.0.3", 10);
    write_chart(&repo, 4, "4");
    rig.push("r", &repo);
    assert_eq!(release(&rig.released("app", 4)), 11);
    rig.server.until("consumer", "app", |it| it["status"]["lastAppliedRevision"] == "1.0.4" && is_true(it, "Ready"));
    assert!(rig.journal.of("HelmRelease", "app").iter().all(|it| condition(it, "Remediated").is_null()));

    // New values are a new input, which Flux alone would not see for a day.
    rig.api.create(&[values("ConfigMap", "settings", "one")]);
    rig.api.patch("HelmRelease", "app", json!({"spec": reading("HelmRelease", "ConfigMap", "settings")}));
    rig.api.until("HelmRelease", "app", |it| release(it) == 12);
    rig.api.patch("ConfigMap", "settings", json!({"data": {"word": "word: two"}}));
    rig.api.until("HelmRelease", "app", |it| release(it) == 13);
    rig.settled("app");

    // What cannot be enforced is refused by name.
    let is_invalid = |name: &str, field: &str| {
        let refused = rig.api.until("Consumer", name, |it| ready_message(it).starts_with(field));
        assert_eq!(condition(&refused, "Stalled")["reason"], "InvalidSpec");
    };
    rig.api.patch("HelmRelease", "app", json!({"spec": {"upgrade": {"remediation": {"retries": 1}}}}));
    is_invalid(
        "app",
        "spec.retries: cannot be enforced on HelmRelease default/app beside spec.upgrade.remediation.retries",
    );
    rig.api.create(&[
        driver("Kustomization", "counted", None, json!({"retries": 1})),
        driver("HelmRelease", "ordered", None, after(&["app"])),
        with(driver("HelmRelease", "second", None, json!({})), json!({"spec": {"target": {"flux": {"name": "app"}}}})),
    ]);
    is_invalid("counted", "spec.retries");
    is_invalid("ordered", "spec.dependsOn");
    assert_contains(ready_message(&rig.reason("Consumer", "second", "TargetTaken")), "Consumer default/app");
    rig.cluster.kubectl("delete consumer app").ok();
    rig.settled("second");
    assert_eq!(release(&rig.released("app", 4)), 13);
}

#[test]
fn a_deadline_passes_for_both_kinds_and_a_kustomization_stops_when_its_retries_are_used_up() {
    let rig = Rig::start(&[]);
    rig.allow_driving("default");
    let repo = rig.git.repo("r", &[]);
    write_directory(&repo, "app", BROKEN);
    write_directory(&repo, "waits", "1");
    write_chart(&repo, 1, "1");
    repo.commit(&[]);
    let deadline = json!({"progressDeadline": "1s"});
    rig.api.create(&[
        git_repository("r", &repo),
        bundle("b", json!([repo.include("all", json!({}))])),
        kustomization("waits", from_git("r"), reading("Kustomization", "Secret", "late")),
        helm_release("release", from_git("r"), after(&["first"])),
        kustomization("app", from_artifact("b"), json!({})),
        driver("Kustomization", "waits", None, deadline.clone()),
        driver("HelmRelease", "release", None, deadline),
        driver("Kustomization", "app", Some("b"), json!({"retries": 1, "retryInterval": "100ms"})),
    ]);
    for (name, lack) in [("waits", "Secret default/late"), ("release", "HelmRelease default/first")] {
        let late = rig.api.until("Consumer", name, |it| ready_message(it).contains(lack) && is_true(it, "Stalled"));
        assert_eq!(condition(&late, "Stalled")["reason"], "ProgressDeadlineExceeded");
        assert_eq!(late["status"]["failures"], 0);
    }
    // An object under a Consumer is woken without --wake-flux.
    rig.api.create(&[values("Secret", "late", "here"), helm_release("first", from_git("r"), json!({}))]);
    for name in ["waits", "release"] {
        assert!(condition(&rig.settled(name), "Stalled").is_null());
    }

    // A Bundle's own ExternalArtifact has no gate in front of it.
    assert_contains(ready_message(&rig.reason("Consumer", "app", "NameTaken")), "belongs to Bundle default/b");
    rig.api.patch("Kustomization", "app", json!({"spec": {"sourceRef": from_artifact("gated")}}));
    let stalled = rig.reason("Consumer", "app", "RetriesExceeded");
    assert_eq!(stalled["status"]["failures"], 2);
    assert_contains(ready_message(&stalled), BROKEN);
    rig.api.until("ExternalArtifact", "gated", |it| {
        condition(it, "Ready")["reason"] == "RetriesExceeded" && revision(it).is_empty()
    });
    rig.api.request("Kustomization", "app");
    rig.reason("Kustomization", "app", "ArtifactFailed");
    assert_contains(ready_message(&rig.server.reason("consumer", "app", "RetriesExceeded")), BROKEN);

    write_directory(&repo, "app", "2");
    repo.commit(&[]);
    let mended = revision(&rig.server.reconcile("b"));
    rig.applied("app", &mended);
    assert_eq!(rig.settled("app")["status"]["lastAppliedRevision"], mended);

    // An offer that the server could not publish is void once the Bundle has moved on.
    rig.cluster.kubectl("delete rolebinding driver").ok();
    eventually_eq(
        || rig.cluster.kubectl("auth can-i patch kustomizations --as system:serviceaccount:default:default").code,
        Some(1),
    );
    let published = rig.api.get("ExternalArtifact", "gated");
    for value in ["reverted", "2"] {
        write_directory(&repo, "app", value);
        repo.commit(&[]);
        rig.server.reconcile("b");
        rig.server.reason("consumer", "app", "TargetForbidden");
    }
    rig.cluster.kubectl("create rolebinding driver --role driver --serviceaccount default:default").ok();
    rig.settled("app");
    assert_eq!(rig.api.get("ExternalArtifact", "gated"), published);

    // Under another name, the first ExternalArtifact goes.
    rig.api.patch("Kustomization", "app", json!({"spec": {"sourceRef": from_artifact("renamed")}}));
    rig.api.until("ExternalArtifact", "renamed", |it| revision(it) == mended);
    eventually_eq(|| rig.api.find("ExternalArtifact", "gated").is_none(), true);
    rig.settled("app");
    rig.api.patch("Kustomization", "app", json!({"spec": {"suspend": true}}));
    rig.reason("Consumer", "app", "TargetSuspended");
}
