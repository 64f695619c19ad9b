//! Builds the kustomizations of `deploy/`, which are part of the binary, without kustomize.
//!
//! It knows only the fields that they use, and refuses any other. `tests/cluster/deploy.rs` compares it with kustomize.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    cluster::json::text,
    model::path,
    support::yaml::{self, Node},
};

macro_rules! embed {
    ($($path:literal,)*) => { &[$(($path, include_str!(concat!("../../../", $path)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "api/crds/bundles.yaml",
    "api/crds/bundlesets.yaml",
    "api/crds/consumers.yaml",
    "api/crds/kustomization.yaml",
    "deploy/base/kustomization.yaml",
    "deploy/base/network.yaml",
    "deploy/base/rbac.yaml",
    "deploy/base/server.yaml",
    "deploy/kustomization.yaml",
    "deploy/replicas/budget.yaml",
    "deploy/replicas/kustomization.yaml",
    "deploy/replicas/server.yaml",
    "deploy/tls/kustomization.yaml",
    "deploy/wake/binding.yaml",
    "deploy/wake/kustomization.yaml",
    "deploy/wake/role.yaml",
];

const KINDS_WITHOUT_NAMESPACE: [&str; 3] = ["CustomResourceDefinition", "ClusterRole", "ClusterRoleBinding"];

/// Only an edit of `deploy/` can cause this.
#[derive(Debug, thiserror::Error)]
#[error("the built-in {file} cannot be used: {cause}; build deploy/ with kustomize instead")]
pub struct Error {
    file: String,
    cause: String,
}

impl Error {
    fn new(file: &str, cause: impl ToString) -> Self {
        Self { file: file.to_owned(), cause: cause.to_string() }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Kustomization {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    #[serde(rename = "kind")]
    _kind: String,
    namespace: Option<String>,
    resources: Vec<String>,
    labels: Vec<Labels>,
    patches: Vec<Patch>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Labels {
    pairs: Map<String, Value>,
}

/// A JSON patch of a target, or the deletion of the object that it names.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Patch {
    target: Option<Target>,
    path: Option<String>,
    patch: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Target {
    kind: String,
    name: String,
}

/// Adds the objects of a directory to `objects`, and then changes them all, as kustomize does for a component.
pub fn build(directory: &str, mut objects: Vec<Value>) -> Result<Vec<Value>, Error> {
    let file = path::join(directory, "kustomization.yaml");
    let own = Kustomization::deserialize(only(read(&file)?)).map_err(|cause| Error::new(&file, cause))?;
    for resource in &own.resources {
        let resource = path::clean(&path::join(directory, resource)).map_err(|cause| Error::new(&file, cause))?;
        objects.extend(if resource.ends_with(".yaml") { read(&resource)? } else { build(&resource, Vec::new())? });
    }
    for patch in &own.patches {
        let documents = match &patch.path {
            Some(name) => read(&path::join(directory, name))?,
            None => parse(&file, patch.patch.as_deref().unwrap_or_default())?,
        };
        apply(only(documents), patch.target.as_ref(), &mut objects).map_err(|cause| Error::new(&file, cause))?;
    }
    for object in &mut objects {
        if let Some(namespace) = &own.namespace {
            set_namespace(object, namespace);
        }
        for Labels { pairs } in &own.labels {
            json_patch::merge(object, &json!({"metadata": {"labels": pairs}}));
        }
    }
    Ok(objects)
}

fn read(file: &str) -> Result<Vec<Value>, Error> {
    let found = FILES.iter().find(|(name, _)| *name == file);
    parse(file, found.ok_or_else(|| Error::new(file, "it is not among the embedded files"))?.1)
}

fn parse(file: &str, content: &str) -> Result<Vec<Value>, Error> {
    let documents = yaml::parse(content.as_bytes()).map_err(|cause| Error::new(file, cause))?;
    Ok(documents.iter().map(Node::to_json).collect())
}

/// Null unless there is exactly one.
fn only(documents: Vec<Value>) -> Value {
    <[Value; 1]>::try_from(documents).map_or(Value::Null, |[document]| document)
}

fn apply(patch: Value, target: Option<&Target>, objects: &mut Vec<Value>) -> Result<(), String> {
    let find = |kind: &str, name: &str| {
        let found = objects.iter().position(|it| it["kind"] == kind && it["metadata"]["name"] == name);
        found.ok_or_else(|| format!("there is no {kind} {name} to patch"))
    };
    match target {
        Some(Target { kind, name }) => {
            let at = find(kind, name)?;
            let operations = json_patch::Patch::deserialize(patch).map_err(|error| error.to_string())?;
            json_patch::patch(&mut objects[at], &operations).map_err(|error| error.to_string())
        }
        None if patch["$patch"] == "delete" => {
            let at = find(text(&patch, "/kind"), text(&patch, "/metadata/name"))?;
            objects.remove(at);
            Ok(())
        }
        None => Err("a patch must be a JSON patch with a target, or a deletion".into()),
    }
}

fn set_namespace(object: &mut Value, namespace: &str) {
    if !KINDS_WITHOUT_NAMESPACE.contains(&text(object, "/kind")) {
        object["metadata"]["namespace"] = namespace.into();
    }
    let subjects = object.get_mut("subjects").and_then(Value::as_array_mut).into_iter().flatten();
    for account in subjects.filter(|subject| subject["kind"] == "ServiceAccount") {
        account["namespace"] = namespace.into();
    }
}
