//! `likeFlux`: the filter that Flux runs over all that an artifact is to hold.
//!
//! One include's `.sourceignore` reaches the files of another, so all are read before any file is taken.

use std::sync::Arc;

use super::{
    Error, File, NodeKind, ObjectId, Placer, Tree,
    ignore::{Ignores, SOURCEIGNORE, Sourceignore, SourceignoreReader},
    tree::{self, Found},
    walk::{Item, Walk},
};
use crate::{
    model::{LikeFlux, path},
    support::yaml::encoding,
};

#[derive(PartialEq)]
pub struct FluxRules {
    pub like: LikeFlux,
    /// By their paths in the bundle.
    pub sourceignores: Vec<Sourceignore>,
}

impl FluxRules {
    pub(super) fn ignores(&self) -> Ignores {
        Ignores::of_flux(&self.sourceignores, &self.like.ignore)
    }
}

impl Placer<'_> {
    /// The `.sourceignore` files that the include selects in an artifact, by their paths in the bundle.
    pub fn sourceignores_in_listing(mut self, source: &[File]) -> Result<Vec<Sourceignore>, Error> {
        let (mut reader, ignores) = (SourceignoreReader::new(), self.own_ignores());
        for file in source {
            if let Some(place) = self.place_of_sourceignore(&file.path, &ignores) {
                reader.add(&place, file.blob.size, || read_alike(&place, file.blob.read()?))?;
            }
        }
        Ok(reader.found)
    }

    /// The same for a repository's tree.
    pub fn sourceignores_in_tree(mut self, tree: &Arc<dyn Tree>, root: ObjectId) -> Result<Vec<Sourceignore>, Error> {
        let (mut reader, ignores) = (SourceignoreReader::new(), self.own_ignores());
        let mut walk = Walk::new(&**tree, root, self.limits);
        walk.follows_symlinks = false;
        let Found::At { node, real } = walk.find(&self.from)? else { return Ok(Vec::new()) };
        walk.run(node, &self.from.clone(), &real, &mut |path, item| {
            let Some(place) = self.place_of_sourceignore(path, &ignores) else { return Ok(()) };
            let id = match item {
                Item::File { id, .. } => id,
                // Flux ships no symlink, but it reads its rules through one.
                Item::Symlink => match tree::resolve(&**tree, root, path)? {
                    Found::At { node, .. } if matches!(node.kind, NodeKind::File | NodeKind::Executable) => node.id,
                    _ => return Ok(()),
                },
                _ => return Ok(()),
            };
            reader.add(&place, tree.measure(id)?.1, || read_alike(&place, tree::read(&**tree, id)?))
        })?;
        Ok(reader.found)
    }

    fn place_of_sourceignore(&mut self, source_path: &str, ignores: &Ignores) -> Option<String> {
        let is_meant = path::file_name(source_path) == SOURCEIGNORE
            && self.is_under_from(source_path)
            && self.takes(source_path, false, ignores);
        is_meant.then(|| self.place_of(source_path)).filter(|place| path::file_name(place) == SOURCEIGNORE)
    }
}

/// Where Flux misreads a file, no reading gives both Flux's files and the ones that were meant.
fn read_alike(path: &str, bytes: Vec<u8>) -> Result<Vec<u8>, Error> {
    let as_in_flux = String::from_utf8_lossy(&bytes);
    match encoding::decode(&bytes) {
        Ok(text) if !text.lines().eq(as_in_flux.lines()) => Err(Error::Invalid(format!(
            "{path:?} has a byte order mark or a lone carriage return, which Flux misreads; save it as plain UTF-8, or remove likeFlux"
        ))),
        _ => Ok(bytes),
    }
}
