//! The HTTP contract, and the Rust client.

use std::{
    fs,
    io::{BufRead, BufReader, Read, Write},
};

use serde_json::json;
use sheaf::{
    client::{Client, Update},
    model::{Bundle, ConfigMap, Key},
};

use crate::support::{git::*, server::*, *};

fn map(name: &str, value: &str) -> serde_json::Value {
    object("ConfigMap", name, json!({"data": {"k": value}}))
}

#[test]
fn each_stored_change_has_one_event_and_an_unchanged_state_has_none() {
    let server = Server::start(&[]);
    let cursor = server.cursor();
    let yaml = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {k: 1.10}\n";
    let put = |body: &str| server.send("PUT", &route("configmap", "a"), body);
    assert_eq!((put(yaml).status, put(yaml).status), (201, 200));
    assert_eq!(server.get("configmap", "a")["data"]["k"], "1.10");
    assert_eq!(put(&server.get("configmap", "a").to_string()).header("sheaf-result"), "unchanged");
    assert_eq!(server.put(map("a", "2"))["metadata"]["generation"], 2);
    server.put(map("other/a", "1"));
    assert_eq!(server.send("DELETE", &route("configmap", "a"), "").status, 200);

    let events = server.events_since(&cursor);
    assert_eq!(
        headlines(&events),
        [
            "configmap.created default/a",
            "configmap.updated default/a",
            "configmap.created other/a",
            "configmap.deleted default/a"
        ]
    );
    assert_eq!(events[0]["specversion"], "1.0");
    let first =
        |query: &str| follow(&format!("{}/v1/events?after={cursor}&{query}", server.url), &[]).unwrap().next().unwrap();
    assert_eq!(first("namespace=other"), events[2]);
    assert_eq!(first("name=a&type=dev.sheaf.configmap.deleted"), events[3]);
}

#[test]
fn errors_are_problems_that_name_the_cause() {
    let server = Server::start(&["--max-object-size", "1KiB"]);
    let object = route("configmap", "a");
    for (method, route, body, status, detail) in [
        ("GET", &*object, String::new(), 404, "ConfigMap default/a does not exist"),
        ("GET", "/v1/things", String::new(), 404, "no such route"),
        ("GET", "/v1/namespaces/default/bundles/..%2Fx", String::new(), 400, "not a valid name"),
        ("GET", "/v1/events?afterr=1", String::new(), 400, "afterr"),
        ("POST", &object, String::new(), 405, "method"),
        ("PUT", &object, map("b", "").to_string(), 422, "metadata.name: must be"),
        ("PUT", &object, "a: [".into(), 422, "not valid YAML"),
        ("PUT", &object, map("a", &"x".repeat(2000)).to_string(), 413, "--max-object-size"),
        ("PUT", &format!("{object}?ifGeneration=3"), map("a", "").to_string(), 412, "generation 0"),
    ] {
        let answer = server.send(method, route, &body);
        assert_eq!((answer.status, answer.header("content-type")), (status, "application/problem+json"), "{route}");
        assert_contains(&answer.json()["detail"], detail);
    }
    assert_eq!(
        server.send("GET", "/openapi.json", "").json(),
        serde_json::from_str::<serde_json::Value>(include_str!("../../api/openapi.json")).unwrap()
    );
}

#[test]
fn artifacts_answer_head_etag_and_range_and_cannot_be_listed() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let built = server.build(bundle("b", json!([git.repo("r", &[("f", "1")]).include("i", json!({}))])));
    let url = text(&built["status"]["artifact"]["url"]);
    let (whole, ask) = (http::get(&url), |headers: &[(&str, &str)]| http::send("GET", &url, headers, b"").unwrap());
    let (etag, length) = (whole.header("etag"), whole.body.len());

    let head = http::send("HEAD", &url, &[], b"").unwrap();
    assert_eq!((head.header("content-length"), head.header("etag"), head.body.len()), (&*length.to_string(), etag, 0));
    assert_eq!(ask(&[("If-None-Match", etag)]).status, 304);
    let part = ask(&[("Range", "bytes=5-9")]);
    assert_eq!(
        (part.status, part.header("content-range"), &part.body[..]),
        (206, &*format!("bytes 5-9/{length}"), &whole.body[5..10])
    );
    assert_eq!(ask(&[("Range", "bytes=-4")]).body, whole.body[length - 4..]);
    assert_eq!(ask(&[("Range", "bytes=5-99999")]).body, whole.body[5..]);
    assert_eq!(ask(&[("Range", "bytes=99999-")]).status, 416);
    assert_eq!(ask(&[("Range", "bytes=5-9"), ("If-Range", "\"other\"")]).status, 200);
    for path in [
        "/",
        "/artifacts/default/b/",
        "/artifacts/default/b/latest.tar.gz",
        "/artifacts/%2E%2E/%2E/sheaf.db",
        "/v1/bundles",
    ] {
        assert_eq!(http::get(&format!("{}{path}", server.artifact_url)).status, 404, "{path}");
    }
}

#[test]
fn logs_can_be_json() {
    let server = Server::start(&["--log-format", "json"]);
    let first: serde_json::Value = eventually(|| {
        serde_json::from_str(server.process.log().lines().next().unwrap_or("")).map_err(|e| e.to_string())
    });
    assert_eq!((text(&first["message"]), text(&first["api"])), ("listening".into(), server.url.clone()));
}

#[tokio::test]
async fn a_subscription_lists_follows_reconnects_and_lists_again() {
    let mut server = Server::start(&[]);
    server.put(map("a", "1"));
    let mut subscription = Client::new(&server.url).unwrap().subscribe::<ConfigMap>(Some("default"));
    let mut next = async || loop {
        match tokio::time::timeout(PATIENCE, subscription.next()).await.unwrap() {
            Ok(Update::Listed(maps)) => break format!("listed {}", maps.len()),
            Ok(Update::Changed(event)) => break event.subject,
            _ => {}
        }
    };
    assert_eq!(next().await, "listed 1");
    server.put(map("other/ignored", "1"));
    server.put(map("b", "1"));
    assert_eq!(next().await, "default/b");
    server.restart();
    server.put(map("c", "1"));
    assert_eq!(next().await, "default/c");
    server.process.kill();
    fs::remove_dir_all(server.data("")).unwrap();
    server.restart();
    assert_eq!(next().await, "listed 0");
}

#[tokio::test]
async fn the_client_writes_reads_and_downloads() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let (client, key) = (Client::new(&server.url).unwrap(), Key::new("default", "b"));
    let manifest: Bundle =
        serde_json::from_value(bundle("b", json!([git.repo("r", &[("f", "1")]).include("i", json!({}))]))).unwrap();
    assert_eq!(client.put(&manifest).await.unwrap().metadata.generation, 1);
    server.reason("bundle", "b", "Succeeded");
    let mut artifact = client.get::<Bundle>(&key).await.unwrap().status.artifact.unwrap();
    assert_eq!(client.revisions(&key).await.unwrap()[0].url, artifact.url);

    let mut bytes = Vec::new();
    client.download(&artifact, &mut bytes).await.unwrap();
    assert_eq!(untar(&bytes)["f"], "1");
    artifact.digest = digest(b"other");
    assert_contains(client.download(&artifact, Vec::new()).await.unwrap_err(), "does not match its digest");
    client.delete::<Bundle>(&key).await.unwrap();
    assert_eq!(client.get::<Bundle>(&key).await.unwrap_err().status(), Some(404));
}

#[test]
fn a_second_server_on_one_directory_is_refused() {
    let server = Server::start(&[]);
    assert_contains(
        server.cli("serve --data-dir data --listen 127.0.0.1:0 --artifact-listen 127.0.0.1:0").fails(1),
        "another sheaf process",
    );
}

#[test]
fn a_keep_alive_moves_the_cursor_past_what_the_filter_dropped() {
    let server = Server::start(&[]);
    let stream = server.open_as(None, "GET", "/v1/events?name=wanted", "");
    server.put(object("ConfigMap", "other", json!({})));
    let lines = BufReader::new(stream.into_body().into_reader()).lines().map(Result::unwrap);
    let first: Vec<String> = lines.filter(|line| !line.is_empty()).take(3).collect();
    assert_eq!(first, [": connected", ": keep-alive", &format!("id: {}", server.cursor())]);
}

#[test]
fn an_event_reader_that_has_stalled_does_not_hold_up_shutdown() {
    let mut server = Server::start(&[]);
    // Each event names its object twice, and these are more than any socket's buffers take.
    let name = |n: usize| format!("{}{n}", "a".repeat(240));
    for batch in 0..8 {
        let objects = (0..1000).map(|n| object("ConfigMap", &name(batch * 1000 + n), json!({})).to_string());
        assert_eq!(server.send("POST", "/v1/apply", &objects.collect::<Vec<_>>().join("\n---\n")).status, 200);
    }
    let mut stalled = http::connect(&server.url);
    stalled.write_all(b"GET /v1/events?after=0 HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n").unwrap();
    stalled.read_exact(&mut [0]).unwrap();
    let mut backlogs = Vec::new();
    eventually(|| {
        backlogs.push(http::backlog(&stalled));
        match backlogs.last_chunk::<10>() {
            Some(last) if last[0] > 0 && last[0] == last[9] => Ok(()),
            _ => Err("the server still writes".into()),
        }
    });
    assert!(server.process.terminate().success());
}
