//! What the graph makes of a Kustomization or a HelmRelease by the summaries alone: its edges and its state.

use super::standing::standing;
use crate::model::{
    FluxChild, FluxObject, FluxSourceRef, FluxState, Id, Kind, Reason,
    catalog::Catalog,
    overview::{EdgeKind, NodeState, Standing, node_id},
};

/// The reason of an object that waits only for Flux's timer.
pub const UNBLOCKED: &str = "Unblocked";

/// The same as for a Bundle's `flux` include, so that the two share a node.
pub fn source_id(source: &FluxSourceRef) -> String {
    format!("source/{}", source.id())
}

/// The node that its files come from.
pub fn supplier(catalog: &Catalog, object: &FluxObject) -> Option<String> {
    object.publisher(catalog).as_ref().map(node_id).or_else(|| object.spec.source.as_ref().map(source_id))
}

/// What it applies or checks, but for itself. The server need not follow a child that is not awaited, so the lack
/// of one says nothing.
pub fn children<'a>(catalog: &'a Catalog, object: &'a FluxObject) -> impl Iterator<Item = &'a FluxChild> {
    let own = object.id();
    object.spec.applies.iter().filter(move |child| {
        let id = child.id();
        id != own && (child.is_awaited || catalog.get(&id).is_some())
    })
}

/// The objects that are shown wherever it is.
pub fn named(catalog: &Catalog, object: &FluxObject) -> Vec<Id> {
    let driver = catalog.driver_of(&object.id()).map(|driver| Id::new(Kind::Consumer, driver.metadata.key()));
    let children = children(catalog, object).map(FluxChild::id);
    object.dependencies().chain(children).chain(object.publisher(catalog)).chain(driver).collect()
}

/// Each as from, to and kind. The edge from a Consumer to its target is that Consumer's.
pub fn edges(catalog: &Catalog, object: &FluxObject) -> Vec<(String, String, EdgeKind)> {
    let (id, driver) = (node_id(&object.id()), catalog.driver_of(&object.id()));
    let driver = driver.map(|driver| node_id(&Id::new(Kind::Consumer, driver.metadata.key())));
    let source = supplier(catalog, object).filter(|supplier| Some(supplier) != driver.as_ref());
    (source.map(|from| (from, id.clone(), EdgeKind::SourceRef)).into_iter())
        .chain(object.dependencies().map(|from| (node_id(&from), id.clone(), EdgeKind::DependsOn)))
        .chain(children(catalog, object).map(|child| (id.clone(), node_id(&child.id()), EdgeKind::Applies)))
        .collect()
}

/// Its state, with what it waits for if it is not Ready.
pub fn judge(catalog: &Catalog, object: &FluxObject, would_see: &dyn Fn(&Id) -> bool) -> Standing {
    let found = by_its_summary(catalog, object);
    let has_failed_check = object.ready().is_some_and(|ready| ready.reason.as_str() == "HealthCheckFailed");
    if !(object.status.state == FluxState::Running || (found.state == NodeState::Failed && has_failed_check)) {
        return found;
    }
    let awaited = children(catalog, object).filter(|child| child.is_awaited).map(FluxChild::id);
    let ranked = awaited.filter_map(|id| Some((urgency(state_of(catalog, &id, would_see))?, id)));
    Standing { cause: ranked.min().map(|(_, id)| node_id(&id)), ..found }
}

pub fn state_of(catalog: &Catalog, id: &Id, would_see: &dyn Fn(&Id) -> bool) -> NodeState {
    match catalog.flux(id) {
        Some(object) => by_its_summary(catalog, object).state,
        None if would_see(id) => NodeState::Missing,
        None => NodeState::Unknown,
    }
}

/// Least for the worst. `None` if Flux may well go on past it: a suspended object keeps its Ready condition.
pub fn urgency(state: NodeState) -> Option<usize> {
    [NodeState::Failed, NodeState::Missing, NodeState::Waiting, NodeState::Progressing]
        .iter()
        .position(|it| *it == state)
}

fn by_its_summary(catalog: &Catalog, object: &FluxObject) -> Standing {
    let object = object.as_read(catalog);
    let reason = object.stall().or(object.ready().map(|ready| &ready.reason)).cloned().unwrap_or(Reason::PROGRESSING);
    let as_said = |state| standing(state, &reason, object.message());
    match object.status.state {
        FluxState::Applied => as_said(NodeState::Ready),
        FluxState::Pending | FluxState::Running => as_said(NodeState::Progressing),
        FluxState::Waiting => {
            let source = object.spec.source.as_ref().map(|source| source.id().reference());
            let waiting_for = object.status.waiting_for.clone();
            let cause = if waiting_for == source { supplier(catalog, &object) } else { waiting_for };
            Standing { cause, ..as_said(NodeState::Waiting) }
        }
        FluxState::Unblocked => {
            let (controller, said) = (object.kind.controller(), object.message());
            let message =
                format!("nothing seems to be missing now, and {controller} has yet to look again after: {said}");
            standing(NodeState::Waiting, UNBLOCKED, message)
        }
        FluxState::Failed | FluxState::OnCycle => as_said(NodeState::Failed),
        FluxState::Suspended => as_said(NodeState::Held),
        FluxState::Unreadable => as_said(NodeState::Unknown),
    }
}
