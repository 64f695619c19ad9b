//! `sheaf import`, and building what it gives.

use std::fs;

use serde_json::{Value, json};

use crate::support::{cluster::flux_object, git::*, process::*, *};

fn import(objects: &[Value]) -> Ran {
    run_with_input(sheaf().args(["import", "-f", "-"]), json!({"kind": "List", "items": objects}).to_string())
}

/// The paths in the artifact of one of the imported Bundles.
fn built(imported: &str, args: &[&str]) -> Vec<String> {
    let out = tempfile::NamedTempFile::new().unwrap();
    run_with_input(sheaf().args(["build", "-f", "-", "--out"]).arg(out.path()).args(args), imported).ok();
    untar(&fs::read(out.path()).unwrap()).into_keys().collect()
}

#[test]
fn a_repository_with_includes_becomes_bundles_and_its_consumers_are_repointed() {
    let git = GitServer::start();
    let (app, base) = (
        git.repo("app", &[("a.yaml", ""), ("a.md", "")]),
        git.repo("base", &[("config/b.yaml", ""), ("config/b.md", "")]),
    );
    base.git(&["branch", "master"]);
    app.git(&["tag", "v1"]);
    let include = json!([{"repository": {"name": "base"}, "fromPath": "config"}]);
    let ran = import(&[
        flux_object("GitRepository", "base", json!({"url": base.url, "interval": "5m"})),
        flux_object(
            "GitRepository",
            "app",
            json!({"url": app.url, "ref": {"branch": "ignored", "tag": "v1"}, "ignore": "*.md", "include": include}),
        ),
        flux_object("Kustomization", "mine", json!({"sourceRef": {"kind": "GitRepository", "name": "app"}})),
        flux_object("Kustomization", "theirs", json!({"sourceRef": {"kind": "GitRepository", "name": "other"}})),
    ]);
    assert_contains(&ran.err, "symlinks");
    let imported = ran.ok();
    let counts = ["\nkind: Bundle", "\nkind: GitRepository", "kind: ExternalArtifact", "theirs"]
        .map(|part| imported.matches(part).count());
    assert_eq!(counts, [2, 2, 1, 0], "{imported}");
    assert_eq!(built(&imported, &["app"]), ["a.yaml", "base/b.yaml"]);
}

#[test]
fn a_generators_copies_keep_their_places_and_a_directory_stands_in_for_its_source() {
    let git = GitServer::start();
    let repo = git.repo(
        "r",
        &[
            ("apps/base/a.yaml", ""),
            ("apps/base/tests/t.yaml", ""),
            ("chart/values.yaml", "a: 1"),
            ("env/prod.yaml", "b: 2"),
            ("env/x.txt", ""),
        ],
    );
    repo.write("apps/base/uncommitted.yaml", "");
    let copy = json!([
        {"from": "@repo/apps/base/**", "to": "@artifact/base/", "exclude": ["tests/**"]},
        {"from": "@repo/chart", "to": "@artifact/charts/"},
        {"from": "@repo/env/prod.yaml", "to": "@artifact/charts/chart/values.yaml", "strategy": "Merge"},
        {"from": "@repo/env/*.txt", "to": "@artifact/extra"},
    ]);
    let sources = json!([{"alias": "repo", "kind": "GitRepository", "name": "monorepo"}]);
    let ran = import(&[
        flux_object(
            "ArtifactGenerator",
            "g",
            json!({"sources": sources, "artifacts": [{"name": "shop", "originRevision": "@repo", "copy": copy}]}),
        ),
        flux_object("HelmRelease", "shop", json!({"chartRef": {"kind": "ExternalArtifact", "name": "shop"}})),
    ]);
    assert_contains(&ran.err, "HelmRelease default/shop will upgrade once");
    assert_contains(&ran.err, "default ignores");
    let imported = ran.ok();
    assert_contains(run_with_input(sheaf().args(["build", "-f", "-"]), &imported).fails(1), "--source NAME=DIR");
    let paths = built(&imported, &["--source", &format!("monorepo={}", repo.dir.display())]);
    assert_eq!(paths, ["base/a.yaml", "base/uncommitted.yaml", "charts/chart/values.yaml", "extra/env/x.txt"]);
}

#[test]
fn what_cannot_be_carried_over_is_named_and_the_rest_is_imported() {
    let sources = json!([{"alias": "r", "kind": "GitRepository", "name": "r"}]);
    let extract = json!([{"name": "a", "copy": [{"from": "@r/a.tgz", "to": "@artifact/", "strategy": "Extract"}]}]);
    let ran = import(&[
        flux_object("GitRepository", "r", json!({"url": "https://git.example.com/r"})),
        flux_object("GitRepository", "azure", json!({"url": "https://git.example.com/r", "provider": "azure"})),
        flux_object("GitRepository", "frozen", json!({"url": "https://git.example.com/r", "suspend": true})),
        flux_object("ArtifactGenerator", "pattern", json!({"sources": sources, "pathPattern": "@r/apps/{app}"})),
        flux_object("ArtifactGenerator", "extract", json!({"sources": sources, "artifacts": extract})),
        flux_object(
            "HelmRelease",
            "h",
            json!({"chart": {"spec": {"chart": "c", "sourceRef": {"kind": "GitRepository", "name": "r"}}}}),
        ),
    ]);
    assert_eq!(ran.out.matches("\nkind: Bundle").count(), 1);
    let errors = ran.fails(1);
    for part in
        ["provider: azure", "it is suspended", "pathPattern", "strategy: Extract", "HelmRelease default/h: chart.spec"]
    {
        assert_contains(&errors, part);
    }
}
