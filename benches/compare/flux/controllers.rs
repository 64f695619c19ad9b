//! Flux's controllers, set up for speed, with every listener on loopback.

use std::path::Path;

use tempfile::TempDir;

use crate::support::{
    cluster::Cluster,
    process::{Daemon, free_port},
    *,
};

pub const SOURCE: &str = "source-controller";
pub const WATCHER: &str = "source-watcher";
pub const KUSTOMIZE: &str = "kustomize-controller";

pub const WORKERS: usize = 10;

pub struct Controller {
    pub process: Daemon,
    metrics: String,
    _dirs: [TempDir; 2],
}

impl Controller {
    /// No flag lifts the limit on requests: they drop it themselves when the API server has flow control.
    pub fn start(cluster: &Cluster, program: &Path, workers: usize) -> Self {
        let [metrics, health, storage] = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
        // Checkouts and builds are in memory; only artifacts go to disk.
        let (scratch, data) = (tempfile::tempdir_in("/dev/shm").unwrap(), tempfile::tempdir().unwrap());
        let mut command = cluster.command(program);
        command.env("RUNTIME_NAMESPACE", super::THEIRS).env("TMPDIR", scratch.path());
        command.args([format!("--metrics-addr={metrics}"), format!("--health-addr={health}")]);
        command.args([&format!("--concurrent={workers}"), "--requeue-dependency=5s", "--watch-all-namespaces=false"]);
        // A new object would otherwise wait 750 ms between its finalizer and its first run.
        command.arg("--min-retry-delay=1ms");
        if !program.ends_with(KUSTOMIZE) {
            command.args(["addr", "adv-addr"].map(|flag| format!("--storage-{flag}={storage}")));
            command.arg("--storage-path").arg(data.path());
        }
        let log = data.path().join(program.file_name().unwrap()).with_extension("log");
        let mut process = Daemon::start(&mut command, &log);
        eventually(|| {
            assert!(!process.has_ended(), "{} ended", program.display());
            // Its readiness probe passes before its caches are filled.
            if process.log().contains("Starting workers") { Ok(()) } else { Err("it has no workers".into()) }
        });
        Self { process, metrics: format!("http://{metrics}"), _dirs: [scratch, data] }
    }

    /// Waits until it has nothing queued and nothing running.
    pub fn await_idle(&self) {
        eventually(|| {
            let metrics = http::get(&format!("{}/metrics", self.metrics)).text();
            let is_work = |line: &&str| {
                ["workqueue_depth{", "controller_runtime_active_workers{"].iter().any(|name| line.starts_with(name))
            };
            metrics
                .lines()
                .filter(is_work)
                .find(|line| !line.ends_with(" 0"))
                .map_or(Ok(()), |line| Err(line.to_owned()))
        });
    }

    /// An idle Go program would wait two minutes for this.
    pub fn collect_garbage(&self) {
        assert_eq!(http::get(&format!("{}/debug/pprof/heap?gc=1", self.metrics)).status, 200);
    }
}
