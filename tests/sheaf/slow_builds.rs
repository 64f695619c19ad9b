//! A slow build delays only the Bundles that include it.

use std::{fs, io::Write, os::unix::fs::OpenOptionsExt, path::PathBuf};

use rustix::fs::{CWD, Mode, OFlags, mkfifoat};
use serde_json::{Value, json};

use crate::support::{git::*, server::*, *};

/// Holds a build for as long as the test wants. The cached run of the build's files is a named pipe, which the
/// build waits on, finds damaged, and makes again.
struct Stall {
    path: PathBuf,
    pipe: Option<fs::File>,
}

impl Stall {
    /// For any build of a Bundle whose only file is `f` with this text.
    fn on(server: &Server, git: &GitServer, text: &str) -> Self {
        let runs = |server: &Server| fs::read_dir(server.data("runs")).unwrap().map(|it| it.unwrap().file_name());
        let rehearsal = Server::start(&[]);
        let repo = git.repo(&format!("rehearsal-{text}"), &[("f", text)]);
        rehearsal.build(bundle("b", json!([repo.include("i", json!({}))])));
        let path = server.data("runs").join(runs(&rehearsal).next().unwrap());
        mkfifoat(CWD, &path, Mode::RWXU).unwrap();
        Self { path, pipe: None }
    }

    /// Returns once a build waits here.
    fn catch(&mut self) {
        let mut options = fs::File::options();
        options.write(true).custom_flags(OFlags::NONBLOCK.bits() as i32);
        self.pipe = Some(eventually(|| options.open(&self.path).map_err(|error| error.to_string())));
    }

    fn release(self) {
        fs::remove_file(&self.path).unwrap();
        self.pipe.unwrap().write_all(b"damaged").unwrap();
    }
}

/// `slow` and `quick` each have a directory of one repository, and `above` includes `slow`.
fn rig(wave_timeout: &str) -> (GitServer, Server, Repo) {
    let (git, server) = (GitServer::start(), Server::start(&["--wave-timeout", wave_timeout]));
    let repo = git.repo("r", &[("slow/f", "0"), ("quick/f", "0")]);
    for name in ["slow", "quick"] {
        server.build(bundle(name, json!([repo.include("i", json!({"fromPath": name}))])));
    }
    server.build(bundle("above", json!([{"name": "i", "bundle": {"name": "slow"}, "toPath": "in"}])));
    (git, server, repo)
}

fn poll(server: &Server, name: &str) {
    assert_eq!(server.send("POST", &format!("{}/reconcile", route("bundle", name)), "").status, 202);
}

fn content(bundle: &Value) -> String {
    files(bundle).into_values().collect()
}

fn serving(server: &Server, name: &str, text: &str) -> Value {
    server.until("bundle", name, |bundle| bundle["status"]["artifact"].is_object() && content(bundle) == text)
}

#[test]
fn others_do_not_wait_for_it_even_in_its_repository() {
    let (git, server, repo) = rig("1h");
    let mut stall = Stall::on(&server, &git, "stalls");
    repo.commit(&[("slow/f", "stalls")]);
    poll(&server, "slow");
    stall.catch();

    let elsewhere = git.repo("other", &[("f", "1")]);
    server.build(bundle("unrelated", json!([elsewhere.include("i", json!({}))])));
    assert!(is_true(&server.get("bundle", "slow"), "Ready"));
    repo.commit(&[("quick/f", "1")]);
    assert_eq!(content(&server.reconcile("quick")), "1");
    // A later commit is out, so the Consumers of the earlier one must not count as current.
    for name in ["slow", "above"] {
        assert!(is_true(&server.get("bundle", name), "ArtifactOutdated"), "{name}");
    }

    stall.release();
    serving(&server, "above", "stalls");
    server.until("bundle", "above", |above| is_true(above, "Ready") && !is_true(above, "ArtifactOutdated"));
}

#[test]
fn a_new_bundle_that_has_its_commit_first_leaves_it_marked() {
    let (git, server, repo) = rig("1h");
    let mut stall = Stall::on(&server, &git, "stalls");
    repo.commit(&[("slow/f", "stalls"), ("new/f", "1")]);
    poll(&server, "slow");
    stall.catch();
    server.build(bundle("new", json!([repo.include("i", json!({"fromPath": "new"}))])));
    assert!(is_true(&server.get("bundle", "slow"), "ArtifactOutdated"));
}

#[test]
fn it_stays_marked_when_a_symlink_that_it_is_about_to_have_leads_to_a_change() {
    let (git, server, repo) = rig("100ms");
    let [mut first, mut second] = ["one", "two"].map(|text| Stall::on(&server, &git, text));
    fs::remove_file(repo.dir.join("slow/f")).unwrap();
    repo.link("slow/f", "../shared");
    repo.commit(&[("shared", "one")]);
    poll(&server, "slow");
    first.catch();
    repo.commit(&[("shared", "two"), ("quick/f", "1")]);
    assert_eq!(content(&server.reconcile("quick")), "1");
    first.release();
    second.catch();
    assert!(is_true(&serving(&server, "slow", "one"), "ArtifactOutdated"));
}

#[test]
fn an_include_in_common_does_not_make_another_wait_for_it() {
    let (git, server) = (GitServer::start(), Server::start(&["--wave-timeout", "1h"]));
    let repo = git.repo("r", &[("slow/f", "0"), ("quick/f", "0"), ("base/unused", "")]);
    server.build(bundle("base", json!([repo.include("i", json!({"fromPath": "base"}))])));
    for name in ["slow", "quick"] {
        let base = json!({"name": "base", "bundle": {"name": "base"}, "fromPath": "absent", "optional": true});
        server.build(bundle(name, json!([repo.include("i", json!({"fromPath": name})), base])));
    }
    let mut stall = Stall::on(&server, &git, "stalls");
    repo.commit(&[("slow/f", "stalls")]);
    poll(&server, "slow");
    stall.catch();
    repo.commit(&[("quick/f", "1")]);
    assert_eq!(content(&server.reconcile("quick")), "1");
}

#[test]
fn what_one_fetch_changes_is_published_together_even_through_a_symlink() {
    let (git, server, repo) = rig("1h");
    repo.write("shared", "linked");
    fs::remove_file(repo.dir.join("quick/f")).unwrap();
    repo.link("quick/f", "../shared");
    repo.commit(&[]);
    assert_eq!(content(&server.reconcile("quick")), "linked");
    let (mut stall, cursor) = (Stall::on(&server, &git, "stalls"), server.cursor());
    let runs = server.metric("archive_runs_compressed_total");
    repo.commit(&[("slow/f", "stalls"), ("shared", "1")]);
    poll(&server, "slow");
    stall.catch();
    eventually_eq(|| server.metric("archive_runs_compressed_total"), runs + 1.0);
    let transactions = server.metric("store_transactions_total");
    assert_eq!(server.cursor(), cursor);

    stall.release();
    serving(&server, "quick", "1");
    let revised = ["above", "quick", "slow"].map(|name| format!("bundle.revised default/{name}"));
    assert_eq!(headlines(&server.events_since(&cursor)), revised);
    eventually_eq(|| server.metric("store_transactions_total"), transactions + 1.0);
}

#[test]
fn each_build_that_ends_is_published_though_pushes_keep_coming() {
    let (git, server, repo) = rig("3s");
    server.put(consumer("c", "slow", json!({"target": {"directory": {"path": "c"}}})));
    let mut stalls = ["one", "two", "three"].map(|text| (text, Stall::on(&server, &git, text))).into_iter().peekable();
    repo.commit(&[("slow/f", "one"), ("quick/f", "one!")]);
    poll(&server, "slow");
    serving(&server, "quick", "one!");
    assert!(is_true(&server.get("bundle", "above"), "ArtifactOutdated"));

    while let Some((text, mut stall)) = stalls.next() {
        stall.catch();
        if let Some((next, _)) = stalls.peek() {
            repo.commit(&[("slow/f", next), ("quick/f", &format!("{next}!"))]);
            assert_eq!(content(&server.reconcile("quick")), format!("{next}!"));
        }
        stall.release();
        for name in ["slow", "above"] {
            let published = serving(&server, name, text);
            assert_eq!(
                (is_true(&published, "Ready"), is_true(&published, "ArtifactOutdated")),
                (true, stalls.peek().is_some())
            );
        }
        // It has an agent to wait for, and not the next build.
        assert_eq!(server.get("consumer", "c")["status"]["waitingFor"], Value::Null);
    }
}

#[test]
fn a_rollback_does_not_wait_for_it() {
    let (git, server, repo) = rig("1h");
    let both = ["slow", "quick"].map(|name| json!({"name": name, "bundle": {"name": name}, "toPath": name}));
    server.build(bundle("both", json!(both)));
    repo.commit(&[("slow/f", "bad"), ("quick/f", "bad too")]);
    server.reconcile("both");
    let mut stall = Stall::on(&server, &git, "stalls");
    repo.commit(&[("slow/f", "stalls")]);
    poll(&server, "slow");
    stall.catch();
    for name in ["quick", "above", "slow"] {
        server.cli(&format!("rollback bundle/{name}")).ok();
        assert_eq!(content(&server.get("bundle", name)), "0");
    }
}

#[test]
fn deleting_or_suspending_a_bundle_stops_its_build() {
    for command in ["delete", "suspend"] {
        let (git, server) = (GitServer::start(), Server::start(&["--wave-timeout", "1h"]));
        let repo = git.repo("r", &[("f", "0")]);
        server.build(bundle("slow", json!([repo.include("i", json!({}))])));
        let (mut stall, runs) = (Stall::on(&server, &git, "stalls"), server.metric("archive_runs_compressed_total"));
        repo.commit(&[("f", "stalls")]);
        poll(&server, "slow");
        stall.catch();
        assert_eq!(server.metric("builds"), 1.0);
        server.cli(&format!("{command} bundle/slow")).ok();
        eventually_eq(|| server.metric("builds_cancelled_total") >= 1.0, true);
        stall.release();
        eventually_eq(|| server.metric("builds"), 0.0);
        assert_eq!(server.metric("archive_runs_compressed_total"), runs, "{command}");
    }
}

#[test]
fn more_slow_builds_than_threads_leave_room_for_a_quick_one() {
    let (git, server, repo) = rig("100ms");
    let ignore: String = (0..2000).map(|n| format!("**/*{n}*x*/**/y?\n")).collect();
    let heavy = git.repo("heavy", &[]);
    (0..200).for_each(|n| heavy.write(&format!("d/{}{n}", "directory/".repeat(40)), ""));
    (0..100).for_each(|n| heavy.link(&format!("copy{n}"), "d"));
    heavy.commit(&[]);
    let slow = 8 * std::thread::available_parallelism().unwrap().get() + 1;
    for n in 0..slow {
        server.put(bundle(&format!("heavy{n}"), json!([heavy.include("i", json!({"ignore": ignore}))])));
    }
    eventually_eq(|| server.metric("builds") >= (slow / 2) as f64, true);
    repo.commit(&[("quick/f", "1")]);
    assert_eq!(content(&server.reconcile("quick")), "1");
    assert_eq!(server.get("bundle", "heavy0")["status"]["artifact"], Value::Null);
    (0..slow).for_each(|n| drop(server.cli(&format!("delete bundle/heavy{n}")).ok()));
    eventually_eq(|| server.metric("builds"), 0.0);
}
