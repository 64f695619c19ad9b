//! Tokens: what their holders see, how they change, and how clients send them.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};
use sheaf::{
    client::Client,
    model::{Bundle, Key},
};

use crate::support::{git::*, process::*, server::*, *};

fn map(name: &str) -> Value {
    object("ConfigMap", name, json!({}))
}

fn placed(name: &str, agent: &str, spec: Value) -> Value {
    consumer(name, "b", with(json!({"agent": agent, "target": {"directory": {"path": name}}}), spec))
}

fn status_as(server: &Server, name: &str) -> u16 {
    server.send_as(Some(&token(name)), "GET", "/v1/consumers", "").status
}

fn follow_as(server: &Server, name: &str) -> impl Iterator<Item = Value> + use<> {
    events_of(server.open_as(Some(&token(name)), "GET", "/v1/events", ""))
}

fn listed_as(server: &Server, name: &str, plural: &str) -> Vec<String> {
    let list = server.send_as(Some(&token(name)), "GET", &format!("/v1/{plural}"), "").json();
    list["items"].as_array().unwrap().iter().map(|item| text(&item["metadata"]["name"])).collect()
}

#[test]
fn lists_and_streams_of_all_namespaces_show_only_the_callers() {
    let server = Server::with_tokens(&[grant("team", "reader", "apps")], |_| {});
    let mut events = follow_as(&server, "team");
    server.put(map("other/hidden"));
    server.put(map("apps/shown"));
    assert_eq!(events.next().unwrap()["subject"], "apps/shown");
    assert_eq!(listed_as(&server, "team", "configmaps"), ["shown"]);
    let mut replayed = events_of(server.open_as(Some(&token("team")), "GET", "/v1/events?after=0", ""));
    assert_eq!(replayed.next().unwrap()["subject"], "apps/shown");
}

#[test]
fn one_foreign_object_stops_a_whole_apply() {
    let server = Server::with_tokens(&[grant("team", "admin", "apps")], |_| {});
    for query in ["", "?dryRun=true"] {
        let body = format!("{}\n---\n{}", map("apps/a"), map("other/b"));
        let answer = server.send_as(Some(&token("team")), "POST", &format!("/v1/apply{query}"), &body);
        assert_eq!(answer.status, 403);
        assert_contains(text(&answer.json()["detail"]), r#""team" may not write ConfigMaps in the namespace "other""#);
    }
    let smuggled =
        server.send_as(Some(&token("team")), "PUT", &route("configmap", "apps/b"), &map("other/b").to_string());
    assert_eq!(smuggled.status, 422);
    assert!(listed_as(&server, "root", "configmaps").is_empty());
}

#[test]
fn an_agent_gets_the_values_of_its_own_consumers_only() {
    let server = Server::with_tokens(&[grant("edge", "agent:edge", "default")], |_| {});
    let mut events = follow_as(&server, "edge");
    for (name, agent) in [("theirs", "core"), ("mine", "edge")] {
        server.put(object("Secret", name, json!({"stringData": {"password": format!("of {agent}")}})));
        server.put(consumer(name, "b", json!({"agent": agent, "valuesFrom": [{"kind": "Secret", "name": name}], "target": {"command": {"name": "c"}}})));
    }
    let claim = |name: &str, agent: &str| {
        let body = json!({"agent": agent, "holder": "h", "leaseDuration": "1m"}).to_string();
        server.send_as(Some(&token("edge")), "POST", &format!("{}/claim", route("consumer", name)), &body)
    };
    let claimed = claim("mine", "edge").json();
    assert_eq!(claimed["values"], json!({"password": "of edge"}));
    assert_eq!((claim("theirs", "edge").status, claim("theirs", "core").status), (409, 403));
    assert_eq!(listed_as(&server, "edge", "consumers"), ["mine"]);
    assert_eq!(events.next().unwrap()["data"], json!({"generation": 1, "agent": "core"}));
    assert_eq!(events.next().unwrap()["subject"], "default/mine");

    let write = |body: Value| {
        server.send_as(Some(&token("edge")), "PUT", &format!("{}/status", route("consumer", "mine")), &body.to_string())
    };
    let ready = json!({"type": "Ready", "status": "False", "reason": "ApplyFailed", "message": "output", "observedGeneration": 1, "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let status = json!({"observedGeneration": 1, "conditions": [ready]});
    assert_eq!(write(json!({"lease": claimed["lease"], "status": status, "then": "Renew"})).status, 204);
    assert_eq!(events.next().unwrap()["data"]["message"], "output");

    // Handed over, it is heard of once more, and its lease is no use.
    server.patch("consumer", "mine", json!({"agent": "core"}));
    assert_eq!(events.next().unwrap()["data"], json!({"generation": 2, "agent": "core"}));
    assert_eq!(write(json!({"lease": claimed["lease"], "then": "Renew"})).status, 403);
}

#[test]
fn the_token_file_is_reloaded_and_a_broken_edit_changes_nothing() {
    let [old, kept, new] = ["old", "kept", "new"].map(|name| grant(name, "reader", "*"));
    let server = Server::with_tokens(&[old, kept.clone(), grant("moved", "reader", "*")], |_| {});
    let [mut revoked, mut narrowed, mut untouched] = ["old", "moved", "kept"].map(|name| follow_as(&server, name));
    let is_broken = || server.metric(r#"reload_failed{flag="--token-file"}"#);

    fs::write(server.dir.path().join(TOKEN_FILE), format!("tokens: [{{{}}}]", token("new"))).unwrap();
    eventually_eq(is_broken, 1.0);
    assert_eq!((status_as(&server, "old"), status_as(&server, "new")), (200, 401));

    server.set_tokens(&[new, kept, grant("moved", "reader", "apps")]);
    eventually_eq(is_broken, 0.0);
    assert_eq!((status_as(&server, "old"), status_as(&server, "new")), (401, 200));
    // They end without an event to wake them.
    eventually_eq(|| server.metric("event_subscribers"), 1.0);
    server.put(map("a"));
    assert_eq!((revoked.next(), narrowed.next()), (None, None));
    assert_eq!(untouched.next().unwrap()["subject"], "default/a");

    let log = server.process.log();
    assert_contains(&log, "cannot reload --token-file");
    assert!(!log.contains(&token("")), "{log}");
}

#[test]
fn a_server_does_not_start_exposed_without_tokens_or_with_a_broken_file() {
    let dir = tempfile::tempdir().unwrap();
    let serve = |args: &[&str]| run(sheaf().current_dir(&dir).arg("serve").args(args));
    for address in ["0.0.0.0:0", "[::]:0"] {
        assert_contains(serve(&["--listen", address]).fails(2), "add --token-file");
    }
    assert_contains(serve(&["--token-file", "tokens"]).fails(1), "cannot use --token-file: tokens: No such file");
    fs::write(dir.path().join("tokens"), "").unwrap();
    assert_contains(serve(&["--token-file", "tokens"]).fails(1), "a list of entries");
}

#[test]
fn a_server_without_tokens_refuses_foreign_hosts_and_origins() {
    let ask = |server: &Server, headers: &str| {
        let bearer = format!("Authorization: Bearer {}", token("root"));
        let request = format!("GET /v1/bundles HTTP/1.1\r\nConnection: close\r\n{bearer}\r\n{headers}\r\n\r\n");
        http::exchange(http::connect(&server.url), &request)
    };
    let (open, guarded) = (Server::start(&[]), Server::with_tokens(&[], |_| {}));
    for (headers, expected) in [
        ("Host: localhost:1234", "200 OK"),
        ("Host: localhost:1234\r\nOrigin: http://localhost:1234", "200 OK"),
        ("Host: sheaf.test", "the Host header"),
        ("Host: localhost:1234\r\nOrigin: http://site.test", "the Origin header"),
    ] {
        assert_contains(ask(&open, headers), expected);
        assert_contains(ask(&guarded, headers), "200 OK");
    }
}

#[test]
fn commands_and_agents_send_a_token_and_follow_its_file() {
    let git = GitServer::start();
    let server = Server::with_tokens(&[grant("first", "agent:edge", "default")], |_| {});
    let (repo, file) = (git.repo("r", &[("f", "1")]), server.dir.path().join("token"));
    server.build(bundle("b", json!([repo.include("i", json!({}))])));
    assert_contains(run(server.client().env_remove("SHEAF_TOKEN").args(["get", "bundles"])).fails(1), "SHEAF_TOKEN");
    assert_contains(server.cli("get bundles --token-file token").fails(2), "cannot use the token file");
    fs::write(&file, token("first") + "\n").unwrap();
    assert_contains(server.cli("get bundles --token-file token").fails(1), "may not list Bundles");

    let mut command = server.client();
    command.env("SHEAF_TOKEN_FILE", &file).args(["agent", "--name", "edge", "--target-root", "targets"]);
    let agent = Daemon::start(command.args(["--log-level", "trace"]), &server.dir.path().join("agent.log"));
    server.put(placed("c", "edge", json!({})));
    server.cli("wait consumer/c").ok();

    fs::write(&file, token("second")).unwrap();
    server.set_tokens(&[grant("second", "agent:edge", "default")]);
    eventually_eq(|| status_as(&server, "first"), 401);
    repo.commit(&[("f", "2")]);
    server.cli("reconcile bundle/b").ok();
    eventually_eq(|| fs::read_to_string(server.dir.path().join("targets/c/f")).unwrap_or_default(), "2");
    assert!(!agent.log().contains(&token("")));
}

#[tokio::test]
async fn downloads_share_a_connection_and_carry_no_token() {
    let (git, server) = (GitServer::start(), Server::with_tokens(&[], |_| {}));
    let built = server.build(bundle("b", json!([git.repo("r", &[("f", "1")]).include("i", json!({}))])));
    let client = Client::new(&server.url).unwrap().with_token(&token("root")).unwrap();
    let mut artifact = client.get::<Bundle>(&Key::new("default", "b")).await.unwrap().status.artifact.unwrap();

    let (archive, seen) =
        (http::get(&text(&built["status"]["artifact"]["url"])).body, Arc::new(Mutex::new(Vec::new())));
    let requests = seen.clone();
    artifact.url = http::serve(move |request| {
        // Each connection has a thread.
        requests.lock().unwrap().push((std::thread::current().id(), request.header("authorization").to_owned()));
        http::response("200 OK", "", &archive)
    });
    for _ in 0..2 {
        client.download(&artifact, Vec::new()).await.unwrap();
    }
    let seen = seen.lock().unwrap();
    assert_eq!((&seen[0], seen[0].1.as_str()), (&seen[1], ""));
}

#[test]
fn no_annotation_gives_a_secret_away() {
    let server = Server::start(&[]);
    let secret = object(
        "Secret",
        "s",
        json!({"metadata": {"annotations": {"original": "hunter2"}}, "stringData": {"k": "hunter2"}}),
    );
    let shown = [server.put(secret), server.get("secret", "s"), server.send("GET", "/v1/secrets", "").json()];
    assert!(!json!([shown, server.events_since("0")]).to_string().contains("hunter2"));
}

#[test]
fn a_path_is_free_once_its_consumer_has_moved_to_another_agent_and_its_owner_is_not_named_elsewhere() {
    let (git, server) = (GitServer::start(), Server::with_tokens(&[grant("edge", "agent:edge", "*")], |_| ()));
    let mut agent = server.client();
    agent.env("SHEAF_TOKEN", token("edge")).args(["agent", "--name", "edge", "-A"]);
    let _agent = process::Daemon::start(&mut agent, &server.dir.path().join("agent.log"));
    let includes = json!([git.repo("r", &[("f", "1")]).include("i", json!({}))]);
    server.build(with(bundle("b", includes), json!({"spec": {"shareWith": ["*"]}})));
    let place = |name, agent| {
        server.put(consumer(name, "default/b", json!({"agent": agent, "target": {"directory": {"path": "p"}}})))
    };
    place("hidden", "edge");
    server.reason("consumer", "hidden", "Succeeded");
    place("other/c", "edge");
    assert!(!ready_message(&server.reason("consumer", "other/c", "ApplyFailed")).contains("hidden"));
    place("hidden", "far");
    server.cli("reconcile consumer/c -n other").ok();
    server.reason("consumer", "other/c", "Succeeded");
}
