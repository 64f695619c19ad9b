//! One entry of a pack: a header, then a zlib stream that holds an object or a delta.

use std::io::{self, BufRead, Read, Write};

use flate2::bufread::ZlibDecoder;
use git2::{ObjectType, Oid};

/// Git stores no file of more than this as a delta or its base, unless it is told to.
pub const MAX_IN_MEMORY: u64 = 512 << 20;

pub enum Form {
    Whole(ObjectType),
    /// A delta against the entry that starts this many bytes earlier.
    Behind(u64),
    Against(Oid),
}

pub struct Header {
    pub form: Form,
    /// Of the inflated stream.
    pub size: u64,
}

pub fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

pub fn too_large() -> io::Error {
    let message =
        "its deltas need more than 512 MiB of memory; mark such files -delta in .gitattributes, or use Git LFS";
    io::Error::new(io::ErrorKind::FileTooLarge, message)
}

pub fn object_type(code: u8) -> Option<ObjectType> {
    [ObjectType::Commit, ObjectType::Tree, ObjectType::Blob, ObjectType::Tag]
        .get(usize::from(code).checked_sub(1)?)
        .copied()
}

fn byte(from: &mut impl Read) -> io::Result<u8> {
    let mut byte = [0];
    from.read_exact(&mut byte).map(|()| byte[0])
}

/// Seven bits a byte, the lowest first.
fn number(from: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..56).step_by(7) {
        let next = byte(from)?;
        value |= u64::from(next & 0x7f) << shift;
        if next < 0x80 {
            return Ok(value);
        }
    }
    Err(malformed("a size is too long"))
}

/// Seven bits a byte, the highest first, and no two spellings of one value.
fn distance(from: &mut impl Read) -> io::Result<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let next = byte(from)?;
        value |= u64::from(next & 0x7f);
        if next < 0x80 {
            return Ok(value);
        }
        value = (value + 1) << 7;
    }
    Err(malformed("an offset is too long"))
}

impl Header {
    pub fn read(from: &mut impl Read) -> io::Result<Self> {
        let first = byte(from)?;
        let size = u64::from(first & 0x0f) | if first < 0x80 { 0 } else { number(from)? << 4 };
        let form = match (first >> 4) & 7 {
            6 => Form::Behind(distance(from)?),
            7 => {
                let mut id = [0; 20];
                from.read_exact(&mut id)?;
                Form::Against(Oid::from_bytes(&id).map_err(io::Error::other)?)
            }
            code => Form::Whole(object_type(code).ok_or_else(|| malformed("an object has an unknown type"))?),
        };
        Ok(Self { form, size })
    }

    /// Leaves `from` at the start of the next entry.
    pub fn inflate(&self, from: &mut impl BufRead, to: &mut dyn Write) -> io::Result<()> {
        let (mut decoder, mut left) = (ZlibDecoder::new(from), self.size);
        // The spare room lets the decoder stay on its fast path to the end.
        let mut buffer = vec![0; self.size.min(128 << 10) as usize + 512];
        while let length @ 1.. = decoder.read(&mut buffer)? {
            left = left.checked_sub(length as u64).ok_or_else(|| malformed("an object is longer than it says"))?;
            to.write_all(&buffer[..length])?;
        }
        if left == 0 { Ok(()) } else { Err(malformed("an object is cut short")) }
    }

    pub fn inflated(&self, from: &mut impl BufRead) -> io::Result<Vec<u8>> {
        let mut bytes = buffer_for(self.size)?;
        self.inflate(from, &mut bytes).map(|()| bytes)
    }
}

fn buffer_for(size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let has_room = size <= MAX_IN_MEMORY && bytes.try_reserve_exact(size as usize).is_ok();
    if has_room { Ok(bytes) } else { Err(too_large()) }
}

/// Instructions that make an object from ranges of another and from bytes of their own.
pub struct Delta<'a> {
    base_size: u64,
    pub size: u64,
    instructions: &'a [u8],
}

impl<'a> Delta<'a> {
    pub fn parse(mut bytes: &'a [u8]) -> io::Result<Self> {
        Ok(Self { base_size: number(&mut bytes)?, size: number(&mut bytes)?, instructions: bytes })
    }

    pub fn apply(&self, base: &[u8], to: &mut dyn Write) -> io::Result<()> {
        let unfit = || malformed("a delta does not fit its base");
        let (mut rest, mut left) = (self.instructions, self.size);
        while let Some(&code) = rest.split_off_first() {
            let piece = if code < 0x80 {
                rest.split_off(..usize::from(code)).filter(|_| code != 0)
            } else {
                // Each bit says whether one byte of the offset or the length follows.
                let mut fields = [0; 8];
                for (_, field) in fields.iter_mut().enumerate().take(7).filter(|(bit, _)| code >> bit & 1 == 1) {
                    *field = byte(&mut rest)?;
                }
                let fields = u64::from_le_bytes(fields);
                let length = if fields >> 32 == 0 { 0x10000 } else { (fields >> 32) as usize };
                base.get(fields as u32 as usize..).and_then(|from| from.get(..length))
            };
            let piece = piece.ok_or_else(unfit)?;
            left = left.checked_sub(piece.len() as u64).ok_or_else(unfit)?;
            to.write_all(piece)?;
        }
        if left == 0 && self.base_size == base.len() as u64 { Ok(()) } else { Err(unfit()) }
    }

    pub fn applied(&self, base: &[u8]) -> io::Result<Vec<u8>> {
        let mut bytes = buffer_for(self.size)?;
        self.apply(base, &mut bytes).map(|()| bytes)
    }
}
