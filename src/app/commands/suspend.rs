use super::{
    options::{Objects, label},
    terminal,
};
use crate::{
    client::Client,
    model::{Ability, Hold, Id, Kind, Object, Origin},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
}

pub async fn run(client: &Client, args: Args, suspend: bool) -> anyhow::Result<()> {
    for id in args.objects.ids(&Kind::with(Ability::Suspend))? {
        set_hold(client, &id, Hold::Suspend(suspend)).await?;
        terminal::print(format!("{} {}", label(&id), if suspend { "suspended" } else { "resumed" }))?;
    }
    Ok(())
}

/// Places or lifts a hold, and warns if a manifest is going to undo that. Returns the object.
pub async fn set_hold(client: &Client, id: &Id, hold: Hold) -> anyhow::Result<Object> {
    // Whoever may patch an object need not be allowed to read it.
    let before = client.get_as::<serde_json::Value>(id).await.ok();
    let before = before.and_then(|json| Object::deserialize(id.kind, json).ok());
    let after = Object::deserialize(id.kind, client.set_hold(id, &hold).await?)?;
    if before.is_some_and(|before| before.origin_of(&hold) == Some(Origin::Manifest) && !before.holds().contains(&hold))
    {
        let (object, field) = (label(id), hold.field());
        terminal::note(format!("note: the manifest of {object} sets spec.{field}, so applying it again undoes this"));
    }
    Ok(after)
}
