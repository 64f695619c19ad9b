//! Tells which Bundles a fetch has changed, so that the other users of its source stay out of their wave.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use super::{as_user, execute::Builder};
use crate::{
    model::{Bundle, Key, catalog::Catalog},
    source::{Snapshot, Sources},
    support::{cancel::Cancel, work},
};

/// The loop waits for the comparison. What has not been compared by then counts as changed.
const PATIENCE: Duration = Duration::from_secs(1);

/// For each include, unless its source has nothing to give.
type Snapshots = Box<[Option<Snapshot>]>;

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
    pub fn look(&mut self, catalog: &Catalog, sources: &Sources, key: &Key) -> Option<Snapshots> {
        let Some(bundle) = catalog.bundle(key) else { return self.0.remove(key) };
        let inputs = sources.inputs(as_user(bundle)).into_iter();
        self.0.insert(key.clone(), inputs.map(|input| Some(input?.ok()?.files)).collect())
    }

    /// Those of a source's `users` for which its fetch has brought something new. `behind` are the ones with
    /// earlier changes that are not published yet.
    pub async fn changed(
        &mut self,
        users: &[Key],
        behind: &BTreeSet<Key>,
        catalog: &Catalog,
        sources: &Sources,
        builder: &Arc<Builder>,
    ) -> BTreeSet<Key> {
        let mut moved = Vec::new();
        for key in users {
            let before = self.look(catalog, sources, key).unwrap_or_default();
            let Some((bundle, after)) = catalog.bundle(key).zip(self.0.get(key)) else { continue };
            if before.len() != after.len() || before.iter().zip(after).any(|(old, new)| !is_same(old, new)) {
                moved.push(Moved {
                    bundle: bundle.clone(),
                    before,
                    after: after.clone(),
                    is_behind: behind.contains(key),
                });
            }
        }
        if users.len() > 1 && !moved.is_empty() { compare(moved, builder.clone()).await } else { keys(moved) }
    }
}

fn is_same(old: &Option<Snapshot>, new: &Option<Snapshot>) -> bool {
    old.as_ref().zip(new.as_ref()).map_or(old.is_none() && new.is_none(), |(old, new)| old.is_same(new))
}

fn keys(moved: impl IntoIterator<Item = Moved>) -> BTreeSet<Key> {
    moved.into_iter().map(|moved| moved.bundle.metadata.key()).collect()
}

async fn compare(moved: Vec<Moved>, builder: Arc<Builder>) -> BTreeSet<Key> {
    let (cancel, all) = (Cancel::default(), moved.iter().map(|moved| moved.bundle.metadata.key()).collect());
    let _cancel_if_dropped = cancel.set_on_drop();
    let comparing = work::blocking(move || keys(moved.into_iter().filter(|moved| moved.is_changed(&builder, &cancel))));
    tokio::time::timeout(PATIENCE, comparing).await.unwrap_or(all)
}

impl Moved {
    /// Blocks.
    fn is_changed(&self, builder: &Builder, cancel: &Cancel) -> bool {
        let key = self.bundle.metadata.key();
        self.bundle.spec.includes.iter().enumerate().any(|(index, include)| {
            let (Some(old), Some(new)) = (self.before.get(index), self.after.get(index)) else { return true };
            let (Some(old), Some(new)) = (old, new) else { return !is_same(old, new) };
            let last = builder.last_included(&key, index);
            match last.as_ref().and_then(|last| last.paths_read(include)) {
                _ if new.is_same(old) => false,
                Some(paths) => new.differs_from(old, include, paths, cancel),
                // Its symlinks are unknown until it is built. As a peer it is marked, should one of them have moved.
                None if self.is_behind => new.differs_from(old, include, std::iter::empty(), cancel),
                None => true,
            }
        })
    }
}
