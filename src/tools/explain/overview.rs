//! Makes the graph of a catalog's sources, BundleSets, Bundles, Consumers and Flux objects.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    flux, sets,
    standing::{Standings, source_id, standing},
    unfinished,
    why::explains,
};
use crate::model::{
    Ability, Consumer, FluxObject, Id, Include, Kind, Metadata, Object,
    catalog::Catalog,
    flux::FluxId,
    gate, graph,
    overview::{Edge, EdgeKind, Graph, NextRevision, Node, NodeKind, NodeState, Standing, node_id},
};

type Nodes = BTreeMap<String, Node>;

/// The objects of one namespace or of all, the Flux objects that read its Bundles, and all that those name.
///
/// `catalog` holds only what the caller may see. `would_see` says whether it would hold an object
/// if that existed.
pub fn overview(catalog: &Catalog, namespace: Option<&str>, would_see: impl Fn(&Id) -> bool) -> Graph {
    // A reference that is not allowed closes no cycle.
    let allowed = |id: &Id| match id.kind {
        Kind::Bundle => catalog.included_by(&id.key).into_iter().map(|key| Id::new(Kind::Bundle, key)).collect(),
        _ => gate::prerequisites(catalog, id),
    };
    let graph::Analysis { mut order, groups, .. } = graph::analyze(shown(catalog, namespace), allowed);
    order.sort_by_key(|id| id.kind != Kind::Bundle);

    let (mut nodes, mut edges) = (Nodes::new(), BTreeSet::new());
    let mut standings = Standings::new(catalog, &would_see);
    for id in &order {
        let (standing, revision) = match catalog.get(id) {
            Some(Object::Bundle(bundle)) => {
                let found = standings.bundle(bundle);
                let complaint = bundle.status.blame.as_ref().map_or(&found.message, |blame| &blame.message);
                for include in &bundle.spec.includes {
                    edges.insert((source_id(&bundle.metadata, include), node_id(id), EdgeKind::Include));
                    add_included_source(&mut nodes, &bundle.metadata, include, &found, complaint);
                }
                (found, bundle.status.artifact.as_ref().map(|artifact| artifact.revision.clone()))
            }
            Some(Object::BundleSet(set)) => {
                let (found, source) = (standings.set(set), set.source());
                edges.insert((source_id(&set.metadata, &source), node_id(id), EdgeKind::Directories));
                add_included_source(&mut nodes, &set.metadata, &source, &found, &found.message);
                (found, None)
            }
            Some(Object::Consumer(consumer)) => {
                edges.extend(edges_of(consumer, &node_id(id)));
                (standings.consumer(consumer), consumer.status.last_applied_revision.clone())
            }
            Some(other) if let Some(object) = other.as_flux() => {
                let found = standings.flux(object);
                edges.extend(flux::edges(catalog, object));
                add_read_source(&mut nodes, catalog, object, &found);
                (found, object.status.last_applied_revision.clone())
            }
            _ if would_see(id) => {
                (standing(NodeState::Missing, "NotFound", "it does not exist; create it, or correct the name"), None)
            }
            _ => (standing(NodeState::Unknown, "Hidden", "you may not see it; ask someone who may"), None),
        };
        let node = quiet_node(node_id(id), NodeKind::of(id.kind), &id.key.namespace, id.key.name.clone());
        let next = catalog.consumer(&id.key).filter(|_| id.kind == Kind::Consumer).and_then(|it| NextRevision::of(it));
        nodes.insert(node.id.clone(), Node { standing, revision, next, ..node });
    }
    sets::link(catalog, &mut nodes, &mut edges);
    let explanation = |node: &Node| {
        let cause = nodes.get(node.standing.cause.as_ref()?)?;
        let is_target =
            cause.kind.is_of_flux() && edges.contains(&(node.id.clone(), cause.id.clone(), EdgeKind::Target));
        explains(cause, node, is_target).then(|| cause.id.clone())
    };
    let explanations: Vec<_> = nodes.values().map(explanation).collect();
    let nodes = nodes.into_values().zip(explanations).map(|(node, explained_by)| Node { explained_by, ..node });

    let groups = cycle_members(catalog, &groups);
    let edge = |(from, to, kind): (String, String, EdgeKind)| Edge {
        cycle: !matches!(kind, EdgeKind::SourceRef | EdgeKind::Applies)
            && groups.get(&from).is_some_and(|group| groups.get(&to) == Some(group)),
        from,
        to,
        kind,
    };
    let all = Kind::with(Ability::Graph).into_iter().flat_map(|kind| catalog.list(kind, None));
    let namespaces: BTreeSet<&String> = all.map(|object| &object.metadata().namespace).collect();
    let mut graph = Graph {
        nodes: nodes.collect(),
        edges: edges.into_iter().map(edge).collect(),
        namespaces: namespaces.into_iter().cloned().collect(),
        ..Graph::default()
    };
    unfinished::mark(&mut graph);
    graph
}

fn shown(catalog: &Catalog, namespace: Option<&str>) -> BTreeSet<Id> {
    let own = Kind::with(Ability::Graph).into_iter().flat_map(|kind| catalog.list(kind, namespace));
    let of_flux = [Kind::Kustomization, Kind::HelmRelease].into_iter().flat_map(|kind| catalog.list(kind, None));
    let readers = of_flux.filter(|object| {
        let bundle = object.as_flux().and_then(FluxObject::bundle);
        bundle.is_some_and(|key| Some(&*key.namespace) == namespace && catalog.bundle(&key).is_some())
    });
    graph::reachable(own.chain(readers).map(Object::id), |id| match catalog.get(id) {
        Some(other) if let Some(object) = other.as_flux() => flux::named(catalog, object),
        other => {
            let set = other.and_then(|member| sets::set_of(catalog, member.metadata())).map(sets::id_of);
            let named = other.into_iter().flat_map(Object::references).filter(|id| id.kind.has(Ability::Graph));
            named.chain(set).collect()
        }
    })
}

fn edges_of(consumer: &Consumer, id: &str) -> Vec<(String, String, EdgeKind)> {
    let bundle = consumer.bundle().map(|key| (Id::new(Kind::Bundle, key), EdgeKind::BundleRef));
    let before = bundle.into_iter().chain(consumer.dependencies().map(|(from, _)| (from, EdgeKind::DependsOn)));
    let target = consumer.flux_target().map(|(target, _)| (id.to_owned(), node_id(&target), EdgeKind::Target));
    before.map(|(from, kind)| (node_id(&from), id.to_owned(), kind)).chain(target).collect()
}

/// The group of each node on a cycle. A Consumer waits for what its target depends on, and if that closes the cycle,
/// the drawn way passes through the target.
fn cycle_members(catalog: &Catalog, groups: &BTreeMap<Id, usize>) -> BTreeMap<String, usize> {
    let targets = groups.iter().filter(|(id, _)| id.kind == Kind::Consumer).filter_map(|(id, group)| {
        let (target, _) = catalog.consumer(&id.key)?.flux_target()?;
        let is_passed = catalog.flux(&target)?.dependencies().any(|dependency| groups.get(&dependency) == Some(group));
        is_passed.then(|| (node_id(&target), *group))
    });
    targets.chain(groups.iter().map(|(id, group)| (node_id(id), *group))).collect()
}

fn quiet_node(id: String, kind: NodeKind, namespace: &str, name: String) -> Node {
    let (namespace, standing) = (namespace.to_owned(), standing(NodeState::Unknown, "", ""));
    Node {
        id,
        kind,
        namespace,
        name,
        standing,
        revision: None,
        next: None,
        explained_by: None,
        unfinished: None,
        member: None,
    }
}

fn flux_source_node(id: String, source: &FluxId) -> Node {
    let name = format!("{}/{}", source.kind.names().0, source.key.name);
    quiet_node(id, NodeKind::FluxSource, &source.key.namespace, name)
}

/// A source has no status. It has failed if a Bundle or a BundleSet blames it.
fn add_included_source(nodes: &mut Nodes, user: &Metadata, include: &Include, found: &Standing, complaint: &str) {
    let id = source_id(user, include);
    let quiet = match (&include.git, &include.flux) {
        (Some(_), _) => quiet_node(id, NodeKind::Repository, "", include.describe_source(user)),
        (_, Some(flux)) => flux_source_node(id, &flux.resolve(user)),
        _ => return,
    };
    let node = nodes.entry(quiet.id.clone()).or_insert(quiet);
    if found.cause.as_ref() == Some(&node.id) {
        node.standing = standing(NodeState::Failed, &found.reason, complaint);
    }
}

/// A source that a Flux object waits for may be on its first fetch, so it does not count as failed.
fn add_read_source(nodes: &mut Nodes, catalog: &Catalog, object: &FluxObject, found: &Standing) {
    let Some(source) = object.spec.source.as_ref().filter(|_| object.publisher(catalog).is_none()) else { return };
    let quiet = flux_source_node(flux::source_id(source), &source.id());
    let node = nodes.entry(quiet.id.clone()).or_insert(quiet);
    if found.cause.as_ref() == Some(&node.id) && node.standing.state == NodeState::Unknown {
        node.standing = standing(NodeState::Waiting, &found.reason, &found.message);
    }
}
