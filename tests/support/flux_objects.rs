//! Flux's objects with an interval of a day, so that no timer of their own runs them, and files for them to apply.

use serde_json::{Value, json};

use super::{cluster::flux_object, git::Repo, object, split_name, with};

/// A label's value that the API server refuses, which fails an apply or an upgrade.
pub const BROKEN: &str = "not valid!";

/// A label that makes the stand-in for Flux miss the first artifact of an object's source. Flux seldom does.
pub const MISSES_SOURCE: &str = "misses-source";

pub fn git_repository(name: &str, repo: &Repo) -> Value {
    flux_object("GitRepository", name, json!({"url": repo.url, "ref": {"branch": "main"}, "interval": "24h"}))
}

pub fn from_git(name: &str) -> Value {
    json!({"kind": "GitRepository", "name": name})
}

pub fn from_artifact(name: &str) -> Value {
    json!({"kind": "ExternalArtifact", "name": name})
}

pub fn after(names: &[impl AsRef<str>]) -> Value {
    json!({"dependsOn": names.iter().map(|name| json!({"name": name.as_ref()})).collect::<Vec<_>>()})
}

/// Applies the directory of its own name.
pub fn kustomization(name: &str, source: Value, spec: Value) -> Value {
    let (namespace, path) = split_name(name);
    let common =
        json!({"sourceRef": source, "path": path, "targetNamespace": namespace, "prune": true, "interval": "24h"});
    flux_object("Kustomization", name, with(common, spec))
}

/// Installs the directory `chart` of a GitRepository, or an ExternalArtifact.
pub fn helm_release(name: &str, source: Value, spec: Value) -> Value {
    let chart = match source["kind"].as_str() {
        Some("ExternalArtifact") => json!({"chartRef": source}),
        _ => json!({"chart": {"spec": {"chart": "chart", "sourceRef": source}}}),
    };
    flux_object("HelmRelease", name, with(with(chart, json!({"interval": "24h"})), spec))
}

fn labelled(name: &str, value: &str) -> String {
    let metadata = json!({"name": name, "labels": {"value": value}});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": value}}).to_string()
}

/// Writes the directory `name`, with a ConfigMap of that name.
pub fn write_directory(repo: &Repo, name: &str, value: &str) {
    repo.write(&format!("{name}/map.yaml"), labelled(name, value));
}

/// Writes the directory `chart`, with a ConfigMap that is named after the release.
pub fn write_chart(repo: &Repo, version: u32, value: &str) {
    repo.write("chart/Chart.yaml", format!("apiVersion: v2\nname: app\nversion: 1.0.{version}\n"));
    repo.write("chart/templates/map.yaml", labelled("{{ .Release.Name }}", value));
}

/// A ConfigMap or a Secret that serves as Helm's values and as variables.
pub fn values(kind: &str, name: &str, word: &str) -> Value {
    let field = if kind == "Secret" { "stringData" } else { "data" };
    object(kind, name, json!({field: {"word": format!("word: {word}")}}))
}

/// The part of a spec that takes values from it.
pub fn reading(applier: &str, kind: &str, name: &str) -> Value {
    match applier {
        "Kustomization" => json!({"postBuild": {"substituteFrom": [{"kind": kind, "name": name}]}}),
        _ => json!({"valuesFrom": [{"kind": kind, "name": name, "valuesKey": "word"}]}),
    }
}
