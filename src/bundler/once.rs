//! Builds without a server, by the same steps as a wave.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    as_user,
    execute::{Builder, Builds},
    follow,
    plan::{BuildOutcome, MemberState, Schedule, Trigger, next_update},
    preview::Content,
    secrets_in,
    sets::{
        self,
        discover::{Place, directories_in},
    },
};
use crate::{
    content::compose::Listing,
    model::{
        self, Bundle, BundleSet, FluxId, Key, LocalId,
        catalog::Catalog,
        graph,
        limits::Limits,
        set::{self, Rendered},
    },
    source::{
        IncludedFiles, LocalFiles, Snapshot, Source, Sources,
        flux::{FluxArtifacts, Offer},
        git::{Git, Mode, Remotes},
    },
    store::Artifacts,
    support::{cancel::Cancel, clock, work},
};

/// What a command knows of the sources that it cannot reach by itself.
#[derive(Default)]
pub struct Given {
    pub local: LocalFiles,
    pub flux: BTreeMap<FluxId, Offer>,
}

pub struct BuiltOnce {
    /// With its status. The artifact's `path` is relative to `artifacts` in the work directory.
    pub bundle: Bundle,
    /// What each include took, if the build succeeded.
    pub included: Vec<Arc<IncludedFiles>>,
    pub files: Option<Listing>,
}

/// Fetches and builds `key` and the Bundles that it includes, in `work_dir`.
pub async fn build_once(
    catalog: &Catalog,
    key: &Key,
    given: &Given,
    work_dir: &Path,
    limits: Limits,
    explain: bool,
) -> Option<BuiltOnce> {
    Workshop::new(given, work_dir, limits, explain).build(catalog, std::slice::from_ref(key)).await.remove(key)
}

/// The mirrors and caches of one command, so that its discoveries and builds fetch each commit once.
pub struct Workshop {
    sources: Sources,
    offers: BTreeMap<FluxId, Offer>,
    builder: Arc<Builder>,
}

impl Workshop {
    pub fn new(given: &Given, work_dir: &Path, limits: Limits, explain: bool) -> Self {
        let sources = Sources {
            git: Remotes::new(Git::new(work_dir.join("mirrors"), limits, Default::default()), Mode::Caller),
            flux: FluxArtifacts::new(false, work_dir.join("scratch"), limits),
            local: given.local.clone(),
        };
        let builder = Builder::new(work_dir, Artifacts::new(work_dir, None), limits, explain);
        Self { sources, offers: given.flux.clone(), builder }
    }

    pub(super) fn add_local(&mut self, files: Listing) -> LocalId {
        self.sources.local.add(Snapshot::Listing(files))
    }

    /// Builds `keys` and the Bundles that they include, and returns the former.
    pub async fn build(&mut self, catalog: &Catalog, keys: &[Key]) -> BTreeMap<Key, BuiltOnce> {
        // Without a history there is nothing to hold on to.
        let unheld = |bundle: &Bundle| {
            let mut bundle = bundle.clone();
            (bundle.spec.suspend, bundle.spec.pin) = (false, String::new());
            bundle
        };
        let needed = graph::reachable(keys.iter().cloned(), |key| catalog.included_by(key));
        let mut trimmed = catalog.clone();
        for bundle in catalog.bundles() {
            if needed.contains(&bundle.metadata.key()) {
                trimmed.put(unheld(bundle));
            } else {
                trimmed.remove(&model::Id::new(model::Kind::Bundle, bundle.metadata.key()));
            }
        }
        let mut outcomes = self.build_all(trimmed).await;
        let built = keys.iter().filter_map(|key| {
            let (outcome, mut bundle) = (outcomes.remove(key)?, Bundle::clone(catalog.bundle(key)?));
            bundle.status = next_update(&unheld(&bundle), &[], &outcome, false, "", clock::now()).status;
            Some((key.clone(), BuiltOnce { bundle, included: outcome.included, files: outcome.files }))
        });
        built.collect()
    }

    /// What each directory of a set's source calls for. `bundle` is the content of the Bundle that it looks in, if any.
    pub async fn discover(
        &mut self,
        catalog: &Catalog,
        set: &Arc<BundleSet>,
        bundle: Option<Content>,
    ) -> Result<Vec<Rendered>, String> {
        let (files, empty) = match bundle {
            Some(content) => (Snapshot::Listing(content.files), content.empty_directories),
            None => {
                self.offer(set.flux_source());
                let interval = Some(set.spec.interval.get());
                sets::as_user(set, |user| self.sources.follow(user, interval, &secrets_in(catalog)));
                self.fetch(&[BundleSet::user_key(&set.metadata.key())]).await;
                match Place::of(set, catalog, &self.sources).map_err(|problem| problem.message)? {
                    Place::Files(files) => (files, Vec::new()),
                    Place::Served(key, _) => return Err(format!("the files of Bundle {key} are not at hand")),
                }
            }
        };
        let (set, limits, cancel) = (set.clone(), self.builder.limits, Cancel::default());
        let _cancel_if_dropped = cancel.set_on_drop();
        work::blocking(move || {
            let found = directories_in(&set, &files, &empty, &limits, &cancel).map_err(|problem| problem.message)?;
            set::render(&set, &found, &limits)
        })
        .await
    }

    fn offer(&mut self, ids: impl IntoIterator<Item = FluxId>) {
        for id in ids {
            self.sources.flux.offer(id.clone(), self.offers.get(&id).cloned());
        }
    }

    async fn fetch(&mut self, users: &[Key]) {
        let tickets: Vec<_> = users.iter().flat_map(|key| self.sources.refresh(key)).collect();
        while tickets.iter().any(|ticket| self.sources.is_fetching(ticket)) {
            self.sources.next_fetched().await;
        }
    }

    /// Fetches and builds every Bundle in `catalog`.
    pub(super) async fn build_all(&mut self, catalog: Catalog) -> BTreeMap<Key, BuildOutcome> {
        let keys: Vec<Key> = catalog.bundles().map(|bundle| bundle.metadata.key()).collect();
        self.offer(catalog.bundles().flat_map(|bundle| bundle.flux_sources()));
        keys.iter().for_each(|key| follow(&mut self.sources, &catalog, key, true));
        self.fetch(&keys).await;

        let (mut builds, mut schedule) = (Builds::new(self.builder.clone()), Schedule::new(Duration::MAX));
        schedule.trigger(Trigger::new(keys, MemberState::CHANGED));
        schedule.start_waves(&catalog, |bundle| self.sources.inputs(as_user(bundle)), Instant::now());
        loop {
            schedule.take_jobs(&self.builder.limits).into_iter().for_each(|(wave, job)| builds.start(wave, job));
            let Some((wave, key, outcome)) = builds.next().await else { break };
            schedule.finish(wave, key, outcome, Instant::now());
        }
        let built = schedule.take_publication(&catalog, |_| Vec::new()).unwrap_or_default().built;
        built.into_iter().map(|(key, built)| (key, built.outcome)).collect()
    }
}
