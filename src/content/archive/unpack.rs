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

use super::scan::{Links, Member, Scanner, UnpackError};
use crate::{
    content::compose::{Blob, Blobs, File, Listing, ObjectId},
    model::{limits::Limits, path},
    support::disk,
};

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

/// Unpacks archives into one file, and holds them to the limits together.
pub struct Unpacker<'a> {
    unpacked: Arc<Unpacked>,
    scanner: Scanner<'a>,
    offset: u64,
}

impl<'a> Unpacker<'a> {
    pub fn new(scratch: &Path, limits: &'a Limits, links: Links) -> io::Result<Self> {
        let unpacked = Arc::new(Unpacked(disk::unnamed_file(scratch)?));
        Ok(Self { unpacked, scanner: Scanner::new(limits, links), offset: 0 })
    }

    pub fn read(&mut self, archive: impl Read) -> Result<Listing, UnpackError> {
        let mut out = io::BufWriter::with_capacity(128 << 10, &self.unpacked.0);
        let (members, _) = self.scanner.scan(MultiGzDecoder::new(BufReader::new(archive)), &mut out)?;
        out.flush()?;
        let mut files: BTreeMap<Arc<str>, File> = BTreeMap::new();
        for Member { path, executable, digest, size, .. } in members {
            let mut id = [0; 32];
            id[..16].copy_from_slice(&[self.offset.to_le_bytes(), size.to_le_bytes()].concat());
            let blob = Blob::stored(self.unpacked.clone(), ObjectId(id), digest, size);
            files.insert(path.clone(), File { path, executable, blob });
            self.offset += size;
        }
        if let Some(clash) =
            files.keys().flat_map(|below| path::ancestors(below)).find(|above| files.contains_key(*above))
        {
            return Err(UnpackError::Invalid(format!("{clash:?} in the archive is both a file and a directory")));
        }
        Ok(files.into_values().collect())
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
