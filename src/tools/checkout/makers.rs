//! What makes each of a cluster's ExternalArtifacts: an ArtifactGenerator, a Bundle, or a Consumer that hands one on.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

use serde_json::{Value, json};

use super::{Object, Tree, object::weight};
use crate::{
    cluster::json::{list, text},
    model::{Key, path, set::DirectoryPattern},
    tools::import::{copy, pattern},
};

const GENERATOR: &str = "ArtifactGenerator";
const ARTIFACT: &str = "ExternalArtifact";
const MAX_RECIPE_SIZE: usize = 1 << 20;

#[derive(Clone)]
pub struct Maker {
    /// An ArtifactGenerator, a Bundle or a BundleSet.
    pub object: Rc<Object>,
    /// The generator's artifact or the Bundle's spec, with any captures filled in.
    pub recipe: Value,
    /// Which of a generator's artifacts it is.
    pub index: usize,
    /// The directory for which a pattern has made it.
    pub directory: Option<String>,
}

/// What an artifact takes from one source, and where it puts that.
pub struct Part {
    /// As `{kind, name, namespace}`, or `{url}`.
    pub source: Value,
    pub from: String,
    pub to: String,
}

#[derive(Default)]
pub struct Makers {
    pub by_artifact: BTreeMap<Key, Maker>,
    /// The Bundle that a Consumer hands to each Kustomization.
    driven: BTreeMap<Key, Value>,
}

/// The source and the path of a generator's `copy`.
pub fn copied<'a>(spec: &'a Value, copy: &'a Value) -> Option<(&'a Value, &'a str)> {
    let (alias, pattern) = text(copy, "/from").strip_prefix('@')?.split_once('/')?;
    Some((list(&spec["sources"]).find(|source| source["alias"] == alias)?, pattern))
}

fn reference(kind: &str, named: &Value, by: &Object) -> Value {
    let namespace = Some(text(named, "/namespace")).filter(|it| !it.is_empty());
    json!({"kind": kind, "name": named["name"], "namespace": namespace.unwrap_or(&by.key().namespace)})
}

/// Of an include or a BundleSet.
fn source_in(fields: &Value, by: &Object) -> Value {
    match (&fields["git"], &fields["flux"]) {
        (Value::Null, Value::Null) => reference(ARTIFACT, &fields["bundle"], by),
        (Value::Null, flux) => reference(text(flux, "/kind"), flux, by),
        (git, _) => json!({"url": git["url"]}),
    }
}

/// The source in which it looks for directories, and the directory that holds them all.
pub fn searched(object: &Object) -> Option<(Value, String)> {
    let spec = object.spec();
    let (source, patterns) = match object.kind() {
        GENERATOR => pattern::searched(spec).map(|(it, one)| (reference(text(it, "/kind"), it, object), vec![one]))?,
        "BundleSet" => (source_in(spec, object), list(&spec["directories"]).filter_map(Value::as_str).collect()),
        _ => return None,
    };
    let patterns = Vec::from_iter(patterns.into_iter().filter_map(|it| path::clean(it).ok()));
    let holds_all =
        |above: &&str| !above.contains(['{', '*']) && patterns.iter().all(|it| path::below(it, above).is_some());
    Some((source, path::ancestors(patterns.first()?).filter(holds_all).last().unwrap_or_default().to_owned()))
}

impl Maker {
    /// The artifact `name` of a generator as its file has it.
    pub(super) fn of_written(generator: &Object, name: &str) -> Option<Self> {
        let (index, recipe) = list(&generator.spec()["artifacts"]).enumerate().find(|(_, it)| it["name"] == name)?;
        Some(Self { object: Rc::new(generator.clone()), recipe: recipe.clone(), index, directory: None })
    }

    pub fn is_generator(&self) -> bool {
        self.object.kind() == GENERATOR
    }

    /// `None` if it cannot be told where the files come from.
    pub(super) fn parts(&self) -> Option<Vec<Part>> {
        let part = |source: Value, include: &Value| {
            let [from, to] = ["/fromPath", "/toPath"].map(|field| path::clean(text(include, field)).ok());
            Some(Part { source, from: from?, to: to? }).filter(|_| include["unpack"] != true)
        };
        if !self.is_generator() {
            return list(&self.recipe["includes"]).map(|it| part(source_in(it, &self.object), it)).collect();
        }
        let (copies, mut parts) = (Vec::from_iter(list(&self.recipe["copy"])), Vec::new());
        for (index, copy) in copies.iter().enumerate() {
            let (source, pattern) = copied(self.object.spec(), copy)?;
            for include in copy::includes(copy, pattern, &copies[..index]).ok()? {
                include.get("fromPath")?;
                parts.push(part(reference(text(source, "/kind"), source, &self.object), &include)?);
            }
        }
        Some(parts)
    }

    /// The sources of Flux's that it reads, each as `{kind, name, namespace}`.
    pub fn sources(&self) -> Vec<Value> {
        let of_copies = list(&self.recipe["copy"]).filter_map(|copy| copied(self.object.spec(), copy));
        let of_copies = of_copies.map(|(source, _)| reference(text(source, "/kind"), source, &self.object));
        of_copies.chain(list(&self.recipe["includes"]).map(|it| source_in(it, &self.object))).collect()
    }
}

impl Makers {
    /// `files` are those among whose directories it looks, if it does.
    pub fn add(&mut self, tree: &Tree, object: &Object, files: &[String]) {
        let (key, spec) = (object.key(), object.spec());
        let (mut templates, mut patterns) = (Vec::new(), Vec::new());
        let respelled = if object.kind() == GENERATOR { pattern::respelled(spec) } else { Value::Null };
        match object.kind() {
            GENERATOR => {
                templates.extend(list(&respelled["artifacts"]).map(|it| (text(it, "/name"), it)));
                patterns.extend(pattern::searched(&respelled).map(|(_, pattern)| pattern));
            }
            "BundleSet" => {
                templates.push((text(spec, "/bundle/metadata/name"), &spec["bundle"]["spec"]));
                patterns.extend(list(&spec["directories"]).filter_map(Value::as_str));
            }
            "Bundle" => templates.push((&key.name, spec)),
            "Consumer" if spec["target"]["flux"]["kind"] == "Kustomization" && spec["bundleRef"].is_object() => {
                let bundle = reference(ARTIFACT, &spec["bundleRef"], object);
                self.driven.insert(key.sibling(text(spec, "/target/flux/name")), bundle);
            }
            _ => {}
        }
        if templates.is_empty() {
            return;
        }
        let shared = Rc::new(object.clone());
        let mut add = |name: &str, recipe: Value, index, directory: Option<&str>| {
            let maker = Maker { object: shared.clone(), recipe, index, directory: directory.map(str::to_owned) };
            self.by_artifact.entry(key.sibling(name)).or_insert(maker);
        };
        let parsed = Vec::from_iter(patterns.iter().filter_map(|text| DirectoryPattern::parse(text).ok()));
        let directories: BTreeSet<&str> = files.iter().flat_map(|file| path::ancestors(file)).collect();
        for (index, (name, recipe)) in templates.into_iter().enumerate() {
            if patterns.is_empty() {
                add(name, recipe.clone(), index, None);
            }
            for directory in directories.iter().copied().take_while(|_| tree.spend(parsed.len())) {
                let Some(Ok(captures)) = parsed.iter().find_map(|it| it.captures(directory)) else { continue };
                let fill = |text: &str| captures.fill(text, &mut MAX_RECIPE_SIZE.clone());
                let filled = fill(&recipe.to_string()).and_then(|text| serde_json::from_str::<Value>(&text).ok());
                if let (Some(name), Some(recipe)) = (fill(name), filled.filter(|it| tree.spend(weight(it)))) {
                    // Flux names an artifact in lower case, and Sheaf makes none that is not.
                    let name = if object.kind() == GENERATOR { name.to_lowercase() } else { name };
                    add(&name, recipe, index, Some(directory));
                }
            }
        }
    }

    /// What a Kustomization reads, as `{kind, name, namespace}`. Behind a Consumer, that is the Consumer's Bundle.
    pub fn source_of(&self, applier: &Object) -> Value {
        let source = &applier.spec()["sourceRef"];
        let bundle = self.driven.get(&applier.key()).filter(|_| source["kind"] == ARTIFACT);
        bundle.cloned().unwrap_or_else(|| reference(text(source, "/kind"), source, applier))
    }

    pub fn of(&self, source: &Value) -> Option<&Maker> {
        let key = Key::new(text(source, "/namespace"), text(source, "/name"));
        self.by_artifact.get(&key).filter(|_| source["kind"] == ARTIFACT)
    }

    pub fn lacks_artifact_of(&self, applier: &Object) -> bool {
        let source = self.source_of(applier);
        source["kind"] == ARTIFACT && self.of(&source).is_none()
    }
}
