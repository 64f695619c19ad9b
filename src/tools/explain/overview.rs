//! Makes the graph of a catalog's sources, Bundles and Consumers.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    standing::{Standings, source_id, standing},
    why::explains,
};
use crate::model::{
    Ability, Bundle, Id, Include, Kind, Object,
    catalog::Catalog,
    graph,
    overview::{Edge, EdgeKind, Graph, Node, NodeKind, NodeState, Standing, node_id},
};

/// The objects of one namespace or of all, and all that they name.
///
/// `catalog` holds only what the caller may see. `would_see` says whether it would hold an object
/// if that existed.
pub fn overview(catalog: &Catalog, namespace: Option<&str>, would_see: impl Fn(&Id) -> bool) -> Graph {
    let named = |id: &Id| {
        let references = catalog.get(id).map(Object::references).unwrap_or_default();
        references.into_iter().filter(|id| id.kind.has(Ability::Graph))
    };
    let shown = graph::reachable(
        Kind::with(Ability::Graph).into_iter().flat_map(|kind| catalog.list(kind, namespace)).map(Object::id),
        named,
    );
    // A reference that is not allowed closes no cycle.
    let allowed = |id: &Id| {
        let keys =
            if id.kind == Kind::Bundle { catalog.included_by(&id.key) } else { catalog.dependencies_of(&id.key) };
        keys.into_iter().map(|key| Id::new(id.kind, key)).collect::<Vec<_>>()
    };
    let graph::Analysis { mut order, groups, .. } = graph::analyze(shown, allowed);
    order.sort_by_key(|id| id.kind);

    let (mut nodes, mut edges) = (BTreeMap::<String, Node>::new(), BTreeSet::new());
    let mut standings = Standings::new(catalog);
    for id in &order {
        let (standing, revision) = match catalog.get(id) {
            Some(Object::Bundle(bundle)) => {
                let found = standings.bundle(bundle);
                for include in &bundle.spec.includes {
                    edges.insert((source_id(bundle, include), node_id(id), EdgeKind::Include));
                    add_source(&mut nodes, bundle, include, &found);
                }
                (found, bundle.status.artifact.as_ref().map(|artifact| artifact.revision.clone()))
            }
            Some(Object::Consumer(consumer)) => {
                edges.extend(named(id).map(|from| {
                    let kind = if from.kind == Kind::Bundle { EdgeKind::BundleRef } else { EdgeKind::DependsOn };
                    (node_id(&from), node_id(id), kind)
                }));
                (standings.consumer(consumer), consumer.status.last_applied_revision.clone())
            }
            _ if would_see(id) => {
                (standing(NodeState::Missing, "NotFound", "it does not exist; create it, or correct the name"), None)
            }
            _ => (standing(NodeState::Unknown, "Hidden", "you may not see it; ask someone who may"), None),
        };
        let kind = if id.kind == Kind::Bundle { NodeKind::Bundle } else { NodeKind::Consumer };
        let (namespace, name) = (id.key.namespace.clone(), id.key.name.clone());
        nodes.insert(
            node_id(id),
            Node { id: node_id(id), kind, namespace, name, standing, revision, explained_by: None },
        );
    }
    let explanation = |node: &Node| {
        let cause = nodes.get(node.standing.cause.as_ref()?)?;
        explains(cause, node).then(|| cause.id.clone())
    };
    let explanations: Vec<_> = nodes.values().map(explanation).collect();
    let nodes = nodes.into_values().zip(explanations).map(|(node, explained_by)| Node { explained_by, ..node });

    let groups: BTreeMap<String, usize> = groups.iter().map(|(id, group)| (node_id(id), *group)).collect();
    let edge = |(from, to, kind): (String, String, EdgeKind)| Edge {
        cycle: groups.get(&from).is_some_and(|group| groups.get(&to) == Some(group)),
        from,
        to,
        kind,
    };
    let all = Kind::with(Ability::Graph).into_iter().flat_map(|kind| catalog.list(kind, None));
    let namespaces: BTreeSet<&String> = all.map(|object| &object.metadata().namespace).collect();
    Graph {
        nodes: nodes.collect(),
        edges: edges.into_iter().map(edge).collect(),
        namespaces: namespaces.into_iter().cloned().collect(),
        ..Graph::default()
    }
}

/// A source has no status. It has failed if a Bundle blames it.
fn add_source(nodes: &mut BTreeMap<String, Node>, bundle: &Bundle, include: &Include, found: &Standing) {
    let (kind, namespace, name) = match (&include.git, &include.flux) {
        (Some(_), _) => (NodeKind::Repository, String::new(), include.describe_source(&bundle.metadata)),
        (_, Some(flux)) => {
            (NodeKind::FluxSource, bundle.metadata.namespace.clone(), format!("{}/{}", flux.kind.names().0, flux.name))
        }
        _ => return,
    };
    let id = source_id(bundle, include);
    let blame = bundle.status.blame.as_ref().filter(|_| found.cause.as_ref() == Some(&id));
    let quiet = standing(NodeState::Unknown, "", "");
    let node = nodes.entry(id.clone()).or_insert(Node {
        id,
        kind,
        namespace,
        name,
        standing: quiet,
        revision: None,
        explained_by: None,
    });
    if let Some(blame) = blame {
        node.standing = standing(NodeState::Failed, &found.reason, &blame.message);
    }
}
