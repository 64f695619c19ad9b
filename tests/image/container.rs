//! A container of the image under runc. It shares the test's network, which has only loopback.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, ExitStatus},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    image::{Image, read},
    items,
    support::{process::*, *},
};

/// What a pod's spec, or the flags of `docker run`, can change. No container gets a capability.
#[derive(Default)]
pub struct Settings {
    /// In place of the image's.
    pub args: Option<Vec<String>>,
    pub user: Option<[u64; 2]>,
    pub groups: Vec<u64>,
    pub env: Vec<String>,
    pub is_read_only: bool,
    pub mounts: Vec<Mount>,
}

pub struct Mount {
    pub source: PathBuf,
    pub path: String,
    pub is_read_only: bool,
}

pub struct Container {
    runc: Daemon,
    id: String,
    dir: TempDir,
}

impl Container {
    /// Returns once the server listens.
    pub fn start(image: &Image, settings: Settings) -> Self {
        let (dir, id) = (tempfile::tempdir().unwrap(), format!("sheaf-test-{:x}", fastrand::u64(..)));
        fs::write(dir.path().join("config.json"), runtime_spec(image, settings).to_string()).unwrap();
        let runc = Daemon::start(runc(dir.path()).args(["run", &id]), &dir.path().join("container.log"));
        let mut container = Self { runc, id, dir };
        assert!(container.runc.comes_to_listen(), "the container has ended");
        container
    }

    /// As `kubectl exec` and `docker exec -i`.
    pub fn exec(&self, env: &[&str], line: &str, input: &str) -> Ran {
        let mut exec = runc(self.dir.path());
        exec.arg("exec").args(env.iter().flat_map(|it| ["--env", it])).arg(&self.id).args(line.split(' '));
        run_with_input(&mut exec, input)
    }

    /// A file of the server's process in `/proc`, which is the kernel's word on it.
    pub fn proc(&self, file: &str) -> PathBuf {
        let state: Value = serde_json::from_str(&run(runc(self.dir.path()).args(["state", &self.id])).ok()).unwrap();
        format!("/proc/{}/{file}", state["pid"]).into()
    }

    /// Sends SIGTERM, and gives the exit status and the whole log.
    pub fn terminate(mut self) -> (ExitStatus, String) {
        run(runc(self.dir.path()).args(["kill", &self.id, "TERM"])).ok();
        (self.runc.wait(), self.runc.log())
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // The container would outlive a runc that is killed.
        run(runc(self.dir.path()).args(["delete", "--force", &self.id]));
    }
}

fn runc(directory: &Path) -> Command {
    let mut command = isolated("runc");
    command.current_dir(directory).arg("--root").arg(directory.join("state"));
    command
}

fn runtime_spec(image: &Image, settings: Settings) -> Value {
    let of_image = |field: &str| Vec::from_iter(items(&image.config[field]).map(text));
    let [uid, gid] = settings.user.unwrap_or_else(|| {
        let ids = Vec::from_iter(text(&image.config["User"]).split(':').map(|id| id.parse::<u64>().unwrap()));
        ids.try_into().unwrap()
    });
    let mut mounts = vec![
        json!({"destination": "/proc", "type": "proc", "source": "proc"}),
        json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["nosuid", "mode=755"]}),
    ];
    mounts.extend(settings.mounts.iter().map(|Mount { source, path, is_read_only }| {
        let options = ["bind", if *is_read_only { "ro" } else { "rw" }];
        json!({"destination": path, "type": "bind", "source": source, "options": options})
    }));
    let args = [of_image("Entrypoint"), settings.args.unwrap_or_else(|| of_image("Cmd"))].concat();
    let env = [of_image("Env"), settings.env].concat();
    let namespaces = ["pid", "mount", "ipc", "uts"].map(|kind| json!({"type": kind}));
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": image.root, "readonly": settings.is_read_only},
        "process": {
            "args": args,
            "env": env,
            "cwd": "/",
            "user": {"uid": uid, "gid": gid, "additionalGids": settings.groups},
            "capabilities": {},
            "noNewPrivileges": true,
        },
        "mounts": mounts,
        "linux": {"namespaces": namespaces, "seccomp": default_seccomp()},
    })
}

/// The profile of Podman and CRI-O, which comes with buildah, for a process without capabilities.
fn default_seccomp() -> Value {
    let mut profile = read(Path::new("/usr/share/containers/seccomp.json"));
    let architecture = json!(std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"));
    profile["syscalls"].as_array_mut().unwrap().retain(|rule| {
        let only = &rule["includes"];
        only["caps"].is_null() && only["arches"].as_array().is_none_or(|all| all.contains(&architecture))
    });
    profile
}
