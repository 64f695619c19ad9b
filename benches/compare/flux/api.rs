//! Triggers and watches, the same for both contenders.

use std::{
    collections::{BTreeMap, HashSet},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    sheaf::{client, lines, send_all},
    support::{
        cluster::Cluster,
        process::{Daemon, free_port},
        *,
    },
};

pub const ARTIFACT: &str = "/status/artifact/digest";
pub const APPLIED: &str = "/status/lastAppliedRevision";

/// Goes through one `kubectl proxy`, so that no figure includes the start of a kubectl.
pub struct Api {
    url: String,
    client: ureq::Agent,
    _proxy: Daemon,
}

fn field_of(object: &Value, field: &str) -> (String, String) {
    (text(&object["metadata"]["name"]), object.pointer(field).map(text).unwrap_or_default())
}

/// Each new state of a collection's objects. The API server ends a watch that falls behind, so this resumes it.
fn watch(collection: String, mut version: String) -> impl Iterator<Item = Value> {
    let open = move |version: &str| lines(&format!("{collection}?watch=true&resourceVersion={version}"));
    let mut events = open(&version);
    std::iter::repeat_with(move || {
        let line = loop {
            match events.next() {
                Some(line) => break line,
                None => events = open(&version),
            }
        };
        let mut event: Value = serde_json::from_str(&line).unwrap();
        assert!(event["type"] != "ERROR", "{event}");
        version = text(&event["object"]["metadata"]["resourceVersion"]);
        event["object"].take()
    })
}

impl Api {
    pub fn start(cluster: &Cluster) -> Self {
        let (port, mut command) = (free_port(), cluster.command("kubectl"));
        command.args(["proxy", "--address=127.0.0.1", &format!("--port={port}")]);
        let proxy = Daemon::start(&mut command, &cluster.dir.path().join("proxy.log"));
        let url = format!("http://127.0.0.1:{port}");
        eventually(|| http::send("GET", &format!("{url}/readyz"), &[], b""));
        Self { url, client: client(), _proxy: proxy }
    }

    fn collection(&self, namespace: &str, kind: &str) -> String {
        let group = match kind {
            "ConfigMap" => "api/v1",
            "Bundle" | "Consumer" => "apis/sheaf.dev/v1",
            "Kustomization" => "apis/kustomize.toolkit.fluxcd.io/v1",
            "ArtifactGenerator" => "apis/source.extensions.fluxcd.io/v1beta1",
            _ => "apis/source.toolkit.fluxcd.io/v1",
        };
        let plural = kind.to_lowercase().replace("repository", "repositorie") + "s";
        format!("{}/{group}/namespaces/{namespace}/{plural}", self.url)
    }

    pub fn create(&self, objects: &[Value]) {
        send_all(objects, |client, object| {
            let url = self.collection(&text(&object["metadata"]["namespace"]), &text(&object["kind"]));
            client.post(url).content_type("application/json").send(object.to_string()).unwrap()
        });
    }

    /// Sets the annotation that a Receiver sets on a push.
    pub fn request(&self, namespace: &str, kind: &str, name: &str) {
        let patch =
            json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": fastrand::u64(..).to_string()}}});
        let request = self.client.patch(format!("{}/{name}", self.collection(namespace, kind)));
        let mut answer = request.content_type("application/merge-patch+json").send(patch.to_string()).unwrap();
        answer.body_mut().read_to_vec().unwrap();
    }

    /// One field of each object by name, and the version to watch from.
    pub fn list(&self, namespace: &str, kind: &str, field: &str) -> (BTreeMap<String, String>, String) {
        let list = http::get(&self.collection(namespace, kind)).json();
        let items = list["items"].as_array().unwrap_or_else(|| panic!("{list}"));
        (items.iter().map(|item| field_of(item, field)).collect(), text(&list["metadata"]["resourceVersion"]))
    }

    /// The time from `trigger` until a watch has shown a new value of `field` in `count` objects.
    pub fn time(&self, namespace: &str, kind: &str, field: &str, count: usize, trigger: impl FnOnce()) -> Duration {
        let (before, version) = self.list(namespace, kind, field);
        let (events, field) = (watch(self.collection(namespace, kind), version), field.to_owned());
        let reader = thread::spawn(move || {
            let mut seen = HashSet::new();
            let mut changed = events.map(|object| field_of(&object, &field)).filter(|(name, value)| {
                !value.is_empty() && before.get(name) != Some(value) && seen.insert(name.clone())
            });
            changed.nth(count - 1);
            Instant::now()
        });
        let started = Instant::now();
        trigger();
        reader.join().unwrap() - started
    }
}
