//! What the bridge must know of one of Sheaf's custom resources.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    bridge::holds,
    cluster::json::{text, version_of},
};

pub const FINALIZER: &str = "sheaf.dev/finalizer";

#[derive(Clone)]
pub struct InCluster {
    pub uid: String,
    pub(super) version: u128,
    pub(super) generation: i64,
    pub(super) finalizers: Vec<String>,
    pub is_deleting: bool,
    /// As text, which takes a fraction of the memory.
    pub(super) status_json: Arc<str>,
    /// What its `managedFields` must become, while an operator's hold has a manager.
    pub(super) new_managers: Option<Arc<[Value]>>,
    /// The store has been given it. So if the store lacks it now, its agent has released it.
    pub is_admitted: bool,
}

impl InCluster {
    pub fn of(object: &Value) -> Self {
        Self {
            uid: text(object, "/metadata/uid").to_owned(),
            version: version_of(object),
            generation: object["metadata"]["generation"].as_i64().unwrap_or_default(),
            finalizers: serde_json::from_value(object["metadata"]["finalizers"].clone()).unwrap_or_default(),
            is_deleting: !object["metadata"]["deletionTimestamp"].is_null(),
            status_json: object["status"].to_string().into(),
            new_managers: holds::managers_without_holds(object).map(Arc::from),
            is_admitted: false,
        }
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|name| name == FINALIZER)
    }

    pub(super) fn status(&self) -> Value {
        serde_json::from_str(&self.status_json).unwrap_or_default()
    }

    /// Takes in another sighting, unless it is older. A deletion counts only once the watch has told the store of it.
    pub fn update(&mut self, seen: Self) {
        let is_admitted = self.is_admitted || seen.is_admitted;
        let is_deleting = self.is_deleting || (seen.is_deleting && seen.is_admitted);
        if seen.version >= self.version {
            *self = seen;
        }
        (self.is_admitted, self.is_deleting) = (is_admitted, is_deleting);
    }
}
