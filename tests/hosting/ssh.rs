//! OpenSSH's sshd, with three types of host key.

use std::{
    io::{self, Read, Write},
    net::TcpStream,
    path::Path,
};

use serde_json::{Value, json};

use crate::{
    support::{git::Repo, process::*, server::*, *},
    tools::*,
};

const TYPES: [&str; 3] = ["ed25519", "ecdsa", "rsa"];

struct Sshd {
    process: Daemon,
    port: u16,
    repo: Repo,
    desk: Desk,
}

impl Sshd {
    /// Lets in the key `id`, and whatever is added to `authorized`.
    fn start(settings: &str) -> Self {
        let (desk, port) = (Desk::new(), free_port());
        desk.sh("for type in ed25519 ecdsa rsa; do ssh-keygen -q -N '' -t $type -f host-$type; done
            for name in id other; do ssh-keygen -q -N '' -t ed25519 -f $name; done; cp id.pub authorized
            ssh-keygen -q -s other -h -I host -n 127.0.0.1 host-ed25519.pub");
        let keys = TYPES.map(|kind| format!("HostKey {}\n", desk.path(&format!("host-{kind}")))).concat();
        let (authorized, certificate) = (desk.path("authorized"), desk.path("host-ed25519-cert.pub"));
        desk.write(
            "config",
            format!(
                "{settings}\nListenAddress 127.0.0.1:{port}\n{keys}HostCertificate {certificate}\nAuthorizedKeysFile {authorized}\n\
                 PidFile none\nStrictModes no\nUsePAM no\nUseDNS no\nPasswordAuthentication no\nDisableForwarding yes\n\
                 KbdInteractiveAuthentication no\nPermitUserRC no\nLogLevel VERBOSE\nSetEnv HOME=/nonexistent\n"
            ),
        );
        let process = desk.serve(desk.command(which("sshd")).args(["-D", "-e", "-f", &desk.path("config")]), port);
        // The name would run a command if it reached the server's shell unquoted.
        let directory = desk.path("it's $(a) repo");
        let repo =
            Repo::init(Path::new(&directory), format!("ssh://{}@127.0.0.1:{port}{directory}", desk.sh("id -un")));
        repo.commit(&[("f", "1")]);
        Self { process, port, repo, desk }
    }

    /// Starts it again, with these settings before its own.
    fn restart_with(&mut self, settings: &str) {
        self.process.kill();
        self.desk.write("changed", format!("{settings}\n{}", self.desk.read("config")));
        let mut command = self.desk.command(which("sshd"));
        self.process = self.desk.serve(command.args(["-D", "-e", "-f", &self.desk.path("changed")]), self.port);
    }

    fn known(&self, key: &str) -> String {
        format!("[127.0.0.1]:{} {}", self.port, self.desk.read(&format!("{key}.pub")))
    }

    fn secret(&self, patch: Value) -> Value {
        with(json!({"identity": self.desk.read("id"), "known_hosts": self.known("host-ed25519")}), patch)
    }

    #[track_caller]
    fn expect(&self, server: &Server, name: &str, patch: Value, reason: &str) -> String {
        ready_message(&expect(server, name, json!({"url": self.repo.url}), self.secret(patch), reason))
    }
}

#[test]
fn any_one_of_three_host_keys_is_enough_and_a_wrong_one_is_refused() {
    let (sshd, server) = (Sshd::start(""), Server::start(&[]));
    let check = |name: &str, known: String, reason| sshd.expect(&server, name, json!({"known_hosts": known}), reason);
    let right = sshd.known("host-ed25519");
    assert_contains(
        check("wrong", sshd.known("other"), "AuthenticationFailed"),
        "does not trust the host key ssh-ed25519 SHA256:",
    );
    check("revoked", format!("{right}@revoked {right}"), "AuthenticationFailed");
    check("wrong-authority", format!("@cert-authority {}", sshd.known("id")), "AuthenticationFailed");
    let other_port = format!("127.0.0.1 {}", sshd.desk.read("host-ed25519.pub"));
    assert_contains(
        check("port", other_port, "AuthenticationFailed"),
        &format!("no key for [127.0.0.1]:{}", sshd.port),
    );
    assert!(!sshd.process.log().contains("publickey"));

    sshd.expect(&server, "marked", json!({"identity": format!("\u{feff}{}", sshd.desk.read("id"))}), "Succeeded");
    for kind in TYPES {
        check(kind, sshd.known(&format!("host-{kind}")), "Succeeded");
    }
    sshd.desk.write("hashed", sshd.known("host-ecdsa"));
    check("hashed", sshd.desk.sh("ssh-keygen -q -H -f hashed >&2; grep '^|1|' hashed"), "Succeeded");
    check("pattern", format!("# comment\nnonsense\n{}", right.replace("0.0.1]", "*]")), "Succeeded");
    check("authority", format!("@cert-authority {}", sshd.known("other")), "Succeeded");
}

#[test]
fn a_server_may_allow_just_one_algorithm_of_each_kind() {
    let (mut sshd, server) = (Sshd::start(""), Server::start(&[]));
    let known = TYPES.map(|kind| sshd.known(&format!("host-{kind}"))).concat();
    // Bundles with equal Secrets would share a mirror, and its last answer.
    let own_secret = |comment: &str| json!({"known_hosts": format!("# {comment}\n{known}")});
    for (n, (exchange, cipher, mac, key)) in [
        ("ecdh-sha2-nistp256", "aes128-gcm@openssh.com", "umac-128-etm@openssh.com", "ssh-ed25519"),
        ("ecdh-sha2-nistp384", "aes256-gcm@openssh.com", "hmac-sha2-256", "ecdsa-sha2-nistp256"),
        ("ecdh-sha2-nistp521", "aes128-ctr", "hmac-sha1", "rsa-sha2-256"),
        ("curve25519-sha256", "aes192-ctr", "hmac-sha1-etm@openssh.com", "rsa-sha2-512"),
        ("curve25519-sha256@libssh.org", "aes256-ctr", "hmac-sha2-512-etm@openssh.com", "ssh-ed25519"),
        ("diffie-hellman-group14-sha256", "chacha20-poly1305@openssh.com", "umac-64@openssh.com", "ssh-ed25519"),
    ]
    .into_iter()
    .enumerate()
    {
        sshd.restart_with(&format!("KexAlgorithms {exchange}\nCiphers {cipher}\nMACs {mac}\nHostKeyAlgorithms {key}"));
        sshd.expect(&server, &format!("b{n}"), own_secret(exchange), "Succeeded");
    }
    for (name, settings, complaint) in [
        (
            "exchange",
            "KexAlgorithms diffie-hellman-group1-sha1",
            r#"KexAlgorithms are "diffie-hellman-group1-sha1"; allow one of curve25519"#,
        ),
        ("cipher", "Ciphers aes128-cbc", r#"Ciphers are "aes128-cbc"; allow one of chacha20"#),
        ("mac", "Ciphers aes128-ctr\nMACs hmac-md5", r#"MACs are "hmac-md5"; allow one of hmac-sha2"#),
    ] {
        sshd.restart_with(settings);
        assert_contains(sshd.expect(&server, name, own_secret(name), "FetchFailed"), complaint);
    }
}

#[test]
fn a_wrong_key_is_offered_once_and_a_rotated_one_works_at_once() {
    let (sshd, server) = (Sshd::start(""), Server::start(&[]));
    let wrong = json!({"identity": sshd.desk.read("other")});
    let include = json!([{"name": "i", "git": {"url": sshd.repo.url, "secretRef": {"name": "git"}}}]);
    let manifests = format!("{}\n---\n{}", secret("git", sshd.secret(wrong.clone())), bundle("b", include));
    assert_contains(run_with_input(sheaf().args(["build", "-f", "-"]), manifests).fails(1), "refused the key SHA256:");
    eventually_eq(|| sshd.process.log().matches("Failed publickey").count(), 1);

    sshd.expect(&server, "b", wrong, "AuthenticationFailed");
    server.put(secret("b", sshd.secret(json!({}))));
    server.reason("bundle", "b", "Succeeded");
    let gone = json!({"url": format!("{}-gone", sshd.repo.url)});
    let failed = expect(&server, "gone", gone, sshd.secret(json!({})), "FetchFailed");
    assert_contains(ready_message(&failed), "does not appear to be a git repository");
    assert!(!server.process.log().contains(sshd.desk.read("id").lines().nth(2).unwrap()));
}

#[test]
fn keys_of_every_type_and_form_work_with_and_without_a_passphrase() {
    let (sshd, server) = (Sshd::start(""), Server::start(&[]));
    sshd.desk.sh("mkdir keys; cd keys
        for type in ed25519 ecdsa rsa; do for form in RFC4716 PEM PKCS8; do for phrase in '' sesame; do
            name=$(echo $type-$form-x$phrase | tr A-Z a-z)
            ssh-keygen -q -t $type -m $form -a 2 -N \"$phrase\" -f $name; cat $name.pub >>../authorized; rm $name.pub
        done; done; done
        openssl rsa -in rsa-pem-x -traditional -aes256 -passout pass:sesame -out aes256-sesame
        openssl genpkey -algorithm ed25519 -out openssl-ed25519
        openssl pkey -in openssl-ed25519 -aes256 -passout pass:sesame -out openssl-ed25519-sesame
        { printf '\\0\\0\\0\\13ssh-ed25519\\0\\0\\0\\40'; openssl pkey -in openssl-ed25519 -pubout -outform DER | tail -c 32; } |
            openssl base64 -A | sed 's/^/ssh-ed25519 /' >>../authorized");
    let names = sshd.desk.sh("ls keys");
    assert_eq!(names.lines().count(), 21);
    for name in names.lines() {
        let data = json!({"identity": sshd.desk.read(&format!("keys/{name}")), "password": name.ends_with("sesame").then_some("sesame")});
        sshd.expect(&server, name, data, "Succeeded");
    }
    let wrong = json!({"identity": sshd.desk.read("keys/ecdsa-pem-xsesame"), "password": "barley"});
    assert_contains(sshd.expect(&server, "wrong", wrong, "AuthenticationFailed"), "passphrase");
}

#[test]
fn refs_and_pinned_commits_come_in_both_protocol_versions() {
    for settings in ["", "AcceptEnv GIT_PROTOCOL"] {
        let (sshd, server) = (Sshd::start(settings), Server::start(&[]));
        let (repo, first) = (&sshd.repo, sshd.repo.head());
        repo.write("noise", noise(1, 5 << 20));
        repo.commit(&[("f", "2")]);
        server.put(secret("git", sshd.secret(json!({}))));
        let at = |name: &str, reference| {
            repo.include(name, json!({"toPath": name, "git": {"ref": reference, "secretRef": {"name": "git"}}}))
        };
        server.build(bundle("b", json!([at("head", json!({})), at("pin", json!({"commit": first}))])));
        repo.commit(&[("f", "3")]);
        let built = files(&server.reconcile("b"));
        assert_eq!([&built["head/f"], &built["pin/f"]], ["3", "1"]);
        server.put(bundle("gone", json!([at("i", json!({"commit": "1".repeat(40)}))])));
        server.reason("bundle", "gone", "RefNotFound");
    }
}

#[test]
fn build_uses_the_callers_agent_and_known_hosts_and_the_server_does_not() {
    let (sshd, home) = (Sshd::start(""), Desk::new());
    let socket = home.path("agent");
    let _agent = Daemon::start(home.command("ssh-agent").args(["-D", "-a", &socket]), Path::new(&home.path("log")));
    eventually_eq(
        || run(sshd.desk.command("ssh-add").env("SSH_AUTH_SOCK", &socket).args(["other", "id"])).code,
        Some(0),
    );
    let manifest = bundle("b", json!([sshd.repo.include("i", json!({}))]));
    let caller = [("HOME", home.path("")), ("SSH_AUTH_SOCK", socket)];
    let build = || run_with_input(sheaf().envs(caller.clone()).args(["build", "-f", "-"]), manifest.to_string());
    assert_contains(build().fails(1), "known_hosts has no key");
    home.write(".ssh/known_hosts", sshd.known("host-rsa"));
    build().ok();

    let server = Server::start_with(|command| _ = command.envs(caller.clone()));
    server.put(manifest);
    assert_contains(ready_message(&server.reason("bundle", "b", "AuthenticationFailed")), "SSH needs a key");
}

#[test]
fn ssh_goes_through_an_http_or_socks_proxy() {
    let (sshd, proxy, server) = (Sshd::start(""), Proxy::start(), Server::start(&[]));
    server.put(proxy.secret("wrong"));
    let git = json!({"url": sshd.repo.url, "proxySecretRef": {"name": "proxy"}});
    assert_contains(
        ready_message(&expect(&server, "b", git, sshd.secret(json!({})), "FetchFailed")),
        "the proxy answered 40",
    );
    server.put(proxy.secret("proxy-password"));
    server.reason("bundle", "b", "Succeeded");

    // OpenSSH's own SOCKS server, through a second sshd that may reach only the first.
    let (relay, port) =
        (Sshd::start(&format!("DisableForwarding no\nPermitOpen 127.0.0.1:{}", sshd.port)), free_port());
    relay.desk.write("known", relay.known("host-ed25519"));
    let line = format!("-F none -N -i id -o UserKnownHostsFile=known -D 127.0.0.1:{port} -p {} 127.0.0.1", relay.port);
    let socks = relay.desk.serve(relay.desk.command("ssh").args(line.split(' ')), port);
    let server = Server::start_with(|command| _ = command.env("ALL_PROXY", format!("socks5://127.0.0.1:{port}")));
    sshd.expect(&server, "b", json!({}), "Succeeded");
    drop(socks);
    assert!(is_true(&server.reconcile("b"), "FetchFailed"));
}

#[test]
fn a_server_that_stalls_in_the_handshake_is_hung_up_on() {
    let (sshd, server) = (Sshd::start(""), Server::start(&[]));
    let (ended, hangups) = std::sync::mpsc::channel();
    let stalled = http::serve_connections(move |mut stream: TcpStream| {
        let _: io::Result<_> =
            stream.write_all(b"SSH-2.0-stalled\r\n").and_then(|()| stream.read_to_end(&mut Vec::new()));
        let _ = ended.send(());
    });
    let git = json!({"url": format!("{}/r", stalled.replace("http", "ssh")), "timeout": "500ms"});
    let data = sshd.secret(json!({"known_hosts": format!("* {}", sshd.desk.read("other.pub"))}));
    assert_contains(ready_message(&expect(&server, "b", git, data, "FetchFailed")), "timed out after 500ms");
    hangups.recv_timeout(PATIENCE).unwrap();
}
