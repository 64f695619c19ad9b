//! A BundleSet over many overlays, of which a few share each base.

use serde_json::{Value, json};

use crate::{
    Options,
    report::{Samples, Target::*, judge, show},
    repositories,
    sheaf::{self, request, until_revised},
    support::{git::*, server::*, *},
    text::Author,
    usage,
};

pub const USERS_OF_A_BASE: usize = 10;
/// The base that changes, and the Bundle of one of its overlays.
pub const BASE: &str = "bases/b0/";
pub const USER: &str = "b0-e0";

pub fn count(options: &Options) -> usize {
    options.size(1000, 20)
}

/// Each `apps/bN/eM` has a patch, and reads five files in `bases/bN`.
pub fn repository(git: &GitServer, overlays: usize) -> Repo {
    let (repo, mut author) = (git.repo("fleet", &[]), Author::new());
    for base in 0..overlays / USERS_OF_A_BASE {
        let files: Vec<String> = (0..5).map(|file| format!("f{file}.yaml")).collect();
        files.iter().for_each(|file| repo.write(&format!("bases/b{base}/{file}"), author.write(2000)));
        repo.write(&format!("bases/b{base}/kustomization.yml"), json!({"resources": files}).to_string());
        for overlay in (0..USERS_OF_A_BASE).map(|env| format!("apps/b{base}/e{env}")) {
            let fields = json!({"resources": [format!("../../../bases/b{base}")], "patches": [{"path": "patch.yaml"}]});
            repo.write(&format!("{overlay}/kustomization.yml"), fields.to_string());
            repo.write(&format!("{overlay}/patch.yaml"), author.write(500));
        }
    }
    repo.commit(&[]);
    repo.git(&["repack", "-adq", "--window=0"]);
    repo
}

/// Times changes to the base, each until `count` Bundles are revised. Checks that no other is.
fn change_base(options: &Options, server: &Server, repo: &Repo, count: usize) -> Samples {
    server.reconcile(USER);
    let round = |round| {
        repositories::touch(repo, BASE, round);
        rustix::fs::sync();
        let cursor = server.cursor();
        let (time, _) = until_revised(server, count, || request(server, USER));
        usage::await_rest(&[&server.process]);
        let events = headlines(&server.events_since(&cursor));
        assert!(
            events.len() == count && events.iter().all(|it| it.starts_with("bundle.revised default/b0-")),
            "{events:?}"
        );
        time
    };
    (0..options.rounds(11)).map(round).collect()
}

pub fn a_base_of_some(options: &Options) {
    let (git, count) = (GitServer::start(), count(options));
    println!("a base that {USERS_OF_A_BASE} of a BundleSet's {count} overlays read changes");
    let repo = repository(&git, count);
    let alone = |include: Value| {
        let server = sheaf::start(&[]);
        server.build(bundle(USER, json!([repo.include("fleet", include)])));
        change_base(options, &server, &repo, 1)
    };
    let (whole, one) = (alone(json!({})), alone(json!({"kustomize": ["apps/b0/e0"]})));
    let server = sheaf::start(&[]);
    let (first, _) = until_revised(&server, count, || drop(server.put(bundle_set("apps", &repo.url, json!({})))));
    usage::await_rest(&[&server.process]);
    let before = git.behaviour().fetches;
    let among_many = change_base(options, &server, &repo, USERS_OF_A_BASE);
    show("from a new set to all members built", Samples::from_iter([first]));
    show("one Bundle of the whole repository", whole);
    show("one Bundle of one overlay", &one);
    show("the set, until all users are published", &among_many);
    judge("the set's time over one overlay's", among_many.over(&one), "×", AtMost(3.0));
    judge(
        "fetches for each change",
        (git.behaviour().fetches - before) as f64 / options.rounds(11) as f64,
        "",
        AtMost(1.0),
    );
}
