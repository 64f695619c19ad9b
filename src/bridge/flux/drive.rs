//! The next write that a Consumer's notes call for. Pure.

use serde_json::{Value, json};

use super::effect::{ArtifactWrite, Effect};
use crate::{
    cluster::ApiResource,
    model::{
        Consumer, FluxKind, FluxState, Id, Kind, Timestamp,
        catalog::Catalog,
        flux::{Fleet, FluxAttempt, FluxId, Offer, SourceFacts, summarize},
        gate::flux::{Binding, bind},
    },
};

/// The deletion of an ExternalArtifact of the Consumer that its target no longer reads. Flux prunes nothing for that.
pub fn clean_up(fleet: &Fleet, consumer: &Consumer) -> Option<Effect> {
    let read = match consumer.flux_target().filter(|_| consumer.spec.has_bundle()) {
        // One that is missing may be on its way back.
        Some((id, _)) => fleet.applier(&id)?.source(),
        None => None,
    };
    let key = consumer.metadata.key();
    let unread = fleet.published_for(&key).find(|id| Some(id) != read.as_ref())?;
    let seen = fleet.source(&unread)?.into();
    Some(Effect::Artifact(unread.key, ArtifactWrite::Delete(seen)))
}

/// The ExternalArtifact comes first, so that a poke never makes Flux run what came before.
pub fn next_write(
    fleet: &Fleet,
    catalog: &Catalog,
    consumer: &Consumer,
    target: &Id,
    base_url: &str,
) -> Option<Effect> {
    let (binding, progress) = (bind(catalog, consumer, target).ok()?, consumer.status.flux.as_ref()?);
    if let Some(id) = &binding.artifact {
        let (offer, present) = (progress.offer.as_ref()?, fleet.source(id));
        let is_there = present.and_then(|it| it.artifact.as_ref()).is_some_and(|it| it.revision == offer.revision);
        // An offer outlives its attempt. It may then mend the ExternalArtifact, but must not move Flux.
        let moves_flux = !is_there && !fleet.applier(target)?.has_attempted(&offer.revision);
        if moves_flux && open_attempt(consumer).is_none() {
            return None;
        }
        if let Some(write) = publish(catalog, consumer, offer, id, present, base_url) {
            return Some(Effect::Artifact(id.key.clone(), write));
        }
        if !is_there {
            return None;
        }
    }
    poke(fleet, consumer, &binding)
}

/// The attempt, if the agent has seen all that could have ended it.
fn open_attempt(consumer: &Consumer) -> Option<&FluxAttempt> {
    let status = &consumer.status;
    let is_current = status.stamp.is_some() && status.observed_stamp == status.stamp && !consumer.spec.suspend;
    status.flux.as_ref()?.attempt.as_ref().filter(|_| is_current)
}

fn publish(
    catalog: &Catalog,
    consumer: &Consumer,
    offer: &Offer,
    id: &FluxId,
    present: Option<&SourceFacts>,
    base_url: &str,
) -> Option<ArtifactWrite> {
    let (metadata, api_version) = (&consumer.metadata, Kind::Consumer.api_version());
    let owner = json!({"apiVersion": api_version, "kind": "Consumer", "name": metadata.name, "uid": metadata.uid, "controller": true});
    let Some(present) = present else {
        let resource = ApiResource::from(FluxKind::ExternalArtifact);
        return Some(ArtifactWrite::Create(json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {"name": id.key.name, "namespace": id.key.namespace, "ownerReferences": [owner]},
            "spec": {"sourceRef": {"apiVersion": api_version, "kind": "Consumer", "name": metadata.name, "namespace": metadata.namespace}},
        })));
    };
    // The stored summary may not show yet that someone else has taken the name.
    present.consumer().filter(|name| *name == metadata.name)?;
    if present.owner_uid != metadata.uid {
        return Some(ArtifactWrite::Adopt(present.into(), owner));
    }
    Some(ArtifactWrite::SetStatus(present.into(), new_status(catalog, consumer, offer, present, base_url)?))
}

/// The artifact is looked up here, so that an agent can offer nothing but a revision of the Consumer's own Bundle.
fn new_status(
    catalog: &Catalog,
    consumer: &Consumer,
    offer: &Offer,
    present: &SourceFacts,
    base_url: &str,
) -> Option<Value> {
    let at = Timestamp::from_second(offer.at.as_second()).ok()?;
    // A database that was restored has an older offer, which must not take Flux back.
    if present.artifact.as_ref().is_some_and(|artifact| artifact.last_update_time > Some(at)) {
        return None;
    }
    let ready = |status: &str, reason: &str, message: String| json!([{"type": "Ready", "status": status, "reason": reason, "message": message, "lastTransitionTime": at, "observedGeneration": present.generation}]);
    if offer.is_withdrawn {
        let message = format!("Consumer {} has given up on {}", consumer.metadata.key(), offer.revision);
        return present.artifact.is_some().then(|| json!({"conditions": ready("False", "RetriesExceeded", message)}));
    }
    let key = consumer.bundle()?;
    catalog.bundle(&key).filter(|bundle| bundle.is_shared_with(&consumer.metadata.namespace))?;
    let mut artifact = catalog.history(&key).iter().find(|it| it.revision == offer.revision)?.artifact(&key, base_url);
    artifact.last_update_time = at;
    let wanted = [&artifact.revision, &artifact.digest, &artifact.url];
    let is_there = present.artifact.as_ref().is_some_and(|it| [&it.revision, &it.digest, &it.url] == wanted);
    let conditions = ready("True", "Succeeded", format!("serving {}", offer.revision));
    (!is_there).then(|| json!({"artifact": artifact, "conditions": conditions}))
}

/// Only while the summary shows all that is known of the object, since that too may end the attempt.
fn poke(fleet: &Fleet, consumer: &Consumer, Binding { object, .. }: &Binding) -> Option<Effect> {
    let (status, applier) = (&consumer.status, fleet.applier(&object.id())?);
    let attempt = open_attempt(consumer)?;
    let poke = attempt.poke(status.failures > 0);
    let is_stored = || summarize(fleet, &applier.id, Some(object), attempt.at).as_ref() == Some(object);
    let has_effect = match object.status.state {
        FluxState::Pending | FluxState::Unblocked | FluxState::Failed => true,
        FluxState::Applied => attempt.needs_run,
        _ => false,
    };
    (has_effect && applier.may_be_poked() && !poke.has_reached(applier) && is_stored())
        .then(|| Effect::poke(applier, poke))
}
