use std::path::Path;

use anyhow::ensure;
use serde_json::Value;

use super::{
    bad_input,
    files::Files,
    options::{Format, Namespace},
    terminal,
};
use crate::{
    cluster::json::key_of,
    model::{FluxId, Key, manifest},
    support::yaml::Node,
    tools::{
        checkout::{self, Tree},
        import::{
            Input, Options, import,
            in_place::{self, Migration, Outcome, Request},
            verify::Verifier,
        },
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    namespace: Namespace,
    /// Build each Bundle, and compare its files with the artifact that Flux serves in the cluster
    #[arg(long)]
    verify: bool,
    /// Also write a Consumer for each Kustomization, with its dependsOn, and the rights that those need
    #[arg(long)]
    ordered: bool,
    /// A Kustomization that must run without Sheaf, such as the one that installs it; may be repeated
    #[arg(long, value_name = "[NS/]NAME")]
    keep: Vec<String>,
    /// Edit the checkout's files in place, instead of printing the objects
    #[arg(long)]
    write: bool,
    /// Give each Kustomization of a checkout a Bundle of just what it reads, and keep their order with Consumers
    #[arg(long)]
    split: bool,
}

impl Args {
    fn options(&self) -> Options<'_> {
        Options { default_namespace: self.namespace.given.as_deref(), is_ordered: self.ordered, keep: &self.keep }
    }
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    match migrate(&args)? {
        Some(migration) => of_checkout(&args, migration).await,
        None => of_manifests(&args).await,
    }
}

/// `None` if the files are only manifests.
fn migrate(args: &Args) -> anyhow::Result<Option<Migration>> {
    let (paths, needs_checkout) = (&args.files.paths, args.write || args.split);
    let are_directories = !paths.is_empty() && paths.iter().all(|path| path.is_dir());
    let tree: Tree = match (are_directories, needs_checkout) {
        (false, true) => return Err(bad_input("--write and --split need a checkout; name its directory with -f")),
        (true, true) => checkout::disk::open(paths).map_err(bad_input)?,
        (true, false) if args.files.recursive => match checkout::disk::open(paths) {
            Ok(tree) if in_place::holds_clusters(&tree) => tree,
            _ => return Ok(None),
        },
        _ => return Ok(None),
    };
    let request = Request { options: args.options(), is_split: args.split };
    in_place::migrate(&tree, &request).map(Some).map_err(bad_input)
}

async fn of_checkout(args: &Args, migration: Migration) -> anyhow::Result<()> {
    let mut failures = Vec::new();
    if args.verify {
        let [Outcome { plan, .. }] = &migration.clusters[..] else {
            return Err(bad_input("--verify compares with one cluster; name that cluster's directory with -f"));
        };
        if let Ok(plan) = plan {
            let bundles = plan.new.iter().filter(|it| it["kind"] == "Bundle");
            let differences = verify(bundles, plan.replacing.iter().cloned()).await?;
            ensure!(
                differences.is_empty() || !args.write,
                "{}\nerror: no file was changed",
                differences.join("\nerror: ")
            );
            failures.extend(differences);
        }
    }
    if args.write {
        let refusals = Vec::from_iter(migration.clusters.iter().filter_map(refusal));
        let advice = "no file was changed; to import the other clusters, name their directories";
        ensure!(refusals.is_empty(), "{}\nerror: {advice}", refusals.join("\nerror: "));
        in_place::save(&migration.files).map_err(anyhow::Error::msg)?;
    }
    let note = |line: String| terminal::note(terminal::one_line(&line));
    failures.extend(migration.clusters.iter().filter_map(refusal));
    for Outcome { name, plan, objects } in &migration.clusters {
        let Ok(plan) = plan else { continue };
        for (place, object) in objects.iter().filter(|_| !args.write) {
            terminal::print(format!("---\n{}", terminal::one_line(&format!("# cluster {name}, in {place}"))))?;
            Format::Yaml.print(object)?;
        }
        let consumers = plan.new.iter().filter(|it| it["kind"] == "Consumer").count();
        let (moved, narrowed, left) = (plan.moved.len(), plan.narrowed, plan.left.len());
        note(format!("cluster {name}: {moved} moved, {narrowed} split, {consumers} ordered, {left} left"));
        plan.left.iter().for_each(|(key, why)| note(format!("  Kustomization {key} keeps its source: {why}")));
        plan.warnings.iter().for_each(|warning| note(format!("  warning: {warning}")));
    }
    migration.warnings.iter().for_each(|warning| note(format!("warning: {warning}")));
    let new = migration.files.values().filter(|file| file.before.is_none()).count();
    let edited = migration.files.len() - new;
    terminal::note(match (migration.files.is_empty(), args.write) {
        (true, _) => "no file needs to change".to_owned(),
        (_, true) => format!("files: {edited} edited, {new} added; Sheaf must run in each cluster before it gets them"),
        _ => format!("files: {edited} to edit, {new} to add; --write does that"),
    });
    ensure!(failures.is_empty(), failures.join("\nerror: "));
    Ok(())
}

fn refusal(Outcome { name, plan, .. }: &Outcome) -> Option<String> {
    Some(terminal::one_line(&format!("cluster {name} cannot be imported: {}", plan.as_ref().err()?)))
}

async fn of_manifests(args: &Args) -> anyhow::Result<()> {
    if !args.keep.is_empty() && !args.ordered {
        return Err(bad_input("--keep goes with --ordered, or with a whole checkout"));
    }
    let mut objects = Vec::new();
    for (path, bytes) in args.files.read()? {
        let nodes = manifest::nodes(&bytes).map_err(|error| bad_input(format!("{}:{error}", path.display())))?;
        let file = std::fs::canonicalize(&path).ok().map(|path| within_checkout(&path));
        objects.extend(nodes.iter().map(|node| Input {
            object: with_refs_as_text(node),
            place: format!("{}:{}:{}", path.display(), node.at.line, node.at.column),
            file: file.clone(),
        }));
    }
    let mut imported = import(&objects, &args.options()).map_err(bad_input)?;
    let has_nothing_to_say = !args.ordered || (imported.ordering.is_empty() && imported.warnings.is_empty());
    if imported.bundles.is_empty() && imported.sets.is_empty() && imported.failures.is_empty() && has_nothing_to_say {
        let also = if args.ordered { "no Kustomization, " } else { "" };
        return Err(bad_input(format!(
            "the files hold {also}no GitRepository and no ArtifactGenerator; -R also reads the directories below"
        )));
    }
    let bundles = imported.bundles.iter().map(|(bundle, _)| bundle);
    for object in bundles.clone().chain(&imported.sets).chain(&imported.ordering).chain(&imported.flux_objects) {
        terminal::print("---")?;
        Format::Yaml.print(object)?;
    }
    imported.warnings.iter().for_each(|warning| terminal::note(format!("warning: {warning}")));
    if args.verify {
        let replacing = imported.bundles.iter().map(|(bundle, source)| (key_of(bundle), source.clone()));
        imported.failures.extend(verify(bundles, replacing).await?);
    }
    ensure!(imported.failures.is_empty(), imported.failures.join("\nerror: "));
    Ok(())
}

fn within_checkout(file: &Path) -> String {
    let root = checkout::disk::root_of(file);
    root.and_then(|root| file.strip_prefix(root).ok()).unwrap_or(file).display().to_string()
}

/// `tag: 1.10` must not become 1.1 on the way.
fn with_refs_as_text(node: &Node) -> Value {
    let mut object = node.to_json();
    let fields = node.get("spec").and_then(|spec| spec.get("ref")).map(Node::fields).unwrap_or_default();
    for (field, text) in fields.iter().filter_map(|field| Some((&*field.key.text, field.value.text()?))) {
        object["spec"]["ref"][field] = text.into();
    }
    object
}

/// Returns a message for each Bundle that is not seen to have the files of the source that it replaces.
async fn verify(
    bundles: impl Iterator<Item = &Value>,
    replacing: impl Iterator<Item = (Key, FluxId)>,
) -> anyhow::Result<Vec<String>> {
    let work_dir = tempfile::Builder::new().prefix("sheaf-import-").tempdir()?;
    let (verifier, mut failures) = (Verifier::new(bundles, work_dir.path()).await?, Vec::new());
    for (bundle, source) in replacing {
        let spinner = terminal::progress(format!("comparing with {source}"));
        let compared = verifier.compare(&bundle, &source).await;
        drop(spinner);
        match compared {
            Ok((revision, lines)) if lines.is_empty() => {
                terminal::note(format!("verified: the same files as {source} at {revision}"))
            }
            Ok((revision, lines)) => {
                failures
                    .push(format!("Bundle {bundle} differs from {source} at {revision}:\n  {}", lines.join("\n  ")));
            }
            Err(error) => failures.push(format!("cannot verify: {error:#}")),
        }
    }
    Ok(failures)
}
