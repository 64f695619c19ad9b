//! The budget for what is received, parsed and merged. It is set small here, so that small inputs exceed it.

use std::{io::Write, thread};

use serde_json::json;

use crate::support::{git::*, http::*, server::*, *};

const REFUSALS: &str = r#"refusals_total{reason="memory"}"#;

/// It has 9 MiB for large work, and 3 MiB for large bodies.
fn start() -> Server {
    Server::start_with(|command| {
        command.env("SHEAF_MEMORY_BUDGET", "16MiB");
    })
}

/// By how many MiB the server's peak of resident memory lies above what it had before `work`.
fn growth_during(server: &Server, work: impl FnOnce()) -> u64 {
    let read = |field: &str| {
        let status = std::fs::read_to_string(format!("/proc/{}/status", server.process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
    };
    let before = read("VmRSS:");
    work();
    read("VmHWM:").saturating_sub(before)
}

/// A map whose tree takes about 10 MiB.
fn many_keys() -> String {
    format!("{{{}}}", (0..20_000).map(|key| format!("\"{key}\":\"v\"")).collect::<Vec<_>>().join(","))
}

#[test]
fn many_large_applies_at_once_take_the_memory_of_few() {
    let server = start();
    let body = format!(r#"{{"apiVersion":"v1","kind":"ConfigMap","metadata":{{"name":"a"}},"data":{}}}"#, many_keys());
    let url = format!("{}/v1/apply", server.url);
    let apply = || loop {
        let answer = send("POST", &url, &[], body.as_bytes()).unwrap();
        if answer.status != 429 {
            return assert_eq!(answer.status, 200, "{}", answer.text());
        }
        thread::sleep(std::time::Duration::from_secs(answer.header("retry-after").parse().unwrap()));
    };
    let growth = growth_during(&server, || thread::scope(|scope| (0..16).for_each(|_| drop(scope.spawn(apply)))));
    assert!(growth < 64, "the server grew by {growth} MiB");
    assert_eq!(server.get("configmap", "a")["data"]["19999"], "v");
}

#[test]
fn many_large_merges_at_once_take_the_memory_of_few() {
    let (git, server) = (GitServer::start(), start());
    let (base, top) = (git.repo("base", &[("v.yaml", &many_keys())]), git.repo("top", &[("v.yaml", "top: 1")]));
    let includes = json!([base.include("base", json!({})), top.include("top", json!({"onConflict": "Merge"}))]);
    // The code and the mirrors that a build needs are there before the measurement.
    server.build(bundle("first", includes.clone()));
    let names: Vec<String> = (0..8).map(|index| format!("b{index}")).collect();
    let growth = growth_during(&server, || {
        let bundles: String = names.iter().map(|name| format!("--- {}\n", bundle(name, includes.clone()))).collect();
        assert_eq!(server.send("POST", "/v1/apply", &bundles).status, 200);
        for name in &names {
            assert!(files(&server.reason("bundle", name, "Succeeded"))["v.yaml"].ends_with("\"v\"\ntop: 1\n"));
        }
    });
    assert!(growth < 32, "the server grew by {growth} MiB");
}

#[test]
fn a_stalled_sender_holds_up_no_small_request_and_gives_way_to_a_command_that_tries_again() {
    let server = start();
    let mut stalled = connect(&server.url);
    let head = "POST /v1/apply HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\nContent-Length: 3145729\r\n\r\n";
    stalled.write_all(format!("{head}{}", "#".repeat(3 << 20)).as_bytes()).unwrap();
    eventually_eq(|| server.metric(r#"memory_budget_used_bytes{pool="bodies"}"#), f64::from(3 << 20));

    let config_map = |name, size| object("ConfigMap", name, json!({"data": {"k": "v".repeat(size)}}));
    server.put(config_map("small", 100_000));
    assert_eq!(server.metric(REFUSALS), 0.0);

    std::fs::write(server.dir.path().join("large.json"), config_map("large", 600_000).to_string()).unwrap();
    assert_contains(server.cli("apply -f large.json").ok(), "created");
    assert!(server.metric(REFUSALS) >= 1.0);
    let answer = exchange(stalled, "#");
    assert!(answer.starts_with("HTTP/1.1 429") && answer.contains("retry-after: 1\r\n"), "{answer}");
    assert_contains(answer, "--memory-budget");
    for pool in ["bodies", "work"] {
        eventually_eq(|| server.metric(&format!("memory_budget_used_bytes{{pool=\"{pool}\"}}")), 0.0);
    }
}
