//! Where tokens and keys come from: the system's random source, and files as people save them.

use std::{fs, path::Path};

use serde_json::json;

use crate::support::{process::*, server::*, *};

/// Fails the calls that ask for secure bytes. Hash tables ask with a flag, and would abort the process.
const BROKEN_RANDOM: &str = "
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>
ssize_t getrandom(void *buffer, size_t length, unsigned flags) {
    if (length == 0 || flags != 0) return syscall(SYS_getrandom, buffer, length, flags);
    errno = EIO;
    return -1;
}";

const KEY: &str = "a key of more than sixteen bytes\n";

fn serve_in(directory: &Path) -> std::process::Command {
    let mut command = sheaf();
    command.current_dir(directory).args(["serve", "--listen=127.0.0.1:0", "--artifact-listen=127.0.0.1:0"]);
    command
}

#[track_caller]
fn refusal(command: &mut std::process::Command) -> String {
    let log = tempfile::NamedTempFile::new().unwrap();
    let mut server = Daemon::start(command, log.path());
    assert!(!server.comes_to_listen());
    server.log()
}

#[cfg(target_os = "linux")]
#[test]
fn nothing_that_must_be_unguessable_is_made_without_the_systems_random_source() {
    let dir = tempfile::tempdir().unwrap();
    let (shim, key) = (dir.path().join("shim.so"), dir.path().join("key"));
    run_with_input(isolated("cc").args(["-shared", "-fPIC", "-xc", "-", "-o"]).arg(&shim), BROKEN_RANDOM).ok();
    fs::write(&key, KEY).unwrap();
    for args in [&["--secret-key-file=key", "--agent"][..], &[]] {
        assert_contains(refusal(serve_in(dir.path()).env("LD_PRELOAD", &shim).args(args)), "random source failed");
    }

    let server = Server::start_with(|command| {
        command.env("LD_PRELOAD", &shim).arg("--secret-key-file").arg(&key);
    });
    server.put(consumer("c", "b", json!({"target": {"directory": {"path": "c"}}})));
    let claim = json!({"agent": "default", "holder": "test", "leaseDuration": "1m"}).to_string();
    assert_contains(server.send("POST", &(route("consumer", "c") + "/claim"), &claim).text(), "random source failed");
    assert_contains(refusal(server.client().arg("agent").env("LD_PRELOAD", &shim)), "random source failed");
    let secret = object("Secret", "s", json!({"stringData": {"k": "v"}}));
    assert_eq!(server.send("PUT", &route_of(&secret), &secret.to_string()).status, 503);
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

/// With a byte order mark and CRLF, with stray spaces, without the last line end, and in both kinds of UTF-16.
fn savings(text: &str) -> [Vec<u8>; 5] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let spaced: String = text.lines().map(|line| format!("  {line} \t\n")).collect();
    [
        windows.clone().into(),
        format!("\n{spaced}\n").into(),
        text.trim_end().into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
    ]
}

#[test]
fn tokens_certificates_and_the_webhooks_secret_may_be_saved_any_ordinary_way() {
    let dir = tempfile::tempdir().unwrap();
    let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=sheaf -keyout key -out crt -addext subjectAltName=IP:127.0.0.1";
    run(isolated("openssl").current_dir(&dir).args(request.split(' '))).ok();
    let files = [
        ("crt", fs::read_to_string(dir.path().join("crt")).unwrap()),
        ("key", fs::read_to_string(dir.path().join("key")).unwrap()),
        ("tokens", format!("tokens:\n- {}\n", grant("root", "admin", "*"))),
        ("token", token("root") + "\n"),
        ("hook", "hush\n".to_owned()),
    ];
    for way in 0..5 {
        let start = |args: &str| {
            Server::start_with(|command| {
                for (name, text) in &files {
                    fs::write(command.get_current_dir().unwrap().join(name), &savings(text)[way]).unwrap();
                }
                command.args(args.split(' '));
            })
        };
        let server = start("--token-file tokens --tls-cert-file crt --tls-key-file key");
        server.cli("get bundles --ca-file crt --token-file token").ok();
        let server = start("--webhook-secret-file hook");
        let hook = format!("{}/v1/hooks/git", server.url);
        assert_eq!(http::send("POST", &hook, &[("X-Gitlab-Token", "hush")], b"{}").unwrap().status, 202, "{way}");
    }

    fs::write(dir.path().join("unmarked"), utf16(&token("root"), u16::to_le_bytes)).unwrap();
    for args in
        ["--token-file unmarked", "--webhook-secret-file unmarked", "--tls-cert-file crt --tls-key-file unmarked"]
    {
        assert_contains(refusal(serve_in(dir.path()).args(args.split(' '))), "save it as UTF-8");
    }
    for flag in ["--token-file", "--ca-file"] {
        let server = format!("--server=http://127.0.0.1:{}", free_port());
        assert_contains(
            run(sheaf().current_dir(&dir).args(["get", &server, flag, "unmarked"])).fails(2),
            "save it as UTF-8",
        );
    }
}

#[test]
fn a_key_file_that_is_saved_again_opens_the_secrets_or_is_named_as_the_cause() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let [marked, spaced, bare, little_endian, big_endian] = savings(KEY);
    fs::write(&file, KEY).unwrap();
    let mut server = Server::start(&["--secret-key-file", file.path().to_str().unwrap()]);
    let rotated = format!("\u{feff}a newer key, put on the first line\n{KEY}").into_bytes();
    for (index, saved) in [&marked, &spaced, &marked, &bare, &marked, &rotated].into_iter().enumerate() {
        server.put(object("Secret", &format!("s{index}"), json!({"stringData": {"k": "v"}})));
        fs::write(&file, saved).unwrap();
        server.restart();
        assert_eq!(server.send("GET", "/v1/secrets", "").json()["items"].as_array().unwrap().len(), index + 1);
    }
    server.process.kill();
    let stray = KEY.replace('\n', "\u{a0}\n").into_bytes();
    for (saved, cause) in [(little_endian, "is UTF-16"), (big_endian, "is UTF-16"), (stray, "no-break space")] {
        fs::write(&file, saved).unwrap();
        let mut serve = serve_in(server.dir.path());
        assert_contains(refusal(serve.args(["--data-dir", "data", "--secret-key-file"]).arg(file.path())), cause);
    }
}
