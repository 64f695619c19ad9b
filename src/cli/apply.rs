use anyhow::Context;

use super::{
    files::{Files, Manifest},
    options::{Namespace, label},
    terminal,
};
use crate::{
    client::{Client, Error},
    model::Kind,
};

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
    let mut manifests = args.files.load(&args.namespace)?;
    // What others refer to goes first, so that nothing reports a wait that ends a moment later.
    manifests.sort_by_key(|manifest| match manifest.document.object.kind() {
        Kind::ConfigMap | Kind::Secret => 0,
        Kind::Bundle => 1,
        Kind::Consumer => 2,
    });
    // The server has rules of its own, and one refusal must leave everything unapplied.
    if manifests.len() > 1 && !args.dry_run {
        let _spinner = terminal::progress(format!("checking {} objects", manifests.len()));
        for manifest in &manifests {
            put(client, manifest, true).await?;
        }
    }
    let mut printed = Ok(());
    for manifest in &manifests {
        let (result, suffix) =
            (put(client, manifest, args.dry_run).await?, if args.dry_run { " (dry run)" } else { "" });
        printed = printed.and(terminal::print(format!("{} {result}{suffix}", label(&manifest.document.object.id()))));
    }
    printed
}

async fn put(client: &Client, manifest: &Manifest, dry_run: bool) -> anyhow::Result<String> {
    let (document, id) = (&manifest.document, manifest.document.object.id());
    match client.put_by_id(&id, &document.object, &[("dryRun", dry_run.to_string())]).await {
        // The server's line and column are those of the JSON that was sent, not of the file.
        Err(Error::Refused { status: 422, ref detail })
            if let [_, field, message] = detail.splitn(3, ": ").collect::<Vec<_>>()[..] =>
        {
            Err(manifest.refuse(&document.error(field, message)))
        }
        result => result.with_context(|| format!("{}:{}: cannot apply {id}", manifest.file, document.node.at.line)),
    }
}
