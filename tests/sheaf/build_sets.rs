//! `build` with a BundleSet in the files.

use serde_json::{Value, json};

use crate::{
    explain::squeezed,
    support::{git::*, process::*, server::*, *},
};

const FLEET: [(&str, &str); 5] = [
    ("base/kustomization.yaml", "resources: [a.yaml]"),
    ("base/a.yaml", "1"),
    ("apps/web/prod/kustomization.yaml", "resources: [../../../base]"),
    ("apps/db/prod/version", "1"),
    ("apps/Shop/dev/version", "1"),
];

fn build(objects: &[Value], words: &[&str]) -> Ran {
    let manifests: String = objects.iter().map(|object| format!("--- {object}\n")).collect();
    run_with_input(sheaf().args(["build", "-f", "-"]).args(words), manifests)
}

#[test]
fn the_members_are_built_with_one_fetch_and_get_the_servers_revisions() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &FLEET);
    let consumer = json!({"spec": {"target": {"directory": {"path": "{app}"}}}});
    let set = [bundle_set("apps", &repo.url, json!({"consumer": consumer}))];
    let out = squeezed(&build(&set, &[]).ok());
    assert_eq!(git.behaviour().fetches, 1);
    for part in ["DIRECTORY BUNDLE REVISION FILES\napps/db/prod db-prod bundle+", " 3\n", "SKIPPED WHY\napps/Shop/dev"]
    {
        assert_contains(&out, part);
    }

    server.put(set[0].clone());
    let served = revision(&server.reason("bundle", "web-prod", "Succeeded"));
    assert_contains(build(&set, &["web-prod"]).ok(), &served);
    let list: Value = serde_json::from_str(&build(&set, &["bundleset/apps", "-ojson"]).ok()).unwrap();
    let kinds: Vec<String> = list["items"].as_array().unwrap().iter().map(|it| text(&it["kind"])).collect();
    assert_eq!((kinds.join(" "), revision(&list["items"][2])), ("Bundle Consumer Bundle Consumer".into(), served));
    assert_contains(build(&set, &["web-prd"]).fails(2), "did you mean \"web-prod\"");
    assert_contains(build(&set, &["--explain"]).fails(2), "name a member");

    repo.remove("base/a.yaml");
    let ran = build(&set, &[]);
    assert_contains(squeezed(&ran.out), "apps/web/prod web-prod failed -");
    assert!(ran.err.contains("Bundle default/web-prod: ") && !ran.err.contains("db-prod") && ran.code == Some(1));
    git.behaviour().is_down = true;
    assert_contains(build(&set, &["db-prod"]).fails(1), "BundleSet default/apps: ");
}

#[test]
fn a_directory_stands_in_for_the_sets_source_and_for_its_members_includes() {
    let git = GitServer::start();
    let (repo, other) = (git.repo("r", &FLEET), git.repo("other", &[("extra", "1")]));
    repo.write("apps/api/dev/version", "not committed");
    let own = json!({"name": "fleet", "git": {"url": repo.url}, "kustomize": ["{path}"]});
    let includes = json!([own, other.include("other", json!({}))]);
    let set = [bundle_set("apps", &repo.url, json!({"bundle": {"spec": {"includes": includes}}}))];
    let with_source = |name: &str, repo: &Repo| build(&set, &[&format!("--source={name}={}", repo.dir.display())]);
    for name in ["fleet", "apps"] {
        let out = squeezed(&with_source(name, &repo).ok());
        assert!(out.lines().any(|line| line.starts_with("apps/api/dev api-dev") && line.ends_with(" 2")), "{out}");
    }
    let out = with_source("other", &other).ok();
    assert!(out.contains("web-prod") && !out.contains("api-dev"), "{out}");
    assert_contains(with_source("typo", &repo).fails(2), "--source typo");
}

#[test]
fn a_set_may_look_in_a_bundle_and_a_bundle_may_include_a_member() {
    let git = GitServer::start();
    let repo = git.repo("r", &FLEET);
    let includes = json!([{"name": "i", "bundle": {"name": "whole"}, "kustomize": ["{path}"]}]);
    let objects = [
        bundle("whole", json!([repo.include("all", json!({}))])),
        bundle_set("apps", "", json!({"git": null, "bundle": {"name": "whole", "spec": {"includes": includes}}})),
        bundle("outer", json!([{"name": "i", "bundle": {"name": "db-prod"}}])),
    ];
    assert_contains(build(&objects[..2], &[]).ok(), "web-prod");
    assert_eq!(git.behaviour().fetches, 1);
    assert_contains(build(&objects, &["outer", "--explain"]).ok(), "apps/db/prod/version");
    assert_contains(build(&objects, &[]).fails(2), "bundleset/default/apps");
    assert_contains(build(&objects[1..2], &[]).fails(1), "Bundle default/whole does not exist");
}
