//! An object that deltas are applied to. A few bytes of a pack can make a huge one, so that goes to disk.

use std::{
    fs,
    io::{self, BufWriter, Read, Write},
    path::Path,
};

use super::{At, entry::malformed};
use crate::support::disk;

/// The most that one thread keeps of bases in memory.
pub const MAX_IN_MEMORY: u64 = 32 << 20;
/// Git stores no file of more than this as a delta or its base, unless it is told to.
pub const MAX_HELD: u64 = 512 << 20;

pub fn too_large() -> io::Error {
    let message = "its deltas need more than 512 MiB or too many bases at once; mark large files -delta in .gitattributes, or use Git LFS";
    io::Error::new(io::ErrorKind::FileTooLarge, message)
}

pub enum DeltaBase {
    Memory(Vec<u8>),
    Disk(fs::File, u64),
}

impl DeltaBase {
    /// Keeps the `size` bytes that `produce` writes: in memory if they fit into `room`, else in `scratch`.
    pub fn new(
        size: u64,
        room: u64,
        scratch: &Path,
        produce: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Self> {
        if size > MAX_HELD {
            return Err(too_large());
        }
        if size <= room {
            let mut bytes = Vec::with_capacity(size as usize);
            return produce(&mut bytes).map(|()| Self::Memory(bytes));
        }
        let mut file = BufWriter::with_capacity(128 << 10, disk::unnamed_file(scratch)?);
        produce(&mut file)?;
        Ok(Self::Disk(file.into_inner()?, size))
    }

    pub fn size(&self) -> u64 {
        match self {
            Self::Memory(bytes) => bytes.len() as u64,
            Self::Disk(_, size) => *size,
        }
    }

    pub fn copy(&self, start: u64, length: u64, to: &mut dyn Write) -> io::Result<()> {
        match self {
            _ if start + length > self.size() => Err(malformed("a delta does not fit its base")),
            Self::Memory(bytes) => to.write_all(&bytes[start as usize..][..length as usize]),
            Self::Disk(file, _) => io::copy(&mut At(file, start).take(length), to).map(drop),
        }
    }
}
