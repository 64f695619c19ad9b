//! The manual's Receiver and Alert, against the CRDs of Flux's notification-controller, which itself does not run.

use serde_json::json;

use crate::{
    rig::Rig,
    support::{git::GitServer, *},
};

#[test]
fn the_manuals_receiver_and_alert_are_admitted_and_name_what_sheaf_publishes() {
    let git = GitServer::start();
    let repo = git.repo("r", &[("f", "1")]);
    let rig = Rig::of(git, repo, &[]);
    rig.cluster.install_crds_of("--components=source-controller,notification-controller");
    rig.cluster.apply(&[bundle("flux-system/shop", json!([rig.repo.include("i", json!({}))]))]);
    let built = rig.server.reason("bundle", "flux-system/shop", "Succeeded");
    let published = rig.cluster.until("externalartifact", "flux-system/shop", |it| is_true(it, "Ready"));

    let mut blocks = include_str!("../../docs/webhooks.md").split("```");
    let example = blocks.find_map(|block| block.strip_prefix("yaml\n")).unwrap();
    rig.cluster.apply(&yaml::documents(example));
    let named = rig.cluster.get("receiver", "flux-system/shop")["spec"]["resources"][0].clone();
    // notification-controller has no default apiVersion for this kind.
    assert_eq!(named, json!({"apiVersion": published["apiVersion"], "kind": published["kind"], "name": "shop"}));
    let source = &rig.cluster.get("alert", "flux-system/shop")["spec"]["eventSources"][0];
    assert_eq!((&source["kind"], &source["name"]), (&named["kind"], &named["name"]));

    // All that a Receiver does to an object is to annotate it.
    rig.repo.commit(&[("f", "2")]);
    rig.cluster.request(&text(&named["kind"]), "flux-system/shop");
    rig.server.revised("flux-system/shop", &built);
}
