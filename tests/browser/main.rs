//! The dashboard in headless Chromium. `tests/e2e browser` installs that and its driver.

#[path = "../support/mod.rs"]
mod support;

mod driver;

use driver::*;
use serde_json::{Value, json};
use support::{cluster::Cluster, git::GitServer, server::*, *};

const HOSTILE: &str = "<script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>";

fn node(id: &str, state: &str) -> String {
    format!(".node[data-id='{id}'][data-state='{state}']")
}

fn directory(name: &str, bundle: &str, after: &[&str]) -> Value {
    let edges: Vec<Value> = after.iter().map(|name| json!({"name": name})).collect();
    consumer(name, bundle, json!({"dependsOn": edges, "target": {"directory": {"path": split_name(name).1}}}))
}

#[test]
fn a_push_turns_waiting_to_ready_without_a_reload_and_its_markup_stays_text() {
    let (git, server) = (GitServer::start(), Server::start(&["--agent", "--target-root", "targets"]));
    let browser = Browser::open(&server.url);
    browser.sees("#notice", "Nothing here yet");
    browser.eval("window.loaded = 'once'");

    let repo = git.repo("shop", &[("README", "")]);
    server.put(bundle("shop", json!([repo.include("app", json!({"fromPath": "deploy"}))])));
    server.put(directory("db", "shop", &[]));
    server.put(directory("web", "shop", &["db"]));
    browser.sees(&node("bundle/default/shop", "Failed"), "BuildFailed");
    browser.sees(&node("consumer/default/web", "Waiting"), "Waits for shop");
    browser.click(&node("consumer/default/web", "Waiting"));
    browser.sees("#panel .root", "deploy");

    repo.write("deploy/page.html", HOSTILE);
    repo.git(&["add", "-A"]);
    repo.git(&["commit", "-qm", HOSTILE]);
    server.reconcile("shop");
    browser.sees(&node("consumer/default/web", "Ready"), "Ready");
    browser.sees("#counts", "3 Ready");
    assert_eq!(browser.count("#wires .wait"), 0);

    browser.click(&node("bundle/default/shop", "Ready"));
    browser.sees("#panel .card", "1 file");
    browser.click("[role=tab]:nth-child(2)");
    browser.sees("#panel .message", HOSTILE);
    browser.click("[role=tab]:nth-child(3)");
    browser.click("#panel summary");
    browser.sees("#panel pre", HOSTILE);
    browser.click("[role=tab]:nth-child(4)");
    browser.sees("#panel .added", HOSTILE);
    repo.commit(&[("deploy/page.html", "mended\n")]);
    server.reconcile("shop");
    browser.sees("#panel .removed", HOSTILE);

    assert_eq!(browser.count("main script, main img"), 0);
    assert_eq!(browser.eval("[window.loaded, window.hacked]"), json!(["once", null]));
    assert_eq!(browser.errors(), [] as [Value; 0]);
}

#[test]
fn each_entry_of_the_history_opens_its_own_diff() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "alpha\n")]);
    server.build(bundle("shop", json!([repo.include("app", json!({}))])));
    let push = |content: &str| {
        repo.commit(&[("f", content)]);
        revision(&server.reconcile("shop"))
    };
    let [.., served] = ["beta\n", "gamma\n", "beta\n"].map(push);
    server.patch("bundle", "shop", json!({"pin": served}));
    push("delta\n");
    let browser = Browser::open(&server.url);
    browser.click(&node("bundle/default/shop", "Held"));
    for (card, label, removed, added) in
        [(1, "never served", "beta", "delta"), (2, "#4", "gamma", "beta"), (4, "#2", "alpha", "beta")]
    {
        browser.click("[role=tab]:nth-child(2)");
        browser.sees(&format!("#panel .card:nth-child({card})"), label);
        assert_eq!(browser.count("#panel .card .badge"), 1);
        browser.click(&format!("#panel .card:nth-child({card}) [data-key^=Diff]"));
        browser.sees("#panel .removed", removed);
        browser.sees("#panel .added", added);
    }
    assert_eq!(browser.errors(), [] as [Value; 0]);
}

#[test]
fn the_keyboard_reaches_nodes_details_search_and_namespaces() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    server.build(bundle("shop", json!([git.repo("r", &[("f", "1")]).include("app", json!({}))])));
    server.put(directory("web", "shop", &[]));
    server.put(directory("other/hen", "none", &["egg"]));
    server.put(directory("other/egg", "none", &["hen"]));
    let browser = Browser::open(&format!("{}/#namespace=default", server.url));
    browser.sees(".node", "web");
    let focus = || browser.eval("document.activeElement.dataset.id ?? document.activeElement.id");

    // Past the namespace, the search and two counts.
    browser.press(&TAB.repeat(5));
    assert_eq!(focus(), "bundle/default/shop");
    browser.press(RIGHT);
    assert_eq!(focus(), "consumer/default/web");
    browser.press(&[LEFT, ENTER].concat());
    browser.sees("#panel h2", "default/shop");
    browser.press(&[TAB, TAB, RIGHT].concat());
    browser.sees("#panel .message", "change f");
    browser.press(ESCAPE);
    assert_eq!((focus(), browser.count("#panel[hidden]")), (json!("bundle/default/shop"), json!(1)));
    browser.press(&["/web", ENTER].concat());
    browser.sees("#panel .state", "has not picked it up");

    browser.eval("document.getElementById('namespace').focus()");
    browser.press("o");
    browser.sees(&node("consumer/other/hen", "Failed"), "DependencyCycle");
    browser.sees(&node("bundle/other/none", "Missing"), "No such Bundle");
    assert_eq!((browser.count("#wires .cycle"), browser.count(".node")), (json!(2), json!(3)));
    assert_eq!(browser.errors(), [] as [Value; 0]);
}

#[test]
fn it_asks_for_a_token_shows_what_that_may_see_and_asks_again_when_it_is_revoked() {
    let server = Server::with_tokens(&[grant("reader", "reader", "apps")], |_| {});
    server.put(directory("apps/mine", "b", &[]));
    server.put(directory("elsewhere/theirs", "b", &[]));
    let browser = Browser::open(&server.url);
    browser.sees("dialog", "needs a token");
    browser.press(&["wrong", ENTER].concat());
    browser.sees("#refusal", "the token is unknown");
    browser.press(&(token("reader") + ENTER));
    browser.sees(".node", "mine");
    server.put(directory("apps/later", "b", &[]));
    browser.sees(".node", "later");

    let traces =
        "[document.documentElement.outerHTML, location, document.cookie, localStorage, performance.getEntries()]";
    let traces = text(&browser.eval(&format!("JSON.stringify({traces})")));
    assert!(traces.contains("v1/graph") && !traces.contains(&token("reader")) && !traces.contains("elsewhere"));
    server.set_tokens(&[]);
    browser.sees("dialog", "revoked");
}

#[test]
fn it_goes_on_after_an_outage_and_after_a_cursor_that_is_gone() {
    let mut server = Server::start(&[]);
    server.put(directory("before", "b", &[]));
    let browser = Browser::open(&server.url);
    browser.sees("#connection", "Live");
    server.process.kill();
    browser.sees("#connection", "Reconnecting");
    browser.sees(".node", "before");

    // The next stream is asked for with the cursor of the database that is about to go.
    let spoil = "(real => window.fetch = (url, init) => {
        if (url.searchParams.has('after') && !window.refused) url.searchParams.set('after', window.stale);
        return real(url, init).then((answer) => (window.refused ||= answer.status === 410, answer));
    })(window.fetch) && 0";
    server.restart();
    browser.sees("#connection", "Live");
    browser.eval(&format!("window.stale = {}, {spoil}", json!(server.cursor())));
    server.process.kill();
    std::fs::remove_dir_all(server.data("")).unwrap();
    server.restart();
    eventually_eq(|| browser.eval("window.refused"), true);
    browser.sees("#connection", "Live");
    server.put(directory("after", "b", &[]));
    browser.sees(".node", "after");
    assert_eq!(browser.count(".node[data-id='consumer/default/before']"), 0);
}

#[test]
fn flux_objects_lead_to_their_root_cause_and_follow_the_cluster() {
    let cluster = Cluster::start();
    stuck::install(&cluster);
    let target = json!({"flux": {"kind": "Kustomization", "name": "root", "serviceAccountName": "driver"}});
    cluster.grant("default/driver", false);
    cluster.apply(&[object("Consumer", "follower", json!({"spec": {"target": target}}))]);
    let server = cluster.sheaf(&["--wake-flux", "*"]);
    let browser = Browser::open(&server.url);
    browser.sees("dialog", "needs a token");
    browser.press(&["admin-token", ENTER].concat());

    browser.click(&node("kustomization/default/apps", "Waiting"));
    browser.sees("#panel .root", stuck::HELM_ERROR);
    browser.sees("#panel .body", "GitRepository default/fleet");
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
    assert_eq!(browser.errors(), [] as [Value; 0]);
}

#[test]
fn a_set_shows_its_members_what_it_skips_and_a_held_removal_as_they_come() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("README", ""), ("apps/web/dev/v", ""), ("apps/web/prod/v", "")]);
    let browser = Browser::open(&server.url);
    browser.sees("#notice", "Nothing here yet");
    server.put(bundle_set("apps", &repo.url, json!({})));
    browser.click(&node("bundleset/default/apps", "Ready"));
    browser.sees("#panel dl", "apps/{app}/{env}");
    browser.sees("#panel .users", "web-prod");

    repo.commit(&[("apps/<img src=x onerror='window.hacked = 1'>/dev/v", "")]);
    server.cli("reconcile bundleset/apps").ok();
    browser.sees(&node("bundleset/default/apps", "Ready"), "skips some");
    browser.sees("#panel .skipped", "<img src=x");

    repo.remove("apps");
    server.cli("reconcile bundleset/apps");
    browser.sees(&node("bundleset/default/apps", "Failed"), "RemovalHeld");
    browser.sees("#panel .removal", "2 of 2 members");
    browser.sees("#panel .removal", "sheaf approve bundleset/apps -n default --revision ");
    browser.press(&["/apps/web/prod", ENTER].concat());
    browser.sees("#panel h2", "web-prodBundle for apps/web/prod");
    browser.sees("#panel .root", "no directory matches any more");
    browser.sees("#panel .users", "Made by");

    assert_eq!(browser.count("main img"), 0);
    assert_eq!(browser.errors(), [] as [Value; 0]);
}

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
    assert_eq!(browser.errors(), [] as [Value; 0]);
}
