//! `sheaf import --ordered`.

use std::{collections::BTreeSet, fs};

use serde_json::{Value, json};

use crate::support::{cluster::flux_object, process::*, *};

fn kustomization(name: &str, source: &str, after: &[&str], spec: Value) -> Value {
    let (kind, source) = source.split_once('/').unwrap_or(("GitRepository", source));
    let edges =
        after.iter().map(|it| split_name(it)).map(|(namespace, name)| json!({"namespace": namespace, "name": name}));
    let source = json!({"kind": kind, "name": source, "namespace": "default"});
    let common = json!({"interval": "1h", "prune": true, "path": "./p", "sourceRef": source, "dependsOn": Vec::from_iter(edges)});
    flux_object("Kustomization", name, with(common, spec))
}

fn plain(name: &str, after: &[&str]) -> Value {
    kustomization(name, "git", after, json!({}))
}

fn applied_by(object: Value, parent: &str) -> Value {
    let labels =
        json!({"kustomize.toolkit.fluxcd.io/name": parent, "kustomize.toolkit.fluxcd.io/namespace": "default"});
    with(object, json!({"metadata": {"labels": labels}}))
}

fn repository() -> Value {
    flux_object("GitRepository", "git", json!({"url": "https://git.example.com/r", "interval": "1m"}))
}

struct Output {
    ran: Ran,
    objects: Vec<Value>,
}

impl Output {
    /// Whatever was refused, what is printed must be valid.
    fn of(objects: &[Value], args: &[&str]) -> Self {
        let input = json!({"kind": "List", "items": objects}).to_string();
        let ran = run_with_input(sheaf().args(["import", "--ordered", "-f", "-"]).args(args), input);
        if ran.out.contains("sheaf.dev/v1") {
            run_with_input(sheaf().args(["validate", "-f", "-"]), &ran.out).ok();
        }
        Self { objects: yaml::documents(&ran.out), ran }
    }

    fn all<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.objects.iter().filter(move |it| it["kind"] == kind)
    }

    fn get(&self, kind: &str, name: &str) -> Value {
        self.all(kind).find(|it| key(it) == name || key(it) == format!("default/{name}")).cloned().unwrap_or_default()
    }
}

fn key(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

#[test]
fn each_kustomization_gets_a_consumer_an_artifact_of_its_own_and_no_more_rights_than_it_needs() {
    let long = "x".repeat(253);
    let input = [
        repository(),
        kustomization("crds", "git", &[], json!({"retryInterval": "2m"})),
        kustomization("shop/api", "git", &["default/crds"], json!({})),
        kustomization("shop/web", "OCIRepository/oci", &["shop/api", "shop/absent", "other/absent"], json!({})),
        kustomization(&long, "ExternalArtifact/crds-ordered", &[], json!({})),
    ];
    let output = Output::of(&input, &[]);
    assert_eq!(output.ran.code, Some(0), "{}", output.ran.err);
    let target = json!({"flux": {"kind": "Kustomization", "name": "api", "serviceAccountName": "sheaf-flux"}});
    let (bundle, edges) =
        (json!({"name": "git", "namespace": "default"}), json!([{"name": "crds", "namespace": "default"}]));
    let expected = json!({"bundleRef": bundle, "dependsOn": edges, "retryInterval": "1h", "target": target});
    assert_eq!(output.get("Consumer", "shop/api")["spec"], expected);
    let crds = &output.get("Consumer", "crds")["spec"];
    assert_eq!(json!([crds["shareWith"], crds["retryInterval"]]), json!([["shop"], "2m"]));
    assert_eq!(output.get("Bundle", "git")["spec"]["shareWith"], json!(["shop"]));

    let web = &output.get("Consumer", "shop/web")["spec"];
    assert_eq!(web["dependsOn"], json!([{"name": "api"}, {"kind": "Kustomization", "name": "absent"}]));
    assert_contains(&output.ran.err, "only Flux's own dependsOn holds it behind other/absent");
    let wrapper = json!({"includes": [{"name": "source", "flux": {"kind": "OCIRepository", "name": "oci"}}], "shareWith": ["shop"]});
    assert_eq!(output.get("Bundle", &text(&web["bundleRef"]["name"]))["spec"], wrapper);

    let mut artifacts = BTreeSet::from_iter(output.all("Bundle").map(|it| text(&it["metadata"]["name"])));
    artifacts.insert("crds-ordered".into());
    for before in &input[1..] {
        let after = output.get("Kustomization", &key(before));
        let name = text(&after["spec"]["sourceRef"]["name"]);
        let source = json!({"kind": "ExternalArtifact", "name": name, "namespace": null});
        assert_eq!(after, with(before.clone(), json!({"spec": {"sourceRef": source}})));
        assert!(name.len() <= 253 && artifacts.insert(name));
    }
    let role = output.all("Role").find(|it| it["metadata"]["namespace"] == "shop").unwrap();
    let rule = json!({"apiGroups": ["kustomize.toolkit.fluxcd.io"], "resources": ["kustomizations"], "resourceNames": ["api", "web"], "verbs": ["patch"]});
    assert_eq!(role["rules"], json!([rule]));

    let again = Output::of(&output.objects, &[]);
    assert_eq!(again.all("Consumer").chain(again.all("Kustomization")).count(), 0);
}

#[test]
fn nothing_that_sheaf_or_flux_needs_comes_to_wait_for_sheaf() {
    let inventory = json!({"status": {"inventory": {"entries": [{"id": "flux-system_sheaf_apps_Deployment"}]}}});
    let copy = json!([{"from": "@r/a/**", "to": "@artifact/"}]);
    let sources = json!([{"alias": "r", "kind": "GitRepository", "name": "git"}]);
    let input = [
        repository(),
        flux_object(
            "ArtifactGenerator",
            "g",
            json!({"sources": sources, "artifacts": [{"name": "disks", "copy": copy}]}),
        ),
        plain("flux-system/flux-system", &[]),
        applied_by(plain("root", &[]), "root"),
        applied_by(plain("platform", &[]), "root"),
        applied_by(with(plain("tools", &["storage"]), inventory), "platform"),
        kustomization("storage", "ExternalArtifact/disks", &[], json!({})),
        plain("network", &[]),
        kustomization(
            "tenants",
            "git",
            &[],
            json!({"patches": [{"target": {"kind": "Kustomization"}, "patch": "[]"}]}),
        ),
        plain("shop/web", &["default/storage", "flux-system/flux-system"]),
    ];
    let output = Output::of(&input, &["--keep", "default/network"]);
    assert_eq!(Vec::from_iter(output.all("Consumer").map(key)), ["shop/web"], "{}", output.ran.err);
    assert_eq!(Vec::from_iter(output.all("Bundle").map(key)), ["default/git-gitrepository"]);
    let edge = json!({"kind": "Kustomization", "name": "storage", "namespace": "default"});
    assert_eq!(output.get("Consumer", "shop/web")["spec"]["dependsOn"], json!([edge]));
    let shared = with(input[6].clone(), json!({"metadata": {"annotations": {"sheaf.dev/share-with": "shop"}}}));
    assert_eq!((output.get("Kustomization", "storage"), output.all("Kustomization").count()), (shared, 2));
    assert_contains(Output::of(&input, &["--keep", "typo"]).ran.fails(2), "no Kustomization \"typo\"");

    // In a checkout, a manifest's place tells who applies it.
    let dir = tempfile::tempdir().unwrap();
    for (file, name, path) in [
        ("start/a", "start", "start"),
        ("start/b", "infra", "infra"),
        ("infra/a", "gate", "vendor/sheaf"),
        ("start/c", "apps", "apps"),
    ] {
        let (file, manifest) =
            (dir.path().join(file).with_extension("yaml"), kustomization(name, "git", &[], json!({"path": path})));
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, manifest.to_string()).unwrap();
    }
    let ran = run(sheaf().args(["import", "--ordered", "-R", "-f"]).arg(dir.path()));
    assert_eq!(
        (ran.err.matches("keeps its source").count(), ran.out.matches("\nkind: Consumer").count()),
        (3, 1),
        "{ran:?}"
    );
}

#[test]
fn what_keeps_its_source_never_waits_for_a_consumer() {
    let checks = json!({"healthChecks": [{"kind": "Kustomization", "name": "checked"}]});
    let copy = json!([{"from": "@r/a/**", "to": "@artifact/"}]);
    let sources = json!([{"alias": "r", "kind": "GitRepository", "name": "git"}]);
    let chart = json!({"chartRef": {"kind": "ExternalArtifact", "name": "chart"}});
    let input = [
        repository(),
        plain("infra", &[]),
        kustomization("apps", "git", &["infra"], json!({"wait": true})),
        applied_by(plain("web", &[]), "apps"),
        kustomization("platform", "git", &[], json!({"wait": true})),
        applied_by(kustomization("disks", "git", &[], checks), "platform"),
        plain("checked", &[]),
        plain("sheaf", &["platform"]),
        flux_object(
            "ArtifactGenerator",
            "g",
            json!({"sources": sources, "artifacts": [{"name": "chart", "copy": copy}]}),
        ),
        applied_by(flux_object("HelmRelease", "csi", chart), "disks"),
    ];
    let output = Output::of(&input, &[]);
    assert_eq!(Vec::from_iter(output.all("Consumer").map(key)), ["default/web"], "{}", output.ran.err);
    assert_eq!(Vec::from_iter(output.all("Bundle").chain(output.all("HelmRelease")).map(key)), ["default/git"]);
    assert_contains(&output.ran.err, "Flux prunes a Kustomization that is dropped or moved");
}

#[test]
fn no_commit_reaches_a_consumer_before_the_source_of_a_dependency_that_has_none() {
    let input = [repository(), plain("crds", &[]), plain("api", &["crds"]), plain("web", &["api"])];
    let without_crds = [&input[..1], &input[2..]].concat();
    for output in [Output::of(&input, &["--keep", "crds"]), Output::of(&without_crds, &[])] {
        let includes = Vec::from_iter(output.all("Bundle").map(|it| it["spec"]["includes"].clone()));
        assert_eq!(includes, [json!([{"name": "source", "flux": {"kind": "GitRepository", "name": "git"}}])]);
        let bundles = Vec::from_iter(output.all("Consumer").map(|it| text(&it["spec"]["bundleRef"]["name"])));
        assert_eq!(bundles, ["git-gitrepository"; 2]);
    }
}

#[test]
fn a_second_import_takes_nothing_from_the_first() {
    let first = Output::of(&[repository(), plain("shop/web", &[])], &[]);
    let second = Output::of(&[&first.objects[..], &[plain("data/db", &[])]].concat(), &[]);
    assert_eq!(second.get("Bundle", "git")["spec"]["shareWith"], json!(["data", "shop"]));

    // The new Consumer would replace the old, and read the artifact that goes with that.
    let blind = Output::of(&[repository(), first.get("Kustomization", "shop/web")], &[]);
    assert_eq!(blind.ran.out, "");
    assert_contains(blind.ran.fails(2), "a Consumer that is not in the input");
}

#[test]
fn no_namespace_is_guessed_and_no_right_is_given_for_a_consumer_that_is_not_written() {
    let unplaced = [with(plain("web", &[]), json!({"metadata": {"namespace": null}}))];
    assert_contains(Output::of(&unplaced, &[]).ran.fails(2), "has no namespace");
    assert_eq!(Vec::from_iter(Output::of(&unplaced, &["-n", "shop"]).all("Consumer").map(key)), ["shop/web"]);

    let blank = kustomization("web", "git", &[], json!({"sourceRef": {"namespace": ""}}));
    let output = Output::of(&[repository(), blank, plain("invalid", &["Not A Name"])], &[]);
    assert_eq!(output.all("Bundle").count(), 1, "{}", output.ran.err);
    assert_eq!(Vec::from_iter(output.all("Role").map(|it| &it["rules"][0]["resourceNames"])), [&json!(["web"])]);
}

#[test]
fn what_a_consumer_cannot_hold_is_left_to_flux_or_refused() {
    let edges = json!({"dependsOn": [{"name": "resting"}, {"name": "first", "readyExpr": "true"}]});
    let input = [
        repository(),
        plain("first", &[]),
        kustomization("resting", "git", &[], json!({"suspend": true})),
        kustomization("last", "git", &[], edges.clone()),
        plain("a", &["b"]),
        plain("b", &["a"]),
        plain("twice", &[]),
        plain("twice", &["first"]),
        with(plain("hunter2", &[]), json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "unseen"}}})),
    ];
    let output = Output::of(&input, &[]);
    assert_eq!(Vec::from_iter(output.all("Consumer").map(key)), ["default/first", "default/last"]);
    assert_eq!(output.get("Consumer", "last")["spec"]["dependsOn"], Value::Null);
    assert_eq!(output.get("Kustomization", "last")["spec"]["dependsOn"], edges["dependsOn"]);
    assert_eq!(output.get("Kustomization", "resting")["spec"]["sourceRef"]["name"], "git");
    assert!(!format!("{:?}", output.ran).contains("hunter2"));
    let errors = output.ran.fails(1);
    for part in [
        "on a dependsOn cycle",
        "import one cluster at a time",
        "is left out",
        "does not evaluate readyExpr",
        "that is suspended",
    ] {
        assert_contains(&errors, part);
    }
}

#[test]
fn on_random_graphs_every_edge_is_carried_and_allowed() {
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let names = Vec::from_iter((0..12).map(|at| format!("{}/k{at}", ["default", "a", "b"][random.usize(..3)])));
        let mut input = vec![repository()];
        for (at, name) in names.iter().enumerate() {
            let after = Vec::from_iter(names[..at].iter().map(String::as_str).filter(|_| random.u8(..4) == 0));
            input.push(kustomization(name, ["git", "Bucket/b"][random.usize(..2)], &after, json!({})));
        }
        let output = Output::of(&input, &["--keep", &names[3]]);
        assert!(output.all("Consumer").count() >= 8 && output.get("Consumer", &names[3]).is_null(), "{seed}");
        for consumer in output.all("Consumer") {
            let (own, spec) = (&consumer["metadata"]["namespace"], &consumer["spec"]);
            let named = |it: &Value| format!("{}/{}", text(it.get("namespace").unwrap_or(own)), text(&it["name"]));
            let edges = |spec: &Value| spec["dependsOn"].as_array().cloned().unwrap_or_default();
            let original = &input.iter().find(|it| key(it) == key(consumer)).unwrap()["spec"];
            assert!(edges(spec).iter().map(named).eq(edges(original).iter().map(named)), "{seed}");
            let uses = edges(spec).into_iter().map(|it| (it["kind"].as_str().unwrap_or("Consumer").to_owned(), it));
            for (kind, reference) in uses.chain([("Bundle".into(), spec["bundleRef"].clone())]) {
                let used = output.get(&kind, &named(&reference));
                let listed =
                    format!("{}{}", used["spec"]["shareWith"], used["metadata"]["annotations"]["sheaf.dev/share-with"]);
                let is_shared = listed.split(['"', ',']).any(|it| it == own);
                assert!(reference["namespace"].is_null() || is_shared, "{seed}: {consumer} {used}");
            }
        }
    }
}
