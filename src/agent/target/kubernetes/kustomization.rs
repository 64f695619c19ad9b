//! Decides what kustomize gets to see: the files that a kustomization reaches, and nothing else.
//!
//! kustomize would follow a path anywhere on the agent's disk, and a URL anywhere. So each one that
//! it will follow is found here first, and must lead to a file of the artifact.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use crate::{
    compose::{Blob, File, Listing},
    model::{KubernetesTarget, path},
    yaml::{self, Node},
};

const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const MAX_FILE_SIZE: u64 = 64 << 20;

struct Plan<'a> {
    artifact: &'a [File],
    files: BTreeMap<Arc<str>, File>,
    /// Kustomizations whose references have yet to be followed, by directory.
    pending: Vec<(String, File)>,
}

/// The files to render `directory` from, with the Consumer's patches and namespace in its
/// kustomization. Blocks.
pub fn plan(artifact: &[File], directory: &str, target: &KubernetesTarget) -> Result<Listing, String> {
    let mut plan = Plan { artifact, files: BTreeMap::new(), pending: Vec::new() };
    let mut root = plan.kustomization_in(directory).cloned().unwrap_or_else(|| plan.generate(directory));
    if !target.patches.is_empty() || target.target_namespace.is_some() {
        root.blob = Blob::inline(amend(&root, target)?);
    }
    plan.files.insert(root.path.clone(), root.clone());
    plan.pending.push((directory.to_owned(), root));
    while let Some((directory, file)) = plan.pending.pop() {
        for document in documents(&file)? {
            plan.follow(&document, &directory).map_err(|why| format!("{}: {why}", file.path))?;
        }
    }
    Ok(plan.files.into_values().collect())
}

fn read(file: &File) -> Result<Vec<u8>, String> {
    if file.blob.size > MAX_FILE_SIZE {
        return Err(format!("{:?} is larger than 64 MiB; split it", file.path));
    }
    file.blob.read().map_err(|error| format!("cannot read {:?}: {error}", file.path))
}

fn documents(file: &File) -> Result<Vec<Node>, String> {
    parse(&read(file)?).map_err(|error| format!("{}:{error}", file.path))
}

/// Refuses what kustomize's parser might read otherwise than ours.
fn parse(bytes: &[u8]) -> Result<Vec<Node>, String> {
    fn has_tag(node: &Node) -> bool {
        let is_tagged = |scalar: &yaml::Scalar| scalar.tag.as_deref().is_some_and(|tag| tag != "!!str");
        matches!(&node.value, yaml::Value::Scalar(scalar) if is_tagged(scalar))
            || node.items().iter().any(has_tag)
            || node.fields().iter().any(|field| is_tagged(&field.key) || has_tag(&field.value))
    }
    let nodes = yaml::parse(bytes).map_err(|error| error.to_string())?;
    // YAML 1.1 breaks lines at these, and 1.2 does not.
    let has_old_break = encoding_rs::UTF_8.decode(bytes).0.contains(['\u{85}', '\u{2028}', '\u{2029}']);
    if has_old_break || nodes.iter().any(has_tag) {
        return Err(
            " has a YAML tag or a Unicode line break, which a kustomization may not; write the value plainly".into()
        );
    }
    Ok(nodes)
}

/// As Flux does it: after the kustomization's own patches, and in place of its namespace.
fn amend(file: &File, target: &KubernetesTarget) -> Result<String, String> {
    let mut fields = match documents(file)?.first().map(Node::to_json) {
        Some(Value::Object(fields)) => fields,
        _ => return Err(format!("{} is not a kustomization", file.path)),
    };
    if let Some(namespace) = &target.target_namespace {
        fields.insert("namespace".into(), namespace.clone().into());
    }
    let mut patches = fields.get("patches").and_then(Value::as_array).cloned().unwrap_or_default();
    patches.extend(target.patches.iter().map(|patch| json!(patch)));
    fields.insert("patches".into(), patches.into());
    Ok(Value::Object(fields).to_string())
}

/// The values of a field. Go matches field names without regard to case.
fn field<'a>(node: &'a Node, name: &'a str) -> impl Iterator<Item = &'a Node> {
    let named = node.fields().iter().filter(move |field| field.key.text.to_uppercase().to_lowercase() == name);
    named.flat_map(|field| {
        if field.value.items().is_empty() { std::slice::from_ref(&field.value) } else { field.value.items() }
    })
}

fn texts<'a>(node: &'a Node, names: &'a [&'a str]) -> impl Iterator<Item = &'a str> {
    names.iter().flat_map(|name| field(node, name)).filter_map(Node::text).filter(|text| !text.is_empty())
}

impl Plan<'_> {
    fn file(&self, path: &str) -> Option<&File> {
        self.artifact.binary_search_by(|file| (*file.path).cmp(path)).ok().map(|at| &self.artifact[at])
    }

    fn kustomization_in(&self, directory: &str) -> Option<&File> {
        NAMES.iter().find_map(|name| self.file(&path::join(directory, name)))
    }

    /// Every YAML file below `directory`; a directory with a kustomization of its own counts as one.
    fn generate(&self, directory: &str) -> File {
        let resource = |relative: &str| {
            let nested =
                path::ancestors(relative).find(|above| self.kustomization_in(&path::join(directory, above)).is_some());
            let is_manifest = relative.ends_with(".yaml") || relative.ends_with(".yml");
            nested.or(is_manifest.then_some(relative)).map(|entry| format!("./{entry}"))
        };
        let mut resources: Vec<String> =
            self.artifact.iter().filter_map(|file| resource(path::below(&file.path, directory)?)).collect();
        resources.dedup();
        let text =
            json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": resources})
                .to_string();
        File { path: path::join(directory, NAMES[0]).into(), executable: false, blob: Blob::inline(text) }
    }

    /// Follows the references of a kustomization, or of a built-in plugin's configuration.
    fn follow(&mut self, node: &Node, directory: &str) -> Result<(), String> {
        if ["helmcharts", "helmchartinflationgenerator"]
            .iter()
            .any(|name| field(node, name).any(|chart| !chart.fields().is_empty()))
        {
            return Err("uses helmCharts, which is not run; render the chart into Git, or use a HelmRelease".into());
        }
        for reference in texts(node, &["resources", "bases", "components"]) {
            let place = self.resolve(directory, reference)?;
            match self.kustomization_in(&place).cloned() {
                Some(file) if self.files.insert(file.path.clone(), file.clone()).is_none() => {
                    self.pending.push((place, file))
                }
                Some(_) => {}
                None => drop(self.take(directory, reference)?),
            }
        }
        for patch in texts(node, &["patchesstrategicmerge", "paths"]).filter(|text| !is_inline(text)) {
            self.take(directory, patch)?;
        }
        for source in texts(node, &["files"]) {
            self.take(directory, source.split_once('=').map_or(source, |(_, file)| file))?;
        }
        for file in texts(node, &["crds", "configurations", "path", "envs", "env", "targetfilepath"]) {
            self.take(directory, file)?;
        }
        for plugin in texts(node, &["generators", "transformers", "validators"]) {
            let configurations =
                if is_inline(plugin) { parse(plugin.as_bytes())? } else { documents(&self.take(directory, plugin)?)? };
            configurations.iter().try_for_each(|configuration| self.follow_plugin(configuration, directory))?;
        }
        let holders =
            ["patches", "patchesjson6902", "replacements", "configmapgenerator", "secretgenerator", "openapi"];
        holders.iter().flat_map(|name| field(node, name)).try_for_each(|holder| self.follow(holder, directory))
    }

    fn follow_plugin(&mut self, configuration: &Node, directory: &str) -> Result<(), String> {
        let is_simple = ["items", "generators", "transformers", "validators"]
            .iter()
            .all(|name| field(configuration, name).next().is_none());
        if configuration.get("apiVersion").and_then(Node::text) != Some("builtin") || !is_simple {
            return Err("uses a plugin, which is not run; only configurations with apiVersion: builtin are".into());
        }
        self.follow(configuration, directory)
    }

    fn resolve(&self, directory: &str, reference: &str) -> Result<String, String> {
        let inside = path::clean(&path::join(directory, reference)).ok().filter(|_| !reference.starts_with('/'));
        let first = reference.split('/').next().unwrap_or_default().to_lowercase();
        // kustomize tries a file before a repository, so `system:reader.yaml` is local.
        let is_file = inside.as_ref().is_some_and(|place| self.file(place).is_some()) && !first.starts_with("http");
        if (first.contains([':', '@']) || first == "github.com") && !is_file {
            let shown = reference.rsplit('@').next().unwrap_or_default().split('?').next().unwrap_or_default();
            return Err(format!(
                "{shown:?} is a remote base or file, which is not fetched; add it to the Bundle as an include"
            ));
        }
        inside.ok_or_else(|| format!("{reference:?} is outside the artifact; add it to the Bundle as an include"))
    }

    /// Lets kustomize see one file.
    fn take(&mut self, directory: &str, reference: &str) -> Result<File, String> {
        let place = self.resolve(directory, reference)?;
        let file = self.file(&place).cloned();
        let file = file.ok_or_else(|| {
            format!(
                "{reference:?} is no file of the artifact, nor a base with a kustomization; correct it, or include it"
            )
        })?;
        if !self.files.contains_key(&file.path) && is_encrypted(&read(&file)?) {
            return Err(format!(
                "{place:?} is encrypted with SOPS, which Sheaf does not decrypt; apply it with a Flux Kustomization"
            ));
        }
        Ok(self.files.entry(file.path.clone()).or_insert(file).clone())
    }
}

/// Inline YAML stands where a file's name could. What could also be a way out is not taken for it.
fn is_inline(text: &str) -> bool {
    let looks_like_path =
        text.starts_with('/') || text.split('/').any(|name| name == "..") || text.to_lowercase().starts_with("http");
    !looks_like_path
        && yaml::parse(text.as_bytes()).is_ok_and(|nodes| nodes.first().is_some_and(|node| !node.fields().is_empty()))
}

/// SOPS ends each format that it writes with an encrypted checksum.
fn is_encrypted(bytes: &[u8]) -> bool {
    let text = encoding_rs::UTF_8.decode(bytes).0;
    let follows_mac = |(at, _): (usize, &str)| text[..at].trim_end_matches([' ', '"', '\'', ':', '=']).ends_with("mac");
    text.contains("sops") && text.match_indices("ENC[AES256_GCM,").any(follows_mac)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compose::testing::{file, listing};

    fn planned(files: &[(&str, &str)]) -> Result<Vec<String>, String> {
        let artifact = listing(files.iter().map(|(path, text)| file(path, text)));
        let files = plan(&artifact, "app", &serde_json::from_str("{}").unwrap())?;
        Ok(files.iter().map(|file| file.path.to_string()).collect())
    }

    #[test]
    fn only_what_is_reached_is_copied() {
        let overlay =
            "resources: [../base]\npatches: [{path: ../p.yaml}]\nconfigMapGenerator: [{name: a, files: [k=data.txt]}]";
        let files = [
            ("app/kustomization.yaml", overlay),
            ("app/data.txt", ""),
            ("base/Kustomization", "resources: [a.yaml]"),
            ("base/a.yaml", ""),
            ("base/b.yaml", ""),
            ("p.yaml", ""),
        ];
        assert_eq!(
            planned(&files).unwrap(),
            ["app/data.txt", "app/kustomization.yaml", "base/Kustomization", "base/a.yaml", "p.yaml"]
        );
    }

    #[test]
    fn a_file_may_have_a_colon_in_its_name() {
        assert_eq!(
            planned(&[("app/kustomization.yaml", "resources: ['system:a.yaml']"), ("app/system:a.yaml", "")])
                .unwrap()
                .len(),
            2
        );
    }

    #[test]
    fn no_field_leads_out_of_the_artifact() {
        for reference in [
            "/etc/hostname",
            "../../outside",
            "https://git.example.com/a.yaml",
            "git@git.example.com:a/b",
            "github.com/a/b",
        ] {
            for template in [
                "resources: ['@']",
                "Bases: ['@']",
                "reſources: ['@']",
                "components: ['@']",
                "crds: ['@']",
                "configurations: ['@']",
                "openapi: {path: '@'}",
                "patches: [{path: '@'}]",
                "patchesJson6902: [{path: '@'}]",
                "patchesStrategicMerge: ['@']",
                "replacements: [{path: '@'}]",
                "configMapGenerator: [{files: ['key=@']}]",
                "secretGenerator: [{envs: ['@']}]",
                "transformers: ['@']",
                "generators: [plugin.yaml]",
            ] {
                let plugin = format!("apiVersion: builtin\nkind: ConfigMapGenerator\nfiles: ['{reference}']");
                let error = planned(&[
                    ("app/kustomization.yaml", &template.replace('@', reference)),
                    ("app/plugin.yaml", &plugin),
                ])
                .unwrap_err();
                assert!(error.contains("outside the artifact") || error.contains("remote base"), "{template}: {error}");
            }
        }
    }

    #[test]
    fn plugins_tags_and_sops_are_refused_by_name() {
        for (kustomization, other, expected) in [
            ("transformers: [other]", "apiVersion: example.com/v1\nkind: Exec", "plugin"),
            ("resources: [!!binary b3RoZXI=]", "", "YAML tag"),
            ("resources: [other]", "sops:\n  mac: ENC[AES256_GCM,data:x]", "\"app/other\" is encrypted with SOPS"),
            (
                "secretGenerator: [{envs: [other]}]",
                "sops_mac=ENC[AES256_GCM,data:x]",
                "\"app/other\" is encrypted with SOPS",
            ),
            ("secretGenerator: [{files: [other]}]", "{\"sops\": {\"mac\": \"ENC[AES256_GCM,data:x]\"}}", "SOPS"),
        ] {
            let error = planned(&[("app/kustomization.yaml", kustomization), ("app/other", other)]).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }
}
