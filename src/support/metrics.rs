//! What the process counts. No label takes its values from users' text.

use std::sync::LazyLock;

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

pub static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

type ByOneLabel<M> = Family<[(&'static str, &'static str); 1], M>;

const REFUSAL_REASONS: &[&str] = &[
    "unauthenticated",
    "forbidden",
    "foreign_origin",
    "review_failed",
    "body_size",
    "body_time",
    "header_time",
    "connections",
    "subscribers",
    "memory",
];

const FLUX_WAITS: &[&str] = &["dependency", "source", "values"];

/// Each series starts at 0. Prometheus would miss the first count of one that appeared only then.
fn counters(label: &'static str, values: &[&'static str]) -> ByOneLabel<Counter> {
    let family = ByOneLabel::<Counter>::default();
    values.iter().for_each(|value| drop(family.get_or_create(&[(label, *value)])));
    family
}

pub struct Metrics {
    registry: Registry,
    pub polls: ByOneLabel<Counter>,
    pub listings: Counter,
    pub fetches: Counter,
    pub fetched_bytes: Counter,
    pub runs_compressed: Counter,
    pub downloaded_bytes: Counter,
    pub claims: Counter,
    pub looks: Counter,
    pub verdicts: Counter,
    pub builds: Gauge,
    pub builds_cancelled: Counter,
    pub wave_duration: Histogram,
    pub transactions: Counter,
    pub statements: Counter,
    pub leader: Gauge,
    pub events: Counter,
    pub subscribers: Gauge,
    pub downloads: ByOneLabel<Counter>,
    pub refusals: ByOneLabel<Counter>,
    pub reload_failed: ByOneLabel<Gauge>,
    pub flux_pokes: ByOneLabel<Counter>,
    pub flux_waits: ByOneLabel<Histogram>,
    budget_used: ByOneLabel<Gauge>,
}

impl Metrics {
    fn new() -> Self {
        let mut registry = Registry::with_prefix("sheaf");
        macro_rules! add {
            ($name:literal, $help:literal, $metric:expr) => {{
                let metric = $metric;
                registry.register($name, $help, Clone::clone(&metric));
                metric
            }};
        }
        let flux_waits: ByOneLabel<Histogram> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0625, 4.0, 9)));
        FLUX_WAITS.iter().for_each(|cause| drop(flux_waits.get_or_create(&[("cause", *cause)])));
        Self {
            polls: add!("git_polls", "Polls of remotes, by result", counters("result", &["ok", "failed"])),
            listings: add!("git_listings", "Listings of a remote's refs", Counter::default()),
            fetches: add!("git_fetches", "Packs fetched", Counter::default()),
            fetched_bytes: add!("git_fetched_bytes", "Bytes of packs fetched", Counter::default()),
            runs_compressed: add!("archive_runs_compressed", "Runs of files deflated", Counter::default()),
            downloaded_bytes: add!("artifact_download_bytes", "Bytes of artifacts asked for", Counter::default()),
            claims: add!("consumer_claims", "Requests of agents for a Consumer's lease", Counter::default()),
            looks: add!("consumer_looks", "Waiting Consumers that agents have asked about", Counter::default()),
            verdicts: add!("gate_verdicts", "Consumers and their edges that the gate has judged", Counter::default()),
            builds: add!("builds", "Builds that hold a thread", Gauge::default()),
            builds_cancelled: add!(
                "builds_cancelled",
                "Builds that an edit or a deletion has stopped",
                Counter::default()
            ),
            wave_duration: add!(
                "wave_duration_seconds",
                "Time from the start of a wave to its commit",
                Histogram::new(exponential_buckets(0.001, 4.0, 9))
            ),
            transactions: add!(
                "store_transactions",
                "Transactions that changed objects or revisions",
                Counter::default()
            ),
            statements: add!(
                "store_statements",
                "SQL statements that wrote objects, revisions, leases or events",
                Counter::default()
            ),
            leader: add!("leader", "1 in the server that bundles", Gauge::default()),
            events: add!("events", "Events stored", Counter::default()),
            subscribers: add!("event_subscribers", "Open event streams", Gauge::default()),
            downloads: add!(
                "artifact_requests",
                "Requests for artifacts, by result",
                counters("result", &["served", "missing"])
            ),
            refusals: add!(
                "refusals",
                "Requests refused by access control or a limit, by reason",
                counters("reason", REFUSAL_REASONS)
            ),
            reload_failed: add!(
                "reload_failed",
                "1 while a changed file cannot be used, by its flag",
                ByOneLabel::<Gauge>::default()
            ),
            flux_pokes: add!(
                "flux_pokes",
                "Runs that Flux was asked for, by cause",
                counters("cause", &[FLUX_WAITS, &["cycle", "attempt", "retry"]].concat())
            ),
            flux_waits: add!("flux_wait_seconds", "How long Flux objects have waited, by what they lacked", flux_waits),
            budget_used: add!(
                "memory_budget_used_bytes",
                "The part of --memory-budget that is taken, by pool",
                ByOneLabel::<Gauge>::default()
            ),
            registry,
        }
    }

    /// These metrics and `others`, in the OpenMetrics text format.
    pub fn render(&self, others: &Registry) -> String {
        for (pool, bytes) in super::budget::get().used() {
            self.budget_used.get_or_create(&[("pool", pool)]).set(bytes as i64);
        }
        let mut page = String::new();
        // Writing to a string cannot fail.
        let _ = text::encode_registry(&mut page, &self.registry).and_then(|()| text::encode(&mut page, others));
        page
    }
}
