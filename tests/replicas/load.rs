//! The clients of a run with faults.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering},
    thread,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    agents::Agents,
    checker::{self, Acknowledged, Missed},
    rig::download_if_there,
    support::{git::Repo, server::*, *},
};

/// The object whose event ends the subscribers.
pub const END: &str = "default/end";

/// The clients, and what they have seen.
#[derive(Default)]
pub struct Load {
    pub apis: Vec<String>,
    pub artifact_urls: Vec<String>,
    pub is_over: AtomicBool,
    pub has_failed: AtomicBool,
    pub writes: Mutex<Vec<Acknowledged>>,
    pub seen: [Mutex<Vec<Value>>; 3],
    pub downloads: AtomicUsize,
    pub missed: Mutex<Vec<Missed>>,
}

impl Load {
    /// Sets the pace of a client. Nothing is awaited by it.
    fn ticks(&self, period: u64) -> impl Iterator<Item = u64> {
        (1..).take_while(move |_| {
            thread::sleep(Duration::from_millis(period));
            !self.is_over.load(Ordering::Relaxed)
        })
    }

    pub fn write(&self, writer: usize, mut random: fastrand::Rng) {
        for value in self.ticks(200) {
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
    pub fn subscribe(&self, subscriber: usize) {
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

    /// From any replica that answers. Returns whether that had the artifact.
    fn download(&self, announced: &Value, random: &mut fastrand::Rng) -> bool {
        let found = eventually(|| download_if_there(&self.artifact_urls[random.usize(..3)], announced));
        self.downloads.fetch_add(usize::from(found.is_some()), Ordering::Relaxed);
        found.is_some()
    }

    /// Takes one of the last announcements, some of which are about to expire or have done so.
    pub fn download_announced(&self, mut random: fastrand::Rng) {
        for _ in self.ticks(50) {
            let age = if random.bool() { 0 } else { random.usize(..12) };
            let event = checker::revisions(&self.seen[random.usize(..3)].lock()).nth_back(age).cloned();
            if let Some(event) = event.filter(|event| !self.download(&event["data"], &mut random)) {
                self.missed.lock().push(Missed { event, at: Timestamp::now() });
            }
        }
    }

    /// Takes what a Consumer has applied last. That may be gone only if the Consumer has moved on.
    pub fn download_in_use(&self, mut random: fastrand::Rng) {
        // `files` shows the revision of its slower root, for which the gate may have chosen a newer one.
        for (name, _) in ["base", "top", "held"].into_iter().cycle().zip(self.ticks(150)) {
            let applied = self.last_applied(name, &mut random);
            let is_meant = |event: &&Value| event["data"]["revision"] == applied;
            let event = checker::revisions(&self.seen[random.usize(..3)].lock()).rfind(is_meant).cloned();
            if event.is_some_and(|event| !self.download(&event["data"], &mut random)) {
                assert_ne!(self.last_applied(name, &mut random), applied, "the revision of {name} is gone");
            }
        }
    }

    fn last_applied(&self, name: &str, random: &mut fastrand::Rng) -> Value {
        eventually(|| {
            let answer =
                http::send("GET", &format!("{}{}", self.apis[random.usize(..3)], route("consumer", name)), &[], b"")?;
            if answer.status == 200 {
                Ok(answer.json()["status"]["lastAppliedRevision"].take())
            } else {
                Err(answer.text())
            }
        })
    }

    /// Enters in the journal each change that it finds in the agents' directories.
    pub fn watch_directories(&self, agents: &Agents) {
        let mut last = [None, None];
        for _ in self.ticks(50) {
            for (agent, last) in last.iter_mut().enumerate() {
                if let Some(found) = agents.directory(agent).filter(|found| Some(found) != last.as_ref()) {
                    agents.note(last.insert(found));
                }
            }
        }
    }

    pub fn push(&self, repos: &[Repo]) {
        for n in self.ticks(400) {
            repos[n as usize % 2].commit(&[("f", &n.to_string())]);
        }
    }

    /// Waits until a subscriber has seen a new revision.
    pub fn await_revision(&self) {
        let revisions = || self.seen.iter().map(|seen| checker::revisions(&seen.lock()).count()).max();
        let before = revisions();
        eventually_eq(|| revisions() > before, true);
    }
}
