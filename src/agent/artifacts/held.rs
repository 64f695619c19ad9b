//! The pieces of archives that the agent has on its disk. They stay deflated. Everything here blocks.

use std::{
    collections::{HashMap, HashSet},
    fs,
    io::{self, Read, Write},
    path::PathBuf,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::{Weighter, sync::Cache};

use crate::{
    content::{
        archive::{self, Contents, Member, Scanner, UnpackError},
        compose::{Blob, Blobs, File, ObjectId},
    },
    support::{
        disk,
        hash::{Digest, Hashed},
        pieces::{Piece, Verified},
    },
};

/// Its name among the downloads.
pub const DIRECTORY: &str = "pieces";
/// A larger piece holds one file, so nothing is gained by keeping it inflated.
const MAX_INFLATED: u64 = 3 << 20;

pub struct PieceStore {
    pub directory: PathBuf,
    pub verified: Verified,
    /// A piece could not be read, so the files of artifacts must be put together again.
    pub has_damage: AtomicBool,
    held: Mutex<HashMap<Piece, Weak<HeldPiece>>>,
    /// Neighbours are read one after another.
    inflated: Cache<Digest, Bytes, ByLength>,
}

#[derive(Clone)]
struct ByLength;

impl Weighter<Digest, Bytes> for ByLength {
    fn weight(&self, _: &Digest, tar: &Bytes) -> u64 {
        tar.len() as u64 + 1
    }
}

/// Its file is kept for as long as this lives.
pub struct HeldPiece {
    piece: Piece,
    store: Arc<PieceStore>,
    contents: OnceLock<Contents>,
}

impl PieceStore {
    pub fn new(directory: PathBuf) -> Arc<Self> {
        let inflated = Cache::with_weighter(32, 16 << 20, ByLength);
        Arc::new(Self {
            directory,
            verified: Verified::default(),
            has_damage: false.into(),
            held: Mutex::default(),
            inflated,
        })
    }

    pub fn hold(self: &Arc<Self>, piece: &Piece) -> Arc<HeldPiece> {
        let mut held = self.held.lock();
        held.get(piece).and_then(Weak::upgrade).unwrap_or_else(|| {
            let new = Arc::new(HeldPiece { piece: *piece, store: self.clone(), contents: OnceLock::new() });
            held.insert(*piece, Arc::downgrade(&new));
            new
        })
    }

    /// Removes the pieces that are neither held nor in `used`.
    pub fn sweep(&self, mut used: HashSet<Digest>) {
        self.inflated.clear();
        let mut held = self.held.lock();
        held.retain(|_, piece| piece.strong_count() > 0);
        used.extend(held.keys().map(|piece| piece.digest));
        disk::sweep(&self.directory, Duration::ZERO, |name| Digest::parse(name).is_some_and(|it| used.contains(&it)));
    }
}

impl HeldPiece {
    /// Reads the piece only the first time.
    pub fn files(self: &Arc<Self>, scanner: &mut Scanner<'_>) -> Result<impl Iterator<Item = File>, UnpackError> {
        let contents = match self.contents.get() {
            Some(known) => scanner.count(&known.members).map(|()| known)?,
            None => {
                let scanned = scanner.piece(self.piece.open(&self.store.directory)?, self.piece.length)?;
                self.contents.get_or_init(|| scanned)
            }
        };
        Ok(contents.members.iter().enumerate().map(|(index, member)| {
            let mut id = [0; 32];
            id[..8].copy_from_slice(&(index as u64).to_le_bytes());
            let blob = Blob::stored(self.clone(), ObjectId(id), member.digest, member.size);
            File { path: member.path.clone(), executable: member.executable, blob }
        }))
    }

    fn copy_member(&self, member: &Member, tar_length: u64, to: &mut dyn Write) -> io::Result<()> {
        let open = || self.piece.open(&self.store.directory).map(|piece| archive::inflate(piece).take(tar_length));
        if tar_length > MAX_INFLATED {
            let mut tar = open()?;
            io::copy(&mut tar.by_ref().take(member.position), &mut io::sink())?;
            return io::copy(&mut io::BufReader::with_capacity(128 << 10, tar.take(member.size)), to).map(drop);
        }
        let tar = self.store.inflated.get_or_insert_with(&self.piece.digest, || {
            let mut tar = vec![0; tar_length as usize];
            open()?.read_exact(&mut tar).map(|()| Bytes::from(tar))
        })?;
        to.write_all(&tar[member.position as usize..][..member.size as usize])
    }
}

impl Blobs for HeldPiece {
    fn copy(&self, id: ObjectId, to: &mut dyn Write) -> io::Result<()> {
        let index = u64::from_le_bytes(id.0.as_chunks().0[0]) as usize;
        let contents = self.contents.get().ok_or(io::ErrorKind::NotFound)?;
        let (member, mut to) = (&contents.members[index], Hashed::new(to));
        let copied = self.copy_member(member, contents.tar_length, &mut to);
        if copied.is_ok() && to.finish().0 == member.digest {
            return Ok(());
        }
        // The fault may be the writer's.
        if copied.is_err() && self.store.verified.has(&self.store.directory, &self.piece).unwrap_or(true) {
            return copied;
        }
        self.store.inflated.remove(&self.piece.digest);
        self.store.has_damage.store(true, Ordering::Relaxed);
        let _ = fs::remove_file(self.store.directory.join(self.piece.digest.hex()));
        Err(io::Error::other(format!("the download of {:?} is lost or damaged, and will be repeated", member.path)))
    }
}
