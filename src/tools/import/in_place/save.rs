//! Writes all of the changed files, or none.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use super::Rewritten;
use crate::support::disk;

/// `files` has paths of the tree. Blocks.
pub fn save(files: &BTreeMap<String, Rewritten>) -> Result<(), String> {
    let (mut made, mut placed) = (Vec::new(), Vec::new());
    let Err((path, error)) = stage_and_place(files, &mut made, &mut placed) else { return Ok(()) };
    let mut stuck = Vec::new();
    for (path, former) in placed {
        let undone = match former {
            Some(former) => former.persist(&path).map(drop).map_err(|error| error.error),
            None => fs::remove_file(&path),
        };
        stuck.extend(undone.is_err().then(|| path.display().to_string()));
    }
    made.iter().rev().for_each(|directory| drop(fs::remove_dir(directory)));
    let state = if stuck.is_empty() { "no file was changed".into() } else { format!("restore {}", stuck.join(", ")) };
    Err(format!("cannot write {}: {error}; {state}", path.display()))
}

/// `made` gets the new directories, and `placed` each written file with a copy of what it held.
fn stage_and_place(
    files: &BTreeMap<String, Rewritten>,
    made: &mut Vec<PathBuf>,
    placed: &mut Vec<(PathBuf, Option<NamedTempFile>)>,
) -> Result<(), (PathBuf, io::Error)> {
    let mut staged = Vec::new();
    for (file, rewritten) in files {
        let path = Path::new("/").join(file);
        let copies = stage(&path, rewritten, made).map_err(|error| (path.clone(), error))?;
        staged.push((path, copies));
    }
    for (path, (new, former)) in staged {
        new.persist(&path).map_err(|error| (path.clone(), error.error))?;
        placed.push((path, former));
    }
    Ok(())
}

/// The new content and the former, each beside the file.
fn stage(path: &Path, file: &Rewritten, made: &mut Vec<PathBuf>) -> io::Result<(NamedTempFile, Option<NamedTempFile>)> {
    let directory = path.parent().unwrap_or(path);
    let missing = Vec::from_iter(directory.ancestors().take_while(|above| fs::symlink_metadata(above).is_err()));
    let nearest = directory.ancestors().nth(missing.len()).unwrap_or(directory);
    let found = fs::symlink_metadata(path).ok();
    if fs::canonicalize(nearest)? != nearest || found.as_ref().is_some_and(|it| !it.is_file()) {
        return Err(io::Error::other("a link or a directory is in its way"));
    }
    if found.as_ref().map(|_| fs::read(path)).transpose()? != file.before {
        return Err(io::Error::other("it has changed since it was read"));
    }
    for directory in missing.into_iter().rev() {
        fs::create_dir(directory)?;
        made.push(directory.to_owned());
    }
    let copy = |bytes: &Vec<u8>| {
        let mut copy = disk::temporary_file(directory)?;
        copy.write_all(bytes)?;
        found.iter().try_for_each(|it| copy.as_file().set_permissions(it.permissions()))?;
        Ok::<_, io::Error>(copy)
    };
    Ok((copy(&file.after)?, file.before.as_ref().map(copy).transpose()?))
}
