//! Watches the Flux sources that Bundles and sets read, and tells the bundler what each offers.

use std::collections::{BTreeMap, BTreeSet};

use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    bundler::Bundler,
    cluster::{
        Cluster,
        json::key_of,
        watch::{Detail, Seen, watch},
    },
    model::{FluxId, FluxKind, Key, Object, catalog::Catalog, flux::ArtifactOwner},
    source::flux::{Offer, offer_of},
    store::Store,
};

/// The sources of one kind, once they have been listed.
enum Listing {
    Partial(BTreeMap<Key, Offer>),
    Whole(BTreeMap<Key, Offer>),
    Unavailable(String),
}

#[derive(Default)]
struct Sources {
    kinds: BTreeMap<FluxKind, Listing>,
    /// How many of them name each source.
    wanted: BTreeMap<FluxId, usize>,
    /// Those that the bundler has yet to be told of.
    untold: BTreeSet<FluxId>,
}

pub async fn follow(cluster: Cluster, store: Store, bundler: Bundler) {
    let (tell, mut news) = mpsc::channel(256);
    let (mut sources, mut known, mut snapshots) = (Sources::default(), Catalog::default(), store.watch());
    let mut watches = JoinSet::new();
    loop {
        let catalog = snapshots.borrow_and_update().catalog.clone();
        for id in sources.count_users(&known, &catalog) {
            if !sources.wanted.contains_key(&id) {
                bundler.offer(id, None).await;
            } else if let std::collections::btree_map::Entry::Vacant(unwatched) = sources.kinds.entry(id.kind) {
                unwatched.insert(Listing::Partial(BTreeMap::new()));
                watches.spawn(watch(cluster.clone(), id.kind.into(), Detail::Whole, id.kind, tell.clone()));
            }
        }
        known = catalog;
        for id in std::mem::take(&mut sources.untold) {
            if let Some(offer) = sources.offer(&id).filter(|_| sources.wanted.contains_key(&id)) {
                bundler.offer(id, Some(offer)).await;
            }
        }
        tokio::select! {
            Ok(()) = snapshots.changed() => {}
            Some((kind, seen)) = news.recv() => sources.observe(kind, seen),
        }
    }
}

impl Sources {
    /// Returns the sources that have gained their first user or lost their last.
    fn count_users(&mut self, before: &Catalog, after: &Catalog) -> Vec<FluxId> {
        let named = |object: Option<&Object>| match object {
            Some(Object::Bundle(bundle)) => bundle.flux_sources().collect(),
            Some(Object::BundleSet(set)) => set.flux_source().into_iter().collect(),
            _ => BTreeSet::new(),
        };
        let mut touched = BTreeMap::new();
        for (old, new) in after.changes_since(before).map(|(_, old, new)| (named(old), named(new))) {
            for id in old.symmetric_difference(&new) {
                let users = self.wanted.entry(id.clone()).or_default();
                touched.entry(id.clone()).or_insert(*users > 0);
                *users = if new.contains(id) { *users + 1 } else { *users - 1 };
            }
        }
        touched.retain(|id, was_wanted| *was_wanted != (self.wanted[id] > 0));
        for (id, was_wanted) in &touched {
            if *was_wanted {
                self.wanted.remove(id);
            } else {
                self.untold.insert(id.clone());
            }
        }
        touched.into_keys().collect()
    }

    fn observe(&mut self, kind: FluxKind, seen: Seen) {
        let (mut offers, mut is_whole) = match self.kinds.remove(&kind) {
            Some(Listing::Whole(offers)) => (offers, true),
            Some(Listing::Partial(offers)) => (offers, false),
            _ => (BTreeMap::new(), false),
        };
        let (mut only, mut unavailable) = (None, None);
        match seen {
            Seen::Applied(object) => {
                // Through Flux, nothing would see a cycle, and a wave would no longer be whole.
                let own = match ArtifactOwner::of(&object) {
                    ArtifactOwner::Bundle => Some("is a Bundle's; include that with bundle instead".to_owned()),
                    ArtifactOwner::Consumer(_) => Some("is a Consumer's; include its Bundle instead".to_owned()),
                    ArtifactOwner::Other => None,
                };
                offers.insert(only.insert(key_of(&object)).clone(), own.map_or_else(|| offer_of(&object), Err));
            }
            Seen::Deleted(key) => drop(offers.remove(only.insert(key))),
            Seen::Listed(keys) => {
                offers.retain(|key, _| keys.contains(key));
                is_whole = true;
            }
            Seen::Unavailable(error) => unavailable = Some(format!("cannot be read ({error}); is Flux installed?")),
        }
        let listing = unavailable.map_or_else(
            || if is_whole { Listing::Whole(offers) } else { Listing::Partial(offers) },
            Listing::Unavailable,
        );
        self.kinds.insert(kind, listing);
        let touched: Vec<FluxId> = match only {
            Some(key) => vec![FluxId { kind, key }],
            None => self.wanted.keys().filter(|id| id.kind == kind).cloned().collect(),
        };
        for id in touched.into_iter().filter(|id| self.wanted.contains_key(id)) {
            self.untold.insert(id);
        }
    }

    /// Nothing until its kind has been listed.
    fn offer(&self, id: &FluxId) -> Option<Offer> {
        let missing = || Err("does not exist; create it, or correct the name".into());
        match self.kinds.get(&id.kind)? {
            Listing::Partial(_) => None,
            Listing::Unavailable(why) => Some(Err(why.clone())),
            Listing::Whole(offers) => Some(offers.get(&id.key).cloned().unwrap_or_else(missing)),
        }
    }
}
