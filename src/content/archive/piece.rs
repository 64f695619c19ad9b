//! Reads an archive one piece at a time.
//!
//! The archive's digest vouches for its bytes, but not for where a list cuts them. So each piece must prove to end
//! between two deflate blocks and between two entries. Then the pieces hold what the whole does.

use std::io::{self, BufReader, Read};

use flate2::bufread::DeflateDecoder;

use super::{
    runs::{BLOCK, new_directories},
    scan::{Member, Scanner, UnpackError},
    write::GZIP_HEADER,
};
use crate::{content::compose::File, support::pieces::PieceList};

/// Begins a last deflate block of 512 stored bytes.
const LAST_BLOCK: [u8; 5] = [1, 0, 2, 0xff, 0xfd];

pub struct Contents {
    pub members: Vec<Member>,
    pub tar_length: u64,
}

/// The tar in a piece, and then a block of zeros that ends it. A decoder that has not ended there reads more zeros.
pub fn inflate(piece: impl Read) -> DeflateDecoder<impl io::BufRead> {
    let ending = io::Cursor::new(LAST_BLOCK).chain(io::repeat(0).take(2 * BLOCK));
    DeflateDecoder::new(BufReader::with_capacity(32 << 10, piece.chain(ending)))
}

impl Scanner<'_> {
    /// `length` is that of the piece.
    pub fn piece(&mut self, piece: impl Read, length: u64) -> Result<Contents, UnpackError> {
        let mut tar = BufReader::with_capacity(64 << 10, inflate(piece));
        let (members, tar_length) = self.scan(&mut tar, &mut io::sink())?;
        let is_clean = tar.read(&mut [0])? == 0
            && tar.get_ref().total_in() == length + LAST_BLOCK.len() as u64 + BLOCK
            && tar.get_ref().total_out() == tar_length + BLOCK;
        let refusal = || UnpackError::Invalid("a piece of the archive does not stand alone".into());
        is_clean.then_some(Contents { members, tar_length }).ok_or_else(refusal)
    }
}

/// Whether all files of the archive are in its pieces, and none in its head or its tail.
pub fn lacks_no_file(list: &PieceList, scanner: &mut Scanner<'_>) -> bool {
    let in_tail = scanner.scan(DeflateDecoder::new(&list.tail[..]), &mut io::sink());
    list.head == GZIP_HEADER && in_tail.is_ok_and(|(members, _)| members.is_empty())
}

/// Whether the files are sorted, and none is at another's path or above it.
pub fn is_listing(files: &[File]) -> bool {
    let is_file = |path: &str| files.binary_search_by(|file| (*file.path).cmp(path)).is_ok();
    files.array_windows().all(|[a, b]| a.path < b.path && !new_directories(&b.path, &a.path).any(is_file))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        content::{
            archive::{Links, RunCache, runs::plan},
            compose::testing::{file, listing},
        },
        model::limits::Limits,
        support::cancel::Cancel,
    };

    #[test]
    fn a_run_stands_alone_and_no_part_of_one_does() {
        let (directory, limits, mut random) =
            (tempfile::tempdir().unwrap(), Limits::default(), fastrand::Rng::with_seed(1));
        let noise: Vec<u8> = (0..1500).map(|_| random.u8(..)).collect();
        let files = listing([file(&format!("{}/a", "d".repeat(120)), noise), file("z", "text")]);
        for run in plan(&files) {
            let (deflated, mut bytes) =
                (RunCache::new(directory.path().into()).get(&run, &Cancel::default()), Vec::new());
            deflated.unwrap().bytes().unwrap().read_to_end(&mut bytes).unwrap();
            let scan = |bytes: &[u8]| Scanner::new(&limits, Links::Skip).piece(bytes, bytes.len() as u64);
            let members = scan(&bytes).unwrap().members;
            assert!(
                members
                    .iter()
                    .map(|it| (&it.path, it.digest))
                    .eq(run.files.iter().map(|it| (&it.path, it.blob.digest)))
            );
            // The last five bytes are an empty block, without which the run is the same.
            assert!((1..bytes.len() - 5).all(|length| scan(&bytes[..length]).is_err()));
        }
        assert!(is_listing(&files) && !is_listing(&listing([file("a", ""), file("a.b", ""), file("a/b", "")])));
    }
}
