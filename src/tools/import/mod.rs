//! Flux's manifests to Bundles with the same files. Pure, except for `verify` and `in_place::save`.

mod bootstrap;
pub(super) mod copy;
mod exclude;
mod generator;
pub mod in_place;
mod ordered;
mod origin;
pub(super) mod pattern;
mod repository;
pub mod verify;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use self::{bootstrap::Family, ordered::Planner, origin::Origin};
use crate::{
    cluster::json::text,
    model::{FluxId, FluxKind, Key, Object, manifest},
};

const FROM_GIT: &str = "import its manifest from Git instead";

pub struct Input {
    pub object: Value,
    /// As `file:line:column`.
    pub place: String,
    /// The path of its file within a Git checkout, or else from `/`.
    pub file: Option<String>,
}

pub struct Options<'a> {
    /// For objects that name none. `None` if the user has not said.
    pub default_namespace: Option<&'a str>,
    /// Also write a Consumer for each Kustomization.
    pub is_ordered: bool,
    /// The Kustomizations that must run without Sheaf, as `name` or `namespace/name`.
    pub keep: &'a [String],
}

#[derive(Default)]
pub struct Imported {
    /// Each Bundle, with the source that it replaces.
    pub bundles: Vec<(Value, FluxId)>,
    /// The BundleSets.
    pub sets: Vec<Value>,
    /// The Consumers, with the Bundles and the rights that only they need.
    pub ordering: Vec<Value>,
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
    place: &'a str,
    file: Option<&'a str>,
    origin: Origin,
}

impl Source<'_> {
    fn spec(&self) -> &Value {
        &self.object["spec"]
    }

    /// Even a name may come from a Secret.
    fn label(&self) -> String {
        match self.origin {
            Origin::AsWritten | Origin::Filled => format!("{} {}", text(self.object, "/kind"), self.key),
            Origin::Unknown | Origin::Secret => format!("the {} at {}", text(self.object, "/kind"), self.place),
        }
    }

    /// The entries of its `dependsOn`.
    fn dependencies(&self) -> impl Iterator<Item = (Key, &Value)> {
        items(&self.spec()["dependsOn"]).map(|entry| (self.key_of(entry), entry))
    }

    /// What a `{name, namespace}` in its spec names.
    fn key_of(&self, reference: &Value) -> Key {
        let namespace = Some(text(reference, "/namespace")).filter(|it| !it.is_empty());
        Key::new(namespace.unwrap_or(&self.key.namespace), text(reference, "/name"))
    }

    /// What a Kustomization's `sourceRef` or a HelmRelease's `chartRef` names.
    fn source(&self) -> Option<FluxId> {
        ["sourceRef", "chartRef"].into_iter().find_map(|field| self.resolve(&self.spec()[field]))
    }

    /// Whether it can be printed as its author wrote it.
    fn is_printable(&self) -> bool {
        self.origin == Origin::AsWritten && self.object["sops"].is_null()
    }

    /// Whether its fields may be printed. If not, says so, and what to do by `advice`.
    fn admit(&self, advice: &str, imported: &mut Imported) -> bool {
        let label = self.label();
        let why = match self.origin {
            Origin::Secret => "Flux may have put values from Secrets into it",
            Origin::Unknown => {
                "the Kustomization or HelmRelease that applied it, or a ConfigMap which that reads, is not in the input, and may have put values from Secrets into it"
            }
            _ if !self.object["sops"].is_null() => {
                let advice = "import a decrypted copy, and encrypt the result";
                imported.failures.push(format!("{label} is left out: an edit would break its SOPS checksum; {advice}"));
                return false;
            }
            Origin::Filled => {
                imported.warnings.push(format!(
                    "{label} is printed with its variables filled in; to keep them, import its manifest from Git"
                ));
                return true;
            }
            Origin::AsWritten => return true,
        };
        imported.failures.push(format!("{label} is left out: {why}; {advice}"));
        false
    }

    /// The source that a `{kind, name, namespace}` names.
    fn resolve(&self, reference: &Value) -> Option<FluxId> {
        Some(FluxId { kind: serde_json::from_value(reference["kind"].clone()).ok()?, key: self.key_of(reference) })
    }
}

/// A Bundle whose includes still name Flux's sources.
struct Draft {
    replaces: FluxId,
    label: String,
    labels: Value,
    spec: Value,
    includes: Vec<(Value, Option<FluxId>)>,
    /// If it is the template of a BundleSet.
    set: Option<Set>,
}

struct Set {
    name: String,
    source: FluxId,
    directories: String,
}

impl Draft {
    fn sources(&self) -> impl Iterator<Item = &FluxId> {
        self.includes.iter().filter_map(|(_, source)| source.as_ref()).chain(self.set.iter().map(|set| &set.source))
    }
}

/// The error says why nothing can be imported.
pub fn import(inputs: &[Input], options: &Options<'_>) -> Result<Imported, String> {
    let of_flux = || inputs.iter().filter(|input| text(&input.object, "/apiVersion").contains(".fluxcd.io/"));
    let config_maps = inputs.iter().filter(|input| input.object["kind"] == "ConfigMap");
    let all: Vec<&Value> = of_flux().chain(config_maps).map(|input| &input.object).collect();
    let key_of = |object: &Value| {
        let namespace = object["metadata"]["namespace"].as_str().or(options.default_namespace).unwrap_or("default");
        Key::new(namespace, text(object, "/metadata/name"))
    };
    let of_kind = |kind: &'static str| {
        of_flux().filter(move |input| input.object["kind"] == kind).map(|Input { object, place, file }| Source {
            key: key_of(object),
            object,
            place,
            file: file.as_deref(),
            origin: origin::of(object, &all),
        })
    };
    let [kustomizations, releases] = ["Kustomization", "HelmRelease"].map(|kind| Vec::from_iter(of_kind(kind)));
    let own = inputs.iter().filter(|input| text(&input.object, "/apiVersion").starts_with("sheaf.dev/"));
    let own = own.map(|input| (key_of(&input.object), &input.object)).collect();
    let planner = options.is_ordered.then(|| Planner::new(Family::new(&kustomizations, &releases), own, options));
    let planner = planner.transpose()?;
    let mut imported = Imported::default();
    let mut drafts = Vec::new();
    for repository in of_kind("GitRepository") {
        if repository.admit(FROM_GIT, &mut imported) {
            drafts.extend(repository::draft(&repository, &mut imported));
            imported.flux_objects.push(cleaned(repository.object));
        }
    }
    for generator in of_kind("ArtifactGenerator") {
        if generator.admit(FROM_GIT, &mut imported) {
            drafts.extend(generator::drafts(&generator, &mut imported));
        }
    }
    for (source, why) in planner.iter().flat_map(Planner::kept_sources) {
        for draft in drafts.extract_if(.., |draft| draft.replaces == source) {
            imported.warnings.push(format!("{} does not become a Bundle: {why}", draft.label));
        }
    }
    let replaced = finish(drafts, &mut imported);
    if !replaced.is_empty() {
        imported
            .warnings
            .push("Receivers and Alerts still name the old sources; add each Bundle's ExternalArtifact to them, which needs Flux 2.8 and, in a Receiver, apiVersion: source.toolkit.fluxcd.io/v1".into());
    }
    let unordered = match &planner {
        Some(planner) => planner.plan(&replaced, &mut imported),
        None => Vec::from_iter(&kustomizations),
    };
    for consumer in unordered.into_iter().chain(&releases) {
        repoint(consumer, &replaced, &mut imported);
    }
    Ok(imported)
}

/// Turns the drafts that are valid into Bundles, and returns the sources that those replace.
fn finish(mut drafts: Vec<Draft>, imported: &mut Imported) -> BTreeSet<FluxId> {
    // Dropping one changes how the others must include it, so this repeats until none is dropped.
    loop {
        let replaced: BTreeSet<FluxId> =
            drafts.iter().filter(|draft| draft.set.is_none()).map(|draft| draft.replaces.clone()).collect();
        let mut shared: BTreeMap<&FluxId, BTreeSet<&str>> = BTreeMap::new();
        let bundles_of = replaced.iter().map(|source| (source.clone(), source.key.clone())).collect();
        for (draft, source) in drafts.iter().flat_map(|draft| draft.sources().map(move |source| (draft, source))) {
            shared
                .entry(source)
                .or_default()
                .extend(Some(&*draft.replaces.key.namespace).filter(|from| *from != source.key.namespace));
        }
        let mut names = BTreeSet::new();
        let bundles: Vec<Result<Value, String>> = (drafts.iter())
            .map(|draft| {
                let is_free = draft.set.is_some() || names.insert(&draft.replaces.key);
                let bundle = bundle(draft, &draft.replaces.key, &bundles_of, shared.get(&draft.replaces))?;
                if is_free {
                    Ok(bundle)
                } else {
                    Err(format!("another Bundle is named {} already; rename one", draft.replaces.key))
                }
            })
            .collect();
        let Some((at, why)) = bundles.iter().enumerate().find_map(|(at, bundle)| Some((at, bundle.clone().err()?)))
        else {
            for (bundle, draft) in bundles.into_iter().flatten().zip(drafts) {
                match draft.set {
                    Some(_) => imported.sets.push(bundle),
                    None => imported.bundles.push((bundle, draft.replaces)),
                }
            }
            return replaced;
        };
        imported.failures.push(format!("{}: {why}", drafts.remove(at).label));
    }
}

/// The Bundle `key`, or the BundleSet of such. `bundles_of` has the sources that it is to read through Bundles.
fn bundle(
    draft: &Draft,
    key: &Key,
    bundles_of: &BTreeMap<FluxId, Key>,
    share_with: Option<&BTreeSet<&str>>,
) -> Result<Value, String> {
    let reference = |source: &FluxId| match bundles_of.get(source) {
        Some(bundle) => {
            let namespace = Some(&bundle.namespace).filter(|namespace| **namespace != key.namespace);
            Ok(("bundle", json!({"name": bundle.name, "namespace": namespace})))
        }
        None if source.key.namespace == key.namespace => {
            Ok(("flux", json!({"kind": source.kind, "name": source.key.name})))
        }
        None => Err(format!(
            "{source} is in another namespace; import it in the same run, so that its Bundle can be shared"
        )),
    };
    let mut includes = Vec::new();
    for (include, source) in &draft.includes {
        let mut include = include.clone();
        if let Some((field, value)) = source.as_ref().map(reference).transpose()? {
            include[field] = value;
        }
        includes.push(include);
    }
    let (mut kind, mut name, mut labels, mut spec) = ("Bundle", &key.name, &draft.labels, draft.spec.clone());
    spec["includes"] = includes.into();
    spec["shareWith"] = json!(share_with);
    if let Some(set) = &draft.set {
        let template = json!({"metadata": {"name": name, "labels": labels}, "spec": spec});
        let (field, source) = reference(&set.source)?;
        // A generator's artifacts go with it.
        spec = json!({"directories": [set.directories], "bundle": template, "deletionPolicy": "Delete"});
        json_patch::merge(&mut spec, &json!({field: source}));
        (kind, name, labels) = ("BundleSet", &set.name, &Value::Null);
    }
    let metadata = json!({"name": name, "namespace": key.namespace, "labels": labels});
    let bundle =
        without_empty_fields(json!({"apiVersion": "sheaf.dev/v1", "kind": kind, "metadata": metadata, "spec": spec}));
    Ok(checked(&bundle)?.map_or(bundle, |object| json!(object)))
}

/// One of Sheaf's manifests as an object. `None` if it can be valid only once Flux has filled its variables in.
fn checked(object: &Value) -> Result<Option<Object>, String> {
    match manifest::parse(object.to_string().as_bytes(), text(object, "/metadata/namespace")) {
        Ok(mut documents) => Ok(documents.pop().map(|document| document.object)),
        Err(error) if has_variable(object, &error.field) => Ok(None),
        Err(error) => Err(format!("{}: {}", error.field, error.message)),
    }
}

/// Whether there is a `${…}` in the field at a path such as `spec.includes[0].git.url`.
fn has_variable(object: &Value, field: &str) -> bool {
    let pointer = format!("/{}", field.replace(['.', '['], "/").replace(']', ""));
    object.pointer(&pointer).and_then(Value::as_str).is_some_and(|text| text.contains("${"))
}

fn without_empty_fields(value: Value) -> Value {
    let is_empty = |value: &Value| value.is_null() || *value == "" || *value == json!([]) || *value == json!({});
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !is_empty(value))
            .map(|(key, value)| (key, without_empty_fields(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_empty_fields).collect(),
        scalar => scalar,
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
    let advice =
        format!("in its manifest, set spec.{field}.kind to ExternalArtifact and remove any apiVersion beside that");
    if !consumer.admit(&advice, imported) {
        return;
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
        if let Some(labels) = metadata.get_mut("labels").and_then(Value::as_object_mut) {
            labels.retain(|key, _| !names_applier(key));
        }
        metadata.retain(|_, value| *value != json!({}));
    }
    object
}

fn names_applier(label: &str) -> bool {
    origin::APPLIERS.iter().any(|(_, prefix)| matches!(label.strip_prefix(prefix), Some("name" | "namespace")))
}

/// Labels such as a shard's carry over. Those that tell Flux how to apply the object do not.
fn carried_labels(labels: &Value) -> Value {
    let all = labels.as_object().into_iter().flatten();
    all.filter(|(key, _)| !origin::APPLIERS.iter().any(|(_, prefix)| key.starts_with(prefix)))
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
