//! Compares listings. Whatever reads a file's bytes blocks.

use std::{cmp::Ordering, io, time::Duration};

use similar::TextDiff;

use crate::{
    content::compose::File,
    model::contents::{FileDiff, Omitted},
    support::hash::Digest,
};

const MAX_TEXT: u64 = 1 << 20;
/// After this, a patch is still right, but may be longer than it need be.
const PATIENCE: Duration = Duration::from_millis(500);

/// One path, with its file before and after.
#[derive(Clone, Copy)]
pub struct Pair<'a> {
    pub path: &'a str,
    old: Option<&'a File>,
    new: Option<&'a File>,
}

/// The paths whose bytes or mode differ, in order. Reads nothing.
pub fn differing<'a>(old: &'a [File], new: &'a [File]) -> impl Iterator<Item = Pair<'a>> {
    let (mut old, mut new) = (old.iter().peekable(), new.iter().peekable());
    let pairs = std::iter::from_fn(move || {
        let order = match (old.peek(), new.peek()) {
            (Some(old), Some(new)) => old.path.cmp(&new.path),
            (Some(_), None) => Ordering::Less,
            (None, _) => Ordering::Greater,
        };
        let (old, new) = (old.next_if(|_| order.is_le()), new.next_if(|_| order.is_ge()));
        Some(Pair { path: &old.or(new)?.path, old, new })
    });
    let gist = |file: Option<&File>| file.map(|file| (file.blob.digest, file.executable));
    pairs.filter(move |pair| gist(pair.old) != gist(pair.new))
}

pub fn text(file: &File) -> io::Result<Result<String, Omitted>> {
    if file.blob.size > MAX_TEXT {
        return Ok(Err(Omitted::TooLarge));
    }
    Ok(String::from_utf8(file.blob.read()?).ok().filter(|text| !text.contains('\0')).ok_or(Omitted::Binary))
}

/// The hunks of a unified diff.
pub fn patch(old: &str, new: &str) -> String {
    // The crate would also end a line at a lone carriage return.
    let [old, new] = [old, new].map(|text| text.split_inclusive('\n').collect::<Vec<_>>());
    TextDiff::configure().timeout(PATIENCE).newline_terminated(true).diff_slices(&old, &new).unified_diff().to_string()
}

impl Pair<'_> {
    pub fn digests(self) -> impl Iterator<Item = Digest> {
        self.old.into_iter().chain(self.new).map(|file| file.blob.digest)
    }

    /// The most bytes that [`diff`](Self::diff) reads.
    pub fn text_size(self) -> u64 {
        self.old.into_iter().chain(self.new).map(|file| file.blob.size).filter(|size| *size <= MAX_TEXT).sum()
    }

    pub fn diff(self) -> io::Result<FileDiff> {
        let mode = |file: Option<&File>| file.map(|file| format!("{:o}", file.mode()));
        let read = |file: Option<&File>| file.map_or(Ok(Ok(String::new())), text);
        let digest = |file: Option<&File>| file.map(|file| file.blob.digest);
        let (patch, omitted) = if digest(self.old) == digest(self.new) {
            (String::new(), None)
        } else {
            match (read(self.old)?, read(self.new)?) {
                (Ok(old), Ok(new)) => (patch(&old, &new), None),
                (Err(why), _) | (_, Err(why)) => (String::new(), Some(why)),
            }
        };
        Ok(FileDiff { path: self.path.to_owned(), previous_mode: mode(self.old), mode: mode(self.new), patch, omitted })
    }
}
