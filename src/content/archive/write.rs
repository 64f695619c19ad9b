//! Joins runs into one gzip member that holds one tar.

use std::{
    collections::HashMap,
    io::{self, Write},
};

use flate2::{Compression, write::DeflateEncoder};

use super::{
    cache::{Deflated, RunCache, Summary},
    runs::{plan, write_directory},
};
use crate::{
    content::compose::File,
    support::{
        cancel::Cancel,
        disk,
        hash::Digest,
        pieces::{Piece, PieceList},
        work,
    },
};

/// Deflate, no name, no time, unknown system.
pub(super) const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const END_OF_TAR: [u8; 1024] = [0; 1024];

/// The runs of an archive, by id.
#[derive(Default)]
pub struct KnownRuns(HashMap<Digest, Summary>);

/// Where the pieces of an archive are kept. Each is one deflated run.
pub trait Shelf: Sync {
    fn has(&self, piece: &Piece) -> io::Result<bool>;
    fn add(&self, run: &Deflated) -> io::Result<()>;
}

/// Writes the archive of `files`. The bytes do not depend on the cache or `threads`.
pub fn write(
    files: &[File],
    empty_directories: &[String],
    cache: &RunCache,
    threads: usize,
    cancel: &Cancel,
    to: impl Write,
) -> io::Result<()> {
    let (runs, mut summaries) = (plan(files), Vec::new());
    cache.fill(&Vec::from_iter(&runs), threads, cancel)?;
    let mut out = io::BufWriter::with_capacity(64 << 10, cancel.guard(to));
    out.write_all(&GZIP_HEADER)?;
    for run in &runs {
        let deflated = cache.get(run, cancel)?;
        io::copy(&mut deflated.bytes()?, &mut out)?;
        summaries.push(deflated.summary);
    }
    out.write_all(&tail(&summaries, empty_directories)?)?;
    out.flush()
}

/// The same bytes as [`write`] gives, as pieces on a shelf. It reads no run of `earlier` that the shelf still has.
pub fn shelve(
    files: &[File],
    empty_directories: &[String],
    cache: &RunCache,
    earlier: &KnownRuns,
    cancel: &Cancel,
    shelf: &impl Shelf,
) -> io::Result<(PieceList, KnownRuns)> {
    let (runs, mut known, mut missing) = (plan(files), HashMap::new(), Vec::new());
    for run in &runs {
        match earlier.0.get(&run.id) {
            Some(summary) if shelf.has(&summary.piece)? => drop(known.insert(run.id, *summary)),
            _ => missing.push(run),
        }
    }
    cache.fill(&missing, *work::CORES, cancel)?;
    known.extend(work::try_map(&missing, disk::SYNC_THREADS, |run| {
        let deflated = cache.get(run, cancel)?;
        if !shelf.has(&deflated.summary.piece)? {
            shelf.add(&deflated)?;
        }
        io::Result::Ok((run.id, deflated.summary))
    })?);
    let summaries: Vec<Summary> = runs.iter().filter_map(|run| known.get(&run.id).copied()).collect();
    let pieces = summaries.iter().map(|summary| summary.piece).collect();
    Ok((PieceList { head: GZIP_HEADER.into(), pieces, tail: tail(&summaries, empty_directories)? }, KnownRuns(known)))
}

/// The last block, and gzip's trailer.
fn tail(runs: &[Summary], empty_directories: &[String]) -> io::Result<Vec<u8>> {
    let (mut crc, mut tar) = (crc32fast::Hasher::new(), Vec::new());
    runs.iter().for_each(|run| crc.combine(&crc32fast::Hasher::new_with_initial_len(run.tar_crc, run.tar_length)));
    empty_directories.iter().try_for_each(|directory| write_directory(&mut tar, directory))?;
    tar.extend(END_OF_TAR);
    crc.update(&tar);
    let mut last_block = DeflateEncoder::new(Vec::new(), Compression::new(6));
    last_block.write_all(&tar)?;
    // gzip records the length modulo 2^32.
    let length = (runs.iter().map(|run| run.tar_length).sum::<u64>() + tar.len() as u64) as u32;
    Ok([last_block.finish()?, crc.finalize().to_le_bytes().into(), length.to_le_bytes().into()].concat())
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, fs, os::unix::fs::PermissionsExt, process::Command};

    use proptest::prelude::*;

    use super::*;
    use crate::content::{
        archive::run_ids,
        compose::{
            Listing,
            testing::{file, listing, proptest_config},
        },
    };

    fn archived(files: &[File], cache: &tempfile::TempDir, threads: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(files, &[], &RunCache::new(cache.path().into()), threads, &Cancel::default(), &mut bytes).unwrap();
        bytes
    }

    fn generated(specs: &BTreeMap<String, (u64, usize, bool)>) -> Listing {
        listing(specs.iter().map(|(path, &(seed, size, executable))| {
            let mut random = fastrand::Rng::with_seed(seed);
            let word: Vec<u8> = (0..size.min(997)).map(|_| random.u8(..)).collect();
            File { executable, ..file(path, word.iter().copied().cycle().take(size).collect::<Vec<u8>>()) }
        }))
    }

    fn specs(count: usize) -> impl Strategy<Value = BTreeMap<String, (u64, usize, bool)>> {
        let size = prop_oneof![30 => 0usize..1100, 1 => 100_000usize..700_000];
        let path = "(d[abé]/|d-/|d{120}/){0,3}f[a-z .]{0,2}x";
        prop::collection::btree_map(path, (any::<u64>(), size, any::<bool>()), 0..count)
    }

    proptest! {
        #![proptest_config(proptest_config(16))]

        #[test]
        fn an_incremental_archive_equals_a_fresh_one_and_gnu_tar_reads_it(before in specs(150), edits in specs(6)) {
            let (warm, cold, out) = (tempfile::tempdir()?, tempfile::tempdir()?, tempfile::tempdir()?);
            archived(&generated(&before), &warm, 4);
            let mut after = before.clone();
            after.retain(|_, (seed, _, _)| *seed % 40 != 0);
            after.extend(edits);
            let files = generated(&after);
            let bytes = archived(&files, &warm, 4);
            prop_assert!(bytes == archived(&files, &cold, 1));

            fs::write(out.path().join("a.tar.gz"), &bytes)?;
            let tar = Command::new("tar").args(["--quoting-style=literal", "-xvpzf", "a.tar.gz"]).current_dir(&out).output()?;
            prop_assert!(tar.status.success() && tar.stderr.is_empty(), "{tar:?}");
            let names: Vec<&str> = str::from_utf8(&tar.stdout)?.lines().collect();
            prop_assert!(names.is_sorted_by(|a, b| a < b));
            prop_assert_eq!(names.iter().filter(|name| !name.ends_with('/')).count(), files.len());
            for file in files.iter() {
                let path = out.path().join(&*file.path);
                prop_assert!(fs::read(&path)? == file.blob.read()?);
                prop_assert_eq!(fs::metadata(&path)?.permissions().mode() & 0o777, file.mode());
            }
        }
    }

    #[test]
    fn an_edit_changes_one_run() {
        let files = |text: &str| {
            listing((0..2000).map(|n| file(&format!("d{}/f{n}", n / 10), if n == 777 { text } else { "x" })))
        };
        let (before, after) = (run_ids(&files("old")), run_ids(&files("newer")));
        assert!(before.len() > 30);
        assert_eq!(after.iter().filter(|id| !before.contains(id)).count(), 1);
    }

    #[test]
    fn damage_anywhere_in_a_cached_run_is_repaired() {
        let (files, cache) = (listing([file("a", "some text")]), tempfile::tempdir().unwrap());
        let good = archived(&files, &cache, 1);
        let run = fs::read_dir(&cache).unwrap().next().unwrap().unwrap().path();
        let whole = fs::read(&run).unwrap();
        for at in 0..whole.len() {
            let mut damaged = whole.clone();
            damaged[at] ^= 1;
            for bytes in [&damaged[..], &whole[..at]] {
                fs::write(&run, bytes).unwrap();
                assert_eq!(archived(&files, &cache, 1), good, "byte {at}");
            }
        }
    }
}
