//! Refs, credentials, and remotes on a bad day.

use std::{fs, io::Read};

use serde_json::json;

use crate::support::{git::*, server::*, *};

#[test]
fn every_kind_of_ref_resolves_in_both_protocol_versions() {
    for only_old_protocol in [false, true] {
        let (git, server) = (GitServer::start(), Server::start(&[]));
        git.behaviour().only_old_protocol = only_old_protocol;
        let repo = git.repo("r", &[("f", "first")]);
        let first = repo.head();
        let tagged = repo.commit(&[("f", "tagged")]);
        repo.git(&["tag", "-a", "-m", "release", "1.10"]);
        repo.git(&["update-ref", "refs/pull/7/head", &repo.commit(&[("f", "pull")])]);
        repo.commit(&[("f", "main")]);
        repo.git(&["checkout", "-q", "-b", "trunk"]);
        let trunk = repo.commit(&[("f", "trunk")]);

        let at = |name: &str, reference| repo.include(name, json!({"toPath": name, "git": {"ref": reference}}));
        let built = server.build(bundle(
            "b",
            json!([
                at("default", json!({})),
                at("tag", json!({"tag": "1.10"})),
                at("commit", json!({"commit": first})),
                at("branch", json!({"branch": "main"})),
                at("name", json!({"name": "refs/pull/7/head"})),
            ]),
        ));
        assert_eq!(files(&built).into_values().collect::<Vec<_>>(), ["main", "first", "trunk", "pull", "tagged"]);
        let commits: Vec<_> = (0..3).map(|n| text(&built["status"]["includes"][n]["commit"])).collect();
        assert_eq!(commits, [format!("trunk@sha1:{trunk}"), format!("1.10@sha1:{tagged}"), format!("sha1:{first}")]);

        for (name, reference) in [("branch", json!({"branch": "gone"})), ("commit", json!({"commit": "1".repeat(40)}))]
        {
            server.put(bundle(name, json!([at("i", reference)])));
            assert_contains(ready_message(&server.reason("bundle", name, "RefNotFound")), &format!("it has no {name}"));
        }
        repo.git(&["reset", "-q", "--hard", &first]);
        repo.commit(&[("f", "rewritten")]);
        assert_eq!(files(&server.reconcile("b"))["default/f"], "rewritten");
    }
}

#[test]
fn a_wrong_password_is_never_served_from_the_mirror_of_a_right_one() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    git.behaviour().accepted = vec!["Basic bWU6cmlnaHQtcGFzc3dvcmQ=".into(), "Bearer right-token".into()];
    let repo = git.repo("private", &[("f", "private")]);
    let cursor = server.cursor();
    let tenant = |namespace: &str, data, reference| {
        server.put(object("Secret", &format!("{namespace}/git"), json!({"stringData": data})));
        server.put(bundle(
            &format!("{namespace}/b"),
            json!([repo.include("i", json!({"git": {"secretRef": {"name": "git"}, "ref": reference}}))]),
        ));
    };
    tenant("basic", json!({"username": "me", "password": "right-password"}), json!({}));
    tenant("bearer", json!({"bearerToken": "right-token\n"}), json!({}));
    server.reason("bundle", "basic/b", "Succeeded");
    server.reason("bundle", "bearer/b", "Succeeded");

    tenant("wrong", json!({"username": "me", "password": "wrong-password"}), json!({"commit": repo.head()}));
    server.put(bundle("none/b", json!([repo.include("i", json!({}))])));
    for name in ["wrong/b", "none/b"] {
        let refused = server.reason("bundle", name, "AuthenticationFailed");
        assert!(is_true(&refused, "FetchFailed") && refused["status"]["artifact"].is_null());
    }
    server.put(object("Secret", "wrong/git", json!({"stringData": {"bearerToken": "right-token"}})));
    server.reason("bundle", "wrong/b", "Succeeded");

    let listed = ["bundles", "secrets"].map(|plural| server.send("GET", &format!("/v1/{plural}"), "").text()).concat();
    let visible = format!("{listed}{:?}{}", server.events_since(&cursor), server.process.log());
    for secret in ["right-password", "wrong-password", "right-token", "bWU6", "cmlnaHQt"] {
        assert!(!visible.contains(secret), "{secret}");
    }
}

#[test]
fn a_silent_server_fails_at_its_timeout_and_delays_no_other() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let silent = http::serve_connections(|mut stream| drop(stream.read_to_end(&mut Vec::new())));
    let stuck = |name: &str, timeout: &str| {
        bundle(name, json!([{"name": "i", "git": {"url": format!("{silent}/{name}"), "timeout": timeout}}]))
    };
    server.put(stuck("short", "300ms"));
    let failed = server.reason("bundle", "short", "FetchFailed");
    assert_contains(ready_message(&failed), &format!("include \"i\": {silent}/short: timed out after 300ms"));

    for n in 0..40 {
        server.put(stuck(&format!("long{n}"), "1h"));
    }
    server.build(bundle("healthy", json!([git.repo("r", &[("f", "1")]).include("i", json!({}))])));
    assert_eq!(condition(&server.get("bundle", "long0"), "Ready")["reason"], "Progressing");
}

#[test]
fn a_remote_that_is_down_keeps_its_last_commit_across_a_restart_while_others_move() {
    let (flaky, steady, mut server) = (GitServer::start(), GitServer::start(), Server::start(&[]));
    let (a, b) = (flaky.repo("a", &[("a", "1")]), steady.repo("b", &[("b", "1")]));
    server.build(bundle("x", json!([a.include("a", json!({})), b.include("b", json!({}))])));
    flaky.behaviour().is_down = true;
    for content in ["2", "3"] {
        b.commit(&[("b", content)]);
        let built = server.reconcile("x");
        assert!(is_true(&built, "FetchFailed") && !is_true(&built, "Ready") && !is_true(&built, "ArtifactOutdated"));
        assert_eq!(files(&built)["b"], content);
        server.restart();
    }
    flaky.behaviour().is_down = false;
    server.reason("bundle", "x", "Succeeded");
}

#[test]
fn credentials_follow_a_redirect_only_within_their_origin() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    git.behaviour().accepted = vec!["Bearer token".into()];
    git.repo("new", &[("f", "1")]);
    let (root, elsewhere) = (git.root.path().to_owned(), git.url.clone());
    let front = http::serve(move |request| match request.target.split('/').nth(1) {
        Some("old") => {
            http::response("301 Moved", &format!("Location: {}\r\n", request.target.replace("/old", "/new")), b"")
        }
        Some("away") => http::response(
            "301 Moved",
            &format!("Location: {elsewhere}{}\r\n", request.target.replace("/away", "/new")),
            b"",
        ),
        _ if request.header("authorization") == "Bearer token" => backend(&root, &request),
        _ => http::response("401 Unauthorized", "", b""),
    });
    server.put(object("Secret", "git", json!({"stringData": {"bearerToken": "token"}})));
    for (name, reason) in [("old", "Succeeded"), ("away", "AuthenticationFailed")] {
        server.put(bundle(
            name,
            json!([{"name": "i", "git": {"url": format!("{front}/{name}"), "secretRef": {"name": "git"}}}]),
        ));
        server.reason("bundle", name, reason);
    }
}

#[test]
fn a_damaged_mirror_is_fetched_afresh() {
    let (git, mut server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[]);
    repo.write("noise", noise(1, 100_000));
    repo.commit(&[]);
    server.build(bundle("b", json!([repo.include("i", json!({}))])));
    server.process.kill();
    let packs = process::run(process::isolated("find").arg(server.data("mirrors")).args(["-name", "*.pack"])).ok();
    let mut bytes = fs::read(packs.trim()).unwrap();
    bytes[50_000] ^= 0xff;
    fs::remove_file(packs.trim()).unwrap();
    fs::write(packs.trim(), bytes).unwrap();
    repo.commit(&[("f", "1")]);
    server.restart();
    assert_eq!(paths(&server.reconcile("b")), ["f", "noise"]);

    for lost in ["*.pack", "*.index"] {
        server.process.kill();
        process::run(process::isolated("find").arg(server.data("mirrors")).args(["-name", lost, "-delete"])).ok();
        repo.commit(&[("f", lost)]);
        server.restart();
        assert_eq!(files(&server.reconcile("b"))["f"], lost);
    }
}

#[test]
fn local_paths_need_allow_local() {
    let git = GitServer::start();
    let repo = git.repo("r", &[("f", "1")]);
    for url in [repo.dir.display().to_string(), format!("file://{}", repo.dir.display())] {
        let local = bundle("b", json!([{"name": "i", "git": {"url": url}}]));
        let refused = Server::start(&[]).send("PUT", &route_of(&local), &local.to_string());
        assert_eq!(refused.status, 422);
        assert_contains(refused.text(), "--allow-local");
        let server = Server::start(&["--allow-local"]);
        server.build(local);
        repo.commit(&[("f", &url)]);
        assert_eq!(files(&server.reconcile("b"))["f"], url);
    }
}

#[test]
fn semver_picks_the_highest_tag_behind_its_prefix() {
    let (git, server) = (GitServer::start(), Server::start(&["--allow-local"]));
    let repo = git.repo("r", &[]);
    let release = |tag: &str| {
        repo.commit(&[("f", tag)]);
        repo.git(&["tag", "-a", "-m", tag, tag]);
    };
    ["a/v1.10.0", "a/v1.2.0", "b/v9.0.0", "a/v1.11.0-rc.1", "0.3.0"].into_iter().for_each(release);
    let at = |name: &str, git| repo.include(name, json!({"toPath": name, "git": git}));
    let reference = json!({"semver": ">=1.0.0", "tagPrefix": "a/"});
    let includes = [
        at("a", json!({"ref": reference})),
        at("local", json!({"ref": reference, "url": repo.dir})),
        at("plain", json!({"ref": {"semver": "*"}})),
    ];
    let built = server.build(bundle("b", json!(includes)));
    assert_eq!(files(&built).into_values().collect::<Vec<_>>(), ["a/v1.10.0", "a/v1.10.0", "0.3.0"]);
    assert_contains(&built["status"]["includes"][0]["commit"], "a/v1.10.0@sha1:");
    release("a/v2.0.0");
    assert_eq!(files(&server.reconcile("b"))["a/f"], "a/v2.0.0");

    server.put(bundle("none", json!([at("i", json!({"ref": {"semver": "^5"}}))])));
    assert_contains(ready_message(&server.reason("bundle", "none", "RefNotFound")), "in the range \"^5\"");
}

#[test]
fn a_full_name_may_end_in_the_suffix_that_peels_a_tag() {
    let (git, server) = (GitServer::start(), Server::start(&["--allow-local"]));
    let repo = git.repo("r", &[("f", "tagged")]);
    let tagged = repo.head();
    repo.git(&["tag", "-a", "-m", "release", "v1"]);
    repo.git(&["tag", "light"]);
    repo.commit(&[("f", "later")]);
    for (n, (url, tag)) in
        [(json!(repo.url), "v1"), (json!(repo.url), "light"), (json!(repo.dir), "v1")].iter().enumerate()
    {
        let git = json!({"url": url, "ref": {"name": format!("refs/tags/{tag}^{{}}")}});
        let built = server.build(bundle(&format!("b{n}"), json!([{"name": "i", "git": git}])));
        assert_eq!(built["status"]["includes"][0]["commit"], format!("refs/tags/{tag}@sha1:{tagged}"));
    }
    let other = bundle("other", json!([repo.include("i", json!({"git": {"ref": {"name": "refs/tags/v1^{tree}"}}}))]));
    assert_contains(server.send("PUT", &route_of(&other), &other.to_string()).text(), "is not a name that Git allows");
}

#[test]
fn between_tags_of_one_version_the_newest_commit_wins() {
    let (git, server) = (GitServer::start(), Server::start(&["--allow-local"]));
    let repo = git.repo("r", &[]);
    let release = |tag: &str, year: u32| {
        repo.commit(&[("f", tag)]);
        let mut amend = process::isolated("git");
        amend.current_dir(&repo.dir).env("GIT_COMMITTER_DATE", format!("{year}-01-01T00:00:00Z"));
        process::run(amend.args("-c user.name=T -c user.email=t@example.com commit -q --amend --no-edit".split(' ')))
            .ok();
        repo.git(&["tag", "-a", "-m", tag, tag]);
    };
    let at = |name: &str, url| json!({"name": name, "toPath": name, "git": {"url": url, "ref": {"semver": "*"}}});
    release("v1.0.0+zz", 2020);
    server.build(bundle("b", json!([at("local", json!(repo.dir)), at("remote", json!(repo.url))])));
    for (tag, year, winner) in [
        ("v1.0.0+aa", 2022, "v1.0.0+aa"),
        ("v1.0.0+mm", 2021, "v1.0.0+aa"),
        ("v0.9.0", 2024, "v1.0.0+aa"),
        ("1.0.0", 2023, "1.0.0"),
        ("v1.0.0+bb", 2023, "v1.0.0+bb"),
        ("v1.0.1", 2019, "v1.0.1"),
    ] {
        release(tag, year);
        let served = files(&server.reconcile("b"));
        assert!(served.values().all(|it| it == winner), "after {tag}: {served:?}");
    }
}

#[test]
fn a_pinned_commit_is_fetched_once_and_never_polled() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "1")]);
    server.build(bundle("b", json!([repo.include("i", json!({"git": {"ref": {"commit": repo.head()}}}))])));
    git.behaviour().is_down = true;
    assert!(is_true(&server.reconcile("b"), "Ready"));
    let behaviour = git.behaviour();
    assert_eq!((behaviour.listings, behaviour.fetches), (0, 1));
}

#[test]
fn a_sha256_repository_is_refused_by_that_name() {
    let (git, server) = (GitServer::start(), Server::start(&["--allow-local"]));
    let repo = Repo { dir: git.root.path().join("r"), url: format!("{}/r", git.url) };
    fs::create_dir(&repo.dir).unwrap();
    repo.git(&["init", "-q", "--object-format=sha256"]);
    repo.commit(&[("f", "1")]);
    for (name, url) in [("remote", json!(repo.url)), ("local", json!(repo.dir))] {
        server.put(bundle(name, json!([{"name": "i", "git": {"url": url}}])));
        assert_contains(ready_message(&server.reason("bundle", name, "FetchFailed")), "SHA-256 repository");
    }
}

#[test]
fn build_asks_the_callers_credential_helper_once() {
    let (git, home) = (GitServer::start(), tempfile::tempdir().unwrap());
    git.behaviour().accepted = vec!["Basic bWU6cmlnaHQtcGFzc3dvcmQ=".into()];
    let repo = git.repo("r", &[("f", "1")]);
    let manifest = bundle("b", json!([repo.include("i", json!({"git": {"secretRef": {"name": "in-the-cluster"}}}))]));
    let build = |password: &str| {
        let helper = format!("!f() {{ echo >>$HOME/asked; echo username=me; echo password={password}; }}; f");
        fs::write(home.path().join(".gitconfig"), format!("[credential]\nhelper = \"{helper}\"\n")).unwrap();
        process::run_with_input(
            process::sheaf().env("HOME", home.path()).args(["build", "-f", "-"]),
            manifest.to_string(),
        )
    };
    build("right-password").ok();
    assert_contains(build("wrong").fails(1), "credential helper");
    assert_eq!(fs::read(home.path().join("asked")).unwrap().len(), 2);
}

#[test]
fn a_wrong_password_is_offered_once() {
    let (seen, requests) = std::sync::mpsc::channel();
    let strict = http::serve(move |request| {
        seen.send(request.header("authorization").to_owned()).unwrap();
        http::response("401 Unauthorized", "WWW-Authenticate: Basic\r\n", b"")
    });
    let secret = object("Secret", "git", json!({"stringData": {"username": "me", "password": "wrong"}}));
    let include = json!({"name": "i", "git": {"url": format!("{strict}/r"), "secretRef": {"name": "git"}}});
    let manifests = format!("{secret}\n---\n{}", bundle("b", json!([include])));
    let refused = process::run_with_input(process::sheaf().args(["build", "-f", "-"]), manifests).fails(1);
    assert_contains(refused, "401 Unauthorized; check the credentials in the Secret");
    assert_eq!(requests.try_iter().collect::<Vec<_>>(), ["Basic bWU6d3Jvbmc="]);
}

#[test]
fn pinned_commits_do_not_make_each_poll_fetch_everything() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[]);
    repo.write("noise", noise(1, 5 << 20));
    let at = |n: usize, commit: String| {
        repo.include(
            &format!("c{n}"),
            json!({"fromPath": "f", "toPath": format!("c{n}"), "git": {"ref": {"commit": commit}}}),
        )
    };
    let mut includes: Vec<_> = (0..3).map(|n| at(n, repo.commit(&[("f", &n.to_string())]))).collect();
    repo.commit(&[("f", "tip")]);
    includes.push(repo.include("tip", json!({"fromPath": "f"})));
    server.build(bundle("b", includes.into()));
    server.put(bundle("typo", json!([at(0, "1".repeat(40))])));
    for n in 0..3 {
        repo.commit(&[("f", &format!("tip {n}"))]);
        server.reconcile("b");
    }
    assert!(server.metric("git_fetched_bytes_total") < f64::from(6 << 20));
}

#[test]
fn an_old_server_is_searched_once_for_a_pinned_commit_through_branches_and_tags() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    git.behaviour().only_old_protocol = true;
    let repo = git.repo("r", &[("f", "main")]);
    repo.git(&["checkout", "-q", "--detach"]);
    let off_branch = repo.commit(&[("f", "tagged")]);
    repo.git(&["tag", "v1"]);
    repo.git(&["checkout", "-q", "main"]);
    let pinned = |name: &str, commit: &str| {
        bundle(name, json!([repo.include("i", json!({"git": {"ref": {"commit": commit, "branch": "gone"}}}))]))
    };
    assert_eq!(files(&server.build(pinned("found", &off_branch)))["f"], "tagged");
    server.put(pinned("typo", &"1".repeat(40)));
    server.reason("bundle", "typo", "RefNotFound");
    server.reconcile("typo");
    assert_eq!(git.behaviour().fetches, 1);
}

#[test]
fn a_refused_commit_fails_alone_and_a_pinned_mirror_follows_a_move() {
    let (git, server, typo) = (GitServer::start(), Server::start(&[]), "1".repeat(40));
    let (repo, root) = (git.repo("old", &[("f", "1")]), git.root.path().to_owned());
    let front = http::serve(move |request| {
        if String::from_utf8_lossy(&request.body).contains(&"1".repeat(40)) {
            http::response("200 OK", "Content-Type: application/x-git-upload-pack-result\r\n", b"0011ERR not valid")
        } else if request.target.starts_with("/old") && !root.join("old").exists() {
            http::response("301 Moved", &format!("Location: {}\r\n", request.target.replace("/old", "/new")), b"")
        } else {
            backend(&root, &request)
        }
    });
    let pinned = |name: &str, commit: &str| {
        bundle(name, json!([{"name": "i", "git": {"url": format!("{front}/old"), "ref": {"commit": commit}}}]))
    };
    server.put(pinned("typo", &typo));
    server.reason("bundle", "typo", "RefNotFound");
    server.build(pinned("b", &repo.head()));
    let second = repo.commit(&[("f", "2")]);
    fs::rename(&repo.dir, git.root.path().join("new")).unwrap();
    assert_eq!(files(&server.build(pinned("b", &second)))["f"], "2");
}

#[test]
fn the_user_in_a_url_goes_with_a_password_that_has_none() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    git.behaviour().accepted = vec!["Basic Ym9iOnB3".into()];
    let url = git.repo("r", &[("f", "1")]).url.replace("//", "//bob@");
    server.put(object("Secret", "git", json!({"stringData": {"password": "pw"}})));
    server.build(bundle("b", json!([{"name": "i", "git": {"url": url, "secretRef": {"name": "git"}}}])));
}
