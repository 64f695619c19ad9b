use clap::builder::NonEmptyStringValueParser;

use super::{
    describe::sentence,
    options::{Objects, label},
    terminal::{self, abbreviate},
};
use crate::{
    client::Client,
    model::{Ability, ApprovalRequest, Kind, Object},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    /// A Consumer's revision or its start, or the id of a BundleSet's removal [default: whatever waits now, or with --now the newest]
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    revision: Option<String>,
    /// Also override a Consumer's soak, windows and dwell for this revision, but not its order
    #[arg(long, requires = "reason")]
    now: bool,
    /// Why, for the Consumer's history
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let id = args.objects.one(&Kind::with(Ability::Approve))?;
    let request = ApprovalRequest { revision: args.revision, now: args.now, reason: args.reason.unwrap_or_default() };
    match &Object::deserialize(id.kind, client.approve(&id, &request).await?)? {
        Object::BundleSet(set) if let Some(removal) = &set.status.removal => {
            let (count, of, members) = (removal.count, removal.of, removal.members.join(", "));
            terminal::print(format!(
                "{} approved: it removes {count} of {of} members, among them {members}",
                label(&id)
            ))
        }
        Object::Consumer(consumer) if let Some(approval) = consumer.status.approvals.last() => {
            terminal::print(format!("{} approved for {}", label(&id), abbreviate(&approval.revision)))?;
            if consumer.status.waiting_for.as_ref().is_some_and(|it| it.revision.as_ref() == Some(&approval.revision)) {
                terminal::note(terminal::one_line(&sentence(consumer)));
            }
            Ok(())
        }
        _ => Ok(()),
    }
}
