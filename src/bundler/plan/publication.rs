//! What goes into one transaction.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    BuildOutcome, WaveId, marked_as_building, next_update,
    status::{Update, is_observed},
};
use crate::model::{
    Bundle, BundleStatus, Key,
    catalog::{Catalog, History},
};

#[derive(Default)]
pub struct Publication {
    pub built: BTreeMap<Key, Built>,
    /// The Bundles whose status must say that something new is not built yet.
    pub behind: BTreeSet<Key>,
}

pub struct Built {
    pub wave: WaveId,
    pub started: Instant,
    /// As it was when the wave started.
    pub bundle: Arc<Bundle>,
    pub outcome: BuildOutcome,
    /// Something newer has arrived since.
    pub is_superseded: bool,
}

impl Built {
    pub(super) fn is_revised(&self) -> bool {
        let (before, after) = (self.bundle.status.artifact.as_ref(), self.outcome.served.as_ref());
        before.map(|artifact| &artifact.digest) != after.map(|record| &record.digest)
    }
}

/// A Bundle as it is stored, with its next status and, if that changes, its history.
type Write = (Arc<Bundle>, BundleStatus, Option<History>);

impl Publication {
    /// `handled` has the reconcile annotations that this answers.
    ///
    /// Returns nothing if a transaction that seemed to fail went through after all, since these writes could undo it.
    pub fn writes(
        &self,
        catalog: &Catalog,
        handled: &BTreeMap<Key, String>,
        base_url: &str,
        now: Timestamp,
    ) -> Option<Vec<Write>> {
        let mut writes = Vec::new();
        for (key, built) in &self.built {
            let (Some(bundle), history) = (catalog.bundle(key), catalog.history(key)) else { continue };
            if bundle.status.artifact != built.bundle.status.artifact {
                return None;
            }
            let is_outdated = self.behind.contains(key)
                || (built.is_superseded && (bundle.status.is_building_newer() || !is_observed(bundle)));
            let Update { mut status, history: next } =
                next_update(bundle, history, &built.outcome, is_outdated, base_url, now);
            status.last_handled_reconcile_at = handled.get(key).cloned().or(status.last_handled_reconcile_at);
            writes.push((bundle.clone(), status, (next != history).then_some(next)));
        }
        let unbuilt = self.behind.iter().filter(|key| !self.built.contains_key(key));
        writes.extend(
            unbuilt.filter_map(|key| catalog.bundle(key)).map(|it| (it.clone(), marked_as_building(it, now), None)),
        );
        writes.retain(|(bundle, status, history)| *status != bundle.status || history.is_some());
        Some(writes)
    }
}
