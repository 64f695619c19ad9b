//! What only the real controllers can show of the `flux` target: that they apply, and delete nothing.

use serde_json::{Value, json};

use crate::{
    stock::{Rig, driver},
    support::{cluster::config_map, flux_objects::*, process::*, *},
};

#[test]
fn sops_components_and_health_checks_work_under_a_consumer_and_removing_sheaf_deletes_no_workload() {
    let mut rig = Rig::start(&["--wake-flux", "*"]);
    rig.allow_driving("default");
    let key = run(&mut rig.cluster.command("age-keygen")).ok();
    let recipient = key.lines().find_map(|line| line.strip_prefix("# public key: ")).unwrap();
    let component = "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\nresources: [map.yaml]\n";
    let repo =
        rig.git.repo("r", &[("extra/kustomization.yaml", component), ("extra/map.yaml", &config_map("extra", "1"))]);
    repo.write(
        "app/secret.yaml",
        object("Secret", "password", json!({"stringData": {"word": "planted-secret"}})).to_string(),
    );
    let encrypt = ["--encrypt", "--age", recipient, "--encrypted-regex", "^stringData$", "--in-place"];
    run(rig.cluster.command("sops").args(encrypt).arg(repo.dir.join("app/secret.yaml"))).ok();
    write_chart(&repo, 1, "1");
    write_directory(&repo, "plain", "1");
    repo.commit(&[]);
    let spec = json!({
        "decryption": {"provider": "sops", "secretRef": {"name": "sops"}},
        "components": ["../extra"],
        "healthChecks": [{"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "name": "db", "namespace": "default"}],
    });
    rig.api.create(&[
        bundle("b", json!([repo.include("all", json!({}))])),
        bundle("chart", json!([repo.include("chart", json!({"fromPath": "chart", "toPath": "db"}))])),
        kustomization("app", from_artifact("app"), spec),
        kustomization("plain", from_artifact("b"), json!({})),
        driver("Kustomization", "app", Some("b"), json!({})),
    ]);
    assert_contains(ready_message(&rig.reason("Consumer", "app", "ValuesNotFound")), "Secret default/sops");
    rig.api.create(&[object("Secret", "sops", json!({"stringData": {"age.agekey": key}}))]);
    rig.api.until("Secret", "password", |it| it["data"]["word"] == "cGxhbnRlZC1zZWNyZXQ=");
    rig.api.until("ConfigMap", "extra", |it| it["data"]["value"] == "1");
    // It is applied, and waits for its health check.
    assert!(!is_true(&rig.server.get("consumer", "app"), "Ready"));
    rig.api.create(&[
        helm_release("db", from_artifact("db"), json!({})),
        driver("HelmRelease", "db", Some("chart"), json!({})),
    ]);
    ["db", "app"].iter().for_each(|name| drop(rig.settled(name)));
    assert!(!rig.server.process.log().contains("planted-secret"));

    let workloads = |rig: &Rig| -> Vec<Value> {
        let all = [("Secret", "password"), ("ConfigMap", "extra"), ("ConfigMap", "db"), ("ConfigMap", "plain")];
        all.iter().map(|(kind, name)| rig.api.until(kind, name, |_| true)["metadata"]["uid"].take()).collect()
    };
    let before = workloads(&rig);
    let run_all = |rig: &Rig| {
        for (kind, name) in [("Kustomization", "app"), ("Kustomization", "plain"), ("HelmRelease", "db")] {
            let token = rig.api.request(kind, name);
            rig.api.until(kind, name, |it| it["status"]["lastHandledReconcileAt"] == token);
        }
    };
    // Flux finds Sheaf dead, and tries its downloads until it is back.
    rig.server.process.kill();
    rig.api.request("Kustomization", "app");
    rig.api.until("Kustomization", "app", |it| condition(it, "Ready")["status"] == "Unknown");
    assert_eq!(workloads(&rig), before);
    rig.server.restart();
    run_all(&rig);

    // The last two steps of backing out, even without the first.
    rig.cluster.kubectl("delete consumers --all").ok();
    eventually_eq(
        || rig.api.find("ExternalArtifact", "app").or(rig.api.find("ExternalArtifact", "db")).is_none(),
        true,
    );
    rig.server.process.kill();
    rig.cluster.kubectl("delete -k waking --wait=false").ok();
    eventually_eq(|| rig.api.list("ExternalArtifact").unwrap().len(), 0);
    run_all(&rig);
    assert_eq!(workloads(&rig), before);
}

#[test]
fn a_release_that_rolls_back_by_its_own_settings_tells_its_error_and_is_ready_after_a_revert() {
    let rig = Rig::start(&[]);
    rig.allow_driving("default");
    let repo = rig.git.repo("r", &[]);
    let commit = |value: &str| {
        write_chart(&repo, 1, value);
        repo.commit(&[]);
    };
    commit("1");
    rig.api.create(&[
        bundle("chart", json!([repo.include("chart", json!({"fromPath": "chart", "toPath": "db"}))])),
        helm_release("db", from_artifact("db"), json!({"upgrade": {"remediation": {"retries": 1}}})),
        driver("HelmRelease", "db", Some("chart"), json!({"retryInterval": "100ms"})),
    ]);
    let good = rig.settled("db")["status"]["lastAppliedRevision"].take();
    commit(BROKEN);
    rig.server.reconcile("chart");
    assert_contains(ready_message(&rig.server.reason("consumer", "db", "RetriesExceeded")), BROKEN);
    commit("1");
    rig.server.reconcile("chart");
    assert_eq!(rig.settled("db")["status"]["lastAppliedRevision"], good);
    assert!(!rig.pokes("HelmRelease", "db").contains(&"retry".into()));
}
