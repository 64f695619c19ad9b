use std::{
    collections::HashSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

/// Every file below a directory. What vanishes meanwhile is passed over.
pub fn files_below(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let below = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => files_below(&entry.path()),
        _ => vec![entry.path()],
    };
    entries.flat_map(below).collect()
}

/// The bytes that its files take, with hard links counted once.
pub fn usage(directory: &Path) -> u64 {
    let (files, mut seen) = (files_below(directory), HashSet::new());
    let found = files.iter().filter_map(|file| fs::symlink_metadata(file).ok());
    found.filter(|it| seen.insert(it.ino())).map(|it| it.blocks() * 512).sum()
}
