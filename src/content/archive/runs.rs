//! Runs: stretches of the tar that are deflated on their own, and cached.
//!
//! Where a run ends depends on the paths and sizes near it, not on its place in the archive, so an
//! edit changes one run and leaves the others to the cache.

use std::{
    collections::HashSet,
    fs,
    io::{self, Read, Seek, SeekFrom, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    time::Duration,
};

use super::deflate::{Counted, deflate};
use crate::{
    content::compose::File,
    model::path,
    support::{
        cancel::Cancel,
        disk,
        hash::{Digest, Hasher},
        metrics::METRICS,
    },
};

/// Changes whenever the bytes of a run might: with the tar layout or the compressor's settings.
const FORMAT: &str = concat!("run 1 ", env!("CARGO_PKG_VERSION"));
const FILES_PER_RUN: u64 = 32;
/// A file of this size always ends its run, and a smaller one does so in proportion.
const BYTES_PER_RUN: u64 = 1 << 20;
const MAX_RUN_BYTES: u64 = 4 << 20;
const BLOCK: u64 = 512;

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

    fn write_tar(&self, to: &mut dyn Write) -> io::Result<()> {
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

fn new_directories<'a>(path: &'a str, previous: &'a str) -> impl Iterator<Item = &'a str> {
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

/// A deflated run, open so that a sweep cannot take it away.
pub struct Deflated {
    file: fs::File,
    pub summary: Summary,
}

/// Stands at the start of a run's file.
#[derive(Clone, Copy)]
pub struct Summary {
    pub tar_length: u64,
    pub tar_crc: u32,
    deflated_length: u64,
    deflated_crc: u32,
}

impl Summary {
    const LENGTH: usize = 32;

    fn to_bytes(self) -> Vec<u8> {
        let words = [self.tar_length, self.tar_crc.into(), self.deflated_length, self.deflated_crc.into()];
        words.into_iter().flat_map(u64::to_le_bytes).collect()
    }

    fn from_bytes(bytes: &[u8; Self::LENGTH]) -> Self {
        let word = |index: usize| u64::from_le_bytes(bytes.as_chunks().0[index]);
        Self { tar_length: word(0), tar_crc: word(1) as u32, deflated_length: word(2), deflated_crc: word(3) as u32 }
    }

    /// Ties the stored checksum to the run and to the other fields, so that it guards them too.
    fn seal(&self, id: Digest, mut crc: crc32fast::Hasher) -> u32 {
        crc.update(&id.0);
        crc.update(&Self { deflated_crc: 0, ..*self }.to_bytes());
        crc.finalize()
    }
}

impl Deflated {
    pub fn copy(&mut self, to: &mut impl Write, buffer: &mut [u8]) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(Summary::LENGTH as u64))?;
        loop {
            match self.file.read(buffer)? {
                0 => return Ok(()),
                length => to.write_all(&buffer[..length])?,
            }
        }
    }
}

/// Runs on disk, by id. They are not synced: a damaged one is noticed and made again.
pub struct RunCache {
    directory: PathBuf,
}

impl RunCache {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    pub(super) fn has(&self, run: &Run<'_>) -> bool {
        self.directory.join(run.id.hex()).exists()
    }

    /// The run from the cache if it is there and whole; otherwise deflated now.
    pub(super) fn get(&self, run: &Run<'_>, buffer: &mut [u8], cancel: &Cancel) -> io::Result<Deflated> {
        match self.load(run.id, buffer) {
            Ok(Some(deflated)) => Ok(deflated),
            _ => self.deflate(run, cancel),
        }
    }

    fn load(&self, id: Digest, buffer: &mut [u8]) -> io::Result<Option<Deflated>> {
        let mut file = fs::File::open(self.directory.join(id.hex()))?;
        let mut bytes = [0; Summary::LENGTH];
        file.read_exact(&mut bytes)?;
        let mut deflated = Deflated { file, summary: Summary::from_bytes(&bytes) };
        let mut counted = Counted::new(io::sink());
        deflated.copy(&mut counted, buffer)?;
        let summary = deflated.summary;
        let whole = counted.length == summary.deflated_length && summary.seal(id, counted.crc) == summary.deflated_crc;
        Ok(whole.then_some(deflated))
    }

    pub(super) fn deflate(&self, run: &Run<'_>, cancel: &Cancel) -> io::Result<Deflated> {
        let mut temporary = disk::temporary_file(&self.directory)?;
        temporary.write_all(&[0; Summary::LENGTH])?;
        let mut deflated = Counted::new(temporary.as_file_mut());
        let (tar_length, tar_crc) = deflate(&mut deflated, |tar| run.write_tar(&mut cancel.guard(tar)))?;
        let mut summary = Summary { tar_length, tar_crc, deflated_length: deflated.length, deflated_crc: 0 };
        summary.deflated_crc = summary.seal(run.id, deflated.crc);
        temporary.as_file().write_all_at(&summary.to_bytes(), 0)?;
        METRICS.runs_compressed.inc();
        Ok(Deflated { file: temporary.persist(self.directory.join(run.id.hex()))?, summary })
    }

    /// Removes the runs that are not in `used` and are older than `grace`.
    pub fn sweep(&self, used: &HashSet<Digest>, grace: Duration) {
        disk::sweep(&self.directory, grace, |name| Digest::parse(name).is_some_and(|id| used.contains(&id)));
    }
}
