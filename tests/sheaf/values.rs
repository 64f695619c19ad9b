//! A Secret's bytes arrive exactly, or are refused by name.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    rig::Rig,
    support::{server::Server, *},
};

const NOT_TEXT: &str = "/v8A6Q==";

#[test]
fn a_value_that_is_not_text_is_refused_by_name_until_it_is_replaced() {
    let rig = Rig::new(&[("version", "1")]);
    rig.server.put(object("Secret", "s", json!({"data": {"blob": NOT_TEXT}})));
    let consume = |name: &str, spec: Value| {
        let script = format!(r#"cp "$SHEAF_VALUES_FILE" '{}'"#, rig.path(name).display());
        let target = json!({"command": {"name": "sh", "args": ["-c", script]}});
        rig.consume(name, "b", with(json!({"target": target, "valuesFrom": [{"kind": "Secret", "name": "s"}]}), spec));
    };
    let given = |name: &str| fs::read(rig.path(name)).ok().and_then(|json| serde_json::from_slice::<Value>(&json).ok());
    consume("refused", json!({}));
    consume("overridden", json!({"values": {"blob": "plain"}}));
    rig.settled("overridden");
    assert_eq!(given("overridden"), Some(json!({"blob": "plain"})));
    assert_contains(ready_message(&rig.reason("refused", "ValuesNotText")), r#"key "blob" of Secret default/s"#);
    assert_eq!(given("refused"), None);

    let odd = "\u{feff}é\0\u{fffd}\r\n";
    rig.server.put(object("Secret", "s", json!({"data": {"blob": STANDARD.encode(odd)}})));
    rig.settled("refused");
    assert_eq!(given("refused"), Some(json!({"blob": odd})));
}

#[test]
fn bytes_that_no_variable_can_name_do_not_hold_up_a_kubernetes_target() {
    let (git, server) = (git::GitServer::start(), Server::start(&[]));
    server.build(bundle("b", json!([git.repo("r", &[("a", "1")]).include("all", json!({}))])));
    let spec = json!({"target": {"kubernetes": {}}, "valuesFrom": [{"kind": "Secret", "name": "s"}]});
    server.put(consumer("c", "b", spec));
    for (key, reason) in [("keystore.jks", Value::Null), ("keystore", json!("ValuesNotText"))] {
        server.put(object("Secret", "s", json!({"data": {key: NOT_TEXT}})));
        assert_eq!(server.get("consumer", "c")["status"]["waitingFor"]["reason"], reason);
    }
}

#[test]
fn a_proxys_password_or_known_hosts_that_is_not_text_is_refused_by_name() {
    let (server, host) = (Server::start(&[]), http::serve_connections(drop));
    for (name, url, field, key, text) in [
        ("proxy", host.clone(), "proxySecretRef", "password", json!({"address": host, "username": "app"})),
        ("ssh", host.replace("http", "ssh"), "secretRef", "known_hosts", json!({"identity": "key"})),
    ] {
        server.put(object("Secret", name, json!({"stringData": text, "data": {key: STANDARD.encode(b"caf\xe9")}})));
        server.put(bundle(name, json!([{"name": "i", "git": {"url": format!("{url}/r"), field: {"name": name}}}])));
        let failed = server.until("bundle", name, |bundle| condition(bundle, "Ready")["status"] == "False");
        assert_contains(ready_message(&failed), &format!("a {key} that is not"));
    }
}
