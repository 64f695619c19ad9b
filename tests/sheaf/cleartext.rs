//! No token or Secret value crosses a network without TLS. 0.0.0.0 is this machine, but is not loopback.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use serde_json::json;
use sheaf::{
    client::{Client, Error},
    model::{Bundle, Secret},
};

use crate::support::{process::*, server::*, *};

/// A server that refuses all, and the `Authorization` header of each request that it got.
fn recorder() -> (String, Arc<Mutex<Vec<String>>>) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let requests = seen.clone();
    let url = http::serve(move |request| {
        requests.lock().unwrap().push(request.header("authorization").to_owned());
        http::response("403 Forbidden", "", b"")
    });
    (url, seen)
}

fn secret() -> serde_json::Value {
    object("Secret", "s", json!({"stringData": {"k": "hunter2"}}))
}

#[test]
fn a_server_listens_beyond_loopback_only_with_tls_or_when_told() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("tokens"), json!({"tokens": [grant("root", "admin", "*")]}).to_string()).unwrap();
    for (index, exposed) in
        ["--listen=0.0.0.0:0 --webhook-listen=127.0.0.1:0", "--listen=127.0.0.1:0 --webhook-listen=0.0.0.0:0"]
            .iter()
            .enumerate()
    {
        let mut serve = sheaf();
        serve
            .current_dir(&dir)
            .args(["serve", "--token-file=tokens", "--artifact-listen=127.0.0.1:0"])
            .args(exposed.split(' '));
        let mut refused = Daemon::start(&mut serve, &dir.path().join(format!("refused-{index}.log")));
        assert!(!refused.comes_to_listen());
        assert_contains(refused.log(), "0.0.0.0:0 would carry");
        assert_eq!(refused.wait().code(), Some(2));
        assert!(
            Daemon::start(serve.arg("--insecure-http"), &dir.path().join(format!("told-{index}.log")))
                .comes_to_listen()
        );
    }
}

#[test]
fn commands_and_agents_send_nothing_confidential_in_the_clear_unless_told() {
    let ((url, seen), dir) = (recorder(), tempfile::tempdir().unwrap());
    let command = |line: &str| {
        let mut command = sheaf();
        command.current_dir(&dir).env("SHEAF_SERVER", url.replace("127.0.0.1", "0.0.0.0")).args(line.split(' '));
        command
    };
    fs::write(dir.path().join("secret.yaml"), secret().to_string()).unwrap();
    for line in ["get bundles", "events", "wait bundle/b", "agent"] {
        assert_contains(run(command(line).env("SHEAF_TOKEN", "hush")).fails(2), "--insecure-http");
    }
    for line in ["apply -f secret.yaml", "agent"] {
        assert_contains(run(command(line).env("SHEAF_INSECURE_HTTP", "false")).fails(2), "--insecure-http");
    }
    assert_eq!(*seen.lock().unwrap(), [""; 0]);

    run(&mut command("get bundles")).fails(1);
    run(command("get bundles --insecure-http").env("SHEAF_TOKEN", "flag")).fails(1);
    run(command("get bundles").env("SHEAF_TOKEN", "variable").env("SHEAF_INSECURE_HTTP", "1")).fails(1);
    assert_eq!(*seen.lock().unwrap(), ["", "Bearer flag", "Bearer variable"]);
}

#[tokio::test]
async fn the_library_keeps_the_same_rule() {
    let (url, seen) = recorder();
    let client = Client::new(&url.replace("127.0.0.1", "0.0.0.0")).unwrap();
    let secret: Secret = serde_json::from_value(secret()).unwrap();
    assert!(matches!(client.put(&secret).await, Err(Error::Invalid(_))));
    assert!(matches!(client.with_token("hush").unwrap().list::<Bundle>(None).await, Err(Error::Invalid(_))));
    assert_eq!(*seen.lock().unwrap(), [""; 0]);
}

#[test]
fn neither_a_redirect_nor_a_proxy_takes_a_request_elsewhere() {
    let (elsewhere, seen) = recorder();
    let location = format!("Location: {elsewhere}/v1/apply\r\n");
    let url = http::serve(move |_| http::response("307 Temporary Redirect", &location, b""));
    let mut apply = sheaf();
    apply.args(["apply", "-f", "-", "--server", &url]).env("SHEAF_TOKEN", "hush");
    apply.envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &elsewhere)));
    let error = run_with_input(&mut apply, secret().to_string()).fails(1);
    assert_eq!(*seen.lock().unwrap(), [""; 0]);
    assert_contains(error, &format!("points to {elsewhere}"));
}
