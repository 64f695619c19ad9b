//! The files that an attempt wants behind its link. Everything here blocks.

use std::{collections::BTreeSet, fs, io, os::unix::fs::PermissionsExt, path::Path};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    links::Tree,
    root::{Root, Staged},
    spare::{Checked, Spare},
};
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
    /// A copy of the linked revision, if that is known to have other files.
    pub spare: Mutex<Option<Spare>>,
    /// The files that were taken over from it.
    pub reused: Mutex<Vec<Checked>>,
}

pub fn is_intact(path: &Path, file: &File) -> bool {
    fs::symlink_metadata(path)
        .is_ok_and(|found| found.is_file() && (found.permissions().mode() & 0o100 != 0) == file.executable)
        && fs::File::open(path).and_then(Digest::of_reader).is_ok_and(|(digest, _)| digest == file.blob.digest)
}

impl Tree for WantedTree {
    fn input(&self) -> &str {
        &self.input
    }

    /// Whether nobody has edited, added or removed a file.
    fn is_in(&self, directory: &Path) -> bool {
        if self.spare.lock().is_some() {
            return false;
        }
        let parents: BTreeSet<&str> = self.listing.iter().flat_map(|file| path::ancestors(&file.path)).collect();
        let count = |parent: &&str| fs::read_dir(directory.join(parent)).map_or(0, Iterator::count);
        let is_real = |parent: &&str| fs::symlink_metadata(directory.join(parent)).is_ok_and(|found| found.is_dir());
        let is_intact = |file: &File| !self.abandoned.is_cancelled() && is_intact(&directory.join(&*file.path), file);
        parents.iter().all(is_real)
            && parents.iter().chain([&""]).map(count).sum::<usize>() == parents.len() + self.listing.len()
            && self.listing.iter().all(is_intact)
    }

    fn write(&self, root: &Root) -> io::Result<Staged> {
        let spare = self.spare.lock().take().filter(Spare::has_its_directories);
        let (staged, reused) = match spare {
            Some(spare) => spare.reduce_to(&self.listing)?,
            None => (root.stage()?, Vec::new()),
        };
        let mut kept = reused.iter().peekable();
        let lacking: Vec<File> =
            self.listing.iter().filter(|file| kept.next_if(|it| it.is(file)).is_none()).cloned().collect();
        write_files(&lacking, &staged.path, true, || self.is_still_wanted())?;
        *self.reused.lock() = reused;
        Ok(staged)
    }

    fn is_still_wanted(&self) -> io::Result<()> {
        if self.abandoned.is_cancelled() { Err(io::Error::other("the attempt was given up")) } else { Ok(()) }
    }
}
