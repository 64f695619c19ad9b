//! Which Bundles use which remotes, when each remote is polled, and what it last said.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::{task::JoinSet, time::Instant};

use super::input::{Available, Input, Problem, Severity};
use crate::{
    catalog::Catalog,
    git::{self, Access, Endpoint, Git, Heads, Mirror},
    hash::Digest,
    metrics::METRICS,
    model::{self, Bundle, GitRef, GitSource, Key, Provenance, Reason, RemoteStatus, git_url::GitUrl},
    queue::Queue,
    source::Source,
};

/// A mirror that is damaged again this soon is reported, not fetched afresh in a loop.
const HEALING_PAUSE: Duration = Duration::from_secs(60);

/// A remote, and the number of its polls that must have ended.
pub type Ticket = (Digest, u64);

struct Remote {
    /// Away during a poll.
    mirror: Option<Mirror>,
    url: String,
    users: BTreeMap<Key, Usage>,
    heads: Heads,
    /// A poll has succeeded since this process started.
    is_confirmed: bool,
    failure: Option<git::Error>,
    failures: u32,
    polls_started: u64,
    polls_ended: u64,
    last_poll: Option<Timestamp>,
    last_healed: Option<Instant>,
}

struct Usage {
    references: Vec<GitRef>,
    /// Absent while the Bundle is suspended.
    interval: Option<Duration>,
    timeout: Duration,
    /// The first poll that starts after the Bundle came to use this remote.
    first_poll: u64,
}

impl Remote {
    fn active_users(&self) -> impl Iterator<Item = &Usage> {
        self.users.values().filter(|usage| usage.interval.is_some())
    }

    fn pause(&self) -> Option<Duration> {
        let interval = self.users.values().filter_map(|usage| usage.interval).min()?;
        Some(match self.failures {
            0 => interval.mul_f64(1.0 - 0.05 * fastrand::f64()),
            failures => backoff(failures, interval).mul_f64(1.0 - 0.25 * fastrand::f64()),
        })
    }
}

/// Doubles from a second, so that a blip costs a Bundle with a long interval little.
fn backoff(failures: u32, interval: Duration) -> Duration {
    let ceiling = interval.clamp(Duration::from_secs(15), Duration::from_secs(300));
    Duration::from_secs(1 << failures.saturating_sub(1).min(10)).min(ceiling)
}

type Polled = (Digest, Mirror, Result<Heads, git::Error>);

pub struct Remotes {
    git: Arc<Git>,
    allow_local: bool,
    remotes: HashMap<Digest, Remote>,
    /// For each Bundle, the remote of each Git include by the include's index.
    bindings: HashMap<Key, BTreeMap<usize, Result<Digest, Problem>>>,
    queue: Queue<Digest>,
    polls: JoinSet<Polled>,
}

impl Remotes {
    pub fn new(git: Arc<Git>, allow_local: bool) -> Self {
        let (remotes, bindings) = (HashMap::new(), HashMap::new());
        Self { git, allow_local, remotes, bindings, queue: Queue::default(), polls: JoinSet::new() }
    }

    /// Registers what a Bundle needs now, in place of what it needed before, and polls that.
    pub fn bind(&mut self, key: &Key, catalog: &Catalog, is_active: bool) {
        let before = self.bindings.remove(key).unwrap_or_default();
        for id in before.values().flatten() {
            self.remotes.get_mut(id).and_then(|remote| remote.users.remove(key));
        }
        if let Some(bundle) = catalog.bundle(key) {
            let sources = bundle.spec.includes.iter().enumerate();
            let bound =
                sources.filter_map(|(index, include)| Some((index, include.git.as_ref()?))).map(|(index, git)| {
                    let interval = is_active.then(|| bundle.spec.interval.get());
                    (index, self.endpoint(git, key, catalog).map(|endpoint| self.join(endpoint, key, git, interval)))
                });
            let bound = bound.collect();
            self.bindings.insert(key.clone(), bound);
            self.poll_now(key);
        }
        for id in before.values().flatten() {
            self.forget_if_unused(id);
        }
    }

    fn endpoint(&self, git: &GitSource, bundle: &Key, catalog: &Catalog) -> Result<Endpoint, Problem> {
        let invalid = |message: String| Problem::new(Severity::Stalled, Reason::INVALID_SPEC, message);
        let url = GitUrl::parse(&git.url).map_err(|why| invalid(format!("git.url {why}")))?;
        if matches!(url, GitUrl::Local(_)) && !self.allow_local {
            return Err(invalid(format!("git.url {}", super::LOCAL_REFUSED)));
        }
        let Some(secret) = &git.secret_ref else { return Ok(Endpoint { url, access: Access::default() }) };
        let key = bundle.sibling(&secret.name);
        let access = match catalog.secret(&key) {
            Some(secret) => Access::from_secret(&secret.data),
            None => Err("does not exist; create it".to_owned()),
        };
        match access {
            Ok(access) => Ok(Endpoint { url, access }),
            Err(why) => {
                Err(Problem::new(Severity::Fetch, Reason::AUTHENTICATION_FAILED, format!("Secret {key} {why}"))
                    .about(url))
            }
        }
    }

    fn join(&mut self, endpoint: Endpoint, user: &Key, git: &GitSource, interval: Option<Duration>) -> Digest {
        let id = endpoint.id();
        let remote = self.remotes.entry(id).or_insert_with(|| Remote {
            url: endpoint.url.to_string(),
            mirror: Some(Mirror::new(self.git.clone(), endpoint)),
            users: BTreeMap::new(),
            heads: Heads::new(),
            is_confirmed: false,
            failure: None,
            failures: 0,
            polls_started: 0,
            polls_ended: 0,
            last_poll: None,
            last_healed: None,
        });
        let first_poll = remote.polls_started + 1;
        let usage = (remote.users.entry(user.clone())).or_insert(Usage {
            references: Vec::new(),
            interval,
            timeout: Duration::ZERO,
            first_poll,
        });
        usage.references.push(git.reference.clone());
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
        let ids = self.bindings.get(key).into_iter().flat_map(|bound| bound.values().flatten());
        ids.filter_map(|id| Some((*id, self.remotes.get(id)?)))
    }

    /// Asks for a poll of each of a Bundle's own remotes that starts after this moment.
    pub fn poll_now(&mut self, key: &Key) -> Vec<Ticket> {
        let active =
            self.of_bundle(key).filter(|(_, remote)| remote.users.get(key).is_some_and(|u| u.interval.is_some()));
        let tickets: Vec<Ticket> = active.map(|(id, remote)| (id, remote.polls_started + 1)).collect();
        for (id, _) in &tickets {
            self.queue.schedule(*id, Instant::now());
        }
        tickets
    }

    pub fn has_served(&self, (id, poll): &Ticket) -> bool {
        self.remotes.get(id).is_none_or(|remote| remote.polls_ended >= *poll)
    }

    /// Fetches afresh each of a Bundle's mirrors that a build found damaged. False if there is none.
    pub fn heal(&mut self, key: &Key) -> bool {
        let is_damaged = |remote: &Remote| remote.heads.values().flatten().any(|head| head.objects.is_damaged());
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

    /// Starts polls as they come due. Returns, when one ends, the Bundles that use it. Cancel safe.
    pub async fn next_polled(&mut self) -> Vec<Key> {
        loop {
            tokio::select! {
                id = self.queue.next() => self.start(id),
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
        let references: BTreeSet<GitRef> = remote.active_users().flat_map(|usage| usage.references.clone()).collect();
        let timeout = remote.active_users().map(|usage| usage.timeout).max();
        let Some((timeout, mut mirror)) = timeout.and_then(|timeout| Some((timeout, remote.mirror.take()?))) else {
            remote.polls_ended += 1;
            return self.queue.done(&id);
        };
        self.polls.spawn(async move {
            let synced = mirror.sync(&references, timeout).await;
            (id, mirror, synced)
        });
    }

    fn finish(&mut self, (id, mirror, synced): Polled) -> Vec<Key> {
        self.queue.done(&id);
        let Some(remote) = self.remotes.get_mut(&id) else { return Vec::new() };
        METRICS.polls.get_or_create(&[("result", if synced.is_ok() { "ok" } else { "failed" })]).inc();
        match synced {
            Ok(heads) => {
                (remote.heads, remote.is_confirmed) = (heads, true);
                (remote.failure, remote.failures) = (None, 0);
            }
            Err(error) => {
                if !remote.is_confirmed {
                    remote.heads = mirror.last_heads();
                }
                tracing::debug!(url = remote.url, %error, "a poll failed");
                (remote.failure, remote.failures) = (Some(error), remote.failures.saturating_add(1));
            }
        }
        remote.mirror = Some(mirror);
        remote.polls_ended += 1;
        remote.last_poll = Some(model::now());
        if let Some(pause) = remote.pause() {
            self.queue.schedule(id, Instant::now() + pause);
        }
        let users = remote.users.keys().cloned().collect();
        self.forget_if_unused(&id);
        users
    }

    /// The present source of each Git include, by the include's index.
    pub fn inputs(&self, bundle: &Bundle) -> BTreeMap<usize, Input> {
        let key = bundle.metadata.key();
        let bound = self.bindings.get(&key).into_iter().flatten();
        let input = |(index, binding): (&usize, &Result<Digest, Problem>)| {
            let reference = &bundle.spec.includes.get(*index)?.git.as_ref()?.reference;
            let input = match binding {
                Ok(id) => input(self.remotes.get(id)?, &key, reference, bundle.status.artifact.is_none()),
                Err(problem) => Err(problem.clone()),
            };
            Some((*index, input))
        };
        bound.filter_map(input).collect()
    }

    pub fn statuses(&self, bundle: &Bundle) -> Vec<RemoteStatus> {
        let bound = self.bindings.get(&bundle.metadata.key()).into_iter().flatten();
        let status = |(index, binding): (&usize, &Result<Digest, Problem>)| {
            let (include, id) = (bundle.spec.includes.get(*index)?, binding.as_ref().ok()?);
            let remote = self.remotes.get(id)?;
            let head = remote.heads.get(&include.git.as_ref()?.reference).and_then(|head| head.as_ref().ok());
            let pause = self.queue.deadline(id).map(|at| at.saturating_duration_since(Instant::now()));
            Some(RemoteStatus {
                include: include.name.clone(),
                newest_commit: head.map(|head| head.revision()),
                last_poll: remote.last_poll,
                next_poll: pause
                    .map(|pause| model::Duration::from(Duration::from_secs(pause.as_secs())).after(model::now())),
            })
        };
        bound.filter_map(status).collect()
    }

    pub fn mirrors_in_use(&self) -> BTreeSet<Digest> {
        self.remotes.keys().copied().collect()
    }
}

fn input(remote: &Remote, user: &Key, reference: &GitRef, is_first_build: bool) -> Input {
    let failure = remote.failure.as_ref().map(|error| Problem::from(error).about(&remote.url));
    // A new Bundle's first revision must not come from a poll that is a whole interval old.
    let awaits_poll = is_first_build
        && failure.is_none()
        && remote.users.get(user).is_some_and(|usage| remote.polls_ended < usage.first_poll);
    match remote.heads.get(reference).filter(|_| !awaits_poll) {
        None => Err(failure.unwrap_or_else(|| Problem::pending(format!("fetching {}", remote.url)))),
        Some(Err(error)) => Err(Problem::from(error).about(&remote.url)),
        Some(Ok(head)) => Ok(Available {
            source: Source::Tree(head.objects.clone(), head.tree),
            from: Some(Provenance {
                commit: head.revision(),
                message: head.message.clone(),
                time: head.time,
                source: Digest::of_parts([remote.url.clone(), serde_json::json!(reference).to_string()]).short(),
            }),
            revision: None,
            stale: failure,
            is_unconfirmed: !remote.is_confirmed,
        }),
    }
}
