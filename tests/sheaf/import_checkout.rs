//! `sheaf import` on a whole checkout, with `--write` and `--split`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{cluster::*, git::*, process::*, *};

pub struct Checkout {
    pub repo: Repo,
    _dir: tempfile::TempDir,
}

impl Checkout {
    pub fn of(files: &[(&str, String)]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let repo = Repo::init(dir.path(), String::new());
        repo.commit(&Vec::from_iter(files.iter().map(|(path, text)| (*path, &**text))));
        Self { repo, _dir: dir }
    }

    fn run(&self, args: &[&str]) -> Ran {
        run(sheaf().current_dir(&self.repo.dir).args(args))
    }

    /// Commits what it writes, and checks that a second run changes nothing. Returns the first one's report.
    #[track_caller]
    pub fn write(&self, args: &[&str]) -> String {
        let args = [&["import", "--write", "-R", "-f", "."], args].concat();
        let ran = self.run(&args);
        assert_eq!((ran.code, &*ran.out), (Some(0), ""), "{}", ran.err);
        self.repo.commit(&[]);
        assert_contains(self.run(&args).err, "no file needs to change");
        assert_eq!(self.repo.git(&["status", "--porcelain"]), "");
        ran.err
    }

    pub fn bytes(&self, file: &str) -> Vec<u8> {
        fs::read(self.repo.dir.join(file)).unwrap()
    }

    fn objects(&self, file: &str) -> Vec<Value> {
        yaml::documents(&String::from_utf8(self.bytes(file)).unwrap())
    }

    fn source(&self, file: &str) -> Value {
        self.objects(file)[0]["spec"]["sourceRef"].clone()
    }

    /// Sheaf's objects of a cluster's namespace.
    fn made(&self, cluster: &str, namespace: &str, kind: &str) -> Vec<Value> {
        let all = self.objects(&format!("clusters/{cluster}/sheaf-bundles/{namespace}/bundles.yaml"));
        all.into_iter().filter(|it| it["kind"] == kind).collect()
    }

    fn built(&self, cluster: &str, bundle: &str) -> Vec<String> {
        let (out, home) = (tempfile::NamedTempFile::new().unwrap(), format!("clusters/{cluster}/sheaf-bundles"));
        self.run(&[
            "build",
            "-R",
            "-f",
            &home,
            bundle,
            "--source",
            "flux-system=.",
            "--out",
            &out.path().to_string_lossy(),
        ])
        .ok();
        untar(&fs::read(out.path()).unwrap()).into_keys().collect()
    }
}

/// Without a `/` in its name, it has no namespace of its own.
fn kustomization(name: &str, path: &str, spec: Value) -> String {
    let source = json!({"kind": "GitRepository", "name": "flux-system", "namespace": "flux-system"});
    let spec = with(json!({"interval": "1h", "prune": true, "path": path, "sourceRef": source}), spec);
    let unplaced = if name.contains('/') { json!({}) } else { json!({"metadata": {"namespace": null}}) };
    format!("{:#}\n", with(flux_object("Kustomization", name, spec), unplaced))
}

fn plain(name: &str, path: &str) -> String {
    kustomization(name, path, json!({}))
}

fn after(dependency: &str) -> Value {
    let (namespace, name) = split_name(dependency);
    json!({"dependsOn": [{"name": name, "namespace": namespace}]})
}

fn artifact(name: &str) -> Value {
    json!({"kind": "ExternalArtifact", "name": name})
}

fn names(objects: &[Value]) -> Vec<String> {
    objects.iter().map(|it| text(&it["metadata"]["name"])).collect()
}

/// Two clusters that are not bootstrapped yet, and share the Kustomizations of a team.
fn fleet() -> Vec<(&'static str, String)> {
    vec![
        ("clusters/a/flux-system/gotk-sync.yaml", "# later\n".into()),
        (
            "clusters/a/teams.yaml",
            kustomization("flux-system/teams", "./teams/a", json!({"serviceAccountName": "admin"})),
        ),
        ("clusters/b/flux-system/gotk-sync.yaml", "# later\n".into()),
        ("clusters/b/kustomization.yaml", "resources:\n  - ./teams.yaml # all of them\n".into()),
        ("clusters/b/teams.yaml", kustomization("flux-system/teams", "./teams/b", json!({"targetNamespace": "shop"}))),
        ("teams/a/kustomization.yaml", "namespace: shop\nresources: [../base]\n".into()),
        ("teams/b/kustomization.yaml", "resources: [../base]\npatches: [{path: web.yaml}]\n".into()),
        ("teams/b/web.yaml", kustomization("web", "./apps/web/b", json!({"sourceRef": null}))),
        ("teams/base/kustomization.yaml", "resources: [db.yaml, web.yaml]\n".into()),
        ("teams/base/db.yaml", kustomization("db", "./apps/db", json!({"components": ["../../parts/backup"]}))),
        ("teams/base/web.yaml", kustomization("web", "./apps/web/a", after("shop/db"))),
        ("apps/db/map.yaml", config_map("db", "1")),
        ("apps/web/a/kustomization.yaml", "resources: [../base]\n".into()),
        ("apps/web/b/kustomization.yaml", "resources: [../base]\n".into()),
        ("apps/web/base/kustomization.yaml", "resources: [map.yaml]\n".into()),
        ("apps/web/base/map.yaml", config_map("web", "1")),
        ("apps/web/base/README.md", String::new()),
        ("parts/backup/kustomization.yaml", "kind: Component\n".into()),
        (
            "chart/templates/ks.yaml",
            "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\n{{- if x }}\n".into(),
        ),
        ("playbook.yaml", "- hosts: all\n  tasks: !vault |\n    x\n".into()),
    ]
}

#[test]
fn clusters_that_repeat_names_each_get_their_objects_and_a_shared_file_is_edited_once() {
    let checkout = Checkout::of(&fleet());
    let printed = checkout.run(&["import", "-R", "-f", "."]).ok();
    assert_contains(&printed, "# cluster clusters/b, in teams/base/db.yaml:1");
    assert_eq!((printed.matches("\nkind: Bundle").count(), &*checkout.repo.git(&["status", "--porcelain"])), (2, ""));

    let report = checkout.write(&[]);
    assert_contains(&report, "cluster clusters/a: 3 moved, 0 split, 0 ordered, 0 left");
    let changed = checkout.repo.git(&["diff", "--numstat", "--diff-filter=M", "HEAD~"]).replace('\t', " ");
    let expected = [
        "1 1 clusters/a/teams",
        "1 0 clusters/b/kustomization",
        "1 1 clusters/b/teams",
        "1 1 teams/base/db",
        "1 1 teams/base/web",
    ];
    assert_eq!(Vec::from_iter(changed.lines()), expected.map(|it| format!("{it}.yaml")));
    assert_eq!(
        checkout.bytes("clusters/b/kustomization.yaml"),
        b"resources:\n  - ./teams.yaml # all of them\n  - ./sheaf-bundles\n"
    );
    let [bundle] = &checkout.made("b", "flux-system", "Bundle")[..] else { panic!() };
    assert_eq!(bundle["spec"]["includes"][0]["flux"], json!({"kind": "GitRepository", "name": "flux-system"}));
    let own = &checkout.objects("clusters/a/sheaf-bundles/sync.yaml")[0]["spec"];
    let expected = json!(["./clusters/a/sheaf-bundles/flux-system", "GitRepository", "admin", null]);
    assert_eq!(json!([own["path"], own["sourceRef"]["kind"], own["serviceAccountName"], own["dependsOn"]]), expected);
}

#[test]
fn split_gives_each_what_it_reads_in_its_cluster_and_a_later_run_adds_to_that() {
    for is_second_step in [false, true] {
        let checkout = Checkout::of(&fleet());
        if is_second_step {
            checkout.write(&[]);
        }
        assert_contains(checkout.write(&["--split"]), "cluster clusters/b: 3 moved, 3 split, 2 ordered, 0 left");
        assert_eq!(checkout.source("teams/base/web.yaml"), artifact("web-ordered"));
        assert_eq!(checkout.source("clusters/a/teams.yaml")["name"], "teams-files");
        assert_eq!(checkout.built("a", "db-files"), ["apps/db/map.yaml", "parts/backup/kustomization.yaml"]);
        let web = ["apps/web/b/kustomization.yaml", "apps/web/base/kustomization.yaml", "apps/web/base/map.yaml"];
        assert_eq!(checkout.built("b", "web-files"), web);
        let consumer = &checkout.made("a", "shop", "Consumer")[1]["spec"];
        assert_eq!(
            json!([consumer["bundleRef"], consumer["dependsOn"]]),
            json!([{"name": "web-files"}, [{"name": "db"}]])
        );

        checkout.repo.commit(&[("clusters/a/late.yaml", &kustomization("data/late", "./apps/db", after("shop/db")))]);
        assert_contains(checkout.write(&["--split"]), "cluster clusters/a: 1 moved");
        assert_eq!(checkout.made("a", "flux-system", "Bundle")[0]["spec"]["shareWith"], json!(["shop", "data"]));
        assert_eq!(
            checkout.objects("teams/base/db.yaml")[0]["metadata"]["annotations"]["sheaf.dev/share-with"],
            "data"
        );
        let own = names(&checkout.objects("clusters/a/sheaf-bundles/sync.yaml"));
        assert_eq!(own, ["flux-system", "shop", "data"].map(|it| format!("sheaf-bundles-{it}")));
    }
}

#[test]
fn a_shared_manifest_stays_unless_the_edit_is_right_for_every_cluster() {
    let checkout = Checkout::of(&fleet());
    let ran = checkout.run(&["import", "--write", "-f", "clusters/a"]);
    assert_contains(&ran.err, "its manifest is also shop/web of clusters/b, which was not named");
    assert_eq!((ran.code, &*checkout.repo.git(&["diff", "--name-only"])), (Some(0), "clusters/a/teams.yaml"));

    let mut files = fleet();
    files.push(("clusters/b/kustomization.yaml", "resources: [teams.yaml, sheaf.yaml]".into()));
    files.push(("clusters/b/sheaf.yaml", kustomization("flux-system/sheaf", "./apps/db", after("shop/db"))));
    let checkout = Checkout::of(&files);
    assert_contains(checkout.write(&[]), "its manifest is also shop/db of clusters/b, where it stays");
    let kinds = ["clusters/b/sheaf", "teams/base/db", "teams/base/web"]
        .map(|it| checkout.source(&format!("{it}.yaml"))["kind"].clone());
    assert_eq!(kinds, ["GitRepository", "GitRepository", "ExternalArtifact"]);
}

#[test]
fn what_cannot_be_edited_or_narrowed_is_named_with_the_reason() {
    let setting =
        json!([{"op": "add", "path": "/spec/sourceRef", "value": {"kind": "GitRepository", "name": "flux-system"}}]);
    let patch = json!({"patches": [{"target": {"name": "overridden|bare"}, "patch": setting.to_string()}]});
    let with_sops = plain("n/encrypted", "./app").replacen('{', "{\"sops\": {\"mac\": \"x\"},", 1);
    let merged = "apiVersion: kustomize.toolkit.fluxcd.io/v1\nkind: Kustomization\nmetadata: {name: merged, namespace: n, labels: &s {kind: GitRepository, name: flux-system}}\nspec: {path: ./app, sourceRef: {<<: *s}}\n";
    let (optional, variable) = (
        json!({"components": ["../x"], "ignoreMissingComponents": true}),
        json!({"postBuild": {"substitute": {"APP": "app"}}}),
    );
    let oci = json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "OCIRepository", "metadata": {"name": "charts", "namespace": "n"}});
    let checkout = Checkout::of(&[
        ("clusters/c/flux-system/gotk-sync.yaml", plain("flux-system/flux-system", "./clusters/c")),
        ("clusters/c/parent.yaml", kustomization("flux-system/parent", "./children", with(patch, variable))),
        (
            "clusters/c/sheaf.yaml",
            kustomization(
                "n/sheaf",
                "./",
                json!({"sourceRef": {"kind": "OCIRepository", "name": "charts", "namespace": null}}),
            ),
        ),
        ("clusters/c/sources.yaml", plain("n/sources", "./sources")),
        ("sources/charts.yaml", oci.to_string()),
        ("children/overridden.yaml", plain("flux-system/overridden", "./app")),
        ("children/bare.yaml", kustomization("flux-system/bare", "./app", json!({"sourceRef": null}))),
        ("children/encrypted.yaml", with_sops),
        ("children/merged.yaml", merged.into()),
        ("children/unplaced.yaml", plain("unplaced", "./app")),
        ("children/optional.yaml", kustomization("n/optional", "./app", optional)),
        ("children/variable.yaml", plain("n/variable", "./${APP}")),
        ("app/map.yaml", config_map("app", "1")),
    ]);
    let report = checkout.write(&["--split"]);
    for part in [
        "flux-system/flux-system keeps its source: it installs Flux",
        "flux-system/overridden keeps its source: a patch sets its sourceRef",
        "flux-system/bare keeps its source: a patch sets its sourceRef",
        "n/encrypted keeps its source: an edit would break its SOPS checksum",
        "n/merged keeps its source: its YAML cannot be edited",
        "default/unplaced keeps its source: nothing gives it a namespace",
        "n/sources keeps its source: it applies the source of Kustomization n/sheaf",
        "n/optional reads all of Bundle flux-system/flux-system: with ignoreMissingComponents",
        "n/variable reads all of Bundle flux-system/flux-system: a variable is in its path",
    ] {
        assert_contains(&report, part);
    }
    assert_eq!(
        checkout.repo.git(&["diff", "--name-only", "--diff-filter=M", "HEAD~"]),
        "children/optional.yaml\nchildren/variable.yaml\nclusters/c/parent.yaml"
    );
}

#[test]
fn a_generator_keeps_its_names_and_its_path_pattern_becomes_a_set() {
    let copy = json!([{"from": "@r/apps/{path}/**", "to": "@artifact/"}]);
    let sources = json!([{"alias": "r", "kind": "GitRepository", "name": "flux-system"}]);
    let spec = json!({"sources": sources, "pathPattern": "@r/apps/{path}", "artifacts": [{"name": "app-{path}", "copy": copy}]});
    let reader = |name: &str, source: &str| kustomization(name, "./", json!({"sourceRef": artifact(source)}));
    let checkout = Checkout::of(&[
        ("clusters/c/flux-system/gotk-sync.yaml", "# later\n".into()),
        ("clusters/c/generator.yaml", flux_object("ArtifactGenerator", "flux-system/apps", spec).to_string()),
        ("clusters/c/web.yaml", reader("shop/web", "app-web")),
        ("clusters/c/db.yaml", reader("shop/db", "app-db")),
        ("apps/web/child.yaml", plain("shop/child", "./apps/DB")),
        ("apps/DB/map.yaml", config_map("db", "1")),
    ]);
    let report = checkout.write(&["--split"]);
    assert_contains(&report, "2 moved, 2 split");
    assert_contains(&report, "could not name a Bundle \"app-db-bundle\" for \"apps/DB\"");
    assert_contains(&report, "ArtifactGenerator flux-system/apps stays, and Kustomization shop/db still reads it");
    let set = &checkout.made("c", "flux-system", "BundleSet")[0]["spec"];
    let metadata = json!({"name": "app-{path-name}-bundle", "labels": {"path": "{path-name}"}});
    assert_eq!(json!([set["bundle"]["metadata"], set["bundle"]["spec"]["shareWith"]]), json!([metadata, ["shop"]]));
    assert_eq!(checkout.made("c", "shop", "Bundle")[1]["spec"]["includes"][0]["bundle"]["name"], "app-web-bundle");
}

#[test]
fn nothing_is_written_unless_all_of_it_can_be() {
    let checkout = Checkout::of(&fleet());
    checkout.repo.link("clusters/b/sheaf-bundles", "../../apps");
    checkout.repo.commit(&[]);
    assert_contains(checkout.run(&["import", "--write", "-f", "."]).fails(1), "in its way; no file was changed");
    assert_eq!(checkout.repo.git(&["status", "--porcelain"]), "");
    assert!(!checkout.repo.dir.join("clusters/a/sheaf-bundles").exists());
    assert_contains(checkout.run(&["import", "--write", "-f", "playbook.yaml"]).fails(2), "need a checkout");
    assert_contains(checkout.run(&["import", "--write", "-f", ".", "--keep", "typo"]).fails(2), "no cluster has");

    // The parent would move the new Kustomizations' objects out of their namespaces.
    let mut files = fleet();
    let patch = json!([{"op": "add", "path": "/spec/targetNamespace", "value": "shop"}]).to_string();
    let listing =
        json!({"resources": ["teams.yaml"], "patches": [{"target": {"kind": "Kustomization"}, "patch": patch}]});
    files.push(("clusters/b/kustomization.yaml", listing.to_string()));
    let checkout = Checkout::of(&files);
    assert_contains(checkout.run(&["import", "--write", "-f", "."]).fails(1), "cluster clusters/b cannot be imported");
    assert_eq!(checkout.repo.git(&["status", "--porcelain"]), "");
}
