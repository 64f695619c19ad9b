//! Which summaries the store needs, and how they get there. Pure.

use std::collections::BTreeMap;

use crate::model::{
    Consumer, FluxObject, Id, Key, Timestamp,
    catalog::Catalog,
    flux::{Fleet, FluxAccess, summarize},
};

/// One transaction. A Consumer learns that its target was looked for together with what was found.
#[derive(Clone, Default)]
pub struct Changes {
    /// `None` removes one.
    summaries: BTreeMap<Id, Option<FluxObject>>,
    access: BTreeMap<Key, Option<FluxAccess>>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.summaries.is_empty() && self.access.is_empty()
    }

    /// The store has an applier that this server wakes, or that something stored names.
    pub fn add_summary(&mut self, fleet: &Fleet, catalog: &Catalog, id: Id, is_in_scope: bool, now: Timestamp) {
        let stored = catalog.flux(&id);
        let is_wanted = (is_in_scope && fleet.applier(&id).is_some()) || catalog.is_referenced(&id);
        let summary = is_wanted.then(|| summarize(fleet, &id, stored, now)).flatten();
        if summary.as_ref() != stored {
            self.summaries.insert(id, summary);
        }
    }

    pub fn add_access(&mut self, consumer: &Consumer, access: Option<FluxAccess>) {
        if consumer.status.flux_access.as_deref() != access.as_ref() {
            self.access.insert(consumer.metadata.key(), access);
        }
    }

    /// The appliers that the store does not yet know to be on their present cycle.
    pub fn new_on_cycles(&self, catalog: &Catalog) -> Vec<FluxObject> {
        let is_news = |new: &&FluxObject| {
            let old = catalog.flux(&new.id()).filter(|old| old.metadata.uid == new.metadata.uid);
            new.status.cycle.is_some() && old.is_none_or(|old| old.status.cycle != new.status.cycle)
        };
        self.summaries.values().flatten().filter(is_news).cloned().collect()
    }

    pub fn apply(catalog: &mut Catalog, changes: Self) {
        for (id, summary) in changes.summaries {
            match summary {
                Some(summary) => catalog.put(summary),
                None => catalog.remove(&id),
            }
        }
        for (key, access) in changes.access {
            let Some(mut consumer) = catalog.consumer(&key).map(|it| Consumer::clone(it)) else { continue };
            consumer.status.flux_access = access.map(Box::new);
            catalog.put(consumer);
        }
    }
}
