//! A mirror's packs, kept as the server sent them until there are too many. Everything here blocks.
//!
//! libgit2 indexes on one core, hashes each object again on each read, and holds it whole.

mod base;
mod entry;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod index;
mod links;
mod repack;
mod scan;

use std::{
    fs,
    io::{self, BufReader, BufWriter, Read, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use git2::Oid;
use quick_cache::{Weighter, sync::Cache};
use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;

use crate::support::{
    disk,
    hash::{Hashed, random_id},
};
use base::{DeltaBase, MAX_IN_MEMORY};
use entry::{Form, Header, malformed};
use index::Index;
pub use index::Record;

/// The longest chain of deltas: Git's limit for one pack, with room for one more delta in each thin pack.
const MAX_CHAIN: usize = 8192;

/// An empty file, which marks a directory whose fetches leave blobs out.
pub const PARTIAL: &str = "partial";

/// The bases of deltas that were read lately, by pack and offset.
pub struct Bases(Cache<(u64, u64), Arc<DeltaBase>, ByLength>);

#[derive(Clone)]
struct ByLength;

impl Weighter<(u64, u64), Arc<DeltaBase>> for ByLength {
    fn weight(&self, _: &(u64, u64), base: &Arc<DeltaBase>) -> u64 {
        base.size() + 128
    }
}

impl Default for Bases {
    fn default() -> Self {
        Self(Cache::with_weighter(256, 24 << 20, ByLength))
    }
}

impl Bases {
    pub fn clear(&self) {
        self.0.clear();
    }
}

struct Pack {
    /// Its key in `Bases`.
    key: u64,
    /// Without an extension.
    name: String,
    file: fs::File,
    index: Index,
}

/// Oldest first. A delta's base may be in an earlier pack.
pub struct Packs {
    packs: Vec<Pack>,
    has_lfs_pointers: OnceLock<bool>,
    /// Its trees may name blobs that are not here.
    is_partial: bool,
    directory: PathBuf,
}

/// A pack that no reader finds until it is kept.
pub struct IndexedPack {
    /// The earlier packs, and then this one.
    packs: Packs,
    file: NamedTempFile,
}

impl IndexedPack {
    fn index(&self) -> &Index {
        &self.packs.packs[self.packs.packs.len() - 1].index
    }

    pub fn keep(self) -> io::Result<()> {
        let index = &self.packs.packs[self.packs.packs.len() - 1].index;
        keep(&self.packs.directory, self.file, index)
    }
}

/// Puts a pack after the others in `directory`.
fn keep(directory: &Path, pack: NamedTempFile, index: &Index) -> io::Result<()> {
    let mut index_file = disk::temporary_file(directory)?;
    index_file.write_all(index.as_bytes())?;
    let path = directory.join(format!("{:06}-{}", sizes(directory).len(), random_id()));
    // A reader finds a pack by its index, so that moves last.
    pack.persist(path.with_extension("pack"))?;
    index_file.persist(path.with_extension("index"))?;
    Ok(())
}

/// Reads a file from an offset, beside other readers.
struct At<'a>(&'a fs::File, u64);

impl Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read_at(buffer, self.1).inspect(|length| self.1 += *length as u64)
    }
}

fn entry_at(file: &fs::File, offset: u64) -> io::Result<(Header, BufReader<At<'_>>)> {
    let mut from = BufReader::with_capacity(8 << 10, At(file, offset));
    Ok((Header::read(&mut from)?, from))
}

impl Packs {
    /// A pack whose index is damaged, or that is missing, counts as absent.
    pub fn open(directory: &Path) -> io::Result<Self> {
        let (mut names, mut packs) = (disk::names(directory), Vec::new());
        names.sort();
        let has_pack = |name: &&str| names.contains(&format!("{name}.pack"));
        for name in names.iter().filter_map(|name| name.strip_suffix(".index")).filter(has_pack) {
            let path = directory.join(name);
            if let Some(index) = Index::decode(fs::read(path.with_extension("index"))?) {
                let file = fs::File::open(path.with_extension("pack"))?;
                packs.push(Pack { key: fastrand::u64(..), name: name.to_owned(), file, index });
            }
        }
        let is_partial = names.iter().any(|name| name == PARTIAL);
        Ok(Self { packs, has_lfs_pointers: OnceLock::new(), is_partial, directory: directory.to_owned() })
    }

    pub fn count(&self) -> usize {
        self.packs.len()
    }

    pub fn has_lfs_pointers(&self) -> bool {
        *self.has_lfs_pointers.get_or_init(|| self.packs.iter().any(|pack| pack.index.has_lfs_pointers()))
    }

    /// Checks and indexes a downloaded pack, which is to come after these.
    ///
    /// It may unpack to `allowance` bytes more than its length explains.
    pub fn index(
        mut self,
        file: NamedTempFile,
        allowance: u64,
        bases: &Bases,
        cancel: &CancellationToken,
    ) -> io::Result<IndexedPack> {
        let index = Index::new(scan::records(file.as_file(), &self, allowance, bases, cancel)?);
        self.packs.push(Pack { key: fastrand::u64(..), name: String::new(), file: file.as_file().try_clone()?, index });
        Ok(IndexedPack { packs: self, file })
    }

    fn locate(&self, id: Oid) -> Option<(&Pack, Record)> {
        self.packs.iter().find_map(|pack| Some((pack, pack.index.find(id)?)))
    }

    pub fn find(&self, id: Oid) -> Option<Record> {
        self.locate(id).map(|(_, record)| record)
    }

    /// Writes an object's bytes. Use them only if this succeeds: they are checked at the end.
    pub fn copy(&self, id: Oid, bases: &Bases, to: &mut dyn Write) -> io::Result<()> {
        let (pack, record) = self.locate(id).ok_or_else(|| malformed("it is missing"))?;
        let mut to = Hashed::new(to);
        if let Some(cached) = bases.0.get(&(pack.key, record.offset)) {
            cached.copy(0, cached.size(), &mut to)?;
        } else {
            let (header, mut from) = entry_at(&pack.file, record.offset)?;
            match self.base_of(&header, pack, record.offset)? {
                None => header.inflate(&mut from, &mut to)?,
                Some((pack, offset)) => {
                    let mut to = BufWriter::with_capacity(record.size.min(32 << 10) as usize, &mut to);
                    header.delta(from)?.apply(&*self.base(pack, offset, bases)?, &mut to)?;
                    to.into_inner().map_err(io::IntoInnerError::into_error)?;
                }
            }
        }
        if to.finish().0 == record.digest { Ok(()) } else { Err(malformed("it does not match its checksum")) }
    }

    fn base_of<'a>(&'a self, header: &Header, pack: &'a Pack, offset: u64) -> io::Result<Option<(&'a Pack, u64)>> {
        let base = match header.form {
            Form::Whole(_) => return Ok(None),
            Form::Behind(distance) => offset.checked_sub(distance).map(|offset| (pack, offset)),
            Form::Against(id) => self.locate(id).map(|(pack, record)| (pack, record.offset)),
        };
        base.map(Some).ok_or_else(|| malformed("the base of a delta is missing"))
    }

    /// The object at `offset`, by way of the nearest base that is whole or cached.
    fn base<'a>(&'a self, mut pack: &'a Pack, mut offset: u64, bases: &Bases) -> io::Result<Arc<DeltaBase>> {
        // A base and what is made from it are held together.
        const ROOM: u64 = MAX_IN_MEMORY / 2;
        let keep = |pack: &Pack, offset, held| {
            let held = Arc::new(held);
            if matches!(*held, DeltaBase::Memory(_)) {
                bases.0.insert((pack.key, offset), Arc::clone(&held));
            }
            held
        };
        let mut chain = Vec::new();
        let mut bytes = loop {
            if let Some(bytes) = bases.0.get(&(pack.key, offset)) {
                break bytes;
            }
            let (header, mut from) = entry_at(&pack.file, offset)?;
            let Some(base) = self.base_of(&header, pack, offset)? else {
                break keep(
                    pack,
                    offset,
                    DeltaBase::new(header.size, ROOM, &self.directory, |to| header.inflate(&mut from, to))?,
                );
            };
            if chain.len() == MAX_CHAIN {
                return Err(malformed("a chain of deltas does not end"));
            }
            chain.push((pack, offset));
            (pack, offset) = base;
        };
        for (pack, offset) in chain.into_iter().rev() {
            let (header, from) = entry_at(&pack.file, offset)?;
            let delta = header.delta(from)?;
            bytes =
                keep(pack, offset, DeltaBase::new(delta.size, ROOM, &self.directory, |to| delta.apply(&bytes, to))?);
        }
        Ok(bytes)
    }
}

/// The size of each pack in `directory`.
pub fn sizes(directory: &Path) -> Vec<u64> {
    let names = disk::names(directory).into_iter().filter(|name| name.ends_with(".pack"));
    names.filter_map(|name| Some(fs::metadata(directory.join(name)).ok()?.len())).collect()
}

#[cfg(test)]
mod tests;
