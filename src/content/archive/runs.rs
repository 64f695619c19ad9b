//! Runs: stretches of the tar that are deflated on their own.
//!
//! Where a run ends depends on the paths and sizes near it, not on its place in the archive, so an
//! edit changes one run and leaves the others to the cache.

use std::io::{self, Write};

use crate::{
    content::compose::File,
    model::path,
    support::hash::{Digest, Hasher},
};

/// Changes whenever the bytes of a run might: with the tar layout or the compressor's settings.
const FORMAT: &str = concat!("run 2 ", env!("CARGO_PKG_VERSION"));
const FILES_PER_RUN: u64 = 32;
/// A file of this size always ends its run, and a smaller one does so in proportion.
const BYTES_PER_RUN: u64 = 256 << 10;
const MAX_RUN_BYTES: u64 = 1 << 20;
pub const BLOCK: u64 = 512;

pub struct Run<'a> {
    pub id: Digest,
    pub files: &'a [File],
    /// The path before the run, whose directories are already in the archive.
    previous: &'a str,
}

pub fn plan(files: &[File]) -> Vec<Run<'_>> {
    let mut runs = Vec::new();
    let (mut start, mut bytes) = (0usize, 0);
    for (index, file) in files.iter().enumerate() {
        bytes += file.blob.size;
        let next_is_large = files.get(index + 1).is_none_or(|next| next.blob.size >= MAX_RUN_BYTES);
        if next_is_large || bytes >= MAX_RUN_BYTES || ends_run(file) {
            let previous = start.checked_sub(1).map_or("", |before| &*files[before].path);
            runs.push(Run::new(&files[start..=index], previous));
            (start, bytes) = (index + 1, 0);
        }
    }
    runs
}

pub fn run_ids(files: &[File]) -> Vec<Digest> {
    plan(files).iter().map(|run| run.id).collect()
}

fn ends_run(file: &File) -> bool {
    let [a, b, c, d, ..] = Digest::of(&*file.path).0;
    let draw = u64::from(u32::from_le_bytes([a, b, c, d])) % BYTES_PER_RUN;
    // Sizes count by powers of two, so that an ordinary edit does not move a boundary.
    let size = file.blob.size.checked_ilog2().map_or(0, |bits| 1 << bits);
    draw < size.max(BYTES_PER_RUN / FILES_PER_RUN)
}

impl<'a> Run<'a> {
    fn new(files: &'a [File], previous: &'a str) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(FORMAT);
        for directory in files.first().into_iter().flat_map(|first| new_directories(&first.path, previous)) {
            hasher.update(directory);
            hasher.update([0]);
        }
        hasher.update(crate::content::compose::checksum(files).0);
        Self { id: hasher.finish(), files, previous }
    }

    pub fn bytes(&self) -> u64 {
        self.files.iter().map(|file| file.blob.size + BLOCK).sum()
    }

    pub fn write_tar(&self, to: &mut dyn Write) -> io::Result<()> {
        let mut previous = self.previous;
        for file in self.files {
            for directory in new_directories(&file.path, previous) {
                write_directory(to, directory)?;
            }
            write_header(to, &file.path, tar::EntryType::Regular, file.mode(), file.blob.size)?;
            file.blob.copy(to)?;
            let padding = file.blob.size.next_multiple_of(BLOCK) - file.blob.size;
            to.write_all(&[0; BLOCK as usize][..padding as usize])?;
            previous = &file.path;
        }
        Ok(())
    }
}

/// The directories of `path` that the path before it in a listing is not in.
pub fn new_directories<'a>(path: &'a str, previous: &'a str) -> impl Iterator<Item = &'a str> {
    path::ancestors(path).filter(move |directory| path::below(previous, directory).is_none())
}

pub fn write_directory(to: &mut dyn Write, path: &str) -> io::Result<()> {
    write_header(to, &format!("{path}/"), tar::EntryType::Directory, 0o755, 0)
}

fn write_header(to: &mut dyn Write, path: &str, kind: tar::EntryType, mode: u32, size: u64) -> io::Result<()> {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode);
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header.set_mtime(0);
    // The builder knows how to spell long names. With no data it writes only headers, and its own
    // end marker goes to a buffer that is already copied.
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_data(&mut header, path, io::empty())?;
    to.write_all(builder.get_ref())
}
