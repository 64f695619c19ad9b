use serde_json::{Value, json};

use super::Rig;
use crate::support::{flux_objects::*, kube_api::*, *};

fn applier(kind: &str, name: &str, source: &str, spec: Value) -> Value {
    let make = if kind == "Kustomization" { kustomization } else { helm_release };
    make(name, from_git(source), spec)
}

#[test]
fn a_chain_is_woken_link_by_link_and_nothing_else_is_touched() {
    let mut rig = Rig::start(&["--wake-flux", "default"]);
    let links: Vec<String> = (0..10).map(|n| format!("link{n}")).collect();
    let (repo, bystanders) = (rig.git.repo("r", &[]), ["disabled", "suspended", "other/elsewhere"]);
    let write = |value: &str| {
        let names = links.iter().map(String::as_str).chain(bystanders);
        names.for_each(|name| write_directory(&repo, split_name(name).1, value));
    };
    write("1");
    write_chart(&repo, 1, "1");
    let first = format!("main@sha1:{}", repo.commit(&[]));
    rig.cluster.kubectl("create namespace other").ok();

    // The last link comes first, so that each must wait.
    let last = json!({"dependsOn": [{"name": "link9", "namespace": "default"}]});
    rig.api.create(&[
        git_repository("r", &repo),
        git_repository("other/r", &repo),
        with(
            kustomization("disabled", from_git("r"), last.clone()),
            json!({"metadata": {"annotations": {"sheaf.dev/wake": "disabled"}}}),
        ),
        kustomization("suspended", from_git("r"), last.clone()),
        kustomization("other/elsewhere", from_git("r"), last),
    ]);
    bystanders.iter().for_each(|name| drop(rig.reason("Kustomization", name, "DependencyNotReady")));
    rig.api.patch("Kustomization", "suspended", json!({"spec": {"suspend": true}}));
    for n in (0..links.len()).rev() {
        rig.api.create(&[kustomization(&links[n], from_git("r"), after(&links[n.saturating_sub(1)..n]))]);
        if n > 0 {
            rig.reason("Kustomization", &links[n], "DependencyNotReady");
        }
    }
    for (name, before) in [("c", &["b"][..]), ("b", &["a"]), ("a", &[])] {
        rig.api.create(&[helm_release(name, from_git("r"), after(before))]);
        before.iter().for_each(|_| drop(rig.reason("HelmRelease", name, "DependencyNotReady")));
    }
    rig.applied("link9", &first);
    rig.released("c", 1);
    for (kind, name) in [("Kustomization", "link9"), ("HelmRelease", "c")] {
        assert!(rig.pokes(kind, name).contains(&"dependency".into()), "{name}");
    }
    assert!(rig.server.metric("flux_pokes_total{cause=\"dependency\"}") >= 9.0);
    assert!(rig.server.metric("flux_wait_seconds_count{cause=\"dependency\"}") >= 9.0);

    // A restart repeats no poke, and the next push goes down the chain in order.
    let pokes = |rig: &Rig| links.iter().map(|name| rig.pokes("Kustomization", name).len()).collect::<Vec<_>>();
    let before = pokes(&rig);
    rig.server.restart();
    write("2");
    let second = rig.push("r", &repo);
    rig.applied("link9", &second);
    let applied_at = |name: &String| {
        let states = rig.journal.of("Kustomization", name);
        states.iter().find(|it| it["status"]["lastAppliedRevision"] == second).map(version).unwrap()
    };
    assert!(links.iter().map(applied_at).is_sorted());
    // A dependency that Flux's own timer runs again is Ready a second time.
    assert!(before.iter().zip(pokes(&rig)).all(|(before, now)| now <= before + 2), "{before:?} {:?}", pokes(&rig));
    assert!(rig.pokes("Kustomization", "link0").iter().all(|cause| cause == "source"));

    for name in bystanders {
        assert!(
            rig.pokes("Kustomization", name).iter().all(|cause| name == "suspended" && cause == "source"),
            "{name}"
        );
    }
    let poked = rig.api.get("Kustomization", "link9");
    let own = poked["metadata"]["managedFields"].as_array().unwrap().iter().filter(|it| it["manager"] == "sheaf");
    let annotation = json!({"f:metadata": {"f:annotations": {".": {}, "f:reconcile.fluxcd.io/requestedAt": {}}}});
    assert_eq!(own.map(|entry| &entry["fieldsV1"]).collect::<Vec<_>>(), [&annotation]);
    assert_eq!(poked["metadata"]["generation"], 1);
}

#[test]
fn a_late_source_chart_config_map_or_secret_ends_the_wait_of_both_kinds() {
    let mut rig = Rig::start(&["--wake-flux", "*"]);
    let repo = rig.git.repo("r", &[]);
    let lacks = [("source", ""), ("map", "ConfigMap"), ("secret", "Secret"), ("meanwhile", "ConfigMap")];
    lacks.iter().for_each(|(name, _)| write_directory(&repo, name, "1"));
    write_directory(&repo, "broken", BROKEN);
    write_chart(&repo, 1, "1");
    let revision = format!("main@sha1:{}", repo.commit(&[]));
    rig.api.create(&[git_repository("r", &repo), values("ConfigMap", "present", "here")]);
    rig.api.until("GitRepository", "r", |it| is_true(it, "Ready"));
    rig.api.create(&[kustomization("broken", from_git("r"), reading("Kustomization", "ConfigMap", "present"))]);

    let kinds = [("Kustomization", ""), ("HelmRelease", "-release")];
    for ((kind, suffix), (lack, values_kind)) in
        kinds.iter().flat_map(|kind| lacks.iter().map(move |lack| (kind, lack)))
    {
        let name = format!("{lack}{suffix}");
        rig.api.create(&[match *lack {
            "source" => {
                with(applier(kind, &name, "late", json!({})), json!({"metadata": {"labels": {MISSES_SOURCE: "yes"}}}))
            }
            _ => applier(kind, &name, "r", reading(kind, values_kind, &format!("late-{lack}"))),
        }]);
        let reason = if *lack == "source" { "ArtifactNotReady" } else { "ValuesNotFound" };
        rig.server.reason(kind, &name, reason);
    }
    rig.reason("Kustomization", "broken", "ReconciliationFailed");

    rig.api.create(&[
        git_repository("late", &repo),
        values("ConfigMap", "late-map", "here"),
        values("Secret", "late-secret", "planted-secret"),
    ]);
    for (lack, _) in &lacks[..3] {
        rig.applied(lack, &revision);
        rig.released(&format!("{lack}-release"), 1);
    }
    assert!(!rig.server.process.log().contains("planted-secret"));
    // This one arrives while Sheaf is away.
    rig.server.process.kill();
    rig.api.create(&[values("ConfigMap", "late-meanwhile", "here")]);
    rig.server.restart();
    rig.applied("meanwhile", &revision);
    rig.released("meanwhile-release", 1);

    for (lack, _) in &lacks[1..] {
        assert_eq!(rig.pokes("Kustomization", lack), ["values"]);
        // helm-controller's own backoff is still short, and may come first.
        assert!(rig.pokes("HelmRelease", &format!("{lack}-release")).iter().filter(|it| *it == "values").count() <= 1);
    }
    assert_eq!(rig.pokes("Kustomization", "broken"), [""; 0]);
}

#[test]
fn a_cycle_is_reported_to_its_members_and_silences_no_source() {
    let mut rig = Rig::start(&["--wake-flux", "*"]);
    rig.cluster.kubectl("create namespace tenant").ok();
    let repo = rig.git.repo("r", &[]);
    let readers =
        [("a", "r"), ("b", "r"), ("c", "r"), ("x", "one"), ("tenant/y", "two"), ("z", "one"), ("tenant/t", "own")];
    let write = |value| readers.iter().for_each(|(name, _)| write_directory(&repo, split_name(name).1, value));
    write("1");
    let first = format!("main@sha1:{}", repo.commit(&[]));
    let sources = ["r", "one", "tenant/two", "tenant/own"];
    for source in sources {
        rig.api.create(&[git_repository(source, &repo)]);
        rig.api.until("GitRepository", source, |it| is_true(it, "Ready"));
    }
    rig.api.create(&readers.map(|(name, source)| kustomization(name, from_git(source), json!({}))));
    readers.iter().for_each(|(name, _)| rig.applied(name, &first));

    let edges = [("a", "default/b"), ("b", "default/a"), ("x", "tenant/y"), ("tenant/y", "default/x")];
    for (name, other) in edges {
        let (namespace, other) = split_name(other);
        rig.api.patch("Kustomization", name, json!({"spec": {"dependsOn": [{"name": other, "namespace": namespace}]}}));
    }
    let told = |(name, other): (&str, &str)| {
        let own = if name.contains('/') { name.to_owned() } else { format!("default/{name}") };
        vec![format!("dependsOn forms a cycle: {own} -> {other} -> {own}; remove one of these edges")]
    };
    edges.into_iter().for_each(|edge| eventually_eq(|| rig.warnings(edge.0, "DependencyCycle"), told(edge)));

    rig.server.restart();
    write("2");
    let second = rig.push("r", &repo);
    sources[1..].iter().for_each(|source| drop(rig.api.request("GitRepository", source)));
    ["c", "z", "tenant/t"].iter().for_each(|name| rig.applied(name, &second));
    assert_eq!(rig.pokes("Kustomization", "c"), ["cycle"]);
    assert_eq!(rig.pokes("Kustomization", "tenant/t"), [""; 0]);
    for edge in edges {
        assert!(!rig.pokes("Kustomization", edge.0).contains(&"cycle".into()));
        assert_eq!(rig.warnings(edge.0, "DependencyCycle"), told(edge));
    }

    // Once it is broken, its members catch up.
    rig.api.patch("Kustomization", "a", json!({"spec": {"dependsOn": null}}));
    ["a", "b"].iter().for_each(|name| rig.applied(name, &second));
}
