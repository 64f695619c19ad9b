//! Many Bundles behind one change.

use serde_json::{Value, json};

use crate::{
    Options,
    report::{Samples, Target::*, judge, show},
    repositories,
    sheaf::{self, put_all, request, until_revised},
    support::{git::*, server::*, *},
};

pub fn bundles(options: &Options) -> usize {
    options.size(200, 4)
}

/// The Bundle `dN` of that directory.
pub fn of_directory(repo: &Repo, n: usize) -> Value {
    bundle(&format!("d{n}"), json!([repo.include("own", json!({"fromPath": format!("d{n}")}))]))
}

/// The same, with the Bundle `d0` under `base`.
pub fn on_the_base(repo: &Repo, n: usize) -> Value {
    let own = repo.include("own", json!({"fromPath": format!("d{n}")}));
    bundle(&format!("d{n}"), json!([own, {"name": "base", "bundle": {"name": "d0"}, "toPath": "base"}]))
}

fn build_all(server: &Server, bundles: &[Value]) {
    until_revised(server, bundles.len(), || put_all(server, bundles));
}

/// Times changes to `d0`, each until `count` Bundles are revised.
fn change_first_directory(server: &Server, repo: &Repo, count: usize, rounds: usize) -> Samples {
    server.reconcile("d0");
    rustix::fs::sync();
    let round = |round| {
        repositories::touch(repo, "d0/", round);
        until_revised(server, count, || request(server, "d0")).0
    };
    (0..rounds).map(round).collect()
}

pub fn one_of_many_on_a_monorepo(options: &Options) {
    let (count, rounds) = (bundles(options), options.rounds(11));
    println!("one of {count} Bundles on a monorepo changes");
    let (git, server) = (GitServer::start(), sheaf::start(&[]));
    let repo = repositories::generated(&git, count);
    let all: Vec<Value> = (0..count).map(|n| of_directory(&repo, n)).collect();
    build_all(&server, &all[..1]);
    let alone = change_first_directory(&server, &repo, 1, rounds);
    build_all(&server, &all[1..]);
    let before = git.behaviour().fetches;
    let among_many = change_first_directory(&server, &repo, 1, rounds);
    show("alone", &alone);
    show("among them", &among_many);
    judge("time among them over time alone", among_many.over(&alone), "×", AtMost(2.0));
    judge("fetches for each change", (git.behaviour().fetches - before) as f64 / rounds as f64, "", AtMost(1.0));
}

pub fn a_base_of_many(options: &Options) {
    let count = bundles(options);
    println!("a base that {count} Bundles include changes; its target is in flux-base");
    let (git, server) = (GitServer::start(), sheaf::start(&[]));
    let repo = repositories::generated(&git, count + 1);
    build_all(&server, &[of_directory(&repo, 0)]);
    build_all(&server, &(1..=count).map(|n| on_the_base(&repo, n)).collect::<Vec<_>>());
    show("until the last is published", change_first_directory(&server, &repo, count + 1, options.rounds(11)));
}
