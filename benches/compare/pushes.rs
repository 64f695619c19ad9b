//! What many small pushes leave behind.

use serde_json::json;

use crate::{
    Options,
    report::{Target::*, judge, show},
    sheaf::{self, request, until_applied},
    support::{git::*, *},
    usage,
};

fn mebibytes(bytes: u64) -> f64 {
    (bytes as f64 / f64::from(1 << 20) * 10.0).round() / 10.0
}

/// Files of 100 KB that do not compress, and one of a line.
fn repository(git: &GitServer, megabytes: u64) -> Repo {
    let repo = git.repo("r", &[]);
    (0..megabytes * 10).for_each(|n| repo.write(&format!("d{}/f{n}", n / 30), noise(n, 100_000)));
    repo.commit(&[("d0/version", "0")]);
    repo
}

fn push(repo: &Repo, number: usize) {
    repo.write("d0/version", format!("push {number}"));
    repo.git(&["commit", "-qm", "push", "--", "d0/version"]);
}

pub fn a_thousand(options: &Options) {
    let (git, count) = (GitServer::start(), options.size(1000, 140));
    println!("{count} one-line pushes to a Bundle of 3 MB that retains five revisions");
    let (server, repo) = (sheaf::start(&["--retention-count", "5", "--retention-age", "1s"]), repository(&git, 3));
    server.build(bundle("b", json!([repo.include("all", json!({}))])));
    // The most descriptors, and the most bytes of the mirror, in each half.
    let mut peaks = [(0, 0); 2];
    for number in 0..count {
        push(&repo, number);
        server.reconcile("b");
        let (descriptors, bytes) = &mut peaks[2 * number / count];
        *descriptors = usage::descriptors(&server.process).max(*descriptors);
        *bytes = disk::usage(&server.data("mirrors")).max(*bytes);
    }
    for (half, (descriptors, bytes)) in ["first", "second"].into_iter().zip(peaks) {
        assert!(bytes > 0);
        show(
            &format!("at most, in the {half} half"),
            format!("{descriptors} descriptors, a mirror of {} MiB", mebibytes(bytes)),
        );
    }
    show("the whole data directory at the end", format!("{} MiB", mebibytes(disk::usage(&server.data("")))));
    judge("clones after the first", git.behaviour().clones as f64 - 1.0, "", AtMost(0.0));
}

pub fn to_a_large_bundle(options: &Options) {
    let (git, server, count) = (GitServer::start(), sheaf::start(&[]), options.size(60, 3));
    println!("{count} one-line pushes to a Bundle of 30 MB, with a directory target");
    let (repo, agent) = (repository(&git, 30), sheaf::agent(&server));
    until_applied(&server, 1, || {
        server.put(bundle("b", json!([repo.include("all", json!({}))])));
        server.put(consumer("c", "b", json!({"target": {"directory": {"path": "c"}}})));
    });
    for number in 0..count {
        push(&repo, number);
        until_applied(&server, 1, || request(&server, "b"));
    }
    usage::await_rest(&[&server.process, &agent]);
    show("revisions retained", server.revisions("b").len());
    judge("the server's directory", mebibytes(disk::usage(&server.data(""))), " MiB", Under(150.0));
    judge("the agent's", mebibytes(disk::usage(&server.dir.path().join("agent"))), " MiB", Under(150.0));
}
