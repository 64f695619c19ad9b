//! `tree`, `why`, `history`, `diff`, `rollback`, `get --watch` and `completions`.

use serde_json::{Value, json};

use crate::{
    rig::Rig,
    support::{git::*, process::*, server::*, *},
};

/// Each line with single spaces between its words.
pub fn squeezed(text: &str) -> String {
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[track_caller]
fn says(server: &Server, line: &str, part: &str) -> String {
    eventually(|| {
        Some(squeezed(&server.cli(line).ok())).filter(|out| out.contains(part)).ok_or_else(|| server.cli(line).ok())
    })
}

#[test]
fn why_and_tree_follow_a_wait_to_each_kind_of_root_cause() {
    let rig = Rig::new(&[("db/fail", ""), ("web/f", "")]);
    let server = &rig.server;
    rig.consume("db", "b", json!({"path": "db"}));
    rig.consume("api", "b", json!({"dependsOn": [{"name": "db"}]}));
    rig.consume("web", "b", json!({"dependsOn": [{"name": "api"}]}));
    let out = says(server, "why consumer/web", "└─ consumer/db: Failed (ApplyFailed)\n\nRoot cause: consumer/db: ");
    assert!(out.starts_with("consumer/web: Waiting (DependencyNotReady)\n└─ consumer/api: Waiting"), "{out}");
    let tree = squeezed(&server.cli("tree").ok());
    assert_contains(&tree, &format!("{}\n└─ bundle/b Ready bundle+", rig.repo.url));
    assert_contains(&tree, "├─ consumer/db Failed: ApplyFailed\n├─ consumer/api Waiting for consumer/db db bundle+");
    assert_contains(&tree, "(DependencyNotReady)\n└─ consumer/web Waiting for consumer/api api bundle+");

    server.cli("suspend consumer/db").ok();
    says(server, "why consumer/web", "Next: sheaf resume consumer/db -n default");
    server.patch("consumer", "db", json!({"suspend": false, "agent": "absent", "path": "web"}));
    says(server, "why consumer/web", "Root cause: consumer/db: the agent \"absent\" has not picked it up");
    server.patch("consumer", "db", json!({"agent": "default", "dependsOn": [{"name": "api"}]}));
    says(server, "why consumer/web", "dependsOn forms a cycle: default/api -> default/db -> default/api");
    server.patch("consumer", "db", json!({"dependsOn": null}));
    says(server, "why consumer/web", "consumer/web is Ready, and waits for nothing");

    server.build(bundle("outer", json!([{"name": "base", "bundle": {"name": "b"}}])));
    rig.consume("far", "outer", json!({}));
    rig.settled("far");
    rig.git.behaviour().is_down = true;
    server.reconcile("b");
    says(server, "why consumer/far", "└─ bundle/outer: Waiting (FetchFailed)\n└─ bundle/b: Failed (FetchFailed)\n");
    says(server, "tree consumer/far", &format!("{} Failed: FetchFailed\n└─ bundle/b", rig.repo.url));
    assert_contains(server.cli("why consumer/none").fails(1), "does not exist");
    assert_contains(server.cli("tree bundle/none").fails(1), "does not exist");
    server.cli("why secret/s").fails(2);
}

#[test]
fn history_diff_and_rollback_agree_and_keep_text_as_text() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "one\n"), ("gone", "x\n")]);
    let first = revision(&server.build(bundle("b", json!([repo.include("app", json!({}))]))));
    assert_contains(server.cli("rollback bundle/b").fails(1), "no revision before");
    repo.write("f", "two\u{1b}[2J\n");
    repo.write("new\nline", [0]);
    repo.git(&["rm", "-q", "gone"]);
    repo.git(&["add", "-A"]);
    repo.git(&["commit", "-qm", "Clear \u{1b}[2J it"]);
    let (second, commit) = (revision(&server.reconcile("b")), repo.head());

    let (history, diff) = (server.cli("history bundle/b").ok(), server.cli("diff bundle/b").ok());
    assert_contains(squeezed(&history), &format!("-> main@sha1:{} Clear", &commit[..8]));
    assert_contains(&diff, "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-one\n+two\\u{1b}[2J\n");
    assert!(!(history.clone() + &diff).contains('\u{1b}'));
    assert!(server.cli("diff bundle/b --name-only").ok().ends_with("M f\nD gone\nA new\\nline\n"));
    assert_eq!(server.cli("diff bundle/b --exit-code").fails(1), "");
    server.cli(&format!("diff bundle/b --exit-code --from {second}")).ok();
    server.cli("diff bundle/b --exit-code --from none").fails(2);
    assert_contains(server.cli("diff bundle/b --from none").fails(1), "no retained revision");

    assert_contains(server.cli("rollback bundle/b").ok(), "pinned; serving");
    assert_eq!(revision(&server.get("bundle", "b")), first);
    assert_contains(server.cli("history bundle/b").ok().lines().nth(1).unwrap(), "pinned");
    assert_contains(server.cli("why bundle/b").ok(), "Next: sheaf rollback --undo bundle/b");
    repo.commit(&[("f", "three\n")]);
    assert_eq!(revision(&server.reconcile("b")), first);
    let as_printed = history.lines().nth(1).unwrap().split(' ').next().unwrap();
    server.cli(&format!("rollback bundle/b --to {as_printed}")).ok();
    assert_eq!(revision(&server.get("bundle", "b")), second);
    server.cli("rollback bundle/b --undo").ok();
    assert_eq!(files(&server.get("bundle", "b"))["f"], "three\n");
}

#[test]
fn watch_prints_each_change_across_a_restart() {
    let mut server = Server::start(&[]);
    let map = |name: &str, data: Value| object("ConfigMap", name, json!({"data": data}));
    server.put(map("a", json!({"k": "1"})));
    let start = |args: &[&str], log: &str| Daemon::start(server.client().args(args), &server.dir.path().join(log));
    let (table, one) = (start(&["get", "cm", "-w"], "table"), start(&["get", "cm/a", "-w", "-ojson"], "one"));
    let shows = |watch: &Daemon, part: &str| eventually(|| squeezed(&watch.log()).find(part).ok_or(watch.log()));
    shows(&table, "NAME KEYS AGE\na 1 ");
    shows(&one, "\"k\":\"1\"");
    server.put(map("b", json!({})));
    server.put(map("a", json!({"k": "2", "l": "2"})));
    shows(&table, "\na 2 ");
    shows(&one, "\"k\":\"2\"");
    server.restart();
    server.cli("delete cm/a").ok();
    shows(&table, "\na deleted\n");
    shows(&one, "ConfigMap default/a is deleted");
    assert_eq!((squeezed(&table.log()).matches("\nb 0").count(), one.log().contains("\"b\"")), (1, false));
}

#[test]
fn completions_know_the_commands() {
    for shell in ["bash", "zsh", "fish"] {
        assert_contains(run(sheaf().args(["completions", shell])).ok(), "rollback");
    }
    let script = run(sheaf().args(["completions", "bash"])).ok();
    let complete = "COMP_WORDS=(sheaf hist); COMP_CWORD=1; _sheaf sheaf hist sheaf; echo ${COMPREPLY[@]}";
    assert_eq!(run_with_input(&mut isolated("bash"), script + complete).ok(), "history\n");
}
