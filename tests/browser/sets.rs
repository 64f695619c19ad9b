//! BundleSets and their members.

use serde_json::json;

use crate::{
    driver::*,
    page::*,
    support::{git::GitServer, server::*, *},
};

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
    browser.has_no_errors();
}

#[test]
fn each_of_a_thousand_members_can_be_reached_and_the_failed_one_comes_first() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("apps/app0777/prod/kustomization.yaml", "resources: [absent.yaml]")]);
    (0..1000).for_each(|number| repo.write(&format!("apps/app{number:04}/prod/v"), ""));
    repo.commit(&[]);
    server.put(bundle_set("apps", &repo.url, json!({})));
    server.put(directory("app0999-stranger", "app0999-prod", &[]));
    server.reason("bundle", "app0777-prod", "BuildFailed");
    let browser = Browser::open(&format!("{}/#node=bundleset/default/apps", server.url));
    browser.sees("#panel .members", "1,000 members1 Failed999 Ready");
    browser.sees("#panel .members .row:first-child", "app0777-prod");
    browser.sees("#panel .root", "absent.yaml");
    // A thousand edges would hide the members, so these are marked instead.
    assert_eq!([browser.count(".node.fed"), browser.count("#panel .members .row")], [1000, 50]);
    assert_eq!(browser.eval("[...document.querySelectorAll('#wires > :not(.far), #wires > .near')].length"), 3);

    browser.click("#panel .members .more");
    browser.sees("#panel .members .more", "700 left");
    browser.click("#panel .chip[data-state=Ready]");
    browser.sees("#list h2", "Found 999");
    browser.click("#search");
    browser.press(&[END, "0999", ENTER].concat());
    browser.sees("#panel h2", "Bundle for apps/app0999/prod");

    // A link to a file far down a list leads to it, whether or not it is on the first page.
    server.build(whole("all", &repo));
    for path in ["apps/app0900/prod/v", "apps/app0999/prod/v"] {
        browser.load(&format!("{}/#node=bundle/default/all&tab=Files&open={path}", server.url));
        browser.sees("#panel .file[open]", path);
        let place = "document.querySelector('.file[open]').getBoundingClientRect()";
        assert_eq!(browser.eval(&format!("{place}.top > 0 && {place}.top < innerHeight")), true);
    }
    browser.click("#panel .body > .more");
    browser.sees("#panel .file[open]:last-child", "apps/app0999/prod/v");
    browser.has_no_errors();
}
