//! The revisions that must be retained for Consumers, however old they are.

use std::collections::{BTreeMap, BTreeSet};

use super::{prerequisites, waves::Waves};
use crate::model::{Consumer, Id, Kind, Timestamp, catalog::Catalog, flux::ArtifactOwner, graph};

pub fn revisions_in_use(catalog: &Catalog) -> BTreeSet<&str> {
    let (mut revisions, mut behind) = (BTreeSet::new(), Vec::new());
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
            behind.push(Id::new(Kind::Consumer, consumer.metadata.key()));
        }
    }
    let ends = wave_ends_before(catalog, &behind);
    for id in &behind {
        let bundle = catalog.consumer(&id.key).and_then(|consumer| catalog.bundle(&consumer.bundle()?));
        let Some(waves) = bundle.and_then(|bundle| Waves::of(catalog, bundle)) else { continue };
        // Its own revisions as of those waves are on their way to it.
        let as_of = |end: &Timestamp| Some(waves.iter().find(|entry| entry.wave < *end)?.revision);
        revisions.extend(ends.get(id).into_iter().flatten().filter_map(as_of));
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

/// For these and their prerequisites, where the waves end that the Consumers before each are at.
fn wave_ends_before(catalog: &Catalog, ids: &[Id]) -> BTreeMap<Id, BTreeSet<Timestamp>> {
    let mut all = BTreeMap::<Id, BTreeSet<Timestamp>>::new();
    for id in graph::analyze(ids.iter().cloned(), |id| prerequisites(catalog, id)).order {
        let mut ends = BTreeSet::new();
        for before in prerequisites(catalog, &id) {
            ends.extend(all.get(&before).into_iter().flatten());
            let status = catalog.consumer(&before.key).filter(|_| before.kind == Kind::Consumer).map(|it| &it.status);
            let runs =
                status.into_iter().flat_map(|status| status.history.first().into_iter().chain(status.last_success()));
            ends.extend(runs.filter_map(|run| run.notes.replaced_by));
        }
        all.insert(id, ends);
    }
    all
}
