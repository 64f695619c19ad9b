use super::{
    options::{Format, Objects},
    terminal::{self, abbreviate, one_line},
};
use crate::{
    client::Client,
    model::{
        Kind,
        overview::{NodeState, node_id},
    },
    tools::explain::why::{chain, label, next_step},
};

/// Deeper steps stay in this column.
const MAX_INDENT: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    /// Print each step, with the root cause last
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let id = args.objects.one(&[Kind::Consumer, Kind::Bundle])?;
    let namespace = Some(&*id.key.namespace);
    let graph = client.graph(namespace).await?;
    let chain = chain(&graph, &node_id(&id));
    let Some(root) = chain.last().filter(|_| chain[0].standing.state != NodeState::Missing) else {
        anyhow::bail!("{id} does not exist, or you may not see it")
    };
    if let Some(format) = args.output {
        return format.print(&chain);
    }
    let message = one_line(&abbreviate(&root.standing.message));
    if root.standing.state == NodeState::Ready {
        return terminal::print(format!("{} is Ready, and waits for nothing: {message}", label(root, namespace)));
    }
    for (depth, node) in chain.iter().enumerate() {
        let branch = depth.checked_sub(1).map(|above| "   ".repeat(above.min(MAX_INDENT)) + "└─ ").unwrap_or_default();
        let state = match node.standing.state {
            NodeState::Ready => "Ready, but held back".to_owned(),
            NodeState::Held | NodeState::Unknown | NodeState::Progressing => node.standing.reason.clone(),
            state => format!("{state} ({})", node.standing.reason),
        };
        terminal::print(one_line(&format!("{branch}{}: {state}", label(node, namespace))))?;
    }
    terminal::print(format!("\nRoot cause: {}: {message}", label(root, namespace)))?;
    next_step(root).map_or(Ok(()), |command| terminal::print(format!("Next: {command}")))
}
