//! Whether each Consumer's ServiceAccount may drive its target, and the next request for that Consumer. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    drive,
    effect::{Effect, Mandate},
};
use crate::model::{
    Consumer, Key,
    catalog::Catalog,
    flux::{Fleet, FluxAccess},
};

pub struct Mandates {
    default_service_account: String,
    /// What artifact URLs start with.
    base_url: String,
    /// What the cluster last said.
    access: BTreeMap<Key, FluxAccess>,
    /// The Consumers whose status may say something else.
    unstored: BTreeSet<Key>,
}

impl Mandates {
    pub fn new(default_service_account: String, base_url: String) -> Self {
        Self { default_service_account, base_url, access: BTreeMap::new(), unstored: BTreeSet::new() }
    }

    pub fn plan(&mut self, fleet: &Fleet, catalog: &Catalog, consumer: &Consumer) -> Option<(Effect, Option<Mandate>)> {
        // The garbage collector is about to delete its ExternalArtifact, and must not be undone.
        if consumer.is_deleting() {
            return None;
        }
        let (key, clean_up) = (consumer.metadata.key(), drive::clean_up(fleet, consumer).map(|effect| (effect, None)));
        let Some((applier, target)) = consumer.flux_target() else {
            self.forget(&key);
            return clean_up;
        };
        let account = key.sibling(target.service_account_name.as_ref().unwrap_or(&self.default_service_account));
        let access = self.access.get(&key).filter(|access| access.target == target.mark());
        let write = drive::next_write(fleet, catalog, consumer, &applier, &self.base_url);
        // Each write is a review too. A refusal stands until one or the other succeeds.
        let effect = write.or(access.is_none_or(|access| access.reason.is_some()).then_some(Effect::Review));
        // A Consumer that was deleted and made anew has lost what the store was told.
        self.unstored.extend(access.map(|_| key));
        clean_up.or(effect.map(|effect| (effect, Some(Mandate { account, applier, target_mark: target.mark() }))))
    }

    pub fn record(&mut self, consumer: Key, access: FluxAccess) {
        self.access.insert(consumer.clone(), access);
        self.unstored.insert(consumer);
    }

    pub fn forget(&mut self, consumer: &Key) {
        self.access.remove(consumer);
        self.unstored.insert(consumer.clone());
    }

    pub fn take_unstored(&mut self) -> impl Iterator<Item = (Key, Option<FluxAccess>)> {
        std::mem::take(&mut self.unstored).into_iter().map(|key| (key.clone(), self.access.get(&key).cloned()))
    }
}
