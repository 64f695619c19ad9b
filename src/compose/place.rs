//! One include's files: those it takes from its source, at their paths in the bundle.

use std::{
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use super::{
    Blob, Blobs, Error, File, Listing, NodeKind, ObjectId, Probes, Tree, checksum,
    ignore::{Ignores, SOURCEIGNORE},
    pattern::Pattern,
    tree::{self, Found},
    walk::{Item, Walk},
};
use crate::{
    hash::Digest,
    limits::Limits,
    model::{Include, path},
    suggest, work,
};

/// Of all that one include meets together, with their paths: a tree can hold one file many times.
const MAX_SOURCEIGNORE_SIZE: u64 = 1 << 20;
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
}

/// A file of the source that the include left out.
#[derive(Clone)]
pub struct Dropped {
    pub path: String,
    pub rule: String,
}

/// Applies one include's `fromPath`, `ignore`, `select` and `toPath`.
pub struct Placer<'a> {
    include: &'a Include,
    limits: &'a Limits,
    from: String,
    to: String,
    /// Each pattern, and whether it has matched a file.
    select: Vec<(Pattern, bool)>,
    explain: bool,
    dropped: Vec<Dropped>,
}

impl<'a> Placer<'a> {
    pub fn new(include: &'a Include, limits: &'a Limits, explain: bool) -> Result<Self, Error> {
        Ok(Self {
            include,
            limits,
            from: path::clean(&include.from_path).map_err(Error::Invalid)?,
            to: path::clean(&include.to_path).map_err(Error::Invalid)?,
            select: include.select.iter().map(|text| (Pattern::new(text), false)).collect(),
            explain,
            dropped: Vec::new(),
        })
    }

    /// Takes from the files of another artifact.
    pub fn place_listing(mut self, source: &[File]) -> Result<Placed, Error> {
        let ignores = Ignores::of_artifact(&self.include.ignore);
        let (mut files, mut exists) = (Vec::new(), self.from.is_empty());
        for file in source {
            if *file.path != *self.from && path::below(&file.path, &self.from).is_none() {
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
        let from = self.from.clone();
        let (node, real) = match walk.find(&from)? {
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

        let (mut sourceignores, mut room) = (Vec::new(), MAX_SOURCEIGNORE_SIZE);
        for directory in [""].into_iter().chain(path::ancestors(&from)).filter(|_| !from.is_empty()) {
            let path = path::join(directory, SOURCEIGNORE);
            if let Found::At { node, .. } = walk.find(&path)?
                && matches!(node.kind, NodeKind::File | NodeKind::Executable)
            {
                sourceignores.push(read_sourceignore(&**tree, &path, node.id, &mut room)?);
            }
        }
        walk.run(node, &from, &real, &mut |path, item| {
            if let (Item::File { id, .. }, SOURCEIGNORE) = (item, path::file_name(path)) {
                sourceignores.push(read_sourceignore(&**tree, path, id, &mut room)?);
            }
            Ok(())
        })?;
        let ignores = Ignores::of_repository(sourceignores, &self.include.ignore);

        let mut taken = Vec::new();
        walk.run(node, &from, &real, &mut |path, item| {
            match item {
                Item::Submodule => self.drop_file(path, "it is a submodule"),
                Item::File { id, executable } if self.takes(path, false, &ignores) => {
                    taken.push((Arc::<str>::from(self.destination(path)?), executable, id));
                }
                // What a broken link was meant to be is unknown, so a rule for directories counts.
                Item::Unusable(why) if self.takes(path, true, &ignores) => {
                    return Err(Error::Invalid(format!("{path:?} {why}; fix it, or add it to ignore")));
                }
                _ => {}
            }
            self.limits.check_content(taken.len(), 0).map_err(Error::Limit)
        })?;
        let files = measure(tree, &taken, self.limits)?;
        let pointers = taken.into_iter().filter(|(_, _, id)| tree.is_lfs_pointer(*id));
        let lfs_pointers = pointers.map(|(path, _, id)| (path, id)).collect();
        Ok((Placed { lfs_pointers, ..self.finish(files)? }, walk.prober.finish()))
    }

    fn takes(&mut self, source_path: &str, is_directory: bool, ignores: &Ignores) -> bool {
        let names: Vec<&str> = source_path.split('/').collect();
        if let Some(rule) = ignores.rule_against(&names, is_directory) {
            self.drop_file(source_path, rule);
            return false;
        }
        if self.select.is_empty() {
            return true;
        }
        let skipped = if self.from.is_empty() { 0 } else { self.from.split('/').count() };
        let relative = &names[skipped.min(names.len() - 1)..];
        // A list with nothing but exceptions starts from everything.
        let mut selected = self.select.iter().all(|(pattern, _)| pattern.negated);
        let mut exception = None;
        for (pattern, has_matched) in &mut self.select {
            if pattern.matches(relative, is_directory) {
                *has_matched = true;
                selected = !pattern.negated;
                exception = pattern.negated.then(|| format!("select: {}", pattern.text));
            }
        }
        if !selected {
            self.drop_file(source_path, exception.as_deref().unwrap_or("no pattern in select matches it"));
        }
        selected
    }

    /// Records a drop. Without `explain` only the first is kept, to explain an empty selection.
    fn drop_file(&mut self, path: &str, rule: impl Display) {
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

    fn destination(&self, source_path: &str) -> Result<String, Error> {
        let to_is_directory = self.to.is_empty() || matches!(path::file_name(&self.include.to_path), "" | ".");
        let destination = match path::below(source_path, &self.from) {
            Some(relative) => path::join(&self.to, relative),
            None if to_is_directory => path::join(&self.to, path::file_name(source_path)),
            None => self.to.clone(),
        };
        match path::defect(&destination) {
            Some(defect) => Err(Error::Invalid(format!("{source_path:?} {defect}; rename it, or add it to ignore"))),
            None => Ok(destination),
        }
    }

    fn missing(self, hint: &str) -> Result<Placed, Error> {
        if self.include.optional {
            return self.finish(Vec::new());
        }
        let advice = if hint.is_empty() { "; correct it, or set optional: true" } else { hint };
        Err(Error::Invalid(format!("fromPath {:?} does not exist{advice}", self.include.from_path)))
    }

    fn finish(mut self, mut files: Vec<File>) -> Result<Placed, Error> {
        if !self.include.optional {
            let place = if self.from.is_empty() { "the root".to_owned() } else { format!("{:?}", self.from) };
            if let Some((pattern, _)) = self.select.iter().find(|(_, has_matched)| !has_matched) {
                return Err(Error::Invalid(format!(
                    "the select pattern {:?} matches no file under {place} that is not ignored; correct it, or set optional: true",
                    pattern.text
                )));
            }
            if files.is_empty() {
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
        Ok(Placed { checksum: checksum(&files), files: files.into(), dropped: self.dropped, lfs_pointers: Vec::new() })
    }
}

fn read_sourceignore(tree: &dyn Tree, path: &str, id: ObjectId, room: &mut u64) -> Result<(String, String), Error> {
    let too_large = || Error::Limit(format!("{path:?} takes the {SOURCEIGNORE} files past 1 MiB; shorten them"));
    let text = tree::read_text(tree, id, *room)?.ok_or_else(too_large)?;
    *room = room.checked_sub((path.len() + text.len()) as u64).ok_or_else(too_large)?;
    Ok((path.to_owned(), text))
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
fn measure(tree: &Arc<dyn Tree>, taken: &[(Arc<str>, bool, ObjectId)], limits: &Limits) -> Result<Vec<File>, Error> {
    let unread = taken.iter().filter(|(_, _, id)| tree.known(*id).is_none()).count();
    let blobs: Arc<dyn Blobs> = tree.clone();
    let total = AtomicU64::new(0);
    work::try_map(taken, (unread / BLOBS_PER_THREAD).min(*work::CORES), |(path, executable, id)| {
        let (digest, size) = tree.measure(*id)?;
        limits.check_content(0, total.fetch_add(size, Ordering::Relaxed) + size).map_err(Error::Limit)?;
        Ok(File { path: path.clone(), executable: *executable, blob: Blob::stored(blobs.clone(), *id, digest, size) })
    })
}
