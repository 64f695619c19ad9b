//! SHA-256 as a value.

use std::{fmt, io};

use ring::digest::{Context, SHA256};
use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        let mut hasher = Hasher::default();
        hasher.update(bytes);
        hasher.finish()
    }

    /// The digest of a sequence, such that no two sequences run together.
    pub fn of_parts(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut hasher = Hasher::default();
        for part in parts {
            hasher.update((part.as_ref().len() as u64).to_be_bytes());
            hasher.update(part);
        }
        hasher.finish()
    }

    /// The digest and length of all that `reader` gives.
    pub fn of_reader(reader: impl io::Read) -> io::Result<(Self, u64)> {
        let mut hasher = BulkHasher::default();
        let length = io::copy(&mut io::BufReader::with_capacity(128 << 10, reader), &mut hasher)?;
        Ok((hasher.finish(), length))
    }

    /// Reads 64 hex digits, with or without `sha256:`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.strip_prefix("sha256:").unwrap_or(text), &mut bytes).ok()?;
        Some(Self(bytes))
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }

    /// 64 bits, for telling things apart in memory.
    pub fn number(&self) -> u64 {
        u64::from_le_bytes(self.0.as_chunks().0[0])
    }

    /// 128 bits in hex: enough for an identifier that people have to scroll past.
    pub fn short(&self) -> String {
        hex::encode(&self.0[..16])
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// For checksums, revisions and ids.
#[derive(Default)]
pub struct Hasher(Sha256);

impl Hasher {
    pub fn update(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

/// The same hash for archives, packs and downloads. On a processor without SHA instructions, `ring` has
/// vector code and `sha2` has none.
#[derive(Clone)]
pub struct BulkHasher(Context);

impl Default for BulkHasher {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl BulkHasher {
    pub fn update(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(bytes.as_ref());
    }

    pub fn finish(self) -> Digest {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(self.0.finish().as_ref());
        Digest(bytes)
    }
}

impl io::Write for BulkHasher {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Hashes and counts what passes through it.
pub struct Hashed<W> {
    hasher: BulkHasher,
    size: u64,
    to: W,
}

impl<W> Hashed<W> {
    pub fn new(to: W) -> Self {
        Self { hasher: BulkHasher::default(), size: 0, to }
    }

    pub fn finish(self) -> (Digest, u64) {
        (self.hasher.finish(), self.size)
    }
}

impl<W: io::Write> io::Write for Hashed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.to.write_all(bytes)?;
        self.hasher.update(bytes);
        self.size += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.to.flush()
    }
}

/// A name that nothing else has. It can be guessed, so it must never grant anything.
pub fn random_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// 128 bits in hex that nobody can guess.
pub fn random_token() -> io::Result<String> {
    random_bytes::<16>().map(hex::encode)
}

/// Bytes that nobody can guess.
pub fn random_bytes<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)
        .map_err(|error| io::Error::other(format!("the system's random source failed: {error}")))?;
    Ok(bytes)
}
