//! A Bundle beside a GitRepository, on one large repository.

use serde_json::json;

use super::{api::ARTIFACT, controllers::SOURCE, *};
use crate::{
    report::{Samples, Target::*, judge},
    repositories,
    support::git::GitServer,
    usage,
};

pub fn first_and_after_a_change(options: &Options) {
    println!("a first build and a one-file change, beside source-controller");
    let (git, arena) = (GitServer::start(), Arena::start(options));
    let (api, repo, source) = (&arena.api, repositories::large(&git, options), arena.controller(SOURCE));
    let rest = |server: &Server| {
        source.await_idle();
        usage::await_rest(&[&server.process, &source.process]);
        rustix::fs::sync();
    };
    let [mut our_first, mut their_first, mut our_change, mut their_change] = [(); 4].map(|()| Samples::times());

    let objects = [bundle("b", json!([repo.include("all", json!({}))])), git_repository("b", &repo, json!({}))];
    let mut first_build = || {
        // A new server has no mirror and no cache. source-controller keeps neither.
        let server = arena.sheaf();
        rest(&server);
        our_first.add_time(api.time(OURS, "ExternalArtifact", ARTIFACT, 1, || api.create(&objects[..1])));
        rest(&server);
        their_first.add_time(api.time(THEIRS, "GitRepository", ARTIFACT, 1, || api.create(&objects[1..])));
        server
    };
    for _ in 1..options.size(5, 3) {
        drop(first_build());
        arena.cluster.kubectl("delete bundles,externalartifacts,gitrepositories --all -A").ok();
    }
    let server = first_build();

    for round in 0..options.rounds(5) {
        repositories::touch(&repo, "", round);
        rest(&server);
        our_change.add_time(api.time(OURS, "ExternalArtifact", ARTIFACT, 1, || api.request(OURS, "Bundle", "b")));
        rest(&server);
        let request = || api.request(THEIRS, "GitRepository", "b");
        their_change.add_time(api.time(THEIRS, "GitRepository", ARTIFACT, 1, request));
    }
    arena.assert_same_artifacts("GitRepository");
    show("first build, Sheaf", &our_first);
    show("first build, Flux", &their_first);
    show("one-file change, Sheaf", &our_change);
    show("one-file change, Flux", &their_change);
    judge("first build, speed over Flux's", their_first.over(&our_first), "×", AtLeast(2.0));
    judge("change, speed over Flux's", their_change.over(&our_change), "×", AtLeast(70.0));
}
