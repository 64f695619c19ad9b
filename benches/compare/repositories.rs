//! What is built: seeded files that resemble charts, or a real repository.

use std::{fs, io::Write, path::Path};

use crate::support::{
    git::{GitServer, Repo},
    process::{isolated, run},
};

/// Text that compresses about as well as chart templates do.
fn text(random: &mut fastrand::Rng, lines: &[String], size: usize) -> Vec<u8> {
    let mut text = Vec::new();
    while text.len() < size {
        let start = random.usize(..lines.len() - 12);
        lines[start..start + random.usize(3..12)].iter().for_each(|line| text.extend(line.bytes()));
    }
    text
}

/// `directories` of 35 files each, 15 KB on average, packed as a host would have them.
pub fn generated(git: &GitServer, directories: usize) -> Repo {
    let (repo, mut random) = (git.repo("generated", &[]), fastrand::Rng::with_seed(1));
    let words: Vec<String> = (0..300).map(|_| (0..random.usize(3..11)).map(|_| random.lowercase()).collect()).collect();
    let line = |random: &mut fastrand::Rng| {
        let value: Vec<&str> = (0..random.usize(1..7)).map(|_| &*words[random.usize(..words.len())]).collect();
        format!("{}{}: {}\n", "  ".repeat(random.usize(..5)), words[random.usize(..40)], value.join(" "))
    };
    for directory in 0..directories {
        let lines: Vec<String> = (0..500).map(|_| line(&mut random)).collect();
        for file in 0..35 {
            let size = if file < 3 { random.usize(60_000..210_000) } else { random.usize(200..8_000) };
            repo.write(&format!("d{directory}/templates/f{file}.yaml"), text(&mut random, &lines, size));
        }
    }
    repo.commit(&[]);
    repo.git(&["repack", "-adq", "--window=0"]);
    repo
}

/// The newest commit of a real repository.
pub fn copied(git: &GitServer, from: &Path) -> Repo {
    let (dir, source) = (git.root.path().join("real"), format!("file://{}", fs::canonicalize(from).unwrap().display()));
    run(isolated("git").args(["clone", "-q", "--depth", "1", &source]).arg(&dir)).ok();
    Repo { dir, url: format!("{}/real", git.url) }
}

/// Commits one more line in one of the YAML files under `directory`.
pub fn touch(repo: &Repo, directory: &str, round: usize) {
    let listed = repo.git(&["ls-files", "--", &format!("{directory}*.yaml")]);
    let files: Vec<&str> = listed.lines().collect();
    let file = files[fastrand::Rng::with_seed(round as u64).usize(..files.len())];
    writeln!(fs::File::options().append(true).open(repo.dir.join(file)).unwrap(), "# round {round}").unwrap();
    repo.git(&["commit", "-qm", "touch", "--", file]);
}
