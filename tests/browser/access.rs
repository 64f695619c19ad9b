//! Signing in, and what is left on screen when the reader changes.

use crate::{
    driver::*,
    page::*,
    support::{git::GitServer, server::*, *},
};

#[test]
fn it_asks_for_a_token_shows_what_that_may_see_and_asks_again_when_it_is_revoked() {
    let server = Server::with_tokens(&[grant("reader", "reader", "apps")], |_| {});
    server.put(directory("apps/mine", "b", &[]));
    server.put(directory("elsewhere/theirs", "b", &[]));
    let browser = Browser::open(&server.url);
    browser.sees("dialog", "needs a token");
    browser.press(&["wrong", ENTER].concat());
    browser.sees("#refusal", "the token is unknown");
    browser.press(&["two words", ENTER].concat());
    browser.sees("#refusal", "That is not a token");
    browser.press(&format!("Bearer {}{ENTER}", token("reader")));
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
fn nothing_that_one_reader_saw_is_left_for_the_next() {
    let (first, second) = (grant("first", "reader", "payroll"), grant("second", "reader", "apps"));
    let (git, server) = (GitServer::start(), Server::with_tokens(&[first, second.clone()], |_| {}));
    server.build(whole("payroll/shop", &git.repo("private-repo", &[("private-name", "private-content")])));
    server.put(directory("apps/mine", "b", &[]));
    let browser = Browser::open(&format!("{}/#namespace=payroll&node=bundle/payroll/shop&tab=Files", server.url));
    browser.sign_in(&format!(" \"Authorization: bearer {}\" ", token("first")));
    browser.click("#panel summary");
    browser.sees("#panel pre", "private-content");
    let is_blank = || {
        assert!(!text(&browser.eval("document.documentElement.outerHTML")).contains("private"));
        assert_eq!(browser.count(".node, .chip, .row"), 0);
    };

    server.set_tokens(&[second]);
    browser.sees("dialog", "revoked");
    is_blank();
    browser.sign_in(&token("second"));
    browser.sees("#notice", "The graph cannot be read");
    browser.sees("#connection", "Refused");
    is_blank();
    browser.click("#notice button");
    browser.sees(".node", "mine");
    assert_eq!(browser.text("#namespace option"), "All namespaces,apps");

    // The token stays, and loses the namespace.
    browser.click("#namespace option[value=apps]");
    browser.click(&node("consumer/apps/mine", "Waiting"));
    browser.sees("#panel dl", "directory mine");
    server.set_tokens(&[grant("second", "reader", "elsewhere")]);
    browser.sees("#notice", "The graph cannot be read");
    is_blank();
    browser.has_no_errors();
}
