//! The files that an attempt wants behind its link. Everything here blocks.

use std::{collections::BTreeSet, fs, io, os::unix::fs::PermissionsExt, path::Path};

use tokio_util::sync::CancellationToken;

use super::links::Tree;
use crate::{
    content::compose::{File, Listing},
    content::write::write_files,
    model::path,
    support::hash::Digest,
};

pub struct WantedTree {
    pub listing: Listing,
    pub input: String,
    /// Cancelled when the attempt ends, as at its `timeout`.
    pub abandoned: CancellationToken,
}

impl Tree for WantedTree {
    fn input(&self) -> &str {
        &self.input
    }

    /// Whether nobody has edited, added or removed a file.
    fn is_in(&self, directory: &Path) -> bool {
        let parents: BTreeSet<&str> = self.listing.iter().flat_map(|file| path::ancestors(&file.path)).collect();
        let count = |parent: &&str| fs::read_dir(directory.join(parent)).map_or(0, Iterator::count);
        let is_real = |parent: &&str| fs::symlink_metadata(directory.join(parent)).is_ok_and(|found| found.is_dir());
        let is_intact = |file: &File| {
            let path = directory.join(&*file.path);
            !self.abandoned.is_cancelled()
                && fs::symlink_metadata(&path)
                    .is_ok_and(|found| found.is_file() && (found.permissions().mode() & 0o100 != 0) == file.executable)
                && fs::File::open(path).and_then(Digest::of_reader).is_ok_and(|(digest, _)| digest == file.blob.digest)
        };
        parents.iter().all(is_real)
            && parents.iter().chain([&""]).map(count).sum::<usize>() == parents.len() + self.listing.len()
            && self.listing.iter().all(is_intact)
    }

    fn write(&self, directory: &Path) -> io::Result<()> {
        write_files(&self.listing, directory, true, || self.is_still_wanted())
    }

    fn is_still_wanted(&self) -> io::Result<()> {
        if self.abandoned.is_cancelled() { Err(io::Error::other("the attempt was given up")) } else { Ok(()) }
    }
}
