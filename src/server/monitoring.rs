//! The metrics that describe objects. They are made at each scrape, so a deleted object leaves none behind.

use std::time::Duration;

use axum::{extract::State, http::header, response::IntoResponse};
use jiff::Timestamp;
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use super::Shared;
use crate::{
    catalog::Catalog,
    metrics::METRICS,
    model::{Bundle, ConditionStatus, ConditionType, Kind, Metadata, Object, RemoteStatus},
    work,
};

/// A bundler that is stuck, or has not started, must not take the other metrics with it.
const BUNDLER_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn metrics(State(app): Shared) -> impl IntoResponse {
    let catalog = app.store.snapshot().catalog.clone();
    // Only the leader fetches, so only it tells of that.
    let mut remotes = Vec::new();
    if app.bundler.is_here() {
        let asked = app.bundler.remotes(catalog.bundles().map(|bundle| bundle.metadata.key()).collect());
        remotes = tokio::time::timeout(BUNDLER_TIMEOUT, asked).await.unwrap_or_default();
    }
    let text = work::blocking(move || METRICS.render(&describe(&catalog, &remotes))).await;
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

/// `remotes` has an entry for each Bundle, in the catalog's order, or is empty.
fn describe(catalog: &Catalog, remotes: &[Vec<RemoteStatus>]) -> Registry {
    let mut registry = Registry::with_prefix("sheaf");
    let [count, ready, stalled, suspended, fetched] = [
        ("objects", "Stored objects, by kind"),
        ("object_ready", "1 while the object's Ready condition is True"),
        ("object_stalled", "1 while the object's Stalled condition is True"),
        ("object_suspended", "1 while the object is suspended"),
        ("bundle_last_fetch_timestamp_seconds", "When all of the Bundle's Git remotes had last answered"),
    ]
    .map(|(name, help)| {
        let family = Family::<Vec<(&str, String)>, Gauge>::default();
        registry.register(name, help, family.clone());
        family
    });
    let name = |metadata: &Metadata| vec![("namespace", metadata.namespace.clone()), ("name", metadata.name.clone())];
    for kind in Kind::ALL {
        let of_kind = vec![("kind", kind.singular().to_owned())];
        count.get_or_create(&of_kind).set(catalog.list(kind, None).count() as i64);
        for object in catalog.list(kind, None) {
            let (conditions, is_suspended) = match object {
                Object::Bundle(bundle) => (&bundle.status.conditions, bundle.spec.suspend),
                Object::Consumer(consumer) => (&consumer.status.conditions, consumer.spec.suspend),
                Object::ConfigMap(_) | Object::Secret(_) => break,
            };
            let labels = [of_kind.clone(), name(object.metadata())].concat();
            ready.get_or_create(&labels).set(conditions.is_true(&ConditionType::READY).into());
            stalled.get_or_create(&labels).set(conditions.is_true(&ConditionType::STALLED).into());
            suspended.get_or_create(&labels).set(is_suspended.into());
        }
    }
    for (bundle, remotes) in catalog.bundles().zip(remotes) {
        if let Some(time) = last_fetch(bundle, remotes) {
            fetched.get_or_create(&name(&bundle.metadata)).set(time.as_second());
        }
    }
    registry
}

/// Of the remote that answered longest ago. For one that has not answered this process, the start of
/// its failures is the best that is known.
fn last_fetch(bundle: &Bundle, remotes: &[RemoteStatus]) -> Option<Timestamp> {
    let failed = bundle.status.conditions.get(&ConditionType::FETCH_FAILED);
    let failed = failed.filter(|failed| failed.status == ConditionStatus::True && bundle.status.artifact.is_some());
    remotes.iter().map(|remote| remote.last_fetch.or(failed.map(|failed| failed.last_transition_time))).min()?
}
