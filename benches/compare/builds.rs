//! A first build and a one-file change of one large repository.

use serde_json::{Value, json};

use crate::{
    Options, archives, baseline,
    report::{Samples, Target::*, judge, show},
    repositories,
    sheaf::{self, request, until_revised},
    support::{git::*, *},
    usage,
};

pub fn at_normal_size(options: &Options) {
    println!("a first build and a one-file change, beside clone, tar and gzip");
    let git = GitServer::start();
    let figures = compare(&git, &repositories::large(&git, options), options.rounds(5), options.rounds(11));
    judge("first build, speed over the baseline's", figures.first, "×", AtLeast(2.0));
    judge("change, speed over the baseline's", figures.change, "×", AtLeast(80.0));
    judge("archive, size over gzip -6's", figures.size, "×", AtMost(1.05));
    show("peak resident memory", format!("{} MiB", figures.memory));
}

pub fn at_ten_times_the_size(options: &Options) {
    println!("the same at ten times the files and bytes");
    let git = GitServer::start();
    let figures = compare(&git, &repositories::generated(&git, options.size(1200, 10)), 1, options.rounds(11));
    show("first build, speed over the baseline's", format!("{:.3}×", figures.first));
    judge("change, speed over the baseline's", figures.change, "×", AtLeast(20.0));
    show("archive, size over gzip -6's", format!("{:.3}×", figures.size));
    judge("peak resident memory", figures.memory, " MiB", Under(256.0));
}

/// Ratios to the baseline, and Sheaf's peak memory.
struct Figures {
    first: f64,
    change: f64,
    size: f64,
    memory: f64,
}

fn compare(git: &GitServer, repo: &Repo, builds: usize, changes: usize) -> Figures {
    // The baseline ignores nothing, so neither may Sheaf.
    let manifest = bundle("b", json!([repo.include("all", json!({"ignore": "!*"}))]));
    let [mut plain, mut first, mut change, mut host] = [(); 4].map(|()| Samples::times());
    rustix::fs::sync();
    let servers = (0..builds).map(|_| {
        plain.add_time(baseline::build(repo).0);
        let server = sheaf::start(&[]);
        first.add_time(until_revised(&server, 1, || drop(server.put(manifest.clone()))).0);
        usage::await_rest(&[&server.process]);
        server
    });
    let server = servers.reduce(|_, newer| newer).unwrap();
    rustix::fs::sync();

    let mut event = Value::Null;
    for round in 0..changes {
        repositories::touch(repo, "", round);
        let before = git.behaviour().busy;
        let time;
        (time, event) = until_revised(&server, 1, || request(&server, "b"));
        change.add_time(time);
        host.add_time(git.behaviour().busy - before);
    }
    let memory = usage::peak(&server.process);
    let (ours, (_, theirs)) = (http::get(&text(&event["data"]["url"])).body, baseline::build(repo));
    show("files, the same in both archives", archives::assert_same_files(&ours, &theirs));
    show("baseline", &plain);
    show("first build", &first);
    show("one-file change", &change);
    show("  of which the Git host's two answers", host);
    let size = ours.len() as f64 / theirs.len() as f64;
    Figures { first: plain.over(&first), change: plain.over(&change), size, memory }
}
