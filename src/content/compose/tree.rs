//! A content-addressed tree of files, and finding a path in it through symlinks.

use std::{collections::BTreeMap, io, sync::Arc};

use super::{Blobs, ObjectId};
use crate::{model::path, support::hash::Digest};

const MAX_LINKS: usize = 40;
const MAX_LINK_SIZE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    File,
    Executable,
    Symlink,
    Directory,
    Submodule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub kind: NodeKind,
    pub id: ObjectId,
}

pub struct Entry {
    pub name: Box<[u8]>,
    pub node: Node,
}

/// Equal ids mean equal content, for directories as for files.
pub trait Tree: Blobs {
    /// A directory's entries, sorted by name, no two alike.
    fn list(&self, directory: ObjectId) -> io::Result<Arc<[Entry]>>;

    /// The digest and size of a blob, if they are at hand without reading it.
    fn known(&self, blob: ObjectId) -> Option<(Digest, u64)>;

    fn measure(&self, blob: ObjectId) -> io::Result<(Digest, u64)>;

    /// Whether a blob only stands for a file that is kept elsewhere.
    fn is_lfs_pointer(&self, _blob: ObjectId) -> bool {
        false
    }

    /// Whether the repository itself asks that this submodule not be fetched.
    fn skips_submodule(&self, _submodule: ObjectId) -> bool {
        false
    }
}

/// What a path leads to.
#[derive(Clone, Debug, PartialEq)]
pub enum Found {
    /// Never a symlink; `real` is the path with none in it.
    At {
        node: Node,
        real: String,
    },
    Missing,
    /// The way leads into the submodule at `real`, whose files are not here.
    InSubmodule {
        id: ObjectId,
        real: String,
    },
    /// A symlink on the way cannot be followed. The text says why.
    Broken(&'static str),
}

/// Every path that a walk looked up from the root, with what it found.
///
/// All else that the walk read hangs below those nodes. So if another commit gives the same
/// answers, it gives the same files.
#[derive(Default)]
pub struct Probes(Box<[(String, Found)]>);

impl Probes {
    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(path, _)| &**path)
    }

    pub fn hold_for(&self, tree: &dyn Tree, root: ObjectId) -> bool {
        self.0.iter().all(|(path, found)| resolve(tree, root, path).is_ok_and(|now| now == *found))
    }
}

/// Whether a path leads to the same content below two roots. False if either cannot be read.
pub fn is_same_at(path: &str, a: (&dyn Tree, ObjectId), b: (&dyn Tree, ObjectId)) -> bool {
    matches!((resolve(a.0, a.1, path), resolve(b.0, b.1, path)), (Ok(a), Ok(b)) if a == b)
}

/// The probes of a walk that is under way.
#[derive(Default)]
pub(super) struct Prober(BTreeMap<String, Found>);

impl Prober {
    pub fn find(&mut self, tree: &dyn Tree, root: ObjectId, path: &str) -> io::Result<Found> {
        if let Some(found) = self.0.get(path) {
            return Ok(found.clone());
        }
        let found = resolve(tree, root, path)?;
        self.0.insert(path.to_owned(), found.clone());
        Ok(found)
    }

    pub fn finish(self) -> Probes {
        let needed = self.0.iter().filter(|(path, found)| !self.is_implied(path, found));
        Probes(needed.map(|(path, found)| (path.clone(), found.clone())).collect())
    }

    /// Whether the probe of a directory above gives this answer too, since no symlink lies between the two.
    fn is_implied(&self, path: &str, found: &Found) -> bool {
        let is_plain_directory = |above: &str| matches!(self.0.get(above), Some(Found::At { node, real }) if node.kind == NodeKind::Directory && real == above);
        match found {
            Found::At { real, .. } => real == path && path::ancestors(path).any(is_plain_directory),
            Found::Missing => path::ancestors(path).last().is_some_and(is_plain_directory),
            Found::InSubmodule { .. } | Found::Broken(_) => false,
        }
    }
}

pub(super) fn child(entries: &[Entry], name: &str) -> Option<Node> {
    let at = entries.binary_search_by(|entry| (*entry.name).cmp(name.as_bytes())).ok()?;
    Some(entries[at].node)
}

pub(super) fn read(tree: &dyn Tree, blob: ObjectId) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    tree.copy(blob, &mut bytes).map(|()| bytes)
}

/// Nothing if it is too long to be one.
fn link_target(tree: &dyn Tree, link: ObjectId) -> io::Result<Option<String>> {
    if tree.measure(link)?.1 > MAX_LINK_SIZE {
        return Ok(None);
    }
    Ok(Some(String::from_utf8_lossy(&read(tree, link)?).into_owned()))
}

pub(super) fn resolve(tree: &dyn Tree, root: ObjectId, path: &str) -> io::Result<Found> {
    let root = Node { kind: NodeKind::Directory, id: root };
    // Each name remembers whether a symlink gave it, which makes its absence a dangling link.
    let mut pending: Vec<(String, bool)> = path.rsplit('/').map(|name| (name.to_owned(), false)).collect();
    let mut trail: Vec<(String, Node)> = Vec::new();
    let real = |trail: &[(String, Node)]| trail.iter().fold(String::new(), |real, (name, _)| path::join(&real, name));
    let mut links = 0;
    while let Some((name, linked)) = pending.pop() {
        let here = trail.last().map_or(root, |(_, node)| *node);
        let next = match (here.kind, name.as_str()) {
            (NodeKind::Directory, "" | ".") => continue,
            (NodeKind::Directory, "..") if trail.pop().is_some() => continue,
            (NodeKind::Directory, "..") => return Ok(Found::Broken("leaves the repository")),
            (NodeKind::Directory, name) => child(&tree.list(here.id)?, name),
            (NodeKind::Submodule, _) => return Ok(Found::InSubmodule { id: here.id, real: real(&trail) }),
            _ => None,
        };
        match next {
            None if linked => return Ok(Found::Broken("points to nothing")),
            None => return Ok(Found::Missing),
            Some(Node { kind: NodeKind::Symlink, id }) => {
                links += 1;
                match link_target(tree, id)? {
                    _ if links > MAX_LINKS => return Ok(Found::Broken("loops")),
                    Some(target) if target.starts_with('/') => return Ok(Found::Broken("leaves the repository")),
                    Some(target) if !target.is_empty() => {
                        pending.extend(target.rsplit('/').map(|name| (name.to_owned(), true)));
                    }
                    _ => return Ok(Found::Broken("points to nothing")),
                }
            }
            Some(node) => trail.push((name, node)),
        }
    }
    Ok(Found::At { node: trail.last().map_or(root, |(_, node)| *node), real: real(&trail) })
}
