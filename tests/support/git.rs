use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    digest,
    http::{self, Request},
    process::{isolated, run},
    with,
};

#[derive(Default)]
pub struct Behaviour {
    /// The `Authorization` headers that are let in; anything, if there are none.
    pub accepted: Vec<String>,
    pub only_old_protocol: bool,
    pub is_down: bool,
    /// It offers filters, and refuses a request for blobs.
    pub withholds_blobs: bool,
    pub listings: usize,
    pub fetches: usize,
    /// The fetches that named no commit as being there, and the bytes of all answers.
    pub clones: usize,
    pub sent: usize,
    /// How long Git has taken over those.
    pub busy: Duration,
}

/// `git http-backend` on loopback.
pub struct GitServer {
    pub url: String,
    pub root: TempDir,
    behaviour: Arc<Mutex<Behaviour>>,
}

impl GitServer {
    pub fn start() -> Self {
        let (root, behaviour) = (tempfile::tempdir().unwrap(), Arc::<Mutex<Behaviour>>::default());
        let (directory, shared) = (root.path().to_owned(), behaviour.clone());
        let url = http::serve(move |mut request| {
            let mut behaviour = shared.lock().unwrap();
            if behaviour.is_down {
                return http::response("503 Service Unavailable", "", b"");
            }
            if !behaviour.accepted.is_empty()
                && !behaviour.accepted.iter().any(|header| header == request.header("authorization"))
            {
                return http::response("401 Unauthorized", "WWW-Authenticate: Basic\r\n", b"");
            }
            if behaviour.only_old_protocol {
                request.headers.remove("git-protocol");
            }
            let body = String::from_utf8_lossy(&request.body);
            behaviour.fetches += usize::from(body.contains("want "));
            behaviour.clones += usize::from(body.contains("deepen ") && !body.contains("have "));
            if behaviour.withholds_blobs && body.contains("want ") && !body.contains("deepen ") {
                return http::response(
                    "200 OK",
                    "Content-Type: application/x-git-upload-pack-result\r\n",
                    b"0016ERR want not valid",
                );
            }
            behaviour.listings +=
                usize::from(body.contains("ls-refs") || (behaviour.only_old_protocol && request.method == "GET"));
            drop(behaviour);
            let (started, answer) = (Instant::now(), backend(&directory, &request));
            let mut behaviour = shared.lock().unwrap();
            (behaviour.sent, behaviour.busy) = (behaviour.sent + answer.len(), behaviour.busy + started.elapsed());
            answer
        });
        Self { url, root, behaviour }
    }

    pub fn behaviour(&self) -> MutexGuard<'_, Behaviour> {
        self.behaviour.lock().unwrap()
    }

    /// A repository with one commit on `main`.
    pub fn repo(&self, name: &str, files: &[(&str, &str)]) -> Repo {
        let repo = Repo::init(&self.root.path().join(name), format!("{}/{name}", self.url));
        repo.commit(files);
        repo
    }
}

/// Runs `git http-backend` for the repositories under `root`, and returns its HTTP response.
pub fn backend(root: &Path, request: &Request) -> Vec<u8> {
    let (path, query) = request.target.split_once('?').unwrap_or((&request.target, ""));
    let mut command = isolated("git");
    command.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", &request.method),
        ("PATH_INFO", path),
        ("QUERY_STRING", query),
        ("CONTENT_TYPE", request.header("content-type")),
        ("CONTENT_LENGTH", &request.body.len().to_string()),
        ("HTTP_CONTENT_ENCODING", request.header("content-encoding")),
        ("GIT_PROTOCOL", request.header("git-protocol")),
    ]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(&request.body);
    let output = child.wait_with_output().unwrap().stdout;
    let split = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let headers = String::from_utf8_lossy(&output[..split + 2]);
    let status = headers.lines().find_map(|line| line.strip_prefix("Status: ")).unwrap_or("200 OK");
    http::response(status, &headers, &output[split + 4..])
}

/// What Git stores for an LFS file with this content.
pub fn lfs_pointer(content: &str) -> String {
    format!("version https://git-lfs.github.com/spec/v1\noid {}\nsize {}\n", digest(content.as_bytes()), content.len())
}

/// A working tree that is served as it is, so that a commit is a push.
pub struct Repo {
    pub dir: PathBuf,
    pub url: String,
}

impl Repo {
    pub fn init(dir: &Path, url: String) -> Self {
        fs::create_dir_all(dir).unwrap();
        let repo = Self { dir: dir.to_owned(), url };
        repo.git(&["init", "-q", "--template=", "-b", "main"]);
        if std::env::var_os("SHEAF_TEST_FILTERS").is_some() {
            repo.offer_filters();
        }
        repo
    }

    /// As the large hosts do.
    pub fn offer_filters(&self) {
        self.git(&["config", "uploadpack.allowFilter", "true"]);
    }

    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        let identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "gc.auto=0"];
        run(isolated("git").current_dir(&self.dir).args(identity).args(args)).ok().trim().to_owned()
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.dir.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    pub fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(self.dir.join(path).parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(target, self.dir.join(path)).unwrap();
    }

    /// Commits these files, and whatever else has changed. Returns the commit's id.
    pub fn commit(&self, files: &[(&str, &str)]) -> String {
        for (path, text) in files {
            self.write(path, text);
        }
        self.git(&["add", "-A", "-f"]);
        self.git(&[
            "commit",
            "-q",
            "--allow-empty",
            "-m",
            &format!("change {}", files.first().map_or("", |file| file.0)),
        ]);
        self.head()
    }

    pub fn head(&self) -> String {
        self.git(&["rev-parse", "HEAD"])
    }

    pub fn remove(&self, path: &str) -> String {
        self.git(&["rm", "-rq", path]);
        self.commit(&[])
    }

    /// Commits `child`'s HEAD at `path`, as `git submodule add` would.
    pub fn mount(&self, path: &str, url: &str, child: &Repo) {
        self.git(&["config", "-f", ".gitmodules", &format!("submodule.{path}.path"), path]);
        self.git(&["config", "-f", ".gitmodules", &format!("submodule.{path}.url"), url]);
        fs::create_dir_all(self.dir.join(path)).unwrap();
        self.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{},{path}", child.head())]);
        self.commit(&[]);
    }

    /// An include of this repository, with `fields` laid over it.
    pub fn include(&self, name: &str, fields: Value) -> Value {
        with(json!({"name": name, "git": {"url": self.url}}), fields)
    }
}
