//! One include's files: those it takes from its source, at their paths in the bundle.

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use super::{
    Blob, Blobs, Error, File, FluxRules, Listing, Node, NodeKind, ObjectId, Probes, Tree, checksum,
    ignore::{Ignores, SOURCEIGNORE, SourceignoreReader},
    pattern::Pattern,
    select::Selection,
    tree::{self, Found},
    walk::{Item, Walk},
};
use crate::{
    model::{Include, LikeFluxKind, limits::Limits, path},
    support::{cancel::Cancel, hash::Digest, suggest, work},
};

/// Fewer unread blobs than this are not worth a thread.
const BLOBS_PER_THREAD: usize = 64;

#[derive(Clone)]
pub struct Placed {
    pub files: Listing,
    pub checksum: Digest,
    /// Filled only when explaining.
    pub dropped: Vec<Dropped>,
    /// The files that are Git LFS pointers, by their paths in the bundle.
    pub lfs_pointers: Vec<(Arc<str>, ObjectId)>,
    /// Why all files were taken in spite of `kustomize`.
    pub not_narrowed: Option<String>,
}

/// A file of the source that the include left out.
#[derive(Clone)]
pub struct Dropped {
    pub path: String,
    pub rule: String,
}

/// Applies one include's `fromPath`, `ignore`, `select`, `kustomize` and `toPath`. Of one with `unpack`, it takes the archives.
pub struct Placer<'a> {
    pub(super) include: &'a Include,
    pub(super) limits: &'a Limits,
    pub(super) from: String,
    to: String,
    select: Selection,
    /// The Bundle's `likeFlux` rules, which apply to the paths in the bundle.
    flux_ignores: Option<Arc<Ignores>>,
    flux_kind: Option<LikeFluxKind>,
    pub(super) explain: bool,
    dropped: Vec<Dropped>,
    pub(super) not_narrowed: Option<String>,
    pub(super) cancel: Cancel,
}

impl<'a> Placer<'a> {
    pub fn new(include: &'a Include, limits: &'a Limits, explain: bool) -> Result<Self, Error> {
        Ok(Self {
            include,
            limits,
            from: path::clean(&include.from_path).map_err(Error::Invalid)?,
            to: path::clean(&include.to_path).map_err(Error::Invalid)?,
            select: Selection::new(&include.select),
            flux_ignores: None,
            flux_kind: None,
            explain,
            dropped: Vec::new(),
            not_narrowed: None,
            cancel: Cancel::default(),
        })
    }

    pub fn until(self, cancel: &Cancel) -> Self {
        Self { cancel: cancel.clone(), ..self }
    }

    pub fn like_flux(self, rules: Option<&FluxRules>) -> Self {
        // An archive is not itself in the bundle.
        let flux_ignores = rules.filter(|_| !self.include.unpack).map(|rules| Arc::new(rules.ignores()));
        Self { flux_ignores, flux_kind: rules.map(|rules| rules.like.kind), ..self }
    }

    /// One with the same rules, whose notes are thrown away.
    pub(super) fn for_walk(&self) -> Self {
        Self {
            from: self.from.clone(),
            to: self.to.clone(),
            select: Selection::new(&[]),
            flux_ignores: self.flux_ignores.clone(),
            explain: false,
            dropped: Vec::new(),
            not_narrowed: None,
            cancel: self.cancel.clone(),
            ..*self
        }
    }

    /// Whether a repository is taken as source-controller checks it out, with no rules of Sheaf's.
    pub(super) fn is_flux_checkout(&self) -> bool {
        self.flux_kind == Some(LikeFluxKind::GitRepository)
    }

    pub(super) fn own_ignores(&self) -> Ignores {
        let is_generated = self.flux_kind == Some(LikeFluxKind::ArtifactGenerator);
        Ignores::of_include(
            &self.include.ignore,
            if is_generated { Pattern::of_exclusion } else { Pattern::of_include },
        )
    }

    /// Takes from the files of another artifact.
    pub fn place_listing(mut self, source: &[File]) -> Result<Placed, Error> {
        if self.include.narrows_source()
            && let Some(placed) = self.narrow_listing(source)?
        {
            return Ok(placed);
        }
        let ignores = self.own_ignores();
        let (mut files, mut exists) = (Vec::new(), self.from.is_empty());
        for file in source {
            self.cancel.check()?;
            if !self.is_under_from(&file.path) {
                self.drop_outside(&file.path);
                continue;
            }
            exists = true;
            if self.takes(&file.path, false, &ignores) {
                files.push(File { path: self.destination(&file.path)?.into(), ..file.clone() });
            }
        }
        if exists {
            return self.finish(files);
        }
        let candidates = source.iter().flat_map(|file| path::ancestors(&file.path).chain([&*file.path]));
        let hint = suggest::hint(&self.from, candidates.take(10_000));
        self.missing(&hint)
    }

    /// Takes from a repository's tree. The probes tell whether another tree would give the same.
    pub fn place_tree(mut self, tree: &Arc<dyn Tree>, root: ObjectId) -> Result<(Placed, Probes), Error> {
        let mut walk = Walk::new(&**tree, root, self.limits);
        walk.follows_symlinks = !self.is_flux_checkout();
        if self.include.narrows_source()
            && let Some(placed) = self.narrow_tree(tree, &mut walk)?
        {
            return Ok((placed, walk.prober.finish()));
        }
        let from = self.from.clone();
        let (node, real) = match walk.find(&from)? {
            Found::InSubmodule { id, real } | Found::At { node: Node { kind: NodeKind::Submodule, id }, real } => {
                self.may_leave_out(&**tree, id, &real)?;
                let why = format!(", since the submodule {real:?} is left out; correct it, or set optional: true");
                return Ok((self.missing(&why)?, walk.prober.finish()));
            }
            Found::At { node, real } => (node, real),
            Found::Broken(why) => return Err(Error::Invalid(format!("fromPath {from:?} is a symlink that {why}"))),
            Found::Missing => {
                let hint = near_miss(&**tree, root, &from)?;
                return Ok((self.missing(&hint)?, walk.prober.finish()));
            }
        };
        if self.explain {
            self.explain_outside(&**tree, root)?;
        }

        let ignores = match self.is_flux_checkout() {
            true => self.own_ignores(),
            false => self.ignores_of_repository(&mut walk, node, &real)?,
        };
        let mut taken = self.take_below(&mut walk, node, &from, &real, &ignores)?;
        for (path, ..) in &mut taken {
            *path = self.destination(path)?.into();
        }
        let files = measure(tree, &taken, self.limits, &self.cancel)?;
        let pointers = taken.into_iter().filter(|(_, _, id)| tree.is_lfs_pointer(*id));
        let lfs_pointers = pointers.map(|(path, _, id)| (path, id)).collect();
        Ok((Placed { lfs_pointers, ..self.finish(files)? }, walk.prober.finish()))
    }

    /// The files below `node`, which appears at `place` and really stands at `real`: each one's path in the source,
    /// whether it is executable, and its id.
    pub(super) fn take_below(
        &mut self,
        walk: &mut Walk<'_>,
        node: Node,
        place: &str,
        real: &str,
        ignores: &Ignores,
    ) -> Result<Vec<(Arc<str>, bool, ObjectId)>, Error> {
        let (mut taken, tree) = (Vec::new(), walk.tree);
        walk.run(node, place, real, &mut |path, item| {
            self.cancel.check()?;
            match item {
                Item::Submodule(id) => {
                    if self.may_take_from(path, ignores) {
                        self.may_leave_out(tree, id, path)?;
                    }
                    self.drop_file(path, "it is a submodule");
                }
                Item::Symlink => self.drop_file(path, "likeFlux: it is a symlink"),
                Item::File { id, executable } if self.takes(path, false, ignores) => {
                    taken.push((Arc::from(path), executable, id));
                }
                // What a broken link was meant to be is unknown, so a rule for directories counts.
                Item::Unusable(why) if self.takes(path, true, ignores) => {
                    return Err(Error::Invalid(format!("{path:?} {why}; fix it, or add it to ignore")));
                }
                _ => {}
            }
            self.limits.check_content(taken.len(), 0).map_err(Error::Limit)
        })?;
        Ok(taken)
    }

    /// The rules from each `.sourceignore` above, in and below `fromPath`, which is `node` and really stands at `real`.
    fn ignores_of_repository(&self, walk: &mut Walk<'_>, node: Node, real: &str) -> Result<Ignores, Error> {
        let mut reader = SourceignoreReader::new();
        for directory in [""].into_iter().chain(path::ancestors(&self.from)).filter(|_| !self.from.is_empty()) {
            reader.add_at(walk, &path::join(directory, SOURCEIGNORE))?;
        }
        reader.add_below(walk, node, &self.from, real)?;
        Ok(Ignores::of_repository(&reader.found, self.own_ignores()))
    }

    pub(super) fn is_under_from(&self, source_path: &str) -> bool {
        source_path == self.from || path::below(source_path, &self.from).is_some()
    }

    /// The names below `fromPath`; its last, if that is the file itself.
    fn relative<'n>(&self, names: &'n [&'n str]) -> &'n [&'n str] {
        let skipped = if self.from.is_empty() { 0 } else { self.from.split('/').count() };
        &names[skipped.min(names.len() - 1)..]
    }

    pub(super) fn takes(&mut self, source_path: &str, is_directory: bool, ignores: &Ignores) -> bool {
        let names: Vec<&str> = source_path.split('/').collect();
        let relative = self.relative(&names);
        if let Some(rule) = ignores.rule_against(&names, is_directory) {
            // Flux asks of a pattern only that it match something in the source.
            if self.flux_ignores.is_some() {
                self.select.objection(relative, is_directory);
            }
            self.drop_file(source_path, rule);
            return false;
        }
        let objection =
            self.select.objection(relative, is_directory).or_else(|| self.flux_rule_against(source_path, is_directory));
        objection.map(|rule| self.drop_file(source_path, rule)).is_none()
    }

    pub(super) fn flux_rule_against(&self, source_path: &str, is_directory: bool) -> Option<String> {
        let (ignores, place) = (self.flux_ignores.as_ref()?, self.place_of(source_path));
        Some(ignores.rule_against(&place.split('/').collect::<Vec<_>>(), is_directory)?.to_string())
    }

    /// Whether the include could take any file from a directory whose contents are unknown.
    fn may_take_from(&self, directory: &str, ignores: &Ignores) -> bool {
        let (names, place): (Vec<&str>, _) = (directory.split('/').collect(), self.place_of(directory));
        !ignores.covers(&names)
            && self.select.may_reach_into(self.relative(&names))
            && self.flux_ignores.as_ref().is_none_or(|rules| !rules.covers(&place.split('/').collect::<Vec<_>>()))
    }

    /// A submodule that the include would take from may be missing only if someone has said so.
    pub(super) fn may_leave_out(&self, tree: &dyn Tree, submodule: ObjectId, path: &str) -> Result<(), Error> {
        match self.include.git.as_ref().and_then(|git| git.recurse_submodules) {
            None => Err(Error::Invalid(format!(
                "{path:?} is a submodule; set git.recurseSubmodules: true to take its files, or leave it out with recurseSubmodules: false or ignore"
            ))),
            Some(true) if !tree.skips_submodule(submodule) && !self.is_flux_checkout() => Err(Error::Invalid(format!(
                "{path:?} is a submodule that .gitmodules does not list; add its path and url there, or add it to ignore"
            ))),
            Some(_) => Ok(()),
        }
    }

    /// Records a drop. Without `explain` only the first is kept, to explain an empty selection.
    pub(super) fn drop_file(&mut self, path: &str, rule: impl Display) {
        if self.explain || self.dropped.is_empty() {
            self.dropped.push(Dropped { path: path.to_owned(), rule: rule.to_string() });
        }
    }

    fn drop_outside(&mut self, path: &str) {
        if self.explain {
            self.drop_file(path, format!("outside fromPath {}", self.from));
        }
    }

    /// Lists what stands beside each step of `fromPath`, a directory as one entry.
    fn explain_outside(&mut self, tree: &dyn Tree, root: ObjectId) -> Result<(), Error> {
        let from = self.from.clone();
        let parents = [""].into_iter().chain(path::ancestors(&from));
        for (parent, step) in parents.zip(from.split('/')).filter(|_| !from.is_empty()) {
            let Found::At { node, .. } = tree::resolve(tree, root, parent)? else { continue };
            for entry in tree.list(node.id)?.iter().filter(|entry| *entry.name != *step.as_bytes()) {
                let slash = if entry.node.kind == NodeKind::Directory { "/" } else { "" };
                self.drop_outside(&(path::join(parent, &String::from_utf8_lossy(&entry.name)) + slash));
            }
        }
        Ok(())
    }

    pub(super) fn place_of(&self, source_path: &str) -> String {
        let to_is_directory = self.to.is_empty() || matches!(path::file_name(&self.include.to_path), "" | ".");
        match path::below(source_path, &self.from) {
            Some(relative) => path::join(&self.to, relative),
            None if to_is_directory => path::join(&self.to, path::file_name(source_path)),
            None => self.to.clone(),
        }
    }

    /// The file's place, if it can be unpacked there.
    pub(super) fn destination(&self, source_path: &str) -> Result<String, Error> {
        let destination = self.place_of(source_path);
        match path::defect(&destination) {
            Some(defect) => Err(Error::Invalid(format!("{source_path:?} {defect}; rename it, or add it to ignore"))),
            None => Ok(destination),
        }
    }

    fn missing(&mut self, hint: &str) -> Result<Placed, Error> {
        if self.include.optional {
            return self.finish(Vec::new());
        }
        let advice = if hint.is_empty() { "; correct it, or set optional: true" } else { hint };
        Err(Error::Invalid(format!("fromPath {:?} does not exist{advice}", self.include.from_path)))
    }

    pub(super) fn finish(&mut self, mut files: Vec<File>) -> Result<Placed, Error> {
        if !self.include.optional {
            let place = if self.from.is_empty() { "the root".to_owned() } else { format!("{:?}", self.from) };
            if let Some(pattern) = self.select.first_unmatched() {
                return Err(Error::Invalid(format!(
                    "the select pattern {pattern:?} matches no file under {place} that is not ignored; correct it, or set optional: true"
                )));
            }
            if files.is_empty() && self.flux_ignores.is_none() {
                let example = self.dropped.last().map(|drop| format!(" ({:?} is dropped by {})", drop.path, drop.rule));
                return Err(Error::Invalid(format!(
                    "no file is left under {place}{}; change the rules, or set optional: true",
                    example.unwrap_or_default()
                )));
            }
        }
        if !self.explain {
            self.dropped.clear();
        }
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        let (dropped, not_narrowed) = (std::mem::take(&mut self.dropped), self.not_narrowed.take());
        Ok(Placed { checksum: checksum(&files), files: files.into(), dropped, lfs_pointers: Vec::new(), not_narrowed })
    }
}

/// A suggestion for the first name of `missing` that does not exist.
fn near_miss(tree: &dyn Tree, root: ObjectId, missing: &str) -> Result<String, Error> {
    let mut hint = String::new();
    for (parent, name) in [""].into_iter().chain(path::ancestors(missing)).zip(missing.split('/')) {
        if let Found::At { node, .. } = tree::resolve(tree, root, parent)?
            && node.kind == NodeKind::Directory
        {
            let entries = tree.list(node.id)?;
            hint = match tree::child(&entries, name) {
                Some(_) => String::new(),
                None => suggest::hint(name, entries.iter().filter_map(|entry| str::from_utf8(&entry.name).ok())),
            };
        }
    }
    Ok(hint)
}

/// Hashes the blobs that are new, on all cores, and stops as soon as they are too large together.
pub(super) fn measure(
    tree: &Arc<dyn Tree>,
    taken: &[(Arc<str>, bool, ObjectId)],
    limits: &Limits,
    cancel: &Cancel,
) -> Result<Vec<File>, Error> {
    // A sample is enough to choose the number of threads.
    let unread = 16 * taken.iter().step_by(16).filter(|(_, _, id)| tree.known(*id).is_none()).count();
    let blobs: Arc<dyn Blobs> = tree.clone();
    let total = AtomicU64::new(0);
    work::try_map(taken, (unread / BLOBS_PER_THREAD).min(*work::CORES), |(path, executable, id)| {
        cancel.check()?;
        let (digest, size) = tree.measure(*id)?;
        limits.check_content(0, total.fetch_add(size, Ordering::Relaxed) + size).map_err(Error::Limit)?;
        Ok(File { path: path.clone(), executable: *executable, blob: Blob::stored(blobs.clone(), *id, digest, size) })
    })
}
