//! What is known of each object in a pack. Unlike Git's index, this has each object's SHA-256, so
//! that a revision is computed without reading a file.

use git2::{ObjectType, Oid};

use super::entry::object_type;
use crate::support::hash::{BulkHasher, Digest};

/// Part of the checksum, so that an index of another format counts as damaged and is fetched anew.
const FORMAT: &[u8] = b"index 1";
const RECORD: usize = 70;

#[derive(Clone, Copy)]
pub struct Record {
    pub id: Oid,
    pub digest: Digest,
    pub offset: u64,
    pub size: u64,
    pub kind: ObjectType,
    pub is_lfs_pointer: bool,
}

/// Records sorted by id, then a checksum.
pub struct Index(Vec<u8>);

impl Index {
    pub fn new(mut records: Vec<Record>) -> Self {
        records.sort_by_key(|record| record.id);
        records.dedup_by_key(|record| record.id);
        let mut bytes = Vec::with_capacity(records.len() * RECORD + 32);
        for Record { id, digest, offset, size, kind, is_lfs_pointer } in records {
            let flags = [kind.raw() as u8, is_lfs_pointer.into()];
            for field in [id.as_bytes(), &digest.0, &offset.to_le_bytes(), &size.to_le_bytes(), &flags] {
                bytes.extend(field);
            }
        }
        bytes.extend(checksum_of(&bytes).0);
        Self(bytes)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn decode(bytes: Vec<u8>) -> Option<Self> {
        let (records, checksum) = bytes.split_last_chunk()?;
        (checksum_of(records).0 == *checksum).then_some(Self(bytes))
    }

    pub fn records(&self) -> impl Iterator<Item = Record> {
        self.0.as_chunks::<RECORD>().0.iter().filter_map(Record::decode)
    }

    pub fn has_lfs_pointers(&self) -> bool {
        self.0.as_chunks::<RECORD>().0.iter().any(|record| record[69] != 0)
    }

    pub fn find(&self, id: Oid) -> Option<Record> {
        let (records, _) = self.0.as_chunks::<RECORD>();
        // As numbers, which is several times as quick as comparing bytes.
        let key = |id: &[u8]| {
            (id.first_chunk().copied().map(u128::from_be_bytes), id[..20].last_chunk().copied().map(u32::from_be_bytes))
        };
        Record::decode(&records[records.binary_search_by_key(&key(id.as_bytes()), |record| key(record)).ok()?])
    }
}

impl Record {
    fn decode(record: &[u8; RECORD]) -> Option<Self> {
        let word = |at: usize| record[at..].first_chunk().copied().map(u64::from_le_bytes);
        Some(Self {
            id: Oid::from_bytes(&record[..20]).ok()?,
            digest: Digest(*record[20..].first_chunk()?),
            offset: word(52)?,
            size: word(60)?,
            kind: object_type(record[68])?,
            is_lfs_pointer: record[69] != 0,
        })
    }
}

fn checksum_of(records: &[u8]) -> Digest {
    let mut hasher = BulkHasher::default();
    for part in [FORMAT, records] {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hasher.finish()
}
