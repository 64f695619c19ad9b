//! The fields in which a kustomization, or the configuration of a built-in plugin, names files.

use crate::support::yaml::Node;

pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// Those of kustomize 5.8.
const KNOWN_FIELDS: &str = "apiversion bases buildmetadata commonannotations commonlabels components \
    configmapgenerator configurations crds generatoroptions generators helmchartinflationgenerator helmcharts \
    helmglobals images imagetags kind labels metadata nameprefix namespace namesuffix openapi patches patchesjson6902 \
    patchesstrategicmerge replacements replicas resources secretgenerator sortoptions transformers validators vars";

/// What kustomize does with a text in one of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    /// A file of objects, a directory with a kustomization, or a URL of either.
    Resource,
    InlinePatch,
    /// A file's name, or the patch itself.
    PatchOrInline,
    Patch,
    /// A generator copies it.
    Bytes,
    /// An env file.
    Variables,
    /// A file of one document.
    Settings,
    /// The name of a file with configurations of plugins, or those themselves.
    Plugins,
}

/// A field's name as Go compares it.
pub fn folded(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

/// The values of a field. `name` must be folded.
fn values<'a>(node: &'a Node, name: &'a str) -> impl Iterator<Item = &'a Node> {
    let is_named = move |key: &str| if key.is_ascii() { key.eq_ignore_ascii_case(name) } else { folded(key) == name };
    node.fields().iter().filter(move |field| is_named(&field.key.text)).flat_map(|field| {
        if field.value.items().is_empty() { std::slice::from_ref(&field.value) } else { field.value.items() }
    })
}

pub fn texts<'a>(node: &'a Node, names: &'a [&'a str]) -> impl Iterator<Item = &'a str> {
    names.iter().flat_map(|name| values(node, name)).filter_map(Node::text).filter(|text| !text.is_empty())
}

/// A plugin's paths are relative to the kustomization that uses it, wherever its configuration lies.
pub fn references(node: &Node) -> Vec<(Usage, &str)> {
    const FIELDS: [(Usage, &[&str]); 8] = [
        (Usage::Resource, &["resources", "bases", "components"]),
        (Usage::InlinePatch, &["patch", "patches", "jsonop"]),
        (Usage::PatchOrInline, &["patchesstrategicmerge", "paths"]),
        (Usage::Bytes, &["files"]),
        (Usage::Patch, &["path"]),
        (Usage::Variables, &["envs", "env"]),
        (Usage::Settings, &["crds", "configurations", "targetfilepath"]),
        (Usage::Plugins, &["generators", "transformers", "validators"]),
    ];
    const HOLDERS: [&str; 6] =
        ["patches", "patchesjson6902", "replacements", "configmapgenerator", "secretgenerator", "openapi"];
    let own = FIELDS.iter().flat_map(|&(usage, names)| {
        texts(node, names).map(move |text| match text.split_once('=') {
            Some((_key, file)) if usage == Usage::Bytes => (usage, file),
            _ => (usage, text),
        })
    });
    own.chain(HOLDERS.iter().flat_map(|name| values(node, name)).flat_map(references)).collect()
}

pub fn uses_helm(kustomization: &Node) -> bool {
    let lists = ["helmcharts", "helmchartinflationgenerator"];
    lists.iter().any(|name| values(kustomization, name).any(|chart| !chart.fields().is_empty()))
}

/// A field that a later kustomize may have, and that could name a file.
pub fn unknown_field(kustomization: &Node) -> Option<&str> {
    let set = kustomization.fields().iter().filter(|field| !field.value.is_null());
    set.map(|field| &*field.key.text)
        .find(|name| !KNOWN_FIELDS.split(' ').any(|known| known.eq_ignore_ascii_case(name)))
}

/// Whether it configures one of kustomize's own plugins, and holds no further ones.
pub fn is_built_in(configuration: &Node) -> bool {
    let nested = ["items", "generators", "transformers", "validators"];
    configuration.get("apiVersion").and_then(Node::text) == Some("builtin")
        && nested.iter().all(|name| values(configuration, name).next().is_none())
}

/// Whether kustomize would try to download it, unless a file has that name.
pub fn looks_remote(reference: &str) -> bool {
    let first = reference.split('/').next().unwrap_or_default();
    first.contains([':', '@']) || first.eq_ignore_ascii_case("github.com")
}
