//! Finds what is not Ready below a node that is. A Bundle is Ready whatever Flux makes of it, and so is a Kustomization
//! without health checks whatever becomes of its HelmReleases, and a BundleSet whatever becomes of its members.

use std::collections::{BTreeMap, BTreeSet};

use super::{flux::urgency, why::causes};
use crate::model::overview::{EdgeKind, Graph, NodeState};

/// How far each wait is followed to rank it. Following all of a long chain from each link would be quadratic.
const MAX_STEPS: usize = 32;

/// Sets `unfinished` on each Ready node that has such an object below it, towards the one with the worst root cause.
pub fn mark(graph: &mut Graph) {
    let mut found = ways_down(graph);
    for node in &mut graph.nodes {
        node.unfinished = found.remove(&node.id);
    }
}

fn ways_down(graph: &Graph) -> BTreeMap<String, String> {
    let targets = graph.edges.iter().filter(|edge| edge.kind == EdgeKind::Target);
    let drivers: BTreeSet<&String> = targets.map(|edge| &edge.from).collect();
    let mut above = BTreeMap::<&str, Vec<&str>>::new();
    for edge in &graph.edges {
        let leads_to_flux = match edge.kind {
            EdgeKind::SourceRef | EdgeKind::Target | EdgeKind::Applies => true,
            EdgeKind::BundleRef => drivers.contains(&edge.to),
            EdgeKind::DependsOn | EdgeKind::Include | EdgeKind::Directories | EdgeKind::Member => false,
        };
        if leads_to_flux {
            above.entry(&edge.to).or_default().push(&edge.from);
        }
    }
    for (node, member) in graph.nodes.iter().filter_map(|node| Some((node, node.member.as_ref()?))) {
        above.entry(&node.id).or_default().push(&member.set);
    }
    let mut found = BTreeMap::new();
    if above.is_empty() {
        return found;
    }
    let nodes = graph.by_id();
    let unready = above.keys().filter_map(|id| nodes.get(id)).filter(|node| urgency(node.standing.state).is_some());
    let ranked = unready.filter_map(|node| {
        let (steps, root) = causes(&nodes, node).take(MAX_STEPS).enumerate().last()?;
        // What waits for something suspended or hidden waits all the same.
        Some((urgency(root.standing.state).or(urgency(NodeState::Waiting)), steps, &*node.id))
    });
    let is_ready = |id: &str| nodes.get(id).is_some_and(|node| node.standing.state == NodeState::Ready);
    for (.., start) in ranked.collect::<BTreeSet<_>>() {
        let mut pending = vec![start];
        while let Some(id) = pending.pop() {
            for &parent in above.get(id).into_iter().flatten() {
                if is_ready(parent) && !found.contains_key(parent) {
                    found.insert(parent.to_owned(), id.to_owned());
                    pending.push(parent);
                }
            }
        }
    }
    found
}
