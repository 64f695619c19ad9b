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
    let artifact = match &args.revision {
        None => client
            .get::<Bundle>(&id.key)
            .await?
            .status
            .artifact
            .with_context(|| format!("{id} has no artifact; see sheaf describe {}", label(id)))?,
        Some(wanted) => {
            let history = client.revisions(&id.key).await?;
            let record = revisions::find(&history, wanted).map_err(|why| anyhow::anyhow!("{id} {why}"))?;
            crate::model::Artifact { url: record.url.clone(), ..record.artifact(&id.key, "") }
        }
    };
    let out = args.out.unwrap_or_else(|| format!("{}.tar.gz", id.key.name).into());
    let file = Out::stage(&out)?;
    let spinner = terminal::progress(format!("{}: downloading {}", label(id), format_size(artifact.size)));
    client
        .download(&artifact, tokio::fs::File::from_std(file.staged.reopen()?))
        .await
        .map_err(|error| anyhow::anyhow!("{error}"))?;
    drop(spinner);
    let is_quiet = file.is_standard_output();
    file.finish()?;
    if is_quiet { Ok(()) } else { terminal::print(format!("{}: {}", out.display(), artifact.revision)) }
}
