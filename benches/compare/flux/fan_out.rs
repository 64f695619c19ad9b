//! Many Bundles beside GitRepositories and ArtifactGenerators.

use serde_json::{Value, json};

use super::{
    api::ARTIFACT,
    controllers::{SOURCE, WATCHER},
    *,
};
use crate::{
    fan_out::{bundles, of_directory, on_the_base},
    overlays,
    report::{Samples, Target::*, judge},
    repositories,
    support::git::GitServer,
    usage,
};

/// The same artifacts, as each contender declares them.
struct Layout {
    ours: Vec<Value>,
    sources: Vec<Value>,
    generators: Vec<Value>,
    /// How many each makes.
    artifacts: (usize, usize),
    /// The directory that changes, and a Bundle that reads it.
    changing: (&'static str, &'static str),
}

/// Makes the artifact `dN` of each such directory of the source `own`, with any `extra` copy.
fn generator(name: &str, sources: &[(&str, &str)], directories: &[usize], extra: Option<Value>) -> Value {
    let source = |(alias, name): &(&str, &str)| json!({"alias": alias, "kind": "GitRepository", "name": name});
    let artifact = |n: &usize| {
        let own = json!({"from": format!("@own/d{n}/**"), "to": "@artifact/"});
        json!({"name": format!("d{n}"), "copy": Vec::from_iter([own].into_iter().chain(extra.clone()))})
    };
    let (sources, artifacts) = (sources.iter().map(source), directories.iter().map(artifact));
    theirs(
        "ArtifactGenerator",
        name,
        json!({"sources": Vec::from_iter(sources), "artifacts": Vec::from_iter(artifacts)}),
    )
}

pub fn one_of_many_on_a_monorepo(options: &Options) {
    let (git, count) = (GitServer::start(), bundles(options));
    println!("one of {count} Bundles on a monorepo changes, beside a GitRepository and an ArtifactGenerator");
    let repo = repositories::generated(&git, count);
    let layout = Layout {
        artifacts: (count, count),
        changing: ("d0/", "d0"),
        ours: (0..count).map(|n| of_directory(&repo, n)).collect(),
        sources: vec![git_repository("changing", &repo, json!({}))],
        // It builds its artifacts in order, so `d0` is Flux's best case.
        generators: vec![generator("all", &[("own", "changing")], &Vec::from_iter(0..count), None)],
    };
    judge("speed over Flux's", race(options, &layout, &repo, (1, 1)), "×", AtLeast(10.0));
}

pub fn a_base_of_many(options: &Options) {
    let (git, base_git, count) = (GitServer::start(), GitServer::start(), bundles(options));
    println!("a base that {count} Bundles include changes, beside ArtifactGenerators");
    // In a repository of its own, the base spares Flux a clone of the rest.
    let (repo, base) = (repositories::generated(&git, count + 1), repositories::generated(&base_git, 1));
    let mut layout = Layout {
        artifacts: (count + 1, count),
        changing: ("d0/", "d0"),
        ours: [of_directory(&base, 0)].into_iter().chain((1..=count).map(|n| on_the_base(&repo, n))).collect(),
        sources: vec![git_repository("changing", &base, json!({}))],
        generators: Vec::new(),
    };
    // A generator uses one processor and unpacks all of its sources, so each processor gets one, with a sparse source.
    let share = count.div_ceil(std::thread::available_parallelism().unwrap().get());
    for directories in Vec::from_iter(1..=count).chunks(share) {
        let name = format!("from{}", directories[0]);
        let sparse: Vec<String> = directories.iter().map(|n| format!("d{n}/templates")).collect();
        layout.sources.push(git_repository(&name, &repo, json!({"sparseCheckout": sparse})));
        let copy = json!({"from": "@base/d0/**", "to": "@artifact/base/"});
        layout.generators.push(generator(&name, &[("own", &name), ("base", "changing")], directories, Some(copy)));
    }
    judge("speed over Flux's", race(options, &layout, &base, (count + 1, count)), "×", AtLeast(5.0));
}

pub fn a_base_of_some_overlays(options: &Options) {
    let (git, count) = (GitServer::start(), overlays::count(options));
    println!("a base that some of {count} overlays read changes, beside an ArtifactGenerator with pathPattern");
    let repo = overlays::repository(&git, count);
    // Flux cannot tell what an overlay reads. Here its directory names its base, which is Flux's best case.
    let copy = ["apps/{app}/{env}", "bases/{app}"]
        .map(|it| json!({"from": format!("@own/{it}/**"), "to": format!("@artifact/{it}/")}));
    let spec = json!({
        "sources": [{"alias": "own", "kind": "GitRepository", "name": "changing"}],
        "pathPattern": "@own/apps/{app}/{env}",
        "artifacts": [{"name": "{app}-{env}", "copy": copy}],
    });
    let layout = Layout {
        ours: vec![bundle_set("apps", &repo.url, json!({}))],
        sources: vec![git_repository("changing", &repo, json!({}))],
        generators: vec![theirs("ArtifactGenerator", "all", spec)],
        artifacts: (count, count),
        changing: (overlays::BASE, overlays::USER),
    };
    let users = overlays::USERS_OF_A_BASE;
    show("speed over Flux's", format!("{:.1}×", race(options, &layout, &repo, (users, users))));
}

/// Times changes in `repo` until so many of our artifacts, and of theirs, are `revised`. Returns the ratio.
fn race(options: &Options, layout: &Layout, repo: &Repo, revised: (usize, usize)) -> f64 {
    let (directory, bundle) = layout.changing;
    let arena = Arena::start(options);
    if layout.generators.iter().any(|generator| generator["spec"]["pathPattern"].is_string()) {
        // The CRD that the `flux` command exports is older than that field.
        let mut crd = arena.cluster.get("crd", "artifactgenerators.source.extensions.fluxcd.io");
        let versions = &mut crd["spec"]["versions"];
        versions[0]["schema"]["openAPIV3Schema"] =
            json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        arena.cluster.patch(
            "crd",
            "artifactgenerators.source.extensions.fluxcd.io",
            json!({"spec": {"versions": versions}}),
        );
    }
    let (api, server, flux) = (&arena.api, arena.sheaf(), [SOURCE, WATCHER].map(|name| arena.controller(name)));
    let rest = || {
        flux.iter().for_each(Controller::await_idle);
        usage::await_rest(&[&server.process, &flux[0].process, &flux[1].process]);
        rustix::fs::sync();
    };
    api.time(OURS, "ExternalArtifact", ARTIFACT, layout.artifacts.0, || api.create(&layout.ours));
    api.time(THEIRS, "GitRepository", ARTIFACT, layout.sources.len(), || api.create(&layout.sources));
    api.time(THEIRS, "ExternalArtifact", ARTIFACT, layout.artifacts.1, || api.create(&layout.generators));

    let [mut ours, mut theirs] = [(); 2].map(|()| Samples::times());
    for round in 0..options.rounds(5) {
        repositories::touch(repo, directory, round);
        rest();
        ours.add_time(api.time(OURS, "ExternalArtifact", ARTIFACT, revised.0, || api.request(OURS, "Bundle", bundle)));
        rest();
        let request = || api.request(THEIRS, "GitRepository", "changing");
        theirs.add_time(api.time(THEIRS, "ExternalArtifact", ARTIFACT, revised.1, request));
    }
    rest();
    arena.assert_same_artifacts("ExternalArtifact");
    show("Sheaf", &ours);
    show("Flux", &theirs);
    theirs.over(&ours)
}
