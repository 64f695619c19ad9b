//! A cluster, Sheaf with its agent, and one repository as the Bundle `b`.

use serde_json::{Value, json};

use crate::support::{cluster::*, git::*, server::Server, *};

pub struct Rig {
    pub server: Server,
    pub cluster: Cluster,
    pub repo: Repo,
    _git: GitServer,
}

impl Rig {
    pub fn new(files: &[(&str, &str)], args: &[&str]) -> Self {
        let git = GitServer::start();
        let repo = git.repo("r", files);
        let rig = Self::of(git, repo, args);
        let whole = bundle("b", json!([rig.repo.include("all", json!({}))]));
        rig.cluster.apply(&[with(whole, json!({"spec": {"shareWith": ["*"]}}))]);
        rig.server.reason("bundle", "b", "Succeeded");
        rig
    }

    /// Without the Bundle.
    pub fn of(git: GitServer, repo: Repo, args: &[&str]) -> Self {
        let cluster = Cluster::start();
        let server = cluster.sheaf(args);
        cluster.grant("admin", true);
        Self { server, cluster, repo, _git: git }
    }

    /// A Consumer of the directory of its own name.
    pub fn consume(&self, name: &str, target: Value, spec: Value) {
        let target = with(json!({"serviceAccountName": "admin"}), target);
        self.cluster.apply(&[consumer(
            name,
            "default/b",
            with(json!({"path": split_name(name).1, "target": {"kubernetes": target}}), spec),
        )]);
    }

    pub fn push(&self, files: &[(&str, &str)]) {
        self.repo.commit(files);
        self.server.reconcile("b");
    }

    #[track_caller]
    pub fn settled(&self, name: &str) {
        self.server.until("consumer", name, |c| is_true(c, "Ready") && has_seen_newest(c));
    }

    #[track_caller]
    pub fn fails_with(&self, name: &str, part: &str) {
        self.server.until("consumer", name, |c| c["status"]["failures"] != 0 && ready_message(c).contains(part));
    }
}

pub const WIDGETS: &str = "apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
";

pub const DEPLOYMENT: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 1
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: web, image: web:1}]}
";

pub fn marked(manifest: String, key: &str, value: &str) -> String {
    with(
        serde_json::from_str(&manifest).unwrap(),
        json!({"metadata": {"annotations": {format!("kustomize.toolkit.fluxcd.io/{key}"): value}}}),
    )
    .to_string()
}
