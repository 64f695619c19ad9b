//! Selectors for the parts of the page, and objects to show on it.

use serde_json::{Value, json};

use crate::support::{git::Repo, server::Server, *};

pub const HOSTILE: &str = "<script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>";

pub fn node(id: &str, state: &str) -> String {
    format!(".node[data-id='{id}'][data-state='{state}']")
}

pub fn tab(name: &str) -> String {
    format!("[role=tab][data-key={name}]")
}

/// A file in the Files or the Diff tab.
pub fn file(path: &str) -> String {
    format!("#panel .file[data-key='{path}']")
}

pub fn directory(name: &str, bundle: &str, after: &[&str]) -> Value {
    let edges: Vec<Value> = after.iter().map(|name| json!({"name": name})).collect();
    consumer(name, bundle, json!({"dependsOn": edges, "target": {"directory": {"path": split_name(name).1}}}))
}

/// A Bundle of a whole repository.
pub fn whole(name: &str, repo: &Repo) -> Value {
    bundle(name, json!([repo.include("app", json!({}))]))
}

/// Commits, has the Bundle `shop` poll, and returns the revision that it then serves.
pub fn push(server: &Server, repo: &Repo, files: &[(&str, &str)]) -> String {
    repo.commit(files);
    revision(&server.reconcile("shop"))
}
