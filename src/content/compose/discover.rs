//! Finds the directories that a BundleSet's patterns match.

use std::collections::BTreeSet;

use super::{
    Error, File, NodeKind, ObjectId, Tree, files_below,
    ignore::Ignores,
    pattern::Pattern,
    tree::{self, Found},
};
use crate::{
    model::{
        BundleSetSpec,
        limits::Limits,
        path,
        set::{DirectoryPattern, MAX_MEMBERS, Step},
    },
    support::cancel::Cancel,
};

/// Entries that match nothing are looked at too, so a search may pass the file limit by this much.
const ENTRIES_PER_FILE: usize = 4;

pub struct Search<'a> {
    spec: &'a BundleSetSpec,
    exclusions: Ignores,
    limits: &'a Limits,
    cancel: &'a Cancel,
}

impl<'a> Search<'a> {
    pub fn new(spec: &'a BundleSetSpec, limits: &'a Limits, cancel: &'a Cancel) -> Self {
        Self { spec, exclusions: Ignores::of_include(&spec.exclude.join("\n"), Pattern::of_exclusion), limits, cancel }
    }

    pub fn in_listing(&self, files: &[File], empty_directories: &[String]) -> Result<BTreeSet<String>, Error> {
        self.run(|parent, step| {
            let below_files = files_below(files, parent).iter().filter_map(|file| {
                let (name, _) = path::below(&file.path, parent)?.split_once('/')?;
                Some(name)
            });
            let empty = empty_directories.iter().filter_map(|it| path::below(it, parent)?.split('/').next());
            let mut names: Vec<&str> = below_files.chain(empty).filter(|name| step.matches(name)).collect();
            names.dedup();
            Ok((0, names.into_iter().map(|name| path::join(parent, name)).collect()))
        })
    }

    pub fn in_tree(&self, tree: &dyn Tree, root: ObjectId) -> Result<BTreeSet<String>, Error> {
        let leaves_out_submodules = self.spec.git.as_ref().is_some_and(|git| git.recurse_submodules.is_some());
        self.run(|parent, step| {
            let Found::At { node, .. } = tree::resolve(tree, root, parent)? else { return Ok((0, Vec::new())) };
            let (entries, mut found) = (tree.list(node.id)?, Vec::new());
            for entry in entries.iter() {
                let name = String::from_utf8_lossy(&entry.name);
                let Some(place) = step.matches(&name).then(|| path::join(parent, &name)) else { continue };
                let kind = match entry.node.kind {
                    NodeKind::Symlink if let Found::At { node, .. } = tree::resolve(tree, root, &place)? => node.kind,
                    kind => kind,
                };
                match kind {
                    NodeKind::Directory => found.push(place),
                    NodeKind::Submodule if !leaves_out_submodules && !self.is_excluded(&place) => {
                        return Err(Error::Invalid(format!(
                            "{place:?} is a submodule; set git.recurseSubmodules: true to look into it, or add it to exclude"
                        )));
                    }
                    _ => {}
                }
            }
            Ok((entries.len(), found))
        })
    }

    /// `children` gives the number of entries that it looked at, and the directories in `parent` that a step matches.
    fn run(
        &self,
        children: impl Fn(&str, &Step<'_>) -> Result<(usize, Vec<String>), Error>,
    ) -> Result<BTreeSet<String>, Error> {
        let (mut matched, mut entries, mut path_bytes) = (BTreeSet::new(), 0, 0);
        for text in &self.spec.directories {
            let mut level = vec![String::new()];
            for step in DirectoryPattern::parse(text).map_err(Error::Invalid)?.steps() {
                for parent in std::mem::take(&mut level) {
                    self.cancel.check()?;
                    let (seen, found) = children(&parent, step)?;
                    entries += seen;
                    path_bytes += found.iter().map(String::len).sum::<usize>();
                    self.limits.check_content(entries / ENTRIES_PER_FILE, 0).map_err(Error::Limit)?;
                    self.limits.check_paths(path_bytes).map_err(Error::Limit)?;
                    level.extend(found);
                }
            }
            for directory in level.into_iter().filter(|directory| !self.is_excluded(directory)) {
                matched.insert(directory);
                if matched.len() > MAX_MEMBERS {
                    return Err(Error::Limit("more than 10,000 directories match; split the set".into()));
                }
            }
        }
        Ok(matched)
    }

    /// By asking about a name that no pattern spells, `legacy/**` excludes `legacy` itself too.
    fn is_excluded(&self, directory: &str) -> bool {
        let inside: Vec<&str> = directory.split('/').chain(["\0"]).collect();
        self.exclusions.rule_against(&inside, false).is_some()
    }
}
