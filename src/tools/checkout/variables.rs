//! A Kustomization's `postBuild`, as far as the checkout has the values. Any other variable stays as it is written.

use std::{collections::BTreeMap, sync::LazyLock};

use regex::{Captures, Regex};
use serde_json::Value;

use super::{Object, Tree};
use crate::{
    cluster::json::{list, text},
    model::Key,
};

/// A longer value is no part of a name, and could make each generation of Kustomizations larger than the last.
const MAX_VALUE: usize = 1024;
const SUBSTITUTE: &str = "kustomize.toolkit.fluxcd.io/substitute";

#[derive(Debug)]
pub struct Variables {
    values: BTreeMap<String, String>,
    /// No Secret or unknown ConfigMap could hold more, so a default applies.
    is_complete: bool,
}

impl Variables {
    /// `config_maps` has the `data` of those that the cluster has been given so far.
    pub fn of(applier: &Object, config_maps: &BTreeMap<Key, Value>) -> Self {
        let post_build = &applier.spec()["postBuild"];
        let find = |source: &Value| {
            config_maps.get(&applier.key().sibling(text(source, "/name"))).filter(|_| source["kind"] == "ConfigMap")
        };
        let found: Vec<Option<&Value>> = list(&post_build["substituteFrom"]).map(find).collect();
        let maps = found.iter().flatten().copied().chain([&post_build["substitute"]]).filter_map(Value::as_object);
        let values = maps.flatten().filter_map(|(name, value)| Some((name.clone(), value.as_str()?.replace('\n', ""))));
        Self { values: values.collect(), is_complete: found.iter().all(Option::is_some) }
    }

    pub fn substitute(&self, tree: &Tree, object: &mut Value) {
        let is_exempt =
            ["labels", "annotations"].iter().any(|field| object["metadata"][field][SUBSTITUTE] == "disabled");
        if !is_exempt && !self.values.is_empty() {
            self.fill(tree, object);
        }
    }

    fn fill(&self, tree: &Tree, value: &mut Value) {
        static VARIABLE: LazyLock<Option<Regex>> =
            LazyLock::new(|| Regex::new(r"\$\$\{|\$\{([A-Za-z0-9_]+)(?:(:?)[=-]([^${}]*))?\}").ok());
        match (value, &*VARIABLE) {
            (Value::Array(items), _) => items.iter_mut().for_each(|item| self.fill(tree, item)),
            (Value::Object(fields), _) => fields.values_mut().for_each(|field| self.fill(tree, field)),
            (Value::String(text), Some(variable)) if text.contains("${") => {
                let afforded = |found: &Captures<'_>| {
                    Some(self.value_of(found)).filter(|it| tree.spend(it.len() / 64)).unwrap_or_default().to_owned()
                };
                *text = variable.replace_all(text, afforded).into_owned();
            }
            _ => {}
        }
    }

    fn value_of<'a>(&'a self, found: &'a Captures<'_>) -> &'a str {
        let Some(name) = found.get(1) else { return "${" };
        let (default, replaces_empty) =
            (found.get(3).map(|it| it.as_str()), found.get(2).is_some_and(|it| !it.is_empty()));
        match (self.values.get(name.as_str()), default) {
            (Some(value), Some(default)) if value.is_empty() && replaces_empty => default,
            (Some(value), _) if value.len() <= MAX_VALUE && !value.starts_with("ENC[") => value,
            (None, Some(default)) if self.is_complete => default,
            _ => &found[0],
        }
    }
}
