use std::time::Duration;

use super::{
    bad_input,
    files::Files,
    members::Notes,
    options::{Objects, label, parse_positive},
    terminal,
    wait::{Progress, until},
};
use crate::{
    client::Client,
    model::{Ability, Id, Kind, Object, ProblemCode, catalog::Catalog, graph},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    #[command(flatten)]
    files: Files,
    /// Remove a Consumer or a BundleSet at once, and leave what it applied or made
    #[arg(long)]
    force: bool,
    /// Wait until Consumers and BundleSets have been cleaned up
    #[arg(long, default_value_t = true, num_args = 0..=1, require_equals = true, default_missing_value = "true", action = clap::ArgAction::Set)]
    wait: bool,
    /// How long to wait
    #[arg(long, default_value = "1m", value_name = "DURATION", value_parser = parse_positive)]
    timeout: Duration,
    /// Treat an object that does not exist as deleted
    #[arg(long)]
    ignore_not_found: bool,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let ids = match (args.files.paths.is_empty(), args.objects.words.is_empty()) {
        (true, _) => args.objects.ids(&Kind::with(Ability::Manifest))?,
        (false, true) => {
            args.files.load(&args.objects.namespace)?.iter().map(|manifest| manifest.document.object.id()).collect()
        }
        (false, false) => return Err(bad_input("name the objects or give -f, not both")),
    };
    let catalog = stored(client, &ids).await;
    let (mut deleted, mut missing, mut notes) = (Vec::new(), Vec::new(), Notes::new(client));
    for id in in_order(&catalog, ids) {
        match client.delete_by_id(&id, args.force).await {
            Err(error) if error.is(ProblemCode::NotFound) => missing.push(error.to_string()),
            result => deleted.push(result.map(|()| id)?),
        }
    }
    let deadline = tokio::time::Instant::now() + args.timeout;
    for id in deleted {
        let before = catalog.get(&id);
        let leaves_members = matches!(before, Some(Object::BundleSet(set)) if set.orphans() || args.force);
        let is_pending = id.kind.has(Ability::CleanUp) && !args.force && !leaves_members;
        if is_pending && args.wait {
            until(client, &id, deadline, |object| match object {
                Some(Object::Consumer(consumer)) if consumer.is_deleting() => Progress::Pending(format!(
                    "{} To skip the clean-up, use --force.",
                    super::describe::sentence(consumer)
                )),
                Some(Object::BundleSet(set)) if set.is_deleting() => Progress::Pending(format!(
                    "{}. To leave the members, use --force.",
                    set.status.conditions.ready().map_or("", |ready| &ready.message)
                )),
                _ => Progress::Done(String::new()),
            })
            .await?;
        }
        terminal::print(format!(
            "{} {}",
            label(&id),
            if is_pending && !args.wait { "marked for deletion" } else { "deleted" }
        ))?;
        if leaves_members {
            terminal::note(format!("note: the members of {} stay, and go on as objects of their own", label(&id)));
        } else if let Some(before) = before {
            notes.deleted(before).await;
        }
    }
    anyhow::ensure!(missing.is_empty() || args.ignore_not_found, missing.join("\nerror: "));
    Ok(())
}

/// Whoever may delete an object need not be allowed to read it.
async fn stored(client: &Client, ids: &[Id]) -> Catalog {
    let mut catalog = Catalog::default();
    for id in ids.iter().filter(|id| id.kind.has(Ability::Status)) {
        let json = client.get_as::<serde_json::Value>(id).await.ok();
        if let Some(object) = json.and_then(|json| Object::deserialize(id.kind, json).ok()) {
            catalog.put(object);
        }
    }
    catalog
}

/// BundleSets come first, lest they make a member again. Then come Consumers, each before those that it depends on.
fn in_order(catalog: &Catalog, ids: Vec<Id>) -> Vec<Id> {
    let (sets, ids): (Vec<Id>, Vec<Id>) = ids.into_iter().partition(|id| id.kind == Kind::BundleSet);
    let (consumers, others): (Vec<Id>, Vec<Id>) = ids.into_iter().partition(|id| id.kind == Kind::Consumer);
    let order = graph::analyze(consumers.into_iter().map(|id| id.key), |key| catalog.dependencies_of(key)).order;
    let consumers = order.into_iter().rev().map(|key| Id::new(Kind::Consumer, key));
    sets.into_iter().chain(consumers).chain(others).collect()
}
