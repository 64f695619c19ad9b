//! Keeps the members of each BundleSet: one pass at a time for each, whenever its source, its spec or a member changes.
//!
//! What a pass acts on is always a discovery by this process, so nothing that was stored long ago can remove a member.

pub(super) mod discover;
mod pass;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::{task::JoinSet, time::Instant};
use tracing::Instrument;

use discover::Place;
pub use pass::MemberWriter;
use pass::{Memory, Pass};

use super::{execute::Builder, secrets_in};
use crate::{
    model::{BundleSet, Id, Key, Kind, Metadata, Object, catalog::Catalog, graph, set::Mark},
    source::{Source, Sources, Ticket, User},
    store::Store,
    support::{backoff::Backoff, queue::Queue, work},
};

const CONCURRENT_PASSES: usize = 8;
const RETRY: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(60) };

pub struct Sets {
    store: Store,
    builder: Arc<Builder>,
    /// Without it, members are written straight to the store.
    writer: Option<Arc<dyn MemberWriter>>,
    followed: BTreeMap<Key, Followed>,
    /// The reconcile annotations whose polls have not ended.
    requests: BTreeMap<Key, (String, Vec<Ticket>)>,
    queue: Queue<Key>,
    passes: JoinSet<(Key, Memory)>,
}

#[derive(Default)]
struct Followed {
    memory: Memory,
    /// The set or a member has changed, so the same directories may call for something new.
    must_plan: bool,
    /// Something has arrived for which no pass has started.
    is_behind: bool,
    answered: Option<String>,
    failures: u32,
}

/// Calls `with` on the set as a user of its source.
pub fn as_user<T>(set: &BundleSet, with: impl FnOnce(User<'_>) -> T) -> T {
    let metadata = Metadata::named(&BundleSet::user_key(&set.metadata.key()));
    with(User {
        metadata: &metadata,
        includes: &[set.source()],
        like_flux: None,
        finds_directories: true,
        is_new: set.status.directories.is_none(),
    })
}

impl Sets {
    pub fn new(store: Store, builder: Arc<Builder>, writer: Option<Arc<dyn MemberWriter>>) -> Self {
        let (followed, requests, queue, passes) = Default::default();
        Self { store, builder, writer, followed, requests, queue, passes }
    }

    /// Takes in one change of the catalog, which is now `catalog`.
    pub fn notice(
        &mut self,
        id: &Id,
        old: Option<&Object>,
        new: Option<&Object>,
        catalog: &Catalog,
        sources: &mut Sources,
    ) {
        let is_edit = super::is_edit(old, new);
        match (old, new) {
            _ if id.kind == Kind::BundleSet => self.notice_set(&id.key, old, is_edit, catalog, sources),
            _ if self.followed.is_empty() => {}
            _ if id.kind == Kind::Secret && is_edit => {
                catalog.referrers(id, Kind::BundleSet).iter().for_each(|key| self.follow(key, catalog, sources));
            }
            _ if !matches!(id.kind, Kind::Bundle | Kind::Consumer) => {}
            (old, new) if is_edit || old.map(Object::metadata) != new.map(Object::metadata) => {
                // It may have had a name that a directory needs.
                let waiting = catalog.list(Kind::BundleSet, Some(&id.key.namespace)).filter(|_| new.is_none());
                let waiting = waiting.filter(|it| matches!(it, Object::BundleSet(set) if set.status.skipped_count > 0));
                let owners = old.into_iter().chain(new).filter_map(|member| Mark::set_of(member.metadata()));
                let concerned =
                    owners.chain(waiting.map(|set| set.metadata().key())).chain(catalog.referrers(id, Kind::BundleSet));
                concerned.for_each(|key| self.replan(&key));
            }
            (Some(Object::Bundle(old)), Some(Object::Bundle(new))) if old.status != new.status => {
                catalog.referrers(id, Kind::BundleSet).iter().for_each(|key| self.look(key));
            }
            _ => {}
        }
    }

    fn notice_set(&mut self, key: &Key, old: Option<&Object>, is_edit: bool, catalog: &Catalog, sources: &mut Sources) {
        let old = old.and_then(|old| if let Object::BundleSet(old) = old { Some(old) } else { None });
        if is_edit {
            self.follow(key, catalog, sources);
        }
        let Some(set) = catalog.set(key) else { return };
        let approval = |set: &BundleSet| set.status.removal.as_ref().map(|removal| removal.approved_by.is_some());
        if old.is_some_and(|old| {
            old.metadata != set.metadata || (approval(old), approval(set)) == (Some(false), Some(true))
        }) {
            self.replan(key);
        }
        if let Some(requested) = set.metadata.requested_at()
            && old.and_then(|old| old.metadata.requested_at()) != Some(requested)
            && set.status.last_handled_reconcile_at.as_ref() != Some(requested)
        {
            let under = graph::reachable(set.source_bundle(), |key| catalog.included_by(key));
            let tickets =
                under.iter().chain([&BundleSet::user_key(key)]).flat_map(|user| sources.refresh(user)).collect();
            self.requests.insert(key.clone(), (requested.clone(), tickets));
        }
    }

    fn follow(&mut self, key: &Key, catalog: &Catalog, sources: &mut Sources) {
        let Some(set) = catalog.set(key) else {
            self.followed.remove(key);
            self.requests.remove(key);
            self.queue.cancel(key);
            return sources.forget(&BundleSet::user_key(key));
        };
        let interval = (!set.spec.suspend).then(|| set.spec.interval.get());
        as_user(set, |user| sources.follow(user, interval, &secrets_in(catalog)));
        self.followed.entry(key.clone()).or_default();
        self.replan(key);
    }

    /// Has a set look at its source.
    pub fn look(&mut self, key: &Key) {
        if let Some(followed) = self.followed.get_mut(key) {
            followed.is_behind = true;
            self.queue.schedule(key.clone(), Instant::now());
        }
    }

    fn replan(&mut self, key: &Key) {
        self.followed.entry(key.clone()).and_modify(|followed| followed.must_plan = true);
        self.look(key);
    }

    /// The sets, by their keys as users, whose status may not tell of all that has arrived.
    pub fn behind(&self) -> BTreeSet<Key> {
        let behind = self.followed.iter().filter(|(key, it)| it.is_behind || self.queue.is_running(key));
        behind.map(|(key, _)| BundleSet::user_key(key)).collect()
    }

    /// Has a pass answer each request whose polls have ended. `is_behind` tells whether a Bundle has yet to publish them.
    pub fn advance_requests(&mut self, catalog: &Catalog, sources: &Sources, is_behind: impl Fn(&Key) -> bool) {
        let is_due = |key: &Key, (_, tickets): &mut (String, Vec<Ticket>)| {
            !tickets.iter().any(|ticket| sources.is_fetching(ticket))
                && !catalog.set(key).and_then(|set| set.source_bundle()).is_some_and(|bundle| is_behind(&bundle))
        };
        for (key, (requested, _)) in self.requests.extract_if(.., is_due).collect::<Vec<_>>() {
            self.followed.entry(key.clone()).and_modify(|followed| followed.answered = Some(requested));
            self.replan(&key);
        }
    }

    /// Returns a set for which [`Self::start`] must be called. Cancel safe.
    pub async fn next_due(&mut self) -> Key {
        loop {
            tokio::select! {
                key = self.queue.next(), if self.passes.len() < CONCURRENT_PASSES => return key,
                Some(ended) = self.passes.join_next() => {
                    let (key, memory) = work::joined(std::future::ready(ended)).await;
                    self.finish(key, memory);
                }
            }
        }
    }

    pub fn start(&mut self, key: Key, catalog: &Catalog, sources: &Sources) {
        let Some((set, followed)) = catalog.set(&key).zip(self.followed.get_mut(&key)) else {
            return self.queue.done(&key);
        };
        followed.is_behind = false;
        let pass = Pass {
            store: self.store.clone(),
            builder: self.builder.clone(),
            writer: self.writer.clone(),
            set: set.clone(),
            place: Place::of(set, catalog, sources),
            must_plan: std::mem::take(&mut followed.must_plan),
            answered: followed.answered.clone(),
        };
        let (memory, span) = (std::mem::take(&mut followed.memory), tracing::info_span!("set", set = %key));
        self.passes.spawn(async move { (key, pass.run(memory).await) }.instrument(span));
    }

    fn finish(&mut self, key: Key, memory: Memory) {
        self.queue.done(&key);
        let Some(followed) = self.followed.get_mut(&key) else { return };
        followed.failures = if memory.must_retry { followed.failures.saturating_add(1) } else { 0 };
        if memory.must_retry {
            followed.must_plan = true;
            followed.is_behind |= memory.is_unrecorded;
            self.queue.schedule(key, Instant::now() + RETRY.after(followed.failures));
        }
        followed.memory = memory;
    }
}
