//! Writes a kustomization again as JSON, so that kustomize reads what was checked, and `newTag: 1.10` as text.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::text;
use crate::{
    content::kustomization::folded,
    render::Overlay,
    support::yaml::{self, Dialect, Error, Node, Position},
};

/// All other fields of a kustomization hold text. Like kustomize, these ignore case.
const NUMBERS_AND_FLAGS: [&str; 9] = [
    "allowkindchange",
    "allownamechange",
    "count",
    "create",
    "disablenamesuffixhash",
    "immutable",
    "includeselectors",
    "includetemplates",
    "index",
];
/// The user chooses the keys of these, which may be among the above.
const MAPS_OF_TEXT: [&str; 5] = ["annotations", "commonannotations", "commonlabels", "labels", "pairs"];

pub fn read(bytes: &[u8]) -> Result<Node, Error> {
    let mut documents = yaml::parse_as(Dialect::Kustomize, bytes)?;
    text::refuse_second(&documents)?;
    let Some(document) = documents.pop().filter(|document| !document.fields().is_empty()) else {
        let message = "the kustomization has no fields; list its resources, or write `resources: []` for none";
        return Err(Error::new(Position { line: 1, column: 1 }, "", message));
    };
    text::refuse_tags(&document)?;
    // kustomize takes the last, and the objects that the first list gave would be pruned.
    let mut names = BTreeSet::new();
    for field in document.fields() {
        let is_repeated = !names.insert(folded(&field.key.text)) || field.is_repeated;
        if is_repeated && field.value.text().is_none() {
            return Err(field.given_twice());
        }
    }
    Ok(document)
}

pub fn write(document: &Node, overlay: &Overlay) -> String {
    let fields = document.fields().iter().map(|field| (folded(&field.key.text), typed(&field.key.text, &field.value)));
    let mut fields: Map<String, Value> = fields.collect();
    overlay.add_to(&mut fields);
    text::json_for_yaml_parser(&fields.into())
}

fn typed(name: &str, node: &Node) -> Value {
    let name = folded(name);
    match &node.value {
        yaml::Value::List(items) => items.iter().map(|item| typed("", item)).collect(),
        yaml::Value::Map(fields) => {
            let has_own_keys = MAPS_OF_TEXT.contains(&&*name);
            let value = |field: &yaml::Field| typed(if has_own_keys { "" } else { &field.key.text }, &field.value);
            fields.iter().map(|field| (&*field.key.text, value(field))).collect()
        }
        yaml::Value::Scalar(_) if NUMBERS_AND_FLAGS.contains(&&*name) => node.to_json(),
        yaml::Value::Scalar(_) => node.text().into(),
    }
}
