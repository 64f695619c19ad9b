//! Waves through Bundles that include one another.

use serde_json::{Value, json};

use crate::support::{git::*, server::*, *};

fn of_bundle(name: &str, bundle: &str) -> Value {
    json!({"name": name, "bundle": {"name": bundle}, "toPath": name})
}

#[test]
fn a_push_to_an_included_repository_revises_every_bundle_above_it() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let (app, base) = (git.repo("app", &[("app.yaml", "a")]), git.repo("base", &[("base.yaml", "1")]));
    server.build(with(bundle("c", json!([base.include("leaf", json!({}))])), json!({"spec": {"interval": "100ms"}})));
    server.build(bundle("b", json!([of_bundle("inner", "c")])));
    let before = server.build(bundle("a", json!([app.include("app", json!({})), of_bundle("base", "b")])));
    let (cursor, old) = (server.cursor(), base.head());

    let new = base.commit(&[("base.yaml", "2")]);
    let after = server.revised("a", &before);
    assert_eq!(files(&after)["base/inner/base.yaml"], "2");
    assert_eq!(after["status"]["includes"][0], before["status"]["includes"][0]);
    assert_eq!(after["status"]["includes"][1]["commit"], format!("main@sha1:{new}"));
    assert_eq!(
        after["status"]["artifact"]["metadata"]["org.opencontainers.image.revision"],
        format!("main@sha1:{}", app.head())
    );

    let events = server.events_since(&cursor);
    assert_eq!(
        headlines(&events),
        ["bundle.revised default/a", "bundle.revised default/b", "bundle.revised default/c"]
    );
    let data = &events[0]["data"];
    assert_eq!((text(&data["revision"]), text(&data["previousRevision"])), (revision(&after), revision(&before)));
    assert_eq!(data["url"], after["status"]["artifact"]["url"]);
    let [change] = &data["changed"].as_array().unwrap()[..] else { panic!("{data}") };
    assert_eq!(change["name"], "base/inner/leaf");
    assert_eq!(
        (text(&change["previousCommit"]), text(&change["commit"])),
        (format!("main@sha1:{old}"), format!("main@sha1:{new}"))
    );
    assert_eq!(change["message"], "change base.yaml");
}

#[test]
fn a_diamond_gives_one_revision_and_none_while_a_side_fails() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("base", &[("left/f", "1"), ("right/f", "1")]);
    server.build(bundle("base", json!([repo.include("all", json!({}))])));
    for side in ["left", "right"] {
        server.build(bundle(side, json!([{"name": "base", "bundle": {"name": "base"}, "fromPath": side}])));
    }
    server.build(bundle("top", json!([of_bundle("l", "left"), of_bundle("r", "right")])));
    let revisions_of_top = |cursor: &str| {
        headlines(&server.events_since(cursor)).iter().filter(|h| *h == "bundle.revised default/top").count()
    };

    let cursor = server.cursor();
    repo.commit(&[("left/f", "2"), ("right/f", "2")]);
    let whole = server.reconcile("top");
    assert_eq!((files(&whole).into_values().collect::<String>(), revisions_of_top(&cursor)), ("22".into(), 1));

    let cursor = server.cursor();
    repo.write("left/f", "3");
    repo.remove("right");
    let held = server.reconcile("top");
    assert_eq!((revision(&held), revisions_of_top(&cursor)), (revision(&whole), 0));
    assert!(is_true(&held, "ArtifactOutdated") && !is_true(&held, "Ready"));
    assert_contains(ready_message(&held), "Bundle default/right: include \"base\": fromPath \"right\" does not exist");
    assert_eq!(files(&server.get("bundle", "left"))["f"], "3");

    repo.commit(&[("right/f", "3")]);
    let mended = server.reconcile("top");
    assert_eq!((files(&mended).into_values().collect::<String>(), revisions_of_top(&cursor)), ("33".into(), 1));
    assert!(!is_true(&mended, "ArtifactOutdated"));
}

#[test]
fn fifty_bundles_on_one_repository_cost_one_fetch_and_one_event() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("mono", &[]);
    (0..50).for_each(|n| repo.write(&format!("d{n}/f"), n.to_string()));
    repo.commit(&[]);
    for n in 0..50 {
        server.put(bundle(&format!("b{n}"), json!([repo.include("dir", json!({"fromPath": format!("d{n}")}))])));
    }
    let stored = |bundle: Value| (bundle["status"]["artifact"].clone(), bundle["status"]["includes"].clone());
    let before: Vec<_> = (0..50).map(|n| stored(server.reason("bundle", &format!("b{n}"), "Succeeded"))).collect();
    server.reconcile("b0");
    let (cursor, fetches, listings) = (server.cursor(), { git.behaviour().fetches }, { git.behaviour().listings });
    let counters = || ["store_transactions_total", "archive_runs_compressed_total"].map(|name| server.metric(name));
    let [transactions, runs] = counters();

    let commit = repo.commit(&[("d7/f", "new")]);
    let other = server.reconcile("b3");
    assert_eq!(headlines(&server.events_since(&cursor)), ["bundle.revised default/b7"]);
    assert_eq!(({ git.behaviour().fetches } - fetches, { git.behaviour().listings } - listings), (1, 1));
    assert_eq!(counters(), [transactions + 1.0, runs + 1.0]);
    assert_eq!(other["status"]["remotes"][0]["newestCommit"], format!("main@sha1:{commit}"));
    for n in (0..50).filter(|n| *n != 7) {
        assert_eq!(stored(server.get("bundle", &format!("b{n}"))), before[n]);
    }

    repo.commit(&[("README", "unrelated")]);
    server.reconcile("b3");
    server.reconcile("b3");
    assert_eq!(counters(), [transactions + 1.0, runs + 1.0]);

    let cursor = server.cursor();
    repo.remove("d9");
    let failed = server.reconcile("b9");
    assert_eq!(headlines(&server.events_since(&cursor)), ["bundle.updated default/b9"]);
    assert!(!is_true(&failed, "Ready") && is_true(&failed, "ArtifactOutdated"));
    assert_eq!(files(&failed)["f"], "9");
}

#[test]
fn a_bundle_waits_for_the_one_it_includes_and_needs_it_shared() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("base", &[("f", "1")]);
    server.put(bundle("apps/shop", json!([{"name": "base", "bundle": {"name": "platform", "namespace": "infra"}}])));
    let missing = server.reason("bundle", "apps/shop", "IncludeUnavailable");

    server.build(with(
        bundle("infra/platform", json!([repo.include("all", json!({}))])),
        json!({"spec": {"shareWith": ["other"]}}),
    ));
    let unshared = server.reconcile("apps/shop");
    assert_eq!((ready_message(&unshared), &unshared["status"]["artifact"]), (ready_message(&missing), &Value::Null));

    server.patch("bundle", "infra/platform", json!({"shareWith": ["apps"]}));
    assert_eq!(paths(&server.reason("bundle", "apps/shop", "Succeeded")), ["f"]);
    server.patch("bundle", "infra/platform", json!({"shareWith": []}));
    server.reason("bundle", "apps/shop", "IncludeUnavailable");
}

#[test]
fn an_include_cycle_stalls_only_its_members() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[("f", "1")]);
    let own = repo.include("own", json!({}));
    server.build(bundle("a", json!([own])));
    server.build(bundle("b", json!([of_bundle("a", "a")])));
    server.build(bundle("above", json!([of_bundle("b", "b")])));
    let aside = server.build(bundle("aside", json!([own])));

    server.patch("bundle", "a", json!({"includes": [own, of_bundle("b", "b")]}));
    assert_contains(
        ready_message(&server.reason("bundle", "a", "IncludeCycle")),
        "default/a -> default/b -> default/a",
    );
    assert!(is_true(&server.reason("bundle", "b", "IncludeCycle"), "Stalled"));
    assert!(!is_true(&server.reason("bundle", "above", "IncludeUnavailable"), "Stalled"));
    repo.commit(&[("f", "2")]);
    assert_ne!(revision(&server.reconcile("aside")), revision(&aside));

    server.patch("bundle", "a", json!({"includes": [own]}));
    assert_eq!(files(&server.reason("bundle", "above", "Succeeded"))["b/a/f"], "2");
}

#[test]
fn the_origin_is_the_newest_commit_of_its_repository() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let (app, other) = (git.repo("app", &[("a/1", "1"), ("b/2", "2")]), git.repo("other", &[("o", "1")]));
    let includes = json!([
        other.include("other", json!({})),
        app.include("a", json!({"fromPath": "a"})),
        app.include("b", json!({"fromPath": "b"}))
    ]);
    server.build(with(bundle("x", includes), json!({"spec": {"origin": "a"}})));
    let origin = || text(&server.reconcile("x")["status"]["artifact"]["metadata"]["org.opencontainers.image.revision"]);
    let commit = app.commit(&[("b/2", "changed")]);
    assert_eq!(origin(), format!("main@sha1:{commit}"));
    app.commit(&[("unrelated", "")]);
    other.commit(&[("o", "2")]);
    assert_eq!(origin(), format!("main@sha1:{commit}"));
}

#[test]
fn a_build_that_overruns_the_wave_is_published_later() {
    let (git, server) = (GitServer::start(), Server::start(&["--wave-timeout", "1ms"]));
    let repo = git.repo("r", &[("big/f", "1")]);
    server.build(bundle("big", json!([repo.include("big", json!({"fromPath": "big"}))])));
    server.build(bundle("above", json!([of_bundle("big", "big")])));
    let cursor = server.cursor();
    repo.write("big/noise", noise(1, 8 << 20));
    repo.commit(&[]);
    assert_eq!(paths(&server.reconcile("above")), ["big/f", "big/noise"]);
    let events = server.events_since(&cursor);
    assert_eq!(headlines(&events[..2]), ["bundle.updated default/above", "bundle.updated default/big"]);
    assert_contains(&events[1]["data"]["message"], "--wave-timeout");
}

#[test]
fn a_failure_that_overruns_the_wave_is_reported_once() {
    let (git, server) = (GitServer::start(), Server::start(&["--wave-timeout", "100ms"]));
    let large: String = (0..60_000).map(|n| format!("key{n}: value\n")).collect();
    let repo = git.repo("r", &[("a/v.yaml", &large), ("b/v.yaml", "- a list")]);
    let includes = json!([
        repo.include("a", json!({"fromPath": "a"})),
        repo.include("b", json!({"fromPath": "b", "onConflict": "Merge"}))
    ]);
    server.put(bundle("x", includes));
    server.reason("bundle", "x", "BuildFailed");
    let cursor = server.cursor();
    assert_contains(ready_message(&server.reconcile("x")), "is not a YAML map");
    assert_eq!(server.cursor(), cursor);
}

#[test]
fn an_edit_of_one_file_costs_one_small_fetch_and_one_run() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo = git.repo("r", &[]);
    (0..600).for_each(|n| repo.write(&format!("d{}/f{n}", n / 20), noise(n, 500)));
    repo.commit(&[]);
    server.build(bundle("b", json!([repo.include("all", json!({}))])));
    let counts = || {
        ["git_fetches", "archive_runs_compressed", "git_fetched_bytes"]
            .map(|name| server.metric(&format!("{name}_total")))
    };
    let [fetches, runs, bytes] = counts();
    repo.commit(&[("d7/f150", "edited")]);
    assert_eq!(files(&server.reconcile("b"))["d7/f150"], "edited");
    assert!(runs > 10.0 && counts()[2] - bytes < bytes / 100.0);
    assert_eq!(counts()[..2], [fetches + 1.0, runs + 1.0]);
}
