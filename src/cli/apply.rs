use super::{
    files::{Files, Manifest},
    options::{Namespace, label},
    terminal,
};
use crate::client::{Client, Error};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    namespace: Namespace,
    /// Have the server check the objects, and store nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let manifests = args.files.load(&args.namespace)?;
    let spinner = terminal::progress(format!("applying {} objects", manifests.len()));
    let applied = client.apply(manifests.iter().map(|manifest| &manifest.document.object), args.dry_run).await;
    let results = applied.map_err(|error| locate(&error, &manifests).unwrap_or_else(|| error.into()))?;
    drop(spinner);
    let suffix = if args.dry_run { " (dry run)" } else { "" };
    let mut lines = manifests.iter().zip(results);
    lines.try_for_each(|(manifest, result)| {
        terminal::print(format!("{} {result}{suffix}", label(&manifest.document.object.id())))
    })
}

/// Moves a refusal by the server's own rules to its place in the files.
fn locate(error: &Error, manifests: &[Manifest]) -> Option<anyhow::Error> {
    let Error::Refused { status: 422, detail } = error else { return None };
    let [position, field, message] = detail.splitn(3, ": ").collect::<Vec<_>>()[..] else { return None };
    let manifest = manifests.get(position.split(':').next()?.parse::<usize>().ok()?.checked_sub(1)?)?;
    Some(manifest.refuse(&manifest.document.error(field, message)))
}
