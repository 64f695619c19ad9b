//! Follows waits down to their root cause.

use std::collections::{BTreeMap, BTreeSet};

use super::{flux::UNBLOCKED, standing::PINNED};
use crate::model::{
    Reason,
    overview::{Graph, Node, NodeKind, NodeState},
    validate,
};

/// The reasons for which a Consumer cannot drive its target, however that fares.
const OF_DRIVERS: [Reason; 6] = [
    Reason::INVALID_SPEC,
    Reason::NAME_TAKEN,
    Reason::TARGET_FORBIDDEN,
    Reason::TARGET_SILENT,
    Reason::TARGET_TAKEN,
    Reason::WRITE_REFUSED,
];

/// `start`, what it waits for, and so on. The last one is the root cause. From a Ready node, the way first leads down
/// to what is not.
pub fn chain<'a>(graph: &'a Graph, start: &str) -> Vec<&'a Node> {
    let (nodes, mut seen) = (graph.by_id(), BTreeSet::new());
    let down = std::iter::successors(nodes.get(start), |node| nodes.get(node.unfinished.as_deref()?));
    let mut chain: Vec<&Node> = down.take_while(|node| seen.insert(&node.id)).copied().collect();
    if let Some(&last) = chain.last() {
        chain.extend(causes(&nodes, last).skip(1).take_while(|node| seen.insert(&node.id)));
    }
    chain
}

/// `start` and each that explains the one before. It has no end if they wait for each other.
pub(super) fn causes<'a>(nodes: &BTreeMap<&str, &'a Node>, start: &'a Node) -> impl Iterator<Item = &'a Node> {
    std::iter::successors(Some(start), |node| nodes.get(node.explained_by.as_deref()?).copied())
}

/// The earlier step that the last one waits for. That happens when a Kustomization checks the health of something
/// that depends on it.
pub fn deadlock<'a>(chain: &[&'a Node]) -> Option<&'a Node> {
    let awaited = chain.last()?.explained_by.as_ref()?;
    let ring = &chain[chain.iter().position(|node| node.id == *awaited)?..];
    let is_checking = |node: &&Node| {
        node.kind == NodeKind::Kustomization
            && matches!(node.standing.state, NodeState::Progressing | NodeState::Failed)
    };
    let has_way_out = ring.iter().any(|node| node.standing.state == NodeState::Ready);
    ring.first().copied().filter(|_| ring.iter().any(is_checking) && !has_way_out)
}

/// Whether the state of `cause` says more about why `node` is held back than `node` says itself.
pub(super) fn explains(cause: &Node, node: &Node, is_its_target: bool) -> bool {
    let is_missing = cause.standing.state == NodeState::Missing;
    let says_it_all = match cause.standing.state {
        NodeState::Missing if is_its_target => !has_reason(node, &[Reason::TARGET_NOT_FOUND]),
        state if is_its_target => state == NodeState::Unknown || has_reason(node, &OF_DRIVERS),
        // What is not found, and yet not missing, is not shared.
        _ => has_reason(node, &[Reason::BUNDLE_NOT_FOUND, Reason::DEPENDENCY_NOT_FOUND]) && !is_missing,
    };
    let is_in_order = cause.standing.state == NodeState::Ready && cause.standing.cause.is_none();
    // Bundles fail on one repository for reasons of their own, and each says its own.
    !cause.kind.is_source() && !is_in_order && !says_it_all
}

fn has_reason(node: &Node, reasons: &[Reason]) -> bool {
    reasons.iter().any(|reason| reason.as_str() == node.standing.reason)
}

/// The command that mends a root cause, or tells more of it, if its message does not.
pub fn next_step(graph: &Graph, root: &Node) -> Option<String> {
    if root.kind.is_of_flux() {
        return next_step_in_flux(graph, root);
    }
    let object = format!("{} -n {}", label(root, Some(&root.namespace)), root.namespace);
    match (root.standing.state, &*root.standing.reason) {
        (NodeState::Held, PINNED) => Some(format!("sheaf rollback --undo {object}")),
        (NodeState::Held, _) => Some(format!("sheaf resume {object}")),
        _ if has_reason(root, &[Reason::AWAITING_APPROVAL]) => {
            Some(format!("sheaf approve {object} --revision {}", root.next.as_ref()?.short_revision()))
        }
        (NodeState::Failed, _) if has_reason(root, &[Reason::APPLY_FAILED, Reason::RETRIES_EXCEEDED]) => {
            Some(format!("sheaf describe {object}"))
        }
        _ if has_reason(root, &[Reason::REMOVAL_HELD, Reason::DIRECTORIES_SKIPPED]) => {
            Some(format!("sheaf describe {object}"))
        }
        _ => None,
    }
}

/// Whether it is a BundleSet that is Ready, and yet passes over some directories.
pub fn skips_directories(node: &Node) -> bool {
    has_reason(node, &[Reason::DIRECTORIES_SKIPPED])
}

fn next_step_in_flux(graph: &Graph, root: &Node) -> Option<String> {
    let Node { kind, namespace, name, standing, .. } = root;
    let object = format!("{} {name} -n {namespace}", kind.to_string().to_lowercase());
    match standing.state {
        NodeState::Held => Some(format!("flux resume {object}")),
        NodeState::Waiting if standing.reason == UNBLOCKED => Some(format!("flux reconcile {object}")),
        NodeState::Waiting => {
            let is_its_source = |node: &&Node| node.kind.is_source() && standing.cause.as_ref() == Some(&node.id);
            let source = graph.nodes.iter().find(is_its_source)?;
            let (kind, name) = source.name.split_once('/')?;
            // Flux takes any text for these, and the command is there to be pasted.
            validate::name(name).and(validate::namespace(&source.namespace)).ok()?;
            Some(format!("kubectl describe {} {name} -n {}", kind.to_lowercase(), source.namespace))
        }
        NodeState::Failed if has_reason(root, &[Reason::DEPENDENCY_CYCLE]) => None,
        NodeState::Failed if has_reason(root, &[Reason::RETRIES_EXCEEDED]) => {
            Some(format!("flux reconcile {object} --reset"))
        }
        NodeState::Failed | NodeState::Progressing => Some(format!("flux events --for {kind}/{name} -n {namespace}")),
        NodeState::Ready | NodeState::Missing | NodeState::Unknown => None,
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
