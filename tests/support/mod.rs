//! Real processes for the suites: the `sheaf` binary, and repositories behind `git http-backend`.

// Each suite uses its own part of this.
#![allow(dead_code)]

pub mod archives;
pub mod cap;
pub mod cluster;
pub mod disk;
pub mod flux_objects;
pub mod git;
pub mod http;
pub mod imports;
pub mod kube_api;
pub mod planted;
pub mod postgres;
pub mod process;
pub mod random;
pub mod real_flux;
pub mod server;
pub mod spellings;
pub mod stuck;
pub mod yaml;

use std::{
    collections::BTreeMap,
    io::Read,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

/// Only reached when a test fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for `probe` to succeed, and fails with its last complaint if it never does.
#[track_caller]
pub fn eventually<T>(mut probe: impl FnMut() -> Result<T, String>) -> T {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, Duration::from_millis(2));
    loop {
        match probe() {
            Ok(value) => return value,
            Err(complaint) if Instant::now() > deadline => panic!("gave up waiting: {complaint}"),
            Err(_) => std::thread::sleep(pause),
        }
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn eventually_eq<T: PartialEq<U> + std::fmt::Debug, U: std::fmt::Debug>(mut probe: impl FnMut() -> T, expected: U) {
    eventually(|| {
        let found = probe();
        if found == expected { Ok(()) } else { Err(format!("{found:?} is not {expected:?}")) }
    });
}

#[track_caller]
pub fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.into_iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

pub fn is_true(object: &Value, kind: &str) -> bool {
    condition(object, kind)["status"] == "True"
}

pub fn ready_message(object: &Value) -> String {
    text(&condition(object, "Ready")["message"])
}

pub fn revision(bundle: &Value) -> String {
    text(&bundle["status"]["artifact"]["revision"])
}

/// `name` or `namespace/name`.
pub fn split_name(name: &str) -> (&str, &str) {
    name.split_once('/').unwrap_or(("default", name))
}

pub fn object(kind: &str, name: &str, fields: Value) -> Value {
    let (namespace, name) = split_name(name);
    let api_version = if matches!(kind, "Bundle" | "BundleSet" | "Consumer") { "sheaf.dev/v1" } else { "v1" };
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace}}), fields)
}

/// A Bundle that is polled only on request.
pub fn bundle(name: &str, includes: Value) -> Value {
    object("Bundle", name, json!({"spec": {"interval": "24h", "includes": includes}}))
}

/// A Consumer that runs only on a change, with `spec` laid over that.
pub fn consumer(name: &str, bundle: &str, spec: Value) -> Value {
    let reference = match bundle.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": bundle}),
    };
    object("Consumer", name, json!({"spec": with(json!({"bundleRef": reference, "interval": "24h"}), spec)}))
}

/// A set with a narrowed Bundle `APP-ENV` for each `apps/APP/ENV` of a repository, with `spec` laid over that.
pub fn bundle_set(name: &str, url: &str, spec: Value) -> Value {
    let includes = json!([{"name": "fleet", "git": {"url": url}, "kustomize": ["{path}"]}]);
    let template = json!({"metadata": {"name": "{app}-{env}"}, "spec": {"interval": "24h", "includes": includes}});
    let usual =
        json!({"interval": "24h", "git": {"url": url}, "directories": ["apps/{app}/{env}"], "bundle": template});
    object("BundleSet", name, json!({"spec": with(usual, spec)}))
}

/// A JSON merge patch.
pub fn with(mut base: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    if !base.is_object() {
        base = json!({});
    }
    for (key, value) in fields {
        let map = base.as_object_mut().unwrap();
        let old = map.remove(&key).unwrap_or_default();
        if !value.is_null() {
            map.insert(key, with(old, value));
        }
    }
    base
}

/// The files of an archive, as text.
pub fn untar(archive: &[u8]) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(archive)).entries().unwrap() {
        let mut entry = entry.unwrap();
        if !entry.header().entry_type().is_dir() {
            assert!(entry.header().entry_type().is_file());
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes).unwrap();
            files.insert(
                entry.path().unwrap().to_str().unwrap().to_owned(),
                String::from_utf8_lossy(&bytes).into_owned(),
            );
        }
    }
    files
}

pub fn digest(bytes: &[u8]) -> String {
    use sha2::Digest;
    format!("sha256:{}", hex::encode(sha2::Sha256::digest(bytes)))
}

/// Bytes that do not compress.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Ends a test's other threads, even when it fails.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Whether a Consumer's status is about its Bundle's newest revision, and its present spec and values.
pub fn has_seen_newest(consumer: &Value) -> bool {
    let status = &consumer["status"];
    status["observedStamp"] == status["stamp"] && status["gate"]["revision"].is_null()
}
