//! A deployment by Flux that is stuck, with the statuses that its controllers would write.

use serde_json::{Value, json};

use super::{
    cluster::{Cluster, flux_object},
    with,
};

pub const COMMIT: &str = "main@sha1:0123456789abcdef0123456789abcdef01234567";
pub const HELM_ERROR: &str = "Helm install failed: <img src=x onerror='window.hacked = 1'> is invalid";
const THEN: &str = "2026-01-01T00:00:00Z";

pub fn flux_condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": message, "observedGeneration": 1, "lastTransitionTime": THEN})
}

/// The status of a Kustomization that has applied this revision.
pub fn applied(revision: &str) -> Value {
    let conditions = [flux_condition("Ready", "True", "ReconciliationSucceeded", "")];
    json!({"status": {"observedGeneration": 1, "conditions": conditions, "lastAppliedRevision": revision, "lastAttemptedRevision": revision}})
}

pub fn kustomization(name: &str, spec: Value) -> Value {
    let base = json!({"interval": "24h", "prune": true, "sourceRef": {"kind": "GitRepository", "name": "fleet"}});
    flux_object("Kustomization", name, with(base, spec))
}

/// The Kustomization `root` is Ready, and applies itself, `infra` and `apps`. `apps` depends on `infra`, which checks
/// the health of the HelmRelease `data/db`, which is out of retries.
pub fn install(cluster: &Cluster) {
    cluster.install_flux_crds();
    cluster.kubectl("create namespace data").ok();
    let chart = json!({"interval": "24h", "chartRef": {"kind": "OCIRepository", "name": "db"}});
    cluster.apply(&[
        flux_object("GitRepository", "fleet", json!({"interval": "24h", "url": "https://git.example.com/fleet"})),
        flux_object("OCIRepository", "data/db", json!({"interval": "24h", "url": "oci://charts.example.com/db"})),
        kustomization("root", json!({})),
        kustomization("infra", json!({"wait": true})),
        kustomization("apps", json!({"dependsOn": [{"name": "infra"}]})),
        flux_object("HelmRelease", "data/db", chart),
    ]);
    let digest = format!("sha256:{}", "ab".repeat(32));
    for (kind, name, revision) in [("gitrepository", "fleet", COMMIT), ("ocirepository", "data/db", &digest)] {
        let artifact = json!({"revision": revision, "digest": digest, "path": "p", "url": "u", "lastUpdateTime": THEN});
        cluster.patch(kind, name, json!({"status": {"observedGeneration": 1, "artifact": artifact}}));
    }
    let inventory =
        |ids: &[String]| json!({"entries": Vec::from_iter(ids.iter().map(|id| json!({"id": id, "v": "v1"})))});
    let own = ["root", "infra", "apps"].map(|name| format!("default_{name}_kustomize.toolkit.fluxcd.io_Kustomization"));
    cluster.patch("kustomization", "root", with(applied(COMMIT), json!({"status": {"inventory": inventory(&own)}})));
    let checking = [
        flux_condition("Ready", "Unknown", "Progressing", ""),
        flux_condition("Reconciling", "True", "Progressing", "Running health checks"),
    ];
    let release = inventory(&["data_db_helm.toolkit.fluxcd.io_HelmRelease".to_owned()]);
    cluster.patch("kustomization", "infra", json!({"status": {"conditions": checking, "inventory": release}}));
    let waiting = [flux_condition("Ready", "False", "DependencyNotReady", "dependency 'default/infra' is not ready")];
    cluster.patch("kustomization", "apps", json!({"status": {"conditions": waiting}}));
    let stalled = [
        flux_condition("Ready", "False", "InstallFailed", HELM_ERROR),
        flux_condition("Stalled", "True", "RetriesExceeded", "Failed to install after 1 attempt(s)"),
    ];
    let status = json!({"observedGeneration": 1, "conditions": stalled, "lastAttemptedRevisionDigest": digest});
    cluster.patch("helmrelease", "data/db", json!({"status": status}));
}
