//! Values are planted in every kind of Secret, things go wrong, and no output holds them.
//! The cluster suite does the same for the `kubernetes` target.

use std::fs;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{
    rig::Rig,
    support::{planted::*, process::*, server::*, *},
};

fn secret(name: &str, values: Value) -> Value {
    object("Secret", name, json!({"stringData": values}))
}

/// The address of a server that ends each connection at once.
fn hangs_up() -> String {
    http::serve_connections(drop).replace("http://", "")
}

#[test]
fn a_command_gives_no_value_away_however_it_prints_it() {
    let rig = Rig::with(&[("lines", &lines()), ("word", &word())], &[], &["--log-level", "trace"]);
    rig.push(&[("escaped", &json!(lines()).to_string().replace('&', "\\u0026"))]);
    rig.server.put(secret("s", json!({"lines": lines(), "word": word()})));
    let scripts = [
        r#"cat "$SHEAF_VALUES_FILE""#,
        r#"base64 "$SHEAF_VALUES_FILE""#,
        "cat lines word escaped",
        "printf deploy: | cat - word | base64",
        "printf user: | cat - lines | base64 | tr +/ -_ | fold -w 20",
        "base64 lines | base64",
        "od -An -tx1 lines",
        "od -An -tu1 word",
        "sed 's/%/%25/g; s/&/%26/g; s/</%3C/g; s/>/%3E/g' word",
        "echo $(cat lines)",
        "cut -c 3-18 word",
    ];
    let consume = |name: &str, script: String, spec: Value| {
        let target = json!({"command": {"name": "sh", "args": ["-c", script]}});
        let values = json!({"target": target, "valuesFrom": [{"kind": "Secret", "name": "s"}], "retries": 0});
        rig.server.put(consumer(name, "b", with(values, spec)));
    };
    for (index, script) in scripts.iter().enumerate() {
        consume(&format!("fails-{index}"), format!("{script} >&2; exit 1"), json!({}));
    }
    consume("works", scripts[2].into(), json!({}));
    consume("hangs", "cat lines; sleep 600".into(), json!({"timeout": "1s"}));
    for name in (0..scripts.len()).map(|index| format!("fails-{index}")) {
        assert_contains(&rig.reason(&name, "RetriesExceeded")["status"]["output"], "***");
    }
    assert_contains(&rig.settled("works")["status"]["output"], "***");
    rig.reason("hangs", "RetriesExceeded");

    let mut outputs = Outputs::default();
    outputs.add_server(&rig.server);
    outputs.add("the agent's log", rig.agent.log());
    outputs.assert_clean();
}

#[test]
fn a_large_value_is_masked_in_a_commands_long_output() {
    let large: String = (0..8000).map(|line| format!("{MARK}-{line:05}-of-a-large-one\n")).collect();
    let rig = Rig::new(&[("large", &large)]);
    rig.server.put(secret("s", json!({"large": large})));
    let target =
        json!({"command": {"name": "sh", "args": ["-c", "for n in 1 2 3 4 5 6; do cat large; done; echo end"]}});
    rig.consume("c", "b", json!({"target": target, "valuesFrom": [{"kind": "Secret", "name": "s"}]}));
    assert_eq!(rig.settled("c")["status"]["output"], "***\nend");
}

/// A host or proxy that refuses each request in the way that its path names, and repeats the credentials.
fn indiscreet_host() -> String {
    http::serve(|request| {
        let given = [request.header("authorization"), request.header("proxy-authorization")].concat();
        let decoded = given.strip_prefix("Basic ").map(|pair| STANDARD.decode(pair).unwrap()).unwrap_or_default();
        let said = format!("{} is not valid: {given}", String::from_utf8_lossy(&decoded));
        let git = "Content-Type: application/x-git-upload-pack-advertisement\r\n";
        match request.target.split('/').find(|part| part.starts_with("as-")).unwrap_or_default() {
            "as-packet" => http::response("200 OK", git, format!("{:04x}ERR {said}", said.len() + 8).as_bytes()),
            "as-page" => http::response("200 OK", "", said.as_bytes()),
            "as-redirect" => {
                http::response("302 Found", &format!("Location: /login?from={}\r\n", STANDARD.encode(&said)), b"")
            }
            "as-error" => http::response("500 Internal Server Error", "", said.as_bytes()),
            _ => http::response("401 Unauthorized", "", said.as_bytes()),
        }
    })
}

#[test]
fn git_and_proxy_credentials_are_in_no_output_whatever_fails() {
    let (server, host, closed) = (Server::start(&[]), indiscreet_host(), hangs_up());
    let pem = |label: &str| format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines());
    let app = |base: &str| json!({"githubAppID": "1", "githubAppInstallationID": "2", "githubAppPrivateKey": pem("RSA PRIVATE KEY"), "githubAppBaseURL": base});
    let mut cases = Vec::new();
    for answer in ["as-packet", "as-page", "as-redirect", "as-error", "as-refusal"] {
        for values in [
            json!({"username": "app", "password": lines()}),
            json!({"username": word()}),
            json!({"bearerToken": word()}),
        ] {
            cases.push((format!("{host}/{answer}"), "secretRef", values));
        }
    }
    for values in [
        json!({"username": "app", "password": lines()}),
        json!({"bearerToken": lines()}),
        json!({"tls.crt": pem("CERTIFICATE"), "tls.key": pem("PRIVATE KEY")}),
        json!({"ca.crt": lines()}),
        json!({"misnamed": lines()}),
        app(&host),
        app(&word()),
    ] {
        cases.push((format!("https://{closed}/r"), "secretRef", values));
    }
    for identity in [pem("OPENSSH PRIVATE KEY"), lines()] {
        let values = json!({"identity": identity, "password": word(), "known_hosts": lines()});
        cases.push((format!("ssh://{closed}/r"), "secretRef", values));
    }
    for address in
        [host.clone(), format!("http://{closed}"), format!("socks5://{closed}"), format!("ftp://a:{MARK}@{closed}")]
    {
        for url in [format!("{host}/as-packet"), format!("https://{closed}/r")] {
            cases.push((url, "proxySecretRef", json!({"address": address, "username": "app", "password": lines()})));
        }
    }
    let git = git::GitServer::start();
    let repo = git.repo("r", &[("a", "1")]);
    for (index, key) in ["a.asc", "a.sshpub"].into_iter().enumerate() {
        let name = format!("signers-{index}");
        server.put(secret(&name, json!({key: pem("PGP PUBLIC KEY BLOCK")})));
        server
            .put(bundle(&name, json!([repo.include("i", json!({"git": {"verify": {"secretRef": {"name": name}}}}))])));
        server.until("bundle", &name, |bundle| condition(bundle, "Ready")["status"] == "False");
    }
    for (index, (url, field, values)) in cases.iter().enumerate() {
        let name = format!("case-{index}");
        server.put(secret(&name, values.clone()));
        server.put(bundle(&name, json!([{"name": "i", "git": {"url": url, *field: {"name": name}}}])));
    }
    for index in 0..cases.len() {
        server.until("bundle", &format!("case-{index}"), |bundle| condition(bundle, "Ready")["status"] == "False");
    }
    assert_contains(ready_message(&server.get("bundle", "case-0")), "is not valid");

    let mut outputs = Outputs::default();
    outputs.add_server(&server);
    outputs.assert_clean();
}

#[test]
fn a_secrets_manifest_is_not_quoted_when_it_is_refused() {
    let (server, mut outputs, word) = (Server::start(&[]), Outputs::default(), word());
    for (index, rest) in [
        format!("data: {{k: {}}}", json!(lines())),
        format!("stringData: {word}"),
        format!("stringData:\n  k: [{word}]"),
        format!("stringData:\n  k: *{word}"),
        format!("stringData:\n  k: \"{word}"),
        format!("stringData:\n  k: \"{word}\\q\""),
        format!("stringData:\n  k: {word}: {word}"),
        format!("stringData:\n  k: {word}\n  k: {word}"),
        format!("stringData:\n  k: {word}\n {word}"),
        format!("stringData:\n  k: !{word}!a b"),
        format!("stringData:\n  k: |{word}"),
        format!("stringdata:\n  k: {word}"),
    ]
    .iter()
    .enumerate()
    {
        let manifest = format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\n{rest}\n");
        fs::write(server.dir.path().join("secret.yaml"), &manifest).unwrap();
        for command in ["validate", "apply", "diff", "build"] {
            outputs
                .add(&format!("{command} of case {index}"), server.cli(&format!("{command} -f secret.yaml")).fails(2));
        }
        let answer = server.send("POST", "/v1/apply", &manifest);
        assert!(answer.status >= 400, "{rest}");
        outputs.add(&format!("the API's answer to case {index}"), answer.text());
    }
    fs::write(server.dir.path().join("secret.yaml"), secret("s", json!({"k": lines()})).to_string()).unwrap();
    server.put(consumer(
        "c",
        "b",
        json!({"target": {"command": {"name": "x"}}, "valuesFrom": [{"kind": "Secret", "name": "s"}]}),
    ));
    for command in ["diff -f secret.yaml", "apply -f secret.yaml", "get secret/s -o yaml", "describe secret/s"] {
        outputs.add(command, format!("{:?}", server.cli(command)));
    }
    outputs.add_server(&server);
    outputs.assert_clean();
}

#[test]
fn tokens_keys_and_the_databases_password_are_in_no_output() {
    let (mut outputs, word, closed) = (Outputs::default(), word(), hangs_up());
    let reader = json!({"name": "reader", "token": word, "role": "reader", "namespaces": ["apps"]});
    let server = Server::with_tokens(&[reader], |command| {
        fs::write(command.get_current_dir().unwrap().join("planted"), lines()).unwrap();
        command.args(["--agent", "--webhook-secret-file", "planted"]);
    });
    server.put(consumer("c", "b", json!({"target": {"directory": {"path": "c"}}})));
    for token in [word.clone(), format!("{word}-unknown"), lines()] {
        for line in ["get bundles", "delete bundle/b -n apps", &format!("get bundles --server http://{closed}")] {
            let ran = run(server.client().env("SHEAF_TOKEN", &token).args(line.split(' ')));
            assert_ne!(ran.code, Some(0));
            outputs.add(line, ran.err);
        }
    }
    let hook = http::send("POST", &format!("{}/v1/hooks/git", server.url), &[("X-Gitlab-Token", &word)], b"{}");
    outputs.add("the answer to a hook", hook.unwrap().text());
    fs::write(server.dir.path().join(TOKEN_FILE), format!("tokens:\n- token: *{word}")).unwrap();
    eventually_eq(|| server.process.log().contains("cannot reload --token-file"), true);

    let serve = |args: &str| {
        let mut command = server.client();
        command.args(["serve", "--listen=127.0.0.1:0", "--artifact-listen=127.0.0.1:0", "--log-level=trace"]);
        command.args(args.split_terminator(' '));
        command
    };
    for args in
        ["--token-file planted", "--tls-cert-file planted --tls-key-file planted", "--secret-key-file tokens.yaml"]
    {
        outputs.add(args, run(&mut serve(args)).fails(1));
    }
    for url in [
        format!("postgres://app:{MARK}%26@{closed}/db"),
        format!("postgres://app:{word}@{closed}/db"),
        format!("postgres://{closed}?{MARK}@{closed}/db"),
        format!("postgres://{closed}/db?password=a&{MARK}"),
        format!("mysql://app:{MARK}@{closed}/db"),
        format!("host={closed} password={word}"),
    ] {
        outputs.add("--database-url", run(serve("").env("SHEAF_DATABASE_URL", &url)).fails(1));
        outputs.add("--help", run(serve("--help").env("SHEAF_DATABASE_URL", &url)).ok());
    }
    outputs.add(
        "--server",
        run(server.client().env("SHEAF_SERVER", format!("http://a:{MARK}@{closed}")).arg("get")).fails(2),
    );
    outputs.add_server(&server);
    outputs.assert_clean();
}

#[test]
fn the_credentials_of_s3_and_of_a_kubeconfig_are_in_no_output() {
    let (mut outputs, dir, word) = (Outputs::default(), tempfile::tempdir().unwrap(), word());
    let serve = |flag: &str| {
        let mut command = sheaf();
        command.current_dir(&dir).args(["serve", "--listen=127.0.0.1:0", "--artifact-listen=127.0.0.1:0", flag]);
        command
    };
    let s3 = http::serve(|request| {
        let token = request.header("x-amz-security-token");
        let error =
            format!("<Error><Code>ExpiredToken</Code><Message>Old.</Message><Token-0>{token}</Token-0></Error>");
        http::response("400 Bad Request", "", error.as_bytes())
    });
    let mut command = serve("--artifact-store=s3://artifacts/sheaf");
    command.env("AWS_ENDPOINT", s3).env("AWS_ACCESS_KEY_ID", "id");
    let of_s3 = run(command.env("AWS_SECRET_ACCESS_KEY", &word).env("AWS_SESSION_TOKEN", &word)).fails(1);
    outputs.add("S3", &of_s3);

    let plugin = |script: &str| {
        let (version, env) = ("client.authentication.k8s.io/v1", json!([{"name": "KEY", "value": word}]));
        json!({"exec": {"apiVersion": version, "command": "sh", "args": ["-c", script], "env": env}}).to_string()
    };
    let cluster = json!({"name": "a", "cluster": {"server": format!("https://{}", hangs_up())}});
    let start =
        format!("current-context: a\nclusters: [{cluster}]\ncontexts: [{{name: a, context: {{cluster: a, user: a}}}}]");
    let expired = json!({"status": {"token": word, "expirationTimestamp": "2000-01-01T00:00:00Z"}});
    let fails_to_renew = format!(r#"mkdir once && echo '{expired}' || {{ echo "$KEY"; exit 4; }}"#);
    let mut causes = Vec::new();
    for (user, cause) in [
        (format!("{{token: {word}"), "the kubeconfig is not valid at line"),
        (format!("{{token: [{word}]}}"), "the kubeconfig is not valid at line 4"),
        (plugin(r#"echo "$KEY"; exit 3"#), "ended with exit status: 3"),
        (plugin(r#"echo "$KEY""#), "printed no ExecCredential"),
        (plugin(&fails_to_renew), "ended with exit status: 4"),
    ] {
        fs::write(dir.path().join("config"), format!("{start}\nusers: [{{name: a, user: {user}}}]\n")).unwrap();
        let log = dir.path().join(format!("{}.log", causes.len()));
        let server = Daemon::start(serve("--kubernetes").env("KUBECONFIG", "config"), &log);
        let error =
            eventually(|| Some(server.log()).filter(|log| log.contains("kubeconfig")).ok_or_else(|| server.log()));
        outputs.add("a kubeconfig", &error);
        causes.push((error, cause));
    }
    outputs.assert_clean();
    assert_contains(of_s3, "ExpiredToken");
    causes.into_iter().for_each(|(error, cause)| assert_contains(error, cause));
}
