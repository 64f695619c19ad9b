//! The Flux objects that a checkout gives each of its clusters, worked out without kustomize or a network.
//!
//! `disk` makes a `Tree`, and all else is a function of that. `clusters` finds where Flux starts, `render` follows each
//! Kustomization from there through `makers` and `sources` to its files, and `kustomize` builds those. What cannot be
//! followed becomes a `Gap` or an object's `doubt`, so that nobody concludes from an absence.

mod clusters;
pub mod disk;
mod gap;
mod kustomize;
mod makers;
mod object;
mod patch;
mod render;
mod sources;
#[cfg(test)]
mod tests;
mod tree;
mod variables;

pub use clusters::{Certainty, Checkout, Deployed, read};
pub use gap::{Gap, is_unresolved};
pub use makers::Maker;
pub use object::Object;
pub use tree::{KUSTOMIZATION_FILES, Tree, is_within};
