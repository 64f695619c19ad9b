//! Checks that contenders did the same work.

use std::{collections::BTreeMap, io::Read};

use crate::support::digest;

/// The digest of each regular file.
fn contents(archive: &[u8]) -> BTreeMap<String, String> {
    let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(archive));
    let files = tar.entries().unwrap().map(Result::unwrap).filter(|entry| entry.header().entry_type().is_file());
    let summarize = |mut entry: tar::Entry<'_, _>| {
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().to_str().unwrap().trim_start_matches("./").to_owned(), digest(&bytes))
    };
    files.map(summarize).collect()
}

/// Returns how many files each holds.
pub fn assert_same_files(ours: &[u8], theirs: &[u8]) -> usize {
    let (ours, theirs) = (contents(ours), contents(theirs));
    let different = ours.keys().chain(theirs.keys()).find(|path| ours.get(*path) != theirs.get(*path));
    assert_eq!(different, None, "the archives differ in this file");
    assert!(!ours.is_empty(), "the archives are empty");
    ours.len()
}
