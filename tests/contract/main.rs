//! schemathesis against api/openapi.json. Run it with `tests/e2e contract`, which installs that.
//!
//! Generated Bundles hold arbitrary URLs, so all of it runs in a network namespace with only loopback.

#[path = "../support/mod.rs"]
mod support;

use std::{env, fs, process::Command};

use serde_json::json;
use support::{git::*, process::*, server::*, *};

const INSIDE: &str = "SHEAF_CONTRACT_INSIDE";

#[test]
fn no_generated_request_causes_a_server_error() {
    if env::var_os(INSIDE).is_none() {
        let mut isolate = Command::new("unshare");
        isolate.args(["--map-root-user", "--net", "sh", "-ec", r#"ip link set lo up; exec "$0" --nocapture"#]);
        let status = isolate.arg(env::current_exe().unwrap()).env(INSIDE, "1").status().unwrap();
        return assert!(status.success(), "see above; this suite needs `unshare --map-root-user --net` to work");
    }
    let addresses = run(isolated("ip").args(["-oneline", "address"])).ok();
    assert!(addresses.lines().all(|line| line.starts_with("1: lo ")), "there is a way out: {addresses}");

    let git = GitServer::start();
    let mut server = Server::with_tokens(&[grant("agent", "agent:default", "*")], |command| {
        fs::write(command.get_current_dir().unwrap().join("hook-secret"), "secret").unwrap();
        // No name is even looked up. And a stream would never end, so each is refused once its request is checked.
        command.args(["--allow-git-host", git.url.trim_start_matches("http://"), "--max-subscribers", "0"]);
        command.args(["--webhook-secret-file", "hook-secret"]);
    });
    server.build(bundle("kept", json!([git.repo("r", &[("f", "1")]).include("i", json!({}))])));
    let sets = git.repo("sets", &[("apps/web/dev/f", "1"), ("apps/Skipped/dev/f", "1")]);
    server.put(bundle_set("kept", &sets.url, json!({})));
    for name in ["kept", "leased"] {
        server.put(consumer(name, "kept", json!({"target": {"directory": {"path": name}}})));
    }
    server.put(object("ConfigMap", "kept", json!({"data": {"k": "v"}})));
    server.put(object("Secret", "kept", json!({"stringData": {"k": "v"}})));
    let claim = json!({"agent": "default", "holder": "test", "leaseDuration": "1h"}).to_string();
    let claimed = server.send_as(Some(&token("agent")), "POST", &(route("consumer", "leased") + "/claim"), &claim);

    let mut schemathesis = isolated("schemathesis");
    schemathesis.current_dir(&server.dir).envs([
        ("SCHEMATHESIS_HOOKS", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/contract/hooks.py")),
        ("PYTHONDONTWRITEBYTECODE", "1"),
        ("ADMIN_TOKEN", &token("root")),
        ("AGENT_TOKEN", &token("agent")),
        ("LEASE", &text(&claimed.json()["lease"])),
    ]);
    schemathesis.args(["run", concat!(env!("CARGO_MANIFEST_DIR"), "/api/openapi.json"), "--url", &server.url]);
    schemathesis.args([
        "--checks=not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance",
        "--phases=coverage,fuzzing",
        "--suppress-health-check=all",
        "--request-timeout=60",
        "--warnings=off",
    ]);
    let setting = |name: &str, default: &str| env::var(name).unwrap_or_else(|_| default.to_owned());
    schemathesis.args(["--seed", &setting("SEED", "1"), "--max-examples", &setting("EXAMPLES", "20")]);
    assert!(schemathesis.status().unwrap().success());
    assert!(!server.process.has_ended() && !server.process.log().contains("panicked"));
    assert_eq!(server.metric(r#"refusals_total{reason="unauthenticated"}"#), 0.0);
    assert!(server.metric("events_total") > 30.0, "few writes got past the checks; see hooks.py");
}
