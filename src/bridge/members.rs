//! Writes the members of BundleSets to the cluster, from which the store gets them as it gets any other object.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Options;
use crate::{
    bundler::MemberWriter,
    cluster::{Address, Error, json::text},
    model::{BundleSet, Metadata, Object, set::Mark},
};

pub fn member_writer(options: &Options) -> Arc<dyn MemberWriter> {
    Arc::new(options.clone())
}

#[async_trait::async_trait]
impl MemberWriter for Options {
    async fn write(&self, set: &BundleSet, member: &Object) -> Result<(), String> {
        let (address, mut manifest) = (address_of(member), json!(member));
        // The store lacks what the selector hides, and what was made a moment ago.
        if let Some(live) = self.cluster.get(&address).await.map_err(explained)? {
            let metadata = metadata_of(&live);
            if Mark::set_of(&metadata) != Some(set.metadata.key()) {
                return Err("it exists, and is not this set's; delete it, or rename the directory".into());
            }
            manifest["metadata"]["uid"] = metadata.uid.into();
        }
        // Without these labels this server would not see its own members.
        let is_selected = |key: &str| self.selector.split([',', '=', '!', '(', ')', ' ']).any(|word| word == key);
        for (key, value) in set.metadata.labels.iter().filter(|(key, _)| is_selected(key)) {
            manifest["metadata"]["labels"][key] = json!(value);
        }
        self.cluster.apply(&address, &manifest).await.map(drop).map_err(explained)
    }

    async fn delete(&self, member: &Object) -> Result<(), String> {
        let (address, planned_on) = (address_of(member), member.metadata());
        let Some(live) = self.cluster.get(&address).await.map_err(explained)? else { return Ok(()) };
        // A hold or a takeover that the store has yet to learn of will ask for a new plan.
        let now = metadata_of(&live);
        if (&now.uid, now.generation, Mark::of(&now)) != (&planned_on.uid, planned_on.generation, Mark::of(planned_on))
        {
            return Ok(());
        }
        self.cluster.delete(&address, &now.uid, text(&live, "/metadata/resourceVersion")).await.map_err(explained)
    }
}

fn address_of(member: &Object) -> Address {
    Address::new(member.kind(), member.metadata().key())
}

fn metadata_of(live: &Value) -> Metadata {
    serde_json::from_value(live["metadata"].clone()).unwrap_or_default()
}

fn explained(error: Error) -> String {
    match error {
        Error::Forbidden(_) => format!("{error}; is the RBAC from this release's deploy/ installed?"),
        _ => error.to_string(),
    }
}
