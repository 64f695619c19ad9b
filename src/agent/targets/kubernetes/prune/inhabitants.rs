//! What would be deleted along with a Namespace or a CRD.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{
    agent::targets::kubernetes::objects::{OWNER, Objects, concurrently, is_terminating},
    cluster::client::{Error, Route, list, text},
    model::InventoryEntry,
};

/// The objects of one kind, of which only `metadata` is known.
type Listed = (Route, Vec<Value>);

/// One object in the container that is not `going` by its UID, and does not belong to one that is.
pub async fn stranger(
    objects: &Objects<'_>,
    container: &InventoryEntry,
    live: &Value,
    going: &BTreeSet<&str>,
) -> Result<Option<InventoryEntry>, Error> {
    let (mut routes, namespace) = match container.is_namespace() {
        true => (objects.discovery.namespaced_kinds().await?, &*container.name),
        false => (vec![route_of_definition(live)?], ""),
    };
    routes.retain(|route| !matches!((group(&route.api_version), &*route.kind), ("" | "events.k8s.io", "Event")));
    let read = async |route: Route| {
        let items = objects.cluster.list_metadata(&route.collection(namespace)).await?;
        Ok::<Listed, Error>((route, items))
    };
    let listed = concurrently(routes.into_iter().map(read).collect()).await;
    Ok(first_stranger(&listed.into_iter().collect::<Result<Vec<_>, _>>()?, going))
}

/// The stored version can be listed even if the conversion webhook is gone.
fn route_of_definition(crd: &Value) -> Result<Route, Error> {
    let served = list(&crd["spec"]["versions"]).filter(|version| version["served"] == true);
    let version = served.max_by_key(|version| version["storage"] == true);
    let version = version.ok_or_else(|| Error { code: Some(403), message: "it serves no version".into() })?;
    let api_version = format!("{}/{}", text(crd, "/spec/group"), text(version, "/name"));
    Ok(Route::new(&api_version, text(crd, "/spec/names/kind"), text(crd, "/spec/names/plural")))
}

fn group(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

fn uid(object: &Value) -> &str {
    text(object, "/metadata/uid")
}

fn first_stranger(listed: &[Listed], going: &BTreeSet<&str>) -> Option<InventoryEntry> {
    let all = || listed.iter().flat_map(|(route, items)| items.iter().map(move |item| (route, item)));
    let kinds: BTreeSet<_> = listed.iter().map(|(route, _)| (group(&route.api_version), &*route.kind)).collect();
    let present: BTreeSet<&str> = all().map(|(_, item)| uid(item)).collect();
    let core = all().filter(|(route, _)| route.api_version == "v1");
    let core: BTreeMap<_, _> =
        core.map(|(route, item)| ((&*route.kind, text(item, "/metadata/name")), uid(item))).collect();

    let mut going: BTreeSet<&str> = going.clone();
    loop {
        let goes = |(route, item): &(&Route, &Value)| {
            let (metadata, name) = (&item["metadata"], text(item, "/metadata/name"));
            let is_gone = |owner: &Value| {
                let is_listed_kind = kinds.contains(&(group(text(owner, "/apiVersion")), text(owner, "/kind")));
                going.contains(text(owner, "/uid")) || (is_listed_kind && !present.contains(text(owner, "/uid")))
            };
            let follows = |kind, name| core.get(&(kind, name)).is_some_and(|uid| going.contains(uid));
            let account = text(metadata, "/annotations/kubernetes.io~1service-account.name");
            let is_made_by_kubernetes = match (&*route.api_version, &*route.kind) {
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
    let (route, item) = all().find(|(_, item)| !going.contains(uid(item)))?;
    let [namespace, name] = ["/metadata/namespace", "/metadata/name"].map(|field| text(item, field).to_owned());
    Some(InventoryEntry { api_version: route.api_version.clone(), kind: route.kind.clone(), namespace, name })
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

    fn stranger_among(extra: (&str, &str, Value)) -> Option<String> {
        let kind = |version, kind, items| (Route::new(version, kind, ""), items);
        let listed = [
            kind("v1", "Pod", vec![item("pod", &[("apps/v1", "ReplicaSet", "set")])]),
            kind("apps/v1", "ReplicaSet", vec![item("set", &[("apps/v1", "Deployment", "web")])]),
            kind("apps/v1", "Deployment", vec![item("web", &[])]),
            kind("v1", "Service", vec![json!({"metadata": {"name": "front", "uid": "service"}})]),
            kind("v1", "ServiceAccount", vec![item("default", &[])]),
            kind("v1", "ConfigMap", vec![item("kube-root-ca.crt", &[])]),
            kind(extra.0, extra.1, vec![extra.2]),
        ];
        first_stranger(&listed, &["web", "service"].into()).map(|entry| entry.name)
    }

    #[test]
    fn what_goes_with_the_own_objects_is_no_stranger_and_all_else_is() {
        let mut applied = item("applied", &[("v1", "Pod", "pod")]);
        applied["metadata"]["annotations"] = json!({OWNER: "default/other"});
        let mut terminating = item("terminating", &[]);
        terminating["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
        for (version, kind, object, is_stranger) in [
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
            assert_eq!(stranger_among((version, kind, object)), is_stranger.then_some(name));
        }
    }
}
