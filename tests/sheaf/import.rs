//! `sheaf import`, and building what it gives.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};

use crate::support::{archives::of_files, cluster::flux_object, git::*, imports, process::*, *};

fn import(objects: &[Value]) -> Ran {
    run_with_input(sheaf().args(["import", "-f", "-"]), json!({"kind": "List", "items": objects}).to_string())
}

/// The paths in the artifact of one of the imported Bundles.
fn built(imported: &str, args: &[&str]) -> Vec<String> {
    contents(imported, args).into_keys().collect()
}

fn contents(imported: &str, args: &[&str]) -> BTreeMap<String, String> {
    let out = tempfile::NamedTempFile::new().unwrap();
    run_with_input(sheaf().args(["build", "-f", "-", "--out"]).arg(out.path()).args(args), imported).ok();
    untar(&fs::read(out.path()).unwrap())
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
    let imported = ran.ok();
    assert_contains(run_with_input(sheaf().args(["build", "-f", "-"]), &imported).fails(1), "--source NAME=DIR");
    let paths = built(&imported, &["--source", &format!("monorepo={}", repo.dir.display())]);
    assert_eq!(paths, ["base/a.yaml", "base/uncommitted.yaml", "charts/chart/values.yaml", "extra/env/x.txt"]);
}

#[test]
fn what_cannot_be_carried_over_is_named_and_the_rest_is_imported() {
    let sources = json!([{"alias": "r", "kind": "GitRepository", "name": "r"}]);
    let extract = json!([{"name": "a", "copy": [{"from": "@r/a.zip", "to": "@artifact/", "strategy": "Extract"}]}]);
    let ran = import(&[
        flux_object("GitRepository", "r", json!({"url": "https://git.example.com/r"})),
        flux_object("GitRepository", "azure", json!({"url": "https://git.example.com/r", "provider": "azure"})),
        flux_object("GitRepository", "frozen", json!({"url": "https://git.example.com/r", "suspend": true})),
        flux_object("ArtifactGenerator", "pattern", json!({"sources": sources, "pathPattern": "@r/apps/team-{app}"})),
        flux_object("ArtifactGenerator", "extract", json!({"sources": sources, "artifacts": extract})),
        flux_object(
            "HelmRelease",
            "h",
            json!({"chart": {"spec": {"chart": "c", "sourceRef": {"kind": "GitRepository", "name": "r"}}}}),
        ),
    ]);
    assert_eq!(ran.out.matches("\nkind: Bundle").count(), 1);
    let errors = ran.fails(1);
    for part in [
        "provider: azure",
        "it is suspended",
        "only part of a directory's name",
        "no .tar.gz or .tgz",
        "HelmRelease default/h: chart.spec",
    ] {
        assert_contains(&errors, part);
    }
}

#[test]
fn an_imported_repository_keeps_exactly_the_files_that_flux_does() {
    let git = GitServer::start();
    let cases = imports::cases(&git);
    let imported = import(&cases.iter().map(|(object, _)| object.clone()).collect::<Vec<_>>()).ok();
    for (object, expected) in cases {
        let name = text(&object["metadata"]["name"]);
        assert_eq!(built(&imported, &[&name]), expected, "{name}");
    }
    assert_eq!(contents(&imported, &["plain"])["large.bin"], lfs_pointer("large"));
}

fn generator(copy: Value) -> Value {
    let sources = json!([{"alias": "r", "kind": "GitRepository", "name": "r"}]);
    flux_object("ArtifactGenerator", "g", json!({"sources": sources, "artifacts": [{"name": "a", "copy": copy}]}))
}

#[test]
fn an_imported_generator_merges_and_excludes_only_what_flux_does() {
    let git = GitServer::start();
    let repo = git.repo(
        "r",
        &[
            (".sourceignore", "unrelated"),
            ("base/values.yaml", "a: 1\n"),
            ("base/sub/values.yaml", "a: 1\n"),
            ("base/tests/t.yaml", "t: 1\n"),
            ("base/logo.png", ""),
            ("prod/values.yaml", "b: 2\n"),
            ("prod/sub/values.yaml", "b: 2\n"),
        ],
    );
    let source = flux_object("GitRepository", "r", json!({"url": repo.url, "ref": {"branch": "main"}}));
    let generated = |copy: Value| contents(&import(&[source.clone(), generator(copy)]).ok(), &["a"]);
    let base = |exclude: &str| json!({"from": "@r/base/**", "to": "@artifact/", "exclude": [exclude]});
    let merge = |from: &str, to: &str| json!({"from": from, "to": to, "strategy": "Merge"});

    // Only the files that `from` itself matches are merged.
    let files = generated(json!([base("tests"), merge("@r/prod/**", "@artifact/")]));
    let files: Vec<String> = files.iter().map(|(path, text)| format!("{path} {text}")).collect();
    assert_eq!(files, ["sub/values.yaml b: 2\n", "values.yaml a: 1\nb: 2\n"]);

    let files = generated(json!([base("tests"), merge("@r/prod/values.yaml", "@artifact/new.yaml")]));
    assert_eq!(files["new.yaml"], "b: 2\n");

    let exclusions = [("tests/", false), ("/tests", false), ("base", false), ("tests/**", true), ("**/*/t.yaml", true)];
    for (exclusion, is_excluded) in exclusions {
        assert_eq!(!generated(json!([base(exclusion)])).contains_key("tests/t.yaml"), is_excluded, "{exclusion}");
    }
}

#[test]
fn a_paused_generator_is_not_set_going() {
    let paused = json!({"metadata": {"annotations": {"source.extensions.fluxcd.io/reconcile": "disabled"}}});
    let ran = import(&[with(generator(json!([{"from": "@r/**", "to": "@artifact/"}])), paused)]);
    assert_eq!(ran.out, "");
    assert_contains(ran.fails(1), "ArtifactGenerator default/g: it is paused");
}

#[test]
fn what_flux_may_have_filled_in_from_a_secret_is_never_printed() {
    const VALUE: &str = "planted-value";
    let source = flux_object("GitRepository", "r", json!({"url": "https://git.example.com/r"}));
    let applied_by = |group: &str, name: &str, object: Value| {
        let labels = json!({format!("{group}.toolkit.fluxcd.io/name"): name, format!("{group}.toolkit.fluxcd.io/namespace"): "default"});
        with(object, json!({"metadata": {"labels": labels}}))
    };
    let (reference, url) = (json!({"kind": "GitRepository", "name": "r"}), format!("https://git.example.com/{VALUE}"));
    let copy = json!([{"from": format!("@r/{VALUE}/**"), "to": "@artifact/"}]);
    let filled = |group: &str| {
        let variables = json!({"sourceRef": reference, "postBuild": {"substitute": {"password": VALUE}}});
        let children = [
            flux_object("Kustomization", "child", variables),
            flux_object("GitRepository", VALUE, json!({"url": url})),
            flux_object("HelmRelease", VALUE, json!({"chart": {"spec": {"sourceRef": reference}}})),
            generator(copy.clone()),
        ];
        let release = json!({"chartRef": {"kind": "ExternalArtifact", "name": "b"}, "values": {"password": VALUE}});
        let grandchild = applied_by("kustomize", "child", flux_object("HelmRelease", "h", release));
        let mut other = generator(json!([{"from": "@r/**", "to": "@artifact/"}]));
        other["spec"]["artifacts"][0]["name"] = "b".into();
        [children.map(|child| applied_by(group, "parent", child)).to_vec(), vec![grandchild, other, source.clone()]]
            .concat()
    };
    let from = |kind: &str| json!([{"kind": kind, "name": "values"}]);
    let parent = |kind: &str, spec: Value| vec![flux_object(kind, "parent", spec)];
    let reader = parent("Kustomization", json!({"postBuild": {"substituteFrom": from("ConfigMap")}}));
    let values =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "values", "namespace": "default"}});
    let decrypted = vec![
        applied_by("kustomize", "settings", with(values.clone(), json!({"data": {"password": VALUE}}))),
        flux_object("Kustomization", "settings", json!({"decryption": {"provider": "sops"}})),
    ];
    for (group, parent) in [
        ("kustomize", [reader.clone(), decrypted].concat()),
        ("kustomize", reader.clone()),
        ("kustomize", parent("Kustomization", json!({"postBuild": {"substituteFrom": from("Secret")}}))),
        ("kustomize", parent("Kustomization", json!({"decryption": {"provider": "sops"}}))),
        ("helm", parent("HelmRelease", json!({"valuesFrom": from("Secret")}))),
        ("kustomize", Vec::new()),
    ] {
        let ran = import(&[filled(group), parent].concat());
        assert!(!ran.out.contains(VALUE) && !ran.err.contains(VALUE), "{}{}", ran.out, ran.err);
        assert_eq!(ran.out.matches("\nkind: Bundle").count(), 2);
        assert_eq!(ran.fails(1).matches("is left out").count(), 4);
    }

    let ran = import(&[reader[0].clone(), values, applied_by("kustomize", "parent", source)]);
    assert_contains(&ran.err, "GitRepository default/r is printed with its variables filled in");
    assert_contains(ran.ok(), "kind: Bundle");
}

#[test]
fn a_manifest_from_git_keeps_its_variables() {
    let spec = json!({"url": "${url}", "interval": "${interval}", "ref": {"branch": "${branch}"}});
    let imported = import(&[flux_object("GitRepository", "r", spec)]).ok();
    let filled = [("${url}", "https://git.example.com/r"), ("${interval}", "5m"), ("${branch}", "main")].iter().fold(
        imported.split("\n---\n").next().unwrap().to_owned(),
        |text, (name, value)| {
            assert_contains(&text, name);
            text.replace(name, value)
        },
    );
    assert_eq!(run_with_input(sheaf().args(["validate", "-f", "-"]), filled).code, Some(0));
}

#[test]
fn a_sourceignore_that_flux_misreads_is_refused_by_name() {
    let git = GitServer::start();
    let repo = git.repo("r", &[("a.md", ""), (".sourceignore", "\u{feff}*.md\n")]);
    let imported =
        import(&[flux_object("GitRepository", "r", json!({"url": repo.url, "ref": {"branch": "main"}}))]).ok();
    let refusal = run_with_input(sheaf().args(["build", "-f", "-"]), imported).fails(1);
    assert_contains(refusal, "\".sourceignore\" has a byte order mark");
}

#[test]
fn extract_takes_the_archives_that_flux_would_and_a_path_pattern_becomes_a_set() {
    let git = GitServer::start();
    let repo = git.repo("r", &[("dist/notes.txt", "")]);
    repo.write("dist/a.tgz", of_files(&[("x/a.yaml", "")]));
    repo.write("dist/deep/b.tar.gz", of_files(&[("b.yaml", "")]));
    let source = format!("r={}", repo.dir.display());
    for (from, expected) in
        [("dist/a.tgz", "in/x/a.yaml"), ("dist/*", "in/x/a.yaml"), ("dist/**", "in/b.yaml in/x/a.yaml")]
    {
        let copy = json!([{"from": format!("@r/{from}"), "to": "@artifact/in", "strategy": "Extract"}]);
        assert_eq!(built(&import(&[generator(copy)]).ok(), &["--source", &source]).join(" "), expected, "{from}");
    }

    let artifacts = json!([{"name": "{app}", "copy": [{"from": "@r/apps/{app}/**", "to": "@artifact/"}]}]);
    let searching =
        with(generator(json!([])), json!({"spec": {"pathPattern": "@r/apps/{app}", "artifacts": artifacts}}));
    let ran = import(&[flux_object("GitRepository", "r", json!({"url": repo.url})), searching]);
    assert_contains(&ran.err, "a directory with a capital letter gets no Bundle");
    let set = &yaml::documents(&ran.ok())[1]["spec"];
    let found = json!([set["directories"], set["bundle"]["name"], set["bundle"]["metadata"]]);
    assert_eq!(found, json!([["apps/{app}"], "r", {"name": "{app}", "labels": {"app": "{app}"}}]));
}
