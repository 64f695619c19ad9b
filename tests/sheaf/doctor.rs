//! `sheaf doctor` on checkouts.

use std::{fs, os::unix::fs::symlink, path::Path};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{process::*, *};

/// Line 9 is the first of `more`.
fn kustomization(name: &str, path: &str, source: &str, more: &str) -> String {
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    let (kind, source) = source.split_once('/').unwrap_or(("GitRepository", source));
    format!(
        "---\napiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata:\n  {{name: \"{name}\", namespace: {namespace}}}\nspec:\n  path: {path}\n  sourceRef: {{kind: {kind}, name: {source}, namespace: flux-system}}\n{more}\n"
    )
}

fn release(name: &str, after: &str) -> String {
    format!(
        "---\napiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\nmetadata: {{name: {name}}}\nspec:\n  dependsOn: [{after}]\n"
    )
}

fn write(root: &Path, path: &str, text: impl AsRef<[u8]>) {
    fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
    fs::write(root.join(path), text).unwrap();
}

fn doctor(directory: &Path, args: &str) -> Ran {
    run(sheaf().current_dir(directory).arg("doctor").args(args.split_whitespace()))
}

fn clusters(ran: &Ran) -> Value {
    serde_json::from_str::<Value>(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"))["clusters"].clone()
}

/// Two clusters on one base, with all that a real repository has lying about.
fn fleet() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path();
    write(root, ".git/config", "[remote \"origin\"]\n\turl = https://git.example.com/me/fleet.git\n");
    for cluster in ["prod", "staging"] {
        let sync = kustomization("flux-system/flux-system", &format!("./clusters/{cluster}"), "flux-system", "");
        write(root, &format!("clusters/{cluster}/flux-system/gotk-sync.yaml"), sync);
        let apps = kustomization(
            "flux-system/apps",
            &format!("./overlays/{cluster}"),
            "flux-system",
            "  postBuild: {substitute: {STORE: db}}",
        );
        write(root, &format!("clusters/{cluster}/apps.yaml"), apps);
        write(
            root,
            &format!("overlays/{cluster}/kustomization.yaml"),
            "resources: [../../base/data, ../../base/shop]\n",
        );
    }
    let flag = "resources: [gotk-sync.yaml]\npatches:\n- target: {kind: Deployment}\n  patch: '[{op: add, path: /a, value: --requeue-dependency=5s}]'\n";
    write(root, "clusters/prod/flux-system/kustomization.yaml", flag);
    let generator = "apiVersion: source.extensions.fluxcd.io/v1beta1\nkind: ArtifactGenerator\nmetadata: {name: g}\nspec:\n  sources: [{alias: r, kind: GitRepository, name: flux-system}]\n  artifacts: [{name: db, copy: [{from: '@r/charts/db/**', to: '@artifact/here/'}]}]\n";
    write(root, "base/data/generator.yaml", generator);
    write(
        root,
        "base/data/kustomization.yaml",
        "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\nnamespace: data\nresources: [ks.yaml, generator.yaml, secret.yaml]\n",
    );
    write(root, "base/data/ks.yaml", kustomization("db", "./here", "ExternalArtifact/db", "  targetNamespace: data"));
    write(
        root,
        "base/data/secret.yaml",
        "apiVersion: v1\nkind: Secret\ndata: {a: 'ENC[AES256_GCM,data:x]'}\nsops: {mac: x}\n",
    );
    write(
        root,
        "base/shop/kustomization.yaml",
        "namespace: shop\nresources:\n  - api.yaml\n  - web.yaml\n  # - old.yaml\n",
    );
    let api = "  dependsOn:\n    - {name: '${STORE}', namespace: data}\n  targetNamespace: shop";
    write(root, "base/shop/api.yaml", kustomization("api", "./charts/api", "flux-system", api));
    write(
        root,
        "base/shop/web.yaml",
        kustomization("web", "./charts/web", "flux-system", "  dependsOn:\n    - name: api"),
    );
    write(
        root,
        "base/shop/old.yaml",
        kustomization("old", "./charts/old", "flux-system", "  dependsOn: [{name: gone}]"),
    );
    write(root, "charts/db/release.yaml", release("db", ""));
    write(root, "charts/api/release.yaml", release("api", "{name: db, namespace: data}"));
    write(root, "charts/web/map.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: web}\n");
    write(
        root,
        "templates/release.yaml",
        "{{- if .Values.on }}\napiVersion: helm.toolkit.fluxcd.io/v2\nkind: HelmRelease\n{{- end }}\n",
    );
    write(root, "templates/noise.yaml", noise(1, 500));
    dir
}

#[test]
fn a_sound_repository_has_no_finding_and_its_chain_is_priced() {
    let (dir, outside) = (fleet(), tempfile::tempdir().unwrap());
    write(
        outside.path(),
        "ks.yaml",
        kustomization("a/outside", "./x", "flux-system", "  dependsOn: [{name: outside}]"),
    );
    symlink(outside.path(), dir.path().join("clusters/prod/out")).unwrap();
    symlink(outside.path().join("ks.yaml"), dir.path().join("clusters/prod/out.yaml")).unwrap();
    symlink("..", dir.path().join("clusters/prod/loop")).unwrap();

    let expected = "\
clusters/prod: 5 Kustomizations and 2 HelmReleases
No cycle and no missing dependency.

Longest chain
  3 Kustomizations: data/db, shop/api, shop/web
    Flux's requeue costs it up to 10s: 2 waits of 5s (set at clusters/prod/flux-system/kustomization.yaml:4)
  2 HelmReleases: data/db, shop/api
    Flux's requeue costs it up to 5s: 1 wait of 5s (set at clusters/prod/flux-system/kustomization.yaml:4)

With Sheaf
  2 Kustomizations with dependsOn: 2 woken, 0 driven by a Consumer, 0 neither
  1 HelmRelease with dependsOn: 1 woken, 0 driven by a Consumer, 0 neither

Next: install Sheaf with --wake-flux, which needs no change to these objects; see docs/tutorial.md.
";
    assert_eq!(doctor(dir.path(), "-f clusters/prod").ok(), expected);
    let whole = doctor(dir.path(), "-R -f .").ok();
    assert_contains(&whole, "up to 1m: 2 waits of 30s (assumed");
    assert_contains(
        &whole,
        "No cluster was seen to apply 1 more, 1 of them with dependsOn, such as base/shop/old.yaml:2",
    );
    // A part of the repository is judged with the rest.
    let part = doctor(&dir.path().join("base"), "-f shop/web.yaml -n shop --requeue-dependency 1m -o json");
    let part = clusters(&part);
    assert_eq!(
        json!([part[1]["kustomizations"]["total"], part[1]["missing"], part[1]["chains"][0]["cost"]]),
        json!([2, [], "2m"])
    );
    assert_contains(
        doctor(dir.path(), "-f base/shop/old.yaml").out,
        "old.yaml:9: Kustomization default/old depends on default/gone",
    );
}

#[test]
fn a_fault_is_found_in_the_one_cluster_that_has_it_with_its_file_and_line() {
    let dir = fleet();
    write(
        dir.path(),
        "overlays/prod/kustomization.yaml",
        "resources: [../../base/data, ../../base/shop]\npatches: [{path: patch.yaml}]\n",
    );
    let patch = "# why\napiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: api}\nspec: {dependsOn: [{name: web}]}\n";
    write(dir.path(), "overlays/prod/patch.yaml", patch);
    write(dir.path(), "overlays/staging/kustomization.yaml", "resources: [../../base/shop]\n");
    let ran = doctor(dir.path(), "-f . -o json");
    let [prod, staging] = [0, 1].map(|at| clusters(&ran)[at].clone());
    let cycle = json!({
        "members": ["kustomization/shop/api", "kustomization/shop/web"],
        "path": "shop/api -> shop/web -> shop/api",
        "places": ["overlays/prod/patch.yaml:2", "base/shop/web.yaml:10"],
        "holdsUp": [],
        "silences": ["kustomization/flux-system/apps", "kustomization/flux-system/flux-system"],
    });
    assert_eq!(json!([ran.code, prod["cycles"], prod["missing"], staging["cycles"]]), json!([1, [cycle], [], []]));
    let places = staging["missing"].as_array().unwrap().iter().map(|it| text(&it["place"]));
    assert_eq!(Vec::from_iter(places), ["base/shop/api.yaml:10", "charts/api/release.yaml:6"]);
    let shown = doctor(dir.path(), "-f .").out;
    assert_contains(&shown, "one of that name is at base/data/ks.yaml:2");
    assert_contains(&shown, "on a cycle: shop/api, shop/web");
}

#[test]
fn what_may_be_somewhere_unread_is_never_called_missing() {
    let foreign = "apiVersion: source.toolkit.fluxcd.io/v1\nkind: GitRepository\nmetadata: {name: tenant}\nspec: {url: https://git.example.com/tenant}\n";
    let tenant = |namespace: &str| {
        foreign.to_owned() + &kustomization("a/t", "./charts", "tenant", &format!("  targetNamespace: {namespace}"))
    };
    let set = "apiVersion: fluxcd.controlplane.io/v1\nkind: ResourceSet\nmetadata: {name: s}\nspec:\n  resources:\n  - {apiVersion: kustomize.toolkit.fluxcd.io/v1, kind: Kustomization, metadata: {name: 'ca<< inputs.x >>'}}\n";
    for (file, content, why) in [
        ("tenant.yaml", tenant("shop"), Some("reads GitRepository tenant, which is not this checkout")),
        ("tenant.yaml", tenant("other"), None),
        (
            "remote/kustomization.yaml",
            "resources: ['https://me:hunter2@git.example.com/x']".into(),
            Some("a remote base is not fetched"),
        ),
        ("set.yaml", set.into(), Some("the templates of ResourceSet")),
        (
            "named.yaml",
            kustomization("shop/${NAME}", "./charts/web", "flux-system", ""),
            Some("has a variable in its name"),
        ),
        ("named.yaml", kustomization("shop/x-${NAME}", "./charts/web", "flux-system", ""), None),
        ("broken.yaml", kustomization("shop/cache", "[", "flux-system", ""), Some("clusters/prod/broken.yaml:")),
    ] {
        let dir = fleet();
        write(
            dir.path(),
            "base/shop/web.yaml",
            kustomization("web", "./charts/web", "flux-system", "  dependsOn: [{name: cache}]"),
        );
        write(dir.path(), &format!("clusters/prod/{file}"), content);
        let ran = doctor(dir.path(), "-f clusters/prod -o json");
        assert_eq!(ran.code, Some(why.is_none().into()), "{file}: {ran:?}");
        assert_contains(text(&clusters(&ran)[0]["uncertain"][0]), why.unwrap_or_default());
        assert!(!ran.out.contains("hunter2"));
    }
}

#[test]
fn loose_manifests_are_counted_and_their_text_stays_text() {
    let one = |name: &str, more: &str| kustomization(&format!("n/{name}"), "./p", "git", more);
    let after = "  dependsOn: [{name: first}]";
    let manifests = [
        one("first", "  dependsOn:"),
        one("resting", &format!("{after}\n  suspend: true")),
        one("unwoken", after).replace("{name: \"", "{annotations: {sheaf.dev/wake: disabled}, name: \""),
        one("driven", after),
        one("misspelled", after).replace("kind: Kustomization", "kind: kustomization"),
        one("judged", "  dependsOn: [{name: first, readyExpr: 'true'}, {name: firts}, {name: \"\\e[2J\\nx\"}]"),
        format!(
            "---\n{}",
            consumer("n/c", "b", json!({"target": {"flux": {"kind": "Kustomization", "name": "driven"}}}))
        ),
    ];
    let ran = run_with_input(sheaf().args(["doctor", "-f", "-"]), manifests.concat());
    assert_eq!((ran.code, &*ran.err), (Some(1), ""));
    for part in [
        "4 Kustomizations with dependsOn: 1 woken, 1 driven by a Consumer, 2 neither",
        "1 with readyExpr",
        ": its kind must be Kustomization",
        "sheaf.dev/wake: disabled: n/unwoken",
        "suspended: n/resting",
        "did you mean \"first\"?",
        "depends on n/\\u{1b}[2J\\nx,",
    ] {
        assert_contains(&ran.out, part);
    }
}

#[test]
fn what_was_not_read_gets_no_clean_bill_and_nothing_is_told_to_depend_on_itself() {
    let examine = |manifests: String| run_with_input(sheaf().args(["doctor", "-f", "-"]), manifests).out;
    let unread = kustomization("n/a", "./a", "git", "") + &kustomization("n/b", "./b", "git", "  dependsOn: [b]");
    assert_contains(examine(unread), "no missing dependency in what was read, but see \"Not seen\"");
    let edges = "  dependsOn: [{name: db2}, {name: db1, namespace: other}]";
    let out = examine(kustomization("n/db1", "./a", "git", edges));
    assert_eq!((out.matches("do not give the cluster").count(), out.matches("did you mean").count()), (2, 0), "{out}");
}

#[test]
fn a_dump_of_a_cluster_is_read_with_its_statuses_and_apart_from_the_checkout_that_it_lies_in() {
    let stored = |name: &str, after: Value, reason: &str, message: &str| {
        let source = json!({"kind": "GitRepository", "name": "flux-system"});
        let spec = json!({"path": "./base/shop", "sourceRef": source, "dependsOn": after});
        let ready =
            json!({"type": "Ready", "status": "False", "reason": reason, "message": message, "observedGeneration": 1});
        let more = json!({"metadata": {"uid": name, "generation": 1}, "status": {"conditions": [ready]}});
        with(cluster::flux_object("Kustomization", name, spec), more)
    };
    let waits = |name: &str, after: Value| stored(name, after, "DependencyNotReady", "a dependency is not ready");
    let items = [
        stored("first", json!([]), "BuildFailed", "no such file"),
        waits("second", json!([{"name": "first"}])),
        waits("third", json!([{"name": "gone"}, {"name": "unlisted", "namespace": "other"}])),
    ];
    let dir = fleet();
    write(dir.path(), "dump.json", json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string());
    let ran = doctor(dir.path(), "-f dump.json");
    assert_eq!(ran.code, Some(1), "{ran:?}");
    for part in [
        "dump.json: 3 Kustomizations and 0 HelmReleases",
        "kustomization/default/first: Flux says: no such file\n    kustomization/default/second waits for",
        "depends on default/gone, which does not exist",
        "Cannot tell\n  Kustomization default/third depends on other/unlisted",
        "GitRepository in default",
    ] {
        assert_contains(&ran.out, part);
    }
}

#[test]
fn bad_input_gets_the_cause_and_the_fix() {
    let dir = tempfile::tempdir().unwrap();
    write(dir.path(), "empty/kustomization.yaml", "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization\n");
    write(dir.path(), "broken.yaml", kustomization("a", "[", "git", ""));
    write(dir.path(), "shape.yaml", kustomization("a", "./a", "git", "  dependsOn: [b]"));
    write(dir.path(), "sound.yaml", kustomization("shop/a", "./a", "git", ""));
    let server = json!({"server": format!("http://127.0.0.1:{}", free_port())});
    let config = json!({"clusters": [{"name": "c", "cluster": server}], "contexts": [{"name": "c", "context": {"cluster": "c"}}]});
    write(dir.path(), "config", config.to_string());
    for (args, part) in [
        ("-f absent", "cannot read absent"),
        ("-f empty", "none of Flux's Kustomizations"),
        ("-f broken.yaml", "broken.yaml:"),
        ("-f shape.yaml", "shape.yaml:2: Kustomization default/a cannot be read"),
        ("-f sound.yaml -n shpo", "name one such as shop"),
        ("-f empty --requeue-dependency soon", "is not a duration"),
        ("", "read a checkout with -f DIR"),
        ("--kubeconfig config --context other", "other"),
        ("--kubeconfig config --context c", "cannot reach the Kubernetes API server"),
    ] {
        assert_contains(doctor(dir.path(), args).fails(2), part);
    }
}
