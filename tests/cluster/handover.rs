//! What is not pruned: objects that change hands, and Namespaces and CRDs that hold something.

use serde_json::{Value, json};

use crate::{
    rig::*,
    support::{cluster::*, *},
};

fn uid(rig: &Rig, kind: &str, name: &str) -> String {
    let metadata = &rig.cluster.get(kind, name)["metadata"];
    if metadata["deletionTimestamp"].is_null() { text(&metadata["uid"]) } else { String::new() }
}

#[track_caller]
fn keeps(rig: &Rig, name: &str, part: &str) {
    rig.server.until("consumer", name, |c| text(&condition(c, "PruneHeld")["message"]).contains(part));
}

#[track_caller]
fn keeps_nothing(rig: &Rig, name: &str) {
    rig.settled(name);
    rig.server.until("consumer", name, |c| condition(c, "PruneHeld").is_null() && c["status"]["kept"].is_null());
}

fn in_namespace(manifest: &str, namespace: &str) -> String {
    with(serde_json::from_str(manifest).unwrap(), json!({"metadata": {"namespace": namespace}})).to_string()
}

fn namespace(name: &str) -> String {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).to_string()
}

fn rig(files: &[(&str, &str)], args: &[&str]) -> Rig {
    let anchors = ["a", "b"].map(|name| (format!("{name}/anchor.yaml"), config_map(name, "")));
    let anchors = anchors.iter().map(|(path, text)| (&**path, &**text));
    let rig = Rig::new(&anchors.chain(files.iter().copied()).collect::<Vec<_>>(), args);
    for name in ["a", "b"] {
        rig.consume(name, json!({}), json!({"retryInterval": "500ms"}));
    }
    ["a", "b"].into_iter().for_each(|name| rig.settled(name));
    rig
}

#[test]
fn an_object_that_moves_keeps_its_uid_whatever_keeps_its_receiver_back() {
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let mut moved: Vec<String> = (0..5).map(|n| config_map(&format!("m{n}"), "")).collect();
    moved.push(object("PersistentVolumeClaim", "data", claim).to_string());
    let moved = format!("---\n{}", moved.join("\n---\n"));
    let rig = rig(&[("a/moved.yaml", &moved), ("a/goes.yaml", &config_map("goes", ""))], &["--concurrency", "1"]);
    let uids = || {
        let listed = rig.cluster.kubectl("get pvc/data cm/m0 cm/m1 cm/m2 cm/m3 cm/m4 -o json").ok();
        let items = serde_json::from_str::<Value>(&listed).unwrap()["items"].as_array().unwrap().clone();
        items
            .iter()
            .map(|it| [&it["metadata"]["uid"], &it["metadata"]["deletionTimestamp"]].map(text))
            .collect::<Vec<_>>()
    };
    let (before, shift) = (uids(), |from: &str, to: &str, files: &[(&str, &str)]| {
        rig.repo.git(&["mv", &format!("{from}/moved.yaml"), to]);
        rig.push(files);
    });
    let arrives = |from, to| {
        rig.settled(to);
        keeps_nothing(&rig, from);
        assert_eq!(uids(), before);
        assert_eq!(
            rig.cluster.get("pvc", "data")["metadata"]["annotations"]["sheaf.dev/consumer"],
            format!("default/{to}")
        );
    };
    shift("a", "b", &[]);
    arrives("a", "b");

    rig.cluster.patch("consumer", "a", json!({"spec": {"dependsOn": [{"name": "b"}]}}));
    rig.server.until("consumer", "a", |a| a["metadata"]["generation"] == 2);
    shift("b", "a", &[]);
    arrives("b", "a");

    // What the receiver does not render is pruned all the same.
    rig.cluster.patch("consumer", "a", json!({"spec": {"dependsOn": null}}));
    rig.cluster.patch("consumer", "b", json!({"spec": {"suspend": true}}));
    rig.server.until("consumer", "b", |b| b["spec"]["suspend"] == true);
    rig.repo.git(&["rm", "-q", "a/goes.yaml"]);
    shift("a", "b", &[]);
    keeps(&rig, "a", "Consumer default/b renders it, and has not applied it yet");
    assert_eq!(uid(&rig, "configmap", "goes"), "");
    assert_contains(rig.server.cli("describe consumer/a").ok(), "PersistentVolumeClaim default/data");
    rig.cluster.patch("consumer", "b", json!({"spec": {"suspend": false}}));
    arrives("a", "b");

    shift("b", "a", &[("a/broken.yaml", "just: values")]);
    keeps(&rig, "b", "it may have moved to Consumer default/a, but its render fails");
    rig.repo.remove("a/broken.yaml");
    rig.push(&[]);
    arrives("b", "a");

    // Both render them, and the one that applied them last is deleted while the other has nothing to do.
    rig.push(&[("b/moved.yaml", &moved)]);
    rig.settled("b");
    rig.cluster.kubectl("delete consumer b").ok();
    assert_eq!(uids(), before);
    rig.repo.remove("a/moved.yaml");
    rig.push(&[]);
    keeps_nothing(&rig, "a");
    assert_eq!(uid(&rig, "configmap", "m0"), "");
}

#[test]
fn a_namespace_or_a_crd_stays_while_it_holds_what_is_wanted_or_is_someone_elses() {
    let widget = |name: &str| json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": name, "namespace": "default"}});
    let rig = rig(
        &[
            ("a/containers.yaml", &format!("{WIDGETS}---\n{}", namespace("shop"))),
            ("a/own.yaml", &in_namespace(&config_map("own", ""), "shop")),
            ("b/widget.yaml", &widget("wanted").to_string()),
        ],
        &[],
    );
    let containers = || [uid(&rig, "namespace", "shop"), uid(&rig, "crd", "widgets.example.com")];
    let before = containers();
    rig.repo.remove("a/containers.yaml");
    rig.push(&[]);
    rig.settled("a");
    assert_eq!(containers(), before);
    let kept = rig.server.get("consumer", "a")["status"]["kept"].to_string();
    assert_contains(&kept, "this Consumer renders objects that would go with it");
    assert_contains(&kept, "Consumer default/b renders objects that would go with it");
    eventually(|| {
        let events = rig.cluster.kubectl("get events --field-selector reason=ObjectsKept -o name").ok();
        if events.is_empty() { Err("no Event tells of them".into()) } else { Ok(()) }
    });

    let owner =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "own", "uid": uid(&rig, "configmap", "shop/own")});
    let dependent = object("Secret", "shop/dependent", json!({"metadata": {"ownerReferences": [owner]}}));
    rig.cluster.apply(&[object("Secret", "shop/by-hand", json!({})), widget("by-hand"), dependent]);
    rig.repo.git(&["rm", "-q", "a/own.yaml", "b/widget.yaml"]);
    rig.push(&[]);
    rig.server.until("consumer", "a", |a| {
        let kept = a["status"]["kept"].to_string();
        kept.contains("it holds Secret shop/by-hand") && kept.contains("it holds Widget default/by-hand")
    });
    assert_eq!((containers(), uid(&rig, "configmap", "shop/own")), (before, String::new()));

    rig.cluster.kubectl("delete widget by-hand").ok();
    rig.cluster.kubectl("delete secret by-hand -n shop").ok();
    keeps_nothing(&rig, "a");
    assert_eq!(containers(), ["", ""]);

    // A Consumer that is deleted takes a Namespace that is all its own, and leaves one that is not.
    let own = in_namespace(&config_map("own", ""), "private");
    rig.push(&[(
        "a/containers.yaml",
        &format!("---\n{}\n---\n{}\n---\n{own}", namespace("private"), namespace("shared")),
    )]);
    rig.settled("a");
    rig.cluster.apply(&[object("Secret", "shared/by-hand", json!({}))]);
    rig.cluster.kubectl("delete consumer a").ok();
    assert_eq!(uid(&rig, "namespace", "private"), "");
    assert_ne!(uid(&rig, "secret", "shared/by-hand"), "");
    assert_contains(rig.server.process.log(), "Secret shared/by-hand");

    // An account that cannot look inside keeps it too.
    rig.cluster.kubectl("create serviceaccount blind").ok();
    rig.cluster.kubectl("create clusterrole blind --verb=* --resource=namespaces,configmaps").ok();
    rig.cluster.kubectl("create clusterrolebinding blind --clusterrole blind --serviceaccount default:blind").ok();
    rig.consume("b", json!({"serviceAccountName": "blind"}), json!({"retryInterval": "500ms"}));
    rig.push(&[("b/namespace.yaml", &namespace("opaque"))]);
    rig.server.until("consumer", "b", |b| b["metadata"]["generation"] == 2);
    rig.settled("b");
    rig.repo.remove("b/namespace.yaml");
    rig.push(&[]);
    keeps(&rig, "b", "Namespace opaque is kept: cannot tell what it holds");
}

#[test]
fn an_object_moves_to_a_consumer_that_the_same_commit_makes_and_drift_is_reported() {
    let rig = rig(&[("a/moved.yaml", &config_map("moved", "1"))], &[]);
    let before = uid(&rig, "configmap", "moved");
    let spec = json!({"path": "new", "target": {"kubernetes": {"serviceAccountName": "admin"}}});
    rig.repo.remove("a/moved.yaml");
    rig.push(&[("b/new.yaml", &consumer("new", "b", spec).to_string()), ("new/moved.yaml", &config_map("moved", "1"))]);
    rig.settled("new");
    keeps_nothing(&rig, "a");
    assert_eq!(uid(&rig, "configmap", "moved"), before);

    rig.cluster.patch("consumer", "a", json!({"spec": {"interval": "1s"}}));
    rig.server.until("consumer", "a", |a| a["spec"]["interval"] == "1s" && is_true(a, "Ready"));
    rig.cluster.patch("configmap", "a", json!({"data": {"value": "by hand"}}));
    eventually(|| {
        let events = rig.cluster.kubectl("get events --field-selector reason=Repaired").ok();
        if events.contains("ConfigMap default/a") { Ok(()) } else { Err(events) }
    });
}
