use std::time::Duration;

use anyhow::anyhow;
use clap::builder::NonEmptyStringValueParser;
use tokio::time::Instant;

use super::{
    options::{Objects, label, parse_positive},
    suspend::set_hold,
    terminal::{self, abbreviate},
    wait::{self, Progress},
};
use crate::{
    client::Client,
    model::{Ability, Consumer, ConsumerState, Hold, Kind, Object, catalog::revisions},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    /// A retained revision, or its start [default: the one that was served or applied before]
    #[arg(long, value_name = "REVISION", value_parser = NonEmptyStringValueParser::new())]
    to: Option<String>,
    /// Remove the pin, and follow the newest revision again
    #[arg(long, conflicts_with = "to")]
    undo: bool,
    /// How long to wait until it is served or applied
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = parse_positive)]
    timeout: Duration,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let id = args.objects.one(&Kind::with(Ability::Pin))?;
    let pin = match args.to {
        _ if args.undo => String::new(),
        Some(wanted) => wanted,
        None if id.kind == Kind::Consumer => {
            let status = client.get::<Consumer>(&id.key).await?.status;
            let why = "has applied no revision before the one that it is at; sheaf history lists what --to can name";
            status.rollback_target().ok_or_else(|| anyhow!("{id} {why}"))?.revision.clone()
        }
        None => {
            let history = client.history(&id.key).await?;
            revisions::rollback_target(&history).map_err(|why| anyhow!("{id} {why}"))?.revision.clone()
        }
    };
    if set_hold(client, &id, Hold::Pin(pin)).await?.holds().contains(&Hold::Suspend(true)) {
        terminal::note(format!(
            "note: it is suspended, and takes no newer revision until `sheaf resume {}`",
            label(&id)
        ));
        // A suspended Bundle still serves its pin, but a suspended Consumer runs nothing.
        if id.kind == Kind::Consumer {
            return Ok(());
        }
    }
    let judge = |object: Option<&Object>| match (object, wait::settled(object)) {
        // The pin is gone even if the newest commit cannot be fetched or built.
        (Some(Object::Bundle(bundle)), Progress::Pending(state))
            if args.undo && bundle.status.observed_generation == bundle.metadata.generation =>
        {
            Progress::Done(state)
        }
        // The next revision may wait for an approval.
        (Some(Object::Consumer(consumer)), Progress::Pending(state))
            if args.undo && matches!(consumer.verdict().state, ConsumerState::Waiting(_)) =>
        {
            Progress::Done(state)
        }
        (_, progress) => progress,
    };
    let state = abbreviate(&wait::until(client, &id, Instant::now() + args.timeout, judge).await?);
    terminal::print(terminal::one_line(&format!("{}{} {state}", label(&id), if args.undo { " unpinned;" } else { "" })))
}
