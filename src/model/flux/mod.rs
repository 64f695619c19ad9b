//! What Sheaf knows of Flux's objects, and what it concludes from that.
//!
//! An applier is a Kustomization or a HelmRelease. The fleet holds the appliers and what they read, as last seen.
//! Waking looks at the fleet itself. The gate and the graph look at summaries of it, which are stored.

mod applier;
mod fleet;
mod object;
mod report;
mod source;
mod summary;
mod target;
#[cfg(test)]
mod tests;
mod wake;

pub(crate) use applier::{Applier, RESET_AT, SHARE_WITH};
pub(crate) use fleet::{Collection, Fleet, Subject};
pub(crate) use object::ArtifactOwner;
pub use object::{
    FluxChild, FluxDependency, FluxObject, FluxSourceRef, FluxSpec, FluxState, FluxStatus, HelmRelease, Kustomization,
};
pub(crate) use report::{Lack, may_lack_values};
pub(crate) use source::{FluxId, SourceFacts};
pub use source::{FluxKind, FluxRef};
pub(crate) use summary::summarize;
pub(crate) use target::{FluxAccess, FluxAttempt, FluxProgress, Offer, OwnRetries, validate};
pub use target::{FluxTarget, FluxTargetKind};
pub(crate) use wake::{Cause, Poke, wake_up};
