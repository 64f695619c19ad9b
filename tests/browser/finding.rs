//! Finding an object: by search, by state, by keyboard, by a long name, and on a phone.

use serde_json::json;

use crate::{
    driver::*,
    page::*,
    support::{git::GitServer, server::*, *},
};

#[test]
fn a_search_takes_kinds_and_reasons_and_each_count_is_the_length_of_its_list() {
    let (git, server) = (GitServer::start(), Server::start(&["--agent", "--command", "fail=/bin/false"]));
    server.build(whole("web", &git.repo("r", &[("f", "1")])));
    server.put(bundle("dead", json!([{"name": "i", "git": {"url": format!("{}/gone", git.url)}}])));
    server.put(consumer("web", "web", json!({"retryInterval": "1h", "target": {"command": {"name": "fail"}}})));
    server.put(directory("old-web", "web", &[]));
    let browser = Browser::open(&server.url);
    browser.sees("#counts", "3 Failed2 Ready");
    let listed = || browser.eval("[...document.querySelectorAll('#list .row')].map((row) => row.dataset.key)");

    let [bundle, failing, old] = ["bundle/default/web", "consumer/default/web", "consumer/default/old-web"];
    for (search, found) in [
        ("consumer/web", vec![failing, old]),
        ("Bundles/web", vec![bundle]),
        ("consumer/default/web", vec![failing]),
        ("ApplyFailed", vec![failing]),
        ("web ready", vec![bundle, old]),
        ("nothing", vec![]),
    ] {
        browser.eval("document.activeElement.blur()");
        browser.press(&format!("/{search}"));
        eventually_eq(listed, json!(found));
    }
    browser.sees("#list", "Nothing matches");

    for (search, count) in [("", 3), ("web", 1)] {
        browser.load(&format!("{}/#search={search}", server.url));
        browser.click("#counts [data-state=Failed]");
        browser.sees("#counts [aria-pressed=true]", &format!("{count} Failed"));
        assert_eq!([browser.count("#list .row"), browser.count(".node:not(.faded)")], [count, count]);
        browser.load(&browser.address());
        browser.sees("#list h2", &format!("Found {count}"));
    }
    browser.has_no_errors();
}

#[test]
fn long_names_stay_apart_and_a_phone_has_room_for_them() {
    let server = Server::with_tokens(&[], |_| {});
    let mut names = vec!["payments-gateway-eu-1".to_owned(), "payments-gateway-eu-2".to_owned()];
    for region in ["east", "west"] {
        for stage in ["blue", "green"] {
            names.push(format!("payments-gateway-for-europe-{region}-with-a-long-middle-{stage}-and-a-long-ending"));
            names.push(format!("payments-gateway-for-europe-{region}-with-a-long-middle-and-the-end-{stage}"));
        }
    }
    for name in &names {
        server.put(directory(&format!("a-namespace-with-a-rather-long-name/{name}"), "b", &[]));
    }
    let browser = Browser::open(&format!("{}/#search=payments", server.url));
    browser.sign_in(&token("root"));
    browser.sees("#list", "Found 10");
    let distinct = |selector: &str| {
        browser.eval(&format!("new Set([...document.querySelectorAll('{selector}')].map((it) => it.textContent)).size"))
    };
    let overflowing = |selector: &str| {
        let is_cut = "(it) => it.scrollWidth > it.clientWidth";
        browser
            .eval(&format!("[...document.querySelectorAll('{selector}')].filter({is_cut}).map((it) => it.innerText)"))
    };
    assert_eq!([distinct(".node[data-kind=Consumer] .name"), distinct("#list .name")], [10, 10]);
    assert_eq!(overflowing(".name"), json!([]));
    assert_eq!(browser.eval("[...document.querySelectorAll('.node .text')].some((it) => it.offsetHeight > 52)"), false);

    let measure = |selector: &str, side: &str| {
        browser.eval(&format!("document.querySelector('{selector}').getBoundingClientRect().{side}")).as_f64().unwrap()
    };
    let left = measure(".node", "left");
    browser.drag("mouse", &[[(10, 300), (110, 300)]]);
    eventually_eq(|| (measure(".node", "left") - left).round(), 100.0);

    browser.become_phone(360, 640);
    eventually_eq(|| measure("header", "width"), 360.0);
    assert!(measure("header", "height") < 640.0 / 7.0, "{}", measure("header", "height"));
    assert_eq!(overflowing("html, header, #list"), json!([]));
    let width = measure(".node", "width");
    browser.drag("touch", &[[(150, 150), (120, 150)], [(210, 150), (240, 150)]]);
    eventually_eq(|| measure(".node", "width") > 1.5 * width, true);
    browser.click("#list .row:last-child");
    browser.sees("#panel dl", "directory payments");
    assert!(measure("#panel", "height") > 640.0 * 0.8);
    assert_eq!(overflowing("html, #panel, #panel .name"), json!([]));
    browser.click("#panel .close");
    browser.sees("#list", "Found 10");
    browser.has_no_errors();
}

#[test]
fn the_keyboard_reaches_nodes_details_search_and_namespaces() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    server.build(whole("shop", &git.repo("r", &[("f", "1")])));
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
    browser.has_no_errors();
}
