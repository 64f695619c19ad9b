//! Private authorities, client certificates, proxies and GitHub Apps.

use std::{
    io::{BufReader, Write},
    sync::{Arc, Mutex},
};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use rustls::{
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde_json::{Value, json};

use crate::{
    support::{git::*, server::*, *},
    tools::*,
};

/// Serves TLS with the certificate `name`, and perhaps only to clients that `ca` has certified.
fn serve_tls(
    desk: &Desk,
    name: &str,
    is_mutual: bool,
    answer: impl Fn(http::Request) -> Vec<u8> + Send + Sync + 'static,
) -> String {
    let certificate = |name: &str| CertificateDer::from_pem_file(desk.path(&format!("{name}.crt"))).unwrap();
    #[allow(deprecated)]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate("ca")).unwrap();
    let clients = if is_mutual {
        WebPkiClientVerifier::builder_with_provider(roots.into(), crypto.clone()).build().unwrap()
    } else {
        WebPkiClientVerifier::no_client_auth()
    };
    let key = PrivateKeyDer::from_pem_file(desk.path(&format!("{name}.key"))).unwrap();
    let config = rustls::ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients)
        .with_single_cert(vec![certificate(name)], key);
    let config = Arc::new(config.unwrap());
    let url = http::serve_connections(move |stream| {
        let mut tls =
            BufReader::new(rustls::StreamOwned::new(rustls::ServerConnection::new(config.clone()).unwrap(), stream));
        while let Some(request) = http::Request::read(&mut tls) {
            let _ = tls.get_mut().write_all(&answer(request));
        }
    });
    url.replace("http", "https")
}

fn repository(desk: &Desk, git: &GitServer, name: &str, is_mutual: bool) -> String {
    let root = git.root.path().to_owned();
    serve_tls(desk, name, is_mutual, move |request| backend(&root, &request)) + "/r"
}

#[test]
fn each_secret_has_its_own_authority_and_client_certificate() {
    let (desk, stranger, git, server) = (Desk::new(), Desk::new(), GitServer::start(), Server::start(&[]));
    desk.certificates();
    stranger.certificates();
    git.repo("r", &[("f", "1")]);
    let [plain, mutual, self_signed] = [("server", false), ("server", true), ("ca", false)]
        .map(|(name, is_mutual)| json!({"url": repository(&desk, &git, name, is_mutual)}));
    let (ca, other_ca) = (json!({"ca.crt": desk.read("ca.crt")}), json!({"ca.crt": stranger.read("ca.crt")}));
    let client = with(ca.clone(), json!({"tls.crt": desk.read("client.crt"), "tls.key": desk.read("client.key")}));
    expect(&server, "ca", plain.clone(), ca.clone(), "Succeeded");
    expect(&server, "old-name", plain.clone(), json!({"caFile": desk.read("ca.crt")}), "Succeeded");
    assert_contains(ready_message(&expect(&server, "other", plain.clone(), other_ca.clone(), "FetchFailed")), "ca.crt");
    expect(&server, "nonsense", plain, json!({"ca.crt": "nonsense"}), "AuthenticationFailed");
    expect(&server, "self-signed", self_signed.clone(), ca.clone(), "Succeeded");
    let untrusted = expect(&server, "self-signed-other", self_signed.clone(), other_ca, "FetchFailed");
    assert_contains(ready_message(&untrusted), "the server's certificate is not from a trusted authority");
    let misnamed = json!({"url": text(&self_signed["url"]).replace("127.0.0.1", "localhost")});
    expect(&server, "self-signed-name", misnamed, ca.clone(), "FetchFailed");
    expect(&server, "client", mutual.clone(), client.clone(), "Succeeded");
    let marked = ["ca.crt", "tls.crt", "tls.key"].map(|key| (key, format!("\u{feff}{}", text(&client[key]))));
    expect(&server, "marked", mutual.clone(), Value::from_iter(marked), "Succeeded");
    expect(&server, "no-client", mutual.clone(), ca, "FetchFailed");

    let target = text(&mutual["url"]);
    let moved = serve_tls(&desk, "server", true, move |_| {
        http::response("302 Found", &format!("Location: {target}/info/refs\r\n"), b"")
    });
    expect(&server, "redirected", json!({"url": format!("{moved}/r")}), client, "FetchFailed");
}

#[test]
fn proxies_come_from_a_secret_or_the_environment() {
    let (desk, git, proxy, server) = (Desk::new(), GitServer::start(), Proxy::start(), Server::start(&[]));
    desk.certificates();
    git.repo("r", &[("f", "1")]);
    let (url, ca) = (repository(&desk, &git, "server", false), json!({"ca.crt": desk.read("ca.crt")}));
    server.put(proxy.secret("wrong"));
    expect(&server, "b", json!({"url": url, "proxySecretRef": {"name": "proxy"}}), ca.clone(), "FetchFailed");
    server.put(proxy.secret("proxy-password"));
    server.reason("bundle", "b", "Succeeded");
    assert!(!server.process.log().contains("proxy-password"));

    let proxy = Proxy::start();
    let server =
        Server::start_with(|command| _ = command.env("HTTPS_PROXY", proxy.url.replace("//", "//me:proxy-password@")));
    expect(&server, "b", json!({"url": url}), ca, "Succeeded");
    eventually_eq(|| proxy.process.log().contains("CONNECT 127.0.0.1"), true);
}

/// A stand-in for GitHub's API, from its documentation. OpenSSL checks the App's signature.
#[test]
fn a_github_apps_token_is_shared_and_renewed_before_it_expires() {
    let (desk, git, server) = (Arc::new(Desk::new()), GitServer::start(), Server::start(&[]));
    desk.sh("for name in app other; do openssl genrsa -traditional -out $name 2048; done");
    git.behaviour().accepted = vec!["none yet".into()];
    let basic = |n: usize| format!("Basic {}", STANDARD.encode(format!("x-access-token:ghs_{n}")));
    // How many tokens were issued, and how many seconds the next one lasts.
    let state = Arc::new(Mutex::new((0, 3600)));
    let (shared, checker) = (state.clone(), desk.clone());
    let api = http::serve(move |request| {
        let mut state = shared.lock().unwrap();
        let (signed, signature) =
            request.header("authorization").trim_start_matches("Bearer ").rsplit_once('.').unwrap();
        checker.write("signed", signed);
        checker.write("signature", URL_SAFE_NO_PAD.decode(signature).unwrap());
        let claims: Value =
            serde_json::from_slice(&URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap()).unwrap();
        let now = jiff::Timestamp::now();
        let is_valid = checker.sh("openssl dgst -sha256 -prverify app -signature signature signed || true")
            == "Verified OK"
            && claims["iss"] == "42"
            && claims["iat"].as_i64() <= Some(now.as_second())
            && (1..=600).contains(&(claims["exp"].as_i64().unwrap() - now.as_second()));
        match (&*request.method, &*request.target) {
            _ if !is_valid => http::response("401 Unauthorized", "", b"{}"),
            ("GET", "/api/v3/users/octo-cat/installation") => http::response("200 OK", "", br#"{"id": 7}"#),
            ("POST", "/api/v3/app/installations/7/access_tokens") => {
                state.0 += 1;
                let expiry = now + jiff::SignedDuration::from_secs(state.1);
                http::response(
                    "201 Created",
                    "",
                    json!({"token": format!("ghs_{}", state.0), "expires_at": expiry}).to_string().as_bytes(),
                )
            }
            _ => http::response("404 Not Found", "", b"{}"),
        }
    });
    let app = |key: &str, patch| {
        with(
            json!({"githubAppID": "42", "githubAppPrivateKey": desk.read(key), "githubAppBaseURL": format!("{api}/api/v3")}),
            patch,
        )
    };
    let [a, b] = ["a", "b"].map(|name| json!({"url": git.repo(name, &[("f", "1")]).url}));
    let by_id = json!({"githubAppInstallationID": "7"});
    git.behaviour().accepted = vec![basic(1)];
    expect(&server, "a", a.clone(), app("app", by_id.clone()), "Succeeded");
    expect(&server, "b", b.clone(), app("app", by_id.clone()), "Succeeded");
    assert_eq!(state.lock().unwrap().0, 1);
    let refused = expect(&server, "wrong", a, app("other", by_id), "AuthenticationFailed");
    assert_contains(ready_message(&refused), "check the App's id, key and installation");

    git.behaviour().accepted = (2..100).map(basic).collect();
    server.reconcile("a");
    server.reason("bundle", "a", "Succeeded");

    // This Git server never refuses an old token, so only its expiry can bring a new one.
    state.lock().unwrap().1 = 2;
    expect(&server, "owner", b, app("app", json!({"githubAppInstallationOwner": "octo-cat"})), "Succeeded");
    let issued = state.lock().unwrap().0;
    eventually(|| {
        assert!(is_true(&server.reconcile("owner"), "Ready"));
        if state.lock().unwrap().0 > issued { Ok(()) } else { Err("it was not renewed".into()) }
    });
    assert!(!server.process.log().contains("ghs_"));
}
