//! All waves, from their triggers to their publication.
//!
//! A Bundle is in one wave at a time, so its revisions are published in the order of their inputs.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    BuildOutcome, Job, MemberState, Publication, Trigger,
    publication::Built,
    status,
    trigger::{plan, reached_by_change},
    wave::Wave,
};
use crate::{
    model::{Bundle, Key, catalog::Catalog, graph, limits::Limits},
    source::Input,
};

/// Waves are numbered in the order in which they start.
pub type WaveId = u64;

pub struct Schedule {
    wave_timeout: Duration,
    waiting: Vec<Trigger>,
    /// Something has happened that may let a waiting trigger start.
    needs_plan: bool,
    /// A Bundle has become late, and its status does not say so yet.
    needs_marks: bool,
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
            needs_marks: false,
            waves: BTreeMap::new(),
            next_wave: 0,
            busy: BTreeMap::new(),
            with_jobs: BTreeSet::new(),
            with_results: BTreeSet::new(),
            awaiting: BTreeMap::new(),
            cancelled: Vec::new(),
        }
    }

    pub fn trigger(&mut self, mut trigger: Trigger) {
        for since in trigger.bundles.values_mut().filter_map(|state| state.changed_since.as_mut()) {
            *since = self.next_wave.min(*since);
        }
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

    fn state(&self, key: &Key) -> Option<MemberState> {
        self.waves.get(self.busy.get(key)?)?.members.get(key).copied()
    }

    pub fn is_busy(&self, key: &Key) -> bool {
        self.busy.contains_key(key)
    }

    /// When the oldest wave under way started.
    pub fn busy_since(&self) -> Option<Instant> {
        self.waves.values().next().map(|wave| wave.started)
    }

    /// The Bundles that are behind with a change of the meant kind, and whose wave has not started.
    fn waiting_with(&self, catalog: &Catalog, is_meant: impl Fn(&MemberState) -> bool) -> BTreeSet<Key> {
        let has_change = |state: &MemberState| state.is_changed() && is_meant(state);
        reached_by_change(catalog, self.waiting.iter().flat_map(|trigger| trigger.bundles_where(has_change)))
    }

    /// Tells for any Bundle whether it is behind.
    pub fn behind(&self, catalog: &Catalog) -> impl Fn(&Key) -> bool {
        let waiting = self.waiting_with(catalog, |_| true);
        move |key| waiting.contains(key) || self.state(key).is_some_and(|state| state.is_changed())
    }

    /// Starts the waves that can start. `catalog` must have everything that has been published.
    pub fn start_waves(&mut self, catalog: &Catalog, inputs: impl Fn(&Bundle) -> Vec<Option<Input>>, now: Instant) {
        if !std::mem::take(&mut self.needs_plan) {
            return;
        }
        let triggers = std::mem::take(&mut self.waiting);
        let plan = plan(catalog, triggers, |key| self.state(key));
        self.waiting = plan.waiting;
        self.needs_marks |= plan.needs_marks;
        for trigger in plan.waves {
            let (id, wave) = (self.next_wave, Wave::new(catalog, trigger, &inputs, now));
            self.next_wave += 1;
            self.busy.extend(wave.members.keys().map(|key| (key.clone(), id)));
            self.waves.insert(id, wave);
            self.awaiting.insert(id, now);
            self.note_progress(id);
        }
    }

    /// Has the next calls look at this wave.
    fn note_progress(&mut self, id: WaveId) {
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
        let state = wave.members.get(&key).copied();
        // Either an included Bundle must be published first, or a held revision has lost its file and needs a build.
        if state.map_or_else(is_unlike_status, |state| state.is_newly_held && outcome.is_lost) {
            let mut again = self.withdraw(id, &key);
            again.entry(key).and_modify(|state| state.is_newly_held = false).or_default().add(MemberState::CHANGED);
            return self.retry(again);
        }
        wave.finish(key.clone(), outcome);
        self.awaiting.entry(id).or_insert(now);
        self.note_progress(id);
        if state.is_some_and(|state| state.is_newly_held) {
            self.trigger(Trigger::new([key], MemberState::default()));
        }
    }

    /// Takes a Bundle and all above it out of a wave, and returns the members among them.
    fn withdraw(&mut self, id: WaveId, key: &Key) -> BTreeMap<Key, MemberState> {
        let Some(wave) = self.waves.get_mut(&id) else { return BTreeMap::new() };
        let (members, cancelled) = wave.withdraw(key);
        self.cancelled.extend(cancelled.into_iter().map(|key| (id, key)));
        for key in members.keys() {
            self.busy.remove(key);
        }
        self.note_progress(id);
        members
    }

    /// Cancels the builds that an edit or a deletion of a Bundle has overtaken.
    pub fn edited(&mut self, key: &Key, now: Option<&Bundle>) {
        let overtaken = self.waves.iter().filter(|(_, wave)| wave.is_overtaken_by(key, now));
        for id in overtaken.map(|(id, _)| *id).collect::<Vec<_>>() {
            let again = self.withdraw(id, key);
            self.retry(again);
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
            self.waves.entry(id).and_modify(|wave| wave.stop_waiting(id));
            self.note_progress(id);
            self.needs_plan = true;
        }
    }

    /// All that is ready to be published. Its Bundles stay busy until [`Self::published`], which must
    /// come before the next call.
    ///
    /// `sharing_sources` gives the Bundles that have a source in common with any of the given ones.
    pub fn take_publication(
        &mut self,
        catalog: &Catalog,
        sharing_sources: impl Fn(&BTreeSet<Key>) -> Vec<Key>,
    ) -> Option<Publication> {
        if !std::mem::take(&mut self.needs_marks) && self.with_results.is_empty() {
            return None;
        }
        let (mut built, waiting) = (BTreeMap::new(), self.waiting_with(catalog, |_| true));
        for id in std::mem::take(&mut self.with_results) {
            let Some(wave) = self.waves.get_mut(&id) else { continue };
            for (key, bundle, outcome) in wave.take_built() {
                let is_superseded = waiting.contains(&key);
                built.insert(key, Built { wave: id, started: wave.started, bundle, outcome, is_superseded });
            }
            self.end_if_done(id);
        }
        let mut behind = self.waiting_with(catalog, |state| state.is_late);
        let members = self.waves.values().flat_map(|wave| &wave.members);
        let late = members.filter(|(key, state)| state.is_late && state.is_changed() && !built.contains_key(key));
        behind.extend(late.map(|(key, _)| key.clone()));
        behind.extend(self.overtaken_by(&built, catalog, sharing_sources));
        Some(Publication { built, behind })
    }

    /// The Bundles that are behind with a commit that the new revisions in `built` have, or with an earlier one.
    fn overtaken_by(
        &self,
        built: &BTreeMap<Key, Built>,
        catalog: &Catalog,
        sharing_sources: impl Fn(&BTreeSet<Key>) -> Vec<Key>,
    ) -> BTreeSet<Key> {
        let revised = built.iter().filter(|(_, built)| built.is_revised());
        let Some(newest) = revised.clone().map(|(_, built)| built.wave).max() else { return BTreeSet::new() };
        let is_earlier = |state: &MemberState| state.changed_since.is_some_and(|since| since <= newest);
        let waiting = self.waiting_with(catalog, is_earlier);
        let is_behind = |key: &Key| {
            waiting.contains(key) || (!built.contains_key(key) && self.state(key).as_ref().is_some_and(is_earlier))
        };
        // A mark is an event, and a Bundle that is new or edited already shows that it is not current.
        let seems_current = |key: &Key| catalog.bundle(key).is_some_and(|bundle| status::is_observed(bundle));
        let under = graph::reachable(revised.map(|(key, _)| key.clone()), |key| catalog.included_by(key));
        let related = sharing_sources(&under).into_iter().chain(under);
        reached_by_change(catalog, related).into_iter().filter(|key| is_behind(key) && seems_current(key)).collect()
    }

    /// Frees the Bundles of a publication. Those that are `refused` are built again, together.
    pub fn published(&mut self, publication: &Publication, refused: &BTreeSet<Key>) {
        let mut again = BTreeMap::new();
        for (key, built) in &publication.built {
            self.busy.remove(key);
            let state = self.waves.get_mut(&built.wave).and_then(|wave| wave.members.remove(key));
            if let Some(state) = state.filter(|_| refused.contains(key)) {
                again.insert(key.clone(), state);
                // A late build above it must not be published with what it never served.
                again.append(&mut self.withdraw(built.wave, key));
            }
            self.end_if_done(built.wave);
        }
        self.needs_marks |= !publication.behind.is_disjoint(refused);
        self.retry(again);
    }

    fn retry(&mut self, bundles: BTreeMap<Key, MemberState>) {
        self.trigger(Trigger { bundles, is_routine: false });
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
