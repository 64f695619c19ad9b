//! Keys, certificates and servers, made with the tools that users have.

use std::{
    fs,
    net::TcpStream,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    process::{Daemon, free_port, isolated, run},
    server::Server,
    *,
};

/// A directory in which tools are run.
pub struct Desk(pub TempDir);

impl Desk {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(Path::new(&self.path(name)).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = isolated(program);
        command.current_dir(&self.0).env("HOME", self.0.path());
        command
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        run(self.command("sh").args(["-ec", script])).ok().trim().to_owned()
    }

    /// Starts a server, and waits until it listens.
    pub fn serve(&self, command: &mut Command, port: u16) -> Daemon {
        let mut daemon = Daemon::start(command, Path::new(&self.path(&format!("{port}.log"))));
        eventually(|| {
            assert!(!daemon.has_ended(), "{:?} ended", command.get_program());
            TcpStream::connect(("127.0.0.1", port)).map_err(|error| error.to_string())
        });
        daemon
    }

    /// Writes `ca`, `server` and `client`, each as `.crt` and `.key`.
    pub fn certificates(&self) {
        self.sh(
            "new() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
                -subj /CN=$name -keyout $name.key -out $name.crt -addext subjectAltName=IP:127.0.0.1 \"$@\"; }
            new ca
            for name in server client; do new $name -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE; done",
        );
    }
}

pub fn which(program: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let found = std::env::split_paths(&path).map(|directory| directory.join(program)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{program} is not installed; run tests/e2e hosting"))
}

/// tinyproxy, which wants the user `me` with the password `proxy-password`.
pub struct Proxy {
    pub process: Daemon,
    pub url: String,
    _desk: Desk,
}

impl Proxy {
    pub fn start() -> Self {
        let (desk, port) = (Desk::new(), free_port());
        desk.write(
            "conf",
            format!("Port {port}\nListen 127.0.0.1\nAllow 127.0.0.1\nBasicAuth me proxy-password\nLogLevel Connect\n"),
        );
        let process = desk.serve(desk.command("tinyproxy").args(["-d", "-c", "conf"]), port);
        Self { process, url: format!("http://127.0.0.1:{port}"), _desk: desk }
    }

    pub fn secret(&self, password: &str) -> Value {
        secret("proxy", json!({"address": self.url, "username": "me", "password": password}))
    }
}

pub fn secret(name: &str, data: Value) -> Value {
    object("Secret", name, json!({"stringData": data}))
}

/// Stores a Secret and a Bundle that uses it, and waits for the reason of Ready.
#[track_caller]
pub fn expect(server: &Server, name: &str, git: Value, data: Value, reason: &str) -> Value {
    server.put(secret(name, data));
    server.put(bundle(name, json!([{"name": "i", "git": with(json!({"secretRef": {"name": name}}), git)}])));
    let settled = server.until("bundle", name, |bundle| condition(bundle, "Ready")["status"] != "Unknown");
    assert_eq!(condition(&settled, "Ready")["reason"], reason, "{name}: {}", ready_message(&settled));
    settled
}
