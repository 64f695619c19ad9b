//! Starts Sheaf, and drives it through its HTTP API.

use std::{
    io::{BufRead, BufReader},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{
    DEADLINE,
    support::{process, server::*},
};

pub fn start(args: &[&str]) -> Server {
    start_with(|command| {
        command.args(args);
    })
}

/// A server that logs as in production, and not as the tests have it.
pub fn start_with(configure: impl FnOnce(&mut Command)) -> Server {
    Server::start_with(|for_tests| {
        let mut command = process::sheaf();
        command.current_dir(for_tests.get_current_dir().unwrap());
        command.args(for_tests.get_args().map(|arg| if arg == "debug" { "info".as_ref() } else { arg }));
        configure(&mut command);
        *for_tests = command;
    })
}

/// An agent in a process of its own, with its files in the server's directory `agent`.
pub fn agent(server: &Server) -> process::Daemon {
    process::Daemon::start(server.client().args(["agent", "--data-dir", "agent"]), &server.dir.path().join("agent.log"))
}

/// Keeps its connections, and waits longer than the tests' client.
pub fn client() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).timeout_global(Some(DEADLINE)).build().new_agent()
}

/// The lines of a response, as they come.
pub fn lines(url: &str) -> impl Iterator<Item = String> + use<> {
    BufReader::new(client().get(url).call().unwrap().into_body().into_reader()).lines().map(Result::unwrap)
}

/// Sends each object, over a few kept connections at once.
pub fn send_all(objects: &[Value], send: impl Fn(&ureq::Agent, &Value) -> ureq::http::Response<ureq::Body> + Sync) {
    thread::scope(|scope| {
        for share in objects.chunks(objects.len().div_ceil(8)) {
            scope.spawn(|| {
                let client = client();
                share.iter().for_each(|object| drop(send(&client, object).body_mut().read_to_vec().unwrap()));
            });
        }
    });
}

pub fn put_all(server: &Server, objects: &[Value]) {
    let url = &server.url;
    send_all(objects, |client, object| {
        client.put(format!("{url}{}", route_of(object))).send(object.to_string()).unwrap()
    });
}

/// The events of one type from now on.
fn events(server: &Server, kind: &str) -> impl Iterator<Item = Value> + use<> {
    let lines = lines(&format!("{}/v1/events?type=dev.sheaf.{kind}", server.url));
    lines.filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
}

/// The time from `trigger` until `count` Bundles have announced a revision, and the last event.
pub fn until_revised(server: &Server, count: usize, trigger: impl FnOnce()) -> (Duration, Value) {
    let (mut events, started) = (events(server, "bundle.revised"), Instant::now());
    trigger();
    let last = events.nth(count - 1).unwrap();
    (started.elapsed(), last)
}

/// The time from `trigger` until `count` Consumers have become Ready.
pub fn until_ready(server: &Server, count: usize, trigger: impl FnOnce()) -> Duration {
    let (events, started) = (events(server, "consumer.updated"), Instant::now());
    let reader = thread::spawn(move || {
        let mut seen = std::collections::HashSet::new();
        let ready = events.filter(|event| {
            assert!(event["data"]["reason"] != "ApplyFailed", "{event}");
            event["data"]["ready"] == "True" && seen.insert(event["subject"].to_string())
        });
        assert_eq!(ready.take(count).count(), count);
        started.elapsed()
    });
    trigger();
    reader.join().unwrap()
}

/// The time from `trigger` until `count` Consumers have applied the next revision of their one Bundle.
pub fn until_applied(server: &Server, count: usize, trigger: impl FnOnce()) -> Duration {
    let (events, started) = (lines(&format!("{}/v1/events", server.url)), Instant::now());
    trigger();
    let (mut revision, mut seen) = (Value::Null, std::collections::HashSet::new());
    for event in events.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix("data: ")?).ok()) {
        assert!(event["data"]["reason"] != "ApplyFailed", "{event}");
        if event["type"] == "dev.sheaf.bundle.revised" {
            revision = event["data"]["revision"].clone();
        } else if event["type"] == "dev.sheaf.consumer.updated"
            && !revision.is_null()
            && event["data"]["lastAppliedRevision"] == revision
        {
            seen.insert(event["subject"].to_string());
        }
        if seen.len() == count {
            break;
        }
    }
    assert_eq!(seen.len(), count);
    started.elapsed()
}

pub fn request(server: &Server, bundle: &str) {
    assert_eq!(server.send("POST", &format!("{}/reconcile", route("bundle", bundle)), "").status, 202);
}
