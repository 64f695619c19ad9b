//! What the gate makes of Flux's objects: as a Consumer's target, and as its dependency.

use super::inputs::wait;
use crate::model::{
    Consumer, FluxKind, FluxObject, FluxState, FluxTarget, Freshness, Id, Key, Kind, Reason, Wait,
    catalog::Catalog,
    flux::{ArtifactOwner, FluxId},
    graph,
};

/// A Consumer with the Flux object that it drives.
pub struct Binding<'a> {
    pub object: &'a FluxObject,
    /// The Consumer's own ExternalArtifact, if it has a Bundle.
    pub artifact: Option<FluxId>,
}

/// The object that `consumer` drives, or why the two do not fit together.
pub fn bind<'a>(catalog: &'a Catalog, consumer: &Consumer, id: &Id) -> Result<Binding<'a>, Wait> {
    let invalid = |message: String| wait(Reason::INVALID_SPEC, id, message);
    let Some(object) = catalog.flux(id) else {
        return Err(wait(Reason::TARGET_NOT_FOUND, id, format!("{id} does not exist")));
    };
    if object.status.state == FluxState::Unreadable {
        return Err(wait(Reason::TARGET_UNREADABLE, id, format!("{id}: {}", object.message())));
    }
    if let Some(first) = catalog.driver_of(id).filter(|first| first.metadata.name != consumer.metadata.name) {
        let message = format!("Consumer {} drives {id} already; delete one of the two", first.metadata.key());
        return Err(wait(Reason::TARGET_TAKEN, id, message));
    }
    if let Some(setting) = object.spec.own_retries.as_ref().filter(|_| consumer.spec.retries >= 0) {
        return Err(invalid(format!("spec.retries: cannot be enforced on {id} beside {setting}; remove one of them")));
    }
    let artifact = consumer.bundle().map(|_| own_artifact(catalog, consumer, object)).transpose()?;
    Ok(Binding { object, artifact })
}

fn own_artifact(catalog: &Catalog, consumer: &Consumer, object: &FluxObject) -> Result<FluxId, Wait> {
    let (id, field) = (object.id(), if object.id().kind == Kind::Kustomization { "sourceRef" } else { "chartRef" });
    let source = object.spec.source.as_ref().map(|source| source.id());
    let is_beside =
        |source: &FluxId| source.kind == FluxKind::ExternalArtifact && source.key.namespace == id.key.namespace;
    let Some(source) = source.filter(is_beside) else {
        let message = format!(
            "spec.bundleRef: needs the {field} of {id} to name an ExternalArtifact in its namespace, which Sheaf then makes; change that, or remove bundleRef"
        );
        return Err(wait(Reason::INVALID_SPEC, &id, message));
    };
    let is_own = |name: &String| *name == consumer.metadata.name;
    let owner = match &object.status.source_owner {
        Some(ArtifactOwner::Consumer(name)) if is_own(name) => return Ok(source),
        None if catalog.bundle(&source.key).is_none() => return Ok(source),
        None | Some(ArtifactOwner::Bundle) => format!("Bundle {}, which holds no revision back", source.key),
        Some(ArtifactOwner::Consumer(name)) => format!("Consumer {}", source.key.sibling(name)),
        Some(ArtifactOwner::Other) => "someone else".to_owned(),
    };
    let message = format!("the {source} belongs to {owner}; give the {field} of {id} a name that is free");
    Err(wait(Reason::NAME_TAKEN, &id, message))
}

/// A Consumer learns nothing of the object, except whether it exists, until the server has found that it may drive it.
pub fn require_access(catalog: &Catalog, consumer: &Consumer, id: &Id, target: &FluxTarget) -> Result<(), Wait> {
    match consumer.status.flux_access.as_ref().filter(|access| access.target == target.mark()) {
        // The server has not looked for the object either.
        None => {
            Err(Wait { ordering: true, ..wait(Reason::PROGRESSING, id, format!("the server has yet to look at {id}")) })
        }
        Some(access) if access.reason == Some(Reason::TARGET_FORBIDDEN) && catalog.flux(id).is_some() => {
            Err(wait(Reason::TARGET_FORBIDDEN, id, access.message.clone()))
        }
        Some(_) => Ok(()),
    }
}

/// What keeps Flux from running an object that fits its Consumer.
pub fn obstacle(consumer: &Consumer, object: &FluxObject) -> Option<Wait> {
    let (id, access) = (object.id(), consumer.status.flux_access.as_ref());
    if let Some((reason, access)) = access.and_then(|access| Some((access.reason.clone()?, access))) {
        return Some(wait(reason, &id, access.message.clone()));
    }
    match (&object.status.cycle, object.status.state) {
        (_, FluxState::Suspended) => Some(wait(Reason::TARGET_SUSPENDED, &id, format!("{id} is suspended"))),
        (Some(path), _) => Some(wait(Reason::DEPENDENCY_CYCLE, &id, format!("{id}: {}", graph::cycle_message(path)))),
        _ => None,
    }
}

/// Whether the object reads a Bundle that has something newer than its ExternalArtifact shows yet.
pub fn lags_bundle(catalog: &Catalog, object: &FluxObject) -> bool {
    object.bundle().and_then(|key| catalog.bundle(&key)).is_some_and(|bundle| {
        let served = bundle.status.artifact.as_ref().map(|artifact| &artifact.revision);
        bundle.is_outdated() || served != object.status.source_revision.as_ref()
    })
}

/// What a dependent may count on, by the object alone.
pub fn freshness(catalog: &Catalog, object: &FluxObject) -> Freshness {
    match object.status.state {
        _ if !object.status.is_unchanged || lags_bundle(catalog, object) => Freshness::Behind,
        FluxState::Applied => Freshness::Current,
        _ => Freshness::Unchanged,
    }
}

/// The Consumer that holds back the object's revisions.
pub fn gatekeeper(catalog: &Catalog, id: &Id) -> Option<Key> {
    catalog.driver_of(id).filter(|consumer| consumer.spec.has_bundle()).map(|consumer| consumer.metadata.key())
}
