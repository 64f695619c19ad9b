//! From the reasons to look at Bundles to the waves that can start.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::unionfind::UnionFind;

use super::WaveId;
use crate::model::{ConditionType, Key, catalog::Catalog, graph};

/// What is known of a Bundle in a trigger or a wave.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct MemberState {
    /// The first wave that could have had its oldest unpublished change. Without one, it is only being checked.
    pub changed_since: Option<WaveId>,
    pub is_late: bool,
    /// It has just been pinned or suspended. It serves that revision first, without a look at its includes.
    pub is_newly_held: bool,
}

impl MemberState {
    /// Changed just now. The schedule fills in the wave.
    pub const CHANGED: Self = Self { changed_since: Some(WaveId::MAX), is_late: false, is_newly_held: false };

    pub(super) fn is_changed(&self) -> bool {
        self.changed_since.is_some()
    }

    pub(super) fn add(&mut self, other: Self) {
        self.changed_since = self.changed_since.into_iter().chain(other.changed_since).min();
        self.is_late |= other.is_late;
        self.is_newly_held |= other.is_newly_held;
    }
}

/// Bundles that are to be published together, with all that include them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trigger {
    pub bundles: BTreeMap<Key, MemberState>,
    /// Nobody waits for it, so it holds up no other trigger.
    pub is_routine: bool,
}

impl Trigger {
    pub fn new(bundles: impl IntoIterator<Item = Key>, state: MemberState) -> Self {
        Self { bundles: bundles.into_iter().map(|key| (key, state)).collect(), is_routine: false }
    }

    pub fn routine(bundle: Key) -> Self {
        Self { is_routine: true, ..Self::new([bundle], MemberState::default()) }
    }

    pub(super) fn bundles_where(&self, is_meant: impl Fn(&MemberState) -> bool) -> impl Iterator<Item = Key> {
        self.bundles.iter().filter(move |(_, state)| is_meant(state)).map(|(key, _)| key.clone())
    }

    /// Adds the Bundles that include its own, and drops those that are gone.
    fn widened(mut self, catalog: &Catalog) -> Self {
        self.bundles.retain(|key, _| catalog.bundle(key).is_some());
        for key in graph::reachable(self.bundles_where(|_| true), |key| catalog.includers_of(key)) {
            self.bundles.entry(key).or_default();
        }
        let changed_since = self.bundles.values().filter_map(|state| state.changed_since).min();
        for key in reached_by_change(catalog, self.bundles_where(MemberState::is_changed)) {
            self.bundles.entry(key).or_default().add(MemberState { changed_since, ..MemberState::default() });
        }
        self
    }

    /// The Bundles that are built before `key`.
    pub(super) fn inputs_of(&self, catalog: &Catalog, key: &Key) -> Vec<Key> {
        if self.is_newly_held(key) { Vec::new() } else { catalog.included_by(key) }
    }

    fn is_newly_held(&self, key: &Key) -> bool {
        self.bundles.get(key).is_some_and(|state| state.is_newly_held)
    }

    fn is_late(&self, key: &Key) -> bool {
        self.bundles.get(key).is_some_and(|state| state.is_late)
    }

    /// Its Bundles, and all that must be built before them.
    fn needed(&self, catalog: &Catalog) -> BTreeSet<Key> {
        graph::reachable(self.bundles.keys().cloned(), |key| self.inputs_of(catalog, key))
    }

    /// Those among `needed` that are a root, or are built from one.
    fn built_from(&self, catalog: &Catalog, needed: &BTreeSet<Key>, is_root: impl Fn(&Key) -> bool) -> BTreeSet<Key> {
        let uses_includes = |includer: &Key| needed.contains(includer) && !self.is_newly_held(includer);
        let roots = needed.iter().filter(|key| is_root(key)).cloned();
        graph::reachable(roots, |key| catalog.includers_of(key).into_iter().filter(uses_includes))
    }
}

/// `roots`, and the Bundles above that a change of theirs reaches. It stops at one that serves a held revision.
pub(super) fn reached_by_change(catalog: &Catalog, roots: impl IntoIterator<Item = Key>) -> BTreeSet<Key> {
    let serves_held_revision = |key: &Key| {
        catalog.bundle(key).is_some_and(|bundle| {
            let status = &bundle.status;
            bundle.is_held()
                && status.observed_generation == bundle.metadata.generation
                && status.conditions.is_true(&ConditionType::READY)
        })
    };
    graph::reachable(roots, |key| if serves_held_revision(key) { Vec::new() } else { catalog.includers_of(key) })
}

#[derive(Debug, Default)]
pub struct Plan {
    /// No two have a Bundle in common, and none has one that is busy.
    pub waves: Vec<Trigger>,
    pub waiting: Vec<Trigger>,
    /// A Bundle with a change has become late.
    pub needs_marks: bool,
}

/// `busy` knows each Bundle that a wave under way has yet to publish.
///
/// Triggers that share a Bundle become one wave. It waits for the busy Bundles that it needs, but not for late ones.
/// Those, and all that include them, are left for a later wave. A new hold goes first, and waits for nothing.
pub fn plan(catalog: &Catalog, mut triggers: Vec<Trigger>, busy: impl Fn(&Key) -> Option<MemberState>) -> Plan {
    let mut plan = Plan::default();
    let holds = triggers.iter_mut().flat_map(|trigger| trigger.bundles.extract_if(.., |_, state| state.is_newly_held));
    for hold in merged(holds.map(|(key, state)| Trigger::new([key], state).widened(catalog)).collect()) {
        plan.start(catalog, hold, &busy);
    }
    triggers.append(&mut plan.waiting);
    let held: BTreeMap<Key, MemberState> = plan.waves.iter().flat_map(|wave| wave.bundles.clone()).collect();
    let busy = |key: &Key| busy(key).or(held.get(key).copied());

    let must_wait = |trigger: &Trigger| {
        trigger.needed(catalog).iter().any(|key| busy(key).is_some_and(|state| !state.is_late) && !trigger.is_late(key))
    };
    let widened = triggers.into_iter().map(|trigger| trigger.widened(catalog));
    let (routine, mut due): (Vec<_>, Vec<_>) = widened.partition(|trigger| trigger.is_routine);
    // A check that joined a wave would tie its Bundles to that wave's builds.
    let wanted: BTreeSet<Key> = due.iter().flat_map(|trigger| trigger.bundles_where(|state| !state.is_late)).collect();
    let gives_way = |check: &Trigger| check.bundles.keys().any(|key| wanted.contains(key)) || must_wait(check);
    let (set_aside, free): (Vec<_>, Vec<_>) = routine.into_iter().partition(gives_way);
    plan.waiting = merged(set_aside);
    due.extend(free);
    for wave in merged(due) {
        if must_wait(&wave) { plan.waiting.push(wave) } else { plan.start(catalog, wave, &busy) }
    }
    // Changes get the first threads.
    plan.waves.sort_by_key(|wave| wave.is_routine);
    plan
}

impl Plan {
    /// Starts all of `wave` that needs no busy Bundle. The rest is late, and waits.
    fn start(&mut self, catalog: &Catalog, mut wave: Trigger, busy: &impl Fn(&Key) -> Option<MemberState>) {
        let needed = wave.needed(catalog);
        let blocked = wave.built_from(catalog, &needed, |key| busy(key).is_some());
        let late = wave.built_from(catalog, &needed, |key| busy(key).is_some() || wave.is_late(key));
        for (_, state) in wave.bundles.iter_mut().filter(|(key, _)| late.contains(key)) {
            self.needs_marks |= state.is_changed() && !state.is_late;
            state.is_late = true;
        }
        let bundles = wave.bundles.extract_if(.., |key, _| blocked.contains(key)).collect();
        let rest = Trigger { bundles, is_routine: wave.is_routine };
        self.waiting.extend(Some(rest).filter(|rest| !rest.bundles.is_empty()));
        self.waves.extend(Some(wave).filter(|wave| !wave.bundles.is_empty()));
    }
}

fn merged(triggers: Vec<Trigger>) -> Vec<Trigger> {
    let (mut groups, mut first_with) = (UnionFind::new(triggers.len()), BTreeMap::new());
    for (index, trigger) in triggers.iter().enumerate() {
        for key in trigger.bundles.keys() {
            groups.union(index, *first_with.entry(key).or_insert(index));
        }
    }
    let mut merged = BTreeMap::new();
    for (index, trigger) in triggers.into_iter().enumerate().filter(|(_, trigger)| !trigger.bundles.is_empty()) {
        let all = merged.entry(groups.find_mut(index)).or_insert(Trigger { is_routine: true, ..Trigger::default() });
        trigger.bundles.into_iter().for_each(|(key, state)| all.bundles.entry(key).or_default().add(state));
        all.is_routine &= trigger.is_routine;
    }
    merged.into_values().collect()
}
