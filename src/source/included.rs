//! Takes an include's files from a snapshot, and reuses them for as long as the source gives the same.

use std::sync::Arc;

use super::Snapshot;
use crate::{
    content::compose::{self, FluxRules, Listing, Placed, Placer, Probes},
    model::{Include, LikeFlux, LikeFluxKind, limits::Limits},
    support::cancel::Cancel,
};

/// An include's files, with what they were taken from.
pub struct IncludedFiles {
    include: Include,
    source: Snapshot,
    rules: Option<Arc<FluxRules>>,
    probes: Probes,
    pub placed: Placed,
}

impl IncludedFiles {
    /// For a holder that wants only the LFS pointers, and should not keep the rest in memory.
    pub fn without_files(mut self: Arc<Self>) -> Arc<Self> {
        if let Some(taken) = Arc::get_mut(&mut self) {
            taken.placed.files = Listing::default();
        }
        self
    }

    /// The paths that decided which files `include` took, if these are its files.
    pub fn paths_read(&self, include: &Include) -> Option<impl Iterator<Item = &str>> {
        (self.include == *include).then(|| self.probes.paths())
    }

    /// Whether `include` would take the same from `source`. The cost does not grow with the files.
    ///
    /// The store of blobs must be the very same, since the listing reads from it.
    fn holds_for(&self, include: &Include, source: &Snapshot, rules: Option<&Arc<FluxRules>>) -> bool {
        self.include == *include
            && self.rules.as_ref() == rules
            && match (&self.source, source) {
                (old, new) if old.is_same(new) => true,
                (Snapshot::Tree(old, _), Snapshot::Tree(new, root)) => {
                    Arc::ptr_eq(old, new) && self.probes.hold_for(&**new, *root)
                }
                _ => false,
            }
    }
}

/// Takes an include's files from `source`, unless `earlier` already holds them. Blocks.
pub fn take(
    include: &Include,
    source: &Snapshot,
    rules: Option<&Arc<FluxRules>>,
    earlier: Option<&Arc<IncludedFiles>>,
    limits: &Limits,
    explain: bool,
    cancel: &Cancel,
) -> Result<Arc<IncludedFiles>, compose::Error> {
    if let Some(earlier) = earlier.filter(|earlier| earlier.holds_for(include, source, rules)) {
        return Ok(earlier.clone());
    }
    let placer = Placer::new(include, limits, explain)?.until(cancel).like_flux(rules.map(|rules| &**rules));
    let (placed, probes) = match source {
        Snapshot::Tree(tree, root) => placer.place_tree(tree, *root)?,
        Snapshot::Listing(files) => (placer.place_listing(files)?, Probes::default()),
    };
    Ok(Arc::new(IncludedFiles {
        include: include.clone(),
        source: source.clone(),
        rules: rules.cloned(),
        probes,
        placed,
    }))
}

/// The rules of a Bundle's `likeFlux`, with the sources that they were read from.
pub struct GatheredRules {
    from: Vec<(Include, Snapshot)>,
    pub rules: Arc<FluxRules>,
}

/// Reads the rules from the includes' sources, unless `earlier` already holds them. Blocks.
///
/// An error comes with the name of its include.
pub fn gather(
    like: &LikeFlux,
    from: Vec<(Include, Snapshot)>,
    earlier: Option<&Arc<GatheredRules>>,
    limits: &Limits,
    cancel: &Cancel,
) -> Result<Arc<GatheredRules>, (String, compose::Error)> {
    let holds = |earlier: &&Arc<GatheredRules>| {
        earlier.rules.like == *like
            && earlier.from.len() == from.len()
            && earlier.from.iter().zip(&from).all(|(old, new)| old.0 == new.0 && old.1.is_same(&new.1))
    };
    if let Some(earlier) = earlier.filter(holds) {
        return Ok(earlier.clone());
    }
    let mut sourceignores = Vec::new();
    for (include, source) in from.iter().filter(|_| like.kind == LikeFluxKind::GitRepository) {
        let found =
            Placer::new(include, limits, false).map(|placer| placer.until(cancel)).and_then(|placer| match source {
                Snapshot::Tree(tree, root) => placer.sourceignores_in_tree(tree, *root),
                Snapshot::Listing(files) => placer.sourceignores_in_listing(files),
            });
        sourceignores.extend(found.map_err(|error| (include.name.clone(), error))?);
    }
    Ok(Arc::new(GatheredRules { from, rules: Arc::new(FluxRules { like: like.clone(), sourceignores }) }))
}
