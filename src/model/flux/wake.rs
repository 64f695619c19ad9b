//! When a Kustomization or a HelmRelease should be poked.

use serde_json::{Value, json};

use super::{Applier, Fleet, Lack};
use crate::support::hash::Digest;

/// Why Sheaf asks Flux for a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// What it lacked has arrived.
    Arrived(Lack),
    /// It lags its source, whose news Flux has dropped over a cycle.
    Cycle,
    /// A Consumer has a new input for it.
    Attempt,
    /// A Consumer tries again.
    Retry,
}

impl Lack {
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
            Self::Arrived(lack) => lack.word(),
            Self::Cycle => "cycle",
            Self::Attempt => "attempt",
            Self::Retry => "retry",
        }
    }

    /// The value for `requestedAt`. It is the same for one occurrence of a cause, whichever process sees it.
    pub fn token(self, occurrence: &Value) -> String {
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
    let (cause, details) = match applier.lack {
        Some(lack) if fleet.blocker(applier, lack).is_none() => {
            let details = match lack {
                Lack::Dependency => {
                    let edges = applier.dependencies().filter_map(|(id, entry)| Some((fleet.applier(&id)?, entry)));
                    edges.map(|(dependency, entry)| arrival(dependency, entry.has_ready_expr)).collect()
                }
                Lack::Source => json!([source?.uid, source?.generation, artifact.digest]),
                Lack::Values => json!((fleet.values_identities(applier)?, fleet.values_hash(applier))),
            };
            (Cause::Arrived(lack), details)
        }
        // It would only find that it must wait on.
        Some(Lack::Dependency | Lack::Source) => return None,
        _ if fleet.may_have_missed_revision(applier) && !applier.has_attempted(&artifact.revision) => {
            (Cause::Cycle, json!([applier.report.last_applied_revision, artifact.last_update_time]))
        }
        _ => return None,
    };
    let poke = Poke {
        cause,
        token: cause.token(&json!([applier.uid, applier.generation, artifact.revision, details])),
        resets: false,
        may_be_needless: matches!(cause, Cause::Arrived(Lack::Source) | Cause::Cycle),
    };
    (!poke.has_reached(applier)).then_some(poke)
}

/// Tells one time that a dependency has become Ready from another. A poke can meet a routine run, so the end of that
/// counts. Under an expression it does not: that may stay false, and would draw a poke for each run.
fn arrival(dependency: &Applier, has_ready_expr: bool) -> Value {
    let report = &dependency.report;
    match has_ready_expr {
        true => json!([
            dependency.uid,
            dependency.generation,
            report.last_applied_revision,
            report.release().map(|it| it.version)
        ]),
        false => json!(dependency.ready_since.to_string()),
    }
}
