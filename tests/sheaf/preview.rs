//! `diff -f`.

use serde_json::{Value, json};

use crate::{
    explain::squeezed,
    rig::Rig,
    support::{git::*, process::*, server::*, *},
};

fn diff(server: &Server, objects: &[Value], flags: &[&str]) -> Ran {
    let manifests: String = objects.iter().map(|object| format!("--- {object}\n")).collect();
    run_with_input(server.client().args(["diff", "-f", "-"]).args(flags), manifests)
}

#[test]
fn it_foretells_the_revisions_and_the_runs_and_changes_nothing() {
    let rig = Rig::new(&[("web/version", "1\n"), ("db/version", "1\n")]);
    let (server, other) = (&rig.server, rig.git.repo("other", &[("extra", "x")]));
    server.build(bundle("side", json!([other.include("i", json!({}))])));
    let includes =
        json!([{"name": "b", "bundle": {"name": "b"}, "toPath": "base"}, {"name": "s", "bundle": {"name": "side"}}]);
    server.build(bundle("outer", includes));
    for (name, bundle, path) in
        [("web", "b", "web"), ("db", "b", "db"), ("far", "outer", "base/web"), ("apart", "side", "")]
    {
        rig.consume(name, bundle, json!({"path": path}));
        rig.settled(name);
    }
    let unchanged = diff(server, &[server.get("bundle", "b"), server.get("consumer", "web")], &["--exit-code"]);
    assert_eq!((&*unchanged.err.clone(), &*unchanged.ok()), ("no differences\n", ""));

    rig.repo.git(&["checkout", "-qb", "proposed"]);
    rig.repo.commit(&[("web/version", "2\n")]);
    rig.repo.git(&["checkout", "-q", "main"]);
    // An included Bundle comes from the server, not from its repository.
    std::fs::remove_dir_all(&other.dir).unwrap();
    let proposed = [bundle("b", json!([rig.repo.include("all", json!({"git": {"ref": {"branch": "proposed"}}}))]))];
    let cursor = server.cursor();
    let out = squeezed(&diff(server, &proposed, &[]).ok());
    for part in [
        "+ branch: proposed\n",
        "+++ b/base/web/version\n@@ -1 +1 @@\n-1\n+2\n",
        "default/web yes 1 file changes under web\n",
        "default/far yes 1 file changes under base/web\n",
        "default/db no nothing changes under db\n",
    ] {
        assert_contains(&out, part);
    }
    assert!(!out.contains("apart"), "{out}");
    let preview = diff(server, &proposed, &["-ojson", "--exit-code"]);
    assert_eq!((preview.code, server.cursor()), (Some(1), cursor));

    let (preview, runs) = (serde_json::from_str::<Value>(&preview.out).unwrap(), rig.journal().len());
    server.put(proposed[0].clone());
    for foretold in preview["bundles"].as_array().unwrap() {
        server.until("bundle", &text(&foretold["name"]), |bundle| foretold["to"] == revision(bundle));
    }
    for name in ["web", "db", "far"] {
        rig.settled(name);
    }
    let mut ran = rig.journal().split_off(runs);
    ran.sort();
    assert_eq!(ran, ["far 2", "web 2"]);

    let back = with(proposed[0].clone(), json!({"spec": {"pin": preview["bundles"][0]["from"]}}));
    assert_contains(diff(server, &[back], &[]).ok(), "+++ b/base/web/version\n@@ -1 +1 @@\n-2\n+1\n");
}

#[test]
fn a_reader_sees_values_of_configmaps_but_never_of_secrets() {
    let server = Server::with_tokens(&[grant("reader", "reader", "default")], |_| {});
    let data = |value: &str| {
        let note = json!({"annotations": {"copy": format!("hidden-{value}")}});
        let secret = json!({"metadata": note, "stringData": {value: format!("hidden-{value}")}});
        [object("ConfigMap", "v", json!({"data": {"k": value}})), object("Secret", "v", secret)]
    };
    for object in data("old") {
        server.put(object);
    }
    server.put(bundle("b", json!([{"name": "i", "bundle": {"name": "none"}}])));
    for kind in ["ConfigMap", "Secret"] {
        let spec = json!({"valuesFrom": [{"kind": kind, "name": "v"}], "target": {"command": {"name": "c"}}});
        server.put(consumer(&kind.to_lowercase(), "b", spec));
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "items": data("new")}).to_string();
    let ran = run_with_input(server.client().env("SHEAF_TOKEN", token("reader")).args(["diff", "-f", "-"]), list);
    let out = squeezed(&ran.ok());
    for part in ["- k: old\n+ k: new\n", "default/configmap yes", "default/secret maybe", "are not compared"] {
        assert_contains(&out, part);
    }
    assert!(!out.contains("hidden") && !out.contains("aGlkZGVu"), "{out}");
    diff(&server, &data("old")[1..], &["--exit-code"]).fails(1);
}

#[test]
fn what_would_not_build_fails_with_its_cause() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "1\n")]);
    let stored = server.build(bundle("b", json!([repo.include("i", json!({}))])));
    server.build(bundle("outer", json!([{"name": "i", "bundle": {"name": "b"}, "select": ["f"]}])));
    for (spec, cause) in [
        (
            json!({"includes": [repo.include("i", json!({"toPath": "g", "fromPath": "f"}))]}),
            "Bundle default/outer cannot",
        ),
        (json!({"includes": [{"name": "i", "bundle": {"name": "outer"}}]}), "form a cycle"),
        (json!({"includes": [{"name": "i", "bundle": {"name": "none"}}]}), "default/none does not exist"),
        (json!({"pin": "bundle+0@sha256:0"}), "no retained revision"),
    ] {
        assert_contains(diff(&server, &[with(stored.clone(), json!({"spec": spec}))], &[]).fails(1), cause);
    }
    diff(&server, &[with(stored.clone(), json!({"spec": {"typo": 1}}))], &[]).fails(2);

    repo.write("f", "not committed\n");
    let source = format!("--source=i={}", repo.dir.display());
    [(".gitignore", "*.env\nbuilt/"), ("new/local.env", "private"), ("built/f", "private")]
        .into_iter()
        .for_each(|(path, text)| repo.write(path, text));
    server.build(bundle("unrelated", json!([git.repo("other", &[("g", "1\n")]).include("i", json!({}))])));
    let out = diff(&server, &[stored], &[&source]).ok();
    assert!(out.contains("-1\n+not committed\n") && !out.contains("private") && !out.contains("unrelated"), "{out}");
}

#[test]
fn without_kustomize_it_says_so_and_still_clears_the_overlays_that_read_no_change() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let secret = |value: &str| format!("{{kind: Secret, stringData: {{k: {value}}}}}");
    let repo = git.repo("r", &[("web/secret.yaml", &secret("pw-old")), ("db/map.yaml", "")]);
    let stored = [server.build(bundle("b", json!([repo.include("i", json!({}))])))];
    for name in ["web", "db"] {
        server.put(consumer(name, "b", json!({"path": name, "target": {"kubernetes": {}}})));
    }
    repo.write("web/secret.yaml", secret("pw-new"));
    let flags = [&*format!("--source=i={}", repo.dir.display()), "--kustomize=no-such-program"];
    let ran = diff(&server, &stored, &flags);
    assert_contains(&ran.err, "nothing was rendered, since no-such-program was not found");
    let out = squeezed(&ran.ok());
    for part in
        ["default/web maybe 1 file changes", "default/db no its objects stay the same", "Its lines are not shown"]
    {
        assert_contains(&out, part);
    }
    assert!(!out.contains("pw-"), "{out}");
    assert_contains(diff(&server, &stored, &[flags[0], flags[1], "--show-secret-files"]).ok(), "pw-new");
    assert_contains(server.cli("diff bundle/b -o markdown").fails(2), "give -f");
}
