//! Turns any include into a listing, and remembers it for as long as its source gives the same.

mod directory;
pub mod git;

use std::sync::Arc;

use crate::{
    content::compose::{self, FluxRules, Listing, ObjectId, Placed, Placer, Probes, Tree},
    model::{Include, LikeFlux, LikeFluxKind, limits::Limits},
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
    rules: Option<Arc<FluxRules>>,
    probes: Probes,
    pub placed: Placed,
}

impl Taken {
    /// For a holder that wants only the LFS pointers, and should not keep the rest in memory.
    pub fn without_files(mut self: Arc<Self>) -> Arc<Self> {
        if let Some(taken) = Arc::get_mut(&mut self) {
            taken.placed.files = Listing::default();
        }
        self
    }

    /// Whether `include` would take the same from `source`. The cost does not grow with the files.
    ///
    /// The store of blobs must be the very same, since the listing reads from it.
    fn holds_for(&self, include: &Include, source: &Source, rules: Option<&Arc<FluxRules>>) -> bool {
        self.include == *include
            && self.rules.as_ref() == rules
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
    rules: Option<&Arc<FluxRules>>,
    earlier: Option<&Arc<Taken>>,
    limits: &Limits,
    explain: bool,
) -> Result<Arc<Taken>, compose::Error> {
    if let Some(earlier) = earlier.filter(|earlier| earlier.holds_for(include, source, rules)) {
        return Ok(earlier.clone());
    }
    let placer = Placer::new(include, limits, explain)?.like_flux(rules.map(|rules| &**rules));
    let (placed, probes) = match source {
        Source::Tree(tree, root) => placer.place_tree(tree, *root)?,
        Source::Listing(files) => (placer.place_listing(files)?, Probes::default()),
    };
    Ok(Arc::new(Taken { include: include.clone(), source: source.clone(), rules: rules.cloned(), probes, placed }))
}

/// The rules of a Bundle's `likeFlux`, with the sources that they were read from.
pub struct Gathered {
    from: Vec<(Include, Source)>,
    pub rules: Arc<FluxRules>,
}

/// Reads the rules from the includes' sources, unless `earlier` already holds them. Blocks.
///
/// An error comes with the name of its include.
pub fn gather(
    like: &LikeFlux,
    from: Vec<(Include, Source)>,
    earlier: Option<&Arc<Gathered>>,
    limits: &Limits,
) -> Result<Arc<Gathered>, (String, compose::Error)> {
    let holds = |earlier: &&Arc<Gathered>| {
        earlier.rules.like == *like
            && earlier.from.len() == from.len()
            && earlier.from.iter().zip(&from).all(|(old, new)| old.0 == new.0 && old.1.is_same(&new.1))
    };
    if let Some(earlier) = earlier.filter(holds) {
        return Ok(earlier.clone());
    }
    let mut sourceignores = Vec::new();
    for (include, source) in from.iter().filter(|_| like.kind == LikeFluxKind::GitRepository) {
        let found = Placer::new(include, limits, false).and_then(|placer| match source {
            Source::Tree(tree, root) => placer.sourceignores_in_tree(tree, *root),
            Source::Listing(files) => placer.sourceignores_in_listing(files),
        });
        sourceignores.extend(found.map_err(|error| (include.name.clone(), error))?);
    }
    Ok(Arc::new(Gathered { from, rules: Arc::new(FluxRules { like: like.clone(), sourceignores }) }))
}
