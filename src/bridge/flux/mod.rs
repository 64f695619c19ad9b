//! Follows Flux's Kustomizations and HelmReleases: stores their summaries, wakes them, and drives them for Consumers.
//!
//! Sheaf writes only annotations, Events and its own ExternalArtifacts.

mod drive;
mod effect;
mod mandates;
mod repeats;
mod run;
mod stored;
mod waits;
mod watches;

use std::collections::BTreeSet;

pub use run::start;

/// The namespaces of `--wake-flux`, where `*` is all.
#[derive(Clone, Default)]
pub struct WakeScope(pub BTreeSet<String>);

impl WakeScope {
    fn covers(&self, namespace: &str) -> bool {
        self.0.contains("*") || self.0.contains(namespace)
    }
}
