//! The targets `directory` and `command`, and one from the library.

use std::{
    fs,
    sync::atomic::{AtomicBool, Ordering},
};

use serde_json::{Value, json};
use sheaf::agent::{Agent, Run, Target, TargetError};

use crate::{rig::Rig, support::*};

fn directory(name: &str, path: &str) -> Value {
    consumer(name, "b", json!({"retryInterval": "50ms", "target": {"directory": {"path": path}}}))
}

fn shell(name: &str, script: &str, spec: Value) -> Value {
    consumer(name, "b", with(json!({"target": {"command": {"name": "sh", "args": ["-c", script]}}}), spec))
}

#[test]
fn a_reader_always_sees_one_whole_revision_and_old_ones_are_removed() {
    let rig = Rig::new(&[("a", "0"), ("z/z", "0")]);
    rig.server.put(directory("x", "deep/x"));
    rig.settled("x");
    let (link, is_over) = (rig.path("targets/deep/x"), AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            eventually(|| {
                let resolved = fs::read_link(&link).map(|target| link.parent().unwrap().join(target)).unwrap();
                // A reader that is two revisions behind finds its files gone, never mixed.
                if let (Ok(a), Ok(z)) = (fs::read(resolved.join("a")), fs::read(resolved.join("z/z"))) {
                    assert_eq!(a, z);
                }
                is_over.load(Ordering::Relaxed).then_some(()).ok_or(String::new())
            });
        });
        for n in 1..=8 {
            rig.push(&[("a", &n.to_string()), ("z/z", &n.to_string())]);
            rig.settled("x");
        }
        is_over.store(true, Ordering::Relaxed);
    });
    let storage = fs::canonicalize(&link).unwrap().parent().unwrap().to_owned();
    assert_eq!(fs::read_dir(storage).unwrap().filter(|entry| entry.as_ref().unwrap().path().is_dir()).count(), 2);

    fs::write(link.join("a"), "drift").unwrap();
    rig.server.cli("reconcile consumer/x").ok();
    assert_eq!(fs::read_to_string(link.join("a")).unwrap(), "8");
}

#[test]
fn two_consumers_cannot_claim_one_path_or_nested_ones() {
    let rig = Rig::new(&[("f", "1")]);
    rig.server.put(directory("owner", "a/b"));
    rig.settled("owner");
    fs::create_dir(rig.path("outside")).unwrap();
    std::os::unix::fs::symlink(rig.path("outside"), rig.path("targets/escape")).unwrap();
    for (name, path, expected) in [
        ("same", "./a/b/", "belongs to Consumer default/owner"),
        ("inside", "a/b/c", "belongs to Consumer default/owner"),
        ("around", "a", "belongs to Consumer default/owner"),
        ("through", "escape/x", "was not made by Sheaf"),
    ] {
        rig.server.put(with(directory(name, path), json!({"spec": {"retries": if name == "same" { -1 } else { 0 }}})));
        assert_contains(ready_message(&rig.server.until("consumer", name, |c| c["status"]["failures"] != 0)), expected);
    }
    assert_eq!(fs::read_dir(rig.path("outside")).unwrap().count(), 0);
    for path in ["../up", ".sheaf/x", "/"] {
        assert_eq!(
            rig.server.send("PUT", &server::route("consumer", "bad"), &directory("bad", path).to_string()).status,
            422
        );
    }
    rig.server.cli("delete consumer/owner --force").ok();
    rig.settled("same");
}

#[test]
fn deleting_or_moving_a_consumer_removes_its_directory_unless_it_orphans() {
    let mut rig = Rig::new(&[("f", "1")]);
    rig.server.put(directory("x", "first"));
    rig.server.put(with(directory("orphan", "orphan"), json!({"spec": {"deletionPolicy": "Orphan"}})));
    rig.settled("x");
    rig.settled("orphan");
    for path in ["first/below", "second"] {
        rig.server.put(directory("x", path));
        rig.settled("x");
        assert!(rig.path("targets").join(path).join("f").exists());
    }
    assert!(!rig.path("targets/first").exists());

    rig.agent.kill();
    assert_contains(rig.server.cli("delete consumer/x --timeout 300ms").fails(1), "--force");
    rig.restart_agent();
    rig.server.cli("delete consumer orphan").ok();
    eventually_eq(|| rig.server.get("consumer", "x")["status"].clone(), 404);
    assert!(fs::symlink_metadata(rig.path("targets/second")).is_err() && rig.path("targets/orphan/f").exists());
}

#[test]
fn a_command_gets_a_private_copy_its_values_and_a_clean_environment() {
    let rig = Rig::new(&[("app/f", "content")]);
    rig.server.put(object("ConfigMap", "map", json!({"data": {"a": "map", "b": "map", "c": "map"}})));
    rig.server.put(object("Secret", "secret", json!({"stringData": {"b": "hunter2", "c": "loses"}})));
    let sources = json!([{"kind": "ConfigMap", "name": "map"}, {"kind": "Secret", "name": "secret"}]);
    let script = r#"cat f "$SHEAF_VALUES_FILE"; echo spoiled > f; echo " $SHEAF_NAMESPACE/$SHEAF_NAME $SHEAF_REVISION [$AGENT_ONLY$SHEAF_SERVER]" >&2"#;
    for name in ["x", "y"] {
        rig.server.put(shell(name, script, json!({"path": "app", "valuesFrom": sources, "values": {"c": "inline"}})));
        let status = rig.settled(name)["status"].clone();
        let expected = format!(
            r#"content{{"a":"map","b":"***","c":"inline"}} default/{name} {} []"#,
            text(&status["lastAppliedRevision"])
        );
        assert_eq!(status["output"], expected);
    }
    rig.server.put(shell("leak", r#"cat "$SHEAF_VALUES_FILE"; exit 1"#, json!({"valuesFrom": sources})));
    let failed = rig.reason("leak", "ApplyFailed");
    assert!(!format!("{failed}{}{}", rig.agent.log(), rig.server.process.log()).contains("hunter2"));
    eventually_eq(|| fs::read_dir(rig.path("agent/work")).unwrap().count(), 0);
}

#[test]
fn only_registered_commands_run_and_a_missing_path_is_named() {
    let rig = Rig::new(&[("config/f", "")]);
    rig.server.put(consumer("x", "b", json!({"target": {"command": {"name": "/bin/sh"}}})));
    assert_contains(ready_message(&rig.reason("x", "ApplyFailed")), "the agent has no command \"/bin/sh\"");
    rig.consume("y", "b", json!({"path": "confg"}));
    assert_contains(ready_message(&rig.reason("y", "ApplyFailed")), "no directory \"confg\"; did you mean \"config\"?");
}

#[test]
fn the_whole_process_group_is_killed_at_the_timeout() {
    let rig = Rig::new(&[("f", "")]);
    rig.server.put(shell("x", "sleep 600 & echo $!; wait", json!({"timeout": "2s", "retries": 0})));
    let failed = rig.reason("x", "RetriesExceeded");
    assert_contains(ready_message(&failed), "timed out after 2s");
    let stat = format!("/proc/{}/stat", text(&failed["status"]["output"]).parse::<u32>().unwrap());
    eventually_eq(|| fs::read_to_string(&stat).is_ok_and(|stat| stat.contains("(sleep) S")), false);
}

#[test]
fn a_killed_agent_leaves_neither_processes_nor_values_behind() {
    let mut rig = Rig::new(&[("f", "")]);
    let note = rig.path("note");
    rig.server.put(shell(
        "x",
        &format!(r#"sleep 600 & echo "$! $SHEAF_VALUES_FILE" > {}; wait"#, note.display()),
        json!({}),
    ));
    let line = eventually(|| fs::read_to_string(&note).ok().filter(|line| line.ends_with('\n')).ok_or(String::new()));
    let (pid, values) = line.trim().split_once(' ').unwrap();
    rig.agent.kill();
    let is_running = || fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z"));
    eventually_eq(|| (is_running(), fs::exists(values).unwrap()), (false, false));

    // What is left when the watchdog is killed too goes at the next start.
    fs::write(values, "{}").unwrap();
    rig.restart_agent();
    eventually_eq(|| fs::exists(values).unwrap(), false);
}

#[test]
fn a_lost_directory_is_made_again_and_an_abandoned_one_gives_way() {
    let mut rig = Rig::new(&[("f", "1")]);
    rig.server.put(directory("inner", "n/a"));
    rig.settled("inner");
    rig.agent.kill();
    fs::remove_dir_all(rig.path("targets")).unwrap();
    rig.restart_agent();
    eventually_eq(|| rig.path("targets/n/a/f").exists(), true);
    rig.settled("inner");
    rig.server.cli("delete consumer/inner --force").ok();
    rig.server.put(directory("outer", "n"));
    rig.settled("outer");
    assert!(rig.path("targets/n/f").exists());
}

#[test]
fn a_server_starts_though_its_manifests_name_a_consumer_that_is_being_deleted() {
    let mut rig = Rig::new(&[("f", "1")]);
    rig.server.put(directory("x", "x"));
    rig.settled("x");
    rig.agent.kill();
    rig.server.cli("delete consumer/x --wait=false").ok();
    rig.server.process.kill();
    fs::write(rig.path("x.json"), directory("x", "x").to_string()).unwrap();
    let mut again = rig.server.client();
    again.args("serve --data-dir data --listen 127.0.0.1:0 --artifact-listen 127.0.0.1:0 -f x.json".split(' '));
    let again = process::Daemon::start(&mut again, &rig.path("again.log"));
    eventually_eq(|| again.log().contains("is being deleted") && again.log().contains("listening"), true);
}

#[test]
fn no_more_targets_run_at_once_than_the_agent_has_workers() {
    let rig = Rig::with(&[("f", "")], &[], &["--concurrency", "2"]);
    let names = ["a", "b", "c", "d"];
    for name in names {
        rig.hold(name, true);
        rig.consume(name, "b", json!({}));
    }
    eventually_eq(|| rig.journal().len(), 2);
    rig.consume("waits", "absent", json!({}));
    rig.reason("waits", "BundleNotFound");
    assert_eq!(rig.journal().len(), 2);
    names.iter().for_each(|name| rig.hold(name, false));
    names.iter().for_each(|name| drop(rig.settled(name)));
}

#[test]
fn the_server_can_run_an_agent_which_serves_only_its_namespaces() {
    let (git, server) = (git::GitServer::start(), server::Server::start(&["--agent", "--target-root", "out"]));
    let shared = json!({"spec": {"shareWith": ["*"]}});
    server.build(with(bundle("b", json!([git.repo("r", &[("f", "1")]).include("i", json!({}))])), shared));
    server.put(consumer("other/x", "default/b", json!({"target": {"directory": {"path": "other"}}})));
    server.put(directory("x", "x"));
    server.cli("wait consumer/x").ok();
    assert!(server.dir.path().join("out/x/f").exists() && !server.dir.path().join("out/other").exists());
    assert_contains(server.cli("describe consumer/x -n other").ok(), "It waits for the agent \"default\"");
}

struct Picky;

#[async_trait::async_trait]
impl Target for Picky {
    async fn apply(&self, run: &Run) -> Result<(), TargetError> {
        match &*fs::read_to_string(run.directory().await?.join("f"))? {
            "panic" => panic!("a bug in the target"),
            "wait" => {
                run.start_waiting();
                std::future::pending().await
            }
            _ => Ok(()),
        }
    }
}

#[test]
fn a_target_from_the_library_gets_the_same_policy() {
    let rig = Rig::new(&[("f", "panic")]);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let agent = Agent::new(sheaf::client::Client::new(&rig.server.url).unwrap(), rig.path("library"));
    runtime.spawn(agent.name("library").target("picky", Picky).run(std::future::pending()));
    rig.server.put(consumer(
        "x",
        "b",
        json!({"agent": "library", "retries": 0, "target": {"command": {"name": "picky"}}}),
    ));
    assert_contains(ready_message(&rig.reason("x", "RetriesExceeded")), "the target panicked");
    rig.push(&[("f", "wait")]);
    rig.reason("x", "Progressing");
    rig.push(&[("f", "fine")]);
    assert_eq!(rig.settled("x")["status"]["failures"], 0);
}
