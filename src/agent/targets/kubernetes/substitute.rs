//! `${VAR}` substitution in rendered objects.
//!
//! Flux substitutes in an object's YAML and parses that again, which changes values such as `abc #def` and `010`.
//! Here each string is expanded by itself, and stays text unless it plainly spells something else.

mod expand;
mod field;
mod schemas;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Map, Value};

use super::{Run, objects::is_marked};
use crate::{
    cluster::{discovery::Discovery, json::text},
    support::{
        work,
        yaml::{self, Dialect, Node},
    },
};
use expand::{Expansion, Failure};
use field::Field;
use schemas::Schemas;

/// What all substitutions of one run may copy and compare together, in bytes.
const MAX_WORK: usize = 256 << 20;

/// The objects with the run's values in them, and what was made of its Secrets masked.
///
/// Asks the cluster for a kind's schema only if a value in such an object could be something other than text.
pub async fn all(run: &Run, objects: Arc<[Value]>, discovery: &Discovery) -> Result<Vec<Value>, String> {
    let (substituted, mut schemas) = once(run, objects.clone(), Schemas::default()).await?;
    if !schemas.lacks_any() {
        return Ok(substituted);
    }
    let loaded = schemas.load_missing(&substituted, discovery).await;
    loaded.map_err(|error| format!("cannot read the schemas that say which fields are text: {error}"))?;
    Ok(once(run, objects, schemas).await?.0)
}

async fn once(run: &Run, objects: Arc<[Value]>, schemas: Schemas) -> Result<(Vec<Value>, Schemas), String> {
    let lease = run.lease.clone();
    let (substituted, secrets, schemas) = work::blocking(move || {
        let mut values = Values { schemas, ..Values::new(&lease.claim.values, &lease.claim.secret_keys) };
        let substituted = objects.iter().map(|object| values.substitute(object)).collect::<Result<Vec<_>, _>>();
        (substituted, values.derived_secrets, values.schemas)
    })
    .await;
    run.hide(secrets.iter());
    Ok((substituted?, schemas))
}

pub struct Values<'a> {
    all: &'a BTreeMap<String, String>,
    secret_keys: &'a [String],
    /// What substitution has made of Secrets' values, which an error from the cluster could quote.
    pub derived_secrets: Vec<String>,
    schemas: Schemas,
    work: usize,
}

impl<'a> Values<'a> {
    pub fn new(all: &'a BTreeMap<String, String>, secret_keys: &'a [String]) -> Self {
        Self { all, secret_keys, derived_secrets: Vec::new(), schemas: Schemas::default(), work: 0 }
    }

    /// As in Flux, nothing is substituted if there are no values, and a variable without one is an error.
    pub fn substitute(&mut self, object: &Value) -> Result<Value, String> {
        if self.all.is_empty() || is_marked(object, "substitute", "disabled") {
            return Ok(object.clone());
        }
        let substituted = self.check_identity(object).and_then(|()| self.value(object, &Field::root()));
        substituted.map_err(|why| format!("{} {}: {why}", text(object, "/kind"), text(object, "/metadata/name")))
    }

    /// An object's identity goes into the inventory, which is stored and which any reader sees.
    fn check_identity(&mut self, object: &Value) -> Result<(), String> {
        let before = self.derived_secrets.len();
        for field in ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"] {
            self.expand(text(object, field)).map_err(|failure| failure.explain(true))?;
        }
        let refusal =
            "a Secret's value cannot be part of a name, since the status would show it; take it from a ConfigMap";
        if self.derived_secrets.len() == before { Ok(()) } else { Err(refusal.into()) }
    }

    fn value(&mut self, original: &Value, field: &Field<'_>) -> Result<Value, String> {
        match original {
            Value::Array(items) => {
                items.iter().enumerate().map(|(index, item)| self.value(item, &field.item(index))).collect()
            }
            Value::Object(fields) => {
                let map = field.holding(original);
                let mut substituted = Map::new();
                for (key, value) in fields {
                    let field = map.key(key);
                    let key = self.expand(key).map_err(|failure| format!("{field}: {}", failure.explain(true)))?;
                    if substituted.insert(key, self.value(value, &field)?).is_some() {
                        return Err(format!("{field}: is the same as another key after substitution; rename one"));
                    }
                }
                Ok(substituted.into())
            }
            Value::String(text) if text.contains('$') => self.string(text, field).map_err(|failure| {
                // What looks like a variable may be part of a password.
                let is_one_variable = text.starts_with("${") && text.find('}') == Some(text.len() - 1);
                format!("{field}: {}", failure.explain(is_one_variable || !field.is_secret()))
            }),
            other => Ok(other.clone()),
        }
    }

    fn string(&mut self, template: &str, field: &Field<'_>) -> Result<Value, Failure> {
        if let Some(inner) = self.between_quotes(template) {
            return self.expand(inner).map(Value::String);
        }
        let before = self.derived_secrets.len();
        let expanded = self.expand(template)?;
        let retyped = match plain_scalar(&expanded) {
            Some(scalar) => Some(scalar).filter(|scalar| field.takes(scalar, &mut self.schemas)),
            // Brackets that the manifest itself wrote are text, such as JSON in a string.
            None if template.starts_with("${") => {
                match flow_collection(&expanded, |empty| field.takes(empty, &mut self.schemas)) {
                    Some(node) => Some(self.typed(&node, field)?),
                    None => None,
                }
            }
            None => None,
        };
        let Some(retyped) = retyped else { return Ok(Value::String(expanded)) };
        if self.derived_secrets.len() > before {
            leaves(&retyped, &mut self.derived_secrets);
        }
        Ok(retyped)
    }

    /// Flux's way to keep a number as text is `${quote}${n}${quote}`, where the value of `quote` is a quotation mark.
    fn between_quotes<'t>(&self, template: &'t str) -> Option<&'t str> {
        let (variable, rest) = template.split_at(template.find('}')? + 1);
        let value = self.all.get(variable.strip_prefix("${")?.strip_suffix('}')?)?;
        rest.strip_suffix(variable).filter(|_| matches!(&**value, "\"" | "'"))
    }

    /// A flow list or map, in which a scalar is retyped only if it would be written back the same.
    fn typed(&mut self, node: &Node, field: &Field<'_>) -> Result<Value, Failure> {
        // Aliases can make it far larger than its text.
        self.spend(128 + node.text().map_or(0, str::len))?;
        match &node.value {
            yaml::Value::List(items) => {
                items.iter().enumerate().map(|(index, item)| self.typed(item, &field.item(index))).collect()
            }
            yaml::Value::Map(fields) => (fields.iter())
                .map(|yaml::Field { key, value, .. }| {
                    self.spend(key.text.len())?;
                    Ok((&*key.text, self.typed(value, &field.key(&key.text))?))
                })
                .collect(),
            yaml::Value::Scalar(scalar) => {
                let value = node.to_json();
                let written = value.to_string();
                let is_exact = written == *scalar.text || (value.is_null() && scalar.text.is_empty());
                Ok(if is_exact && field.takes(&value, &mut self.schemas) { value } else { (*scalar.text).into() })
            }
        }
    }

    fn expand(&mut self, text: &str) -> Result<String, Failure> {
        Expansion::of(text, self)
    }

    fn spend(&mut self, work: usize) -> Result<(), Failure> {
        self.work = self.work.saturating_add(work);
        if self.work <= MAX_WORK { Ok(()) } else { Err(Failure::TooMuchWork) }
    }
}

/// `true`, `false`, or an integer that is written in the one plain way.
fn plain_scalar(text: &str) -> Option<Value> {
    let integer = || text.parse::<i64>().ok().filter(|integer| integer.to_string() == text).map(Value::from);
    text.parse::<bool>().ok().map(Value::from).or_else(integer)
}

/// The flow list or map that `text` is from its first character to its last, if the field `takes` one.
fn flow_collection(text: &str, takes: impl FnOnce(&Value) -> bool) -> Option<Node> {
    let text = text.trim_end_matches('\n');
    let empty = match (text.chars().next()?, text.chars().next_back()?) {
        ('[', ']') => Value::Array(Vec::new()),
        ('{', '}') => Value::Object(Map::new()),
        _ => return None,
    };
    // The outer brackets do not close if `text` ends in a comment.
    let parse = || yaml::parse_as(Dialect::Generated, format!("[{text}]").as_bytes()).ok();
    match &takes(&empty).then(parse)??[..] {
        [outer] if outer.items().len() == 1 => outer.items().first().cloned(),
        _ => None,
    }
}

fn leaves(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| leaves(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| leaves(field, found)),
        Value::String(text) => found.push(text.clone()),
        Value::Number(number) => found.push(number.to_string()),
        Value::Bool(_) | Value::Null => {}
    }
}
