//! What the store promises on any database. `tests/replicas` runs these on PostgreSQL.

use std::{
    fs,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    Database,
    support::{git::*, server::*, *},
};

fn start(args: &[&str]) -> (Database, Server) {
    let database = Database::start();
    let server = Server::start(&[&database.args(), args].concat());
    (database, server)
}

/// What a server says that cannot start on the data of one that has stopped.
fn refusal(database: &Database, server: &Server, args: &[&str]) -> String {
    let serve = "serve --data-dir data --listen 127.0.0.1:0 --artifact-listen 127.0.0.1:0".split(' ');
    process::run(server.client().args(serve).args(database.args()).args(args)).fails(1)
}

fn map(name: &str, value: &str) -> Value {
    object("ConfigMap", name, json!({"data": {"k": value}}))
}

#[test]
fn nothing_acknowledged_is_lost_and_no_event_is_lost_or_doubled() {
    let (git, (_database, mut server)) = (GitServer::start(), start(&[]));
    let repo = git.repo("r", &[("f", "start")]);
    server.build(with(bundle("base", json!([repo.include("i", json!({}))])), json!({"spec": {"interval": "10ms"}})));
    server.build(bundle("top", json!([{"name": "base", "bundle": {"name": "base"}}])));
    let (url, first) = (server.url.clone(), server.cursor());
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
                let last = seen.lock().unwrap().last().map_or(first.clone(), |event| text(&event["id"]));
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
    let (seen, log) = (seen.into_inner().unwrap(), server.events_since(&first));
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
    let (git, (_database, mut server)) = (GitServer::start(), start(&[]));
    let repo = git.repo("r", &[("f", "1")]);
    server.build(bundle("base", json!([repo.include("i", json!({}))])));
    server.build(bundle("top", json!([{"name": "base", "bundle": {"name": "base"}}])));
    let (cursor, fetches) = (server.cursor(), { git.behaviour().fetches });
    server.restart();
    server.reconcile("top");
    assert_eq!((server.cursor(), { git.behaviour().fetches }), (cursor, fetches));
}

#[test]
fn a_reader_that_falls_far_behind_misses_nothing_and_holds_up_nobody() {
    let (_database, server) = start(&[]);
    let slow = follow(&format!("{}/v1/events", server.url), &[]).unwrap();
    let cursor = server.cursor();
    let manifests: Vec<String> = (0..1500).map(|n| map(&format!("m{n}"), "").to_string()).collect();
    std::thread::scope(|scope| {
        for chunk in manifests.chunks(100) {
            scope.spawn(|| chunk.iter().for_each(|manifest| drop(server.put(serde_json::from_str(manifest).unwrap()))));
        }
    });
    assert_eq!(slow.take(1500).collect::<Vec<_>>(), server.events_since(&cursor));
}

#[test]
fn a_cursor_that_is_pruned_foreign_or_from_after_a_backup_is_gone() {
    let status = |server: &Server, cursor: &str| {
        http::open("GET", &format!("{}/v1/events?after={cursor}", server.url), &[], b"").unwrap().status()
    };
    let (database, mut server) = start(&[]);
    server.put(map("a", "1"));
    let before_backup = server.cursor();
    assert!(server.process.terminate().success());
    let backup = database.backup(&server);
    server.restart();
    server.put(map("a", "2"));
    let after_backup = server.cursor();
    server.process.kill();
    database.restore(&server.data(""), &backup);
    server.restart();
    assert_eq!(server.get("configmap", "a")["data"]["k"], "1");
    (3..6).for_each(|n| drop(server.put(map("a", &n.to_string()))));
    assert_eq!((status(&server, &before_backup).as_u16(), status(&server, &after_backup).as_u16()), (200, 410));

    let (_database, brief) = start(&["--event-retention", "100ms"]);
    let first = brief.cursor();
    brief.put(map("a", "1"));
    assert_eq!(status(&brief, &before_backup), 410);
    eventually_eq(|| status(&brief, &first), 410);
    assert_eq!(status(&brief, &brief.cursor()), 200);
}

#[test]
fn a_restore_takes_no_target_back_and_leaves_none_falsely_ready() {
    let (git, (database, mut server)) = (GitServer::start(), start(&[]));
    let (repo, home, names) = (git.repo("r", &[("f", "1")]), server.dir.path().to_owned(), ["live", "held"]);
    let start_agent = |server: &Server| {
        let mut command = server.client();
        command.args(["agent", "--data-dir", "agent", "--command", "sh=sh"]);
        process::Daemon::start(&mut command, &server.dir.path().join("agent.log"))
    };
    // The versions that a target was given, without repeats.
    let runs = |name: &str| {
        let mut versions = fs::read(home.join(name)).unwrap_or_default();
        versions.dedup();
        String::from_utf8(versions).unwrap()
    };
    let mut agent = start_agent(&server);
    for name in names {
        server.build(bundle(name, json!([repo.include("i", json!({}))])));
        let command = json!({"name": "sh", "args": ["-c", format!("cat f >> {}", home.join(name).display())]});
        server.put(consumer(name, name, json!({"interval": "200ms", "target": {"command": command}})));
        server.reason("consumer", name, "Succeeded");
    }
    server.patch("bundle", "held", json!({"suspend": true}));
    assert!(server.process.terminate().success());
    let backup = database.backup(&server);

    server.restart();
    server.patch("bundle", "held", json!({"suspend": false}));
    repo.commit(&[("f", "2")]);
    server.reconcile("live");
    eventually_eq(|| names.map(runs), ["12", "12"]);
    // With Git away, the restored Bundles go on serving the older revision.
    let away = repo.dir.with_extension("away");
    fs::rename(&repo.dir, &away).unwrap();
    for restarts_agent in [false, true] {
        server.process.kill();
        database.restore(&server.data(""), &backup);
        if restarts_agent {
            agent.kill();
            agent = start_agent(&server);
        }
        server.restart();
        if restarts_agent {
            // As `serve -f` does with a manifest that was edited after the backup.
            server.patch("consumer", "live", json!({"timeout": "1m"}));
            server.until("consumer", "live", |_| true);
        }
        eventually(|| {
            assert_eq!(names.map(runs), ["12", "12"]);
            let reasons = names.map(|name| condition(&server.get("consumer", name), "Ready")["reason"].clone());
            if reasons == ["TargetAhead", "TargetAhead"] { Ok(()) } else { Err(format!("{reasons:?}")) }
        });
    }
    fs::rename(&away, &repo.dir).unwrap();
    let newest = revision(&server.reconcile("live"));
    assert_eq!(server.reason("consumer", "live", "Succeeded")["status"]["lastAppliedRevision"], newest);
    assert_eq!(names.map(runs), ["12", "12"]);
    server.cli("reconcile consumer/held").ok();
    assert_eq!(names.map(runs), ["12", "121"]);
}

#[test]
fn a_restore_mends_a_consumer_that_was_deleted_since_and_holds_one_that_was_made_since() {
    let (git, (database, mut server)) = (GitServer::start(), start(&["--agent", "--command", "sh=sh"]));
    let (repo, home) = (git.repo("r", &[("f", "1")]), server.dir.path().to_owned());
    let runs = |name: &str| fs::read_to_string(home.join(name)).unwrap_or_default();
    let journaling = |name: &str, bundle: &str| {
        let command = json!({"name": "sh", "args": ["-c", format!("cat f >> {}", home.join(name).display())]});
        consumer(name, bundle, json!({"target": {"command": command}}))
    };
    server.build(bundle("b", json!([repo.include("i", json!({}))])));
    server.put(journaling("deleted", "b"));
    server.reason("consumer", "deleted", "Succeeded");
    assert!(server.process.terminate().success());
    let backup = database.backup(&server);

    server.restart();
    server.cli("delete consumer/deleted").ok();
    repo.commit(&[("f", "2")]);
    server.reconcile("b");
    server.put(journaling("made", "b"));
    server.reason("consumer", "made", "Succeeded");
    assert!(server.process.terminate().success());
    fs::rename(&repo.dir, repo.dir.with_extension("away")).unwrap();
    database.restore(&server.data(""), &backup);
    server.restart();
    eventually_eq(|| runs("deleted"), "11");
    server.put(journaling("made", "b"));
    server.reason("consumer", "made", "TargetAhead");
    assert_eq!(runs("made"), "2");
}

#[test]
fn any_text_and_any_deletion_survive_a_restart() {
    let (_database, mut server) = start(&[]);
    let odd = "'); DROP TABLE objects; -- \0 \\u0000 \\ \" $1 \u{1f33e} \r\n";
    [map("odd", odd), map("gone", ""), map("other/gone", "")].into_iter().for_each(|map| drop(server.put(map)));
    server.cli("delete configmap/gone").ok();
    let (before, events) = (server.send("GET", "/v1/configmaps", "").json(), server.events_since("0"));
    server.restart();
    assert_eq!((&before, &events), (&server.send("GET", "/v1/configmaps", "").json(), &server.events_since("0")));
    assert_eq!((before["items"].as_array().unwrap().len(), text(&before["items"][0]["data"]["k"])), (2, odd.into()));
}

#[test]
fn the_statements_of_a_change_do_not_grow_with_its_objects() {
    let (git, (_database, server)) = (GitServer::start(), start(&[]));
    let repo = git.repo("r", &[("f", "1")]);
    server.build(bundle("base", json!([repo.include("i", json!({}))])));
    for n in 0..30 {
        server.build(bundle(&format!("top{n}"), json!([{"name": "base", "bundle": {"name": "base"}}])));
    }
    let counts =
        || ["store_transactions_total", "store_statements_total", "events_total"].map(|name| server.metric(name));
    let before = counts();
    server.reconcile("base");
    assert_eq!(counts(), before);
    repo.commit(&[("f", "2")]);
    server.reconcile("base");
    assert_eq!(counts(), [before[0] + 1.0, before[1] + 3.0, before[2] + 31.0]);
}

#[test]
fn secrets_are_encrypted_and_their_key_can_be_rotated() {
    let (key, value) = (tempfile::NamedTempFile::new().unwrap(), "a-value-that-nobody-may-read");
    let (old, new, args) =
        ("the old key, long enough", "the new key, long enough", ["--secret-key-file", key.path().to_str().unwrap()]);
    fs::write(&key, old).unwrap();
    let (database, mut server) = start(&args);
    server.put(object("Secret", "s", json!({"stringData": {"k": value}})));
    server.put(consumer(
        "c",
        "b",
        json!({"valuesFrom": [{"kind": "Secret", "name": "s"}], "target": {"command": {"name": "c"}}}),
    ));
    server.process.kill();
    let stored = String::from_utf8_lossy(&database.backup(&server)).into_owned();
    assert!(
        stored.contains("valuesFrom") && !stored.contains(value) && !stored.contains(&BASE64_STANDARD.encode(value))
    );

    for (keys, complaint) in [(new, "encrypted under another key"), ("short", "at least 16 characters")] {
        fs::write(&key, keys).unwrap();
        assert_contains(refusal(&database, &server, &args), complaint);
    }
    for keys in [format!("{new}\r\n{old}\n"), new.to_owned()] {
        fs::write(&key, keys).unwrap();
        server.restart();
        let request = json!({"agent": "default", "holder": "test", "leaseDuration": "1s"}).to_string();
        assert_eq!(
            server.send("POST", &format!("{}/claim", route("consumer", "c")), &request).json()["values"]["k"],
            value
        );
    }
}

#[test]
fn a_database_from_a_newer_release_is_refused_untouched() {
    let (database, mut server) = start(&[]);
    server.put(map("a", "1"));
    assert!(server.process.terminate().success());
    database.sql(
        &server,
        "INSERT INTO _sqlx_migrations SELECT 9999, 'newer', installed_on, success, checksum, 0 FROM _sqlx_migrations LIMIT 1",
    );
    let before = database.backup(&server);
    assert_contains(refusal(&database, &server, &[]), "written by a newer release");
    assert!(database.backup(&server) == before);
}
