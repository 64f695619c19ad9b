use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::model::{Id, Kind, Object, catalog::Runtime};

fn entry(kind: &str, namespace: &str, name: &str) -> InventoryEntry {
    InventoryEntry { api_version: "v1".into(), kind: kind.into(), namespace: namespace.into(), name: name.into() }
}

/// A Consumer beside the asker, which is `default/asker` in the cluster `here`.
#[derive(Clone)]
struct Other {
    namespace: &'static str,
    url: &'static str,
    agent: &'static str,
    cluster: Option<&'static str>,
    /// The stamp of its footprint. Its present one is `now`.
    rendered: Option<&'static str>,
    renders_it: bool,
    has_applied_it: bool,
}

const NEIGHBOUR: Other = Other {
    namespace: "default",
    url: "git@git.example.com:fleet.git",
    agent: "default",
    cluster: Some("here"),
    rendered: Some("now"),
    renders_it: false,
    has_applied_it: false,
};
const STRANGER: Other = Other { namespace: "tenant", url: "https://git.example.com/tenant.git", ..NEIGHBOUR };

fn add(catalog: &mut Catalog, name: &str, other: &Other) {
    let (map, Other { namespace, url, agent, .. }) = (entry("ConfigMap", "shop", "map"), other);
    let mut put = |kind: Kind, spec: Value, status: Value| {
        let metadata = json!({"name": name, "namespace": namespace});
        let json =
            json!({"apiVersion": "sheaf.dev/v1", "kind": kind, "metadata": metadata, "spec": spec, "status": status});
        catalog.put(Object::deserialize(kind, json).unwrap());
    };
    let artifact = json!({"revision": "r", "digest": "d", "url": "u", "path": "p", "size": 1, "lastUpdateTime": "2026-01-01T00:00:00Z"});
    put(Kind::Bundle, json!({"includes": [{"name": "i", "git": {"url": url}}]}), json!({"artifact": artifact}));
    let spec = json!({"bundleRef": {"name": name}, "agent": agent, "target": {"kubernetes": {}}});
    put(
        Kind::Consumer,
        spec,
        json!({"stamp": "now", "inventory": Vec::from_iter(other.has_applied_it.then_some(&map))}),
    );
    let footprint = other.rendered.map(|stamp| Footprint {
        stamp: stamp.into(),
        cluster: other.cluster.map(str::to_owned),
        objects: Some(other.renders_it.then_some(&map).into_iter().collect()),
        ..Footprint::default()
    });
    catalog
        .runtimes
        .insert(Key::new(*namespace, name), Runtime { footprint: footprint.map(Arc::new), ..Runtime::default() });
}

/// On the ConfigMap `shop/map`, and on its Namespace.
fn verdicts(other: &Other, stamp: &str) -> Vec<Verdict> {
    verdicts_after(other, stamp, |_| {})
}

fn verdicts_after(other: &Other, stamp: &str, edit: impl FnOnce(&mut Catalog)) -> Vec<Verdict> {
    let mut catalog = Catalog::default();
    add(&mut catalog, "asker", &Other { url: "https://git.example.com/fleet", ..NEIGHBOUR });
    add(&mut catalog, "other", other);
    edit(&mut catalog);
    let candidates = [entry("ConfigMap", "shop", "map"), entry("Namespace", "", "shop")];
    let candidates = candidates.map(|object| Candidate { object, uid: "uid".into(), defines: None }).into();
    let request = PruneRequest { stamp: Some(stamp.into()), cluster: Some("here".into()), candidates };
    judge_pruning(&catalog, &Key::new("default", "asker"), &request, &Some(BTreeMap::new())).unwrap()
}

fn gist(verdict: &Verdict) -> String {
    match verdict {
        Verdict::Delete => "Delete".into(),
        Verdict::HandOver { to } => to.clone(),
        Verdict::Keep { outlook, .. } => format!("{outlook:?}"),
    }
}

#[test]
fn only_a_consumer_that_could_receive_an_object_keeps_it() {
    let wants = |other: Other| Other { renders_it: true, ..other };
    let has = |other: Other| Other { has_applied_it: true, ..wants(other) };
    for (index, (other, expected)) in [
        (NEIGHBOUR, ["Delete", "Delete"]),
        (wants(NEIGHBOUR), ["Soon", "InUse"]),
        (has(NEIGHBOUR), ["default/other", "InUse"]),
        (Other { has_applied_it: true, ..NEIGHBOUR }, ["Delete", "Soon"]),
        (Other { rendered: None, ..NEIGHBOUR }, ["Soon", "Soon"]),
        (Other { rendered: Some("before"), ..has(NEIGHBOUR) }, ["Soon", "Soon"]),
        (Other { cluster: Some("elsewhere"), rendered: Some("before"), ..has(NEIGHBOUR) }, ["Delete", "Delete"]),
        (Other { cluster: None, ..has(NEIGHBOUR) }, ["default/other", "InUse"]),
        (Other { cluster: None, agent: "remote", ..has(NEIGHBOUR) }, ["InUse", "InUse"]),
        (Other { url: STRANGER.url, rendered: None, ..NEIGHBOUR }, ["Delete", "Delete"]),
        (Other { url: STRANGER.url, ..wants(NEIGHBOUR) }, ["Soon", "InUse"]),
        (Other { url: NEIGHBOUR.url, ..wants(STRANGER) }, ["Soon", "InUse"]),
        (wants(STRANGER), ["Delete", "Delete"]),
        (has(STRANGER), ["tenant/other", "Delete"]),
    ]
    .into_iter()
    .enumerate()
    {
        assert_eq!(verdicts(&other, "now").iter().map(gist).collect::<Vec<_>>(), expected, "case {index}");
    }
}

#[test]
fn an_outdated_render_deletes_nothing_and_another_namespace_is_not_named() {
    assert_eq!(verdicts(&NEIGHBOUR, "before").iter().map(gist).collect::<Vec<_>>(), ["Soon", "Soon"]);
    let hidden = format!("{:?}", verdicts(&Other { url: NEIGHBOUR.url, rendered: None, ..STRANGER }, "now"));
    assert!(hidden.contains("a Consumer of another namespace") && !hidden.contains("tenant"), "{hidden}");
}

/// Replaces fields of a Bundle's spec.
fn respecify(catalog: &mut Catalog, name: &str, fields: &Value) {
    let mut bundle = json!(catalog.bundle(&Key::new("default", name)));
    bundle["spec"].as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    catalog.put(Object::deserialize(Kind::Bundle, bundle).unwrap());
}

#[test]
fn a_bundle_that_is_held_or_cannot_poll_keeps_objects_only_if_the_commit_could_have_been_for_it() {
    let git = |url: &str, reference: Value| json!({"name": "git", "git": {"url": url, "ref": reference}});
    let without_its_secret =
        |url: &str| json!({"name": "locked", "git": {"url": url, "secretRef": {"name": "absent"}}});
    let (fleet, base) = (NEIGHBOUR.url, json!({"name": "base", "bundle": {"name": "other"}}));
    for (asker, other, expected) in [
        (json!({}), json!({"suspend": true}), "Later"),
        (json!({}), json!({"pin": "r"}), "Later"),
        (json!({"pin": "r"}), json!({}), "Delete"),
        (json!({}), json!({"includes": [without_its_secret(fleet)]}), "Later"),
        (json!({}), json!({"includes": [git(fleet, json!({})), without_its_secret(STRANGER.url)]}), "Delete"),
        (json!({}), json!({"pin": "r", "includes": [git(fleet, json!({"name": "refs/heads/main"}))]}), "Later"),
        (json!({}), json!({"pin": "r", "includes": [git(fleet, json!({"tag": "v1"}))]}), "Delete"),
        (
            json!({"includes": [git(fleet, json!({"branch": "main"}))]}),
            json!({"pin": "r", "includes": [git(fleet, json!({"branch": "preview"}))]}),
            "Delete",
        ),
        (json!({"includes": [git(fleet, json!({})), base]}), json!({"pin": "r"}), "Later"),
        (json!({"includes": [git(STRANGER.url, json!({})), base]}), json!({"pin": "r"}), "Delete"),
    ] {
        let edit = |catalog: &mut Catalog| {
            respecify(catalog, "asker", &asker);
            respecify(catalog, "other", &other);
        };
        assert_eq!(gist(&verdicts_after(&NEIGHBOUR, "now", edit)[0]), expected, "{asker} {other}");
    }
}

#[test]
fn a_consumer_whose_bundle_is_missing_stays_in_the_wave_that_it_was_in() {
    for (other, expected) in [(NEIGHBOUR, "Later"), (Other { url: STRANGER.url, ..NEIGHBOUR }, "Delete")] {
        let edit = |catalog: &mut Catalog| {
            let key = Key::new("default", "other");
            catalog.runtimes[&key].sources = sources(catalog, catalog.consumer(&key).unwrap());
            catalog.remove(&Id::new(Kind::Bundle, key));
        };
        assert_eq!(gist(&verdicts_after(&other, "now", edit)[0]), expected);
    }
}

#[test]
fn a_failing_render_keeps_only_what_a_deleted_consumer_no_longer_rendered() {
    for (stamp, pin, expected) in
        [("now", "", ["Delete", "Later"]), ("before", "", ["Soon", "Soon"]), ("now", "r", ["Later", "Later"])]
    {
        let mut catalog = Catalog::default();
        add(&mut catalog, "asker", &Other { renders_it: true, ..NEIGHBOUR });
        add(&mut catalog, "other", &NEIGHBOUR);
        respecify(&mut catalog, "other", &json!({"pin": pin}));
        let failed = Footprint { stamp: stamp.into(), has_failed: true, ..Footprint::default() };
        catalog.runtimes[&Key::new("default", "other")].footprint = Some(Arc::new(failed));
        let key = Key::new("default", "asker");
        let mut asker = Consumer::clone(catalog.consumer(&key).unwrap());
        asker.metadata.deletion_timestamp = Some(Default::default());
        catalog.put(asker);
        let candidate = |name| Candidate { object: entry("ConfigMap", "shop", name), uid: "uid".into(), defines: None };
        let request = PruneRequest { stamp: None, cluster: None, candidates: ["map", "dropped"].map(candidate).into() };
        let verdicts = judge_pruning(&catalog, &key, &request, &Some(BTreeMap::new())).unwrap();
        assert_eq!(verdicts.iter().map(gist).collect::<Vec<_>>(), expected, "{stamp} {pin}");
    }
}

#[test]
fn a_deletion_that_is_dated_to_the_second_trusts_no_poll_of_that_second() {
    let mut catalog = Catalog::default();
    add(&mut catalog, "asker", &NEIGHBOUR);
    let mut asker = Consumer::clone(catalog.consumer(&Key::new("default", "asker")).unwrap());
    for (deleted, since) in [("04", "05"), ("04.5", "04.5")] {
        let [deleted, since] = [deleted, since].map(|second| format!("2026-01-01T00:00:{second}Z").parse().unwrap());
        asker.metadata.deletion_timestamp = Some(deleted);
        assert_eq!(Wave::of(&catalog, &asker).since, since);
    }
}
