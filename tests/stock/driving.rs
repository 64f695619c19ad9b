use serde_json::{Value, json};

use super::{Rig, driver};
use crate::support::{flux_objects::*, git::Repo, kube_api::*, *};

/// A Bundle of one directory, a Kustomization, and a Consumer that lets the one reach the other.
pub fn gated(repo: &Repo, name: &str, spec: Value) -> [Value; 3] {
    [
        bundle(name, json!([repo.include("own", json!({"fromPath": name, "toPath": name}))])),
        kustomization(name, from_artifact(&format!("{name}-gated")), json!({})),
        driver("Kustomization", name, Some(name), spec),
    ]
}

/// The place among `commits` of the one that a revision came from.
fn number(commits: &[String], origin: &Value) -> Option<usize> {
    commits.iter().position(|commit| text(origin).ends_with(commit))
}

/// Checks that `name` was never offered a commit before `dependency` had applied that or a later one, and never
/// went back. Each commit must have changed both. Returns how many it was offered.
#[track_caller]
pub fn assert_in_order(rig: &Rig, commits: &[String], dependency: &str, name: &str) -> usize {
    let offer = |state: &Value| {
        let origin = &state["status"]["artifact"]["metadata"]["org.opencontainers.image.revision"];
        Some((version(state), number(commits, origin)?))
    };
    let offers: Vec<_> =
        rig.journal.of("ExternalArtifact", &format!("{name}-gated")).iter().filter_map(offer).collect();
    let states = rig.journal.of("Kustomization", dependency);
    for (offered_at, commit) in &offers {
        let before = states.iter().filter(|state| version(state) < *offered_at);
        let applied = before.filter_map(|state| number(commits, &state["status"]["lastAppliedOriginRevision"])).max();
        assert!(applied >= Some(*commit), "{name} was offered commit {commit} when {dependency} had {applied:?}");
    }
    assert!(offers.iter().map(|(_, commit)| commit).is_sorted(), "{name} went back: {offers:?}");
    offers.len()
}

/// Waits until the Bundle's present revision is applied.
#[track_caller]
pub fn await_current(rig: &Rig, name: &str) {
    let served = revision(&rig.server.reconcile(name));
    rig.server.until("consumer", name, |it| it["status"]["lastAppliedRevision"] == served && is_true(it, "Ready"));
    assert_eq!(rig.api.get("Kustomization", name)["status"]["lastAppliedRevision"], served);
}

#[test]
fn kustomizations_on_separate_bundles_keep_their_order() {
    let rig = Rig::start(&["--retention-count", "1", "--retention-age", "200ms"]);
    rig.allow_driving("default");
    let (repo, chain) = (rig.git.repo("r", &[]), ["crds", "base", "app"]);
    let commit = |names: &[&str], value: &str| {
        names.iter().for_each(|name| write_directory(&repo, name, value));
        repo.commit(&[])
    };
    let mut commits = vec![commit(&["crds", "base", "app", "skips", "once", "direct"], "0")];
    let on_base = |option: &str| json!({"dependsOn": [{"name": "base", option: true}]});
    let specs = [
        ("crds", json!({})),
        ("base", after(&["crds"])),
        ("app", after(&["base"])),
        ("skips", on_base("skipUnchanged")),
        ("once", json!({"dependsOn": [{"name": "crds", "once": true}]})),
        // A dependency on the Kustomization is one on its Consumer too.
        ("direct", json!({"dependsOn": [{"kind": "Kustomization", "name": "base"}]})),
    ];
    specs.iter().for_each(|(name, spec)| rig.api.create(&gated(&repo, name, spec.clone())));
    specs.iter().for_each(|(name, _)| drop(rig.settled(name)));

    for n in 1..=50 {
        commits.push(commit(&["crds", "base", "app", "direct"], &n.to_string()));
        rig.server.reconcile("crds");
        // The next commit comes at once, or when the first, second or last link has this one.
        chain.get(n % 5).into_iter().for_each(|name| await_current(&rig, name));
    }
    ["app", "direct"].iter().for_each(|name| await_current(&rig, name));
    for (dependency, name) in [("crds", "base"), ("base", "app"), ("base", "direct")] {
        assert!(assert_in_order(&rig, &commits, dependency, name) > if name == "direct" { 1 } else { 10 });
    }

    // While the first link fails, only those go on that need not wait for it.
    let held = rig.api.get("ExternalArtifact", "app-gated");
    write_directory(&repo, "crds", BROKEN);
    for n in 51..54 {
        commit(&["app", "skips", "once"], &n.to_string());
        ["skips", "once"].iter().for_each(|name| await_current(&rig, name));
    }
    assert_contains(ready_message(&rig.server.reason("consumer", "crds", "ApplyFailed")), BROKEN);
    rig.server.reason("consumer", "app", "DependencyNotReady");
    assert_eq!(rig.api.get("ExternalArtifact", "app-gated"), held);
    // The revision that is held stays, though newer ones expire.
    let retained = || rig.server.revisions("app").iter().map(|it| text(&it["revision"])).collect::<Vec<_>>();
    eventually_eq(retained, [revision(&rig.server.get("bundle", "app")), revision(&held)]);
    assert_eq!(server::files(&held)["app/map.yaml"].matches("\"50\"").count(), 2);

    // A deleted ExternalArtifact comes back as it was, but not once Flux has had something newer from elsewhere.
    rig.cluster.kubectl("delete externalartifact app-gated").ok();
    rig.api.until("ExternalArtifact", "app-gated", |it| revision(it) == revision(&held));
    let newest = revision(&rig.server.get("bundle", "app"));
    rig.api.patch("Kustomization", "app", json!({"spec": {"sourceRef": from_artifact("app")}}));
    rig.applied("app", &newest);
    eventually_eq(|| rig.api.find("ExternalArtifact", "app-gated").is_none(), true);
    let restored = rig.api.patch("Kustomization", "app", json!({"spec": {"sourceRef": from_artifact("app-gated")}}));
    rig.server.reason("consumer", "app", "DependencyNotReady");
    commit(&["crds"], "54");
    await_current(&rig, "app");
    let since =
        rig.journal.of("ExternalArtifact", "app-gated").into_iter().filter(|it| version(it) > version(&restored));
    assert_eq!(since.map(|it| revision(&it)).filter(|it| !it.is_empty()).collect::<Vec<_>>(), [newest]);

    // Deleting a Consumer takes only its ExternalArtifact.
    let kustomization = rig.api.get("Kustomization", "app");
    rig.cluster.kubectl("delete consumer app").ok();
    eventually_eq(|| rig.api.find("ExternalArtifact", "app-gated").is_none(), true);
    let token = rig.api.request("Kustomization", "app");
    let left = rig.api.until("Kustomization", "app", |it| it["status"]["lastHandledReconcileAt"] == token);
    assert_eq!(
        [&left["spec"], &left["status"]["inventory"]],
        [&kustomization["spec"], &kustomization["status"]["inventory"]]
    );
}

#[test]
fn a_consumer_waits_for_a_helm_release_that_is_shared_with_it() {
    let rig = Rig::start(&[]);
    rig.cluster.kubectl("create namespace data").ok();
    ["default", "data"].iter().for_each(|namespace| rig.allow_driving(namespace));
    let repo = rig.git.repo("r", &[]);
    let commit = |chart: u32, value: &str| {
        write_chart(&repo, chart, value);
        write_directory(&repo, "app", &chart.to_string());
        repo.commit(&[]);
    };
    commit(1, "1");
    let on_database = json!({"dependsOn": [{"kind": "HelmRelease", "name": "db", "namespace": "data"}]});
    rig.api.create(&gated(&repo, "app", on_database));
    let missing = ready_message(&rig.reason("Consumer", "app", "DependencyNotFound"));
    assert_contains(&missing, "sheaf.dev/share-with");
    rig.api.create(&[
        bundle("data/chart", json!([repo.include("chart", json!({"fromPath": "chart", "toPath": "app"}))])),
        helm_release("data/db", from_artifact("chart"), json!({})),
    ]);
    rig.released("data/db", 1);
    rig.server.reason("helmrelease", "data/db", "Succeeded");
    assert_eq!(ready_message(&rig.server.get("consumer", "app")), missing);
    rig.api.patch(
        "HelmRelease",
        "data/db",
        json!({"metadata": {"annotations": {"sheaf.dev/share-with": "web, default"}}}),
    );
    await_current(&rig, "app");

    // One commit changes both. The HelmRelease reads a Bundle's ExternalArtifact, which is written after that wave.
    let is_held = |chart: u32| {
        let held = rig.api.get("ExternalArtifact", "app-gated");
        commit(chart, BROKEN);
        rig.server.reconcile("app");
        rig.server.reason("helmrelease", "data/db", "UpgradeFailed");
        let waiting = rig.server.reason("consumer", "app", "DependencyNotReady");
        assert_eq!(ready_message(&waiting), "HelmRelease data/db is not current yet");
        assert_eq!(rig.api.get("ExternalArtifact", "app-gated"), held);
        commit(chart + 1, "mended");
        await_current(&rig, "app");
        rig.released("data/db", chart + 1);
    };
    is_held(2);
    // The same with a Consumer in front of the HelmRelease.
    rig.api.patch("HelmRelease", "data/db", json!({"spec": {"chartRef": from_artifact("gated")}}));
    rig.api.create(&[driver("HelmRelease", "data/db", Some("chart"), json!({"retries": 0}))]);
    rig.settled("data/db");
    is_held(4);

    // A cycle may pass through Flux's own dependsOn.
    rig.api.create(&[kustomization("later", from_artifact("app"), after(&["app"]))]);
    rig.api.patch("Consumer", "app", json!({"spec": {"dependsOn": [{"kind": "Kustomization", "name": "later"}]}}));
    let path = "default/app -> kustomization/default/later -> kustomization/default/app -> default/app";
    assert_contains(ready_message(&rig.reason("Consumer", "app", "DependencyCycle")), path);
}

#[test]
fn a_restored_data_directory_takes_flux_back_to_no_older_revision() {
    let mut rig = Rig::start(&[]);
    rig.allow_driving("default");
    let repo = rig.git.repo("r", &[]);
    let advance = |rig: &Rig, values: [&str; 2]| {
        // Kubernetes keeps times in whole seconds.
        let second = jiff::Timestamp::now().as_second();
        eventually_eq(|| jiff::Timestamp::now().as_second() > second, true);
        ["new", "reverted"].iter().zip(values).for_each(|(name, value)| write_directory(&repo, name, value));
        repo.commit(&[]);
        ["new", "reverted"].map(|name| {
            await_current(rig, name);
            let served = revision(&rig.server.get("bundle", name));
            rig.api.until("Bundle", name, |it| revision(it) == served);
            rig.api.get("ExternalArtifact", &format!("{name}-gated"))
        })
    };
    ["new", "reverted"].iter().for_each(|name| write_directory(&repo, name, "0"));
    repo.commit(&[]);
    ["new", "reverted"].iter().for_each(|name| rig.api.create(&gated(&repo, name, json!({}))));
    ["new", "reverted"].iter().for_each(|name| drop(rig.settled(name)));
    let backed_up = advance(&rig, ["1", "1"]);
    let copy = |rig: &mut Rig, from: &str, to: &str| {
        rig.server.process.kill();
        let _ = std::fs::remove_dir_all(rig.server.dir.path().join(to));
        process::run(process::isolated("cp").current_dir(&rig.server.dir).args(["-a", from, to])).ok();
    };
    copy(&mut rig, "data", "backup");
    rig.server.restart();
    // The backup knows the second Bundle's revision, as an older one.
    let published = advance(&rig, ["2", "0"]);
    let own = rig.api.get("ExternalArtifact", "new");

    rig.git.behaviour().is_down = true;
    copy(&mut rig, "backup", "data");
    rig.server.restart();
    assert_contains(ready_message(&rig.server.reason("consumer", "reverted", "TargetAhead")), &revision(&published[1]));
    // The newest revision's file is lost until Git is back, and the backup's own history stays.
    rig.server.until("bundle", "new", |it| is_true(it, "FetchFailed"));
    let retained: Vec<String> = rig.server.revisions("new").iter().map(|it| text(&it["revision"])).collect();
    assert!(retained.contains(&revision(&backed_up[0])), "{retained:?}");
    rig.git.behaviour().is_down = false;
    for (name, before) in [("new-gated", &published[0]), ("reverted-gated", &published[1]), ("new", &own)] {
        await_current(&rig, name.trim_end_matches("-gated"));
        let since = rig.journal.of("ExternalArtifact", name).into_iter().filter(|it| version(it) >= version(before));
        assert!(since.map(|it| revision(&it)).all(|it| it == revision(before) || it.is_empty()), "{name}");
    }
}
