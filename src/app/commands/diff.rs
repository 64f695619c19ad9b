use std::path::PathBuf;

use anyhow::{Context, bail};

use super::{
    apply::describe_holds,
    bad_input, build, daemon,
    files::Files,
    options::{Format, Objects, parse_named_path},
    patch::{commits, print_files},
    terminal::{self, abbreviate, one_line},
};
use crate::{
    client::Client,
    model::{Kind, catalog::revisions::Comparison, limits::Limits},
    tools::{
        explain::impact::{Effect, Impact},
        preview::{Preview, Proposal},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    /// A retained revision, or its start [default: what --to replaced, or would replace]
    #[arg(long, value_name = "REVISION", conflicts_with = "paths")]
    from: Option<String>,
    /// Likewise [default: the newest in the history]
    #[arg(long, value_name = "REVISION", conflicts_with = "paths")]
    to: Option<String>,
    /// Show what this entry of the history changed
    #[arg(long, value_name = "NUMBER", conflicts_with_all = ["paths", "from", "to"])]
    entry: Option<u64>,
    #[command(flatten)]
    files: Files,
    /// With -f, take the files of the include, Flux source or Bundle NAME from a directory; may be repeated
    #[arg(long = "source", value_name = "NAME=DIR", value_parser = parse_named_path, requires = "paths")]
    sources: Vec<(String, PathBuf)>,
    /// List the files that differ, without their lines
    #[arg(long, conflicts_with = "output")]
    name_only: bool,
    /// Exit as diff(1) does: 1 if something differs, and 2 on any trouble
    #[arg(long)]
    exit_code: bool,
    /// Print the differences as data
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    limits: Limits,
}

#[derive(Debug, thiserror::Error)]
#[error("something differs")]
pub struct Differs;

/// With `--exit-code`, a failure must not look like a difference.
#[derive(Debug, thiserror::Error)]
#[error("cannot compare")]
pub struct Trouble;

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let compared =
        if args.files.paths.is_empty() { revisions(client, &args).await } else { manifests(client, &args).await };
    match compared {
        Ok(true) if args.exit_code => Err(Differs.into()),
        Err(error) if args.exit_code => Err(error.context(Trouble)),
        compared => compared.map(drop),
    }
}

fn heading(bundle: &str, from: Option<&str>, to: &str) -> anyhow::Result<()> {
    terminal::print(format!("# {bundle}: {} -> {}", from.map_or("nothing".into(), abbreviate), abbreviate(to)))
}

/// Returns whether anything differs.
async fn revisions(client: &Client, args: &Args) -> anyhow::Result<bool> {
    let id = args.objects.one(&[Kind::Bundle])?;
    let wanted = Comparison { from: args.from.as_deref(), to: args.to.as_deref(), entry: args.entry };
    let diff = client.diff(&id, wanted).await?;
    if let Some(format) = args.output {
        format.print(&diff)?;
    } else {
        heading(&id.to_string(), diff.from.as_deref(), &diff.to)?;
        for change in &diff.changed {
            let message = change.message.as_deref().unwrap_or_default();
            terminal::print(one_line(&format!("#   {}: {} {message}", change.name, commits(change))).trim_end())?;
        }
        print_files(&diff.files, args.name_only)?;
    }
    Ok(!diff.files.is_empty())
}

/// Returns whether anything differs.
async fn manifests(client: &Client, args: &Args) -> anyhow::Result<bool> {
    if !args.objects.words.is_empty() {
        return Err(bad_input("name a Bundle or give -f, not both"));
    }
    let manifests = args.files.load_own(args.objects.namespace.get())?;
    let given = manifests.iter().map(|manifest| manifest.document.object.id()).collect();
    let objects = manifests.iter().map(|manifest| (&manifest.document).into()).collect();
    let spinner = terminal::progress("building what would change");
    let mut proposal = Proposal::new(client, objects).await?;
    let (local, stand_ins) = build::open_directories(&proposal.to_build, given, &args.sources)?;
    proposal.to_build = stand_ins.placed_in(&proposal.to_build);
    let work_dir =
        tempfile::Builder::new().prefix("sheaf-diff-").tempdir().context("cannot create a temporary directory")?;
    let preview = tokio::select! {
        preview = proposal.preview(client, local, work_dir.path(), args.limits) => preview?,
        () = daemon::stop_signal()? => bail!("interrupted"),
    };
    drop(spinner);
    match args.output {
        Some(format) => format.print(&preview)?,
        None => print(&preview, args.name_only)?,
    }
    if !preview.errors.is_empty() {
        bail!("{}", preview.errors.iter().map(|error| one_line(error)).collect::<Vec<_>>().join("\nerror: "));
    }
    let differs = !preview.objects.is_empty() || !preview.bundles.is_empty() || !preview.uncompared.is_empty();
    if !differs {
        terminal::note("no differences");
    }
    Ok(differs)
}

fn print(preview: &Preview, name_only: bool) -> anyhow::Result<()> {
    for object in &preview.objects {
        terminal::print(format!("# {} is {}", object.object, if object.created { "created" } else { "changed" }))?;
        if !name_only {
            terminal::print(&object.patch)?;
        }
    }
    for held in &preview.held {
        terminal::print(format!("# {} stays held: {}\n", held.object, describe_holds(&held.holds)))?;
    }
    for object in &preview.uncompared {
        terminal::print(format!("# {object}: its values cannot be read back, and are not compared\n"))?;
    }
    for bundle in &preview.bundles {
        heading(&format!("Bundle {}/{}", bundle.namespace, bundle.name), bundle.from.as_deref(), &bundle.to)?;
        print_files(&bundle.files, name_only)?;
        terminal::print("")?;
    }
    if preview.consumers.is_empty() {
        return Ok(());
    }
    let row = |impact: &Impact| {
        let effect = match impact.effect {
            Effect::Runs => "yes",
            Effect::MayRun => "maybe",
            Effect::Blocked | Effect::Unchanged => "no",
        };
        vec![format!("{}/{}", impact.namespace, impact.name), effect.to_owned(), impact.why.clone()]
    };
    terminal::print(terminal::table(&["CONSUMER", "RUNS", "WHY"], preview.consumers.iter().map(row)))
}
