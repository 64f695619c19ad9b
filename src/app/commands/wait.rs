use std::time::Duration;

use anyhow::bail;
use tokio::time::{Instant, timeout, timeout_at};

use super::{
    describe::sentence,
    files::Files,
    options::{Objects, label, parse_positive},
    terminal,
};
use crate::{
    client::{Client, EventFilter, Feed},
    model::{
        Ability, BundleSet, Condition, ConditionType, Conditions, Consumer, FluxObject, FluxState, Id, Kind, Object,
        ProblemCode,
    },
    tools::explain::sets::has_made,
};

/// A Flux object reads differently when its Bundle has changed, and has no event for that.
const FLUX_RECHECK: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    #[command(flatten)]
    files: Files,
    /// After a BundleSet, also wait for each Bundle and Consumer that it has made
    #[arg(long)]
    members: bool,
    /// How long to wait for all of them
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = parse_positive)]
    timeout: Duration,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let mut ids = Vec::new();
    if !args.files.paths.is_empty() {
        let named = args.files.load(&args.objects.namespace)?.into_iter().map(|manifest| manifest.document.object.id());
        ids.extend(named.filter(|id| id.kind.has(Ability::Status)));
    }
    if args.files.paths.is_empty() || !args.objects.words.is_empty() {
        ids.extend(args.objects.ids(&Kind::with(Ability::Status))?);
    }
    let deadline = Instant::now() + args.timeout;
    for id in ids {
        let message = until(client, &id, deadline, settled).await?;
        terminal::print(format!("{} is Ready: {message}", label(&id)))?;
        if args.members && id.kind == Kind::BundleSet {
            members(client, &id, deadline).await?;
            terminal::print(format!("the members of {} are Ready", label(&id)))?;
        }
    }
    Ok(())
}

/// A member that goes meanwhile does not fail the wait.
async fn members(client: &Client, id: &Id, deadline: Instant) -> anyhow::Result<()> {
    let set = client.get::<BundleSet>(&id.key).await?;
    for kind in [Kind::Bundle, Kind::Consumer] {
        for json in client.list_as::<serde_json::Value>(kind, Some(&id.key.namespace)).await?.items {
            let member = Object::deserialize(kind, json)?;
            if has_made(&set, member.metadata()) && !matches!(settled(Some(&member)), Progress::Done(_)) {
                let judge = |now: Option<&Object>| now.map_or(Progress::Done(String::new()), |_| settled(now));
                until(client, &member.id(), deadline, judge).await?;
            }
        }
    }
    Ok(())
}

/// Whether a wait is over, with what to tell the user.
pub enum Progress {
    Done(String),
    Failed(String),
    Pending(String),
}

pub fn explained(condition: &Condition) -> String {
    format!("{}: {}", condition.reason, condition.message)
}

pub fn settled(object: Option<&Object>) -> Progress {
    match object {
        Some(Object::Bundle(bundle)) => {
            progress(&bundle.status.conditions, bundle.status.observed_generation == bundle.metadata.generation)
        }
        Some(Object::BundleSet(set)) => {
            let is_answered =
                set.metadata.requested_at().is_none_or(|at| set.status.last_handled_reconcile_at.as_ref() == Some(at));
            progress(&set.status.conditions, is_answered && set.status.observed_generation == set.metadata.generation)
        }
        Some(Object::Consumer(consumer)) => consumer_progress(consumer),
        Some(other) if let Some(object) = other.as_flux() => flux_progress(object),
        _ => Progress::Failed("it does not exist".into()),
    }
}

fn flux_progress(object: &FluxObject) -> Progress {
    match (object.stall(), object.status.state) {
        (Some(reason), _) => Progress::Failed(format!("Stalled: {reason}: {}", object.message())),
        (None, FluxState::Applied) => Progress::Done(object.message().to_owned()),
        (None, _) => Progress::Pending(object.ready().map(explained).unwrap_or_default()),
    }
}

fn progress(conditions: &Conditions, is_current: bool) -> Progress {
    match conditions.ready() {
        Some(ready) if !is_current => Progress::Pending(explained(ready)),
        Some(ready) if conditions.is_true(&ConditionType::STALLED) => {
            Progress::Failed(format!("Stalled: {}", explained(ready)))
        }
        Some(ready) if conditions.is_true(&ConditionType::READY) => Progress::Done(ready.message.clone()),
        ready => Progress::Pending(ready.map(explained).unwrap_or_default()),
    }
}

fn consumer_progress(consumer: &Consumer) -> Progress {
    let verdict = consumer.verdict();
    match (verdict.stall(), verdict.settled()) {
        (Some((reason, message)), _) => Progress::Failed(format!("Stalled: {reason}: {message}")),
        (None, Some(ready)) => Progress::Done(ready.message.clone()),
        (None, None) => Progress::Pending(sentence(consumer)),
    }
}

/// Judges the object after each of its events, until the verdict is final or the time is up.
pub async fn until(
    client: &Client,
    id: &Id,
    deadline: Instant,
    judge: impl Fn(Option<&Object>) -> Progress,
) -> anyhow::Result<String> {
    let spinner = terminal::progress(label(id));
    let filter = EventFilter {
        namespace: Some(id.key.namespace.clone()),
        name: Some(id.key.name.clone()),
        types: Some(format!("dev.sheaf.{}.*", id.kind.singular())),
    };
    let mut feed = Feed::new(client.clone(), filter.clone(), None);
    feed.connect().await?;
    let mut state = String::new();
    let watched = timeout_at(deadline, async {
        loop {
            let object = match client.get_as::<serde_json::Value>(id).await {
                Ok(json) => Some(Object::deserialize(id.kind, json)?),
                // The server's refusal says what else that may mean for a Flux object.
                Err(error) if error.is(ProblemCode::NotFound) && !id.kind.is_of_flux() => None,
                Err(error) if error.is_transient() => {
                    state = error.to_string();
                    tokio::time::sleep(Duration::from_millis(250)).await;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            match judge(object.as_ref()) {
                Progress::Done(message) => return Ok(message),
                Progress::Failed(message) => bail!("{}: {message}", label(id)),
                Progress::Pending(message) => state = message,
            }
            spinner.set_message(terminal::one_line(&format!("{}: {state}", label(id))));
            let next = match id.kind.is_of_flux() {
                true => timeout(FLUX_RECHECK, feed.next()).await.ok(),
                false => Some(feed.next().await),
            };
            if next.is_some_and(|next| next.is_err_and(|error| error.is(ProblemCode::CursorExpired))) {
                feed = Feed::new(client.clone(), filter.clone(), None);
                feed.connect().await?;
            }
        }
    });
    match watched.await {
        Ok(outcome) => outcome,
        Err(_) => bail!("{}: timed out. {state}", label(id)),
    }
}
