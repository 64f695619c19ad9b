//! The same artifacts from Sheaf and from nginx, under wrk.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;
use tempfile::TempDir;

use crate::{
    Options,
    report::{Samples, Target::*, judge, show},
    sheaf,
    support::{git::GitServer, process::*, *},
};

const CONNECTIONS: usize = 16;

struct Nginx {
    master: Daemon,
    url: String,
    root: TempDir,
}

impl Nginx {
    fn start() -> Self {
        let (root, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
        // Under root, the workers run as nobody.
        fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|use_| format!("{use_}_temp_path tmp;"));
        let config = format!(
            "daemon off; worker_processes auto; pid nginx.pid; events {{}}
            http {{
                sendfile on; tcp_nopush on; access_log off; keepalive_requests 100000000; {}
                server {{ listen {address} reuseport; root .; }}
            }}",
            scratch.join(" ")
        );
        fs::write(root.path().join("nginx.conf"), config).unwrap();
        let mut command = isolated("nginx");
        command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(root.path());
        let (master, url) = (Daemon::start(&mut command, &root.path().join("log")), format!("http://{address}"));
        eventually(|| http::send("GET", &url, &[], b""));
        Self { master, url, root }
    }

    fn publish(&self, name: &str, bytes: &[u8]) -> String {
        fs::write(self.root.path().join(name), bytes).unwrap();
        fs::set_permissions(self.root.path().join(name), fs::Permissions::from_mode(0o644)).unwrap();
        format!("{}/{name}", self.url)
    }
}

impl Drop for Nginx {
    /// Killing the master would leave its workers running.
    fn drop(&mut self) {
        if !self.master.has_ended() {
            self.master.terminate();
        }
    }
}

fn requests_per_second(url: &str, seconds: usize) -> f64 {
    let load = [format!("--connections={CONNECTIONS}"), format!("--duration={seconds}s")];
    let out = run(isolated("wrk").args(["--threads=1", "--timeout=60s"]).args(load).arg(url)).ok();
    assert!(!out.contains("Non-2xx") && !out.contains("Socket errors"), "{out}");
    out.lines().find_map(|line| line.strip_prefix("Requests/sec:")).unwrap().trim().parse().unwrap()
}

pub fn beside_nginx(options: &Options) {
    println!("artifacts over {CONNECTIONS} kept connections, beside nginx with sendfile");
    let (git, server, nginx) = (GitServer::start(), sheaf::start(&[]), Nginx::start());
    for (label, size) in [("20 KB", 20_000), ("10 MB", 10_000_000), ("32 MB", 32_000_000)] {
        let name = format!("b{size}");
        let repo = git.repo(&name, &[]);
        repo.write("noise", noise(1, size));
        repo.commit(&[]);
        let built = server.build(bundle(&name, json!([repo.include("all", json!({}))])));
        let url = text(&built["status"]["artifact"]["url"]);
        let copy = nginx.publish(&name, &http::get(&url).body);
        assert_eq!(digest(&http::get(&copy).body), built["status"]["artifact"]["digest"]);
        rustix::fs::sync();

        let [mut ours, mut theirs] = [(); 2].map(|()| Samples::of("requests/s"));
        for _ in 0..options.rounds(3) {
            ours.add(requests_per_second(&url, options.size(2, 1)));
            theirs.add(requests_per_second(&copy, options.size(2, 1)));
        }
        show(&format!("{label}, Sheaf"), &ours);
        show(&format!("{label}, nginx"), &theirs);
        match (format!("{label}, throughput over nginx's"), ours.over(&theirs)) {
            (label, ratio) if size <= 10_000_000 => judge(&label, ratio, "×", AtLeast(0.7)),
            // This one is too large to be kept in memory, and has no target.
            (label, ratio) => show(&label, format!("{ratio:.3}×")),
        }
    }
}
