//! File operations that several parts need. All of them block.

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
    time::Duration,
};

use tempfile::NamedTempFile;

/// A file that is removed unless it is persisted. Creates `directory` if needed.
pub fn temporary_file(directory: &Path) -> io::Result<NamedTempFile> {
    let create = || tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o644)).tempfile_in(directory);
    create().or_else(|_| fs::create_dir_all(directory).and_then(|()| create()))
}

/// A file without a name, which no crash can leave behind. Creates `directory` if needed.
pub fn unnamed_file(directory: &Path) -> io::Result<fs::File> {
    fs::create_dir_all(directory)?;
    tempfile::tempfile_in(directory)
}

/// Makes a directory's entries, or a file's bytes, durable.
pub fn sync(path: &Path) -> io::Result<()> {
    fs::File::open(path)?.sync_all()
}

/// Removes a file, a symlink or a whole directory, if it is there.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// The names in a directory; none if it cannot be read.
pub fn names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// Removes the entries that `keep` does not name and that were last changed at least `grace` ago.
pub fn sweep(directory: &Path, grace: Duration, keep: impl Fn(&str) -> bool) {
    for name in names(directory).into_iter().filter(|name| !keep(name)) {
        let path = directory.join(name);
        let modified = fs::symlink_metadata(&path).and_then(|metadata| metadata.modified());
        if modified.is_ok_and(|at| at.elapsed().unwrap_or_default() >= grace)
            && let Err(error) = remove(&path)
        {
            tracing::warn!(path = %path.display(), %error, "cannot remove an unused file");
        }
    }
}

/// Creates a private data directory and holds it against other processes until the file is dropped.
pub fn lock(directory: &Path, lock_name: &str) -> io::Result<fs::File> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let file = fs::File::create(directory.join(lock_name))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(fs::TryLockError::Error(error)) => Err(error),
        Err(fs::TryLockError::WouldBlock) => Err(io::Error::other(
            "another sheaf process is using it; stop that one, or give this one its own --data-dir",
        )),
    }
}
