//! One wave under way: a snapshot of the specs and the sources, and how far its builds have come.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::time::Instant;

use super::{BuildOutcome, Job, MemberState, Trigger, WaveId, pins, trigger::reached_by_change};
use crate::{
    model::{Bundle, Include, Key, Reason, catalog::Catalog, graph, limits::Limits, validate},
    source::{Input, Problem, Severity},
};

pub struct Wave {
    pub catalog: Catalog,
    pub started: Instant,
    /// The Bundles that it has yet to publish. It also builds those that they include, only for their files.
    pub members: BTreeMap<Key, MemberState>,
    outcomes: BTreeMap<Key, BuildOutcome>,
    /// The members that are not built, and that the others wait for.
    awaited: BTreeSet<Key>,
    /// The members that are built, and not handed over.
    built: BTreeSet<Key>,
    unstarted: BTreeMap<Key, Unstarted>,
    ready: Vec<Key>,
    running: BTreeSet<Key>,
    cycles: BTreeMap<Key, Vec<Key>>,
}

struct Unstarted {
    inputs: Vec<Option<Input>>,
    waiting_for: BTreeSet<Key>,
    /// The longest chain of Bundles below it.
    depth: usize,
}

impl Wave {
    /// `inputs` gives what each include of a Bundle gets from its source.
    pub fn new(
        catalog: &Catalog,
        trigger: Trigger,
        inputs: impl Fn(&Bundle) -> Vec<Option<Input>>,
        now: Instant,
    ) -> Self {
        let graph::Analysis { order, cycles, .. } =
            graph::analyze(trigger.bundles_where(|_| true), |key| trigger.inputs_of(catalog, key));
        let (mut unstarted, mut ready) = (BTreeMap::<Key, Unstarted>::new(), Vec::new());
        for key in order {
            let included = if cycles.contains_key(&key) { Vec::new() } else { trigger.inputs_of(catalog, &key) };
            let depth = included.iter().filter_map(|key| Some(unstarted.get(key)?.depth + 1)).max().unwrap_or(0);
            let inputs = catalog.bundle(&key).map(|bundle| inputs(bundle)).unwrap_or_default();
            ready.extend(included.is_empty().then(|| key.clone()));
            unstarted.insert(key, Unstarted { inputs, waiting_for: included.into_iter().collect(), depth });
        }
        Self {
            catalog: catalog.clone(),
            started: now,
            awaited: trigger.bundles_where(|state| !state.is_late).collect(),
            members: trigger.bundles,
            outcomes: BTreeMap::new(),
            built: BTreeSet::new(),
            unstarted,
            ready,
            running: BTreeSet::new(),
            cycles,
        }
    }

    /// The builds that can start now. Each is given once.
    pub fn take_jobs(&mut self, limits: &Limits) -> Vec<Job> {
        std::mem::take(&mut self.ready).into_iter().filter_map(|key| self.job(key, limits)).collect()
    }

    pub fn is_running(&self, key: &Key) -> bool {
        self.running.contains(key)
    }

    pub fn finish(&mut self, key: Key, outcome: BuildOutcome) {
        for includer in self.catalog.includers_of(&key) {
            let rest = self.unstarted.get_mut(&includer).map(|unstarted| &mut unstarted.waiting_for);
            if rest.is_some_and(|rest| rest.remove(&key) && rest.is_empty()) {
                // A late Bundle is published with those that include it, as any other is.
                if self.members.contains_key(&key) && self.members.contains_key(&includer) {
                    self.awaited.insert(includer.clone());
                }
                self.ready.push(includer);
            }
        }
        self.running.remove(&key);
        self.awaited.remove(&key);
        if self.members.contains_key(&key) {
            self.built.insert(key.clone());
        }
        self.outcomes.insert(key, outcome);
    }

    pub fn is_awaiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    /// Lets the members that are built go ahead without the others.
    pub fn stop_waiting(&mut self, id: WaveId) {
        for key in reached_by_change(&self.catalog, self.running.iter().cloned()) {
            if let Some(state) = self.members.get_mut(&key).filter(|_| !self.outcomes.contains_key(&key)) {
                state.add(MemberState { changed_since: Some(id), ..MemberState::default() });
            }
        }
        for key in std::mem::take(&mut self.awaited) {
            self.members.entry(key).or_default().is_late = true;
        }
    }

    /// The members to publish now: all that are built, or none.
    pub fn take_built(&mut self) -> Vec<(Key, Arc<Bundle>, BuildOutcome)> {
        let built = if self.is_awaiting() { BTreeSet::new() } else { std::mem::take(&mut self.built) };
        let hand_over = |key: Key| {
            let (bundle, outcome) = (self.catalog.bundle(&key)?.clone(), self.outcomes.get(&key)?.clone());
            Some((key, bundle, outcome))
        };
        built.into_iter().filter_map(hand_over).collect()
    }

    /// Whether an edit of a Bundle spoils what this wave builds of it, or from it.
    pub fn is_overtaken_by(&self, key: &Key, edited: Option<&Bundle>) -> bool {
        let is_used = self.outcomes.contains_key(key) || self.running.contains(key) || self.unstarted.contains_key(key);
        let (Some(before), true) = (self.catalog.bundle(key), is_used) else { return false };
        // What it has served stays good for a slow build above it, unless someone holds it back or takes it away.
        self.members.contains_key(key)
            || edited.is_none_or(|after| {
                pins::is_newly_held(before, after)
                    || after.spec.share_with != before.spec.share_with
                    || after.metadata.uid != before.metadata.uid
            })
    }

    /// Gives up a Bundle and all above it. Returns the members among them, and the builds to cancel.
    pub fn withdraw(&mut self, key: &Key) -> (BTreeMap<Key, MemberState>, Vec<Key>) {
        let is_built_from_includes = |key: &Key| self.members.get(key).is_none_or(|state| !state.is_newly_held);
        let above = |key: &Key| self.catalog.includers_of(key).into_iter().filter(is_built_from_includes);
        let (mut members, mut cancelled) = (BTreeMap::new(), Vec::new());
        for key in graph::reachable([key.clone()], above) {
            // One that is already being published stays a member. Its transaction checks for edits again.
            let is_handed_over = self.outcomes.contains_key(&key) && !self.built.remove(&key);
            self.awaited.remove(&key);
            self.unstarted.remove(&key);
            if !is_handed_over {
                members.extend(self.members.remove_entry(&key));
            }
            cancelled.extend(self.running.take(&key));
        }
        (members, cancelled)
    }

    /// The builds that are still running.
    pub fn into_running(self) -> BTreeSet<Key> {
        self.running
    }

    fn job(&mut self, key: Key, limits: &Limits) -> Option<Job> {
        let (Unstarted { inputs, depth, .. }, bundle) =
            (self.unstarted.remove(&key)?, self.catalog.bundle(&key)?.clone());
        let inputs = self.check(&bundle, depth, limits).map(|()| {
            let input = |(include, input): (&Include, Option<Input>)| match include.included_bundle(&bundle.metadata) {
                Some(included) => self.included(&included, &key.namespace),
                None => input.unwrap_or_else(|| Err(Problem::pending("fetching"))),
            };
            bundle.spec.includes.iter().zip(inputs).map(input).collect()
        });
        let (history, is_included) = (self.catalog.history(&key).to_vec(), !self.catalog.includers_of(&key).is_empty());
        self.running.insert(key);
        Some(Job { bundle, history, inputs, is_included })
    }

    fn check(&self, bundle: &Bundle, depth: usize, limits: &Limits) -> Result<(), Problem> {
        let key = bundle.metadata.key();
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
        if self.members.get(&key).is_some_and(|state| state.is_newly_held) {
            return Err(Problem::pending("the held revision is served first"));
        }
        Ok(())
    }

    fn included(&self, key: &Key, from_namespace: &str) -> Input {
        match (self.catalog.bundle(key).filter(|bundle| bundle.is_shared_with(from_namespace)), self.outcomes.get(key))
        {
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
