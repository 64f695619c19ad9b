//! A Bundle that the real kustomize-controller manages from Git.

use serde_json::{Value, json};

use crate::{
    controllers::consumer_of_artifacts,
    support::{cluster::*, git::*, server::files, *},
};

#[test]
fn a_rollback_outlives_the_next_commit() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    cluster.install_flux_crds();
    let (server, _flux) = (cluster.sheaf(&[]), consumer_of_artifacts(&cluster, "kustomize-controller"));

    let app = git.repo("app", &[("f", "good")]);
    let manifest =
        |spec: Value| with(bundle("shop", json!([app.include("i", json!({}))])), json!({"spec": spec})).to_string();
    let fleet = git.repo("fleet", &[("shop.yaml", &manifest(json!({})))]);
    let spec = json!({"interval": "24h", "prune": true, "sourceRef": {"kind": "ExternalArtifact", "name": "fleet"}});
    cluster
        .apply(&[bundle("fleet", json!([fleet.include("i", json!({}))])), flux_object("Kustomization", "fleet", spec)]);
    let good = revision(&server.reason("bundle", "shop", "Succeeded"));
    app.commit(&[("f", "bad")]);
    server.reconcile("shop");
    // Returns what the Bundle serves once Flux has applied the commit, and whether it is suspended.
    let commit = |spec: Value| {
        fleet.commit(&[("shop.yaml", &manifest(spec))]);
        let wanted = revision(&server.reconcile("fleet"));
        cluster.until("kustomization", "fleet", |fleet| fleet["status"]["lastAppliedRevision"] == wanted);
        let live = cluster.get("bundle", "shop");
        server.until("bundle", "shop", |shop| shop["metadata"]["generation"] == live["metadata"]["generation"]);
        (files(&server.reconcile("shop"))["f"].clone(), live["spec"]["suspend"] == true)
    };

    cluster.patch("bundle", "shop", json!({"spec": {"pin": good}}));
    cluster.until("bundle", "shop", |shop| revision(shop) == good);
    assert_eq!(commit(json!({"interval": "1h"})), ("good".into(), false));
    server.cli("rollback --undo bundle/shop").ok();
    assert_eq!(commit(json!({"interval": "2h"})), ("bad".into(), false));

    server.cli("rollback bundle/shop").ok();
    server.cli("suspend bundle/shop").ok();
    assert_eq!(commit(json!({"interval": "3h"})), ("good".into(), true));

    // Flux writes nothing while the object matches, so Git's pin does not become Flux's.
    assert_eq!(commit(json!({"interval": "3h", "pin": good})), ("good".into(), true));
    assert_eq!(commit(json!({"interval": "3h"})), ("good".into(), true));

    assert_eq!(commit(json!({"interval": "3h", "pin": good, "suspend": false})), ("good".into(), false));
    assert_eq!(commit(json!({"interval": "3h"})), ("bad".into(), false));
}
