//! One Consumer's objects in the cluster: where each lives, and applying it.

use std::time::Duration;

use serde_json::{Value, json};

use super::discovery::Discovery;
use crate::{
    kubernetes::cluster::{Cluster, Error, FIELD_MANAGER, set, text},
    model::{InventoryEntry, Key},
};

/// Names the Consumer that applied an object last. Nobody else prunes it.
pub const OWNER: &str = "sheaf.dev/consumer";
pub const FLUX: &str = "kustomize-controller";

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
    let key = format!("kustomize.toolkit.fluxcd.io/{key}");
    ["labels", "annotations"]
        .iter()
        .any(|field| object["metadata"][field][&key].as_str().is_some_and(|found| found.eq_ignore_ascii_case(value)))
}

pub fn is_left_alone(object: &Value) -> bool {
    is_marked(object, "reconcile", "disabled") || is_marked(object, "ssa", "Ignore")
}

/// A manifest, and where it goes.
pub struct Placed {
    pub entry: InventoryEntry,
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

    /// Finds each manifest's route, waiting for the kinds that the `earlier` objects define.
    pub async fn place(&self, manifests: Vec<Value>, earlier: &[Placed]) -> Result<Vec<Placed>, Error> {
        let mut placed = Vec::new();
        for mut manifest in manifests {
            let [api_version, kind, name] =
                ["/apiVersion", "/kind", "/metadata/name"].map(|field| text(&manifest, field).to_owned());
            let refuse = |why: &str| Error { code: None, message: format!("{kind} {name}: {why}") };
            let is_defined = earlier.iter().any(|Placed { manifest, .. }| {
                let is_served = |version: &Value| {
                    version["served"] == true
                        && api_version == format!("{}/{}", text(manifest, "/spec/group"), text(version, "/name"))
                };
                manifest["spec"]["names"]["kind"] == *kind
                    && manifest["spec"]["versions"].as_array().is_some_and(|all| all.iter().any(is_served))
            });
            let (route, is_namespaced) = loop {
                match self.discovery.find(&api_version, &kind).await? {
                    Some(found) => break found,
                    None if is_defined => tokio::time::sleep(Duration::from_millis(100)).await,
                    None => {
                        return Err(refuse(&format!(
                            "the cluster has no such kind in {api_version}; install its CRD first, with dependsOn"
                        )));
                    }
                }
            };
            let namespace = match text(&manifest, "/metadata/namespace") {
                _ if !is_namespaced => String::new(),
                "" => self.consumer.namespace.clone(),
                named => named.to_owned(),
            };
            let metadata = manifest.get_mut("metadata").and_then(Value::as_object_mut).filter(|_| !name.is_empty());
            let metadata = metadata.ok_or_else(|| refuse("metadata.name must be text"))?;
            // What `kubectl get -o yaml` leaves in a manifest would make the apply fail.
            metadata.retain(|field, _| {
                !matches!(
                    field.as_str(),
                    "namespace" | "uid" | "resourceVersion" | "managedFields" | "creationTimestamp"
                )
            });
            metadata.extend(is_namespaced.then(|| ("namespace".into(), namespace.clone().into())));
            let mut annotations = metadata.get("annotations").and_then(Value::as_object).cloned().unwrap_or_default();
            annotations.insert(OWNER.into(), self.consumer.to_string().into());
            metadata.insert("annotations".into(), annotations.into());
            let path = route.object(&Key::new(&namespace, &name));
            placed.push(Placed { entry: InventoryEntry { api_version, kind, namespace, name }, path, manifest });
        }
        Ok(placed)
    }

    /// Returns what changed, if anything, and the object; or nothing if it is to be left alone.
    pub async fn apply(&self, placed: &Placed) -> Result<Option<(Option<&'static str>, Value)>, Error> {
        let Placed { path, manifest, entry } = placed;
        if is_left_alone(manifest) {
            return Ok(None);
        }
        let before = match self.cluster.get(path).await? {
            Some(live) if is_left_alone(&live) => return Ok(None),
            Some(live) if is_marked(manifest, "ssa", "IfNotPresent") => return Ok(Some((None, live))),
            live => live,
        };
        if let Some(live) = &before
            && let Some(managers) = take_over(live, &entry.api_version, !is_marked(manifest, "ssa", "Merge"))
        {
            let unchanged = set("/metadata/resourceVersion", &live["metadata"]["resourceVersion"]);
            match self
                .cluster
                .patch(path, text(live, "/metadata/uid"), [unchanged, set("/metadata/managedFields", managers)])
                .await
            {
                // It is being written to. The next run takes over instead.
                Err(Error { code: Some(409), .. }) | Ok(_) => {}
                Err(error) => return Err(error),
            }
        }
        let after = self.cluster.apply(path, manifest).await.inspect_err(|error| {
            if error.code == Some(404) {
                self.discovery.forget(&entry.api_version);
            }
        })?;
        let change = match before {
            None => Some("created"),
            Some(before) => {
                (before["metadata"]["resourceVersion"] != after["metadata"]["resourceVersion"]).then_some("configured")
            }
        };
        Ok(Some((change, after)))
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
    #[allow(dead_code)]
    pub async fn give_up(&self, entries: &[InventoryEntry]) -> Result<(), Error> {
        for entry in entries {
            let Some((path, live)) = self.locate(entry).await? else { continue };
            if live["metadata"]["annotations"][OWNER] == self.consumer.to_string() {
                let unmark = json!({"op": "remove", "path": "/metadata/annotations/sheaf.dev~1consumer"});
                self.cluster.patch(&path, text(&live, "/metadata/uid"), [unmark]).await?;
            }
        }
        Ok(())
    }
}

/// The object's managers, with the fields of kubectl and of Flux's kustomize-controller made ours.
///
/// An apply removes only fields that nobody else owns. Without this, a field that someone added by
/// hand, or that Flux applied before a migration, would stay for ever.
fn take_over(live: &Value, api_version: &str, from_kubectl: bool) -> Option<Vec<Value>> {
    fn merge(into: &mut Value, fields: &Value) {
        for (name, below) in fields.as_object().into_iter().flatten() {
            if let Some(own) = into.as_object_mut() {
                merge(own.entry(name).or_insert(json!({})), below);
            }
        }
    }
    let is_on_object = |entry: &Value| entry["subresource"].is_null() && entry["apiVersion"] == api_version;
    let is_taken = |entry: &Value| {
        let manager = text(entry, "/manager");
        // Undoing `kubectl rollout restart` would restart the pods again.
        is_on_object(entry)
            && (manager == FLUX || (from_kubectl && manager.starts_with("kubectl") && manager != "kubectl-rollout"))
    };
    let is_own = |entry: &Value| {
        entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply" && entry["subresource"].is_null()
    };
    let managers = live["metadata"]["managedFields"].as_array().filter(|managers| managers.iter().any(is_taken))?;
    let (absorbed, mut kept): (Vec<Value>, Vec<Value>) =
        managers.iter().cloned().partition(|entry| is_taken(entry) || is_own(entry));
    let mut fields = json!({});
    absorbed.iter().for_each(|entry| merge(&mut fields, &entry["fieldsV1"]));
    kept.push(json!({"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": api_version, "fieldsType": "FieldsV1", "fieldsV1": fields}));
    Some(kept)
}
