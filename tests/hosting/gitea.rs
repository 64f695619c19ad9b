//! Gitea, over HTTPS and its own SSH server, with its own webhooks and LFS.

use std::{fs, os::unix::process::CommandExt};

use serde_json::{Value, json};

use crate::{
    support::{process::*, server::*, *},
    tools::*,
};

const PASSWORD: &str = "gitea-password";
const NOBODY: u32 = 65534;

/// Has the private repository `me/shop`, whose working tree is `user`'s `shop`.
struct Gitea {
    _process: Daemon,
    _home: Desk,
    user: Desk,
    base: String,
    /// For HTTPS and for SSH: a name, the repository's URL, and a Secret's data.
    ways: [(&'static str, String, Value); 2],
}

impl Gitea {
    fn start() -> Self {
        let (home, user, port, ssh_port) = (Desk::new(), Desk::new(), free_port(), free_port());
        let (base, root) = (format!("https://127.0.0.1:{port}"), home.path(""));
        home.certificates();
        home.sh("ssh-keygen -q -N '' -t ed25519 -f host");
        // Gitea does not run as root, and nobody else may enter the directory where root installed it.
        let is_root = rustix::process::geteuid().is_root();
        let name = if is_root { home.sh(&format!("id -un {NOBODY}")) } else { home.sh("id -un") };
        fs::copy(which("gitea"), home.path("gitea")).unwrap();
        home.write(
            "app.ini",
            format!(
                "RUN_USER = {name}\nWORK_PATH = {root}\n\
                 [server]\nPROTOCOL = https\nDOMAIN = 127.0.0.1\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\n\
                 ROOT_URL = {base}/\nLOCAL_ROOT_URL = {base}/\nCERT_FILE = {root}server.crt\nKEY_FILE = {root}server.key\n\
                 START_SSH_SERVER = true\nBUILTIN_SSH_SERVER_USER = git\nSSH_LISTEN_HOST = 127.0.0.1\n\
                 SSH_PORT = {ssh_port}\nSSH_SERVER_HOST_KEYS = {root}host\nLFS_START_SERVER = true\nOFFLINE_MODE = true\n\
                 [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\n\
                 [security]\nINSTALL_LOCK = true\nPASSWORD_HASH_ALGO = pbkdf2_v1\n\
                 [webhook]\nALLOWED_HOST_LIST = loopback\n\
                 [picture]\nDISABLE_GRAVATAR = true\nENABLE_FEDERATED_AVATAR = false\n\
                 [openid]\nENABLE_OPENID_SIGNIN = false\n[repository]\nDISABLE_MIGRATIONS = true\n"
            ) + &["cron", "cron.update_checker", "mailer", "federation", "actions", "mirror", "packages", "oauth2"]
                .map(|section| format!("[{section}]\nENABLED = false\n"))
                .concat(),
        );
        if is_root {
            home.sh(&format!("chown -R {NOBODY}:{NOBODY} ."));
        }
        let gitea = |line: &str| {
            let mut command = home.command(home.path("gitea"));
            command
                .env("USER", &name)
                .env("PATH", "/usr/bin:/bin")
                .args(["-c", &home.path("app.ini")])
                .args(line.split(' '));
            if is_root {
                command.uid(NOBODY).gid(NOBODY);
            }
            command
        };
        // A child that another test forks during the copy holds the file open until it executes.
        eventually(|| gitea("--version").output().map_err(|error| error.to_string()));
        run(&mut gitea("migrate")).ok();
        let create = format!(
            "admin user create --username me --password {PASSWORD} --email me@example.com --must-change-password=false"
        );
        run(&mut gitea(&create)).ok();
        let process = home.serve(&mut gitea("web"), port);

        let (ca, known) = (home.read("ca.crt"), format!("[127.0.0.1]:{ssh_port} {}", home.read("host.pub")));
        user.write("ca.crt", &ca);
        user.write("known", &known);
        user.write(".git-credentials", base.replace("//", &format!("//me:{PASSWORD}@")) + "\n");
        user.sh("ssh-keygen -q -N '' -t ed25519 -f id; git init -q -b main shop; put() { git config --global \"$@\"; }
            put user.name Me; put user.email me@example.com; put credential.helper store; put http.sslCAInfo $HOME/ca.crt
            put core.sshCommand \"ssh -F none -i $HOME/id -o UserKnownHostsFile=$HOME/known\"");
        let ways = [
            ("https", format!("{base}/me/shop.git"), json!({"username": "me", "password": PASSWORD, "ca.crt": ca})),
            (
                "ssh",
                format!("ssh://git@127.0.0.1:{ssh_port}/me/shop.git"),
                json!({"identity": user.read("id"), "known_hosts": known, "ca.crt": ca}),
            ),
        ];
        let gitea = Self { _process: process, _home: home, user, base, ways };
        gitea.post("user/repos", json!({"name": "shop", "private": true, "default_branch": "main"}));
        gitea.post("user/keys", json!({"title": "id", "key": gitea.user.read("id.pub")}));
        gitea
    }

    fn post(&self, route: &str, body: Value) {
        let mut curl = self.user.command("curl");
        curl.args(["-sS", "--fail-with-body", "--cacert", "ca.crt", "-u", &format!("me:{PASSWORD}"), "--json", "@-"]);
        run_with_input(curl.arg(format!("{}/api/v1/{route}", self.base)), body.to_string()).ok();
    }

    fn push(&self, url: &str, files: &[(&str, &str)]) {
        for (path, text) in files {
            self.user.write(&format!("shop/{path}"), text);
        }
        self.user.sh(&format!("cd shop; git add -A; git commit -qm change; git push -q {url} main"));
    }
}

#[test]
fn a_push_over_ssh_or_https_fires_giteas_webhook() {
    let gitea = Gitea::start();
    gitea.user.write("hook-secret", "right");
    let server = Server::start(&["--webhook-secret-file", &gitea.user.path("hook-secret")]);
    // Hands Gitea's deliveries on as they are, and reports the server's answers.
    let ((answered, answers), hook) = (std::sync::mpsc::channel(), format!("{}/v1/hooks/git", server.url));
    let target = hook.clone();
    let relay = http::serve(move |request| {
        let headers: Vec<_> = request.headers.iter().map(|(name, value)| (&**name, &**value)).collect();
        let _ = answered.send(http::send("POST", &target, &headers, &request.body).unwrap().status);
        http::response("200 OK", "", b"")
    });
    let add_hook = |url: &str, secret: &str| {
        let config = json!({"url": url, "content_type": "json", "secret": secret});
        gitea.post(
            "repos/me/shop/hooks",
            json!({"type": "gitea", "active": true, "events": ["push"], "config": config}),
        );
    };
    add_hook(&relay, "wrong");
    gitea.push(&gitea.ways[0].1, &[("f", "first")]);
    assert_eq!(answers.recv_timeout(PATIENCE), Ok(401));
    for (name, url, data) in &gitea.ways {
        assert_eq!(expect(&server, name, json!({"url": url}), data.clone(), "Succeeded")["spec"]["interval"], "24h");
    }
    add_hook(&hook, "right");
    for (way, url, _) in &gitea.ways {
        gitea.push(url, &[("f", way)]);
        for (name, ..) in &gitea.ways {
            server.until("bundle", name, |bundle| files(bundle)["f"] == *way);
        }
    }
    let (_, url, data) = &gitea.ways[0];
    expect(
        &server,
        "wrong",
        json!({"url": url}),
        with(data.clone(), json!({"password": "wrong"})),
        "AuthenticationFailed",
    );
}

#[test]
fn lfs_fetches_only_the_selected_files_and_keeps_only_those_in_use() {
    let (gitea, mut server) = (Gitea::start(), Server::start(&["--retention-age", "300ms"]));
    gitea.user.sh("cd shop; git lfs install; git lfs track '*.bin'");
    gitea.push(&gitea.ways[0].1, &[("wanted/a.bin", "large a"), ("wanted/plain", "1"), ("other/b.bin", "large b")]);
    let selecting = |git: Value| bundle("b", json!([{"name": "i", "fromPath": "wanted", "git": git}]));
    for (name, url, data) in &gitea.ways {
        server.put(secret(name, data.clone()));
        let include = selecting(json!({"url": url, "secretRef": {"name": name}}));
        let built = server.build(with(include, json!({"metadata": {"name": name}})));
        assert_eq!(files(&built).into_values().collect::<Vec<_>>(), ["large a", "1"]);
        assert!(!ready_message(&built).contains("LFS"));
    }
    let mirrors = server.data("mirrors").display().to_string();
    let stored = || gitea.user.sh(&format!("cat {mirrors}/*/lfs/* || true"));
    assert_eq!(stored(), "large alarge a");

    gitea.push(&gitea.ways[0].1, &[("wanted/a.bin", "newer")]);
    for (name, ..) in &gitea.ways {
        assert_eq!(files(&server.reconcile(name))["a.bin"], "newer");
    }
    eventually_eq(stored, "newernewer");
    gitea.user.sh(&format!("for file in {mirrors}/*/lfs/*; do echo damaged >$file; done"));
    server.restart();
    eventually_eq(stored, "newernewer");
    let local = selecting(json!({"url": gitea.user.path("shop")})).to_string();
    assert_contains(
        run_with_input(sheaf().args(["build", "-f", "-"]), local).ok(),
        &revision(&server.get("bundle", "ssh")),
    );

    gitea.user.sh("git config --global lfs.allowincompletepush true");
    gitea.push(&gitea.ways[0].1, &[("wanted/lost.bin", &crate::support::git::lfs_pointer("x"))]);
    let failed = server.reconcile("https");
    assert_contains(ready_message(&failed), "Git LFS: the server does not have the object for \"lost.bin\"");
    assert_eq!(files(&failed)["a.bin"], "newer");
}
