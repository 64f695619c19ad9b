//! Push webhooks, from stand-ins that send what each service documents.

use std::sync::{Arc, Mutex, mpsc};

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::hmac;
use serde_json::json;

use crate::support::{git::*, server::*, *};

fn start() -> (Server, tempfile::NamedTempFile) {
    let secret = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&secret, "right\n").unwrap();
    (Server::start(&["--webhook-secret-file", secret.path().to_str().unwrap()]), secret)
}

fn post(server: &Server, header: &str, secret: &str, body: &str) -> http::Answer {
    let mac = |algorithm| hex::encode(hmac::sign(&hmac::Key::new(algorithm, secret.as_bytes()), body.as_bytes()));
    let value = match header {
        "X-Gitlab-Token" => secret.to_owned(),
        "X-Gitea-Signature" => mac(hmac::HMAC_SHA256),
        "X-Signature" => format!("sha512={}", mac(hmac::HMAC_SHA512)),
        _ => format!("sha256={}", mac(hmac::HMAC_SHA256)),
    };
    // The manual's `curl -d` calls its JSON a form.
    let is_form = body.starts_with("payload=") || header == "X-Signature";
    let media_type = if is_form { "application/x-www-form-urlencoded; charset=utf-8" } else { "application/json" };
    let headers = [(header, &*value), ("Content-Type", media_type)];
    http::send("POST", &format!("{}/v1/hooks/git", server.url), &headers, body.as_bytes()).unwrap()
}

#[test]
fn each_sender_is_verified_and_matched_across_spellings() {
    let (git, (server, secret)) = (GitServer::start(), start());
    let repo = git.repo("team/shop", &[("f", "0")]);
    let mut built = server.build(bundle("b", json!([repo.include("i", json!({}))])));
    server.build(bundle("other", json!([git.repo("team/other", &[("f", "0")]).include("i", json!({}))])));
    // No payload has the spelling of the include.
    let (ssh, web) = ("git@127.0.0.1:team/shop.git", "https://127.0.0.1/Team/shop");
    let github = json!({"repository": {"ssh_url": ssh}}).to_string();
    let form = url::form_urlencoded::Serializer::new(String::new()).append_pair("payload", &github).finish();
    let clone = json!([{"name": "ssh", "href": "ssh://git@127.0.0.1:7999/team/shop.git"}]);
    for (header, body) in [
        ("X-Hub-Signature-256", github),
        ("X-Hub-Signature-256", form),
        ("X-Gitea-Signature", json!({"repository": {"clone_url": web}}).to_string()),
        ("X-Gitlab-Token", json!({"object_kind": "push", "project": {"git_ssh_url": ssh}}).to_string()),
        ("X-Hub-Signature", json!({"repository": {"links": {"html": {"href": web}}}}).to_string()),
        ("X-Hub-Signature", json!({"repository": {"links": {"clone": clone}}}).to_string()),
        ("X-Signature", json!({"url": ssh}).to_string()),
    ] {
        repo.commit(&[("f", &body)]);
        assert_eq!(post(&server, header, "wrong", &body).status, 401);
        assert_eq!(post(&server, "X-Unsigned", "right", &body).status, 401);
        assert_eq!(post(&server, header, "right", &body).json(), json!({"remotes": 1}), "{body}");
        built = server.revised("b", &built);
    }
    assert_eq!(post(&server, "X-Signature", "right", "[").status, 400);
    std::fs::write(&secret, "rotated").unwrap();
    assert_eq!(["right", "rotated"].map(|key| post(&server, "X-Signature", key, "{}").status), [401, 202]);
    assert_eq!(post(&Server::start(&[]), "X-Signature", "", "{}").status, 404);
}

#[test]
fn azure_devops_shows_the_secret_as_a_password_or_in_a_fixed_header() {
    let (git, (server, secret)) = (GitServer::start(), start());
    std::fs::write(&secret, "ri:ght").unwrap();
    let repo = git.repo("acme/_git/shop", &[("f", "0")]);
    let mut built = server.build(bundle("b", json!([repo.include("i", json!({}))])));
    let repository = json!({
        "url": "https://127.0.0.1/acme/_apis/git/repositories/278d5cd2",
        "remoteUrl": "https://acme@127.0.0.1/acme/Shop/_git/Shop",
    });
    let body = json!({"eventType": "git.push", "resource": {"repository": repository}}).to_string();
    let post = |headers: &[(&str, &str)]| {
        http::send("POST", &format!("{}/v1/hooks/git", server.url), headers, body.as_bytes()).unwrap()
    };
    let basic = |pair: &str| format!("Basic {}", STANDARD.encode(pair));
    let proofs = |secret: &str| {
        [
            ("Authorization", basic(&format!("anyone:{secret}"))),
            ("Authorization", basic(&format!(":{secret}"))),
            ("Authorization", format!("bearer {secret}")),
            ("X-Sheaf-Token", secret.to_owned()),
        ]
    };
    for (header, value) in proofs("ri:ght") {
        repo.commit(&[("f", &value)]);
        assert_eq!(post(&[(header, &value)]).json(), json!({"remotes": 1}), "{value}");
        built = server.revised("b", &built);
    }
    let malformed = ["Basic !".into(), "Digest ri:ght".into(), basic("ri:ght")].map(|value| ("Authorization", value));
    for (header, value) in proofs("wrong").into_iter().chain(proofs("")).chain(malformed) {
        assert_eq!(post(&[(header, &value)]).status, 401, "{value}");
    }
    // A proxy in front may have a password of its own.
    assert_eq!(post(&[("Authorization", &basic("proxy:other")), ("X-Sheaf-Token", "ri:ght")]).status, 202);
}

#[test]
fn a_burst_is_one_fetch_and_a_push_during_a_fetch_is_not_lost() {
    let (git, (server, _secret)) = (GitServer::start(), start());
    let (repo, root) = (git.repo("r", &[("f", "0")]), git.root.path().to_owned());
    let ((started, fetches), hold) = (mpsc::channel(), Arc::new(Mutex::new(())));
    let gate = hold.clone();
    let front = http::serve(move |request| {
        let answer = backend(&root, &request);
        if String::from_utf8_lossy(&request.body).contains("want ") {
            started.send(()).unwrap();
            drop(gate.lock());
        }
        answer
    });
    let body = json!({"url": format!("{front}/r")}).to_string();
    server.build(bundle("b", json!([{"name": "i", "git": {"url": format!("{front}/r")}}])));
    fetches.recv().unwrap();

    let held = hold.lock().unwrap();
    for n in 1..=20 {
        repo.commit(&[("f", &n.to_string())]);
        post(&server, "X-Signature", "right", &body);
        if n == 1 {
            fetches.recv_timeout(PATIENCE).unwrap();
        }
    }
    drop(held);
    server.until("bundle", "b", |bundle| files(bundle)["f"] == "20");
    assert_eq!(fetches.try_iter().count(), 1);
}

#[test]
fn the_hook_and_the_probes_can_have_listeners_that_serve_nothing_else() {
    let [hooks, probes] = [(); 2].map(|()| format!("127.0.0.1:{}", process::free_port()));
    let secret = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&secret, "right").unwrap();
    let _server = Server::start(&[
        "--webhook-secret-file",
        secret.path().to_str().unwrap(),
        "--webhook-listen",
        &hooks,
        "--metrics-listen",
        &probes,
    ]);
    let status = |method, address: &str, route| {
        http::send(method, &format!("http://{address}{route}"), &[("X-Gitlab-Token", "right")], b"{}").unwrap().status
    };
    assert_eq!([status("POST", &hooks, "/v1/hooks/git"), status("GET", &probes, "/readyz")], [202, 200]);
    assert_eq!([&hooks, &probes].map(|address| status("GET", address, "/v1/secrets")), [404, 404]);
}
