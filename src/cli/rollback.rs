use std::time::Duration;

use anyhow::anyhow;
use tokio::time::Instant;

use super::{
    options::{Objects, label, parse_positive},
    suspend::set_field,
    terminal::{self, abbreviate},
    wait::{self, Progress},
};
use crate::{
    client::Client,
    explain::revisions,
    model::{Bundle, Kind, Object},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    /// A retained revision, or its start [default: the one before the served one]
    #[arg(long, value_name = "REVISION")]
    to: Option<String>,
    /// Remove the pin, and serve the newest revision again
    #[arg(long, conflicts_with = "to")]
    undo: bool,
    /// How long to wait until it is served
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = parse_positive)]
    timeout: Duration,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let id = args.objects.one(&[Kind::Bundle])?;
    let (bundle, history) = (client.get::<Bundle>(&id.key).await?, client.revisions(&id.key).await?);
    let target = match &args.to {
        _ if args.undo => None,
        Some(wanted) => Some(revisions::find(&history, wanted)),
        None => Some(revisions::served(&bundle).and_then(|served| revisions::before(&history, served))),
    };
    let pin = target.transpose().map_err(|why| anyhow!("{id} {why}"))?.map_or("", |record| &record.revision);
    set_field(client, &id, "pin", pin.into()).await?;
    if bundle.spec.suspend {
        terminal::note(format!(
            "note: it is suspended, and takes no newer revision until `sheaf resume {}`",
            label(&id)
        ));
    }
    let judge = |object: Option<&Object>| match (object, wait::settled(object)) {
        // The pin is gone even if the newest commit cannot be fetched or built.
        (Some(Object::Bundle(bundle)), Progress::Pending(state))
            if args.undo && bundle.status.observed_generation == bundle.metadata.generation =>
        {
            Progress::Done(state)
        }
        (_, progress) => progress,
    };
    let state = abbreviate(&wait::until(client, &id, Instant::now() + args.timeout, judge).await?);
    terminal::print(terminal::one_line(&format!("{}{} {state}", label(&id), if args.undo { " unpinned;" } else { "" })))
}
