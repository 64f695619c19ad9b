//! The image, built with buildah and run with runc. Run it as root with `tests/e2e image`, which installs those.
//!
//! All of it happens in a network namespace with only loopback. So the build can pull nothing, and the server can have
//! the very ports and addresses that `deploy/` gives it.

#[path = "../support/mod.rs"]
mod support;

mod container;
mod image;
mod node;

use std::{
    env, fs,
    process::Command,
    sync::{Arc, Mutex},
};

use container::{Container, Mount, Settings};
use image::Image;
use serde_json::{Value, json};
use support::{cluster::*, git::*, process::*, *};

const INSIDE: &str = "SHEAF_IMAGE_INSIDE";

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[test]
fn the_image_runs_as_the_manifests_and_the_manual_say() {
    if env::var_os(INSIDE).is_none() {
        let mut isolate = Command::new("unshare");
        isolate.args(["--net", "sh", "-ec", r#"ip link set lo up; exec "$0" --nocapture the_image_runs"#]);
        let status = isolate.arg(env::current_exe().unwrap()).env(INSIDE, "1").status().unwrap();
        return assert!(status.success(), "see above; this suite needs root, for `unshare --net` and runc");
    }
    let addresses = run(isolated("ip").args(["-oneline", "address"])).ok();
    assert!(addresses.lines().all(|line| line.starts_with("1: lo ")), "there is a way out: {addresses}");

    let cluster = Cluster::start();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sheaf -keyout tls.key -out tls.crt \
        -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE";
    run(cluster.command("openssl").args(request.split_whitespace())).ok();
    let image = Image::build(cluster.dir.path(), &cluster.dir.path().join("tls.crt"));
    let git = GitServer::start();
    let kustomization = "resources: [map.yaml]\nnamePrefix: built-\n";
    let repo = git.repo("shop", &[("kustomization.yaml", kustomization), ("map.yaml", &config_map("map", "1"))]);

    as_deploy_has_it(&cluster, &image, &repo);
    as_install_changes_it(&cluster, &image, &repo);
    without_kubernetes(&image, &repo);
}

fn as_deploy_has_it(cluster: &Cluster, image: &Image, repo: &Repo) {
    let posted = Arc::<Mutex<String>>::default();
    let record = posted.clone();
    let events = http::serve(move |request| {
        record.lock().unwrap().push_str(&String::from_utf8_lossy(&request.body));
        http::response("202 Accepted", "", b"")
    });
    let service = node::start_services(cluster, &events);
    cluster.install_flux_crds();
    cluster.grant("deployer", false);
    let pod = node::create_pod(cluster, "first");
    let server = node::run_pod(cluster, image, &pod);
    assert_confined(&server);
    assert_probes_answer(&pod);

    let target = json!({"target": {"kubernetes": {"serviceAccountName": "deployer"}}});
    cluster.apply(&[bundle("shop", json!([repo.include("all", json!({}))])), consumer("shop", "shop", target)]);
    let artifact = cluster.until("externalartifact", "shop", |it| is_true(it, "Ready"))["status"]["artifact"].take();
    let url = text(&artifact["url"]);
    let path = url.strip_prefix("http://sheaf.flux-system.svc.cluster.local.").unwrap();
    assert_eq!(artifact["digest"], digest(&http::get(&format!("http://{service}{path}")).body));
    // Only kustomize gives the object this name.
    cluster.until_value("built-map", "1");
    cluster.until("consumer", "shop", |it| is_true(it, "Ready"));
    eventually_eq(|| posted.lock().unwrap().contains(&text(&artifact["revision"])), true);

    // What doctor cannot try from outside the cluster.
    let report = server.exec(&[], "sheaf doctor", "").ok();
    assert_contains(report, "svc.cluster.local. answers for the Bundle default/shop from this pod");
    assert_ends_cleanly(server);
}

/// A second pod, on the volume of the first.
fn as_install_changes_it(cluster: &Cluster, image: &Image, repo: &Repo) {
    cluster.kubectl("create secret tls sheaf-tls -n flux-system --cert tls.crt --key tls.key").ok();
    let manifests = run(sheaf().args(["install", "--export", "--image", "sheaf", "--wake-flux", "--tls"])).ok();
    run_with_input(cluster.command("kubectl").args(["apply", "-f", "-"]), manifests).ok();
    repo.commit(&[("map.yaml", &config_map("map", "2"))]);
    let pod = node::create_pod(cluster, "second");
    let server = node::run_pod(cluster, image, &pod);
    assert_probes_answer(&pod);
    cluster.request("bundle", "shop");
    cluster.until_value("built-map", "2");

    // The client has no --ca-file, so it trusts the server by the image's certificates.
    let token = format!("SHEAF_TOKEN={}", cluster.kubectl("create token deployer --audience sheaf").ok().trim());
    let history = server.exec(&[&token], "sheaf history bundle/shop -o json --server https://localhost:7480", "").ok();
    assert_contains(&history, &repo.git(&["rev-parse", "HEAD~"]));
    assert_contains(&history, &repo.head());
    assert_ends_cleanly(server);
}

/// As `docker run --read-only` does it, where a new volume starts as the image's directory.
fn without_kubernetes(image: &Image, repo: &Repo) {
    let volumes = image.config["Volumes"].as_object().unwrap().keys();
    let mount = |path: &String| Mount { source: image.root.join(&path[1..]), path: path.clone(), is_read_only: false };
    let settings = Settings { is_read_only: true, mounts: volumes.map(mount).collect(), ..Settings::default() };
    let server = Container::start(image, settings);
    assert_confined(&server);
    let manifest = bundle("shop", json!([repo.include("all", json!({}))]));
    server.exec(&[], "sheaf apply -f -", &manifest.to_string()).ok();
    server.exec(&[], "sheaf wait bundle/shop --timeout 1m", "").ok();
    let (status, log) = server.terminate();
    assert!(status.success(), "{log}");
}

fn assert_confined(server: &Container) {
    let status = fs::read_to_string(server.proc("status")).unwrap();
    for line in ["Uid:\t65532\t", "Gid:\t65532\t", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2"] {
        assert_contains(&status, line);
    }
    let mounts = fs::read_to_string(server.proc("mounts")).unwrap();
    let root = mounts.lines().map(|line| Vec::from_iter(line.split(' '))).rfind(|fields| fields[1] == "/");
    assert!(root.unwrap()[3].starts_with("ro,"), "{mounts}");
}

fn assert_probes_answer(pod: &Value) {
    for probe in ["livenessProbe", "readinessProbe"].map(|probe| &pod["spec"]["containers"][0][probe]["httpGet"]) {
        let url = format!("http://127.0.0.1:{}{}", node::port(pod, &probe["port"]), text(&probe["path"]));
        eventually_eq(|| http::get(&url).status, 200);
    }
}

fn assert_ends_cleanly(server: Container) {
    let (status, log) = server.terminate();
    assert!(status.success(), "{status}: {log}");
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).expect(line)).collect();
    assert_eq!(lines.last().unwrap()["message"], "stopped");
    assert!(lines.iter().all(|line| line["level"] != "ERROR"), "{log}");
}

#[test]
fn the_build_refuses_what_would_give_a_broken_image() {
    let dir = tempfile::tempdir().unwrap();
    let binary = env!("CARGO_BIN_EXE_sheaf");
    for (args, env, part) in [
        (&[binary][..], None, "usage: "),
        (&["absent", "out.tar"], None, "absent is not a sheaf binary"),
        (&["/bin/true", "out.tar"], None, "/bin/true is not a sheaf binary"),
        (&[binary, "sheaf:1"], None, "has a colon"),
        (&[binary, "out.tar"], Some(("KUSTOMIZE", "absent")), "set KUSTOMIZE"),
        (&[binary, "out.tar"], Some(("CA_CERTIFICATES", "absent")), "set CA_CERTIFICATES"),
    ] {
        assert_contains(run(isolated(image::BUILD).current_dir(&dir).args(args).envs(env)).fails(2), part);
    }
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 0);
}
