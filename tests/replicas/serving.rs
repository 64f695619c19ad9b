//! Every replica takes every request, and all tell the same.

use std::{
    io::Write,
    process::Stdio,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    thread,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    rig::*,
    s3::{self, S3},
    support::{process::*, server::*, *},
};

fn map(name: &str, value: usize) -> Value {
    object("ConfigMap", name, json!({"data": {"k": value.to_string()}}))
}

#[test]
fn a_follower_takes_writes_requests_hooks_and_claims_and_serves_what_is_published() {
    let rig = Rig::start(3, Some(S3::start()), &[]);
    let (repo, [_, b, c]) = (rig.git.repo("r", &[("f", "1")]), &rig.replicas[..]) else { unreachable!() };
    // Large enough to be uploaded in parts.
    repo.write("large", noise(1, 9 << 20));
    repo.commit(&[]);
    let first = b.build(bundle("b", json!([repo.include("i", json!({}))])));
    assert_eq!(content(c, &first), "1");
    repo.remove("large");
    repo.commit(&[("f", "2")]);
    let second = c.reconcile("b");
    assert_eq!(content(b, &second), "2");
    b.until("bundle", "b", |bundle| text(&bundle["status"]["remotes"][0]["newestCommit"]).ends_with(&repo.head()));

    repo.commit(&[("f", "3")]);
    let hook = json!({"url": repo.url}).to_string();
    let answer =
        http::send("POST", &format!("{}/v1/hooks/git", b.url), &[("X-Gitlab-Token", HOOK_SECRET)], hook.as_bytes());
    assert_eq!(answer.unwrap().status, 202);
    assert_eq!(content(c, &b.revised("b", &second)), "3");

    b.put(object("Secret", "s", json!({"stringData": {"k": "v"}})));
    b.put(consumer(
        "c",
        "b",
        json!({"valuesFrom": [{"kind": "Secret", "name": "s"}], "target": {"command": {"name": "c"}}}),
    ));
    let claim = |replica: &Server, holder: &str| {
        let request = json!({"agent": "default", "holder": holder, "leaseDuration": "1h"}).to_string();
        replica.send("POST", &format!("{}/claim", route("consumer", "c")), &request)
    };
    assert_eq!((text(&claim(c, "one").json()["values"]["k"]), claim(b, "two").status), ("v".into(), 423));
    for log in rig.replicas.iter().map(|replica| replica.process.log()) {
        assert!(!log.contains(postgres::PASSWORD) && !log.contains(s3::SECRET));
    }
}

#[test]
fn writes_that_race_on_all_replicas_are_read_at_once_and_seen_in_one_order() {
    let rig = Rig::start(3, None, &[]);
    let streams = rig.replicas.iter().map(|replica| follow(&format!("{}/v1/events", replica.url), &[]).unwrap());
    let streams: Vec<_> = streams.collect();
    thread::scope(|scope| {
        for writer in 0..6 {
            let (replicas, postgres) = (&rig.replicas, &rig.postgres);
            scope.spawn(move || {
                for n in 0..30 {
                    let name = format!("w{writer}");
                    replicas[writer % 3].put(map(&name, n));
                    assert_eq!(replicas[(writer + 1) % 3].get("configmap", &name)["data"]["k"], n.to_string());
                    if n == 10 + writer {
                        postgres
                            .sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'");
                    }
                }
            });
        }
    });
    let log = rig.replicas[0].events_since("0");
    assert_eq!(log.len(), 180);
    streams.into_iter().for_each(|stream| assert_eq!(stream.take(180).collect::<Vec<_>>(), log));
}

#[test]
fn a_replica_that_stalls_in_a_transaction_is_cut_off() {
    let rig = Rig::start(1, None, &[]);
    let mut stalled =
        rig.postgres.psql().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let begin = "BEGIN; SELECT pg_advisory_xact_lock('journal'::regclass::oid::bigint);\n";
    stalled.stdin.as_mut().unwrap().write_all(begin.as_bytes()).unwrap();
    eventually_eq(|| rig.postgres.sql("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"), "1");
    rig.replicas[0].put(map("a", 1));
    stalled.stdin.take().unwrap().write_all(b"COMMIT;\n").unwrap();
    assert!(!stalled.wait().unwrap().success());
}

#[test]
fn a_replica_that_is_behind_the_journal_loses_nothing_and_one_that_is_ahead_of_the_database_stops() {
    let mut rig = Rig::start(2, None, &[]);
    let (a, b) = (&rig.replicas[0], &rig.replicas[1]);
    a.put(map("gone", 0));
    let (backup, stream) = (rig.postgres.dump(), follow(&format!("{}/v1/events?after=0", b.url), &[]).unwrap());
    b.process.signal(Signal::STOP);
    (0..5).for_each(|n| drop(a.put(map("a", n))));
    a.cli("delete configmap/gone").ok();
    rig.postgres.sql("DELETE FROM journal WHERE position < (SELECT max(position) FROM journal)");
    b.process.signal(Signal::CONT);
    assert_eq!(stream.take(7).collect::<Vec<_>>(), a.events_since("0"));
    assert_eq!(b.send("GET", "/v1/configmaps", "").json(), a.send("GET", "/v1/configmaps", "").json());

    run_with_input(rig.postgres.psql().arg("--single-transaction").args(["-f", "-"]), backup).ok();
    for replica in &mut rig.replicas {
        assert!(!replica.process.wait().success());
        assert_contains(replica.process.log(), "the database was restored");
    }
}

#[test]
fn without_the_database_a_replica_is_not_ready_but_serves_artifacts_and_recovers() {
    let mut rig = Rig::start(2, None, &[]);
    let (repo, follower) = (rig.git.repo("r", &[("f", "1")]), &rig.replicas[1]);
    let built = follower.build(bundle("b", json!([repo.include("i", json!({}))])));
    rig.postgres.restart(Signal::QUIT, || {
        assert_eq!(
            ["/readyz", "/healthz", "/v1/bundles"].map(|route| follower.send("GET", route, "").status),
            [503, 200, 503]
        );
        assert_eq!(follower.send("PUT", &route("configmap", "a"), &map("a", 1).to_string()).status, 503);
        assert_eq!(content(follower, &built), "1");
    });
    eventually_eq(|| follower.send("GET", "/readyz", "").status, 200);
    repo.commit(&[("f", "2")]);
    assert_eq!(content(follower, &follower.reconcile("b")), "2");
}

#[test]
fn during_a_rolling_restart_a_client_that_tries_the_next_replica_never_fails() {
    let mut rig = Rig::start(3, Some(S3::start()), &[]);
    let repo = rig.git.repo("r", &[("f", "0")]);
    let newest = parking_lot::Mutex::new(rig.replicas[0].build(bundle("b", json!([repo.include("i", json!({}))]))));
    let urls: Vec<String> = rig.replicas.iter().map(|replica| replica.artifact_url.clone()).collect();
    let (downloads, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    thread::scope(|scope| {
        let client = scope.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                let (first, artifact) =
                    (downloads.fetch_add(1, Ordering::Relaxed), newest.lock()["status"]["artifact"].clone());
                download(&urls[first % 3], &artifact).or_else(|_| download(&urls[(first + 1) % 3], &artifact)).unwrap();
            }
        });
        let _end = OnDrop(|| is_over.store(true, Ordering::Relaxed));
        for round in 0..6 {
            // As a pod does, it comes back with an empty disk.
            let replica = &mut rig.replicas[round % 3];
            assert!(replica.process.terminate().success());
            std::fs::remove_dir_all(replica.data("")).unwrap();
            replica.restart();
            repo.write("noise", noise(round as u64, 300_000));
            repo.commit(&[("f", &round.to_string())]);
            let revised = replica.reconcile("b");
            *newest.lock() = revised;
            let goal = downloads.load(Ordering::Relaxed) + 10;
            eventually_eq(|| client.is_finished() || downloads.load(Ordering::Relaxed) >= goal, true);
        }
    });
    assert_eq!(rig.replicas[0].revisions("b").len(), 7);
}

#[test]
fn a_replica_that_does_not_fit_its_database_is_refused() {
    let rig = Rig::start(1, None, &[]);
    let serve = |url: &str| {
        rig.replicas[0].cli(&format!(
            "serve --data-dir other --listen 127.0.0.1:0 --artifact-listen 127.0.0.1:0 --database-url {url}"
        ))
    };
    assert_contains(serve(&rig.postgres.url).fails(1), "--secret-key-file");
    let mut alone = Server::start(&[]);
    alone.process.kill();
    let moved = format!(
        "serve --data-dir data --listen 127.0.0.1:0 --artifact-listen 127.0.0.1:0 --database-url {}",
        rig.postgres.url
    );
    assert_contains(alone.cli(&moved).fails(1), "an installation of its own");
    rig.postgres.sql("CREATE DATABASE latin ENCODING 'LATIN1' LOCALE 'C' TEMPLATE template0");
    for (url, cause) in [
        (format!("{}?dbname=latin", rig.postgres.url), "ENCODING 'UTF8'"),
        (rig.postgres.url.replace(postgres::PASSWORD, "mistyped"), "password authentication failed"),
        (format!("{}?sslmode=require", rig.postgres.url), "check sslmode"),
        (format!("{}?sslmode=mistyped", rig.postgres.url), "sslmode in --database-url must be"),
        (format!("{}?sslrootcert=mistyped", rig.postgres.url), "sslrootcert in --database-url must name"),
        ("mysql://sheaf:mistyped@127.0.0.1/x".to_owned(), "write postgres://"),
    ] {
        let refusal = serve(&url).fails(1);
        assert!(refusal.contains(cause) && !refusal.contains("mistyped"), "{refusal}");
    }
}
