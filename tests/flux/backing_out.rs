//! Objects that pass between a Consumer and the real kustomize-controller.

use serde_json::{Value, json};

use crate::{
    controllers::consumer_of_artifacts,
    support::{cluster::*, git::*, *},
};

fn map(name: &str, data: &Value) -> Value {
    object("ConfigMap", name, json!({"data": data}))
}

#[test]
fn after_backing_out_a_field_removed_in_git_goes_and_a_shared_object_keeps_both_writers_fields() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    cluster.install_flux_crds();
    cluster.grant("admin", true);
    let _flux = consumer_of_artifacts(&cluster, "kustomize-controller");
    let server = cluster.sheaf(&[]);

    let (one, two) = (json!({"a": "1"}), json!({"a": "1", "b": "2"}));
    let merge = json!({"metadata": {"annotations": {"kustomize.toolkit.fluxcd.io/ssa": "Merge"}}});
    // Flux applies these before the Consumer's last run, before its deletion, before the removal, and only after it.
    let names = ["earliest", "before", "after", "latest"];
    let repo = git.repo(
        "r",
        &[
            ("sheaf/shared.yaml", &with(map("shared", &json!({"sheaf": "1"})), merge).to_string()),
            ("sheaf/kustomization.yaml", "resources: [shared.yaml, ../earliest, ../before, ../after, ../latest]"),
            ("shared/shared.yaml", &map("shared", &json!({"flux": "1"})).to_string()),
        ],
    );
    let commit = |data: &Value| {
        for name in names {
            repo.write(&format!("{name}/kustomization.yaml"), "resources: [map.yaml]");
            repo.write(&format!("{name}/map.yaml"), map(name, data).to_string());
        }
        repo.commit(&[]);
    };
    commit(&two);
    cluster.apply(&[bundle("b", json!([repo.include("all", json!({}))]))]);
    let flux_applies = |name: &str| {
        let source = json!({"kind": "ExternalArtifact", "name": "b"});
        let spec = json!({"interval": "24h", "prune": true, "path": name, "sourceRef": source});
        cluster.apply(&[flux_object("Kustomization", name, spec)]);
        cluster.reason("kustomization", name, "ReconciliationSucceeded");
    };
    let data = |name: &str| cluster.get("configmap", name)["data"].clone();

    flux_applies("earliest");
    flux_applies("shared");
    let target = json!({"kubernetes": {"serviceAccountName": "admin"}});
    cluster.apply(&[consumer("c", "b", json!({"path": "sheaf", "deletionPolicy": "Orphan", "target": target}))]);
    cluster.reason("consumer", "c", "Succeeded");
    let shared_at_first = data("shared");
    let uids = || names.map(|name| cluster.get("configmap", name)["metadata"]["uid"].clone());
    let before = uids();
    flux_applies("before");
    cluster.kubectl("delete consumer c").ok();
    flux_applies("after");
    assert_eq!(names.map(data), [(); 4].map(|()| two.clone()));

    repo.write("shared/shared.yaml", map("shared", &json!({"flux": "2"})).to_string());
    commit(&one);
    server.reconcile("b");
    flux_applies("latest");
    eventually_eq(|| names.map(data), [(); 4].map(|()| one.clone()));
    assert_eq!(shared_at_first, json!({"flux": "1", "sheaf": "1"}));
    eventually_eq(|| data("shared"), json!({"flux": "2", "sheaf": "1"}));
    assert_eq!(uids(), before);
}
