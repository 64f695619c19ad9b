//! A server, an agent and a repository, with a command target that keeps a journal.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf};

use serde_json::{Value, json};

use crate::support::{git::*, process::Daemon, server::Server, *};

/// Notes its run in the journal, waits while the test holds it, and fails if its files say so.
const RECORD: &str = r#"#!/bin/sh
home=$(dirname "$0")
run="$SHEAF_NAME $(cat version 2>/dev/null)"
echo "$run" >> "$home/journal"
while [ -e "$home/hold-$SHEAF_NAME" ] || [ -e "$home/hold-$run" ]; do sleep 0.02; done
if [ -e fail ]; then echo "told to fail"; exit 3; fi
"#;

pub struct Rig {
    pub agent: Daemon,
    pub server: Server,
    pub repo: Repo,
    pub git: GitServer,
    agent_args: Vec<String>,
}

impl Rig {
    /// The Bundle `b` holds `files`. Only an event can end a wait: the safety net is an hour.
    pub fn new(files: &[(&str, &str)]) -> Self {
        Self::with(files, &[], &[])
    }

    pub fn with(files: &[(&str, &str)], server_args: &[&str], agent_args: &[&str]) -> Self {
        let (git, server) = (GitServer::start(), Server::start(server_args));
        let (repo, script) = (git.repo("r", files), server.dir.path().join("record"));
        // Copied, since a file that this process has open for writing could not be run.
        fs::write(server.dir.path().join("record.sh"), RECORD).unwrap();
        process::run(process::isolated("cp").arg(server.dir.path().join("record.sh")).arg(&script)).ok();
        fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
        server.build(bundle("b", json!([repo.include("all", json!({}))])));
        let agent_args: Vec<String> = agent_args.iter().map(|&arg| arg.to_owned()).collect();
        Self { agent: start_agent(&server, "agent", &agent_args), server, repo, git, agent_args }
    }

    pub fn another_agent(&self, data_dir: &str) -> Daemon {
        start_agent(&self.server, data_dir, &self.agent_args)
    }

    pub fn restart_agent(&mut self) {
        self.agent.kill();
        self.agent = self.another_agent("agent");
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.server.dir.path().join(name)
    }

    /// Stores a Consumer of `bundle` whose target keeps the journal.
    pub fn consume(&self, name: &str, bundle: &str, spec: Value) {
        self.server.put(consumer(name, bundle, with(json!({"target": {"command": {"name": "record"}}}), spec)));
    }

    /// Commits, and waits until the Bundles on the repository are published.
    pub fn push(&self, files: &[(&str, &str)]) {
        self.repo.commit(files);
        self.server.reconcile("b");
    }

    /// `name version` for each run so far.
    pub fn journal(&self) -> Vec<String> {
        fs::read_to_string(self.path("journal"))
            .unwrap_or_default()
            .lines()
            .map(|line| line.trim().to_owned())
            .collect()
    }

    /// Holds every run of a Consumer, or with `name version` only that one.
    pub fn hold(&self, name: &str, is_held: bool) {
        let flag = self.path(&format!("hold-{name}"));
        if is_held { fs::write(flag, "") } else { fs::remove_file(flag) }.unwrap();
    }

    #[track_caller]
    pub fn reason(&self, name: &str, reason: &str) -> Value {
        self.server.reason("consumer", name, reason)
    }

    /// Waits until the Consumer is Ready for all that the server now has.
    #[track_caller]
    pub fn settled(&self, name: &str) -> Value {
        self.server.until("consumer", name, |consumer| {
            is_true(consumer, "Ready") && !is_true(consumer, "Reconciling") && has_seen_newest(consumer)
        })
    }

    /// Runs a new Consumer, which shows that the agent has caught up with all that came before.
    pub fn round_trip(&self) {
        let name = format!("probe-{}", fastrand::u32(..));
        self.server.put(consumer(&name, "b", json!({"target": {"command": {"name": "true"}}})));
        self.settled(&name);
    }
}

fn start_agent(server: &Server, data_dir: &str, args: &[String]) -> Daemon {
    let mut command = server.client();
    command.args(["agent", "-A", "--requeue-dependency", "1h", "--target-root", "targets", "--data-dir", data_dir]);
    command.args(["--command", "record=./record", "--command", "sh=sh", "--command", "true=true"]).args(args);
    Daemon::start(command.env("AGENT_ONLY", "1"), &server.dir.path().join(format!("{data_dir}.log")))
}
