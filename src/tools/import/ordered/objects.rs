//! The manifests that only `--ordered` writes.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::Driven;
use crate::{
    model::{Duration, FluxId, Key, Kind},
    support::hash::Digest,
    tools::import::{carried_labels, without_empty_fields},
};

const ACCOUNT: &str = "sheaf-flux";

pub fn object(kind: &str, key: &Key, labels: &Value, spec: Value) -> Value {
    let metadata = json!({"name": key.name, "namespace": key.namespace, "labels": carried_labels(labels)});
    without_empty_fields(json!({"apiVersion": "sheaf.dev/v1", "kind": kind, "metadata": metadata, "spec": spec}))
}

/// A Bundle that takes a source's files as they are.
pub fn wrapper(source: &FluxId, key: &Key, share_with: BTreeSet<String>) -> Value {
    let include = json!({"name": "source", "flux": {"kind": source.kind, "name": source.key.name}});
    object("Bundle", key, &Value::Null, json!({"includes": [include], "shareWith": share_with}))
}

pub(super) fn consumer(it: &Driven<'_>, depends_on: Vec<Value>, share_with: BTreeSet<&str>) -> Value {
    let (key, spec) = (&it.kustomization.key, it.kustomization.spec());
    // Flux retries at its interval unless it is told otherwise.
    let retry = spec["retryInterval"].as_str().or(spec["interval"].as_str());
    let is_usable = |text: &&str| text.contains("${") || text.parse::<Duration>().is_ok_and(|it| !it.get().is_zero());
    let spec = json!({
        "bundleRef": {"name": it.bundle.name, "namespace": Some(&it.bundle.namespace).filter(|it| **it != key.namespace)},
        "dependsOn": depends_on,
        "retryInterval": retry.filter(is_usable),
        "shareWith": share_with,
        "target": {"flux": {"kind": "Kustomization", "name": key.name, "serviceAccountName": ACCOUNT}},
    });
    object("Consumer", &key.sibling(&it.consumer), &it.kustomization.object["metadata"]["labels"], spec)
}

/// For each namespace, an account that may patch these Kustomizations. A later import's Role takes no right from this one.
pub fn rights<'a>(driven: impl Iterator<Item = &'a Key>) -> Vec<Value> {
    const GROUP: &str = "rbac.authorization.k8s.io";
    let mut by_namespace = BTreeMap::<&str, Vec<&str>>::new();
    driven.for_each(|key| by_namespace.entry(&key.namespace).or_default().push(&key.name));
    let of_namespace = |(namespace, names): (&str, Vec<&str>)| {
        let (name, kind) = (format!("{ACCOUNT}-{}", &Digest::of_parts(&names).hex()[..8]), Kind::Kustomization);
        let (api_version, metadata) = (format!("{GROUP}/v1"), json!({"name": name, "namespace": namespace}));
        let rule = json!({"apiGroups": [kind.group()], "resources": [kind.plural()], "resourceNames": names, "verbs": ["patch"]});
        [
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": ACCOUNT, "namespace": namespace}, "automountServiceAccountToken": false}),
            json!({"apiVersion": api_version, "kind": "Role", "metadata": metadata, "rules": [rule]}),
            json!({
                "apiVersion": api_version,
                "kind": "RoleBinding",
                "metadata": metadata,
                "roleRef": {"apiGroup": GROUP, "kind": "Role", "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": namespace}],
            }),
        ]
    };
    by_namespace.into_iter().flat_map(of_namespace).collect()
}
