//! The Kustomizations that must run without Sheaf: a cluster could not start, or mend Sheaf, if they waited for it.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Source, items, text};
use crate::model::{Key, graph, path};

/// Why each must keep its source.
pub type Kept = BTreeMap<Key, &'static str>;

const INSTALLS_SHEAF: &str = "it seems to install Sheaf";

/// `named` are the ones that the user has asked to keep, as `name` or `namespace/name`.
pub(super) fn kept(all: &[Source<'_>], releases: &[Source<'_>], named: &[String]) -> Kept {
    let mut kept: Kept =
        all.iter().filter_map(|it| Some((it.key.clone(), reason(it, all, releases, named)?))).collect();
    let needs = |key: &Key| {
        let same = all.iter().filter(|it| it.key == *key);
        let parents = |child| all.iter().filter(move |it| applies(it, child)).map(|it| it.key.clone());
        Vec::from_iter(same.flat_map(|it| it.dependencies().map(|(key, _)| key).chain(parents(it))))
    };
    for key in graph::reachable(Vec::from_iter(kept.keys().cloned()), needs) {
        kept.entry(key).or_insert("one that must run without Sheaf depends on it, or is applied by it");
    }
    // Bundles and rights are shared, so wherever those are committed, no parent may need them.
    for parent in all.iter().filter(|it| is_parent(it, all)) {
        kept.entry(parent.key.clone()).or_insert("it applies Kustomizations, and so would apply what Consumers need");
    }
    kept
}

pub(super) fn has_sheaf(kept: &Kept) -> bool {
    kept.values().any(|why| *why == INSTALLS_SHEAF)
}

pub(super) fn is_named(key: &Key, name: &str) -> bool {
    name == key.name || name == key.to_string()
}

fn reason(it: &Source<'_>, all: &[Source<'_>], releases: &[Source<'_>], named: &[String]) -> Option<&'static str> {
    let has = |end: &str| items(&it.object["status"]["inventory"]["entries"]).any(|it| text(it, "/id").ends_with(end));
    let says_sheaf = |text: &str| text.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word == "sheaf");
    let is_own = |other: &&Source<'_>| other.key == it.key;
    match () {
        () if has("_sheaf_apps_Deployment")
            || has("_sheaf_apps_StatefulSet")
            || has("_consumers.sheaf.dev_apiextensions.k8s.io_CustomResourceDefinition")
            || [&it.key.name, text(it.spec(), "/path"), text(it.spec(), "/sourceRef/name")]
                .into_iter()
                .any(says_sheaf)
            || releases.iter().any(|release| says_sheaf(&release.key.name) && applies(it, release)) =>
        {
            Some(INSTALLS_SHEAF)
        }
        () if named.iter().any(|name| is_named(&it.key, name)) => Some("--keep names it"),
        () if ["flux-system", "flux-operator", "flux-instance"].contains(&&*it.key.name)
            || has("_kustomize-controller_apps_Deployment") =>
        {
            Some("it installs Flux, which must not depend on Sheaf")
        }
        () if all.iter().filter(is_own).any(|own| applies(it, own)) => {
            Some("it applies itself, and so would apply its own Consumer")
        }
        () => None,
    }
}

fn is_parent(it: &Source<'_>, all: &[Source<'_>]) -> bool {
    let is_child = |id: &str| id.ends_with("_kustomize.toolkit.fluxcd.io_Kustomization") || id.contains("_sheaf.dev_");
    items(&it.object["status"]["inventory"]["entries"]).any(|entry| is_child(text(entry, "/id")))
        || items(&it.spec()["patches"]).any(|patch| patch["target"]["kind"] == "Kustomization")
        || all.iter().any(|child| applies(it, child))
}

/// By Flux's labels on an object from a cluster, or by where its manifest lies.
fn applies(parent: &Source<'_>, child: &Source<'_>) -> bool {
    let labels: &Value = &child.object["metadata"]["labels"];
    if let Some(name) = labels["kustomize.toolkit.fluxcd.io/name"].as_str() {
        return name == parent.key.name && labels["kustomize.toolkit.fluxcd.io/namespace"] == *parent.key.namespace;
    }
    let Some(file) = child.file else { return false };
    match path::clean(text(parent.spec(), "/path")).unwrap_or_default().as_str() {
        // The root of any other source is far more often that of another repository.
        "" => parent.spec()["sourceRef"]["name"] == "flux-system",
        _ if parent.spec()["sourceRef"]["kind"] == "ExternalArtifact" => false,
        directory if file.starts_with('/') => file.contains(&format!("/{directory}/")),
        directory => path::below(file, directory).is_some(),
    }
}
