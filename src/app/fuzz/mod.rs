//! One function for each target in `fuzz/`. Each gives any bytes to a group of parsers, and panics
//! if something that must hold does not.

mod archive;
mod manifests;
#[cfg(test)]
mod tests;
mod text;

pub use crate::{
    content::compose::fuzz::tree,
    source::git::fuzz::{git, pack},
};
pub use archive::archive;
pub use manifests::yaml;
pub use text::text;
