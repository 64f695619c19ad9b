use super::*;
use crate::model::{
    FluxState,
    overview::{EdgeKind, NodeState},
};

/// `k-NAME` is a Kustomization, and any other name a HelmRelease.
fn kind_of(name: &str) -> Kind {
    if name.starts_with("k-") { Kind::Kustomization } else { Kind::HelmRelease }
}

/// It reads the GitRepository `git`, unless `spec` says otherwise.
fn flux(name: &str, spec: Value, status: Value) -> Object {
    let source = json!({"source": {"kind": "GitRepository", "namespace": "a", "name": "git"}});
    let kind = kind_of(name.rsplit('/').next().unwrap());
    object(kind, name, json!({"spec": merged(source, spec), "status": status}))
}

fn state(state: &str, reason: &str) -> Value {
    let status = if state == "Applied" { "True" } else { "False" };
    let conditions = [condition("Ready", status, reason, "said")];
    json!({"state": state, "conditions": conditions, "sourceRevision": "r", "isUnchanged": state == "Applied"})
}

fn applied() -> Value {
    state("Applied", "Succeeded")
}

fn failed() -> Value {
    state("Failed", "InstallFailed")
}

fn stalled() -> Value {
    let ready = condition("Ready", "False", "InstallFailed", "said");
    merged(
        failed(),
        json!({"isAttempted": true, "conditions": [ready, condition("Stalled", "True", "RetriesExceeded", "")]}),
    )
}

fn lacking(reason: &str, object: &str) -> Value {
    merged(state("Waiting", reason), json!({"waitingFor": object}))
}

fn depends(name: &str) -> Value {
    json!({"dependsOn": [{"namespace": "a", "name": name}]})
}

fn applies(names: &[&str], is_awaited: bool) -> Value {
    let child = |name: &&str| {
        let (namespace, name) = name.split_once('/').unwrap_or(("a", name));
        json!({"kind": kind_of(name), "namespace": namespace, "name": name, "isAwaited": is_awaited})
    };
    json!({"applies": Vec::from_iter(names.iter().map(child))})
}

fn reads(name: &str) -> Value {
    json!({"source": {"kind": "ExternalArtifact", "namespace": "a", "name": name}})
}

fn of_bundle(status: Value) -> Value {
    merged(status, json!({"sourceOwner": "Bundle"}))
}

fn of_consumer(name: &str, status: Value) -> Value {
    merged(status, json!({"sourceOwner": {"Consumer": name}}))
}

fn drives(name: &str) -> Value {
    json!({"target": {"flux": {"kind": kind_of(name), "name": name}}})
}

/// The chain from `start`, and the next step.
fn explained(start: &str, objects: impl IntoIterator<Item = Object>) -> (String, String) {
    let graph = graph(objects);
    let chain = why::chain(&graph, &start.replacen('/', "/a/", 1));
    let steps: Vec<_> = chain.iter().map(|node| format!("{}:{}", node.name, node.standing.reason)).collect();
    (steps.join(" "), why::next_step(&graph, chain.last().unwrap()).unwrap_or_default())
}

fn lines(graph: &Graph, focus: Option<&str>) -> Vec<String> {
    tree::rows(graph, focus).into_iter().map(|row| row.branch + &row.node.name).collect()
}

#[test]
fn why_follows_a_dependency_and_its_health_check_to_the_release() {
    let source = |name: &str| json!({"source": {"kind": "HelmChart", "namespace": "a", "name": name}});
    let no_chart = |name: &str| lacking("ArtifactNotReady", &format!("helmchart/a/{name}"));
    let events = "flux events --for HelmRelease/db -n a";
    for check in [state("Running", "Progressing"), state("Failed", "HealthCheckFailed")] {
        for (spec, status, reason, next) in [
            (json!({}), failed(), "InstallFailed", events),
            (json!({}), stalled(), "RetriesExceeded", "flux reconcile helmrelease db -n a --reset"),
            (json!({}), state("Running", "Progressing"), "Progressing", events),
            (json!({}), state("Unblocked", "ValuesError"), "Unblocked", "flux reconcile helmrelease db -n a"),
            (json!({}), lacking("ValuesNotFound", "secret/a/s"), "ValuesNotFound", ""),
            (json!({}), state("OnCycle", "DependencyCycle"), "DependencyCycle", ""),
            (source("c"), no_chart("c"), "ArtifactNotReady", "kubectl describe helmchart c -n a"),
            (source("c; ls"), no_chart("c; ls"), "ArtifactNotReady", ""),
        ] {
            let objects = [
                flux("k-app", depends("k-infra"), lacking("DependencyNotReady", "kustomization/a/k-infra")),
                flux("k-infra", applies(&["cache", "db"], true), check.clone()),
                flux("cache", json!({}), applied()),
                flux("db", spec, status),
            ];
            let own = check["conditions"][0]["reason"].as_str().unwrap();
            let expected = format!("k-app:DependencyNotReady k-infra:{own} db:{reason}");
            assert_eq!(explained("kustomization/k-app", objects), (expected, next.to_owned()));
        }
    }
}

#[test]
fn a_kustomization_blames_only_a_child_that_can_hold_it_up() {
    let check = || state("Failed", "HealthCheckFailed");
    for (spec, status, expected) in [
        (applies(&["busy", "db"], true), check(), "k-top:HealthCheckFailed db:InstallFailed"),
        (applies(&["typo"], true), check(), "k-top:HealthCheckFailed typo:NotFound"),
        (applies(&["db"], false), check(), "k-top:HealthCheckFailed"),
        (applies(&["held", "hidden/x", "k-top"], true), check(), "k-top:HealthCheckFailed"),
        (applies(&["db"], true), state("Failed", "BuildFailed"), "k-top:BuildFailed"),
    ] {
        let objects = [
            flux("k-top", spec, status),
            flux("busy", json!({}), state("Running", "Progressing")),
            flux("db", json!({}), failed()),
            flux("held", json!({}), state("Suspended", "Suspended")),
        ];
        assert_eq!(explained("kustomization/k-top", objects).0, expected);
    }
}

#[test]
fn a_health_check_of_a_dependent_is_a_deadlock_and_no_cycle() {
    let graph = graph([
        flux("k-top", applies(&["k-child", "k-top"], true), state("Running", "Progressing")),
        flux("k-child", depends("k-top"), lacking("DependencyNotReady", "kustomization/a/k-top")),
    ]);
    assert_eq!(why::deadlock(&why::chain(&graph, "kustomization/a/k-top")).unwrap().name, "k-top");
    assert!(graph.edges.iter().all(|edge| !edge.cycle && edge.from != edge.to));
}

#[test]
fn why_goes_from_a_consumer_into_flux_only_if_the_fault_is_there() {
    let running = || json!({"observedGeneration": 1, "attempting": true});
    let held = |reason| waiting(reason, "helmrelease/a/db");
    let withdrawn = || of_consumer("top", lacking("ArtifactNotReady", "externalartifact/a/own"));
    for (own, target, expected) in [
        (failing("ApplyFailed", ""), Some(failed()), "top:ApplyFailed db:InstallFailed"),
        (failing("ApplyFailed", ""), Some(state("Running", "Progressing")), "top:ApplyFailed"),
        (failing("ApplyFailed", ""), None, "top:ApplyFailed"),
        (failing("RetriesExceeded", ""), Some(withdrawn()), "top:RetriesExceeded"),
        (running(), Some(state("Running", "Progressing")), "top:Progressing db:Progressing"),
        (held("TargetSuspended"), Some(state("Suspended", "Suspended")), "top:TargetSuspended db:Suspended"),
        (held("TargetNotFound"), None, "top:TargetNotFound db:NotFound"),
        (held("TargetForbidden"), Some(failed()), "top:TargetForbidden"),
        (held("Progressing"), None, "top:Progressing"),
    ] {
        let target = target.map(|status| flux("db", reads("own"), status));
        assert_eq!(why(target.into_iter().chain([consumer("top", drives("db"), own)])), expected);
    }
    let objects =
        [consumer("top", drives("db"), failing("RetriesExceeded", "")), flux("db", reads("own"), withdrawn())];
    assert_eq!(explained("helmrelease/db", objects).0, "db:ArtifactNotReady top:RetriesExceeded");
}

#[test]
fn a_flux_dependency_explains_a_consumer_unless_it_is_not_shared() {
    let top = |namespace: &str, status| {
        consumer("top", json!({"dependsOn": [{"kind": "HelmRelease", "namespace": namespace, "name": "db"}]}), status)
    };
    let db = |name| flux(name, json!({}), failed());
    let waits = waiting("DependencyNotReady", "helmrelease/a/db");
    assert_eq!(why([top("a", waits), db("db")]), "top:DependencyNotReady db:InstallFailed");
    assert_eq!(why([top("a", ready()), db("db")]), "top:Succeeded db:InstallFailed");
    let unshared = || top("other", waiting("DependencyNotFound", "helmrelease/other/db"));
    assert_eq!(why([unshared(), db("other/db")]), "top:DependencyNotFound");
    assert_eq!(why([unshared()]), "top:DependencyNotFound");
}

#[test]
fn what_is_ready_leads_down_to_the_worst_that_it_delivers() {
    let objects = |db: Value| {
        [
            flux("k-root", merged(reads("b"), applies(&["k-apps", "busy", "unfollowed"], false)), of_bundle(applied())),
            flux("k-apps", applies(&["db"], false), applied()),
            flux("busy", json!({}), state("Running", "Progressing")),
            flux("db", json!({}), db),
            consumer("top", json!({}), ready()),
        ]
    };
    let down = "b:Succeeded k-root:Succeeded";
    assert_eq!(explained("bundle/b", objects(failed())).0, format!("{down} k-apps:Succeeded db:InstallFailed"));
    assert_eq!(explained("bundle/b", objects(applied())).0, format!("{down} busy:Progressing"));
    assert_eq!(explained("kustomization/k-apps", objects(state("Suspended", "Suspended"))).0, "k-apps:Succeeded");
    // The Bundle's other users are not held back by that.
    assert_eq!(why(objects(failed())), "top:Succeeded");
    assert!(!graph(objects(failed())).by_id().contains_key("helmrelease/a/unfollowed"));

    let driven = [
        consumer("top", drives("k-apps"), ready()),
        flux("k-apps", merged(reads("own"), applies(&["db"], false)), of_consumer("top", applied())),
        flux("db", json!({}), failed()),
    ];
    assert_eq!(explained("bundle/b", driven).0, "b:Succeeded top:Succeeded k-apps:Succeeded db:InstallFailed");
    assert_eq!(explained("bundle/b", [consumer("top", json!({}), failing("ApplyFailed", ""))]).0, "b:Succeeded");

    let elsewhere = [bundle("b", "git", json!({}), ready()), flux("other/db", reads("b"), of_bundle(failed()))];
    let graph = overview(&catalog(elsewhere), Some("a"), |_| true);
    assert_eq!(why::chain(&graph, "bundle/a/b").last().unwrap().id, "helmrelease/other/db");
}

#[test]
fn a_result_for_an_older_revision_than_the_bundle_has_is_neither_ready_nor_stalled() {
    let old = |status| merged(status, json!({"sourceRevision": "old"}));
    let building = || merged(ready(), json!({"observedGeneration": 0}));
    for (built, status, expected) in [
        (ready(), of_bundle(applied()), (FluxState::Applied, false)),
        (ready(), of_bundle(old(applied())), (FluxState::Waiting, false)),
        (building(), of_bundle(applied()), (FluxState::Waiting, false)),
        (ready(), of_consumer("top", applied()), (FluxState::Applied, false)),
        (ready(), of_consumer("top", old(applied())), (FluxState::Waiting, false)),
        (ready(), merged(old(applied()), json!({"sourceOwner": "Other"})), (FluxState::Applied, false)),
        (ready(), of_bundle(stalled()), (FluxState::Failed, true)),
        (ready(), of_bundle(merged(stalled(), json!({"isAttempted": false}))), (FluxState::Failed, false)),
        (ready(), of_bundle(old(stalled())), (FluxState::Failed, false)),
    ] {
        let db = flux("db", reads("b"), status);
        let catalog = catalog([bundle("b", "git", json!({}), built), consumer("top", drives("db"), ready())]);
        let read = db.as_flux().unwrap().as_read(&catalog);
        assert_eq!((read.status.state, read.stall().is_some()), expected, "{db:?}");
    }
    let objects = [
        flux("db", reads("own"), of_consumer("top", old(applied()))),
        consumer("top", merged(drives("db"), after("first")), waiting("DependencyNotReady", "consumer/a/first")),
        consumer("first", json!({}), failing("ApplyFailed", "")),
    ];
    assert_eq!(explained("helmrelease/db", objects).0, "db:ArtifactNotReady top:DependencyNotReady first:ApplyFailed");
}

#[test]
fn a_cycle_through_consumers_and_their_targets_is_marked_all_the_way() {
    let graph = graph([
        consumer("x", drives("k-x"), json!({})),
        consumer("y", merged(drives("k-y"), after("x")), json!({})),
        flux("k-x", merged(reads("x"), depends("k-y")), of_consumer("x", applied())),
        flux("k-y", merged(reads("y"), applies(&["k-x"], false)), of_consumer("y", applied())),
        flux("k-z", depends("k-x"), applied()),
    ]);
    let name = |id: &str| id.rsplit('/').next().unwrap().to_owned();
    let marked = graph.edges.iter().filter(|edge| edge.cycle).map(|it| format!("{}>{}", name(&it.from), name(&it.to)));
    assert_eq!(Vec::from_iter(marked), ["x>y", "x>k-x", "y>k-y", "k-y>k-x"]);
    let into_target = graph.edges.iter().filter(|edge| edge.to == "kustomization/a/k-y");
    assert_eq!(Vec::from_iter(into_target.map(|edge| edge.kind)), [EdgeKind::Target]);
}

#[test]
fn a_source_has_one_node_and_a_hidden_publisher_none() {
    let include = json!({"includes": [{"name": "i", "flux": {"kind": "GitRepository", "name": "git"}}]});
    let graph = graph([
        bundle("b", "git", include, ready()),
        flux("k-x", json!({}), lacking("ArtifactNotReady", "gitrepository/a/git")),
        flux("k-y", reads("unseen"), of_bundle(applied())),
    ]);
    let sources = graph.nodes.iter().filter(|node| node.kind.is_source()).map(|it| (&*it.name, it.standing.state));
    let expected = [("ExternalArtifact/unseen", NodeState::Unknown), ("GitRepository/git", NodeState::Waiting)];
    assert_eq!((Vec::from_iter(sources), graph.nodes.len()), (expected.to_vec(), 5));
}

#[test]
fn the_tree_has_each_flux_object_below_what_applies_it() {
    let chart = || json!({"source": {"kind": "OCIRepository", "namespace": "a", "name": "chart"}});
    let graph = graph([
        flux("k-root", applies(&["k-a", "k-b", "k-c", "k-root"], false), applied()),
        flux("k-a", merged(depends("k-c"), applies(&["web"], true)), applied()),
        flux("k-b", applies(&["db"], true), applied()),
        flux("k-c", json!({}), applied()),
        flux("web", chart(), applied()),
        flux("db", reads("b"), of_bundle(applied())),
        flux("alone", chart(), applied()),
        consumer("follower", merged(drives("alone"), json!({"bundleRef": {"name": ""}})), ready()),
    ]);
    let expected = "GitRepository/git
└─ k-root
   ├─ k-b
   │  └─ db
   ├─ k-c
   └─ k-a
      └─ web
OCIRepository/chart
└─ alone
https://example.com/r
└─ b
   └─ db
follower
└─ alone";
    assert_eq!(lines(&graph, None).join("\n"), expected);
    let focused = ["GitRepository/git", "└─ k-root", "   └─ k-a", "      └─ web"];
    assert_eq!(lines(&graph, Some("helmrelease/a/web")), focused);
}

#[test]
fn a_repository_of_a_hundred_applications_has_one_row_for_each_object() {
    let names: Vec<String> = (0..100).map(|index| format!("k-{index:03}")).collect();
    let children = applies(&Vec::from_iter(names.iter().map(String::as_str)), false);
    let apps = names.iter().flat_map(|name| {
        let (release, source) = (&name[2..], json!({"kind": "HelmChart", "namespace": "a", "name": name}));
        let app = flux(name, merged(reads("b"), applies(&[release], true)), of_bundle(applied()));
        [app, flux(release, json!({"source": source}), applied())]
    });
    let graph = graph(apps.chain([flux("k-root", merged(reads("b"), children), of_bundle(applied()))]));
    let lines = lines(&graph, None);
    assert_eq!(lines.len(), 203);
    assert_eq!(lines[2..6], ["   └─ k-root", "      ├─ k-000", "      │  └─ 000", "      ├─ k-001"]);
}
