//! What the cluster's objects do to the catalog.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::holds;
use crate::{
    cluster::json::text,
    model::{
        self, Ability, ConditionType, Id, Kind, Object, Origin, Revision,
        catalog::{Catalog, log_served, note_wave, with_assumed_log},
    },
    support::{clock, hash::Digest},
};

/// Each changed object as the cluster now has it, or nothing if it is gone.
pub type Changes = BTreeMap<Id, Option<Object>>;

/// Such a kind is watched by its metadata, and only the objects that a spec names are read and stored.
pub fn is_read_on_demand(kind: Kind) -> bool {
    kind.has(Ability::Manifest) && !kind.has(Ability::CustomResource)
}

/// The error never quotes the object.
pub fn decode(kind: Kind, mut json: Value) -> Result<Object, String> {
    json["apiVersion"] = kind.api_version().into();
    json["kind"] = kind.to_string().into();
    let mut object = Object::deserialize(kind, &json).map_err(|error| match kind.has(Ability::Confidential) {
        true => format!("it is not a valid {kind}"),
        false => error.to_string(),
    })?;
    for hold in object.holds() {
        object.set_origin(&hold, holds::is_set_by_manifest(&json, &hold).then_some(Origin::Manifest));
    }
    let metadata = object.metadata_mut();
    metadata.annotations.remove(crate::model::manifest::LAST_APPLIED);
    if is_read_on_demand(kind) {
        metadata.generation = generation_of(text(&json, "/metadata/resourceVersion"));
        // Tools copy values into annotations, and nothing here reads them.
        metadata.annotations.clear();
    }
    Ok(object)
}

/// ConfigMaps and Secrets have no generation, so their version stands in for one.
pub fn generation_of(resource_version: &str) -> i64 {
    resource_version.parse().unwrap_or_else(|_| i64::from_le_bytes(Digest::of(resource_version).0.as_chunks().0[0]))
}

/// Whether applying `object` would change nothing.
pub fn is_stored(catalog: &Catalog, object: &Object) -> bool {
    let is_same = |stored: &Object| stored.metadata() == object.metadata() && stored.has_same_spec(object);
    object.metadata().deletion_timestamp.is_none()
        && catalog.get(&object.id()).is_some_and(is_same)
        && !is_ahead_of_store(catalog, object)
}

/// Whether the cluster's Bundle serves a revision that was built after all that the store has, as when the
/// database was restored. Serving the store's would take Flux back.
fn is_ahead_of_store(catalog: &Catalog, object: &Object) -> bool {
    let Object::Bundle(bundle) = object else { return false };
    bundle.status.artifact.as_ref().is_some_and(|artifact| {
        let is_earlier = |record: &Arc<Revision>| {
            record.revision != artifact.revision && record.created_at < artifact.last_update_time
        };
        let history = catalog.history(&bundle.metadata.key());
        !history.is_empty() && history.iter().all(is_earlier)
    })
}

pub fn apply(catalog: &mut Catalog, changes: Changes) {
    let mut released = BTreeSet::new();
    for (id, object) in changes {
        let old = catalog.get(&id).cloned();
        released.extend(old.iter().flat_map(Object::references).chain([id.clone()]));
        let same = old.filter(|old| object.as_ref().is_some_and(|new| new.metadata().uid == old.metadata().uid));
        if same.is_none() {
            catalog.remove(&id);
        }
        let Some(mut object) = object else { continue };
        match same {
            Some(old) if !is_ahead_of_store(catalog, &object) => object.take_status_of(&old),
            _ => adopt(catalog, &mut object),
        }
        let is_deleting = id.kind.has(Ability::CleanUp) && object.metadata().deletion_timestamp.is_some();
        catalog.put(object);
        if is_deleting {
            catalog.delete(&id, false, clock::now());
        }
    }
    for id in released.iter().filter(|id| is_read_on_demand(id.kind)) {
        if !catalog.is_referenced(id) {
            catalog.remove(id);
        }
    }
}

/// Takes on the status that an earlier server left in the cluster.
fn adopt(catalog: &mut Catalog, object: &mut Object) {
    let Object::Bundle(bundle) = object else { return };
    let (key, generation, now) = (bundle.metadata.key(), bundle.metadata.generation, clock::now());
    let status = &mut Arc::make_mut(bundle).status;
    status.conditions = if status.conditions.ready().is_none() {
        status.conditions.replaced(model::Conditions::progressing("waiting for the first build"), generation, now)
    } else {
        let own = status.conditions.observations().filter(|(kind, ..)| *kind != ConditionType::PUBLISH_BLOCKED);
        status.conditions.replaced(own, status.observed_generation, now)
    };
    let Some(served) = Revision::recovered(status).map(Arc::new) else { return };
    let mut history = [std::slice::from_ref(&served), catalog.history(&key)].concat();
    match with_assumed_log(bundle, &history) {
        Some(assumed) => history = assumed,
        None => log_served(&mut history, &served.revision, false, served.created_at),
    }
    // No Consumer can have been through this wave, whatever its status remembers.
    note_wave(&mut history, catalog.history(&key), now, true);
    catalog.histories.insert(key, history);
}
