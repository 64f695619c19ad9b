//! Stand-ins for the ConfigMaps and Secrets that the cluster does not let the server read.
//!
//! A stand-in is stored like any object, so every replica knows that its users must wait. It has no values.

use serde_json::json;

use super::Catalog;
use crate::{
    model::{Id, Object},
    support::hash::Digest,
};

const WHY_UNREADABLE: &str = "sheaf.dev/unreadable";

impl Object {
    /// The stand-in for a ConfigMap or a Secret. `None` for a kind that needs a spec.
    pub fn unreadable(id: &Id, why: &str) -> Option<Self> {
        // A new cause counts as a change, and no real object has a generation below zero.
        let generation = -1 - i64::from(u32::from_le_bytes(Digest::of(why).0.as_chunks().0[0]));
        let (namespace, name) = (&id.key.namespace, &id.key.name);
        let metadata = json!({"namespace": namespace, "name": name, "generation": generation, "annotations": {WHY_UNREADABLE: why}});
        Self::deserialize(id.kind, json!({"apiVersion": id.kind.api_version(), "kind": id.kind, "metadata": metadata}))
            .ok()
    }

    pub fn why_unreadable(&self) -> Option<&str> {
        let metadata = self.metadata();
        metadata.annotations.get(WHY_UNREADABLE).filter(|_| metadata.generation < 0).map(String::as_str)
    }
}

impl Catalog {
    /// Why the object cannot be read from the cluster, if that is so.
    pub fn unreadable(&self, id: &Id) -> Option<&str> {
        self.get(id)?.why_unreadable()
    }
}
