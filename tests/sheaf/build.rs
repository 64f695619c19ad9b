//! `sheaf build` and `sheaf validate`, which need no server.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::support::{git::*, process::*, *};

fn list(items: &[Value]) -> String {
    items.iter().map(|item| format!("---\n{item}\n")).collect()
}

#[test]
fn the_revision_vectors_are_reproduced() {
    let git = GitServer::start();
    let cases: Vec<Value> = serde_json::from_str(include_str!("revision-vectors.json")).unwrap();
    for (number, case) in cases.iter().enumerate() {
        let (repo, expected) = (git.repo(&format!("r{number}"), &[]), case["includes"].as_array().unwrap());
        let mut includes = Vec::new();
        for (index, include) in expected.iter().enumerate() {
            for file in include["files"].as_array().unwrap() {
                let path = format!("i{index}/{}", text(&file["path"]));
                repo.write(&path, text(&file["text"]));
                fs::set_permissions(
                    repo.dir.join(path),
                    PermissionsExt::from_mode(u32::from_str_radix(&text(&file["mode"]), 8).unwrap()),
                )
                .unwrap();
            }
            let name = format!("i{index}");
            includes.push(
                repo.include(&name, json!({"fromPath": name, "onConflict": include["onConflict"], "optional": true})),
            );
        }
        repo.commit(&[]);
        let output =
            run_with_input(sheaf().args(["build", "-f", "-", "-o", "json"]), bundle("b", includes.into()).to_string())
                .ok();
        let built: Value = serde_json::from_str(&output).unwrap();
        assert_eq!(revision(&built), case["revision"], "{}", case["case"]);
        for (index, include) in expected.iter().enumerate() {
            assert_eq!(built["status"]["includes"][index]["checksum"], include["checksum"]);
        }
    }
}

#[test]
fn build_reads_paths_relative_to_the_manifest_explains_and_equals_the_server() {
    let git = GitServer::start();
    let repo = git.repo(
        "app",
        &[
            ("deploy/a.yaml", "1"),
            ("deploy/.sops.yaml", ""),
            ("deploy/notes.txt", ""),
            ("src/main.c", ""),
            ("patch/a.yaml", "2"),
        ],
    );
    let manifests = [
        bundle("base", json!([{"name": "files", "git": {"url": "../app"}, "fromPath": "patch"}])),
        bundle(
            "shop",
            json!([
                {"name": "app", "git": {"url": "../app"}, "fromPath": "deploy", "select": ["*.yaml"]},
                {"name": "patch", "bundle": {"name": "base"}, "onConflict": "Overwrite"},
            ]),
        ),
    ];
    let (manifest, out) = (git.root.path().join("manifests/shop.yaml"), git.root.path().join("out.tar.gz"));
    fs::create_dir(manifest.parent().unwrap()).unwrap();
    fs::write(&manifest, list(&manifests)).unwrap();
    repo.write("patch/a.yaml", "not committed");

    let output = run(sheaf().args(["build", "--explain", "-f"]).arg(&manifest).arg("--out").arg(&out)).ok();
    let words = output.split_whitespace().collect::<Vec<_>>().join(" ");
    for line in [
        "INCLUDE a.yaml patch",
        "src/ app outside fromPath deploy",
        "deploy/.sops.yaml app CI tools' files: .sops.yaml",
        "deploy/notes.txt app no pattern in select matches it",
        "a.yaml app overwritten by patch",
    ] {
        assert_contains(&words, line);
    }
    assert_eq!(untar(&fs::read(&out).unwrap())["a.yaml"], "2");
    let server = server::Server::start(&["--allow-local", "-f", manifest.to_str().unwrap()]);
    assert_eq!(
        server.reason("bundle", "shop", "Succeeded")["status"]["artifact"]["digest"],
        digest(&fs::read(&out).unwrap())
    );
}

#[test]
fn failed_work_exits_1_and_bad_input_exits_2() {
    let git = GitServer::start();
    let repo = git.repo("r", &[("config/f", "")]);
    let build = |args: &[&str], input: String| run_with_input(sheaf().args(["build", "-f", "-"]).args(args), input);
    let with_field = |fields| bundle("b", json!([repo.include("i", fields)]));
    assert_contains(build(&[], list(&[with_field(json!({"fromPath": "confg"}))])).fails(1), "\"confg\" does not exist");
    assert_contains(build(&[], list(&[with_field(json!({"formPath": "x"}))])).fails(2), "<stdin>:2:");
    assert_contains(build(&["c"], list(&[with_field(json!({}))])).fails(2), "no Bundle \"c\"");
    assert_contains(run(sheaf().args(["build", "-f", "missing.yaml"])).fails(2), "cannot read missing.yaml");
}

#[test]
fn validate_reports_each_cycle_once_with_its_path() {
    let includes = |name: &str, other: &str| bundle(name, json!([{"name": "i", "bundle": {"name": other}}]));
    let depends = |name: &str, other: &str| {
        consumer(name, "a", json!({"dependsOn": [{"name": other}], "target": {"command": {"name": "c"}}}))
    };
    let validate = |items: &[Value]| run_with_input(sheaf().args(["validate", "-f", "-"]), list(items));
    let errors = validate(&[includes("a", "b"), includes("b", "a"), depends("x", "x"), depends("y", "x")]).fails(2);
    assert_contains(&errors, "spec.includes: forms a cycle: default/a -> default/b -> default/a");
    assert_contains(&errors, "spec.dependsOn: forms a cycle: default/x -> default/x");
    assert_eq!(errors.lines().count(), 2);
    assert_eq!(validate(&[includes("a", "elsewhere"), depends("y", "x")]).ok(), "2 objects are valid\n");
}

#[test]
fn validate_notes_only_the_flux_objects_that_the_files_lack() {
    let edges = json!([{"kind": "HelmRelease", "name": "db"}, {"kind": "Kustomization", "name": "db"}]);
    let target = json!({"flux": {"kind": "Kustomization", "name": "shop"}});
    let items = [
        bundle("b", json!([{"name": "i", "flux": {"kind": "GitRepository", "name": "r"}}])),
        consumer("shop", "b", json!({"dependsOn": edges, "target": target})),
        crate::support::cluster::flux_object("Kustomization", "shop", json!({})),
        crate::support::cluster::flux_object("HelmRelease", "db", json!({})),
    ];
    let ran = run_with_input(sheaf().args(["validate", "-f", "-"]), list(&items));
    assert_eq!(
        ran.err,
        "note: Consumer default/shop refers to Kustomization default/db, which is not in these files\n"
    );
    assert_eq!(ran.ok(), "2 objects are valid\n");
}

#[test]
fn every_manifest_in_the_docs_and_examples_is_valid() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages =
        fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path()).chain([root.join("README.md")]);
    let mut checked = 0;
    for page in pages.filter(|path| path.extension().is_some_and(|end| end == "md")) {
        let markdown = fs::read_to_string(&page).unwrap();
        let blocks = markdown.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for document in
            blocks.flat_map(|block| block.split("\n---\n")).filter(|text| text.contains("apiVersion: sheaf.dev/v1"))
        {
            let ran = run_with_input(sheaf().args(["validate", "-f", "-"]), document);
            assert_eq!(ran.code, Some(0), "{}: {}", page.display(), ran.err);
            checked += 1;
        }
    }
    assert!(checked >= 3);
    run(sheaf().args(["validate", "-f"]).arg(root.join("examples/quickstart/manifests.yaml"))).ok();
}
