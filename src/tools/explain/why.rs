//! Follows waits down to their root cause.

use std::collections::BTreeSet;

use super::standing::PINNED;
use crate::model::{
    Reason,
    overview::{Graph, Node, NodeKind, NodeState},
};

/// `start`, what it waits for, and so on. The last one is the root cause.
pub fn chain<'a>(graph: &'a Graph, start: &str) -> Vec<&'a Node> {
    let (nodes, mut seen) = (graph.by_id(), BTreeSet::new());
    let causes = std::iter::successors(nodes.get(start), |node| nodes.get(node.explained_by.as_deref()?));
    causes.take_while(|node| seen.insert(&node.id)).copied().collect()
}

/// Whether the state of `cause` says more about why `node` is held back than `node` says itself.
pub(super) fn explains(cause: &Node, node: &Node) -> bool {
    // Bundles fail on one repository for reasons of their own, and each says its own.
    let is_object = matches!(cause.kind, NodeKind::Bundle | NodeKind::Consumer);
    let is_in_order = cause.standing.state == NodeState::Ready && cause.standing.cause.is_none();
    let is_not_found = has_reason(node, &[Reason::BUNDLE_NOT_FOUND, Reason::DEPENDENCY_NOT_FOUND]);
    let is_not_shared = is_not_found && cause.standing.state != NodeState::Missing;
    is_object && !is_in_order && !is_not_shared
}

fn has_reason(node: &Node, reasons: &[Reason]) -> bool {
    reasons.iter().any(|reason| reason.as_str() == node.standing.reason)
}

/// The command that mends a root cause, or tells more of it, if its message does not.
pub fn next_step(root: &Node) -> Option<String> {
    let object = format!("{} -n {}", label(root, Some(&root.namespace)), root.namespace);
    match (root.standing.state, &*root.standing.reason) {
        (NodeState::Held, PINNED) => Some(format!("sheaf rollback --undo {object}")),
        (NodeState::Held, _) => Some(format!("sheaf resume {object}")),
        (NodeState::Failed, _) if has_reason(root, &[Reason::APPLY_FAILED, Reason::RETRIES_EXCEEDED]) => {
            Some(format!("sheaf describe {object}"))
        }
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
