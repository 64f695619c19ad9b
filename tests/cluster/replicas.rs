//! Several servers on one cluster: replicas, and shards.

use std::fs;

use serde_json::{Value, json};

use crate::support::{cluster::*, git::*, postgres::Postgres, process::*, *};

#[test]
fn one_replica_writes_to_the_cluster_and_the_next_takes_in_what_changed_meanwhile() {
    let (git, cluster, postgres) = (GitServer::start(), Cluster::start(), Postgres::start());
    let overlay = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/replicas");
    run(cluster.command("kubectl").args(["apply", "--warnings-as-errors", "-k", overlay])).ok();
    cluster.install_flux_crds();
    cluster.grant("deployer", false);
    let (key, volume) = (cluster.dir.path().join("key"), tempfile::tempdir().unwrap());
    fs::write(&key, "the key that all replicas share").unwrap();
    let store = format!("file://{}", volume.path().display());
    let args =
        ["--database-url", &postgres.url, "--artifact-store", &store, "--secret-key-file", key.to_str().unwrap()];
    let mut first = cluster.sheaf(&args);
    eventually_eq(|| first.metric("leader"), 1.0);
    let second = cluster.sheaf(&args);

    let repo = git.repo("r", &[("map.yaml", &config_map("app", "${word}-1"))]);
    let secret = |word: &str| object("Secret", "s", json!({"stringData": {"word": word}}));
    let spec = json!({"valuesFrom": [{"kind": "Secret", "name": "s"}], "target": {"kubernetes": {"serviceAccountName": "deployer"}}});
    let includes = json!([repo.include("i", json!({}))]);
    cluster.apply(&[
        secret("earlier"),
        bundle("b", includes.clone()),
        bundle("gone", includes),
        consumer("c", "b", spec),
    ]);
    cluster.until_value("app", "earlier-1");
    cluster.reason("consumer", "c", "Succeeded");
    cluster.reason("bundle", "gone", "Succeeded");
    assert!(!postgres.dump().contains("earlier"));

    first.process.kill();
    repo.commit(&[("map.yaml", &config_map("app", "${word}-2"))]);
    cluster.apply(&[secret("later")]);
    cluster.kubectl("delete bundle gone").ok();
    cluster.until_value("app", "later-2");
    let published = second.get("bundle", "b");
    cluster.until("externalartifact", "b", |external| revision(external) == revision(&published));
    assert_eq!(second.get("bundle", "gone")["status"], 404);

    let alone = ["serve", "--data-dir", "other", "--listen", "127.0.0.1:0", "--artifact-listen", "127.0.0.1:0"];
    assert_contains(run(second.client().args(alone).args(args)).fails(1), "holds objects from Kubernetes");
}

#[test]
fn a_shard_serves_only_what_matches_and_an_object_moves_with_its_label() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    cluster.install_flux_crds();
    cluster.grant("deployer", false);
    let [main, shard] = ["!sharding.fluxcd.io/key", "sharding.fluxcd.io/key=one"]
        .map(|selector| cluster.sheaf(&["--watch-label-selector", selector]));
    let label = |key: Value| json!({"metadata": {"labels": {"sharding.fluxcd.io/key": key}}});
    let includes = json!([git.repo("r", &[("map.yaml", &config_map("app", "1"))]).include("i", json!({}))]);
    cluster.apply(&[
        bundle("stays", includes.clone()),
        with(bundle("moves", includes), label("one".into())),
        with(
            consumer("moves", "moves", json!({"target": {"kubernetes": {"serviceAccountName": "deployer"}}})),
            label("one".into()),
        ),
    ]);
    let served_by = |name: &str, url: &str| {
        cluster
            .until("externalartifact", name, |external| text(&external["status"]["artifact"]["url"]).starts_with(url))
    };
    served_by("stays", &main.artifact_url);
    let (before, applied) = (served_by("moves", &shard.artifact_url), cluster.until_value("app", "1"));
    cluster.reason("consumer", "moves", "Succeeded");
    assert_eq!(
        (&main.get("bundle", "moves")["status"], &shard.get("bundle", "stays")["status"]),
        (&json!(404), &json!(404))
    );

    ["bundle", "consumer"].into_iter().for_each(|kind| cluster.patch(kind, "moves", label(Value::Null)));
    assert_eq!(revision(&served_by("moves", &main.artifact_url)), revision(&before));
    main.reason("consumer", "moves", "Succeeded");
    eventually_eq(|| shard.get("consumer", "moves")["status"].clone(), 404);
    assert_eq!(cluster.get("configmap", "app")["metadata"]["uid"], applied["metadata"]["uid"]);

    let mut mistyped = main.client();
    mistyped.env("KUBECONFIG", cluster.kubeconfig("sheaf")).args([
        "serve",
        "--kubernetes",
        "--watch-label-selector",
        "a in b",
    ]);
    assert_contains(
        run(mistyped.args(["--listen", "127.0.0.1:0", "--artifact-listen", "127.0.0.1:0"])).fails(1),
        "--watch-label-selector",
    );
}

#[test]
fn a_replica_that_is_elected_while_the_api_server_is_down_answers_every_request() {
    let (git, mut cluster, postgres) = (GitServer::start(), Cluster::start(), Postgres::start());
    // While the API server is away, only a token from a file lets the test in.
    let (tokens, hash) = (cluster.dir.path().join("tokens.json"), digest(b"admin-token"));
    let entry = json!({"name": "test", "sha256": hash, "role": "admin", "namespaces": ["*"]});
    fs::write(&tokens, json!({"tokens": [entry]}).to_string()).unwrap();
    let mut server = cluster.sheaf(&[
        "--database-url",
        &postgres.url,
        "--token-file",
        tokens.to_str().unwrap(),
        "--leader-lease=4s",
    ]);
    let repo = git.repo("r", &[("f", "1")]);
    cluster.apply(&[bundle("b", json!([repo.include("i", json!({}))]))]);
    let before = server.reason("bundle", "b", "Succeeded");

    cluster.restart(|| {
        server.restart();
        eventually_eq(|| server.metric("leader"), 1.0);
        assert_eq!(revision(&server.send("GET", "/v1/bundles", "").json()["items"][0]), revision(&before));
        repo.commit(&[("f", "2")]);
        let reconcile = format!("{}/reconcile", server::route("bundle", "b"));
        assert_eq!(server.send("POST", &reconcile, "").status, 202);
        let declined = server.send("POST", &format!("{reconcile}?wait=true"), "");
        assert_eq!(declined.status, 503);
        assert_contains(declined.text(), "has not read the cluster's objects");
    });
    cluster.until("bundle", "b", |b| revision(b) != revision(&before));
}
