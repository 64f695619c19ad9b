use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{patch::has_labels, *};
use crate::model::{Id, Key, Kind};

fn tree(files: &[(&str, String)]) -> Tree {
    let files: BTreeMap<String, String> =
        files.iter().map(|(path, text)| (format!("r/{path}"), text.clone())).collect();
    let mut tree = Tree::new(files.keys().cloned().collect(), move |file| Ok(files[file].clone().into()));
    (tree.roots, tree.named, tree.working_directory) = (vec!["r".into()], vec!["r".into()], "r".into());
    tree
}

fn kustomization(name: &str, spec: Value) -> String {
    let (namespace, name) = name.split_once('/').map_or((None, name), |(namespace, name)| (Some(namespace), name));
    let metadata = json!({"name": name, "namespace": namespace, "labels": {"app": name}});
    let mut object =
        json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": metadata});
    object["spec"] = json!({"path": "./nowhere", "sourceRef": {"kind": "GitRepository", "name": "flux-system"}});
    json_patch::merge(&mut object["spec"], &spec);
    object.to_string()
}

/// Each applier but the root, as `namespace/name>dependency,…`, with `?` if it is in doubt.
fn outline(cluster: &Deployed) -> String {
    let line = |(id, object): (&Id, &Object)| {
        let names = crate::cluster::json::list(&object.spec()["dependsOn"]).filter_map(|it| it["name"].as_str());
        format!("{}>{}{}", id.key, Vec::from_iter(names).join(","), if object.doubt.is_some() { "?" } else { "" })
    };
    Vec::from_iter(cluster.appliers.iter().filter(|(id, _)| id.key.name != "root").map(line)).join(" ")
}

#[test]
fn names_namespaces_and_edges_are_those_that_flux_would_apply() {
    let edge = |name: &str| json!({"dependsOn": [{"name": name}]});
    let merging = |name: &str, spec: Value| {
        json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": {"name": name}, "spec": spec})
            .to_string()
    };
    let append = json!([{"op": "add", "path": "/spec/dependsOn/-", "value": {"name": "x"}}]).to_string();
    let on = |target: Value, patch: &str| json!({"patches": [{"target": target, "patch": patch}]});
    let delete = merging("b", json!({})).replacen('{', r#"{"$patch":"delete","#, 1);
    let none = || json!({});
    // The Flux Kustomization's spec, the overlay's kustomization, and what comes of them.
    let cases = [
        (none(), none(), "base/a> base/b>a"),
        (none(), json!({"namespace": "n"}), "n/a> n/b>a"),
        (json!({"targetNamespace": "t"}), json!({"namespace": "n"}), "t/a> t/b>a"),
        (json!({"nameSuffix": "-s"}), json!({"namePrefix": "p-"}), "base/p-a-s> base/p-b-s>a"),
        (none(), json!({"components": ["../component"]}), "base/a>c base/b>a default/c>"),
        (json!({"components": ["../component"], "targetNamespace": "t"}), none(), "t/a>c t/b>a t/c>"),
        (none(), json!({"patchesStrategicMerge": [merging("b", edge("x"))]}), "base/a> base/b>x"),
        (none(), json!({"patches": [{"patch": merging("b", json!({"dependsOn": null}))}]}), "base/a> base/b>"),
        (none(), json!({"patches": [{"patch": delete}]}), "base/a>"),
        (none(), on(json!({"name": "b|z"}), &append), "base/a> base/b>a,x"),
        (none(), on(json!({"name": "a"}), &append), "base/a>? base/b>a"),
        (none(), on(json!({"kind": "HelmRelease"}), &append), "base/a> base/b>a"),
        (on(json!({"labelSelector": "app!=b"}), &merging("_", edge("x"))), none(), "base/a>x base/b>a"),
        (
            none(),
            json!({"namePrefix": "p-", "patchesJson6902": on(json!({"name": "b"}), &append)["patches"]}),
            "base/p-a> base/p-b>a,x",
        ),
        (none(), json!({"patches": [{"path": "gone.yaml", "target": {"name": "b"}}]}), "base/a> base/b>a?"),
        (none(), json!({"transformers": ["plugin.yaml"]}), "base/a>? base/b>a?"),
        (
            none(),
            json!({"replacements": [{"targets": [{"select": {"name": "b"}, "fieldPaths": ["spec.dependsOn.0.name"]}]}]}),
            "base/a> base/b>a?",
        ),
        (
            json!({"postBuild": {"substitute": {"N": "v"}}}),
            on(json!({"name": "a"}), &merging("_", edge("${N}-${M:=d}-$${N}"))),
            "base/a>v-d-${N} base/b>a",
        ),
        (
            json!({"postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}, {"kind": "Secret", "name": "s"}]}}),
            on(json!({"name": "a"}), &merging("_", edge("${N}-${M:=d}"))),
            "base/a>map-${M:=d} base/b>a",
        ),
    ];
    for (mut spec, mut overlay, expected) in cases {
        (spec["path"], overlay["resources"]) = (json!("./overlay"), json!(["../base"]));
        let variables = "{apiVersion: v1, kind: ConfigMap, metadata: {name: vars, namespace: f}, data: {N: map}}";
        let component = json!({"kind": "Component", "resources": ["c.yaml"], "patches": [{"path": "patch.yaml"}]});
        let files = [
            ("clusters/one/root.yaml", format!("{}\n---\n{variables}", kustomization("f/root", spec))),
            ("overlay/kustomization.yaml", overlay.to_string()),
            ("base/kustomization.yaml", "namespace: base\nresources: [a.yaml, b.yaml]".into()),
            ("base/a.yaml", kustomization("a", none())),
            ("base/b.yaml", kustomization("b", edge("a"))),
            ("component/kustomization.yaml", component.to_string()),
            ("component/c.yaml", kustomization("c", none())),
            ("component/patch.yaml", merging("a", edge("c"))),
        ];
        let checkout = read(&tree(&files), "default").unwrap();
        assert_eq!(Vec::from_iter(checkout.clusters.iter().map(outline)), [expected], "{}\n{overlay}", files[0].1);
    }
}

#[test]
fn what_repeats_a_name_is_another_cluster() {
    let plain = |name: &str| kustomization(name, json!({}));
    let to = |name: &str, path: &str| kustomization(name, json!({"path": path}));
    let overlay = || "resources: [../../base]".to_owned();
    let operator = "{apiVersion: fluxcd.controlplane.io/v1, kind: FluxInstance, metadata: {name: flux}, spec: {sync: {path: start}}}";
    let cases = [
        (vec![("a.yaml", plain("n/a")), ("deep/b.yml", plain("n/b"))], vec![".: n/a> n/b>"], 0),
        (
            vec![("eu/a.yaml", plain("n/a")), ("us/a.yaml", plain("n/a")), ("all.yaml", plain("n/b"))],
            vec!["eu: n/a> n/b>", "us: n/a> n/b>"],
            0,
        ),
        (
            vec![
                ("base/kustomization.yaml", "resources: [a.yaml]".into()),
                ("base/a.yaml", plain("n/a")),
                ("env/eu/kustomization.yaml", overlay()),
                ("env/us/kustomization.yaml", overlay()),
            ],
            vec!["env/eu: n/a>", "env/us: n/a>"],
            0,
        ),
        (
            vec![("clusters/a/x.yaml", plain("n/a")), ("clusters/b/x.yaml", plain("n/b")), ("old.yaml", plain("n/c"))],
            vec!["clusters/a: n/a>", "clusters/b: n/b>"],
            1,
        ),
        (
            vec![
                ("c/flux-system/gotk-sync.yaml", to("f/root", "./c")),
                ("c/a.yaml", plain("n/a")),
                ("old.yaml", plain("n/b")),
            ],
            vec!["c: n/a>"],
            1,
        ),
        (
            vec![
                ("c/flux-system/gotk-sync.yaml", "# later".into()),
                ("c/a.yaml", plain("n/a")),
                (".old/a.yaml", plain("n/b")),
            ],
            vec!["c: n/a>"],
            0,
        ),
        (
            vec![
                ("flux.yaml", operator.into()),
                ("start/r.yaml", to("f/root", "apps")),
                ("apps/a.yaml", plain("n/a")),
                ("old.yaml", plain("n/b")),
            ],
            vec!["start: n/a>"],
            1,
        ),
        // The source is a directory of the checkout.
        (
            vec![("k8s/clusters/c/r.yaml", to("f/root", "./apps")), ("k8s/apps/a.yaml", plain("n/a"))],
            vec!["k8s/clusters/c: n/a>"],
            0,
        ),
        (vec![("a.yaml", to("n/a", "./")), ("b.yaml", to("n/b", "./"))], vec![".: n/a> n/b>"], 0),
    ];
    for (files, expected, unapplied) in cases {
        let checkout = read(&tree(&files), "default").unwrap();
        let found = Vec::from_iter(checkout.clusters.iter().map(|it| format!("{}: {}", it.name, outline(it))));
        assert_eq!(found, expected);
        assert_eq!(checkout.unapplied.len(), unapplied, "{expected:?}");
    }
}

#[test]
fn bases_that_include_each_other_come_to_an_end() {
    let mut files = vec![
        ("a/kustomization.yaml", "resources: [../b, k.yaml]".to_owned()),
        ("a/k.yaml", kustomization("n/a", json!({}))),
        ("b/kustomization.yaml", "resources: [../a, ../../../etc, /etc]".to_owned()),
        ("clusters/c/root.yaml", kustomization("f/root", json!({"path": "a"}))),
    ];
    let checkout = read(&tree(&files), "default").unwrap();
    assert_eq!((outline(&checkout.clusters[0]).as_str(), checkout.clusters[0].gaps.len()), ("n/a>", 3));

    let names = Vec::from_iter((0..40).map(|level| format!("{level}/kustomization.yaml")));
    files.extend(names.iter().zip(1..).map(|(name, next)| (&**name, format!("resources: [../{next}, ../{next}]"))));
    assert!(read(&tree(&files), "default").err().unwrap().contains("more than can be followed"));
}

#[test]
fn variables_patches_and_labels_cannot_multiply_the_files_without_end() {
    let (large, child) = ("x".repeat(1 << 20), |spec| kustomization("n/a", spec));
    let many = vec![child(json!({})); 300].join("\n---\n");
    let copies = vec![json!({"op": "copy", "from": "/spec", "path": "/spec/all/-"}); 20];
    let cases = [
        (json!({"postBuild": {"substitute": {"A": "x".repeat(1024)}}}), child(json!({"a": "${A}".repeat(300_000)}))),
        (json!({"patches": [{"target": {}, "patch": json!({"spec": {"a": large}}).to_string()}]}), many.clone()),
        (json!({"commonMetadata": {"annotations": {"a": large}}}), many.clone()),
        (json!({"namePrefix": large}), many),
        (json!({"patches": [{"target": {}, "patch": json!(copies).to_string()}]}), child(json!({"all": [large]}))),
    ];
    for (mut spec, children) in cases {
        spec["path"] = "a".into();
        let files = [("clusters/c/root.yaml", kustomization("f/root", spec)), ("a/all.yaml", children)];
        assert!(read(&tree(&files), "default").err().unwrap().contains("more than can be followed"));
    }
}

#[test]
fn a_template_may_hold_only_what_its_names_can_become() {
    let template = "apiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata:\n  name: db-{{ .Name }}-x\nspec:\n  dependsOn:\n  - name: other\n---\nmetadata: {name: plain}\n";
    let gap = Gap::in_template(String::new(), template).unwrap();
    let holds = |kind, name: &str| gap.may_hold(&Id::new(kind, Key::new("n", name)));
    let found = ["db-a-x", "plain", "db-a", "a-x", "other"].map(|name| holds(Kind::HelmRelease, name));
    assert_eq!((found, holds(Kind::Kustomization, "plain")), ([true, true, false, false, false], false));
    assert_eq!(Gap::in_template(String::new(), "kind: ConfigMap\nmetadata: {{ x }}"), None);
}

#[test]
fn label_selectors_are_read_as_kubernetes_reads_them() {
    let labels = json!({"a": "1", "b": "2"});
    for selector in ["", "a", "!c", "a=1", "a==1", "a!=2", "c!=1", "a in (0, 1),b", "c notin (1,2), b = 2"] {
        assert!(has_labels(selector, &labels), "{selector}");
    }
    for selector in ["c", "!a", "a=2", "a!=1", "c in (1)", "a notin (0,1)", "a=1,b=1"] {
        assert!(!has_labels(selector, &labels), "{selector}");
    }
}
