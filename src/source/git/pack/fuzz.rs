//! Packs that no Git would make, for [`crate::app::fuzz`] and for tests.

use std::io::Write;

use flate2::{Compression, write::ZlibEncoder};
use git2::{ObjectType, Oid};
use tokio_util::sync::CancellationToken;

use super::{Bases, Packs};
use crate::support::{disk, fuzz::parts, hash::Digest};

const ALLOWANCE: u64 = 1 << 20;

#[derive(Default)]
pub struct Builder {
    pub body: Vec<u8>,
    offsets: Vec<usize>,
}

fn number(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

#[cfg(test)]
pub fn delta(base_size: u64, size: u64, instructions: &[u8]) -> Vec<u8> {
    [&number(base_size), &number(size), instructions].concat()
}

/// The instruction to take a range of the base.
#[cfg(test)]
pub fn copy(start: u32, length: u32) -> Vec<u8> {
    [&[0xff], &start.to_le_bytes()[..], &length.to_le_bytes()[..3]].concat()
}

impl Builder {
    fn entry(&mut self, code: u8, base: &[u8], data: &[u8]) {
        self.offsets.push(self.body.len());
        self.body.push(0x80 | code << 4 | data.len() as u8 & 0x0f);
        self.body.extend(number(data.len() as u64 >> 4).iter().chain(base));
        let mut encoder = ZlibEncoder::new(&mut self.body, Compression::none());
        encoder.write_all(data).and_then(|()| encoder.try_finish()).unwrap();
    }

    pub fn blob(&mut self, data: &[u8]) {
        self.entry(3, &[], data);
    }

    /// A delta against the entry with this index, or against itself if there is none.
    pub fn behind(&mut self, index: usize, delta: &[u8]) {
        let mut distance = self.offsets.get(index).map_or(0, |offset| self.body.len() - offset);
        let mut bytes = vec![distance as u8 & 0x7f];
        while distance >= 0x80 {
            distance = (distance >> 7) - 1;
            bytes.insert(0, distance as u8 | 0x80);
        }
        self.entry(6, &bytes, delta);
    }

    pub fn finish(self) -> Vec<u8> {
        let mut bytes = [b"PACK\0\0\0\x02", &(self.offsets.len() as u32).to_be_bytes()[..], &self.body].concat();
        let mut hasher = sha1dc::Hasher::new();
        hasher.update(&bytes);
        bytes.extend(hasher.finalize().iter().flat_map(|digest| digest.as_ref() as &[u8]));
        bytes
    }
}

/// Adds packs to a mirror, with their checksums made right, and reads back each object that is accepted.
///
/// Each part is an entry. Its first byte says which: `b` a blob, `o` and a digit a delta against
/// that entry, `r` and a digit a delta against the id of that blob, `!` bytes as they are, `P`
/// the start of the next pack, and any other an object of some type.
pub fn pack(input: &[u8]) {
    let id_of = |data: &[u8]| Oid::hash_object(ObjectType::Blob, data).unwrap();
    let (directory, bases) = (tempfile::tempdir().unwrap(), Bases::default());
    let (mut builder, mut blobs) = (Builder::default(), Vec::new());
    for part in parts(input).take(64).chain([&b"P"[..]]) {
        let blob = |digit: &u8| blobs.get(usize::from(digit % 16)).copied().unwrap_or(id_of(b""));
        match part {
            [b'b', data @ ..] => {
                builder.blob(data);
                blobs.push(id_of(data));
            }
            [b'o', digit, delta @ ..] => builder.behind(usize::from(digit % 16), delta),
            [b'r', digit, delta @ ..] => builder.entry(7, blob(digit).as_bytes(), delta),
            [b'!', bytes @ ..] => {
                builder.offsets.push(builder.body.len());
                builder.body.extend(bytes);
            }
            [b'P', ..] if !builder.offsets.is_empty() => {
                let mut file = disk::temporary_file(directory.path()).unwrap();
                file.write_all(&std::mem::take(&mut builder).finish()).unwrap();
                let indexed =
                    Packs::open(directory.path()).unwrap().index(file, ALLOWANCE, &bases, &CancellationToken::new());
                let _ = indexed.and_then(super::IndexedPack::keep);
            }
            [code, data @ ..] => builder.entry(code % 6, &[], data),
            [] => {}
        }
    }
    let packs = Packs::open(directory.path()).unwrap();
    for id in packs.packs.iter().flat_map(|pack| pack.index.records()).map(|record| record.id) {
        let (record, mut bytes) = (packs.find(id).unwrap(), Vec::new());
        packs.copy(id, &bases, &mut bytes).unwrap();
        assert_eq!((record.size, record.digest), (bytes.len() as u64, Digest::of(&bytes)));
        assert_eq!(Oid::hash_object(record.kind, &bytes).unwrap(), id);
    }
}
