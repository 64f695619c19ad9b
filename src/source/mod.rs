//! Turns any include into a listing, and remembers it for as long as its source gives the same.

mod directory;

use std::sync::Arc;

use crate::{
    compose::{self, Listing, ObjectId, Placed, Placer, Probes, Tree},
    limits::Limits,
    model::Include,
};

/// Where an include's files come from at this moment.
#[derive(Clone)]
pub enum Source {
    /// A repository's tree at one commit.
    Tree(Arc<dyn Tree>, ObjectId),
    /// The files of an artifact.
    Listing(Listing),
}

impl Source {
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Listing(a), Self::Listing(b)) => Arc::ptr_eq(a, b),
            (Self::Tree(a, a_root), Self::Tree(b, b_root)) => Arc::ptr_eq(a, b) && a_root == b_root,
            _ => false,
        }
    }
}

/// An include's files, with what they were taken from.
pub struct Taken {
    include: Include,
    source: Source,
    probes: Probes,
    pub placed: Placed,
}

impl Taken {
    /// Whether `include` would take the same from `source`. The cost does not grow with the files.
    ///
    /// The store of blobs must be the very same, since the listing reads from it.
    fn holds_for(&self, include: &Include, source: &Source) -> bool {
        self.include == *include
            && match (&self.source, source) {
                (old, new) if old.is_same(new) => true,
                (Source::Tree(old, _), Source::Tree(new, root)) => {
                    Arc::ptr_eq(old, new) && self.probes.hold_for(&**new, *root)
                }
                _ => false,
            }
    }
}

/// Takes an include's files from `source`, unless `earlier` already holds them. Blocks.
pub fn take(
    include: &Include,
    source: &Source,
    earlier: Option<&Arc<Taken>>,
    limits: &Limits,
    explain: bool,
) -> Result<Arc<Taken>, compose::Error> {
    if let Some(earlier) = earlier.filter(|earlier| earlier.holds_for(include, source)) {
        return Ok(earlier.clone());
    }
    let placer = Placer::new(include, limits, explain)?;
    let (placed, probes) = match source {
        Source::Tree(tree, root) => placer.place_tree(tree, *root)?,
        Source::Listing(files) => (placer.place_listing(files)?, Probes::default()),
    };
    Ok(Arc::new(Taken { include: include.clone(), source: source.clone(), probes, placed }))
}
