//! Takes an include's files from a snapshot, and reuses them for as long as the source gives the same.

use std::{path::Path, sync::Arc};

use super::Snapshot;
use crate::{
    content::compose::{self, FluxRules, Placed, Placer, Probes},
    model::{Include, LikeFlux, LikeFluxKind, limits::Limits},
    support::{cancel::Cancel, hash::Digest},
};

/// An include's files, with what they were taken from.
pub struct IncludedFiles {
    include: Include,
    source: Snapshot,
    rules: Option<Arc<FluxRules>>,
    pub(super) probes: Probes,
    /// The checksum of the archives that `placed` came out of.
    archives: Option<Digest>,
    pub placed: Placed,
}

impl IncludedFiles {
    /// The paths that decided which files `include` took, if these are its files.
    pub fn paths_read(&self, include: &Include) -> Option<impl Iterator<Item = &str>> {
        (self.include == *include).then(|| self.probes.paths())
    }

    /// Whether its include would take the same from `source`. The cost does not grow with the files.
    ///
    /// The store of blobs must be the very same, since the listing reads from it.
    fn holds_for(&self, source: &Snapshot) -> bool {
        match (&self.source, source) {
            (old, new) if old.is_same(new) => true,
            (Snapshot::Tree(old, _), Snapshot::Tree(new, root)) => {
                Arc::ptr_eq(old, new) && self.probes.hold_for(&**new, *root)
            }
            _ => false,
        }
    }
}

/// How files are taken.
pub struct Taker<'a> {
    pub limits: &'a Limits,
    /// Record why each file was dropped.
    pub explain: bool,
    pub cancel: &'a Cancel,
    /// Where archives are unpacked. Without it, an include with `unpack` gives the archives themselves.
    pub scratch: Option<&'a Path>,
}

impl Taker<'_> {
    /// Takes an include's files from `source`, unless `earlier` already holds them. Blocks.
    pub fn take(
        &self,
        include: &Include,
        source: &Snapshot,
        rules: Option<&Arc<FluxRules>>,
        earlier: Option<&Arc<IncludedFiles>>,
    ) -> Result<Arc<IncludedFiles>, compose::Error> {
        let earlier = earlier.filter(|earlier| earlier.include == *include && earlier.rules.as_ref() == rules);
        if let Some(earlier) = earlier.filter(|earlier| earlier.holds_for(source)) {
            return Ok(earlier.clone());
        }
        let in_place = include.unpack.then(|| Include { to_path: String::new(), ..include.clone() });
        let placer = self.placer(in_place.as_ref().unwrap_or(include), rules)?;
        let (mut placed, probes) = match source {
            Snapshot::Tree(tree, root) => placer.place_tree(tree, *root)?,
            Snapshot::Listing(files) => (placer.place_listing(files)?, Probes::default()),
        };
        let archives = include.unpack.then_some(placed.checksum);
        if let Some(scratch) = self.scratch.filter(|_| include.unpack) {
            placed = match earlier.filter(|earlier| earlier.archives == archives) {
                Some(earlier) => earlier.placed.clone(),
                None => self.unpack(include, placed, rules, scratch)?,
            };
        }
        let (include, source, rules) = (include.clone(), source.clone(), rules.cloned());
        Ok(Arc::new(IncludedFiles { include, source, rules, probes, archives, placed }))
    }

    fn placer<'a>(
        &'a self,
        include: &'a Include,
        rules: Option<&Arc<FluxRules>>,
    ) -> Result<Placer<'a>, compose::Error> {
        Ok(Placer::new(include, self.limits, self.explain)?.until(self.cancel).like_flux(rules.map(|rules| &**rules)))
    }

    fn unpack(
        &self,
        include: &Include,
        archives: Placed,
        rules: Option<&Arc<FluxRules>>,
        scratch: &Path,
    ) -> Result<Placed, compose::Error> {
        let contents = compose::extract(&archives, include.on_conflict, scratch, self.limits, self.cancel)?;
        let of_contents = Include {
            to_path: include.to_path.clone(),
            kustomize: include.kustomize.clone(),
            optional: include.optional,
            ..Include::named(&include.name)
        };
        let mut placed = self.placer(&of_contents, rules)?.place_listing(&contents)?;
        placed.dropped.extend(archives.dropped);
        Ok(placed)
    }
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
