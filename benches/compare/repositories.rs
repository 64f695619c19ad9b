//! What is built: seeded files that resemble charts, or a real repository.

use std::{fs, io::Write, path::Path};

use crate::{
    Options,
    support::{
        git::{GitServer, Repo},
        process::{isolated, run},
    },
    text::{Author, size_at},
};

const FILES: usize = 35;

/// `directories` of 35 files each, 15 KB on average, in one pack without deltas.
pub fn generated(git: &GitServer, directories: usize) -> Repo {
    let (repo, mut author) = (git.repo("generated", &[]), Author::new());
    for directory in 0..directories {
        // Each directory has one file from each band of sizes. The strides mix them, and `d0` is a middling one.
        let within_band = (0.5 + directory as f64 * 0.618_034).fract();
        for file in 0..FILES {
            let rank = ((file * 13 % FILES) as f64 + within_band) / FILES as f64;
            repo.write(&format!("d{directory}/templates/f{file}.yaml"), author.write(size_at(rank)));
        }
    }
    repo.commit(&[]);
    repo.git(&["repack", "-adq", "--window=0"]);
    repo
}

/// The real repository if one was named, or else 4,200 generated files.
pub fn large(git: &GitServer, options: &Options) -> Repo {
    options.repository.as_ref().map_or_else(|| generated(git, options.size(120, 4)), |path| copied(git, path))
}

/// The newest commit of a real repository.
fn copied(git: &GitServer, from: &Path) -> Repo {
    let (dir, source) = (git.root.path().join("real"), format!("file://{}", fs::canonicalize(from).unwrap().display()));
    run(isolated("git").args(["clone", "-q", "--depth", "1", &source]).arg(&dir)).ok();
    let repo = Repo { dir, url: format!("{}/real", git.url) };
    repo.git(&["checkout", "-qB", "main"]);
    repo
}

/// Commits one more line in one of the YAML files under `directory`.
pub fn touch(repo: &Repo, directory: &str, round: usize) {
    let listed = repo.git(&["ls-files", "--", &format!("{directory}*.yaml")]);
    let files: Vec<&str> = listed.lines().collect();
    let file = files[fastrand::Rng::with_seed(round as u64).usize(..files.len())];
    writeln!(fs::File::options().append(true).open(repo.dir.join(file)).unwrap(), "# round {round}").unwrap();
    repo.git(&["commit", "-qm", "touch", "--", file]);
}
