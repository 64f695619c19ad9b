use std::collections::{BTreeMap, BTreeSet};

use super::{
    files::{Files, Manifest},
    members::Notes,
    options::{Namespace, label},
    terminal,
};
use crate::{
    client::{Client, Error},
    model::{Ability, Hold, Id, Object, catalog::Declared},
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
    let manifests = args.files.load(&args.namespace)?;
    let spinner = terminal::progress(format!("applying {} objects", manifests.len()));
    let objects: Vec<Declared> = manifests.iter().map(|manifest| (&manifest.document).into()).collect();
    let stored = stored(client, &objects).await;
    let applied = client.apply(&objects, args.dry_run).await;
    let results = applied.map_err(|error| locate(&error, &manifests).unwrap_or_else(|| error.into()))?;
    drop(spinner);
    let mut notes = Notes::new(client);
    for (declared, result) in objects.iter().zip(results) {
        let id = declared.object.id();
        let mut line = format!("{} {result}{}", label(&id), if args.dry_run { " (dry run)" } else { "" });
        let found = stored.as_ref().ok().and_then(|stored| stored.get(&id));
        if let Some(holds) = found.map(|stored| declared.kept_holds(stored)).filter(|holds| !holds.is_empty()) {
            let advice: Vec<String> = holds.iter().map(|hold| format!("`{}`", lifting_command(&id, hold))).collect();
            line += &format!("; held: {}, until {}", describe_holds(&holds), advice.join(" and "));
        }
        terminal::print(line)?;
        if let Some(found) = found {
            notes.replaced(found, &declared.object).await;
        }
    }
    if let Err(error) = stored {
        terminal::note(format!("note: cannot tell which of them are held: {error}"));
    }
    Ok(())
}

/// The server's objects that can be held, in the namespaces of those among `objects`.
async fn stored(client: &Client, objects: &[Declared]) -> anyhow::Result<BTreeMap<Id, Object>> {
    let ids = objects.iter().map(|declared| declared.object.id()).filter(|id| id.kind.has(Ability::Status));
    let places: BTreeSet<_> = ids.map(|id| (id.kind, id.key.namespace)).collect();
    let mut stored = BTreeMap::new();
    for (kind, namespace) in places {
        for json in client.list_as::<serde_json::Value>(kind, Some(&namespace)).await?.items {
            let object = Object::deserialize(kind, json)?;
            stored.insert(object.id(), object);
        }
    }
    Ok(stored)
}

pub fn describe_holds(holds: &[Hold]) -> String {
    let words = holds.iter().map(|hold| match hold {
        Hold::Pin(revision) => format!("pinned to {}", terminal::one_line(&terminal::abbreviate(revision))),
        Hold::Suspend(_) => "suspended".to_owned(),
    });
    words.collect::<Vec<_>>().join(" and ")
}

fn lifting_command(id: &Id, hold: &Hold) -> String {
    let command = match hold {
        Hold::Pin(_) => "rollback --undo",
        Hold::Suspend(_) => "resume",
    };
    format!("sheaf {command} {} -n {}", label(id), id.key.namespace)
}

/// Turns the server's refusal of an object into an error that names the file and line of its manifest.
fn locate(error: &Error, manifests: &[Manifest]) -> Option<anyhow::Error> {
    let Error::Refused { field: Some(field), .. } = error else { return None };
    let manifest = manifests.get(field.line.checked_sub(1)?)?;
    Some(manifest.refuse(&manifest.document.error(&field.path, &field.message)))
}
