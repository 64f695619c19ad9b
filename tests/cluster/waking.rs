//! Waking by several servers, with too few rights, and at rest. `tests/stock` has the cases that need Flux's part played.

use std::fs;

use serde_json::{Value, json};

use crate::{
    stock::Rig,
    support::{cluster::*, flux_objects::*, git::GitServer, kube_api::*, postgres::Postgres, server::Server, *},
};

fn pokes(server: &Server) -> f64 {
    server.metric("flux_pokes_total{cause=\"dependency\"}")
}

#[test]
fn only_the_leader_of_an_objects_shard_pokes_it_once_it_has_the_right() {
    let (git, cluster, postgres) = (GitServer::start(), Cluster::start(), Postgres::start());
    let (key, volume) = (cluster.dir.path().join("key"), tempfile::tempdir().unwrap());
    fs::write(&key, "the key that all replicas share").unwrap();
    let store = format!("file://{}", volume.path().display());
    let shared =
        ["--database-url", &postgres.url, "--artifact-store", &store, "--secret-key-file", key.to_str().unwrap()];
    let args = |selector| ["--wake-flux", "*", "--watch-label-selector", selector];
    let replica = [&shared[..], &args("!sharding.fluxcd.io/key")].concat();
    // Flux is installed after Sheaf.
    let mut leader = cluster.sheaf(&replica);
    eventually_eq(|| leader.metric("leader"), 1.0);
    let (follower, shard) = (cluster.sheaf(&replica), cluster.sheaf(&args("sharding.fluxcd.io/key=one")));
    cluster.install_flux_crds();
    let (api, _proxy) = KubeApi::start(&cluster);
    crate::flux_stand_in::start(&api, &git);

    let repo = git.repo("r", &[]);
    let labelled = |key: &str| json!({"metadata": {"labels": {"sharding.fluxcd.io/key": key}}});
    let is_ready = |name: &str| drop(api.until("Kustomization", name, |it| is_true(it, "Ready")));
    let waits = |name: &str, dependency: &str, labels: Value| {
        api.create(&[with(kustomization(name, from_git("r"), after(&[dependency])), labels)]);
        api.until("Kustomization", name, |it| condition(it, "Ready")["reason"] == "DependencyNotReady");
    };
    repo.commit(&[("file", "")]);
    api.create(&[git_repository("r", &repo)]);
    api.until("GitRepository", "r", |it| is_true(it, "Ready"));
    waits("plain", "first", json!({}));
    waits("sharded", "first", labelled("one"));
    waits("nobodys", "first", labelled("two"));
    api.create(&[kustomization("first", from_git("r"), json!({}))]);
    eventually_eq(|| leader.process.log().contains("waking needs the component deploy/wake"), true);
    cluster.allow_waking();
    ["plain", "sharded"].into_iter().for_each(is_ready);
    eventually_eq(|| [&leader, &follower, &shard].map(pokes), [1.0, 0.0, 1.0]);
    // Each replica shows what the leader has seen.
    follower.reason("kustomization", "plain", "Succeeded");
    assert_eq!(follower.get("kustomization", "sharded")["status"], 404);

    waits("next", "second", json!({}));
    leader.process.kill();
    api.create(&[kustomization("second", from_git("r"), json!({}))]);
    is_ready("next");
    assert!(api.get("Kustomization", "nobodys")["metadata"]["annotations"].is_null());
    api.patch("Kustomization", "nobodys", labelled("one"));
    is_ready("nobodys");
    eventually_eq(|| [&follower, &shard].map(pokes), [1.0, 2.0]);
}

#[test]
fn routine_runs_cause_no_write_and_summaries_go_with_the_flag() {
    let mut rig = Rig::start(&["--wake-flux", "*"]);
    rig.allow_driving("default");
    let repo = rig.git.repo("r", &[("file", "")]);
    let names: Vec<String> = (0..20).map(|n| format!("idle{n}")).collect();
    rig.api.create(&[git_repository("r", &repo), crate::stock::driver("Kustomization", "idle0", None, json!({}))]);
    rig.api.until("GitRepository", "r", |it| is_true(it, "Ready"));
    rig.api.create(&names.iter().map(|name| kustomization(name, from_git("r"), json!({}))).collect::<Vec<_>>());
    names.iter().for_each(|name| drop(rig.server.reason("kustomization", name, "Succeeded")));
    rig.settled("idle0");

    let cursor = rig.server.cursor();
    for name in &names {
        let rest = rig.api.get("Kustomization", name)["status"]["conditions"].take();
        let running = with(rest[0].clone(), json!({"status": "Unknown", "reason": "Progressing"}));
        rig.api.patch("Kustomization", name, json!({"status": {"conditions": [running]}}));
        rig.api.patch("Kustomization", name, json!({"status": {"conditions": rest}}));
    }
    // One watch carries all of that before this.
    rig.api.create(&[kustomization("marker", from_git("r"), json!({}))]);
    rig.server.reason("kustomization", "marker", "Succeeded");
    let events = server::headlines(&rig.server.events_since(&cursor));
    assert!(events.iter().all(|event| event.ends_with("default/marker")), "{events:?}");
    assert!(names[1..].iter().all(|name| rig.pokes("Kustomization", name).is_empty()));

    // A starting API server refuses requests for a moment, which is no news of any object.
    let cursor = rig.server.cursor();
    rig.cluster.restart(|| {});
    rig.cluster.patch("kustomization", "marker", json!({"spec": {"suspend": true}}));
    eventually_eq(|| rig.server.get("kustomization", "marker")["spec"]["suspend"].clone(), true);
    let events = server::headlines(&rig.server.events_since(&cursor));
    assert!(events.iter().all(|event| event == "kustomization.updated default/marker"), "{events:?}");

    // Without the flag, only the object that a Consumer names is followed.
    rig.server.process.kill();
    let data = rig.server.data("");
    let plain = Server::start_with(|command| {
        let mut alone = process::sheaf();
        let args = command.get_args().map(|arg| if arg == "data" { data.as_os_str() } else { arg });
        alone.args(args).arg("--kubernetes").env("KUBECONFIG", rig.cluster.kubeconfig("sheaf"));
        alone.env("SHEAF_TOKEN", "admin-token");
        *command = alone;
    });
    eventually_eq(|| plain.metric("objects{kind=\"kustomization\"}"), 1.0);
}
