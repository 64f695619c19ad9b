//! What would be deleted along with a Namespace or a CRD.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::GroupVersionKind;
use serde_json::Value;

use crate::{
    agent::targets::kubernetes::objects::{OWNER, Objects, concurrently, is_terminating},
    cluster::{
        ApiResource, Error,
        discovery::Undiscovered,
        json::{list, text},
    },
    model::{InventoryEntry, group_of},
};

/// The objects of one kind, of which only `metadata` is known.
type Listed = (ApiResource, Vec<Value>);

/// Why it is not known what a container holds.
#[derive(Debug, thiserror::Error)]
pub enum Unknown {
    #[error("it serves no version")]
    NoVersion,
    #[error(transparent)]
    Kinds(#[from] Undiscovered),
    #[error(transparent)]
    Objects(#[from] Error),
}

impl Unknown {
    /// Whether trying again is no use until someone changes the cluster.
    pub fn is_lasting(&self) -> bool {
        match self {
            Self::NoVersion => true,
            Self::Kinds(Undiscovered { cause, .. }) | Self::Objects(cause) => matches!(cause, Error::Forbidden(_)),
        }
    }
}

/// One object in the container that is not `going` by its UID, and does not belong to one that is.
pub async fn foreign_object(
    objects: &Objects<'_>,
    container: &InventoryEntry,
    live: &Value,
    going: &BTreeSet<&str>,
) -> Result<Option<InventoryEntry>, Unknown> {
    let (mut resources, namespace) = match container.is_namespace() {
        true => (objects.discovery.namespaced_kinds().await?, &*container.name),
        false => (vec![resource_of_definition(live)?], ""),
    };
    resources.retain(|resource| !matches!((&*resource.group, &*resource.kind), ("" | "events.k8s.io", "Event")));
    let read = async |resource: ApiResource| {
        let items = objects.cluster.list_metadata(&resource, namespace).await?;
        Ok::<Listed, Error>((resource, items))
    };
    let listed = concurrently(resources.into_iter().map(read).collect()).await;
    Ok(first_foreign(&listed.into_iter().collect::<Result<Vec<_>, _>>()?, going))
}

/// The stored version can be listed even if the conversion webhook is gone.
fn resource_of_definition(crd: &Value) -> Result<ApiResource, Unknown> {
    let served = list(&crd["spec"]["versions"]).filter(|version| version["served"] == true);
    let version = served.max_by_key(|version| version["storage"] == true);
    let version = text(version.ok_or(Unknown::NoVersion)?, "/name");
    let kind = GroupVersionKind::gvk(text(crd, "/spec/group"), version, text(crd, "/spec/names/kind"));
    Ok(ApiResource::from_gvk_with_plural(&kind, text(crd, "/spec/names/plural")))
}

fn uid(object: &Value) -> &str {
    text(object, "/metadata/uid")
}

fn first_foreign(listed: &[Listed], going: &BTreeSet<&str>) -> Option<InventoryEntry> {
    let all = || listed.iter().flat_map(|(resource, items)| items.iter().map(move |item| (resource, item)));
    let kinds: BTreeSet<_> = listed.iter().map(|(resource, _)| (&*resource.group, &*resource.kind)).collect();
    let present: BTreeSet<&str> = all().map(|(_, item)| uid(item)).collect();
    let core = all().filter(|(resource, _)| resource.api_version == "v1");
    let core: BTreeMap<_, _> =
        core.map(|(resource, item)| ((&*resource.kind, text(item, "/metadata/name")), uid(item))).collect();

    let mut going: BTreeSet<&str> = going.clone();
    loop {
        let goes = |(resource, item): &(&ApiResource, &Value)| {
            let (metadata, name) = (&item["metadata"], text(item, "/metadata/name"));
            let is_gone = |owner: &Value| {
                let is_listed_kind = kinds.contains(&(group_of(text(owner, "/apiVersion")), text(owner, "/kind")));
                going.contains(text(owner, "/uid")) || (is_listed_kind && !present.contains(text(owner, "/uid")))
            };
            let follows = |kind, name| core.get(&(kind, name)).is_some_and(|uid| going.contains(uid));
            let account = text(metadata, "/annotations/kubernetes.io~1service-account.name");
            let is_made_by_kubernetes = match (&*resource.api_version, &*resource.kind) {
                ("v1", "ServiceAccount") => name == "default",
                ("v1", "ConfigMap") => name == "kube-root-ca.crt",
                ("v1", "Endpoints") => follows("Service", name),
                ("v1", "Secret") => follows("ServiceAccount", account),
                _ => false,
            };
            let owners = || list(&metadata["ownerReferences"]);
            let is_dependent = owners().next().is_some() && owners().all(is_gone);
            let is_applied = !metadata["annotations"][OWNER].is_null();
            // With the finalizer `orphan`, what it owns is meant to stay.
            (is_terminating(item) && !list(&metadata["finalizers"]).any(|name| name == "orphan"))
                || (!is_applied && (is_made_by_kubernetes || is_dependent))
        };
        let more: Vec<_> = all().filter(|(_, item)| !going.contains(uid(item))).filter(goes).collect();
        if more.is_empty() {
            break;
        }
        going.extend(more.into_iter().map(|(_, item)| uid(item)));
    }
    let (resource, item) = all().find(|(_, item)| !going.contains(uid(item)))?;
    let [namespace, name] = ["/metadata/namespace", "/metadata/name"].map(|field| text(item, field).to_owned());
    Some(InventoryEntry { api_version: resource.api_version.clone(), kind: resource.kind.clone(), namespace, name })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// An object whose name is its UID, with owners as `(apiVersion, kind, name)`.
    fn item(name: &str, owners: &[(&str, &str, &str)]) -> Value {
        let owners = owners.iter().map(|(version, kind, uid)| json!({"apiVersion": version, "kind": kind, "uid": uid}));
        json!({"metadata": {"name": name, "uid": name, "ownerReferences": owners.collect::<Vec<_>>()}})
    }

    fn foreign_among(extra: (&str, &str, Value)) -> Option<String> {
        let kind = |version: &str, kind, items| {
            let version: kube::core::GroupVersion = version.parse().unwrap();
            (ApiResource::from_gvk(&version.with_kind(kind)), items)
        };
        let listed = [
            kind("v1", "Pod", vec![item("pod", &[("apps/v1", "ReplicaSet", "set")])]),
            kind("apps/v1", "ReplicaSet", vec![item("set", &[("apps/v1", "Deployment", "web")])]),
            kind("apps/v1", "Deployment", vec![item("web", &[])]),
            kind("v1", "Service", vec![json!({"metadata": {"name": "front", "uid": "service"}})]),
            kind("v1", "ServiceAccount", vec![item("default", &[])]),
            kind("v1", "ConfigMap", vec![item("kube-root-ca.crt", &[])]),
            kind(extra.0, extra.1, vec![extra.2]),
        ];
        first_foreign(&listed, &["web", "service"].into()).map(|entry| entry.name)
    }

    #[test]
    fn what_goes_with_the_own_objects_is_not_foreign_and_all_else_is() {
        let mut applied = item("applied", &[("v1", "Pod", "pod")]);
        applied["metadata"]["annotations"] = json!({OWNER: "default/other"});
        let mut terminating = item("terminating", &[]);
        terminating["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        for (version, kind, object, is_foreign) in [
            ("v1", "Endpoints", item("front", &[]), false),
            ("v1", "Endpoints", item("external", &[]), true),
            ("v1", "PersistentVolumeClaim", item("data-web-0", &[]), true),
            ("v1", "PersistentVolumeClaim", item("scratch", &[("v1", "Pod", "pod")]), false),
            ("v1", "Secret", item("garbage", &[("v1", "Pod", "deleted")]), false),
            ("v1", "Secret", item("synced", &[("example.com/v1", "ClusterPolicy", "policy")]), true),
            ("v1", "Secret", item("shared", &[("v1", "Pod", "pod"), ("example.com/v1", "ClusterPolicy", "p")]), true),
            ("v1", "Secret", item("circular", &[("v1", "Secret", "circular")]), true),
            ("example.com/v1", "ServiceAccount", json!({"metadata": {"name": "default", "uid": "u"}}), true),
            ("v1", "Secret", applied, true),
            ("v1", "Secret", terminating, false),
        ] {
            let name = text(&object, "/metadata/name").to_owned();
            assert_eq!(foreign_among((version, kind, object)), is_foreign.then_some(name));
        }
    }
}
