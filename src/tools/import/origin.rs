//! Whether an object from a cluster may hold values that its manifest in Git does not.
//!
//! Flux substitutes variables and decrypts anywhere in an object, its name included, and leaves no
//! mark of where. All that shows is a label for the object that applied it.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{items, text};

/// Each kind that applies objects, with the prefix of the labels by which it marks them.
pub const APPLIERS: [(&str, &str); 2] =
    [("Kustomization", "kustomize.toolkit.fluxcd.io/"), ("HelmRelease", "helm.toolkit.fluxcd.io/")];
const SUBSTITUTE: &str = "kustomize.toolkit.fluxcd.io/substitute";

/// In rising order of caution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    AsWritten,
    /// It may hold values in place of variables, none of them from a Secret.
    Filled,
    /// What applied it, a ConfigMap which that reads, or what applied those, is not in the input.
    Unknown,
    Secret,
}

/// `all` has Flux's objects and the ConfigMaps in the input.
pub fn of(object: &Value, all: &[&Value]) -> Origin {
    let (mut origin, mut pending, mut seen) = (Origin::AsWritten, vec![object], BTreeSet::new());
    while let Some(applied) = pending.pop() {
        // What was put into an applier or into its ConfigMaps goes on through its variables, patches and values.
        let mut follow = |kind: &'static str, namespace: &str, name: &str| {
            let is_meant = |other: &&Value| {
                other["kind"] == kind
                    && other["metadata"]["name"] == name
                    && other["metadata"]["namespace"] == namespace
            };
            let found: Vec<&Value> = all.iter().copied().filter(is_meant).collect();
            if seen.insert((kind, namespace.to_owned(), name.to_owned())) {
                pending.extend(&found);
            }
            found
        };
        for (kind, prefix) in APPLIERS {
            let label = |name: &str| applied["metadata"]["labels"][format!("{prefix}{name}")].as_str();
            let (Some(name), namespace) = (label("name"), label("namespace").unwrap_or_default()) else { continue };
            let added = follow(kind, namespace, name).into_iter().map(|applier| {
                added_by(applier, applied, |config_map| !follow("ConfigMap", namespace, config_map).is_empty())
            });
            origin = origin.max(added.max().unwrap_or(Origin::Unknown));
        }
    }
    origin
}

/// `follow` takes the name of each ConfigMap that the applier reads, and tells whether the input has it.
fn added_by(applier: &Value, applied: &Value, mut follow: impl FnMut(&str) -> bool) -> Origin {
    let spec = &applier["spec"];
    let is_exempt = ["labels", "annotations"].iter().any(|field| applied["metadata"][field][SUBSTITUTE] == "disabled");
    let variables = if is_exempt { &Value::Null } else { &spec["postBuild"] };
    let sources = || items(&variables["substituteFrom"]).chain(items(&spec["valuesFrom"]));
    if !spec["decryption"].is_null() || sources().any(|source| text(source, "/kind") != "ConfigMap") {
        Origin::Secret
    } else if !sources().all(|source| follow(text(source, "/name"))) {
        Origin::Unknown
    } else if !variables.is_null() || applier["kind"] == "HelmRelease" {
        Origin::Filled
    } else {
        Origin::AsWritten
    }
}
