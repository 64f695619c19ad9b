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
    /// What applied it, or applied that, is not in the input.
    Unknown,
    Secret,
}

/// `all` has Flux's objects in the input.
pub fn of(object: &Value, all: &[&Value]) -> Origin {
    let (mut origin, mut pending, mut seen) = (Origin::AsWritten, vec![object], BTreeSet::new());
    while let Some(applied) = pending.pop() {
        for (kind, prefix) in APPLIERS {
            let label = |name: &str| applied["metadata"]["labels"][format!("{prefix}{name}")].as_str();
            let (Some(name), namespace) = (label("name"), label("namespace").unwrap_or_default()) else { continue };
            let is_applier = |other: &&Value| {
                other["kind"] == kind
                    && other["metadata"]["name"] == name
                    && other["metadata"]["namespace"] == namespace
            };
            let appliers: Vec<&Value> = all.iter().copied().filter(is_applier).collect();
            let added = appliers.iter().map(|applier| added_by(applier, applied)).max().unwrap_or(Origin::Unknown);
            origin = origin.max(added);
            // What was put into an applier goes on through its own variables, patches and values.
            if seen.insert((kind, namespace, name)) {
                pending.extend(appliers);
            }
        }
    }
    origin
}

fn added_by(applier: &Value, applied: &Value) -> Origin {
    let spec = &applier["spec"];
    let is_exempt = ["labels", "annotations"].iter().any(|field| applied["metadata"][field][SUBSTITUTE] == "disabled");
    let variables = if is_exempt { &Value::Null } else { &spec["postBuild"] };
    let mut sources = items(&variables["substituteFrom"]).chain(items(&spec["valuesFrom"]));
    if !spec["decryption"].is_null() || sources.any(|source| text(source, "/kind") != "ConfigMap") {
        Origin::Secret
    } else if !variables.is_null() || applier["kind"] == "HelmRelease" {
        Origin::Filled
    } else {
        Origin::AsWritten
    }
}
