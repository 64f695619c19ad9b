//! Many Consumers on one worker.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use crate::{
    rig::*,
    support::{cluster::*, *},
};

#[test]
fn sixty_consumers_on_one_worker_render_one_at_a_time_and_a_deletion_that_waits_frees_it() {
    let home = tempfile::tempdir().unwrap();
    let (source, wrapper) = (home.path().join("kustomize.sh"), home.path().join("counted"));
    let script = format!(
        "#!/bin/sh\nexport PATH='{path}'\necho start >> {log}\nkustomize \"$@\"\nstatus=$?\necho end >> {log}\nexit $status\n",
        path = std::env::var("PATH").unwrap(),
        log = home.path().join("log").display(),
    );
    // Copied, since a file that this process has open for writing could not be run.
    fs::write(&source, script).unwrap();
    process::run(process::isolated("cp").arg(&source).arg(&wrapper)).ok();
    fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o755)).unwrap();

    let of_own_directory = |name: &str| {
        consumer(name, "b", json!({"path": name, "target": {"kubernetes": {"serviceAccountName": "admin"}}}))
    };
    let names: Vec<String> = (0..60).map(|n| format!("c{n}")).collect();
    let mut files: Vec<_> = names.iter().map(|name| (format!("{name}/m.yaml"), config_map(name, "1"))).collect();
    files.push(("parent/child.yaml".into(), of_own_directory("child").to_string()));
    files.push(("child/m.yaml".into(), config_map("child", "1")));
    let files: Vec<(&str, &str)> = files.iter().map(|(path, text)| (&**path, &**text)).collect();
    let rig = Rig::new(&files, &["--concurrency", "1", "--kustomize", wrapper.to_str().unwrap()]);
    rig.cluster.apply(&names.iter().map(|name| of_own_directory(name)).collect::<Vec<_>>());
    // The order of the runs is not known, so each wait is for one more.
    for count in 1..=names.len() {
        eventually(|| {
            let listed = rig.server.send("GET", "/v1/consumers", "").json();
            let ready = listed["items"].as_array().unwrap().iter().filter(|it| is_true(it, "Ready")).count();
            if ready >= count { Ok(()) } else { Err(format!("{ready} are Ready")) }
        });
    }
    let log = fs::read_to_string(home.path().join("log")).unwrap();
    let lines: Vec<&str> = log.lines().collect();
    assert!(lines.len() >= 120 && lines.windows(2).all(|pair| pair[0] != pair[1]), "renders overlap: {lines:?}");

    // The parent waits for its child to be gone, and the child's clean-up needs the only worker.
    rig.consume("parent", json!({}), json!({"dependsOn": [{"name": "c0"}], "timeout": "1h"}));
    rig.cluster.until_value("child", "1");
    ["parent", "child"].into_iter().for_each(|name| rig.settled(name));
    rig.cluster.kubectl("delete consumer parent --wait=false").ok();
    rig.cluster.until("consumer", "parent", Value::is_null);
    assert!(rig.cluster.get("configmap", "child").is_null());
}
