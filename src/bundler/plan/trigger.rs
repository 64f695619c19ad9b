//! From the reasons to look at Bundles to the waves that can start.

use std::collections::{BTreeMap, BTreeSet};

use petgraph::unionfind::UnionFind;

use crate::model::{ConditionType, Key, catalog::Catalog, graph};

/// Why a Bundle is in a wave.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Need {
    /// Something new has arrived for it. Otherwise it is only being checked.
    pub is_changed: bool,
    /// It has missed a wave, so no other Bundle waits for it until it has caught up.
    pub is_late: bool,
    /// It has just been pinned or suspended. It serves that revision first, without a look at its includes.
    pub is_newly_held: bool,
}

impl Need {
    pub const CHANGED: Self = Self { is_changed: true, is_late: false, is_newly_held: false };

    fn add(&mut self, other: Self) {
        self.is_changed |= other.is_changed;
        self.is_late |= other.is_late;
        self.is_newly_held |= other.is_newly_held;
    }
}

/// Bundles that are to be published together, with all that include them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trigger {
    pub bundles: BTreeMap<Key, Need>,
    /// Bundles with changes of the same commit, or of an earlier one. Those that are not published by
    /// then are marked as building in the same transaction, so that no Consumer takes them for current.
    pub peers: BTreeSet<Key>,
    /// Nobody waits for it, so it holds up no other trigger.
    pub is_routine: bool,
}

impl Trigger {
    pub fn new(bundles: impl IntoIterator<Item = Key>, need: Need) -> Self {
        Self { bundles: bundles.into_iter().map(|key| (key, need)).collect(), ..Self::default() }
    }

    pub fn routine(bundle: Key) -> Self {
        Self { is_routine: true, ..Self::new([bundle], Need::default()) }
    }

    pub(super) fn with(&self, is_meant: impl Fn(&Need) -> bool) -> impl Iterator<Item = Key> {
        self.bundles.iter().filter(move |(_, need)| is_meant(need)).map(|(key, _)| key.clone())
    }

    /// Adds the Bundles that include its own, and drops those that are gone.
    pub(super) fn widened(mut self, catalog: &Catalog) -> Self {
        self.bundles.retain(|key, _| catalog.bundle(key).is_some());
        for key in graph::reachable(self.with(|_| true), |key| catalog.includers_of(key)) {
            self.bundles.entry(key).or_default();
        }
        for key in changed_by(catalog, self.with(|need| need.is_changed)) {
            self.bundles.entry(key).or_default().is_changed = true;
        }
        self
    }

    /// The Bundles that are built before `key`.
    pub(super) fn inputs_of(&self, catalog: &Catalog, key: &Key) -> Vec<Key> {
        if self.is_newly_held(key) { Vec::new() } else { catalog.included_by(key) }
    }

    pub(super) fn is_newly_held(&self, key: &Key) -> bool {
        self.bundles.get(key).is_some_and(|need| need.is_newly_held)
    }

    /// `roots`, and those among `within` that cannot be built before them.
    fn waiting_for(
        &self,
        catalog: &Catalog,
        roots: impl IntoIterator<Item = Key>,
        within: &BTreeSet<Key>,
    ) -> BTreeSet<Key> {
        let waits = |includer: &Key| within.contains(includer) && !self.is_newly_held(includer);
        graph::reachable(roots, |key| catalog.includers_of(key).into_iter().filter(waits))
    }
}

/// `roots`, and the Bundles above that a change of theirs reaches. It stops at one that serves a held revision.
pub(super) fn changed_by(catalog: &Catalog, roots: impl IntoIterator<Item = Key>) -> BTreeSet<Key> {
    let is_at_rest = |key: &Key| {
        catalog.bundle(key).is_some_and(|bundle| {
            let status = &bundle.status;
            bundle.is_held()
                && status.observed_generation == bundle.metadata.generation
                && status.conditions.is_true(&ConditionType::READY)
        })
    };
    graph::reachable(roots, |key| if is_at_rest(key) { Vec::new() } else { catalog.includers_of(key) })
}

#[derive(Debug, Default)]
pub struct Plan {
    /// No two have a Bundle in common, and none has one that is busy. One without Bundles only marks its peers.
    pub waves: Vec<Trigger>,
    pub waiting: Vec<Trigger>,
}

/// `busy` gives the need of each Bundle that a wave under way has yet to publish.
///
/// Triggers that share a Bundle become one wave. It waits for the busy Bundles that it needs, but not for late ones.
/// Those, and all that include them, are left for a later wave.
pub fn plan(catalog: &Catalog, triggers: Vec<Trigger>, busy: impl Fn(&Key) -> Option<Need>) -> Plan {
    let needed = |trigger: &Trigger| graph::reachable(trigger.with(|_| true), |key| trigger.inputs_of(catalog, key));
    let is_late = |trigger: &Trigger, key: &Key| {
        busy(key).into_iter().chain(trigger.bundles.get(key).copied()).any(|need| need.is_late)
    };
    let must_wait = |trigger: &Trigger, needed: &BTreeSet<Key>| {
        needed.iter().any(|key| busy(key).is_some() && !is_late(trigger, key))
    };
    let widened = triggers.into_iter().map(|trigger| trigger.widened(catalog));
    let (set_aside, due) = widened.partition(|trigger| trigger.is_routine && must_wait(trigger, &needed(trigger)));
    let mut plan = Plan { waves: Vec::new(), waiting: merged(set_aside) };
    for mut wave in merged(due) {
        let needed = needed(&wave);
        if must_wait(&wave, &needed) {
            plan.waiting.push(wave);
            continue;
        }
        let blocked = wave.waiting_for(catalog, needed.iter().filter(|key| busy(key).is_some()).cloned(), &needed);
        let late = wave.waiting_for(catalog, needed.iter().filter(|key| is_late(&wave, key)).cloned(), &needed);
        let mut has_news = false;
        for (_, need) in wave.bundles.iter_mut().filter(|(key, _)| late.contains(key)) {
            has_news |= need.is_changed && !need.is_late;
            need.is_late = true;
        }
        let changed: Vec<Key> = wave.with(|need| need.is_changed).collect();
        wave.peers.extend(changed);
        let left: BTreeMap<Key, Need> = wave.bundles.extract_if(.., |key, _| blocked.contains(key)).collect();
        if !left.is_empty() {
            plan.waiting.push(Trigger { bundles: left, peers: wave.peers.clone(), is_routine: wave.is_routine });
        }
        if has_news || !wave.bundles.is_empty() {
            plan.waves.push(wave);
        }
    }
    // Changes get the first threads.
    plan.waves.sort_by_key(|wave| wave.is_routine);
    plan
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
        trigger.bundles.into_iter().for_each(|(key, need)| all.bundles.entry(key).or_default().add(need));
        all.peers.extend(trigger.peers);
        all.is_routine &= trigger.is_routine;
    }
    merged.into_values().collect()
}
