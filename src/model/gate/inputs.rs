//! What a Consumer runs on: its artifact and its values.

use std::collections::BTreeMap;

use crate::{
    model::{
        Artifact, Backlog, ConditionType, Consumer, ConsumerSpec, Id, Kind, Object, Reason, Timestamp, Wait,
        catalog::Catalog,
    },
    support::hash::Digest,
};

pub struct Inputs<'a> {
    pub artifact: &'a Artifact,
    /// A hash of the spec and the values.
    pub settings: String,
    /// A hash of those and the artifact.
    pub stamp: String,
    /// The Bundle has something newer that is not built.
    pub is_outdated: bool,
    /// When the Bundle began to serve the artifact.
    pub served_at: Option<Timestamp>,
    /// A remote of the Bundle does not answer.
    pub has_failed_fetch: bool,
    /// The wait for a change, while it is being built.
    pub building: Option<Wait>,
}

pub fn wait(reason: Reason, object: &Id, message: String) -> Wait {
    let object = object.reference();
    Wait { reason, message, object, requeue_after: None, ordering: false }
}

/// The wait for an object that is missing or is not shared. It says the same for both, so that a namespace learns
/// nothing of what is not shared with it.
pub fn missing(reason: Reason, object: &Id, from_namespace: &str) -> Wait {
    let message = if object.key.namespace == from_namespace {
        format!("{object} does not exist")
    } else {
        format!("{object} does not exist, or its shareWith does not list {from_namespace}")
    };
    wait(reason, object, message)
}

pub fn inputs<'a>(catalog: &'a Catalog, consumer: &Consumer) -> Result<Inputs<'a>, Wait> {
    let namespace = &consumer.metadata.namespace;
    let id = Id::new(Kind::Bundle, consumer.bundle());
    let Some(bundle) = catalog.bundle(&id.key).filter(|bundle| bundle.is_shared_with(namespace)) else {
        return Err(missing(Reason::BUNDLE_NOT_FOUND, &id, namespace));
    };
    let Some(artifact) = &bundle.status.artifact else {
        return Err(wait(Reason::ARTIFACT_NOT_READY, &id, format!("{id} has no artifact yet")));
    };
    let settings = settings(catalog, consumer)?;
    Ok(Inputs {
        artifact,
        stamp: Digest::of_parts([&settings, &artifact.revision, &artifact.digest]).short(),
        settings,
        is_outdated: bundle.is_outdated(),
        served_at: catalog.history(&id.key).iter().filter_map(|record| Some(record.log.last()?.served.at)).max(),
        has_failed_fetch: bundle.status.conditions.is_true(&ConditionType::FETCH_FAILED),
        building: (bundle.backlog() == Backlog::Building).then(|| Wait {
            ordering: true,
            ..wait(Reason::ARTIFACT_NOT_READY, &id, format!("{id} is building a change"))
        }),
    })
}

fn settings(catalog: &Catalog, consumer: &Consumer) -> Result<String, Wait> {
    // Suspending and resuming changes nothing that was applied.
    let spec = ConsumerSpec { suspend: false, ..consumer.spec.clone() };
    let mut parts = vec![serde_json::json!(spec)];
    for (id, source) in consumer.value_sources() {
        if let Some(why) = catalog.unreadable(&id) {
            return Err(wait(Reason::VALUES_UNREADABLE, &id, format!("{id} cannot be read: {why}")));
        }
        parts.push(match catalog.get(&id) {
            Some(Object::ConfigMap(map)) => serde_json::json!(map.data),
            // A hash of the values would let readers of the status test guesses.
            Some(secret) => serde_json::json!([secret.metadata().uid, secret.metadata().generation]),
            None if source.optional => serde_json::Value::Null,
            None => return Err(missing(Reason::VALUES_NOT_FOUND, &id, &id.key.namespace)),
        });
    }
    require_text(catalog, consumer)?;
    Ok(Digest::of_parts(parts.iter().map(ToString::to_string)).short())
}

/// Each value, and whether it came from a Secret. One that is not text is left out, and [`inputs`] refuses it.
pub fn values(catalog: &Catalog, consumer: &Consumer) -> BTreeMap<String, (String, bool)> {
    let as_text = |(key, (bytes, secret)): (&String, (&[u8], Option<Id>))| {
        Some((key.clone(), (str::from_utf8(bytes).ok()?.to_owned(), secret.is_some())))
    };
    merged(catalog, consumer).into_iter().filter_map(as_text).collect()
}

/// Values travel as text, so other bytes could not arrive exactly.
fn require_text(catalog: &Catalog, consumer: &Consumer) -> Result<(), Wait> {
    // No `${variable}` can name a key such as `keystore.jks`.
    let can_be_read =
        |key: &str| !consumer.spec.target.renders_objects() || key.chars().all(|c| c.is_alphanumeric() || c == '_');
    for (key, (bytes, secret)) in merged(catalog, consumer) {
        if let Some(secret) = secret.filter(|_| can_be_read(key) && str::from_utf8(bytes).is_err()) {
            let fix = "store it as text such as base64, move it to another Secret, or override it in spec.values";
            return Err(wait(
                Reason::VALUES_NOT_TEXT,
                &secret,
                format!("the key {key:?} of {secret} is not UTF-8; {fix}"),
            ));
        }
    }
    Ok(())
}

/// The value that wins for each key, with its Secret if it came from one.
fn merged<'a>(catalog: &'a Catalog, consumer: &'a Consumer) -> BTreeMap<&'a String, (&'a [u8], Option<Id>)> {
    let plain = |(key, value): (&'a String, &'a String)| (key, (value.as_bytes(), None));
    let mut values = BTreeMap::new();
    for (id, _) in consumer.value_sources() {
        match catalog.get(&id) {
            Some(Object::ConfigMap(map)) => values.extend(map.data.iter().map(plain)),
            Some(Object::Secret(secret)) => {
                values.extend(secret.data.iter().map(|(key, bytes)| (key, (&bytes.0[..], Some(id.clone())))));
            }
            _ => {}
        }
    }
    values.extend(consumer.spec.values.iter().map(plain));
    values
}
