//! Adds a downloaded pack to a directory of objects.

use std::{
    fs,
    io::{self, BufReader, Seek},
};

use git2::Indexer;
use tokio_util::sync::CancellationToken;

use super::{Error, Objects};
use crate::disk;

/// Checks and indexes `pack`, completing it from `objects` if it is thin. Blocks.
pub fn index(mut pack: fs::File, objects: &Objects, cancel: &CancellationToken) -> Result<(), Error> {
    let packs = objects.directory().join("pack");
    fs::create_dir_all(&packs).map_err(Error::storage)?;
    let staging = tempfile::tempdir_in(objects.directory()).map_err(Error::storage)?;
    let rejected = |message: &str| {
        if message.contains("No space left") {
            Error::storage(message)
        } else {
            Error::unreachable(format!("the pack that it sent is unusable ({message}); it will be tried again"))
        }
    };
    let database = objects.database().map_err(|error| Error::storage(error.message()))?;
    // No connectivity check: at depth 1 the parents are missing on purpose.
    let mut indexer =
        Indexer::new(Some(&database), staging.path(), 0o644, false).map_err(|error| Error::storage(error.message()))?;
    indexer.progress(|_| !cancel.is_cancelled());
    pack.rewind().map_err(Error::storage)?;
    io::copy(&mut BufReader::with_capacity(256 << 10, pack), &mut indexer)
        .map_err(|error| rejected(&error.to_string()))?;
    indexer.commit().map_err(|error| rejected(error.message()))?;

    // A reader finds a pack by its index, so that moves last.
    let mut names = disk::names(staging.path());
    names.sort_by_key(|name| name.ends_with(".idx"));
    for name in names {
        fs::rename(staging.path().join(&name), packs.join(&name)).map_err(Error::storage)?;
    }
    objects.close();
    Ok(())
}

/// The size of each pack in `objects`. Blocks.
pub fn sizes(objects: &Objects) -> Vec<u64> {
    let packs = objects.directory().join("pack");
    let names = disk::names(&packs).into_iter().filter(|name| name.ends_with(".pack"));
    names.filter_map(|name| Some(fs::metadata(packs.join(name)).ok()?.len())).collect()
}
