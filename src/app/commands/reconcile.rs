use std::time::Duration;

use anyhow::{bail, ensure};
use tokio::time::Instant;

use super::{
    describe::sentence,
    options::{Objects, label, parse_positive},
    terminal,
    wait::{Progress, explained, settled, until},
};
use crate::{
    client::Client,
    model::{Ability, Bundle, BundleSet, ConditionStatus, Consumer, ConsumerState, Id, Kind, Object},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    /// Wait for the outcome
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = clap::ArgAction::Set)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_positive)]
    timeout: Duration,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let deadline = Instant::now() + args.timeout;
    for id in args.objects.ids(&Kind::with(Ability::Reconcile))? {
        let outcome = match (id.kind, args.wait) {
            (Kind::Bundle, true) => bundle(client, &id, deadline).await?,
            (Kind::Bundle, false) => client.reconcile::<Bundle>(&id.key).await.map(|_| "requested".into())?,
            (Kind::BundleSet, true) => set(client, &id, deadline).await?,
            (Kind::BundleSet, false) => client.reconcile::<BundleSet>(&id.key).await.map(|_| "requested".into())?,
            (_, true) => consumer(client, &id, deadline).await?,
            (_, false) => client.reconcile::<Consumer>(&id.key).await.map(|_| "requested".into())?,
        };
        terminal::print(format!("{}: {outcome}", label(&id)))?;
    }
    Ok(())
}

async fn bundle(client: &Client, id: &Id, deadline: Instant) -> anyhow::Result<String> {
    let _spinner = terminal::progress(format!("{}: fetching and building", label(id)));
    let bundle = match client.reconcile_and_wait(&id.key, deadline.saturating_duration_since(Instant::now())).await {
        Err(_) if Instant::now() >= deadline => bail!("{}: timed out; the server goes on with it", label(id)),
        answer => answer?,
    };
    ensure!(!bundle.spec.suspend, "{} is suspended; resume it first", label(id));
    match bundle.status.conditions.ready() {
        Some(ready) if ready.status == ConditionStatus::True => Ok(ready.message.clone()),
        ready => bail!("{}: {}", label(id), ready.map(explained).unwrap_or_default()),
    }
}

async fn set(client: &Client, id: &Id, deadline: Instant) -> anyhow::Result<String> {
    ensure!(!client.get::<BundleSet>(&id.key).await?.spec.suspend, "{} is suspended; resume it first", label(id));
    client.reconcile::<BundleSet>(&id.key).await?;
    until(client, id, deadline, |object| match object {
        Some(Object::BundleSet(set))
            if set.status.last_handled_reconcile_at.as_ref() == set.metadata.requested_at()
                && let Some(failure) =
                    set.status.conditions.ready().filter(|it| it.status == ConditionStatus::False) =>
        {
            Progress::Failed(explained(failure))
        }
        _ => settled(object),
    })
    .await
}

async fn consumer(client: &Client, id: &Id, deadline: Instant) -> anyhow::Result<String> {
    ensure!(!client.get::<Consumer>(&id.key).await?.spec.suspend, "{} is suspended; resume it first", label(id));
    client.reconcile::<Consumer>(&id.key).await?;
    until(client, id, deadline, |object| match object {
        Some(Object::Consumer(consumer)) if let Some(failure) = consumer.verdict().failure() => {
            Progress::Failed(failure.message.clone())
        }
        // It has run, and only a newer revision waits.
        Some(Object::Consumer(consumer)) if matches!(consumer.verdict().state, ConsumerState::Waiting(wait) if wait.goes_on && wait.is_planned()) => {
            Progress::Done(sentence(consumer))
        }
        _ => settled(object),
    })
    .await
}
