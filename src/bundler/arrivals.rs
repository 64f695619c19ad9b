//! Tells which Bundles a fetch has changed, so that the other users of its source stay out of their wave.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::time::timeout;

use super::{as_user, execute::Builder};
use crate::{
    model::{Bundle, Key, catalog::Catalog},
    source::{Snapshot, Sources},
    support::{cancel::Cancel, work},
};

/// The loop waits for the comparison. What has not been compared by then counts as changed.
const COMPARISON_TIMEOUT: Duration = Duration::from_secs(1);

/// For each include, unless its source has nothing to give.
type Snapshots = Box<[Option<Snapshot>]>;

pub enum Arrival {
    Nothing,
    Change,
    /// Nothing where it is known to look, but a commit that it has yet to build may have added a symlink to elsewhere.
    Unknown,
}

/// What each Bundle's sources gave when they were last looked at.
#[derive(Default)]
pub struct Arrivals(HashMap<Key, Snapshots>);

/// A Bundle for which a source gives another snapshot.
struct Moved {
    bundle: Arc<Bundle>,
    before: Snapshots,
    after: Snapshots,
    is_behind: bool,
}

impl Arrivals {
    /// Records what a Bundle's sources give now, and returns what they gave before.
    pub fn record(&mut self, catalog: &Catalog, sources: &Sources, key: &Key) -> Option<Snapshots> {
        let Some(bundle) = catalog.bundle(key) else { return self.0.remove(key) };
        let inputs = sources.inputs(as_user(bundle)).into_iter();
        self.0.insert(key.clone(), inputs.map(|input| Some(input?.ok()?.files)).collect())
    }

    /// What a fetch has brought to each of its source's `users`. `behind` are those with unpublished changes.
    pub async fn compare(
        &mut self,
        users: Vec<Key>,
        behind: &BTreeSet<Key>,
        catalog: &Catalog,
        sources: &Sources,
        builder: &Arc<Builder>,
    ) -> BTreeMap<Key, Arrival> {
        let (mut arrivals, mut moved) = (BTreeMap::new(), Vec::new());
        for key in users {
            let before = self.record(catalog, sources, &key).unwrap_or_default();
            let Some((bundle, after)) = catalog.bundle(&key).zip(self.0.get(&key)) else { continue };
            let has_moved =
                before.len() != after.len() || before.iter().zip(after).any(|(old, new)| !is_same(old, new));
            if has_moved {
                moved.push(Moved {
                    bundle: bundle.clone(),
                    before,
                    after: after.clone(),
                    is_behind: behind.contains(&key),
                });
            }
            arrivals.insert(key, if has_moved { Arrival::Change } else { Arrival::Nothing });
        }
        // A lone user has a wave to itself either way.
        if arrivals.len() > 1 && !moved.is_empty() {
            let (cancel, builder) = (Cancel::default(), builder.clone());
            let _cancel_if_dropped = cancel.set_on_drop();
            let compare = move || {
                Vec::from_iter(moved.iter().map(|it| (it.bundle.metadata.key(), it.arrival(&builder, &cancel))))
            };
            arrivals.extend(timeout(COMPARISON_TIMEOUT, work::blocking(compare)).await.unwrap_or_default());
        }
        arrivals
    }
}

fn is_same(old: &Option<Snapshot>, new: &Option<Snapshot>) -> bool {
    old.as_ref().zip(new.as_ref()).map_or(old.is_none() && new.is_none(), |(old, new)| old.is_same(new))
}

impl Moved {
    /// Blocks.
    fn arrival(&self, builder: &Builder, cancel: &Cancel) -> Arrival {
        let key = self.bundle.metadata.key();
        let is_changed = self.bundle.spec.includes.iter().enumerate().any(|(index, include)| {
            let (Some(old), Some(new)) = (self.before.get(index), self.after.get(index)) else { return true };
            let (Some(old), Some(new)) = (old, new) else { return !is_same(old, new) };
            let last = builder.last_included(&key, index);
            match last.as_ref().and_then(|last| last.paths_read(include)) {
                _ if new.is_same(old) => false,
                None if !self.is_behind => true,
                paths => new.differs_from(old, include, paths, cancel),
            }
        });
        match (is_changed, self.is_behind) {
            (true, _) => Arrival::Change,
            (false, true) => Arrival::Unknown,
            (false, false) => Arrival::Nothing,
        }
    }
}
