//! One Consumer's objects in the cluster: where each lives, and applying it.

mod check;
mod managers;
pub mod manifest;
mod write;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::TargetError;
use crate::{
    cluster::{
        Address, Cluster, Error,
        discovery::{Discovery, ServedKind},
        json::{set, text},
    },
    model::{InventoryEntry, Key},
};
pub use check::{Cause, Change, Finding};
pub use write::Written;

const CONCURRENT_REQUESTS: usize = 8;
/// How often a patch is tried on an object that changes between the read and the write.
const ATTEMPTS: usize = 8;

/// Names the Consumer that applied an object last. Nobody else prunes it.
pub const OWNER: &str = "sheaf.dev/consumer";
pub const OWNER_POINTER: &str = "/metadata/annotations/sheaf.dev~1consumer";
pub const FLUX: &str = "kustomize-controller";
const MARKERS: &str = "kustomize.toolkit.fluxcd.io";

/// Definitions come first, and webhooks last, since they can refuse what their own backend needs.
pub fn stage(group: &str, kind: &str) -> u8 {
    match (group, kind) {
        ("apiextensions.k8s.io", "CustomResourceDefinition")
        | ("", "Namespace")
        | ("rbac.authorization.k8s.io", "ClusterRole") => 0,
        _ if kind.ends_with("Class") => 1,
        ("admissionregistration.k8s.io", "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration") => 3,
        _ => 2,
    }
}

/// Whether one of Flux's labels or annotations has this value.
pub fn is_marked(object: &Value, key: &str, value: &str) -> bool {
    let key = format!("{MARKERS}/{key}");
    ["labels", "annotations"]
        .iter()
        .any(|field| object["metadata"][field][&key].as_str().is_some_and(|found| found.eq_ignore_ascii_case(value)))
}

pub fn is_left_alone(object: &Value) -> bool {
    is_marked(object, "reconcile", "disabled") || is_marked(object, "ssa", "Ignore")
}

pub fn is_crd(entry: &InventoryEntry) -> bool {
    (entry.group(), entry.kind.as_str()) == ("apiextensions.k8s.io", "CustomResourceDefinition")
}

pub fn is_terminating(live: &Value) -> bool {
    !live["metadata"]["deletionTimestamp"].is_null()
}

/// A manifest, and where it goes.
pub struct Placed {
    pub entry: InventoryEntry,
    address: Address,
    manifest: Value,
}

pub struct Objects<'a> {
    pub discovery: &'a Discovery,
    /// Acts as the Consumer's ServiceAccount.
    pub cluster: Cluster,
    pub account: Key,
    pub consumer: Key,
}

impl<'a> Objects<'a> {
    pub fn new(discovery: &'a Discovery, account: &Key, consumer: Key) -> Self {
        Self { discovery, cluster: discovery.cluster.as_service_account(account), account: account.clone(), consumer }
    }

    pub fn place(&self, manifest: &Value, kind: &ServedKind) -> Placed {
        let mut entry = manifest::entry(manifest, &self.consumer);
        let mut manifest = manifest.clone();
        if kind.is_namespaced {
            manifest["metadata"]["namespace"] = entry.namespace.as_str().into();
        } else {
            entry.namespace.clear();
            manifest["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
        }
        let address = Address::new(kind.resource.clone(), Key::new(&entry.namespace, &entry.name));
        Placed { address, entry, manifest }
    }

    /// The object and its address, in a version that is still served.
    pub async fn locate(&self, entry: &InventoryEntry) -> Result<Option<(Address, Value)>, Error> {
        let Some(resource) = self.discovery.find_in_any_version(entry).await? else { return Ok(None) };
        let mut address = Address::new(resource, Key::new(&entry.namespace, &entry.name));
        if let Some(live) = self.cluster.get(&address).await? {
            return Ok(Some((address, live)));
        }
        // It may be the version that is gone, and not the object.
        self.discovery.forget(&address.resource.api_version);
        match self.discovery.find_in_any_version(entry).await? {
            Some(other) if other.api_version != address.resource.api_version => address.resource = other,
            _ => return Ok(None),
        }
        Ok(self.cluster.get(&address).await?.map(|live| (address, live)))
    }

    /// Words a failure that the API server calls forbidden. A missing account comes first, as the likely cause.
    pub async fn explain_forbidden(&self, failure: String) -> TargetError {
        let account = &self.account;
        if !self.discovery.cluster.lacks_service_account(account).await {
            return failure.into();
        }
        let advice = "create it and grant it rights, or name another in serviceAccountName";
        format!("the ServiceAccount {account} does not exist; {advice} ({failure})").into()
    }

    /// Whether this Consumer applied the object last.
    pub fn owns(&self, live: &Value) -> bool {
        text(live, OWNER_POINTER) == self.consumer.to_string()
    }

    pub async fn get(&self, entry: &InventoryEntry) -> Result<Option<Value>, Error> {
        Ok(self.locate(entry).await?.map(|(_, live)| live))
    }

    /// Leaves the objects that this Consumer applied last to whoever applies them next.
    ///
    /// One that the cluster refuses to change is left as it is: orphaning is also the way out for a Consumer
    /// that has lost its rights.
    pub async fn give_up(&self, entries: &[InventoryEntry]) -> Result<(), TargetError> {
        if entries.is_empty() {
            return Ok(());
        }
        let has_flux = self.discovery.find("kustomize.toolkit.fluxcd.io/v1", "Kustomization").await?.is_some();
        let release = |live: &Value| {
            self.owns(live).then(|| {
                let unmark = json!({"op": "remove", "path": OWNER_POINTER});
                managers::give_up(live, has_flux)
                    .map(set_managers)
                    .unwrap_or_default()
                    .into_iter()
                    .chain([unmark])
                    .collect()
            })
        };
        let give_up = async |entry: &InventoryEntry| {
            let Some((address, live)) = self.locate(entry).await? else { return Ok(()) };
            self.amend(&address, live, release).await.map(drop)
        };
        let results = concurrently(entries.iter().map(|entry| give_up(entry)).collect()).await;
        entries.iter().zip(results).try_for_each(|(entry, result)| match result {
            // The message is not logged, since a policy may quote a Secret in it.
            Err(Error::BadRequest(_) | Error::Forbidden(_) | Error::Invalid { .. } | Error::Denied(_)) => {
                tracing::warn!(consumer = %self.consumer, object = %entry, "the cluster refuses to let its fields be given up");
                Ok(())
            }
            result => result.map_err(|error| format!("cannot give up {entry}: {error}").into()),
        })
    }

    /// Sends the JSON patch, if any, that `patch_for` makes of the object as it is. Returns the object afterwards.
    async fn amend(
        &self,
        address: &Address,
        mut live: Value,
        patch_for: impl Fn(&Value) -> Option<Vec<Value>>,
    ) -> Result<Option<Value>, Error> {
        for _ in 0..ATTEMPTS {
            let Some(operations) = patch_for(&live) else { return Ok(Some(live)) };
            let unchanged = set("/metadata/resourceVersion", &live["metadata"]["resourceVersion"]);
            match self
                .cluster
                .patch(address, text(&live, "/metadata/uid"), operations.into_iter().chain([unchanged]))
                .await
            {
                Err(Error::NotFound { .. } | Error::Conflict(_)) => match self.cluster.get(address).await? {
                    Some(newer) => live = newer,
                    None => return Ok(None),
                },
                patched => return patched.map(Some),
            }
        }
        Err(Error::Conflict("others write it so often that its fields cannot change hands".into()))
    }
}

fn set_managers(managers: impl serde::Serialize) -> Vec<Value> {
    vec![set("/metadata/managedFields", managers)]
}

/// The results of the requests, in their order.
pub async fn concurrently<T>(requests: Vec<impl Future<Output = T>>) -> Vec<T> {
    stream::iter(requests).buffered(CONCURRENT_REQUESTS).collect().await
}
