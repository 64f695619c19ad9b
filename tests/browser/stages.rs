//! Consumers as the stages of a promotion.

use serde_json::json;

use crate::{
    driver::*,
    page::*,
    support::{git::GitServer, server::*, *},
};

#[test]
fn a_stage_shows_its_next_revision_what_holds_it_and_who_approved() {
    let (git, server) = (GitServer::start(), Server::start(&["--agent"]));
    let repo = git.repo("r", &[("version", "1")]);
    server.build(bundle("b", json!([repo.include("all", json!({}))])));
    server.put(with(directory("prod", "b", &[]), json!({"spec": {"approval": "Manual", "dwell": "1h"}})));
    let browser = Browser::open(&server.url);
    browser.click(&node("consumer/default/prod", "Waiting"));
    browser.sees("#panel dl", "sheaf approve consumer/prod -n default --revision ");
    server.cli("approve consumer/prod --reason <img/src=x>").ok();
    browser.sees("#panel .runs", "Succeeded · approved by anonymous: <img/src=x>");

    repo.commit(&[("version", "2")]);
    server.reconcile("b");
    server.cli("approve consumer/prod").ok();
    browser.sees("#panel dl", "Held byDwellingUntil");
    assert_eq!(browser.count("main img"), 0);
    browser.has_no_errors();
}

#[test]
fn a_stage_lists_its_conditions_and_the_stages_before_it_and_leads_to_what_an_approval_would_change() {
    let (git, server) = (GitServer::start(), Server::start(&["--agent"]));
    let repo = git.repo("r", &[("version", "one\n")]);
    server.build(whole("shop", &repo));
    let windows = json!([{"from": "00:00", "to": "24:00", "timeZone": "Europe/Berlin"}]);
    let spec = json!({"dependsOn": [{"name": "staging", "soak": "1s"}], "approval": "Manual", "windows": windows});
    server.put(directory("dev", "shop", &[]));
    server.put(directory("staging", "shop", &["dev"]));
    server.put(directory("unrelated", "shop", &[]));
    server.put(with(directory("prod", "shop", &[]), json!({"spec": spec})));
    server.reason("consumer", "prod", "AwaitingApproval");
    server.cli("approve consumer/prod").ok();
    server.reason("consumer", "prod", "Succeeded");
    push(&server, &repo, &[("version", "two\n")]);
    let third = push(&server, &repo, &[("version", "three\n")]);

    let browser = Browser::open(&format!("{}/#node=consumer/default/prod", server.url));
    let conditions = "staging has run it for 1s,someone approves it,a window is open: daily 00:00–24:00 Europe/Berlin";
    browser.sees("#panel .conditions li", conditions);
    let sum = &third.rsplit(':').next().unwrap()[..8];
    browser.sees("#panel .stages [aria-current=true]", &format!("next {sum}, AwaitingApproval"));
    assert_eq!(browser.text("#panel .stages .name"), "default/dev,default/staging,default/prod");
    browser.click("#panel .next .link");
    browser.sees("#panel .removed", "one");
    browser.sees("#panel .added", "three");
    browser.has_no_errors();
}
