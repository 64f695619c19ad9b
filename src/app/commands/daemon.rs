//! What the long-running commands share: logs, signals and limits of the process.

use std::io::IsTerminal;

use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Logs")]
pub struct Logs {
    /// The format of the log, which goes to standard error
    #[arg(long, env = "SHEAF_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// The least level to log: error, warn, info, debug or trace
    #[arg(long, env = "SHEAF_LOG_LEVEL", default_value = "info", value_name = "LEVEL")]
    log_level: tracing::Level,
}

/// Sets the process up, and returns what resolves at SIGTERM or SIGINT.
pub fn start(logs: &Logs) -> anyhow::Result<impl Future<Output = ()> + use<>> {
    // Libraries stay at `warn`: below that, some of them print what they send.
    // Even then, kube-rs prints response bodies and a credential plugin's output, with errors that it also returns.
    let libraries = logs.log_level.min(tracing::Level::WARN);
    let filter = Targets::new()
        .with_default(libraries)
        .with_target("kube_client", LevelFilter::OFF)
        .with_target("kube_client::client::tls", libraries)
        .with_target("sheaf", logs.log_level);
    let builder =
        tracing_subscriber::fmt().with_max_level(logs.log_level).with_writer(std::io::stderr).with_target(false);
    match logs.log_format {
        LogFormat::Text => builder.with_ansi(std::io::stderr().is_terminal()).finish().with(filter).init(),
        LogFormat::Json => builder.json().flatten_event(true).finish().with(filter).init(),
    }
    // The usual soft limit of 1,024 descriptors is less than one for each subscriber.
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum.map_or(files.current, |maximum| files.current.max(Some(maximum.min(65_536))));
    let _ = setrlimit(Resource::Nofile, files);
    super::memory::keep_lean();
    stop_signal()
}

/// How many files the process may have open, if that is limited.
pub fn open_files() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()> + use<>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
