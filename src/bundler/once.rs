//! One build without a server, by the same steps as a wave.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    as_user,
    execute::{Builder, Builds},
    follow,
    plan::{BuildOutcome, MemberState, Schedule, Trigger, next_update},
};
use crate::{
    model::{self, Bundle, FluxId, Key, catalog::Catalog, graph, limits::Limits},
    source::{
        IncludedFiles, LocalFiles, Source, Sources,
        flux::{FluxArtifacts, Offer},
        git::{Git, Mode, Remotes},
    },
    store::Artifacts,
    support::clock,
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
    pub files: Option<crate::content::compose::Listing>,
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
    let needed = graph::reachable([key.clone()], |key| catalog.included_by(key));
    let mut trimmed = catalog.clone();
    for bundle in catalog.bundles() {
        let mut bundle = Bundle::clone(bundle);
        if needed.contains(&bundle.metadata.key()) {
            // Without a history there is nothing to hold on to.
            (bundle.spec.suspend, bundle.spec.pin) = (false, String::new());
            trimmed.put(bundle);
        } else {
            trimmed.remove(&model::Object::from(bundle).id());
        }
    }

    let outcome = build_all(trimmed, given, work_dir, limits, explain).await.remove(key)?;
    let mut bundle = Bundle::clone(catalog.bundle(key)?);
    let mut unheld = bundle.clone();
    (unheld.spec.suspend, unheld.spec.pin) = (false, String::new());
    bundle.status = next_update(&unheld, &[], &outcome, false, "", clock::now()).status;
    Some(BuiltOnce { bundle, included: outcome.included, files: outcome.files })
}

/// Fetches and builds every Bundle in `catalog`.
pub(super) async fn build_all(
    catalog: Catalog,
    given: &Given,
    work_dir: &Path,
    limits: Limits,
    explain: bool,
) -> BTreeMap<Key, BuildOutcome> {
    let keys: Vec<Key> = catalog.bundles().map(|bundle| bundle.metadata.key()).collect();
    let mut sources = Sources {
        git: Remotes::new(Git::new(work_dir.join("mirrors"), limits, Default::default()), Mode::Caller),
        flux: FluxArtifacts::new(false, work_dir.join("scratch"), limits),
        local: given.local.clone(),
    };
    for id in catalog.bundles().flat_map(|bundle| bundle.flux_sources()) {
        sources.flux.offer(id.clone(), given.flux.get(&id).cloned());
    }
    keys.iter().for_each(|key| follow(&mut sources, &catalog, key, true));
    let tickets: Vec<_> = keys.iter().flat_map(|key| sources.refresh(key)).collect();
    while tickets.iter().any(|ticket| sources.is_fetching(ticket)) {
        sources.next_fetched().await;
    }

    let mut builds = Builds::new(Builder::new(work_dir, Artifacts::new(work_dir, None), limits, explain));
    let mut schedule = Schedule::new(Duration::MAX);
    schedule.trigger(Trigger::new(keys, MemberState::CHANGED));
    schedule.start_waves(&catalog, |bundle| sources.inputs(as_user(bundle)), Instant::now());
    loop {
        schedule.take_jobs(&limits).into_iter().for_each(|(wave, job)| builds.start(wave, job));
        let Some((wave, key, outcome)) = builds.next().await else { break };
        schedule.finish(wave, key, outcome, Instant::now());
    }
    let built = schedule.take_publication(&catalog, |_| Vec::new()).unwrap_or_default().built;
    built.into_iter().map(|(key, built)| (key, built.outcome)).collect()
}
