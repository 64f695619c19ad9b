use std::path::PathBuf;

use serde_json::json;

use super::{
    bad_input,
    options::{Format, parse_namespace},
    terminal,
};
use crate::{
    cluster::Cluster,
    model::Duration,
    support::{clock, work},
    tools::{
        checkout::disk,
        doctor::{Report, Survey, examine, files, live, text},
    },
};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 1 for a cycle, a missing dependency or a fault of the installation, and 2 if nothing could be examined."
)]
pub struct Args {
    /// A checkout, a directory or a file of it, or - for standard input; may be repeated [default: the cluster]
    #[arg(short = 'f', long = "filename", value_name = "DIR")]
    paths: Vec<PathBuf>,
    /// Has no effect, since the directories below are always read
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Report only on this namespace; may be repeated [default: all]
    #[arg(short = 'n', long = "namespace", value_name = "NS", value_parser = parse_namespace)]
    namespaces: Vec<String>,
    /// Every namespace, which is the default
    #[arg(short = 'A', long, conflicts_with = "namespaces")]
    all_namespaces: bool,
    /// The kubeconfig [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE", conflicts_with = "paths")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", conflicts_with = "paths")]
    context: Option<String>,
    /// The interval at which Flux's controllers look at dependencies [default: theirs, or else 30s]
    #[arg(long, value_name = "DURATION")]
    requeue_dependency: Option<Duration>,
    /// Print the whole report as data
    #[arg(short, long)]
    output: Option<Format>,
}

/// The report has said what is wrong.
#[derive(Debug, thiserror::Error)]
#[error("there is a cycle, a missing dependency or a fault of the installation")]
pub struct Faults;

pub async fn run(args: Args) -> anyhow::Result<()> {
    let (mut surveys, notes) = survey(&args).await?;
    if let Some(interval) = args.requeue_dependency {
        surveys.iter_mut().for_each(|survey| survey.set_requeue(interval));
    }
    let reports: Vec<Report> = surveys.iter().map(|survey| examine(survey, clock::now())).collect();
    let printed = match args.output {
        Some(format) => format.print(&json!({"clusters": reports, "notes": notes})),
        None => text::lines(&reports, &notes).iter().try_for_each(|line| terminal::print(terminal::one_line(line))),
    };
    if reports.iter().any(Report::has_faults) { Err(Faults.into()) } else { printed }
}

async fn survey(args: &Args) -> anyhow::Result<(Vec<Survey>, Vec<String>)> {
    let (paths, namespaces) = (args.paths.clone(), args.namespaces.clone());
    if !paths.is_empty() {
        return work::blocking(move || files::survey(&disk::open(&paths)?, &namespaces)).await.map_err(bad_input);
    }
    let _spinner = terminal::progress("reading the cluster");
    let read = async {
        let (cluster, name) = Cluster::connect_as_user(args.kubeconfig.as_deref(), args.context.as_deref()).await?;
        live::survey(cluster, name, &namespaces).await
    };
    Ok((vec![read.await.map_err(bad_input)?], Vec::new()))
}
