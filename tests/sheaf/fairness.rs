//! One namespace's hung or heavy work, and what the others and `why` make of it.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering},
    },
};

use serde_json::{Value, json};

use crate::{rig::Rig, support::*};

const WAITS_FOR_A_TURN: &str = "waiting for a free worker";

/// A rig whose Bundle `b` any namespace may use.
fn shared_rig(agent_args: &[&str]) -> Rig {
    let rig = Rig::with(
        &[("version", "1"), ("m.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: m}}")],
        &[],
        agent_args,
    );
    rig.server.patch("bundle", "b", json!({"shareWith": ["*"]}));
    rig.server.reason("bundle", "b", "Succeeded");
    rig
}

/// Stores a Consumer whose command hangs until the test lets it go.
fn hang(rig: &Rig, name: &str) {
    rig.hold(split_name(name).1, true);
    rig.consume(name, "default/b", json!({}));
}

/// Waits until `why` and `describe` say that the Consumer waits for its turn, with no blame on the agent.
#[track_caller]
fn is_said_to_queue(rig: &Rig, name: &str) {
    let (namespace, name) = split_name(name);
    for command in ["why", "describe"] {
        let said = eventually(|| {
            let said = rig.server.cli(&format!("{command} consumer/{name} -n {namespace}")).out;
            if said.contains(WAITS_FOR_A_TURN) { Ok(said) } else { Err(said) }
        });
        assert!(!said.contains("must be running"), "{said}");
    }
}

#[test]
fn eight_hung_commands_in_one_namespace_do_not_keep_another_waiting() {
    let rig = shared_rig(&[]);
    let names: Vec<String> = (0..8).map(|n| format!("noisy/hung{n}")).collect();
    names[..4].iter().for_each(|name| hang(&rig, name));
    // Alone, a namespace has every worker.
    eventually_eq(|| rig.journal().len(), 4);
    names[4..].iter().for_each(|name| hang(&rig, name));

    for name in ["quiet/first", "quiet/second", "third/first"] {
        rig.consume(name, "default/b", json!({}));
        rig.settled(name);
    }
    names[4..].iter().for_each(|name| is_said_to_queue(&rig, name));
    assert_eq!(rig.journal().iter().filter(|line| line.starts_with("hung")).count(), 4);

    // One that queues still follows its own edits.
    rig.server.patch("consumer", "noisy/hung7", json!({"suspend": true}));
    rig.reason("noisy/hung7", "Suspended");
    names.iter().for_each(|name| rig.hold(split_name(name).1, false));
    names[..7].iter().for_each(|name| drop(rig.settled(name)));
}

#[test]
fn with_one_worker_namespaces_take_turns_and_a_long_wait_is_not_silence() {
    let rig = shared_rig(&["--concurrency", "1", "--lease-duration", "5s"]);
    hang(&rig, "noisy/hung");
    eventually_eq(|| rig.journal().len(), 1);
    let queued = ["noisy/n1", "noisy/n2", "noisy/n3", "quiet/q1", "quiet/q2"];
    for name in queued {
        rig.consume(name, "default/b", json!({}));
        is_said_to_queue(&rig, name);
    }
    // After a lease, the conditions say so too.
    eventually_eq(|| ready_message(&rig.server.get("consumer", "quiet/q2")).contains(WAITS_FOR_A_TURN), true);
    assert_eq!(rig.journal().len(), 1);
    rig.hold("hung", false);
    queued.into_iter().for_each(|name| drop(rig.settled(name)));
    assert_eq!(rig.journal(), ["hung 1", "q1 1", "n1 1", "q2 1", "n2 1", "n3 1"]);
}

#[test]
fn hung_renders_are_bounded_and_do_not_keep_another_namespace_waiting() {
    let rig = shared_rig(&["--kustomize", "./kustomize", "--concurrency", "2"]);
    // It ends when the agent does.
    let script =
        format!("#!/bin/sh\necho >> {}\nwhile kill -0 $PPID; do sleep 0.1; done\n", rig.path("renders").display());
    // Copied, since a file that this process has open for writing could not be run.
    fs::write(rig.path("kustomize.sh"), script).unwrap();
    process::run(process::isolated("cp").arg(rig.path("kustomize.sh")).arg(rig.path("kustomize"))).ok();
    fs::set_permissions(rig.path("kustomize"), PermissionsExt::from_mode(0o755)).unwrap();
    let renders = || fs::read(rig.path("renders")).unwrap_or_default().len();
    let render = |n: usize| {
        rig.server.put(consumer(&format!("noisy/k{n}"), "default/b", json!({"target": {"kubernetes": {}}})));
    };
    (0..2).for_each(render);
    eventually_eq(renders, 2);
    (2..6).for_each(render);

    rig.consume("quiet/x", "default/b", json!({}));
    rig.settled("quiet/x");
    (2..6).for_each(|n| is_said_to_queue(&rig, &format!("noisy/k{n}")));
    let rendering = rig.server.cli("why consumer/k0 -n noisy").out;
    assert!(rendering.contains("is working on it") && !rendering.contains("must be running"), "{rendering}");
    assert_eq!(renders(), 2);
}

#[test]
fn no_more_artifacts_are_downloaded_at_once_than_the_concurrency_allows() {
    let (started, upstream) = (Arc::new(AtomicUsize::new(0)), Arc::new(OnceLock::<String>::new()));
    // Downloads hang until the proxy is told where the artifacts are.
    let proxy = http::serve({
        let (started, upstream) = (started.clone(), upstream.clone());
        move |request| {
            started.fetch_add(1, Ordering::SeqCst);
            http::response("200 OK", "", &http::get(&format!("{}{}", upstream.wait(), request.target)).body)
        }
    });
    let rig = Rig::with(&[("f", "")], &["--artifact-url", &proxy], &["--concurrency", "1", "--lease-duration", "5s"]);
    let names = ["w", "x", "y", "z"];
    for name in names {
        rig.server.build(bundle(name, json!([rig.repo.include("all", json!({"toPath": name}))])));
    }
    rig.consume("w", "w", json!({}));
    eventually_eq(|| started.load(Ordering::SeqCst), 1);
    names[1..].iter().for_each(|name| rig.consume(name, name, json!({})));
    is_said_to_queue(&rig, "z");
    assert_eq!(started.load(Ordering::SeqCst), 1);
    upstream.set(rig.server.artifact_url.clone()).unwrap();
    names.into_iter().for_each(|name| drop(rig.settled(name)));
}

#[test]
fn a_runs_log_lines_are_in_a_span_that_names_its_consumer() {
    let applied = |format: &str| {
        let rig = Rig::with(&[("f", "")], &[], &["--log-format", format]);
        rig.consume("x", "b", json!({}));
        rig.settled("x");
        rig.agent.log().lines().find(|line| line.contains("applied")).unwrap().to_owned()
    };
    assert_contains(applied("text"), "run{consumer=default/x}: applied consumer=default/x revision=");
    let line: Value = serde_json::from_str(&applied("json")).unwrap();
    assert_eq!(line["span"], json!({"name": "run", "consumer": "default/x"}));
    assert_eq!([&line["message"], &line["consumer"]], ["applied", "default/x"]);
}
