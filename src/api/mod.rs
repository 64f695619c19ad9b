//! The HTTP API and the artifact listener, around the store and the bundler.

pub mod access;
mod agents;
mod approvals;
mod archives;
pub mod artifacts;
mod body;
mod connection;
mod contents;
mod dashboard;
mod events;
mod extract;
mod guard;
mod holds;
mod hooks;
mod hot;
mod listener;
mod monitoring;
mod objects;
pub mod openapi;
mod origin;
mod overview;
mod page;
mod problem;
mod reload;
pub mod routes;
pub mod security;
mod tls;
mod views;

use std::sync::Arc;

use axum::extract::State;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use access::Access;
pub use hooks::read_secret as read_webhook_secret;
pub use listener::Listener;
use problem::Problem;

use crate::{
    bundler::{self, Bundler},
    cluster::Cluster,
    model::{ProblemCode, limits::RequestLimits},
    store::{self, Snapshot, Store},
};

/// What the handlers share.
pub struct App {
    store: Store,
    bundler: Bundler,
    settings: Arc<bundler::Settings>,
    hot: Arc<hot::ArtifactCache>,
    views: views::Views,
    access: Arc<Access>,
    request_limits: RequestLimits,
    /// A permit for each event stream that may be open.
    subscribers: Arc<Semaphore>,
    /// Present when the cluster owns the specs.
    cluster: Option<Cluster>,
    /// Cancelled once the store has what the cluster had at the start.
    started: CancellationToken,
    stopping: CancellationToken,
}

impl App {
    pub fn new(
        store: Store,
        bundler: Bundler,
        access: Access,
        request_limits: RequestLimits,
        cluster: Option<Cluster>,
        stopping: CancellationToken,
    ) -> Arc<Self> {
        Arc::new(Self {
            store,
            settings: bundler.settings.clone(),
            bundler,
            hot: hot::ArtifactCache::new(),
            views: views::Views::new(),
            access: Arc::new(access),
            request_limits,
            subscribers: Arc::new(Semaphore::new(request_limits.max_subscribers as usize)),
            cluster,
            started: CancellationToken::new(),
            stopping,
        })
    }

    /// From now on the readiness probe can pass.
    pub fn mark_started(&self) {
        self.started.cancel();
    }

    /// Has every write that any replica has acknowledged.
    async fn snapshot(&self) -> Result<Arc<Snapshot>, store::Error> {
        self.store.catch_up().await.map(|()| self.store.snapshot())
    }
}

type Shared = State<Arc<App>>;

async fn readiness(State(app): Shared) -> Result<&'static str, Problem> {
    if !app.started.is_cancelled() {
        Err(Problem::new(ProblemCode::Unavailable, "the cluster's objects are not read yet; see the server's log"))
    } else if app.store.is_healthy().await {
        Ok("ok\n")
    } else {
        Err(Problem::new(ProblemCode::Unavailable, "the store does not answer; see the server's log"))
    }
}
