//! The loop between the fleet, the store and Flux. A store that is away holds up no wake-up.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{BoxFuture, FutureExt, OptionFuture};
use tokio::time::Instant;

use super::{
    effect::{Effect, EffectResult, Ending, Mandate},
    mandates::Mandates,
    repeats::{Repeats, Timing},
    stored::Changes,
    waits::Waits,
    watches::Watches,
};
use crate::{
    bridge::{
        Options,
        announce::Announcer,
        commit::until_stored,
        requests::{Requests, Step},
    },
    cluster::Cluster,
    model::{FluxObject, Id, Kind, Object, Reason, catalog::Catalog, flux::wake_up, graph},
    store::Store,
    support::{clock, metrics::METRICS},
};

struct Answer {
    effect: Effect,
    mandate: Option<Mandate>,
    result: EffectResult,
}

struct Loop {
    cluster: Cluster,
    store: Store,
    announcer: Announcer,
    watches: Watches,
    mandates: Mandates,
    /// The catalog whose changes have been taken in.
    known: Catalog,
    /// The appliers whose summaries may be out of date.
    unstored: BTreeSet<Id>,
    /// The transaction under way. It ends with the appliers that it has stored as newly on a cycle.
    commit: Option<BoxFuture<'static, Vec<FluxObject>>>,
    /// By the applier that is woken, or the Consumer that drives.
    requests: Requests<Id, Answer>,
    repeats: BTreeMap<Id, Repeats>,
    waits: Waits,
}

/// Brings the stored summaries up to date, and returns the loop that keeps them so.
pub async fn start(options: Options, store: Store, base_url: String, announcer: Announcer) -> impl Future<Output = ()> {
    let mut watches = Watches::new(options.clone());
    if !options.wake.0.is_empty() {
        watches.start();
    }
    let (cluster, mandates) = (options.cluster, Mandates::new(options.default_service_account, base_url));
    let (known, unstored, commit, requests, repeats, waits) = Default::default();
    let mut state =
        Loop { cluster, store, announcer, watches, mandates, known, unstored, commit, requests, repeats, waits };
    state.take_in();
    while state.watches.is_listing() {
        state.watches.receive().await;
    }
    state.take_in();
    if let Some(commit) = state.commit.take() {
        let cycles = commit.await;
        state.announce_cycles(cycles);
    }
    state.run()
}

impl Loop {
    async fn run(mut self) {
        let mut snapshots = self.store.watch();
        loop {
            snapshots.mark_unchanged();
            self.take_in();
            tokio::select! {
                Ok(()) = snapshots.changed() => {}
                () = self.watches.receive() => {}
                Some(cycles) = OptionFuture::from(self.commit.as_mut()) => {
                    self.commit = None;
                    self.announce_cycles(cycles);
                }
                step = self.requests.next(), if !self.watches.is_listing() => match step {
                    Step::Due { key, is_retry } => self.act(key, is_retry),
                    Step::Answered(id, answer) => self.answered(id, answer),
                },
            }
        }
    }

    /// Queues the work that the changes of the catalog and the fleet call for.
    fn take_in(&mut self) {
        let catalog = self.store.snapshot().catalog.clone();
        let before = std::mem::replace(&mut self.known, catalog.clone());
        for (id, old, new) in catalog.changes_since(&before) {
            let [was, is] = [old, new].map(named_appliers);
            if id.kind == Kind::Consumer && !(was.is_empty() && is.is_empty() && !has_flux_notes(new)) {
                self.watches.start();
                // The end of its attempt leaves the target to be woken like any other.
                let target = catalog.consumer(&id.key).and_then(|it| it.flux_target()).map(|(target, _)| target);
                [id.clone()].into_iter().chain(target).for_each(|id| self.requests.wake(id));
            }
            self.unstored.extend(was.symmetric_difference(&is).cloned());
            self.unstored.extend((id.kind.is_of_flux() && old.is_none()).then(|| id.clone()));
        }
        if self.watches.is_listing() {
            return;
        }
        for id in self.watches.take_affected() {
            if id.kind.is_of_flux() {
                let applier = self.watches.fleet.applier(&id).filter(|_| self.watches.is_in_scope(&id));
                self.waits.observe(&id, applier.and_then(|applier| applier.lack));
                if let Some(driver) = catalog.driver_of(&id) {
                    self.requests.wake(Id::new(Kind::Consumer, driver.metadata.key()));
                }
                self.unstored.insert(id.clone());
            }
            self.requests.wake(id);
        }
        if self.commit.is_none() {
            self.begin_commit(&catalog);
        }
    }

    fn begin_commit(&mut self, catalog: &Catalog) {
        let (mut changes, now) = (Changes::default(), clock::now());
        for id in std::mem::take(&mut self.unstored) {
            let is_in_scope = self.watches.is_in_scope(&id);
            changes.add_summary(&self.watches.fleet, catalog, id, is_in_scope, now);
        }
        for (key, access) in self.mandates.take_unstored() {
            catalog.consumer(&key).into_iter().for_each(|consumer| changes.add_access(consumer, access.clone()));
        }
        if changes.is_empty() {
            return;
        }
        let (store, cycles) = (self.store.clone(), changes.new_on_cycles(catalog));
        let commit = async move {
            until_stored(&store, &changes, Changes::apply).await;
            cycles
        };
        self.commit = Some(commit.boxed());
    }

    fn announce_cycles(&self, members: Vec<FluxObject>) {
        for member in members.iter().filter(|member| self.watches.is_in_scope(&member.id())) {
            let message = graph::cycle_message(member.status.cycle.as_deref().unwrap_or_default());
            self.announcer.warn(&member.id(), &member.metadata.uid, &Reason::DEPENDENCY_CYCLE, &message);
        }
    }

    fn act(&mut self, id: Id, is_retry: bool) {
        let consumer = self.known.consumer(&id.key).filter(|_| id.kind == Kind::Consumer).cloned();
        let planned = match &consumer {
            Some(consumer) => self.mandates.plan(&self.watches.fleet, &self.known, consumer),
            None => self.plan_wake(&id).map(|effect| (effect, None)),
        };
        let Some((effect, mandate)) = planned else {
            self.requests.skip(&id);
            if consumer.is_none() && self.watches.fleet.applier(&id).is_none() {
                self.forget(&id);
            }
            return;
        };
        match self.repeats.entry(id.clone()).or_default().timing(&effect, is_retry, Instant::now()) {
            Timing::Now => {
                let cluster = self.cluster.clone();
                return self.requests.start(id, async move {
                    let result = effect.run(cluster, mandate.as_ref()).await;
                    Answer { effect, mandate, result }
                });
            }
            Timing::At(at) => self.requests.wake_at(id.clone(), at),
            Timing::AfterPause => self.requests.back_off(id.clone()),
            Timing::Never => {}
        }
        self.requests.skip(&id);
    }

    fn forget(&mut self, id: &Id) {
        self.requests.forget(id);
        self.repeats.remove(id);
        if id.kind == Kind::Consumer {
            self.mandates.forget(&id.key);
        }
    }

    /// While a Consumer has an attempt under way, the pokes are that Consumer's to make.
    fn plan_wake(&self, id: &Id) -> Option<Effect> {
        let applier = self.watches.fleet.applier(id).filter(|_| self.watches.is_in_scope(id))?;
        let poke = wake_up(&self.watches.fleet, applier)?;
        let is_driven = self.known.driver_of(id).is_some_and(|driver| {
            let has_attempt = driver.status.flux.as_ref().is_some_and(|progress| progress.attempt.is_some());
            let is_stopped = driver.spec.suspend || driver.status.waiting_for.as_ref().is_some_and(|it| !it.ordering);
            has_attempt && !is_stopped && driver.status.observed_stamp == driver.status.stamp
        });
        (!is_driven).then(|| Effect::poke(applier, poke))
    }

    fn answered(&mut self, id: Id, Answer { effect, mandate, result }: Answer) {
        let ending = effect.ending(&result);
        let repeats = self.repeats.entry(id.clone()).or_default();
        if let Some(error) = result.as_ref().err().filter(|_| ending == Ending::Failed && !repeats.has_failed()) {
            let advice = if id.kind.is_of_flux() { "; waking needs the component deploy/wake" } else { "" };
            tracing::warn!(object = %id, %error, "cannot write to Flux's objects, and will try again{advice}");
        }
        if effect == Effect::Review && result.is_ok() {
            self.repeats.remove(&id);
        } else {
            repeats.record(&effect, ending);
        }
        if let Some(access) = mandate.and_then(|mandate| effect.access_after(mandate, &result)) {
            self.mandates.record(id.key.clone(), access);
        }
        if let (Effect::Poke(applier, _, poke), Ok(_)) = (effect, result) {
            tracing::info!(object = %applier, cause = poke.cause.word(), "asked Flux for a run");
            METRICS.flux_pokes.get_or_create(&[("cause", poke.cause.word())]).inc();
        }
        self.requests.wake(id);
    }
}

fn named_appliers(object: Option<&Object>) -> BTreeSet<Id> {
    object.into_iter().flat_map(Object::references).filter(|id| id.kind.is_of_flux()).collect()
}

/// A Consumer that had a `flux` target may have an ExternalArtifact left.
fn has_flux_notes(object: Option<&Object>) -> bool {
    matches!(object, Some(Object::Consumer(consumer)) if consumer.status.flux_access.is_some())
}
