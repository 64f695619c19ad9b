//! The files of a source at one moment.

use std::sync::Arc;

use crate::{
    content::compose::{self, File, Listing, ObjectId, Tree},
    model::{Include, path},
    support::cancel::Cancel,
};

#[derive(Clone)]
pub enum Snapshot {
    /// A repository's tree at one commit.
    Tree(Arc<dyn Tree>, ObjectId),
    /// The files of an artifact.
    Listing(Listing),
}

impl Snapshot {
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Listing(a), Self::Listing(b)) => Arc::ptr_eq(a, b),
            (Self::Tree(a, a_root), Self::Tree(b, b_root)) => Arc::ptr_eq(a, b) && a_root == b_root,
            _ => false,
        }
    }

    /// Whether `include` may get other files here than in `earlier`. `paths_read` are those that it is known to look at,
    /// such as the targets of symlinks. Blocks, but reads no file.
    pub fn differs_from<'a>(
        &self,
        earlier: &Self,
        include: &Include,
        paths_read: Option<impl Iterator<Item = &'a str>>,
        cancel: &Cancel,
    ) -> bool {
        let Ok(from) = path::clean(&include.from_path) else { return true };
        match (earlier, self) {
            (Self::Tree(old, old_root), Self::Tree(new, new_root)) => {
                let differs = |path: &str| {
                    cancel.is_set() || !compose::is_same_at(path, (&**old, *old_root), (&**new, *new_root))
                };
                let differs_from_top = || {
                    let mut above = [""].into_iter().chain(path::ancestors(&from));
                    differs(&from) || above.any(|directory| differs(&path::join(directory, compose::SOURCEIGNORE)))
                };
                let reads_only_those = paths_read.is_some() && include.narrows_source();
                (!reads_only_those && differs_from_top()) || paths_read.into_iter().flatten().any(differs)
            }
            // Taking its few files again costs less than comparing all.
            (Self::Listing(_), Self::Listing(_)) if include.narrows_source() => true,
            (Self::Listing(old), Self::Listing(new)) => !under(old, &from).eq(under(new, &from)),
            _ => true,
        }
    }
}

fn under<'a>(files: &'a [File], from: &'a str) -> impl Iterator<Item = impl PartialEq + 'a> {
    let start = files.partition_point(|file| &*file.path < from);
    let near = files[start..].iter().take_while(move |file| file.path.starts_with(from));
    let inside = near.filter(move |file| &*file.path == from || path::below(&file.path, from).is_some());
    inside.map(|file| (&file.path, file.executable, file.blob.digest))
}
