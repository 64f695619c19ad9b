//! Flux's own controllers at their default settings, with everything on loopback.

use std::path::Path;

use super::{
    cluster::Cluster,
    eventually,
    process::{Daemon, free_port},
};

pub fn controller(cluster: &Cluster, directory: &Path, name: &str, args: &[String]) -> Daemon {
    let mut command = cluster.command(directory.join(name));
    command.env("RUNTIME_NAMESPACE", "flux-system").env("TMPDIR", cluster.dir.path());
    command.args(["metrics-addr", "health-addr"].map(|flag| format!("--{flag}=127.0.0.1:{}", free_port()))).args(args);
    Daemon::start(&mut command, &cluster.dir.path().join(format!("{name}.log")))
}

/// source-controller, kustomize-controller and helm-controller. The last two may read ExternalArtifacts.
pub fn start(cluster: &Cluster, directory: &Path) -> [Daemon; 3] {
    let storage = storage_flags(cluster);
    let gate = ["--feature-gates=ExternalArtifact=true".to_owned()];
    let all = [("source-controller", &storage[..]), ("kustomize-controller", &gate), ("helm-controller", &gate)];
    all.map(|(name, args)| controller(cluster, directory, name, args)).map(|mut process| {
        eventually(|| {
            assert!(!process.has_ended(), "a controller ended");
            // Its readiness probe passes before its caches are filled.
            if process.log().contains("Starting workers") { Ok(()) } else { Err("it has no workers".into()) }
        });
        process
    })
}

/// Where source-controller keeps and serves its artifacts.
pub fn storage_flags(cluster: &Cluster) -> [String; 3] {
    let (address, storage) = (format!("127.0.0.1:{}", free_port()), cluster.dir.path().join("sources"));
    std::fs::create_dir_all(&storage).unwrap();
    [
        format!("--storage-addr={address}"),
        format!("--storage-adv-addr={address}"),
        format!("--storage-path={}", storage.display()),
    ]
}
