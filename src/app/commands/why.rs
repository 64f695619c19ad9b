use super::{
    options::{Format, Objects, not_shown},
    terminal::{self, abbreviate, one_line},
};
use crate::{
    client::Client,
    model::{
        Kind,
        overview::{NodeState, node_id},
    },
    tools::explain::why::{chain, deadlock, label, next_step, skips_directories},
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
    let id =
        args.objects.one(&[Kind::Consumer, Kind::Bundle, Kind::BundleSet, Kind::Kustomization, Kind::HelmRelease])?;
    let namespace = Some(&*id.key.namespace);
    let graph = client.graph(namespace).await?;
    let chain = chain(&graph, &node_id(&id));
    let Some(root) = chain.last().filter(|_| chain[0].standing.state != NodeState::Missing) else {
        return Err(not_shown(&id));
    };
    if let Some(format) = args.output {
        return format.print(&chain);
    }
    let message = one_line(&abbreviate(root.standing.message.trim_end()));
    if root.standing.state == NodeState::Ready && !skips_directories(root) {
        return terminal::print(format!(
            "{} is Ready, and waits for nothing: {message}",
            one_line(&label(root, namespace))
        ));
    }
    for (depth, node) in chain.iter().enumerate() {
        let branch = depth.checked_sub(1).map(|above| "   ".repeat(above.min(MAX_INDENT)) + "└─ ").unwrap_or_default();
        let state = match node.standing.state {
            NodeState::Ready if skips_directories(node) => "Ready, but skips directories".to_owned(),
            NodeState::Ready if chain.get(depth + 1).is_some_and(|next| node.unfinished.as_ref() == Some(&next.id)) => {
                "Ready, but what it delivers is not".to_owned()
            }
            NodeState::Ready => "Ready, but held back".to_owned(),
            NodeState::Held | NodeState::Unknown | NodeState::Progressing => node.standing.reason.clone(),
            state => format!("{state} ({})", node.standing.reason),
        };
        let revisions = (node.revision.as_ref().zip(node.next.as_ref()))
            .map(|(present, next)| abbreviate(&format!("; runs {present}, and next {}", next.revision)));
        let revisions = revisions.unwrap_or_default();
        terminal::print(one_line(&format!("{branch}{}: {state}{revisions}", label(node, namespace))))?;
    }
    if let Some(first) = deadlock(&chain) {
        let (first, last) = (one_line(&label(first, namespace)), one_line(&label(root, namespace)));
        return terminal::print(format!(
            "\nRoot cause: {first} and {last} wait for each other; remove a dependsOn, or the wait or health check"
        ));
    }
    terminal::print(format!("\nRoot cause: {}: {message}", label(root, namespace)))?;
    next_step(&graph, root).map_or(Ok(()), |command| terminal::print(format!("Next: {}", one_line(&command))))
}
