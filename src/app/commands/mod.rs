//! The command line: a file for each command, and a few that they share.

mod agent;
mod apply;
mod approve;
mod build;
mod completions;
mod delete;
mod describe;
mod diff;
mod doctor;
mod events;
mod get;
mod history;
mod import;
mod install;
mod pull;
mod reconcile;
mod rollback;
mod serve;
mod stages;
mod suspend;
mod tree;
mod validate;
mod wait;
mod why;

mod daemon;
mod files;
mod members;
mod memory;
mod options;
mod out;
mod patch;
mod terminal;
mod watch;

use std::{process::ExitCode, time::Duration};

use clap::{Parser, Subcommand};

use crate::client::{self, UnreachableKind};
use options::Remote;

/// Composes Git repositories into one checksummed artifact, and applies it in dependency order
#[derive(Parser)]
#[command(name = "sheaf", version, max_term_width = 110)]
#[command(after_help = "Exit status: 0 on success, 1 when the work failed, 2 for bad usage or input.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    connection: options::Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Build a Bundle from manifests, without a server
    Build(build::Args),
    /// Check manifests, and the cycles among them, without a server
    Validate(validate::Args),
    /// Find cycles, missing dependencies and waits among Flux's objects, and check an installation of Sheaf
    Doctor(doctor::Args),
    /// Print the manifests that install Sheaf in a cluster
    Install(install::Args),
    /// Turn Flux's GitRepositories and ArtifactGenerators into Bundles
    Import(import::Args),
    /// Run the server
    Serve(Box<serve::Args>),
    /// Run Consumers
    Agent(Box<Remote<agent::Args>>),
    /// Create or replace the objects in manifests
    Apply(Remote<apply::Args>),
    /// List objects, or print them whole
    Get(Remote<get::Args>),
    /// Explain the state of objects
    Describe(Remote<describe::Args>),
    /// Show repositories, BundleSets, Bundles, Consumers and Flux's objects, with the state of each
    Tree(Remote<tree::Args>),
    /// Follow an object's waits down to the root cause
    Why(Remote<why::Args>),
    /// List what a Bundle has served, or what a Consumer has run
    History(Remote<history::Args>),
    /// Compare two revisions of a Bundle, or manifests with what the server has
    Diff(Remote<diff::Args>),
    /// Pin a Bundle or a Consumer to an earlier revision, or undo that
    Rollback(Remote<rollback::Args>),
    /// Let a Consumer run a revision, or a BundleSet remove the members that it holds back
    Approve(Remote<approve::Args>),
    /// Delete objects
    Delete(Remote<delete::Args>),
    /// Poll the remotes of a Bundle or a BundleSet, or run a Consumer's target, now
    Reconcile(Remote<reconcile::Args>),
    /// Stop building a Bundle, running a Consumer, or changing a BundleSet's members
    Suspend(Remote<suspend::Args>),
    /// Undo suspend
    Resume(Remote<suspend::Args>),
    /// Wait until objects are Ready or Stalled
    Wait(Remote<wait::Args>),
    /// Follow events
    Events(Remote<events::Args>),
    /// Download a Bundle's artifact and check its digest
    Pull(Remote<pull::Args>),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
}

/// Bad usage or input, as opposed to work that failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct BadInput(String);

fn bad_input(message: impl ToString) -> anyhow::Error {
    BadInput(message.to_string()).into()
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let outcome = tokio::runtime::Runtime::new().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(run(cli));
        // A build under way is not waited for: nothing of it is visible until it is published.
        runtime.shutdown_timeout(Duration::from_secs(1));
        outcome
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.is::<terminal::Closed>() {
        return ExitCode::SUCCESS;
    }
    if error.is::<diff::Differs>() || error.is::<doctor::Faults>() {
        return ExitCode::FAILURE;
    }
    let from_client = error.downcast_ref::<client::Error>();
    let advice = match from_client {
        Some(client::Error::Unreachable { kind: UnreachableKind::ExpiredCertificate, .. }) => {
            "; renew the server's certificate"
        }
        Some(client::Error::Unreachable { kind: UnreachableKind::UnacceptedCertificate, .. }) => {
            "; is the server's authority in --ca-file or SHEAF_CA_FILE, and its name in --server?"
        }
        Some(client::Error::Unreachable { .. }) => "; is the server running, and is --server or SHEAF_SERVER right?",
        _ => "",
    };
    terminal::note(format!("error: {error:#}{advice}"));
    let is_refused_input =
        matches!(from_client, Some(client::Error::Invalid(_) | client::Error::Refused { status: 400 | 413 | 422, .. }));
    let is_trouble = error.is::<diff::Trouble>();
    ExitCode::from(if error.is::<BadInput>() || is_refused_input || is_trouble { 2 } else { 1 })
}

async fn run(Cli { command, connection }: Cli) -> anyhow::Result<()> {
    match command {
        Command::Build(args) => build::run(args).await,
        Command::Validate(args) => validate::run(&args),
        Command::Doctor(args) => doctor::run(args).await,
        Command::Install(args) => install::run(args),
        Command::Import(args) => import::run(args).await,
        Command::Serve(args) => serve::run(*args).await,
        Command::Agent(args) => args.run(&connection, agent::run).await,
        Command::Apply(args) => args.run(&connection, apply::run).await,
        Command::Get(args) => args.run(&connection, get::run).await,
        Command::Describe(args) => args.run(&connection, describe::run).await,
        Command::Tree(args) => args.run(&connection, tree::run).await,
        Command::Why(args) => args.run(&connection, why::run).await,
        Command::History(args) => args.run(&connection, history::run).await,
        Command::Diff(args) => args.run(&connection, diff::run).await,
        Command::Rollback(args) => args.run(&connection, rollback::run).await,
        Command::Approve(args) => args.run(&connection, approve::run).await,
        Command::Delete(args) => args.run(&connection, delete::run).await,
        Command::Reconcile(args) => args.run(&connection, reconcile::run).await,
        Command::Suspend(args) => {
            args.run(&connection, async |client, args| suspend::run(client, args, true).await).await
        }
        Command::Resume(args) => {
            args.run(&connection, async |client, args| suspend::run(client, args, false).await).await
        }
        Command::Wait(args) => args.run(&connection, wait::run).await,
        Command::Events(args) => args.run(&connection, events::run).await,
        Command::Pull(args) => args.run(&connection, pull::run).await,
        Command::Completions(args) => completions::run(&args),
    }
}
