//! One entry of a pack: a header, then a zlib stream that holds an object or a delta.

use std::io::{self, BufRead, BufReader, Read, Write};

use flate2::bufread::ZlibDecoder;
use git2::{ObjectType, Oid};

use super::base::DeltaBase;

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

    /// The delta that an entry holds, inflated only as it is applied.
    pub fn delta<R: BufRead>(&self, from: R) -> io::Result<Delta<impl BufRead + use<R>>> {
        let capacity = self.size.min(32 << 10) as usize + 512;
        Delta::parse(BufReader::with_capacity(capacity, ZlibDecoder::new(from).take(self.size)))
    }
}

/// Instructions that make an object from ranges of another and from bytes of their own.
pub struct Delta<R> {
    pub base_size: u64,
    pub size: u64,
    instructions: R,
}

impl<R: BufRead> Delta<R> {
    pub fn parse(mut from: R) -> io::Result<Self> {
        Ok(Self { base_size: number(&mut from)?, size: number(&mut from)?, instructions: from })
    }

    pub fn apply(mut self, base: &DeltaBase, to: &mut dyn Write) -> io::Result<()> {
        let unfit = || malformed("a delta does not fit its base");
        if self.base_size != base.size() {
            return Err(unfit());
        }
        let (rest, mut left, mut literal) = (&mut self.instructions, self.size, [0; 0x7f]);
        while let Some(&code) = rest.fill_buf()?.first() {
            rest.consume(1);
            if code < 0x80 {
                left = left.checked_sub(code.into()).filter(|_| code != 0).ok_or_else(unfit)?;
                let literal = &mut literal[..code.into()];
                rest.read_exact(literal)?;
                to.write_all(literal)?;
                continue;
            }
            // Each bit says whether one byte of the offset or the length follows.
            let mut fields = [0; 8];
            for (_, field) in fields.iter_mut().enumerate().take(7).filter(|(bit, _)| code >> bit & 1 == 1) {
                *field = byte(rest)?;
            }
            let fields = u64::from_le_bytes(fields);
            let length = if fields >> 32 == 0 { 0x10000 } else { fields >> 32 };
            left = left.checked_sub(length).ok_or_else(unfit)?;
            base.copy(fields & 0xffff_ffff, length, to)?;
        }
        if left == 0 { Ok(()) } else { Err(unfit()) }
    }
}
