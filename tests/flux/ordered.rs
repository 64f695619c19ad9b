//! `sheaf import --ordered` on a chain that Flux is running.

use serde_json::{Value, json};

use crate::{
    controllers::controller,
    support::{cluster::*, git::*, process::*, *},
};

const CHAIN: [&str; 3] = ["default/first", "shop/second", "shop/third"];

#[test]
fn a_live_chain_moves_under_consumers_keeps_its_workloads_and_its_order_and_moves_back() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    cluster.install_flux_crds();
    let storage = real_flux::storage_flags(&cluster);
    let flags = ["--feature-gates=ExternalArtifact=true".into(), "--requeue-dependency=1s".into()];
    let _flux =
        (controller(&cluster, "source-controller", &storage), controller(&cluster, "kustomize-controller", &flags));
    let _server = cluster.sheaf(&[]);
    let (repo, names) = (git.repo("r", &[("README.md", "")]), CHAIN.map(|it| split_name(it).1));
    let push = |value: &str, first: Option<&str>| {
        names.iter().for_each(|name| repo.write(&format!("{name}/map.yaml"), config_map(name, value)));
        repo.commit(&Vec::from_iter(first.map(|text| ("first/map.yaml", text))));
        cluster.request("gitrepository", "git");
    };
    let repository =
        flux_object("GitRepository", "git", json!({"url": repo.url, "interval": "24h", "ref": {"branch": "main"}}));
    cluster.apply(&[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}), repository]);
    push("1", None);
    let original = Vec::from_iter(CHAIN.iter().enumerate().map(|(at, name)| {
        let before = CHAIN[..at].last().map(|it| split_name(it)).map(|(namespace, name)| json!({"namespace": namespace, "name": name}));
        let source = json!({"kind": "GitRepository", "name": "git", "namespace": "default"});
        let spec = json!({"interval": "24h", "prune": true, "targetNamespace": "default", "path": names[at], "sourceRef": source, "dependsOn": Vec::from_iter(before)});
        flux_object("Kustomization", name, spec)
    }));
    cluster.apply(&original);
    let maps = |value: &str| names.map(|name| cluster.until_value(name, value)["metadata"].clone());
    let uids = |value: &str| maps(value).map(|metadata| metadata["uid"].clone());
    let all_applied = |prefix: &str| {
        for name in CHAIN {
            cluster.until("kustomization", name, |it| {
                is_true(it, "Ready") && text(&it["status"]["lastAppliedRevision"]).starts_with(prefix)
            });
        }
    };
    let before = uids("1");

    // The worst order: the Kustomizations lose their source before anything else is there.
    let import = |args: &[&str]| -> Vec<Value> {
        let live = cluster.kubectl("get gitrepositories,kustomizations -A -o yaml").ok();
        let mut sheaf = cluster.command(env!("CARGO_BIN_EXE_sheaf"));
        yaml::documents(&run_with_input(sheaf.args(["import", "--ordered", "-f", "-"]).args(args), live).ok())
    };
    let objects = import(&[]);
    let apply = |kinds: &[&str]| {
        cluster.apply(&Vec::from_iter(objects.iter().filter(|it| kinds.contains(&&*text(&it["kind"]))).cloned()))
    };
    apply(&["Kustomization"]);
    CHAIN.iter().for_each(|name| drop(cluster.reason("kustomization", name, "ArtifactFailed")));
    apply(&["Consumer", "Bundle"]);
    apply(&["ServiceAccount", "Role", "RoleBinding"]);
    CHAIN.iter().for_each(|name| drop(cluster.reason("consumer", name, "Succeeded")));
    all_applied("bundle+");
    assert_eq!(uids("1"), before);

    // A revision that the first cannot apply reaches no other.
    let offered = || CHAIN.map(|name| revision(&cluster.get("externalartifact", &format!("{name}-ordered"))));
    let old = offered();
    push("2", Some("not: [a manifest"));
    cluster.request("bundle", "git");
    cluster.until("consumer", CHAIN[0], |it| it["status"]["failures"].as_i64() > Some(0));
    cluster.reason("consumer", CHAIN[2], "DependencyNotReady");
    assert_eq!((&offered()[1..], uids("1")), (&old[1..], before.clone()));
    push("3", None);
    cluster.request("bundle", "git");
    let versions = maps("3").map(|metadata| text(&metadata["resourceVersion"]).parse::<u64>().unwrap());
    assert!(versions.is_sorted(), "{versions:?}");

    cluster.kubectl("delete consumers --all -A").ok();
    cluster.apply(&original);
    all_applied("main@sha1:");
    assert_eq!(uids("3"), before);

    // The same, when the first keeps its GitRepository.
    cluster.apply(&import(&["--keep", CHAIN[0]]));
    CHAIN[1..].iter().for_each(|name| drop(cluster.reason("consumer", name, "Succeeded")));
    let offered = || revision(&cluster.get("externalartifact", "shop/second-ordered"));
    let old = offered();
    push("4", Some("not: [a manifest"));
    cluster.reason("kustomization", CHAIN[0], "BuildFailed");
    cluster.until("bundle", "git-gitrepository", |it| revision(it) != old);
    cluster.reason("consumer", CHAIN[1], "DependencyNotReady");
    assert_eq!(offered(), old);
    push("5", None);
    assert_eq!(uids("5"), before);
}
