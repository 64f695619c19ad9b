//! Makes a rendered manifest fit for server-side apply.

use base64::{Engine, engine::general_purpose::STANDARD};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::Value;

use super::OWNER;
use crate::{
    cluster::json::text,
    model::{InventoryEntry, Key},
};

/// What the manifest names, if its kind has namespaces.
pub fn entry(manifest: &Value, consumer: &Key) -> InventoryEntry {
    let [api_version, kind, namespace, name] =
        ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"].map(|field| text(manifest, field).to_owned());
    let namespace = if namespace.is_empty() { consumer.namespace.clone() } else { namespace };
    InventoryEntry { api_version, kind, namespace, name }
}

pub fn prepare(mut manifest: Value, consumer: &Key) -> Result<Value, String> {
    let entry = entry(&manifest, consumer);
    let refuse = |field: &str| format!("{} {}: {field} must be text", entry.kind, entry.name);
    if entry.api_version.is_empty() {
        return Err(refuse("apiVersion"));
    }
    let metadata = manifest.get_mut("metadata").and_then(Value::as_object_mut).filter(|_| !entry.name.is_empty());
    let metadata = metadata.ok_or_else(|| refuse("metadata.name"))?;
    if metadata.get("namespace").is_some_and(|namespace| !namespace.is_string() && !namespace.is_null()) {
        return Err(refuse("metadata.namespace"));
    }
    // What `kubectl get -o yaml` leaves in a manifest would make the apply fail.
    metadata.retain(|field, _| {
        !matches!(field.as_str(), "uid" | "resourceVersion" | "managedFields" | "creationTimestamp")
    });
    let mut annotations = metadata.get("annotations").and_then(Value::as_object).cloned().unwrap_or_default();
    annotations.insert(OWNER.into(), consumer.to_string().into());
    metadata.insert("annotations".into(), annotations.into());

    match (entry.group(), entry.kind.as_str()) {
        ("", "Secret") => encode_string_data(&mut manifest),
        // The cluster fills these in. Each run would empty them for a moment, and take that for a repair.
        ("rbac.authorization.k8s.io", "ClusterRole") if manifest["aggregationRule"].is_object() => {
            manifest.as_object_mut().map(|role| role.remove("rules"));
        }
        ("apiextensions.k8s.io", _) => drop_placeholder(manifest.pointer_mut("/spec/conversion/webhook/clientConfig")),
        ("apiregistration.k8s.io", _) => drop_placeholder(manifest.get_mut("spec")),
        ("admissionregistration.k8s.io", _) => {
            let webhooks = manifest.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
            webhooks.for_each(|webhook| drop_placeholder(webhook.get_mut("clientConfig")));
        }
        _ => {}
    }
    Ok(manifest)
}

/// The server stores `stringData` under `data` but records no owner there, so it would never remove a key.
fn encode_string_data(secret: &mut Value) {
    let Some(strings) = secret["stringData"].as_object() else { return };
    let is_well_formed = strings.values().all(|value| value.is_string() || value.is_null())
        && (secret["data"].is_object() || secret["data"].is_null());
    // Otherwise the server says what is wrong.
    if is_well_formed {
        for (key, value) in strings.clone() {
            secret["data"][key] = STANDARD.encode(value.as_str().unwrap_or_default()).into();
        }
        secret.as_object_mut().map(|secret| secret.remove("stringData"));
    }
}

/// A `caBundle` without a certificate, such as `Cg==`, stands in for one that something else injects.
fn drop_placeholder(client: Option<&mut Value>) {
    let Some(client) = client.and_then(Value::as_object_mut) else { return };
    let Some(bundle) = client.get("caBundle").and_then(Value::as_str) else { return };
    // The server ignores line breaks in base64.
    let pem = STANDARD.decode(bundle.replace(['\r', '\n'], "")).unwrap_or_default();
    if !CertificateDer::pem_slice_iter(&pem).any(|certificate| certificate.is_ok()) {
        client.remove("caBundle");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn prepared(api_version: &str, kind: &str, mut fields: Value) -> Value {
        (fields["apiVersion"], fields["kind"]) = (api_version.into(), kind.into());
        fields["metadata"] = json!({"name": "n"});
        prepare(fields, &Key::new("default", "c")).unwrap()
    }

    #[test]
    fn string_data_overrides_data_and_what_is_not_text_is_left_for_the_server_to_refuse() {
        let fields = json!({"data": {"a": "b2xk", "b": "Yg=="}, "stringData": {"a": "é\n", "c": null}});
        let secret = prepared("v1", "Secret", fields.clone());
        assert_eq!(secret["data"], json!({"a": "w6kK", "b": "Yg==", "c": ""}));
        assert_eq!(secret.get("stringData"), None);
        assert_eq!(prepared("example.com/v1", "Secret", fields.clone())["stringData"], fields["stringData"]);
        for bad in [json!({"stringData": {"a": 1}}), json!({"stringData": {"a": "a"}, "data": [1]})] {
            assert_eq!(prepared("v1", "Secret", bad.clone())["stringData"], bad["stringData"]);
        }
    }

    #[test]
    fn only_a_bundle_with_a_certificate_is_applied() {
        let real = STANDARD.encode("-----BEGIN CERTIFICATE-----\nMAA=\n-----END CERTIFICATE-----\n");
        let wrapped = format!("{}\n{}\n", &real[..20], &real[20..]);
        for (bundle, is_kept) in [("Cg==", false), ("", false), ("\\n", false), (&real, true), (&wrapped, true)] {
            let fields = json!({"webhooks": [{"clientConfig": {"caBundle": bundle}}]});
            let applied = prepared("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", fields);
            assert_eq!(applied["webhooks"][0]["clientConfig"]["caBundle"] == bundle, is_kept, "{bundle}");
        }
    }
}
