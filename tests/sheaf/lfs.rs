//! Which Git LFS objects are fetched. The `hosting` suite has a real LFS server.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::support::{git::*, server::*, *};

/// Serves these objects to the repository, and returns those that have been downloaded.
fn serve_objects(repo: &Repo, objects: &'static [&str]) -> Arc<Mutex<Vec<&'static str>>> {
    let downloads = Arc::new(Mutex::new(Vec::new()));
    let (record, oid) = (downloads.clone(), |content: &str| digest(content.as_bytes())[7..].to_owned());
    let url = http::serve(move |request| {
        if let Some(content) = objects.iter().find(|content| request.target.ends_with(&oid(content))) {
            record.lock().unwrap().push(*content);
            return http::response("200 OK", "", content.as_bytes());
        }
        let href = |content: &str| format!("http://{}/{}", request.header("host"), oid(content));
        let offer = |content: &&str| json!({"oid": oid(content), "actions": {"download": {"href": href(content)}}});
        let offers: Vec<Value> = objects.iter().map(offer).collect();
        http::response("200 OK", "", json!({"objects": offers}).to_string().as_bytes())
    });
    repo.commit(&[(".lfsconfig", &format!("[lfs] url = {url}\n"))]);
    downloads
}

#[test]
fn the_selected_files_arrive_as_content_unless_lfs_is_false() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("app/plain", "1")]);
    let downloads = serve_objects(&repo, &["wanted", "ignored", "outside"]);
    let include = |git| json!([repo.include("i", json!({"fromPath": "app", "ignore": "*.iso", "git": git}))]);
    server.build(bundle("b", include(json!({}))));
    server.build(bundle("pointers", include(json!({"lfs": false}))));

    let [wanted, ignored, outside] = ["wanted", "ignored", "outside"].map(lfs_pointer);
    repo.commit(&[("app/a.bin", &wanted), ("app/b.iso", &ignored), ("c.bin", &outside)]);
    assert_eq!(files(&server.reconcile("b"))["a.bin"], "wanted");
    assert_eq!(files(&server.reconcile("pointers"))["a.bin"], wanted);
    repo.commit(&[("app/plain", "2")]);
    let good = server.reconcile("b");
    assert_eq!(files(&good).into_values().collect::<Vec<_>>(), ["wanted", "2"]);
    assert_eq!(*downloads.lock().unwrap(), ["wanted"]);

    repo.commit(&[("app/lost.bin", &lfs_pointer("never pushed"))]);
    let failed = server.reconcile("b");
    assert!(!is_true(&failed, "Ready") && revision(&failed) == revision(&good), "{failed:#}");
    for part in ["does not have the object for \"lost.bin\"", "git.lfs: false"] {
        assert_contains(ready_message(&failed), part);
    }
}

#[test]
fn the_lfs_files_of_a_submodule_arrive_too() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let (app, lib) = (git.repo("app", &[("f", "1")]), git.repo("lib", &[("a.bin", &lfs_pointer("large"))]));
    serve_objects(&lib, &["large"]);
    app.mount("lib", "../lib", &lib);
    let built = server.build(bundle("b", json!([app.include("i", json!({"git": {"recurseSubmodules": true}}))])));
    assert_eq!(files(&built)["lib/a.bin"], "large");
}

const PASSWORD: &str = "the-deploy-password";

/// Builds a repository with one LFS file, whose host leaves its LFS requests to `answer`. Returns what Ready says.
fn build_from_host(
    server: &Server,
    name: &str,
    answer: impl Fn(&http::Request) -> Vec<u8> + Send + Sync + 'static,
) -> Value {
    let git = GitServer::start();
    git.repo("r", &[("a.bin", &lfs_pointer("large"))]);
    let host = http::serve(move |request| match request.target.contains("/lfs/") {
        true => answer(&request),
        false => backend(git.root.path(), &request),
    });
    server.put(object("Secret", "git", json!({"stringData": {"username": "deploy", "password": PASSWORD}})));
    server.put(bundle(name, json!([{"name": "i", "git": {"url": format!("{host}/r"), "secretRef": {"name": "git"}}}])));
    condition(&server.until("bundle", name, |it| condition(it, "Ready")["status"] != "Unknown"), "Ready").clone()
}

fn lfs_response(status: &str, body: Value) -> Vec<u8> {
    http::response(status, "Content-Type: application/vnd.git-lfs+json\r\n", body.to_string().as_bytes())
}

/// A batch with a download from the same host, and with `fields` laid over that.
fn offer(request: &http::Request, fields: Value) -> Vec<u8> {
    let download =
        json!({"href": format!("http://{}/lfs/object?signature=the-urls-signature", request.header("host"))});
    let object = json!({"oid": digest(b"large")[7..], "actions": {"download": download}});
    lfs_response("200 OK", json!({"objects": [with(object, fields)]}))
}

#[test]
fn a_download_that_is_authenticated_already_gets_no_credentials() {
    let server = Server::start(&[]);
    for (name, flag) in [("set", json!(true)), ("cleared", json!(false)), ("absent", Value::Null)] {
        let ready = build_from_host(&server, name, move |request| match &*request.method {
            "POST" => offer(request, json!({"authenticated": flag})),
            // S3 refuses a signed URL that comes with another proof.
            _ if request.header("authorization").is_empty() != (flag == true) => {
                http::response("400 Bad Request", "", b"")
            }
            _ if request.target.contains('?') => http::response("302 Found", "Location: /lfs/moved\r\n", b""),
            _ => http::response("200 OK", "", b"large"),
        });
        assert_eq!(ready["reason"], "Succeeded", "{name}: {ready}");
    }
}

#[test]
fn a_refusal_quotes_the_server_without_what_it_was_told_in_confidence() {
    let server = Server::start(&[]);
    type Answer = fn(&http::Request) -> Vec<u8>;
    let cases: [(Answer, &str, &str); 7] = [
        (
            |_| lfs_response("403 Forbidden", json!({"message": "This repository is over its\ndata quota."})),
            "FetchFailed",
            r#"403 Forbidden, and says "This repository is over its data quota."; check the repository's LFS settings"#,
        ),
        (
            |_| lfs_response("401 Unauthorized", json!({"message": format!("{PASSWORD} has expired")})),
            "AuthenticationFailed",
            r#""*** has expired": the server answered 401"#,
        ),
        (
            |_| http::response("403 Forbidden", "", b"<html>"),
            "AuthenticationFailed",
            "403 Forbidden; check the credentials",
        ),
        (
            |request| {
                offer(
                    request,
                    json!({"actions": null, "error": {"code": 422, "message": format!("not for {PASSWORD}")}}),
                )
            },
            "FetchFailed",
            r#"refuses the object for "a.bin" with 422, and says "not for ***""#,
        ),
        (
            |request| {
                offer(request, json!({"actions": null, "error": {"code": 410, "message": "Removed by its owner"}}))
            },
            "FetchFailed",
            r#"does not have the object for "a.bin", and says "Removed by its owner""#,
        ),
        (
            |request| match &*request.method {
                "POST" => offer(request, json!({})),
                _ => lfs_response("509 Bandwidth", json!({"message": format!("No bandwidth for {}", request.target)})),
            },
            "FetchFailed",
            r#""No bandwidth for /lfs/object?***""#,
        ),
        (
            |request| match &*request.method {
                "POST" => offer(request, json!({})),
                _ => http::response("403 Forbidden", "", br#"{"message": "of another service"}"#),
            },
            "AuthenticationFailed",
            r#""a.bin": the server answered 403 Forbidden; check"#,
        ),
    ];
    for (n, (answer, reason, part)) in cases.into_iter().enumerate() {
        let ready = build_from_host(&server, &format!("b{n}"), answer);
        assert_contains(text(&ready["message"]), part);
        assert_eq!(ready["reason"], reason, "{ready}");
    }
    assert!(!server.process.log().contains(PASSWORD));
}
