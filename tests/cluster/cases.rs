//! Several cases in one cluster, each with a repository, a Bundle and a Consumer of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde_json::{Value, json};

use crate::support::{cluster::*, git::*, process::run_with_input, server::Server, *};

pub struct Case<'a> {
    pub name: &'static str,
    pub cluster: &'a Cluster,
    pub server: &'a Server,
    repo: Repo,
}

type NamedCase = (&'static str, fn(&Case));

/// Runs every case, and then fails with the names of those that failed.
pub fn run_all(cases: &[NamedCase]) {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    let server = cluster.sheaf(&[]);
    cluster.grant("admin", true);
    let mut failed: Vec<&str> = Vec::new();
    for (name, run) in cases {
        let case = Case { name, cluster: &cluster, server: &server, repo: git.repo(name, &[("README", "")]) };
        cluster.apply(&[bundle(name, json!([case.repo.include("all", json!({}))]))]);
        server.reason("bundle", name, "Succeeded");
        failed.extend(catch_unwind(AssertUnwindSafe(|| run(&case))).err().map(|_| *name));
    }
    assert!(failed.is_empty(), "{failed:?}");
}

impl Case<'_> {
    /// Makes these all that the Bundle holds.
    pub fn push(&self, manifests: &[&Value]) {
        let documents: Vec<String> = manifests.iter().map(|manifest| format!("---\n{manifest}\n")).collect();
        self.repo.commit(&[("all.yaml", &documents.concat())]);
        self.server.reconcile(self.name);
    }

    /// The case's Consumer, which retries only if `spec` says so.
    pub fn consumer(&self, target: Value, spec: Value) -> Value {
        let target = json!({"kubernetes": with(json!({"serviceAccountName": "admin"}), target)});
        consumer(self.name, self.name, with(json!({"target": target, "retryInterval": "24h", "timeout": "40s"}), spec))
    }

    pub fn start(&self, manifests: &[&Value], target: Value, spec: Value) {
        self.push(manifests);
        self.cluster.apply(&[self.consumer(target, spec)]);
    }

    /// How the first attempt at the present input ends.
    #[track_caller]
    pub fn outcome(&self) -> Result<(), String> {
        let consumer = self.server.until("consumer", self.name, |consumer| {
            let status = &consumer["status"];
            has_seen_newest(consumer) && (is_true(consumer, "Ready") || status["lastFailure"].is_object())
        });
        if is_true(&consumer, "Ready") { Ok(()) } else { Err(ready_message(&consumer)) }
    }

    /// Has the Consumer apply these, and creates it if need be.
    #[track_caller]
    pub fn deploy(&self, manifests: &[&Value]) -> Result<(), String> {
        self.push(manifests);
        if self.cluster.get("consumer", self.name).is_null() {
            self.cluster.apply(&[self.consumer(json!({}), json!({}))]);
        }
        self.outcome()
    }

    /// Has the Consumer run again with the same input.
    #[track_caller]
    pub fn rerun(&self) -> Result<(), String> {
        let token = self.cluster.request("consumer", self.name);
        self.server.until("consumer", self.name, |consumer| {
            consumer["status"]["lastHandledReconcileAt"] == token && consumer["status"]["attempting"] != true
        });
        self.outcome()
    }

    /// A server-side apply by someone else.
    #[track_caller]
    pub fn apply_as(&self, manager: &str, manifest: &Value) {
        let mut kubectl = self.cluster.command("kubectl");
        kubectl.args(["apply", "--server-side", "--field-manager", manager, "-f", "-"]);
        run_with_input(&mut kubectl, manifest.to_string()).ok();
    }

    pub fn uid(&self, kind: &str, name: &str) -> String {
        self.cluster.get(kind, name)["metadata"]["uid"].as_str().unwrap().to_owned()
    }
}

pub fn map(name: &str, data: Value) -> Value {
    object("ConfigMap", name, json!({"data": data}))
}

pub fn mark(manifest: &Value, key: &str, value: &str) -> Value {
    with(manifest.clone(), json!({"metadata": {"annotations": {format!("kustomize.toolkit.fluxcd.io/{key}"): value}}}))
}

/// An object without a namespace.
pub fn global(api_version: &str, kind: &str, name: &str, fields: Value) -> Value {
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), fields)
}

/// Of apps/v1, with `container` laid over its one container.
pub fn workload(kind: &str, name: &str, container: Value) -> Value {
    let containers = [with(json!({"name": "main", "image": "main:1"}), container)];
    let template = json!({"metadata": {"labels": {"app": "a"}}, "spec": {"containers": containers}});
    let spec = json!({"selector": {"matchLabels": {"app": "a"}}, "template": template});
    object(kind, name, json!({"apiVersion": "apps/v1", "spec": spec}))
}

pub fn job(name: &str, image: &str, spec: Value) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": image}]});
    object("Job", name, json!({"apiVersion": "batch/v1", "spec": with(json!({"template": {"spec": pod}}), spec)}))
}

pub fn claim(name: &str, spec: Value) -> Value {
    let usual = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("PersistentVolumeClaim", name, json!({"spec": with(usual, spec)}))
}

/// Defines `kind` in example.com. Each version has these properties of its spec, and the last is stored.
pub fn crd(kind: &str, versions: &[(&str, Value)]) -> Value {
    let version = |(name, properties): &(&str, Value)| {
        let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let properties = json!({"spec": {"type": "object", "properties": properties}, "status": status});
        json!({
            "name": name,
            "served": true,
            "storage": *name == versions[versions.len() - 1].0,
            "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
        })
    };
    let (plural, versions) = (format!("{}s", kind.to_lowercase()), Vec::from_iter(versions.iter().map(version)));
    let names = json!({"kind": kind, "plural": plural});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": versions});
    let name = format!("{plural}.example.com");
    global("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name, json!({"spec": spec}))
}

pub fn custom(kind: &str, version: &str, name: &str, spec: Value) -> Value {
    object(kind, name, json!({"apiVersion": format!("example.com/{version}"), "spec": spec}))
}
