//! Finds the objects in a pack, and works out each one's id and SHA-256 from its bytes.

use std::{
    collections::HashMap,
    fs,
    io::{self, BufReader, BufWriter, Read, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use git2::{ObjectType, Oid};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    At, Bases, Packs, Record,
    base::{DeltaBase, MAX_HELD, MAX_IN_MEMORY, too_large},
    entry::{Delta, Form, Header, malformed},
    entry_at,
};
use crate::{
    model::limits::format_size,
    source::git::lfs::Pointer,
    support::{hash::BulkHasher, work},
};

const MAX_OBJECTS: u32 = 5_000_000;
/// Fewer deltas than this are not worth a thread.
const DELTAS_PER_THREAD: usize = 64;
/// The most that Git makes.
const MAX_DEPTH: usize = 4095;
/// How many times its own length a pack may unpack to, besides the allowance.
const MAX_EXPANSION: u64 = 100;
/// Each is an open file.
const MAX_BASES_ON_DISK: usize = 128;
/// A result up to this size is kept at once, in case it turns out to be a base.
const SMALL: u64 = 1 << 20;
const TRAILER: u64 = 20;

/// What a delta names as its base.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Base {
    Offset(u64),
    Id(Oid),
}

struct Scan<'a> {
    file: &'a fs::File,
    scratch: &'a Path,
    cancel: &'a CancellationToken,
    /// The offsets of the deltas that are still to be applied to each base.
    deltas: Mutex<HashMap<Base, Vec<u64>>>,
}

/// A base, and the deltas that are still to be applied to it.
struct Level {
    base: DeltaBase,
    deltas: Vec<u64>,
    depth: usize,
}

pub fn records(
    file: &fs::File,
    earlier: &Packs,
    allowance: u64,
    bases: &Bases,
    cancel: &CancellationToken,
) -> io::Result<Vec<Record>> {
    check_trailer(file)?;
    let scan = Scan { file, scratch: &earlier.directory, cancel, deltas: Mutex::default() };
    let (mut records, count) = scan.whole_objects(allowance)?;
    let outside = |base: &Base| if let Base::Id(id) = base { earlier.find(*id) } else { None };
    let outside: Vec<Record> = scan.deltas.lock().keys().filter_map(outside).collect();
    let roots: Vec<_> =
        (outside.iter().map(|root| (root, true))).chain(records.iter().map(|root| (root, false))).collect();
    let threads = ((count - records.len()) / DELTAS_PER_THREAD).min(*work::CORES);
    let made = work::try_map(&roots, threads, |&(root, is_outside)| {
        let deltas = scan.take_deltas(root.id, (!is_outside).then_some(root.offset));
        if deltas.is_empty() {
            return Ok(Vec::new());
        }
        let base = DeltaBase::new(root.size, MAX_IN_MEMORY, scan.scratch, |to| {
            if is_outside {
                return earlier.copy(root.id, bases, to);
            }
            let (header, mut from) = entry_at(file, root.offset)?;
            header.inflate(&mut from, to)
        })?;
        scan.descend(root.kind, Level { base, deltas, depth: 1 })
    })?;
    records.extend(made.into_iter().flatten());
    // A delta against a blob that was never fetched is passed over. If its result is needed, that is fetched by id.
    if records.len() == count || earlier.is_partial {
        Ok(records)
    } else {
        Err(malformed("the base of a delta is missing"))
    }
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
    ///
    /// Every size is declared, so a pack that expands too far is refused before any delta is applied.
    fn whole_objects(&self, allowance: u64) -> io::Result<(Vec<Record>, usize)> {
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
        let length = self.file.metadata()?.len();
        let (limit, mut spent) = (allowance.saturating_add(length.saturating_mul(MAX_EXPANSION)), 0u64);
        let mut spend = |size: u64| {
            spent = spent.saturating_add(size);
            if spent <= limit {
                return Ok(());
            }
            let message = format!("it unpacks to more than {}; raise --max-fetch-size", format_size(limit));
            Err(io::Error::new(io::ErrorKind::FileTooLarge, message))
        };
        let position = |from: &BufReader<At<'_>>| from.get_ref().1 - from.buffer().len() as u64;
        for _ in 0..count {
            self.go_on()?;
            let offset = position(&from);
            let header = Header::read(&mut from)?;
            spend(header.size)?;
            let base = match header.form {
                Form::Whole(kind) => {
                    records.push(self.record(kind, header.size, offset, |to| header.inflate(&mut from, to))?);
                    continue;
                }
                Form::Behind(distance) => Base::Offset(offset.wrapping_sub(distance)),
                Form::Against(id) => Base::Id(id),
            };
            if header.size > MAX_HELD {
                return Err(too_large());
            }
            let mut start = Start::default();
            header.inflate(&mut from, &mut start)?;
            // To read even a small result takes all of its base.
            Delta::parse(&start.0[..]).and_then(|delta| spend(delta.size.max(delta.base_size)))?;
            self.deltas.lock().entry(base).or_default().push(offset);
        }
        if position(&from) + TRAILER != length {
            return Err(malformed("it does not end after its last object"));
        }
        Ok((records, count as usize))
    }

    fn take_deltas(&self, id: Oid, offset: Option<u64>) -> Vec<u64> {
        let (names, mut deltas) = ([Some(Base::Id(id)), offset.map(Base::Offset)], self.deltas.lock());
        names.iter().flatten().filter_map(|base| deltas.remove(base)).flatten().collect()
    }

    /// Applies the deltas to their base, and to each result its own, depth first.
    fn descend(&self, kind: ObjectType, root: Level) -> io::Result<Vec<Record>> {
        let (mut records, mut levels) = (Vec::new(), vec![root]);
        while let Some(mut level) = levels.pop() {
            let Some(offset) = level.deltas.pop() else { continue };
            self.go_on()?;
            let open = || entry_at(self.file, offset).and_then(|(header, from)| header.delta(from));
            let (delta, mut small) = (open()?, None);
            let size = delta.size;
            let record = self.record(kind, size, offset, |to| match size {
                ..=SMALL => {
                    let made = DeltaBase::new(size, SMALL, self.scratch, |to| delta.apply(&level.base, to))?;
                    small.insert(made).copy(0, size, to)
                }
                _ => delta.apply(&level.base, to),
            })?;
            records.push(record);
            let deltas = self.take_deltas(record.id, Some(offset));
            if deltas.is_empty() {
                levels.push(level);
                continue;
            } else if level.depth == MAX_DEPTH {
                return Err(malformed("a chain of deltas is longer than Git makes them"));
            }
            let room = room_beside(&levels, &level, size)?;
            let base = match small.filter(|_| size <= room) {
                Some(base) => base,
                None => DeltaBase::new(size, room, self.scratch, |to| open()?.apply(&level.base, to))?,
            };
            let next = Level { base, deltas, depth: level.depth + 1 };
            levels.extend([level, next].into_iter().filter(|level| !level.deltas.is_empty()));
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
        let mut sums =
            Sums { scan: self, id: sha1dc::Hasher::new(), digest: BulkHasher::default(), start: Start::default() };
        sums.id.update(format!("{} {size}\0", kind.str()).as_bytes());
        // A delta comes in pieces of a few bytes.
        let mut buffered = BufWriter::with_capacity(size.min(32 << 10) as usize, &mut sums);
        produce(&mut buffered).and_then(|()| buffered.flush())?;
        drop(buffered);
        let is_lfs_pointer = sums.start.0.len() as u64 == size && Pointer::parse(&sums.start.0).is_some();
        Ok(Record { id: id_of(sums.id)?, digest: sums.digest.finish(), offset, size, kind, is_lfs_pointer })
    }
}

/// The memory that is left for one more base, unless a base of `size` is too much even for the disk.
fn room_beside(above: &[Level], current: &Level, size: u64) -> io::Result<u64> {
    let (mut total, mut room, mut files) = (size, MAX_IN_MEMORY, 0);
    for Level { base, deltas, .. } in above.iter().chain([current]) {
        total += if deltas.is_empty() { 0 } else { base.size() };
        match base {
            DeltaBase::Memory(_) => room = room.saturating_sub(base.size()),
            DeltaBase::Disk(..) => files += 1,
        }
    }
    if total > MAX_HELD || files >= MAX_BASES_ON_DISK { Err(too_large()) } else { Ok(room) }
}

/// Keeps as much of what is written as an LFS pointer could be.
#[derive(Default)]
struct Start(Vec<u8>);

impl Write for Start {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend(&bytes[..bytes.len().min(Pointer::MAX_SIZE - self.0.len())]);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Sums<'a> {
    scan: &'a Scan<'a>,
    id: sha1dc::Hasher,
    digest: BulkHasher,
    start: Start,
}

impl Write for Sums<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.scan.go_on()?;
        self.id.update(bytes);
        self.digest.update(bytes);
        self.start.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
