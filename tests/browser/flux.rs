//! Flux's objects and Kubernetes' tokens, beside a real API server.

use serde_json::json;

use crate::{
    driver::*,
    page::*,
    support::{cluster::Cluster, *},
};

#[test]
fn flux_objects_lead_to_their_root_cause_and_a_service_account_sees_what_rbac_allows() {
    let cluster = Cluster::start();
    stuck::install(&cluster);
    let target = json!({"flux": {"kind": "Kustomization", "name": "root", "serviceAccountName": "driver"}});
    cluster.grant("default/driver", false);
    cluster.apply(&[object("Consumer", "follower", json!({"spec": {"target": target}}))]);
    cluster.grant("default/operator", true);
    let token_of = |account: &str| cluster.kubectl(&format!("create token {account} --audience sheaf")).ok();
    let server = cluster.sheaf(&["--wake-flux", "*", "--token-audience", "sheaf"]);
    let browser = Browser::open(&server.url);
    browser.sign_in(&token_of("operator"));

    browser.click(&node("kustomization/default/apps", "Waiting"));
    browser.sees("#panel .root", stuck::HELM_ERROR);
    browser.sees("#panel .body", "GitRepository default/fleet");
    browser.sees("#panel [data-key='Depends on']", "default/infra");
    browser.sees("#panel [data-key='Applied or checked by']", "default/root");
    assert_eq!(browser.count("#wires .wait"), 2);
    browser.click(&node("kustomization/default/root", "Ready"));
    browser.sees("#panel .chain", "data/db");
    browser.click(&node("consumer/default/follower", "Ready"));
    browser.sees("#panel .body", "flux Kustomization root");
    browser.press(&[ESCAPE, "/helmrelease/", ENTER].concat());
    browser.sees("#panel .state", stuck::HELM_ERROR);

    cluster.patch("helmrelease", "data/db", json!({"spec": {"suspend": true}}));
    browser.sees(&node("helmrelease/data/db", "Held"), "Suspended");
    assert_eq!((browser.count("main img"), browser.count("#panel .error")), (json!(0), json!(0)));

    // As the manual has it: a ServiceAccount that may view Sheaf's objects in one namespace, and none of Flux's.
    cluster.kubectl("create serviceaccount viewer").ok();
    cluster.kubectl("create rolebinding viewer --clusterrole sheaf-view --serviceaccount default:viewer").ok();
    browser.click("#forget");
    browser.sign_in(&token_of("viewer"));
    browser.sees("#panel", "Not found");
    browser.load(&server.url);
    browser.click(&node("consumer/default/follower", "Ready"));
    browser.sees("#panel .body", "flux Kustomization root");
    browser.sees(&node("kustomization/default/root", "Unknown"), "Hidden");
    browser.sees("#connection", "Live");
    assert_eq!(browser.count(".node"), 2);
    cluster.patch("consumer", "follower", json!({"spec": {"suspend": true}}));
    browser.sees(&node("consumer/default/follower", "Held"), "Suspended");
    cluster.kubectl("delete serviceaccount viewer").ok();
    browser.sees("dialog", "needs a token");
    assert_eq!(browser.count(".node"), 0);
    browser.has_no_errors();
}
