//! The loop between the cluster and the store.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet, time::Instant};

use super::{
    Options,
    announce::Announcer,
    export::{self, Exported, InCluster},
    external_artifact::ExternalArtifact,
    ingest::{self, Changes},
    sources,
};
use crate::{
    bundler::Bundler,
    cluster::{
        client::{Cluster, Error, Route, key_of, text},
        watch::{Detail, Seen, watch},
    },
    model::{FluxKind, Id, Key, Kind, catalog::Catalog, validate},
    store::{self, Store},
    support::queue::Queue,
};

const CONCURRENT_REQUESTS: usize = 16;
const RETRY_PAUSE: Duration = Duration::from_secs(1);
const BATCH: usize = 512;

pub struct Bridge {
    pub options: Options,
    pub store: Store,
    pub bundler: Bundler,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Watched {
    Own(Kind),
    ExternalArtifacts,
}

struct Loop {
    bridge: Bridge,
    /// Each Bundle and Consumer as the cluster has it.
    in_cluster: BTreeMap<Id, InCluster>,
    /// Absent while Flux's CRD is.
    external_artifacts: Option<BTreeMap<Key, ExternalArtifact>>,
    /// What the store has yet to learn.
    changes: Changes,
    /// The ConfigMaps and Secrets to read before it does.
    stale: BTreeSet<Id>,
    /// The Bundles whose ExternalArtifacts were asked to reconcile.
    polls: BTreeSet<Key>,
    exports: Queue<Id>,
}

impl Bridge {
    /// Brings the store up to date with the cluster, and returns the loop that keeps both so.
    pub async fn start(self) -> anyhow::Result<impl Future<Output = ()> + Send + use<>> {
        let (tell, mut news) = mpsc::channel(BATCH);
        let (mut tasks, Options { cluster, events_addr, selector }) = (JoinSet::new(), self.options.clone());
        for kind in Kind::ALL {
            let detail = if matches!(kind, Kind::Bundle | Kind::Consumer) {
                Detail::Labelled(selector.clone())
            } else {
                Detail::Metadata
            };
            tasks.spawn(watch(cluster.clone(), kind.into(), detail, Watched::Own(kind), tell.clone()));
        }
        tasks.spawn(watch(
            cluster.clone(),
            FluxKind::ExternalArtifact.into(),
            Detail::Whole,
            Watched::ExternalArtifacts,
            tell,
        ));
        let (announcer, announcing) = Announcer::new(cluster.clone(), events_addr.as_deref())?;
        tasks.spawn(announcing);

        let mut state = Loop {
            bridge: self,
            in_cluster: BTreeMap::new(),
            external_artifacts: None,
            changes: Changes::new(),
            stale: BTreeSet::new(),
            polls: BTreeSet::new(),
            exports: Queue::default(),
        };
        let mut unlisted: BTreeSet<Watched> = Kind::ALL.into_iter().map(Watched::Own).collect();
        while !unlisted.is_empty()
            && let Some((watched, seen)) = news.recv().await
        {
            if matches!(seen, Seen::Listed(_)) {
                unlisted.remove(&watched);
            }
            state.observe(watched, seen);
        }
        state.ingest().await;
        let Bridge { store, bundler, .. } = &state.bridge;
        tasks.spawn(sources::follow(cluster.clone(), store.clone(), bundler.clone()));
        Ok(async move {
            tokio::select! {
                () = state.run(news, announcer) => {}
                _ = tasks.join_next() => {}
            }
        })
    }
}

impl Loop {
    async fn run(&mut self, mut news: mpsc::Receiver<(Watched, Seen)>, announcer: Announcer) {
        let mut snapshots = self.bridge.store.watch();
        let (mut known, mut batch) = (Catalog::default(), Vec::new());
        let mut exporting: JoinSet<(Id, Exported)> = JoinSet::new();
        loop {
            let catalog = snapshots.borrow_and_update().catalog.clone();
            for (id, ..) in catalog.changes_since(&known) {
                self.export_soon(id.clone());
            }
            known = catalog;
            tokio::select! {
                Ok(()) = snapshots.changed() => {}
                1.. = news.recv_many(&mut batch, BATCH) => {
                    batch.drain(..).for_each(|(watched, seen)| self.observe(watched, seen));
                    self.ingest().await;
                    for key in std::mem::take(&mut self.polls) {
                        // This fails only if the loop has ended, and the next one polls everything.
                        let _ = self.bridge.bundler.reconcile(key, false).await;
                    }
                }
                id = self.exports.next(), if exporting.len() < CONCURRENT_REQUESTS => {
                    let Some(in_cluster) = self.in_cluster.get(&id).cloned() else {
                        self.exports.done(&id);
                        continue;
                    };
                    let job = export::Job {
                        stored: self.bridge.store.snapshot().catalog.get(&id).cloned(),
                        external_artifact: self.external_artifacts.as_ref().map(|all| all.get(&id.key).cloned()),
                        id,
                        in_cluster,
                    };
                    exporting.spawn(job.run(self.bridge.options.cluster.clone(), announcer.clone()));
                }
                Some(exported) = exporting.join_next() => match exported {
                    Ok((id, exported)) => self.after_export(id, exported),
                    Err(_) => return,
                },
            }
        }
    }

    fn export_soon(&mut self, id: Id) {
        if self.in_cluster.contains_key(&id) {
            self.exports.schedule(id, Instant::now());
        }
    }

    fn observe(&mut self, watched: Watched, seen: Seen) {
        let Watched::Own(kind) = watched else { return self.observe_external_artifact(seen) };
        let catalog = self.bridge.store.snapshot().catalog.clone();
        let is_data = matches!(kind, Kind::ConfigMap | Kind::Secret);
        match seen {
            Seen::Applied(json) if is_data => {
                let id = Id::new(kind, key_of(&json));
                let version = ingest::generation_of(text(&json, "/metadata/resourceVersion"));
                if ingest::is_referenced(&catalog, &id)
                    && catalog.get(&id).is_none_or(|held| held.metadata().generation != version)
                {
                    self.stale.insert(id);
                }
            }
            Seen::Applied(json) => self.observe_own(Id::new(kind, key_of(&json)), json, &catalog),
            Seen::Deleted(key) => self.forget(Id::new(kind, key), &catalog),
            Seen::Listed(keys) => {
                let stored = catalog.list(kind, None).map(|object| object.id());
                let known: Vec<Id> =
                    stored.chain(self.in_cluster.keys().filter(|id| id.kind == kind).cloned()).collect();
                known.into_iter().filter(|id| !keys.contains(&id.key)).for_each(|id| self.forget(id, &catalog));
            }
            Seen::Unavailable(error) => {
                tracing::error!(%kind, %error, "cannot watch; install Sheaf's CRDs and RBAC from deploy/");
            }
        }
    }

    fn observe_own(&mut self, id: Id, json: Value, catalog: &Catalog) {
        let mut seen = InCluster::of(&json);
        let before = self.in_cluster.get(&id).filter(|before| before.uid == seen.uid);
        let (was_admitted, was_deleting) =
            before.map_or((false, false), |before| (before.is_admitted, before.is_deleting));
        // Nothing may be applied for a Consumer that could vanish without a clean-up; and one that
        // its agent has released must not come back.
        let is_admissible = id.kind == Kind::Bundle
            || if seen.is_deleting { !(was_admitted && was_deleting) } else { seen.has_finalizer() };
        let is_still_stored = catalog.get(&id).is_some_and(|stored| stored.metadata().uid == seen.uid);
        seen.is_admitted = was_admitted;
        if is_admissible || is_still_stored {
            match ingest::decode(id.kind, json) {
                Ok(object) => {
                    // Most news is the echo of a status that was written from here.
                    if self.changes.contains_key(&id) || !ingest::is_stored(catalog, &object) {
                        self.changes.insert(id.clone(), Some(object));
                    }
                    seen.is_admitted = true;
                }
                Err(error) => tracing::error!(object = %id, error, "cannot read it; are the CRDs from this release?"),
            }
        } else if before.is_none() {
            self.changes.insert(id.clone(), None);
        }
        self.remember(id.clone(), seen);
        self.export_soon(id);
    }

    /// The answer to a write and the watch can arrive in either order.
    fn remember(&mut self, id: Id, seen: InCluster) {
        match self.in_cluster.get_mut(&id) {
            Some(known) if known.uid == seen.uid => known.update(seen),
            _ => drop(self.in_cluster.insert(id, seen)),
        }
    }

    fn forget(&mut self, id: Id, catalog: &Catalog) {
        self.in_cluster.remove(&id);
        if catalog.get(&id).is_some() || self.changes.contains_key(&id) {
            self.changes.insert(id, None);
        }
    }

    fn observe_external_artifact(&mut self, seen: Seen) {
        let touched: Vec<Key> = match seen {
            Seen::Applied(json) => {
                let (key, seen) = (key_of(&json), ExternalArtifact::of(&json));
                let before = self.external_artifacts.as_ref().and_then(|all| all.get(&key));
                if seen.is_ours
                    && seen.requested_at.is_some()
                    && before.is_some_and(|before| before.requested_at != seen.requested_at)
                {
                    self.polls.insert(key.clone());
                }
                self.remember_external_artifact(key.clone(), seen);
                vec![key]
            }
            Seen::Deleted(key) => {
                self.external_artifacts.as_mut().and_then(|all| all.remove(&key));
                vec![key]
            }
            Seen::Listed(keys) => {
                self.external_artifacts.get_or_insert_default().retain(|key, _| keys.contains(key));
                self.in_cluster.keys().filter(|id| id.kind == Kind::Bundle).map(|id| id.key.clone()).collect()
            }
            Seen::Unavailable(error) => {
                tracing::info!(%error, "publishing no ExternalArtifacts until Flux's CRD is there");
                self.external_artifacts = None;
                Vec::new()
            }
        };
        touched.into_iter().for_each(|key| self.export_soon(Id::new(Kind::Bundle, key)));
    }

    fn remember_external_artifact(&mut self, key: Key, seen: ExternalArtifact) {
        let all = self.external_artifacts.get_or_insert_default();
        if all.get(&key).is_none_or(|known| known.uid != seen.uid || known.version <= seen.version) {
            all.insert(key, seen);
        }
    }

    fn after_export(&mut self, id: Id, exported: Exported) {
        self.exports.done(&id);
        if let Some(written) =
            exported.in_cluster.filter(|written| self.in_cluster.get(&id).is_some_and(|known| known.uid == written.uid))
        {
            self.remember(id.clone(), written);
        }
        if let Some(mut written) = exported.external_artifact {
            // Only the watch notices requests.
            written.requested_at =
                self.external_artifacts.as_ref().and_then(|all| all.get(&id.key)?.requested_at.clone());
            self.remember_external_artifact(id.key.clone(), written);
            self.export_soon(id.clone());
        }
        if let Some(error) = exported.error {
            // These mean that the cluster has moved on, which the watch is about to say.
            if !matches!(error.code, Some(404 | 409)) {
                tracing::warn!(object = %id, %error, "cannot write to the cluster; trying again");
            }
            self.exports.schedule(id, Instant::now() + RETRY_PAUSE.mul_f64(1.0 + fastrand::f64()));
        }
    }

    /// Commits the changes together with the ConfigMaps and Secrets that they newly refer to.
    async fn ingest(&mut self) {
        let catalog = self.bridge.store.snapshot().catalog.clone();
        let named = self.changes.values().flatten().flat_map(|object| object.references());
        // For one that is referred to already, the watch tells when it comes.
        let is_new = |id: &Id| catalog.get(id).is_none() && !ingest::is_referenced(&catalog, id);
        self.stale.extend(named.filter(|id| matches!(id.kind, Kind::ConfigMap | Kind::Secret) && is_new(id)));
        let reads =
            stream::iter(std::mem::take(&mut self.stale)).map(|id| read(self.bridge.options.cluster.clone(), id));
        self.changes.extend(reads.buffer_unordered(CONCURRENT_REQUESTS).collect::<Vec<_>>().await);
        while !self.changes.is_empty() {
            let changes = self.changes.clone();
            let written = self.bridge.store.write(move |catalog| {
                ingest::apply(catalog, changes);
                Ok::<_, store::Error>(())
            });
            match written.await {
                Ok(()) => self.changes.clear(),
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            }
        }
    }
}

/// Reads one ConfigMap or Secret, however long the API server is away.
async fn read(cluster: Cluster, id: Id) -> (Id, Option<crate::model::Object>) {
    while validate::name(&id.key.name).is_ok() {
        match cluster.get(&Route::from(id.kind).object(&id.key)).await {
            Ok(json) => {
                let object = json.and_then(|json| ingest::decode(id.kind, json).ok());
                return (id, object);
            }
            Err(Error { message, .. }) => tracing::warn!(object = %id, error = message, "cannot read it; trying again"),
        }
        tokio::time::sleep(RETRY_PAUSE).await;
    }
    (id, None)
}
