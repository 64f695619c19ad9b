//! Finds the objects in a pack, and works out each one's id and SHA-256 from its bytes.

use std::{
    collections::HashMap,
    fs,
    io::{self, BufReader, BufWriter, Read, Write},
    os::unix::fs::FileExt,
    sync::Arc,
};

use git2::{ObjectType, Oid};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    At, Bases, Packs, Record,
    entry::{Delta, Form, Header, MAX_IN_MEMORY, malformed, too_large},
    entry_at,
};
use crate::{git::lfs::Pointer, hash::Hasher, work};

const MAX_OBJECTS: u32 = 5_000_000;
/// Fewer deltas than this are not worth a thread.
const DELTAS_PER_THREAD: usize = 64;
const TRAILER: u64 = 20;

/// What a delta names as its base.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Base {
    Offset(u64),
    Id(Oid),
}

struct Scan<'a> {
    file: &'a fs::File,
    cancel: &'a CancellationToken,
    /// The offsets of the deltas that are still to be applied to each base.
    deltas: Mutex<HashMap<Base, Vec<u64>>>,
}

pub fn records(file: &fs::File, earlier: &Packs, bases: &Bases, cancel: &CancellationToken) -> io::Result<Vec<Record>> {
    check_trailer(file)?;
    let scan = Scan { file, cancel, deltas: Mutex::default() };
    let (mut records, count) = scan.whole_objects()?;
    let outside = |base: &Base| if let Base::Id(id) = base { earlier.find(*id) } else { None };
    let outside: Vec<Record> = scan.deltas.lock().keys().filter_map(outside).collect();
    let roots: Vec<_> =
        (outside.iter().map(|root| (root, true))).chain(records.iter().map(|root| (root, false))).collect();
    let threads = ((count - records.len()) / DELTAS_PER_THREAD).min(*work::CORES);
    let made = work::try_map(&roots, threads, |&(root, is_outside)| {
        let deltas = scan.take_deltas(root.id, (!is_outside).then_some(root.offset));
        let mut bytes = Vec::new();
        if deltas.is_empty() {
            return Ok(Vec::new());
        } else if root.size > MAX_IN_MEMORY {
            return Err(too_large());
        } else if is_outside {
            earlier.copy(root.id, bases, &mut bytes)?;
        } else {
            let (header, mut from) = entry_at(file, root.offset)?;
            bytes = header.inflated(&mut from)?;
        }
        scan.descend(root.kind, bytes, deltas)
    })?;
    records.extend(made.into_iter().flatten());
    if records.len() == count { Ok(records) } else { Err(malformed("the base of a delta is missing")) }
}

fn check_trailer(file: &fs::File) -> io::Result<()> {
    let length = file.metadata()?.len().saturating_sub(TRAILER);
    let (mut hasher, mut trailer) = (sha1dc::Hasher::new(), [0; TRAILER as usize]);
    file.read_exact_at(&mut trailer, length)?;
    io::copy(&mut BufReader::with_capacity(128 << 10, At(file, 0).take(length)), &mut hasher)?;
    if id_of(hasher)?.as_bytes() == trailer { Ok(()) } else { Err(malformed("it does not match its checksum")) }
}

fn id_of(hasher: sha1dc::Hasher) -> io::Result<Oid> {
    let digest = hasher.finalize().map_err(|_| malformed("it holds a SHA-1 collision"))?;
    Oid::from_bytes(digest.as_ref()).map_err(io::Error::other)
}

impl Scan<'_> {
    /// Goes through the pack once. Returns the objects that are no deltas, and how many there are in all.
    fn whole_objects(&self) -> io::Result<(Vec<Record>, usize)> {
        let mut from = BufReader::with_capacity(128 << 10, At(self.file, 0));
        let mut start = [0; 12];
        from.read_exact(&mut start)?;
        let [b'P', b'A', b'C', b'K', 0, 0, 0, 2 | 3, count @ ..] = start else {
            return Err(malformed("it is no pack"));
        };
        let (count, mut records) = (u32::from_be_bytes(count), Vec::new());
        if count > MAX_OBJECTS {
            let message = format!("it has more than {MAX_OBJECTS} objects; split the repository");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
        }
        for _ in 0..count {
            let offset = from.get_ref().1 - from.buffer().len() as u64;
            let header = Header::read(&mut from)?;
            let base = match header.form {
                Form::Whole(kind) => {
                    records.push(self.record(kind, header.size, offset, |to| header.inflate(&mut from, to))?);
                    continue;
                }
                Form::Behind(distance) => Base::Offset(offset.wrapping_sub(distance)),
                Form::Against(id) => Base::Id(id),
            };
            if header.size > MAX_IN_MEMORY {
                return Err(too_large());
            }
            self.go_on().and_then(|()| header.inflate(&mut from, &mut io::sink()))?;
            self.deltas.lock().entry(base).or_default().push(offset);
        }
        Ok((records, count as usize))
    }

    fn take_deltas(&self, id: Oid, offset: Option<u64>) -> Vec<u64> {
        let (names, mut deltas) = ([Some(Base::Id(id)), offset.map(Base::Offset)], self.deltas.lock());
        names.iter().flatten().filter_map(|base| deltas.remove(base)).flatten().collect()
    }

    /// Applies `deltas` to `base`, and to each result its own, depth first.
    fn descend(&self, kind: ObjectType, base: Vec<u8>, deltas: Vec<u64>) -> io::Result<Vec<Record>> {
        let (mut records, mut held) = (Vec::new(), base.len() as u64);
        let mut pending: Vec<(u64, Arc<Vec<u8>>)> = deltas.into_iter().zip(std::iter::repeat(Arc::new(base))).collect();
        while let Some((offset, base)) = pending.pop() {
            let (header, mut from) = entry_at(self.file, offset)?;
            let instructions = header.inflated(&mut from)?;
            let delta = Delta::parse(&instructions)?;
            let record = self.record(kind, delta.size, offset, |to| delta.apply(&base, to))?;
            let deltas = self.take_deltas(record.id, Some(offset));
            held -= if Arc::strong_count(&base) == 1 { base.len() as u64 } else { 0 };
            if !deltas.is_empty() {
                held = held.checked_add(delta.size).filter(|held| *held <= MAX_IN_MEMORY).ok_or_else(too_large)?;
                pending.extend(deltas.into_iter().zip(std::iter::repeat(Arc::new(delta.applied(&base)?))));
            }
            records.push(record);
        }
        Ok(records)
    }

    fn go_on(&self) -> io::Result<()> {
        if self.cancel.is_cancelled() { Err(io::ErrorKind::TimedOut.into()) } else { Ok(()) }
    }

    fn record(
        &self,
        kind: ObjectType,
        size: u64,
        offset: u64,
        produce: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Record> {
        let mut sums = Sums { scan: self, id: sha1dc::Hasher::new(), digest: Hasher::default(), start: Vec::new() };
        sums.id.update(format!("{} {size}\0", kind.str()).as_bytes());
        // A delta comes in pieces of a few bytes.
        let mut buffered = BufWriter::with_capacity(size.min(32 << 10) as usize, &mut sums);
        produce(&mut buffered).and_then(|()| buffered.flush())?;
        drop(buffered);
        let is_lfs_pointer = sums.start.len() as u64 == size && Pointer::parse(&sums.start).is_some();
        Ok(Record { id: id_of(sums.id)?, digest: sums.digest.finish(), offset, size, kind, is_lfs_pointer })
    }
}

struct Sums<'a> {
    scan: &'a Scan<'a>,
    id: sha1dc::Hasher,
    digest: Hasher,
    /// As much as an LFS pointer could be.
    start: Vec<u8>,
}

impl Write for Sums<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.scan.go_on()?;
        self.id.update(bytes);
        self.digest.update(bytes);
        self.start.extend(&bytes[..bytes.len().min(Pointer::MAX_SIZE - self.start.len())]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
