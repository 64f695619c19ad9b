//! Works out the gates of Consumers, each after those of its dependencies.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    bottleneck::Bottleneck,
    choice::{Choice, Chooser},
    findings::{Changes, Finding, Findings, Place, followers},
    flux, history,
    inputs::{Inputs, inputs, missing, wait},
    progress::{Link, Progress, Reach},
    waves::Entry,
};
use crate::{
    model::{
        Approval, Consumer, ConsumerRun, Edge, FluxObject, FluxState, Freshness, GateNotes, Id, Key, Kind, Object,
        PendingEdit, Reason, RunResult, Timestamp, Wait, catalog::Catalog, graph,
    },
    support::hash::Digest,
};

/// The gate in front of one Consumer.
#[derive(Default)]
pub struct Gate<'a> {
    /// Absent while one of them is missing.
    pub inputs: Option<Inputs<'a>>,
    /// The revision that it runs, or waits to run.
    pub entry: Option<Entry<'a>>,
    /// Stands for its spec, its values and that revision.
    pub stamp: Option<String>,
    /// What keeps it from running at all.
    pub wait: Option<Wait>,
    /// What holds back a newer revision.
    pub hold: Option<Wait>,
    pub satisfied_once: Vec<String>,
    pub history: Arc<Vec<ConsumerRun>>,
    pub approvals: Vec<Approval>,
    pub notes: GateNotes,
}

pub struct Gates<'a> {
    catalog: &'a Catalog,
    now: Timestamp,
    pub gates: BTreeMap<Key, Gate<'a>>,
    pub findings: Findings,
}

/// What must get on before this Consumer or Flux object can. Flux's own `dependsOn` counts, since a cycle may pass
/// through both.
pub fn prerequisites(catalog: &Catalog, id: &Id) -> Vec<Id> {
    match catalog.get(id) {
        Some(Object::Consumer(consumer)) => {
            let named = consumer.dependencies().map(|(id, _)| id);
            let target = consumer.flux_target().and_then(|(target, _)| catalog.flux(&target));
            (named.filter(|named| catalog.dependency(named, &id.key.namespace).is_some()))
                .chain(target.into_iter().flat_map(FluxObject::dependencies))
                .collect()
        }
        Some(other) if let Some(object) = other.as_flux() => {
            let gatekeeper = flux::gatekeeper(catalog, id).map(|key| Id::new(Kind::Consumer, key));
            object.dependencies().chain(gatekeeper).collect()
        }
        _ => Vec::new(),
    }
}

impl<'a> Gates<'a> {
    /// Works out the gates that `changes` reach.
    pub fn new(catalog: &'a Catalog, changes: Changes, now: Timestamp) -> Self {
        let mut gates = Self { catalog, now, gates: BTreeMap::new(), findings: catalog.findings.clone() };
        let Changes { mut reshaped, mut moved } = changes;
        let mut pending = BTreeSet::new();
        loop {
            for id in moved.drain(..) {
                match gates.findings.by_id.get(&id) {
                    Some(finding) => drop(pending.insert((finding.place.depth, id))),
                    None => reshaped.push(id),
                }
            }
            if !reshaped.is_empty() {
                for (id, cycle) in gates.findings.forget(catalog, std::mem::take(&mut reshaped)) {
                    let place = gates.findings.place(catalog, &id, cycle);
                    gates.visit(&id, place, None);
                }
            }
            let Some((_, id)) = pending.pop_first() else { return gates };
            if let Some(old) = gates.findings.by_id.get(&id).cloned()
                && let Some(new) = gates.visit(&id, old.place.clone(), old.settings.clone())
                && new.progress != old.progress
            {
                let is_hidden = |it: &Arc<Finding>| {
                    it.bottleneck
                        .as_ref()
                        .is_some_and(|slowest| slowest.hides(&it.progress, &id, &old.progress, &new.progress))
                };
                moved = followers(catalog, &id);
                moved.retain(|follower| !gates.findings.by_id.get(follower).is_some_and(is_hidden));
            }
        }
    }

    fn visit(&mut self, id: &Id, place: Place, settings: Option<String>) -> Option<Arc<Finding>> {
        let (progress, settings, bottleneck) = match self.catalog.get(id)? {
            Object::Consumer(consumer) => {
                let (gate, progress, bottleneck) = self.judge(id, consumer, place.cycle.clone(), settings);
                self.findings.verdicts += 1 + consumer.spec.depends_on.len() as u64;
                let settings = gate.inputs.as_ref().filter(|it| it.flux.is_none()).map(|it| it.settings.clone());
                self.gates.insert(id.key.clone(), gate);
                (progress, settings, bottleneck)
            }
            other => (self.flux_progress(other.as_flux()?, place.cycle.clone()), None, None),
        };
        let finding = Arc::new(Finding { progress, place, bottleneck, settings });
        self.findings.by_id.insert(id.clone(), finding.clone());
        Some(finding)
    }

    fn progress(&self, id: &Id) -> Option<&Progress> {
        self.findings.by_id.get(id).map(|finding| &finding.progress)
    }

    fn judge(
        &self,
        id: &Id,
        consumer: &'a Consumer,
        cycle: Option<String>,
        settings: Option<String>,
    ) -> (Gate<'a>, Progress, Option<Bottleneck>) {
        let (catalog, status, inputs) = (self.catalog, &consumer.status, inputs(self.catalog, consumer, settings));
        let (met_for_good, open): (Vec<_>, Vec<_>) =
            consumer.edges().partition(|it| it.is_met_for_good(catalog, consumer));
        let (mut links, mut broken_edge) = (Vec::new(), None);
        for edge in open {
            // Which members of a cycle have been judged by now is a matter of chance.
            let link = match &cycle {
                Some(path) => Err(wait(Reason::DEPENDENCY_CYCLE, id, graph::cycle_message(path))),
                None => self.link(consumer, edge),
            };
            match link {
                Ok(link) => links.push(link),
                Err(wait) => broken_edge = broken_edge.or(Some(wait)),
            }
        }
        let bottleneck = Bottleneck::find(consumer, &mut links).filter(|_| broken_edge.is_none());
        let mut gate = Gate {
            satisfied_once: met_for_good.iter().map(|edge| edge.to.as_dependency()).collect(),
            history: history::updated(consumer, inputs.as_ref().ok(), self.now),
            approvals: status.approvals.clone(),
            notes: GateNotes {
                revision: None,
                newest_stamp: None,
                review_at: None,
                ..status.gate.as_deref().cloned().unwrap_or_default()
            },
            ..Gate::default()
        };
        match inputs {
            Ok(inputs) => self.open(&mut gate, consumer, inputs, &links, broken_edge.as_ref()),
            Err(wait) => gate.wait = Some(wait),
        }
        if let Some(path) = &cycle {
            gate.wait = Some(wait(Reason::DEPENDENCY_CYCLE, id, graph::cycle_message(path)));
        }
        let is_free = cycle.is_none() && broken_edge.is_none();
        let progress = Progress {
            upstream: Reach::of_all(&links).filter(|_| is_free),
            cycle: cycle
                .clone()
                .or_else(|| links.iter().filter(|link| !link.is_open()).find_map(|link| link.to.cycle.clone())),
            is_staged: is_staged(consumer, &links),
            ..own_progress(consumer, &gate)
        };
        if consumer.is_deleting() {
            (gate.wait, gate.hold) = (deletion_wait(catalog, id.clone(), cycle.is_some()), None);
        }
        (gate, progress, bottleneck)
    }

    /// Chooses its revision, and finds what it waits for.
    fn open(
        &self,
        gate: &mut Gate<'a>,
        consumer: &Consumer,
        inputs: Inputs<'a>,
        links: &[Link<'_>],
        broken_edge: Option<&Wait>,
    ) {
        let (spec, last) = (&consumer.spec, gate.history.first().cloned());
        let is_attempted = last.as_ref().is_some_and(|run| run.notes.settings == inputs.settings);
        let is_staged = is_staged(consumer, links);
        // A stage runs an edit on the revision that it has.
        let edit = gate.notes.edit.take().filter(|edit| edit.settings == inputs.settings);
        let edit = edit.unwrap_or_else(|| PendingEdit { settings: inputs.settings.clone(), at: self.now });
        gate.notes.edit = Some(edit).filter(|_| !is_attempted && !is_staged && !spec.depends_on.is_empty());
        forget_other_soaks(gate, consumer);

        let mut held = None;
        if let Some(waves) = &inputs.waves {
            let Choice { entry, wait, review_at, soaked } = Chooser {
                consumer,
                history: &gate.history,
                links,
                broken_edge,
                approvals: &mut gate.approvals,
                soaked: gate.notes.soaked.as_deref(),
                edited_at: gate.notes.edit.as_ref().map(|edit| edit.at),
                has_dependents: has_dependents(self.catalog, consumer),
                now: self.now,
            }
            .choose(waves);
            (gate.entry, gate.notes.review_at, gate.notes.soaked) = (Some(entry), review_at, soaked);
            if entry.revision != waves.newest().revision {
                gate.notes.revision = Some(entry.revision.to_owned());
                gate.notes.newest_stamp = inputs.flux.is_none().then(|| inputs.stamp(Some(&waves.newest())));
            }
            match wait {
                Some(wait) if wait.goes_on => gate.hold = Some(wait),
                wait => held = wait,
            }
        }
        gate.stamp = Some(inputs.stamp(gate.entry.as_ref()));

        // Order has no say in a rollback, nor in keeping a stage as it is.
        let stays = |run: &ConsumerRun| {
            run.succeeded_at.is_some() && gate.entry.is_some_and(|it| it.revision == run.latest_revision())
        };
        let skips_order = !spec.pin.is_empty() || (is_staged && is_attempted && last.as_ref().is_some_and(stays));
        let closed = links.iter().filter(|link| !link.is_open()).map(Link::wait);
        let of_order = inputs.building.iter().chain(broken_edge).cloned().chain(closed).filter(|_| !skips_order);
        let waits = inputs.obstacle.iter().cloned().chain(of_order).chain(held.clone());
        // What needs a person comes before what only needs time.
        gate.wait = waits
            .min_by_key(|wait| wait.ordering)
            .map(|wait| Wait { revision: held.and_then(|it| it.revision), ..wait });
        gate.inputs = Some(inputs);
    }

    /// One that a Consumer drives has got as far as that has.
    fn flux_progress(&self, object: &FluxObject, cycle: Option<String>) -> Progress {
        let (freshness, is_suspended) = (flux::freshness(self.catalog, object), object.spec.suspend);
        let gatekeeper = flux::gatekeeper(self.catalog, &object.id()).map(|key| Id::new(Kind::Consumer, key));
        match gatekeeper.and_then(|id| self.progress(&id)) {
            _ if cycle.is_some() => Progress { cycle, is_suspended, ..Progress::default() },
            Some(driver) => {
                let is_troubled = driver.is_troubled || object.status.state == FluxState::Failed;
                Progress { is_troubled, is_suspended, ..driver.clone() }
            }
            None => Progress { upstream: Some(Reach::ALL), is_suspended, ..without_waves(freshness) },
        }
    }

    /// Or else the wait for a dependency that is not there.
    fn link(&self, from: &Consumer, edge: Edge) -> Result<Link<'_>, Wait> {
        let (id, namespace) = (&edge.to, &from.metadata.namespace);
        // One without a UID stands for a whole kind, and so tells nothing of another namespace.
        let known = self.catalog.flux(id).filter(|it| it.metadata.uid.is_empty() || it.is_shared_with(namespace));
        let wait = match self.catalog.dependency(id, namespace).and(self.progress(id)) {
            _ if let Some(object) = known.filter(|it| it.status.state == FluxState::Unreadable) => {
                wait(Reason::DEPENDENCY_NOT_READY, id, format!("{id} is not known: {}", object.message()))
            }
            None => missing(Reason::DEPENDENCY_NOT_FOUND, id, namespace),
            Some(to) => return Ok(Link { shares_bundle: to.bundle.is_some() && to.bundle == from.bundle(), edge, to }),
        };
        Err(Wait { requeue_after: edge.requeue_after, ..wait })
    }
}

fn is_staged(consumer: &Consumer, links: &[Link<'_>]) -> bool {
    consumer.spec.is_stage() || links.iter().any(|link| link.to.is_staged)
}

fn has_dependents(catalog: &Catalog, consumer: &Consumer) -> bool {
    let is_named = |id: &Id, users: usize| catalog.referrers(id, Kind::Consumer).len() > users;
    is_named(&Id::new(Kind::Consumer, consumer.metadata.key()), 0)
        || consumer.flux_target().is_some_and(|(id, _)| is_named(&id, 1))
}

/// What has soaked by other edges than its present ones has not soaked.
fn forget_other_soaks(gate: &mut Gate<'_>, consumer: &Consumer) {
    let soaks: Vec<String> = consumer.edges().filter_map(|edge| Some(format!("{} {}", edge.to, edge.soak?))).collect();
    let soaks = if soaks.is_empty() { String::new() } else { Digest::of_parts(soaks).short() };
    if soaks != gate.notes.soaks {
        (gate.notes.soaks, gate.notes.soaked) = (soaks, None);
        gate.approvals.iter_mut().for_each(|approval| approval.has_soaked = false);
    }
}

/// For what follows a source of its own: it has completed every wave, or none.
fn without_waves(freshness: Freshness) -> Progress {
    let is_unchanged = freshness >= Freshness::Unchanged;
    Progress {
        own: is_unchanged.then_some(Reach::ALL),
        is_troubled: freshness < Freshness::Current,
        is_unchanged,
        ..Progress::default()
    }
}

/// By the Consumer alone, without what it depends on.
fn own_progress(consumer: &Consumer, gate: &Gate<'_>) -> Progress {
    let (status, history) = (&consumer.status, gate.history.clone());
    let has_outdated_bundle = gate.inputs.as_ref().is_some_and(|inputs| inputs.is_outdated);
    let progress = match &gate.inputs {
        Some(inputs) if inputs.waves.is_some() && !consumer.is_deleting() => {
            let at_present =
                |run: &&ConsumerRun| run.notes.settings == inputs.settings && status.last_applied_revision.is_some();
            let (last, success) = (history.first(), history.iter().find(|run| run.succeeded_at.is_some()));
            let reach = |run| Reach::of(run, has_outdated_bundle);
            let has_failed =
                history.iter().map(|run| run.result).find(|it| matches!(it, RunResult::Succeeded | RunResult::Failed));
            // Its agent has found that the target lacks what it had applied.
            let is_lost = last.is_some_and(|run| run.succeeded_at.is_some() && status.applied_input.is_none());
            Progress {
                own: last
                    .filter(at_present)
                    .zip(success.filter(at_present))
                    .map(|(last, success)| reach(last).min(reach(success))),
                is_troubled: has_failed == Some(RunResult::Failed)
                    || is_lost
                    || status.silence().is_some()
                    || inputs.obstacle.is_some(),
                is_unchanged: status.is_unchanged(),
                ..Progress::default()
            }
        }
        _ => without_waves(consumer.verdict_at(gate.stamp.as_ref(), gate.wait.as_ref()).freshness(has_outdated_bundle)),
    };
    Progress {
        bundle: consumer.bundle(),
        history,
        has_outdated_bundle,
        is_suspended: consumer.spec.suspend,
        has_been_ready: status.first_ready_at.is_some(),
        ..progress
    }
}

/// Of Consumers that are deleted together, dependents go first. On a cycle there is no order.
fn deletion_wait(catalog: &Catalog, id: Id, is_on_cycle: bool) -> Option<Wait> {
    let mut dependents = catalog.referrers(&id, Kind::Consumer).into_iter().filter(|_| !is_on_cycle);
    let leaving = dependents.find(|key| {
        catalog.consumer(key).is_some_and(|dependent| dependent.is_deleting())
            && catalog.dependencies_of(key).contains(&id.key)
    })?;
    let dependent = Id::new(Kind::Consumer, leaving);
    Some(wait(Reason::DEPENDENTS_REMAIN, &dependent, format!("{dependent} depends on it and is being deleted first")))
}
