//! Visits the files below a node, with each symlink standing for a copy of its target.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use super::{
    Blobs, Entry, Error, Node, NodeKind, ObjectId, Tree,
    tree::{Found, Prober},
};
use crate::{
    model::{limits::Limits, path},
    support::hash::Digest,
};

const MAX_DEPTH: usize = 200;
/// Ignored files and directories are visited too, so a walk may pass the file limit by this much.
const VISITS_PER_FILE: usize = 4;
/// One step towards the target of a symlink counts as this many bytes of path.
const STEP_WEIGHT: usize = 64;

pub enum Item {
    File {
        id: ObjectId,
        executable: bool,
    },
    Submodule(ObjectId),
    /// Met only by a walk that follows none.
    Symlink,
    /// Cannot go into a bundle. The text completes a sentence about the path.
    Unusable(String),
}

pub struct Walk<'a> {
    pub tree: &'a dyn Tree,
    pub root: ObjectId,
    pub prober: Prober,
    pub follows_symlinks: bool,
    limits: &'a Limits,
    visits: usize,
    path_bytes: usize,
    /// Where the symlinks that led here stand.
    links: Vec<String>,
}

type Visitor<'v> = dyn FnMut(&str, Item) -> Result<(), Error> + 'v;

impl<'a> Walk<'a> {
    pub fn new(tree: &'a dyn Tree, root: ObjectId, limits: &'a Limits) -> Self {
        Self {
            tree,
            root,
            prober: Prober::default(),
            follows_symlinks: true,
            limits,
            visits: 0,
            path_bytes: 0,
            links: Vec::new(),
        }
    }

    pub fn find(&mut self, path: &str) -> Result<Found, Error> {
        let metered = Metered { tree: self.tree, spent: AtomicUsize::new(0) };
        let found = self.prober.find(&metered, self.root, path)?;
        self.spend(0, metered.spent.into_inner()).map(|()| found)
    }

    fn spend(&mut self, visits: usize, path_bytes: usize) -> Result<(), Error> {
        self.visits += visits;
        self.path_bytes += path_bytes;
        self.limits.check_content(self.visits / VISITS_PER_FILE, 0).map_err(Error::Limit)?;
        self.limits.check_paths(self.path_bytes).map_err(Error::Limit)
    }

    /// Calls `visit` for all below `node`, which appears at `path` and really stands at `real`.
    pub fn run(&mut self, node: Node, path: &str, real: &str, visit: &mut Visitor<'_>) -> Result<(), Error> {
        (self.visits, self.path_bytes) = (0, 0);
        self.node(node, &mut path.to_owned(), &mut real.to_owned(), 0, visit)
    }

    fn node(
        &mut self,
        node: Node,
        path: &mut String,
        real: &mut String,
        depth: usize,
        visit: &mut Visitor<'_>,
    ) -> Result<(), Error> {
        match node.kind {
            NodeKind::File => visit(path, Item::File { id: node.id, executable: false }),
            NodeKind::Executable => visit(path, Item::File { id: node.id, executable: true }),
            NodeKind::Submodule => visit(path, Item::Submodule(node.id)),
            NodeKind::Directory if depth >= MAX_DEPTH => {
                visit(path, Item::Unusable(format!("is more than {MAX_DEPTH} directories deep")))
            }
            NodeKind::Directory => self.directory(node.id, path, real, depth, visit),
            NodeKind::Symlink if self.follows_symlinks => self.symlink(path, real, depth, visit),
            NodeKind::Symlink => visit(path, Item::Symlink),
        }
    }

    fn directory(
        &mut self,
        id: ObjectId,
        path: &mut String,
        real: &mut String,
        depth: usize,
        visit: &mut Visitor<'_>,
    ) -> Result<(), Error> {
        let lengths = (path.len(), real.len());
        // All entries count at once: they are held while the walk is below the first, and some are never entered.
        let entries = self.tree.list(id)?;
        self.spend(entries.len(), entries.iter().map(|entry| lengths.0.max(lengths.1) + entry.name.len()).sum())?;
        for entry in entries.iter() {
            let name = String::from_utf8_lossy(&entry.name);
            for text in [&mut *path, &mut *real] {
                if !text.is_empty() {
                    text.push('/');
                }
                text.push_str(&name);
            }
            if name.as_bytes() != &*entry.name {
                visit(path, Item::Unusable("has a name that is not UTF-8".into()))?;
            } else if name.contains('/') || matches!(&*name, "" | "." | "..") {
                visit(path, Item::Unusable("has a name that could leave the bundle".into()))?;
            } else {
                self.node(entry.node, path, real, depth + 1, visit)?;
            }
            path.truncate(lengths.0);
            real.truncate(lengths.1);
        }
        Ok(())
    }

    fn symlink(&mut self, path: &mut String, link: &str, depth: usize, visit: &mut Visitor<'_>) -> Result<(), Error> {
        self.links.push(link.to_owned());
        let unusable = |why: &str| Item::Unusable(format!("is a symlink that {why}"));
        let result = match self.find(link)? {
            Found::Missing => visit(path, unusable("points to nothing")),
            Found::InSubmodule { real, .. } => visit(
                path,
                unusable(&format!("leads into the submodule {real:?}, which needs git.recurseSubmodules: true")),
            ),
            Found::Broken(why) => visit(path, unusable(why)),
            Found::At { real, .. } if self.links.iter().any(|link| path::below(link, &real).is_some()) => {
                visit(path, unusable("loops"))
            }
            Found::At { node, mut real } => self.node(node, path, &mut real, depth, visit),
        };
        self.links.pop();
        result
    }
}

/// Counts the work of following symlinks, of which one can take thousands of steps.
struct Metered<'a> {
    tree: &'a dyn Tree,
    spent: AtomicUsize,
}

impl Blobs for Metered<'_> {
    fn copy(&self, id: ObjectId, to: &mut dyn io::Write) -> io::Result<()> {
        self.spent.fetch_add(self.tree.measure(id)?.1 as usize, Ordering::Relaxed);
        self.tree.copy(id, to)
    }
}

impl Tree for Metered<'_> {
    fn list(&self, directory: ObjectId) -> io::Result<Arc<[Entry]>> {
        self.spent.fetch_add(STEP_WEIGHT, Ordering::Relaxed);
        self.tree.list(directory)
    }

    fn known(&self, blob: ObjectId) -> Option<(Digest, u64)> {
        self.tree.known(blob)
    }

    fn measure(&self, blob: ObjectId) -> io::Result<(Digest, u64)> {
        self.tree.measure(blob)
    }
}
