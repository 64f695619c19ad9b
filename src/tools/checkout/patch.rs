//! kustomize's patches, for objects without a schema: there a strategic merge replaces each list whole.

use regex::Regex;
use serde_json::Value;

use super::{Object, Tree, object::weight};
use crate::{
    cluster::json::{key_of, list, text},
    model::{Key, group_of},
};

pub struct Patch {
    /// The error says why they cannot be read.
    pub documents: Result<Vec<Value>, String>,
    /// Null if each document names its own.
    pub target: Value,
    pub place: String,
}

impl Patch {
    pub fn apply(&self, tree: &Tree, objects: &mut Vec<Object>) {
        let selector = (!self.target.is_null()).then(|| Selector::new(&self.target));
        objects.retain_mut(|object| {
            if selector.as_ref().is_some_and(|selector| !selector.selects(object)) {
                return true;
            }
            let documents = match &self.documents {
                Ok(documents) => documents,
                Err(why) => {
                    object.doubt.get_or_insert(format!("{}: a patch cannot be read: {why}", self.place));
                    return true;
                }
            };
            for document in documents {
                if selector.is_none() && !names(document, object) {
                    continue;
                }
                if document["$patch"] == "delete" {
                    return false;
                }
                if tree.spend(weight(document)) {
                    self.change(tree, object, document);
                }
            }
            true
        });
    }

    fn change(&self, tree: &Tree, object: &mut Object, document: &Value) {
        let (key, edges) = (object.key(), object.spec()["dependsOn"].clone());
        if document.is_array() {
            if run_operations(tree, &mut object.value, document).is_none() {
                object.doubt.get_or_insert(format!("{}: a patch does not fit {} {key}", self.place, object.kind()));
            }
        } else if let Value::Object(mut fields) = document.clone() {
            fields.retain(|field, _| !["apiVersion", "kind", "$patch"].contains(&field.as_str()));
            if let Some(metadata) = fields.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.retain(|field, _| !["name", "namespace"].contains(&field.as_str()));
            }
            merge(&mut object.value, &fields.into());
        }
        if object.key() != key {
            object.former_keys.push(key);
        }
        if object.spec()["dependsOn"] != edges {
            let place_of = |edge: &Value| {
                let before = list(&edges).position(|old| old == edge).and_then(|at| object.edge_places.get(at));
                before.unwrap_or(&self.place).clone()
            };
            object.edge_places = list(&object.spec()["dependsOn"]).map(place_of).collect();
        }
    }
}

fn run_operations(tree: &Tree, value: &mut Value, operations: &Value) -> Option<()> {
    for operation in list(operations) {
        let mut operation = operation.clone();
        // kustomize's library lets `replace` set a field that is not there.
        if operation["op"] == "replace" && value.pointer(text(&operation, "/path")).is_none() {
            operation["op"] = "add".into();
        }
        if operation["op"] == "copy" && !tree.spend(value.pointer(text(&operation, "/from")).map_or(0, weight)) {
            return None;
        }
        json_patch::patch(value, &[serde_json::from_value(operation).ok()?]).ok()?;
    }
    Some(())
}

fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(fields) = patch else {
        *target = match patch {
            Value::Array(items) => items.iter().filter(|item| item.get("$patch").is_none()).cloned().collect(),
            scalar => scalar.clone(),
        };
        return;
    };
    let mut merged = match target.take() {
        Value::Object(old) if patch["$patch"] != "replace" => old,
        _ => serde_json::Map::new(),
    };
    for (field, value) in fields.iter().filter(|(field, _)| *field != "$patch") {
        if value.is_null() || value["$patch"] == "delete" {
            merged.remove(field);
        } else {
            merge(merged.entry(field).or_insert(Value::Null), value);
        }
    }
    *target = merged.into();
}

/// kustomize takes an object without a namespace to be in `default`.
fn effective(key: Key) -> Key {
    if key.namespace.is_empty() { Key::new("default", key.name) } else { key }
}

fn keys(object: &Object) -> impl Iterator<Item = Key> {
    object.former_keys.iter().cloned().chain([object.key()]).map(effective)
}

fn names(document: &Value, object: &Object) -> bool {
    ["/apiVersion", "/kind"].iter().all(|field| text(document, field) == text(&object.value, field))
        && keys(object).any(|key| key == effective(key_of(document)))
}

/// A patch's `target`.
pub struct Selector<'a> {
    target: &'a Value,
    /// For the group, the version, the kind, the namespace and the name.
    patterns: [Pattern<'a>; 5],
}

enum Pattern<'a> {
    Any,
    Exactly(&'a str),
    Expression(Regex),
}

impl<'a> Pattern<'a> {
    fn new(text: &'a str) -> Self {
        match text {
            "" => Self::Any,
            _ if text.chars().all(|c| c.is_alphanumeric() || "-.".contains(c)) => Self::Exactly(text),
            _ => Regex::new(&format!("^(?:{text})$")).map_or(Self::Exactly(text), Self::Expression),
        }
    }

    fn matches(&self, text: &str) -> bool {
        match self {
            Self::Any => true,
            Self::Exactly(wanted) => *wanted == text,
            Self::Expression(expression) => expression.is_match(text),
        }
    }
}

impl<'a> Selector<'a> {
    pub fn new(target: &'a Value) -> Self {
        let fields = ["/group", "/version", "/kind", "/namespace", "/name"];
        Self { target, patterns: fields.map(|field| Pattern::new(text(target, field))) }
    }

    pub fn selects(&self, object: &Object) -> bool {
        let ([group, version, kind, namespace, name], metadata) = (&self.patterns, &object.value["metadata"]);
        let api_version = text(&object.value, "/apiVersion");
        kind.matches(object.kind())
            && group.matches(group_of(api_version))
            && version.matches(api_version.rsplit('/').next().unwrap_or_default())
            && keys(object).any(|key| namespace.matches(&key.namespace))
            && keys(object).any(|key| name.matches(&key.name))
            && has_labels(text(self.target, "/labelSelector"), &metadata["labels"])
            && has_labels(text(self.target, "/annotationSelector"), &metadata["annotations"])
    }
}

/// Whether they meet a selector such as `a=b,c notin (d,e),!f`.
pub(super) fn has_labels(selector: &str, labels: &Value) -> bool {
    let mut is_in_set = false;
    let terms = selector.split(|c| {
        is_in_set = c == '(' || (is_in_set && c != ')');
        c == ',' && !is_in_set
    });
    let is_among = |key: &str, values: &str| {
        values.split(',').any(|value| labels[key.trim()].as_str() == Some(value.trim_matches(['=', ' ', ')'])))
    };
    terms.map(str::trim).filter(|term| !term.is_empty()).all(|term| match term.split_once('(') {
        Some((head, values)) => match head.trim().rsplit_once(' ') {
            Some((key, operator)) => is_among(key, values) == (operator == "in"),
            None => false,
        },
        None if let Some((key, value)) = term.split_once("!=") => !is_among(key, value),
        None if let Some((key, value)) = term.split_once('=') => is_among(key, value),
        None if let Some(key) = term.strip_prefix('!') => labels[key.trim()].is_null(),
        None => !labels[term].is_null(),
    })
}
