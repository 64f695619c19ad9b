//! Everything that is stored, as one immutable snapshot. Cloning is cheap, and clones share memory.

mod edit;
mod holds;
mod log;
pub mod revisions;
mod runtime;
mod site_status;
mod unreadable;

use std::{ops::Bound, sync::Arc};

pub use holds::Declared;
use imbl::{OrdMap, OrdSet, ordmap::DiffItem};
pub use log::{Log, log_served, note_wave, with_assumed_log};
pub use runtime::*;
pub use site_status::SiteStatus;

use crate::model::{
    Ability, Bundle, BundleSet, Consumer, FluxObject, Id, Key, Kind, Object, Revision, Secret, gate::Findings,
    object::Variant,
};

/// A Bundle's retained revisions, newest first.
pub type History = Vec<Arc<Revision>>;

#[derive(Clone, Default)]
pub struct Catalog {
    objects: OrdMap<Id, Object>,
    /// Each reference as (to, from).
    references: OrdSet<(Id, Id)>,
    pub histories: OrdMap<Key, History>,
    pub runtimes: OrdMap<Key, Runtime>,
    /// What the gate has worked out from the rest. It is not stored, and may be dropped as a whole at any time.
    pub findings: Findings,
}

/// One entry before and after.
pub type Difference<'a, K, V> = (&'a K, Option<&'a V>, Option<&'a V>);

/// Takes time in proportion to the difference when one map descends from the other.
pub fn differences<'a, K: Ord, V: PartialEq>(
    before: &'a OrdMap<K, V>,
    after: &'a OrdMap<K, V>,
) -> impl Iterator<Item = Difference<'a, K, V>> {
    before.diff(after).map(|item| match item {
        DiffItem::Add(key, new) => (key, None, Some(new)),
        DiffItem::Update { old: (key, old), new: (_, new) } => (key, Some(old), Some(new)),
        DiffItem::Remove(key, old) => (key, Some(old), None),
    })
}

fn first_id(kind: Kind, namespace: &str) -> Id {
    Id::new(kind, Key::new(namespace, ""))
}

impl Catalog {
    pub fn get(&self, id: &Id) -> Option<&Object> {
        self.objects.get(id)
    }

    /// The object of the kind `T` that has this key.
    pub fn typed<T: Variant>(&self, key: &Key) -> Option<&Arc<T>> {
        self.get(&Id::new(T::KIND, key.clone())).and_then(T::of)
    }

    pub fn bundle(&self, key: &Key) -> Option<&Arc<Bundle>> {
        self.typed(key)
    }

    pub fn consumer(&self, key: &Key) -> Option<&Arc<Consumer>> {
        self.typed(key)
    }

    pub fn set(&self, key: &Key) -> Option<&Arc<BundleSet>> {
        self.typed(key)
    }

    /// The summary of a Kustomization or a HelmRelease.
    pub fn flux(&self, id: &Id) -> Option<&FluxObject> {
        self.get(id)?.as_flux()
    }

    /// The oldest of the Consumers whose target is this Flux object.
    pub fn driver_of(&self, id: &Id) -> Option<&Arc<Consumer>> {
        let naming = self.referrers(id, Kind::Consumer).into_iter().filter_map(|key| self.consumer(&key));
        let driving =
            naming.filter(|it| !it.is_deleting() && it.flux_target().is_some_and(|(target, _)| target == *id));
        driving.min_by_key(|consumer| consumer.metadata.creation_timestamp)
    }

    /// The Consumer or Flux object, if the Consumers of `namespace` may depend on it.
    pub fn dependency(&self, id: &Id, namespace: &str) -> Option<&Object> {
        self.get(id).filter(|object| match object {
            Object::Consumer(consumer) => consumer.is_shared_with(namespace),
            other => other.as_flux().is_some_and(|flux| flux.is_shared_with(namespace)),
        })
    }

    /// `None` also for one that cannot be read.
    pub fn secret(&self, key: &Key) -> Option<&Arc<Secret>> {
        self.typed(key).filter(|_| self.unreadable(&Id::new(Kind::Secret, key.clone())).is_none())
    }

    pub fn history(&self, bundle: &Key) -> &[Arc<Revision>] {
        self.histories.get(bundle).map_or(&[], Vec::as_slice)
    }

    /// The objects of a kind in one namespace, or in all.
    pub fn list<'a>(&'a self, kind: Kind, namespace: Option<&'a str>) -> impl Iterator<Item = &'a Object> {
        let from = self.objects.range(first_id(kind, namespace.unwrap_or_default())..);
        from.take_while(move |(id, _)| id.kind == kind && namespace.is_none_or(|name| id.key.namespace == name))
            .map(|(_, object)| object)
    }

    /// Every object of the kind `T`.
    pub fn all<T: Variant>(&self) -> impl Iterator<Item = &Arc<T>> {
        self.list(T::KIND, None).filter_map(T::of)
    }

    pub fn bundles(&self) -> impl Iterator<Item = &Arc<Bundle>> {
        self.all()
    }

    pub fn consumers(&self) -> impl Iterator<Item = &Arc<Consumer>> {
        self.all()
    }

    /// The objects of `kind` whose specs name `target`, whether or not that exists.
    pub fn referrers(&self, target: &Id, kind: Kind) -> Vec<Key> {
        let start = Bound::Included((target.clone(), first_id(kind, "")));
        (self.references.range((start, Bound::Unbounded)))
            .take_while(|(to, from)| to == target && from.kind == kind)
            .map(|(_, from)| from.key.clone())
            .collect()
    }

    /// The Bundles that `key` includes and may include.
    pub fn included_by(&self, key: &Key) -> Vec<Key> {
        let Some(bundle) = self.bundle(key) else { return Vec::new() };
        let named = bundle.spec.includes.iter().filter_map(|include| include.included_bundle(&bundle.metadata));
        named.filter(|target| self.bundle(target).is_some_and(|target| target.is_shared_with(&key.namespace))).collect()
    }

    /// The Bundles that include `key` and may do so.
    pub fn includers_of(&self, key: &Key) -> Vec<Key> {
        let Some(bundle) = self.bundle(key) else { return Vec::new() };
        let mut naming = self.referrers(&Id::new(Kind::Bundle, key.clone()), Kind::Bundle);
        naming.retain(|includer| bundle.is_shared_with(&includer.namespace));
        naming
    }

    /// The Consumers that `key` depends on and may depend on.
    pub fn dependencies_of(&self, key: &Key) -> Vec<Key> {
        let named = self.consumer(key).into_iter().flat_map(|consumer| consumer.dependencies());
        let allowed =
            named.filter(|(id, _)| id.kind == Kind::Consumer && self.dependency(id, &key.namespace).is_some());
        allowed.map(|(id, _)| id.key).collect()
    }

    /// Whether any object names this one.
    pub fn is_referenced(&self, id: &Id) -> bool {
        let start = Bound::Included((id.clone(), first_id(Kind::ALL[0], "")));
        self.references.range((start, Bound::Unbounded)).next().is_some_and(|(to, _)| to == id)
    }

    pub fn changes_since<'a>(&'a self, before: &'a Self) -> impl Iterator<Item = Difference<'a, Id, Object>> {
        differences(&before.objects, &self.objects)
    }

    pub fn put(&mut self, object: impl Into<Object>) {
        let object = object.into();
        let (id, references) = (object.id(), object.references());
        let before = self.objects.insert(id.clone(), object).map(|old| old.references()).unwrap_or_default();
        if before != references {
            self.unlink(&id, before);
            self.references.extend(references.into_iter().map(|to| (to, id.clone())));
        }
    }

    /// Removes an object, with its history or its lease.
    pub fn remove(&mut self, id: &Id) {
        if let Some(old) = self.objects.remove(id) {
            self.unlink(id, old.references());
        }
        if id.kind.has(Ability::Revisions) {
            self.histories.remove(&id.key);
        }
        if id.kind.has(Ability::Claim) {
            self.runtimes.remove(&id.key);
        }
    }

    fn unlink(&mut self, from: &Id, references: Vec<Id>) {
        for to in references {
            self.references.remove(&(to, from.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// What is written to the database is this difference, so it must miss nothing.
    #[test]
    fn differences_are_exactly_the_changed_entries() {
        let mut random = fastrand::Rng::with_seed(7);
        let mut map = OrdMap::<u16, u8>::new();
        for _ in 0..400 {
            let before = map.clone();
            for _ in 0..random.usize(..40) {
                let key = random.u16(..3000);
                if random.u8(..4) == 0 {
                    map.remove(&key);
                } else {
                    map.insert(key, random.u8(..3));
                }
            }
            let keys: BTreeSet<&u16> = before.keys().chain(map.keys()).collect();
            let all = keys.into_iter().map(|key| (key, before.get(key), map.get(key)));
            assert!(differences(&before, &map).eq(all.filter(|(_, old, new)| old != new)));
        }
    }
}
