//! Gathers what the store has yet to learn. No I/O.
//!
//! Changes are committed in the order in which they were seen, together with the ConfigMaps and Secrets that they
//! name. One of those that cannot be read is stored as unreadable, so that only its users wait.

use std::collections::BTreeSet;

use serde_json::Value;

use super::ingest::{self, Changes};
use crate::{
    cluster::Error,
    model::{Id, Object, catalog::Catalog},
};

#[derive(Default)]
pub struct Intake {
    pub changes: Changes,
    /// The reads that the commit waits for.
    awaited: BTreeSet<Id>,
}

impl Intake {
    pub fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// The ConfigMaps and Secrets that the changes are the first to name. For the others, the watch tells of any news.
    pub fn newly_named(&self, catalog: &Catalog) -> BTreeSet<Id> {
        let named = self.changes.values().flatten().flat_map(Object::references);
        let is_new = |id: &Id| catalog.get(id).is_none() && !catalog.is_referenced(id);
        named.filter(|id| ingest::is_read_on_demand(id.kind) && is_new(id)).collect()
    }

    /// Holds the commit for a read, unless the object's users wait for it already.
    pub fn await_read(&mut self, id: Id, catalog: &Catalog) {
        if catalog.unreadable(&id).is_none() || self.changes.contains_key(&id) {
            self.awaited.insert(id);
        }
    }

    pub fn is_awaited(&self, id: &Id) -> bool {
        self.awaited.contains(id)
    }

    /// False once nothing names the object.
    pub fn is_wanted(&self, id: &Id, catalog: &Catalog) -> bool {
        self.is_awaited(id) || self.changes.contains_key(id) || catalog.is_referenced(id)
    }

    /// Records that an object is gone from the cluster.
    pub fn remove(&mut self, id: Id, catalog: &Catalog) {
        self.awaited.remove(&id);
        if catalog.get(&id).is_some() || self.changes.contains_key(&id) {
            self.changes.insert(id, None);
        }
    }

    /// Records the answer to a read. The error says why it must be tried again.
    pub fn record(&mut self, id: Id, answer: Result<Option<Value>, Error>, catalog: &Catalog) -> Result<(), String> {
        self.awaited.remove(&id);
        let decoded = answer
            .map_err(|error| error.to_string())
            .and_then(|found| found.map(|json| ingest::decode(id.kind, json)).transpose());
        match decoded {
            Ok(Some(object)) => drop(self.changes.insert(id, Some(object))),
            Ok(None) => self.remove(id, catalog),
            Err(why) if catalog.unreadable(&id) == Some(&why) && !self.changes.contains_key(&id) => return Err(why),
            Err(why) => {
                self.changes.insert(id.clone(), Object::unreadable(&id, &why));
                return Err(why);
            }
        }
        Ok(())
    }

    /// Lets the commit go ahead without the reads that are still under way.
    pub fn stop_waiting(&mut self) {
        for id in std::mem::take(&mut self.awaited) {
            let stand_in = Object::unreadable(&id, "the Kubernetes API server has not answered yet");
            self.changes.insert(id, stand_in);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{Key, Kind};

    #[test]
    fn a_read_that_hangs_or_fails_holds_the_commit_once_and_is_never_taken_for_an_absent_object() {
        for kind in [Kind::ConfigMap, Kind::Secret] {
            let (mut intake, mut catalog) = (Intake::default(), Catalog::default());
            let id = Id::new(kind, Key::new("a", "values"));
            let spec =
                json!({"bundleRef": {"name": "b"}, "target": {}, "valuesFrom": [{"kind": kind, "name": "values"}]});
            let user =
                ingest::decode(Kind::Consumer, json!({"metadata": {"namespace": "a", "name": "c"}, "spec": spec}));
            let user = user.unwrap();
            intake.changes.insert(user.id(), Some(user));
            assert_eq!(intake.newly_named(&catalog), [id.clone()].into());
            intake.await_read(id.clone(), &catalog);
            assert!(intake.is_waiting());

            intake.stop_waiting();
            ingest::apply(&mut catalog, std::mem::take(&mut intake.changes));
            assert_eq!(catalog.unreadable(&id), Some("the Kubernetes API server has not answered yet"));
            intake.await_read(id.clone(), &catalog);
            assert!(!intake.is_waiting());

            for is_news in [true, false] {
                assert!(intake.record(id.clone(), Err(Error::Forbidden("no".into())), &catalog).is_err());
                assert_eq!(intake.changes.contains_key(&id), is_news);
                ingest::apply(&mut catalog, std::mem::take(&mut intake.changes));
                assert_eq!((catalog.unreadable(&id), catalog.secret(&id.key)), (Some("no"), None));
            }

            // It is deleted and made anew before the next commit.
            intake.remove(id.clone(), &catalog);
            intake.await_read(id.clone(), &catalog);
            assert!(intake.is_waiting() && intake.is_wanted(&id, &catalog));
            assert!(intake.record(id.clone(), Err(Error::Forbidden("no".into())), &catalog).is_err());
            ingest::apply(&mut catalog, std::mem::take(&mut intake.changes));
            assert_eq!(catalog.unreadable(&id), Some("no"));

            let found = json!({"metadata": {"namespace": "a", "name": "values", "uid": "u", "resourceVersion": "7"}});
            intake.record(id.clone(), Ok(Some(found)), &catalog).unwrap();
            ingest::apply(&mut catalog, std::mem::take(&mut intake.changes));
            assert_eq!((catalog.unreadable(&id), catalog.get(&id).unwrap().metadata().generation), (None, 7));
        }
    }
}
