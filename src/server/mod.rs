//! The HTTP API and the artifact listener, around the store and the bundler.

mod agents;
mod archives;
mod artifacts;
mod connection;
mod contents;
mod events;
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
mod routes;
mod security;
mod storage;
mod tls;
mod views;

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::{Router, extract::State, http::StatusCode};
use tokio::{sync::Semaphore, task::JoinSet};
use tokio_util::sync::CancellationToken;

use listener::Listener;
use problem::Problem;
pub use security::Security;
pub use storage::Storage;

use crate::{
    access::Access,
    bundler::{self, Bundler, Retention},
    catalog::{Catalog, Declared},
    client::Client,
    disk,
    kubernetes::{self, Cluster},
    leadership::Duties,
    limits::{Limits, RequestLimits},
    model,
    store::{self, Snapshot, Store},
    work,
};

pub struct Config {
    pub data_dir: PathBuf,
    pub listen: SocketAddr,
    pub artifact_listen: SocketAddr,
    /// Without a trailing slash. Defaults to the artifact listener's address.
    pub artifact_url: Option<String>,
    pub metrics_listen: Option<SocketAddr>,
    pub webhook_listen: Option<SocketAddr>,
    /// The cluster owns the specs.
    pub kubernetes: bool,
    /// Where Flux's notification-controller listens.
    pub events_addr: Option<String>,
    /// Only the Bundles and Consumers with these labels are this server's.
    pub selector: Option<String>,
    pub storage: Storage,
    pub allow_local: bool,
    pub git: crate::git::Options,
    pub limits: Limits,
    pub request_limits: RequestLimits,
    pub security: Security,
    /// The name of the agent that will run in this process.
    pub agent: Option<String>,
    pub wave_timeout: Duration,
    pub retention: Retention,
    pub event_retention: Duration,
    pub event_limit: u32,
    /// How long requests in progress get to finish at shutdown.
    pub shutdown_timeout: Duration,
    /// Applied in one transaction before anything is served.
    pub objects: Vec<Declared>,
}

/// What the handlers share.
struct App {
    store: Store,
    bundler: Bundler,
    settings: Arc<bundler::Settings>,
    hot: Arc<hot::Hot>,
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
    /// Has every write that any replica has acknowledged.
    async fn snapshot(&self) -> Result<Arc<Snapshot>, store::Error> {
        self.store.catch_up().await.map(|()| self.store.snapshot())
    }
}

type Shared = State<Arc<App>>;

pub struct Server {
    pub api_url: String,
    pub artifact_url: String,
    /// For the agent of `Config::agent`.
    pub agent_client: Option<Client>,
    stopping: CancellationToken,
    shutdown_timeout: Duration,
    listeners: JoinSet<()>,
    duties: JoinSet<anyhow::Result<()>>,
    store: JoinSet<()>,
    _lock: std::fs::File,
}

impl Server {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        // The cluster's objects would replace those that a server without it has stored here.
        let data_dir = std::path::absolute(config.data_dir.join(if config.kubernetes { "kubernetes" } else { "" }))?;
        let cluster = if config.kubernetes { Some(Cluster::connect().await?) } else { None };
        let kubernetes = cluster.clone().map(|cluster| kubernetes::Options {
            cluster,
            events_addr: config.events_addr,
            selector: config.selector.unwrap_or_default(),
        });
        if let Some(options) = kubernetes.as_ref().filter(|options| !options.selector.is_empty()) {
            options.check().await?;
        }
        let locked = data_dir.clone();
        let lock = work::blocking(move || disk::lock(&locked, "server.lock"))
            .await
            .with_context(|| format!("cannot use the data directory {}", data_dir.display()))?;
        if let Some(file) = config.git.webhook_secret_file.clone() {
            work::blocking(move || hooks::read_secret(&file)).await.context("cannot use --webhook-secret-file")?;
        }
        let security::Loaded { mut access, api_tls, artifact_tls } = config.security.load(cluster.clone()).await?;
        let agent_token = config.agent.map(|agent| access.admit_own_agent(agent)).transpose()?;
        let api = Listener::bind(config.listen, "--listen", api_tls.clone())?;
        let downloads = Listener::bind(config.artifact_listen, "--artifact-listen", artifact_tls.clone())?;
        let artifact_url = config.artifact_url.unwrap_or_else(|| downloads.url.clone());
        let storage::Opened { store, artifacts, task } = config.storage.open(&data_dir, kubernetes.as_ref()).await?;
        store
            .write(move |catalog| {
                catalog.begin_logs();
                config.objects.into_iter().for_each(|declared| apply_at_start(catalog, declared));
                Ok::<_, store::Error>(())
            })
            .await?;

        let settings = Arc::new(bundler::Settings {
            data_dir,
            base_url: artifact_url.clone(),
            allow_local: config.allow_local,
            has_flux_sources: config.kubernetes,
            git: config.git,
            limits: config.limits,
            wave_timeout: config.wave_timeout,
            retention: config.retention,
        });
        let bundler = Bundler::new(store.clone(), settings.clone(), artifacts);
        let stopping = CancellationToken::new();
        let started = CancellationToken::new();
        let app = Arc::new(App {
            store: store.clone(),
            bundler,
            settings,
            hot: hot::Hot::new(),
            views: views::Views::new(),
            access: Arc::new(access),
            request_limits: config.request_limits,
            subscribers: Arc::new(Semaphore::new(config.request_limits.max_subscribers as usize)),
            cluster,
            started,
            stopping: stopping.clone(),
        });
        let (api_url, mut listeners, mut running) = (api.url.clone(), JoinSet::new(), JoinSet::new());
        let mut listen = |listener: Listener, routes: Router<Arc<App>>| {
            listeners.spawn(listener.serve(routes.with_state(app.clone()), app.request_limits, stopping.clone()));
        };
        listen(downloads, artifacts::routes());
        if let Some(address) = config.metrics_listen {
            listen(Listener::bind(address, "--metrics-listen", None)?, routes::probes(&app));
        }
        let duties = Duties {
            store,
            bundler: app.bundler.clone(),
            kubernetes,
            event_retention: config.event_retention,
            event_limit: config.event_limit,
            lease: config.storage.leader_lease,
        };
        running.spawn(duties.start(stopping.clone()).await?);
        app.started.cancel();
        if let Some(address) = config.webhook_listen {
            listen(Listener::bind(address, "--webhook-listen", api_tls)?, routes::webhook(&app));
        }
        listen(api, routes::api(&app));
        let mut agent_client = None;
        if let Some(token) = agent_token {
            // On ports of its own, the agent needs no authority, no name in the certificate and no free connection.
            let mut open = |routes| {
                let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), "--agent", None)?;
                let url = listener.url.clone();
                listen(listener, routes);
                anyhow::Ok(url)
            };
            let client = Client::new(&open(routes::api(&app))?)?.with_token(&token)?;
            agent_client = Some(match artifact_tls {
                Some(_) => client.with_shortcut(artifact_url.clone(), open(artifacts::routes())?),
                None => client,
            });
        }
        Ok(Self {
            api_url,
            artifact_url,
            agent_client,
            stopping,
            shutdown_timeout: config.shutdown_timeout,
            listeners,
            duties: running,
            store: task,
            _lock: lock,
        })
    }

    /// Serves until `stop` resolves, then lets requests in progress finish.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            () = stop => {}
            Some(ended) = self.duties.join_next() => return ended?,
            _ = self.store.join_next() => anyhow::bail!("the store cannot go on; see the log"),
        }
        self.stopping.cancel();
        self.duties.join_all().await;
        if tokio::time::timeout(self.shutdown_timeout, self.listeners.join_all()).await.is_err() {
            tracing::warn!("requests were still in progress at the end of --shutdown-timeout");
        }
        Ok(())
    }
}

fn apply_at_start(catalog: &mut Catalog, declared: Declared) {
    let id = declared.object.id();
    // Only a deletion under way is refused, and that needs this server to finish.
    if let Err(why) = catalog.apply(declared, model::now()) {
        tracing::warn!(why, "not applying an object");
    }
    for hold in catalog.get(&id).iter().flat_map(|object| object.operator_holds()) {
        tracing::info!(object = %id, hold = %serde_json::json!(hold), "an operator's hold stays in force");
    }
}

async fn readiness(State(app): Shared) -> Result<&'static str, Problem> {
    if !app.started.is_cancelled() {
        Err(Problem::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the cluster's objects are not read yet; see the server's log",
        ))
    } else if app.store.is_healthy().await {
        Ok("ok\n")
    } else {
        Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the store does not answer; see the server's log"))
    }
}
