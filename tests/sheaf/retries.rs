//! Failures, restarts and leases.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicUsize, Ordering},
};

use serde_json::json;

use crate::{
    rig::Rig,
    support::{server::route, *},
};

#[test]
fn retries_bound_the_attempts_across_a_restart_until_something_is_new() {
    let mut rig = Rig::new(&[("app/fail", ""), ("app/version", "1")]);
    rig.hold("x", true);
    rig.consume("x", "b", json!({"path": "app", "retries": 2, "retryInterval": "20ms"}));
    eventually_eq(|| rig.journal().len(), 1);
    rig.restart_agent();
    rig.hold("x", false);
    let stalled_after = |rig: &Rig, runs: usize| {
        eventually_eq(|| rig.journal().len(), runs);
        let stalled = rig.reason("x", "RetriesExceeded");
        rig.round_trip();
        assert!(is_true(&stalled, "Stalled") && stalled["status"]["nextAttempt"].is_null());
        assert_eq!((stalled["status"]["failures"].as_u64(), rig.journal().len()), (Some(3), runs));
    };
    stalled_after(&rig, 3);
    assert_contains(rig.server.cli("wait consumer/x").fails(1), "told to fail");

    rig.restart_agent();
    rig.push(&[("elsewhere", "")]);
    rig.server.until("consumer", "x", has_seen_newest);
    stalled_after(&rig, 3);
    rig.push(&[("app/version", "2")]);
    stalled_after(&rig, 6);
    assert_contains(rig.server.cli("reconcile consumer/x").fails(1), "exit status: 3");
    stalled_after(&rig, 9);
}

#[test]
fn without_retries_it_goes_on_past_its_deadline_with_a_status_of_one_size() {
    let rig = Rig::new(&[("fail", "")]);
    rig.consume("x", "b", json!({"retryInterval": "20ms", "progressDeadline": "200ms"}));
    let late = |failures: u64| {
        let x = rig.server.until("consumer", "x", |x| {
            x["status"]["failures"].as_u64() >= Some(failures)
                && is_true(x, "Stalled")
                && x["status"]["attempting"].is_null()
        });
        assert_eq!(
            (text(&condition(&x, "Stalled")["reason"]), text(&condition(&x, "Ready")["reason"])),
            ("ProgressDeadlineExceeded".into(), "ApplyFailed".into())
        );
        (
            x["status"]["failures"].as_u64().unwrap(),
            x["status"].to_string().replace(|c: char| c.is_ascii_digit() || c == '.', "").len(),
        )
    };
    let (failures, size) = late(2);
    assert_eq!(late(failures + 20).1, size);
    rig.repo.remove("fail");
    rig.push(&[("version", "2")]);
    let mended = rig.settled("x");
    assert!(!is_true(&mended, "Stalled") && mended["status"]["failures"] == 0);
}

#[test]
fn the_deadline_is_raised_during_a_long_run() {
    let rig = Rig::new(&[("f", "")]);
    rig.hold("x", true);
    rig.consume("x", "b", json!({"progressDeadline": "100ms"}));
    rig.server.until("consumer", "x", |x| is_true(x, "Stalled"));
    rig.hold("x", false);
    assert!(!is_true(&rig.settled("x"), "Stalled"));
    assert_eq!(rig.journal().len(), 1);
}

#[test]
fn reverting_a_commit_whose_apply_failed_runs_the_target_again() {
    let rig = Rig::new(&[("version", "1")]);
    rig.consume("x", "b", json!({}));
    rig.settled("x");
    rig.push(&[("fail", ""), ("version", "2")]);
    rig.reason("x", "ApplyFailed");
    rig.repo.git(&["revert", "--no-edit", "HEAD"]);
    rig.server.reconcile("b");
    rig.settled("x");
    assert_eq!(rig.journal(), ["x 1", "x 2", "x 1"]);
}

#[test]
fn an_artifact_is_downloaded_once_and_never_applied_if_its_digest_fails() {
    const HONEST: usize = 0;
    const TAMPERING: usize = 1;
    const MISSING: usize = 2;
    let (mode, downloads, upstream) =
        (Arc::new(AtomicUsize::new(HONEST)), Arc::new(AtomicUsize::new(0)), Arc::new(OnceLock::<String>::new()));
    let proxy = http::serve({
        let (mode, downloads, upstream) = (mode.clone(), downloads.clone(), upstream.clone());
        move |request| {
            downloads.fetch_add(1, Ordering::SeqCst);
            let mut body = http::get(&format!("{}{}", upstream.wait(), request.target)).body;
            // The gzip header's time: the archive stays readable, and only the digest can tell.
            body[4] ^= u8::from(mode.load(Ordering::SeqCst) == TAMPERING);
            http::response(if mode.load(Ordering::SeqCst) == MISSING { "404 Not Found" } else { "200 OK" }, "", &body)
        }
    });
    let mut rig = Rig::with(&[("f", "1")], &["--artifact-url", &proxy], &[]);
    upstream.set(rig.server.artifact_url.clone()).unwrap();
    for name in ["x", "y", "z"] {
        rig.server.put(consumer(name, "b", json!({"retryInterval": "50ms", "target": {"directory": {"path": name}}})));
    }
    ["x", "y", "z"].iter().for_each(|name| drop(rig.settled(name)));
    rig.restart_agent();
    rig.server.cli("reconcile consumer/x").ok();
    assert_eq!(downloads.load(Ordering::SeqCst), 1);

    let content = || std::fs::read_to_string(rig.path("targets/x/f")).unwrap();
    mode.store(TAMPERING, Ordering::SeqCst);
    rig.push(&[("f", "2")]);
    assert_contains(ready_message(&rig.reason("x", "ApplyFailed")), "does not match its digest");
    assert_eq!(content(), "1");
    mode.store(HONEST, Ordering::SeqCst);
    rig.settled("x");
    assert_eq!(content(), "2");

    mode.store(MISSING, Ordering::SeqCst);
    rig.push(&[("f", "3")]);
    assert_eq!(rig.reason("x", "ArtifactNotReady")["status"]["failures"], 0);
    assert_eq!(rig.server.get("consumer", "x")["status"]["agentWaitsFor"], "bundle/default/b");
    assert_contains(rig.server.cli("why consumer/x").ok(), "Root cause: consumer/x: cannot download the artifact");
}

#[test]
fn a_run_outlives_a_server_restart_and_a_restart_runs_nothing_that_is_not_due() {
    let mut rig = Rig::new(&[("version", "1")]);
    rig.hold("x", true);
    rig.consume("x", "b", json!({}));
    eventually_eq(|| rig.journal().len(), 1);
    rig.server.process.kill();
    rig.hold("x", false);
    rig.server.restart();
    let next = rig.settled("x")["status"]["nextAttempt"].clone();
    assert_contains(
        rig.server.cli("describe consumer/x").ok(),
        "It is up to date and waits for nothing; it will run again in 2",
    );

    rig.restart_agent();
    rig.server.restart();
    rig.round_trip();
    assert_eq!((rig.journal().len(), &rig.settled("x")["status"]["nextAttempt"]), (1, &next));
    rig.push(&[("version", "2")]);
    rig.server.cli("wait consumer/x").ok();
    assert_eq!(rig.journal(), ["x 1", "x 2"]);
}

#[test]
fn two_agents_of_one_name_never_run_a_consumer_at_once_and_one_takes_over() {
    let mut rig = Rig::with(&[("version", "1")], &[], &["--lease-duration", "4s"]);
    rig.hold("x", true);
    rig.consume("x", "b", json!({}));
    eventually_eq(|| rig.journal().len(), 1);
    let second = rig.another_agent("second");
    eventually_eq(|| second.log().contains("following"), true);
    rig.push(&[("version", "2")]);
    rig.round_trip();
    assert_eq!(rig.journal(), ["x 1"]);
    rig.agent.kill();
    rig.hold("x", false);
    rig.settled("x");
    assert_eq!(rig.journal(), ["x 1", "x 2"]);
}

#[test]
fn a_status_write_needs_the_lease_and_the_present_generation() {
    let rig = Rig::new(&[("f", "")]);
    rig.consume("x", "b", json!({"agent": "manual"}));
    let claim = |agent: &str, holder: &str| {
        let request = json!({"agent": agent, "holder": holder, "leaseDuration": "1h"});
        rig.server.send("POST", &format!("{}/claim", route("consumer", "x")), &request.to_string())
    };
    let write = |lease: &str, generation: u32| {
        let body = json!({"lease": lease, "then": "Renew", "status": {"observedGeneration": generation}});
        rig.server.send("PUT", &format!("{}/status", route("consumer", "x")), &body.to_string()).status
    };
    let lease = text(&claim("manual", "one").json()["lease"]);
    assert_eq!((claim("manual", "two").status, claim("default", "one").status), (423, 409));
    assert_eq!((write("forged", 1), write(&lease, 1)), (409, 204));
    rig.server.patch("consumer", "x", json!({"timeout": "1m"}));
    assert_eq!((write(&lease, 1), write(&lease, 2)), (412, 204));
}

#[test]
fn a_suspended_consumer_runs_nothing_until_it_is_resumed() {
    let rig = Rig::new(&[("version", "1")]);
    rig.consume("x", "b", json!({}));
    rig.settled("x");
    rig.server.cli("suspend consumer/x").ok();
    rig.push(&[("version", "2")]);
    rig.round_trip();
    assert_contains(rig.server.cli("reconcile consumer/x").fails(1), "suspended");
    assert_eq!(rig.journal(), ["x 1"]);
    rig.server.cli("resume consumer/x").ok();
    rig.settled("x");
    rig.server.cli("reconcile consumer/x").ok();
    assert_eq!(rig.journal(), ["x 1", "x 2", "x 2"]);
}

#[test]
fn suspending_neither_discards_a_run_nor_resets_the_retries() {
    let rig = Rig::new(&[("good/version", "1"), ("bad/fail", "")]);
    rig.consume("bad", "b", json!({"path": "bad", "retries": 0}));
    rig.reason("bad", "RetriesExceeded");
    rig.hold("good", true);
    rig.consume("good", "b", json!({"path": "good"}));
    eventually_eq(|| rig.journal().len(), 2);
    rig.server.cli("suspend consumer good bad").ok();
    rig.hold("good", false);
    rig.settled("good");
    rig.reason("bad", "RetriesExceeded");
    rig.server.cli("resume consumer good bad").ok();
    rig.settled("good");
    rig.reason("bad", "RetriesExceeded");
    assert_eq!(rig.journal(), ["bad", "good 1"]);
}
