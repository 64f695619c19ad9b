//! Which Consumers one commit can reach together, and whether it has reached their Bundles.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::doubt::BundleDelay;
use crate::model::{
    Backlog, Bundle, BundleSet, ConditionType, Consumer, Duration, Key, Reason, Timestamp,
    catalog::Catalog,
    footprint::{Outlook, Source},
    graph,
};

/// Asks the bundler which Bundles may not have seen a commit yet. One repository can have several mirrors,
/// by its spellings and its credentials, and each is polled in its own time.
#[derive(Clone, Serialize, Deserialize)]
pub struct Wave {
    /// What the Consumer reads, or read when it applied what it now prunes.
    pub sources: BTreeSet<Source>,
    /// Its Bundle and those under that, as namespace and name.
    pub bundles: BTreeSet<(String, String)>,
    /// The commit was pushed before this.
    pub since: Timestamp,
    /// Its own mirrors have that commit. They may not if it prunes because it is being deleted.
    pub has_fetched: bool,
}

/// The Bundles and sets, by their keys as users, that may not have seen a wave's commit, each with when it will.
/// `None` if no bundler answered.
pub type Lagging = Option<BTreeMap<Key, Outlook>>;

/// A Bundle and those under it, leaving out one and what is reached only through that.
fn under<'a>(catalog: &'a Catalog, top: Option<Key>, except: Option<&Key>) -> Vec<&'a Bundle> {
    let is_kept = |key: &Key| Some(key) != except;
    let keys = graph::reachable(top.filter(is_kept), |key| catalog.included_by(key).into_iter().filter(is_kept));
    keys.iter().filter_map(|key| catalog.bundle(key).map(|bundle| &**bundle)).collect()
}

fn leaves(bundles: Vec<&Bundle>) -> BTreeSet<Source> {
    bundles
        .into_iter()
        .flat_map(|bundle| bundle.spec.includes.iter().filter_map(|it| Source::of(it, &bundle.metadata)))
        .collect()
}

/// The sources under a Consumer's Bundle.
pub fn sources(catalog: &Catalog, consumer: &Consumer) -> BTreeSet<Source> {
    leaves(under(catalog, consumer.bundle(), None))
}

pub(super) fn overlap(some: &BTreeSet<Source>, others: &BTreeSet<Source>) -> bool {
    some.iter().any(|one| others.iter().any(|other| one.may_be(other)))
}

/// The sources under the one that a set looks in.
pub(super) fn sources_of_set(catalog: &Catalog, set: &BundleSet) -> BTreeSet<Source> {
    let mut sources = leaves(under(catalog, set.source_bundle(), None));
    sources.extend(Source::of(&set.source(), &set.metadata));
    sources
}

fn fetch_failure(bundle: &Bundle) -> Option<&Reason> {
    bundle.status.conditions.get(&ConditionType::FETCH_FAILED).map(|failed| &failed.reason)
}

impl Wave {
    pub fn of(catalog: &Catalog, consumer: &Consumer) -> Self {
        let runtime = catalog.runtimes.get(&consumer.metadata.key());
        let mut sources = sources(catalog, consumer);
        sources.extend(runtime.into_iter().flat_map(|runtime| runtime.sources.clone()));
        let named = |bundle: &Bundle| (bundle.metadata.namespace.clone(), bundle.metadata.name.clone());
        // Kubernetes cuts this time to the second. A poll earlier in that second may have missed the commit.
        let end_of_second =
            |at: Timestamp| if at.subsec_nanosecond() == 0 { Duration::from_secs(1).after(at) } else { at };
        let deleted_by = consumer.metadata.deletion_timestamp.map(end_of_second);
        Self {
            sources,
            bundles: under(catalog, consumer.bundle(), None).into_iter().map(named).collect(),
            since: deleted_by.or(consumer.status.stamped_at).unwrap_or_default(),
            has_fetched: !consumer.is_deleting(),
        }
    }

    /// Whether a Bundle reads one of the wave's repositories, and lacks the means or the permission to poll it. It
    /// then has no mirror, so the bundler does not list it as lagging.
    fn is_locked_out(&self, catalog: &Catalog, bundle: &Bundle) -> bool {
        let is_refused = fetch_failure(bundle)
            .is_some_and(|reason| [Reason::AUTHENTICATION_FAILED, Reason::HOST_NOT_ALLOWED].contains(reason));
        bundle.spec.includes.iter().any(|include| {
            let Some((git, source)) = include.git_source().zip(Source::of(include, &bundle.metadata)) else {
                return false;
            };
            let lacks_secret =
                git.secrets().any(|(_, name)| catalog.secret(&bundle.metadata.key().sibling(&name.name)).is_none());
            (is_refused || lacks_secret) && self.sources.iter().any(|own| own.may_be(&source))
        })
    }

    /// Why the Bundle `top` may not serve the commit that `asker` prunes for.
    pub(super) fn delay(
        &self,
        catalog: &Catalog,
        asker: &Consumer,
        top: Option<Key>,
        lagging: &Lagging,
    ) -> Option<BundleDelay> {
        // A deletion does not wait for a repository that its own Bundle cannot reach either.
        let is_asker_failing = !self.has_fetched
            && asker.bundle().and_then(|key| catalog.bundle(&key)).is_some_and(|it| fetch_failure(it).is_some());
        let delay = |bundle: &Bundle| {
            let (key, status) = (bundle.metadata.key(), &bundle.status);
            let is_own = self.bundles.contains(&(key.namespace.clone(), key.name.clone()));
            // No commit can have come on a branch that is gone.
            let has_ref = status.conditions.ready().is_none_or(|ready| ready.reason != Reason::REF_NOT_FOUND);
            // What the asker gets only through this Bundle is held for both.
            let holds_back = || {
                let bypassing = || leaves(under(catalog, asker.bundle(), Some(&key)));
                overlap(
                    &leaves(under(catalog, Some(key.clone()), None)),
                    &if is_own { bypassing() } else { self.sources.clone() },
                )
            };
            let may_lag = !(is_own && self.has_fetched);
            match lagging.as_ref().map_or(Some(&Outlook::Soon), |lagging| lagging.get(&key)) {
                _ if bundle.spec.suspend && holds_back() => Some(BundleDelay::Suspended),
                _ if !bundle.spec.pin.is_empty() && holds_back() => Some(BundleDelay::Pinned),
                _ if may_lag && bundle.backlog() == Backlog::Building => Some(BundleDelay::Building),
                Some(outlook) if may_lag => Some(BundleDelay::Unfetched(*outlook)),
                _ if !is_own && self.is_locked_out(catalog, bundle) && !is_asker_failing => {
                    Some(BundleDelay::Unfetched(Outlook::Later))
                }
                _ if !is_own && has_ref && bundle.backlog() == Backlog::Stuck => Some(BundleDelay::BuildFails),
                _ => None,
            }
        };
        under(catalog, top, None).into_iter().filter_map(delay).max_by_key(|delay| (delay.outlook(), *delay))
    }
}
