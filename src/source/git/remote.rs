//! One remote as one credential sees it: who uses it, and what it last said.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    Endpoint, Git, Lag, Repository,
    binding::Preparation,
    poll::{RemoteState, preparing},
    prepare::PreparedCommit,
};
use crate::{
    model::{GitRef, Key, Provenance},
    source::{Available, Input, Problem, Snapshot},
    support::{backoff::Backoff, hash::Digest},
};

pub struct Remote {
    pub repository: Arc<Repository>,
    pub url: String,
    /// What a webhook calls it.
    pub name: Option<String>,
    pub users: BTreeMap<Key, Usage>,
    pub known: RemoteState,
    /// The fetches and preparations that `Remotes::late` waits for.
    pub awaited: BTreeSet<Digest>,
    /// The users that have asked for the next poll.
    pub asking: BTreeSet<Key>,
    /// The users that asked for the poll under way.
    pub waiting: BTreeSet<Key>,
    pub failures: u32,
    pub polls_started: u64,
    pub polls_ended: u64,
    pub latest_poll_began: Option<Timestamp>,
    /// When the latest poll that has ended began.
    pub ended_poll_began: Option<Timestamp>,
    pub last_poll: Option<Timestamp>,
    /// When the last poll that listed the refs ended.
    last_listed: Option<Timestamp>,
    /// For each ref that this poll left behind the remote, when it was last up to date.
    last_up_to_date: BTreeMap<GitRef, Option<Timestamp>>,
    pub last_healed: Option<Instant>,
}

pub struct Usage {
    pub references: Vec<GitRef>,
    pub preparations: Vec<Arc<Preparation>>,
    /// Absent while the Bundle is suspended.
    pub interval: Option<Duration>,
    pub timeout: Duration,
    /// The first poll that starts after the Bundle came to use this remote.
    pub first_poll: u64,
    /// Nothing was polled for the Bundle while it was suspended.
    pub follows_suspension: bool,
}

impl Remote {
    pub fn new(git: &Arc<Git>, endpoint: Endpoint) -> Self {
        Self {
            url: endpoint.url.to_string(),
            name: endpoint.url.repository(),
            repository: git.repository(endpoint),
            users: BTreeMap::new(),
            known: RemoteState::default(),
            awaited: BTreeSet::new(),
            asking: BTreeSet::new(),
            waiting: BTreeSet::new(),
            failures: 0,
            polls_started: 0,
            polls_ended: 0,
            latest_poll_began: None,
            ended_poll_began: None,
            last_poll: None,
            last_listed: None,
            last_up_to_date: BTreeMap::new(),
            last_healed: None,
        }
    }

    pub fn active_users(&self) -> impl Iterator<Item = &Usage> {
        self.users.values().filter(|usage| usage.interval.is_some())
    }

    /// Takes what a poll that ended at `now` has found.
    pub fn record_poll(&mut self, known: RemoteState, now: Timestamp) {
        if known.failure.is_none() {
            let behind = known.lags.iter().filter(|(_, lag)| !lag.is_not_found());
            let since = |reference| self.known.heads.get(reference).and(self.last_fetch(reference));
            self.last_up_to_date = behind.map(|(reference, _)| (reference.clone(), since(reference))).collect();
            self.last_listed = Some(now);
        }
        self.known = known;
        self.polls_ended += 1;
        self.ended_poll_began = self.latest_poll_began;
        self.last_poll = Some(now);
    }

    /// When the last poll that left `reference` up to date ended.
    pub fn last_fetch(&self, reference: &GitRef) -> Option<Timestamp> {
        self.last_up_to_date.get(reference).copied().unwrap_or(self.last_listed)
    }

    /// Whether the remote has a commit for this user that is not here.
    pub fn is_behind_for(&self, user: &Key) -> bool {
        self.lags_of(user).any(|lag| !lag.is_not_found())
    }

    /// Cancels the preparations that no user wants any more.
    pub fn drop_unwanted_preparations(&mut self) {
        let wanted =
            || self.users.values().filter(|usage| usage.interval.is_some()).flat_map(|usage| &usage.preparations);
        let unwanted: Vec<Digest> =
            self.known.underway.keys().filter(|id| wanted().all(|it| it.id != **id)).copied().collect();
        for id in &unwanted {
            self.known.underway.remove(id);
            self.known.prepared.remove(id);
        }
    }

    fn lags_of(&self, user: &Key) -> impl Iterator<Item = &Lag> {
        let references = self.users.get(user).into_iter().flat_map(|usage| &usage.references);
        references.filter_map(|reference| self.known.lags.get(reference))
    }

    /// How many polls have ended for this user. One has not while a fetch that it needs for the user goes on.
    pub fn polls_ended_for(&self, user: &Key) -> u64 {
        let unanswered = self.lags_of(user).map(|lag| lag.unanswered_polls).max();
        self.polls_ended.saturating_sub(unanswered.filter(|_| self.known.failure.is_none()).unwrap_or(0))
    }

    /// Whether the last poll failed, or the last fetch of one of this user's refs.
    pub fn has_failed_for(&self, user: &Key) -> bool {
        self.known.failure.is_some() || self.lags_of(user).any(Lag::has_failed)
    }

    /// Whether all that is known for this user may be as old as its suspension.
    pub fn is_catching_up(&self, user: &Key) -> bool {
        self.users
            .get(user)
            .is_some_and(|usage| usage.follows_suspension && self.polls_ended_for(user) < usage.first_poll)
    }

    /// The time until the next poll, unless every user is suspended.
    pub fn pause(&self) -> Option<Duration> {
        let interval = self.users.values().filter_map(|usage| usage.interval).min()?;
        // It starts from a second, so that a blip costs a Bundle with a long interval little.
        let longest = interval.clamp(Duration::from_secs(15), Duration::from_secs(300));
        let backoff = Backoff { first: Duration::from_secs(1), longest }.after(self.failures);
        Some(match &self.known.failure {
            _ if self.failures == 0 => interval.mul_f64(1.0 - 0.05 * fastrand::f64()),
            // Only a submodule or LFS fails, which must not slow the remote's other users.
            None => backoff.min(interval),
            Some(failure) => {
                backoff + failure.retry_at.map(|at| at.saturating_duration_since(Instant::now())).unwrap_or_default()
            }
        })
    }

    pub fn input(&self, user: &Key, (reference, preparation): (&GitRef, &Preparation), is_first_build: bool) -> Input {
        let lag = self.known.lags.get(reference);
        let failure = self.known.failure.as_ref().or(lag.and_then(|lag| lag.failure.as_ref()));
        let failure = failure.map(|error| Problem::from(error).about(&self.url));
        // A new Bundle's first revision must not come from a poll that is a whole interval old.
        let awaits_poll = is_first_build
            && failure.is_none()
            && self.users.get(user).is_some_and(|usage| self.polls_ended_for(user) < usage.first_poll);
        // Nor may a resumed one serve, even for a moment, the commit that it was held back from.
        let awaits_poll = awaits_poll || self.is_catching_up(user);
        let is_preparing = self.known.underway.contains_key(&preparation.id);
        let has_several_includes = self.users.get(user).is_some_and(|usage| usage.references.len() > 1);
        match self.known.get(reference, preparation).filter(|_| !awaits_poll) {
            None => Err(failure.unwrap_or_else(|| Problem::pending(format!("fetching {}", self.url)))),
            Some(Err(problem)) => Err(problem.about(&self.url)),
            // Its other includes of this repository may be at a newer commit.
            Some(Ok(_)) if is_preparing && has_several_includes => Err(preparing().about(&self.url)),
            Some(Ok(ref prepared @ PreparedCommit { ref head, .. })) => Ok(Available {
                files: Snapshot::Tree(prepared.tree(), head.tree),
                from: Some(Provenance {
                    commit: head.revision(),
                    message: head.message.clone(),
                    time: head.time,
                    source: Digest::of_parts([self.url.clone(), serde_json::json!(reference).to_string()]).short(),
                }),
                revision: None,
                stale: is_preparing.then(|| preparing().about(&self.url)).or(failure),
                is_unconfirmed: !self.known.is_confirmed || lag.is_some_and(|lag| !lag.is_confirmed),
            }),
        }
    }
}
