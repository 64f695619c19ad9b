//! Git makes the packs, and says what is in them.

use std::process::{Command, Stdio};

use super::{
    fuzz::{Builder, copy, delta},
    *,
};
use crate::support::hash::Digest;

fn git(repository: &Path, args: &str, input: &str) -> Vec<u8> {
    let mut command = Command::new("git");
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(repository);
    command.args(["-c", "user.name=A", "-c", "user.email=a@example.com"]).args(args.split(' '));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

/// Commits files that resemble each other and their earlier versions, so that Git makes chains of deltas.
fn commit(repository: &Path, random: &mut fastrand::Rng, files: usize, lines: u32) {
    let mut text: Vec<String> = (0..lines).map(|line| format!("line {}\n", line.wrapping_mul(2_654_435_761))).collect();
    for file in 0..files {
        text.insert(random.usize(..text.len()), format!("edit {}\n", random.u64(..)));
        fs::write(repository.join(format!("f{file}")), text.concat()).unwrap();
    }
    fs::write(repository.join("empty"), "").unwrap();
    git(repository, "add .", "");
    git(repository, "commit -qm more", "");
}

fn add(directory: &Path, pack: &[u8]) -> io::Result<Packs> {
    let mut file = disk::temporary_file(directory)?;
    file.write_all(pack)?;
    Packs::open(directory)?.index(file, 1 << 30, &Bases::default(), &CancellationToken::new())?.keep()?;
    Packs::open(directory)
}

#[test]
fn every_object_of_whole_and_thin_packs_reads_as_git_has_it() {
    // The larger files need copies of more than 64 KiB, and the many files need threads.
    for (options, files, lines) in [("--delta-base-offset", 150, 50), ("--depth=3", 4, 12_000)] {
        let (repository, mirror) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (repository, mut random) = (repository.path(), fastrand::Rng::with_seed(3));
        git(repository, "init -q", "");
        for revisions in ["HEAD\n", "HEAD\n^HEAD~\n", "HEAD\n^HEAD~\n"] {
            commit(repository, &mut random, files, lines);
            add(mirror.path(), &git(repository, &format!("pack-objects --revs --thin --stdout {options}"), revisions))
                .unwrap();
        }
        let (packs, bases) = (Packs::open(mirror.path()).unwrap(), Bases::default());
        let (all, mut count) = (git(repository, "cat-file --batch-all-objects --batch", ""), 0);
        let mut rest = &all[..];
        while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
            let words: Vec<&str> = str::from_utf8(&rest[..end]).unwrap().split(' ').collect();
            let (id, size) = (Oid::from_str(words[0]).unwrap(), words[2].parse::<usize>().unwrap());
            let (expected, record, mut bytes) = (&rest[end + 1..][..size], packs.find(id).unwrap(), Vec::new());
            packs.copy(id, &bases, &mut bytes).unwrap();
            assert!(bytes == expected);
            assert_eq!((record.kind.str(), record.size, record.digest), (words[1], size as u64, Digest::of(expected)));
            (rest, count) = (&rest[end + size + 2..], count + 1);
        }
        assert_eq!(count, 3 * (files + 2) + 1);
    }
}

#[test]
fn a_damaged_pack_is_refused_on_arrival_and_noticed_on_disk() {
    let (repository, mirror) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    git(repository.path(), "init -q", "");
    commit(repository.path(), &mut fastrand::Rng::with_seed(4), 2, 12);
    let pack = git(repository.path(), "pack-objects --revs --stdout --delta-base-offset", "HEAD\n");
    let listed = String::from_utf8(git(repository.path(), "rev-list --objects HEAD", "")).unwrap();
    let ids: Vec<Oid> = listed.lines().map(|line| Oid::from_str(&line[..40]).unwrap()).collect();
    let packs = add(mirror.path(), &pack).unwrap();
    let stored = disk::names(mirror.path()).into_iter().find(|name| name.ends_with(".pack")).unwrap();
    let read = |id: &Oid| {
        let mut bytes = Vec::new();
        packs.copy(*id, &Bases::default(), &mut bytes).ok().map(|()| bytes)
    };
    let whole: Vec<_> = ids.iter().map(|id| read(id).unwrap()).collect();
    for at in 0..pack.len() {
        let mut damaged = pack.clone();
        damaged[at] ^= 0x11;
        assert!(add(mirror.path(), &damaged).is_err() && add(mirror.path(), &pack[..at]).is_err(), "byte {at}");
        fs::write(mirror.path().join(&stored), damaged).unwrap();
        assert!(ids.iter().zip(&whole).all(|(id, whole)| read(id).is_none_or(|bytes| bytes == *whole)), "byte {at}");
    }
}

fn refusal(pack: Builder) -> String {
    add(tempfile::tempdir().unwrap().path(), &pack.finish()).err().unwrap().to_string()
}

#[test]
fn a_pack_is_refused_by_what_its_deltas_declare() {
    // The second kind is cheap to index, but each small result takes its whole base to read.
    for (base_size, size) in [(1, 1 << 40), (1 << 29, 1)] {
        let mut pack = Builder::default();
        pack.blob(b"x");
        (0..3).for_each(|_| pack.behind(0, &delta(base_size, size, b"")));
        assert!(refusal(pack).contains("unpacks to more than 1.0 GiB; raise --max-fetch-size"));
    }
}

#[test]
fn a_chain_that_could_not_be_read_is_refused_on_arrival() {
    let mut pack = Builder::default();
    pack.blob(b"x");
    (0..4096).for_each(|base| pack.behind(base, &delta(1, 1, &copy(0, 1))));
    assert!(refusal(pack).contains("longer than Git makes"));
}

#[test]
fn nothing_may_follow_the_last_object() {
    let mut pack = Builder::default();
    pack.blob(b"x");
    pack.body.push(0);
    assert!(refusal(pack).contains("does not end after"));
}

#[test]
fn a_base_too_large_for_memory_is_indexed_and_read_from_disk() {
    let (mirror, mut pack, size) = (tempfile::tempdir().unwrap(), Builder::default(), 33 << 20);
    pack.blob(&[b'a'; 1 << 16]);
    pack.behind(0, &delta(1 << 16, size + 2, &[&copy(0, 1 << 16).repeat(33 * 16)[..], b"\x02bc"].concat()));
    pack.behind(1, &delta(size + 2, 3, &copy(size as u32 - 1, 3)));
    let (packs, mut bytes) = (add(mirror.path(), &pack.finish()).unwrap(), Vec::new());
    packs.copy(Oid::hash_object(git2::ObjectType::Blob, b"abc").unwrap(), &Bases::default(), &mut bytes).unwrap();
    assert_eq!(bytes, b"abc");
}
