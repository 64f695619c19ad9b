//! `sheaf why` on the statuses that the real controllers write.

use serde_json::json;

use crate::{
    controllers::consumer_of_artifacts,
    support::{cluster::*, git::*, stuck::kustomization, *},
};

#[test]
fn why_follows_a_stuck_kustomization_down_to_the_failing_release() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    cluster.install_flux_crds();
    let server = cluster.sheaf(&["--wake-flux", "*"]);
    let _flux = ["kustomize-controller", "helm-controller"].map(|name| consumer_of_artifacts(&cluster, name));
    let source = |name: &str| json!({"kind": "ExternalArtifact", "name": name});
    let release = flux_object("HelmRelease", "db", json!({"interval": "24h", "chartRef": source("chart")}));
    let repo = git.repo(
        "fleet",
        &[
            ("fleet/infra/db.yaml", &release.to_string()),
            ("fleet/apps/web.yaml", &config_map("web", "1")),
            ("chart/Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.0\n"),
            ("chart/templates/map.yaml", &config_map("Not_A_Name", "1")),
        ],
    );
    let layer = |name: &str, spec| {
        kustomization(
            name,
            with(json!({"sourceRef": source("fleet"), "path": name, "targetNamespace": "default"}), spec),
        )
    };
    cluster.apply(&[
        bundle("fleet", json!([repo.include("i", json!({"fromPath": "fleet"}))])),
        bundle("chart", json!([repo.include("i", json!({"fromPath": "chart", "toPath": "db"}))])),
    ]);
    for name in ["fleet", "chart"] {
        cluster.until("externalartifact", name, |artifact| !revision(artifact).is_empty());
    }
    cluster.apply(&[layer("infra", json!({"wait": true})), layer("apps", json!({"dependsOn": [{"name": "infra"}]}))]);

    for (start, first_step) in [("kustomization/apps", "kustomization/infra"), ("bundle/chart", "helmrelease/db")] {
        let why = eventually(|| {
            let ran = server.cli(&format!("why {start}"));
            if ran.out.contains("RetriesExceeded") { Ok(ran.out) } else { Err(ran.out + &ran.err) }
        });
        assert_contains(&why, &format!("\n└─ {first_step}: "));
        assert_contains(&why, "Root cause: helmrelease/db: Helm install failed");
        assert_contains(&why, "Not_A_Name");
    }
    assert_contains(server.cli("wait helmrelease/db").fails(1), "Stalled: RetriesExceeded");

    // The stall was of the last chart.
    repo.commit(&[("chart/templates/map.yaml", &config_map("db", "1"))]);
    let mended = revision(&server.reconcile("chart"));
    assert_contains(server.cli("wait helmrelease/db --timeout 1m").ok(), &mended);
}
