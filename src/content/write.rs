//! Puts files on disk.

use std::{fs, io, os::unix::fs::OpenOptionsExt, path::Path};

use super::compose::File;
use crate::{
    model::path,
    support::{disk, work},
};

/// Writes a listing into a directory that has none of its files, for as long as `may_go_on`.
pub fn write_files(
    files: &[File],
    directory: &Path,
    durable: bool,
    may_go_on: impl Fn() -> io::Result<()> + Sync,
) -> io::Result<()> {
    let parents: std::collections::BTreeSet<&str> = files.iter().flat_map(|file| path::ancestors(&file.path)).collect();
    parents.iter().try_for_each(|parent| fs::create_dir_all(directory.join(parent)))?;
    let threads = if durable { (files.len() / 4).min(disk::SYNC_THREADS) } else { 1 };
    work::try_map(files, threads, |file| {
        may_go_on()?;
        let mut out =
            fs::File::options().write(true).create_new(true).mode(file.mode()).open(directory.join(&*file.path))?;
        file.blob.copy(&mut out)?;
        if durable { out.sync_all() } else { Ok(()) }
    })?;
    parents.into_iter().chain([""]).filter(|_| durable).try_for_each(|parent| disk::sync(&directory.join(parent)))
}
