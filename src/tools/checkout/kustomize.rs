//! As much of `kustomize build` as decides the names, the namespaces and the `dependsOn` of Flux's objects.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{
    Gap, Object, Tree,
    object::weight,
    patch::{Patch, Selector},
    sources::Artifact,
    tree::{KUSTOMIZATION_FILES, is_yaml},
};
use crate::{
    cluster::json::{list, text},
    model::path,
    support::yaml::{self, Dialect, Node},
};

const MAX_DEPTH: usize = 64;
const WORK_OF_DIRECTORY: usize = 80;
/// They decide which object it is, what it waits for, and what it reads.
const DECIDING_FIELDS: [&str; 6] =
    ["metadata.name", "spec.dependsOn", "spec.path", "spec.targetNamespace", "spec.components", "spec.sourceRef"];

/// What builds have come across besides objects.
#[derive(Default)]
pub struct Trace {
    pub files: BTreeSet<String>,
    pub gaps: Vec<Gap>,
}

pub struct Builder<'a> {
    tree: &'a Tree,
    artifact: &'a Artifact,
    trace: &'a mut Trace,
    /// The Kustomization's `targetNamespace`, which also holds for whatever cannot be read.
    namespace: &'a str,
    open: Vec<String>,
}

/// A kustomization file, or the spec of the Flux Kustomization, which adds to the outermost one.
struct Settings {
    value: Value,
    file: String,
    node: Option<Node>,
}

impl Settings {
    fn place(&self, tree: &Tree, field: &str) -> String {
        self.node.as_ref().map_or_else(|| tree.show(&self.file), |node| tree.place(&self.file, node.locate(field).line))
    }

    /// Each entry of a list, with its place.
    fn entries<'a>(&'a self, tree: &'a Tree, field: &'a str) -> impl Iterator<Item = (&'a Value, String)> {
        list(&self.value[field])
            .enumerate()
            .map(move |(at, entry)| (entry, self.place(tree, &format!("{field}[{at}]"))))
    }
}

/// The objects in a file or a directory of the artifact, as `applier` would build them.
pub fn build(tree: &Tree, artifact: &Artifact, path: &str, applier: Option<&Object>, trace: &mut Trace) -> Vec<Object> {
    let namespace = applier.map_or("", |applier| text(applier.spec(), "/targetNamespace"));
    let mut builder = Builder { tree, artifact, trace, namespace, open: Vec::new() };
    if let Some(file) = artifact.file(tree, path) {
        return builder.file(&file);
    }
    let added = applier.map(|it| Settings {
        value: it.spec().clone(),
        file: it.file.clone(),
        node: it.node.get("spec").cloned(),
    });
    builder.directory(path, added.as_ref(), Vec::new())
}

impl Builder<'_> {
    fn gap(&mut self, why: String) {
        self.trace.gaps.push(Gap::within(why, None, self.namespace));
    }

    fn file(&mut self, file: &str) -> Vec<Object> {
        let manifests = self.tree.manifests(file);
        self.trace.files.insert(file.to_owned());
        self.trace.gaps.extend(manifests.fault.clone());
        let has_room = self.tree.spend(1 + manifests.objects.iter().map(|it| weight(&it.value)).sum::<usize>());
        if has_room { manifests.objects.clone() } else { Vec::new() }
    }

    fn kustomization_in(&self, directory: &str) -> Option<String> {
        KUSTOMIZATION_FILES.iter().find_map(|name| self.artifact.file(self.tree, &path::join(directory, name)))
    }

    fn settings(&mut self, directory: &str) -> Settings {
        let Some(file) = self.kustomization_in(directory) else {
            return Settings { value: json!({"resources": self.scan(directory)}), file: directory.into(), node: None };
        };
        self.trace.files.insert(file.clone());
        let documents = self.tree.documents(&file).map_err(|why| self.gap(why));
        let node = documents.ok().and_then(|documents| documents.first().cloned());
        Settings { value: node.as_ref().map(Node::to_json).unwrap_or_default(), file, node }
    }

    /// Flux takes every YAML file below a directory that has no kustomization, and one that has as a whole.
    fn scan(&self, directory: &str) -> BTreeSet<String> {
        let files = self.artifact.below(self.tree, directory);
        self.tree.spend(files.len());
        let resource = |file: &String| {
            let mut above = path::ancestors(file);
            let nested = above.find(|above| self.kustomization_in(&path::join(directory, above)).is_some());
            nested.or(is_yaml(file).then_some(file)).map(str::to_owned)
        };
        files.iter().filter_map(resource).collect()
    }

    /// A component is given the objects so far, and a base none.
    fn directory(&mut self, directory: &str, added: Option<&Settings>, mut objects: Vec<Object>) -> Vec<Object> {
        if !self.tree.spend(WORK_OF_DIRECTORY + objects.len()) {
            return objects;
        }
        self.open.push(directory.to_owned());
        let (tree, own) = (self.tree, self.settings(directory));
        let both = || [&own].into_iter().chain(added);
        for (entry, place) in own.entries(tree, "resources").chain(own.entries(tree, "bases")) {
            let found = self.resource(directory, entry.as_str().unwrap_or_default(), &place, Vec::new());
            objects.extend(found);
        }
        for (entry, place) in both().flat_map(|it| it.entries(tree, "components")) {
            objects = self.resource(directory, entry.as_str().unwrap_or_default(), &place, objects);
        }
        let patches =
            own.entries(tree, "patchesStrategicMerge").chain(both().flat_map(|it| it.entries(tree, "patches")));
        for (entry, place) in patches {
            self.patch(directory, entry, place, &mut objects);
        }
        let setting = |of_flux: &str, of_file: &str| {
            let given = added.map(|added| text(&added.value, of_flux)).filter(|it| !it.is_empty());
            given.unwrap_or(text(&own.value, of_file))
        };
        let (prefix, suffix) = (setting("/namePrefix", "/namePrefix"), setting("/nameSuffix", "/nameSuffix"));
        rename(tree, &mut objects, &own.value, setting("/targetNamespace", "/namespace"), [prefix, suffix]);
        for (entry, place) in own.entries(tree, "patchesJson6902") {
            self.patch(directory, entry, place, &mut objects);
        }
        self.note_the_rest(directory, &own, !(prefix.is_empty() && suffix.is_empty()), &mut objects);
        self.open.pop();
        objects
    }

    fn resource(&mut self, directory: &str, entry: &str, place: &str, mut objects: Vec<Object>) -> Vec<Object> {
        let path = resolve(directory, entry);
        if let Some(file) = path.as_ref().and_then(|path| self.artifact.file(self.tree, path)) {
            objects.extend(self.file(&file));
            return objects;
        }
        let why = match path.filter(|path| self.kustomization_in(path).is_some()) {
            Some(path) if self.open.contains(&path) => format!("{entry:?} includes itself"),
            Some(_) if self.open.len() >= MAX_DEPTH => format!("bases are nested more than {MAX_DEPTH} deep"),
            Some(path) => return self.directory(&path, None, objects),
            // A URL may hold a password.
            None if entry.contains([':', '@']) || entry.starts_with("github.com/") => {
                "a remote base is not fetched".to_owned()
            }
            None => format!("{entry:?} is neither a file of the checkout nor a directory with a kustomization"),
        };
        self.gap(format!("{place}: {why}"));
        objects
    }

    /// The documents of an entry that is a file's name, or YAML itself.
    fn documents(&mut self, directory: &str, entry: &str) -> Result<(Vec<Value>, Option<String>), String> {
        let to_json = |nodes: &[Node]| nodes.iter().map(Node::to_json).collect::<Vec<_>>();
        if let Some(file) = resolve(directory, entry).and_then(|path| self.artifact.file(self.tree, &path)) {
            self.trace.files.insert(file.clone());
            let nodes = self.tree.documents(&file)?;
            return Ok((to_json(&nodes), nodes.first().map(|first| self.tree.place(&file, first.at.line))));
        }
        let documents = to_json(&yaml::parse_as(Dialect::Kustomize, entry.as_bytes()).map_err(|it| it.to_string())?);
        if documents.iter().any(Value::is_string) { Err("its file is not there".into()) } else { Ok((documents, None)) }
    }

    fn patch(&mut self, directory: &str, entry: &Value, place: String, objects: &mut Vec<Object>) {
        let written = entry.as_str().or(entry["path"].as_str()).unwrap_or(text(entry, "/patch"));
        let (documents, in_file) = match self.documents(directory, written) {
            Ok((documents, in_file)) => (Ok(documents), in_file),
            Err(why) => (Err(why), None),
        };
        let size = documents.iter().flatten().map(weight).sum::<usize>();
        if self.tree.spend(size + objects.len() * documents.as_ref().map_or(1, Vec::len)) {
            Patch { documents, target: entry["target"].clone(), place: in_file.unwrap_or(place) }
                .apply(self.tree, objects);
        }
    }

    /// What is not carried out leaves a gap, or a doubt on the objects that it could change.
    fn note_the_rest(&mut self, directory: &str, own: &Settings, is_renamed: bool, objects: &mut [Object]) {
        let tree = self.tree;
        for field in ["generators", "helmCharts"].into_iter().filter(|field| list(&own.value[field]).len() > 0) {
            self.gap(format!("{}: {field} are not run", own.place(tree, field)));
        }
        let follows_names = is_renamed && list(&own.value["configurations"]).len() > 0;
        for (field, applies) in
            [("transformers", list(&own.value["transformers"]).len() > 0), ("configurations", follows_names)]
        {
            for object in objects.iter_mut().filter(|_| applies) {
                object.doubt.get_or_insert_with(|| format!("{}: {field} are not run", own.place(tree, field)));
            }
        }
        for (entry, place) in own.entries(tree, "replacements") {
            let in_file = entry["path"].as_str().and_then(|file| self.documents(directory, file).ok());
            let written = in_file.map_or_else(|| vec![entry.clone()], |(documents, _)| documents);
            let replacements =
                written.iter().flat_map(|it| it.as_array().map_or(std::slice::from_ref(it), Vec::as_slice));
            for target in replacements.flat_map(|replacement| list(&replacement["targets"])) {
                let sets = |start: &str| list(&target["fieldPaths"]).any(|it| text(it, "").starts_with(start));
                let matters = DECIDING_FIELDS.into_iter().any(sets);
                let (selector, why) = (Selector::new(&target["select"]), format!("{place}: replacements are not made"));
                let selected =
                    objects.iter_mut().filter(|it| matters && it.applier().is_some() && selector.selects(it));
                let count = selected.map(|object| object.doubt = Some(why.clone())).count();
                if count > 0 && list(&target["fieldPaths"]).any(|it| it == "metadata.name" || it == "spec.path") {
                    self.gap(why);
                }
            }
        }
        // A generator's files may be a chart's values, which are searched for Flux's flags.
        for file in list(&own.value["configMapGenerator"]).flat_map(|it| list(&it["files"])).filter_map(Value::as_str) {
            let path = resolve(directory, file.rsplit('=').next().unwrap_or(file)).filter(|path| is_yaml(path));
            self.trace.files.extend(path.and_then(|path| self.artifact.file(tree, &path)));
        }
    }
}

pub fn resolve(directory: &str, entry: &str) -> Option<String> {
    path::clean(&path::join(directory, entry)).ok().filter(|_| !entry.starts_with('/'))
}

fn rename(tree: &Tree, objects: &mut [Object], settings: &Value, namespace: &str, [prefix, suffix]: [&str; 2]) {
    let labels = list(&settings["labels"]).map(|entry| ("labels", &entry["pairs"]));
    let common = [("labels", &settings["commonLabels"]), ("annotations", &settings["commonAnnotations"])];
    let marks: Vec<_> = labels.chain(common).filter(|(_, pairs)| pairs.is_object()).collect();
    let added =
        marks.iter().map(|(_, pairs)| weight(pairs)).sum::<usize>() + weight(&json!([namespace, prefix, suffix]));
    if !tree.spend(added * objects.len()) {
        return;
    }
    for object in objects {
        if !namespace.is_empty() {
            object.set_metadata(json!({"namespace": namespace}));
        }
        if !(prefix.is_empty() && suffix.is_empty()) {
            object.set_metadata(json!({"name": format!("{prefix}{}{suffix}", object.key().name)}));
        }
        marks.iter().for_each(|(field, pairs)| object.set_metadata(json!({*field: pairs})));
    }
}
