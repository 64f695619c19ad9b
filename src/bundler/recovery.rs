//! Gets back what a build has found lost or damaged.

use std::collections::BTreeSet;

use super::plan::BuildOutcome;
use crate::{
    model::{Bundle, Key, Reason, catalog::Catalog, graph},
    source::{Problem, Severity, Source},
};

/// A build that a damaged mirror has failed is only delayed, while that mirror is fetched afresh.
pub fn heal_sources(sources: &mut impl Source, catalog: &Catalog, key: &Key, outcome: &mut BuildOutcome) {
    let may_be_damage =
        |problem: &&mut Problem| problem.reason == Reason::STORAGE_FAILED && problem.severity == Severity::Build;
    let Some(problem) = outcome.problem.as_mut().filter(may_be_damage) else { return };
    let under = graph::reachable([key.clone()], |key| catalog.included_by(key));
    if under.iter().filter(|key| sources.heal(key)).count() > 0 {
        *problem = Problem { is_behind: true, ..Problem::pending("a mirror is damaged, and is being fetched afresh") };
    }
}

/// The suspended Bundles that poll after all, to build a lost file again.
#[derive(Default)]
pub struct Restorations(BTreeSet<Key>);

impl Restorations {
    pub fn polls(&self, bundle: &Bundle) -> bool {
        !bundle.spec.suspend || self.0.contains(&bundle.metadata.key())
    }

    /// Returns whether [`Self::polls`] has changed for it.
    pub fn update(&mut self, bundle: &Bundle, outcome: &BuildOutcome) -> bool {
        let key = bundle.metadata.key();
        if bundle.spec.suspend && outcome.is_lost && outcome.is_pending() {
            self.0.insert(key)
        } else {
            self.0.remove(&key)
        }
    }

    pub fn forget(&mut self, key: &Key) {
        self.0.remove(key);
    }
}
