//! Stages that are custom resources, and stages in clusters of their own.

use serde_json::json;

use crate::{
    rig::Rig,
    support::{cluster::*, git::*, process::*, server::*, *},
};

#[test]
fn an_editor_cannot_approve_and_an_approval_outlives_a_lost_volume() {
    let mut rig = Rig::new(&[("prod/app.yaml", &config_map("app", "1"))], &[]);
    let token = |role: &str| {
        rig.cluster.kubectl(&format!("create serviceaccount {role}")).ok();
        rig.cluster
            .kubectl(&format!("create rolebinding {role} --clusterrole {role} --serviceaccount default:{role}"))
            .ok();
        rig.cluster.kubectl(&format!("create token {role}")).ok().trim().to_owned()
    };
    let (editor, approver) = (token("sheaf-edit"), token("sheaf-approve"));
    rig.cluster.kubectl("create rolebinding view --clusterrole sheaf-view --serviceaccount default:sheaf-edit").ok();
    let approve = |server: &Server, token: &str| {
        server.send_as(Some(token), "POST", &format!("{}/approve", route("consumer", "prod")), "{}").status
    };
    rig.consume("prod", json!({}), json!({"approval": "Manual"}));
    let waiting = rig.cluster.reason("consumer", "prod", "AwaitingApproval");
    let next = &waiting["status"]["waitingFor"]["revision"];

    let status = json!({"approvals": [{"revision": next, "by": "boss", "at": "2030-01-01T00:00:00Z"}]});
    let as_editor = |patch: serde_json::Value, more: &str| {
        rig.cluster.kubectl(&format!(
            "--as system:serviceaccount:default:sheaf-edit patch consumer prod --type merge -p {patch}{more}"
        ))
    };
    assert_contains(as_editor(json!({"status": status}), " --subresource status").fails(1), "forbidden");
    as_editor(json!({"status": status, "spec": {"pin": next}}), "").ok();
    rig.cluster.reason("consumer", "prod", "PinNotFound");
    as_editor(json!({"spec": {"pin": ""}}), "").ok();
    rig.cluster.reason("consumer", "prod", "AwaitingApproval");
    assert_eq!([approve(&rig.server, &editor), approve(&rig.server, &approver)], [403, 200]);
    rig.cluster.until_value("app", "1");
    rig.settled("prod");

    rig.cluster.patch("consumer", "prod", json!({"spec": {"dwell": "1h"}}));
    rig.server.until("consumer", "prod", |prod| prod["spec"]["dwell"] == "1h");
    rig.push(&[("prod/app.yaml", &config_map("app", "2"))]);
    rig.cluster.reason("consumer", "prod", "AwaitingApproval");
    assert_eq!(approve(&rig.server, &approver), 200);
    rig.cluster.reason("consumer", "prod", "Dwelling");
    rig.server.process.kill();
    std::fs::remove_dir_all(rig.server.data("")).unwrap();
    rig.server.restart();
    rig.server.reason("bundle", "b", "Succeeded");
    rig.server.reason("consumer", "prod", "Dwelling");
    rig.cluster.until_value("app", "1");
    rig.cluster.patch("consumer", "prod", json!({"spec": {"dwell": null}}));
    rig.cluster.until_value("app", "2");
    rig.settled("prod");
    let history = rig.server.cli("history consumer/prod").ok();
    assert_eq!(history.matches("approved by system:serviceaccount:default:sheaf-approve").count(), 2, "{history}");

    // The newer revision is all that a lost volume leaves.
    assert_contains(rig.server.cli("rollback consumer/prod").fails(1), "no longer retains");
    rig.push(&[("prod/app.yaml", &config_map("app", "3"))]);
    rig.cluster.reason("consumer", "prod", "AwaitingApproval");
    assert_eq!(approve(&rig.server, &approver), 200);
    rig.cluster.until_value("app", "3");
    rig.server.cli("rollback consumer/prod").ok();
    rig.cluster.until_value("app", "2");
}

#[test]
fn two_clusters_are_staging_and_prod_and_a_rollback_of_prod_leaves_staging_alone() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("app.yaml", &config_map("app", "1"))]);
    server.build(bundle("b", json!([repo.include("all", json!({}))])));
    let [(staging, _first), (prod, _second)] = ["staging", "prod"].map(|name| {
        let cluster = Cluster::start();
        cluster.grant("admin", true);
        let mut agent = server.client();
        agent.args(["agent", "--name", name, "--data-dir", name]).env("KUBECONFIG", cluster.kubeconfig("sheaf"));
        let agent = Daemon::start(&mut agent, &server.dir.path().join(format!("{name}.log")));
        (cluster, agent)
    });
    let stage = |name: &str, spec| {
        let target = json!({"kubernetes": {"serviceAccountName": "admin"}});
        server.put(consumer(name, "b", with(json!({"agent": name, "interval": "1s", "target": target}), spec)));
    };
    stage("staging", json!({}));
    stage("prod", json!({"dependsOn": [{"name": "staging", "soak": "1s"}], "approval": "Manual"}));
    let promote = |value: &str| {
        server.reason("consumer", "prod", "AwaitingApproval");
        staging.until_value("app", value);
        server.cli("approve consumer/prod").ok();
        server.cli("wait consumer/prod").ok();
        prod.until_value("app", value);
    };
    promote("1");
    repo.commit(&[("app.yaml", &config_map("app", "2")), ("more.yaml", &config_map("more", "2"))]);
    server.reconcile("b");
    promote("2");

    let before = staging.get("configmap", "app");
    server.cli("rollback consumer/prod").ok();
    prod.until_value("app", "1");
    eventually_eq(|| prod.kubectl("get configmap more").err.contains("NotFound"), true);
    prod.kubectl("delete configmap app").ok();
    prod.until_value("app", "1");
    assert_eq!(staging.get("configmap", "app"), before);
    staging.until_value("more", "2");
}

#[test]
fn a_rollback_keeps_an_object_that_the_older_revision_gave_to_another_consumer() {
    let (own, moved) = (|name: &str| config_map(name, "1"), config_map("moved", "1"));
    let rig = Rig::new(&[("a/own.yaml", &own("a")), ("b/own.yaml", &own("b")), ("a/moved.yaml", &moved)], &[]);
    let settle = || ["a", "b"].iter().for_each(|name| rig.settled(name));
    ["a", "b"].iter().for_each(|name| rig.consume(name, json!({}), json!({})));
    settle();
    let uid = rig.cluster.get("configmap", "moved")["metadata"]["uid"].clone();
    rig.repo.git(&["mv", "a/moved.yaml", "b/moved.yaml"]);
    rig.push(&[]);
    settle();
    rig.server.cli("rollback consumer/b").ok();
    rig.server.until("consumer", "b", |b| is_true(b, "PruneHeld"));
    assert_eq!(rig.cluster.get("configmap", "moved")["metadata"]["uid"], uid);
}
