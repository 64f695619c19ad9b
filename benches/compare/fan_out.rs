//! Many Bundles behind one change.

use serde_json::json;

use crate::{
    builds::{request, until_revised},
    report::Times,
    repositories,
    support::{git::*, server::*, *},
};

const BUNDLES: usize = 200;

/// Times changes to `d0`, each until `count` Bundles are revised.
fn change_first_directory(server: &Server, repo: &Repo, count: usize) -> Times {
    server.reconcile("d0");
    rustix::fs::sync();
    let round = |round| {
        repositories::touch(repo, "d0/", round);
        until_revised(server, count, || request(server, "d0")).0
    };
    Times((0..11).map(round).collect())
}

pub fn one_of_many_on_a_monorepo() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = repositories::generated(&git, BUNDLES);
    let build = |n: usize| {
        server.build(bundle(&format!("d{n}"), json!([repo.include("own", json!({"fromPath": format!("d{n}")}))])))
    };
    build(0);
    let alone = change_first_directory(&server, &repo, 1);
    (1..BUNDLES).for_each(|n| drop(build(n)));
    let before = git.behaviour().fetches;
    let among_many = change_first_directory(&server, &repo, 1);
    println!("One of {BUNDLES} Bundles on a monorepo changes");
    println!("  alone            {alone}");
    println!("  among them       {among_many}: {:.2}× as long", among_many.over(&alone));
    println!("  fetches          {} for {} changes", git.behaviour().fetches - before, among_many.0.len());
}

pub fn a_base_of_many() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = repositories::generated(&git, BUNDLES + 1);
    server.build(bundle("d0", json!([repo.include("own", json!({"fromPath": "d0"}))])));
    for n in 1..=BUNDLES {
        let own = repo.include("own", json!({"fromPath": format!("d{n}")}));
        server.build(bundle(
            &format!("d{n}"),
            json!([own, {"name": "base", "bundle": {"name": "d0"}, "toPath": "base"}]),
        ));
    }
    println!("A base that {BUNDLES} Bundles include changes");
    println!("  until the last   {}", change_first_directory(&server, &repo, BUNDLES + 1));
}
