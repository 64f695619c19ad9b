//! Flux's manifests to Bundles with the same files. Pure, except for `verify`.

mod generator;
mod repository;
pub mod verify;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::{
    kubernetes::cluster::text,
    manifest,
    model::{FluxId, FluxKind, Key, Object},
};

#[derive(Default)]
pub struct Imported {
    /// Each Bundle, with the source that it replaces.
    pub bundles: Vec<(Value, FluxId)>,
    /// The GitRepositories as they were, and the Kustomizations and HelmReleases that read a Bundle.
    pub flux_objects: Vec<Value>,
    /// Where the result differs from what Flux does.
    pub warnings: Vec<String>,
    /// What could not be carried over.
    pub failures: Vec<String>,
}

/// One of Flux's objects.
struct Source<'a> {
    key: Key,
    object: &'a Value,
}

impl Source<'_> {
    fn spec(&self) -> &Value {
        &self.object["spec"]
    }

    fn label(&self) -> String {
        format!("{} {}", text(self.object, "/kind"), self.key)
    }

    /// The source that a `{kind, name, namespace}` names.
    fn resolve(&self, reference: &Value) -> Option<FluxId> {
        let namespace = reference["namespace"].as_str().unwrap_or(&self.key.namespace);
        Some(FluxId {
            kind: serde_json::from_value(reference["kind"].clone()).ok()?,
            key: Key::new(namespace, text(reference, "/name")),
        })
    }
}

/// A Bundle whose includes still name Flux's sources.
struct Draft {
    replaces: FluxId,
    label: String,
    labels: Value,
    spec: Value,
    includes: Vec<(Value, Option<FluxId>)>,
}

pub fn import(objects: &[Value], default_namespace: &str) -> Imported {
    let of_kind = |kind: &'static str| {
        let found = objects
            .iter()
            .filter(move |object| object["kind"] == kind && text(object, "/apiVersion").contains(".fluxcd.io/"));
        found.map(|object| {
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or(default_namespace);
            Source { key: Key::new(namespace, text(object, "/metadata/name")), object }
        })
    };
    let mut imported = Imported::default();
    let mut drafts = Vec::new();
    for repository in of_kind("GitRepository") {
        drafts.extend(repository::draft(&repository, &mut imported));
        imported.flux_objects.push(cleaned(repository.object));
    }
    for generator in of_kind("ArtifactGenerator") {
        drafts.extend(generator::drafts(&generator, &mut imported));
    }
    let replaced = finish(drafts, &mut imported);
    if !replaced.is_empty() {
        imported
            .warnings
            .push("Receivers and Alerts still name the old sources; add each Bundle's ExternalArtifact to them".into());
        imported.warnings.push(
            "Flux drops symlinks; in a Bundle each becomes a copy of its target, and a broken one is an error".into(),
        );
    }
    for consumer in of_kind("Kustomization").chain(of_kind("HelmRelease")) {
        repoint(&consumer, &replaced, &mut imported);
    }
    imported
}

/// Turns the drafts that are valid into Bundles, and returns the sources that those replace.
fn finish(mut drafts: Vec<Draft>, imported: &mut Imported) -> BTreeSet<FluxId> {
    // Dropping one changes how the others must include it, so this repeats until none is dropped.
    loop {
        let replaced: BTreeSet<FluxId> = drafts.iter().map(|draft| draft.replaces.clone()).collect();
        let mut shared: BTreeMap<&FluxId, BTreeSet<&str>> = BTreeMap::new();
        for (draft, source) in drafts
            .iter()
            .flat_map(|draft| draft.includes.iter().filter_map(move |(_, source)| Some((draft, source.as_ref()?))))
        {
            shared
                .entry(source)
                .or_default()
                .extend(Some(&*draft.replaces.key.namespace).filter(|from| *from != source.key.namespace));
        }
        let mut names = BTreeSet::new();
        let bundles: Vec<Result<Value, String>> = (drafts.iter())
            .map(|draft| {
                let is_free = names.insert(&draft.replaces.key);
                let bundle = bundle(draft, &replaced, shared.get(&draft.replaces))?;
                if is_free {
                    Ok(bundle)
                } else {
                    Err(format!("another Bundle is named {} already; rename one", draft.replaces.key))
                }
            })
            .collect();
        let Some((at, why)) = bundles.iter().enumerate().find_map(|(at, bundle)| Some((at, bundle.clone().err()?)))
        else {
            imported.bundles =
                bundles.into_iter().flatten().zip(drafts.into_iter().map(|draft| draft.replaces)).collect();
            return replaced;
        };
        imported.failures.push(format!("{}: {why}", drafts.remove(at).label));
    }
}

fn bundle(draft: &Draft, replaced: &BTreeSet<FluxId>, share_with: Option<&BTreeSet<&str>>) -> Result<Value, String> {
    let key = &draft.replaces.key;
    let mut includes = Vec::new();
    for (include, source) in &draft.includes {
        let mut include = include.clone();
        match source {
            Some(source) if replaced.contains(source) => {
                let namespace = Some(&source.key.namespace).filter(|namespace| **namespace != key.namespace);
                include["bundle"] = json!({"name": source.key.name, "namespace": namespace});
            }
            Some(source) if source.key.namespace == key.namespace => {
                include["flux"] = json!({"kind": source.kind, "name": source.key.name})
            }
            Some(source) => {
                return Err(format!(
                    "{source} is in another namespace; import it in the same run, so that its Bundle can be shared"
                ));
            }
            None => {}
        }
        includes.push(include);
    }
    let metadata = json!({"name": key.name, "namespace": key.namespace, "labels": draft.labels});
    let mut bundle = json!({"apiVersion": "sheaf.dev/v1", "kind": "Bundle", "metadata": metadata, "spec": draft.spec});
    bundle["spec"]["includes"] = includes.into();
    bundle["spec"]["shareWith"] = json!(share_with);
    match manifest::parse(bundle.to_string().as_bytes(), &key.namespace)
        .map(|mut documents| documents.pop().map(|document| document.object))
    {
        Ok(Some(object @ Object::Bundle(_))) => Ok(json!(object)),
        Ok(_) => Err("it gives no Bundle".into()),
        Err(error) => Err(format!("{}: {}", error.field, error.message)),
    }
}

fn repoint(consumer: &Source<'_>, replaced: &BTreeSet<FluxId>, imported: &mut Imported) {
    let is_replaced = |reference: &Value| consumer.resolve(reference).is_some_and(|source| replaced.contains(&source));
    let (label, spec) = (consumer.label(), consumer.spec());
    if is_replaced(&spec["chart"]["spec"]["sourceRef"]) {
        let advice =
            "write a Bundle with the chart's directory as fromPath and its name as toPath, and name that in chartRef";
        imported.failures.push(format!("{label}: chart.spec cannot read an ExternalArtifact; {advice}"));
    }
    let Some(field) = ["sourceRef", "chartRef"].into_iter().find(|field| is_replaced(&spec[field])) else { return };
    if consumer.key == Key::new("flux-system", "flux-system") {
        imported
            .warnings
            .push(format!("{label} stays on its GitRepository: it installs Flux, which must not depend on Sheaf"));
        return;
    }
    if field == "chartRef" {
        imported.warnings.push(format!("{label} will upgrade once, because its chart's version carries the revision"));
    }
    let mut object = cleaned(consumer.object);
    if let Some(reference) = object["spec"][field].as_object_mut() {
        reference.remove("apiVersion");
        reference.insert("kind".into(), json!(FluxKind::ExternalArtifact));
    }
    imported.flux_objects.push(object);
}

/// Without what a server has set, so that it can be applied again.
fn cleaned(object: &Value) -> Value {
    let mut object = object.clone();
    object.as_object_mut().and_then(|fields| fields.remove("status"));
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.retain(|field, _| matches!(field.as_str(), "name" | "namespace" | "labels" | "annotations"));
        metadata
            .get_mut("annotations")
            .and_then(Value::as_object_mut)
            .and_then(|all| all.remove(manifest::LAST_APPLIED));
    }
    object
}

/// Labels such as a shard's carry over. Those that say which Kustomization applied the object do not.
fn carried_labels(labels: &Value) -> Value {
    let all = labels.as_object().into_iter().flatten();
    all.filter(|(key, _)| !key.starts_with("kustomize.toolkit.fluxcd.io/"))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// `name`, or `name-2` and so on if that is taken.
fn unique_name(name: &str, includes: &[(Value, Option<FluxId>)]) -> String {
    let candidates = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}-{number}")));
    candidates
        .into_iter()
        .find(|candidate| includes.iter().all(|(include, _)| include["name"] != **candidate))
        .unwrap_or_default()
}
