use serde_json::Value;

use super::{
    options::{ACTIVE_KINDS, Objects, label},
    terminal,
};
use crate::{
    client::Client,
    model::{Id, OWNED_BY_CLUSTER},
};

const MAX_TRIES: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
}

pub async fn run(client: &Client, args: Args, suspend: bool) -> anyhow::Result<()> {
    for id in args.objects.ids(ACTIVE_KINDS)? {
        set_field(client, &id, "suspend", suspend.into()).await?;
        terminal::print(format!("{} {}", label(&id), if suspend { "suspended" } else { "resumed" }))?;
    }
    Ok(())
}

/// Sets one field of the spec, without undoing anyone else's edit.
pub async fn set_field(client: &Client, id: &Id, field: &str, value: Value) -> anyhow::Result<()> {
    for _ in 0..MAX_TRIES {
        let mut object: Value = client.get_as(id).await?;
        if let Some(spec) = object.get_mut("spec").and_then(Value::as_object_mut) {
            spec.insert(field.to_owned(), value.clone());
        }
        match client.put_at(id, &object, object["metadata"]["generation"].as_i64().unwrap_or_default()).await {
            Err(error) if error.status() == Some(412) => {}
            Err(error) if error.to_string() == OWNED_BY_CLUSTER => {
                let (key, patch) = (&id.key, serde_json::json!({"spec": {field: value}}));
                let command = format!("kubectl -n {} patch {}.sheaf.dev {}", key.namespace, id.kind.plural(), key.name);
                anyhow::bail!("{error}:\n  {command} --type merge -p '{patch}'");
            }
            written => return Ok(written?),
        }
    }
    anyhow::bail!("{id} keeps being edited by someone else; try again")
}
