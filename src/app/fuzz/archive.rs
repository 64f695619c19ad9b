use std::io::Write;

use flate2::{Compression, write::GzEncoder};

use crate::{
    content::archive::unpack,
    model::{limits::Limits, path},
    support::{
        fuzz::{first_line, parts},
        hash::Digest,
    },
};

/// Unpacks the input as it is, and as a tar whose checksums are right.
///
/// Each part is an entry: a line with the type's byte and the name, then the content. After `!`
/// instead of a type come the bytes of a header.
pub fn archive(input: &[u8]) {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::none());
    for (line, content) in parts(input).map(first_line) {
        let (mut header, (kind, name)) = (tar::Header::new_gnu(), line.split_first().unwrap_or((&b'0', &[])));
        header.set_entry_type(tar::EntryType::new(*kind));
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        let length = name.len().min(if *kind == b'!' { 512 } else { 100 });
        header.as_mut_bytes()[..length].copy_from_slice(&name[..length]);
        header.set_cksum();
        let padding = vec![0; content.len().next_multiple_of(512) - content.len()];
        gzip.write_all(&[header.as_bytes(), content, &padding].concat()).unwrap();
    }
    check(input);
    check(&gzip.finish().unwrap());
}

fn check(archive: &[u8]) {
    let limits = Limits { max_files: 8, max_bundle_size: 2048, ..Limits::default() };
    let Ok(files) = unpack(archive, &std::env::temp_dir(), &limits) else { return };
    limits.check_content(files.len(), files.iter().map(|file| file.blob.size).sum()).unwrap();
    assert!(files.is_sorted_by(|a, b| a.path < b.path));
    for file in files.iter() {
        assert_eq!(path::clean(&file.path).as_deref(), Ok(&*file.path));
        assert!(files.iter().all(|other| path::below(&other.path, &file.path).is_none()));
        let bytes = file.blob.read().unwrap();
        assert_eq!((Digest::of(&bytes), bytes.len() as u64), (file.blob.digest, file.blob.size));
    }
}
