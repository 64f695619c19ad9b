//! Deletes what a Consumer no longer renders.

use serde_json::Value;

use super::objects::{FLUX, OWNER, Objects, is_left_alone, is_marked, stage};
use crate::{
    kubernetes::cluster::{Error, text},
    model::{InventoryEntry, Key},
};

const RBAC: &str = "rbac.authorization.k8s.io";

impl Objects<'_> {
    /// Deletes those that are still this Consumer's and may be pruned, definitions last, and returns them.
    pub async fn prune(&self, entries: Vec<InventoryEntry>) -> Result<Vec<InventoryEntry>, Error> {
        let named =
            |entry: &InventoryEntry, error: Error| Error { message: format!("cannot prune {entry}: {error}"), ..error };
        let (mut doomed, mut own_roles) = (Vec::new(), Vec::new());
        for entry in entries {
            let Some((path, live)) = self.locate(&entry).await.map_err(|error| named(&entry, error))? else { continue };
            let is_own_binding = entry.group() == RBAC
                && live["subjects"].as_array().into_iter().flatten().any(|subject| {
                    let namespace = subject["namespace"].as_str().unwrap_or(&entry.namespace);
                    subject["kind"] == "ServiceAccount" && Key::new(namespace, text(subject, "/name")) == self.account
                });
            own_roles.extend(is_own_binding.then(|| live["roleRef"].clone()));
            if self.may_prune(&live) {
                doomed.push((entry, path, live["metadata"].clone(), is_own_binding));
            }
        }
        // What lets the Consumer delete at all must go last.
        let is_own_role = |entry: &InventoryEntry| {
            entry.group() == RBAC
                && own_roles.iter().any(|role| role["kind"] == *entry.kind && role["name"] == *entry.name)
        };
        doomed.sort_by_key(|(entry, .., is_own_binding)| {
            (
                *is_own_binding || is_own_role(entry),
                is_own_role(entry),
                std::cmp::Reverse(stage(entry.group(), &entry.kind)),
            )
        });
        let (mut deleted, mut has_lost_rights) = (Vec::new(), false);
        for (entry, path, metadata, is_own_binding) in doomed {
            match self.cluster.delete(&path, text(&metadata, "/uid"), text(&metadata, "/resourceVersion")).await {
                Err(Error { code: Some(403), .. }) if has_lost_rights => {
                    tracing::warn!(consumer = %self.consumer, object = %entry, "left in place: the Consumer has pruned its own permissions");
                }
                Err(error) => return Err(named(&entry, error)),
                Ok(()) => {
                    has_lost_rights |= is_own_binding || is_own_role(&entry);
                    deleted.push(entry);
                }
            }
        }
        Ok(deleted)
    }

    fn may_prune(&self, live: &Value) -> bool {
        let metadata = &live["metadata"];
        let is_fluxs = metadata["managedFields"].as_array().into_iter().flatten().any(|entry| entry["manager"] == FLUX);
        metadata["annotations"][OWNER] == self.consumer.to_string()
            && !is_fluxs
            && !is_left_alone(live)
            && !is_marked(live, "prune", "disabled")
    }
}
