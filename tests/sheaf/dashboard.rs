//! The routes behind the dashboard. The page itself is tested in tests/browser.

use serde_json::{Value, json};

use crate::support::{git::*, server::*, *};

#[test]
fn the_graph_names_nothing_foreign_beyond_the_callers_own_specs() {
    let grants = [grant("reader", "reader", "apps"), grant("agent", "agent:edge", "apps")];
    let server = Server::with_tokens(&grants, |_| {});
    let spec = |agent: &str| json!({"agent": agent, "target": {"command": {"name": "c"}}});
    server.put(consumer("apps/web", "infra/base", spec("edge")));
    server.put(consumer("apps/other", "infra/base", spec("default")));
    let graph = |caller: &str| server.send_as(Some(&token(caller)), "GET", "/v1/graph?layout=true", "").json();
    let before = graph("reader");

    // Not shared, so that its existence changes no status.
    server.put(bundle("infra/base", json!([{"name": "i", "bundle": {"name": "confidential"}}])));
    server.put(consumer("infra/confidential", "base", spec("edge")));
    assert_eq!(with(graph("reader"), json!({"cursor": null})), with(before, json!({"cursor": null})));
    let nodes = |caller: &str| {
        let nodes = graph(caller)["nodes"].as_array().unwrap().clone();
        nodes.iter().map(|node| format!("{} {}", text(&node["id"]), text(&node["state"]))).collect::<Vec<_>>()
    };
    assert_eq!(nodes("agent"), ["bundle/infra/base Unknown", "consumer/apps/web Waiting"]);
    assert_eq!(nodes("reader").len(), 3);
    assert!(nodes("root").contains(&"bundle/infra/confidential Missing".to_owned()));
}

#[test]
fn contents_come_in_pages_and_nothing_in_them_can_run() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("page.html", "<script>1</script>")]);
    server.build(bundle("b", json!([repo.include("i", json!({}))])));
    (0..1100).for_each(|number| repo.write(&format!("many/{number:04}"), "x\n"));
    repo.write("large", "x".repeat((1 << 20) + 1));
    repo.commit(&[]);
    let served = server.reconcile("b");
    let get = |rest: &str| server.send("GET", &format!("{}/{rest}", route("bundle", "b")), "");

    let page = get("files").json();
    assert_eq!((&page["total"], &page["next"]), (&json!(1102), &json!("many/0998")));
    let page = get("files?after=many/0998&contains=many").json();
    assert_eq!((page["items"].as_array().unwrap().len(), &page["next"]), (101, &Value::Null));
    assert!(get("diff").json()["files"].as_array().unwrap().len() <= 200);
    assert_eq!(server.cli("diff bundle/b --name-only").ok().matches("\nA ").count(), 1101);
    assert_eq!(get("file?path=large").json()["omitted"], "TooLarge");
    assert_eq!(digest(&get("archive").body), served["status"]["artifact"]["digest"]);

    let file = get("file?path=page.html");
    assert_eq!(file.json()["text"], "<script>1</script>");
    assert_eq!((file.header("content-type"), file.header("x-content-type-options")), ("application/json", "nosniff"));
    assert_contains(file.header("content-security-policy"), "sandbox");
    for (rest, status) in [("file?path=../../sheaf.db", 404), ("files?revision=none", 404), ("file", 400)] {
        assert_eq!(get(rest).status, status, "{rest}");
    }
    assert_contains(
        server.send("GET", "/", "").header("content-security-policy"),
        "default-src 'none'; script-src 'self'",
    );
    assert_eq!(server.send("GET", "/dashboard/..%2Fmod.rs", "").status, 404);
}

#[test]
fn a_revision_past_a_lowered_limit_names_the_flag_and_can_still_be_downloaded() {
    let (git, mut server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("a", "1"), ("b", "2"), ("c", "3")]);
    let served = server.build(bundle("b", json!([repo.include("i", json!({}))])));
    server.restart_with(&["--max-files", "2"]);
    let get = |rest: &str| server.send("GET", &format!("{}/{rest}", route("bundle", "b")), "");

    for refused in ["files", "file?path=a", "diff"].map(get) {
        assert_eq!(refused.status, 409);
        assert_contains(refused.text(), "--max-files");
    }
    assert_eq!(digest(&get("archive").body), served["status"]["artifact"]["digest"]);
}
