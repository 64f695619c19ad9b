//! The specs of Flux's Kustomizations. The server keeps only summaries, so they come from the user's files.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::compare::Recipe;
use crate::{
    cluster::json::{key_of, list, text},
    model::{FluxTargetKind, Id, Key, Kind, catalog::Catalog, flux::ArtifactOwner, group_of, path},
    render::Overlay,
    tools::checkout::{self, disk, is_unresolved},
};

/// Where manifests are looked for.
pub struct Places {
    /// What `-f` names.
    pub files: Vec<PathBuf>,
    /// What `--source` names.
    pub directories: Vec<PathBuf>,
    /// The Kustomizations among the documents of `-f`, as they are written.
    pub written: Vec<Value>,
    pub namespace: String,
}

#[derive(Clone)]
pub(super) struct Manifest {
    pub spec: Value,
    /// Set where the checkout has clusters that give one name different specs.
    pub cluster: Option<String>,
    /// What may have changed it in a way that was not followed.
    pub doubt: Option<String>,
}

pub(super) type Manifests = BTreeMap<Id, Vec<Manifest>>;

pub fn is_kustomization(api_version: &str, kind: &str) -> bool {
    FluxTargetKind::named(group_of(api_version), kind) == Some(FluxTargetKind::Kustomization)
}

/// That of a Kustomization's manifest.
pub(super) fn id_of(object: &Value, namespace: &str) -> Option<Id> {
    let key = Some(key_of(object)).filter(|_| is_kustomization(text(object, "/apiVersion"), text(object, "/kind")))?;
    Some(Id::new(Kind::Kustomization, if key.namespace.is_empty() { Key::new(namespace, key.name) } else { key }))
}

impl Places {
    /// Those of the clusters that apply the named files, or else of all clusters in the checkout. Blocks.
    pub(super) fn read(&self) -> (Manifests, Option<String>) {
        let files: Vec<PathBuf> = self.files.iter().filter(|it| it.is_file() || it.is_dir()).cloned().collect();
        let root_of = |file: &PathBuf| Some(disk::root_of(&file.canonicalize().ok()?)?.to_owned());
        let roots: Vec<PathBuf> = files.iter().filter_map(root_of).take(1).collect();
        let (mut found, mut trouble) = (Manifests::new(), None);
        for paths in [&files, &self.directories, &roots].into_iter().filter(|paths| !paths.is_empty()) {
            match self.in_checkout(paths) {
                Ok(manifests) => found = manifests,
                Err(why) => trouble = Some(why),
            }
            if !found.is_empty() {
                break;
            }
        }
        for (id, object) in self.written.iter().filter_map(|it| Some((id_of(it, &self.namespace)?, it))) {
            found
                .entry(id)
                .or_insert_with(|| vec![Manifest { spec: object["spec"].clone(), cluster: None, doubt: None }]);
        }
        (found, trouble)
    }

    fn in_checkout(&self, paths: &[PathBuf]) -> Result<Manifests, String> {
        let mut found = Manifests::new();
        for cluster in checkout::read(&disk::open(paths)?, &self.namespace)?.clusters {
            for (id, object) in cluster.appliers.iter().filter(|(id, _)| id.kind == Kind::Kustomization) {
                let (known, spec) = (found.entry(id.clone()).or_default(), object.spec().clone());
                if known.iter().all(|it| it.spec != spec) {
                    known.push(Manifest { spec, cluster: Some(cluster.name.clone()), doubt: object.doubt.clone() });
                }
            }
        }
        found.values_mut().filter(|it| it.len() == 1).flatten().for_each(|only| only.cluster = None);
        Ok(found)
    }
}

/// The Bundle whose files reach a Kustomization, directly or through a Consumer. Without a spec, its summary tells.
pub(super) fn bundle_of(catalog: &Catalog, id: &Id, spec: Option<&Value>) -> Option<Key> {
    let summary = catalog.flux(id);
    let named = spec
        .map(|spec| &spec["sourceRef"])
        .filter(|it| it["kind"] == "ExternalArtifact")
        .map(|it| Key::new(it["namespace"].as_str().unwrap_or(&id.key.namespace), text(it, "/name")));
    let through_other = || {
        let source = summary?.spec.source.as_ref()?.id().key;
        let Some(ArtifactOwner::Consumer(name)) = &summary?.status.source_owner else { return None };
        catalog.consumer(&source.sibling(name))?.bundle()
    };
    let direct = if spec.is_some() { named.clone() } else { summary.and_then(|it| it.bundle()) };
    let gated = || catalog.driver_of(id).and_then(|driver| driver.bundle()).or_else(through_other);
    direct.filter(|key| catalog.bundle(key).is_some()).or_else(|| gated().filter(|_| spec.is_none() || named.is_some()))
}

/// Whether a variable of the Kustomization that applies it decides what it reads.
pub(super) fn is_template(id: &Id, spec: &Value) -> bool {
    let places = [&*id.key.namespace, &id.key.name, text(spec, "/path"), text(spec, "/sourceRef/name")];
    places.into_iter().chain(list(&spec["components"]).filter_map(Value::as_str)).any(is_unresolved)
}

pub(super) fn recipe(id: &Id, spec: &Value) -> Result<Recipe, String> {
    if is_template(id, spec) {
        return Err("a variable in its spec decides what it reads".into());
    }
    // The parser's message could quote a patch.
    let overlay = Overlay::deserialize(spec).map_err(|_| "a field of its spec has the wrong type")?;
    Ok(Recipe {
        path: path::clean(text(spec, "/path").trim_start_matches('/'))?,
        overlay: Overlay { is_for_flux: true, ..overlay },
        common_metadata: spec["commonMetadata"].clone(),
    })
}

/// The ConfigMaps and Secrets that it takes variables from.
pub(super) fn value_sources(id: &Id, spec: &Value) -> Vec<Id> {
    let source = |it: &Value| {
        let kind = if it["kind"] == "Secret" { Kind::Secret } else { Kind::ConfigMap };
        Id::new(kind, id.key.sibling(text(it, "/name")))
    };
    list(&spec["postBuild"]["substituteFrom"]).map(source).collect()
}

/// What Flux does with a render, and a preview does not.
pub(super) fn not_applied(spec: &Value) -> Vec<String> {
    let fields = [
        ("postBuild", "postBuild is not applied, so variables stay as they are written"),
        ("decryption", "nothing is decrypted, so a value that was only encrypted again shows as changed"),
        ("buildMetadata", "buildMetadata is not applied"),
    ];
    fields.into_iter().filter(|(field, _)| !spec[field].is_null()).map(|(_, note)| note.to_owned()).collect()
}
