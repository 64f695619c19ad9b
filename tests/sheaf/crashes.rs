//! `kill -9` at any moment.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use serde_json::{Value, json};

use crate::support::{git::*, server::*, *};

#[test]
fn nothing_acknowledged_is_lost_and_no_event_is_lost_or_doubled() {
    let (git, mut server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "start")]);
    server.build(with(bundle("base", json!([repo.include("i", json!({}))])), json!({"spec": {"interval": "10ms"}})));
    server.build(bundle("top", json!([{"name": "base", "bundle": {"name": "base"}}])));
    let (url, start) = (server.url.clone(), server.cursor());
    let (seen, acknowledged, is_over) =
        (Mutex::new(Vec::<Value>::new()), Mutex::new(Vec::new()), AtomicBool::new(false));
    let until_over = || (0u64..20_000).take_while(|_| !is_over.load(Ordering::Relaxed));

    thread::scope(|scope| {
        scope.spawn(|| {
            for n in until_over() {
                repo.write("noise", noise(n, 50_000));
                repo.commit(&[("f", &n.to_string())]);
            }
        });
        scope.spawn(|| {
            for n in until_over() {
                let map = object("ConfigMap", &format!("m{n}"), json!({"data": {"n": n.to_string()}}));
                eventually(|| http::send("PUT", &format!("{url}{}", route_of(&map)), &[], map.to_string().as_bytes()));
                acknowledged.lock().unwrap().push(n);
            }
        });
        scope.spawn(|| {
            while seen.lock().unwrap().last().is_none_or(|event| event["subject"] != "default/end") {
                let last = seen.lock().unwrap().last().map_or(start.clone(), |event| text(&event["id"]));
                for event in eventually(|| follow(&format!("{url}/v1/events"), &[("Last-Event-ID", &last)])) {
                    let is_end = event["subject"] == "default/end";
                    seen.lock().unwrap().push(event);
                    if is_end {
                        break;
                    }
                }
            }
        });
        let mut random = fastrand::Rng::with_seed(2);
        for round in 0..12 {
            // Every other kill follows a revision; the rest fall wherever some writes have got to.
            let count = |events: &[Value]| {
                events.iter().filter(|event| round % 2 == 0 || event["subject"] == "default/top").count()
            };
            let goal = count(&seen.lock().unwrap()) + random.usize(1..4);
            eventually_eq(|| count(&seen.lock().unwrap()) >= goal, true);
            server.restart();
        }
        is_over.store(true, Ordering::Relaxed);
        server.put(object("ConfigMap", "end", json!({})));
    });

    for n in acknowledged.into_inner().unwrap() {
        assert_eq!(server.get("configmap", &format!("m{n}"))["data"]["n"], n.to_string());
    }
    let (seen, log) = (seen.into_inner().unwrap(), server.events_since(&start));
    assert_eq!(seen, log[..seen.len()]);
    let revised: Vec<&Value> = log
        .iter()
        .filter(|event| event["type"] == "dev.sheaf.bundle.revised" && event["subject"] == "default/top")
        .collect();
    assert!(revised.len() >= 6);
    for pair in revised.windows(2) {
        assert_eq!(pair[1]["data"]["previousRevision"], pair[0]["data"]["revision"]);
    }
    for data in log.iter().map(|event| &event["data"]).filter(|data| data["url"].is_string()) {
        assert_eq!(digest(&http::get(&text(&data["url"])).body), data["digest"]);
    }
    assert_eq!(files(&server.reconcile("top"))["f"], std::fs::read_to_string(repo.dir.join("f")).unwrap());
}

#[test]
fn a_restart_with_nothing_new_writes_nothing() {
    let (git, mut server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "1")]);
    server.build(bundle("base", json!([repo.include("i", json!({}))])));
    server.build(bundle("top", json!([{"name": "base", "bundle": {"name": "base"}}])));
    let (cursor, fetches) = (server.cursor(), { git.behaviour().fetches });
    server.restart();
    server.reconcile("top");
    assert_eq!((server.cursor(), { git.behaviour().fetches }), (cursor, fetches));
}

#[test]
fn a_second_server_on_one_directory_is_refused() {
    let server = Server::start(&[]);
    assert_contains(
        server.cli("serve --data-dir data --listen 127.0.0.1:0 --artifact-listen 127.0.0.1:0").fails(1),
        "another sheaf process",
    );
}
