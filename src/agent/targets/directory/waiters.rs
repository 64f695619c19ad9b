//! The Consumers whose last attempt found another's link at their path. They need not sit out `retryInterval` once it goes.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::links::Owner;
use crate::model::Key;

/// The owner of the link that each found, or `None` once that has given way.
#[derive(Default)]
pub struct Waiters(Mutex<BTreeMap<Key, Option<Owner>>>);

impl Waiters {
    pub fn wait(&self, consumer: Key, owner: Owner) {
        self.0.lock().insert(consumer, Some(owner));
    }

    pub fn forget(&self, consumer: &Key) {
        self.0.lock().remove(consumer);
    }

    /// Returns those that waited for a link of this owner, other than the one at the path that it `keeps`.
    pub fn free(&self, uid: &str, keeps: Option<&str>) -> Vec<Key> {
        let is_freed = |owner: &mut Owner| owner.uid == uid && Some(&*owner.path) != keeps;
        self.0.lock().iter_mut().filter_map(|(key, owner)| owner.take_if(is_freed).map(|_| key.clone())).collect()
    }

    pub fn take_freed(&self, consumer: &Key) -> bool {
        let mut waiters = self.0.lock();
        waiters.get(consumer).is_some_and(Option::is_none) && waiters.remove(consumer).is_some()
    }
}
