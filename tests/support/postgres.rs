//! A real PostgreSQL server on loopback.

use std::{
    fs,
    os::unix::{fs::chown, process::CommandExt},
    path::Path,
    process::Command,
};

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use super::{
    eventually,
    process::{Daemon, free_port, isolated, run},
};

pub const PASSWORD: &str = "the-database-password";
const NOBODY: u32 = 65534;

/// A command that runs in `directory`, and owns it. PostgreSQL and PgBouncer refuse to run as root.
pub fn unprivileged(program: &str, directory: &Path) -> Command {
    let mut command = isolated(program);
    if geteuid().is_root() {
        chown(directory, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(directory);
    command
}

pub struct Postgres {
    pub url: String,
    process: Daemon,
    command: Command,
    dir: TempDir,
}

impl Postgres {
    pub fn start() -> Self {
        let (dir, port) = (tempfile::tempdir().unwrap(), free_port());
        let on_data = |program: &str| {
            let mut command = unprivileged(program, dir.path());
            command.args(["-D", "data"]);
            command
        };
        fs::write(dir.path().join("password"), PASSWORD).unwrap();
        run(on_data("initdb").args("-U sheaf --pwfile password -A scram-sha-256 -E UTF8 --no-sync".split(' '))).ok();
        let mut command = on_data("postgres");
        command.args(["-h", "127.0.0.1", "-p", &port.to_string(), "-k", "", "-c", "shared_buffers=16MB"]);
        let process = Daemon::start(&mut command, &dir.path().join("postgres.log"));
        let postgres =
            Self { url: format!("postgres://sheaf:{PASSWORD}@127.0.0.1:{port}/postgres"), process, command, dir };
        postgres.await_start();
        postgres
    }

    fn await_start(&self) {
        eventually(|| {
            let ran = run(self.psql().args(["-c", "SELECT 1"]));
            if ran.code == Some(0) { Ok(()) } else { Err(ran.err) }
        });
    }

    pub fn psql(&self) -> Command {
        let mut command = isolated("psql");
        command.args(["-AtqX", "-v", "ON_ERROR_STOP=1", &self.url]);
        command
    }

    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        run(self.psql().args(["-c", statement])).ok().trim().to_owned()
    }

    /// All that it holds, as SQL that replaces what is there.
    pub fn dump(&self) -> String {
        let dump = run(isolated("pg_dump").args(["--clean", "--if-exists", &self.url])).ok();
        // These lines carry a random key.
        dump.lines().filter(|line| !line.contains("restrict ")).map(|line| format!("{line}\n")).collect()
    }

    /// `Signal::INT` is a fast shutdown, and `Signal::QUIT` is as good as a crash.
    pub fn restart(&mut self, signal: Signal, while_down: impl FnOnce()) {
        self.process.signal(signal);
        self.process.wait();
        while_down();
        self.process = Daemon::start(&mut self.command, &self.dir.path().join("postgres.log"));
        self.await_start();
    }
}

impl Drop for Postgres {
    /// A kill would leave its children and its shared memory behind.
    fn drop(&mut self) {
        if !self.process.has_ended() {
            self.process.signal(Signal::QUIT);
            self.process.wait();
        }
    }
}
