//! An include's `unpack`.

use serde_json::json;
use tar::EntryType;

use crate::support::{archives::*, git::*, server::*, *};

#[test]
fn the_contents_of_all_archives_go_to_one_place_and_can_be_narrowed() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("dist/README.md", "")]);
    repo.write("dist/a.tgz", of_files(&[("./app/kustomization.yaml", "resources: [../b.yaml]"), ("logo.png", "")]));
    repo.write("dist/more/b.tar.gz", of_files(&[("b.yaml", "1")]));
    repo.commit(&[]);
    let all =
        repo.include("i", json!({"fromPath": "dist", "select": ["*.tgz", "*.tar.gz"], "unpack": true, "toPath": "in"}));
    assert_eq!(
        paths(&server.build(bundle("all", json!([all])))),
        ["in/app/kustomization.yaml", "in/b.yaml", "in/logo.png"]
    );
    let one = repo.include("i", json!({"fromPath": "dist/more/b.tar.gz", "unpack": true, "toPath": "x.yaml"}));
    assert_eq!(paths(&server.build(bundle("one", json!([one])))), ["x.yaml/b.yaml"]);
    let narrowed = bundle("narrowed", json!([with(all.clone(), json!({"kustomize": ["app"]}))]));
    assert_eq!(paths(&server.build(narrowed)), ["in/app/kustomization.yaml", "in/b.yaml"]);
    // Flux's default list is for what the archives hold, and not for them.
    let like_flux = with(bundle("like", json!([all])), json!({"spec": {"likeFlux": {"kind": "ArtifactGenerator"}}}));
    assert_eq!(paths(&server.build(like_flux)), ["in/app/kustomization.yaml", "in/b.yaml"]);

    repo.write("dist/more/b.tar.gz", of_files(&[("b.yaml", "2")]));
    repo.commit(&[]);
    assert_eq!(files(&server.reconcile("all"))["in/b.yaml"], "2");
}

#[test]
fn a_bad_archive_fails_its_bundle_by_name_and_the_last_artifact_stays() {
    let (git, server) = (GitServer::start(), Server::start(&["--max-bundle-size", "1MiB", "--max-files", "4"]));
    let repo = git.repo("r", &[]);
    let half = "x".repeat(600 << 10);
    repo.write("a.tgz", of_files(&[("a", &half)]));
    repo.commit(&[]);
    server.build(bundle("b", json!([repo.include("i", json!({"unpack": true}))])));
    let whole = of_files(&[("b", &hex::encode(noise(1, 4096)))]);
    for (name, bytes, reason, part) in [
        ("b.tgz", archive(&[("l", EntryType::Symlink, "")]), "BuildFailed", "\"l\" in the archive is a link"),
        ("b.tgz", archive(&[("l", EntryType::Link, "")]), "BuildFailed", "\"l\" in the archive is a link"),
        ("b.tgz", of_files(&[("../up", "")]), "BuildFailed", "\"../up\""),
        ("b.tgz", of_files(&[("a", "other")]), "BuildFailed", "differ in \"a\""),
        ("b.tgz", of_files(&[("b", &half)]), "LimitExceeded", "--max-bundle-size"),
        ("b.tgz", of_files(&[("1", ""), ("2", ""), ("3", ""), ("4", "")]), "LimitExceeded", "--max-files"),
        ("b.tgz", whole[..whole.len() / 2].to_vec(), "BuildFailed", "not a whole tar.gz"),
        ("b.tgz", b"text".to_vec(), "BuildFailed", "not a whole tar.gz"),
        ("b.zip", whole.clone(), "BuildFailed", "select only archives"),
    ] {
        repo.write(name, bytes);
        repo.commit(&[]);
        let failed = server.reconcile("b");
        [part, name].iter().for_each(|part| assert_contains(ready_message(&failed), part));
        assert_eq!((text(&condition(&failed, "Ready")["reason"]), paths(&failed)), (reason.into(), vec!["a".into()]));
        repo.remove(name);
    }
}
