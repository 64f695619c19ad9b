//! How paths and patterns may be written.

use serde_json::json;

use crate::{
    Database,
    support::{git::*, process::*, server::*, *},
};

#[test]
fn every_field_takes_the_same_spellings() {
    for (object, is_valid) in spellings::objects() {
        let ran = run_with_input(sheaf().args(["validate", "-f", "-"]), object.to_string());
        assert_eq!(ran.code, Some(if is_valid { 0 } else { 2 }), "{object}: {}", ran.err);
    }
}

#[test]
fn a_stored_spelling_that_is_now_refused_goes_on_working_until_it_is_written_again() {
    let (git, mut server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("plain/f", "1")]);
    server.build(bundle("b", json!([repo.include("i", json!({"fromPath": "plain", "toPath": "plain"}))])));
    server.put(consumer("c", "b", json!({"path": "plain", "target": {"command": {"name": "absent"}}})));
    assert!(server.process.terminate().success());
    Database.sql(&server, r#"UPDATE objects SET body = replace(body, '"plain"', '"a/../plain"')"#);
    server.restart();

    repo.commit(&[("plain/f", "2")]);
    let stored = server.reconcile("b");
    assert_eq!(files(&stored)["plain/f"], "2");
    assert_eq!(server.get("consumer", "c")["spec"]["path"], "a/../plain");
    let refusal = server.send("PUT", &route_of(&stored), &stored.to_string()).json();
    assert_contains(text(&refusal["detail"]), r#""a/../plain" has ".."; write "plain""#);
}

#[test]
fn selecting_the_root_takes_every_file() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("a", "1"), ("b/c", "2")]);
    for root in [".", "./", "/"] {
        let include = repo.include("i", json!({"select": [root], "optional": true, "toPath": "to"}));
        assert_eq!(paths(&server.build(bundle("b", json!([include])))), ["to/a", "to/b/c"], "{root}");
    }
}
