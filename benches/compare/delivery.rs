//! From a request to the files in a directory target, beside what git-sync does.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    Options,
    report::{Samples, Target::*, judge, show},
    repositories,
    sheaf::{self, request, until_ready},
    support::{git::*, process::*, *},
    usage,
};

pub fn at_normal_size(options: &Options) {
    println!("a one-file change, until it is in a directory target, beside a fetch and a fresh worktree");
    let git = GitServer::start();
    let (speed, traffic) = compare(&repositories::large(&git, options), options.rounds(11));
    judge("speed over Git's", speed, "×", AtLeast(3.0));
    judge("the agent downloads and writes, at most", traffic, " MB", Under(2.0));
}

pub fn at_ten_times_the_size(options: &Options) {
    println!("the same at ten times the files and bytes");
    let git = GitServer::start();
    let (speed, traffic) = compare(&repositories::generated(&git, options.size(1200, 10)), options.rounds(5));
    judge("speed over Git's", speed, "×", AtLeast(10.0));
    show("the agent downloads and writes, at most", format!("{traffic:.2} MB"));
}

/// Removing the worktree before is not timed, and Git syncs none of the files.
fn fetch_and_check_out(clone: &Path) -> Duration {
    let started = Instant::now();
    let script =
        "git fetch -q --depth 1 origin main && git worktree add -q --detach ../new FETCH_HEAD && ln -sfn new ../link";
    run(isolated("sh").current_dir(clone).args(["-c", script])).ok();
    started.elapsed()
}

/// Sheaf's speed over the peer's, and the most megabytes that the agent has downloaded and written for one change.
fn compare(repo: &Repo, rounds: usize) -> (f64, f64) {
    let (server, peer) = (sheaf::start(&[]), tempfile::tempdir().unwrap());
    let (agent, clone) = (sheaf::agent(&server), peer.path().join("clone"));
    run(isolated("git").args(["clone", "-q", "--depth", "1", "--no-checkout", &repo.url]).arg(&clone)).ok();
    until_ready(&server, 1, || {
        server.put(bundle("b", json!([repo.include("all", json!({"ignore": "!*"}))])));
        server.put(consumer("c", "b", json!({"timeout": "15m", "target": {"directory": {"path": "c"}}})));
    });
    let rest = || {
        usage::await_rest(&[&server.process, &agent]);
        rustix::fs::sync();
    };
    let traffic = || (server.metric("artifact_download_bytes_total"), usage::written(&agent));
    let [mut ours, mut theirs] = [(); 2].map(|()| Samples::times());
    let [mut downloaded, mut written, mut dirtied] = [(); 3].map(|()| Samples::of("MB"));
    let mut most = 0.0f64;
    for round in 0..rounds {
        repositories::touch(repo, "", round);
        rest();
        let before = traffic();
        ours.add_time(sheaf::until_applied(&server, 1, || request(&server, "b")));
        rest();
        let after = traffic();
        let [moved, own, pages] =
            [after.0 - before.0, (after.1[0] - before.1[0]) as f64, (after.1[1] - before.1[1]) as f64]
                .map(|bytes| bytes / 1e6);
        [(&mut downloaded, moved), (&mut written, own), (&mut dirtied, pages)]
            .into_iter()
            .for_each(|(to, it)| to.add(it));
        most = most.max(moved + own);
        theirs.add_time(fetch_and_check_out(&clone));
        if round + 1 == rounds {
            let target = server.dir.path().join("agent/targets/c/");
            run(isolated("diff").args(["-r", "-x", ".git"]).args([peer.path().join("link/"), target])).ok();
        }
        run(isolated("git").current_dir(&clone).args(["worktree", "remove", "--force", "../new"])).ok();
    }
    show("Git", &theirs);
    show("Sheaf, until the Consumer is Ready", &ours);
    show("downloaded by the agent", downloaded);
    show("written by the agent", written);
    show("pages changed, with inodes and directories", dirtied);
    (theirs.over(&ours), most)
}
