//! All waves, from their triggers to their publication.
//!
//! A Bundle is in one wave at a time, so its revisions are published in the order of their inputs.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    BuildOutcome, Job, Need, Publication, Trigger,
    publication::Built,
    status,
    trigger::{changed_by, plan},
    wave::Wave,
};
use crate::{
    model::{Bundle, Key, catalog::Catalog, limits::Limits},
    source::Input,
};

/// Waves are numbered in the order in which they start.
pub type WaveId = u64;

pub struct Schedule {
    wave_timeout: Duration,
    waiting: Vec<Trigger>,
    /// Something has happened that may let a waiting trigger start.
    needs_plan: bool,
    waves: BTreeMap<WaveId, Wave>,
    next_wave: WaveId,
    /// The wave that has yet to publish each Bundle.
    busy: BTreeMap<Key, WaveId>,
    /// The waves that may have jobs to start.
    with_jobs: BTreeSet<WaveId>,
    /// The waves that may have something to publish.
    with_results: BTreeSet<WaveId>,
    /// Since when each wave has been waiting for builds before it publishes.
    awaiting: BTreeMap<WaveId, Instant>,
    cancelled: Vec<(WaveId, Key)>,
}

impl Schedule {
    pub fn new(wave_timeout: Duration) -> Self {
        Self {
            wave_timeout,
            waiting: Vec::new(),
            needs_plan: false,
            waves: BTreeMap::new(),
            next_wave: 0,
            busy: BTreeMap::new(),
            with_jobs: BTreeSet::new(),
            with_results: BTreeSet::new(),
            awaiting: BTreeMap::new(),
            cancelled: Vec::new(),
        }
    }

    pub fn trigger(&mut self, trigger: Trigger) {
        self.waiting.push(trigger);
        self.needs_plan = true;
    }

    /// Every wave from this one on starts after this moment.
    pub fn next_wave(&self) -> WaveId {
        self.next_wave
    }

    pub fn busy(&self) -> impl Iterator<Item = &Key> {
        self.busy.keys()
    }

    fn need(&self, key: &Key) -> Option<Need> {
        self.waves.get(self.busy.get(key)?)?.members.get(key).copied()
    }

    pub fn is_busy(&self, key: &Key) -> bool {
        self.busy.contains_key(key)
    }

    /// When the oldest wave under way started.
    pub fn busy_since(&self) -> Option<Instant> {
        self.waves.values().next().map(|wave| wave.started)
    }

    fn changed_and_waiting(&self, catalog: &Catalog) -> BTreeSet<Key> {
        changed_by(catalog, self.waiting.iter().flat_map(|trigger| trigger.with(|need| need.is_changed)))
    }

    /// Tells for any Bundle whether something new has arrived for it, and is not published.
    pub fn behind(&self, catalog: &Catalog) -> impl Fn(&Key) -> bool {
        let waiting = self.changed_and_waiting(catalog);
        move |key| waiting.contains(key) || self.need(key).is_some_and(|need| need.is_changed)
    }

    /// Starts the waves that can start. `catalog` must have everything that has been published.
    pub fn start_waves(&mut self, catalog: &Catalog, inputs: impl Fn(&Bundle) -> Vec<Option<Input>>, now: Instant) {
        if !std::mem::take(&mut self.needs_plan) {
            return;
        }
        let triggers = std::mem::take(&mut self.waiting);
        let plan = plan(catalog, triggers, |key| self.need(key));
        self.waiting = plan.waiting;
        for trigger in plan.waves {
            let (id, wave) = (self.next_wave, Wave::new(catalog, trigger, &inputs, now));
            self.next_wave += 1;
            self.busy.extend(wave.members.keys().map(|key| (key.clone(), id)));
            self.waves.insert(id, wave);
            self.awaiting.insert(id, now);
            self.progressed(id);
        }
    }

    fn progressed(&mut self, id: WaveId) {
        self.with_jobs.insert(id);
        if self.waves.get(&id).is_some_and(|wave| !wave.is_awaiting()) {
            self.awaiting.remove(&id);
            self.with_results.insert(id);
        }
    }

    pub fn take_jobs(&mut self, limits: &Limits) -> Vec<(WaveId, Job)> {
        let mut jobs = Vec::new();
        for id in std::mem::take(&mut self.with_jobs) {
            let wave = self.waves.get_mut(&id).into_iter();
            jobs.extend(wave.flat_map(|wave| wave.take_jobs(limits)).map(|job| (id, job)));
        }
        jobs
    }

    /// The builds whose results are no longer wanted.
    pub fn take_cancelled(&mut self) -> Vec<(WaveId, Key)> {
        std::mem::take(&mut self.cancelled)
    }

    pub fn finish(&mut self, id: WaveId, key: Key, outcome: BuildOutcome, now: Instant) {
        let Some(wave) = self.waves.get_mut(&id).filter(|wave| wave.is_running(&key)) else { return };
        let is_unlike_status = || {
            let bundle = wave.catalog.bundle(&key);
            bundle.is_some_and(|bundle| !status::agrees_with(bundle, wave.catalog.history(&key), &outcome))
        };
        let need = wave.members.get(&key).copied();
        // Nothing may be built from what a Bundle does not serve, or a hold be reported whose file is gone.
        if need.map_or_else(is_unlike_status, |need| need.is_newly_held && outcome.is_lost) {
            let mut again = self.withdraw(id, &key);
            again.insert(key, Need::CHANGED);
            return self.retry(id, again);
        }
        wave.finish(key.clone(), outcome);
        self.awaiting.entry(id).or_insert(now);
        self.progressed(id);
        if need.is_some_and(|need| need.is_newly_held) {
            self.trigger(Trigger::new([key], Need::default()));
        }
    }

    /// Takes a Bundle and all above it out of a wave, and returns the members among them.
    fn withdraw(&mut self, id: WaveId, key: &Key) -> BTreeMap<Key, Need> {
        let Some(wave) = self.waves.get_mut(&id) else { return BTreeMap::new() };
        let (members, cancelled) = wave.withdraw(key);
        self.cancelled.extend(cancelled.into_iter().map(|key| (id, key)));
        for key in members.keys() {
            self.busy.remove(key);
        }
        self.progressed(id);
        members
    }

    /// Asks for another wave, for Bundles that this one does not publish after all.
    fn retry(&mut self, id: WaveId, bundles: BTreeMap<Key, Need>) {
        let peers = self.waves.get(&id).map(|wave| wave.peers.clone()).unwrap_or_default();
        self.trigger(Trigger { bundles, peers, is_routine: false });
    }

    /// Cancels the builds that an edit or a deletion of a Bundle has overtaken.
    pub fn edited(&mut self, key: &Key, now: Option<&Bundle>) {
        let overtaken = self.waves.iter().filter(|(_, wave)| wave.is_overtaken_by(key, now));
        for id in overtaken.map(|(id, _)| *id).collect::<Vec<_>>() {
            let again = self.withdraw(id, key);
            self.retry(id, again);
        }
    }

    /// When [`Self::stop_waiting`] is next due.
    pub fn deadline(&self) -> Option<Instant> {
        self.awaiting.values().min()?.checked_add(self.wave_timeout)
    }

    /// Lets each wave that has run out of time go ahead without its slow builds.
    pub fn stop_waiting(&mut self, now: Instant) {
        let overdue = self.awaiting.extract_if(.., |_, since| now - *since >= self.wave_timeout);
        for (id, _) in overdue.collect::<Vec<_>>() {
            self.waves.entry(id).and_modify(Wave::stop_waiting);
            self.progressed(id);
            self.needs_plan = true;
        }
    }

    /// All that is ready to be published. Its Bundles stay busy until [`Self::published`], which must
    /// come before the next call.
    pub fn take_publication(&mut self, catalog: &Catalog) -> Option<Publication> {
        if self.with_results.is_empty() {
            return None;
        }
        let (mut built, mut peers) = (BTreeMap::new(), BTreeSet::new());
        let waiting = self.changed_and_waiting(catalog);
        for id in std::mem::take(&mut self.with_results) {
            let Some(wave) = self.waves.get_mut(&id) else { continue };
            for (key, bundle, outcome) in wave.take_built() {
                let is_superseded = waiting.contains(&key);
                built.insert(key, Built { wave: id, started: wave.started, bundle, outcome, is_superseded });
            }
            peers.extend(wave.peers.iter().cloned());
            self.end_if_done(id);
        }
        // A mark is an event, so it is made only for a Bundle that is late, or that another overtakes.
        if !built.values().any(Built::is_revised) {
            let late: BTreeSet<Key> = self.waiting.iter().flat_map(|it| it.with(|need| need.is_late)).collect();
            peers.retain(|key| late.contains(key) || self.need(key).is_some_and(|need| need.is_late));
        }
        let is_being_built = |key: &Key| !built.contains_key(key) && self.need(key).is_some_and(|need| need.is_changed);
        let is_behind = |key: &Key| waiting.contains(key) || is_being_built(key);
        let behind = changed_by(catalog, peers.into_iter().filter(is_behind)).into_iter().filter(is_behind).collect();
        Some(Publication { built, behind })
    }

    /// Frees the Bundles of a publication. Those that are `refused` are built again, together.
    pub fn published(&mut self, publication: &Publication, refused: &BTreeSet<Key>) {
        let mut again = Trigger::default();
        let mut waves = BTreeSet::new();
        for (key, built) in &publication.built {
            self.busy.remove(key);
            let need = self.waves.get_mut(&built.wave).and_then(|wave| wave.members.remove(key));
            if let Some(need) = need.filter(|_| refused.contains(key)) {
                again.bundles.insert(key.clone(), need);
                // A late build above it must not be published with what it never served.
                again.bundles.append(&mut self.withdraw(built.wave, key));
                self.waves.entry(built.wave).and_modify(|wave| wave.peers.extend([key.clone()]));
                waves.insert(built.wave);
            }
        }
        again.peers.extend(waves.iter().filter_map(|id| self.waves.get(id)).flat_map(|wave| wave.peers.clone()));
        publication.built.values().for_each(|built| self.end_if_done(built.wave));
        for key in &publication.behind & refused {
            again.bundles.entry(key).or_insert(Need::CHANGED);
        }
        self.trigger(again);
    }

    fn end_if_done(&mut self, id: WaveId) {
        if self.waves.get(&id).is_some_and(|wave| wave.members.is_empty())
            && let Some(wave) = self.waves.remove(&id)
        {
            self.awaiting.remove(&id);
            self.cancelled.extend(wave.into_running().into_iter().map(|key| (id, key)));
        }
    }
}
