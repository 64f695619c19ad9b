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
