//! A first build and a one-file change of one large repository.

use std::{
    collections::BTreeMap,
    path::Path,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    baseline,
    report::{Times, peak_memory},
    repositories,
    support::{git::*, server::*, *},
};

pub fn at_normal_size(real: Option<&Path>) {
    let git = GitServer::start();
    compare(&real.map_or_else(|| repositories::generated(&git, 120), |path| repositories::copied(&git, path)), 5);
}

pub fn at_ten_times_the_size() {
    let git = GitServer::start();
    compare(&repositories::generated(&git, 1200), 1);
}

/// The time from `trigger` until `count` Bundles have announced a revision, and the last event.
pub fn until_revised(server: &Server, count: usize, trigger: impl FnOnce()) -> (Duration, Value) {
    let mut events = follow(&format!("{}/v1/events?type=dev.sheaf.bundle.revised", server.url), &[]).unwrap();
    let started = Instant::now();
    trigger();
    let last = events.nth(count - 1).unwrap();
    (started.elapsed(), last)
}

pub fn request(server: &Server, bundle: &str) {
    assert_eq!(server.send("POST", &format!("{}/reconcile", route("bundle", bundle)), "").status, 202);
}

/// The digest of each regular file.
fn contents(archive: &[u8]) -> BTreeMap<String, String> {
    let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(archive));
    let files = tar.entries().unwrap().map(Result::unwrap).filter(|entry| entry.header().entry_type().is_file());
    let summarize = |mut entry: tar::Entry<'_, _>| {
        let mut bytes = Vec::new();
        std::io::Read::read_to_end(&mut entry, &mut bytes).unwrap();
        (entry.path().unwrap().to_str().unwrap().trim_start_matches("./").to_owned(), digest(&bytes))
    };
    files.map(summarize).collect()
}

fn compare(repo: &Repo, rounds: usize) {
    // The baseline ignores nothing, so neither may Sheaf.
    let manifest = bundle("b", json!([repo.include("all", json!({"ignore": "!*"}))]));
    let [mut plain, mut first, mut change] = [(); 3].map(|()| Times::default());
    rustix::fs::sync();
    let mut servers = (0..rounds).map(|_| {
        plain.0.push(baseline::build(repo).0);
        let server = Server::start(&[]);
        first.0.push(until_revised(&server, 1, || drop(server.put(manifest.clone()))).0);
        server
    });
    let server = servers.by_ref().reduce(|_, newer| newer).unwrap();
    rustix::fs::sync();

    let mut event = Value::Null;
    for round in 0..11 {
        repositories::touch(repo, "", round);
        let time;
        (time, event) = until_revised(&server, 1, || request(&server, "b"));
        change.0.push(time);
    }
    let memory = peak_memory(server.process.id());
    let (ours, (_, theirs)) = (http::get(&text(&event["data"]["url"])).body, baseline::build(repo));
    let files = contents(&ours);
    assert!(files == contents(&theirs), "the archives hold different files");

    println!("{} files, the same in both archives", files.len());
    println!("  baseline         {plain}");
    println!("  first build      {first}: {:.1}× the baseline's speed", plain.over(&first));
    println!("  one-file change  {change}: {:.1}× the baseline's speed", plain.over(&change));
    println!("  archive          {} bytes: {:.3} of gzip -6", ours.len(), ours.len() as f64 / theirs.len() as f64);
    println!("  peak memory      {memory} MiB");
}
