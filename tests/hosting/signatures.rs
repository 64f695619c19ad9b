//! Commits and tags signed by gpg and ssh-keygen.

use serde_json::{Value, json};

use crate::{
    support::{git::*, server::*, *},
    tools::*,
};

/// A home with the keys `trusted` and `stranger`.
struct Signer {
    desk: Desk,
    is_ssh: bool,
}

impl Signer {
    fn new(is_ssh: bool) -> Self {
        let desk = Desk::new();
        desk.sh(if is_ssh {
            "ssh-keygen -q -N '' -t ed25519 -f trusted; ssh-keygen -q -N '' -t ecdsa -f stranger"
        } else {
            "new() { gpg -q --batch --passphrase '' \"$@\"; }
            new --quick-gen-key trusted ed25519 cert never; new --quick-gen-key stranger rsa2048 sign never
            new --quick-add-key $(gpg --with-colons -k trusted | awk -F: '/^fpr/ {print $10}') ed25519 sign 1y"
        });
        Self { desk, is_ssh }
    }

    fn public(&self, names: &[&str]) -> Value {
        let export = |name: &&str| {
            self.desk.sh(&if self.is_ssh { format!("cat {name}.pub") } else { format!("gpg -a --export {name}") })
                + "\n"
        };
        secret(
            "keys",
            json!({if self.is_ssh { "team.sshpub" } else { "team.asc" }: names.iter().map(export).collect::<String>()}),
        )
    }

    fn git(&self, repo: &Repo, key: &str, line: &str) {
        let (format, key) = if self.is_ssh { ("ssh", self.desk.path(key)) } else { ("openpgp", key.to_owned()) };
        let settings =
            format!("-c user.name=T -c user.email=t@example.com -c gpg.format={format} -c user.signingkey={key}");
        self.desk.sh(&format!("git -C {} {settings} {line}", repo.dir.display()));
    }

    fn commit(&self, repo: &Repo, key: &str, content: &str) {
        repo.write("f", content);
        self.git(repo, key, "commit -qa -S -m subject -m 'gpgsig in the body'");
    }
}

impl Drop for Signer {
    fn drop(&mut self) {
        process::run(self.desk.command("gpgconf").args(["--kill", "gpg-agent"]));
    }
}

fn verified(repo: &Repo, name: &str, mode: &str, reference: Value) -> Value {
    repo.include(
        name,
        json!({"toPath": name, "git": {"ref": reference, "verify": {"mode": mode, "secretRef": {"name": "keys"}}}}),
    )
}

#[test]
fn a_signed_tag_on_an_unsigned_commit_passes_only_in_tag_mode() {
    for signer in [true, false].map(Signer::new) {
        let (git, server) = (GitServer::start(), Server::start(&[]));
        let repo = git.repo("r", &[("f", "1")]);
        signer.git(&repo, "trusted", "tag -s -m release v1.0.0");
        signer.commit(&repo, "trusted", "2");
        signer.git(&repo, "trusted", "tag -s -m release v2.0.0");
        repo.git(&["tag", "light"]);
        repo.git(&["tag", "-a", "-m", "unsigned", "plain"]);
        repo.git(&["update-ref", "refs/tags/v3.0.0", "refs/tags/v1.0.0"]);
        server.put(signer.public(&["trusted"]));
        for (n, (mode, tag, complaint)) in [
            ("Tag", "v1.0.0", ""),
            ("HEAD", "v1.0.0", "is not signed"),
            ("TagAndHEAD", "v1.0.0", "is not signed"),
            ("TagAndHEAD", "v2.0.0", ""),
            ("head", "light", ""),
            ("Tag", "light", "lightweight"),
            ("TagAndHEAD", "plain", "tag \"plain\" is not signed"),
            ("Tag", "v3.0.0", "under another name"),
        ]
        .into_iter()
        .enumerate()
        {
            server.put(bundle(&format!("b{n}"), json!([verified(&repo, "i", mode, json!({"tag": tag}))])));
            let reason = if complaint.is_empty() { "Succeeded" } else { "VerificationFailed" };
            assert_contains(ready_message(&server.reason("bundle", &format!("b{n}"), reason)), complaint);
        }
    }
}

#[test]
fn a_signed_parent_does_not_vouch_for_an_unsigned_include() {
    for signer in [true, false].map(Signer::new) {
        let (git, server) = (GitServer::start(), Server::start(&[]));
        let [app, base] = ["app", "base"].map(|name| git.repo(name, &[("f", "0")]));
        signer.commit(&app, "trusted", "1");
        signer.commit(&base, "trusted", "1");
        server.put(signer.public(&["trusted"]));
        let good = server.build(bundle(
            "b",
            json!([verified(&app, "app", "HEAD", json!({})), verified(&base, "base", "HEAD", json!({}))]),
        ));
        let refused = |complaint: &str| {
            let failed = server.reconcile("b");
            assert_eq!(condition(&failed, "ArtifactOutdated")["reason"], "VerificationFailed");
            assert_contains(
                ready_message(&failed),
                &format!("include \"base\": {}: commit {} {complaint}", base.url, base.head()),
            );
            assert_eq!(files(&failed), files(&good));
        };
        let signed = base.git(&["cat-file", "commit", "HEAD"]);
        base.commit(&[("f", "2")]);
        refused("is not signed");
        signer.desk.write("forged", signed.replace("subject", "forged") + "\n");
        base.git(&[
            "reset",
            "-q",
            "--hard",
            &base.git(&["hash-object", "-w", "-t", "commit", &signer.desk.path("forged")]),
        ]);
        refused("has a signature by");
        signer.commit(&base, "stranger", "3");
        refused("has a signature by");

        server.put(signer.public(&["trusted", "stranger"]));
        assert_eq!(files(&server.reason("bundle", "b", "Succeeded"))["base/f"], "3");
        server.put(signer.public(&["stranger"]));
        assert_contains(ready_message(&server.reason("bundle", "b", "VerificationFailed")), "include \"app\"");
    }
}

#[test]
fn a_revoked_or_expired_openpgp_key_is_not_trusted() {
    let (signer, git, server) = (Signer::new(false), GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "0")]);
    signer.commit(&repo, "trusted", "1");
    server.put(signer.public(&["trusted"]));
    server.build(bundle("b", json!([verified(&repo, "i", "HEAD", json!({}))])));
    signer.desk.sh("for file in .gnupg/openpgp-revocs.d/*; do sed s/^:---/---/ $file | gpg -q --import; done");
    server.put(signer.public(&["trusted"]));
    server.reason("bundle", "b", "VerificationFailed");

    signer.desk.write(".gnupg/gpg.conf", "faked-system-time 20200101T000000!\n");
    signer.desk.sh("gpg -q --batch --passphrase '' --quick-gen-key lapsed ed25519 sign 1y");
    signer.commit(&repo, "lapsed", "2");
    server.put(signer.public(&["lapsed"]));
    assert_contains(ready_message(&server.reconcile("b")), &format!("commit {} has a signature by", repo.head()));

    signer.desk.sh("gpg -q --batch --quick-add-uid lapsed former");
    signer.desk.write(".gnupg/gpg.conf", "faked-system-time 20200601T000000!\n");
    signer.desk.sh("gpg -q --batch --quick-revoke-uid lapsed former");
    server.put(signer.public(&["lapsed"]));
    assert_eq!(condition(&server.reconcile("b"), "Ready")["reason"], "VerificationFailed");
}

/// What Ready says of the repository's newest commit, given these entries of the Secret.
fn verdict(server: &Server, repo: &Repo, keys: Value) -> String {
    server.put(secret("keys", keys));
    server.put(bundle("b", json!([verified(repo, "i", "HEAD", json!({}))])));
    ready_message(&server.reconcile("b"))
}

#[test]
fn a_line_of_allowed_signers_means_what_it_means_to_git() {
    let (signer, git, server) = (Signer::new(true), GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "0")]);
    signer.commit(&repo, "trusted", "1");
    let [key, other] = ["trusted", "stranger"].map(|name| signer.desk.sh(&format!("cat {name}.pub")));
    for (lines, expected) in [
        (format!("t@example.com {key}"), "serving"),
        (format!("# team\n\nnonsense\nother@example.com {other}\n  a@example.com,*@example.org\t{key}"), "serving"),
        (format!(r#""A Person" namespaces="file,g*" {key}"#), "serving"),
        (format!(r#"t valid-after="20200101",valid-before="220001011200Z" {key}"#), "serving"),
        (format!("t {other}"), "that no valid key in verify.secretRef confirms"),
        (
            format!(r#"t namespaces="file" {key}"#),
            r#"line 1 of "team.sshpub" in verify.secretRef has namespaces without git"#,
        ),
        (format!(r#"t namespaces="*,!git" {key}"#), "has namespaces without git"),
        (format!(r#"t valid-before="20200101" {key}"#), "has a valid-before that has passed"),
        (format!(r#"t valid-after="22000101" {key}"#), "has a valid-after that has not come"),
        (format!("t cert-authority {key}"), "marks it as an authority"),
        (
            format!("t {other}\nt valid-before=\"soon\" {key}"),
            r#"line 2 of "team.sshpub" in verify.secretRef cannot be read"#,
        ),
    ] {
        assert_contains(verdict(&server, &repo, json!({"team.sshpub": lines})), expected);
        signer.desk.write("allowed", lines.clone() + "\n");
        let mut verify = signer.desk.command("git");
        verify
            .arg("-C")
            .arg(&repo.dir)
            .arg("-c")
            .arg(format!("gpg.ssh.allowedSignersFile={}", signer.desk.path("allowed")));
        let by_git = process::run(verify.args(["verify-commit", "HEAD"]));
        assert_eq!(by_git.code == Some(0), expected == "serving", "{lines}: {}", by_git.err);
    }
    let revoked = json!({"a.sshpub": key, "b.sshpub": format!("@revoked * {key}")});
    assert_contains(verdict(&server, &repo, revoked), "marks it as revoked");
}

#[test]
fn an_expired_signature_is_refused() {
    let (signer, git, server) = (Signer::new(false), GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "0")]);
    signer.desk.write(".gnupg/gpg.conf", "faked-system-time 20200101T000000!\n");
    signer.desk.sh("gpg -q --batch --passphrase '' --quick-gen-key old ed25519 sign never");
    for (lifetime, expected) in [("50y", "serving"), ("1d", "that signature has expired")] {
        let settings = format!("faked-system-time 20200101T000000!\ndefault-sig-expire {lifetime}\n");
        signer.desk.write(".gnupg/gpg.conf", settings);
        signer.commit(&repo, "old", lifetime);
        assert_contains(verdict(&server, &repo, json!({"old": signer.desk.sh("gpg -a --export old")})), expected);
    }
}

#[test]
fn a_pasted_key_is_read_and_an_entry_with_no_key_is_named() {
    let (signer, git, server) = (Signer::new(false), GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "0")]);
    signer.commit(&repo, "trusted", "1");
    let key = signer.desk.sh("gpg -a --export trusted");
    assert_contains(verdict(&server, &repo, json!({"key": key.replace('\n', " \r\n  ")})), "serving");
    for failed_export in [String::new(), signer.desk.sh("cat .gnupg/openpgp-revocs.d/* | base64")] {
        let said = verdict(&server, &repo, json!({"key": key, "revocation": failed_export}));
        assert_contains(said, r#""revocation" in verify.secretRef has no OpenPGP public key block"#);
    }
}

#[test]
fn the_newest_word_on_a_key_counts_beside_any_older_export() {
    let (signer, git, server) = (Signer::new(false), GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "0")]);
    let export = |name: &str| signer.desk.sh(&format!("gpg -a --export {name}")) + "\n";
    let fingerprint =
        |name: &str| signer.desk.sh(&format!("gpg --with-colons -k {name} | awk -F: '/^fpr/ {{print $10; exit}}'"));
    let beside = |old: &str, new: &str, expected: &str| {
        for keys in [json!({"a": old, "b": new}), json!({"a": new, "b": old}), json!({"a": format!("{old}{new}")})] {
            assert_contains(verdict(&server, &repo, keys), expected);
        }
    };
    let certificate = |name: &str| signer.desk.read(&format!(".gnupg/openpgp-revocs.d/{}.rev", fingerprint(name)));

    signer.commit(&repo, "trusted", "1");
    let old = export("trusted");
    beside(&old, &certificate("stranger"), "serving");
    beside(&old, &certificate("trusted"), "which is revoked");
    signer
        .desk
        .sh("printf 'key 1\\nrevkey\\ny\\n0\\n\\ny\\nsave\\n' | gpg -q --no-tty --command-fd 0 --edit-key trusted");
    beside(&old, &export("trusted"), "which is revoked");

    signer.commit(&repo, "stranger", "2");
    let old = export("stranger");
    signer.desk.write("revocation", certificate("stranger").replace(":---", "---"));
    signer.desk.sh("gpg -q --import revocation");
    beside(&old, &export("stranger"), "which is revoked");

    let on = |day: &str| signer.desk.write(".gnupg/gpg.conf", format!("faked-system-time {day}T000000!\n"));
    on("20200101");
    signer.desk.sh("gpg -q --batch --passphrase '' --quick-gen-key dated ed25519 sign never");
    signer.commit(&repo, "dated", "3");
    for (day, lifetime, expected) in [("20200201", "1y", "which has expired"), ("20200301", "never", "serving")] {
        let old = export("dated");
        on(day);
        signer.desk.sh(&format!("gpg -q --batch --quick-set-expire {} {lifetime}", fingerprint("dated")));
        beside(&old, &export("dated"), expected);
    }
}
