//! Which Bundles use which remotes, when each remote is polled, and what it last said.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use jiff::Timestamp;
use tokio::{task::JoinSet, time::Instant};

use super::{
    binding::{Binder, Mode, Recipe},
    input::{Available, Input, Problem},
    poll::{Known, Poll, Prepared},
};
use crate::{
    model::{
        self, Bundle, GitRef, GitSource, Key, Provenance, RemoteStatus, catalog::Catalog, footprint::Outlook, gate,
    },
    source::{
        Source,
        git::{Endpoint, Git, Repository},
    },
    support::{clock, hash::Digest, metrics::METRICS, queue::Queue},
};

/// Lets the hooks for one push of several refs arrive before the poll starts.
const PUSH_PAUSE: Duration = Duration::from_millis(50);
/// How long a slow submodule or LFS server may hold up the other users of its parent.
const PATIENCE: Duration = Duration::from_secs(5);
/// A mirror that is damaged again this soon is reported, not fetched afresh in a loop.
const HEALING_PAUSE: Duration = Duration::from_secs(60);

/// A remote, and the number of its polls that must have ended.
pub type Ticket = (Digest, u64);

struct Remote {
    repository: Arc<Repository>,
    url: String,
    /// What a webhook calls it.
    name: Option<String>,
    users: BTreeMap<Key, Usage>,
    known: Known,
    /// The recipes that `Remotes::late` waits for.
    awaited: BTreeSet<Digest>,
    /// The users that have asked for the next poll.
    asking: BTreeSet<Key>,
    /// The users that asked for the poll under way.
    waiting: BTreeSet<Key>,
    failures: u32,
    polls_started: u64,
    polls_ended: u64,
    /// When the latest poll began, and when the latest one that has ended did.
    poll_starts: [Option<Timestamp>; 2],
    last_poll: Option<Timestamp>,
    last_fetch: Option<Timestamp>,
    last_healed: Option<Instant>,
}

struct Usage {
    references: Vec<GitRef>,
    recipes: Vec<Arc<Recipe>>,
    /// Absent while the Bundle is suspended.
    interval: Option<Duration>,
    timeout: Duration,
    /// The first poll that starts after the Bundle came to use this remote.
    first_poll: u64,
    /// Nothing was polled for the Bundle while it was suspended.
    follows_suspension: bool,
}

impl Remote {
    fn active_users(&self) -> impl Iterator<Item = &Usage> {
        self.users.values().filter(|usage| usage.interval.is_some())
    }

    /// Whether all that is known for this user may be as old as its suspension.
    fn is_catching_up(&self, user: &Key) -> bool {
        self.users.get(user).is_some_and(|usage| usage.follows_suspension && self.polls_ended < usage.first_poll)
    }

    fn pause(&self) -> Option<Duration> {
        let interval = self.users.values().filter_map(|usage| usage.interval).min()?;
        let asked = self.known.failure.as_ref().and_then(|failure| failure.retry_at);
        let asked = asked.map(|at| at.saturating_duration_since(Instant::now()));
        Some(match self.failures {
            0 => interval.mul_f64(1.0 - 0.05 * fastrand::f64()),
            // Only a submodule or LFS fails, which must not slow the remote's other users.
            failures if self.known.failure.is_none() => {
                backoff(failures, interval).min(interval).mul_f64(1.0 - 0.25 * fastrand::f64())
            }
            failures => asked.unwrap_or_default() + backoff(failures, interval).mul_f64(1.0 - 0.25 * fastrand::f64()),
        })
    }
}

/// Doubles from a second, so that a blip costs a Bundle with a long interval little.
fn backoff(failures: u32, interval: Duration) -> Duration {
    let ceiling = interval.clamp(Duration::from_secs(15), Duration::from_secs(300));
    Duration::from_secs(1 << failures.saturating_sub(1).min(10)).min(ceiling)
}

type Polled = (Digest, Known);

/// The remote of one include, and what the include asks of its commits.
type Binding = Result<(Digest, Option<Arc<Recipe>>), Problem>;

pub struct Remotes {
    git: Arc<Git>,
    mode: Mode,
    remotes: HashMap<Digest, Remote>,
    /// For each Bundle, the remote of each Git include by the include's index.
    bindings: HashMap<Key, Box<[(usize, Binding)]>>,
    queue: Queue<Digest>,
    polls: JoinSet<Polled>,
    /// Each ends with a recipe that outlasted its poll, and gives the remote and the recipe.
    late: JoinSet<(Digest, Digest)>,
}

impl Remotes {
    pub fn new(git: Arc<Git>, mode: Mode) -> Self {
        let (remotes, bindings) = (HashMap::new(), HashMap::new());
        Self { git, mode, remotes, bindings, queue: Queue::default(), polls: JoinSet::new(), late: JoinSet::new() }
    }

    /// Registers what a Bundle needs now, in place of what it needed before, and polls that.
    pub fn bind(&mut self, key: &Key, catalog: &Catalog, is_active: bool) {
        let before: Vec<Digest> = self.of_bundle(key).map(|(id, _)| id).collect();
        let was_unpolled = self.of_bundle(key).any(|(_, remote)| {
            remote.is_catching_up(key) || remote.users.get(key).is_some_and(|usage| usage.interval.is_none())
        });
        self.bindings.remove(key);
        for id in &before {
            self.remotes.get_mut(id).and_then(|remote| remote.users.remove(key));
        }
        if let Some(bundle) = catalog.bundle(key) {
            let (git, interval) = (self.git.clone(), is_active.then(|| bundle.spec.interval.get()));
            let binder = Binder { git: &git, mode: self.mode, catalog, bundle: key };
            let bound = bundle.spec.includes.iter().enumerate().filter_map(|(index, include)| {
                let source = include.git.as_ref()?;
                let join = |(endpoint, recipe): (_, Option<_>)| {
                    (self.join(endpoint, key, source, recipe.clone(), interval, is_active && was_unpolled), recipe)
                };
                Some((index, binder.bind(include, source).map(join)))
            });
            let bound = bound.collect();
            self.bindings.insert(key.clone(), bound);
            self.poll_now(key);
        }
        for id in &before {
            self.forget_if_unused(id);
        }
    }

    fn join(
        &mut self,
        endpoint: Endpoint,
        user: &Key,
        git: &GitSource,
        recipe: Option<Arc<Recipe>>,
        interval: Option<Duration>,
        follows_suspension: bool,
    ) -> Digest {
        let id = endpoint.id();
        let remote = self.remotes.entry(id).or_insert_with(|| Remote {
            url: endpoint.url.to_string(),
            name: endpoint.url.repository(),
            repository: self.git.repository(endpoint),
            users: BTreeMap::new(),
            known: Known::default(),
            awaited: BTreeSet::new(),
            asking: BTreeSet::new(),
            waiting: BTreeSet::new(),
            failures: 0,
            polls_started: 0,
            polls_ended: 0,
            poll_starts: [None; 2],
            last_poll: None,
            last_fetch: None,
            last_healed: None,
        });
        let first_poll = remote.polls_started + 1;
        let usage = (remote.users.entry(user.clone())).or_insert(Usage {
            references: Vec::with_capacity(1),
            recipes: Vec::new(),
            interval,
            timeout: Duration::ZERO,
            first_poll,
            follows_suspension,
        });
        usage.references.push(git.reference.clone());
        usage.recipes.extend(recipe);
        usage.timeout = usage.timeout.max(git.timeout.get());
        id
    }

    fn forget_if_unused(&mut self, id: &Digest) {
        if self.remotes.get(id).is_some_and(|remote| remote.users.is_empty()) && !self.queue.is_running(id) {
            self.remotes.remove(id);
            self.queue.cancel(id);
        }
    }

    fn of_bundle(&self, key: &Key) -> impl Iterator<Item = (Digest, &Remote)> {
        let ids = self.bindings.get(key).into_iter().flatten().flat_map(|(_, binding)| binding);
        ids.filter_map(|(id, _)| Some((*id, self.remotes.get(id)?)))
    }

    /// Asks for a poll of each of a Bundle's own remotes that starts after this moment.
    pub fn poll_now(&mut self, key: &Key) -> Vec<Ticket> {
        let active =
            self.of_bundle(key).filter(|(_, remote)| remote.users.get(key).is_some_and(|u| u.interval.is_some()));
        let tickets: Vec<Ticket> = active.map(|(id, remote)| (id, remote.polls_started + 1)).collect();
        for (id, _) in &tickets {
            self.remotes.get_mut(id).map(|remote| remote.asking.insert(key.clone()));
            self.queue.schedule(*id, Instant::now());
        }
        tickets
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
        let own = wave.bundles.iter().flat_map(|(namespace, name)| self.bindings.get(&Key::new(namespace, name)));
        let own: BTreeSet<Digest> = own.flatten().flat_map(|(_, binding)| binding).map(|(id, _)| *id).collect();
        let mut lagging = Vec::new();
        for (id, remote) in &self.remotes {
            let is_of_wave =
                wave.sources.iter().any(|source| source.name == *remote.name.as_ref().unwrap_or(&remote.url));
            if !is_of_wave || (own.contains(id) && wave.has_fetched) {
                continue;
            }
            let [has_begun, has_ended] = remote.poll_starts.map(|start| start > Some(wave.since));
            if !has_begun && remote.active_users().next().is_some() {
                self.queue.schedule(*id, Instant::now());
            }
            // A deletion does not wait for a repository that its own Bundle cannot reach either.
            let has_failed = remote.known.failure.is_some() && !own.contains(id);
            for (user, _) in remote.users.iter().filter(|(_, usage)| usage.interval.is_some()) {
                let is_coming = !has_ended || is_unpublished(user);
                let outlook =
                    if has_ended && has_failed { Some(Outlook::Later) } else { is_coming.then_some(Outlook::Soon) };
                lagging.extend(outlook.map(|outlook| (user.clone(), outlook)));
            }
        }
        lagging
    }

    pub fn has_served(&self, (id, poll): &Ticket) -> bool {
        self.remotes.get(id).is_none_or(|remote| remote.polls_ended >= *poll)
    }

    /// Fetches afresh each of a Bundle's mirrors that a build found damaged. False if there is none.
    pub fn heal(&mut self, key: &Key) -> bool {
        let is_damaged = |remote: &Remote| {
            remote.known.heads.values().flatten().any(|head| head.objects.is_damaged())
                || remote.known.prepared.values().flatten().any(|prepared| prepared.is_damaged())
        };
        let damaged: Vec<Digest> =
            self.of_bundle(key).filter(|(_, remote)| is_damaged(remote)).map(|(id, _)| id).collect();
        let mut is_healing = false;
        for id in damaged {
            let Some(remote) = self.remotes.get_mut(&id) else { continue };
            if remote.last_healed.is_none_or(|at| at.elapsed() > HEALING_PAUSE) {
                tracing::warn!(url = remote.url, "a mirror is damaged and will be fetched afresh");
                remote.last_healed = Some(Instant::now());
                self.queue.schedule(id, Instant::now());
            }
            is_healing |= self.queue.is_running(&id) || self.queue.deadline(&id).is_some_and(|at| at <= Instant::now());
        }
        is_healing
    }

    /// Starts polls as they come due. Returns, when one ends, the Bundles that it concerns. Cancel safe.
    pub async fn next_polled(&mut self) -> Vec<Key> {
        loop {
            tokio::select! {
                id = self.queue.next() => self.start(id),
                Some(Ok((id, recipe))) = self.late.join_next() => {
                    if self.remotes.get_mut(&id).is_some_and(|remote| remote.awaited.remove(&recipe)) {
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
        remote.poll_starts[0] = Some(clock::now());
        remote.waiting = std::mem::take(&mut remote.asking);
        let references: BTreeSet<GitRef> = remote.active_users().flat_map(|usage| usage.references.clone()).collect();
        let timeout = remote.active_users().map(|usage| usage.timeout).max();
        let Some(timeout) = timeout else {
            remote.polls_ended += 1;
            return self.queue.done(&id);
        };
        let recipes = remote.active_users().flat_map(|usage| &usage.recipes).map(|r| (r.id, r.clone())).collect();
        let patience = if self.mode == Mode::Caller { Duration::MAX } else { PATIENCE };
        let poll = Poll {
            repository: remote.repository.clone(),
            references,
            recipes,
            timeout,
            patience,
            limits: self.git.limits,
        };
        let known = remote.known.clone();
        self.polls.spawn(async move { (id, poll.run(known).await) });
    }

    fn finish(&mut self, (id, known): Polled) -> Vec<Key> {
        self.queue.done(&id);
        let Some(remote) = self.remotes.get_mut(&id) else { return Vec::new() };
        METRICS.polls.get_or_create(&[("result", if known.failure.is_none() { "ok" } else { "failed" })]).inc();
        remote.failures = known.passing_failures().next().map_or(0, |error| {
            tracing::debug!(url = remote.url, %error, "a poll failed");
            remote.failures.saturating_add(1)
        });
        for (&recipe, underway) in known.underway.iter().filter(|(recipe, _)| remote.awaited.insert(**recipe)) {
            self.late.spawn(underway.outcome.clone().map(move |_| (id, recipe)));
        }
        // Each new Bundle asks for a poll, which must not cost a look at all the others.
        let askers = std::mem::take(&mut remote.waiting);
        let is_news = askers.is_empty() || !known.is_same(&remote.known);
        remote.known = known;
        remote.polls_ended += 1;
        remote.poll_starts[1] = remote.poll_starts[0];
        remote.last_poll = Some(clock::now());
        remote.last_fetch = remote.last_poll.filter(|_| remote.known.failure.is_none()).or(remote.last_fetch);
        if let Some(pause) = remote.pause() {
            self.queue.schedule(id, Instant::now() + pause);
        }
        let users = if is_news { remote.users.keys().cloned().collect() } else { askers.into_iter().collect() };
        self.forget_if_unused(&id);
        users
    }

    /// The present source of each Git include, by the include's index.
    pub fn inputs(&self, bundle: &Bundle) -> BTreeMap<usize, Input> {
        let key = bundle.metadata.key();
        let bound = self.bindings.get(&key).into_iter().flatten();
        let input = |(index, binding): &(usize, Binding)| {
            let reference = &bundle.spec.includes.get(*index)?.git.as_ref()?.reference;
            let input = match binding {
                Ok((id, recipe)) => {
                    input(self.remotes.get(id)?, &key, (reference, recipe.as_deref()), bundle.status.artifact.is_none())
                }
                Err(problem) => Err(problem.clone()),
            };
            Some((*index, input))
        };
        bound.filter_map(input).collect()
    }

    pub fn statuses(&self, bundle: &Bundle) -> Vec<RemoteStatus> {
        let bound = self.bindings.get(&bundle.metadata.key()).into_iter().flatten();
        let status = |(index, binding): &(usize, Binding)| {
            let (include, (id, _)) = (bundle.spec.includes.get(*index)?, binding.as_ref().ok()?);
            let remote = self.remotes.get(id)?;
            let head = remote.known.heads.get(&include.git.as_ref()?.reference).and_then(|head| head.as_ref().ok());
            let pause = self.queue.deadline(id).map(|at| at.saturating_duration_since(Instant::now()));
            Some(RemoteStatus {
                include: include.name.clone(),
                newest_commit: head.map(|head| head.revision()),
                last_poll: remote.last_poll,
                last_fetch: remote.last_fetch,
                next_poll: pause
                    .map(|pause| model::Duration::from(Duration::from_secs(pause.as_secs())).after(clock::now())),
            })
        };
        bound.filter_map(status).collect()
    }
}

fn input(remote: &Remote, user: &Key, (reference, recipe): (&GitRef, Option<&Recipe>), is_first_build: bool) -> Input {
    let failure = remote.known.failure.as_ref().map(|error| Problem::from(error).about(&remote.url));
    // A new Bundle's first revision must not come from a poll that is a whole interval old.
    let awaits_poll = is_first_build
        && failure.is_none()
        && remote.users.get(user).is_some_and(|usage| remote.polls_ended < usage.first_poll);
    // Nor may a resumed one serve, even for a moment, the commit that it was held back from.
    let awaits_poll = awaits_poll || remote.is_catching_up(user);
    match remote.known.get(reference, recipe).filter(|_| !awaits_poll) {
        None => Err(failure.unwrap_or_else(|| Problem::pending(format!("fetching {}", remote.url)))),
        Some(Err(problem)) => Err(problem.about(&remote.url)),
        Some(Ok(ref prepared @ Prepared { ref head, .. })) => Ok(Available {
            source: Source::Tree(prepared.tree(), head.tree),
            from: Some(Provenance {
                commit: head.revision(),
                message: head.message.clone(),
                time: head.time,
                source: Digest::of_parts([remote.url.clone(), serde_json::json!(reference).to_string()]).short(),
            }),
            revision: None,
            stale: failure,
            is_unconfirmed: !remote.known.is_confirmed,
        }),
    }
}
