//! The graph as a tree: sources, the Bundles that include them, and the Consumers of those.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    graph,
    overview::{Edge, EdgeKind, Graph, Node, NodeKind},
};

pub struct Row<'a> {
    /// The lines that lead to it.
    pub branch: String,
    pub node: &'a Node,
    /// What is below it has been shown in an earlier row.
    pub is_repeat: bool,
    /// The Consumers in its `dependsOn`.
    pub after: Vec<&'a Node>,
}

/// With `focus`, only what leads to that node and what it leads to.
pub fn rows<'a>(graph: &'a Graph, focus: Option<&'a str>) -> Vec<Row<'a>> {
    let nodes = graph.by_id();
    let is_order = |edge: &Edge| edge.kind == EdgeKind::DependsOn;
    let below = links(graph, |edge| (!is_order(edge)).then_some((&edge.from, &edge.to)));
    let above = links(graph, |edge| (!is_order(edge)).then_some((&edge.to, &edge.from)));
    let after = links(graph, |edge| is_order(edge).then_some((&edge.to, &edge.from)));
    let of = |links: &Links<'a>, id: &str| links.get(id).cloned().unwrap_or_default();
    let kept: BTreeSet<&str> = match focus {
        Some(id) => [&above, &below].into_iter().flat_map(|links| graph::reachable([id], |id| of(links, id))).collect(),
        None => nodes.keys().copied().collect(),
    };
    let ordered = graph::analyze(kept.iter().copied(), |id| of(&after, id)).order;
    let rank: BTreeMap<&str, usize> = ordered.into_iter().zip(0..).collect();

    // Sources first; whatever they do not lead to is missing, hidden or on a cycle.
    let mut roots: Vec<&Node> = kept.iter().filter_map(|id| nodes.get(id).copied()).collect();
    roots.retain(|node| node.kind != NodeKind::Consumer);
    roots.sort_by_key(|node| (above.contains_key(&*node.id), node.kind == NodeKind::Bundle));
    let (mut rows, mut seen) = (Vec::new(), BTreeSet::new());
    for root in roots {
        let mut pending = Vec::from_iter((!seen.contains(&root.id)).then(|| (root, String::new(), String::new())));
        while let Some((node, branch, indent)) = pending.pop() {
            let mut children = of(&below, &node.id);
            children.retain(|id| kept.contains(id));
            let is_repeat = !seen.insert(&node.id) && !children.is_empty();
            let after = of(&after, &node.id).into_iter().filter_map(|id| nodes.get(id).copied()).collect();
            rows.push(Row { branch, node, is_repeat, after });
            let mut children: Vec<&Node> =
                children.into_iter().filter(|_| !is_repeat).filter_map(|id| nodes.get(id).copied()).collect();
            children.sort_by_key(|child| (child.kind == NodeKind::Consumer).then(|| rank.get(&*child.id)));
            for (from_end, child) in children.into_iter().rev().enumerate() {
                let (fork, stem) = if from_end == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                pending.push((child, format!("{indent}{fork}"), format!("{indent}{stem}")));
            }
        }
    }
    rows
}

type Links<'a> = BTreeMap<&'a str, Vec<&'a str>>;

fn links<'a>(graph: &'a Graph, ends: impl Fn(&'a Edge) -> Option<(&'a String, &'a String)>) -> Links<'a> {
    let mut links = Links::new();
    for (here, there) in graph.edges.iter().filter_map(ends) {
        links.entry(here).or_default().push(there);
    }
    links
}
