//! TLS on both listeners, under a private authority.

use std::{fs, io::Write, path::Path};

use serde_json::json;

use crate::support::{git::*, process::*, server::*, *};

const UNTRUSTED: &str =
    "the server's certificate is not from a trusted authority; is the server's authority in --ca-file";

/// Writes the authority `NAME.crt`, and `server.crt` and `server.key` under it.
fn certify(directory: &Path, authority: &str) {
    let script = r#"
        new() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
            -subj "/CN=$name" -keyout "$name.key" -out "$name.crt" "$@"; }
        new "$0"
        new server -CA "$0.crt" -CAkey "$0.key" -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"#;
    run(isolated("sh").current_dir(directory).args(["-ec", script, authority])).ok();
}

fn start(args: &[&str]) -> Server {
    Server::with_tokens(&[grant("edge", "agent:edge", "default")], |command| {
        certify(command.get_current_dir().unwrap(), "ca");
        command.args(["--tls-cert-file", "server.crt", "--tls-key-file", "server.key"]);
        command.args(["--artifact-tls-cert-file", "server.crt", "--artifact-tls-key-file", "server.key"]).args(args);
    })
}

#[test]
fn commands_and_both_kinds_of_agent_work_over_tls_and_a_renewal_needs_no_restart() {
    let (git, server) = (GitServer::start(), start(&["--agent"]));
    let path = |name: &str| server.dir.path().join(name);
    let mut command = server.client();
    command.env("SHEAF_TOKEN", token("edge")).env("SHEAF_CA_FILE", "ca.crt").args(["agent", "--name", "edge"]);
    let _agent = Daemon::start(&mut command, &path("agent.log"));
    let placed = |agent| consumer(agent, "b", json!({"agent": agent, "target": {"directory": {"path": "out"}}}));
    let built = bundle("b", json!([git.repo("r", &[("f", "1")]).include("i", json!({}))]));
    fs::write(path("all.yaml"), json!({"items": [built, placed("default"), placed("edge")]}).to_string()).unwrap();
    assert_contains(server.cli("apply -f all.yaml").fails(1), "--ca-file");
    assert_contains(server.cli("apply -f all.yaml --ca-file all.yaml").fails(2), "certificates in PEM");
    server.cli("apply -f all.yaml --ca-file ca.crt").ok();
    server.cli("wait -f all.yaml --timeout 60s --ca-file ca.crt").ok();
    assert_contains(server.cli("describe bundle/b --ca-file ca.crt").ok(), &server.artifact_url);

    // A key that does not fit leaves the old pair in use.
    fs::copy(path("ca.key"), path("server.key")).unwrap();
    eventually_eq(|| server.process.log().contains("cannot reload --tls-cert-file"), true);
    server.cli("pull bundle/b --ca-file ca.crt").ok();

    certify(server.dir.path(), "renewed");
    eventually_eq(|| server.cli("pull bundle/b --ca-file renewed.crt").code, Some(0));
    server.cli("get bundles --ca-file ca.crt").fails(1);
    assert_eq!(untar(&fs::read(path("b.tar.gz")).unwrap())["f"], "1");
}

#[test]
fn a_self_signed_certificate_is_its_own_authority() {
    let server = Server::with_tokens(&[], |command| {
        let request =
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sheaf -keyout key -out crt";
        let mut openssl = isolated("openssl");
        openssl.current_dir(command.get_current_dir().unwrap()).args(request.split(' '));
        run(openssl.args(["-addext", "subjectAltName=IP:127.0.0.1"])).ok();
        command.args(["--tls-cert-file", "crt", "--tls-key-file", "key"]);
    });
    server.cli("get bundles --ca-file crt").ok();
    assert_contains(server.cli("get bundles").fails(1), UNTRUSTED);
}

/// Writes `NAME.crt` for the key `server.key`, valid between the starts of two years.
fn certify_between(directory: &Path, name: &str, from: u32, to: u32) {
    let script = r#"
        printf '[ca]\ndefault_ca=own\n[own]\ndatabase=index\nserial=serial\npolicy=any\ncopy_extensions=copy\n[any]\nCN=optional\n' >ca.cnf
        : >index; echo 01 >serial
        openssl req -new -key server.key -subj /CN=server -addext subjectAltName=IP:127.0.0.1 -out request
        openssl ca -batch -notext -config ca.cnf -md sha256 -outdir . -cert ca.crt -keyfile ca.key -in request \
            -startdate "${1}0101000000Z" -enddate "${2}0101000000Z" -out "$0.crt""#;
    run(isolated("sh").current_dir(directory).args(["-ec", script, name, &from.to_string(), &to.to_string()])).ok();
}

#[test]
fn a_certificate_outside_its_dates_is_named_by_the_server_and_by_its_clients() {
    let server = start(&[]);
    let path = |name: &str| server.dir.path().join(name);
    certify_between(server.dir.path(), "expired", 2019, 2020);
    certify_between(server.dir.path(), "early", 2200, 2201);
    let expired = "the certificate expired at 2020-01-01T00:00:00Z; renew it";
    for flag in ["--tls", "--artifact-tls"] {
        let serve = "serve --data-dir other --listen 127.0.0.1:0 --artifact-listen 127.0.0.1:0";
        let refusal = server.cli(&format!("{serve} {flag}-cert-file expired.crt {flag}-key-file server.key")).fails(1);
        assert_contains(refusal, &format!("cannot use {flag}-cert-file: {expired}"));
    }

    fs::rename(path("expired.crt"), path("server.crt")).unwrap();
    eventually_eq(|| server.process.log().contains(expired), true);
    server.cli("get bundles --ca-file ca.crt").ok();
    assert_contains(server.cli("get bundles").fails(1), UNTRUSTED);

    fs::rename(path("early.crt"), path("server.crt")).unwrap();
    let early = "certificate is not valid before 2200-01-01T00:00:00Z";
    eventually_eq(|| server.cli("get bundles --ca-file ca.crt").err.contains(early), true);
    assert_contains(server.process.log(), early);
}

#[test]
fn a_stalled_handshake_holds_up_nobody_and_ends_at_its_deadline() {
    let patient = start(&["--header-timeout", "1h"]);
    let mut stalled = http::connect(&patient.url);
    stalled.write_all(b"\x16\x03\x01").unwrap();
    patient.cli("get bundles --ca-file ca.crt").ok();
    assert_contains(http::exchange(http::connect(&patient.url), "GET / HTTP/1.1\r\n\r\n"), "use https://");

    let brisk = start(&["--header-timeout", "100ms"]);
    assert_eq!(http::exchange(http::connect(&brisk.url), "\x16\x03\x01"), "");
}
