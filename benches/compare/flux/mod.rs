//! Sheaf beside Flux's controllers, on one real API server.
//!
//! Sheaf's objects are in `default`, and Flux's under the same names in `flux-system`. Every interval
//! is a day, so only a trigger starts work, and the contenders take turns.

mod api;
pub mod builds;
pub mod chain;
pub mod consumers;
mod controllers;
pub mod fan_out;
pub mod idle;
pub mod waking;

use serde_json::{Value, json};

use self::{api::Api, controllers::Controller};
use crate::{
    Options, archives,
    report::show,
    support::{cluster::*, git::Repo, server::Server, *},
};

pub const CONTROLLERS: [&str; 4] =
    [controllers::SOURCE, controllers::WATCHER, controllers::KUSTOMIZE, "helm-controller"];

const OURS: &str = "default";
const THEIRS: &str = "flux-system";

struct Arena<'a> {
    api: Api,
    cluster: Cluster,
    options: &'a Options,
}

impl<'a> Arena<'a> {
    fn start(options: &'a Options) -> Self {
        let cluster = Cluster::start();
        cluster.install_crds_of("--components=source-controller,kustomize-controller,source-watcher");
        cluster.grant("deployer", false);
        Self { api: Api::start(&cluster), cluster, options }
    }

    /// As `deploy/` runs it, under its ServiceAccount.
    fn sheaf(&self) -> Server {
        crate::sheaf::start_with(|command| {
            command.env("KUBECONFIG", self.cluster.kubeconfig("sheaf")).args(["--kubernetes", "--agent", "-A"]);
        })
    }

    fn controller(&self, name: &str) -> Controller {
        self.controller_with(name, controllers::WORKERS)
    }

    fn controller_with(&self, name: &str, workers: usize) -> Controller {
        Controller::start(&self.cluster, &self.options.flux.as_ref().unwrap().join(name), workers)
    }

    /// Compares each of Flux's artifacts of `kind` with Sheaf's of the same name.
    fn assert_same_artifacts(&self, kind: &str) {
        let url = "/status/artifact/url";
        let (ours, theirs) = (self.api.list(OURS, "ExternalArtifact", url).0, self.api.list(THEIRS, kind, url).0);
        let compare = |(name, url): (&String, &String)| {
            archives::assert_same_files(&http::get(&ours[name]).body, &http::get(url).body)
        };
        let files: usize = theirs.iter().map(compare).sum();
        show("files, the same from both", format!("{files}, in {} artifact(s)", theirs.len()));
    }
}

fn theirs(kind: &str, name: &str, spec: Value) -> Value {
    flux_object(kind, &format!("{THEIRS}/{name}"), spec)
}

fn git_repository(name: &str, repo: &Repo, spec: Value) -> Value {
    let common = json!({"url": repo.url, "ref": {"branch": "main"}, "interval": "24h", "timeout": "10m"});
    theirs("GitRepository", name, with(common, spec))
}

/// Applies the directory `name` of a GitRepository.
fn kustomization(name: &str, source: &str, spec: Value) -> Value {
    let source = json!({"kind": "GitRepository", "name": source});
    let common =
        json!({"sourceRef": source, "path": name, "targetNamespace": THEIRS, "prune": true, "interval": "24h"});
    theirs("Kustomization", name, with(common, spec))
}

/// The same for a Bundle.
fn kubernetes_consumer(name: &str, bundle: &str, spec: Value) -> Value {
    let target = json!({"kubernetes": {"serviceAccountName": "deployer"}});
    consumer(name, bundle, with(json!({"path": name, "target": target}), spec))
}
