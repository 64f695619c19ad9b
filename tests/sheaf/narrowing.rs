//! An include's `kustomize`. The suite `cluster` holds it against kustomize itself.

use serde_json::{Value, json};

use crate::support::{git::*, server::*, *};

const FLEET: [(&str, &str); 9] = [
    ("README.md", "fleet"),
    (
        "apps/web/kustomization.yaml",
        "resources: [../../base, https://example.com/remote.yaml]\npatches: [{path: size.yaml}]",
    ),
    ("apps/web/size.yaml", "1"),
    ("apps/web/notes.md", "unread"),
    ("apps/plain/a.yaml", "1"),
    ("apps/plain/nested/kustomization.yaml", "resources: [../../../other/b.yaml]"),
    ("base/kustomization.yml", "resources: [deployment.yaml]"),
    ("base/deployment.yaml", "1"),
    ("other/b.yaml", "1"),
];
const WEB: [&str; 4] =
    ["apps/web/kustomization.yaml", "apps/web/size.yaml", "base/deployment.yaml", "base/kustomization.yml"];

/// The Bundles `git` and `nested`, which narrow the repository itself and a Bundle of it in the same way.
struct Both {
    server: Server,
    repo: Repo,
    _git: GitServer,
}

impl Both {
    fn new(fields: Value) -> Self {
        let (git, server) = (GitServer::start(), Server::start(&[]));
        let repo = git.repo("r", &FLEET);
        server.build(bundle("whole", json!([repo.include("all", json!({}))])));
        server.put(bundle("git", json!([repo.include("i", fields.clone())])));
        server.put(bundle("nested", json!([with(json!({"name": "i", "bundle": {"name": "whole"}}), fields)])));
        Self { server, repo, _git: git }
    }

    fn now(&self) -> [Value; 2] {
        ["git", "nested"].map(|name| self.server.reconcile(name))
    }

    #[track_caller]
    fn holds(&self, expected: &[&str]) {
        for bundle in self.now() {
            assert!(is_true(&bundle, "Ready"), "{bundle:#}");
            assert_eq!(paths(&bundle), expected);
        }
    }
}

#[test]
fn only_a_change_to_what_is_read_gives_a_revision() {
    let both = Both::new(json!({"kustomize": ["./apps/web/"]}));
    both.holds(&WEB);
    let before = both.now().map(|it| revision(&it));
    both.repo.commit(&[("README.md", "2"), ("apps/web/notes.md", "2"), ("other/b.yaml", "2"), ("base/new.yaml", "")]);
    assert_eq!(both.now().map(|it| revision(&it)), before);
    both.repo.commit(&[("base/kustomization.yml", "resources: [deployment.yaml, ../other/b.yaml]")]);
    both.holds(&[&WEB[..], &["other/b.yaml"]].concat());
    both.repo.commit(&[("other/b.yaml", "3")]);
    both.now().iter().for_each(|bundle| assert_eq!(files(bundle)["other/b.yaml"], "3"));
}

#[test]
fn a_directory_without_a_kustomization_is_taken_whole_with_what_those_in_it_read() {
    let both = Both::new(json!({"kustomize": ["apps/plain"], "toPath": "in"}));
    let mut expected = vec!["in/apps/plain/a.yaml", "in/apps/plain/nested/kustomization.yaml", "in/other/b.yaml"];
    both.holds(&expected);
    both.repo.commit(&[("apps/plain/c.txt", ""), ("apps/plain/d.txt", ""), ("apps/.sourceignore", "d.txt")]);
    expected.insert(1, "in/apps/plain/c.txt");
    both.holds(&expected);
    // Once it has one, the rest is not read.
    both.repo.commit(&[("apps/plain/Kustomization", "resources: [a.yaml]")]);
    both.holds(&["in/apps/plain/Kustomization", "in/apps/plain/a.yaml"]);
}

#[test]
fn a_bad_reference_fails_by_name_and_the_last_artifact_stays() {
    let both = Both::new(json!({"kustomize": ["apps/web"]}));
    both.holds(&WEB);
    for (base, parts) in [
        ("resources: [gone.yaml]", &["\"base/kustomization.yml\" names \"gone.yaml\"", "\"base/gone.yaml\""][..]),
        ("resources: [../other]", &["\"other\" is no file, and has no kustomization"]),
        ("configMapGenerator: [{name: a, files: [key=../../up]}]", &["\"../../up\", which leaves"]),
        ("crds: [/etc/passwd]", &["\"/etc/passwd\", which leaves"]),
        ("components: [../apps/web]", &["loop: \"apps/web\" -> \"base\" -> \"apps/web\""]),
    ] {
        both.repo.commit(&[("base/kustomization.yml", base)]);
        for bundle in both.now() {
            parts.iter().chain(&["include \"i\""]).for_each(|part| assert_contains(ready_message(&bundle), part));
            assert_eq!((text(&condition(&bundle, "Ready")["reason"]), paths(&bundle).len()), ("BuildFailed".into(), 4));
        }
    }
    both.repo.commit(&[FLEET[6], (".sourceignore", "deployment.yaml")]);
    assert_contains(ready_message(&both.now()[0]), "is left out by .sourceignore, line 1: deployment.yaml");
    both.repo.remove(".sourceignore");
    both.holds(&WEB);
    both.repo.remove("apps/web");
    both.now().iter().for_each(|bundle| assert_contains(ready_message(bundle), "\"apps/web\" does not exist"));
}

#[test]
fn what_cannot_be_told_takes_everything_and_says_why() {
    let both = Both::new(json!({"kustomize": ["apps/web"]}));
    for (base, why) in [
        ("helmCharts: [{name: a}]", "inflates a Helm chart"),
        ("futureFiles: [a]", "has the unknown field \"futureFiles\""),
        ("resources: [a", "cannot be read as YAML at line"),
        ("resources: [!!binary YQ==]", "has a YAML tag"),
        ("generators: ['{apiVersion: viaduct.ai/v1, kind: ksops}']", "configures a plugin that is not built in"),
        ("transformers: [../apps/plain/nested]", "builds its plugins' configurations"),
    ] {
        both.repo.commit(&[("base/kustomization.yml", base)]);
        for bundle in both.now() {
            assert_eq!(paths(&bundle).len(), FLEET.len(), "{base}");
            assert_contains(
                text(&bundle["status"]["includes"][0]["notNarrowed"]),
                &format!("\"base/kustomization.yml\" {why}"),
            );
        }
    }
    assert_contains(both.server.cli("describe bundle/git").ok(), "takes all files, since");
    both.repo.commit(&[FLEET[6]]);
    both.holds(&WEB);
    assert!(both.now()[0]["status"]["includes"][0]["notNarrowed"].is_null());
}

#[test]
fn a_kustomization_reads_the_same_however_it_was_saved() {
    let (both, clean) = (Both::new(json!({"kustomize": ["apps/web"]})), "resources:\n- deployment.yaml\n");
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let others = [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}---\n{clean}"),
        r#"{"Resources": ["./deployment.yaml"]}"#.into(),
    ];
    for saved in others.map(String::into_bytes).into_iter().chain([utf16]) {
        both.repo.write("base/kustomization.yml", saved);
        both.repo.commit(&[]);
        both.holds(&WEB);
    }
}

#[test]
fn a_symlink_is_followed_wherever_it_comes_to_lead() {
    let both = Both::new(json!({"kustomize": ["apps/web"]}));
    both.repo.git(&["rm", "-q", "apps/web/size.yaml"]);
    both.repo.link("apps/web/size.yaml", "../../other/b.yaml");
    for version in ["2", "3"] {
        both.repo.commit(&[("other/b.yaml", version)]);
        both.now().iter().for_each(|bundle| assert_eq!(files(bundle)["apps/web/size.yaml"], version));
    }
}

#[test]
fn an_optional_directory_that_is_gone_stays_as_an_empty_one() {
    let both = Both::new(json!({"kustomize": ["apps/web", "apps/gone"], "optional": true}));
    both.holds(&WEB);
    for bundle in both.now() {
        assert_eq!(bundle["status"]["artifact"]["metadata"]["sheaf.dev/empty-directories"], r#"["apps/gone"]"#);
    }
}

#[test]
fn a_reference_out_of_a_symlinked_directory_is_refused_if_it_would_lead_elsewhere() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let overlay = "resources: [../base]\npatchesStrategicMerge: ['kind:x.yaml']";
    let repo = git.repo("r", &[("envs/prod/kustomization.yaml", overlay), ("envs/prod/kind:x.yaml", "")]);
    repo.link("envs/beside", "prod");
    repo.link("far/prod", "../envs/prod");
    repo.commit(&[
        ("envs/base/kustomization.yaml", "resources: []"),
        ("far/base/kustomization.yaml", "resources: [x]"),
    ]);
    let narrowed = |name, directory| bundle(name, json!([repo.include("i", json!({"kustomize": [directory]}))]));
    let expected = ["envs/base/kustomization.yaml", "envs/beside/kind:x.yaml", "envs/beside/kustomization.yaml"];
    assert_eq!(paths(&server.build(narrowed("beside", "envs/beside"))), expected);
    server.put(narrowed("far", "far/prod"));
    server.until("bundle", "far", |far| ready_message(far).contains("leaves a symlinked directory"));
}
