mod markdown;
mod text;

use std::path::PathBuf;

use anyhow::{Context, bail};

use super::{
    bad_input, build, daemon,
    files::Files,
    options::{Format, Objects, parse_named_path},
    patch::{commits, print_files},
    terminal::{self, abbreviate, one_line},
};
use crate::{
    client::Client,
    model::{Kind, catalog::revisions::Comparison, limits::Limits, manifest},
    support::yaml::Node,
    tools::preview::{Proposal, Settings, flux},
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Json,
    Yaml,
    Markdown,
}

impl Output {
    fn data(self) -> Option<Format> {
        match self {
            Self::Json => Some(Format::Json),
            Self::Yaml => Some(Format::Yaml),
            Self::Markdown => None,
        }
    }
}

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
    /// With -f, take the files of the include, Flux source, Bundle or BundleSet NAME from a directory; may be repeated
    #[arg(long = "source", value_name = "NAME=DIR", value_parser = parse_named_path, requires = "paths")]
    sources: Vec<(String, PathBuf)>,
    /// With -f, the program that renders objects
    #[arg(long, value_name = "PROGRAM", default_value = "kustomize")]
    kustomize: PathBuf,
    /// With -f, also print the lines of files that may hold the values of Secrets
    #[arg(long, requires = "paths")]
    show_secret_files: bool,
    /// List the files and objects that differ, without their lines
    #[arg(long, conflicts_with = "output")]
    name_only: bool,
    /// Exit as diff(1) does: 1 if something differs, and 2 on any trouble
    #[arg(long)]
    exit_code: bool,
    /// Print the differences as data, or with -f as a comment for a pull request
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Output>,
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
    if args.output == Some(Output::Markdown) {
        return Err(bad_input("-o markdown is for a preview; give -f, or choose json or yaml"));
    }
    let id = args.objects.one(&[Kind::Bundle])?;
    let wanted = Comparison { from: args.from.as_deref(), to: args.to.as_deref(), entry: args.entry };
    let diff = client.diff(&id, wanted).await?;
    if let Some(format) = args.output.and_then(Output::data) {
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
    let (namespace, mut written) = (args.objects.namespace.get(), Vec::new());
    let manifests = args.files.load_where(namespace, |node| {
        let field = |name| node.get(name).and_then(Node::text).unwrap_or_default();
        written.extend(flux::is_kustomization(field("apiVersion"), field("kind")).then(|| node.to_json()));
        !manifest::is_foreign(node)
    })?;
    let given = manifests.iter().map(|manifest| manifest.document.object.id()).collect();
    let objects = manifests.iter().map(|manifest| (&manifest.document).into()).collect();
    let spinner = terminal::progress("building what would change");
    let proposal = Proposal::new(client, objects).await?;
    let (given, stand_ins) = build::open_directories(&proposal.after, given, &args.sources)?;
    let work_dir =
        tempfile::Builder::new().prefix("sheaf-diff-").tempdir().context("cannot create a temporary directory")?;
    let directories = args.sources.iter().map(|(_, directory)| directory.clone()).collect();
    let settings = Settings {
        given,
        stand_ins,
        work_dir: work_dir.path(),
        limits: args.limits,
        kustomize: args.kustomize.clone(),
        flux: flux::Places { files: args.files.paths.clone(), directories, written, namespace: namespace.to_owned() },
        shows_secret_files: args.show_secret_files,
    };
    let preview = tokio::select! {
        preview = proposal.preview(client, settings) => preview?,
        () = daemon::stop_signal()? => bail!("interrupted"),
    };
    drop(spinner);
    match args.output.map(Output::data) {
        Some(Some(format)) => format.print(&preview)?,
        Some(None) => terminal::print(markdown::page(&preview).trim_end())?,
        None => text::print(&preview, args.name_only)?,
    }
    preview.notes.iter().for_each(|note| terminal::note(format!("note: {}", one_line(note))));
    if !preview.errors.is_empty() {
        bail!("{}", preview.errors.iter().map(|error| one_line(error)).collect::<Vec<_>>().join("\nerror: "));
    }
    if !preview.differs() {
        terminal::note("no differences");
    }
    Ok(preview.differs())
}
