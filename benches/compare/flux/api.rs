//! Triggers and watches, the same for both contenders.

use std::{
    collections::{BTreeMap, HashSet},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    sheaf::{client, send_all},
    support::{cluster::Cluster, kube_api::KubeApi, process::Daemon, *},
};

pub const ARTIFACT: &str = "/status/artifact/digest";
pub const APPLIED: &str = "/status/lastAppliedRevision";

/// Goes through one `kubectl proxy`, so that no figure includes the start of a kubectl.
pub struct Api {
    pub kube: KubeApi,
    client: ureq::Agent,
    _proxy: Daemon,
}

fn field_of(object: &Value, field: &str) -> (String, String) {
    (text(&object["metadata"]["name"]), object.pointer(field).map(text).unwrap_or_default())
}

impl Api {
    pub fn start(cluster: &Cluster) -> Self {
        let (kube, _proxy) = KubeApi::start(cluster);
        Self { kube, client: client(), _proxy }
    }

    pub fn create(&self, objects: &[Value]) {
        send_all(objects, |client, object| {
            let url = self.kube.collection(&text(&object["metadata"]["namespace"]), &text(&object["kind"]));
            client.post(url).content_type("application/json").send(object.to_string()).unwrap()
        });
    }

    /// Sets the annotation that a Receiver sets on a push.
    pub fn request(&self, namespace: &str, kind: &str, name: &str) {
        let patch =
            json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": fastrand::u64(..).to_string()}}});
        let request = self.client.patch(format!("{}/{name}", self.kube.collection(namespace, kind)));
        let mut answer = request.content_type("application/merge-patch+json").send(patch.to_string()).unwrap();
        answer.body_mut().read_to_vec().unwrap();
    }

    /// One field of each object by name, and the version to watch from.
    pub fn list(&self, namespace: &str, kind: &str, field: &str) -> (BTreeMap<String, String>, String) {
        let list = http::get(&self.kube.collection(namespace, kind)).json();
        let items = list["items"].as_array().unwrap_or_else(|| panic!("{list}"));
        (items.iter().map(|item| field_of(item, field)).collect(), text(&list["metadata"]["resourceVersion"]))
    }

    /// The time from `trigger` until a watch has shown a new value of `field` in `count` objects.
    pub fn time(&self, namespace: &str, kind: &str, field: &str, count: usize, trigger: impl FnOnce()) -> Duration {
        let (before, version) = self.list(namespace, kind, field);
        let (events, field) = (self.kube.watch(namespace, kind, version), field.to_owned());
        let reader = thread::spawn(move || {
            let mut seen = HashSet::new();
            let mut changed = events.map(|object| field_of(&object, &field)).filter(|(name, value)| {
                !value.is_empty() && before.get(name) != Some(value) && seen.insert(name.clone())
            });
            changed.nth(count - 1).unwrap();
            Instant::now()
        });
        let started = Instant::now();
        trigger();
        reader.join().unwrap() - started
    }
}
