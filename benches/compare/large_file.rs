//! One very large file, from Git through the archive and the server to an agent's directory.

use std::{fs, io::Write};

use serde_json::json;

use crate::{
    Options,
    report::{Target::*, judge, show},
    sheaf::{self, until_ready, until_revised},
    support::{
        git::{GitServer, Repo},
        process::{self, Daemon, isolated, run},
        *,
    },
    usage,
};

/// The file does not compress, so it is as large at every step.
fn repository(git: &GitServer, mebibytes: usize) -> Repo {
    let repo = git.repo("large", &[("small", "text")]);
    let (mut file, block) = (fs::File::create(repo.dir.join("large")).unwrap(), noise(1, 1 << 20));
    // Deflate looks back only 32 KiB, and never sees the block repeat.
    (0..mebibytes).for_each(|_| file.write_all(&block).unwrap());
    repo.git(&["config", "core.compression", "0"]);
    repo.commit(&[]);
    rustix::fs::sync();
    repo
}

pub fn from_git_to_a_directory(options: &Options) {
    let mebibytes = options.size(1024, 128);
    println!("one file of {mebibytes} MiB; a process that streams it stays under a quarter of that");
    let (git, mut server) = (GitServer::start(), sheaf::start(&[]));
    let repo = repository(&git, mebibytes);
    let build = |server: &server::Server, file: &str| {
        let manifest = bundle(file, json!([repo.include("own", json!({"git": {"timeout": "10m"}, "fromPath": file}))]));
        usage::peak_during(&server.process, || until_revised(server, 1, || drop(server.put(manifest))).0)
    };

    // A Bundle of the small file alone fetches both. A new process then has the mirror, and none of the fetch's memory.
    let (fetching, time) = build(&server, "small");
    show("the fetch alone", format!("{time:.1?}, at most {fetching}"));
    server.restart();
    let fetches = git.behaviour().fetches;
    let (archiving, time) = build(&server, "large");
    assert_eq!(git.behaviour().fetches, fetches, "the file was fetched again");
    show("the archive", format!("{time:.1?}, at most {archiving}"));

    usage::await_rest(&[&server.process]);
    let mut command = process::sheaf();
    command.current_dir(&server.dir).args(["agent", "--server", &server.url, "--target-root", "targets"]);
    let agent = Daemon::start(&mut command, &server.dir.path().join("agent.log"));
    let manifest = consumer("large", "large", json!({"target": {"directory": {"path": "large"}}}));
    let apply = || until_ready(&server, 1, || drop(server.put(manifest)));
    let (serving, (applying, time)) = usage::peak_during(&server.process, || usage::peak_during(&agent, apply));
    run(isolated("cmp").arg(repo.dir.join("large")).arg(server.dir.path().join("targets/large/large"))).ok();
    show("the download, in the server", format!("at most {serving}"));
    show("the download and unpacking, in the agent", format!("{time:.1?}, at most {applying}"));

    for (step, memory) in [("archiving", archiving), ("serving", serving), ("in the agent", applying)] {
        judge(&format!("peak resident memory {step}"), memory.resident, " MiB", Under(mebibytes as f64 / 4.0));
    }
}
