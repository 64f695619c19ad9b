//! Three replicas under load, while things break. `FAULTS`, `SEED` and `LEASE` choose another run.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    checker::{self, Acknowledged},
    rig::*,
    s3::S3,
    support::{git::Repo, server::*, *},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillLeader,
    KillAny,
    PauseLeader,
    PauseAny,
    CrashPostgres,
    RestartPostgres,
    DropConnections,
    GitOutage,
}

use Fault::*;

const FAULTS: [Fault; 8] =
    [KillLeader, KillAny, PauseLeader, PauseAny, CrashPostgres, RestartPostgres, DropConnections, GitOutage];
const END: &str = "default/end";

/// The clients, and what they have seen.
#[derive(Default)]
struct Load {
    apis: Vec<String>,
    artifact_urls: Vec<String>,
    is_over: AtomicBool,
    has_failed: AtomicBool,
    writes: Mutex<Vec<Acknowledged>>,
    seen: [Mutex<Vec<Value>>; 3],
    downloads: AtomicUsize,
}

impl Load {
    /// Sets the pace of a client. Nothing is awaited by it.
    fn ticks(&self, period: u64) -> impl Iterator<Item = u64> {
        (1..).take_while(move |_| {
            thread::sleep(Duration::from_millis(period));
            !self.is_over.load(Ordering::Relaxed)
        })
    }

    fn write(&self, writer: usize, mut random: fastrand::Rng) {
        for value in self.ticks(100) {
            let name = format!("w{writer}-{}", value % 10);
            let map = object("ConfigMap", &name, json!({"data": {"n": value.to_string()}}));
            let stored = eventually(|| {
                let url = format!("{}{}", self.apis[random.usize(..3)], route_of(&map));
                let answer = http::send("PUT", &url, &[], map.to_string().as_bytes())?;
                if answer.status < 300 { Ok(answer.json()) } else { Err(answer.text()) }
            });
            self.writes.lock().push(Acknowledged {
                name,
                generation: stored["metadata"]["generation"].as_i64().unwrap(),
                value,
            });
        }
    }

    /// Moves on to the next replica whenever a stream ends.
    fn subscribe(&self, subscriber: usize) {
        let seen = &self.seen[subscriber];
        for api in self.apis.iter().cycle().skip(subscriber).take_while(|_| !self.has_failed.load(Ordering::Relaxed)) {
            let last = seen.lock().last().map_or("0".into(), |event| text(&event["id"]));
            let Ok(response) = http::open("GET", &format!("{api}/v1/events"), &[("Last-Event-ID", &last)], b"") else {
                continue;
            };
            if response.status() == 503 {
                continue;
            }
            for event in events_of(response).take_while(|_| !self.has_failed.load(Ordering::Relaxed)) {
                let is_end = event["subject"] == END;
                seen.lock().push(event);
                if is_end {
                    return;
                }
            }
        }
    }

    /// Takes what was announced last, from any replica that answers.
    fn download(&self, mut random: fastrand::Rng) {
        for _ in self.ticks(50) {
            let newest =
                self.seen[random.usize(..3)].lock().iter().rfind(|event| event["data"]["url"].is_string()).cloned();
            if let Some(event) = newest {
                eventually(|| download(&self.artifact_urls[random.usize(..3)], &event["data"]));
                self.downloads.fetch_add(1, Ordering::Relaxed);
            }
        }
    }

    fn push(&self, repos: &[Repo]) {
        for n in self.ticks(250) {
            repos[n as usize % 2].commit(&[("f", &n.to_string())]);
        }
    }

    /// Waits until a subscriber has seen a new revision.
    fn await_revision(&self) {
        let revisions = || self.seen.iter().map(|seen| checker::revisions(&seen.lock()).count()).max();
        let before = revisions();
        eventually_eq(|| revisions() > before, true);
    }
}

/// Returns how long another replica took to lead, if the fault struck the leader.
fn inject(fault: Fault, rig: &mut Rig, load: &Load, random: &mut fastrand::Rng) -> Option<Duration> {
    let (leader, any) = (rig.leader(), random.usize(..3));
    let (victim, started) = (if matches!(fault, KillLeader | PauseLeader) { leader } else { any }, Instant::now());
    let takeover = |rig: &Rig| (victim == leader).then(|| rig.leader_other_than(victim)).map(|_| started.elapsed());
    let mut took = None;
    match fault {
        KillLeader | KillAny => {
            rig.replicas[victim].process.kill();
            took = takeover(rig);
            if random.bool() {
                std::fs::remove_dir_all(rig.replicas[victim].data("")).unwrap();
            }
            rig.replicas[victim].restart();
        }
        PauseLeader | PauseAny => {
            rig.replicas[victim].process.signal(Signal::STOP);
            let _resume = OnDrop(|| rig.replicas[victim].process.signal(Signal::CONT));
            took = takeover(rig);
            // What it was about to publish is old by the time that it wakes.
            let other = &rig.replicas[(victim + 1) % 3];
            other.revised("top", &other.get("bundle", "top"));
        }
        CrashPostgres => rig.postgres.restart(Signal::QUIT, || ()),
        RestartPostgres => rig
            .postgres
            .restart(Signal::INT, || eventually_eq(|| rig.replicas[any].send("GET", "/readyz", "").status, 503)),
        DropConnections => {
            rig.postgres.sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'sheaf'");
        }
        GitOutage => {
            rig.git.behaviour().is_down = true;
            rig.replicas[any].reason("bundle", "base", "FetchFailed");
            rig.git.behaviour().is_down = false;
        }
    }
    load.await_revision();
    took
}

#[test]
fn nothing_is_lost_reordered_or_undone_under_faults() {
    let setting = |name: &str, default: &str| std::env::var(name).unwrap_or(default.into());
    let (count, seed): (usize, u64) = (setting("FAULTS", "8").parse().unwrap(), setting("SEED", "1").parse().unwrap());
    let mut rig =
        Rig::start(3, Some(S3::start()), &["--leader-lease", &setting("LEASE", "2s"), "--retention-age", "24h"]);
    let repos = ["base", "app"].map(|name| rig.git.repo(name, &[("f", name)]));
    let polled = json!({"spec": {"interval": "200ms"}});
    let top =
        json!([repos[1].include("app", json!({})), {"name": "base", "bundle": {"name": "base"}, "toPath": "base"}]);
    rig.replicas[1].build(with(bundle("base", json!([repos[0].include("i", json!({}))])), polled.clone()));
    rig.replicas[2].build(with(bundle("top", top), polled));
    let (apis, artifact_urls) =
        rig.replicas.iter().map(|replica| (replica.url.clone(), replica.artifact_url.clone())).unzip();
    let load = &Load { apis, artifact_urls, ..Load::default() };
    let (mut random, mut injected, mut takeovers) = (fastrand::Rng::with_seed(seed), BTreeMap::new(), Vec::new());

    thread::scope(|scope| {
        let _on_failure = OnDrop(|| {
            load.has_failed.store(thread::panicking(), Ordering::Relaxed);
            load.is_over.store(true, Ordering::Relaxed);
        });
        let (repos, mut clients) = (&repos, Vec::new());
        for client in 0..3 {
            let (writing, downloading) = (random.fork(), random.fork());
            scope.spawn(move || load.subscribe(client));
            clients.extend([
                scope.spawn(move || load.write(client, writing)),
                scope.spawn(move || load.download(downloading)),
            ]);
        }
        clients.push(scope.spawn(move || load.push(repos)));
        let mut plan: Vec<Fault> = FAULTS.into_iter().cycle().take(count).collect();
        random.shuffle(&mut plan);
        for fault in plan {
            takeovers.extend(inject(fault, &mut rig, load, &mut random));
            *injected.entry(fault).or_insert(0) += 1;
        }
        load.is_over.store(true, Ordering::Relaxed);
        clients.into_iter().for_each(|client| client.join().unwrap());
        checker::everything_converges(&rig, &[("base", vec![&repos[0]]), ("top", vec![&repos[1], &repos[0]])]);
        rig.replicas[0].put(object("ConfigMap", END, json!({})));
    });

    let mut log = rig.replicas[1].events_since("0");
    log.truncate(log.iter().position(|event| event["subject"] == END).unwrap() + 1);
    checker::no_acknowledged_write_is_lost(&rig, &log, &load.writes.lock());
    checker::all_saw_one_order(&log, &load.seen.each_ref().map(|seen| seen.lock().clone()));
    checker::no_bundle_went_back(&log, &repos);
    checker::every_announced_url_serves_its_digest(&rig, &log);

    takeovers.sort();
    println!("faults: {injected:?}");
    println!(
        "writes: {}, events: {}, revisions: {}",
        load.writes.lock().len(),
        log.len(),
        checker::revisions(&log).count()
    );
    println!("downloads: {}", load.downloads.load(Ordering::Relaxed));
    println!(
        "takeovers: {}, median {:.1?}, longest {:.1?}",
        takeovers.len(),
        takeovers.get(takeovers.len() / 2),
        takeovers.last()
    );
}
