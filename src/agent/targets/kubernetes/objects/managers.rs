//! Who owns which fields: pure edits of an object's `managedFields`.
//!
//! An apply removes the fields that its manager had and the manifest lacks, unless another has them too.

use serde_json::{Value, json};

use super::{FLUX, is_marked};
use crate::cluster::{
    FIELD_MANAGER,
    json::{list, text},
};

/// At the first apply to an object without managers, the server gives this one every field that is there.
const UNKNOWN: &str = "before-first-apply";
/// Lists the fields that were given up to nobody, under a key that no object has. So it stands in no
/// applier's way, and a later Consumer can still take them back.
const ORPHANED: &str = "orphaned";
const ORPHANED_KEY: &str = "f:orphaned";
/// Annotations in which Kubernetes keeps its own state.
const BOOKKEEPING: [&str; 4] =
    ["pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/", "deployment.kubernetes.io/"];

fn managers(live: &Value) -> std::slice::Iter<'_, Value> {
    list(&live["metadata"]["managedFields"])
}

fn is_of(entry: &Value, manager: &str) -> bool {
    entry["manager"] == manager && entry["subresource"].is_null()
}

fn is_applied_by(entry: &Value, manager: &str) -> bool {
    is_of(entry, manager) && entry["operation"] == "Apply"
}

fn is_core(live: &Value, kind: &str) -> bool {
    live["apiVersion"] == "v1" && live["kind"] == kind
}

/// The fields that Sheaf applied.
pub fn own_fields(live: &Value) -> &Value {
    managers(live).find(|entry| is_applied_by(entry, FIELD_MANAGER)).map_or(&Value::Null, |entry| &entry["fieldsV1"])
}

/// Whether other appliers' fields are to stay.
pub fn is_shared(live: &Value, manifest: &Value) -> bool {
    is_marked(manifest, "ssa", "Merge") || is_marked(live, "ssa", "Merge")
}

fn merge(into: &mut Value, fields: &Value) {
    for (name, below) in fields.as_object().into_iter().flatten() {
        if let Some(own) = into.as_object_mut() {
            merge(own.entry(name).or_insert(json!({})), below);
        }
    }
}

/// The fields that an entry stands for, named as they are stored.
fn stored_fields(live: &Value, entry: &Value) -> Value {
    let listed = if is_of(entry, ORPHANED) { &entry["fieldsV1"][ORPHANED_KEY] } else { &entry["fieldsV1"] };
    let mut fields = listed.as_object().cloned().unwrap_or_default();
    let strings = if is_core(live, "Secret") { fields.remove("f:stringData") } else { None };
    let mut fields = fields.into();
    if let Some(strings) = strings {
        merge(&mut fields, &json!({"f:data": strings}));
    }
    fields
}

/// The managers, with those that `is_given` selects replaced by `heir`, who has what `edit` makes of their fields.
fn hand_over(live: &Value, is_given: impl Fn(&Value) -> bool, heir: &str, edit: impl FnOnce(&mut Value)) -> Vec<Value> {
    let (given, mut kept): (Vec<Value>, Vec<Value>) =
        managers(live).cloned().partition(|entry| is_given(entry) || is_applied_by(entry, heir));
    let mut fields = json!({});
    given.iter().for_each(|entry| merge(&mut fields, &stored_fields(live, entry)));
    edit(&mut fields);
    // The fields have the names that they had in this version.
    let version =
        &given.iter().find(|entry| is_applied_by(entry, heir)).or(given.first()).unwrap_or(live)["apiVersion"];
    kept.push(
        json!({"manager": heir, "operation": "Apply", "apiVersion": version, "fieldsType": "FieldsV1", "fieldsV1": fields}),
    );
    kept
}

/// The managers with the fields of kubectl, of kustomize-controller and of an earlier Consumer made ours, if any are left.
///
/// Without this, a field that someone added by hand, or that Flux applied before a migration, would stay for ever.
pub fn take_over(live: &Value, manifest: &Value) -> Option<Vec<Value>> {
    let is_shared = is_shared(live, manifest);
    let is_taken = |entry: &Value| {
        let manager = text(entry, "/manager");
        // Undoing `kubectl rollout restart` would restart the pods again.
        let is_applier = manager == FLUX || (manager.starts_with("kubectl") && manager != "kubectl-rollout");
        entry["subresource"].is_null() && (manager == ORPHANED || (is_applier && !is_shared))
    };
    let has_string_data = is_core(live, "Secret") && own_fields(live).get("f:stringData").is_some();
    // A key that was dropped from `stringData` is still stored, and has no owner.
    let claim_leftovers = |fields: &mut Value| {
        let owned: Vec<Value> = managers(live).map(|entry| stored_fields(live, entry)).collect();
        for key in live["data"].as_object().into_iter().flatten().map(|(key, _)| format!("f:{key}")) {
            if has_string_data && !is_shared && owned.iter().all(|fields| fields["f:data"].get(&key).is_none()) {
                merge(fields, &json!({"f:data": {key: {}}}));
            }
        }
    };
    (has_string_data || managers(live).any(is_taken)).then(|| hand_over(live, is_taken, FIELD_MANAGER, claim_leftovers))
}

/// What Sheaf's fields would be with those whose writer is unknown: first with all of them, then with only
/// the labels and annotations. Never with what the cluster is known to keep there itself.
pub fn adoptions(live: &Value, manifest: &Value) -> Option<[Value; 2]> {
    let unknown = &managers(live).find(|entry| is_of(entry, UNKNOWN) && !is_shared(live, manifest))?["fieldsV1"];
    let mut annotations = unknown["f:metadata"]["f:annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|key, _| !BOOKKEEPING.iter().any(|prefix| key.trim_start_matches("f:").starts_with(prefix)));
    let mut least = own_fields(live).clone();
    merge(&mut least, &json!({"f:metadata": {"f:annotations": annotations}}));
    if let Some(labels) = unknown["f:metadata"].get("f:labels") {
        merge(&mut least, &json!({"f:metadata": {"f:labels": labels}}));
    }

    let mut content = unknown.as_object().cloned().unwrap_or_default();
    // A volume's spec names the claim that it is bound to, and a token is written by its controller.
    let is_filled_in = is_core(live, "PersistentVolume") || live["type"] == "kubernetes.io/service-account-token";
    content.retain(|field, _| !is_filled_in && field != "f:metadata" && field != "f:status");
    let mut most = least.clone();
    merge(&mut most, &content.into());
    Some([most, least])
}

/// The managers with just these fields as Sheaf's, and none of an unknown writer.
pub fn adopt(live: &Value, fields: &Value) -> Vec<Value> {
    hand_over(live, |entry| is_of(entry, UNKNOWN), FIELD_MANAGER, |own| *own = fields.clone())
}

/// The managers without Sheaf, if it is one.
///
/// Flux inherits the fields where it may come next, so that it removes even one that it never applied.
pub fn give_up(live: &Value, has_flux: bool) -> Option<Vec<Value>> {
    let is_own = |entry: &Value| is_applied_by(entry, FIELD_MANAGER);
    managers(live).find(|entry| is_own(entry))?;
    // On a shared object, Flux would remove them all.
    if !is_marked(live, "ssa", "Merge") && (has_flux || managers(live).any(|entry| is_applied_by(entry, FLUX))) {
        return Some(hand_over(live, is_own, FLUX, |_| {}));
    }
    Some(hand_over(live, is_own, ORPHANED, |fields| *fields = json!({ORPHANED_KEY: fields.take()})))
}

/// The managers with every entry in the version in which the object was read, if any is in another.
pub fn in_one_version(live: &Value) -> Option<Vec<Value>> {
    managers(live).find(|entry| entry["apiVersion"] != live["apiVersion"])?;
    let mut moved: Vec<Value> = Vec::new();
    for entry in managers(live) {
        // Of two entries that differed only in their version, the server would keep one.
        let is_twin =
            |other: &&mut Value| ["manager", "operation", "subresource"].iter().all(|key| other[key] == entry[key]);
        match (moved.iter_mut().find(is_twin), entry.as_object()) {
            (Some(twin), _) => merge(&mut twin["fieldsV1"], &entry["fieldsV1"]),
            (None, Some(entry)) => {
                let mut entry = entry.clone();
                entry.insert("apiVersion".into(), live["apiVersion"].clone());
                moved.push(entry.into());
            }
            (None, None) => {}
        }
    }
    Some(moved)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, operation: &str, version: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": operation, "apiVersion": version, "fieldsType": "FieldsV1", "fieldsV1": fields})
    }

    #[test]
    fn a_secrets_leftover_keys_are_claimed_and_another_writers_are_not() {
        let other = entry("other", "Apply", "v1", json!({"f:stringData": {"f:theirs": {}}}));
        let own = entry("sheaf", "Apply", "v1", json!({"f:stringData": {"f:a": {}}}));
        let live = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"managedFields": [own, other]},
            "data": {"a": "", "dropped": "", "theirs": ""},
        });
        let own = entry("sheaf", "Apply", "v1", json!({"f:data": {"f:a": {}, "f:dropped": {}}}));
        assert_eq!(take_over(&live, &json!({})), Some(vec![other, own]));
    }

    #[test]
    fn a_manager_that_wrote_in_two_versions_keeps_the_fields_of_both() {
        let by_operator = |version, fields| entry("operator", "Update", version, fields);
        let managers = [by_operator("x/v1", json!({"f:a": {}})), by_operator("x/v2", json!({"f:b": {}}))];
        let mut live = json!({"apiVersion": "x/v2", "metadata": {"managedFields": managers}});
        live["metadata"]["managedFields"] = in_one_version(&live).unwrap().into();
        assert_eq!(live["metadata"]["managedFields"], json!([by_operator("x/v2", json!({"f:a": {}, "f:b": {}}))]));
        assert_eq!(in_one_version(&live), None);
    }
}
