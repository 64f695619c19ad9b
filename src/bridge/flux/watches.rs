//! The watches that keep the fleet up to date. They start when something first needs them.

use std::collections::BTreeSet;

use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    bridge::Options,
    cluster::{
        Error,
        json::key_of,
        watch::{Detail, Seen, watch},
    },
    model::{
        FluxTargetKind, Id, Kind,
        flux::{Collection, Fleet, Subject},
    },
    support::work,
};

/// An object's JSON is many times the size of what is kept of it.
const BACKLOG: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Watched {
    /// The whole cluster, since a dependency or a cycle may lead anywhere.
    Fleet(Collection),
    /// The appliers that match `--watch-label-selector`.
    Shard(Kind),
}

pub struct Watches {
    options: Options,
    tasks: JoinSet<()>,
    tell: mpsc::Sender<(Watched, Seen)>,
    news: mpsc::Receiver<(Watched, Seen)>,
    unlisted: BTreeSet<Watched>,
    shard: BTreeSet<Id>,
    pub fleet: Fleet,
    /// What to look at again, besides what the fleet names.
    touched: BTreeSet<Id>,
}

impl Watches {
    pub fn new(options: Options) -> Self {
        let (tell, news) = mpsc::channel(BACKLOG);
        let (tasks, unlisted, shard, fleet, touched) = Default::default();
        Self { options, tasks, tell, news, unlisted, shard, fleet, touched }
    }

    /// Does nothing if they run already.
    pub fn start(&mut self) {
        if !self.tasks.is_empty() {
            return;
        }
        let Options { cluster, selector, .. } = &self.options;
        let shards = FluxTargetKind::ALL.into_iter().filter(|_| !selector.is_empty());
        self.unlisted =
            Collection::all().map(Watched::Fleet).chain(shards.map(|kind| Watched::Shard(kind.into()))).collect();
        for &watched in &self.unlisted {
            let (resource, detail) = match watched {
                Watched::Shard(kind) => (kind.into(), Detail::Metadata { selector: selector.clone() }),
                Watched::Fleet(Collection::Sources(kind)) => (kind.into(), Detail::Whole),
                Watched::Fleet(Collection::Objects(kind)) if kind.is_of_flux() => (kind.into(), Detail::Whole),
                Watched::Fleet(Collection::Objects(kind)) => {
                    (kind.into(), Detail::Metadata { selector: String::new() })
                }
            };
            self.tasks.spawn(watch(cluster.clone(), resource, detail, watched, self.tell.clone()));
        }
    }

    /// Until the first listings have ended, what seems to be missing may not be.
    pub fn is_listing(&self) -> bool {
        !self.unlisted.is_empty()
    }

    /// Whether this server wakes the applier.
    pub fn is_in_scope(&self, id: &Id) -> bool {
        self.options.wake.covers(&id.key.namespace) && (self.options.selector.is_empty() || self.shard.contains(id))
    }

    /// Waits for news, and takes in all that has come. Cancel safe.
    pub async fn receive(&mut self) {
        let mut batch = Vec::new();
        tokio::select! {
            _ = self.news.recv_many(&mut batch, BACKLOG) => {}
            // A watch ends only by a panic. Going on without it would look healthy.
            Some(ended) = self.tasks.join_next() => work::joined(std::future::ready(ended)).await,
        }
        batch.into_iter().for_each(|(watched, seen)| self.observe(watched, seen));
    }

    /// The appliers that may fare differently since this was last called, and the Consumers whose ExternalArtifacts
    /// have changed.
    pub fn take_affected(&mut self) -> BTreeSet<Id> {
        let mut affected = self.fleet.settle();
        affected.append(&mut self.touched);
        affected
    }

    fn observe(&mut self, watched: Watched, seen: Seen) {
        if matches!(seen, Seen::Listed(_) | Seen::Unavailable(_)) {
            self.unlisted.remove(&watched);
        }
        match watched {
            Watched::Fleet(collection) => self.observe_fleet(collection, seen),
            Watched::Shard(kind) => self.observe_shard(kind, seen),
        }
    }

    fn observe_fleet(&mut self, collection: Collection, seen: Seen) {
        match seen {
            Seen::Applied(object) => {
                let subject = collection.member(key_of(&object));
                if let Err(error) = self.fleet.observe(collection, key_of(&object), &object) {
                    tracing::warn!(object = subject.reference(), error, "cannot read it; is this Flux supported?");
                    self.fleet.remove(&subject);
                }
                if let Subject::Source(id) = &subject
                    && let Some(consumer) = self.fleet.source(id).and_then(|source| source.consumer())
                {
                    self.touched.insert(Id::new(Kind::Consumer, id.key.sibling(consumer)));
                }
            }
            Seen::Deleted(key) => self.fleet.remove(&collection.member(key)),
            Seen::Listed(keys) => self.fleet.finish_listing(collection, Ok(&keys)),
            // A cluster need not have each of Flux's controllers.
            Seen::Unavailable(Error::NotFound { .. }) => self.fleet.finish_listing(collection, Ok(&BTreeSet::new())),
            Seen::Unavailable(error) => {
                tracing::error!(%error, "cannot follow Flux's objects; install Sheaf's RBAC from deploy/");
                self.fleet.finish_listing(collection, Err(error.to_string()));
            }
        }
    }

    fn observe_shard(&mut self, kind: Kind, seen: Seen) {
        let gone: Vec<Id> = match seen {
            Seen::Applied(object) => {
                let id = Id::new(kind, key_of(&object));
                return self.touched.extend(self.shard.insert(id.clone()).then_some(id));
            }
            Seen::Deleted(key) => vec![Id::new(kind, key)],
            Seen::Listed(keys) => {
                self.shard.iter().filter(|id| id.kind == kind && !keys.contains(&id.key)).cloned().collect()
            }
            Seen::Unavailable(_) => self.shard.iter().filter(|id| id.kind == kind).cloned().collect(),
        };
        for id in gone {
            self.shard.remove(&id);
            self.touched.insert(id);
        }
    }
}
