//! What `deploy/` runs, and who can reach it beside Flux.

use std::fs;

use serde_json::{Value, json};

use crate::support::{cluster::*, process::*, *};

/// The objects of some manifests, as the API server would take them.
fn admitted(cluster: &Cluster, manifests: &str) -> Vec<Value> {
    let dry_run = ["apply", "--dry-run=server", "-o", "json", "-f", "-"];
    let list: Value =
        serde_json::from_str(&run_with_input(cluster.command("kubectl").args(dry_run), manifests).ok()).unwrap();
    list["items"].as_array().unwrap().clone()
}

/// The pod of `deploy/VARIANT`, with or without the component `tls`.
fn pod(cluster: &Cluster, variant: &str, has_tls: bool) -> Value {
    let (directory, components) = (cluster.dir.path().join("overlay"), Vec::from_iter(has_tls.then_some("deploy/tls")));
    if fs::create_dir(&directory).is_ok() {
        std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy"), directory.join("deploy")).unwrap();
    }
    let kustomization = json!({"resources": [format!("deploy/{variant}")], "components": components});
    fs::write(directory.join("kustomization.yaml"), kustomization.to_string()).unwrap();
    let objects = admitted(cluster, &run(cluster.command("kustomize").arg("build").arg(&directory)).ok());
    objects.iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"].clone()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[test]
fn each_variant_starts_as_it_comes_and_flux_opens_none_of_its_ports() {
    let cluster = Cluster::start();
    let flux = run(cluster.command("flux").args(["install", "--export"])).ok();
    let policies: Vec<&str> = flux.split("\n---\n").filter(|text| text.contains("\nkind: NetworkPolicy\n")).collect();
    let policies = admitted(&cluster, &policies.join("\n---\n"));
    let for_every_pod = policies.iter().filter(|policy| policy["spec"]["podSelector"] == json!({}));
    let from_anywhere = for_every_pod
        .flat_map(|policy| items(&policy["spec"]["ingress"]))
        .filter(|rule| items(&rule["from"]).any(|peer| peer["namespaceSelector"] == json!({})));
    let open_ports: Vec<&Value> =
        from_anywhere.flat_map(|rule| items(&rule["ports"])).map(|port| &port["port"]).collect();
    assert_eq!(open_ports, [8080]);

    let request =
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sheaf -keyout tls.key -out tls.crt";
    run(cluster.command("openssl").args(request.split(' '))).ok();
    fs::write(cluster.dir.path().join("key"), "the key that all replicas share").unwrap();
    for (variant, has_tls) in [("base", false), ("base", true), ("replicas", false), ("replicas", true)] {
        let pod = pod(&cluster, variant, has_tls);
        let container = &pod["spec"]["containers"][0];
        let args: Vec<String> = items(&container["args"]).map(text).collect();
        assert!(items(&container["ports"]).all(|port| !open_ports.contains(&&port["containerPort"])));
        let metrics = &items(&container["ports"]).find(|port| port["name"] == "metrics").unwrap()["containerPort"];
        assert!(args.contains(&format!("--metrics-listen=0.0.0.0:{metrics}")));
        assert_eq!(pod["metadata"]["annotations"]["prometheus.io/port"], metrics.to_string());
        assert_eq!(args.contains(&"--listen=0.0.0.0:7480".into()), has_tls);
        assert!(!args.contains(&"--insecure-http".into()));

        // The same arguments, with this machine's ports and files, and no address of the cluster.
        let probes = free_port();
        let local = args.iter().filter_map(|arg| match arg.split_once('=') {
            Some(("--events-addr" | "--artifact-url", _)) => None,
            Some(("--metrics-listen", _)) => Some(format!("--metrics-listen=127.0.0.1:{probes}")),
            Some((flag, address)) if flag.ends_with("listen") => {
                Some(format!("{flag}={}:0", address.split(':').next()?))
            }
            Some((flag, file)) if flag.ends_with("-file") => Some(format!("{flag}={}", file.rsplit('/').next()?)),
            _ => Some(arg.clone()),
        });
        let name = format!("{variant}-{has_tls}");
        let mut serve = sheaf();
        serve.current_dir(&cluster.dir).env("KUBECONFIG", cluster.kubeconfig("sheaf")).env("SHEAF_DATA_DIR", &name);
        serve.args(local).args((!has_tls).then_some("--listen=127.0.0.1:0"));
        let mut server = Daemon::start(&mut serve, &cluster.dir.path().join(format!("{name}.log")));
        assert!(server.comes_to_listen());
        for probe in ["livenessProbe", "readinessProbe"].map(|probe| &container[probe]["httpGet"]) {
            assert_eq!(probe["port"], "metrics");
            assert_eq!(http::get(&format!("http://127.0.0.1:{probes}{}", text(&probe["path"]))).status, 200);
        }
    }
}
