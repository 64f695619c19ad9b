//! The loop: it feeds the schedule, and starts what that asks for. It never waits for a fetch, a build or a commit.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::{mpsc, oneshot},
    task::{JoinError, JoinSet},
    time::{Instant, sleep_until},
};

use super::{
    MemberWriter, Settings,
    arrivals::{Arrival, Arrivals},
    as_user,
    execute::{Builder, Builds},
    follow,
    handle::{Answer, Command, Question},
    is_edit,
    plan::{BuildOutcome, MemberState, Publication, Schedule, Trigger, WaveId, pins},
    publish::publish,
    recovery::{Restorations, heal_sources},
    requests::{Asker, Requests},
    sets::Sets,
    sweep::{Scope, Sweep},
};
use crate::{
    model::{self, Bundle, BundleSet, Id, Key, Kind, Object, Timestamp, catalog::Catalog, footprint::Outlook},
    source::{
        LocalFiles, Source, Sources,
        flux::FluxArtifacts,
        git::{Git, Mode, Remotes},
    },
    store::{Artifacts, Store},
    support::{clock, metrics::METRICS, queue::Queue},
};

const PAUSE_AFTER_FAILED_COMMIT: Duration = Duration::from_secs(1);
/// Waves start only between sweeps, however long those take.
const MIN_PAUSE_BETWEEN_SWEEPS: Duration = Duration::from_millis(100);
/// How long the Bundles that a fetch has left unchanged leave the processors to those that it has changed.
const HEAD_START_OF_CHANGES: Duration = Duration::from_millis(250);

pub struct Loop {
    store: Store,
    settings: Arc<Settings>,
    git: Arc<Git>,
    builder: Arc<Builder>,
    /// The specs that `sources` follow.
    catalog: Catalog,
    sources: Sources,
    arrivals: Arrivals,
    schedule: Schedule,
    builds: Builds,
    requests: Requests,
    restorations: Restorations,
    sets: Sets,
    /// The Bundles that get a routine look once that head start is over.
    put_off: Queue<Key>,
    /// One at a time. It ends with the Bundles that it could not publish.
    publishing: JoinSet<(Publication, BTreeSet<Key>)>,
    /// One at a time. It ends with the Bundles that need a look.
    sweeping: JoinSet<Vec<Key>>,
    /// Each publication is numbered by its time, but later than this, whatever the clock does.
    last_wave: Timestamp,
    next_sweep: Instant,
    /// The Bundles that the last sweep passed over. One that is always busy is swept between two of its waves.
    unswept: BTreeSet<Key>,
}

impl Loop {
    pub fn new(
        store: Store,
        settings: Arc<Settings>,
        artifacts: Arc<Artifacts>,
        members: Option<Arc<dyn MemberWriter>>,
    ) -> Self {
        let Settings { data_dir, limits, .. } = &*settings;
        let git = Git::new(data_dir.join("mirrors"), *limits, settings.git.clone());
        let builder = Builder::new(data_dir, artifacts, *limits, false);
        Self {
            last_wave: store.snapshot().catalog.last_wave(),
            sets: Sets::new(store.clone(), builder.clone(), members),
            put_off: Queue::default(),
            store,
            catalog: Catalog::default(),
            sources: Sources {
                git: Remotes::new(git.clone(), Mode::Server { allow_local: settings.allow_local }),
                flux: FluxArtifacts::new(settings.has_flux_sources, data_dir.join("scratch"), *limits),
                local: LocalFiles::default(),
            },
            arrivals: Arrivals::default(),
            schedule: Schedule::new(settings.wave_timeout),
            builds: Builds::new(builder.clone()),
            requests: Requests::default(),
            restorations: Restorations::default(),
            publishing: JoinSet::new(),
            sweeping: JoinSet::new(),
            next_sweep: Instant::now() + settings.sweep_period(),
            unswept: BTreeSet::new(),
            git,
            builder,
            settings,
        }
    }

    pub async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        let mut snapshots = self.store.watch();
        loop {
            self.follow_catalog();
            self.start_work();
            let deadline = self.schedule.deadline();
            tokio::select! {
                Ok(()) = snapshots.changed() => {}
                Some(command) = commands.recv() => self.obey(command),
                users = self.sources.next_fetched() => self.after_fetch(users).await,
                set = self.sets.next_due() => self.sets.start(set, &self.catalog, &self.sources),
                first = self.put_off.next() => self.check_put_off(first),
                Some(built) = self.builds.next() => self.after_builds(built),
                Some(published) = self.publishing.join_next() => match unless_aborted(published) {
                    Some((publication, refused)) => self.after_publication(&publication, &refused),
                    None => return,
                },
                Some(swept) = self.sweeping.join_next() => {
                    self.next_sweep = self.next_sweep.max(Instant::now() + MIN_PAUSE_BETWEEN_SWEEPS);
                    unless_aborted(swept).into_iter().flatten().for_each(|key| self.schedule.trigger(Trigger::routine(key)));
                }
                () = sleep_until(self.next_sweep), if self.sweeping.is_empty() => {}
                () = sleep_until(deadline.unwrap_or(self.next_sweep)), if deadline.is_some() => {}
            }
        }
    }

    fn start_work(&mut self) {
        let now = Instant::now();
        self.requests.advance(&self.catalog, &self.sources, &mut self.schedule);
        self.sets.advance_requests(&self.catalog, &self.sources, |key| self.schedule.behind(&self.catalog)(key));
        self.schedule.stop_waiting(now);
        if self.sweeping.is_empty() {
            match self.due_sweep(now) {
                Some(scope) => self.start_sweep(scope),
                None => self.schedule.start_waves(&self.catalog, |bundle| self.sources.inputs(as_user(bundle)), now),
            }
        }
        if self.publishing.is_empty()
            && let Some(publication) =
                self.schedule.take_publication(&self.catalog, |users| self.sources.sharing_with(users))
        {
            self.start_publication(publication);
        }
        for (wave, key) in self.schedule.take_cancelled() {
            self.builds.cancel(wave, &key);
        }
        for (wave, job) in self.schedule.take_jobs(&self.settings.limits) {
            self.builds.start(wave, job);
        }
    }

    /// Notices the specs, Secrets and annotations that have changed.
    fn follow_catalog(&mut self) {
        let after = self.store.snapshot().catalog.clone();
        let before = std::mem::replace(&mut self.catalog, after.clone());
        let (mut with_new_secret, mut annotated) = (BTreeSet::new(), Vec::new());
        for (id, old, new) in after.changes_since(&before) {
            self.sets.notice(id, old, new, &after, &mut self.sources);
            match id.kind {
                Kind::Bundle if is_edit(old, new) => self.after_edit(id, before.bundle(&id.key).map(|old| &**old)),
                Kind::Secret if is_edit(old, new) => with_new_secret.extend(after.referrers(id, Kind::Bundle)),
                _ => {}
            }
            if let Some(Object::Bundle(bundle)) = new
                && let Some(requested) = bundle.metadata.requested_at()
                && old.and_then(|old| old.metadata().requested_at()) != Some(requested)
                && bundle.status.last_handled_reconcile_at.as_ref() != Some(requested)
            {
                annotated.push((id.key.clone(), requested.clone()));
            }
        }
        for key in with_new_secret {
            self.follow(key, MemberState::default());
        }
        for (key, requested) in annotated {
            self.requests.add(key, Asker::Annotation(requested), &self.catalog, &mut self.sources);
        }
    }

    fn after_edit(&mut self, id: &Id, before: Option<&Bundle>) {
        let (key, after) = (&id.key, self.catalog.bundle(&id.key).cloned());
        let is_newly_held = before.zip(after.as_ref()).is_some_and(|(before, after)| {
            pins::is_newly_held(before, after) && pins::can_serve_at_once(after, self.catalog.history(key))
        });
        if before.is_some() {
            self.schedule.edited(key, after.as_deref());
            // Those that may no longer include it are not in its wave.
            for naming in self.catalog.referrers(id, Kind::Bundle) {
                if after.as_ref().is_none_or(|after| !after.is_shared_with(&naming.namespace)) {
                    self.schedule.trigger(Trigger::new([naming], MemberState::default()));
                }
            }
        }
        if after.is_none() {
            self.builder.forget(key);
            self.restorations.forget(key);
        }
        self.follow(key.clone(), MemberState { is_newly_held, ..MemberState::CHANGED });
    }

    fn follow(&mut self, key: Key, state: MemberState) {
        let is_active = self.catalog.bundle(&key).is_some_and(|bundle| self.restorations.polls(bundle));
        follow(&mut self.sources, &self.catalog, &key, is_active);
        self.arrivals.record(&self.catalog, &self.sources, &key);
        self.schedule.trigger(Trigger::new([key], state));
    }

    fn obey(&mut self, command: Command) {
        self.follow_catalog();
        match command {
            Command::Ask(question, reply) => self.answer(question, reply),
            Command::Check(key) => self.schedule.trigger(Trigger::new([key], MemberState::default())),
            Command::Offer(source, offer) => self.sources.flux.offer(source, offer),
        }
    }

    fn answer(&mut self, question: Question, reply: oneshot::Sender<Answer>) {
        let mut answer = Answer::default();
        match question {
            Question::Reconcile { namespace, name, wait } => {
                let key = Key::new(namespace, name);
                if wait {
                    return self.requests.add(key, Asker::Caller(reply), &self.catalog, &mut self.sources);
                }
                self.requests.add(key, Asker::NotWaiting, &self.catalog, &mut self.sources);
            }
            Question::Pushed(spellings) => answer.mirrors = self.sources.git.pushed(&spellings),
            Question::Lagging(wave) => {
                let (sets, is_behind) = (self.sets.behind(), self.schedule.behind(&self.catalog));
                let lagging = self.sources.git.lagging(&wave, is_behind).into_iter();
                // Of two entries for one set the later counts, and that tells whether its mirror fails.
                let lagging = sets.into_iter().map(|user| (user, Outlook::Soon)).chain(lagging);
                answer.lagging = Some(lagging.map(|(key, outlook)| (key.namespace, key.name, outlook)).collect());
            }
            Question::Describe(bundles) => {
                let statuses = |(namespace, name)| {
                    let bundle = self.catalog.bundle(&Key::new(namespace, name));
                    bundle.map(|bundle| self.sources.git.statuses(as_user(bundle))).unwrap_or_default()
                };
                answer.remotes = bundles.into_iter().map(statuses).collect();
            }
        }
        let _ = reply.send(answer);
    }

    async fn after_fetch(&mut self, mut users: Vec<Key>) {
        users.retain(|user| BundleSet::of_user(user).inspect(|set| self.sets.look(set)).is_none());
        let is_behind = self.schedule.behind(&self.catalog);
        let behind = users.iter().filter(|key| is_behind(key)).cloned().collect();
        drop(is_behind);
        let arrivals = self.arrivals.compare(users, &behind, &self.catalog, &self.sources, &self.builder).await;
        let (mut wave, asked) = (Trigger::default(), self.requests.fetching());
        let has_changes = arrivals.values().any(|arrival| matches!(arrival, Arrival::Change));
        let later = Instant::now() + HEAD_START_OF_CHANGES;
        for (user, arrival) in arrivals {
            match arrival {
                Arrival::Change => drop(wave.bundles.insert(user, MemberState::CHANGED)),
                Arrival::Unknown => {
                    self.schedule.trigger(Trigger { is_routine: true, ..Trigger::new([user], MemberState::CHANGED) })
                }
                // Whoever asked for the fetch is answered once all that it changed is published.
                Arrival::Nothing if asked.contains(&user) => drop(wave.bundles.insert(user, MemberState::default())),
                Arrival::Nothing if has_changes => self.put_off.schedule(user, later),
                Arrival::Nothing => self.schedule.trigger(Trigger::routine(user)),
            }
        }
        self.schedule.trigger(wave);
    }

    fn check_put_off(&mut self, first: Key) {
        let mut next = Some(first);
        while let Some(key) = next {
            self.put_off.done(&key);
            self.schedule.trigger(Trigger::routine(key));
            next = self.put_off.next().now_or_never();
        }
    }

    /// Takes all that have ended, so that one transaction and one plan serve them together.
    fn after_builds(&mut self, first: (WaveId, Key, BuildOutcome)) {
        let mut next = Some(first);
        while let Some((wave, key, mut outcome)) = next {
            heal_sources(&mut self.sources, &self.catalog, &key, &mut outcome);
            self.schedule.finish(wave, key, outcome, Instant::now());
            next = self.builds.next().now_or_never().flatten();
        }
    }

    fn start_publication(&mut self, publication: Publication) {
        let (store, settings, catalog) = (self.store.clone(), self.settings.clone(), self.catalog.clone());
        let handled = self.requests.handled_by(&publication);
        let wave = clock::now().max(model::Duration::from(Duration::from_micros(1)).after(self.last_wave));
        self.last_wave = wave;
        self.publishing.spawn(async move {
            let result = publish(&store, &settings.base_url, catalog, wave, &publication, &handled).await;
            if let Some(started) = publication.built.values().map(|built| built.started).min() {
                METRICS.wave_duration.observe(started.elapsed().as_secs_f64());
            }
            if result.is_err() {
                tokio::time::sleep(PAUSE_AFTER_FAILED_COMMIT).await;
            }
            let refused =
                result.unwrap_or_else(|_| publication.built.keys().chain(&publication.behind).cloned().collect());
            (publication, refused)
        });
    }

    fn after_publication(&mut self, publication: &Publication, refused: &BTreeSet<Key>) {
        self.schedule.published(publication, refused);
        self.requests.published(publication, refused);
        for (key, built) in &publication.built {
            if self.restorations.update(&built.bundle, &built.outcome) {
                self.follow(key.clone(), MemberState::default());
            }
        }
    }

    fn due_sweep(&mut self, now: Instant) -> Option<Scope> {
        if now >= self.next_sweep {
            self.next_sweep = now + self.settings.sweep_period();
            self.unswept = self.schedule.busy().cloned().collect();
            let busy_for = self.schedule.busy_since().map_or(Duration::ZERO, |since| now - since);
            return Some(Scope::AllBut(self.unswept.clone(), busy_for));
        }
        let freed: BTreeSet<Key> = self.unswept.extract_if(.., |key| !self.schedule.is_busy(key)).collect();
        (!freed.is_empty()).then_some(Scope::Only(freed))
    }

    fn start_sweep(&mut self, scope: Scope) {
        let (store, builder, git) = (self.store.clone(), self.builder.clone(), self.git.clone());
        let sweep = Sweep { store, builder, git, retention: self.settings.retention, scope };
        self.sweeping.spawn(sweep.run().map(Result::unwrap_or_default));
    }
}

/// A task is aborted only when the runtime shuts down.
fn unless_aborted<T>(joined: Result<T, JoinError>) -> Option<T> {
    joined.map_err(|error| error.try_into_panic().map(std::panic::resume_unwind)).ok()
}
