//! History, pins, and files that go missing.

use std::{fs, io::Read};

use serde_json::{Value, json};

use crate::support::{git::*, server::*, *};

fn file_of(server: &Server, bundle: &Value) -> std::path::PathBuf {
    server.data("artifacts").join(text(&bundle["status"]["artifact"]["path"]))
}

#[test]
fn the_last_ten_and_the_pinned_revision_are_kept() {
    let (git, server) = (GitServer::start(), Server::start(&["--retention-age", "200ms"]));
    let repo = git.repo("r", &[("f", "pinned")]);
    let pinned = server.build(bundle("b", json!([repo.include("i", json!({}))])));
    server.build(bundle("above", json!([{"name": "b", "bundle": {"name": "b"}}])));
    repo.commit(&[("f", "dropped")]);
    let dropped = server.reconcile("b");

    let cursor = server.cursor();
    server.patch("bundle", "b", json!({"pin": revision(&pinned)}));
    assert_eq!(revision(&server.revised("b", &dropped)), revision(&pinned));
    assert!(headlines(&server.events_since(&cursor)).contains(&"bundle.revised default/b".into()));
    for n in 0..10 {
        repo.commit(&[("f", &n.to_string())]);
        let held = server.reconcile("b");
        assert!(is_true(&held, "Ready") && !is_true(&held, "ArtifactOutdated") && revision(&held) == revision(&pinned));
    }
    assert_eq!(files(&server.get("bundle", "above"))["f"], "pinned");
    eventually_eq(|| file_of(&server, &dropped).exists(), false);
    let retained = server.revisions("b");
    assert_eq!((retained.len(), text(&retained[10]["revision"])), (11, revision(&pinned)));
    assert_eq!(untar(&http::get(&text(&retained[0]["url"])).body)["f"], "9");

    git.behaviour().is_down = true;
    let cut_off = server.reconcile("b");
    assert!(is_true(&cut_off, "Ready") && is_true(&cut_off, "FetchFailed"));
    git.behaviour().is_down = false;

    server.patch("bundle", "b", json!({"pin": revision(&dropped)}));
    let stalled = server.reason("bundle", "b", "PinNotFound");
    assert!(is_true(&stalled, "Stalled") && revision(&stalled) == revision(&pinned));
    server.patch("bundle", "b", json!({"pin": null}));
    assert_eq!(files(&server.reason("bundle", "b", "Succeeded"))["f"], "9");
    assert_eq!(files(&server.get("bundle", "above"))["f"], "9");
}

#[test]
fn a_revision_superseded_a_moment_ago_is_kept_beyond_the_count() {
    let (git, server) = (GitServer::start(), Server::start(&["--retention-count", "1"]));
    let repo = git.repo("r", &[("f", "1")]);
    let first = server.build(bundle("b", json!([repo.include("i", json!({}))])));
    repo.commit(&[("f", "2")]);
    server.reconcile("b");
    assert_eq!(files(&first)["f"], "1");
    let reverted = repo.commit(&[("f", "1")]);
    let again = server.reconcile("b");
    assert_eq!(again["status"]["artifact"]["url"], first["status"]["artifact"]["url"]);
    assert_eq!(
        (text(&again["status"]["includes"][0]["commit"]), server.revisions("b").len()),
        (format!("main@sha1:{reverted}"), 2)
    );
}

#[test]
fn a_suspended_bundle_keeps_serving_and_builds_nothing() {
    let (git, mut server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "1")]);
    server.build(bundle("b", json!([repo.include("i", json!({}))])));
    server.cli("suspend bundle/b").ok();
    repo.commit(&[("f", "2")]);
    server.restart();
    let above = server.build(bundle("above", json!([{"name": "b", "bundle": {"name": "b"}}])));
    assert_eq!((&*files(&above)["f"], &*files(&server.reconcile("b"))["f"]), ("1", "1"));
    server.cli("resume bundle/b").ok();
    assert_eq!(files(&server.revised("above", &above))["f"], "2");
}

#[test]
fn a_download_finishes_though_its_bundle_is_deleted_and_the_server_told_to_stop() {
    let (git, mut server) = (GitServer::start(), Server::start(&["--retention-age", "200ms"]));
    let repo = git.repo("r", &[]);
    repo.write("noise", noise(1, 24 << 20));
    repo.commit(&[]);
    let built = server.build(bundle("b", json!([repo.include("i", json!({}))])));
    let url = text(&built["status"]["artifact"]["url"]);
    let download = http::open("GET", &url, &[], b"").unwrap();
    let _subscriber = follow(&format!("{}/v1/events", server.url), &[]).unwrap();

    server.cli("delete bundle/b").ok();
    assert_eq!(http::get(&url).status, 404);
    eventually_eq(|| ["mirrors", "runs"].map(|name| fs::read_dir(server.data(name)).unwrap().count()), [0; 2]);
    // Only the piece that the download holds is left.
    eventually_eq(|| disk::files_below(&server.data("artifacts")).len(), 1);
    server.process.signal(rustix::process::Signal::TERM);
    eventually_eq(|| http::send("GET", &url, &[], b"").is_err(), true);
    let mut bytes = Vec::new();
    download.into_body().into_reader().read_to_end(&mut bytes).unwrap();
    assert_eq!(digest(&bytes), built["status"]["artifact"]["digest"]);
    assert!(server.process.wait().success());
}

#[test]
fn a_lost_or_damaged_file_is_rebuilt_or_else_the_artifact_is_cleared() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("dir/f", "1")]);
    let built = server.build(bundle("b", json!([repo.include("i", json!({"fromPath": "dir"}))])));
    let (file, url) = (file_of(&server, &built), text(&built["status"]["artifact"]["url"]));
    let good = fs::read(&file).unwrap();
    let comes_back = || {
        let served =
            eventually(|| Some(http::get(&url)).filter(|answer| answer.status == 200).ok_or("still missing".into()));
        assert_eq!(served.body, good);
    };
    fs::remove_file(&file).unwrap();
    comes_back();
    fs::write(&file, &good[1..]).unwrap();
    comes_back();
    server.cli("suspend bundle/b").ok();
    server.reason("bundle", "b", "Succeeded");
    fs::remove_file(&file).unwrap();
    comes_back();
    server.cli("resume bundle/b").ok();

    repo.remove("dir");
    server.reconcile("b");
    fs::remove_file(&file).unwrap();
    assert!(server.reconcile("b")["status"]["artifact"].is_null());
}
