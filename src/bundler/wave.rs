//! Builds a set of Bundles, each after those that it includes, within one time limit.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::{task::JoinSet, time::Instant};

use super::{
    build::{Builder, Job, Outcome},
    externals::Externals,
    input::{Input, Problem, Severity},
    remotes::Remotes,
};
use crate::{
    model::{Bundle, Id, Key, Kind, Reason, catalog::Catalog, graph, validate},
    support::work,
};

/// Builds mostly wait for the disk to sync, so more run at once than there are cores.
const BUILDS_PER_CORE: usize = 4;

/// One snapshot of the specs and of the remotes' commits.
pub struct Wave {
    catalog: Catalog,
    order: Vec<Key>,
    cycles: BTreeMap<Key, Vec<Key>>,
    fetched: BTreeMap<Key, BTreeMap<usize, Input>>,
    /// Bundles that are not to be built in this wave, and why.
    pub withheld: BTreeMap<Key, Problem>,
}

pub type Builds = JoinSet<(Key, Outcome)>;

pub struct Finished {
    pub catalog: Catalog,
    pub outcomes: BTreeMap<Key, Outcome>,
    /// The builds that overran the time limit, which go on.
    pub overrunning: Builds,
    pub overrun: BTreeSet<Key>,
    /// The Bundles whose turn did not come.
    pub unstarted: Vec<Key>,
}

pub fn overran() -> Problem {
    Problem { is_behind: true, ..Problem::pending("the build is taking longer than --wave-timeout, and goes on") }
}

impl Wave {
    /// The wave of `dirty`, all that include them, and all that those include.
    pub fn new(
        catalog: Catalog,
        dirty: impl IntoIterator<Item = Key>,
        remotes: &Remotes,
        externals: &Externals,
    ) -> Self {
        let affected =
            graph::reachable(dirty, |key: &Key| catalog.referrers(&Id::new(Kind::Bundle, key.clone()), Kind::Bundle));
        let existing = affected.into_iter().filter(|key| catalog.bundle(key).is_some());
        let graph::Analysis { order, cycles, .. } = graph::analyze(existing, |key| catalog.included_by(key));
        let inputs = |bundle: &Bundle| remotes.inputs(bundle).into_iter().chain(externals.inputs(bundle)).collect();
        let fetched = order.iter().filter_map(|key| Some((key.clone(), inputs(catalog.bundle(key)?)))).collect();
        Self { catalog, order, cycles, fetched, withheld: BTreeMap::new() }
    }

    pub async fn run(mut self, builder: Arc<Builder>, deadline: Option<Instant>) -> Finished {
        let mut outcomes = BTreeMap::new();
        let mut depths: BTreeMap<Key, usize> = BTreeMap::new();
        let mut waiting_for: BTreeMap<Key, BTreeSet<Key>> = BTreeMap::new();
        let mut ready = std::collections::VecDeque::new();
        for key in &self.order {
            let included = if self.cycles.contains_key(key) { Vec::new() } else { self.catalog.included_by(key) };
            depths.insert(
                key.clone(),
                included.iter().filter_map(|key| depths.get(key)).max().map_or(0, |depth| depth + 1),
            );
            if included.is_empty() {
                ready.push_back(key.clone());
            } else {
                waiting_for.insert(key.clone(), included.into_iter().collect());
            }
        }

        let (mut builds, mut running) = (JoinSet::new(), BTreeSet::new());
        let expired = async move {
            match deadline {
                Some(deadline) => tokio::time::sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        tokio::pin!(expired);
        loop {
            while builds.len() < BUILDS_PER_CORE * *work::CORES
                && let Some(key) = ready.pop_front()
            {
                let Some(job) = self.job(&key, &outcomes, depths[&key], &builder) else { continue };
                let builder = builder.clone();
                running.insert(key.clone());
                builds.spawn_blocking(move || (key, builder.run(&job)));
            }
            let (key, outcome) = tokio::select! {
                biased;
                joined = builds.join_next() => match joined {
                    Some(Ok(built)) => built,
                    Some(Err(error)) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                    _ => break,
                },
                () = &mut expired => break,
            };
            for includer in self.catalog.referrers(&Id::new(Kind::Bundle, key.clone()), Kind::Bundle) {
                if waiting_for.get_mut(&includer).is_some_and(|rest| rest.remove(&key) && rest.is_empty()) {
                    ready.push_back(includer);
                }
            }
            running.remove(&key);
            outcomes.insert(key, outcome);
        }

        let unfinished: Vec<Key> = self.order.iter().filter(|key| !outcomes.contains_key(key)).cloned().collect();
        for key in &unfinished {
            outcomes.insert(key.clone(), self.unfinished(key));
        }
        let unstarted = unfinished.into_iter().filter(|key| !running.contains(key)).collect();
        Finished { catalog: self.catalog, outcomes, overrunning: builds, overrun: running, unstarted }
    }

    /// The Bundle keeps what it serves.
    fn unfinished(&self, key: &Key) -> Outcome {
        let serving = self.catalog.bundle(key).and_then(|bundle| Some(&bundle.status.artifact.as_ref()?.revision));
        let served = self.catalog.history(key).iter().find(|record| Some(&record.revision) == serving).cloned();
        Outcome { problem: Some(overran()), served, ..Outcome::default() }
    }

    fn job(&mut self, key: &Key, outcomes: &BTreeMap<Key, Outcome>, depth: usize, builder: &Builder) -> Option<Job> {
        let bundle = self.catalog.bundle(key)?.clone();
        let mut fetched = self.fetched.remove(key).unwrap_or_default();
        let inputs = self.check(&bundle, depth, builder).map(|()| {
            let input = |(index, include): (usize, &crate::model::Include)| match &include.bundle {
                Some(reference) => self.included(&reference.resolve(&bundle.metadata), &key.namespace, outcomes),
                None => fetched.remove(&index).unwrap_or_else(|| Err(Problem::pending("fetching"))),
            };
            bundle.spec.includes.iter().enumerate().map(input).collect()
        });
        let is_included = !self.catalog.referrers(&Id::new(Kind::Bundle, key.clone()), Kind::Bundle).is_empty();
        Some(Job { history: self.catalog.history(key).to_vec(), bundle, inputs, is_included })
    }

    fn check(&self, bundle: &Bundle, depth: usize, builder: &Builder) -> Result<(), Problem> {
        let (key, limits) = (bundle.metadata.key(), &builder.limits);
        let stalled = |reason, message: String| Err(Problem::new(Severity::Stalled, reason, message));
        if let Err(violation) = validate::bundle_spec(&bundle.spec) {
            return stalled(Reason::INVALID_SPEC, violation.to_string());
        }
        if let Some(cycle) = self.cycles.get(&key) {
            let message = format!("the includes form a cycle: {}; remove one of them", graph::format_path(cycle));
            return stalled(Reason::INCLUDE_CYCLE, message);
        }
        if let Err(message) = limits.check_includes(bundle.spec.includes.len(), depth) {
            return stalled(Reason::LIMIT_EXCEEDED, message);
        }
        self.withheld.get(&key).cloned().map_or(Ok(()), Err)
    }

    fn included(&self, key: &Key, from_namespace: &str, outcomes: &BTreeMap<Key, Outcome>) -> Input {
        match (self.catalog.bundle(key).filter(|bundle| bundle.is_shared_with(from_namespace)), outcomes.get(key)) {
            (Some(bundle), Some(outcome)) => outcome.as_input(bundle),
            _ => {
                let advice = if key.namespace == from_namespace {
                    "; create it, or correct the name".to_owned()
                } else {
                    format!(", or its shareWith does not list {from_namespace}")
                };
                Err(Problem::new(
                    Severity::Build,
                    Reason::INCLUDE_UNAVAILABLE,
                    format!("Bundle {key} does not exist{advice}"),
                ))
            }
        }
    }
}
