//! An include's `kustomize`. It looks only at the files that are asked for, so its cost does not grow with the source.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    Error, File, Node, NodeKind, ObjectId, Placed, Placer, Tree,
    ignore::{Ignores, SOURCEIGNORE, SourceignoreReader},
    place::measure,
    reach::{Files, Follower, Lookup, Reach},
    tree::{self, Found},
    walk::Walk,
};
use crate::model::path;

const UNREAD: &str = "kustomize: no build reads it";

impl Placer<'_> {
    /// Nothing if all files must be taken.
    pub(super) fn narrow_listing(&mut self, source: &[File]) -> Result<Option<Placed>, Error> {
        let ignores = self.own_ignores();
        let reach = self.reach(&mut InListing { placer: self, source, ignores })?;
        let Some(files) = self.unless_unknown(reach) else { return Ok(None) };
        if self.explain {
            let kept: BTreeSet<String> = files.iter().map(|file| path::join(&self.from, &file.path)).collect();
            source.iter().filter(|it| !kept.contains(&*it.path)).for_each(|it| self.drop_file(&it.path, UNREAD));
        }
        self.place_reached(files).map(Some)
    }

    /// The same for a repository's tree.
    pub(super) fn narrow_tree(&mut self, tree: &Arc<dyn Tree>, walk: &mut Walk<'_>) -> Result<Option<Placed>, Error> {
        let mut files = InTree {
            placer: self,
            tree,
            walk,
            sourceignores: SourceignoreReader::new(),
            searched: BTreeSet::new(),
            ignores: None,
            lfs_pointers: Vec::new(),
        };
        let reach = self.reach(&mut files)?;
        let lfs_pointers = files.lfs_pointers;
        let Some(files) = self.unless_unknown(reach) else { return Ok(None) };
        if self.explain {
            self.explain_unread(&**tree, walk.root, &files)?;
        }
        Ok(Some(Placed { lfs_pointers, ..self.place_reached(files)? }))
    }

    fn reach(&self, files: &mut impl Files) -> Result<Reach, Error> {
        let mut follower = Follower::new(files, self.limits, &self.cancel);
        for written in &self.include.kustomize {
            if !follower.add_root(&path::clean(written).map_err(Error::Invalid)?)? && !self.include.optional {
                let place = if self.from.is_empty() { String::new() } else { format!(" under {:?}", self.from) };
                return Err(Error::Invalid(format!(
                    "kustomize: {written:?} does not exist{place}, or all in it is ignored; correct it, or set optional: true"
                )));
            }
        }
        Ok(follower.finish())
    }

    fn unless_unknown(&mut self, reach: Reach) -> Option<Vec<File>> {
        match reach {
            Reach::Only(files) => return Some(files),
            Reach::Unknown(why) => self.not_narrowed = Some(why),
        }
        None
    }

    fn place_reached(&mut self, mut files: Vec<File>) -> Result<Placed, Error> {
        for file in &mut files {
            file.path = self.destination(&path::join(&self.from, &file.path))?.into();
        }
        self.finish(files)
    }

    /// Lists what stands beside the taken files and their directories, a directory as one entry.
    fn explain_unread(&mut self, tree: &dyn Tree, root: ObjectId, files: &[File]) -> Result<(), Error> {
        let taken: Vec<String> = files.iter().map(|file| path::join(&self.from, &file.path)).collect();
        let entered: BTreeSet<&str> = taken.iter().flat_map(|file| path::ancestors(file)).chain([""]).collect();
        for directory in &entered {
            let Found::At { node, .. } = tree::resolve(tree, root, directory)? else { continue };
            for entry in tree.list(node.id)?.iter() {
                let place = path::join(directory, &String::from_utf8_lossy(&entry.name));
                if !entered.contains(&*place) && taken.binary_search(&place).is_err() {
                    let slash = if entry.node.kind == NodeKind::Directory { "/" } else { "" };
                    self.drop_file(&(place + slash), UNREAD);
                }
            }
        }
        Ok(())
    }

    /// `file` has its path in the source, and comes back with that below `fromPath`.
    fn unless_ignored(&self, file: &File, ignores: &Ignores) -> Lookup {
        let Some(relative) = path::below(&file.path, &self.from) else { return Lookup::Absent };
        match self.rule_against(&file.path, ignores) {
            Some(rule) => Lookup::Dropped(rule),
            None => Lookup::File(File { path: relative.into(), ..file.clone() }),
        }
    }

    fn rule_against(&self, source_path: &str, ignores: &Ignores) -> Option<String> {
        let rule = ignores.rule_against(&source_path.split('/').collect::<Vec<_>>(), false);
        rule.map(|rule| rule.to_string()).or_else(|| self.flux_rule_against(source_path, false))
    }
}

struct InListing<'a> {
    placer: &'a Placer<'a>,
    source: &'a [File],
    ignores: Ignores,
}

impl Files for InListing<'_> {
    fn file(&mut self, relative: &str) -> Result<Lookup, Error> {
        let place = path::join(&self.placer.from, relative);
        let found = self.source.binary_search_by(|file| (*file.path).cmp(&place));
        Ok(found.map_or(Lookup::Absent, |at| self.placer.unless_ignored(&self.source[at], &self.ignores)))
    }

    fn below(&mut self, directory: &str) -> Result<Vec<File>, Error> {
        let inside = super::files_below(self.source, &path::join(&self.placer.from, directory)).iter();
        let taken = inside.filter_map(|file| match self.placer.unless_ignored(file, &self.ignores) {
            Lookup::File(file) => Some(file),
            _ => None,
        });
        Ok(taken.collect())
    }
}

struct InTree<'a, 'w> {
    placer: &'a Placer<'a>,
    tree: &'a Arc<dyn Tree>,
    walk: &'a mut Walk<'w>,
    sourceignores: SourceignoreReader,
    /// The directories whose `.sourceignore` has been looked for.
    searched: BTreeSet<String>,
    /// With the number of `.sourceignore` files that they were made from.
    ignores: Option<(usize, Arc<Ignores>)>,
    lfs_pointers: Vec<(Arc<str>, ObjectId)>,
}

impl InTree<'_, '_> {
    /// The rules that are known so far, with all that can apply to `place`.
    fn ignores_for(&mut self, place: &str) -> Result<Arc<Ignores>, Error> {
        for directory in [""].into_iter().chain(path::ancestors(place)) {
            if !self.placer.is_flux_checkout() && self.searched.insert(directory.to_owned()) {
                self.sourceignores.add_at(self.walk, &path::join(directory, SOURCEIGNORE))?;
            }
        }
        let (found, own) = (&self.sourceignores.found, || self.placer.own_ignores());
        let ignores = match self.ignores.take().filter(|(count, _)| *count == found.len()) {
            Some((_, ignores)) => ignores,
            None if self.placer.is_flux_checkout() => Arc::new(own()),
            None => Arc::new(Ignores::of_repository(found, own())),
        };
        self.ignores = Some((found.len(), ignores.clone()));
        Ok(ignores)
    }

    /// What is at a path of the source, and where that really stands.
    fn find(&mut self, place: &str) -> Result<Option<(Node, String)>, Error> {
        match self.walk.find(place)? {
            Found::InSubmodule { id, real } | Found::At { node: Node { kind: NodeKind::Submodule, id }, real } => {
                self.placer.may_leave_out(&**self.tree, id, &real).map(|()| None)
            }
            Found::At { node, real } => Ok((self.walk.follows_symlinks || real == place).then_some((node, real))),
            Found::Broken(why) if self.walk.follows_symlinks => {
                Err(Error::Invalid(format!("{place:?} is reached through a symlink that {why}; fix it")))
            }
            Found::Broken(_) | Found::Missing => Ok(None),
        }
    }

    /// `taken` has paths in the source.
    fn measure(&mut self, mut taken: Vec<(Arc<str>, bool, ObjectId)>) -> Result<Vec<File>, Error> {
        for (place, _, id) in &mut taken {
            if self.tree.is_lfs_pointer(*id) {
                self.lfs_pointers.push((self.placer.place_of(place).into(), *id));
            }
            *place = path::below(place, &self.placer.from).unwrap_or_default().into();
        }
        measure(self.tree, &taken, self.placer.limits, &self.placer.cancel)
    }
}

impl Files for InTree<'_, '_> {
    fn goes_astray(&mut self, directory: &str, reference: &str, place: &str) -> Result<bool, Error> {
        let spelled = path::join(&self.placer.from, directory);
        let Some((_, real)) = self.find(&spelled)?.filter(|(_, real)| *real != spelled) else { return Ok(false) };
        let Ok(meant) = path::clean(&path::join(&real, reference)) else { return Ok(true) };
        Ok(self.walk.find(&meant)? != self.walk.find(&path::join(&self.placer.from, place))?)
    }

    fn file(&mut self, relative: &str) -> Result<Lookup, Error> {
        let place = path::join(&self.placer.from, relative);
        let found = if relative.is_empty() { None } else { self.find(&place)? };
        let Some((node, _)) = found.filter(|(node, _)| node.kind != NodeKind::Directory) else {
            return Ok(Lookup::Absent);
        };
        let ignores = self.ignores_for(&place)?;
        if let Some(rule) = self.placer.rule_against(&place, &ignores) {
            return Ok(Lookup::Dropped(rule));
        }
        let mut files = self.measure(vec![(place.into(), node.kind == NodeKind::Executable, node.id)])?;
        Ok(files.pop().map_or(Lookup::Absent, Lookup::File))
    }

    fn below(&mut self, directory: &str) -> Result<Vec<File>, Error> {
        let place = path::join(&self.placer.from, directory);
        let Some((node, real)) = self.find(&place)?.filter(|(node, _)| node.kind == NodeKind::Directory) else {
            return Ok(Vec::new());
        };
        if !self.placer.is_flux_checkout() {
            self.sourceignores.add_below(self.walk, node, &place, &real)?;
        }
        let ignores = self.ignores_for(&place)?;
        let mut taken = self.placer.for_walk().take_below(self.walk, node, &place, &real, &ignores)?;
        taken.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.measure(taken)
    }
}
