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
    moved[4] = marked(moved[4].clone(), "ssa", "IfNotPresent");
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
    assert_eq!(["m0", "m4"].map(|name| uid(&rig, "configmap", name)), ["", ""]);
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

    // Another try at pruning applies nothing, so it runs no Job again.
    rig.cluster.patch("configmap", "a", json!({"data": {"value": "by hand"}}));
    rig.cluster.kubectl("delete widget by-hand").ok();
    rig.cluster.kubectl("delete secret by-hand -n shop").ok();
    keeps_nothing(&rig, "a");
    assert_eq!(containers(), ["", ""]);
    assert_eq!(rig.cluster.get("configmap", "a")["data"]["value"], "by hand");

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

#[test]
fn an_object_waits_for_a_receiver_whose_bundle_has_not_seen_the_commit() {
    let rig = rig(&[("a/moved.yaml", &config_map("moved", "1"))], &[]);
    // Other credentials make another mirror, which nothing here polls.
    let git = json!({"git": {"secretRef": {"name": "git"}}});
    let secret = object("Secret", "git", json!({"stringData": {"username": "u", "password": "a password"}}));
    rig.cluster.apply(&[secret, bundle("other", json!([rig.repo.include("all", git)]))]);
    rig.cluster.patch("consumer", "b", json!({"spec": {"bundleRef": {"name": "other"}}}));
    rig.server.until("consumer", "b", |b| b["spec"]["bundleRef"]["name"] == "other" && is_true(b, "Ready"));
    let before = uid(&rig, "configmap", "moved");
    let arrives = |to: &str| {
        let owner = |map: &Value| map["metadata"]["annotations"]["sheaf.dev/consumer"].clone();
        let map = rig.cluster.until("configmap", "moved", |map| map.is_null() || owner(map) == format!("default/{to}"));
        assert_eq!(map["metadata"]["uid"], before);
        ["a", "b"].into_iter().for_each(|name| keeps_nothing(&rig, name));
    };
    let shift = |from: &str, to: &str| {
        rig.repo.git(&["mv", &format!("{from}/moved.yaml"), to]);
        rig.repo.commit(&[]);
    };
    shift("a", "b");
    rig.server.reconcile("b");
    arrives("b");

    rig.server.cli("suspend bundle/b").ok();
    shift("b", "a");
    rig.server.reconcile("other");
    keeps(&rig, "b", "its Bundle is suspended");
    rig.server.cli("resume bundle/b").ok();
    arrives("a");

    // The giver is deleted with its Bundle, before anything has polled.
    shift("a", "b");
    rig.cluster.kubectl("delete bundle/b consumer/a").ok();
    assert_eq!(uid(&rig, "configmap", "moved"), before);
    assert_contains(rig.server.process.log(), "pruned consumer=default/a object=ConfigMap default/a");
}

#[test]
fn consumers_that_consumers_render_hold_up_no_pruning_and_leave_nothing_behind() {
    let child = |name: &str| {
        let spec =
            json!({"path": name, "retryInterval": "500ms", "target": {"kubernetes": {"serviceAccountName": "admin"}}});
        consumer(name, "b", spec).to_string()
    };
    let rig = rig(
        &[
            ("a/namespace.yaml", &namespace("apps")),
            ("a/apps.yaml", &child("apps")),
            ("apps/app.yaml", &child("app")),
            ("apps/one.yaml", &child("one")),
            ("b/two.yaml", &child("two")),
            ("app/map.yaml", &in_namespace(&config_map("app", ""), "apps")),
            ("one/map.yaml", &config_map("one", "")),
            ("two/map.yaml", &config_map("two", "")),
        ],
        &[],
    );
    ["app", "one", "two"].into_iter().for_each(|name| rig.settled(name));
    // Each of these two fails to render from now on, and so could be the receiver of the other.
    rig.repo.git(&["rm", "-rq", "apps/one.yaml", "one", "b/two.yaml", "two"]);
    rig.push(&[]);
    eventually_eq(|| ["one", "two"].map(|name| uid(&rig, "configmap", name)), ["", ""]);

    // A parent that waits for its health has applied its children all the same.
    rig.cluster.patch("consumer", "b", json!({"spec": {"target": {"kubernetes": {"wait": true}}}}));
    let guarded = with(
        serde_json::from_str(&config_map("back", "")).unwrap(),
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    );
    rig.repo.remove("a/anchor.yaml");
    rig.push(&[("b/web.yaml", DEPLOYMENT), ("b/back.yaml", &child("back")), ("back/map.yaml", &guarded.to_string())]);
    eventually_eq(|| uid(&rig, "configmap", "a"), "");
    rig.settled("back");

    // A child that is wanted back while it is being deleted goes first.
    let first = uid(&rig, "consumer", "back");
    rig.repo.remove("b/back.yaml");
    rig.push(&[]);
    rig.cluster.until("consumer", "back", |back| {
        back["metadata"]["uid"] != first || back["metadata"]["deletionTimestamp"].is_string()
    });
    rig.push(&[("b/back.yaml", &child("back"))]);
    rig.cluster.until("configmap", "back", |map| map["metadata"]["deletionTimestamp"].is_string());
    rig.cluster.patch("configmap", "back", json!({"metadata": {"finalizers": null}}));
    eventually_eq(|| uid(&rig, "configmap", "back").is_empty(), false);

    rig.cluster.kubectl("delete consumer a").ok();
    assert_eq!(uid(&rig, "namespace", "apps"), "");
}

#[test]
fn what_was_applied_after_a_backup_is_still_pruned_and_keeping_waits_for_no_dependency() {
    let (git, cluster) = (git::GitServer::start(), Cluster::start());
    cluster.grant("admin", true);
    let mut server = server::Server::start_with(|command| {
        command.env("KUBECONFIG", cluster.kubeconfig("sheaf")).arg("--agent");
    });
    let repo = git
        .repo("r", &[("map.yaml", &in_namespace(&config_map("map", ""), "shop")), ("shop.yaml", &namespace("shop"))]);
    server.build(bundle("b", json!([repo.include("all", json!({}))])));
    let spec = json!({"retryInterval": "200ms", "target": {"kubernetes": {"serviceAccountName": "admin"}}});
    server.put(consumer("c", "b", spec));
    server.reason("consumer", "c", "Succeeded");
    let copy_database = |server: &mut server::Server, script: &str| {
        assert!(server.process.terminate().success());
        process::run(process::isolated("sh").current_dir(server.data("")).args(["-c", script])).ok();
        server.restart();
    };
    copy_database(&mut server, "mkdir backup; cp sheaf.db* backup");
    repo.commit(&[("later.yaml", &config_map("later", "1"))]);
    let newest = revision(&server.reconcile("b"));
    server.until("consumer", "c", |c| c["status"]["lastAppliedRevision"] == newest);
    repo.git(&["rm", "-q", "later.yaml", "shop.yaml"]);
    repo.commit(&[]);
    copy_database(&mut server, "rm sheaf.db*; cp backup/* .");
    cluster.until("configmap", "later", Value::is_null);

    server.put(consumer("first", "b", json!({"target": {"directory": {"path": "first"}}})));
    server.patch("consumer", "c", json!({"dependsOn": [{"name": "first"}]}));
    server.until("consumer", "c", |c| is_true(c, "Ready") && is_true(c, "PruneHeld"));
    server.patch("consumer", "first", json!({"path": "missing"}));
    server.reason("consumer", "first", "ApplyFailed");
    let next_try = || text(&server.get("consumer", "c")["status"]["nextAttempt"]["at"]);
    for _ in 0..2 {
        let before = next_try();
        eventually_eq(|| next_try() != before, true);
    }
    assert!(is_true(&server.get("consumer", "c"), "Ready"));
}
