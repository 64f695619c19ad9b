//! The graph as a tree: sources, the BundleSets and Bundles that read them, the Consumers of those, and what Flux applies.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::{
    graph,
    overview::{Edge, EdgeKind, Graph, Node, NodeKind, NodeState},
};

/// The most members of BundleSets that are listed below one node.
const MAX_MEMBERS: usize = 20;

pub struct Row<'a> {
    /// The lines that lead to it.
    pub branch: String,
    pub node: &'a Node,
    /// What is below it has been shown in an earlier row.
    pub is_repeat: bool,
    /// The objects in its `dependsOn`.
    pub after: Vec<&'a Node>,
    /// The row stands for several members, of which `node` is the first.
    pub folded: Option<Folded>,
}

#[derive(Clone, Copy)]
pub struct Folded {
    pub count: usize,
    /// How many of them are not Ready, or have something below them that is not.
    pub unready: usize,
}

/// With `focus`, only what leads to that node and what it leads to. The members of a set in focus are all listed.
pub fn rows<'a>(graph: &'a Graph, focus: Option<&'a str>) -> Vec<Row<'a>> {
    let nodes = graph.by_id();
    let is_order = |edge: &Edge| edge.kind == EdgeKind::DependsOn;
    let implied = implied_sources(graph, &nodes);
    let is_branch =
        |edge: &Edge| !(is_order(edge) || (edge.kind == EdgeKind::SourceRef && implied.contains(&*edge.to)));
    let below = links(graph, |edge| is_branch(edge).then_some((&edge.from, &edge.to)));
    let above = links(graph, |edge| is_branch(edge).then_some((&edge.to, &edge.from)));
    let after = links(graph, |edge| is_order(edge).then_some((&edge.to, &edge.from)));
    let kept: BTreeSet<&str> = match focus {
        Some(id) => [&above, &below].into_iter().flat_map(|links| graph::reachable([id], |id| of(links, id))).collect(),
        None => nodes.keys().copied().collect(),
    };
    let ordered = graph::analyze(kept.iter().copied(), |id| of(&after, id)).order;
    // Flux objects are many, so those that are equally far down their chains stay in the order of their names.
    let mut depths = BTreeMap::<&str, usize>::new();
    for &id in &ordered {
        let depth = of(&after, id).into_iter().filter_map(|id| depths.get(id)).max().map_or(0, |depth| depth + 1);
        depths.insert(id, depth);
    }
    let rank: BTreeMap<&str, usize> = ordered.into_iter().zip(0..).collect();

    // Sources first; whatever they do not lead to is missing, hidden or on a cycle.
    let mut roots: Vec<&Node> = kept.iter().filter_map(|id| nodes.get(id).copied()).collect();
    roots.retain(|node| match node.kind {
        NodeKind::Bundle => true,
        kind if kind.is_source() => below.contains_key(&*node.id),
        _ => !matches!(node.standing.state, NodeState::Missing | NodeState::Unknown),
    });
    roots.sort_by_key(|node| {
        let is_upstream = matches!(node.kind, NodeKind::BundleSet | NodeKind::Bundle);
        (above.contains_key(&*node.id), !node.kind.is_source(), !is_upstream)
    });
    let unready = graph.nodes.iter().filter(|node| node.standing.state != NodeState::Ready).map(|node| &*node.id);
    let unready = graph::reachable(unready, |id| of(&above, id));
    let (mut rows, mut seen, mut left_out) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for root in roots {
        let is_new = !seen.contains(&root.id) && !left_out.contains(&*root.id);
        let mut pending = Vec::from_iter(is_new.then(|| (root, None, String::new(), String::new())));
        while let Some((node, folded, branch, indent)) = pending.pop() {
            if folded.is_some() {
                rows.push(Row { branch, node, is_repeat: false, after: Vec::new(), folded });
                continue;
            }
            let mut children = of(&below, &node.id);
            children.retain(|id| kept.contains(id));
            let is_repeat = !seen.insert(&node.id) && !children.is_empty();
            let after = of(&after, &node.id).into_iter().filter_map(|id| nodes.get(id).copied()).collect();
            rows.push(Row { branch, node, is_repeat, after, folded });
            let mut children: Vec<&Node> =
                children.into_iter().filter(|_| !is_repeat).filter_map(|id| nodes.get(id).copied()).collect();
            children.sort_by_key(|child| match child.kind {
                NodeKind::Consumer => (1, rank.get(&*child.id)),
                NodeKind::Kustomization | NodeKind::HelmRelease => (2, depths.get(&*child.id)),
                _ => (0, None),
            });
            let surplus = take_surplus(&mut children, focus, &unready);
            let ids = || surplus.iter().map(|member| &*member.id);
            left_out.extend(graph::reachable(ids(), |id| of(&below, id)));
            let folded = Folded { count: surplus.len(), unready: ids().filter(|id| unready.contains(id)).count() };
            let children = children.into_iter().map(|child| (child, None));
            let children = children.chain(surplus.first().map(|first| (*first, Some(folded))));
            for (from_end, (child, folded)) in children.rev().enumerate() {
                let (fork, stem) = if from_end == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
                pending.push((child, folded, format!("{indent}{fork}"), format!("{indent}{stem}")));
            }
        }
    }
    rows
}

/// Of too many members, only the first few that are `unready` stay.
fn take_surplus<'a>(children: &mut Vec<&'a Node>, focus: Option<&str>, unready: &BTreeSet<&str>) -> Vec<&'a Node> {
    let may_fold = |node: &Node| node.member.as_ref().is_some_and(|member| Some(&*member.set) != focus);
    if children.iter().filter(|child| may_fold(child)).count() <= MAX_MEMBERS {
        return Vec::new();
    }
    let staying = children.iter().filter(|child| may_fold(child) && unready.contains(&*child.id)).take(MAX_MEMBERS);
    let staying: BTreeSet<&str> = staying.map(|&child| &*child.id).collect();
    children.extract_if(.., |child| may_fold(child) && !staying.contains(&*child.id)).collect()
}

/// The Flux objects that are shown only below the Kustomization that applies them, and not below their source too:
/// those on one of Flux's own sources, and those on a source that is above that Kustomization already.
fn implied_sources<'a>(graph: &'a Graph, nodes: &BTreeMap<&str, &Node>) -> BTreeSet<&'a str> {
    let upwards = |kind| links(graph, move |edge| (edge.kind == kind).then_some((&edge.to, &edge.from)));
    let (parents, sources) = (upwards(EdgeKind::Applies), upwards(EdgeKind::SourceRef));
    let is_implied = |id: &&str| {
        let own = of(&sources, id);
        let ancestors = || graph::reachable(of(&parents, id), |id| of(&parents, id)).into_iter();
        own.iter().all(|id| nodes.get(id).is_some_and(|source| source.kind.is_source()))
            || ancestors().any(|ancestor| ancestor != *id && of(&sources, ancestor) == own)
    };
    parents.keys().copied().filter(is_implied).collect()
}

type Links<'a> = BTreeMap<&'a str, Vec<&'a str>>;

fn of<'a>(links: &Links<'a>, id: &str) -> Vec<&'a str> {
    links.get(id).cloned().unwrap_or_default()
}

fn links<'a>(graph: &'a Graph, ends: impl Fn(&'a Edge) -> Option<(&'a String, &'a String)>) -> Links<'a> {
    let mut links = Links::new();
    for (here, there) in graph.edges.iter().filter_map(ends) {
        links.entry(here).or_default().push(there);
    }
    links
}
