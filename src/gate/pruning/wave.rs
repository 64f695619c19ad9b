//! Which Consumers one commit can reach together, and whether it has reached their Bundles.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    catalog::Catalog,
    graph,
    model::{Bundle, ConditionType, Consumer, Key, Timestamp, footprint::Outlook, git_url::GitUrl},
};

/// Asks the bundler which Bundles may not have seen a commit yet. One repository can have several mirrors,
/// by its spellings and its credentials, and each is polled in its own time.
#[derive(Clone, Serialize, Deserialize)]
pub struct Wave {
    /// The repositories and Flux sources that the Consumer reads, or read when it applied what it now prunes.
    pub sources: BTreeSet<String>,
    /// Its Bundle and those under that, as namespace and name.
    pub bundles: BTreeSet<(String, String)>,
    /// The commit was pushed before this.
    pub since: Timestamp,
    /// Its own mirrors have that commit. They may not if it prunes because it is being deleted.
    pub has_fetched: bool,
}

/// The answer. `None` if no bundler gave one.
pub type Lagging = Option<BTreeMap<Key, Outlook>>;

pub(super) fn bundle_of(consumer: &Consumer) -> Key {
    consumer.spec.bundle_ref.resolve(&consumer.metadata)
}

fn under<'a>(catalog: &'a Catalog, bundle: &Key) -> impl Iterator<Item = &'a Bundle> + use<'a> {
    let keys = graph::reachable([bundle.clone()], |key| catalog.included_by(key));
    keys.into_iter().filter_map(|key| catalog.bundle(&key).map(|bundle| &**bundle))
}

/// The repositories and Flux sources under a Consumer's Bundle.
pub fn sources(catalog: &Catalog, consumer: &Consumer) -> BTreeSet<String> {
    let leaves = under(catalog, &bundle_of(consumer)).flat_map(|bundle| {
        bundle.spec.includes.iter().filter(|include| include.bundle.is_none()).map(|include| {
            let repository = include.git.as_ref().and_then(|git| GitUrl::parse(&git.url).ok()?.repository());
            repository.unwrap_or_else(|| include.source(&bundle.metadata))
        })
    });
    leaves.collect()
}

impl Wave {
    pub fn of(catalog: &Catalog, consumer: &Consumer) -> Self {
        let runtime = catalog.runtimes.get(&consumer.metadata.key());
        let mut sources = sources(catalog, consumer);
        sources.extend(runtime.into_iter().flat_map(|runtime| runtime.sources.clone()));
        let named = |bundle: &Bundle| (bundle.metadata.namespace.clone(), bundle.metadata.name.clone());
        Self {
            sources,
            bundles: under(catalog, &bundle_of(consumer)).map(named).collect(),
            since: consumer.metadata.deletion_timestamp.or(consumer.status.stamped_at).unwrap_or_default(),
            has_fetched: !consumer.is_deleting(),
        }
    }

    pub(super) fn reaches(&self, catalog: &Catalog, consumer: &Consumer) -> bool {
        !sources(catalog, consumer).is_disjoint(&self.sources)
    }

    /// Why the Consumer's Bundle may not serve the wave's commit.
    pub(super) fn delay(
        &self,
        catalog: &Catalog,
        consumer: &Consumer,
        lagging: &Lagging,
    ) -> Option<(Outlook, &'static str)> {
        let delay = |bundle: &Bundle| {
            let (key, status) = (bundle.metadata.key(), &bundle.status);
            let is_own = self.bundles.contains(&(key.namespace.clone(), key.name.clone()));
            let is_new = status.observed_generation != bundle.metadata.generation;
            let is_unbuilt = status.artifact.is_none() || status.conditions.is_true(&ConditionType::ARTIFACT_OUTDATED);
            let is_building = is_new || (is_unbuilt && status.conditions.is_true(&ConditionType::RECONCILING));
            let has_unserved = catalog.history(&key).first().is_some_and(|newest| newest.log.is_empty());
            match lagging.as_ref().map_or(Some(&Outlook::Soon), |lagging| lagging.get(&key)) {
                _ if is_own && self.has_fetched => None,
                _ if is_building => Some((Outlook::Soon, "its Bundle is not built")),
                Some(outlook) => Some((*outlook, "its Bundle has not fetched the commit")),
                None if is_own => None,
                None if is_unbuilt => Some((Outlook::Later, "its Bundle is not built")),
                None if bundle.spec.suspend => Some((Outlook::Later, "its Bundle is suspended")),
                None if !bundle.spec.pin.is_empty() && has_unserved => Some((Outlook::Later, "its Bundle is pinned")),
                None => None,
            }
        };
        under(catalog, &bundle_of(consumer)).filter_map(delay).max()
    }
}
