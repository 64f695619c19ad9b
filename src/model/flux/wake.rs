//! When a Kustomization or a HelmRelease should be poked.

use serde_json::json;

use super::{Applier, Delay, Fleet};
use crate::support::hash::Digest;

/// Why Sheaf asks Flux for a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// What it lacked has arrived.
    Arrived(Delay),
    /// It lags its source, whose news Flux has dropped over a cycle.
    Cycle,
    /// A Consumer has a new input for it.
    Attempt,
    /// A Consumer tries again.
    Retry,
}

impl Delay {
    pub fn word(self) -> &'static str {
        match self {
            Self::Dependency => "dependency",
            Self::Source => "source",
            Self::Values => "values",
        }
    }
}

impl Cause {
    /// As metrics and tokens spell it.
    pub fn word(self) -> &'static str {
        match self {
            Self::Arrived(delay) => delay.word(),
            Self::Cycle => "cycle",
            Self::Attempt => "attempt",
            Self::Retry => "retry",
        }
    }

    /// The value for `requestedAt`. It is the same for one occurrence of a cause, whichever process sees it.
    pub fn token(self, occurrence: &serde_json::Value) -> String {
        format!("sheaf-{}-{}", self.word(), Digest::of(occurrence.to_string()).short())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Poke {
    pub cause: Cause,
    pub token: String,
    /// Also give a HelmRelease its retries back.
    pub resets: bool,
    /// Flux may be about to run it anyway, and a poke would then make it run twice.
    pub may_be_needless: bool,
}

impl Poke {
    /// Whether the object shows that it has had this poke.
    pub fn has_reached(&self, applier: &Applier) -> bool {
        [&applier.requested_at, &applier.report.last_handled_reconcile_at].contains(&&Some(self.token.clone()))
    }
}

/// The poke that would end a needless wait, unless the object has had it.
///
/// A token stands only for things that a run of the object itself does not change, so a poke cannot cause another.
pub fn wake_up(fleet: &Fleet, applier: &Applier) -> Option<Poke> {
    if !applier.may_be_poked() || applier.is_wake_disabled || fleet.cycle_of(&applier.id).is_some() {
        return None;
    }
    let source = fleet.source_of(applier);
    let artifact = source.and_then(|source| source.artifact.as_ref())?;
    let (cause, details) = match applier.delay {
        Some(delay) if fleet.blocker(applier, delay).is_none() => {
            let details = match delay {
                Delay::Dependency => {
                    let dependencies = applier.dependencies().filter_map(|(id, _)| fleet.applier(&id));
                    json!(dependencies.map(|it| it.ready_since.to_string()).collect::<Vec<_>>())
                }
                Delay::Source => json!([source?.uid, source?.generation, artifact.digest]),
                Delay::Values => json!(fleet.values_identities(applier)),
            };
            (Cause::Arrived(delay), details)
        }
        // It would only find that it must wait on.
        Some(Delay::Dependency | Delay::Source) => return None,
        _ if fleet.shares_source_with_cycle(applier) && !applier.has_attempted(&artifact.revision) => {
            (Cause::Cycle, json!([applier.report.last_applied_revision, artifact.last_update_time]))
        }
        _ => return None,
    };
    let poke = Poke {
        cause,
        token: cause.token(&json!([applier.uid, applier.generation, artifact.revision, details])),
        resets: false,
        may_be_needless: matches!(cause, Cause::Arrived(Delay::Source) | Cause::Cycle),
    };
    (!poke.has_reached(applier)).then_some(poke)
}
