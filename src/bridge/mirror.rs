//! What the bridge knows of the cluster, and the work that each piece of news calls for. No I/O.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    export::{Attempts, Exported, InCluster, Publication, View},
    external_artifact::ExternalArtifact,
    ingest,
    intake::Intake,
};
use crate::{
    cluster::{
        json::{key_of, text},
        watch::Seen,
    },
    model::{Ability, Id, Key, Kind, catalog::Catalog},
};

/// Which watch a piece of news is from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Watched {
    Stored(Kind),
    ExternalArtifacts,
}

pub enum Work {
    /// Read a ConfigMap or a Secret.
    Read(Id),
    /// Compare the cluster's object with the store's.
    Export(Id),
    /// Drop the requests about an object that is gone.
    Forget(Id),
    /// Poll a Bundle's remotes.
    Poll(Key),
}

#[derive(Default)]
pub struct Mirror {
    /// Sheaf's custom resources, each with the last writes that were made for it.
    objects: BTreeMap<Id, (InCluster, Attempts)>,
    external_artifacts: BTreeMap<Key, ExternalArtifact>,
    /// False while Flux's CRD is absent.
    has_listed_external_artifacts: bool,
}

impl Mirror {
    pub fn contains(&self, id: &Id) -> bool {
        self.objects.contains_key(id)
    }

    /// All that decides what is written for an object.
    pub fn view(&mut self, id: &Id, catalog: &Catalog) -> Option<(View, &mut Attempts)> {
        let (in_cluster, attempts) = self.objects.get_mut(id)?;
        let publication = match self.external_artifacts.get(&id.key) {
            _ if id.kind != Kind::Bundle || !self.has_listed_external_artifacts => Publication::Impossible,
            None => Publication::Absent,
            Some(own) if own.is_ours => Publication::Own(own.clone()),
            Some(_) => Publication::NameTaken,
        };
        Some((View::new(id.clone(), in_cluster.clone(), catalog.get(id), publication), attempts))
    }

    pub fn observe(&mut self, watched: Watched, seen: Seen, catalog: &Catalog, intake: &mut Intake) -> Vec<Work> {
        let Watched::Stored(kind) = watched else { return self.observe_external_artifact(seen) };
        let gone = match seen {
            Seen::Applied(json) if ingest::is_read_on_demand(kind) => {
                let id = Id::new(kind, key_of(&json));
                let version = ingest::generation_of(text(&json, "/metadata/resourceVersion"));
                let is_stale = catalog.get(&id).is_none_or(|stored| stored.metadata().generation != version);
                return Vec::from_iter((is_stale && catalog.is_referenced(&id)).then_some(Work::Read(id)));
            }
            Seen::Applied(json) => {
                let id = Id::new(kind, key_of(&json));
                self.observe_custom_resource(&id, json, catalog, intake);
                return vec![Work::Export(id)];
            }
            Seen::Deleted(key) => vec![Id::new(kind, key)],
            Seen::Listed(keys) => {
                let stored = catalog.list(kind, None).map(|object| object.id());
                let known = stored.chain(self.objects.keys().filter(|id| id.kind == kind).cloned());
                known.filter(|id| !keys.contains(&id.key)).collect()
            }
            Seen::Unavailable(error) => {
                tracing::error!(%kind, %error, "cannot watch; install Sheaf's CRDs and RBAC from deploy/");
                Vec::new()
            }
        };
        for id in &gone {
            self.objects.remove(id);
            intake.remove(id.clone(), catalog);
        }
        gone.into_iter().map(Work::Forget).collect()
    }

    fn observe_custom_resource(&mut self, id: &Id, json: Value, catalog: &Catalog, intake: &mut Intake) {
        let mut seen = InCluster::of(&json);
        let before = self.objects.get_mut(id).map(|(known, _)| known).filter(|known| known.uid == seen.uid);
        let (was_admitted, was_deleting) =
            before.as_ref().map_or((false, false), |before| (before.is_admitted, before.is_deleting));
        // Nothing may be applied for a Consumer that could vanish without a clean-up; and one that
        // its agent has released must not come back.
        let is_admissible = !id.kind.has(Ability::CleanUp)
            || if seen.is_deleting { !(was_admitted && was_deleting) } else { seen.has_finalizer() };
        let is_still_stored = catalog.get(id).is_some_and(|stored| stored.metadata().uid == seen.uid);
        seen.is_admitted = was_admitted;
        if is_admissible || is_still_stored {
            match ingest::decode(id.kind, json) {
                Ok(object) => {
                    // Most news is the echo of a status that was written from here.
                    if intake.changes.contains_key(id) || !ingest::is_stored(catalog, &object) {
                        intake.changes.insert(id.clone(), Some(object));
                    }
                    seen.is_admitted = true;
                }
                Err(error) => tracing::error!(object = %id, error, "cannot read it; are the CRDs from this release?"),
            }
        } else if before.is_none() {
            intake.remove(id.clone(), catalog);
        }
        match before {
            Some(known) => known.update(seen),
            None => drop(self.objects.insert(id.clone(), (seen, Attempts::default()))),
        }
    }

    fn observe_external_artifact(&mut self, seen: Seen) -> Vec<Work> {
        let export = |key| Work::Export(Id::new(Kind::Bundle, key));
        match seen {
            Seen::Applied(json) => {
                let (key, mut seen) = (key_of(&json), ExternalArtifact::of(&json));
                let known = self.external_artifacts.remove(&key);
                let is_requested = seen.is_ours
                    && seen.requested_at.is_some()
                    && known.as_ref().is_some_and(|known| known.requested_at != seen.requested_at);
                // The answer to a write can arrive before the watch's news of an earlier version.
                if let Some(newer) = known.filter(|known| known.uid == seen.uid && known.version > seen.version) {
                    seen = ExternalArtifact { requested_at: seen.requested_at, ..newer };
                }
                self.external_artifacts.insert(key.clone(), seen);
                is_requested.then(|| Work::Poll(key.clone())).into_iter().chain([export(key)]).collect()
            }
            Seen::Deleted(key) => {
                self.external_artifacts.remove(&key);
                vec![export(key)]
            }
            Seen::Listed(keys) => {
                self.external_artifacts.retain(|key, _| keys.contains(key));
                self.has_listed_external_artifacts = true;
                self.objects.keys().filter(|id| id.kind == Kind::Bundle).cloned().map(Work::Export).collect()
            }
            Seen::Unavailable(error) => {
                tracing::info!(%error, "publishing no ExternalArtifacts until Flux's CRD is there");
                (self.external_artifacts, self.has_listed_external_artifacts) = (BTreeMap::new(), false);
                Vec::new()
            }
        }
    }

    /// Takes in the answer to a write, which can arrive before or after the watch's news of it.
    pub fn record(&mut self, id: &Id, Exported { view, attempts: made }: Exported) {
        let same = self.objects.get_mut(id).filter(|(known, _)| known.uid == view.in_cluster.uid);
        let Some((in_cluster, attempts)) = same else { return };
        let has_written_artifact = made.iter().any(|attempt| attempt.has_written_artifact());
        let has_lost_artifact = made.iter().any(|attempt| attempt.has_lost_artifact());
        made.into_iter().for_each(|attempt| attempts.record(attempt));
        in_cluster.update(view.in_cluster);
        let (Publication::Own(written), known) = (view.publication, self.external_artifacts.get(&id.key)) else {
            return;
        };
        if has_written_artifact && known.is_none_or(|known| known.version <= written.version) {
            // Only the watch notices requests.
            let requested_at = known.and_then(|known| known.requested_at.clone());
            self.external_artifacts.insert(id.key.clone(), ExternalArtifact { requested_at, ..written });
        } else if has_lost_artifact && known.is_some_and(|known| known.uid == written.uid) {
            self.external_artifacts.remove(&id.key);
        }
    }
}
