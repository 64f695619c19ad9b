//! Decides what kustomize gets to see: the files that a kustomization reaches, and nothing else.
//!
//! kustomize would follow a path anywhere on the disk, and a URL anywhere. So each one that
//! it will follow is found here first, and must lead to a file of the artifact.

mod rewrite;
#[cfg(test)]
mod tests;
mod text;

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::json;

use super::Overlay;
use crate::{
    content::{
        compose::{Blob, File, Listing, files_below},
        kustomization::{self, FILE_NAMES, Usage, texts},
    },
    model::path,
    support::yaml::{self, Dialect, Node, encoding},
};
use text::Role;

const MAX_FILE_SIZE: u64 = 64 << 20;

pub struct Plan {
    pub files: Listing,
    /// Every kustomization lists its resources, and none of them is a file. So if nothing is rendered, that is
    /// what someone wrote, and not a file that was emptied or lost.
    pub may_be_empty: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    /// It names something to download, which Flux may do.
    pub is_remote: bool,
}

struct Planner<'a> {
    artifact: &'a [File],
    /// As kustomize is to read them.
    files: BTreeMap<Arc<str>, File>,
    taken: BTreeSet<(Arc<str>, Role)>,
    /// Kustomizations whose references have yet to be followed, by directory.
    pending: Vec<(String, File)>,
    seen_directories: BTreeSet<String>,
    may_be_empty: bool,
    takes_encrypted: bool,
    has_met_remote: Cell<bool>,
}

/// The files to render `directory` from, with `overlay` in its kustomization. Blocks.
pub fn plan(artifact: &[File], directory: &str, overlay: &Overlay) -> Result<Plan, Refusal> {
    let mut planner = Planner {
        artifact,
        files: BTreeMap::new(),
        taken: BTreeSet::new(),
        pending: Vec::new(),
        seen_directories: [directory.to_owned()].into(),
        may_be_empty: true,
        takes_encrypted: overlay.is_for_flux,
        has_met_remote: Cell::new(false),
    };
    let followed = planner.add_all(directory, overlay);
    let is_remote = planner.has_met_remote.get();
    followed.and_then(|()| planner.finish()).map_err(|message| Refusal { message, is_remote })
}

fn read(file: &File) -> Result<Vec<u8>, String> {
    if file.blob.size > MAX_FILE_SIZE {
        return Err(format!("{:?} is larger than 64 MiB; split it", file.path));
    }
    file.blob.read().map_err(|error| format!("cannot read {:?}: {error}", file.path))
}

/// The documents of YAML that stands in a string, which kustomize gets as it is.
fn check_inline(yaml: &str, role: Role) -> Result<Vec<Node>, String> {
    let prepared = text::prepare(yaml.as_bytes(), role).map_err(|error| format!("inline YAML at {error}"))?;
    if prepared.documents.is_empty() || text::reads_alike(yaml.as_bytes(), &prepared.text) {
        return Ok(prepared.documents);
    }
    Err("inline YAML has a byte order mark, a lone carriage return, a stray tab or an empty document; remove it".into())
}

impl Planner<'_> {
    fn add_all(&mut self, directory: &str, overlay: &Overlay) -> Result<(), String> {
        let (mut overlay, spec) =
            (overlay.clone(), if overlay.is_for_flux { "spec" } else { "spec.target.kubernetes" });
        for (index, patch) in overlay.patches.iter_mut().flatten().enumerate() {
            let text = patch["patch"].as_str().unwrap_or_default();
            check_inline(text, Role::Patch).map_err(|why| format!("{spec}.patches[{index}]: {why}"))?;
            // A `path` would be followed unchecked.
            let mut checked = json!({"patch": text});
            patch.get("target").into_iter().for_each(|target| checked["target"] = target.clone());
            *patch = checked;
        }
        let is_there =
            |it: &String| self.resolve(directory, it).is_ok_and(|it| !files_below(self.artifact, &it).is_empty());
        let takes_all = !overlay.ignore_missing_components;
        overlay.components.iter_mut().for_each(|components| components.retain(|it| takes_all || is_there(it)));
        for component in overlay.components.iter().flatten() {
            self.follow_resource(directory, component).map_err(|why| format!("{spec}.components: {why}"))?;
        }
        let root = self.kustomization_in(directory).cloned().unwrap_or_else(|| self.generate(directory));
        self.add_kustomization(directory, &root, &overlay)?;
        while let Some((directory, file)) = self.pending.pop() {
            self.add_kustomization(&directory, &file, &Overlay::default())?;
        }
        Ok(())
    }

    fn file(&self, path: &str) -> Option<&File> {
        self.artifact.binary_search_by(|file| (*file.path).cmp(path)).ok().map(|at| &self.artifact[at])
    }

    fn kustomization_in(&self, directory: &str) -> Option<&File> {
        FILE_NAMES.iter().find_map(|name| self.file(&path::join(directory, name)))
    }

    /// Every YAML file below `directory`; a directory with a kustomization of its own counts as one.
    fn generate(&mut self, directory: &str) -> File {
        let resource = |relative: &str| {
            let nested =
                path::ancestors(relative).find(|above| self.kustomization_in(&path::join(directory, above)).is_some());
            let is_manifest = relative.ends_with(".yaml") || relative.ends_with(".yml");
            nested.or(is_manifest.then_some(relative)).map(|entry| format!("./{entry}"))
        };
        let mut resources: Vec<String> = files_below(self.artifact, directory)
            .iter()
            .filter_map(|file| resource(path::below(&file.path, directory)?))
            .collect();
        resources.dedup();
        self.may_be_empty &= !resources.is_empty();
        let text =
            json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": resources})
                .to_string();
        File { path: path::join(directory, FILE_NAMES[0]).into(), executable: false, blob: Blob::inline(text) }
    }

    fn add_kustomization(&mut self, directory: &str, file: &File, overlay: &Overlay) -> Result<(), String> {
        let located = |error: yaml::Error| format!("{}:{error}", file.path);
        let document = rewrite::read(&read(file)?).map_err(located)?;
        let lists_resources = document.fields().iter().any(|field| {
            let is_list = matches!(field.value.value, yaml::Value::List(_));
            is_list && ["resources", "bases"].iter().any(|name| field.key.text.eq_ignore_ascii_case(name))
        });
        self.may_be_empty &= lists_resources || texts(&document, &["kind"]).any(|kind| kind == "Component");
        self.follow(&document, directory).map_err(|why| format!("{}: {why}", file.path))?;
        let blob = Blob::inline(rewrite::write(&document, overlay));
        self.files.insert(file.path.clone(), File { blob, ..file.clone() });
        Ok(())
    }

    /// Follows the references of a kustomization, or of a built-in plugin's configuration.
    fn follow(&mut self, node: &Node, directory: &str) -> Result<(), String> {
        if kustomization::uses_helm(node) {
            return Err("uses helmCharts, which is not run; render the chart into Git, or use a HelmRelease".into());
        }
        for (usage, text) in kustomization::references(node) {
            match usage {
                Usage::Resource => self.follow_resource(directory, text)?,
                Usage::InlinePatch => drop(check_inline(text, Role::Patch)?),
                Usage::PatchOrInline => drop(self.take_or_check(directory, text, Role::Patch)?),
                Usage::Patch => drop(self.take(directory, text, Role::Patch)?),
                Usage::Bytes => drop(self.take(directory, text, Role::Bytes)?),
                Usage::Variables => drop(self.take(directory, text, Role::Variables)?),
                Usage::Settings => drop(self.take(directory, text, Role::Settings)?),
                Usage::Plugins => {
                    let configurations = self.take_or_check(directory, text, Role::Plugins)?;
                    configurations.iter().try_for_each(|configuration| self.follow_plugin(configuration, directory))?;
                }
            }
        }
        Ok(())
    }

    fn follow_resource(&mut self, directory: &str, reference: &str) -> Result<(), String> {
        let place = self.resolve(directory, reference)?;
        match self.kustomization_in(&place).cloned() {
            Some(file) if self.seen_directories.insert(place.clone()) => self.pending.push((place, file)),
            Some(_) => {}
            None => {
                self.may_be_empty = false;
                self.take(directory, reference, Role::Resources)?;
            }
        }
        Ok(())
    }

    fn follow_plugin(&mut self, configuration: &Node, directory: &str) -> Result<(), String> {
        if !kustomization::is_built_in(configuration) {
            return Err("uses a plugin, which is not run; only configurations with apiVersion: builtin are".into());
        }
        self.follow(configuration, directory)
    }

    fn resolve(&self, directory: &str, reference: &str) -> Result<String, String> {
        let inside = path::clean(&path::join(directory, reference)).ok().filter(|_| !reference.starts_with('/'));
        let first = reference.split('/').next().unwrap_or_default().to_lowercase();
        // kustomize tries a file before a repository, so `system:reader.yaml` is local.
        let is_file = inside.as_ref().is_some_and(|place| self.file(place).is_some()) && !first.starts_with("http");
        if kustomization::looks_remote(reference) && !is_file {
            self.has_met_remote.set(true);
            let shown = reference.rsplit('@').next().unwrap_or_default().split('?').next().unwrap_or_default();
            return Err(format!(
                "{shown:?} is a remote base or file, which is not fetched; add it to the Bundle as an include"
            ));
        }
        inside.ok_or_else(|| format!("{reference:?} is outside the artifact; add it to the Bundle as an include"))
    }

    fn take_or_check(&mut self, directory: &str, entry: &str, role: Role) -> Result<Vec<Node>, String> {
        if is_inline(entry) { check_inline(entry, role) } else { self.take(directory, entry, role) }
    }

    /// Lets kustomize see one file, and gives its documents.
    fn take(&mut self, directory: &str, reference: &str, role: Role) -> Result<Vec<Node>, String> {
        let place = self.resolve(directory, reference)?;
        let mut file = self.file(&place).cloned().ok_or_else(|| {
            format!(
                "{reference:?} is no file of the artifact, nor a base with a kustomization; correct it, or include it"
            )
        })?;
        // A plugin's paths are relative to each kustomization that uses it, so it is followed each time.
        if !self.taken.insert((file.path.clone(), role)) && role != Role::Plugins {
            return Ok(Vec::new());
        }
        let bytes = read(&file)?;
        if !self.takes_encrypted && is_encrypted(&bytes) {
            return Err(format!(
                "{place:?} is encrypted with SOPS, which Sheaf does not decrypt; apply it with a Flux Kustomization"
            ));
        }
        if role == Role::Bytes {
            return Ok(Vec::new());
        }
        let prepared = text::prepare(&bytes, role).map_err(|error| format!("{place}:{error}"))?;
        if prepared.text.as_bytes() != bytes {
            file.blob = Blob::inline(prepared.text);
        }
        self.files.entry(file.path.clone()).or_insert(file);
        Ok(prepared.documents)
    }

    /// Adds the files that generators copy, which must stay byte for byte even if they are read as text too.
    fn finish(mut self) -> Result<Plan, String> {
        for (path, _) in self.taken.iter().filter(|(_, role)| *role == Role::Bytes) {
            let Some(original) = self.file(path).cloned() else { continue };
            if let Some(as_text) = self.files.get(path).filter(|file| file.blob.digest != original.blob.digest)
                && !text::reads_alike(&read(&original)?, &String::from_utf8_lossy(&read(as_text)?))
            {
                return Err(format!(
                    "{path:?} is both read as text and copied by a generator; save it as plain UTF-8, or use two files"
                ));
            }
            self.files.insert(path.clone(), original);
        }
        Ok(Plan { files: self.files.into_values().collect(), may_be_empty: self.may_be_empty })
    }
}

/// Inline YAML stands where a file's name could. What could also be a way out is not taken for it.
fn is_inline(text: &str) -> bool {
    let looks_like_path =
        text.starts_with('/') || text.split('/').any(|name| name == "..") || text.to_lowercase().starts_with("http");
    !looks_like_path
        && match yaml::parse_as(Dialect::Kustomize, text.as_bytes()) {
            Ok(documents) => documents.first().is_some_and(|first| !first.fields().is_empty()),
            // It is refused either way, and as YAML without being quoted.
            Err(_) => text.contains('\n'),
        }
}

/// SOPS ends each format that it writes with an encrypted checksum.
pub(super) fn is_encrypted(bytes: &[u8]) -> bool {
    let Ok(text) = encoding::decode(bytes) else { return false };
    let follows_mac = |(at, _): (usize, &str)| text[..at].trim_end_matches([' ', '"', '\'', ':', '=']).ends_with("mac");
    text.contains("sops") && text.match_indices("ENC[AES256_GCM,").any(follows_mac)
}
