//! Joins runs into one gzip member that holds one tar.

use std::io::{self, Write};

use flate2::{Compression, write::DeflateEncoder};

use super::runs::{RunCache, plan, write_directory};
use crate::{
    content::compose::File,
    support::{cancel::Cancel, work},
};

/// Deflate, no name, no time, unknown system.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const END_OF_TAR: [u8; 1024] = [0; 1024];
/// Less than this to deflate is not worth a thread.
const BYTES_PER_THREAD: u64 = 512 << 10;

/// Writes the archive of `files`. The bytes do not depend on the cache or `threads`.
pub fn write(
    files: &[File],
    empty_directories: &[String],
    cache: &RunCache,
    threads: usize,
    cancel: &Cancel,
    to: impl Write,
) -> io::Result<()> {
    let runs = plan(files);
    let mut missing: Vec<_> = runs.iter().filter(|run| !cache.has(run)).collect();
    missing.sort_by_key(|run| std::cmp::Reverse(run.bytes()));
    let useful_threads = missing.iter().map(|run| run.bytes()).sum::<u64>() / BYTES_PER_THREAD;
    work::try_map(&missing, threads.min(useful_threads as usize), |run| cache.deflate(run, cancel).map(drop))?;

    let mut out = io::BufWriter::with_capacity(64 << 10, cancel.guard(to));
    let (mut crc, mut length) = (crc32fast::Hasher::new(), 0u64);
    let mut buffer = vec![0; 128 << 10];
    out.write_all(&GZIP_HEADER)?;
    for run in &runs {
        let mut deflated = cache.get(run, &mut buffer, cancel)?;
        deflated.copy(&mut out, &mut buffer)?;
        crc.combine(&crc32fast::Hasher::new_with_initial_len(deflated.summary.tar_crc, deflated.summary.tar_length));
        length += deflated.summary.tar_length;
    }
    let mut tail = Vec::new();
    empty_directories.iter().try_for_each(|directory| write_directory(&mut tail, directory))?;
    tail.extend(END_OF_TAR);
    let mut last_block = DeflateEncoder::new(&mut out, Compression::new(6));
    last_block.write_all(&tail)?;
    last_block.finish()?;
    crc.update(&tail);
    length += tail.len() as u64;
    out.write_all(&crc.finalize().to_le_bytes())?;
    // gzip records the length modulo 2^32.
    out.write_all(&(length as u32).to_le_bytes())?;
    out.flush()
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
