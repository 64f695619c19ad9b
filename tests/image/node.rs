//! What the kubelet, kube-proxy and the cluster's DNS would do for Sheaf's pod.

use std::{
    fs, io,
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::fs::{PermissionsExt, chown},
    path::{Path, PathBuf},
    thread,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    container::{Container, Mount, Settings},
    image::{Image, read},
    items,
    support::{cluster::Cluster, *},
};

const NAMESPACE: &str = "flux-system";

/// Makes a pod of the Deployment. The API server adds the ServiceAccount's volume to it.
pub fn create_pod(cluster: &Cluster, name: &str) -> Value {
    let (name, template) = (format!("{NAMESPACE}/{name}"), template(cluster));
    cluster.apply(&[object("Pod", &name, template)]);
    cluster.get("pod", &name)
}

fn template(cluster: &Cluster) -> Value {
    cluster.get("deployment", &format!("{NAMESPACE}/sheaf"))["spec"]["template"].take()
}

pub fn run_pod(cluster: &Cluster, image: &Image, pod: &Value) -> Container {
    let (security, container) = (&pod["spec"]["securityContext"], &pod["spec"]["containers"][0]);
    // `Container` has no other way to run.
    let asked = &container["securityContext"];
    assert_eq!(asked["capabilities"], json!({"drop": ["ALL"]}));
    assert_eq!(asked["allowPrivilegeEscalation"], false);
    assert_eq!(security["seccompProfile"]["type"], "RuntimeDefault");

    let value = |it: &Value| text(it.get("value").unwrap_or_else(|| field(pod, &it["valueFrom"])));
    let variables = Vec::from_iter(items(&container["env"]).map(|it| (text(&it["name"]), value(it))));
    let expand = |arg| variables.iter().fold(text(arg), |arg, (name, value)| arg.replace(&format!("$({name})"), value));
    let api_server = text(&read(&cluster.kubeconfig("admin"))["clusters"][0]["cluster"]["server"]);
    let (host, port) = api_server.trim_start_matches("https://").split_once(':').unwrap();
    let mut env = vec![format!("KUBERNETES_SERVICE_HOST={host}"), format!("KUBERNETES_SERVICE_PORT={port}")];
    env.extend(variables.iter().map(|(name, value)| format!("{name}={value}")));

    let mount = |mount: &Value| Mount {
        source: volume(cluster, pod, items(&pod["spec"]["volumes"]).find(|it| it["name"] == mount["name"]).unwrap()),
        path: text(&mount["mountPath"]),
        is_read_only: mount["readOnly"] == true,
    };
    let hosts = Mount { source: cluster.dir.path().join("hosts"), path: "/etc/hosts".into(), is_read_only: true };
    let id = |name: &str| security[name].as_u64().unwrap();
    let settings = Settings {
        args: Some(items(&container["args"]).map(expand).collect()),
        user: Some([id("runAsUser"), id("runAsGroup")]),
        groups: vec![id("fsGroup")],
        env,
        is_read_only: asked["readOnlyRootFilesystem"] == true,
        mounts: items(&container["volumeMounts"]).map(mount).chain([hosts]).collect(),
    };
    Container::start(image, settings)
}

fn field<'a>(pod: &'a Value, source: &Value) -> &'a Value {
    text(&source["fieldRef"]["fieldPath"]).split('.').fold(pod, |value, step| &value[step])
}

/// A directory of root's that the pod's `fsGroup` may use. A claim keeps its files from one pod to the next.
fn volume(cluster: &Cluster, pod: &Value, volume: &Value) -> PathBuf {
    let directory = cluster.dir.path().join("volumes").join(text(&volume["name"]));
    let share = |path: &Path, mode: u32| {
        chown(path, None, pod["spec"]["securityContext"]["fsGroup"].as_u64().map(|id| id as u32)).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    };
    let write = |name: &str, content: &[u8]| {
        fs::write(directory.join(name), content).unwrap();
        share(&directory.join(name), 0o640);
    };
    fs::create_dir_all(&directory).unwrap();
    share(&directory, 0o2775);
    if let Some(name) = volume["secret"]["secretName"].as_str() {
        for (key, value) in cluster.get("secret", &format!("{NAMESPACE}/{name}"))["data"].as_object().unwrap() {
            write(key, &BASE64_STANDARD.decode(text(value)).unwrap());
        }
    } else if volume["projected"].is_object() {
        let (account, name) = (text(&pod["spec"]["serviceAccountName"]), text(&pod["metadata"]["name"]));
        let request =
            format!("create token {account} -n {NAMESPACE} --bound-object-kind Pod --bound-object-name {name}");
        write("token", cluster.kubectl(&request).ok().trim().as_bytes());
        write("ca.crt", &fs::read(cluster.dir.path().join("certificates/apiserver.crt")).unwrap());
        write("namespace", NAMESPACE.as_bytes());
    } else {
        assert!(volume["persistentVolumeClaim"].is_object(), "cannot make the volume {volume}");
    }
    directory
}

/// The number of one of the container's ports.
pub fn port(pod: &Value, name: &Value) -> u16 {
    let found = items(&pod["spec"]["containers"][0]["ports"]).find(|port| port["name"] == *name);
    found.unwrap()["containerPort"].as_u64().unwrap() as u16
}

/// Gives Sheaf's Service, and a stand-in for notification-controller at `events`, their names and ports.
/// Returns the Service's address, which is on loopback in this cluster.
pub fn start_services(cluster: &Cluster, events: &str) -> String {
    const NOTIFICATIONS: &str = "127.2.0.1";
    let (service, pod) = (cluster.get("service", &format!("{NAMESPACE}/sheaf"))["spec"].take(), template(cluster));
    let address = text(&service["clusterIP"]);
    // The pod's own ports are on all addresses of this network, so the Service can have only the others.
    for entry in items(&service["ports"]).filter(|it| it["port"] != port(&pod, &it["targetPort"])) {
        forward(&format!("{address}:{}", entry["port"]), format!("127.0.0.1:{}", port(&pod, &entry["targetPort"])));
    }
    forward(&format!("{NOTIFICATIONS}:80"), events.trim_start_matches("http://").to_owned());
    let names = [(&*address, "sheaf"), (NOTIFICATIONS, "notification-controller")];
    let lines = names.map(|(address, name)| format!("{address} {name}.{NAMESPACE}.svc.cluster.local.\n"));
    fs::write(cluster.dir.path().join("hosts"), "127.0.0.1 localhost\n".to_owned() + &lines.concat()).unwrap();
    address
}

fn forward(from: &str, to: String) {
    let listener = TcpListener::bind(from).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(&to) else { continue };
            let back = (server.try_clone().unwrap(), client.try_clone().unwrap());
            for (mut reader, mut writer) in [(client, server), back] {
                thread::spawn(move || (io::copy(&mut reader, &mut writer), writer.shutdown(Shutdown::Write)));
            }
        }
    });
}
