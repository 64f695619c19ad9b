use super::{
    options::{Objects, label},
    terminal,
};
use crate::{
    client::Client,
    model::{Ability, ApprovalRequest, Kind, Object},
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    /// Approve only this: the id of a BundleSet's removal, which describe shows [default: whatever waits now]
    #[arg(long, value_name = "ID")]
    revision: Option<String>,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let id = args.objects.one(&Kind::with(Ability::Approve))?;
    let approved = client.approve(&id, &ApprovalRequest { revision: args.revision }).await?;
    if let Object::BundleSet(set) = Object::deserialize(id.kind, approved)?
        && let Some(removal) = &set.status.removal
    {
        let (count, of, members) = (removal.count, removal.of, removal.members.join(", "));
        terminal::print(format!("{} approved: it removes {count} of {of} members, among them {members}", label(&id)))?;
    }
    Ok(())
}
