//! Archives to unpack.

use flate2::{Compression, write::GzEncoder};
use tar::EntryType;

pub fn archive(entries: &[(&str, EntryType, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (name, kind, text) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o644);
        header.set_size(text.len() as u64);
        header.set_cksum();
        builder.append(&header, text.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

pub fn of_files(files: &[(&str, &str)]) -> Vec<u8> {
    archive(&files.iter().map(|(name, text)| (*name, EntryType::Regular, *text)).collect::<Vec<_>>())
}
