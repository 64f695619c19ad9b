//! A Bundle that leaves much of its repository out.

use std::time::Instant;

use serde_json::json;

use crate::{
    Options,
    report::{Samples, Target::*, judge, show},
    repositories,
    sheaf::{self, request, until_revised},
    support::{git::*, process::*, server::*, *},
};

pub fn a_little_of_a_large_repository(options: &Options) {
    let (git, megabytes) = (GitServer::start(), options.size(300, 3));
    println!("the first build of 1 KB beside {megabytes} MB, from a host that offers filters");
    let repo = git.repo("r", &[("app/app.yaml", &"# a line\n".repeat(111))]);
    repo.offer_filters();
    (0..megabytes as u64 * 10).for_each(|n| repo.write(&format!("other/d{}/f{n}", n / 30), noise(n, 100_000)));
    repo.git(&["config", "core.compression", "0"]);
    repo.commit(&[]);
    repo.git(&["repack", "-adq", "--window=0"]);
    rustix::fs::sync();
    let ([mut ours, mut theirs], mut fetched) = ([(); 2].map(|()| Samples::times()), 0.0);
    for _ in 0..options.rounds(7) {
        let (server, before) = (sheaf::start(&[]), git.behaviour().sent);
        let manifest = bundle("b", json!([repo.include("app", json!({"fromPath": "app"}))]));
        ours.add_time(until_revised(&server, 1, || drop(server.put(manifest))).0);
        fetched = (git.behaviour().sent - before) as f64 / 1e6;
        assert_eq!(paths(&server.get("bundle", "b")), ["app.yaml"]);

        let (dir, started) = (tempfile::tempdir().unwrap(), Instant::now());
        let script = r#"git clone -q --filter=blob:none --sparse "$0" . && git sparse-checkout set app"#;
        run(isolated("sh").current_dir(&dir).args(["-c", script, &repo.url])).ok();
        theirs.add_time(started.elapsed());
        assert!(dir.path().join("app/app.yaml").exists());
    }
    show("a sparse clone with a filter", &theirs);
    show("Sheaf", &ours);
    judge("speed over Git's", theirs.over(&ours), "×", AtLeast(1.0));
    judge("fetched", fetched, " MB", Under(2.0));
}

pub fn with_many_globs(options: &Options) {
    let (git, server, count) = (GitServer::start(), sheaf::start(&[]), options.size(100_000, 1000));
    println!("one change among {count} files, with 1,000 ignore globs");
    let repo = git.repo("r", &[]);
    (0..count).for_each(|n| {
        repo.write(&format!("apps/a{}/d{}/file-{n}.yaml", n / 2500, n / 50), format!("n: {}\n", n % 100))
    });
    repo.commit(&[]);
    repo.git(&["repack", "-adq", "--window=0"]);
    let glob = |n: usize| match n % 4 {
        0 => format!("*-{n}.y?ml"),
        1 => format!("**/cache{n}/**"),
        2 => format!("gen-{n}-*.yaml"),
        _ => format!("apps/*/d{n}/*[05].yaml"),
    };
    let manifest =
        bundle("b", json!([repo.include("all", json!({"ignore": Vec::from_iter((0..1000).map(glob)).join("\n")}))]));
    show("first build", Samples::from_iter([until_revised(&server, 1, || drop(server.put(manifest))).0]));
    let round = |round| {
        repositories::touch(&repo, "apps/a0/d0/file-49", round);
        until_revised(&server, 1, || request(&server, "b")).0
    };
    let change: Samples = (0..options.rounds(5)).map(round).collect();
    show("change", &change);
    judge("time", change.median(), " ms", Under(1000.0));
}
