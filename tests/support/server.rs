use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{
    condition, digest, eventually,
    http::{self, Answer},
    process::{Daemon, Ran, free_port, run, sheaf},
    revision, split_name, text, untar, with,
};

/// `sheaf serve` on its own ports and directory.
pub struct Server {
    pub process: Daemon,
    pub url: String,
    pub artifact_url: String,
    /// What the test and its commands send: the `SHEAF_TOKEN` that the server was started with.
    token: Option<String>,
    command: Command,
    pub dir: TempDir,
}

impl Server {
    pub fn start(args: &[&str]) -> Self {
        Self::start_with(|command| {
            command.args(args);
        })
    }

    /// With a token file that holds `entries`, and the administrator as whom the test acts.
    pub fn with_tokens(entries: &[Value], configure: impl FnOnce(&mut Command)) -> Self {
        Self::start_with(|command| {
            write_tokens(command.get_current_dir().unwrap(), entries);
            configure(command.args(["--token-file", TOKEN_FILE]).env("SHEAF_TOKEN", token("root")));
        })
    }

    pub fn set_tokens(&self, entries: &[Value]) {
        write_tokens(self.dir.path(), entries);
    }

    pub fn start_with(configure: impl FnOnce(&mut Command)) -> Self {
        let (dir, api, artifacts) = (tempfile::tempdir().unwrap(), free_port(), free_port());
        let mut command = sheaf();
        command.current_dir(&dir).args(["serve", "--data-dir", "data", "--log-level", "debug"]);
        command.arg(format!("--listen=127.0.0.1:{api}")).arg(format!("--artifact-listen=127.0.0.1:{artifacts}"));
        configure(&mut command);
        let process = Daemon::start(&mut command, &dir.path().join("server.log"));
        let [url, artifact_url] =
            [("--tls-cert-file", api), ("--artifact-tls-cert-file", artifacts)].map(|(flag, port)| {
                format!(
                    "{}://127.0.0.1:{port}",
                    if command.get_args().any(|arg| arg == flag) { "https" } else { "http" }
                )
            });
        let token = command.get_envs().find(|(name, _)| *name == "SHEAF_TOKEN");
        let token = token.and_then(|(_, value)| Some(value?.to_str()?.to_owned()));
        let mut server = Self { process, url, artifact_url, token, command, dir };
        server.await_start();
        server
    }

    fn await_start(&mut self) {
        eventually(|| {
            assert!(!self.process.has_ended(), "the server ended");
            if self.url.starts_with("https:") {
                return self.process.log().contains("listening").then_some(()).ok_or("it does not listen yet".into());
            }
            let answer = http::send("GET", &format!("{}/readyz", self.url), &[], b"")?;
            if answer.status == 200 { Ok(()) } else { Err(answer.text()) }
        });
    }

    /// Kills the server if it still runs, and starts it again.
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = Daemon::start(&mut self.command, &self.dir.path().join("server.log"));
        self.await_start();
    }

    /// From now on, with these arguments too.
    pub fn restart_with(&mut self, args: &[&str]) {
        self.command.args(args);
        self.restart();
    }

    pub fn data(&self, path: &str) -> PathBuf {
        self.dir.path().join("data").join(path)
    }

    pub fn client(&self) -> Command {
        let mut command = sheaf();
        command.env("SHEAF_SERVER", &self.url).current_dir(&self.dir);
        command.envs(self.token.iter().map(|token| ("SHEAF_TOKEN", token)));
        command
    }

    /// Runs a client command, given as words.
    pub fn cli(&self, line: &str) -> Ran {
        run(self.client().args(line.split(' ')))
    }

    #[track_caller]
    pub fn send(&self, method: &str, route: &str, body: &str) -> Answer {
        self.send_as(self.token.as_deref(), method, route, body)
    }

    #[track_caller]
    pub fn send_as(&self, token: Option<&str>, method: &str, route: &str, body: &str) -> Answer {
        Answer::read(self.open_as(token, method, route, body)).unwrap()
    }

    /// Returns as soon as the headers have come.
    #[track_caller]
    pub fn open_as(&self, token: Option<&str>, method: &str, route: &str, body: &str) -> http::Opened {
        let bearer = token.map(|token| format!("Bearer {token}"));
        let headers = Vec::from_iter(bearer.as_deref().map(|bearer| ("Authorization", bearer)));
        http::open(method, &format!("{}{route}", self.url), &headers, body.as_bytes()).unwrap()
    }

    #[track_caller]
    pub fn put(&self, object: Value) -> Value {
        let answer = self.send("PUT", &route_of(&object), &object.to_string());
        assert!(answer.status < 300, "{}", answer.text());
        answer.json()
    }

    /// Lays `spec` over that of a stored object.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, spec: Value) {
        self.put(with(self.get(kind, name), json!({"spec": spec})));
    }

    pub fn get(&self, kind: &str, name: &str) -> Value {
        self.send("GET", &route(kind, name), "").json()
    }

    #[track_caller]
    pub fn until(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(|| {
            let object = self.get(kind, name);
            let is_observed = object["status"]["observedGeneration"] == object["metadata"]["generation"];
            if is_observed && holds(&object) { Ok(object) } else { Err(format!("{object:#}")) }
        })
    }

    /// Waits for the reason of Ready, at the present generation.
    #[track_caller]
    pub fn reason(&self, kind: &str, name: &str, reason: &str) -> Value {
        self.until(kind, name, |object| condition(object, "Ready")["reason"] == reason)
    }

    /// Stores a Bundle and waits until it is built.
    #[track_caller]
    pub fn build(&self, bundle: Value) -> Value {
        let metadata = self.put(bundle)["metadata"].clone();
        self.reason("bundle", &format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"])), "Succeeded")
    }

    /// Polls a Bundle's remotes, and returns it once the outcome is published.
    #[track_caller]
    pub fn reconcile(&self, name: &str) -> Value {
        let answer = self.send("POST", &format!("{}/reconcile?wait=true", route("bundle", name)), "");
        assert_eq!(answer.status, 200, "{}", answer.text());
        answer.json()
    }

    #[track_caller]
    pub fn revised(&self, name: &str, before: &Value) -> Value {
        self.until("bundle", name, |bundle| revision(bundle) != revision(before))
    }

    pub fn revisions(&self, name: &str) -> Vec<Value> {
        self.send("GET", &format!("{}/revisions", route("bundle", name)), "").json()["items"]
            .as_array()
            .unwrap()
            .clone()
    }

    pub fn cursor(&self) -> String {
        text(&self.send("GET", "/v1/secrets", "").json()["cursor"])
    }

    /// Every event from `cursor` up to now.
    pub fn events_since(&self, cursor: &str) -> Vec<Value> {
        let (last, mut events) = (self.cursor(), Vec::<Value>::new());
        let mut stream =
            events_of(self.open_as(self.token.as_deref(), "GET", &format!("/v1/events?after={cursor}"), ""));
        while events.last().map_or(cursor, |event| event["id"].as_str().unwrap()) != last {
            events.push(stream.next().unwrap());
        }
        events
    }

    /// The value of one series. Fails if the server does not publish it.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let (page, start) = (self.send("GET", "/metrics", "").text(), format!("sheaf_{name} "));
        let Some(value) = page.lines().find_map(|line| line.strip_prefix(&start)) else {
            panic!("the server has no metric {start}in:\n{page}")
        };
        value.parse().unwrap()
    }
}

pub const TOKEN_FILE: &str = "tokens.yaml";

/// The token of the entry with this name.
pub fn token(name: &str) -> String {
    format!("{name}-0123456789abcdef")
}

/// An entry of the token file. `role` may be `agent:NAME`.
pub fn grant(name: &str, role: &str, namespace: &str) -> Value {
    let (role, agent) = role.split_once(':').map_or((role, None), |(role, agent)| (role, Some(agent)));
    with(json!({"name": name, "token": token(name), "role": role, "namespaces": [namespace]}), json!({"agent": agent}))
}

fn write_tokens(directory: &Path, entries: &[Value]) {
    let tokens = [entries, &[grant("root", "admin", "*")]].concat();
    std::fs::write(directory.join(TOKEN_FILE), json!({"tokens": tokens}).to_string()).unwrap();
}

pub fn route(kind: &str, name: &str) -> String {
    let (namespace, name) = split_name(name);
    format!("/v1/namespaces/{namespace}/{}s/{name}", kind.to_lowercase())
}

pub fn route_of(object: &Value) -> String {
    let metadata = &object["metadata"];
    route(&text(&object["kind"]), &format!("{}/{}", text(&metadata["namespace"]), text(&metadata["name"])))
}

/// The events of a stream, until it ends.
pub fn follow(url: &str, headers: &[(&str, &str)]) -> Result<impl Iterator<Item = Value> + use<>, String> {
    http::open("GET", url, headers, b"").map(events_of)
}

#[track_caller]
pub fn events_of(response: http::Opened) -> impl Iterator<Item = Value> {
    assert_eq!(response.status(), 200);
    let lines = BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok);
    lines.filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
}

/// Downloads a Bundle's artifact, checks its digest and size, and unpacks it.
#[track_caller]
pub fn files(bundle: &Value) -> BTreeMap<String, String> {
    let artifact = &bundle["status"]["artifact"];
    let answer = http::get(artifact["url"].as_str().unwrap_or_else(|| panic!("no artifact in {bundle:#}")));
    assert_eq!((answer.status, digest(&answer.body)), (200, text(&artifact["digest"])));
    assert_eq!(artifact["size"], answer.body.len());
    untar(&answer.body)
}

#[track_caller]
pub fn paths(bundle: &Value) -> Vec<String> {
    files(bundle).into_keys().collect()
}

/// Each event as `type subject`, without the common prefix.
pub fn headlines(events: &[Value]) -> Vec<String> {
    events
        .iter()
        .map(|event| format!("{} {}", text(&event["type"]).replace("dev.sheaf.", ""), text(&event["subject"])))
        .collect()
}
