//! Reads Kubernetes objects that are held as plain JSON, and writes patches for them.

use kube::core::{ApiResource, DynamicObject};
use serde_json::{Value, json};

use crate::model::Key;

/// With `apiVersion` and `kind`, which the items of a list of built-in objects lack.
pub(super) fn of(object: DynamicObject, resource: &ApiResource) -> Value {
    let Value::Object(mut fields) = object.data else { return json!({"metadata": object.metadata}) };
    fields.insert("apiVersion".into(), resource.api_version.as_str().into());
    fields.insert("kind".into(), resource.kind.as_str().into());
    fields.insert("metadata".into(), json!(object.metadata));
    fields.into()
}

/// The operation of a JSON patch that sets a field.
pub fn set(pointer: &str, value: impl serde::Serialize) -> Value {
    json!({"op": "add", "path": pointer, "value": value})
}

/// The text at a JSON pointer, or an empty one.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// The items of a list, or none if the value is something else.
pub fn list(value: &Value) -> std::slice::Iter<'_, Value> {
    value.as_array().map_or(&[][..], Vec::as_slice).iter()
}

pub fn key_of(object: &Value) -> Key {
    Key::new(text(object, "/metadata/namespace"), text(object, "/metadata/name"))
}

/// Orders two sightings of one object. Kubernetes guarantees that for versions of one resource.
pub fn version_of(object: &Value) -> u128 {
    text(object, "/metadata/resourceVersion").parse().unwrap_or_default()
}
