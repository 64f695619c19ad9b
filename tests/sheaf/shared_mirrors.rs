//! Many Bundles on one repository: what is wrong with one ref or commit concerns only those who want it.

use std::{
    collections::BTreeSet,
    fs,
    sync::{Arc, Condvar, Mutex},
};

use serde_json::{Value, json};

use crate::support::{git::*, process::*, server::*, *};

/// Stands for a commit that a request asks for though it has it, to see whether the server works.
const PROBE: &str = "probe";

/// Gives the answer to a fetch of these commits, or nothing to leave that to Git.
type Script = Arc<dyn Fn(&[String]) -> Option<Vec<u8>> + Send + Sync>;

/// A repository whose server records each request, and follows a script.
struct Host {
    repo: Repo,
    /// The commits that each request asked for: none for a greeting or a listing.
    requests: Arc<Mutex<Vec<Vec<String>>>>,
    script: Arc<Mutex<Script>>,
    _git: GitServer,
}

impl Host {
    fn start() -> Self {
        let git = GitServer::start();
        let (requests, script) =
            (Arc::<Mutex<Vec<_>>>::default(), Arc::new(Mutex::new(Arc::new(|_: &_| None) as Script)));
        let (root, recorded, followed) = (git.root.path().to_owned(), requests.clone(), script.clone());
        let front = http::serve(move |request| {
            let body = String::from_utf8_lossy(&request.body);
            let name = |id: &str| if body.contains(&format!("have {id}")) { PROBE } else { id }.to_owned();
            let wants: Vec<String> = body.split("want ").skip(1).map(|rest| name(&rest[..40])).collect();
            recorded.lock().unwrap().push(wants.clone());
            let script = followed.lock().unwrap().clone();
            script(&wants).unwrap_or_else(|| backend(&root, &request))
        });
        let repo = Repo { url: format!("{front}/r"), ..git.repo("r", &[("f", "first")]) };
        Self { repo, requests, script, _git: git }
    }

    fn script(&self, script: impl Fn(&[String]) -> Option<Vec<u8>> + Send + Sync + 'static) {
        *self.script.lock().unwrap() = Arc::new(script);
    }

    /// The requests since the last call.
    fn take_requests(&self) -> Vec<Vec<String>> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }

    fn bundle(&self, name: &str, git: Value) -> Value {
        bundle(name, json!([self.repo.include("i", json!({"git": git}))]))
    }

    fn following(&self, name: &str, branch: &str) -> Value {
        self.bundle(name, json!({"ref": {"branch": branch}}))
    }

    /// A Bundle with each of these branches in a directory of its name. Only a request or a retry polls for it.
    fn combining(&self, name: &str, branches: &[&str]) -> Value {
        let include = |name: &&str| {
            self.repo.include(name, json!({"toPath": name, "git": {"ref": {"branch": name}, "timeout": "1h"}}))
        };
        with(bundle(name, branches.iter().map(include).collect()), json!({"spec": {"interval": "1h"}}))
    }

    /// A Bundle of a repository on `git` that has this one's main as a submodule.
    fn as_submodule(&self, name: &str, git: &GitServer) -> Value {
        let parent = git.repo("parent", &[("f", "parent")]);
        parent.mount("lib", &self.repo.url, &self.repo);
        bundle(name, json!([parent.include("i", json!({"git": {"recurseSubmodules": true}}))]))
    }

    /// Moves `branch` to a new commit on top of main, in which `f` has this content.
    fn push_branch(&self, branch: &str, content: impl AsRef<[u8]>) -> String {
        self.repo.git(&["checkout", "-q", "-B", branch, "main"]);
        self.repo.write("f", content);
        let commit = self.repo.commit(&[]);
        self.repo.git(&["checkout", "-q", "main"]);
        commit
    }

    /// Commits that are the tip of no ref, in each of which `f` holds its number.
    fn old_commits(&self, count: usize) -> Vec<String> {
        let commit = |n: usize| {
            format!(
                "commit refs/heads/old\ncommitter T <t@example.com> 0 +0000\ndata 0\nM 644 inline f\ndata 3\n{n:03}\n"
            )
        };
        let import = (0..=count).map(commit).collect::<String>();
        run_with_input(isolated("git").current_dir(&self.repo.dir).args(["fast-import", "--quiet"]), import).ok();
        self.repo.git(&["rev-list", "--reverse", "old^"]).lines().map(str::to_owned).collect()
    }

    /// Pushes to main, and sees the Bundle `main` follow.
    #[track_caller]
    fn push_main(&self, server: &Server, content: &str) -> String {
        let commit = self.repo.commit(&[("f", content)]);
        let built = server.reconcile("main");
        assert!(is_true(&built, "Ready"), "{built:#}");
        assert_eq!(files(&built)["f"], content);
        commit
    }

    /// A pack of these objects alone.
    fn pack_of(&self, objects: &str) -> Vec<u8> {
        let mut command = isolated("git");
        let name =
            run_with_input(command.current_dir(&self.repo.dir).args(["pack-objects", "-q", ".git/made"]), objects);
        std::fs::read(self.repo.dir.join(format!(".git/made-{}.pack", name.ok().trim()))).unwrap()
    }
}

fn result(body: &[u8]) -> Vec<u8> {
    http::response("200 OK", "Content-Type: application/x-git-upload-pack-result\r\n", body)
}

fn sending(pack: &[u8]) -> Vec<u8> {
    result(&[format!("000dpackfile\n{:04x}\x01", pack.len() + 5).as_bytes(), pack, b"0000"].concat())
}

fn times_wanted(requests: &[Vec<String>], commit: &str) -> usize {
    requests.iter().flatten().filter(|wanted| *wanted == commit).count()
}

#[track_caller]
fn apply(server: &Server, bundles: impl Iterator<Item = Value>) {
    let answer = server.send("POST", "/v1/apply", &json!({"items": bundles.collect::<Vec<_>>()}).to_string());
    assert_eq!(answer.status, 200, "{}", answer.text());
}

/// Keeps the requests that pass it waiting until it is opened.
#[derive(Clone, Default)]
struct Gate(Arc<(Mutex<bool>, Condvar)>);

impl Gate {
    fn pass(&self) {
        drop(self.0.1.wait_while(self.0.0.lock().unwrap(), |is_open| !*is_open));
    }

    fn open(&self) {
        *self.0.0.lock().unwrap() = true;
        self.0.1.notify_all();
    }
}

#[test]
fn an_oversized_branch_fails_only_its_own_bundle_and_is_downloaded_once() {
    let (host, server) = (Host::start(), Server::start(&["--max-fetch-size", "100KiB"]));
    let big = host.push_branch("big", noise(1, 200_000));
    apply(&server, [host.following("main", "main"), host.following("other/big", "big")].into_iter());
    assert_contains(ready_message(&server.reason("bundle", "other/big", "LimitExceeded")), "--max-fetch-size");
    host.push_main(&server, "second");

    host.take_requests();
    let pushed = host.push_main(&server, "third");
    assert_eq!(condition(&server.reconcile("other/big"), "Ready")["reason"], "LimitExceeded");
    let requests = host.take_requests();
    assert_eq!((times_wanted(&requests, &big), requests.concat()), (0, vec![pushed]));

    host.push_branch("big", "small");
    assert_eq!(files(&server.reconcile("other/big"))["f"], "small");

    // Both have been healthy and move at once, so they are first asked for together.
    host.push_branch("big", noise(2, 200_000));
    host.push_main(&server, "fourth");
    assert_eq!(files(&server.reason("bundle", "other/big", "LimitExceeded"))["f"], "small");
}

#[test]
fn a_bad_answer_for_one_commit_fails_only_its_bundle_and_is_not_asked_for_at_each_poll() {
    const POLLS: usize = 8;
    let (host, server) = (Host::start(), Server::start(&[]));
    let names = ["malformed", "empty", "incomplete", "refused"];
    let commits = names.map(|name| host.push_branch(name, name));
    let answers = [
        sending(b"PACK that is no pack, though it is long enough for one"),
        sending(&host.pack_of("")),
        sending(&host.pack_of(&format!("{}\n", commits[2]))),
        result(b"0011ERR not valid"),
    ];
    let scripted: Vec<(String, Vec<u8>)> = commits.clone().into_iter().zip(answers).collect();
    host.script(move |wants| Some(scripted.iter().find(|(commit, _)| wants.contains(commit))?.1.clone()));

    server.build(host.following("main", "main"));
    for (name, reference, words) in [
        ("malformed", json!({"branch": "malformed"}), "the pack that it sent is unusable"),
        ("empty", json!({"branch": "empty"}), "it has no branch"),
        ("incomplete", json!({"branch": "incomplete"}), "lacks an object"),
        ("refused", json!({"commit": commits[3]}), "it has no commit"),
    ] {
        server.put(host.bundle(name, json!({"ref": reference})));
        server.until("bundle", name, |bundle| ready_message(bundle).contains(words));
        host.push_main(&server, name);
    }

    host.take_requests();
    let pushed: Vec<String> = (0..POLLS).map(|n| host.push_main(&server, &n.to_string())).collect();
    let requests = host.take_requests();
    assert!(pushed.iter().all(|commit| times_wanted(&requests, commit) == 1), "{requests:?}");
    // A slow machine may outlast the first pauses.
    assert!(commits.iter().all(|commit| times_wanted(&requests, commit) < POLLS - 2), "{requests:?}");

    host.script(|_| None);
    for name in names {
        assert_eq!(files(&server.reconcile(name))["f"], name);
    }
}

#[test]
fn a_branch_that_cannot_be_fetched_keeps_its_last_commit_while_other_includes_move() {
    let (host, server) = (Host::start(), Server::start(&[]));
    host.push_branch("side", "old");
    let include = |name: &str| host.repo.include(name, json!({"toPath": name, "git": {"ref": {"branch": name}}}));
    server.build(bundle("both", json!([include("main"), include("side")])));
    let cut = host.push_branch("side", "new");
    host.script(move |wants| wants.contains(&cut).then(|| http::response("500 Internal Server Error", "", b"")));
    host.repo.commit(&[("f", "moved")]);
    let built = server.reconcile("both");
    assert!(is_true(&built, "FetchFailed"));
    assert_eq!(files(&built).into_values().collect::<Vec<_>>(), ["moved", "old"]);

    host.script(|_| None);
    assert_eq!(files(&server.reason("bundle", "both", "Succeeded"))["side/f"], "new");
}

#[test]
fn main_moves_while_another_branch_is_being_fetched() {
    let (host, server, gate) = (Host::start(), Server::start(&[]), Gate::default());
    let (slow, closed) = (host.push_branch("slow", "slow"), gate.clone());
    let held = slow.clone();
    host.script(move |wants| wants.contains(&held).then(|| closed.pass()).and(None));
    server.put(host.bundle("other/slow", json!({"ref": {"branch": "slow"}, "timeout": "1h"})));
    eventually_eq(|| times_wanted(&host.requests.lock().unwrap(), &slow), 1);

    server.build(host.following("main", "main"));
    host.push_main(&server, "second");
    assert_eq!(condition(&server.get("bundle", "other/slow"), "Ready")["reason"], "Progressing");
    std::thread::scope(|scope| {
        let _open = OnDrop(|| gate.open());
        let reconciled = scope.spawn(|| server.reconcile("other/slow"));
        host.push_main(&server, "third");
        assert!(!reconciled.is_finished());
        gate.open();
        assert_eq!(files(&reconciled.join().unwrap())["f"], "slow");
    });
    assert_eq!(times_wanted(&host.take_requests(), &slow), 1);
}

#[test]
fn a_commit_that_cannot_be_fetched_in_time_fails_alone_and_the_others_stay_fetched() {
    let (host, server, never) = (Host::start(), Server::start(&[]), Gate::default());
    let commits = host.old_commits(4);
    let stuck = commits[0].clone();
    host.script(move |wants| wants.contains(&stuck).then(|| never.pass()).and(None));
    let pinned = |n: usize| host.bundle(&format!("b{n}"), json!({"ref": {"commit": commits[n]}, "timeout": "2s"}));
    apply(&server, (0..4).map(pinned));
    // On a slow machine any fetch may time out, and a reconcile then tries it again.
    for n in 1..4 {
        eventually_eq(|| is_true(&server.reconcile(&format!("b{n}")), "Ready"), true);
    }
    assert_contains(ready_message(&server.reason("bundle", "b0", "FetchFailed")), "timed out after 2s");

    host.take_requests();
    assert_contains(ready_message(&server.reconcile("b0")), "timed out after 2s");
    assert!(is_true(&server.reconcile("b1"), "Ready"));
    assert!(host.take_requests().concat().iter().all(|wanted| *wanted == commits[0]));
}

#[test]
fn hundreds_of_pinned_commits_take_few_requests_and_none_is_fetched_twice() {
    let (host, mut server) = (Host::start(), Server::start(&[]));
    let commits = host.old_commits(320);
    let delivered = Arc::<Mutex<Vec<String>>>::default();
    let sent = delivered.clone();
    host.script(move |wants| {
        if wants.len() > 100 {
            return Some(http::response("504 Gateway Timeout", "", b""));
        }
        sent.lock().unwrap().extend(wants.iter().filter(|wanted| *wanted != PROBE).cloned());
        None
    });
    server.build(host.following("main", "main"));
    let pinned = |(n, commit)| host.bundle(&format!("b{n}"), json!({"ref": {"commit": commit}}));
    apply(&server, commits.iter().enumerate().map(pinned));
    host.push_main(&server, "second");
    for (n, commit) in commits.iter().enumerate() {
        let built = server.reason("bundle", &format!("b{n}"), "Succeeded");
        assert_eq!(built["status"]["includes"][0]["commit"], format!("sha1:{commit}"));
    }
    let requests = host.take_requests().len();
    assert!(requests < 80, "{requests}");

    server.restart();
    server.reconcile("main");
    for content in ["third", "fourth"] {
        host.take_requests();
        let pushed = host.push_main(&server, content);
        let requests = host.take_requests();
        // One listing and one fetch. A fetch that outlasts its poll is followed by another listing.
        assert!(requests.concat() == [pushed] && requests.len() <= 4, "{requests:?}");
    }
    let delivered = delivered.lock().unwrap();
    assert_eq!(delivered.len(), BTreeSet::from_iter(delivered.iter()).len());
}

#[test]
fn a_bloated_mirror_is_repacked_with_its_pinned_commits_and_fetches_none_again() {
    let (host, server) = (Host::start(), Server::start(&[]));
    let commits = host.old_commits(100);
    server.build(host.following("main", "main"));
    let pinned = |(n, commit)| host.bundle(&format!("b{n}"), json!({"ref": {"commit": commit}}));
    apply(&server, commits.iter().enumerate().map(pinned));
    (0..100).for_each(|n| drop(server.reason("bundle", &format!("b{n}"), "Succeeded")));

    // Each of these adds 3 MiB that the next makes useless.
    host.take_requests();
    for n in 0..5 {
        host.repo.write("noise", noise(n, 3 << 20));
        host.push_main(&server, &n.to_string());
    }
    let saved = disk::files_below(&server.data("mirrors")).into_iter().find(|it| it.ends_with("refs.json")).unwrap();
    let present = text(&serde_json::from_slice::<Value>(&fs::read(&saved).unwrap()).unwrap()["objects"]);
    assert!(disk::usage(&saved.with_file_name(present)) < 13 << 20);
    server.build(with(pinned((0, &commits[0])), json!({"metadata": {"name": "again"}})));
    assert_eq!(times_wanted(&host.take_requests(), &commits[0]), 0);
}

#[test]
fn a_failed_fetch_shows_while_its_halves_hang() {
    let (host, server, gate) = (Host::start(), Server::start(&[]), Gate::default());
    server.build(host.following("main", "main"));
    let (branches, closed) = (["a", "b", "c", "d"], gate.clone());
    branches.iter().for_each(|name| drop(host.push_branch(name, name)));
    host.script(move |wants| match wants {
        [] => None,
        [only] if only == PROBE => None,
        [_, _, _, _] => Some(http::response("500 Internal Server Error", "", b"")),
        _ => {
            closed.pass();
            None
        }
    });
    server.put(host.combining("all", &branches));
    assert_contains(ready_message(&server.reason("bundle", "all", "FetchFailed")), "500");
    gate.open();
    assert_eq!(files(&server.reason("bundle", "all", "Succeeded")).into_values().collect::<Vec<_>>(), branches);
}

#[test]
fn refs_that_a_failing_server_refuses_together_are_tried_again_together() {
    for (status, is_fresh) in [("503 Unavailable", false), ("503 Unavailable", true), ("403 Forbidden", false)] {
        let (host, server) = (Host::start(), Server::start(&[]));
        if !is_fresh {
            server.build(host.following("main", "main"));
        }
        let branches = ["a", "b", "c", "d", "e", "f"];
        branches.iter().for_each(|name| drop(host.push_branch(name, name)));
        host.script(move |wants| (!wants.is_empty()).then(|| http::response(status, "", b"")));
        host.take_requests();
        server.put(host.combining("all", &branches));
        let sizes = || host.requests.lock().unwrap().iter().map(Vec::len).filter(|n| *n > 0).collect::<Vec<_>>();
        // All six, and after a 503 what tells whether the server sends any pack.
        let attempt: &[usize] = match (status, is_fresh) {
            ("403 Forbidden", _) => &[6],
            (_, false) => &[6, 1],
            (_, true) => &[6, 1, 1],
        };
        let expected = attempt.repeat(3);
        eventually_eq(|| sizes().len() >= expected.len(), true);
        assert_eq!(sizes()[..expected.len()], expected, "{status}");

        host.script(|_| None);
        assert!(is_true(&server.reconcile("all"), "Ready"));
    }
}

#[test]
fn main_moves_though_it_shares_a_request_with_a_slow_branch() {
    let (host, server, gate) = (Host::start(), Server::start(&[]), Gate::default());
    host.push_branch("slow", "old");
    server.build(host.combining("main", &["main"]));
    server.build(host.combining("slow", &["slow"]));
    let (slow, closed) = (host.push_branch("slow", "new"), gate.clone());
    host.script(move |wants| wants.contains(&slow).then(|| closed.pass()).and(None));
    for content in ["second", "third"] {
        host.repo.commit(&[("f", content)]);
        assert_eq!(files(&server.reconcile("main"))["main/f"], content);
    }

    // The first request now brings main's older commit too.
    let cursor = server.cursor();
    gate.open();
    assert_eq!(files(&server.reconcile("slow"))["slow/f"], "new");
    assert_eq!(files(&server.reconcile("main"))["main/f"], "third");
    assert_eq!(headlines(&server.events_since(&cursor)), ["bundle.revised default/slow"]);
}

#[test]
fn a_branch_that_is_reset_after_a_failure_moves_with_the_others_again() {
    let (host, server) = (Host::start(), Server::start(&["--max-fetch-size", "100KiB"]));
    let good = host.push_branch("side", "old");
    server.build(host.combining("both", &["main", "side"]));
    host.push_branch("side", noise(1, 200_000));
    assert_eq!(condition(&server.reconcile("both"), "Ready")["reason"], "LimitExceeded");
    host.repo.git(&["branch", "-f", "side", &good]);
    assert!(is_true(&server.reconcile("both"), "Ready"));

    let mut pushed = vec![host.push_branch("side", "new"), host.repo.commit(&[("f", "new")])];
    pushed.sort();
    assert_eq!(files(&server.reconcile("both")).into_values().collect::<Vec<_>>(), ["new", "new"]);
    assert!(host.take_requests().contains(&pushed));
}

#[test]
fn a_reconcile_tries_a_failed_submodule_at_once() {
    let (host, git, server) = (Host::start(), GitServer::start(), Server::start(&[]));
    let (parent, commit) = (host.as_submodule("b", &git), host.repo.head());
    // Another Bundle keeps the submodule's mirror in use.
    host.repo.commit(&[("f", "newer")]);
    server.build(host.following("main", "main"));
    let (bad, answer) = (commit.clone(), sending(b"PACK that is no pack, though it is long enough for one"));
    host.script(move |wants| wants.contains(&bad).then(|| answer.clone()));
    server.put(parent);
    server.until("bundle", "b", |bundle| ready_message(bundle).contains("the pack that it sent is unusable"));
    // Without the reconciles, the pauses between these attempts would add up to minutes.
    let attempts = || {
        server.reconcile("b");
        times_wanted(&host.requests.lock().unwrap(), &commit)
    };
    eventually_eq(|| attempts() > 4, true);
    host.script(|_| None);
    eventually_eq(|| is_true(&server.reconcile("b"), "Ready"), true);
}

#[test]
fn an_oversized_submodule_is_downloaded_once() {
    let (host, git, server) = (Host::start(), GitServer::start(), Server::start(&["--max-fetch-size", "100KiB"]));
    host.repo.write("f", noise(1, 200_000));
    let big = host.repo.commit(&[]);
    server.put(host.as_submodule("b", &git));
    server.reason("bundle", "b", "LimitExceeded");
    for _ in 0..3 {
        assert_eq!(condition(&server.reconcile("b"), "Ready")["reason"], "LimitExceeded");
    }
    assert_eq!(times_wanted(&host.take_requests(), &big), 1);
}

#[test]
fn the_metrics_show_a_ref_that_cannot_be_fetched() {
    let (host, server) = (Host::start(), Server::start(&["--max-fetch-size", "100KiB"]));
    let fetched = |name: &str| {
        server.metric(&format!(r#"bundle_last_fetch_timestamp_seconds{{namespace="default",name="{name}"}}"#))
    };
    host.push_branch("big", "small");
    server.build(host.following("main", "main"));
    server.build(host.following("big", "big"));
    host.push_branch("big", noise(1, 200_000));
    server.reconcile("big");
    let failing = fetched("big");
    eventually_eq(|| jiff::Timestamp::now().as_second() as f64 > failing, true);
    server.reconcile("main");
    assert!(fetched("main") > failing);
    assert_eq!(fetched("big"), failing);
    assert!(server.metric(r#"git_polls_total{result="failed"}"#) >= 1.0);

    host.push_branch("big", "small again");
    server.reconcile("big");
    assert!(fetched("big") > failing);
}
