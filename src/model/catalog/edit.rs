//! Applies, holds and deletions: what users' writes do to a catalog.

use jiff::Timestamp;

use super::{Catalog, Declared};
use crate::model::{Applied, Hold, Id, Object, Origin, REQUESTED_AT};

impl Catalog {
    /// Creates or replaces an object, keeping its identity, its status and the holds of operators.
    pub fn apply(&mut self, declared: impl Into<Declared>, new_uid: String, now: Timestamp) -> Result<Applied, String> {
        let declared: Declared = declared.into();
        let id = declared.object.id();
        self.refuse_if_deleting(&id)?;
        let mut object = declared.over(self.get(&id));
        let Some(old) = self.get(&id) else {
            let metadata = object.metadata_mut();
            metadata.uid = new_uid;
            metadata.generation = 1;
            metadata.creation_timestamp = Timestamp::from_second(now.as_second()).ok();
            object.start_status(now);
            self.put(object);
            return Ok(Applied::Created);
        };
        let before = old.metadata();
        let has_new_spec = !object.has_same_spec(old);
        let metadata = object.metadata_mut();
        metadata.uid.clone_from(&before.uid);
        metadata.generation = before.generation + i64::from(has_new_spec);
        metadata.creation_timestamp = before.creation_timestamp;
        if let Some(requested) = before.requested_at() {
            metadata.annotations.entry(REQUESTED_AT.into()).or_insert_with(|| requested.clone());
        }
        object.take_status_of(old);
        if object == *old {
            return Ok(Applied::Unchanged);
        }
        self.put(object);
        Ok(Applied::Configured)
    }

    pub fn refuse_if_deleting(&self, id: &Id) -> Result<(), String> {
        if self.get(id).is_some_and(|object| object.metadata().deletion_timestamp.is_some()) {
            return Err(format!("{id} is being deleted; wait for its clean-up, or delete it with --force"));
        }
        Ok(())
    }

    /// Places or lifts a hold as an operator. A field that has the value already stays whose it is.
    pub fn set_hold(&mut self, id: &Id, hold: Hold) {
        let Some(mut object) = self.get(id).filter(|object| !object.holds().contains(&hold)).cloned() else { return };
        object.metadata_mut().generation += 1;
        object.set_origin(&hold, hold.is_on().then_some(Origin::Generation(object.metadata().generation)));
        object.set_hold(hold);
        self.put(object);
    }

    /// Removes an object, or marks one that may have something to clean up.
    /// Returns the object as it was last, if there was one.
    pub fn delete(&mut self, id: &Id, force: bool, now: Timestamp) -> Option<Object> {
        let mut object = self.get(id)?.clone();
        let is_held =
            self.runtimes.get(&id.key).is_some_and(|runtime| runtime.seats().any(|(_, seat)| seat.lease.is_some()));
        let needs_clean_up = match &object {
            Object::Consumer(consumer) => is_held || consumer.status.last_attempted_revision.is_some(),
            Object::BundleSet(set) => !set.orphans(),
            _ => false,
        };
        if needs_clean_up && !force {
            object.metadata_mut().deletion_timestamp.get_or_insert(now);
            self.put(object.clone());
        } else {
            self.remove(id);
        }
        Some(object)
    }

    /// Sets the annotation that asks for a run.
    pub fn request_run(&mut self, id: &Id, token: String) -> Option<Object> {
        let mut object = self.get(id)?.clone();
        object.metadata_mut().annotations.insert(REQUESTED_AT.into(), token);
        self.put(object.clone());
        Some(object)
    }
}
