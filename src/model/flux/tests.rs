use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::*;
use crate::model::{Id, Key, Kind, Timestamp};

const KUSTOMIZATIONS: Collection = Collection::Objects(Kind::Kustomization);
const RELEASES: Collection = Collection::Objects(Kind::HelmRelease);
const REPOSITORIES: Collection = Collection::Sources(FluxKind::GitRepository);
const MAPS: Collection = Collection::Objects(Kind::ConfigMap);

fn merge(base: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) if base.is_object() => fields.into_iter().for_each(|(key, it)| merge(&mut base[key], it)),
        other => *base = other,
    }
}

fn with(mut base: Value, patch: Value) -> Value {
    merge(&mut base, patch);
    base
}

fn ready(status: &str, reason: &str, message: &str) -> Value {
    json!({"conditions": [{"type": "Ready", "status": status, "reason": reason, "message": message}]})
}

fn applied(revision: &str) -> Value {
    let fields = json!({"observedGeneration": 1, "lastAppliedRevision": revision, "lastAttemptedRevision": revision});
    json!({"status": with(ready("True", "ReconciliationSucceeded", ""), fields)})
}

fn failed(reason: &str, message: &str) -> Value {
    json!({"status": ready("False", reason, message)})
}

fn kustomization(source: &str, dependencies: &[&str], fields: Value) -> Value {
    let edges: Vec<Value> = dependencies.iter().map(|name| json!({"name": name})).collect();
    with(json!({"spec": {"sourceRef": {"kind": "GitRepository", "name": source}, "dependsOn": edges}}), fields)
}

fn source(revision: &str) -> Value {
    json!({"status": {"observedGeneration": 1, "artifact": {"revision": revision}}})
}

#[derive(Default)]
struct World {
    fleet: Fleet,
    version: u64,
}

impl World {
    fn put(&mut self, collection: Collection, name: &str, fields: Value) -> BTreeSet<Id> {
        self.version += 1;
        let metadata = json!({"namespace": "n", "name": name, "uid": name, "generation": 1, "resourceVersion": self.version.to_string()});
        self.fleet.observe(collection, Key::new("n", name), &with(json!({"metadata": metadata}), fields)).unwrap();
        self.fleet.settle()
    }

    fn poke(&self, name: &str) -> Option<Poke> {
        wake_up(&self.fleet, self.fleet.applier(&id(name))?)
    }

    fn cause(&self, name: &str) -> Option<&'static str> {
        self.poke(name).map(|poke| poke.cause.word())
    }

    fn summary(&self, id: &Id, before: Option<&FluxObject>) -> FluxObject {
        summarize(&self.fleet, id, before, Timestamp::UNIX_EPOCH).unwrap()
    }
}

fn id(name: &str) -> Id {
    Id::new(Kind::Kustomization, Key::new("n", name))
}

#[test]
fn a_dependent_is_woken_when_flux_would_accept_its_last_dependency() {
    let waiting = || failed("DependencyNotReady", "");
    let edited = with(applied("2"), json!({"metadata": {"generation": 2}}));
    let suspended = with(applied("2"), json!({"spec": {"suspend": true}}));
    for (dependency, cause) in [
        (kustomization("r", &[], applied("2")), Some("dependency")),
        (kustomization("r", &[], suspended), Some("dependency")),
        (kustomization("other", &[], applied("1")), Some("dependency")),
        (kustomization("r", &[], applied("1")), None),
        (kustomization("r", &[], edited), None),
        (kustomization("r", &[], with(applied("2"), waiting())), None),
        (kustomization("r", &["c"], applied("2")), None),
    ] {
        let mut world = World::default();
        world.put(REPOSITORIES, "r", source("2"));
        world.put(KUSTOMIZATIONS, "c", kustomization("r", &["a", "b"], waiting()));
        world.put(KUSTOMIZATIONS, "a", dependency.clone());
        assert_eq!(world.cause("c"), None);
        assert!(world.put(KUSTOMIZATIONS, "b", kustomization("r", &[], applied("2"))).contains(&id("c")));
        assert_eq!(world.cause("c"), cause, "{dependency}");
    }
}

#[test]
fn one_cause_has_one_token_and_some_objects_are_never_poked() {
    let mut world = World::default();
    world.put(REPOSITORIES, "r", source("1"));
    world.put(KUSTOMIZATIONS, "a", kustomization("r", &[], applied("1")));
    let waiting = kustomization("r", &["a"], failed("DependencyNotReady", ""));
    world.put(KUSTOMIZATIONS, "b", waiting.clone());
    let token = world.poke("b").unwrap().token;
    let annotated = |annotations: Value| json!({"metadata": {"annotations": annotations}});
    for change in [
        annotated(json!({"reconcile.fluxcd.io/requestedAt": token})),
        json!({"status": {"lastHandledReconcileAt": token}}),
        annotated(json!({"sheaf.dev/wake": "disabled"})),
        annotated(json!({"reconcile.fluxcd.io/requestedAt": "now", "reconcile.fluxcd.io/forceAt": "now"})),
        json!({"spec": {"suspend": true}}),
        json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
        json!({"status": ready("Unknown", "Progressing", "")}),
    ] {
        world.put(KUSTOMIZATIONS, "b", with(waiting.clone(), change.clone()));
        assert_eq!(world.poke("b"), None, "{change}");
    }
    world.put(KUSTOMIZATIONS, "b", waiting);
    world.put(KUSTOMIZATIONS, "a", kustomization("r", &[], with(applied("1"), annotated(json!({"other": "edit"})))));
    assert_eq!(world.poke("b").unwrap().token, token);
    // The poke may have met a routine run of the dependency, so its end is another cause.
    world.put(KUSTOMIZATIONS, "a", kustomization("r", &[], json!({"status": ready("Unknown", "Progressing", "")})));
    world.put(KUSTOMIZATIONS, "a", kustomization("r", &[], applied("1")));
    assert_ne!(world.poke("b").unwrap().token, token);
}

#[test]
fn an_expression_that_stays_false_draws_no_poke_for_a_routine_run() {
    let mut world = World::default();
    world.put(REPOSITORIES, "r", source("1"));
    let edge = json!({"spec": {"dependsOn": [{"name": "a", "readyExpr": "false"}]}});
    world.put(KUSTOMIZATIONS, "b", kustomization("r", &[], with(failed("DependencyNotReady", ""), edge)));
    let tokens = ["0", "0", "1"].map(|revision| {
        world.put(KUSTOMIZATIONS, "a", kustomization("r", &[], json!({"status": ready("Unknown", "Progressing", "")})));
        world.put(KUSTOMIZATIONS, "a", kustomization("r", &[], applied(revision)));
        world.poke("b").unwrap().token
    });
    assert!(tokens[0] == tokens[1] && tokens[1] != tokens[2]);
    assert!(world.summary(&id("b"), None).message().contains("readyExpr"));
}

#[test]
fn a_revision_that_a_cycle_silenced_is_owed_after_the_cycle_has_ended() {
    let mut world = World::default();
    world.put(KUSTOMIZATIONS, "a", kustomization("r", &["b"], applied("1")));
    world.put(KUSTOMIZATIONS, "b", kustomization("r", &["a"], applied("1")));
    world.put(REPOSITORIES, "r", source("2"));
    assert_eq!(world.cause("b"), None);
    assert!(world.put(KUSTOMIZATIONS, "a", kustomization("r", &[], applied("2"))).contains(&id("b")));
    world.put(REPOSITORIES, "r", source("2"));
    assert_eq!(world.cause("b"), Some("cycle"));
    world.put(REPOSITORIES, "r", source("3"));
    assert_eq!(world.cause("b"), None);
}

#[test]
fn values_are_a_cause_when_they_are_filled_and_none_while_they_cannot_be_seen() {
    let mut world = World::default();
    world.put(REPOSITORIES, "r", source("1"));
    let reads = json!({"spec": {"valuesFrom": [{"kind": "ConfigMap", "name": "vars"}]}});
    world.put(KUSTOMIZATIONS, "a", kustomization("r", &[], with(reads, failed("ValuesError", "key not found"))));
    let [empty, filled] = [(); 2].map(|()| {
        world.put(MAPS, "vars", json!({}));
        world.poke("a").unwrap().token
    });
    assert_ne!(empty, filled);
    let before = world.summary(&id("a"), None);
    world.fleet.finish_listing(MAPS, Err("forbidden".into()));
    assert_eq!(world.poke("a"), None);
    assert_eq!(world.summary(&id("a"), Some(&before)).status.values, before.status.values);
}

#[test]
fn only_a_failure_for_the_lack_of_values_is_ended_by_their_arrival() {
    let reads = json!({"spec": {"postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}}});
    for (arrives_first, failure, cause) in [
        (false, failed("BuildFailed", "in other words"), Some("values")),
        (true, failed("BuildFailed", "configmaps \"vars\" not found"), Some("values")),
        (true, failed("BuildFailed", "a file is broken"), None),
        (true, failed("ReconciliationFailed", "namespaces \"vars\" not found"), None),
        (true, failed("ArtifactFailed", "failed to download archive: connection refused"), Some("source")),
        (false, failed("HealthCheckFailed", "timeout"), None),
        (true, failed("ArtifactFailed", "kustomization path not found"), None),
    ] {
        let mut world = World::default();
        world.put(REPOSITORIES, "r", source("1"));
        let mut steps = [
            (KUSTOMIZATIONS, "a", kustomization("r", &[], with(reads.clone(), failure.clone()))),
            (MAPS, "vars", json!({})),
        ];
        steps.rotate_left(arrives_first.into());
        for (collection, name, fields) in steps {
            assert_eq!(world.cause("a"), None);
            world.put(collection, name, fields);
        }
        assert_eq!(world.cause("a"), cause, "{failure}");
    }
}

#[test]
fn applied_needs_the_present_input_and_outlasts_a_routine_run() {
    let running = || json!({"status": ready("Unknown", "Progressing", "")});
    for (change, state) in [
        (running(), FluxState::Applied),
        (with(running(), json!({"status": {"lastAttemptedRevision": "0"}})), FluxState::Running),
        (
            with(running(), json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": "now"}}})),
            FluxState::Running,
        ),
        (json!({"metadata": {"generation": 2}}), FluxState::Pending),
        (applied("0"), FluxState::Pending),
        (json!({"spec": {"suspend": true}}), FluxState::Suspended),
        (json!({"spec": {"sourceRef": {"name": "gone"}}}), FluxState::Waiting),
        (failed("HealthCheckFailed", "timeout"), FluxState::Failed),
    ] {
        let mut world = World::default();
        world.put(REPOSITORIES, "r", source("1"));
        world.put(KUSTOMIZATIONS, "a", kustomization("r", &[], applied("1")));
        let before = world.summary(&id("a"), None);
        world.put(KUSTOMIZATIONS, "a", kustomization("r", &[], with(applied("1"), change.clone())));
        let after = world.summary(&id("a"), Some(&before));
        assert_eq!((after.status.state, after == before), (state, state == FluxState::Applied), "{change}");
        // A run after a failure is no routine one.
        world.put(KUSTOMIZATIONS, "a", kustomization("r", &[], with(applied("1"), running())));
        let is_applied = world.summary(&id("a"), Some(&after)).status.state == FluxState::Applied;
        assert_eq!(is_applied, state == FluxState::Applied, "{change}");
    }
}

#[test]
fn a_release_is_applied_only_if_its_newest_entry_is_of_the_present_chart_and_values() {
    let entry = json!({"version": 2, "status": "deployed", "configDigest": "c", "ociDigest": "sha256:new"});
    for (change, attempted, is_applied) in [
        (json!({}), "sha256:new", true),
        (json!({"ociDigest": "", "chartVersion": "1.0.0+new"}), "sha256:new", true),
        (json!({"ociDigest": "", "chartVersion": "1.0.0+old"}), "sha256:new", false),
        (json!({"status": "failed"}), "sha256:new", false),
        (json!({"configDigest": "older"}), "sha256:new", false),
        (json!({"ociDigest": "sha256:old"}), "sha256:new", false),
        (json!({"ociDigest": "sha256:old"}), "sha256:old", false),
    ] {
        let mut world = World::default();
        world.put(Collection::Sources(FluxKind::OciRepository), "chart", source("1.0.0@sha256:new"));
        let status = json!({"lastAttemptedRevisionDigest": attempted, "lastAttemptedConfigDigest": "c", "history": [with(entry.clone(), change.clone())]});
        let spec = json!({"chartRef": {"kind": "OCIRepository", "name": "chart"}});
        world.put(RELEASES, "a", with(applied("1.0.0+new"), json!({"spec": spec, "status": status})));
        let state = world.summary(&Id::new(Kind::HelmRelease, Key::new("n", "a")), None).status.state;
        assert_eq!(state == FluxState::Applied, is_applied, "{change}");
    }
}

#[test]
fn a_charts_version_may_be_spelled_otherwise_in_its_index() {
    for (listed, is_applied) in [("1.0.1+a", true), ("v1.0.1+a", true), ("1.0.1_a", true), ("1.0.1+b", false)] {
        let mut world = World::default();
        world.put(Collection::Sources(FluxKind::HelmChart), "n-a", source(listed));
        let history = json!([{"version": 1, "status": "deployed", "chartVersion": "1.0.1+a"}]);
        let spec = json!({"chart": {"spec": {"sourceRef": {"kind": "HelmRepository", "name": "r"}}}});
        world.put(RELEASES, "a", with(applied("1.0.1+a"), json!({"spec": spec, "status": {"history": history}})));
        let state = world.summary(&Id::new(Kind::HelmRelease, Key::new("n", "a")), None).status.state;
        assert_eq!(state == FluxState::Applied, is_applied, "{listed}");
    }
}

#[test]
fn a_failure_is_unchanged_only_after_a_success_at_that_input_and_an_early_one_is_of_no_revision() {
    for (between, reason, is_unchanged, is_attempted) in [
        ("1", "ReconciliationFailed", true, true),
        ("2", "ReconciliationFailed", false, true),
        ("2", "ArtifactFailed", false, false),
    ] {
        let (mut world, mut summary) = (World::default(), None);
        let failing = with(applied("1"), failed(reason, ""));
        for (revision, fields) in [("1", applied("1")), (between, failing.clone()), ("1", failing)] {
            world.put(REPOSITORIES, "r", source(revision));
            world.put(KUSTOMIZATIONS, "a", kustomization("r", &[], fields));
            summary = Some(world.summary(&id("a"), summary.as_ref()));
        }
        let status = summary.unwrap().status;
        assert_eq!((status.is_unchanged, status.is_attempted), (is_unchanged, is_attempted), "{between} {reason}");
    }
}

#[test]
fn a_source_in_another_namespace_shows_only_once_flux_has_read_it() {
    let stale = json!({"metadata": {"generation": 2}, "status": {"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}});
    for (collection, fields, is_shown) in [
        (KUSTOMIZATIONS, json!({}), false),
        (KUSTOMIZATIONS, stale, false),
        (KUSTOMIZATIONS, failed("AccessDenied", "blocked"), false),
        (RELEASES, failed("DependencyNotReady", ""), false),
        (KUSTOMIZATIONS, failed("DependencyNotReady", ""), true),
        (KUSTOMIZATIONS, applied("0"), true),
    ] {
        let Collection::Objects(kind) = collection else { unreachable!() };
        let [present, absent] = ["r", "absent"].map(|name| {
            let mut world = World::default();
            world.fleet.observe(REPOSITORIES, Key::new("other", "r"), &source("1")).unwrap();
            let elsewhere = json!({"spec": {"sourceRef": {"namespace": "other"}}});
            world.put(collection, "a", kustomization(name, &[], with(fields.clone(), elsewhere)));
            world.summary(&Id::new(kind, Key::new("n", "a")), None).status
        });
        assert_eq!(present != absent, is_shown, "{fields}");
    }
}

/// The fleet keeps indexes and cycles up to date by the change alone, and names whatever a change concerns.
#[test]
fn after_any_history_the_fleet_says_what_a_new_one_would() {
    const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
    let view = |world: &World, name: &str| {
        let summary = summarize(&world.fleet, &id(name), None, Timestamp::UNIX_EPOCH).map(|it| (it.spec, it.status));
        (summary, world.cause(name))
    };
    for seed in 0..60 {
        let (mut random, mut world, mut present) = (fastrand::Rng::with_seed(seed), World::default(), BTreeMap::new());
        for _ in 0..40 {
            let before = NAMES.map(|name| view(&world, name));
            let (revision, repository) = (["1", "2"][random.usize(..2)], ["r", "s"][random.usize(..2)]);
            let edges: Vec<&str> = NAMES.into_iter().filter(|_| random.u8(..6) == 0).collect();
            let status = if random.bool() { applied(revision) } else { failed("DependencyNotReady", "") };
            let (collection, name, fields) = match random.u8(..4) {
                0 => (REPOSITORIES, repository, source(revision)),
                _ => (KUSTOMIZATIONS, NAMES[random.usize(..6)], kustomization(repository, &edges, status)),
            };
            let affected = if random.u8(..5) == 0 {
                present.remove(&(collection, name));
                world.fleet.remove(&collection.member(Key::new("n", name)));
                world.fleet.settle()
            } else {
                present.insert((collection, name), fields.clone());
                world.put(collection, name, fields)
            };
            let mut fresh = World::default();
            present.iter().for_each(|((collection, name), fields)| drop(fresh.put(*collection, name, fields.clone())));
            for (name, before) in NAMES.into_iter().zip(before) {
                let now = view(&world, name);
                // Only its history shows that a source had a cycle.
                let anew = view(&fresh, name);
                assert!(now == anew || (now.0 == anew.0 && (now.1, anew.1) == (Some("cycle"), None)), "seed {seed}");
                let has_new_work = now.0 != before.0 || (now.1.is_some() && now.1 != before.1);
                assert!(!has_new_work || affected.contains(&id(name)), "seed {seed}: {name} was not named");
            }
        }
    }
}
