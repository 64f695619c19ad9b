//! Sheaf beside Kustomizations and HelmReleases.
//!
//! Two suites run these same cases: `flux` under the real controllers, and `cluster` under a stand-in that writes
//! their statuses. Each gives its own `crate::start_flux`.

mod driving;
mod promoting;
mod random;
mod retrying;
mod waking;

use std::any::Any;

use serde_json::{Value, json};

use crate::support::{cluster::*, git::*, kube_api::*, process::*, server::Server, *};

pub struct Rig {
    pub server: Server,
    _flux: Box<dyn Any>,
    pub api: KubeApi,
    pub journal: Journal,
    _proxy: Daemon,
    pub cluster: Cluster,
    pub git: GitServer,
}

impl Rig {
    /// With only the rights of `deploy/`, unless `args` has `--wake-flux`.
    pub fn start(args: &[&str]) -> Self {
        let (git, cluster) = (GitServer::start(), Cluster::start());
        cluster.install_flux_crds();
        if args.contains(&"--wake-flux") {
            cluster.allow_waking();
        }
        let (api, _proxy) = KubeApi::start(&cluster);
        let journal = Journal::start(&api, &["Kustomization", "HelmRelease", "ExternalArtifact", "Consumer"]);
        let _flux = crate::start_flux(&cluster, &api, &git);
        Self { server: cluster.sheaf(args), _flux, api, journal, _proxy, cluster, git }
    }

    /// Commits, and has source-controller look. Returns the new revision.
    pub fn push(&self, source: &str, repo: &Repo) -> String {
        let revision = format!("main@sha1:{}", repo.commit(&[]));
        self.api.request("GitRepository", source);
        revision
    }

    /// Waits for the reason of Ready, at the present generation.
    #[track_caller]
    pub fn reason(&self, kind: &str, name: &str, reason: &str) -> Value {
        self.api.until(kind, name, |object| {
            let ready = condition(object, "Ready");
            ready["reason"] == reason && ready["observedGeneration"] == object["metadata"]["generation"]
        })
    }

    #[track_caller]
    pub fn applied(&self, name: &str, revision: &str) {
        self.api
            .until("Kustomization", name, |it| it["status"]["lastAppliedRevision"] == revision && is_true(it, "Ready"));
    }

    #[track_caller]
    pub fn released(&self, name: &str, chart: u32) -> Value {
        self.api.until("HelmRelease", name, |it| {
            let version = text(&it["status"]["history"][0]["chartVersion"]);
            version.split('+').next() == Some(&format!("1.0.{chart}"))
                && is_true(it, "Ready")
                && it["status"]["observedGeneration"] == it["metadata"]["generation"]
        })
    }

    /// The cause of each poke that an object has had. None may have come while it was running or suspended.
    #[track_caller]
    pub fn pokes(&self, kind: &str, name: &str) -> Vec<String> {
        let token = |state: &Value| text(&state["metadata"]["annotations"]["reconcile.fluxcd.io/requestedAt"]);
        let states = self.journal.of(kind, name);
        let poked = states.windows(2).filter(|pair| token(&pair[0]) != token(&pair[1]));
        let causes = poked.filter_map(|pair| {
            let cause = token(&pair[1]).strip_prefix("sheaf-")?.split('-').next()?.to_owned();
            assert!(
                condition(&pair[0], "Ready")["status"] != "Unknown" && pair[0]["spec"]["suspend"] != true,
                "{pair:#?}"
            );
            Some(cause)
        });
        causes.collect()
    }

    /// The messages of an object's Warning Events with this reason.
    pub fn warnings(&self, name: &str, reason: &str) -> Vec<String> {
        let (namespace, name) = split_name(name);
        let events = self.api.list("Event").unwrap().into_iter().filter(|event| {
            let about = &event["involvedObject"];
            (&about["namespace"], &about["name"]) == (&json!(namespace), &json!(name))
                && (&event["type"], &event["reason"]) == (&json!("Warning"), &json!(reason))
        });
        events.map(|event| text(&event["message"])).collect()
    }

    /// Lets the namespace's account `default` patch Kustomizations and HelmReleases, and nothing else.
    pub fn allow_driving(&self, namespace: &str) {
        let resources = "kustomizations.kustomize.toolkit.fluxcd.io,helmreleases.helm.toolkit.fluxcd.io";
        self.cluster.kubectl(&format!("create role driver -n {namespace} --verb patch --resource {resources}")).ok();
        let binding =
            format!("create rolebinding driver -n {namespace} --role driver --serviceaccount {namespace}:default");
        self.cluster.kubectl(&binding).ok();
    }

    /// Waits until a Consumer is Ready for its present input.
    #[track_caller]
    pub fn settled(&self, name: &str) -> Value {
        self.server.until("consumer", name, |it| {
            let status = &it["status"];
            is_true(it, "Ready") && has_seen_newest(it) && status["attempting"].is_null()
        })
    }
}

/// A Consumer of the Flux object of its own name. Without a Bundle, that keeps its source.
pub fn driver(kind: &str, name: &str, bundle: Option<&str>, spec: Value) -> Value {
    let target = json!({"flux": {"kind": kind, "name": split_name(name).1}});
    let common = json!({"bundleRef": bundle.map(|name| json!({"name": name})), "target": target});
    object("Consumer", name, json!({"spec": with(with(json!({"interval": "24h"}), common), spec)}))
}
