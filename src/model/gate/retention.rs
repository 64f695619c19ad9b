//! The revisions that must be retained for Consumers, however old they are.

use std::collections::BTreeSet;

use super::{prerequisites, waves::Waves};
use crate::model::{Consumer, Id, Kind, catalog::Catalog, flux::ArtifactOwner, graph};

pub fn revisions_in_use(catalog: &Catalog) -> BTreeSet<&str> {
    let mut revisions = BTreeSet::new();
    for consumer in catalog.consumers() {
        let (spec, status, notes) = (&consumer.spec, &consumer.status, consumer.status.gate.as_deref());
        let fallback = status.rollback_target().filter(|_| spec.is_stage());
        let runs = status.history.first().into_iter().chain(status.last_success()).chain(fallback);
        revisions.extend(runs.map(|run| run.latest_revision()));
        let waiting = status.waiting_for.iter().flat_map(|wait| &wait.revision);
        let noted = notes.into_iter().flat_map(|notes| notes.revision.iter().chain(&notes.soaked));
        let approved = status.approvals.iter().map(|approval| &approval.revision);
        revisions.extend(waiting.chain(noted).chain(approved).chain([&spec.pin]).map(String::as_str));
        revisions.extend(held_by_flux(catalog, consumer));
        if notes.is_some_and(|notes| notes.revision.is_some()) || status.waiting_for.is_some() {
            revisions.extend(on_their_way(catalog, consumer));
        }
    }
    revisions
}

/// What its ExternalArtifact holds or is about to hold. Flux downloads that at each run.
fn held_by_flux<'a>(catalog: &'a Catalog, consumer: &'a Consumer) -> impl Iterator<Item = &'a str> {
    let offer = consumer.status.flux.as_ref().and_then(|progress| progress.offer.as_ref());
    let status = consumer.flux_target().and_then(|(target, _)| catalog.flux(&target)).map(|object| &object.status);
    let published = status.filter(|status| matches!(status.source_owner, Some(ArtifactOwner::Consumer(_))));
    offer
        .map(|offer| &*offer.revision)
        .into_iter()
        .chain(published.and_then(|status| status.source_revision.as_deref()))
}

/// Its own revisions as of the waves that the Consumers before it are at.
fn on_their_way<'a>(catalog: &'a Catalog, consumer: &Consumer) -> Vec<&'a str> {
    let bundle = consumer.bundle().and_then(|key| catalog.bundle(&key));
    let Some(waves) = bundle.and_then(|bundle| Waves::of(catalog, bundle)) else { return Vec::new() };
    let own = Id::new(Kind::Consumer, consumer.metadata.key());
    let before = graph::reachable(prerequisites(catalog, &own), |id| prerequisites(catalog, id));
    let statuses =
        before.iter().filter(|id| id.kind == Kind::Consumer).filter_map(|id| Some(&catalog.consumer(&id.key)?.status));
    let runs = statuses.flat_map(|status| status.history.first().into_iter().chain(status.last_success()));
    let ends: BTreeSet<_> = runs.filter_map(|run| run.notes.replaced_by).collect();
    ends.into_iter().filter_map(|end| Some(waves.iter().find(|entry| entry.wave < end)?.revision)).collect()
}
