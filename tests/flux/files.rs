//! Which files Flux's controllers keep, and what they make of a directory without any.

use serde_json::{Value, json};

use crate::{
    controllers::{consumer_of_artifacts, controller},
    support::{cluster::*, git::*, process::*, *},
};

#[test]
fn source_controller_gives_the_files_that_imported_bundles_are_held_to() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    cluster.install_flux_crds();
    let storage = real_flux::storage_flags(&cluster);
    let _running = controller(&cluster, "source-controller", &storage);
    let cases = imports::cases(&git);
    for (object, expected) in &cases {
        let name = text(&object["metadata"]["name"]);
        cluster.apply(std::slice::from_ref(object));
        // Flux writes the conditions before the rest of the status.
        let fetched = cluster.until("gitrepository", &name, |it| it["status"]["artifact"].is_object());
        let url = text(&fetched["status"]["artifact"]["url"]);
        // A submodule's link to its Git directory is not content.
        let paths = untar(&http::get(&url).body).into_keys().filter(|path| path != "lib/.git");
        assert_eq!(paths.collect::<Vec<_>>(), *expected, "{name}");
    }
    let live = cluster.kubectl("get gitrepositories -o yaml").ok();
    let ran = run_with_input(cluster.command(sheaf().get_program()).args(["import", "--verify", "-f", "-"]), live);
    assert_eq!(ran.err.matches("verified: ").count(), cases.len(), "{}", ran.err);
}

#[test]
fn a_kustomization_prunes_what_an_optional_include_no_longer_gives() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    cluster.install_flux_crds();
    let (server, _running) = (cluster.sheaf(&[]), consumer_of_artifacts(&cluster, "kustomize-controller"));
    let repo = git.repo("r", &[("extra/x.yaml", &config_map("extra", "1"))]);
    let source = json!({"kind": "ExternalArtifact", "name": "b"});
    let spec =
        json!({"interval": "24h", "prune": true, "path": "extra", "targetNamespace": "default", "sourceRef": source});
    cluster.apply(&[
        bundle("b", json!([repo.include("i", json!({"fromPath": "extra", "toPath": "extra", "optional": true}))])),
        flux_object("Kustomization", "k", spec),
    ]);
    cluster.until_value("extra", "1");
    repo.remove("extra");
    server.reconcile("b");
    cluster.until("configmap", "extra", Value::is_null);
}
