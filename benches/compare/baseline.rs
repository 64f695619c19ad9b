//! What a source controller does for each commit, with the plainest tools.

use std::{
    fs,
    time::{Duration, Instant},
};

use crate::support::{
    git::Repo,
    process::{isolated, run},
};

/// The time, and the archive.
pub fn build(repo: &Repo) -> (Duration, Vec<u8>) {
    let (dir, started) = (tempfile::tempdir().unwrap(), Instant::now());
    let script =
        r#"git clone -q --depth 1 "$0" clone && tar -C clone --exclude=.git -c . | gzip -6 | tee archive | sha256sum"#;
    run(isolated("sh").current_dir(&dir).args(["-c", script, &repo.url])).ok();
    let time = started.elapsed();
    let archive = fs::read(dir.path().join("archive")).unwrap();
    // Its unwritten files must not be charged to the next contender's sync.
    drop(dir);
    rustix::fs::sync();
    (time, archive)
}
