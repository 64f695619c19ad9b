//! An `optional` include that loses its last file.

use std::fs;

use serde_json::{Value, json};

use crate::{
    rig::Rig,
    support::{process::*, server::*, *},
};

/// All that GNU tar lists, directories included.
fn entries(bundle: &Value) -> Vec<String> {
    let archive = http::get(&text(&bundle["status"]["artifact"]["url"])).body;
    run_with_input(isolated("tar").arg("-tz"), archive).ok().lines().map(str::to_owned).collect()
}

#[test]
fn its_directory_stays_and_a_consumer_of_it_becomes_empty() {
    let rig = Rig::new(&[("app/a", "1"), ("extra/x", "1")]);
    let includes = |to: &str| {
        let extra = rig.repo.include("extra", json!({"fromPath": "extra", "toPath": to, "optional": true}));
        json!([rig.repo.include("app", json!({"fromPath": "app"})), extra])
    };
    rig.server.build(bundle("b", includes("more/extra")));
    rig.server.build(bundle("outer", json!([{"name": "b", "bundle": {"name": "b"}, "toPath": "inner"}])));
    let readers = [("direct", "b", "more/extra"), ("nested", "outer", "inner/more")];
    for (name, bundle, path) in readers {
        rig.server.put(consumer(name, bundle, json!({"path": path, "target": {"directory": {"path": name}}})));
    }
    let all_hold = |count: usize| {
        for (name, ..) in readers {
            rig.settled(name);
            assert_eq!(fs::read_dir(rig.path(&format!("targets/{name}"))).unwrap().count(), count, "{name}");
        }
    };
    all_hold(1);

    rig.repo.remove("extra");
    let emptied = rig.server.reconcile("b");
    assert_eq!(entries(&emptied), ["a", "more/", "more/extra/"]);
    assert_eq!(paths(&emptied), ["a"]);
    all_hold(0);
    rig.server.put(consumer("typo", "b", json!({"path": "more/extr", "target": {"directory": {"path": "typo"}}})));
    rig.server.until("consumer", "typo", |typo| ready_message(typo).contains("has no directory"));

    rig.server.cli(&format!("rollback bundle/b --to {}", revision(&emptied))).ok();
    assert_eq!(entries(&rig.server.build(bundle("b", includes("elsewhere")))), entries(&emptied));
    rig.server.cli("rollback bundle/b --undo").ok();
    let moved = rig.server.reconcile("b");
    assert_eq!((revision(&moved), entries(&moved)), (revision(&emptied), vec!["a".into(), "elsewhere/".into()]));
    rig.server.build(bundle("b", includes("more/extra")));
    rig.push(&[("extra/y", "2")]);
    all_hold(1);
}
