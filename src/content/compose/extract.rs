//! An include's `unpack`: from its archives to what they hold.

use std::{collections::BTreeMap, io::Seek, path::Path, sync::Arc};

use super::{Error, File, Listing, Placed};
use crate::{
    content::archive::{Links, UnpackError, Unpacker},
    model::{OnConflict, limits::Limits, path},
    support::{cancel::Cancel, disk},
};

/// The contents of all archives under one root, wherever each archive lay.
pub fn extract(
    archives: &Placed,
    on_conflict: OnConflict,
    scratch: &Path,
    limits: &Limits,
    cancel: &Cancel,
) -> Result<Listing, Error> {
    if let Some((pointer, _)) = archives.lfs_pointers.first() {
        return Err(Error::Invalid(format!("{pointer:?} is a Git LFS pointer, and no archive; remove git.lfs: false")));
    }
    let mut unpacker = Unpacker::new(scratch, limits, Links::Refuse)?;
    let mut contents: BTreeMap<Arc<str>, (File, &str)> = BTreeMap::new();
    for archive in archives.files.iter() {
        let name = &*archive.path;
        if !name.ends_with(".tar.gz") && !name.ends_with(".tgz") {
            return Err(Error::Invalid(format!("{name:?} is no .tar.gz or .tgz to unpack; select only archives")));
        }
        let mut copy = disk::unnamed_file(scratch)?;
        archive.blob.copy(&mut cancel.guard(&mut copy))?;
        copy.rewind()?;
        for file in unpacker.read(cancel.guard(copy)).map_err(|error| blame(name, error))?.iter() {
            if let Some((earlier, other)) = contents.insert(file.path.clone(), (file.clone(), name))
                && (earlier.blob.digest, earlier.executable) != (file.blob.digest, file.executable)
                && on_conflict != OnConflict::Overwrite
            {
                return Err(Error::Invalid(format!(
                    "{other:?} and {name:?} differ in {:?}; give each an include, or set onConflict: Overwrite",
                    file.path
                )));
            }
        }
    }
    if let Some(clash) = contents.keys().flat_map(|it| path::ancestors(it)).find(|it| contents.contains_key(*it)) {
        return Err(Error::Invalid(format!("{clash:?} is a file in one archive and a directory in another")));
    }
    Ok(contents.into_values().map(|(file, _)| file).collect())
}

fn blame(archive: &str, error: UnpackError) -> Error {
    match error {
        UnpackError::Invalid(why) => {
            Error::Invalid(format!("{archive:?} cannot be unpacked: {why}; pack it without that"))
        }
        UnpackError::Limit(why) => Error::Limit(format!("{archive:?} takes the include to {why}")),
        UnpackError::Io(error) if error.raw_os_error().is_some() => Error::Read(error),
        UnpackError::Io(_) => Error::Invalid(format!("{archive:?} is not a whole tar.gz; pack it again")),
    }
}
