use std::{path::PathBuf, time::Duration};

use super::{
    daemon,
    options::{parse_named_path, parse_namespace, parse_positive},
};
use crate::{
    agent::{Agent, KubernetesOptions},
    client::Client,
    model::{limits::Limits, validate},
};

#[derive(clap::Args)]
pub struct Args {
    /// Where downloads and working copies are kept
    #[arg(long, env = "SHEAF_DATA_DIR", default_value = "sheaf-agent", value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    logs: daemon::Logs,
}

/// The options below, for `serve` to tie to `--agent`.
pub const OPTION_IDS: [&str; 9] = [
    "name",
    "namespaces",
    "all_namespaces",
    "target_root",
    "commands",
    "concurrency",
    "requeue_dependency",
    "lease_duration",
    "kustomize",
];

#[derive(clap::Args)]
#[command(next_help_heading = "Agent")]
pub struct Options {
    /// Run the Consumers that have this in spec.agent
    #[arg(long, default_value = "default", value_parser = parse_name)]
    pub name: String,
    /// A namespace to serve; may be repeated
    #[arg(short = 'n', long = "namespace", default_value = "default", value_name = "NS", value_parser = parse_namespace)]
    namespaces: Vec<String>,
    /// Serve every namespace
    #[arg(short = 'A', long, conflicts_with = "namespaces")]
    all_namespaces: bool,
    /// Where directory targets go [default: targets, in the agent's data directory]
    #[arg(long, value_name = "DIR")]
    target_root: Option<PathBuf>,
    /// Let command targets run PROGRAM under NAME; may be repeated
    #[arg(long = "command", value_name = "NAME=PROGRAM", value_parser = parse_named_path)]
    commands: Vec<(String, PathBuf)>,
    /// How many targets run at once, and how many render; a namespace that has none under way may start one more,
    /// unless N namespaces have some
    #[arg(long, default_value_t = 4, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// How often a waiting Consumer is looked at, should a wake-up be lost
    #[arg(long, default_value = "5s", value_name = "DURATION", value_parser = parse_positive)]
    requeue_dependency: Duration,
    /// How long a run goes on without the server, and how long another agent waits for one that died
    #[arg(long, default_value = "30s", value_name = "DURATION", value_parser = parse_lease)]
    lease_duration: Duration,
    /// The kustomize that renders kubernetes targets
    #[arg(long, default_value = "kustomize", value_name = "PROGRAM")]
    kustomize: PathBuf,
    /// The ServiceAccount, in the Consumer's namespace, for a kubernetes or flux target that names none
    #[arg(long, default_value = "default", value_name = "NAME", value_parser = parse_name)]
    pub default_service_account: String,
}

fn parse_name(text: &str) -> Result<String, String> {
    validate::name(text).map(|()| text.to_owned())
}

fn parse_lease(text: &str) -> Result<Duration, String> {
    let duration = parse_positive(text)?;
    if (1..=3600).contains(&duration.as_secs()) { Ok(duration) } else { Err("must be between 1s and 1h".into()) }
}

impl Options {
    pub fn agent(self, client: Client, data_dir: PathBuf, limits: Limits, wants_cluster: bool) -> Agent {
        let kubernetes = KubernetesOptions {
            kustomize: self.kustomize,
            default_service_account: self.default_service_account,
            wants_cluster,
        };
        let mut agent = Agent::new(client, data_dir)
            .name(self.name)
            .namespaces(self.namespaces)
            .concurrency(self.concurrency.into())
            .requeue_dependency(self.requeue_dependency)
            .lease_duration(self.lease_duration)
            .kubernetes(kubernetes)
            .limits(limits);
        if self.all_namespaces {
            agent = agent.all_namespaces();
        }
        if let Some(root) = self.target_root {
            agent = agent.target_root(root);
        }
        self.commands.into_iter().fold(agent, |agent, (name, program)| agent.command(name, program))
    }
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    client.check_confidential()?;
    let stop = daemon::start(&args.logs)?;
    Ok(args.options.agent(client.clone(), args.data_dir, args.limits, false).run(stop).await?)
}
