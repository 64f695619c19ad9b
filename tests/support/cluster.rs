//! A real kube-apiserver on etcd, and the controllers that delete things, with Sheaf's `deploy/` applied.

use std::{fs, path::PathBuf, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    condition, eventually,
    process::{Daemon, Ran, free_port, isolated, run, run_with_input},
    server::Server,
    split_name, text,
};

pub struct Cluster {
    controllers: Option<Daemon>,
    api_server: Daemon,
    start_api_server: Command,
    _etcd: Daemon,
    port: u16,
    pub dir: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With more flags for kube-apiserver.
    pub fn start_with(flags: &[&str]) -> Self {
        let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
        let [clients, peers] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        let mut etcd = isolated("etcd");
        etcd.current_dir(&dir).args(["--data-dir=etcd", &format!("--initial-cluster=default={peers}")]);
        etcd.args(["listen-client-urls", "advertise-client-urls"].map(|flag| format!("--{flag}={clients}")));
        etcd.args(["listen-peer-urls", "initial-advertise-peer-urls"].map(|flag| format!("--{flag}={peers}")));
        let etcd = Daemon::start(&mut etcd, &dir.path().join("etcd.log"));

        run(isolated("openssl").current_dir(&dir).args(["genrsa", "-out", "accounts.key", "2048"])).ok();
        fs::write(dir.path().join("tokens.csv"), "admin-token,admin,admin,system:masters\n").unwrap();
        let mut start_api_server = isolated("kube-apiserver");
        start_api_server.current_dir(&dir).args(flags).args([
            &format!("--etcd-servers={clients}"),
            &format!("--secure-port={port}"),
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--cert-dir=certificates",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--service-cluster-ip-range=127.1.0.0/24",
        ]);
        let api_server = Daemon::start(&mut start_api_server, &dir.path().join("kube-apiserver.log"));
        let mut cluster = Self { controllers: None, api_server, start_api_server, _etcd: etcd, port, dir };
        cluster.write_kubeconfig("admin", "admin-token");
        cluster.await_ready();
        cluster.start_controllers();

        // A Deployment that breaks the restricted profile would draw a warning, and fail here.
        let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
        cluster.apply(&[
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "flux-system", "labels": labels}}),
        ]);
        run(cluster.command("kubectl").args([
            "apply",
            "--warnings-as-errors",
            "-k",
            concat!(env!("CARGO_MANIFEST_DIR"), "/deploy"),
        ]))
        .ok();
        cluster.kubectl("wait --for condition=Established crd --all").ok();
        cluster
            .write_kubeconfig("sheaf", cluster.kubectl("create token sheaf -n flux-system --duration 2h").ok().trim());
        cluster
    }

    /// Those that delete things, and those that fill each new namespace.
    fn start_controllers(&mut self) {
        let mut manager = self.command("kube-controller-manager");
        manager.arg("--kubeconfig").arg(self.kubeconfig("admin")).args([
            "--controllers=namespace,garbagecollector,ttl-after-finished,serviceaccount,root-ca-cert-publisher",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=500",
            "--kube-api-burst=500",
        ]);
        self.controllers = Some(Daemon::start(&mut manager, &self.dir.path().join("kube-controller-manager.log")));
    }

    fn await_ready(&mut self) {
        eventually(|| {
            assert!(!self.api_server.has_ended(), "kube-apiserver ended");
            let ran = self.kubectl("get --raw /readyz");
            if ran.code == Some(0) { Ok(()) } else { Err(ran.err) }
        });
    }

    pub fn restart(&mut self, while_down: impl FnOnce()) {
        self.api_server.kill();
        while_down();
        self.api_server = Daemon::start(&mut self.start_api_server, &self.dir.path().join("kube-apiserver.log"));
        self.await_ready();
    }

    pub fn kubeconfig(&self, user: &str) -> PathBuf {
        self.dir.path().join(format!("{user}.kubeconfig"))
    }

    fn write_kubeconfig(&self, user: &str, token: &str) {
        let cluster = json!({"server": format!("https://127.0.0.1:{}", self.port), "certificate-authority": self.dir.path().join("certificates/apiserver.crt")});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": user}}],
            "current-context": "test",
        });
        fs::write(self.kubeconfig(user), config.to_string()).unwrap();
    }

    /// A program that acts as the cluster's administrator.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = isolated(program);
        command.env("KUBECONFIG", self.kubeconfig("admin")).env("HOME", self.dir.path()).current_dir(&self.dir);
        command
    }

    pub fn kubectl(&self, line: &str) -> Ran {
        // A deletion would otherwise wait for ever on a finalizer.
        run(self.command("kubectl").args(line.split(' ')).args(line.starts_with("delete").then_some("--timeout=60s")))
    }

    pub fn try_apply(&self, objects: &[Value]) -> Ran {
        run_with_input(
            self.command("kubectl").args(["apply", "-f", "-"]),
            json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        )
    }

    #[track_caller]
    pub fn apply(&self, objects: &[Value]) {
        self.try_apply(objects).ok();
    }

    /// A merge patch of `kind` and `namespace/name`, on the status if that is all it has.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) {
        let (namespace, name) = split_name(name);
        let subresource = patch.get("status").map(|_| "--subresource=status");
        run(self
            .command("kubectl")
            .args(["patch", kind, name, "-n", namespace, "--type=merge", "-p", &patch.to_string()])
            .args(subresource))
        .ok();
    }

    /// Null if it does not exist.
    pub fn get(&self, kind: &str, name: &str) -> Value {
        let (namespace, name) = split_name(name);
        let found = self.kubectl(&format!("get {kind} {name} -n {namespace} -o json --ignore-not-found"));
        // Without its kind, no object exists.
        if found.err.contains("doesn't have a resource type") {
            return Value::Null;
        }
        let found = found.ok();
        if found.is_empty() { Value::Null } else { serde_json::from_str(&found).unwrap() }
    }

    #[track_caller]
    pub fn until(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(|| {
            let object = self.get(kind, name);
            if holds(&object) { Ok(object) } else { Err(format!("{kind} {name}: {object:#}")) }
        })
    }

    /// Waits for the reason of Ready, at the present generation.
    #[track_caller]
    pub fn reason(&self, kind: &str, name: &str, reason: &str) -> Value {
        self.until(kind, name, |object| {
            let ready = condition(object, "Ready");
            ready["reason"] == reason && ready["observedGeneration"] == object["metadata"]["generation"]
        })
    }

    pub fn install_flux_crds(&self) {
        self.install_crds_of("--components=source-controller,kustomize-controller,helm-controller");
    }

    /// `components` is a flag of `flux install`.
    pub fn install_crds_of(&self, components: &str) {
        let manifests = run(self.command("flux").args(["install", "--export", components])).ok();
        let crds: Vec<&str> =
            manifests.split("\n---\n").filter(|text| text.contains("\nkind: CustomResourceDefinition\n")).collect();
        run_with_input(self.command("kubectl").args(["apply", "--server-side", "-f", "-"]), crds.join("\n---\n")).ok();
        self.kubectl("wait --for condition=Established crd --all").ok();
    }

    /// Applies the component `deploy/wake` as a user would, and checks that it turns waking on.
    pub fn allow_waking(&self) {
        let overlay = self.dir.path().join("waking");
        fs::create_dir(&overlay).unwrap();
        std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy"), overlay.join("deploy")).unwrap();
        let kustomization = json!({"resources": ["deploy/base"], "components": ["deploy/wake"]});
        fs::write(overlay.join("kustomization.yaml"), kustomization.to_string()).unwrap();
        self.kubectl("apply --warnings-as-errors -k waking").ok();
        let pod = self.get("deployment", "flux-system/sheaf")["spec"]["template"]["spec"].take();
        assert!(pod["containers"][0]["args"].as_array().unwrap().contains(&json!("--wake-flux=*")));
    }

    /// Lets the ServiceAccount `namespace/name` do anything, in its namespace or everywhere.
    pub fn grant(&self, account: &str, everywhere: bool) {
        let (namespace, name) = split_name(account);
        let binding = if everywhere { "clusterrolebinding" } else { "rolebinding" };
        self.kubectl(&format!("create serviceaccount {name} -n {namespace}")).ok();
        self.kubectl(&format!(
            "create {binding} {name} -n {namespace} --clusterrole cluster-admin --serviceaccount {namespace}:{name}"
        ))
        .ok();
    }

    /// Sheaf and its agent under the ServiceAccount from `deploy/`. Only an event can end a wait.
    pub fn sheaf(&self, args: &[&str]) -> Server {
        Server::start_with(|command| {
            command.env("KUBECONFIG", self.kubeconfig("sheaf")).env("SHEAF_TOKEN", "admin-token");
            command.args(["--kubernetes", "--agent", "-A", "--requeue-dependency", "1h"]).args(args);
        })
    }

    /// Sets the annotation that Flux's tools set.
    pub fn request(&self, kind: &str, name: &str) -> String {
        let token = fastrand::u64(..).to_string();
        self.patch(kind, name, json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": token}}}));
        token
    }

    /// Waits for a key of a ConfigMap.
    #[track_caller]
    pub fn until_value(&self, name: &str, value: &str) -> Value {
        self.until("configmap", name, |map| text(&map["data"]["value"]) == value)
    }
}

/// The manifest of a ConfigMap with one key.
pub fn config_map(name: &str, value: &str) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": value}}).to_string()
}

/// A Flux object.
pub fn flux_object(kind: &str, name: &str, spec: Value) -> Value {
    let api_version = match kind {
        "Kustomization" => "kustomize.toolkit.fluxcd.io/v1",
        "HelmRelease" => "helm.toolkit.fluxcd.io/v2",
        "ArtifactGenerator" => "source.extensions.fluxcd.io/v1beta1",
        _ => "source.toolkit.fluxcd.io/v1",
    };
    super::object(kind, name, json!({"apiVersion": api_version, "spec": spec}))
}
