//! Git as a source: who uses which remotes, and when each remote is polled.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio::{task::JoinSet, time::Instant};
use tracing::Instrument;

use super::{
    Endpoint, Git, Lag,
    binding::{Binder, Mode, Preparation},
    poll::{Poll, RemoteState},
    remote::{Remote, Usage},
};
use crate::{
    model::{self, GitRef, GitSource, Key, RemoteStatus, footprint::Outlook, gate},
    source::{Input, Problem, Secrets, Source, Ticket, User},
    support::{clock, hash::Digest, metrics::METRICS, queue::Queue},
};

/// Lets the hooks for one push of several refs arrive before the poll starts.
const PUSH_PAUSE: Duration = Duration::from_millis(50);
/// How long a slow fetch, submodule or LFS server may hold up the other users of a remote.
const SLOW_FETCH: Duration = Duration::from_secs(5);
/// A mirror that is damaged again this soon is reported, not fetched afresh in a loop.
const HEALING_PAUSE: Duration = Duration::from_secs(60);

type Polled = (Digest, RemoteState);

/// The remote of one include, and what the include asks of its commits.
type Binding = Result<(Digest, Arc<Preparation>), Problem>;

pub struct Remotes {
    git: Arc<Git>,
    mode: Mode,
    remotes: HashMap<Digest, Remote>,
    /// For each Bundle, the remote of each Git include by the include's index.
    bindings: HashMap<Key, Box<[(usize, Binding)]>>,
    queue: Queue<Digest>,
    polls: JoinSet<Polled>,
    /// Each ends with a fetch or a preparation that outlasted its poll, and gives the remote's id and its own.
    late: JoinSet<(Digest, Digest)>,
}

impl Remotes {
    pub fn new(git: Arc<Git>, mode: Mode) -> Self {
        let (remotes, bindings) = (HashMap::new(), HashMap::new());
        Self { git, mode, remotes, bindings, queue: Queue::default(), polls: JoinSet::new(), late: JoinSet::new() }
    }

    /// Returns the remotes that it used.
    fn leave(&mut self, user: &Key) -> Vec<Digest> {
        let used: Vec<Digest> = self.used_by(user).map(|(id, _)| id).collect();
        self.bindings.remove(user);
        for id in &used {
            self.remotes.get_mut(id).and_then(|remote| remote.users.remove(user));
        }
        used
    }

    fn join(
        &mut self,
        endpoint: Endpoint,
        user: &Key,
        git: &GitSource,
        preparation: Arc<Preparation>,
        interval: Option<Duration>,
        follows_suspension: bool,
    ) -> Digest {
        let id = endpoint.id();
        let remote = self.remotes.entry(id).or_insert_with(|| Remote::new(&self.git, endpoint));
        let first_poll = remote.polls_started + 1;
        let usage = (remote.users.entry(user.clone())).or_insert(Usage {
            references: Vec::with_capacity(1),
            preparations: Vec::new(),
            interval,
            timeout: Duration::ZERO,
            first_poll,
            follows_suspension,
        });
        usage.references.push(git.reference.clone());
        usage.preparations.push(preparation);
        usage.timeout = usage.timeout.max(git.timeout.get());
        id
    }

    fn forget_if_unused(&mut self, id: &Digest) {
        self.remotes.entry(*id).and_modify(Remote::drop_unwanted_preparations);
        if self.remotes.get(id).is_some_and(|remote| remote.users.is_empty()) && !self.queue.is_running(id) {
            self.remotes.remove(id);
            self.queue.cancel(id);
        }
    }

    fn used_by(&self, key: &Key) -> impl Iterator<Item = (Digest, &Remote)> {
        let ids = self.bindings.get(key).into_iter().flatten().flat_map(|(_, binding)| binding);
        ids.filter_map(|(id, _)| Some((*id, self.remotes.get(id)?)))
    }

    /// Polls the mirrors of a repository soon; one that is being polled, again. Returns how many.
    pub fn pushed(&mut self, spellings: &BTreeSet<String>) -> usize {
        let is_meant = |remote: &Remote| {
            remote.name.as_ref().is_some_and(|name| spellings.contains(name)) && remote.active_users().next().is_some()
        };
        let meant: Vec<Digest> =
            self.remotes.iter().filter(|(_, remote)| is_meant(remote)).map(|(id, _)| *id).collect();
        for id in &meant {
            self.queue.schedule(*id, Instant::now() + PUSH_PAUSE);
        }
        meant.len()
    }

    /// The Bundles whose mirror of one of the wave's repositories may lack its commit. Polls those mirrors once.
    pub fn lagging(&mut self, wave: &gate::Wave, is_unpublished: impl Fn(&Key) -> bool) -> Vec<(Key, Outlook)> {
        let own_bundles: Vec<Key> = wave.bundles.iter().map(|(namespace, name)| Key::new(namespace, name)).collect();
        let own = own_bundles.iter().flat_map(|key| self.bindings.get(key));
        let own: BTreeSet<Digest> = own.flatten().flat_map(|(_, binding)| binding).map(|(id, _)| *id).collect();
        let mut lagging = Vec::new();
        for (id, remote) in &self.remotes {
            let is_of_wave =
                wave.sources.iter().any(|source| source.name == *remote.name.as_ref().unwrap_or(&remote.url));
            if !is_of_wave {
                continue;
            }
            let users = remote.users.iter().filter(|(_, usage)| usage.interval.is_some()).map(|(user, _)| user);
            if own.contains(id) && wave.has_fetched {
                // This mirror has seen the push, but each of its refs arrives in its own time.
                let outlook = |user| match remote.is_behind_for(user) {
                    true if remote.has_failed_for(user) => Some(Outlook::Later),
                    is_behind => (is_behind || is_unpublished(user)).then_some(Outlook::Soon),
                };
                lagging.extend(users.filter_map(|user| Some((user.clone(), outlook(user)?))));
                continue;
            }
            let [has_begun, has_ended] =
                [remote.latest_poll_began, remote.ended_poll_began].map(|start| start > Some(wave.since));
            if !has_begun && remote.active_users().next().is_some() {
                self.queue.schedule(*id, Instant::now());
            }
            // A deletion does not wait for a repository that its own Bundle cannot fetch from either.
            let fails_own = own.contains(id) && own_bundles.iter().any(|key| remote.has_failed_for(key));
            for user in users {
                let has_failed = remote.has_failed_for(user) && !fails_own;
                let is_fetching = remote.polls_ended_for(user) < remote.polls_ended && !remote.has_failed_for(user);
                let is_coming = !has_ended || is_fetching || is_unpublished(user);
                let outlook =
                    if has_ended && has_failed { Some(Outlook::Later) } else { is_coming.then_some(Outlook::Soon) };
                lagging.extend(outlook.map(|outlook| (user.clone(), outlook)));
            }
        }
        lagging
    }

    /// Starts polls as they come due. Returns, when one ends, the Bundles that it concerns. Cancel safe.
    async fn next_polled(&mut self) -> Vec<Key> {
        loop {
            tokio::select! {
                id = self.queue.next() => self.start(id),
                Some(Ok((id, ended))) = self.late.join_next() => {
                    if self.remotes.get_mut(&id).is_some_and(|remote| remote.awaited.remove(&ended)) {
                        self.queue.schedule(id, Instant::now());
                    }
                }
                Some(polled) = self.polls.join_next() => match polled {
                    Ok(polled) => return self.finish(polled),
                    Err(error) => std::panic::resume_unwind(error.into_panic()),
                },
            }
        }
    }

    fn start(&mut self, id: Digest) {
        let Some(remote) = self.remotes.get_mut(&id) else { return self.queue.done(&id) };
        remote.polls_started += 1;
        remote.latest_poll_began = Some(clock::now());
        remote.waiting = std::mem::take(&mut remote.asking);
        let references: BTreeSet<GitRef> = remote.active_users().flat_map(|usage| usage.references.clone()).collect();
        let timeout = remote.active_users().map(|usage| usage.timeout).max();
        let Some(timeout) = timeout else {
            remote.polls_ended += 1;
            return self.queue.done(&id);
        };
        let preparations =
            remote.active_users().flat_map(|usage| &usage.preparations).map(|r| (r.id, r.clone())).collect();
        let patience = if self.mode == Mode::Caller { Duration::MAX } else { SLOW_FETCH };
        let askers = remote.waiting.iter().filter_map(|user| remote.users.get(user));
        let poll = Poll {
            retried: askers.flat_map(|usage| usage.references.clone()).collect(),
            repository: remote.repository.clone(),
            references,
            preparations,
            timeout,
            patience,
            limits: self.git.limits,
        };
        let known = remote.known.clone();
        let span = tracing::info_span!("poll", url = remote.url);
        self.polls.spawn(async move { (id, poll.run(known).await) }.instrument(span));
    }

    fn finish(&mut self, (id, known): Polled) -> Vec<Key> {
        self.queue.done(&id);
        let Some(remote) = self.remotes.get_mut(&id) else { return Vec::new() };
        let has_failed = known.failure.is_some() || known.lags.values().any(Lag::has_failed);
        METRICS.polls.get_or_create(&[("result", if has_failed { "failed" } else { "ok" })]).inc();
        remote.failures = known.passing_failures().next().map_or(0, |error| {
            tracing::debug!(url = remote.url, %error, "a poll failed");
            remote.failures.saturating_add(1)
        });
        for (&preparation, underway) in
            known.underway.iter().filter(|(preparation, _)| remote.awaited.insert(**preparation))
        {
            self.late.spawn(underway.outcome.clone().map(move |_| (id, preparation)));
        }
        for (fetch, ended) in known.fetches.iter().filter(|(fetch, _)| remote.awaited.insert(*fetch)).cloned() {
            self.late.spawn(ended.cancelled_owned().map(move |()| (id, fetch)));
        }
        // Each new Bundle asks for a poll, which must not cost a look at all the others.
        let askers = std::mem::take(&mut remote.waiting);
        let is_news = askers.is_empty() || !known.is_same(&remote.known);
        remote.record_poll(known, clock::now());
        if let Some(pause) = remote.pause() {
            let due = Instant::now() + pause;
            self.queue.schedule(id, remote.known.next_attempt.map_or(due, |attempt| attempt.min(due)));
        }
        let users = if is_news { remote.users.keys().cloned().collect() } else { askers.into_iter().collect() };
        self.forget_if_unused(&id);
        users
    }

    pub fn statuses(&self, user: User<'_>) -> Vec<RemoteStatus> {
        let bound = self.bindings.get(&user.metadata.key()).into_iter().flatten();
        let status = |(index, binding): &(usize, Binding)| {
            let (include, (id, _)) = (user.includes.get(*index)?, binding.as_ref().ok()?);
            let remote = self.remotes.get(id)?;
            let reference = &include.git_source()?.reference;
            let head = remote.known.heads.get(reference).and_then(|head| head.as_ref().ok());
            let pause = self.queue.deadline(id).map(|at| at.saturating_duration_since(Instant::now()));
            Some(RemoteStatus {
                include: include.name.clone(),
                newest_commit: head.map(|head| head.revision()),
                last_poll: remote.last_poll,
                last_fetch: remote.last_fetch(reference),
                next_poll: pause
                    .map(|pause| model::Duration::from(Duration::from_secs(pause.as_secs())).after(clock::now())),
            })
        };
        bound.filter_map(status).collect()
    }
}

impl Source for Remotes {
    fn input(&self, user: User<'_>, index: usize) -> Option<Input> {
        let (key, reference) = (user.metadata.key(), &user.includes.get(index)?.git_source()?.reference);
        Some(match &self.bindings.get(&key)?.iter().find(|(bound, _)| *bound == index)?.1 {
            Ok((id, preparation)) => self.remotes.get(id)?.input(&key, (reference, preparation), user.is_new),
            Err(problem) => Err(problem.clone()),
        })
    }

    fn follow(&mut self, user: User<'_>, interval: Option<Duration>, secrets: Secrets<'_>) {
        let (key, git) = (user.metadata.key(), self.git.clone());
        let was_unpolled = self.used_by(&key).any(|(_, remote)| {
            remote.is_catching_up(&key) || remote.users.get(&key).is_some_and(|usage| usage.interval.is_none())
        });
        let is_resumed = interval.is_some() && was_unpolled;
        let left = self.leave(&key);
        let binder = Binder { git: &git, mode: self.mode, user, secrets };
        let bound = user.includes.iter().enumerate().filter_map(|(index, include)| {
            let source = include.git_source()?;
            let join = |(endpoint, preparation): (_, Arc<Preparation>)| {
                (self.join(endpoint, &key, source, preparation.clone(), interval, is_resumed), preparation)
            };
            Some((index, binder.bind(include, source).map(join)))
        });
        let bound = bound.collect();
        self.bindings.insert(key.clone(), bound);
        self.refresh(&key);
        left.iter().for_each(|id| self.forget_if_unused(id));
    }

    fn sharing_with(&self, users: &BTreeSet<Key>) -> Vec<Key> {
        let remotes: HashMap<Digest, &Remote> = users.iter().flat_map(|user| self.used_by(user)).collect();
        remotes.values().flat_map(|remote| remote.users.keys().cloned()).collect()
    }

    fn forget(&mut self, user: &Key) {
        self.leave(user).iter().for_each(|id| self.forget_if_unused(id));
    }

    fn refresh(&mut self, key: &Key) -> Vec<Ticket> {
        let active =
            self.used_by(key).filter(|(_, remote)| remote.users.get(key).is_some_and(|u| u.interval.is_some()));
        let tickets: Vec<Ticket> = active.map(|(id, remote)| (id, remote.polls_started + 1, key.clone())).collect();
        for (id, ..) in &tickets {
            self.remotes.get_mut(id).map(|remote| remote.asking.insert(key.clone()));
            self.queue.schedule(*id, Instant::now());
        }
        tickets
    }

    fn is_fetching(&self, (id, poll, user): &Ticket) -> bool {
        self.remotes.get(id).is_some_and(|remote| remote.polls_ended_for(user) < *poll)
    }

    fn heal(&mut self, key: &Key) -> bool {
        let is_damaged = |remote: &Remote| {
            remote.known.heads.values().flatten().any(|head| head.objects.is_damaged())
                || remote.known.prepared.values().flatten().any(|prepared| prepared.is_damaged())
        };
        let damaged: Vec<Digest> =
            self.used_by(key).filter(|(_, remote)| is_damaged(remote)).map(|(id, _)| id).collect();
        let mut is_healing = false;
        for id in damaged {
            let Some(remote) = self.remotes.get_mut(&id) else { continue };
            if remote.last_healed.is_none_or(|at| at.elapsed() > HEALING_PAUSE) {
                tracing::warn!(url = remote.url, "a mirror is damaged and will be fetched afresh");
                remote.last_healed = Some(Instant::now());
                self.queue.schedule(id, Instant::now());
            }
            is_healing |= remote.polls_ended_for(key) < remote.polls_ended;
            is_healing |= self.queue.is_running(&id) || self.queue.deadline(&id).is_some_and(|at| at <= Instant::now());
        }
        is_healing
    }

    fn next_fetched(&mut self) -> BoxFuture<'_, Vec<Key>> {
        self.next_polled().boxed()
    }
}
