//! The metrics that describe objects. They are made at each scrape, so a deleted object leaves none behind.

use std::{fmt, time::Duration};

use axum::{extract::State, http::header, response::IntoResponse};
use jiff::Timestamp;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeLabelSet},
    metrics::MetricType,
    registry::Registry,
};

use super::Shared;
use crate::{
    model::{
        Ability, Bundle, BundleSet, ConditionStatus, ConditionType, Kind, Metadata, Object, RemoteStatus,
        catalog::Catalog,
    },
    support::{metrics::METRICS, work},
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
    let mut registry = Registry::with_prefix("sheaf");
    registry.register_collector(Box::new(Objects { catalog, remotes }));
    let text = work::blocking(move || METRICS.render(&registry)).await;
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}

/// Writes straight to the page: gauges for every object would take several times its memory.
struct Objects {
    catalog: Catalog,
    /// One entry for each Bundle, in the catalog's order, or none at all.
    remotes: Vec<Vec<RemoteStatus>>,
}

impl fmt::Debug for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Objects").finish_non_exhaustive()
    }
}

/// What the gauges say of one Bundle, BundleSet or Consumer.
struct Flags {
    is_ready: bool,
    is_stalled: bool,
    is_suspended: bool,
}

impl Flags {
    fn of(object: &Object) -> Option<Self> {
        match object {
            Object::Bundle(bundle) => Some(Self {
                is_ready: bundle.status.conditions.is_true(&ConditionType::READY),
                is_stalled: bundle.status.conditions.is_true(&ConditionType::STALLED),
                is_suspended: bundle.spec.suspend,
            }),
            Object::BundleSet(set) => Some(Self {
                is_ready: set.status.conditions.is_true(&ConditionType::READY),
                is_stalled: set.status.conditions.is_true(&ConditionType::STALLED),
                is_suspended: set.spec.suspend,
            }),
            Object::Consumer(consumer) => {
                let verdict = consumer.verdict();
                Some(Self {
                    is_ready: verdict.readiness() == ConditionStatus::True,
                    is_stalled: verdict.stall().is_some(),
                    is_suspended: consumer.spec.suspend,
                })
            }
            // Alerts on these gauges would fire for Flux's objects too, and a scrape takes no right to see those.
            Object::Kustomization(_) | Object::HelmRelease(_) => None,
            Object::ConfigMap(_) | Object::Secret(_) => None,
        }
    }
}

impl Objects {
    /// One sample for each Bundle, BundleSet and Consumer.
    fn flags(&self, is_set: fn(Flags) -> bool) -> impl Iterator<Item = (impl EncodeLabelSet, i64)> {
        let objects = Kind::with(Ability::Status).into_iter().flat_map(|kind| self.catalog.list(kind, None));
        objects.filter_map(move |object| {
            let flag = is_set(Flags::of(object)?);
            let [namespace, name] = labels(object.metadata());
            Some(([("kind", object.kind().singular()), namespace, name], flag.into()))
        })
    }
}

impl Collector for Objects {
    fn encode(&self, mut page: DescriptorEncoder) -> fmt::Result {
        let counts = Kind::ALL.map(|kind| ([("kind", kind.singular())], self.catalog.list(kind, None).count() as i64));
        gauges(&mut page, "objects", "Stored objects, by kind.", counts)?;
        let ready = self.flags(|flags| flags.is_ready);
        gauges(&mut page, "object_ready", "1 while the object is Ready.", ready)?;
        let stalled = self.flags(|flags| flags.is_stalled);
        gauges(&mut page, "object_stalled", "1 while the object is Stalled.", stalled)?;
        let suspended = self.flags(|flags| flags.is_suspended);
        gauges(&mut page, "object_suspended", "1 while the object is suspended.", suspended)?;
        let behind = self.catalog.consumers().filter_map(|consumer| {
            let wait =
                consumer.status.waiting_for.as_ref().filter(|wait| wait.goes_on && consumer.verdict().is_applied)?;
            let [namespace, name] = labels(&consumer.metadata);
            Some(([("kind", Kind::Consumer.singular()), namespace, name, ("reason", wait.reason.as_str())], 1))
        });
        gauges(
            &mut page,
            "object_behind",
            "1 while a Consumer has applied one revision and a newer one waits.",
            behind,
        )?;
        let sets = || self.catalog.all::<BundleSet>().map(|set| (labels(&set.metadata), &set.status));
        let found = sets().filter_map(|(labels, status)| Some((labels, status.directories? as i64)));
        gauges(&mut page, "bundleset_directories", "Directories that match the BundleSet's patterns.", found)?;
        let skipped = sets().map(|(labels, status)| (labels, status.skipped_count as i64));
        gauges(&mut page, "bundleset_skipped_directories", "Directories that the BundleSet passes over.", skipped)?;
        let fetched = (self.catalog.bundles().zip(&self.remotes))
            .filter_map(|(bundle, remotes)| Some((labels(&bundle.metadata), last_fetch(bundle, remotes)?.as_second())));
        let help = "When all of the Bundle's Git remotes had last answered.";
        gauges(&mut page, "bundle_last_fetch_timestamp_seconds", help, fetched)
    }
}

fn labels(metadata: &Metadata) -> [(&'static str, &str); 2] {
    [("namespace", &metadata.namespace), ("name", &metadata.name)]
}

fn gauges(
    page: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (impl EncodeLabelSet, i64)>,
) -> fmt::Result {
    let mut family = page.encode_descriptor(name, help, None, MetricType::Gauge)?;
    samples.into_iter().try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
}

/// When the remote that answered longest ago did so. For one that has not answered this process, the start of
/// its failures is the best that is known.
fn last_fetch(bundle: &Bundle, remotes: &[RemoteStatus]) -> Option<Timestamp> {
    let failed = bundle.status.conditions.get(&ConditionType::FETCH_FAILED);
    let failed = failed.filter(|failed| failed.status == ConditionStatus::True && bundle.status.artifact.is_some());
    remotes.iter().map(|remote| remote.last_fetch.or(failed.map(|failed| failed.last_transition_time))).min()?
}
