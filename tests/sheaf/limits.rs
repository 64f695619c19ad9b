//! What one client can make the server hold.

use std::io::{BufRead, BufReader, Write};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;

use crate::support::{http::*, server::*, *};

const PROBE: &str = "GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";

#[track_caller]
fn assert_refused(answer: &str, status: u16, flag: &str) {
    assert!(
        answer.starts_with(&format!("HTTP/1.1 {status}")) && answer.contains("application/problem+json"),
        "{answer}"
    );
    assert_contains(answer, flag);
}

#[test]
fn a_large_body_is_refused_by_name_even_while_it_is_being_sent() {
    let server = Server::start(&["--max-body-size", "4KiB"]);
    for (method, route) in [("POST", "/v1/apply".to_owned()), ("PUT", route("configmap", "a"))] {
        let answer = server.send(method, &route, &"#".repeat(8 << 20));
        assert_eq!(answer.status, 413);
        assert_contains(answer.text(), "larger than 4 KiB; shorten it, or raise --max-body-size");
    }
    let padded = PROBE.replace("Host", &format!("Padding: {}\r\nHost", "x".repeat(100_000)));
    assert_contains(exchange(connect(&server.url), &padded), "431");
}

#[test]
fn slow_headers_and_bodies_are_refused_but_a_pause_between_requests_is_not() {
    let server = Server::start(&["--header-timeout", "500ms", "--body-timeout", "200ms"]);
    let mut resting = BufReader::new(connect(&server.url));
    resting.get_mut().write_all(PROBE.replace("close", "keep-alive").as_bytes()).unwrap();
    (&mut resting).lines().map(Result::unwrap).find(|line| line == "ok").unwrap();

    assert_refused(&exchange(connect(&server.url), "GET /healthz HTTP/1.1\r\nHo"), 408, "--header-timeout");
    assert_refused(&exchange(connect(&server.artifact_url), ""), 408, "--header-timeout");
    let unfinished = "POST /v1/apply HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{";
    assert_refused(&exchange(connect(&server.url), unfinished), 408, "--body-timeout");
    assert_contains(exchange(resting.into_inner(), PROBE), "200 OK");
    assert_eq!(server.metric(r#"refusals_total{reason="header_time"}"#), 2.0);
}

#[test]
fn connections_past_the_limit_are_refused_until_there_is_room() {
    let server = Server::start(&["--max-connections", "2", "--header-timeout", "1h"]);
    let held = [connect(&server.artifact_url), connect(&server.artifact_url)];
    assert_refused(&exchange(connect(&server.artifact_url), PROBE), 503, "--max-connections");
    assert_contains(exchange(connect(&server.url), PROBE), "200 OK");
    drop(held);
    eventually_eq(|| exchange(connect(&server.artifact_url), PROBE).contains("no such artifact"), true);
}

#[test]
fn subscribers_past_the_limit_are_refused_but_not_the_servers_own_agent() {
    let server = Server::start(&["--max-subscribers", "1", "--agent"]);
    eventually_eq(|| server.metric("event_subscribers"), 1.0);
    let subscribe = || server.open_as(None, "GET", "/v1/events", "");
    let (first, second) = (subscribe(), subscribe());
    assert_eq!((first.status().as_u16(), second.status().as_u16()), (200, 429));
    assert_contains(Answer::read(second).unwrap().text(), "--max-subscribers");
    drop(first);
    eventually_eq(|| subscribe().status(), 200);
}

#[test]
fn more_subscribers_than_the_usual_limit_of_open_files_all_get_an_event() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let server = Server::start_with(|command| {
        let mut limited = process::isolated("sh");
        limited.args(["-c", r#"ulimit -S -n 1024 && exec "$@""#, "sh"]).arg(command.get_program());
        limited.args(command.get_args()).current_dir(command.get_current_dir().unwrap());
        *command = limited;
    });
    let mut streams: Vec<_> = (0..1100).map(|_| connect(&server.url)).collect();
    for stream in &mut streams {
        stream.write_all(b"GET /v1/events HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    }
    eventually_eq(|| server.metric("event_subscribers"), 1100.0);
    server.put(object("ConfigMap", "a", json!({})));
    for stream in streams {
        assert!(BufReader::new(stream).lines().any(|line| line.unwrap().contains("default/a")));
    }
}
