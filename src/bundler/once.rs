//! One build without a server, by the same steps as a wave.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use super::{
    Externals,
    binding::Mode,
    build::{Builder, Outcome},
    remotes::Remotes,
    status::next_status,
    wave::Wave,
};
use crate::{
    model::{self, Bundle, Key, catalog::Catalog, graph, limits::Limits},
    source::{Taken, git::Git},
    store::Artifacts,
    support::clock,
};

pub struct BuiltOnce {
    /// With its status. The artifact's `path` is relative to `artifacts` in the work directory.
    pub bundle: Bundle,
    /// What each include took, if the build succeeded.
    pub taken: Vec<Arc<Taken>>,
    pub files: Option<crate::content::compose::Listing>,
}

/// Fetches and builds `key` and the Bundles that it includes, in `work_dir`.
pub async fn build_once(
    catalog: &Catalog,
    key: &Key,
    externals: &Externals,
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

    let outcome = build_all(trimmed, externals, work_dir, limits, explain).await.remove(key)?;
    let mut bundle = Bundle::clone(catalog.bundle(key)?);
    let mut unheld = bundle.clone();
    (unheld.spec.suspend, unheld.spec.pin) = (false, String::new());
    bundle.status = next_status(&unheld, &outcome, "", clock::now());
    Some(BuiltOnce { bundle, taken: outcome.taken, files: outcome.files })
}

/// Fetches and builds every Bundle in `catalog`.
pub(super) async fn build_all(
    catalog: Catalog,
    externals: &Externals,
    work_dir: &Path,
    limits: Limits,
    explain: bool,
) -> BTreeMap<Key, Outcome> {
    let needed: Vec<Key> = catalog.bundles().map(|bundle| bundle.metadata.key()).collect();
    let mut remotes = Remotes::new(Git::new(work_dir.join("mirrors"), limits, Default::default()), Mode::Caller);
    for key in &needed {
        remotes.bind(key, &catalog, true);
    }
    let tickets: Vec<_> = needed.iter().flat_map(|key| remotes.poll_now(key)).collect();
    while !tickets.iter().all(|ticket| remotes.has_served(ticket)) {
        remotes.next_polled().await;
    }
    let wave = Wave::new(catalog, needed, &remotes, externals);
    let builder = Builder::new(work_dir, Artifacts::new(work_dir, None), limits, explain);
    wave.run(builder, None).await.outcomes
}
