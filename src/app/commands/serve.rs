use std::{net::SocketAddr, path::PathBuf, time::Duration};

use super::{
    agent, bad_input, daemon,
    files::Files,
    options::{Namespace, check_wake_scope, parse_positive, parse_wake_scope},
};
use crate::{
    api::security::Security,
    app::{
        server::{Config, Server},
        storage::Storage,
    },
    bridge::WakeScope,
    bundler::Retention,
    model::limits::{Limits, RequestLimits},
};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("agent-options").args(agent::OPTION_IDS).multiple(true).requires("agent")))]
pub struct Args {
    /// Where the database, mirrors and artifacts are kept
    #[arg(long, env = "SHEAF_DATA_DIR", default_value = "sheaf-data", value_name = "DIR")]
    data_dir: PathBuf,
    /// The address of the API
    #[arg(long, default_value = "127.0.0.1:7480", value_name = "ADDR")]
    listen: SocketAddr,
    /// The address for downloads
    #[arg(long, default_value = "127.0.0.1:7490", value_name = "ADDR")]
    artifact_listen: SocketAddr,
    /// How consumers reach that address [default: the address itself]
    #[arg(long, value_name = "URL", value_parser = parse_base_url)]
    artifact_url: Option<String>,
    #[command(flatten)]
    files: Files,
    /// Let Bundles and BundleSets read repositories on this machine's disk
    #[arg(long)]
    allow_local: bool,
    /// Take Bundles, BundleSets and Consumers from the cluster, and publish ExternalArtifacts for Flux
    #[arg(long, conflicts_with = "paths")]
    kubernetes: bool,
    /// The address of Flux's notification-controller, to post events to
    #[arg(long, value_name = "URL", value_parser = parse_base_url, requires = "kubernetes")]
    events_addr: Option<String>,
    /// Serve and wake only the objects that have these labels, as one shard of several
    #[arg(long, value_name = "SELECTOR", requires = "kubernetes")]
    watch_label_selector: Option<String>,
    /// End the needless waits of Flux's Kustomizations and HelmReleases in these namespaces, or '*' for all
    #[arg(long, value_name = "NAMESPACES", value_delimiter = ',', value_parser = parse_wake_scope, requires = "kubernetes")]
    wake_flux: Vec<String>,
    /// An address for only /healthz, /readyz and /metrics, which asks for no token
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<SocketAddr>,
    /// An address for only /v1/hooks/git, which can face the internet while the API does not
    #[arg(long, value_name = "ADDR")]
    webhook_listen: Option<SocketAddr>,
    /// Also run an agent in this process
    #[arg(long)]
    agent: bool,
    /// How long a wave waits for a slow build before it publishes the others
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = parse_positive)]
    wave_timeout: Duration,
    /// How long requests in progress may take to finish after SIGTERM
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = parse_positive)]
    shutdown_timeout: Duration,
    /// How many revisions of each Bundle to keep
    #[arg(long, default_value_t = 10, value_name = "N", help_heading = "Retention")]
    retention_count: usize,
    /// How long to keep a superseded revision beyond those, and an unused mirror or cached run
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = parse_positive, help_heading = "Retention")]
    retention_age: Duration,
    /// How long to keep events
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = parse_positive, help_heading = "Retention")]
    event_retention: Duration,
    /// How many events to keep at most
    #[arg(long, default_value_t = 100_000, value_name = "N", help_heading = "Retention")]
    event_limit: u32,
    #[command(flatten)]
    storage: Storage,
    #[command(flatten)]
    security: Security,
    #[command(flatten)]
    agent_options: agent::Options,
    #[command(flatten)]
    git: crate::source::git::Options,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    request_limits: RequestLimits,
    #[command(flatten)]
    logs: daemon::Logs,
}

fn parse_base_url(text: &str) -> Result<String, String> {
    let url =
        url::Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none());
    let url = url.filter(|url| url.password().is_none()).ok_or("write a URL such as http://sheaf.example.com:7490")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    args.security.check(args.listen, args.webhook_listen, args.kubernetes).map_err(bad_input)?;
    check_wake_scope(&args.wake_flux)?;
    let manifests =
        if args.files.paths.is_empty() { Vec::new() } else { args.files.load(&Namespace { given: None })? };
    for manifest in &manifests {
        manifest
            .document
            .admit_without_cluster(args.allow_local, &args.limits)
            .map_err(|error| manifest.refuse(&error))?;
    }
    let stop = daemon::start(&args.logs)?;
    if args.artifact_url.is_none() && args.artifact_listen.ip().is_unspecified() {
        tracing::warn!("artifact URLs will work only on this machine; set --artifact-url");
    }
    if args.security.artifact_tls_cert_file.is_some()
        && args.artifact_url.as_ref().is_some_and(|url| url.starts_with("http:"))
    {
        tracing::warn!("downloads need TLS, but --artifact-url starts with http://");
    }
    for (flag, value) in [("--artifact-store", &args.storage.artifact_store), ("--artifact-url", &args.artifact_url)] {
        if args.storage.database_url.is_some() && value.is_none() {
            tracing::warn!("for several replicas, give them all one {flag}");
        }
    }
    let starting = Server::start(Config {
        kubernetes: args.kubernetes,
        events_addr: args.events_addr,
        selector: args.watch_label_selector,
        wake: WakeScope(args.wake_flux.into_iter().collect()),
        default_service_account: args.agent_options.default_service_account.clone(),
        storage: args.storage,
        metrics_listen: args.metrics_listen,
        webhook_listen: args.webhook_listen,
        data_dir: args.data_dir.clone(),
        listen: args.listen,
        artifact_listen: args.artifact_listen,
        artifact_url: args.artifact_url,
        allow_local: args.allow_local,
        git: args.git,
        limits: args.limits,
        request_limits: args.request_limits,
        security: args.security,
        agent: args.agent.then(|| args.agent_options.name.clone()),
        wave_timeout: args.wave_timeout,
        retention: Retention { count: args.retention_count, age: args.retention_age },
        event_retention: args.event_retention,
        event_limit: args.event_limit,
        shutdown_timeout: args.shutdown_timeout,
        objects: manifests.iter().map(|manifest| (&manifest.document).into()).collect(),
    });
    tokio::pin!(stop);
    let server = tokio::select! {
        server = starting => server?,
        () = &mut stop => return Ok(()),
    };
    tracing::info!(api = server.api_url, artifacts = server.artifact_url, "listening");
    if let Some(files) = daemon::open_files().filter(|files| *files < args.request_limits.max_connections.into()) {
        tracing::warn!(files, "too few files may be open for --max-connections; lower that, or raise ulimit -n");
    }

    // The agent stops first, since it needs the API to report its last results.
    let (client, mut agent_outcome) = (server.agent_client.clone(), Ok(()));
    let stop = async {
        if let Some(client) = client {
            agent_outcome = args
                .agent_options
                .agent(client, args.data_dir.join("agent"), args.limits, args.kubernetes)
                .run(stop)
                .await;
        } else {
            stop.await;
        }
    };
    server.run_until(stop).await?;
    tracing::info!("stopped");
    Ok(agent_outcome?)
}
