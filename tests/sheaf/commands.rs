//! The client commands.

use std::fs;

use serde_json::{Value, json};

use crate::support::{git::*, process::*, server::*, *};

#[test]
fn a_file_with_a_bad_document_applies_nothing() {
    let server = Server::start(&[]);
    let good = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: good}\n---\n";
    let head = "apiVersion: sheaf.dev/v1\nkind: Bundle\nmetadata: {name: b}\nspec:\n";
    for (bad, expected) in [
        ("  intervall: 1m\n", "m.yaml:9:3: spec.intervall: unknown field; did you mean \"interval\"?"),
        (
            "  includes:\n  - name: i\n    git: {url: /srv/repo}\n",
            "m.yaml:11:11: spec.includes[0].git.url: is a local path",
        ),
    ] {
        fs::write(server.dir.path().join("m.yaml"), format!("{good}{head}{bad}")).unwrap();
        assert_contains(server.cli("apply -f m.yaml").fails(2), expected);
        assert_eq!(server.get("configmap", "good")["status"], 404);
    }
}

#[test]
fn a_bundle_goes_from_apply_to_delete() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "1")]);
    repo.git(&["tag", "1.10"]);
    repo.git(&["branch", "yes"]);
    let includes = json!([
        repo.include("tag", json!({"git": {"ref": {"tag": "1.10"}}})),
        repo.include("branch", json!({"toPath": "b", "git": {"ref": {"branch": "yes"}}}))
    ]);
    let mut manifest = bundle("shop", includes);
    manifest["metadata"]["namespace"] = Value::Null;
    fs::create_dir(server.dir.path().join("dir")).unwrap();
    fs::write(server.dir.path().join("dir/shop.json"), manifest.to_string()).unwrap();

    assert_eq!(server.cli("apply -n apps -f dir").ok(), "bundle/shop created\n");
    assert_contains(server.cli("wait -n apps bundle/shop").ok(), "bundle/shop is Ready");
    assert_contains(server.cli("get bundles -A").ok(), "apps        shop   True");
    assert_eq!(server.cli("get bundles").ok(), "");
    for format in ["yaml", "json"] {
        for selector in ["bundle/shop", "bundles"] {
            let saved = server.cli(&format!("get {selector} -n apps -o {format}")).ok();
            assert!(saved.contains("\"1.10\"") && saved.contains("\"yes\""), "{saved}");
            assert_eq!(
                run_with_input(server.client().args(["apply", "-f", "-"]), saved).ok(),
                "bundle/shop unchanged\n"
            );
        }
    }
    repo.git(&["checkout", "-q", "yes"]);
    repo.commit(&[("f", "2")]);
    let reconciled = server.cli("reconcile bundle shop -n apps").ok();
    let built = server.get("bundle", "apps/shop");
    assert_contains(reconciled, &revision(&built));
    assert_contains(server.cli("describe bundle/shop -n apps").ok(), &text(&built["status"]["artifact"]["url"]));
    server.cli("pull bundle/shop -n apps").ok();
    assert_eq!(untar(&fs::read(server.dir.path().join("shop.tar.gz")).unwrap())["b/f"], "2");

    repo.git(&["tag", "-d", "1.10"]);
    assert_contains(server.cli("reconcile bundle/shop -n apps").fails(1), "RefNotFound");
    assert_contains(server.cli("wait bundle/shop -n apps --timeout 500ms").fails(1), "timed out");
    assert_eq!(server.cli("delete -n apps -f dir").ok(), "bundle/shop deleted\n");
    assert_contains(server.cli("get bundle/shop -n apps").fails(1), "does not exist");
    assert_contains(server.cli("get bundel/shop").fails(2), "did you mean \"bundle\"?");
}

#[test]
fn a_secret_read_back_has_no_values_and_cannot_erase_them() {
    let server = Server::start(&[]);
    server.put(object("Secret", "s", json!({"stringData": {"password": "hunter2"}})));
    let saved = server.cli("get secret/s -o yaml").ok();
    assert!(saved.contains("password") && !saved.contains("hunter2") && !saved.contains("aHVudGVyMg"));
    assert_contains(run_with_input(server.client().args(["apply", "-f", "-"]), saved).fails(2), "without its values");
}

#[test]
fn events_show_commit_messages_as_text() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "1")]);
    repo.git(&["commit", "-q", "--amend", "-m", "red \u{1b}[31m alert"]);
    server.build(bundle("b", json!([repo.include("i", json!({}))])));
    let events =
        Daemon::start(server.client().args(["events", "bundle/b", "--after", "0"]), &server.dir.path().join("events"));
    eventually_eq(|| events.log().contains("alert"), true);
    assert_contains(events.log(), "bundle.revised     default/b");
    assert!(!events.log().contains('\u{1b}'));
}

#[test]
fn an_absent_server_is_named() {
    let url = format!("http://127.0.0.1:{}", free_port());
    assert_contains(run(sheaf().args(["get", "bundles", "--server", &url])).fails(1), &format!("cannot reach {url}"));
}

#[test]
fn the_quickstart_carries_a_change_in_an_included_repository_to_a_consumer() {
    let dir = tempfile::tempdir().unwrap();
    let mut command = isolated(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/quickstart/run"));
    command.env("SHEAF", env!("CARGO_BIN_EXE_sheaf")).env("TMPDIR", dir.path());
    command.env("API_PORT", free_port().to_string()).env("ARTIFACT_PORT", free_port().to_string());
    let mut quickstart = Daemon::start(&mut command, &dir.path().join("log"));
    eventually_eq(|| quickstart.log().contains("Ctrl-C") || quickstart.has_ended(), true);
    let log = quickstart.log();
    let urls: Vec<&str> = log.split_whitespace().filter(|word| word.contains("/artifacts/")).collect();
    let archives: Vec<_> = urls.iter().map(|url| untar(&http::get(url).body)).collect();
    quickstart.terminate();
    assert_eq!((log.matches("revision: bundle+").count(), archives.len()), (2, 2), "{log}");
    assert_ne!(archives[0], archives[1]);
    assert_contains(&log, "replicas: 5");
}

#[test]
fn pull_needs_only_the_api() {
    // Stands for an address inside a cluster.
    let nowhere = format!("http://127.0.0.1:{}", crate::support::process::free_port());
    let (git, server) = (GitServer::start(), Server::start(&["--artifact-url", &nowhere]));
    let repo = git.repo("r", &[("f", "1")]);
    let first = server.build(bundle("b", json!([repo.include("i", json!({}))])));
    repo.commit(&[("f", "2")]);
    server.reconcile("b");
    for (flags, content) in [(String::new(), "2"), (format!(" --revision {}", revision(&first)), "1")] {
        server.cli(&format!("pull bundle/b{flags}")).ok();
        assert_eq!(untar(&fs::read(server.dir.path().join("b.tar.gz")).unwrap())["f"], content);
    }
    assert_contains(server.cli("pull bundle/b --revision 0000000000").fails(1), "no retained revision");
}
