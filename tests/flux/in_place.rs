//! `sheaf import --write` on Flux's public example while Flux runs it, and what source-watcher makes of a generator.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};

use crate::{
    controllers::controller,
    support::{archives::of_files, cluster::*, git::*, process::*, *},
};

const EXAMPLE: [&str; 3] = ["infra-controllers", "infra-configs", "apps"];

/// A CRD that takes any fields.
fn stand_in(group: &str, version: &str, kind: &str, plural: &str, scope: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version =
        json!({"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [version]},
    })
}

/// source-controller, source-watcher and kustomize-controller.
fn start_flux(cluster: &Cluster) -> [Daemon; 3] {
    cluster.install_flux_crds();
    cluster.apply(&[
        // The CRD of flux 2.8 lacks `pathPattern`.
        stand_in("source.extensions.fluxcd.io", "v1beta1", "ArtifactGenerator", "artifactgenerators", "Namespaced"),
        stand_in("cert-manager.io", "v1", "ClusterIssuer", "clusterissuers", "Cluster"),
        stand_in("gateway.networking.k8s.io", "v1", "GatewayClass", "gatewayclasses", "Cluster"),
        stand_in("gateway.networking.k8s.io", "v1", "Gateway", "gateways", "Namespaced"),
    ]);
    cluster.kubectl("wait --for condition=Established crd --all").ok();
    let flags =
        ["--feature-gates=ExternalArtifact=true", "--requeue-dependency=1s", "--no-remote-bases"].map(String::from);
    [
        controller(cluster, "source-controller", &real_flux::storage_flags(cluster)),
        controller(cluster, "source-watcher", &real_flux::storage_flags(cluster)),
        controller(cluster, "kustomize-controller", &flags),
    ]
}

fn bootstrap(repo: &Repo, environment: &str) -> [Value; 2] {
    let (source, path) = (json!({"kind": "GitRepository", "name": "flux-system"}), format!("./clusters/{environment}"));
    let name = "flux-system/flux-system";
    [
        flux_object("GitRepository", name, json!({"url": repo.url, "interval": "24h", "ref": {"branch": "main"}})),
        flux_object(
            "Kustomization",
            name,
            json!({"interval": "24h", "prune": true, "path": path, "sourceRef": source}),
        ),
    ]
}

/// Bootstrapped, with a Deployment. Its charts' addresses lead to the test's server, so nothing waits for them.
fn example(git: &GitServer) -> Repo {
    let (clone, repo) = (crate::directory_from("FLUX_EXAMPLE"), git.repo("fleet", &[]));
    let host = git.url.trim_start_matches("http://");
    for file in run(isolated("git").current_dir(&clone).args(["ls-files", "*.yaml"])).ok().lines() {
        let line = |line: &str| match line
            .split_once("url: ")
            .and_then(|(lead, url)| Some((lead, url.split_once("://")?.0)))
        {
            Some((lead, scheme)) => format!("{lead}url: {scheme}://{host}/none\n  suspend: true\n"),
            None => line.replace("wait: true", "wait: false") + "\n",
        };
        repo.write(file, fs::read_to_string(clone.join(file)).unwrap().lines().map(line).collect::<String>());
    }
    for environment in ["production", "staging"] {
        let sync = bootstrap(&repo, environment).map(|it| format!("---\n{it}\n")).concat();
        repo.write(&format!("clusters/{environment}/flux-system/gotk-sync.yaml"), sync);
    }
    let listing = fs::read_to_string(repo.dir.join("apps/base/podinfo/kustomization.yaml")).unwrap() + "  - web.yaml\n";
    repo.commit(&[("apps/base/podinfo/kustomization.yaml", &listing), ("apps/base/podinfo/web.yaml", &web("1"))]);
    repo
}

fn web(tag: &str) -> String {
    let pods = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": format!("web:{tag}")}]}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": pods}}).to_string()
}

fn write(cluster: &Cluster, repo: &Repo, args: &[&str]) -> String {
    let ran =
        run(cluster.command(sheaf().get_program()).current_dir(&repo.dir).args(["import", "--write", "-f"]).args(args));
    assert_eq!(ran.code, Some(0), "{}", ran.err);
    repo.commit(&[]);
    ran.err
}

/// Waits until the example's Kustomizations have applied the newest commit, from sources whose names have this end.
fn settle(cluster: &Cluster, suffix: &str, revision: &str) {
    cluster.request("gitrepository", "flux-system/flux-system");
    for name in EXAMPLE {
        cluster.until("kustomization", &format!("flux-system/{name}"), |it| {
            is_true(it, "Ready")
                && it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && text(&it["spec"]["sourceRef"]["name"]).ends_with(suffix)
                && text(&it["status"]["lastAppliedRevision"]).starts_with(revision)
        });
    }
}

/// The UID and the parent of all that the example applies, and the generation of what is not Flux's to edit.
fn applied(cluster: &Cluster) -> BTreeMap<String, Value> {
    let kinds = "namespaces,deployments,helmreleases,ocirepositories,helmrepositories,clusterissuers,gateways,gatewayclasses,artifactgenerators,kustomizations";
    let selector = format!("kustomize.toolkit.fluxcd.io/name in (flux-system,{})", EXAMPLE.join(","));
    let found = run(cluster.command("kubectl").args(["get", kinds, "-A", "-o", "json", "-l", &selector])).ok();
    let found: Value = serde_json::from_str(&found).unwrap();
    let entry = |it: &Value| {
        let (metadata, name) = (&it["metadata"], text(&it["metadata"]["name"]));
        let generation = if it["kind"] == "Kustomization" { &Value::Null } else { &metadata["generation"] };
        let identity = json!([metadata["uid"], metadata["labels"], metadata["deletionTimestamp"], generation]);
        (!name.starts_with("sheaf-bundles"))
            .then(|| (format!("{} {} {name}", it["kind"], metadata["namespace"]), identity))
    };
    found["items"].as_array().unwrap().iter().filter_map(entry).collect()
}

#[test]
fn the_example_moves_live_with_and_without_split_and_back_and_nothing_is_recreated() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    let (repo, _flux, _server) = (example(&git), start_flux(&cluster), cluster.sheaf(&[]));
    cluster.apply(&bootstrap(&repo, "staging"));
    settle(&cluster, "", "latest@");
    let before = applied(&cluster);
    assert_eq!(before.len(), 18, "{before:#?}");

    assert_eq!(write(&cluster, &repo, &["clusters/staging", "--verify"]).matches("verified: ").count(), 2);
    settle(&cluster, "-bundle", "bundle+");
    assert_eq!(applied(&cluster), before);

    repo.git(&["revert", "--no-edit", "HEAD"]);
    settle(&cluster, "", "latest@");
    cluster.until("bundle", "flux-system/apps-bundle", Value::is_null);
    assert_eq!(applied(&cluster), before);

    assert_contains(
        write(&cluster, &repo, &[".", "--split"]),
        "cluster clusters/staging: 3 moved, 3 split, 3 ordered, 1 left",
    );
    settle(&cluster, "-ordered", "bundle+");
    assert_eq!(applied(&cluster), before);

    // A commit that the first cannot apply does not reach the last, and one to the last wakes no other.
    let offered =
        || EXAMPLE.map(|name| revision(&cluster.get("externalartifact", &format!("flux-system/{name}-ordered"))));
    let (old, listing) = (offered(), "infrastructure/controllers/envoy-gateway.yaml");
    let sound = fs::read_to_string(repo.dir.join(listing)).unwrap();
    repo.commit(&[("apps/base/podinfo/web.yaml", &web("2")), (listing, "not: [a manifest")]);
    cluster.request("gitrepository", "flux-system/flux-system");
    cluster.until("consumer", "flux-system/infra-controllers", |it| it["status"]["failures"].as_i64() > Some(0));
    cluster.reason("consumer", "flux-system/apps", "DependencyNotReady");
    assert_eq!(offered()[1..], old[1..]);
    repo.commit(&[(listing, &sound)]);
    cluster.request("gitrepository", "flux-system/flux-system");
    cluster
        .until("deployment", "podinfo/web", |it| it["spec"]["template"]["spec"]["containers"][0]["image"] == "web:2");
    assert_eq!(offered()[..2], old[..2]);
}

#[test]
fn a_new_cluster_starts_from_the_split_example_though_sheaf_comes_last() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    let (repo, _flux) = (example(&git), start_flux(&cluster));
    write(&cluster, &repo, &[".", "--split"]);
    cluster.kubectl("delete crd bundles.sheaf.dev consumers.sheaf.dev").ok();
    cluster.apply(&bootstrap(&repo, "production"));
    cluster.reason("kustomization", "flux-system/flux-system", "ReconciliationSucceeded");
    cluster.reason("kustomization", "flux-system/sheaf-bundles-flux-system", "ReconciliationFailed");
    run(cluster.command("kubectl").args(["apply", "-k", concat!(env!("CARGO_MANIFEST_DIR"), "/deploy")])).ok();
    cluster.kubectl("wait --for condition=Established crd --all").ok();
    let _server = cluster.sheaf(&[]);
    settle(&cluster, "-ordered", "bundle+");
    assert_eq!(applied(&cluster).len(), 18);
}

#[test]
fn extract_and_path_pattern_give_the_files_and_the_labels_that_source_watcher_does() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    let (_flux, _server) = (start_flux(&cluster), cluster.sheaf(&[]));
    let repo =
        git.repo("r", &[("dist/notes.txt", ""), ("apps/web/prod/a.yaml", "a: 1"), ("apps/db/test/b.yaml", "b: 1")]);
    repo.write("dist/a.tgz", of_files(&[("x/a.yaml", "a"), ("same.yaml", "a"), ("logo.png", "")]));
    repo.write("dist/b.tar.gz", of_files(&[("b.yaml", "b"), ("same.yaml", "b")]));
    repo.write("dist/deep/c.tgz", of_files(&[("c.yaml", "c")]));
    repo.commit(&[]);
    let cases = [
        ("dist/a.tgz", "one", ""),
        ("dist/*", "", ""),
        ("dist/*.tgz", "in/", ""),
        ("**/*.tgz", "", "a.tgz"),
        ("dist/**", "all", "deep/**"),
        ("dist/**", "", ""),
    ];
    let artifacts = cases.iter().enumerate().map(|(index, (from, to, exclude))| {
        let exclude = Vec::from_iter(Some(exclude).filter(|it| !it.is_empty()));
        let copy = json!({"from": format!("@r/{from}"), "to": format!("@artifact/{to}"), "strategy": "Extract", "exclude": exclude});
        json!({"name": format!("case-{index}"), "copy": [copy]})
    });
    let sources = json!([{"alias": "r", "kind": "GitRepository", "name": "r"}]);
    let member =
        json!({"name": "{app}-{path}", "copy": [{"from": "@r/apps/{app}/{path}/**", "to": "@artifact/{app}/"}]});
    let generators = [
        flux_object(
            "ArtifactGenerator",
            "archives",
            json!({"sources": sources, "artifacts": Vec::from_iter(artifacts)}),
        ),
        flux_object(
            "ArtifactGenerator",
            "apps",
            json!({"sources": sources, "pathPattern": "@r/apps/{app}/{path}", "artifacts": [member]}),
        ),
    ];
    cluster.apply(&[flux_object(
        "GitRepository",
        "r",
        json!({"url": repo.url, "interval": "24h", "ref": {"branch": "main"}, "ignore": "*.md"}),
    )]);
    cluster.until("gitrepository", "r", |it| it["status"]["artifact"].is_object());
    cluster.apply(&generators);
    let import = |generator: &Value, args: &[&str]| {
        cluster.reason("artifactgenerator", &text(&generator["metadata"]["name"]), "Succeeded");
        run_with_input(
            cluster.command(sheaf().get_program()).args(["import", "-f", "-"]).args(args),
            generator.to_string(),
        )
    };
    let verified = import(&generators[0], &["--verify"]).err;
    assert_eq!(verified.matches("verified: ").count(), cases.len(), "{verified}");

    let set = yaml::documents(&import(&generators[1], &[]).ok());
    let served = |owner: &str| {
        ["web-prod", "db-test"].map(|name| {
            let is_served =
                |it: &Value| it["spec"]["sourceRef"]["kind"] == owner && it["status"]["artifact"].is_object();
            let found = cluster.until("externalartifact", name, is_served);
            let (labels, url) = (&found["metadata"]["labels"], text(&found["status"]["artifact"]["url"]));
            (untar(&http::get(&url).body), json!([labels["app"], labels["path"]]))
        })
    };
    let theirs = served("ArtifactGenerator");
    cluster.apply(&set);
    cluster.kubectl("delete artifactgenerator apps").ok();
    assert_eq!(served("Bundle"), theirs);
}
