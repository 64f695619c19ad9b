//! Order, cycles and reachability, for includes and `dependsOn` alike.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fmt::Display,
};

use petgraph::{
    algo::kosaraju_scc,
    graph::{DiGraph, NodeIndex},
};

/// How many steps of a path are shown.
const SHOWN: usize = 24;

/// `roots` and everything that `edges` leads to from them.
pub fn reachable<K, I>(roots: impl IntoIterator<Item = K>, mut edges: impl FnMut(&K) -> I) -> BTreeSet<K>
where
    K: Ord + Clone,
    I: IntoIterator<Item = K>,
{
    let mut seen = BTreeSet::new();
    let mut pending: Vec<K> = roots.into_iter().collect();
    while let Some(node) = pending.pop() {
        if !seen.contains(&node) {
            pending.extend(edges(&node));
            seen.insert(node);
        }
    }
    seen
}

pub struct Analysis<K> {
    /// Every reachable node, after all that it points to unless they share a cycle.
    pub order: Vec<K>,
    /// For each node on a cycle, a shortest way from it back to itself, with it at both ends. One that
    /// is too long to show lacks its later steps.
    pub cycles: BTreeMap<K, Vec<K>>,
    /// For the same nodes, a number that those have in common which can reach each other.
    pub groups: BTreeMap<K, usize>,
}

/// Orders what is reachable from `roots`, and finds its cycles.
pub fn analyze<K, I>(roots: impl IntoIterator<Item = K>, mut edges: impl FnMut(&K) -> I) -> Analysis<K>
where
    K: Ord + Clone,
    I: IntoIterator<Item = K>,
{
    let mut targets: BTreeMap<K, Vec<K>> = BTreeMap::new();
    reachable(roots, |node| targets.entry(node.clone()).or_insert(edges(node).into_iter().collect()).clone());
    let mut graph = DiGraph::<&K, ()>::new();
    let index: BTreeMap<&K, NodeIndex> = targets.keys().map(|node| (node, graph.add_node(node))).collect();
    for (node, targets) in &targets {
        for target in targets {
            graph.add_edge(index[node], index[target], ());
        }
    }
    let mut analysis = Analysis { order: Vec::new(), cycles: BTreeMap::new(), groups: BTreeMap::new() };
    for (group, component) in kosaraju_scc(&graph).into_iter().enumerate() {
        let members: BTreeSet<NodeIndex> = component.into_iter().collect();
        for &member in &members {
            analysis.order.push(graph[member].clone());
            if let Some(cycle) = shortest_cycle(&graph, &members, member) {
                let path = cycle.into_iter().map(|node| graph[node].clone()).collect();
                analysis.groups.insert(graph[member].clone(), group);
                analysis.cycles.insert(graph[member].clone(), path);
            }
        }
    }
    analysis
}

fn shortest_cycle<K>(
    graph: &DiGraph<K, ()>,
    members: &BTreeSet<NodeIndex>,
    start: NodeIndex,
) -> Option<Vec<NodeIndex>> {
    let mut came_from = BTreeMap::new();
    let mut frontier = VecDeque::from([(start, 0)]);
    while let Some((node, steps)) = frontier.pop_front() {
        for next in graph.neighbors(node).filter(|next| members.contains(next)) {
            // Every member leads back, and following a long ring to its end for each would be quadratic.
            if next == start || steps == SHOWN {
                let back = std::iter::successors(Some(node), |step| came_from.get(step).copied());
                let mut path: Vec<NodeIndex> = std::iter::once(start).chain(back).collect();
                path.reverse();
                return Some(path);
            }
            came_from.entry(next).or_insert_with(|| {
                frontier.push_back((next, steps + 1));
                node
            });
        }
    }
    None
}

/// `a -> b -> a`, with the middle of a very long path left out.
pub fn format_path(path: &[impl Display]) -> String {
    let mut steps: Vec<String> = path.iter().take(SHOWN).map(ToString::to_string).collect();
    if let Some(last) = path.last().filter(|_| path.len() > SHOWN) {
        steps.extend(["…".to_owned(), last.to_string()]);
    }
    steps.join(" -> ")
}

/// The message for a member of a `dependsOn` cycle.
pub fn cycle_message(path: &str) -> String {
    format!("dependsOn forms a cycle: {path}; remove one of these edges")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn analyzed(edges: &[(u32, u32)], roots: &[u32]) -> Analysis<u32> {
        analyze(roots.iter().copied(), |node| {
            edges.iter().filter(|(from, _)| from == node).map(|(_, to)| *to).collect::<Vec<_>>()
        })
    }

    #[test]
    fn a_diamond_is_ordered_and_is_no_cycle() {
        let analysis = analyzed(&[(1, 2), (1, 3), (2, 4), (3, 4)], &[1]);
        assert_eq!((analysis.order[0], analysis.order[3]), (4, 1));
        assert!(analysis.cycles.is_empty());
    }

    #[test]
    fn only_members_are_on_a_cycle_and_each_sees_its_own_path() {
        let analysis = analyzed(&[(0, 1), (1, 2), (2, 3), (3, 1), (3, 4), (5, 5)], &[0, 5]);
        assert_eq!(analysis.cycles.keys().copied().collect::<Vec<_>>(), [1, 2, 3, 5]);
        assert_eq!(format_path(&analysis.cycles[&2]), "2 -> 3 -> 1 -> 2");
        assert_eq!(analysis.cycles[&5], [5, 5]);
    }

    #[test]
    fn a_long_ring_keeps_only_what_is_shown() {
        let analysis = analyze([0u32], |node| [(node + 1) % 5000]);
        assert!(analysis.cycles.len() == 5000 && analysis.cycles.values().all(|path| path.len() == SHOWN + 2));
        assert!(format_path(&analysis.cycles[&7]).ends_with("29 -> 30 -> … -> 7"));
    }

    #[test]
    fn a_long_chain_does_not_overflow_the_stack() {
        let analysis = analyze([0u32], |node| (*node < 50_000).then_some(node + 1));
        assert_eq!(analysis.order.first(), Some(&50_000));
    }
}
