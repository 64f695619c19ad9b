//! Runs each target on its seeds and on seeded mutations of them.

use std::{fs, panic::catch_unwind, path::Path};

use fastrand::Rng;

const TOKENS: [&[u8]; 12] =
    [b"\n", b"\0", b"\xff", b"/", b"../", b"*", b"\"", b"\\", b": ", b"%0A", b"18446744073709551615", "é".as_bytes()];

fn mutate(input: &mut Vec<u8>, other: &[u8], random: &mut Rng) {
    let start = random.usize(..=input.len());
    let end = input.len().min(start + random.usize(..8));
    let (range, with) = match random.u8(..5) {
        0 => (start..end, Vec::new()),
        1 => (start..end, input[start..end].iter().map(|byte| byte ^ (random.u8(..) & random.u8(..) & 0x0f)).collect()),
        2 => (start..input.len().min(start + 1), vec![random.u8(..)]),
        3 => (start..start, TOKENS[random.usize(..TOKENS.len())].to_vec()),
        _ => (start..start, other[random.usize(..other.len())..].iter().copied().take(random.usize(..40)).collect()),
    };
    input.splice(range, with);
}

fn check(name: &str, target: fn(&[u8]), cases: usize) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds").join(name);
    let mut seeds: Vec<_> =
        fs::read_dir(directory).unwrap().map(|seed| fs::read(seed.unwrap().path()).unwrap()).collect();
    seeds.sort();
    let mut random = Rng::with_seed(0x5eaf);
    for case in 0..cases {
        let mut input = seeds[case % seeds.len()].clone();
        for _ in 0..if case < seeds.len() { 0 } else { random.usize(1..4) } {
            mutate(&mut input, &seeds[random.usize(..seeds.len())], &mut random);
        }
        assert!(catch_unwind(|| target(&input)).is_ok(), "case {case}: b\"{}\"", input.escape_ascii());
    }
}

#[test]
fn archives() {
    check("archive", super::archive, 500);
}

#[test]
fn git_formats() {
    check("git", super::git, 2000);
}

#[test]
fn packs() {
    check("pack", super::pack, 500);
}

#[test]
fn short_texts() {
    check("text", super::text, 2000);
}

#[test]
fn trees() {
    check("tree", super::tree, 2000);
}

#[test]
fn yaml() {
    check("yaml", super::yaml, 1000);
}
