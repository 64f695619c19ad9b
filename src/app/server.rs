//! Puts the store, the bundler, the bridge and the listeners together, and stops them in order.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use axum::Router;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{
    leadership::LeaderTasks,
    storage::{self, Storage},
};
use crate::{
    api::{
        self, App, Listener, artifacts, routes,
        security::{self, Security},
    },
    bridge,
    bundler::{self, Bundler, Retention},
    client::Client,
    cluster::Cluster,
    model::{
        catalog::{Catalog, Declared},
        limits::{Limits, RequestLimits},
    },
    store,
    support::{budget, clock, disk, hash::random_id, work},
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
    /// Only the objects with these labels are this server's.
    pub selector: Option<String>,
    pub wake: bridge::WakeScope,
    pub default_service_account: String,
    pub storage: Storage,
    pub allow_local: bool,
    pub git: crate::source::git::Options,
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

pub struct Server {
    pub api_url: String,
    pub artifact_url: String,
    /// For the agent of `Config::agent`.
    pub agent_client: Option<Client>,
    stopping: CancellationToken,
    shutdown_timeout: Duration,
    listeners: JoinSet<()>,
    leader_tasks: JoinSet<anyhow::Result<()>>,
    store: JoinSet<()>,
    _lock: std::fs::File,
}

impl Server {
    pub async fn start(config: Config) -> anyhow::Result<Self> {
        budget::set_size(config.request_limits.memory_budget);
        // The cluster's objects would replace those that a server without it has stored here.
        let data_dir = std::path::absolute(config.data_dir.join(if config.kubernetes { "kubernetes" } else { "" }))?;
        let cluster = if config.kubernetes { Some(Cluster::connect().await?) } else { None };
        let kubernetes = cluster.clone().map(|cluster| bridge::Options {
            cluster,
            events_addr: config.events_addr,
            selector: config.selector.unwrap_or_default(),
            wake: config.wake,
            default_service_account: config.default_service_account,
        });
        if let Some(options) = kubernetes.as_ref().filter(|options| !options.selector.is_empty()) {
            options.check().await?;
        }
        let locked = data_dir.clone();
        let lock = work::blocking(move || disk::lock(&locked, "server.lock"))
            .await
            .with_context(|| format!("cannot use the data directory {}", data_dir.display()))?;
        if let Some(file) = config.git.webhook_secret_file.clone() {
            work::blocking(move || api::read_webhook_secret(&file))
                .await
                .context("cannot use --webhook-secret-file")?;
        }
        let security::Credentials { mut access, api_tls, artifact_tls } = config.security.load(cluster.clone()).await?;
        let agent_token = config.agent.map(|agent| access.admit_own_agent(agent)).transpose()?;
        let api = Listener::bind(config.listen, "--listen", api_tls.clone())?;
        let downloads = Listener::bind(config.artifact_listen, "--artifact-listen", artifact_tls.clone())?;
        let artifact_url = config.artifact_url.unwrap_or_else(|| downloads.url.clone());
        let storage::OpenStorage { store, artifacts, task } =
            config.storage.open(&data_dir, kubernetes.as_ref()).await?;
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
        let bundler = Bundler::new(store.clone(), settings, artifacts);
        let stopping = CancellationToken::new();
        let app = App::new(store.clone(), bundler.clone(), access, config.request_limits, cluster, stopping.clone());
        let (api_url, mut listeners, mut running) = (api.url.clone(), JoinSet::new(), JoinSet::new());
        let mut listen = |listener: Listener, routes: Router<Arc<App>>| {
            listeners.spawn(listener.serve(routes.with_state(app.clone()), config.request_limits, stopping.clone()));
        };
        listen(downloads, artifacts::routes());
        if let Some(address) = config.metrics_listen {
            listen(Listener::bind(address, "--metrics-listen", None)?, routes::probes(&app));
        }
        let leader_tasks = LeaderTasks {
            store,
            bundler,
            kubernetes,
            event_retention: config.event_retention,
            event_limit: config.event_limit,
            lease: config.storage.leader_lease,
        };
        running.spawn(leader_tasks.start(stopping.clone()).await?);
        app.mark_started();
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
            leader_tasks: running,
            store: task,
            _lock: lock,
        })
    }

    /// Serves until `stop` resolves, then lets requests in progress finish.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> anyhow::Result<()> {
        tokio::select! {
            () = stop => {}
            Some(ended) = self.leader_tasks.join_next() => return ended?,
            _ = self.store.join_next() => anyhow::bail!("the store cannot go on; see the log"),
        }
        self.stopping.cancel();
        self.leader_tasks.join_all().await;
        if tokio::time::timeout(self.shutdown_timeout, self.listeners.join_all()).await.is_err() {
            tracing::warn!("requests were still in progress at the end of --shutdown-timeout");
        }
        Ok(())
    }
}

fn apply_at_start(catalog: &mut Catalog, declared: Declared) {
    let id = declared.object.id();
    // Only a deletion under way is refused, and that needs this server to finish.
    if let Err(why) = catalog.apply(declared, random_id(), clock::now()) {
        tracing::warn!(why, "not applying an object");
    }
    for hold in catalog.get(&id).iter().flat_map(|object| object.operator_holds()) {
        tracing::info!(object = %id, hold = %serde_json::json!(hold), "an operator's hold stays in force");
    }
}
