//! Follows waits down to their root cause.

use std::collections::BTreeSet;

use crate::model::{
    Reason,
    overview::{Graph, Node, NodeKind, NodeState},
};

/// `start`, what it waits for, and so on. The last one is the root cause.
pub fn chain<'a>(graph: &'a Graph, start: &str) -> Vec<&'a Node> {
    let (nodes, mut seen) = (graph.by_id(), BTreeSet::new());
    let causes = std::iter::successors(nodes.get(start), |node| nodes.get(node.standing.cause.as_deref()?));
    let mut chain: Vec<&Node> = causes.take_while(|node| seen.insert(&node.id)).copied().collect();
    // What is in order can be waited for only because it is not shared, and the one before says so.
    if let [.., before, last] = chain[..]
        && (last.standing.state == NodeState::Ready || is_not_shared(before, last))
    {
        chain.pop();
    }
    // Bundles fail on one repository for reasons of their own, and each says its own.
    chain.retain(|node| matches!(node.kind, NodeKind::Bundle | NodeKind::Consumer));
    chain
}

fn is_not_shared(waiting: &Node, cause: &Node) -> bool {
    let is_not_found = |reason: &Reason| reason.as_str() == waiting.standing.reason;
    [Reason::BUNDLE_NOT_FOUND, Reason::DEPENDENCY_NOT_FOUND].iter().any(is_not_found)
        && cause.standing.state != NodeState::Missing
}

/// The command that mends a root cause, or tells more of it, if its message does not.
pub fn next_step(root: &Node) -> Option<String> {
    let object = format!("{} -n {}", label(root, Some(&root.namespace)), root.namespace);
    match (root.standing.state, &*root.standing.reason) {
        (NodeState::Held, "Pinned") => Some(format!("sheaf rollback --undo {object}")),
        (NodeState::Held, _) => Some(format!("sheaf resume {object}")),
        (NodeState::Failed, "ApplyFailed" | "RetriesExceeded") => Some(format!("sheaf describe {object}")),
        _ => None,
    }
}

/// `bundle/shop` within `namespace`, and `bundle/apps/shop` outside it.
pub fn label(node: &Node, namespace: Option<&str>) -> String {
    match node.kind {
        NodeKind::Repository => node.name.clone(),
        NodeKind::FluxSource if namespace == Some(&node.namespace) => node.name.clone(),
        NodeKind::FluxSource => node.name.replacen('/', &format!("/{}/", node.namespace), 1),
        _ if namespace == Some(&node.namespace) => node.id.replacen(&format!("/{}/", node.namespace), "/", 1),
        _ => node.id.clone(),
    }
}
