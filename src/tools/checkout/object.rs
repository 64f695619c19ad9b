//! One manifest on its way through kustomize.

use serde_json::{Value, json};

use super::{Gap, Tree};
use crate::{
    cluster::json::{key_of, list, text},
    model::{FluxTargetKind, Id, Key, Kind, group_of},
    support::yaml::{Node, Position},
};

/// A longer value of a ConfigMap is no part of a name.
const MAX_VARIABLE: usize = 1024;

/// One of Flux's objects, one of Sheaf's, or a ConfigMap.
#[derive(Clone)]
pub struct Object {
    pub value: Value,
    /// Its path in the tree.
    pub file: String,
    /// As `file:line`.
    pub place: String,
    /// Where each entry of its `dependsOn` was written.
    pub edge_places: Vec<String>,
    /// What may have changed it in a way that was not followed.
    pub doubt: Option<String>,
    /// Nothing has given it a namespace, so it has the default.
    pub is_unplaced: bool,
    /// The Kustomization that applies it. `None` for what Flux is given first.
    pub parent: Option<Key>,
    pub(super) node: Node,
    /// A patch may still select it by these.
    pub(super) former_keys: Vec<Key>,
}

impl Object {
    /// `None` for any other object.
    pub(super) fn read(tree: &Tree, file: &str, node: &Node) -> Option<Self> {
        let (api_version, kind) = (node.get("apiVersion")?.text()?, node.get("kind")?.text()?);
        let (group, name) = (group_of(api_version), node.get("metadata")?.get("name")?.text()?);
        let is_config_map = group.is_empty() && kind == "ConfigMap";
        if !(is_config_map || group.ends_with(".fluxcd.io") || ["fluxcd.controlplane.io", "sheaf.dev"].contains(&group))
        {
            return None;
        }
        let mut value = node.without("status").to_json();
        value["metadata"]["name"] = name.into();
        value["metadata"]["namespace"] = node.get("metadata")?.get("namespace").and_then(Node::text).into();
        if let Some(data) = value.get_mut("data").and_then(Value::as_object_mut) {
            data.retain(|_, value| value.as_str().is_some_and(|text| text.len() <= MAX_VARIABLE));
        }
        let edges = node.get("spec").and_then(|spec| spec.get("dependsOn")).map(Node::items).unwrap_or_default();
        Some(Self {
            value,
            file: file.to_owned(),
            place: tree.place(file, node.at.line),
            edge_places: edges.iter().map(|edge| tree.place(file, edge.at.line)).collect(),
            doubt: None,
            is_unplaced: false,
            parent: None,
            node: node.clone(),
            former_keys: Vec::new(),
        })
    }

    /// What is wrong with a document that was meant to be a Kustomization or a HelmRelease.
    pub(super) fn defect(node: &Node) -> Option<String> {
        let field = |node: &Node, name| node.get(name).and_then(Node::text).unwrap_or_default().to_owned();
        let kind = FluxTargetKind::ALL
            .into_iter()
            .find(|it| Kind::from(*it).group() == group_of(&field(node, "apiVersion")))?;
        if field(node, "kind") != kind.to_string() {
            return Some(format!("its kind must be {kind}"));
        }
        node.get("metadata").is_none_or(|it| field(it, "name").is_empty()).then(|| "it has no metadata.name".to_owned())
    }

    /// As its file has it, with any status.
    pub fn as_written(&self) -> Value {
        self.node.to_json()
    }

    /// Where it starts in its file.
    pub fn position(&self) -> Position {
        self.node.at
    }

    pub fn kind(&self) -> &str {
        text(&self.value, "/kind")
    }

    pub fn key(&self) -> Key {
        key_of(&self.value)
    }

    pub fn spec(&self) -> &Value {
        &self.value["spec"]
    }

    /// `None` unless it is a Kustomization or a HelmRelease.
    pub fn applier(&self) -> Option<Id> {
        applier(&self.value)
    }

    /// Merges into its metadata, and remembers the name that it had.
    pub(super) fn set_metadata(&mut self, fields: Value) {
        let before = self.key();
        json_patch::merge(&mut self.value, &json!({"metadata": fields}));
        if self.key() != before {
            self.former_keys.push(before);
        }
    }

    /// The objects that a ResourceSet makes from its templates.
    pub(super) fn templates(&self) -> Vec<Gap> {
        if self.kind() != "ResourceSet" {
            return Vec::new();
        }
        let why = format!("{}: the templates of ResourceSet {} are not rendered", self.place, self.key());
        let ids: Vec<Id> = list(&self.spec()["resources"]).filter_map(applier).collect();
        let in_text = Gap::in_template(why.clone(), text(self.spec(), "/resourcesTemplate"));
        in_text.into_iter().chain((!ids.is_empty()).then(|| Gap::named(why, ids))).collect()
    }
}

/// The work of making a value, in the units of `Tree::spend`.
pub(super) fn weight(value: &Value) -> usize {
    fn size(value: &Value) -> usize {
        size_of::<Value>()
            + match value {
                Value::String(text) => text.len(),
                Value::Array(items) => items.iter().map(size).sum(),
                Value::Object(fields) => fields.iter().map(|(name, field)| name.len() + size(field)).sum(),
                _ => 0,
            }
    }
    size(value).div_ceil(64)
}

fn applier(value: &Value) -> Option<Id> {
    let kind = FluxTargetKind::named(group_of(text(value, "/apiVersion")), text(value, "/kind"))?;
    Some(Id::new(kind.into(), key_of(value)))
}
