//! TokenReview and SubjectAccessReview decide who may use the API.

use std::fs;

use serde_json::{Value, json};

use crate::support::{cluster::*, git::*, process::*, server::*, *};

/// A token of a new ServiceAccount in `apps` that has this ClusterRole there.
fn account(cluster: &Cluster, name: &str, role: &str) -> String {
    cluster.kubectl(&format!("create serviceaccount {name} -n apps")).ok();
    cluster
        .kubectl(&format!("create rolebinding {name} -n apps --clusterrole {role} --serviceaccount apps:{name}"))
        .ok();
    cluster.kubectl(&format!("create token {name} -n apps --audience sheaf")).ok().trim().to_owned()
}

#[test]
fn rbac_decides_what_users_see_and_which_agent_a_service_account_is() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    cluster.kubectl("create namespace apps").ok();
    let (viewer, edge) = (account(&cluster, "viewer", "sheaf-view"), account(&cluster, "edge", "sheaf-remote-agent"));
    let rules =
        json!([{"apiGroups": ["sheaf.dev"], "resources": ["agents"], "resourceNames": ["edge"], "verbs": ["use"]}]);
    cluster.apply(&[object(
        "Role",
        "apps/edge",
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "rules": rules}),
    )]);
    cluster.kubectl("create rolebinding name -n apps --role edge --serviceaccount apps:edge").ok();
    cluster.kubectl("create clusterrolebinding scrape --clusterrole sheaf-metrics --serviceaccount apps:edge").ok();
    let server = cluster.sheaf(&["--token-audience", "sheaf"]);
    let ask = |token: &str, method: &str, route: &str| server.send_as(Some(token), method, route, "");
    let follow = |token: &str, query: &str| server.open_as(Some(token), "GET", &format!("/v1/events{query}"), "");
    let mut everywhere = events_of(follow(&viewer, ""));

    let repo = git.repo("r", &[("f", "1")]);
    let placed = |agent: &str| {
        consumer(&format!("apps/{agent}"), "b", json!({"agent": agent, "target": {"directory": {"path": "out"}}}))
    };
    cluster.apply(&[bundle("hidden", json!([repo.include("i", json!({}))]))]);
    cluster.reason("bundle", "hidden", "Succeeded");
    cluster.apply(&[bundle("apps/b", json!([repo.include("i", json!({}))])), placed("default"), placed("edge")]);
    cluster.reason("consumer", "apps/default", "Succeeded");

    assert_eq!(server.send_as(None, "GET", "/v1/bundles", "").status, 401);
    let for_the_cluster = cluster.kubectl("create token viewer -n apps").ok();
    assert_eq!(["wrong", for_the_cluster.trim()].map(|token| ask(token, "GET", "/v1/bundles").status), [401, 401]);
    let listed = ask(&viewer, "GET", "/v1/bundles").json();
    let names: Vec<&Value> = listed["items"].as_array().unwrap().iter().map(|item| &item["metadata"]["name"]).collect();
    assert_eq!(names, ["b"]);
    assert!(text(&everywhere.next().unwrap()["subject"]).starts_with("apps/"));
    for (token, method, route, status) in [
        (&viewer, "GET", "/v1/namespaces/apps/bundles/b/revisions", 200),
        (&viewer, "GET", "/v1/namespaces/default/bundles/hidden", 403),
        (&viewer, "GET", "/v1/namespaces/apps/secrets", 403),
        (&viewer, "GET", "/v1/events?namespace=default", 403),
        (&viewer, "POST", "/v1/namespaces/apps/bundles/b/reconcile", 403),
        (&viewer, "GET", "/metrics", 403),
        (&edge, "GET", "/metrics", 200),
        (&edge, "GET", "/v1/namespaces/apps/bundles/b", 403),
    ] {
        assert_eq!(ask(token, method, route).status, status, "{method} {route}");
    }

    for (token, agent) in [(&viewer, "edge"), (&edge, "default")] {
        let body = json!({"agent": agent, "holder": "h", "leaseDuration": "1m", "lease": "", "then": "Renew"});
        for (method, suffix) in [("POST", "claim"), ("PUT", "status")] {
            let route = format!("/v1/namespaces/apps/consumers/{agent}/{suffix}");
            assert_contains(
                server.send_as(Some(token), method, &route, &body.to_string()).text(),
                "use on agents.sheaf.dev",
            );
        }
    }
    fs::write(server.dir.path().join("token"), &edge).unwrap();
    let mut command = server.client();
    command.args(["agent", "--name", "edge", "-n", "apps", "--token-file", "token"]);
    let _agent = Daemon::start(&mut command, &server.dir.path().join("agent.log"));
    cluster.reason("consumer", "apps/edge", "Succeeded");

    // One loses its rights, and the other its account.
    let streams = [follow(&viewer, "?namespace=apps"), follow(&edge, "")];
    cluster.kubectl("delete rolebinding viewer -n apps").ok();
    cluster.kubectl("delete serviceaccount edge -n apps").ok();
    eventually_eq(|| ask(&viewer, "GET", "/v1/namespaces/apps/bundles").status, 403);
    eventually_eq(|| ask(&edge, "GET", "/v1/namespaces/apps/consumers").status, 401);
    // Reading fails, where it would otherwise end, if a stream outlasts the test's patience.
    for stream in streams {
        assert_eq!(http::Answer::read(stream).unwrap().status, 200);
    }
    assert!(!server.process.log().contains(&viewer));
}

#[test]
fn without_an_answer_from_the_cluster_nobody_is_let_in() {
    let mut cluster = Cluster::start();
    let server = cluster.sheaf(&[]);
    cluster.restart(|| assert_eq!(server.send("GET", "/v1/bundles", "").status, 503));
    eventually_eq(|| server.send("GET", "/v1/bundles", "").status, 200);
}
