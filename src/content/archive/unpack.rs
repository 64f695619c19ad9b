//! Unpacks an artifact, whoever made it, without leaving the given directory.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufReader, Read, Write},
    os::unix::fs::FileExt,
    path::Path,
    sync::Arc,
};

use flate2::bufread::MultiGzDecoder;

use crate::{
    content::compose::{Blob, Blobs, File, Listing, ObjectId},
    model::{
        limits::{Limits, format_size},
        path,
    },
    support::{disk, hash::BulkHasher},
};

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    #[error("{0}")]
    Invalid(String),
    #[error("the artifact has {0}")]
    Limit(String),
    #[error("cannot unpack the artifact: {0}")]
    Io(#[from] io::Error),
}

/// The files' bytes, end to end in one file that has no name. So no path from the archive ever
/// reaches the file system, and nothing is left behind by a crash.
struct Unpacked(fs::File);

impl Blobs for Unpacked {
    fn copy(&self, id: ObjectId, to: &mut dyn Write) -> io::Result<()> {
        let word = |index: usize| u64::from_le_bytes(id.0.as_chunks().0[index]);
        let (mut offset, end) = (word(0), word(0) + word(1));
        let mut buffer = vec![0; (end - offset).min(128 << 10) as usize];
        while offset < end {
            let length = buffer.len().min((end - offset) as usize);
            self.0.read_exact_at(&mut buffer[..length], offset)?;
            to.write_all(&buffer[..length])?;
            offset += length as u64;
        }
        Ok(())
    }
}

/// The regular files of a `tar.gz`, kept in `scratch` for as long as the listing lives.
///
/// As in Flux, symlinks are skipped and the last of two entries with one name wins.
pub fn unpack(archive: impl Read, scratch: &Path, limits: &Limits) -> Result<Listing, UnpackError> {
    Unpacker::new(scratch, limits, Links::Skip)?.read(archive)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Links {
    Skip,
    Refuse,
}

/// Unpacks archives into one file, and holds them to the limits together.
pub struct Unpacker<'a> {
    unpacked: Arc<Unpacked>,
    limits: &'a Limits,
    links: Links,
    /// The bytes of tar that may be read in all, and that have been.
    allowance: u64,
    spent: u64,
    offset: u64,
    files: usize,
    path_bytes: usize,
}

impl<'a> Unpacker<'a> {
    pub fn new(scratch: &Path, limits: &'a Limits, links: Links) -> io::Result<Self> {
        // Headers, long names and skipped entries cost memory and time too.
        let headers = (limits.max_files as u64).saturating_mul(4096);
        let allowance = limits.max_bundle_size.saturating_add(headers).saturating_add(64 << 10);
        let unpacked = Arc::new(Unpacked(disk::unnamed_file(scratch)?));
        Ok(Self { unpacked, limits, links, allowance, spent: 0, offset: 0, files: 0, path_bytes: 0 })
    }

    pub fn read(&mut self, archive: impl Read) -> Result<Listing, UnpackError> {
        let mut tar = MultiGzDecoder::new(BufReader::new(archive)).take(self.allowance - self.spent);
        let files = self.read_files(&mut tar);
        self.spent = self.allowance - tar.limit();
        // A tar that is cut off between two entries looks whole.
        if tar.limit() == 0 {
            let size = format_size(self.allowance);
            return Err(UnpackError::Limit(format!("more than {size} with its headers; raise --max-bundle-size")));
        }
        files.inspect(|files| self.files += files.len())
    }

    fn read_files(&mut self, tar: impl Read) -> Result<Listing, UnpackError> {
        let Self { unpacked, limits, offset, path_bytes, .. } = self;
        let mut out = io::BufWriter::with_capacity(128 << 10, &unpacked.0);
        let mut tar = tar::Archive::new(tar);
        let mut files: BTreeMap<Arc<str>, File> = BTreeMap::new();
        let (mut names, mut buffer) = (LongNames::default(), vec![0; 128 << 10]);
        for entry in tar.entries()?.raw(true) {
            let mut entry = entry?;
            let Some(name) = names.name_of(&mut entry)? else { continue };
            let kind = entry.header().entry_type();
            *path_bytes += name.len();
            limits.check_paths(*path_bytes).map_err(UnpackError::Limit)?;
            limits.check_content(0, entry.size()).map_err(UnpackError::Limit)?;
            if kind.is_dir() || (kind.is_symlink() && self.links == Links::Skip) {
                continue;
            }
            let path = name.trim_start_matches("./");
            let defect = path::defect(path).or((kind.is_symlink() || kind.is_hard_link()).then_some("is a link"));
            let defect = defect.or((!kind.is_file()).then_some("is not a regular file"));
            if let Some(defect) = defect {
                return Err(UnpackError::Invalid(format!("{path:?} in the archive {defect}")));
            }
            let size = entry.size();
            limits
                .check_content(self.files + files.len() + 1, offset.saturating_add(size))
                .map_err(UnpackError::Limit)?;
            let (mut hasher, mut left) = (BulkHasher::default(), size);
            while left > 0 {
                let piece = &mut buffer[..left.min(128 << 10) as usize];
                entry.read_exact(piece)?;
                hasher.update(&*piece);
                out.write_all(piece)?;
                left -= piece.len() as u64;
            }
            let mut id = [0; 32];
            id[..16].copy_from_slice(&[offset.to_le_bytes(), size.to_le_bytes()].concat());
            let blob = Blob::stored(unpacked.clone(), ObjectId(id), hasher.finish(), size);
            let path: Arc<str> = path.into();
            files.insert(path.clone(), File { path, executable: entry.header().mode()? & 0o100 != 0, blob });
            *offset += size;
        }
        out.flush()?;
        if let Some(clash) =
            files.keys().flat_map(|below| path::ancestors(below)).find(|above| files.contains_key(*above))
        {
            return Err(UnpackError::Invalid(format!("{clash:?} in the archive is both a file and a directory")));
        }
        Ok(files.into_values().collect())
    }
}

/// Reads the entries that carry the next entry's name. The tar crate would read them too, but
/// into memory whatever their size.
#[derive(Default)]
struct LongNames(Option<Vec<u8>>);

impl LongNames {
    const MAX_SIZE: u64 = 1 << 20;

    /// The entry's name, or nothing if it only describes other entries.
    fn name_of(&mut self, entry: &mut tar::Entry<'_, impl Read>) -> Result<Option<String>, UnpackError> {
        let kind = entry.header().entry_type();
        if kind.is_gnu_longlink() || kind.is_pax_global_extensions() {
            return Ok(None);
        }
        if !kind.is_gnu_longname() && !kind.is_pax_local_extensions() {
            let name = self.0.take().unwrap_or_else(|| entry.header().path_bytes().into_owned());
            return String::from_utf8(name).map(Some).map_err(|error| {
                let name = String::from_utf8_lossy(error.as_bytes());
                UnpackError::Invalid(format!("{name:?} in the archive has a name that is not UTF-8"))
            });
        }
        if entry.size() > Self::MAX_SIZE {
            return Err(UnpackError::Limit("a tar header of more than 1 MiB".into()));
        }
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes)?;
        self.0 = if kind.is_gnu_longname() {
            bytes.split(|byte| *byte == 0).next().map(<[u8]>::to_vec)
        } else {
            let mut records = tar::PaxExtensions::new(&bytes).flatten();
            records.find(|record| record.key_bytes() == b"path").map(|record| record.value_bytes().to_vec())
        };
        Ok(None)
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compression, write::GzEncoder};
    use tar::EntryType;

    use super::*;

    fn unpacked(entries: &[(&str, EntryType, &str)], limits: &Limits) -> Result<Vec<(String, Vec<u8>)>, String> {
        let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (name, kind, text) in entries {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(*kind);
            header.set_mode(0o600);
            header.set_size(text.len() as u64);
            header.set_cksum();
            builder.append(&header, text.as_bytes()).unwrap();
        }
        let bytes = builder.into_inner().unwrap().finish().unwrap();
        let files = unpack(&bytes[..], &std::env::temp_dir(), limits).map_err(|error| error.to_string())?;
        Ok(files.iter().map(|file| (file.path.to_string(), file.blob.read().unwrap())).collect())
    }

    #[test]
    fn reads_long_names_skips_symlinks_and_lets_the_last_duplicate_win() {
        let entries = [
            (".", EntryType::Directory, ""),
            ("./a", EntryType::Regular, "old"),
            ("link", EntryType::Symlink, ""),
            ("././@LongLink", EntryType::GNULongName, "gnu\0"),
            ("cut", EntryType::Regular, "1"),
            ("header", EntryType::XHeader, "12 path=pax\n"),
            ("cut", EntryType::Regular, "2"),
            ("a", EntryType::Regular, "new"),
        ];
        let expected = [("a", "new"), ("gnu", "1"), ("pax", "2")].map(|(path, text)| (path.to_owned(), text.into()));
        assert_eq!(unpacked(&entries, &Limits::default()).unwrap(), expected);
    }

    #[test]
    fn refuses_what_could_leave_the_directory_or_fill_the_disk() {
        let limits = Limits { max_files: 2, max_bundle_size: 4, ..Limits::default() };
        let regular = |name| (name, EntryType::Regular, "x");
        for (entries, expected) in [
            (vec![regular("../up")], "\"../up\""),
            (vec![regular("/etc/x")], "\"/etc/x\""),
            (vec![("fifo", EntryType::Fifo, "")], "not a regular file"),
            (vec![regular("a"), regular("a/b")], "both a file and a directory"),
            (vec![regular("a"), regular("b"), regular("c")], "--max-files"),
            (vec![("big", EntryType::Regular, "12345")], "--max-bundle-size"),
        ] {
            let error = unpacked(&entries, &limits).unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn entries_that_are_no_files_count_and_never_hide_the_rest() {
        let limits = Limits { max_files: 2, max_bundle_size: 1024, ..Limits::default() };
        let mut entries = vec![("d", EntryType::Directory, ""); 200];
        entries.push(("last", EntryType::Regular, "x"));
        assert!(unpacked(&entries, &limits).unwrap_err().contains("with its headers; raise --max-bundle-size"));
    }

    #[test]
    fn long_paths_count_together() {
        let limits = Limits { max_files: 1000, ..Limits::default() };
        let names: Vec<String> = (0..400).map(|index| format!("{}{index}", "directory/".repeat(300))).collect();
        let entry = |name| [("long", EntryType::GNULongName, name), ("cut", EntryType::Regular, "")];
        let entries: Vec<_> = names.iter().map(String::as_str).flat_map(entry).collect();
        assert!(unpacked(&entries, &limits).unwrap_err().contains("1 MiB of paths"));
    }
}
