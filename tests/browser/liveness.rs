//! Whatever is on screen is live, or says that it is not.

use rustix::process::Signal;
use serde_json::json;

use crate::{
    driver::*,
    page::*,
    support::{git::GitServer, server::*, *},
};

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
    browser.click(&tab("History"));
    browser.sees("#panel .message", HOSTILE);
    browser.click(&tab("Files"));
    browser.click("#panel summary");
    browser.sees("#panel pre", HOSTILE);
    browser.click(&tab("Diff"));
    browser.sees("#panel .added", HOSTILE);
    repo.commit(&[("deploy/page.html", "mended\n")]);
    server.reconcile("shop");
    browser.sees("#panel .removed", HOSTILE);

    assert_eq!(browser.count("main script, main img"), 0);
    assert_eq!(browser.eval("[window.loaded, window.hacked]"), json!(["once", null]));
    browser.has_no_errors();
}

#[test]
fn open_details_follow_failures_routine_runs_and_builds_under_a_pin() {
    let git = GitServer::start();
    let server = Server::start(&["--agent", "--command", "fail=/bin/false", "--command", "pass=/bin/true"]);
    let repo = git.repo("r", &[("f", "1")]);
    let first = revision(&server.build(whole("shop", &repo)));
    server.put(consumer("failing", "shop", json!({"retryInterval": "1s", "target": {"command": {"name": "fail"}}})));
    server.put(consumer("routine", "shop", json!({"interval": "1s", "target": {"command": {"name": "pass"}}})));
    let browser = Browser::open(&server.url);
    let changes = |selector: &str| {
        let read = || browser.text(selector);
        let first = eventually(|| Some(read()).filter(|text| !text.is_empty()).ok_or(format!("no {selector}")));
        eventually(|| (![first.as_str(), ""].contains(&read().as_str())).then_some(()).ok_or(format!("still {first}")));
    };
    browser.click(".node[data-id='consumer/default/failing']");
    changes("#panel .failures");

    // From here on nothing sends an event, since a routine run has none.
    server.cli("delete consumer/failing --force").ok();
    browser.click(&node("consumer/default/routine", "Ready"));
    browser.sees("#panel dl", "command pass");
    changes("#panel dl time");

    server.patch("bundle", "shop", json!({"pin": first}));
    browser.click(&node("bundle/default/shop", "Held"));
    browser.click(&tab("History"));
    browser.sees("#panel .card", "#1");
    for (content, cards) in [("2", 2), ("3", 3)] {
        push(&server, &repo, &[("f", content)]);
        eventually_eq(|| browser.count("#panel .card"), cards);
    }
    browser.has_no_errors();
}

#[test]
fn a_hung_or_restarting_server_is_not_live_and_details_opened_meanwhile_come_by_themselves() {
    let (git, mut server) = (GitServer::start(), Server::start(&[]));
    server.build(whole("shop", &git.repo("r", &[("f", "content")])));
    server.put(directory("web", "shop", &[]));
    let browser = Browser::open(&format!("{}/#node=consumer/default/web", server.url));
    let is_live = || {
        browser.sees("#connection", "Live");
        eventually_eq(|| browser.text("#outage, .doubt"), "");
    };
    browser.sees("#panel dl", "directory web");
    is_live();

    // Its connections stay open. This reason is given only when the pulse fails, which is long before the stream is missed.
    server.process.signal(Signal::STOP);
    browser.sees("#outage", "Not live: the server does not answer. This is how things stood at");
    browser.sees("#connection", "Reconnecting");
    browser.sees("#panel .doubt", "These details may be old");
    browser.sees("#panel dl", "directory web");
    server.process.signal(Signal::CONT);
    is_live();

    server.process.kill();
    browser.sees("#outage", "Not live");
    browser.click(&node("bundle/default/shop", "Ready"));
    browser.click(&tab("Files"));
    browser.sees("#panel .doubt", "not here yet: the server cannot be reached");
    server.restart();
    browser.sees("#panel .line", "1 file");
    server.process.kill();
    browser.click("#panel summary");
    browser.sees("#panel .doubt", "the server cannot be reached");
    server.restart();
    browser.sees("#panel pre", "content");
    is_live();
    browser.has_no_errors();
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
