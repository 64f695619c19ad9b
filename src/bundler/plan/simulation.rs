//! The schedule under random pushes, edits, slow builds and failed commits, on random graphs of includes.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{
    BuildOutcome, Job, MemberState, Publication, Schedule, Trigger, WaveId,
    tests::{bundle, key, record},
};
use crate::{
    content::compose::Listing,
    model::{Bundle, ConditionType, Key, Provenance, Timestamp, catalog::Catalog, graph, limits::Limits},
    source::{Available, Snapshot},
};

const TIMEOUT: Duration = Duration::from_secs(10);

/// One repository, with a directory for each Bundle. A revision lists the directories that it has, each with
/// the push that last changed it, such as `a3 b0`.
struct World {
    catalog: Catalog,
    schedule: Schedule,
    now: Instant,
    /// The Bundles whose directories each push changed. The first changed all.
    pushes: Vec<BTreeSet<Key>>,
    running: Vec<(WaveId, Job)>,
    publishing: Option<Publication>,
    /// Nothing has been slow, edited or refused.
    is_calm: bool,
}

fn parts(revision: &str) -> impl Iterator<Item = (Key, usize)> {
    revision.split(' ').map(|part| (key(part.chars().next().unwrap()), part[1..].parse().unwrap()))
}

impl World {
    fn new(random: &mut fastrand::Rng) -> Self {
        let (mut catalog, last) = (Catalog::default(), random.char('b'..='g'));
        for name in 'a'..=last {
            catalog.put(bundle(name, ('a'..name).filter(|_| random.u8(..4) == 0)));
        }
        let (schedule, now) = (Schedule::new(TIMEOUT), Instant::now());
        Self { catalog, schedule, now, pushes: Vec::new(), running: Vec::new(), publishing: None, is_calm: true }
    }

    fn keys(&self) -> Vec<Key> {
        self.catalog.bundles().map(|bundle| bundle.metadata.key()).collect()
    }

    fn push(&mut self, changed: BTreeSet<Key>) {
        self.schedule.trigger(Trigger::new(changed.clone(), MemberState::CHANGED));
        for key in self.keys().into_iter().filter(|key| !changed.contains(key)) {
            self.schedule.trigger(Trigger::routine(key));
        }
        self.pushes.push(changed);
    }

    /// As the loop does after each event.
    fn start_work(&mut self) {
        self.schedule.stop_waiting(self.now);
        let inputs = |bundle: &Bundle| {
            let push = self.pushes.iter().rposition(|changed| changed.contains(&bundle.metadata.key())).unwrap();
            let from = Provenance { commit: format!("{}{push}", bundle.metadata.name), ..Provenance::default() };
            vec![
                Some(Ok(Available::new(Snapshot::Listing(Listing::default()), Some(from))));
                bundle.spec.includes.len()
            ]
        };
        self.schedule.start_waves(&self.catalog, inputs, self.now);
        if self.publishing.is_none() {
            let all = self.keys();
            self.publishing = self.schedule.take_publication(&self.catalog, |_| all.clone());
        }
        for cancelled in self.schedule.take_cancelled() {
            self.running.retain(|(wave, job)| (*wave, job.bundle.metadata.key()) != cancelled);
        }
        self.running.extend(self.schedule.take_jobs(&Limits::default()));
    }

    fn finish(&mut self, index: usize) {
        let (wave, job) = self.running.swap_remove(index);
        let given = job.inputs.unwrap().into_iter().map(Result::unwrap);
        let given: Vec<String> =
            given.map(|it| it.revision.map_or_else(|| it.from.unwrap().commit, |it| it.revision.clone())).collect();
        let all: BTreeSet<&str> = given.iter().flat_map(|revision| revision.split(' ')).collect();
        let built = Some(record(&all.into_iter().collect::<Vec<_>>().join(" ")));
        let outcome =
            BuildOutcome { served: built.clone(), built, files: Some(Listing::default()), ..Default::default() };
        self.schedule.finish(wave, job.bundle.metadata.key(), outcome, self.now);
    }

    fn commit(&mut self, is_refused: bool) {
        let Some(publication) = self.publishing.take() else { return };
        let before = self.catalog.clone();
        let writes = publication.writes(&before, &BTreeMap::new(), "", Timestamp::UNIX_EPOCH).unwrap();
        for (bundle, status, history) in writes.into_iter().filter(|_| !is_refused) {
            self.catalog.histories.extend(history.map(|history| (bundle.metadata.key(), history)));
            self.catalog.put(Bundle { status, ..Bundle::clone(&bundle) });
        }
        let refused = publication.built.keys().chain(&publication.behind).filter(|_| is_refused).cloned().collect();
        self.schedule.published(&publication, &refused);
        self.check(&before);
    }

    /// A Bundle that starts from the newest commit, which others may lack.
    fn create(&mut self, name: char) {
        self.catalog.put(bundle(name, []));
        self.pushes.last_mut().unwrap().insert(key(name));
        self.schedule.trigger(Trigger::new([key(name)], MemberState::CHANGED));
    }

    fn edit(&mut self, key: Key) {
        let mut edited = Bundle::clone(self.catalog.bundle(&key).unwrap());
        edited.metadata.generation += 1;
        self.schedule.edited(&key, Some(&edited));
        self.schedule.trigger(Trigger::new([key], MemberState::CHANGED));
        self.catalog.put(edited);
    }

    /// Whether `bundle` has what `push` did to the directories under it.
    fn has(&self, bundle: &Key, push: usize) -> bool {
        let (served, under) =
            (served(&self.catalog, bundle), graph::reachable([bundle.clone()], |it| self.catalog.included_by(it)));
        self.pushes[push].intersection(&under).all(|key| served.get(key).is_some_and(|at| *at >= push))
    }

    fn check(&self, before: &Catalog) {
        let mut newest = None;
        for key in self.keys() {
            let (old, new) = (served(before, &key), served(&self.catalog, &key));
            assert!(old.iter().all(|(part, at)| new[part] >= *at), "{key} went back from {old:?} to {new:?}");
            newest = newest.max(new.values().max().copied());
        }
        let Some(newest) = newest else { return };
        for bundle in self.catalog.bundles() {
            let (key, status) = (bundle.metadata.key(), &bundle.status);
            let says_so = status.observed_generation != bundle.metadata.generation
                || status.artifact.is_none()
                || status.conditions.is_true(&ConditionType::ARTIFACT_OUTDATED);
            assert!(
                says_so || (0..=newest).all(|push| self.has(&key, push)),
                "{key} seems current, and lacks push {newest} or an earlier one"
            );
        }
        for push in (0..self.pushes.len()).filter(|_| self.is_calm) {
            let reached = graph::reachable(self.pushes[push].clone(), |key| self.catalog.includers_of(key));
            let having = reached.iter().filter(|key| self.has(key, push)).count();
            assert!(having == 0 || having == reached.len(), "push {push} is published in part");
        }
    }
}

fn served(catalog: &Catalog, key: &Key) -> BTreeMap<Key, usize> {
    let artifact = &catalog.bundle(key).unwrap().status.artifact;
    let all: Vec<_> = artifact.iter().flat_map(|artifact| parts(&artifact.revision)).collect();
    let distinct: BTreeMap<_, _> = all.iter().cloned().collect();
    assert_eq!(all.len(), distinct.len(), "{key} mixes old and new: {all:?}");
    distinct
}

fn run(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut world, is_rough) = (World::new(&mut random), !seed.is_multiple_of(3));
    world.push(world.keys().into_iter().collect());
    for _ in 0..80 {
        world.start_work();
        match random.u8(..20) {
            0..3 => world.push(world.keys().into_iter().filter(|_| random.u8(..3) == 0).collect()),
            3..8 => world.commit(false),
            rough @ 8..11 if is_rough => {
                world.is_calm = false;
                match rough {
                    8 => world.now += TIMEOUT * random.u32(1..=2) / 2,
                    9 if world.catalog.bundle(&key('z')).is_none() && random.bool() => world.create('z'),
                    9 if world.publishing.is_none() => world.edit(random.choice(world.keys()).unwrap()),
                    _ => world.commit(true),
                }
            }
            _ if world.running.is_empty() => {}
            _ => world.finish(random.usize(..world.running.len())),
        }
    }
    for step in 0.. {
        world.start_work();
        match (&world.publishing, world.running.len()) {
            (None, 0) => break,
            (None, _) => world.finish(0),
            _ => world.commit(false),
        }
        assert!(step < 1000, "it does not come to rest");
    }
    assert!(world.schedule.busy().next().is_none() && world.schedule.busy_since().is_none());
    for bundle in world.catalog.bundles() {
        let (key, conditions) = (bundle.metadata.key(), &bundle.status.conditions);
        assert!((0..world.pushes.len()).all(|push| world.has(&key, push)), "{key} lacks a push");
        assert!(conditions.is_true(&ConditionType::READY) && !conditions.is_true(&ConditionType::ARTIFACT_OUTDATED));
        assert_eq!(bundle.status.observed_generation, bundle.metadata.generation);
    }
}

#[test]
fn nothing_goes_back_is_mixed_or_seems_current_too_soon_and_all_comes_to_rest() {
    let histories = std::env::var("SHEAF_TEST_STEPS").map_or(200, |steps| steps.parse().unwrap());
    for seed in 0..histories {
        assert!(std::panic::catch_unwind(|| run(seed)).is_ok(), "seed {seed}");
    }
}
