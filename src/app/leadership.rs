//! The work that one server does for all replicas: bundling, writing to Kubernetes, watching agents, and pruning.

use std::time::Duration;

use anyhow::Context;
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    bridge::{self, Bridge},
    bundler::Bundler,
    model::gate::Silences,
    store::{self, Store},
    support::{clock, metrics::METRICS, work},
};

const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);
const SILENCE_PERIOD: Duration = Duration::from_millis(500);

pub struct LeaderTasks {
    pub store: Store,
    pub bundler: Bundler,
    pub kubernetes: Option<bridge::Options>,
    pub event_retention: Duration,
    pub event_limit: u32,
    /// How long a leader that has gone silent keeps its place.
    pub lease: Duration,
}

impl LeaderTasks {
    /// Returns once requests can be answered. The future works until `stop`, or fails.
    pub async fn start(self, stop: CancellationToken) -> anyhow::Result<BoxFuture<'static, anyhow::Result<()>>> {
        if self.store.is_shared() {
            return Ok(async move { self.lead_when_elected(&stop).await }.boxed());
        }
        let tasks = self.start_tasks(self.store.clone()).await?;
        METRICS.leader.set(1);
        Ok(async move { stop.run_until_cancelled(until_failure(tasks)).await.unwrap_or(Ok(())) }.boxed())
    }

    async fn lead_when_elected(&self, stop: &CancellationToken) -> anyhow::Result<()> {
        loop {
            let mut term = tokio::select! {
                term = self.store.win_election(self.lease) => term,
                never = self.sweep_cache() => match never {},
                () = stop.cancelled() => return Ok(()),
            };
            let (store, epoch) = (term.store.clone(), term.epoch.0);
            tracing::info!(epoch, "leading");
            METRICS.leader.set(1);
            let ended = tokio::select! {
                () = term.keep() => None,
                failed = async { until_failure(self.start_tasks(store).await?).await } => Some(failed),
                () = stop.cancelled() => Some(Ok(())),
            };
            METRICS.leader.set(0);
            if let Some(outcome) = ended {
                // Failing that, the lease runs out.
                let _ = tokio::time::timeout(RESIGN_TIMEOUT, term.resign()).await;
                return outcome;
            }
            tracing::warn!(epoch, "no longer leading: the lease could not be renewed");
        }
    }

    /// Starts the leader's tasks, which write through `store` and end when the set is dropped.
    async fn start_tasks(&self, store: Store) -> anyhow::Result<JoinSet<()>> {
        // Until the store has what the cluster has, a build could go without its Secret.
        let bridge = match self.kubernetes.clone() {
            Some(options) => Some(tokio::select! {
                started = Bridge { options, store: store.clone(), bundler: self.bundler.clone() }.start() => started?,
                never = self.decline_requests(&store) => match never {},
            }),
            None => None,
        };
        if self.store.is_shared() {
            let _ = tokio::time::timeout(self.lease / 2, self.bundler.artifacts.list_bucket()).await;
        }
        // The bundler takes requests from here on, so nothing may come between this and its task.
        let mut tasks = JoinSet::new();
        tasks.spawn(self.bundler.start_loop(store.clone(), self.kubernetes.as_ref().map(bridge::member_writer)));
        if let Some(bridge) = bridge {
            tasks.spawn(bridge);
        }
        tasks.spawn(watch_agents(store.clone()));
        tasks.spawn(super::timers::review_gates(store.clone()));
        tasks.spawn(prune(store.clone(), self.event_retention, self.event_limit));
        tasks.spawn(sweep_bucket(store, self.bundler.clone()));
        Ok(tasks)
    }

    /// Requests wait through a short start, as through an election. One that lasts means that the cluster is away.
    async fn decline_requests(&self, store: &Store) -> std::convert::Infallible {
        if store.is_shared() {
            sleep(self.lease).await;
            Bundler::decline_questions(store).await;
        }
        std::future::pending().await
    }

    /// In the leader, the bundler does this between waves.
    async fn sweep_cache(&self) -> std::convert::Infallible {
        loop {
            sleep(self.bundler.settings.sweep_period()).await;
            let (artifacts, snapshot) = (self.bundler.artifacts.clone(), self.store.snapshot());
            work::blocking(move || artifacts.sweep(&snapshot.catalog, |_| false)).await;
        }
    }
}

/// Serving on without one of them would look healthy and publish nothing.
async fn until_failure(mut tasks: JoinSet<()>) -> anyhow::Result<()> {
    tasks.join_next().await;
    None.context("a background task stopped; please report this with the log")
}

async fn watch_agents(store: Store) {
    let mut silences = Silences::default();
    loop {
        sleep(SILENCE_PERIOD).await;
        let (snapshot, overdue);
        snapshot = store.snapshot();
        (overdue, silences) =
            work::blocking(move || (silences.review(&snapshot.catalog, clock::now()), silences)).await;
        if overdue.is_empty() {
            continue;
        }
        let recorded = store.write(|catalog| {
            overdue.into_iter().for_each(|seat| seat.record(catalog, clock::now()));
            Ok::<_, store::Error>(())
        });
        // The agents cannot write either, so their time starts again.
        if recorded.await.is_err() {
            silences = Silences::default();
        }
    }
}

async fn prune(store: Store, age: Duration, count: u32) {
    loop {
        sleep(age.clamp(Duration::from_millis(100), Duration::from_secs(10))).await;
        if let Err(error) = store.prune(age, count).await {
            tracing::warn!(%error, "cannot prune events");
        }
    }
}

async fn sweep_bucket(store: Store, bundler: Bundler) {
    let settings = &bundler.settings;
    // In three periods, a server on a copy of the database is sure to have shown itself.
    let grace = settings.retention.age.max(2 * settings.wave_timeout).max(3 * settings.sweep_period());
    let mut has_swept = false;
    loop {
        match bundler.artifacts.sweep_bucket(&store, grace).await {
            Ok(false) if has_swept => tracing::warn!(
                "a server on a copy of this database uses the same --artifact-store; nothing is removed until it has its own"
            ),
            Ok(_) => has_swept = true,
            Err(error) => tracing::warn!(%error, "cannot sweep the artifact store"),
        }
        sleep(settings.sweep_period()).await;
    }
}
