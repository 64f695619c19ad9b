mod flux;
mod sets;

use serde_json::{Value, json};

use super::{files, impact::*, overview::overview, tree, why};
use crate::{
    content::compose::testing::{file, listing},
    model::{
        Id, Key, Kind, Object, Revision,
        catalog::{Catalog, revisions},
        contents::Omitted,
        overview::Graph,
    },
};

const THEN: &str = "2026-01-01T00:00:00Z";

fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

fn object(kind: Kind, name: &str, fields: Value) -> Object {
    let (namespace, name) = name.split_once('/').unwrap_or(("a", name));
    let metadata = json!({"namespace": namespace, "name": name, "generation": 1});
    Object::deserialize(kind, merged(json!({"apiVersion": "", "kind": kind, "metadata": metadata}), fields)).unwrap()
}

fn condition(kind: &str, status: &str, reason: &str, message: &str) -> Value {
    json!({"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": THEN})
}

fn ready() -> Value {
    let conditions = [condition("Ready", "True", "Succeeded", "fine")];
    json!({"observedGeneration": 1, "conditions": conditions, "stamp": "s", "observedStamp": "s", "observedInput": "i", "appliedInput": "i"})
}

fn failing(reason: &str, message: &str) -> Value {
    json!({"observedGeneration": 1, "conditions": [condition("Ready", "False", reason, message)]})
}

fn unfetched(message: &str) -> Value {
    merged(failing("FetchFailed", "any text"), json!({"blame": {"include": "i", "message": message}}))
}

fn waiting(reason: &str, object: &str) -> Value {
    json!({"waitingFor": {"reason": reason, "message": "", "object": object}})
}

/// `source` is the name of a Bundle, or `git`.
fn bundle(name: &str, source: &str, spec: Value, status: Value) -> Object {
    let include = match source {
        "git" => json!({"name": "i", "git": {"url": "https://example.com/r"}}),
        _ => json!({"name": "i", "bundle": {"name": source}}),
    };
    let artifact = json!({"revision": "r", "digest": "d", "url": "u", "path": "p", "lastUpdateTime": THEN});
    let status = merged(json!({"artifact": artifact}), status);
    object(Kind::Bundle, name, json!({"spec": merged(json!({"includes": [include]}), spec), "status": status}))
}

fn consumer(name: &str, spec: Value, status: Value) -> Object {
    let base = json!({"bundleRef": {"name": "b"}, "target": {"command": {"name": "c"}}});
    object(Kind::Consumer, name, json!({"spec": merged(base, spec), "status": status}))
}

fn after(name: &str) -> Value {
    json!({"dependsOn": [{"name": name}]})
}

fn catalog(objects: impl IntoIterator<Item = Object>) -> Catalog {
    let mut catalog = Catalog::default();
    objects.into_iter().for_each(|object| catalog.put(object));
    catalog
}

fn graph(objects: impl IntoIterator<Item = Object>) -> Graph {
    let all = [bundle("b", "git", json!({}), ready())].into_iter().chain(objects);
    overview(&catalog(all), None, |id| id.key.namespace == "a")
}

/// The chain from the Consumer `top`.
fn why(objects: impl IntoIterator<Item = Object>) -> String {
    let graph = graph(objects);
    let steps = why::chain(&graph, "consumer/a/top").into_iter();
    steps.map(|node| format!("{}:{}", node.name, node.standing.reason)).collect::<Vec<_>>().join(" ")
}

fn top_after(name: &str) -> Object {
    consumer("top", after(name), waiting("DependencyNotReady", &format!("consumer/a/{name}")))
}

#[test]
fn why_ends_at_a_dependency_that_failed_is_suspended_or_has_no_agent() {
    for (spec, status, reason) in [
        (json!({}), failing("ApplyFailed", "exit 3"), "ApplyFailed"),
        (json!({}), failing("RetriesExceeded", "exit 3"), "RetriesExceeded"),
        (json!({"suspend": true}), json!({}), "Suspended"),
        (json!({}), json!({}), "AgentPending"),
        (json!({}), merged(ready(), json!({"stamp": "newer"})), "AgentPending"),
        (json!({}), failing("DependencyNotReady", "that wait is over"), "AgentPending"),
        (json!({}), waiting("DependencyCycle", "consumer/a/db"), "DependencyCycle"),
        (json!({}), waiting("ValuesNotFound", "secret/a/s"), "ValuesNotFound"),
    ] {
        assert_eq!(why([top_after("db"), consumer("db", spec, status)]), format!("top:DependencyNotReady db:{reason}"));
    }
}

#[test]
fn why_passes_through_an_idle_dependency_whose_status_names_no_wait() {
    let objects = [top_after("idle"), consumer("idle", after("db"), ready()), consumer("db", json!({}), json!({}))];
    assert_eq!(why(objects), "top:DependencyNotReady idle:Succeeded db:AgentPending");
}

#[test]
fn why_follows_includes_to_a_failing_fetch_and_to_a_pin() {
    let top = || consumer("top", json!({}), ready());
    let objects = [
        top(),
        bundle("b", "base", json!({}), unfetched("Bundle a/base: include \"i\": down")),
        bundle("base", "git", json!({}), unfetched("down")),
    ];
    assert_eq!(why(objects.clone()), "top:Succeeded b:FetchFailed base:FetchFailed");
    assert_eq!(graph(objects).by_id()["source/https://example.com/r"].standing.message, "down");
    let pinned = [top(), bundle("b", "base", json!({}), ready()), bundle("base", "git", json!({"pin": "r"}), ready())];
    assert_eq!(why(pinned), "top:Succeeded b:Succeeded base:Pinned");
    assert_eq!(why([top()]), "top:Succeeded");
}

#[test]
fn a_bundle_whose_stored_status_blames_nothing_is_its_own_root_cause() {
    let failed = bundle("b", "git", json!({}), failing("FetchFailed", "include \"i\": down"));
    let objects = [consumer("top", json!({}), ready()), failed];
    assert_eq!(why(objects.clone()), "top:Succeeded b:FetchFailed");
    let graph = graph(objects);
    let found = &graph.by_id()["bundle/a/b"].standing;
    assert_eq!((&*found.message, &found.cause), ("include \"i\": down", &None));
}

#[test]
fn why_tells_what_is_missing_from_what_is_hidden_or_not_shared() {
    let top = |namespace: &str| {
        let spec = json!({"dependsOn": [{"name": "db", "namespace": namespace}]});
        consumer("top", spec, waiting("DependencyNotFound", &format!("consumer/{namespace}/db")))
    };
    assert_eq!(why([top("a")]), "top:DependencyNotFound db:NotFound");
    assert_eq!(why([top("other")]), "top:DependencyNotFound");
    assert_eq!(why([top("other"), consumer("other/db", json!({}), json!({}))]), "top:DependencyNotFound");
    // What is not shared is not the cause, however it fares itself.
    let stuck = consumer("other/db", json!({}), waiting("BundleNotFound", "bundle/other/b"));
    assert_eq!(why([top("other"), stuck]), "top:DependencyNotFound");
}

#[test]
fn only_the_edges_of_a_cycle_are_marked() {
    let graph =
        graph([("x", "y"), ("y", "z"), ("z", "x"), ("top", "x")].map(|(a, b)| consumer(a, after(b), json!({}))));
    let marked = graph.edges.iter().filter(|edge| edge.cycle).map(|edge| format!("{}{}", edge.from, edge.to));
    assert_eq!(marked.map(|ends| ends.replace("consumer/a/", "")).collect::<Vec<_>>(), ["xz", "yx", "zy"]);
}

#[test]
fn the_tree_has_consumers_in_order_and_survives_a_cycle() {
    let graph = graph([
        consumer("app", after("db"), ready()),
        consumer("db", json!({}), ready()),
        bundle("x", "y", json!({}), ready()),
        bundle("y", "x", json!({}), ready()),
    ]);
    let lines = |focus| {
        let rows = tree::rows(&graph, focus).into_iter();
        rows.map(|row| row.branch + &row.node.name + if row.is_repeat { "*" } else { "" }).collect::<Vec<_>>()
    };
    assert_eq!(lines(None), ["https://example.com/r", "└─ b", "   ├─ db", "   └─ app", "x", "└─ y", "   └─ x*"]);
    assert_eq!(lines(Some("consumer/a/db")), ["https://example.com/r", "└─ b", "   └─ db"]);
}

#[test]
fn revisions_are_found_by_either_start() {
    let names = ["bundle+3@sha256:aaaa3", "bundle+2@sha256:aaaa2", "bundle+1@sha256:bbbb1"];
    let history: [Revision; 3] = names.map(|name| {
        let record = json!({"revision": name, "digest": "", "size": 0, "createdAt": THEN, "includes": []});
        serde_json::from_value(record).unwrap()
    });
    for wanted in ["bbbb", "bundle+1", names[2]] {
        assert_eq!(revisions::find(&history, wanted).unwrap().revision, names[2]);
    }
    assert!(revisions::find(&history, "aaaa").unwrap_err().contains("several"));
    assert!(revisions::find(&history, "cccc").unwrap_err().contains("no retained"));
    assert!(revisions::find(&history, "").unwrap_err().contains("at least four"));
    assert!(revisions::Comparison::default().pair(&[]).is_err());
    assert!(revisions::rollback_target(&[]).is_err());
}

#[test]
fn files_differ_by_bytes_or_mode_and_only_text_gets_a_patch() {
    let script = crate::content::compose::File { executable: true, ..file("mode", "x") };
    let old = listing([file("edited", "1\n"), file("gone", "1\n"), file("mode", "x"), file("same", "1")]);
    let new = listing([
        file("binary", [0]),
        file("edited", "2\n"),
        file("huge", [b'x'].repeat(2 << 20)),
        script,
        file("same", "1"),
    ]);
    assert_eq!(files::patch("", "a\rb\n"), "@@ -0,0 +1 @@\n+a\rb\n");
    assert!(files::patch("a\n", "a").ends_with("+a\n\\ No newline at end of file\n"));
    let diffs: Vec<_> = files::differing(&old, &new).map(|pair| pair.diff().unwrap()).collect();
    assert_eq!(
        diffs.iter().map(|diff| (&*diff.path, &*diff.patch, diff.omitted)).collect::<Vec<_>>(),
        [
            ("binary", "", Some(Omitted::Binary)),
            ("edited", "@@ -1 +1 @@\n-1\n+2\n", None),
            ("gone", "@@ -1 +0,0 @@\n-1\n", None),
            ("huge", "", Some(Omitted::TooLarge)),
            ("mode", "", None),
        ]
    );
}

#[test]
fn an_edit_reaches_includers_unless_they_are_held() {
    let includers = [("b", "base", ""), ("held", "base", "r"), ("behind", "held", "")];
    let mut before = catalog(includers.map(|(name, source, pin)| bundle(name, source, json!({"pin": pin}), ready())));
    before.put(bundle("base", "git", json!({}), ready()));
    let mut after = before.clone();
    after.put(bundle("base", "git", json!({"interval": "1h"}), ready()));
    assert!(touched_bundles(&before, &after).is_empty());
    after.put(bundle("base", "other", json!({}), ready()));
    assert_eq!(touched_bundles(&before, &after), [Key::new("a", "b"), Key::new("a", "base")].into());
}

#[test]
fn a_consumer_runs_for_its_own_path_spec_and_values() {
    let uses = |kind: &str| json!({"path": "other", "valuesFrom": [{"kind": kind, "name": "v"}]});
    let map = |value: &str| object(Kind::ConfigMap, "v", json!({"data": {"k": value}}));
    let cases = [
        ("below", json!({"path": "./web/"}), Effect::Runs),
        ("beside", json!({"path": "we"}), Effect::Unchanged),
        ("map", uses("ConfigMap"), Effect::Runs),
        ("overlay", json!({"path": "other", "target": {"kubernetes": {}}}), Effect::MayRun),
        ("secret", uses("Secret"), Effect::MayRun),
        ("suspended", json!({"suspend": true}), Effect::Blocked),
        ("typo", after("nobody"), Effect::Blocked),
        ("waits", after("typo"), Effect::MayRun),
    ];
    let mut before = catalog(cases.clone().map(|(name, spec, _)| consumer(name, spec, ready())));
    before.put(consumer("elsewhere", json!({"bundleRef": {"name": "c"}}), ready()));
    before.put(map("1"));
    before.put(bundle("b", "git", json!({}), ready()));
    let mut after = before.clone();
    after.put(map("2"));
    let changes = Changes {
        files: [(Key::new("a", "b"), vec!["web/f".to_owned()])].into(),
        uncompared: [Id::new(Kind::Secret, Key::new("a", "v"))].into(),
        ..Changes::default()
    };
    let mut found: Vec<_> = consumers(&before, &after, &changes).into_iter().map(|it| (it.name, it.effect)).collect();
    found.sort();
    assert_eq!(found, cases.map(|(name, _, effect)| (name.to_owned(), effect)));
}

#[test]
fn a_preview_does_not_promise_a_run_that_a_present_state_prevents() {
    let elsewhere = || json!({"bundleRef": {"name": "c"}});
    let values = json!({"valuesFrom": [{"kind": "ConfigMap", "name": "v"}]});
    let once = json!({"dependsOn": [{"name": "once-fine", "once": true}]});
    let cases = [
        ("after-fine", after("fine"), ready(), Effect::Runs),
        ("after-once", once, ready(), Effect::Runs),
        ("after-stalled", after("stalled"), ready(), Effect::MayRun),
        ("gave-up", json!({}), failing("RetriesExceeded", ""), Effect::Runs),
        ("invalid", json!({}), failing("InvalidSpec", ""), Effect::Blocked),
        ("no-values", values, waiting("ValuesNotFound", "configmap/a/v"), Effect::Blocked),
        ("silent", json!({}), failing("AgentSilent", ""), Effect::MayRun),
    ];
    let mut before = catalog(cases.clone().map(|(name, spec, status, _)| consumer(name, spec, status)));
    before.put(bundle("b", "git", json!({}), ready()));
    before.put(consumer("fine", elsewhere(), ready()));
    before.put(consumer("stalled", elsewhere(), failing("RetriesExceeded", "")));
    before.put(consumer("once-fine", elsewhere(), merged(failing("ApplyFailed", ""), json!({"firstReadyAt": THEN}))));
    let changes = Changes { files: [(Key::new("a", "b"), vec!["f".to_owned()])].into(), ..Changes::default() };
    let effects = |after: &Catalog| {
        let found = consumers(&before, after, &changes).into_iter().map(|it| (it.name, it.effect));
        found.collect::<std::collections::BTreeMap<_, _>>()
    };
    assert_eq!(effects(&before), cases.map(|(name, .., effect)| (name.to_owned(), effect)).into());
    let mut supplied = before.clone();
    supplied.put(object(Kind::ConfigMap, "v", json!({"data": {}})));
    assert_eq!(effects(&supplied)["no-values"], Effect::Runs);
}
