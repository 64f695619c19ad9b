//! One Consumer's objects in the cluster: where each lives, and applying it.

mod check;
mod managers;
pub mod manifest;
mod write;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{
    cluster::{
        client::{Cluster, Error, Route, set, text},
        discovery::Discovery,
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
    collection: String,
    path: String,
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

    pub fn place(&self, manifest: &Value, route: &Route, is_namespaced: bool) -> Placed {
        let mut entry = manifest::entry(manifest, &self.consumer);
        let mut manifest = manifest.clone();
        if is_namespaced {
            manifest["metadata"]["namespace"] = entry.namespace.as_str().into();
        } else {
            entry.namespace.clear();
            manifest["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
        }
        let path = route.object(&Key::new(&entry.namespace, &entry.name));
        Placed { collection: route.collection(&entry.namespace), path, entry, manifest }
    }

    pub async fn locate(&self, entry: &InventoryEntry) -> Result<Option<(String, Value)>, Error> {
        let Some(route) = self.discovery.find_again(entry).await? else { return Ok(None) };
        let key = Key::new(&entry.namespace, &entry.name);
        if let Some(live) = self.cluster.get(&route.object(&key)).await? {
            return Ok(Some((route.object(&key), live)));
        }
        // It may be the version that is gone, and not the object.
        self.discovery.forget(&route.api_version);
        let other = self.discovery.find_again(entry).await?.filter(|other| other.api_version != route.api_version);
        let Some(path) = other.map(|other| other.object(&key)) else { return Ok(None) };
        Ok(self.cluster.get(&path).await?.map(|live| (path, live)))
    }

    pub async fn get(&self, entry: &InventoryEntry) -> Result<Option<Value>, Error> {
        Ok(self.locate(entry).await?.map(|(_, live)| live))
    }

    /// Leaves the objects that this Consumer applied last to whoever applies them next.
    ///
    /// One that the cluster refuses to change is left as it is: orphaning is also the way out for a Consumer
    /// that has lost its rights.
    pub async fn give_up(&self, entries: &[InventoryEntry]) -> Result<(), Error> {
        if entries.is_empty() {
            return Ok(());
        }
        let has_flux = self.discovery.find("kustomize.toolkit.fluxcd.io/v1", "Kustomization").await?.is_some();
        let release = |live: &Value| {
            (live["metadata"]["annotations"][OWNER] == self.consumer.to_string()).then(|| {
                let pointer = format!("/metadata/annotations/{}", OWNER.replace('/', "~1"));
                let unmark = json!({"op": "remove", "path": pointer});
                managers::give_up(live, has_flux)
                    .map(set_managers)
                    .unwrap_or_default()
                    .into_iter()
                    .chain([unmark])
                    .collect()
            })
        };
        let give_up = async |entry: &InventoryEntry| {
            let Some((path, live)) = self.locate(entry).await? else { return Ok(()) };
            self.amend(&path, live, release).await.map(drop)
        };
        let results = concurrently(entries.iter().map(|entry| give_up(entry)).collect()).await;
        entries.iter().zip(results).try_for_each(|(entry, result)| match result {
            Err(Error { code: Some(code @ (400 | 403 | 405 | 422)), .. }) => {
                tracing::warn!(consumer = %self.consumer, object = %entry, code, "the cluster refuses to let its fields be given up");
                Ok(())
            }
            result => result.map_err(|error| Error { message: format!("cannot give up {entry}: {error}"), ..error }),
        })
    }

    /// Sends the JSON patch, if any, that `patch_for` makes of the object as it is. Returns the object afterwards.
    async fn amend(
        &self,
        path: &str,
        mut live: Value,
        patch_for: impl Fn(&Value) -> Option<Vec<Value>>,
    ) -> Result<Option<Value>, Error> {
        for _ in 0..ATTEMPTS {
            let Some(operations) = patch_for(&live) else { return Ok(Some(live)) };
            let unchanged = set("/metadata/resourceVersion", &live["metadata"]["resourceVersion"]);
            match self
                .cluster
                .patch(path, text(&live, "/metadata/uid"), operations.into_iter().chain([unchanged]))
                .await
            {
                Err(Error { code: Some(404 | 409), .. }) => match self.cluster.get(path).await? {
                    Some(newer) => live = newer,
                    None => return Ok(None),
                },
                patched => return patched.map(Some),
            }
        }
        Err(Error::other("others write it so often that its fields cannot change hands"))
    }
}

fn set_managers(managers: impl serde::Serialize) -> Vec<Value> {
    vec![set("/metadata/managedFields", managers)]
}

/// The results of the requests, in their order.
pub async fn concurrently<T>(requests: Vec<impl Future<Output = T>>) -> Vec<T> {
    stream::iter(requests).buffered(CONCURRENT_REQUESTS).collect().await
}
