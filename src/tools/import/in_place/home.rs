//! Where a cluster's new objects are committed.
//!
//! They get a Kustomization for each namespace, which reads the source that Flux starts from. Flux applies nothing of a
//! Kustomization while one of its kinds or namespaces is missing. So under any other, they could keep a new cluster from
//! applying what installs Sheaf, or what makes their namespace.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Files, Rewritten,
    rewrite::{self, Saved},
};
use crate::{
    cluster::json::{key_of, list, text},
    model::{FluxId, FluxKind, Key, Kind, path},
    support::hash::Digest,
    tools::checkout::{Certainty, Deployed, KUSTOMIZATION_FILES, Object, Tree, is_within},
};

const NAME: &str = "sheaf-bundles";
/// Flux puts the name of a Kustomization into a label.
const MAX_NAME: usize = 63;
const BOOTSTRAP: &str = "flux-system";
const OBJECTS: &str = "bundles.yaml";
const KUSTOMIZATIONS: &str = "sync.yaml";

pub struct Home {
    /// What Flux reads the checkout from.
    pub source: FluxId,
    /// The directory that Flux starts at, in the tree.
    start: String,
    /// The same in the source.
    path: String,
    account: Option<String>,
}

/// Whether an earlier import has written it.
pub fn is_own(kustomization: &Object) -> bool {
    kustomization.file.ends_with(&format!("/{NAME}/{KUSTOMIZATIONS}"))
}

impl Home {
    pub fn of(tree: &Tree, cluster: &Deployed) -> Result<Self, String> {
        if cluster.certainty == Certainty::Guessed {
            return Err(
                "it cannot be told which files this cluster is given; keep each cluster's in clusters/NAME".into()
            );
        }
        let first = cluster.appliers.values().filter(|it| it.kind() == "Kustomization" && it.parent.is_none());
        let rank = |(reader, source, root): &&(Key, FluxId, String)| {
            let reader = first.clone().find(|it| it.key() == *reader);
            let path = reader.and_then(|it| path::clean(text(it.spec(), "/path")).ok());
            (
                path.is_some_and(|path| path::join(root, &path) == cluster.start),
                source.key.name == BOOTSTRAP,
                reader.is_some(),
            )
        };
        let holds_start = |(_, source, root): &&(Key, FluxId, String)| {
            source.kind != FluxKind::ExternalArtifact && is_within(&cluster.start, root)
        };
        let seen = cluster.origins.iter().filter(holds_start).max_by_key(rank);
        let by_default = tree
            .repository_of(&cluster.start)
            .filter(|_| cluster.certainty == Certainty::Declared)
            .map(|root| (FluxId { kind: FluxKind::GitRepository, key: Key::new(BOOTSTRAP, BOOTSTRAP) }, root));
        let (source, root) = seen.map(|(_, source, root)| (source.clone(), &**root)).or(by_default).ok_or(
            "no Kustomization is seen to read this checkout, so new objects have no place; name the root of the repository",
        )?;
        // Where tenants are locked down, a Kustomization without an account may do nothing.
        let beside = first.filter(|it| it.key().namespace == source.key.namespace);
        let account = beside.filter_map(|it| it.spec()["serviceAccountName"].as_str()).next().map(str::to_owned);
        let path = path::below(&cluster.start, root).unwrap_or_default().to_owned();
        Ok(Self { source, start: cluster.start.clone(), path, account })
    }

    fn directory(&self) -> String {
        path::join(&self.start, NAME)
    }

    /// Adds the objects to `files`, with all that makes Flux apply them. Returns each new object with its file.
    pub fn place(&self, tree: &Tree, objects: &[Value], files: &mut Files) -> Result<Vec<(String, Value)>, String> {
        let mut by_namespace = BTreeMap::<&str, Vec<Value>>::new();
        objects.iter().for_each(|it| by_namespace.entry(text(it, "/metadata/namespace")).or_default().push(it.clone()));
        if by_namespace.is_empty() {
            return Ok(Vec::new());
        }
        let (home, mut placed) = (self.directory(), Vec::new());
        if tree.has(&home) && !tree.has(&path::join(&home, KUSTOMIZATIONS)) {
            return Err(format!("{} is there already, and is not from an import; rename it", tree.show(&home)));
        }
        let appliers = by_namespace.keys().map(|namespace| self.kustomization(namespace)).collect();
        let of_namespaces =
            by_namespace.into_iter().map(|(namespace, all)| (path::join(&home, namespace), OBJECTS, all));
        // Flux takes a directory with a kustomization as a whole, so the parent does not see the directories below.
        for (directory, name, objects) in [(home.clone(), KUSTOMIZATIONS, appliers)].into_iter().chain(of_namespaces) {
            let file = path::join(&directory, name);
            placed.extend(append(tree, &file, objects, files)?.into_iter().map(|it| (file.clone(), it)));
            match kustomization_in(tree, &directory) {
                Some(listing) => enlist(tree, &listing, name, files)?,
                None => {
                    let listing = json!({"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": [name]});
                    append(tree, &path::join(&directory, "kustomization.yaml"), vec![listing], files)?;
                }
            }
        }
        kustomization_in(tree, &self.start).map(|listing| enlist(tree, &listing, NAME, files)).transpose()?;
        Ok(placed)
    }

    fn kustomization(&self, namespace: &str) -> Value {
        let mut spec = json!({
            "interval": "10m",
            "retryInterval": "20s",
            "path": format!("./{}/{namespace}", path::join(&self.path, NAME)),
            "prune": true,
            "sourceRef": {"kind": self.source.kind, "name": self.source.key.name},
        });
        json_patch::merge(&mut spec, &json!({"serviceAccountName": self.account}));
        let mut name = format!("{NAME}-{namespace}");
        if name.len() > MAX_NAME {
            name = format!("{}-{}", &name[..name.floor_char_boundary(MAX_NAME - 9)], &Digest::of(namespace).hex()[..8]);
        }
        let metadata = json!({"name": name, "namespace": self.source.key.namespace});
        json!({"apiVersion": Kind::Kustomization.api_version(), "kind": "Kustomization", "metadata": metadata, "spec": spec})
    }
}

fn kustomization_in(tree: &Tree, directory: &str) -> Option<String> {
    KUSTOMIZATION_FILES.iter().map(|name| path::join(directory, name)).find(|file| tree.files.contains(file))
}

/// With the changes so far.
fn current(tree: &Tree, file: &str, files: &Files) -> Result<Rewritten, String> {
    if let Some(rewritten) = files.get(file) {
        return Ok(rewritten.clone());
    }
    let before = tree.files.contains(file).then(|| tree.bytes(file)).transpose()?;
    Ok(Rewritten { after: before.clone().unwrap_or_default(), before })
}

/// Adds those that the file lacks to its end, and returns them.
fn append(tree: &Tree, file: &str, mut objects: Vec<Value>, files: &mut Files) -> Result<Vec<Value>, String> {
    let (mut rewritten, cannot) =
        (current(tree, file, files)?, || format!("{} cannot be added to; mend its YAML", tree.show(file)));
    let values = |bytes: &[u8]| rewrite::parse(bytes).map(|all| Vec::from_iter(all.iter().map(|it| it.to_json())));
    let (mut saved, present) = Saved::decode(&rewritten.after).zip(values(&rewritten.after)).ok_or_else(cannot)?;
    objects.retain(|new| present.iter().all(|old| old["kind"] != new["kind"] || key_of(old) != key_of(new)));
    if objects.is_empty() {
        return Ok(objects);
    }
    let mut added = if saved.text.is_empty() || saved.text.ends_with(['\r', '\n']) { "" } else { "\n" }.to_owned();
    for object in &objects {
        added += &format!("---\n{}", serde_saphyr::to_string(object).map_err(|error| error.to_string())?);
    }
    saved.text += &added.replace('\n', saved.line_end());
    rewritten.after = saved.encode();
    values(&rewritten.after).filter(|found| found.iter().eq(present.iter().chain(&objects))).ok_or_else(cannot)?;
    files.insert(file.to_owned(), rewritten);
    Ok(objects)
}

/// Adds an entry to a kustomization's `resources`, spelled as its neighbour is.
fn enlist(tree: &Tree, file: &str, entry: &str, files: &mut Files) -> Result<(), String> {
    let cannot =
        || format!("{entry:?} cannot be added to the resources of {}; write them as a plain list", tree.show(file));
    let mut rewritten = current(tree, file, files)?;
    let document = rewrite::parse(&rewritten.after).and_then(|all| all.into_iter().next()).ok_or_else(cannot)?;
    let mut resources = Vec::from_iter(list(&document.to_json()["resources"]).cloned());
    if resources.iter().any(|it| path::clean(text(it, "")).is_ok_and(|it| it == entry)) {
        return Ok(());
    }
    let dot = if resources.last().is_some_and(|it| text(it, "").starts_with("./")) { "./" } else { "" };
    resources.push(format!("{dot}{entry}").into());
    let patch = [(document.at, json!({"resources": resources}))];
    rewritten.after = rewrite::rewrite(&rewritten.after, &patch).map_err(|_| cannot())?;
    files.insert(file.to_owned(), rewritten);
    Ok(())
}
