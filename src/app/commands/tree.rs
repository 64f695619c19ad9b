use super::{
    bad_input,
    options::{Format, Objects, not_shown},
    terminal::{self, abbreviate},
};
use crate::{
    client::Client,
    model::{
        Ability, Kind,
        overview::{NodeState, node_id},
    },
    tools::explain::{
        tree::{self, Folded, Row},
        why::{label, skips_directories},
    },
};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    objects: Objects,
    /// Every namespace; with an object, also its users in other namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Print the nodes and edges of the whole graph
    #[arg(short, long, value_name = "FORMAT", conflicts_with = "words")]
    output: Option<Format>,
}

pub async fn run(client: &Client, args: Args) -> anyhow::Result<()> {
    let focus = (!args.objects.words.is_empty()).then(|| args.objects.one(&Kind::with(Ability::Graph))).transpose()?;
    if args.all_namespaces && args.objects.namespace.given.is_some() && focus.is_none() {
        return Err(bad_input("give -n or -A, or name an object"));
    }
    let namespace = (!args.all_namespaces).then(|| args.objects.namespace.get());
    let graph = client.graph(namespace).await?;
    if let Some(format) = args.output {
        return format.print(&graph);
    }
    let (focus_id, nodes) = (focus.as_ref().map(node_id), graph.by_id());
    let rows = tree::rows(&graph, focus_id.as_deref());
    if rows.is_empty() {
        if let Some(id) = focus {
            return Err(not_shown(&id));
        }
        terminal::note(
            namespace.map_or("nothing found".into(), |name| format!("nothing found in the namespace {name}")),
        );
        return Ok(());
    }
    let has_next = rows.iter().any(|row| row.node.next.is_some());
    let cells = |Row { branch, node, is_repeat, after, folded }: Row| {
        if let Some(Folded { count, unready }) = folded {
            let state = if unready == 0 { "Ready".to_owned() } else { format!("{unready} not Ready") };
            return vec![format!("{branch}({count} more)"), state];
        }
        let standing = &node.standing;
        let cause = standing.cause.as_deref().and_then(|id| nodes.get(id));
        let state = match (standing.state, cause) {
            (NodeState::Waiting, Some(cause)) => format!("Waiting for {}", label(cause, namespace)),
            (NodeState::Progressing, Some(cause)) => format!("Progressing: {}", label(cause, namespace)),
            _ if skips_directories(node) => format!("Ready: {}", standing.reason),
            (NodeState::Ready | NodeState::Progressing | NodeState::Missing, _) => standing.state.to_string(),
            (NodeState::Held | NodeState::Unknown, _) => standing.reason.clone(),
            (state, _) => format!("{state}: {}", standing.reason),
        };
        let own_kind = format!("{}/", node.kind).to_lowercase();
        let after = after.iter().map(|dependency| {
            let label = label(dependency, Some(&node.namespace));
            label.strip_prefix(&own_kind).unwrap_or(&label).to_owned()
        });
        vec![
            format!("{branch}{}{}", label(node, namespace), if is_repeat { " (see above)" } else { "" }),
            state,
            node.revision.as_deref().map(abbreviate).unwrap_or_default(),
            after.collect::<Vec<_>>().join(", "),
        ]
        .into_iter()
        .chain(node.next.as_ref().map(super::stages::next_revision))
        .collect()
    };
    let is_folded = rows.iter().any(|row| row.folded.is_some());
    let header = &["NAME", "STATE", "REVISION", "AFTER", "NEXT"][..4 + usize::from(has_next)];
    terminal::print(terminal::table(header, rows.into_iter().map(cells)))?;
    if is_folded {
        terminal::note("note: `sheaf tree bundleset/NAME` lists all the members of a set");
    }
    Ok(())
}
