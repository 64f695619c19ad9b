//! Submodules, and the hosts that a repository may send the server to.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{git::*, server::*, *};

fn recursive(name: &str, repo: &Repo, git: Value) -> Value {
    bundle(name, json!([repo.include("app", json!({"git": with(json!({"recurseSubmodules": true}), git)}))]))
}

#[test]
fn nested_and_relative_submodules_come_through_the_same_mirrors() {
    let (git, mut server) = (GitServer::start(), Server::start(&[]));
    let [app, lib, deep] = ["app", "lib", "deep"].map(|name| git.repo(&format!("team/{name}"), &[("f", name)]));
    lib.mount("deep", &deep.url, &deep);
    app.link("alias", "vendor/lib/f");
    app.mount("vendor/lib", "../lib", &lib);
    server.build(bundle("lib", json!([lib.include("i", json!({"ignore": "deep"}))])));
    let built = server.build(recursive("b", &app, json!({})));
    assert_eq!(paths(&built), ["alias", "f", "vendor/lib/deep/f", "vendor/lib/f"]);
    assert_eq!(files(&built).into_values().collect::<Vec<_>>(), ["lib", "app", "deep", "lib"]);
    assert_eq!(git.behaviour().fetches, 3);

    lib.commit(&[("f", "newer")]);
    assert_eq!(revision(&server.reconcile("b")), revision(&built));
    app.mount("vendor/lib", "../lib", &lib);
    let cursor = server.cursor();
    assert_eq!(files(&server.reconcile("b"))["vendor/lib/f"], "newer");
    assert_eq!(headlines(&server.events_since(&cursor)), ["bundle.revised default/b"]);
    assert_eq!(files(&server.reconcile("lib"))["f"], "newer");
    server.restart();
    assert!(is_true(&server.reconcile("b"), "Ready"));
    assert_eq!(git.behaviour().fetches, 5);
}

#[test]
fn a_parents_credentials_never_reach_a_submodule_on_another_host() {
    let (home, away, server) = (GitServer::start(), GitServer::start(), Server::start(&[]));
    home.behaviour().accepted = vec!["Bearer token".into()];
    let (seen, root) = (Arc::new(Mutex::new(Vec::new())), away.root.path().to_owned());
    let record = seen.clone();
    let elsewhere = http::serve(move |request| {
        record.lock().unwrap().push(request.header("authorization").to_owned());
        if request.target.starts_with("/public") { backend(&root, &request) } else { http::response("401 No", "", b"") }
    });
    let app = home.repo("app", &[("f", "1")]);
    app.mount("sibling", "../sibling", &home.repo("sibling", &[("f", "2")]));
    app.mount("public", &format!("{elsewhere}/public"), &away.repo("public", &[("f", "3")]));
    server.put(object("Secret", "git", json!({"stringData": {"bearerToken": "token"}})));
    let built = server.build(recursive("b", &app, json!({"secretRef": {"name": "git"}})));
    assert_eq!(paths(&built), ["f", "public/f", "sibling/f"]);

    app.mount("vendor/private", &format!("{elsewhere}/private"), &away.repo("private", &[("f", "4")]));
    let failed = server.reconcile("b");
    let blamed = format!(
        "include \"app\": {}: submodule \"vendor/private\" at {elsewhere}/private: it needs credentials",
        app.url
    );
    assert_contains(ready_message(&failed), &blamed);
    assert!(is_true(&failed, "ArtifactOutdated") && revision(&failed) == revision(&built));
    let seen = seen.lock().unwrap();
    assert!(seen.len() >= 3 && seen.iter().all(String::is_empty), "{seen:?}");
}

#[test]
fn a_submodule_that_was_down_is_tried_again_and_a_local_one_is_refused() {
    let (home, away, server) = (GitServer::start(), GitServer::start(), Server::start(&["--allow-local"]));
    let (app, lib) = (home.repo("app", &[("f", "1")]), away.repo("lib", &[("f", "2")]));
    app.mount("lib", &lib.url, &lib);
    away.behaviour().is_down = true;
    server.put(recursive("b", &app, json!({})));
    server.reason("bundle", "b", "FetchFailed");
    away.behaviour().is_down = false;
    server.reason("bundle", "b", "Succeeded");

    app.mount("lib", lib.dir.to_str().unwrap(), &lib);
    assert_contains(ready_message(&server.reconcile("b")), "submodule \"lib\": its url in .gitmodules is a local path");
}

#[test]
fn a_slow_submodule_holds_up_only_the_bundles_that_need_it() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let (root, hold) = (git.root.path().to_owned(), Arc::new(Mutex::new(())));
    let gate = hold.clone();
    let slow = http::serve(move |request| {
        drop(gate.lock());
        backend(&root, &request)
    });
    let app = git.repo("app", &[("f", "1")]);
    server.build(recursive("with", &app, json!({"timeout": "1h"})));
    server.build(bundle("without", json!([app.include("app", json!({"git": {"recurseSubmodules": false}}))])));
    let held = hold.lock().unwrap();
    app.mount("lib", &format!("{slow}/lib"), &git.repo("lib", &[("f", "lib")]));
    for content in ["2", "3"] {
        app.commit(&[("f", content)]);
        assert_eq!(files(&server.reconcile("without"))["f"], content);
        assert!(is_true(&server.reason("bundle", "with", "Progressing"), "ArtifactOutdated"));
    }
    drop(held);
    assert_eq!(files(&server.reason("bundle", "with", "Succeeded")).into_values().collect::<Vec<_>>(), ["3", "lib"]);
}

#[test]
fn a_commit_whose_submodule_arrives_late_is_published_though_a_newer_one_is_slow_too() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let gates = [(); 2].map(|()| Arc::new(Mutex::new(())));
    let app = git.repo("app", &[("f", "1")]);
    server.build(recursive("with", &app, json!({"timeout": "1h"})));
    server.build(bundle("without", json!([app.include("app", json!({"git": {"recurseSubmodules": false}}))])));
    let [first, second] = gates.each_ref().map(|gate| gate.lock().unwrap());
    for (name, gate) in ["one", "two"].into_iter().zip(gates.clone()) {
        let root = git.root.path().to_owned();
        let slow = http::serve(move |request| {
            drop(gate.lock());
            backend(&root, &request)
        });
        app.mount(name, &format!("{slow}/{name}"), &git.repo(name, &[("f", name)]));
        server.reconcile("without");
    }
    drop(first);
    let passed = server.until("bundle", "with", |it| paths(it) == ["f", "one/f"]);
    assert!(is_true(&passed, "Ready") && is_true(&passed, "ArtifactOutdated"));
    drop(second);
    let newest = server.until("bundle", "with", |it| paths(it) == ["f", "one/f", "two/f"]);
    assert!(is_true(&newest, "Ready") && !is_true(&newest, "ArtifactOutdated"));
}

#[test]
fn allow_git_host_covers_includes_redirects_submodules_lfs_and_proxies() {
    let contacts = Arc::new(Mutex::new(0));
    let count = contacts.clone();
    let barred = http::serve_connections(move |_| *count.lock().unwrap() += 1);
    let (git, target) = (GitServer::start(), barred.clone());
    let root = git.root.path().to_owned();
    let allowed = http::serve(move |request| {
        if request.target.starts_with("/moved") {
            return http::response("302 Found", &format!("Location: {target}{}\r\n", request.target), b"");
        }
        if request.target.ends_with("/objects/batch") {
            let object = json!({"oid": digest(b"x")[7..], "actions": {"download": {"href": format!("{target}/x")}}});
            return http::response("200 OK", "", json!({"objects": [object]}).to_string().as_bytes());
        }
        backend(&root, &request)
    });
    let server = Server::start(&["--allow-git-host", allowed.trim_start_matches("http://")]);
    let app = git.repo("app", &[("large", &lfs_pointer("x"))]);
    app.mount("lib", &format!("{barred}/lib"), &git.repo("lib", &[("f", "1")]));
    server.put(object("Secret", "proxy", json!({"stringData": {"address": barred}})));
    let at = |name: &str, git| {
        let plain = json!({"url": format!("{allowed}/app"), "recurseSubmodules": false, "lfs": false});
        bundle(name, json!([{"name": "i", "git": with(plain, git)}]))
    };
    server.build(at("plain", json!({})));
    for (name, git) in [
        ("direct", json!({"url": format!("{barred}/app")})),
        ("ssh", json!({"url": format!("{}/app", barred.replace("http", "ssh"))})),
        ("redirect", json!({"url": format!("{allowed}/moved")})),
        ("submodule", json!({"recurseSubmodules": true})),
        ("lfs", json!({"lfs": null})),
        ("proxy", json!({"proxySecretRef": {"name": "proxy"}})),
    ] {
        server.put(at(name, git));
        assert_contains(ready_message(&server.reason("bundle", name, "HostNotAllowed")), "--allow-git-host");
    }
    assert_eq!(*contacts.lock().unwrap(), 0);
}

#[test]
fn a_selected_submodule_is_an_error_until_the_include_says_what_to_do_with_it() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let app = git.repo("app", &[("f", "1"), ("vendor/note", "")]);
    let before = server.build(bundle("b", json!([app.include("app", json!({}))])));
    app.mount("vendor/lib", "../lib", &git.repo("lib", &[("deploy/a.yaml", "")]));
    let failed = server.reconcile("b");
    assert!(is_true(&failed, "ArtifactOutdated") && revision(&failed) == revision(&before), "{failed:#}");

    let built = |fields: &Value| {
        server.put(bundle("b", json!([app.include("app", fields.clone())])));
        server.reconcile("b")
    };
    for fields in [
        json!({}),
        json!({"fromPath": "vendor/lib", "optional": true}),
        json!({"fromPath": "vendor/lib/deploy", "optional": true}),
        json!({"select": ["f", "*.yaml"], "optional": true}),
        json!({"ignore": "/vendor/\n!/vendor/lib/deploy"}),
    ] {
        let message = ready_message(&built(&fields));
        for part in ["\"vendor/lib\" is a submodule", "recurseSubmodules: true", "recurseSubmodules: false"] {
            assert!(message.contains(part), "{fields}: {message}");
        }
    }
    for (fields, expected) in [
        (json!({"git": {"recurseSubmodules": false}}), &["f", "vendor/note"][..]),
        (json!({"git": {"recurseSubmodules": true}}), &["f", "vendor/lib/deploy/a.yaml", "vendor/note"]),
        (json!({"ignore": "lib/"}), &["f", "vendor/note"]),
        (json!({"select": ["/f"]}), &["f"]),
        (json!({"fromPath": "vendor/note"}), &["note"]),
    ] {
        let bundle = built(&fields);
        assert!(is_true(&bundle, "Ready"), "{fields}: {}", ready_message(&bundle));
        assert_eq!(paths(&bundle), expected, "{fields}");
    }
}

#[test]
fn gitmodules_is_read_as_git_reads_it_and_no_submodule_goes_missing() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let app = git.repo("app", &[("f", "1")]);
    app.mount("lib", "../lib", &git.repo("lib", &[("f", "2")]));
    server.put(recursive("b", &app, json!({})));
    let built = |settings: &[u8]| {
        app.write(".gitmodules", settings);
        app.commit(&[]);
        server.reconcile("b")
    };
    for settings in [
        &b"[submodule \"lib\"] path = lib\nurl = ../lib\n"[..],
        b"\xef\xbb\xbf[Submodule.lib] # [old]\r\n\tPATH=\"lib\" \r\n\turl = ../l\\\r\nib ; caf\xe9\r\n",
    ] {
        let bundle = built(settings);
        assert_eq!(app.git(&["config", "-f", ".gitmodules", "submodule.lib.url"]), "../lib");
        assert!(is_true(&bundle, "Ready"), "{}", ready_message(&bundle));
        assert_eq!(paths(&bundle), ["f", "lib/f"]);
    }
    assert_contains(ready_message(&built(b"# none\n")), "\"lib\" is a submodule that .gitmodules does not list");
    assert_contains(ready_message(&built(b"[submodule \"lib\"\npath = lib\n")), ".gitmodules cannot be read");
    assert_eq!(paths(&built(b"[submodule \"lib\"]\npath = lib\nurl = ../lib\nupdate = none\n")), ["f"]);
}
