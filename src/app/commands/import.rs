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
    tools::import::{Imported, Input, import, verify::Verifier},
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
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let mut objects = Vec::new();
    for (path, bytes) in args.files.read()? {
        let nodes = manifest::nodes(&bytes).map_err(|error| bad_input(format!("{}:{error}", path.display())))?;
        objects.extend(nodes.iter().map(|node| Input {
            object: with_refs_as_text(node),
            place: format!("{}:{}:{}", path.display(), node.at.line, node.at.column),
        }));
    }
    let mut imported = import(&objects, args.namespace.get());
    if imported.bundles.is_empty() && imported.failures.is_empty() {
        return Err(bad_input(
            "the files hold no GitRepository and no ArtifactGenerator; -R also reads the directories below",
        ));
    }
    for object in imported.bundles.iter().map(|(bundle, _)| bundle).chain(&imported.flux_objects) {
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
