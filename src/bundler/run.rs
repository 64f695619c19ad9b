//! The loop. It owns the state and never waits for a fetch or a build; one wave runs at a time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::Instant,
};

use super::{
    Externals, Settings,
    binding::Mode,
    build::{Builder, Outcome},
    handle::{Answer, Command, Question},
    input::{Problem, Severity},
    publish::{publish, sweep},
    remotes::{Remotes, Ticket},
    wave::{self, Builds, Finished, Wave},
};
use crate::{
    model::{Key, Kind, Object, Reason, catalog::Catalog, graph},
    source::git::Git,
    store::{self, Artifacts, Store},
    support::metrics::METRICS,
};

const PAUSE_AFTER_FAILED_COMMIT: Duration = Duration::from_secs(1);

/// A reconcile request, which is answered by the first wave after its polls.
struct Request {
    key: Key,
    tickets: Vec<Ticket>,
    asker: Asker,
}

enum Asker {
    Annotation(String),
    Caller(oneshot::Sender<Answer>),
}

/// The end of one step of the work that runs beside the loop.
enum Step {
    Built(Finished, Vec<Request>, Instant),
    Published(Finished, Vec<Request>, Result<BTreeSet<Key>, store::Error>),
    Swept(Vec<Key>),
}

pub struct Loop {
    store: Store,
    settings: Arc<Settings>,
    git: Arc<Git>,
    builder: Arc<Builder>,
    remotes: Remotes,
    externals: Externals,
    /// The specs that `remotes` reflects.
    catalog: Catalog,
    dirty: BTreeSet<Key>,
    /// Those that were dirty when the wave under way began.
    publishing: BTreeSet<Key>,
    requests: Vec<Request>,
    /// Suspended Bundles that poll after all, to rebuild a lost file.
    restoring: BTreeSet<Key>,
    overrun: BTreeSet<Key>,
    /// Waits for one wave's overrunning builds each.
    late_builds: JoinSet<(Builds, Option<(Key, Outcome)>)>,
    /// Failures of the disk that took longer than a wave. The builder remembers all others.
    late_failures: BTreeMap<Key, Problem>,
}

impl Loop {
    pub fn new(store: Store, settings: Arc<Settings>, artifacts: Arc<Artifacts>) -> Self {
        let git = Git::new(settings.data_dir.join("mirrors"), settings.limits, settings.git.clone());
        Self {
            store,
            builder: Builder::new(&settings.data_dir, artifacts, settings.limits, false),
            externals: Externals::new(settings.has_flux_sources),
            remotes: Remotes::new(git.clone(), Mode::Server { allow_local: settings.allow_local }),
            git,
            settings,
            catalog: Catalog::default(),
            dirty: BTreeSet::new(),
            publishing: BTreeSet::new(),
            requests: Vec::new(),
            restoring: BTreeSet::new(),
            overrun: BTreeSet::new(),
            late_builds: JoinSet::new(),
            late_failures: BTreeMap::new(),
        }
    }

    pub async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        let mut snapshots = self.store.watch();
        let sweep_period = self.settings.sweep_period();
        let mut next_sweep = Instant::now() + sweep_period;
        let mut work: JoinSet<Step> = JoinSet::new();
        loop {
            self.follow_catalog();
            if work.is_empty() {
                if Instant::now() >= next_sweep {
                    work.spawn(self.sweep());
                } else if !self.dirty.is_empty() {
                    work.spawn(self.wave());
                }
            }
            tokio::select! {
                Ok(()) = snapshots.changed() => {}
                Some(command) = commands.recv() => self.obey(command),
                users = self.remotes.next_polled() => self.dirty.extend(users),
                Some(Ok((rest, Some(built)))) = self.late_builds.join_next() => self.after_late_build(rest, built),
                () = tokio::time::sleep_until(next_sweep), if work.is_empty() => {}
                Some(step) = work.join_next() => match step {
                    Ok(Step::Built(finished, requests, started)) => drop(work.spawn(self.publish(finished, requests, started))),
                    Ok(Step::Published(finished, requests, result)) => self.after_wave(finished, requests, result),
                    Ok(Step::Swept(suspect)) => {
                        self.dirty.extend(suspect);
                        next_sweep = Instant::now() + sweep_period;
                    }
                    Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                    Err(_) => return,
                },
            }
        }
    }

    /// Notices the specs, Secrets and annotations that changed.
    fn follow_catalog(&mut self) {
        let before = std::mem::replace(&mut self.catalog, self.store.snapshot().catalog.clone());
        let (mut rebound, mut annotated) = (BTreeSet::new(), Vec::new());
        for (id, old, new) in self.catalog.changes_since(&before) {
            let identity = |object: &Object| (object.metadata().uid.clone(), object.metadata().generation);
            let has_new_spec = old.map(identity) != new.map(identity);
            match id.kind {
                Kind::Bundle if has_new_spec => drop(rebound.insert(id.key.clone())),
                Kind::Secret if has_new_spec => rebound.extend(self.catalog.referrers(id, Kind::Bundle)),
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
        for key in rebound {
            self.late_failures.remove(&key);
            self.rebind(key);
        }
        for (key, requested) in annotated {
            self.requests.retain(|request| request.key != key || matches!(request.asker, Asker::Caller(_)));
            self.reconcile(key, Some(Asker::Annotation(requested)));
        }
    }

    fn rebind(&mut self, key: Key) {
        let is_suspended = self.catalog.bundle(&key).map(|bundle| bundle.spec.suspend);
        if is_suspended.is_none() {
            self.builder.forget(&key);
            self.restoring.remove(&key);
        }
        self.remotes.bind(&key, &self.catalog, is_suspended == Some(false) || self.restoring.contains(&key));
        self.dirty.insert(key);
    }

    fn obey(&mut self, command: Command) {
        self.follow_catalog();
        match command {
            Command::Ask(question, reply) => self.answer(question, reply),
            Command::Check(key) => drop(self.dirty.insert(key)),
            Command::Offer(source, external) => {
                let in_namespace = self.catalog.list(Kind::Bundle, Some(&source.key.namespace));
                let users = in_namespace.filter(|object| matches!(object, Object::Bundle(bundle) if bundle.flux_sources().any(|used| used == source)));
                self.dirty.extend(users.map(|user| user.metadata().key()));
                self.externals.set(source, external);
            }
        }
    }

    fn answer(&mut self, question: Question, reply: oneshot::Sender<Answer>) {
        let mut answer = Answer::default();
        match question {
            Question::Reconcile { namespace, name, wait: true } => {
                return self.reconcile(Key::new(namespace, name), Some(Asker::Caller(reply)));
            }
            Question::Reconcile { namespace, name, .. } => self.reconcile(Key::new(namespace, name), None),
            Question::Pushed(spellings) => answer.mirrors = self.remotes.pushed(&spellings),
            Question::Lagging(wave) => {
                let is_unpublished = |key: &Key| self.dirty.contains(key) || self.publishing.contains(key);
                let lagging = self.remotes.lagging(&wave, is_unpublished).into_iter();
                answer.lagging = Some(lagging.map(|(key, outlook)| (key.namespace, key.name, outlook)).collect());
            }
            Question::Describe(bundles) => {
                let bundles =
                    bundles.into_iter().map(|(namespace, name)| self.catalog.bundle(&Key::new(namespace, name)));
                answer.remotes =
                    bundles.map(|bundle| bundle.map(|it| self.remotes.statuses(it)).unwrap_or_default()).collect();
            }
        }
        let _ = reply.send(answer);
    }

    fn reconcile(&mut self, key: Key, asker: Option<Asker>) {
        let under = graph::reachable([key.clone()], |key| self.catalog.included_by(key));
        let tickets: Vec<Ticket> = under.iter().flat_map(|key| self.remotes.poll_now(key)).collect();
        if tickets.is_empty() {
            self.dirty.insert(key.clone());
        }
        self.requests.retain(|request| !matches!(&request.asker, Asker::Caller(caller) if caller.is_closed()));
        self.requests.extend(asker.map(|asker| Request { key, tickets, asker }));
    }

    fn wave(&mut self) -> BoxFuture<'static, Step> {
        let is_answerable =
            |request: &mut Request| request.tickets.iter().all(|ticket| self.remotes.has_served(ticket));
        let requests: Vec<Request> = self.requests.extract_if(.., is_answerable).collect();
        self.publishing = std::mem::take(&mut self.dirty);
        let dirty = self.publishing.iter().cloned().chain(requests.iter().map(|request| request.key.clone()));
        let mut wave = Wave::new(self.catalog.clone(), dirty, &self.remotes, &self.externals);
        wave.withheld.extend(self.overrun.iter().map(|key| (key.clone(), wave::overran())));
        wave.withheld.append(&mut self.late_failures);
        let started = Instant::now();
        let building = wave.run(self.builder.clone(), Some(started + self.settings.wave_timeout));
        building.map(move |finished| Step::Built(finished, requests, started)).boxed()
    }

    fn publish(
        &mut self,
        mut finished: Finished,
        requests: Vec<Request>,
        started: Instant,
    ) -> BoxFuture<'static, Step> {
        self.excuse_damage(&mut finished);
        let handled = requests.iter().filter(|request| !is_pending(&finished, &request.key));
        let handled: BTreeMap<Key, String> = handled
            .filter_map(|request| match &request.asker {
                Asker::Annotation(requested) => Some((request.key.clone(), requested.clone())),
                Asker::Caller(_) => None,
            })
            .collect();
        let (store, settings) = (self.store.clone(), self.settings.clone());
        Box::pin(async move {
            let result = publish(&store, &settings.base_url, &finished.catalog, &finished.outcomes, &handled).await;
            METRICS.wave_duration.observe(started.elapsed().as_secs_f64());
            if result.is_err() {
                tokio::time::sleep(PAUSE_AFTER_FAILED_COMMIT).await;
            }
            Step::Published(finished, requests, result)
        })
    }

    /// A build that a damaged mirror failed is only delayed, while that mirror is fetched afresh.
    fn excuse_damage(&mut self, finished: &mut Finished) {
        for (key, outcome) in &mut finished.outcomes {
            let may_be_damage = |problem: &&mut Problem| {
                [Reason::STORAGE_FAILED, Reason::INCLUDE_UNAVAILABLE].contains(&problem.reason)
            };
            let Some(problem) =
                outcome.problem.as_mut().filter(may_be_damage).filter(|p| p.severity == Severity::Build)
            else {
                continue;
            };
            let under = graph::reachable([key.clone()], |key| finished.catalog.included_by(key));
            if under.iter().filter(|key| self.remotes.heal(key)).count() > 0 {
                *problem =
                    Problem { is_behind: true, ..Problem::pending("a mirror is damaged, and is being fetched afresh") };
            }
        }
    }

    fn after_wave(
        &mut self,
        mut finished: Finished,
        requests: Vec<Request>,
        result: Result<BTreeSet<Key>, store::Error>,
    ) {
        let is_published = |key: &Key| result.as_ref().is_ok_and(|overtaken| !overtaken.contains(key));
        for request in requests {
            match request.asker {
                _ if !is_published(&request.key) || is_pending(&finished, &request.key) => self.requests.push(request),
                Asker::Caller(caller) => drop(caller.send(Answer::default())),
                Asker::Annotation(_) => {}
            }
        }
        for (key, outcome) in &finished.outcomes {
            let is_suspended = finished.catalog.bundle(key).is_some_and(|bundle| bundle.spec.suspend);
            let has_changed = if is_suspended && outcome.is_lost && is_pending(&finished, key) {
                self.restoring.insert(key.clone())
            } else {
                self.restoring.remove(key)
            };
            if has_changed {
                self.rebind(key.clone());
            }
        }
        if result.is_err() {
            self.dirty.extend(finished.outcomes.keys().cloned());
        }
        self.publishing.clear();
        self.dirty.extend(finished.unstarted);
        self.overrun.append(&mut finished.overrun);
        self.await_late_build(finished.overrunning);
    }

    fn await_late_build(&mut self, mut builds: Builds) {
        if !builds.is_empty() {
            self.late_builds.spawn(async move {
                let built = builds.join_next().await.and_then(Result::ok);
                (builds, built)
            });
        }
    }

    /// The next wave finds the work done, or else reports the failure.
    fn after_late_build(&mut self, rest: Builds, (key, outcome): (Key, Outcome)) {
        self.await_late_build(rest);
        self.overrun.remove(&key);
        if let Some(problem) = outcome.problem.filter(|problem| problem.reason == Reason::STORAGE_FAILED) {
            self.late_failures.insert(key.clone(), problem);
        }
        self.dirty.insert(key);
    }

    fn sweep(&self) -> BoxFuture<'static, Step> {
        let (store, builder, git, settings) =
            (self.store.clone(), self.builder.clone(), self.git.clone(), self.settings.clone());
        let building = self.overrun.clone();
        Box::pin(
            async move { Step::Swept(sweep((&store, &builder, &git), &settings, building).await.unwrap_or_default()) },
        )
    }
}

fn is_pending(finished: &Finished, key: &Key) -> bool {
    let problem = finished.outcomes.get(key).and_then(|outcome| outcome.problem.as_ref());
    problem.is_some_and(|problem| problem.severity == Severity::Pending)
}
