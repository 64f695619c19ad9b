//! Consumers beside Kustomizations, each depending on the one before.

use serde_json::{Value, json};

use super::{
    api::{APPLIED, ARTIFACT},
    controllers::{KUSTOMIZE, SOURCE, WORKERS},
    *,
};
use crate::{
    report::{Samples, Target::*, judge},
    support::git::GitServer,
    usage,
};

/// Changes the ConfigMap of every link, and returns their new value.
fn push(repo: &Repo, links: &[String]) -> String {
    let value = format!("v{}", fastrand::u64(..));
    for name in links {
        repo.write(&format!("{name}/kustomization.yaml"), "resources: [map.yaml]\n");
        repo.write(&format!("{name}/map.yaml"), config_map(name, &value));
    }
    repo.commit(&[]);
    value
}

fn assert_applied_in_order(api: &Api, namespace: &str, links: &[String], value: &str) {
    let [values, versions] =
        ["/data/value", "/metadata/resourceVersion"].map(|field| api.list(namespace, "ConfigMap", field).0);
    assert!(links.iter().all(|name| values[name] == value), "{values:?}");
    assert!(links.iter().map(|name| versions[name].parse::<u64>().unwrap()).is_sorted(), "{versions:?}");
}

pub fn from_push_to_last_applied(options: &Options) {
    let links: Vec<String> = (0..options.size(10, 2)).map(|n| format!("link{n}")).collect();
    println!("a chain of {} Consumers, from a push to the last applied, beside kustomize-controller", links.len());
    let (git, arena) = (GitServer::start(), Arena::start(options));
    let (api, repo) = (&arena.api, git.repo("chain", &[]));
    let (server, source) = (arena.sheaf(), arena.controller(SOURCE));
    push(&repo, &links);

    // One link at a time, so that setting up waits for no requeue.
    let create = |namespace, kind, describe: fn(&str, &str, Value) -> Value| {
        for (n, name) in links.iter().enumerate() {
            let before = Vec::from_iter(links[..n].last().map(|name| json!({"name": name})));
            api.time(namespace, kind, APPLIED, 1, || api.create(&[describe(name, "b", json!({"dependsOn": before}))]));
        }
    };
    let race = |namespace, source_kind, kind, rounds| -> Samples {
        let round = |_| {
            let value = push(&repo, &links);
            usage::await_rest(&[&server.process, &source.process]);
            let time = api.time(namespace, kind, APPLIED, links.len(), || api.request(namespace, source_kind, "b"));
            assert_applied_in_order(api, namespace, &links, &value);
            time
        };
        (0..options.rounds(rounds)).map(round).collect()
    };

    api.create(&[bundle("b", json!([repo.include("all", json!({}))]))]);
    create(OURS, "Consumer", kubernetes_consumer);
    let ours = race(OURS, "Bundle", "Consumer", 7);
    show("Sheaf", &ours);

    api.time(THEIRS, "GitRepository", ARTIFACT, 1, || api.create(&[git_repository("b", &repo, json!({}))]));
    // Several workers start all links at once, and each then waits for a requeue. One worker takes them in order.
    for (workers, rounds) in [(WORKERS, 1), (1, 5)] {
        let kustomize = arena.controller_with(KUSTOMIZE, workers);
        create(THEIRS, "Kustomization", kustomization);
        kustomize.await_idle();
        let theirs = race(THEIRS, "GitRepository", "Kustomization", rounds);
        show(&format!("Flux at --concurrent={workers}"), &theirs);
        judge(&format!("speed over Flux's at --concurrent={workers}"), theirs.over(&ours), "×", AtLeast(20.0));
        arena.cluster.kubectl("delete kustomizations --all -A").ok();
    }
}
