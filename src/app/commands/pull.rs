use std::path::PathBuf;

use anyhow::Context;

use super::{
    options::{Objects, label},
    out::Out,
    terminal,
};
use crate::{
    client::Client,
    model::{Ability, Bundle, Kind, catalog::revisions, limits::format_size},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    /// Write the artifact here, or to standard output with - [default: NAME.tar.gz]
    #[arg(long, value_name = "FILE.tar.gz")]
    out: Option<PathBuf>,
    /// A retained revision, or its start [default: the one being served]
    #[arg(long)]
    revision: Option<String>,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let id = &args.objects.one(&Kind::with(Ability::Revisions))?;
    let wanted = match args.revision {
        Some(wanted) => wanted,
        None => {
            let served = client.get::<Bundle>(&id.key).await?.status.artifact;
            served.with_context(|| format!("{id} has no artifact; see sheaf describe {}", label(id)))?.revision
        }
    };
    let history = client.revisions(&id.key).await?;
    let record = revisions::find(&history, &wanted).map_err(|why| anyhow::anyhow!("{id} {why}"))?;
    let out = args.out.unwrap_or_else(|| format!("{}.tar.gz", id.key.name).into());
    let file = Out::stage(&out)?;
    let spinner = terminal::progress(format!("{}: downloading {}", label(id), format_size(record.size)));
    // The artifact's own URL may be one that only a cluster's pods can reach.
    client.archive(id, record, tokio::fs::File::from_std(file.staged.reopen()?)).await?;
    drop(spinner);
    let is_quiet = file.is_standard_output();
    file.finish()?;
    if is_quiet { Ok(()) } else { terminal::print(format!("{}: {}", out.display(), record.revision)) }
}
