//! The metrics that describe objects.

use serde_json::json;

use crate::support::{git::*, process::free_port, server::*, *};

const FETCHED: &str = r#"bundle_last_fetch_timestamp_seconds{namespace="default",name="b"}"#;

fn now() -> f64 {
    jiff::Timestamp::now().as_second() as f64
}

#[test]
fn each_object_has_its_state_for_as_long_as_it_exists() {
    let (git, server, start) = (GitServer::start(), Server::start(&[]), now());
    let state = |kind: &str, name: &str| {
        let labels = format!(r#"{{kind="{kind}",namespace="default",name="{name}"}}"#);
        ["ready", "stalled", "suspended"].map(|state| server.metric(&format!("object_{state}{labels}")))
    };
    server.build(bundle("b", json!([git.repo("r", &[("f", "1")]).include("i", json!({}))])));
    server.put(consumer("c", "b", json!({"suspend": true, "target": {"directory": {"path": "c"}}})));
    server.put(bundle("loop", json!([{"name": "i", "bundle": {"name": "loop"}}])));
    server.reason("bundle", "loop", "IncludeCycle");
    assert_eq!([state("bundle", "b"), state("bundle", "loop")], [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]]);
    assert_eq!(state("consumer", "c"), [0.0, 0.0, 1.0]);
    assert!((start..=now()).contains(&server.metric(FETCHED)));

    // Polls that fail do not move the time, and one that finds nothing new does.
    git.behaviour().is_down = true;
    server.reconcile("b");
    let failing = server.metric(FETCHED);
    eventually_eq(|| now() > failing, true);
    server.reconcile("b");
    assert_eq!((server.metric(FETCHED), state("bundle", "b")[0]), (failing, 0.0));
    git.behaviour().is_down = false;
    server.reconcile("b");
    assert!(server.metric(FETCHED) > failing);

    server.cli("delete bundle/b bundle/loop consumer/c").ok();
    let page = server.send("GET", "/metrics", "").text();
    assert!(!page.contains("name=") && page.matches("# EOF").count() == 1 && page.ends_with("# EOF\n"), "{page}");
}

#[test]
fn the_metrics_listener_needs_no_token_and_has_nothing_else() {
    let address = format!("127.0.0.1:{}", free_port());
    let _server = Server::with_tokens(&[], |command| {
        command.args(["--metrics-listen", &address]);
    });
    let status = |route: &str| http::get(&format!("http://{address}{route}")).status;
    assert_eq!(["/metrics", "/readyz", "/v1/bundles"].map(status), [200, 200, 404]);
}
