//! The API server as its administrator, through one `kubectl proxy`. A request costs no process.

use std::{
    io::{BufRead, BufReader},
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};

use super::{
    cluster::Cluster,
    eventually, http,
    process::{Daemon, free_port},
    split_name, text,
};

#[derive(Clone)]
pub struct KubeApi {
    url: String,
}

impl KubeApi {
    /// It works for as long as the process is kept.
    pub fn start(cluster: &Cluster) -> (Self, Daemon) {
        let (port, mut command) = (free_port(), cluster.command("kubectl"));
        command.args(["proxy", "--address=127.0.0.1", &format!("--port={port}")]);
        let proxy = Daemon::start(&mut command, &cluster.dir.path().join(format!("proxy-{port}.log")));
        let url = format!("http://127.0.0.1:{port}");
        eventually(|| http::send("GET", &format!("{url}/readyz"), &[], b""));
        (Self { url }, proxy)
    }

    /// An empty namespace is all.
    pub fn collection(&self, namespace: &str, kind: &str) -> String {
        let group = match kind {
            "ConfigMap" | "Secret" | "Event" => "api/v1",
            "Bundle" | "BundleSet" | "Consumer" => "apis/sheaf.dev/v1",
            "Kustomization" => "apis/kustomize.toolkit.fluxcd.io/v1",
            "HelmRelease" => "apis/helm.toolkit.fluxcd.io/v2",
            "ArtifactGenerator" => "apis/source.extensions.fluxcd.io/v1beta1",
            _ => "apis/source.toolkit.fluxcd.io/v1",
        };
        let plural = kind.to_lowercase().replace("repository", "repositorie") + "s";
        let scope = if namespace.is_empty() { String::new() } else { format!("namespaces/{namespace}/") };
        format!("{}/{group}/{scope}{plural}", self.url)
    }

    fn address(&self, kind: &str, name: &str) -> String {
        let (namespace, name) = split_name(name);
        format!("{}/{name}", self.collection(namespace, kind))
    }

    /// `None` if it does not exist, or the API server is away.
    pub fn find(&self, kind: &str, name: &str) -> Option<Value> {
        Some(http::send("GET", &self.address(kind, name), &[], b"").ok().filter(|it| it.status == 200)?.json())
    }

    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.find(kind, name).unwrap_or_else(|| panic!("there is no {kind} {name}"))
    }

    #[track_caller]
    pub fn until(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(|| {
            let mut object = self.find(kind, name).ok_or_else(|| format!("there is no {kind} {name}"))?;
            if holds(&object) {
                return Ok(object);
            }
            object["metadata"]["managedFields"].take();
            Err(format!("{object:#}"))
        })
    }

    pub fn list(&self, kind: &str) -> Result<Vec<Value>, String> {
        let list = http::send("GET", &self.collection("", kind), &[], b"")?;
        let items = (list.status == 200).then(|| list.json()["items"].as_array().cloned()).flatten();
        items.ok_or_else(|| list.text())
    }

    /// A merge patch, of the status if that is all it has.
    pub fn try_patch(&self, kind: &str, name: &str, patch: &Value) -> Result<Value, String> {
        let url = self.address(kind, name) + patch.get("status").map_or("", |_| "/status");
        self.write("PATCH", &url, "application/merge-patch+json", patch)
    }

    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.try_patch(kind, name, &patch).unwrap()
    }

    pub fn try_create(&self, object: &Value) -> Result<Value, String> {
        let url = self.collection(&text(&object["metadata"]["namespace"]), &text(&object["kind"]));
        self.write("POST", &url, "application/json", object)
    }

    #[track_caller]
    pub fn create(&self, objects: &[Value]) {
        for object in objects {
            self.try_create(object).unwrap();
        }
    }

    fn write(&self, method: &str, url: &str, media_type: &str, body: &Value) -> Result<Value, String> {
        let answer = http::send(method, url, &[("Content-Type", media_type)], body.to_string().as_bytes())?;
        if answer.status < 300 { Ok(answer.json()) } else { Err(answer.text()) }
    }

    /// Sets the annotation that Flux's tools set.
    #[track_caller]
    pub fn request(&self, kind: &str, name: &str) -> String {
        let token = fastrand::u64(..).to_string();
        self.patch(kind, name, json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": token}}}));
        token
    }

    /// Each state of a collection's objects after `version`, until the proxy ends. The API server ends a watch that
    /// falls behind, so this resumes it.
    pub fn watch(&self, namespace: &str, kind: &str, mut version: String) -> impl Iterator<Item = Value> + use<> {
        let collection = self.collection(namespace, kind);
        let open = move |version: &str| {
            let client = ureq::Agent::config_builder().proxy(None).build().new_agent();
            let url = format!("{collection}?watch=true&resourceVersion={version}");
            let response = eventually(|| match client.get(&url).call() {
                Err(ureq::Error::StatusCode(429)) => Err("the kind's cache is not filled yet".into()),
                answer => Ok(answer.ok()),
            })?;
            Some(BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok))
        };
        let mut events = open(&version);
        std::iter::from_fn(move || {
            let line = loop {
                match events.as_mut()?.next() {
                    Some(line) => break line,
                    None => events = open(&version),
                }
            };
            let mut event: Value = serde_json::from_str(&line).ok()?;
            assert!(event["type"] != "ERROR", "{event}");
            version = text(&event["object"]["metadata"]["resourceVersion"]);
            Some(event["object"].take())
        })
    }
}

pub fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap()
}

/// `name` in the namespace `default`, and otherwise `namespace/name`.
pub fn name_of(object: &Value) -> String {
    let [namespace, name] = ["namespace", "name"].map(|field| text(&object["metadata"][field]));
    if namespace == "default" { name } else { format!("{namespace}/{name}") }
}

/// Every state that the objects of some kinds have had since it was started.
pub struct Journal {
    api: KubeApi,
    states: Arc<Mutex<Vec<Value>>>,
}

impl Journal {
    pub fn start(api: &KubeApi, kinds: &[&str]) -> Self {
        let states = Arc::<Mutex<Vec<Value>>>::default();
        for kind in kinds {
            let (watch, states) = (api.watch("", kind, "0".into()), states.clone());
            thread::spawn(move || watch.for_each(|state| states.lock().unwrap().push(state)));
        }
        Self { api: api.clone(), states }
    }

    /// Oldest first, and up to the present one.
    pub fn of(&self, kind: &str, name: &str) -> Vec<Value> {
        let newest = self.api.find(kind, name).as_ref().map(version);
        eventually(|| {
            let states = self.states.lock().unwrap();
            let own: Vec<Value> =
                states.iter().filter(|it| it["kind"] == kind && name_of(it) == name).cloned().collect();
            if own.last().map(version) >= newest { Ok(own) } else { Err("the journal lags".into()) }
        })
    }
}
