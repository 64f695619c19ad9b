//! What the commands, the graph and the metrics tell of BundleSets.

use std::fs;

use serde_json::{Value, json};

use crate::support::{git::*, server::*, *};

struct Fleet {
    server: Server,
    repo: Repo,
    _git: GitServer,
}

impl Fleet {
    fn start() -> Self {
        let (git, server) = (GitServer::start(), Server::start(&["--agent", "--target-root", "targets"]));
        let repo = git.repo("r", &[("apps/web/dev/v", "1"), ("apps/web/prod/v", "1"), ("apps/db/prod/v", "1")]);
        let consumer = json!({"spec": {"path": "{path}", "target": {"directory": {"path": "{app}/{env}"}}}});
        let fleet = Self { server, repo, _git: git };
        let file = save(&fleet.server, &[bundle_set("apps", &fleet.repo.url, json!({"consumer": consumer}))]);
        assert_contains(fleet.server.cli(&format!("apply -f {file}")).ok(), "bundleset/apps created");
        let waited = fleet.server.cli(&format!("wait --members -f {file}")).ok();
        assert_contains(waited, "the members of bundleset/apps are Ready");
        fleet
    }

    /// What a command that succeeds says besides its output.
    #[track_caller]
    fn notes(&self, line: &str) -> String {
        let ran = self.server.cli(line);
        assert_eq!(ran.code, Some(0), "{}", ran.err);
        ran.err
    }
}

fn save(server: &Server, objects: &[Value]) -> String {
    let file = server.dir.path().join("manifests.yaml");
    fs::write(&file, objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>()).unwrap();
    file.display().to_string()
}

#[test]
fn tree_why_and_the_metrics_show_members_skipped_directories_and_a_held_removal() {
    let Fleet { server, repo, _git } = Fleet::start();
    assert!(server.dir.path().join("targets/web/prod/v").exists());
    let tree = server.cli("tree").ok();
    let names: Vec<&str> =
        tree.lines().skip(2).take(3).map(|line| line.split("Ready").next().unwrap().trim_end()).collect();
    assert_eq!(names, ["└─ bundleset/apps", "   ├─ bundle/db-prod", "   │  └─ consumer/db-prod"], "{tree}");
    assert_eq!(tree.lines().count(), 9, "{tree}");
    assert_contains(server.cli("why bundleset/apps").ok(), "is Ready, and waits for nothing: 3 of 3");
    assert_contains(server.cli("describe consumer/web-dev").ok(), "bundleset/apps\nDirectory:   apps/web/dev");
    let skipped = r#"bundleset_skipped_directories{namespace="default",name="apps"}"#;
    assert_eq!(server.metric(skipped), 0.0);

    repo.commit(&[("apps/Shop/dev/v", "")]);
    server.cli("reconcile bundleset/apps").ok();
    server.cli("wait --members bundleset/apps").ok();
    let why = server.cli("why bundleset/apps").ok();
    assert_contains(&why, "bundleset/apps: Ready, but skips directories");
    assert_contains(&why, "it skips \"apps/Shop/dev\"");
    assert_eq!(server.metric(skipped), 1.0);
    assert_eq!(server.metric(r#"bundleset_directories{namespace="default",name="apps"}"#), 4.0);

    repo.remove("apps/web");
    assert_eq!(server.cli("reconcile bundleset/apps").code, Some(1));
    for object in ["bundleset/apps", "bundle/web-dev", "consumer/web-prod"] {
        let why = server.cli(&format!("why {object}")).ok();
        assert_contains(&why, "Root cause: bundleset/apps: 2 of 3 members would be removed");
        assert_contains(&why, "sheaf approve bundleset/apps -n default");
    }
    assert!(!server.cli("why consumer/db-prod").ok().contains("bundleset"));
    assert_eq!(server.metric(r#"object_stalled{kind="bundleset",namespace="default",name="apps"}"#), 1.0);
}

#[test]
fn waiting_for_members_names_the_one_that_is_not_ready() {
    let Fleet { server, repo, _git } = Fleet::start();
    repo.commit(&[("apps/api/dev/kustomization.yaml", "resources: [missing.yaml]")]);
    server.cli("reconcile bundleset/apps").ok();
    server.reason("bundle", "api-dev", "BuildFailed");
    let waited = server.cli("wait --members bundleset/apps --timeout 2s");
    assert_eq!(waited.code, Some(1));
    assert_contains(waited.err, "api-dev");
    assert_contains(server.cli("why bundleset/apps").ok(), "Root cause: bundle/api-dev");
}

#[test]
fn a_change_by_hand_to_a_member_says_what_the_set_will_do() {
    let fleet = Fleet::start();
    let server = &fleet.server;
    let apply = |object: Value| fleet.notes(&format!("apply -f {}", save(server, &[object])));
    assert_eq!(apply(with(server.get("bundle", "web-dev"), json!({"spec": {"suspend": true}}))), "");
    let edited = with(server.get("bundle", "web-prod"), json!({"spec": {"interval": "5h"}}));
    assert_contains(apply(edited), "bundleset/apps made bundle/web-prod for \"apps/web/prod\", and undoes this edit;");
    server.until("bundle", "web-prod", |bundle| bundle["spec"]["interval"] != "5h");
    assert_contains(fleet.notes("delete consumer/web-prod"), "and makes it again, unless");
    assert_contains(apply(bundle("db-prod", json!([fleet.repo.include("own", json!({}))]))), "and skips that");
    server.until("bundleset", "apps", |set| set["status"]["skippedCount"] == 1);

    for command in ["history", "rollback", "pull"] {
        assert_contains(server.cli(&format!("{command} bundleset/apps")).err, "`sheaf tree bundleset/apps` lists");
    }
    server.cli("suspend bundleset/apps").ok();
    server.cli("wait bundleset/apps").ok();
    assert_contains(server.cli("why bundleset/apps").ok(), "Next: sheaf resume bundleset/apps");
    assert_contains(fleet.notes("delete bundle/web-prod"), "makes it again once it is resumed");
    assert_contains(fleet.notes("delete bundleset/apps"), "the members of bundleset/apps stay");
    assert_eq!(fleet.notes("delete bundle/web-dev"), "");
}

#[test]
fn validate_checks_what_the_templates_refer_to() {
    let server = Server::start(&[]);
    let validate = |objects: &[Value]| server.cli(&format!("validate -f {}", save(&server, objects)));
    let set = |spec| bundle_set("apps", "https://git.example.com/r", spec);
    let target = || json!({"directory": {"path": "x"}});
    let after = |name: &str| json!({"consumer": {"spec": {"dependsOn": [{"name": name}], "target": target()}}});

    assert_eq!(validate(&[set(after("db-{env}"))]).err, "");
    assert_contains(validate(&[set(after("infra"))]).err, "Consumer default/infra, which is not in these files\n");
    let secret = json!({"git": {"secretRef": {"name": "login"}}});
    assert_contains(validate(&[set(secret)]).err, "BundleSet default/apps refers to Secret default/login");
    let user = consumer("extra", "web-prod", json!({"target": target()}));
    assert_contains(validate(&[set(json!({})), user]).err, "unless BundleSet default/apps makes it");
    let one_name = json!({"bundle": {"metadata": {"name": "app"}}});
    assert_contains(validate(&[set(one_name)]).err, "can make Bundle default/app for only one directory");
    let circular = validate(&[set(after("{app}-{env}"))]);
    assert_eq!(circular.code, Some(2));
    assert_contains(circular.err, "spec.consumer.spec.dependsOn");
}
