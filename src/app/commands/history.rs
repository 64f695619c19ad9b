use super::{
    options::{Format, Objects},
    patch::commits,
    stages,
    terminal::{self, abbreviate, distance},
};
use crate::{
    client::Client,
    model::{Ability, Bundle, Consumer, HistoryEntry, Kind, catalog::revisions},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    /// Print the entries whole
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let id = args.objects.one(&Kind::with(Ability::Pin))?;
    if id.kind == Kind::Consumer {
        let runs = client.get::<Consumer>(&id.key).await?.status.history;
        return match args.output {
            Some(format) => format.print(&runs),
            None if runs.is_empty() => {
                terminal::note(format!("{id} has run nothing yet; sheaf why tells the cause"));
                Ok(())
            }
            None => terminal::print(stages::history(&runs)),
        };
    }
    let (bundle, history) = (client.get::<Bundle>(&id.key).await?, client.history(&id.key).await?);
    if let Some(format) = args.output {
        return format.print(&history);
    }
    if history.is_empty() {
        terminal::note(format!("{id} has no revision yet; sheaf why tells the cause"));
        return Ok(());
    }
    let (mut rows, present) = (Vec::new(), revisions::present(&history));
    for entry @ HistoryEntry { record, served } in &history {
        let is_live = present == Some(entry) && revisions::served(&bundle) == Ok(&record.revision);
        let state = match served {
            None => "never served",
            Some(_) if is_live && bundle.spec.pin == record.revision => "pinned",
            Some(_) if is_live => "served",
            Some(served) if served.assumed => "assumed",
            Some(_) => "",
        };
        let number = served.as_ref().map_or("-".into(), |served| served.number.to_string());
        let age = distance(served.as_ref().map_or(record.created_at, |served| served.at));
        let mut head = [abbreviate(&record.revision), number, age, state.to_owned()];
        let moves = record
            .changed
            .iter()
            .map(|change| [change.name.clone(), commits(change), change.message.clone().unwrap_or_default()]);
        for moved in moves.chain(record.changed.is_empty().then(Default::default)) {
            rows.push(std::mem::take(&mut head).into_iter().chain(moved).collect());
        }
    }
    terminal::print(terminal::table(&["REVISION", "ENTRY", "AGE", "STATE", "INCLUDE", "COMMIT", "MESSAGE"], rows))
}
