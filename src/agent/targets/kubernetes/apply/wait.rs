//! Waits for applied objects to be healthy.

use std::time::Duration;

use serde_json::Value;

use super::{
    super::{
        objects::{Objects, concurrently},
        spec,
    },
    Applied, Run, TargetError, jobs,
};
use crate::{
    cluster::{
        health::{self, Health},
        json::text,
    },
    model::{InventoryEntry, Key, Kind},
    support::{backoff::Backoff, clock},
};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(2) };

/// An object whose health can change.
#[derive(Clone)]
pub struct Watched {
    entry: InventoryEntry,
    is_healthy: bool,
    expires: bool,
}

impl Watched {
    /// `None` if the run will not need to read the object again.
    pub fn new(run: &Run, entry: &InventoryEntry, live: &Value) -> Option<Self> {
        // A Consumer cannot be Ready before its own run has ended.
        let is_self = entry.api_version == Kind::Consumer.api_version()
            && entry.kind == Kind::Consumer.to_string()
            && Key::new(&entry.namespace, &entry.name) == run.consumer().metadata.key();
        if is_self || !spec(run.consumer()).is_ok_and(|target| target.wait) {
            return None;
        }
        let (is_healthy, expires) = (health::of(live, clock::now()) == Health::Current, jobs::expires(entry, live));
        if expires {
            jobs::note(run, entry, live, text(live, "/metadata/resourceVersion"));
        }
        // Kinds without a generation or a status, such as ConfigMaps, have nothing to report.
        let can_change = !is_healthy || !live["status"].is_null() || !live["metadata"]["generation"].is_null();
        can_change.then(|| Self { entry: entry.clone(), is_healthy, expires })
    }

    async fn health(&self, run: &Run, objects: &Objects<'_>) -> Health {
        if self.expires { jobs::follow(run, objects, &self.entry).await } else { health_of(objects, &self.entry).await }
    }
}

pub async fn health_of(objects: &Objects<'_>, entry: &InventoryEntry) -> Health {
    match objects.get(entry).await {
        Ok(Some(live)) => health::of(&live, clock::now()),
        Ok(None) => Health::InProgress("it is gone".into()),
        Err(error) => Health::InProgress(error.to_string()),
    }
}

pub async fn await_health(run: &Run, objects: &Objects<'_>, applied: &Applied) -> Result<(), TargetError> {
    let mut unhealthy: Vec<&Watched> = applied.watched.iter().filter(|watched| !watched.is_healthy).collect();
    let mut pause = Pause::new(run);
    while !unhealthy.is_empty() {
        run.start_waiting();
        let mut waiting = still_unhealthy(run, objects, &unhealthy).await?;
        // What was healthy at first may have broken meanwhile.
        if waiting.is_empty() && unhealthy.len() < applied.watched.len() {
            waiting = still_unhealthy(run, objects, &applied.watched.iter().collect::<Vec<_>>()).await?;
        }
        if let Some((first, why)) = waiting.first() {
            pause.waiting_for(&first.entry, why).await;
        }
        unhealthy = waiting.into_iter().map(|(watched, _)| watched).collect();
    }
    Ok(())
}

async fn still_unhealthy<'a>(
    run: &Run,
    objects: &Objects<'_>,
    watched: &[&'a Watched],
) -> Result<Vec<(&'a Watched, String)>, String> {
    let found = concurrently(watched.iter().map(|watched| watched.health(run, objects)).collect()).await;
    let mut waiting = Vec::new();
    for (&watched, health) in watched.iter().zip(found) {
        match health {
            Health::Current => {}
            Health::InProgress(why) => waiting.push((watched, why)),
            Health::Failed(why) => {
                return Err(format!("{} has failed: {why}", watched.entry));
            }
        }
    }
    Ok(waiting)
}

/// Sleeps longer each time, and says why whenever that changes.
pub struct Pause<'a> {
    run: &'a Run,
    count: u32,
    last_line: String,
}

impl<'a> Pause<'a> {
    pub fn new(run: &'a Run) -> Self {
        Self { run, count: 0, last_line: String::new() }
    }

    pub async fn waiting_for(&mut self, entry: &InventoryEntry, why: &str) {
        let line = format!("waiting for {entry}: {why}\n");
        if line != self.last_line {
            self.run.print(&line);
            self.last_line = line;
        }
        self.count += 1;
        tokio::time::sleep(BACKOFF.after(self.count)).await;
    }
}
