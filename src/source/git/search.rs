//! Finds out what an include takes from a commit, though some files have yet to be fetched. Everything here blocks.

use std::{
    collections::HashSet,
    io::{self, Write},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    Checkout,
    binding::{Needs, Preparation},
};
use crate::{
    content::compose::{Blobs, Entry, NodeKind, ObjectId, Probes, SOURCEIGNORE, Tree},
    model::limits::Limits,
    source::{Snapshot, included},
    support::{cancel::Cancel, hash::Digest},
};

#[derive(Default)]
pub struct Found {
    /// If there are any, the rest is a guess. Fetch them, and search again.
    pub lacking: HashSet<ObjectId>,
    /// They tell whether another commit would give the same. Absent if the include fails; its build says why.
    pub probes: Option<Probes>,
    /// By their paths in the bundle.
    pub lfs_pointers: Vec<(Arc<str>, ObjectId)>,
}

/// `needs` may be more than the preparation asks for.
pub fn search(
    preparation: &Preparation,
    needs: Needs,
    checkout: Checkout,
    root: ObjectId,
    limits: &Limits,
    cancel: &Cancel,
) -> Found {
    if needs != Needs::Taken && checkout.is_partial() {
        let lacking = lacking_below(&checkout, root, needs, cancel);
        if !lacking.is_empty() {
            return Found { lacking, ..Found::default() };
        }
    }
    let wants_pointers = preparation.lfs && checkout.may_have_lfs_pointers();
    if !wants_pointers && (needs != Needs::Taken || !checkout.is_partial()) {
        return Found::default();
    }
    let tree = Arc::new(Pretending { checkout, met: Mutex::default() });
    let (include, source) = (&preparation.include, Snapshot::Tree(tree.clone(), root));
    let gather = |like| included::gather(like, vec![(include.clone(), source.clone())], None, limits, cancel);
    let taken = preparation.like_flux.as_ref().map(gather).transpose().ok().and_then(|gathered| {
        let taker = included::Taker { limits, explain: false, cancel, scratch: None };
        Arc::into_inner(taker.take(include, &source, gathered.as_ref().map(|it| &it.rules), None).ok()?)
    });
    let Met { read, measured, .. } = std::mem::take(&mut *tree.met.lock());
    let (probes, lfs_pointers) = taken.map(|taken| (taken.probes, taken.placed.lfs_pointers)).unzip();
    Found {
        // What is read decides what else is taken, so it comes first.
        lacking: if read.is_empty() { measured } else { read },
        // Flux's rules come from files that no probe covers.
        probes: probes.filter(|_| preparation.like_flux.is_none() && needs == Needs::Taken),
        lfs_pointers: lfs_pointers.filter(|_| preparation.lfs).unwrap_or_default(),
    }
}

fn lacking_below(checkout: &Checkout, root: ObjectId, needs: Needs, cancel: &Cancel) -> HashSet<ObjectId> {
    let (mut pending, mut seen, mut lacking) = (vec![root], HashSet::new(), HashSet::new());
    while let Some(directory) = pending.pop().filter(|_| !cancel.is_set()) {
        for Entry { node, .. } in checkout.list(directory).unwrap_or_default().iter() {
            match node.kind {
                NodeKind::Directory => pending.extend(seen.insert(node.id).then_some(node.id)),
                NodeKind::Submodule => {}
                NodeKind::File | NodeKind::Executable if needs == Needs::Symlinks => {}
                _ => lacking.extend(checkout.lacks(node.id).then_some(node.id)),
            }
        }
    }
    lacking
}

/// Shows each file that is not here as empty, and notes it.
struct Pretending {
    checkout: Checkout,
    met: Mutex<Met>,
}

#[derive(Default)]
struct Met {
    directories: HashSet<ObjectId>,
    read: HashSet<ObjectId>,
    measured: HashSet<ObjectId>,
}

impl Pretending {
    fn as_empty(&self, blob: ObjectId) -> Option<(Digest, u64)> {
        self.checkout.lacks(blob).then(|| self.met.lock().measured.insert(blob)).map(|_| (Digest([0; 32]), 0))
    }
}

impl Blobs for Pretending {
    fn copy(&self, id: ObjectId, to: &mut dyn Write) -> io::Result<()> {
        if !self.checkout.lacks(id) {
            return self.checkout.copy(id, to);
        }
        self.met.lock().read.insert(id);
        Ok(())
    }
}

impl Tree for Pretending {
    /// A walk ends at the first empty symlink, so all that it could meet here are noted at once.
    fn list(&self, directory: ObjectId) -> io::Result<Arc<[Entry]>> {
        let (entries, mut met) = (self.checkout.list(directory)?, self.met.lock());
        if met.directories.insert(directory) {
            let is_read = |entry: &&Entry| match entry.node.kind {
                NodeKind::Symlink => true,
                kind => kind == NodeKind::File && *entry.name == *SOURCEIGNORE.as_bytes(),
            };
            met.read.extend(entries.iter().filter(is_read).map(|it| it.node.id).filter(|id| self.checkout.lacks(*id)));
        }
        Ok(entries)
    }

    fn known(&self, blob: ObjectId) -> Option<(Digest, u64)> {
        self.as_empty(blob).or_else(|| self.checkout.known(blob))
    }

    fn measure(&self, blob: ObjectId) -> io::Result<(Digest, u64)> {
        self.as_empty(blob).map_or_else(|| self.checkout.measure(blob), Ok)
    }

    fn is_lfs_pointer(&self, blob: ObjectId) -> bool {
        !self.checkout.lacks(blob) && self.checkout.is_lfs_pointer(blob)
    }

    fn skips_submodule(&self, submodule: ObjectId) -> bool {
        self.checkout.skips_submodule(submodule)
    }
}
