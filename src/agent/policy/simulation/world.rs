//! A repository with a directory for each Consumer, the Bundles that share those out, and the server.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    agent::Agent,
    referee::{Referee, Tree},
};
use crate::model::{
    ApprovalRequest, Bundle, ConditionType, Consumer, Duration, Key, Reason, Revision, Timestamp,
    catalog::{Catalog, log_served, note_wave, revisions},
    gate,
};

/// Longer than any soak.
const DWELL: &str = "4s";
const PATIENCE: u32 = 400;

pub struct World {
    pub random: fastrand::Rng,
    pub catalog: Catalog,
    pub now: Timestamp,
    pub agents: Vec<Agent>,
    pub referee: Referee,
    pub is_stormy: bool,
    /// The Bundle that holds each Consumer's directory.
    homes: Vec<usize>,
}

pub fn key(index: usize) -> Key {
    Key::new("a", format!("c{index}"))
}

fn object<T: serde::de::DeserializeOwned>(name: &str, spec: Value) -> T {
    let metadata = json!({"namespace": "a", "name": name, "uid": name, "generation": 1});
    serde_json::from_value(json!({"apiVersion": "", "kind": "", "metadata": metadata, "spec": spec})).unwrap()
}

fn random_specs(random: &mut fastrand::Rng, homes: &[usize]) -> Vec<Value> {
    let (mut specs, has_stages) = (Vec::<Value>::new(), random.bool());
    for (index, home) in homes.iter().enumerate() {
        let mut spec = json!({"bundleRef": {"name": format!("b{home}")}, "target": {"command": {"name": "c"}}});
        spec["retryInterval"] = json!("2s");
        spec["retries"] = json!(random.choice([-1, -1, 1]));
        spec["interval"] = json!(random.choice(["1h", "1h", "9s"]));
        let mut edges = Vec::new();
        for (to, dependency) in specs.iter_mut().enumerate() {
            let mut edge = json!({"name": format!("c{to}")});
            match random.u8(..if to + 1 == index { 8 } else { 16 }) {
                0 => edge["once"] = json!(true),
                1 | 2 => edge["skipUnchanged"] = json!(true),
                3 => edge["requeueAfter"] = json!("30s"),
                8.. => continue,
                _ => {}
            }
            if has_stages && edge["once"].is_null() && random.u8(..3) == 0 {
                edge["soak"] = json!(random.choice(["1s", "3s"]));
                if random.u8(..4) > 0 {
                    dependency["dwell"] = json!(DWELL);
                }
            }
            edges.push(edge);
        }
        spec["dependsOn"] = json!(edges);
        match random.u8(..if has_stages { 7 } else { 1 }) {
            1 | 2 => spec["approval"] = json!("Manual"),
            3 => spec["windows"] = json!([{"from": "00:02", "to": "00:01"}]),
            4 => spec["dwell"] = json!(DWELL),
            _ => {}
        }
        specs.push(spec);
    }
    specs
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (size, bundles) = (random.usize(2..=4), random.choice([1, 1, 2, 4]).unwrap());
        let homes: Vec<usize> = (0..size).map(|_| random.usize(..bundles)).collect();
        let specs = random_specs(&mut random, &homes);
        // Shortly before the windows close, or open.
        let now = Duration::from_secs(random.choice([52, 114]).unwrap()).after(Timestamp::UNIX_EPOCH);
        let (agents, referee) = (homes.iter().map(|_| Agent::default()).collect(), Referee::new(seed, &specs, &homes));
        let mut world = Self { random, catalog: Catalog::default(), now, agents, referee, is_stormy: false, homes };
        let homes = world.homes.clone();
        world.write(|catalog, _| {
            for (index, spec) in specs.into_iter().enumerate() {
                catalog.put(object::<Bundle>(&format!("b{}", homes[index]), json!({"includes": []})));
                catalog.put(object::<Consumer>(&format!("c{index}"), spec));
            }
        });
        world.publish();
        world
    }

    /// One transaction of the server. It wakes the agents whose Consumers it changes.
    pub fn write<T>(&mut self, edit: impl FnOnce(&mut Catalog, Timestamp) -> T) -> T {
        self.now = Duration::from(std::time::Duration::from_micros(1)).after(self.now);
        let before = self.catalog.clone();
        let result = edit(&mut self.catalog, self.now);
        gate::refresh(&before, &mut self.catalog, self.now);
        for (index, agent) in self.agents.iter_mut().enumerate() {
            let [old, new] = [&before, &self.catalog].map(|catalog| catalog.consumer(&key(index)));
            agent.has_news |= old.map(Arc::as_ptr) != new.map(Arc::as_ptr) && old != new;
        }
        result
    }

    pub fn consumer(&self, index: usize) -> Arc<Consumer> {
        self.catalog.consumer(&key(index)).unwrap().clone()
    }

    fn edit(&mut self, index: usize, what: &str, edit: impl FnOnce(&mut Consumer)) {
        let mut consumer = Consumer::clone(&self.consumer(index));
        edit(&mut consumer);
        if consumer.spec != self.consumer(index).spec {
            consumer.metadata.generation += 1;
            self.referee.note(self.now, format!("c{index} {what} {}", consumer.spec.pin));
            self.write(|catalog, _| catalog.put(consumer));
        }
    }

    /// Changes each directory with a chance of one in `odds`.
    fn commit(&mut self, odds: u8) {
        let (commits, mut tree) = (&self.referee.commits, self.referee.head().clone());
        tree.iter_mut().filter(|_| self.random.u8(..odds) == 0).for_each(|version| *version = commits.len());
        self.referee.commit(self.now, tree);
    }

    fn revision(&self, bundle: &str, tree: &Tree) -> String {
        let held = tree.iter().zip(&self.homes).map(|(version, home)| match format!("b{home}") == bundle {
            true => version.to_string(),
            false => "_".into(),
        });
        format!("rev:{};", held.collect::<Vec<_>>().join(","))
    }

    /// One wave. In a storm a build may fail, or still be under way.
    fn publish(&mut self) {
        let mut built = Vec::new();
        for bundle in self.catalog.bundles() {
            let revision = self.revision(&bundle.metadata.name, self.referee.head());
            let is_new = bundle.status.artifact.as_ref().is_none_or(|it| it.revision != revision);
            let trouble = match self.random.u8(..10) {
                0 if is_new && self.is_stormy => vec![ConditionType::ARTIFACT_OUTDATED],
                1 if is_new && self.is_stormy => vec![ConditionType::ARTIFACT_OUTDATED, ConditionType::RECONCILING],
                _ => Vec::new(),
            };
            self.referee.note(self.now, format!("{} {revision} {trouble:?}", bundle.metadata.name));
            self.referee.waves.extend((is_new && trouble.is_empty()).then(|| revision.clone()));
            built.push((Bundle::clone(bundle), revision, trouble));
        }
        self.write(|catalog, now| {
            for (mut bundle, revision, trouble) in built {
                let key = bundle.metadata.key();
                if trouble.is_empty() {
                    let mut history = catalog.history(&key).to_vec();
                    if history.iter().all(|record| record.revision != revision) {
                        let record =
                            json!({"revision": revision, "digest": "d", "size": 0, "createdAt": now, "includes": []});
                        history.insert(0, serde_json::from_value(record).unwrap());
                    }
                    log_served(&mut history, &revision, false, now);
                    note_wave(&mut history, catalog.history(&key), now, bundle.is_outdated());
                    let record = history.iter().find(|record| record.revision == revision);
                    bundle.status.artifact = record.map(|record| record.artifact(&key, ""));
                    catalog.histories.insert(key, history);
                }
                let holds = |kind| (kind, crate::model::ConditionStatus::True, Reason::PROGRESSING, String::new());
                bundle.status.conditions = bundle.status.conditions.replaced(trouble.into_iter().map(holds), 1, now);
                bundle.status.observed_generation = 1;
                catalog.put(bundle);
            }
        });
    }

    /// The strictest retention: only what is served or in use stays.
    fn sweep(&mut self) {
        self.referee.note(self.now, "sweep".into());
        self.write(|catalog, _| {
            let before = catalog.clone();
            let in_use = gate::revisions_in_use(&before);
            for bundle in before.bundles() {
                let is_served = |it: &Revision| revisions::served(bundle) == Ok(&it.revision);
                if let Some(history) = catalog.histories.get_mut(&bundle.metadata.key()) {
                    history.retain(|record| is_served(record) || in_use.contains(&*record.revision));
                }
            }
        });
    }

    /// Only what is stored outlives it, and that must give the same gates.
    fn restart_server(&mut self) {
        let (all, before) = (Vec::from_iter((0..self.agents.len()).map(key)), self.catalog.clone());
        self.catalog.findings = Default::default();
        let mut afresh = self.catalog.clone();
        gate::review(&mut afresh, all, self.now);
        for (id, old, new) in afresh.changes_since(&before).filter(|_| self.due_timers().is_empty()) {
            self.referee.require(false, &format!("{id} is judged otherwise afresh:\n{}\n{}", json!(old), json!(new)));
        }
        for index in 0..self.agents.len() {
            let stored = serde_json::to_string(&self.consumer(index)).unwrap();
            self.catalog.put(serde_json::from_str::<Consumer>(&stored).unwrap());
            self.agents[index].has_news = true;
        }
    }

    fn approve(&mut self, index: usize, request: ApprovalRequest) {
        if self.write(|catalog, now| gate::approve(catalog, &key(index), &request, "someone", now).is_ok()) {
            let waiting =
                request.revision.or_else(|| Some(self.consumer(index).status.approvals.last()?.revision.clone()));
            self.referee.approve(self.now, index, waiting.unwrap(), request.now);
        }
    }

    fn awaited_approval(&self, index: usize) -> Option<String> {
        let wait = self.consumer(index).status.waiting_for.clone()?;
        wait.revision.filter(|_| wait.reason == Reason::AWAITING_APPROVAL)
    }

    fn surprise(&mut self) {
        let index = self.random.usize(..self.agents.len());
        match self.random.u8(..24) {
            0..=7 => {
                self.commit(2);
                self.publish();
            }
            8 => self.commit(2),
            9 => {
                let earlier = self.random.choice(&self.referee.commits).unwrap().clone();
                self.referee.commit(self.now, earlier);
                self.publish();
            }
            10 => self.publish(),
            11 | 12 => self.sweep(),
            13 => self.restart_server(),
            14 => self.crash(index),
            15 => {
                let value = self.random.u8(..3).to_string();
                self.edit(index, "is edited", |it| drop(it.spec.values.insert("v".into(), value)));
            }
            16 => self.edit(index, "is suspended or resumed", |it| it.spec.suspend = !it.spec.suspend),
            17 => {
                let consumer = self.consumer(index);
                let back = consumer.status.rollback_target().filter(|_| consumer.spec.pin.is_empty());
                let pin = back.and_then(|run| revisions::applied_by(&self.catalog, &consumer, &run.revision).ok());
                self.edit(index, "is pinned to", |it| it.spec.pin = pin.unwrap_or_default());
            }
            roll => {
                let retained = self.catalog.history(&self.consumer(index).bundle().unwrap());
                let revision = self.random.choice(retained).map(|record| record.revision.clone());
                let revision = self.awaited_approval(index).filter(|_| roll > 20).or(revision);
                self.approve(index, ApprovalRequest { revision, now: roll == 18, reason: "why".into() });
            }
        }
    }

    fn due_timers(&self) -> Vec<Key> {
        let is_due =
            |it: &&Arc<Consumer>| it.status.gate.as_ref().and_then(|it| it.review_at).is_some_and(|at| at <= self.now);
        self.catalog.consumers().filter(is_due).map(|it| it.metadata.key()).collect()
    }

    /// Lets a second pass, with all that the timers and the agents do in it.
    fn tick(&mut self) {
        self.now = Duration::from_secs(1).after(self.now);
        for round in 0.. {
            self.referee.require(round < 50, "the agents never come to rest");
            let due = self.due_timers();
            if !due.is_empty() {
                self.write(|catalog, now| gate::review(catalog, due, now));
            }
            for index in 0..self.agents.len() {
                if let Some(revision) = self.awaited_approval(index).filter(|_| !self.is_stormy) {
                    self.approve(index, ApprovalRequest { revision: Some(revision), ..ApprovalRequest::default() });
                }
            }
            let busy: Vec<usize> = (0..self.agents.len()).filter(|at| self.agents[*at].has_work(self.now)).collect();
            match self.random.choice(busy) {
                // Agents may lag.
                Some(_) if self.is_stormy && self.random.u8(..10) == 0 => break,
                Some(index) => self.work(index),
                None => break,
            }
        }
    }

    pub fn stormy_weather(&mut self) {
        (0..self.random.u8(..5)).for_each(|_| self.tick());
        self.is_stormy = true;
        for _ in 0..self.random.u8(4..16) {
            self.surprise();
            (0..self.random.u8(..3)).for_each(|_| self.tick());
        }
    }

    /// From here on nothing fails, and someone approves what waits.
    pub fn calm_down(&mut self) {
        self.is_stormy = false;
        self.referee.note(self.now, "calm".into());
        for index in 0..self.agents.len() {
            self.edit(index, "is let go", |it| (it.spec.pin, it.spec.suspend) = Default::default());
        }
        // Only a new revision gets past retries that are used up, or a soak that is spoiled.
        if self.referee.needs_new_commit() {
            self.commit(1);
        }
        self.publish();
    }

    pub fn settle(&mut self) {
        let is_done = |world: &Self, index| {
            world.referee.has_applied(index) == Some(world.referee.head()[index])
                && matches!(world.consumer(index).verdict().state, crate::model::ConsumerState::Ready(_))
        };
        self.go_on_until(is_done, Self::tick);
    }

    /// A soak after a dependency that does not dwell never ends under these, which `validate` points out.
    pub fn commit_steadily(&mut self) {
        let first = self.referee.commits.len();
        let has_moved =
            |world: &Self, index| world.referee.may_starve(index) || world.referee.has_applied(index) > Some(first);
        self.go_on_until(has_moved, |world| {
            world.commit(1);
            world.publish();
            if world.random.u8(..4) == 0 {
                world.sweep();
            }
            world.tick();
        });
    }

    fn go_on_until(&mut self, is_done: impl Fn(&Self, usize) -> bool, step: impl Fn(&mut Self)) {
        let behind = |world: &Self| (0..world.agents.len()).find(|index| !is_done(world, *index));
        for _ in 0..PATIENCE {
            if behind(self).is_none() {
                return;
            }
            step(self);
        }
        let statuses: Vec<Value> = self.catalog.consumers().map(|it| json!(it.status)).collect();
        self.referee.require(false, &format!("c{} does not get on: {:#}", behind(self).unwrap(), json!(statuses)));
    }
}
