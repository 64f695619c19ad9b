//! What a Consumer runs on: its artifact, its values and its Flux object.

use std::collections::BTreeMap;

use super::{
    flux,
    waves::{Entry, Waves},
};
use crate::{
    model::{
        Backlog, Bundle, ConditionType, Consumer, FluxObject, Id, Key, Kind, Object, Reason, Wait, catalog::Catalog,
    },
    support::hash::Digest,
};

pub struct Inputs<'a> {
    /// Only a `flux` target can be without.
    pub waves: Option<Waves<'a>>,
    pub flux: Option<&'a FluxObject>,
    /// A hash of the spec and the values, and those of the Flux object.
    pub settings: String,
    /// News of a Flux object is a new stamp, so that the agent looks. It is no new input.
    news: Option<String>,
    /// The Bundle has something newer that is not built.
    pub is_outdated: bool,
    /// A remote of the Bundle does not answer.
    pub has_failed_fetch: bool,
    /// The wait for a Flux object that cannot run.
    pub obstacle: Option<Wait>,
    /// The wait for a change that is being built.
    pub building: Option<Wait>,
}

impl Inputs<'_> {
    /// A hash of the settings and the artifact.
    pub fn stamp(&self, entry: Option<&Entry<'_>>) -> String {
        match entry {
            Some(entry) => entry.stamp(&self.settings, self.news.as_deref()),
            None => Digest::of_parts([&self.settings].into_iter().chain(&self.news)).short(),
        }
    }
}

pub fn wait(reason: Reason, object: &Id, message: String) -> Wait {
    Wait::new(reason, object.reference(), message)
}

/// The wait for an object that is missing or is not shared. It says the same for both, so that a namespace learns
/// nothing of what is not shared with it.
pub fn missing(reason: Reason, object: &Id, from_namespace: &str) -> Wait {
    let message = if object.key.namespace == from_namespace {
        format!("{object} does not exist")
    } else {
        let list = if object.kind.is_of_flux() { "annotation sheaf.dev/share-with" } else { "shareWith" };
        format!("{object} does not exist, or its {list} does not list {from_namespace}")
    };
    wait(reason, object, message)
}

/// `known_settings` saves working those out again.
pub fn inputs<'a>(
    catalog: &'a Catalog,
    consumer: &Consumer,
    known_settings: Option<String>,
) -> Result<Inputs<'a>, Wait> {
    let waves = consumer.bundle().map(|key| waves(catalog, key, &consumer.metadata.namespace)).transpose()?;
    let flux = match consumer.flux_target() {
        Some((id, target)) => {
            flux::require_access(catalog, consumer, &id, target)?;
            Some(flux::bind(catalog, consumer, &id)?.object)
        }
        None => None,
    };
    let settings = known_settings.map_or_else(|| settings(catalog, consumer, flux), Ok)?;
    let bundle = waves.as_ref().map(|it| it.bundle);
    let building = bundle.filter(|bundle| bundle.backlog() == Backlog::Building).map(|bundle| {
        let id = Id::new(Kind::Bundle, bundle.metadata.key());
        Wait { ordering: true, ..wait(Reason::ARTIFACT_NOT_READY, &id, format!("{id} is building a change")) }
    });
    Ok(Inputs {
        waves,
        flux,
        settings,
        news: flux.map(|object| serde_json::json!([object.status, object.spec.own_retries]).to_string()),
        is_outdated: bundle.is_some_and(Bundle::is_outdated) || flux.is_some_and(|it| flux::lags_bundle(catalog, it)),
        has_failed_fetch: bundle.is_some_and(|bundle| bundle.status.conditions.is_true(&ConditionType::FETCH_FAILED)),
        obstacle: flux.and_then(|object| flux::obstacle(consumer, object)),
        building,
    })
}

fn waves<'a>(catalog: &'a Catalog, key: Key, namespace: &str) -> Result<Waves<'a>, Wait> {
    let id = Id::new(Kind::Bundle, key);
    let Some(bundle) = catalog.bundle(&id.key).filter(|bundle| bundle.is_shared_with(namespace)) else {
        return Err(missing(Reason::BUNDLE_NOT_FOUND, &id, namespace));
    };
    Waves::of(catalog, bundle).ok_or_else(|| wait(Reason::ARTIFACT_NOT_READY, &id, format!("{id} has no artifact yet")))
}

fn settings(catalog: &Catalog, consumer: &Consumer, flux: Option<&FluxObject>) -> Result<String, Wait> {
    let mut parts = vec![serde_json::json!(consumer.spec.as_input())];
    parts.extend(flux.map(|it| serde_json::json!([it.metadata.uid, it.metadata.generation, it.status.values])));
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
