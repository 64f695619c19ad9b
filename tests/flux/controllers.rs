use serde_json::{Value, json};

use crate::support::{cluster::*, git::*, process::*, *};

/// Starts one of Flux's controllers with everything on loopback.
pub fn controller(cluster: &Cluster, name: &str, args: &[String]) -> Daemon {
    real_flux::controller(cluster, &crate::directory_from("FLUX_CONTROLLERS"), name, args)
}

pub fn consumer_of_artifacts(cluster: &Cluster, name: &str) -> Daemon {
    controller(cluster, name, &["--feature-gates=ExternalArtifact=true".into()])
}

fn kustomization(name: &str, source_kind: &str, source: &str) -> Value {
    flux_object(
        "Kustomization",
        name,
        json!({"interval": "24h", "prune": true, "targetNamespace": "default", "sourceRef": {"kind": source_kind, "name": source}}),
    )
}

#[test]
fn a_change_in_an_included_repository_alone_reapplies_a_kustomization_and_upgrades_a_release() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    cluster.install_flux_crds();
    let _running = (
        cluster.sheaf(&[]),
        consumer_of_artifacts(&cluster, "kustomize-controller"),
        consumer_of_artifacts(&cluster, "helm-controller"),
    );
    let app = git.repo(
        "app",
        &[
            ("deploy/app.yaml", &config_map("app", "1")),
            ("chart/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n"),
            ("chart/values.yaml", "greeting: default\nflag: yes\nquoted: 'yes'\n"),
            (
                "chart/templates/map.yaml",
                &config_map("release", "{{ .Values.greeting }} {{ .Values.flag }} {{ .Values.quoted }}"),
            ),
        ],
    );
    let base = git.repo("base", &[("deploy/base.yaml", &config_map("base", "1")), ("values.yaml", "greeting: one\n")]);
    let manifests =
        json!([app.include("app", json!({"fromPath": "deploy"})), base.include("base", json!({"fromPath": "deploy"}))]);
    let overrides = json!({"fromPath": "values.yaml", "toPath": "shop/", "onConflict": "Merge"});
    let chart = json!([
        app.include("chart", json!({"fromPath": "chart", "toPath": "shop"})),
        base.include("values", overrides)
    ]);
    cluster.apply(&[
        with(bundle("manifests", manifests), json!({"spec": {"origin": "base", "interval": "200ms"}})),
        bundle("chart", chart),
        kustomization("k", "ExternalArtifact", "manifests"),
        flux_object(
            "HelmRelease",
            "shop",
            json!({"interval": "24h", "chartRef": {"kind": "ExternalArtifact", "name": "chart"}}),
        ),
    ]);
    cluster.until_value("base", "1");
    cluster.until_value("release", "one true yes");
    cluster.reason("helmrelease", "shop", "InstallSucceeded");

    let commit = base.commit(&[("deploy/base.yaml", &config_map("base", "2")), ("values.yaml", "greeting: two\n")]);
    cluster.until_value("base", "2");
    let applied = cluster
        .until("kustomization", "k", |k| k["status"]["lastAppliedOriginRevision"] == format!("main@sha1:{commit}"));
    assert_eq!(applied["status"]["lastAppliedRevision"], revision(&cluster.get("externalartifact", "manifests")));
    cluster.until_value("release", "two true yes");
    assert_eq!(cluster.reason("helmrelease", "shop", "UpgradeSucceeded")["status"]["history"][0]["version"], 2);
}

#[test]
fn a_live_kustomization_moves_to_an_imported_bundle_and_back_and_no_workload_is_recreated() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    cluster.install_flux_crds();
    let storage = real_flux::storage_flags(&cluster);
    let _running = (
        cluster.sheaf(&[]),
        controller(&cluster, "source-controller", &storage),
        consumer_of_artifacts(&cluster, "kustomize-controller"),
    );
    let pods =
        json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": "web"}]}});
    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": pods}});
    let app = git.repo("app", &[("web.yaml", &web.to_string()), ("README.md", "")]);
    let base = git.repo(
        "base",
        &[("config/base.yaml", &config_map("base", "1")), ("config/notes.md", ""), ("config/logo.png", "")],
    );
    let repository = |name: &str, repo: &Repo, spec| {
        flux_object(
            "GitRepository",
            name,
            with(json!({"url": repo.url, "interval": "24h", "ref": {"branch": "main"}}), spec),
        )
    };
    let original = [
        repository("base", &base, json!({})),
        repository(
            "app",
            &app,
            json!({"ignore": "*.md", "include": [{"repository": {"name": "base"}, "fromPath": "config"}]}),
        ),
        kustomization("k", "GitRepository", "app"),
    ];
    cluster.apply(&original[..1]);
    cluster.reason("gitrepository", "base", "Succeeded");
    cluster.apply(&original);
    let workloads_after = |prefix: &str| {
        let k = cluster.reason("kustomization", "k", "ReconciliationSucceeded");
        assert!(text(&k["status"]["lastAppliedRevision"]).starts_with(prefix), "{k:#}");
        [cluster.get("deployment", "web"), cluster.get("configmap", "base")].map(|object| {
            (object["metadata"]["uid"].as_str().unwrap().to_owned(), object["metadata"]["generation"].clone())
        })
    };
    let before = workloads_after("main@sha1:");

    let live = cluster.kubectl("get gitrepositories,kustomizations -o yaml").ok();
    let imported =
        run_with_input(cluster.command(env!("CARGO_BIN_EXE_sheaf")).args(["import", "--verify", "-f", "-"]), live);
    assert_eq!(imported.err.matches("verified: ").count(), 2, "{}", imported.err);
    run_with_input(cluster.command("kubectl").args(["apply", "-f", "-"]), imported.ok()).ok();
    assert_eq!(workloads_after("bundle+"), before);
    cluster.apply(&original);
    assert_eq!(workloads_after("main@sha1:"), before);
}
