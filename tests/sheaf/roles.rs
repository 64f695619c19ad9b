//! Every route against every kind of caller.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{http::Answer, server::*, *};

/// The objects are in `apps`, and the Consumer is the agent `edge`'s.
const CALLERS: [(&str, &str, &str); 12] = [
    ("approver", "approver", "apps"),
    ("foreign-approver", "approver", "elsewhere"),
    ("admin", "admin", "apps"),
    ("reader", "reader", "apps"),
    ("agent", "agent:edge", "apps"),
    ("other-agent", "agent:other", "apps"),
    ("global-admin", "admin", "*"),
    ("global-reader", "reader", "*"),
    ("global-agent", "agent:edge", "*"),
    ("foreign-admin", "admin", "elsewhere"),
    ("foreign-reader", "reader", "elsewhere"),
    ("foreign-agent", "agent:edge", "elsewhere"),
];

const PUBLIC: &str = "";
const ADMINS: &str = "admin global-admin";
const APPROVERS: &str = "admin global-admin approver";
const READERS: &str = "admin global-admin reader global-reader approver";
const ITS_AGENT: &str = "agent global-agent";
const READERS_AND_ITS_AGENT: &str = "admin global-admin reader global-reader approver agent global-agent";
const READERS_AND_AGENTS: &str = "admin global-admin reader global-reader approver agent global-agent other-agent";
const READERS_ANYWHERE: &str =
    "admin global-admin reader global-reader approver foreign-admin foreign-reader foreign-approver";
const ANY_AGENT: &str = "agent global-agent other-agent foreign-agent";
const ANY_TOKEN: &str = "*";

/// Method, route, who is let in, and the status that they get. All others are refused.
#[rustfmt::skip]
const ROUTES: &[(&str, &str, &str, u16)] = &[
    ("GET",    "/v1/bundles",                                           READERS_ANYWHERE,      200),
    ("GET",    "/v1/namespaces/{namespace}/bundles",                    READERS,               200),
    ("GET",    "/v1/namespaces/{namespace}/bundles/{name}",             READERS,               200),
    ("PUT",    "/v1/namespaces/{namespace}/bundles/{name}",             ADMINS,                200),
    ("DELETE", "/v1/namespaces/{namespace}/bundles/{name}",             ADMINS,                200),
    ("POST",   "/v1/namespaces/{namespace}/bundles/{name}/reconcile",   ADMINS,                202),
    ("GET",    "/v1/namespaces/{namespace}/bundles/{name}/revisions",   READERS,               200),
    ("GET",    "/v1/namespaces/{namespace}/bundles/{name}/history",     READERS,               200),
    ("POST",   "/v1/namespaces/{namespace}/bundles/{name}/hold",        ADMINS,                200),
    // The Bundle has no revision.
    ("GET",    "/v1/namespaces/{namespace}/bundles/{name}/files",       READERS,               404),
    ("GET",    "/v1/namespaces/{namespace}/bundles/{name}/file?path=f", READERS,               404),
    ("GET",    "/v1/namespaces/{namespace}/bundles/{name}/diff",        READERS,               404),
    ("GET",    "/v1/namespaces/{namespace}/bundles/{name}/archive",     READERS,               404),
    ("GET",    "/v1/consumers",                                         ANY_TOKEN,             200),
    ("GET",    "/v1/namespaces/{namespace}/consumers",                  READERS_AND_AGENTS,    200),
    ("GET",    "/v1/namespaces/{namespace}/consumers/{name}",           READERS_AND_ITS_AGENT, 200),
    ("PUT",    "/v1/namespaces/{namespace}/consumers/{name}",           ADMINS,                200),
    ("DELETE", "/v1/namespaces/{namespace}/consumers/{name}",           ADMINS,                200),
    ("POST",   "/v1/namespaces/{namespace}/consumers/{name}/reconcile", ADMINS,                202),
    ("POST",   "/v1/namespaces/{namespace}/consumers/{name}/hold",      ADMINS,                200),
    ("POST",   "/v1/namespaces/{namespace}/consumers/{name}/approve",   APPROVERS,             409),
    ("POST",   "/v1/namespaces/{namespace}/consumers/{name}/claim",     ITS_AGENT,             200),
    ("PUT",    "/v1/namespaces/{namespace}/consumers/{name}/status",    ITS_AGENT,             204),
    ("POST",   "/v1/namespaces/{namespace}/consumers/{name}/prune",     ITS_AGENT,             200),
    ("POST",   "/v1/namespaces/{namespace}/consumers/{name}/leave",     ITS_AGENT,             409),
    ("POST",   "/v1/looks",                                             ANY_AGENT,             200),
    ("GET",    "/v1/bundlesets",                                        READERS_ANYWHERE,      200),
    ("GET",    "/v1/namespaces/{namespace}/bundlesets",                 READERS,               200),
    ("GET",    "/v1/namespaces/{namespace}/bundlesets/{name}",          READERS,               200),
    ("PUT",    "/v1/namespaces/{namespace}/bundlesets/{name}",          ADMINS,                200),
    ("DELETE", "/v1/namespaces/{namespace}/bundlesets/{name}",          ADMINS,                200),
    ("POST",   "/v1/namespaces/{namespace}/bundlesets/{name}/reconcile", ADMINS,               202),
    ("POST",   "/v1/namespaces/{namespace}/bundlesets/{name}/hold",     ADMINS,                200),
    ("POST",   "/v1/namespaces/{namespace}/bundlesets/{name}/approve",  APPROVERS,             409),
    ("GET",    "/v1/configmaps",                                        READERS_ANYWHERE,      200),
    ("GET",    "/v1/namespaces/{namespace}/configmaps",                 READERS,               200),
    ("GET",    "/v1/namespaces/{namespace}/configmaps/{name}",          READERS,               200),
    ("PUT",    "/v1/namespaces/{namespace}/configmaps/{name}",          ADMINS,                200),
    ("DELETE", "/v1/namespaces/{namespace}/configmaps/{name}",          ADMINS,                200),
    ("GET",    "/v1/secrets",                                           READERS_ANYWHERE,      200),
    ("GET",    "/v1/namespaces/{namespace}/secrets",                    READERS,               200),
    ("GET",    "/v1/namespaces/{namespace}/secrets/{name}",             READERS,               200),
    ("PUT",    "/v1/namespaces/{namespace}/secrets/{name}",             ADMINS,                200),
    ("DELETE", "/v1/namespaces/{namespace}/secrets/{name}",             ADMINS,                200),
    // The server has no cluster, and so none of these.
    ("GET",    "/v1/kustomizations",                                    READERS_ANYWHERE,      200),
    ("GET",    "/v1/namespaces/{namespace}/kustomizations",             READERS,               200),
    ("GET",    "/v1/namespaces/{namespace}/kustomizations/{name}",      READERS,               404),
    ("GET",    "/v1/helmreleases",                                      READERS_ANYWHERE,      200),
    ("GET",    "/v1/namespaces/{namespace}/helmreleases",               READERS,               200),
    ("GET",    "/v1/namespaces/{namespace}/helmreleases/{name}",        READERS,               404),
    ("POST",   "/v1/apply",                                             ADMINS,                200),
    ("GET",    "/v1/events",                                            ANY_TOKEN,             200),
    ("GET",    "/v1/events?namespace={namespace}",                      READERS_AND_AGENTS,    200),
    ("GET",    "/v1/graph",                                             ANY_TOKEN,             200),
    ("GET",    "/v1/graph?namespace={namespace}",                       READERS_AND_AGENTS,    200),
    ("GET",    "/metrics",                                              "global-admin global-reader", 200),
    // The server has no webhook secret.
    ("POST",   "/v1/hooks/git",                                         PUBLIC,                404),
    ("GET",    "/healthz",                                              PUBLIC,                200),
    ("GET",    "/readyz",                                               PUBLIC,                200),
    ("GET",    "/",                                                     PUBLIC,                200),
    ("GET",    "/dashboard/{file}",                                     PUBLIC,                200),
    ("GET",    "/openapi.json",                                         PUBLIC,                200),
];

#[test]
fn the_table_has_every_route_of_the_openapi_document() {
    let document: Value = serde_json::from_str(include_str!("../../api/openapi.json")).unwrap();
    let mut documented = BTreeSet::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap().iter().filter(|(key, _)| *key != "parameters") {
            documented.insert((method.to_uppercase(), path.as_str(), operation["security"] == json!([])));
        }
    }
    let tabled = ROUTES
        .iter()
        .map(|&(method, route, who, _)| (method.to_owned(), route.split('?').next().unwrap(), who == PUBLIC));
    assert_eq!(tabled.collect::<BTreeSet<_>>(), documented);
}

/// The object that a route is about.
fn subject(route: &str) -> Value {
    match route.split('/').find(|part| ["bundles", "bundlesets", "consumers", "secrets"].contains(part)) {
        Some("bundles") => bundle("apps/x", json!([{"name": "i", "bundle": {"name": "missing"}}])),
        Some("bundlesets") => {
            bundle_set("apps/x", "http://127.0.0.1:1/r", json!({"git": null, "bundle": {"name": "missing"}}))
        }
        Some("consumers") => consumer("apps/x", "x", json!({"agent": "edge", "target": {"directory": {"path": "x"}}})),
        Some(_) => object("Secret", "apps/x", json!({"stringData": {"k": "v"}})),
        None => object("ConfigMap", "apps/x", json!({})),
    }
}

#[test]
fn each_route_lets_in_exactly_its_roles_in_its_namespace() {
    let server = Server::with_tokens(&CALLERS.map(|(name, role, namespace)| grant(name, role, namespace)), |_| {});
    let claim = json!({"agent": "edge", "holder": "h", "leaseDuration": "1h"}).to_string();
    for &(method, template, who, success) in ROUTES {
        let route = template.replace("{namespace}", "apps").replace("{name}", "x").replace("{file}", "main.js");
        for caller in CALLERS.map(|(name, ..)| name).into_iter().chain(["nobody", "unknown"]) {
            let stored = server.put(subject(template));
            let body = if route.ends_with("/status") {
                let claimed = server.send_as(Some(&token("agent")), "POST", &route.replace("status", "claim"), &claim);
                json!({"lease": claimed.json()["lease"], "then": "Release"}).to_string()
            } else if route.ends_with("/claim") || route.ends_with("/leave") {
                claim.clone()
            } else if route.ends_with("/prune") {
                json!({"candidates": []}).to_string()
            } else if route.ends_with("/looks") {
                json!({"agent": "edge", "consumers": []}).to_string()
            } else if route.ends_with("/approve") {
                "{}".to_owned()
            } else if route.ends_with("/hold") {
                json!({"suspend": false}).to_string()
            } else {
                subject(template).to_string()
            };
            let expected = match caller {
                _ if who == PUBLIC => success,
                "nobody" | "unknown" => 401,
                _ if who == ANY_TOKEN || who.split(' ').any(|name| name == caller) => success,
                _ => 403,
            };
            let token = (caller != "nobody").then(|| token(caller));
            let response = server.open_as(token.as_deref(), method, &route, &body);
            assert_eq!(response.status(), expected, "{caller}: {method} {route}");
            if expected == success {
                continue;
            }
            let refusal = Answer::read(response).unwrap();
            assert_eq!(refusal.header("content-type"), "application/problem+json");
            assert_eq!(refusal.header("www-authenticate"), if expected == 401 { "Bearer" } else { "" });
            assert_eq!(server.send("GET", &route_of(&stored), "").json()["metadata"], stored["metadata"]);
            if caller != "other-agent" {
                let missing = server.send_as(token.as_deref(), method, &route.replace("/x", "/missing"), &body);
                assert_eq!(missing.text(), refusal.text(), "{caller} can tell what exists by {method} {route}");
            }
        }
    }
}
