use super::{
    bad_input,
    options::{Scope, selectors},
    terminal::{self, abbreviate},
};
use crate::{
    client::{Client, EventFilter, Feed},
    model::{Event, EventData},
};

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Json,
}

#[derive(clap::Args)]
pub struct Args {
    /// Only this kind or object, such as bundles or bundle/shop
    #[arg(value_name = "KIND[/NAME]")]
    words: Vec<String>,
    #[command(flatten)]
    scope: Scope,
    /// Start after this cursor, or at the first event ever with 0 [default: now]
    #[arg(long, value_name = "CURSOR")]
    after: Option<String>,
    /// Only these types, separated by commas, such as dev.sheaf.bundle.revised
    #[arg(long = "type", value_name = "TYPE")]
    types: Option<String>,
    /// Print each event as one line of JSON
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let (kind, name) = match &selectors(&args.words)?[..] {
        [] => (None, None),
        [(kind, name)] => (Some(*kind), name.clone()),
        _ => return Err(bad_input("name one kind or one object, or nothing")),
    };
    let filter = EventFilter { namespace: args.scope.get().map(str::to_owned), name, types: args.types };
    let mut feed = Feed::new(client.clone(), filter, args.after);
    feed.connect().await?;
    let mut is_connected = true;
    loop {
        match feed.next().await {
            Ok(event) if kind.is_some() && event.kind() != kind => {}
            Ok(event) => {
                is_connected = true;
                match args.output {
                    Some(Format::Json) => terminal::print_json(&serde_json::to_string(&event)?)?,
                    None => terminal::print(terminal::one_line(&line(&event)))?,
                }
            }
            Err(error) if !error.is_transient() => return Err(error.into()),
            Err(error) if std::mem::take(&mut is_connected) => terminal::note(format!("{error}; reconnecting")),
            Err(_) => {}
        }
    }
}

fn line(event: &Event) -> String {
    let detail = match &event.data {
        EventData::Revised(revised) => {
            let moves = revised.changed.iter().map(|change| {
                let [old, new] =
                    [&change.previous_commit, &change.commit].map(|commit| commit.as_deref().unwrap_or("none"));
                format!("; {}: {old} -> {new} {:?}", change.name, change.message.as_deref().unwrap_or_default())
            });
            revised.revision.clone() + &moves.collect::<String>()
        }
        EventData::Summary(summary) => match (&summary.reason, &summary.message) {
            (Some(reason), Some(message)) if !event.is_deletion() => format!("{reason}: {message}"),
            _ => String::new(),
        },
    };
    let (time, what) = (event.time.strftime("%Y-%m-%dT%H:%M:%SZ"), event.event_type.trim_start_matches("dev.sheaf."));
    format!("{time}  {what:<17}  {}  {}", event.subject, abbreviate(&detail)).trim_end().to_owned()
}
