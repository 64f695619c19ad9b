//! BundleSets in the graph: how one fares, and what it has to do with its members.

use std::collections::{BTreeMap, BTreeSet};

use super::standing::{OF_REMOTES, source_id, standing};
use crate::model::{
    BundleSet, ConditionStatus, ConditionType, Id, Kind, Metadata, Object, Reason,
    catalog::Catalog,
    overview::{EdgeKind, Member, Node, NodeState, Standing, node_id},
    set::Mark,
};

/// The set that has made `member`, unless that has been deleted since, or the caller may not see it.
pub fn set_of<'a>(catalog: &'a Catalog, member: &Metadata) -> Option<&'a BundleSet> {
    catalog.set(&Mark::set_of(member)?).map(|set| &**set).filter(|set| has_made(set, member))
}

/// What an earlier set of the same name has left behind does not count.
pub fn has_made(set: &BundleSet, member: &Metadata) -> bool {
    Mark::of(member).is_some_and(|mark| (mark.set, mark.set_uid) == (&set.metadata.name, &set.metadata.uid))
}

pub fn id_of(set: &BundleSet) -> Id {
    Id::new(Kind::BundleSet, set.metadata.key())
}

pub fn judge(set: &BundleSet) -> Standing {
    let (conditions, is_current) = (&set.status.conditions, set.status.observed_generation == set.metadata.generation);
    let Some(ready) = conditions.ready().filter(|_| is_current) else {
        return standing(NodeState::Progressing, Reason::PROGRESSING, "its spec is new, and it looks for directories");
    };
    let as_said = |state| standing(state, &ready.reason, &ready.message);
    let blaming_source = |state| Standing { cause: Some(source_id(&set.metadata, &set.source())), ..as_said(state) };
    let is_unavailable = ready.reason == Reason::INCLUDE_UNAVAILABLE;
    match ready.status {
        ConditionStatus::Unknown => as_said(NodeState::Progressing),
        _ if set.spec.suspend => standing(NodeState::Held, Reason::SUSPENDED, &ready.message),
        ConditionStatus::True => match conditions.get(&ConditionType::DIRECTORIES_SKIPPED) {
            Some(it) => standing(NodeState::Ready, &it.reason, format!("{}; it skips {}", ready.message, it.message)),
            None => as_said(NodeState::Ready),
        },
        ConditionStatus::False if is_unavailable && set.source_bundle().is_some() => blaming_source(NodeState::Waiting),
        ConditionStatus::False if is_unavailable || OF_REMOTES.contains(&ready.reason) => {
            blaming_source(NodeState::Failed)
        }
        ConditionStatus::False => as_said(NodeState::Failed),
    }
}

/// Ties the nodes of members to their sets.
pub fn link(catalog: &Catalog, nodes: &mut BTreeMap<String, Node>, edges: &mut BTreeSet<(String, String, EdgeKind)>) {
    let mut by_set = BTreeMap::<Id, (&BundleSet, Vec<(&Object, &str)>)>::new();
    for member in [Kind::Bundle, Kind::Consumer].into_iter().flat_map(|kind| catalog.list(kind, None)) {
        if let Some((set, mark)) = set_of(catalog, member.metadata()).zip(Mark::of(member.metadata())) {
            by_set.entry(id_of(set)).or_insert((set, Vec::new())).1.push((member, mark.directory));
        }
    }
    for (id, (set, members)) in by_set {
        let (set_id, source) = (node_id(&id), source_id(&set.metadata, &set.source()));
        let holds_removal = nodes.get(&set_id).is_some_and(|it| it.standing.reason == Reason::REMOVAL_HELD.as_str());
        let gone = if holds_removal { gone_directories(set, &members) } else { BTreeSet::new() };
        for (member, directory) in members {
            let Some(node) = nodes.get_mut(&node_id(&member.id())) else { continue };
            node.member = Some(Member { set: set_id.clone(), directory: directory.to_owned() });
            if gone.contains(directory) {
                node.standing.cause = Some(set_id.clone());
            }
            // One way leads from the source to each member: through the set, and then through the member's Bundle.
            let bundle = if let Object::Consumer(consumer) = member { consumer.bundle() } else { None };
            if !bundle.and_then(|key| catalog.bundle(&key)).is_some_and(|bundle| has_made(set, &bundle.metadata)) {
                edges.insert((set_id.clone(), node.id.clone(), EdgeKind::Member));
            }
            edges.remove(&(source.clone(), node.id.clone(), EdgeKind::Include));
        }
    }
}

/// A status names only the first members of a removal. Of the later Bundles, those that fail to build count too.
fn gone_directories<'a>(set: &BundleSet, members: &[(&Object, &'a str)]) -> BTreeSet<&'a str> {
    let Some(removal) = &set.status.removal else { return BTreeSet::new() };
    let last_named = removal.members.last().filter(|_| removal.count > removal.members.len() as u64);
    let is_gone = |member: &Object| {
        let name = format!("{}/{}", member.kind().singular(), member.metadata().name);
        let fails = member.conditions().and_then(|it| it.ready()).is_some_and(|it| it.reason == Reason::BUILD_FAILED);
        set.status.directories == Some(0)
            || removal.members.contains(&name)
            || (member.kind() == Kind::Bundle && fails && last_named.is_some_and(|last| name > *last))
    };
    members.iter().filter(|(member, _)| is_gone(member)).map(|(_, directory)| *directory).collect()
}
