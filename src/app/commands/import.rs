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
    model::manifest,
    support::yaml::Node,
    tools::{
        checkout,
        import::{Imported, Input, Options, import, verify::Verifier},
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
    #[arg(long, value_name = "[NS/]NAME", requires = "ordered")]
    keep: Vec<String>,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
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
    let options =
        Options { default_namespace: args.namespace.given.as_deref(), is_ordered: args.ordered, keep: &args.keep };
    let mut imported = import(&objects, &options).map_err(bad_input)?;
    let has_nothing_to_say = !args.ordered || (imported.ordering.is_empty() && imported.warnings.is_empty());
    if imported.bundles.is_empty() && imported.failures.is_empty() && has_nothing_to_say {
        let also = if args.ordered { "no Kustomization, " } else { "" };
        return Err(bad_input(format!(
            "the files hold {also}no GitRepository and no ArtifactGenerator; -R also reads the directories below"
        )));
    }
    let bundles = imported.bundles.iter().map(|(bundle, _)| bundle);
    for object in bundles.chain(&imported.ordering).chain(&imported.flux_objects) {
        terminal::print("---")?;
        Format::Yaml.print(object)?;
    }
    imported.warnings.iter().for_each(|warning| terminal::note(format!("warning: {warning}")));
    if args.verify {
        verify(&mut imported).await?;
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

async fn verify(imported: &mut Imported) -> anyhow::Result<()> {
    let work_dir = tempfile::Builder::new().prefix("sheaf-import-").tempdir()?;
    let verifier = Verifier::new(imported.bundles.iter().map(|(bundle, _)| bundle), work_dir.path()).await?;
    for (_, source) in &imported.bundles {
        let spinner = terminal::progress(format!("comparing with {source}"));
        let compared = verifier.compare(source).await;
        drop(spinner);
        match compared {
            Ok((revision, lines)) if lines.is_empty() => {
                terminal::note(format!("verified: the same files as {source} at {revision}"))
            }
            Ok((revision, lines)) => {
                imported.failures.push(format!(
                    "Bundle {} differs from {source} at {revision}:\n  {}",
                    source.key,
                    lines.join("\n  ")
                ));
            }
            Err(error) => imported.failures.push(format!("cannot verify: {error:#}")),
        }
    }
    Ok(())
}
