//! What a release has stored opens whole in every later one.
//!
//! Each directory in `tests/releases` was written by the release that starts its name, and is never changed.
//! To add this release's, run these tests with `WRITE_RELEASE=1`, here and in `tests/replicas`.

use std::{fs, path::Path, process::Command};

use serde_json::{Value, json};

use crate::{
    Database,
    support::{git::*, process::*, server::*, *},
};

const RELEASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/releases");
const SECRET: &str = "not-a-real-token";
/// The stored events must not expire while they are read.
const ARGS: [&str; 4] = ["--artifact-url", "http://sheaf.example.com", "--event-retention", "500000h"];

/// All that the API shows of what is stored.
fn shown(server: &Server) -> Value {
    let list = |plural: &str| server.send("GET", &format!("/v1/{plural}"), "").json()["items"].clone();
    let without_polls = |bundle: &Value| with(bundle.clone(), json!({"status": {"remotes": null}}));
    json!({
        "bundles": list("bundles").as_array().unwrap().iter().map(without_polls).collect::<Vec<_>>(),
        "consumers": list("consumers"),
        "configmaps": list("configmaps"),
        "secrets": list("secrets"),
        "revisions": server.revisions("shop"),
        "events": server.events_since("0"),
    })
}

/// A later release may add fields, and change none.
#[track_caller]
fn assert_holds(found: &Value, expected: &Value, path: &str) {
    match expected {
        Value::Object(fields) => {
            fields.iter().for_each(|(key, value)| assert_holds(&found[key], value, &format!("{path}.{key}")))
        }
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(at, item)| assert_holds(&found[at], item, &format!("{path}[{at}]")))
        }
        _ => assert_eq!(found, expected, "{path}"),
    }
}

fn write_release(to: &Path) {
    let (git, database) = (GitServer::start(), Database::start());
    let mut server = Server::start(&[database.args(), vec!["--agent", "--command", "true=true"]].concat());
    let repo = git.repo("shop", &[("app.yaml", "version: 1\n")]);
    server.put(object("Secret", "token", json!({"stringData": {"token": SECRET}})));
    server.put(object("ConfigMap", "cluster", json!({"data": {"region": "eu"}})));
    let oldest = revision(&server.build(bundle("shop", json!([repo.include("app", json!({}))]))));
    // So that one archive is stored whole, and one in pieces.
    repo.commit(&[("app.yaml", "version: 2\n"), ("padding", &"\n".repeat(2 << 20))]);
    let newest = revision(&server.reconcile("shop"));
    let values = json!([{"kind": "Secret", "name": "token"}, {"kind": "ConfigMap", "name": "cluster"}]);
    server.put(consumer("shop", "shop", json!({"valuesFrom": values, "target": {"command": {"name": "true"}}})));
    server.until("consumer", "shop", |consumer| consumer["status"]["lastAppliedRevision"] == newest);
    server.patch("bundle", "shop", json!({"pin": oldest}));
    server.until("consumer", "shop", |consumer| consumer["status"]["lastAppliedRevision"] == oldest);
    // An agent would record its host and its paths.
    server.put(consumer(
        "stopped",
        "shop",
        json!({"suspend": true, "agent": "absent", "target": {"directory": {"path": "stopped"}}}),
    ));
    // Suspended, it is never fetched from.
    let includes = json!([{"name": "app", "git": {"url": "https://git.example.com/shop.git"}}]);
    server.patch("bundle", "shop", json!({"suspend": true, "includes": includes}));
    server.reason("bundle", "shop", "Succeeded");
    assert!(server.process.terminate().success());

    fs::create_dir_all(to).unwrap();
    run(isolated("cp").current_dir(server.data("")).args(["-r", "secret.key", "artifacts"]).arg(to)).ok();
    fs::write(to.join("database"), database.backup(&server)).unwrap();
    // The first start moves the artifacts' URLs to a fixed address.
    let (database, mut last) = open(to);
    last.reconcile("shop");
    fs::write(to.join("shown.json"), format!("{:#}\n", shown(&last))).unwrap();
    assert!(last.process.terminate().success());
    fs::write(to.join("database"), database.backup(&last)).unwrap();
}

fn open(release: &Path) -> (Database, Server) {
    open_with(release, |_| {})
}

fn open_with(release: &Path, configure: impl FnOnce(&mut Command)) -> (Database, Server) {
    let database = Database::start();
    let server = Server::start_with(|command| {
        let data = command.get_current_dir().unwrap().join("data");
        run(isolated("cp").arg("-r").arg(release).arg(&data)).ok();
        database.restore(&data, &fs::read(release.join("database")).unwrap());
        configure(command.args(ARGS).args(database.args()));
    });
    (database, server)
}

fn check(release: &Path) {
    let (_database, server) = open(release);
    let expected: Value = serde_json::from_slice(&fs::read(release.join("shown.json")).unwrap()).unwrap();
    server.reconcile("shop");
    assert_holds(&shown(&server), &expected, &release.display().to_string());
    assert_eq!(expected["revisions"].as_array().unwrap().len(), 2);
    for record in expected["revisions"].as_array().unwrap() {
        let url = text(&record["url"]).replace(ARGS[1], &server.artifact_url);
        assert_eq!(digest(&http::get(&url).body), record["digest"]);
    }
    let request = json!({"agent": "default", "holder": "test", "leaseDuration": "1s"}).to_string();
    let claim = || server.send("POST", &format!("{}/claim", route("consumer", "shop")), &request).json();
    // A stamp that came out differently would run every Consumer again after an upgrade.
    let stamp = &expected["consumers"][0]["status"]["stamp"];
    assert_holds(&claim(), &json!({"values": {"token": SECRET, "region": "eu"}, "stamp": stamp}), "claim");
}

#[test]
fn the_data_of_every_release_and_of_this_build_opens_whole() {
    let (fresh, own) =
        (tempfile::tempdir().unwrap(), Path::new(RELEASES).join(env!("CARGO_PKG_VERSION")).join(Database::NAME));
    let fresh = if std::env::var_os("WRITE_RELEASE").is_some() && !own.exists() { &own } else { fresh.path() };
    write_release(fresh);
    check(fresh);
    let releases: Vec<_> =
        fs::read_dir(RELEASES).unwrap().map(|entry| entry.unwrap().path().join(Database::NAME)).collect();
    assert!(!releases.is_empty());
    releases.iter().for_each(|release| check(release));
}

/// Opens a directory of `tests/releases` with `serve -f shop.json`, a manifest without holds.
fn open_with_manifests(release: &str) -> (Database, Server) {
    let shop = bundle("shop", json!([{"name": "app", "git": {"url": "https://git.example.com/shop.git"}}]));
    let stopped = consumer("stopped", "shop", json!({"target": {"directory": {"path": "stopped"}}}));
    open_with(&Path::new(RELEASES).join(release).join(Database::NAME), |command| {
        fs::write(command.get_current_dir().unwrap().join("shop.json"), format!("{shop}\n---\n{stopped}")).unwrap();
        command.args(["-f", "shop.json"]);
    })
}

/// That release did not record who had set a hold.
#[test]
fn the_holds_of_0_1_0_outlive_manifests_until_they_are_lifted() {
    let (_database, mut server) = open_with_manifests("0.1.0-pinned");
    let said = server.cli("apply -f shop.json").ok();
    assert_contains(&said, "bundle/shop unchanged; held: pinned to");
    assert_contains(&said, "consumer/stopped unchanged; held: suspended");
    server.restart();
    let (shop, oldest) = (server.reconcile("shop"), text(&server.revisions("shop")[1]["revision"]));
    assert_eq!((revision(&shop), text(&shop["spec"]["pin"])), (oldest.clone(), oldest));
    assert_eq!([&shop, &server.get("consumer", "stopped")].map(|held| held["spec"]["suspend"] == true), [true; 2]);
    for command in ["rollback --undo bundle/shop", "resume consumer/stopped"] {
        server.cli(command).ok();
    }
    let said = server.cli("apply -f shop.json").ok();
    assert_contains(&said, "bundle/shop unchanged; held: suspended");
    assert_contains(&said, "consumer/stopped unchanged\n");
}

/// That release did not record what it had served.
#[test]
fn the_revisions_of_0_1_0_can_be_rolled_back_to() {
    let (_database, mut server) = open_with_manifests("0.1.0");
    let history = server.cli("history bundle/shop").ok();
    assert_eq!(["served", "assumed"].map(|state| history.matches(state).count()), [1, 1], "{history}");
    server.cli("rollback bundle/shop").ok();
    server.restart();
    assert_eq!(revision(&server.reconcile("shop")), server.revisions("shop")[1]["revision"]);
}
