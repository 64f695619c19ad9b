use super::{
    options::{Format, Objects},
    patch::commits,
    terminal::{self, abbreviate, distance},
};
use crate::{
    client::Client,
    explain::revisions,
    model::{Bundle, Kind},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    /// Print the revisions whole
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let id = args.objects.one(&[Kind::Bundle])?;
    let (bundle, history) = (client.get::<Bundle>(&id.key).await?, client.revisions(&id.key).await?);
    if let Some(format) = args.output {
        return format.print(&history);
    }
    if history.is_empty() {
        terminal::note(format!("{id} has no revision yet; sheaf why tells the cause"));
        return Ok(());
    }
    let mut rows = Vec::new();
    for record in &history {
        let state = match &record.revision {
            revision if *revision == bundle.spec.pin => "pinned",
            revision if revisions::served(&bundle) == Ok(revision) => "served",
            _ => "",
        };
        let mut head = [abbreviate(&record.revision), distance(record.created_at), state.to_owned()];
        let moves = record
            .changed
            .iter()
            .map(|change| [change.name.clone(), commits(change), change.message.clone().unwrap_or_default()]);
        for moved in moves.chain(record.changed.is_empty().then(Default::default)) {
            rows.push([std::mem::take(&mut head), moved].concat());
        }
    }
    terminal::print(terminal::table(&["REVISION", "AGE", "STATE", "INCLUDE", "COMMIT", "MESSAGE"], rows))
}
