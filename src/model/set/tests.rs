use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::*;
use crate::model::{ConditionType, Object, Reason, catalog::Catalog, limits::Limits, manifest};

fn parse(kind: &str, name: &str, spec: Value) -> Result<Object, String> {
    let manifest = json!({"apiVersion": "sheaf.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    Ok(manifest::parse(manifest.to_string().as_bytes(), "default").map_err(|it| it.to_string())?.remove(0).object)
}

fn bundle_spec() -> Value {
    json!({"includes": [{"name": "i", "git": {"url": "https://example.com/r"}, "kustomize": ["{path}"]}]})
}

fn set_with(changes: Value) -> Result<Object, String> {
    let mut spec = json!({
        "git": {"url": "https://example.com/r"},
        "directories": ["{app}/{env}"],
        "bundle": {"metadata": {"name": "{app}-{env}"}, "spec": bundle_spec()},
        "consumer": {"spec": {"target": {"command": {"name": "run"}}}},
    });
    json_patch::merge(&mut spec, &changes);
    parse("BundleSet", "s", spec)
}

/// A store, and a bundler that passes over the set `s` until nothing is left to do.
struct World {
    catalog: Catalog,
    directories: BTreeSet<String>,
    uids: u32,
}

impl World {
    fn new(directories: &str) -> Self {
        let mut world = Self { catalog: Catalog::default(), directories: BTreeSet::new(), uids: 0 };
        world.apply(set_with(json!({})).unwrap());
        world.find(directories);
        world
    }

    fn apply(&mut self, object: Object) {
        self.uids += 1;
        self.catalog.apply(object, self.uids.to_string(), Timestamp::UNIX_EPOCH).unwrap();
    }

    fn set(&self) -> BundleSet {
        BundleSet::clone(self.catalog.set(&Key::new("default", "s")).unwrap())
    }

    fn find(&mut self, directories: &str) {
        self.directories = directories.split_whitespace().map(str::to_owned).collect();
        self.settle();
    }

    /// Makes only the changes that `is_made` picks, as when a server is killed. Returns whether there were any to make.
    fn pass(&mut self, mut is_made: impl FnMut() -> bool) -> bool {
        let set = self.set();
        let found = render(&set, &self.directories, &Limits::default()).unwrap();
        let Plan { writes, removals, status } =
            plan(&self.catalog, &set, &found, &Refusals::new(), Timestamp::UNIX_EPOCH);
        let has_work = !writes.is_empty() || !removals.is_empty();
        self.catalog.put(BundleSet { status, ..set });
        writes.into_iter().filter(|_| is_made()).for_each(|member| self.apply(member));
        removals.iter().filter(|_| is_made()).for_each(|member| self.catalog.remove(&member.id()));
        has_work
    }

    fn settle(&mut self) {
        assert!((0..6).any(|_| !self.pass(|| true)), "the set does not come to rest");
    }

    fn names(&self, kind: Kind) -> String {
        self.catalog.list(kind, None).map(|it| &*it.metadata().name).collect::<Vec<_>>().join(" ")
    }

    fn is_held(&self) -> bool {
        self.set().status.conditions.get(&ConditionType::STALLED).is_some_and(|it| it.reason == Reason::REMOVAL_HELD)
    }

    fn approve(&mut self) {
        self.catalog.put(approve(&self.set(), None, "someone").unwrap());
    }

    fn skipped(&self) -> String {
        self.set().status.skipped.iter().map(|it| format!("{}: {}\n", it.directory, it.message)).collect()
    }
}

fn id(kind: Kind, name: &str) -> Id {
    Id::new(kind, Key::new("default", name))
}

#[test]
fn captures_are_filled_in_once_and_other_braces_stay() {
    let pattern = DirectoryPattern::parse("./apps/{app}/*/{env}/").unwrap();
    let captures = pattern.captures("apps/web/eu/prod").unwrap().unwrap();
    let text = r#"{app}{env} {path} ${app} {other} {"a": {app}} {{app} {"#;
    let expected = r#"webprod apps/web/eu/prod ${app} {other} {"a": web} {web {"#;
    assert_eq!(captures.fill(text, &mut 100).unwrap(), expected);
    assert_eq!(captures.fill(text, &mut 30), None);
    for other in ["apps/web/eu", "apps/web/eu/prod/more", "libs/web/eu/prod", "apps/.web/eu/prod"] {
        assert!(pattern.captures(other).is_none(), "{other}");
    }
    for unusable in ["apps/a b/eu/prod", "apps/web/{env}/prod", "apps/web/eu/a\nb: c"] {
        assert!(pattern.captures(unusable).unwrap().is_err(), "{unusable}");
    }
}

#[test]
fn what_no_directory_could_mend_is_refused_with_its_field() {
    let with_git = |git| json!({"bundle": {"spec": {"includes": [{"name": "i", "git": git}]}}});
    for (changes, expected) in [
        (json!({"git": null}), "spec: needs exactly one of git, flux and bundle.name"),
        (json!({"bundle": {"name": "whole"}}), "spec: needs exactly one"),
        (json!({"directories": []}), "spec.directories: needs 1"),
        (json!({"directories": ["a/{app}-x"]}), "spec.directories[0]: \"{app}-x\" is no"),
        (json!({"directories": ["**/{app}"]}), "spec.directories[0]"),
        (json!({"directories": ["{app}/{app}"]}), "twice"),
        (json!({"directories": ["../{app}"]}), "leaves the root"),
        (json!({"directories": ["{app}/{env}", "{app}"]}), "spec.bundle.metadata.name: for a directory such as \"x\""),
        (json!({"exclude": ["../a"]}), "spec.exclude[0]"),
        (json!({"consumer": {"spec": {"retries": -2}}}), "spec.consumer.spec.retries"),
        (json!({"consumer": {"spec": null, "metadata": {"name": "a"}}}), "spec.consumer.spec: is required"),
        (with_git(json!({"url": "https://me:pw@example.com/{app}"})), "spec.bundle.spec.includes[0].git.url"),
    ] {
        let error = set_with(changes).err().unwrap_or_default();
        assert!(error.contains(expected), "{expected} is not in {error:?}");
    }
    for reference in [json!({"semver": "{env}.x"}), json!({"commit": "{env}"}), json!({"branch": "{env}"})] {
        set_with(with_git(json!({"url": "https://example.com/{app}", "ref": reference}))).unwrap();
    }
}

#[test]
fn a_name_stays_with_its_directory_and_nothing_of_others_is_touched() {
    let mut world = World::new("b/c-d x/y");
    world.apply(
        parse("Consumer", "t-u", json!({"bundleRef": {"name": "own"}, "target": {"command": {"name": "run"}}}))
            .unwrap(),
    );
    let mut copy = world.catalog.get(&id(Kind::Bundle, "x-y")).unwrap().clone();
    copy.metadata_mut().name = "copy".into();
    world.apply(copy);
    world.find("b-c/d b/c-d x/y t/u Big/e");
    assert_eq!((&*world.names(Kind::Bundle), &*world.names(Kind::Consumer)), ("b-c-d copy x-y", "b-c-d t-u x-y"));
    for part in [
        "Big/e: spec.bundle.metadata.name",
        "b-c/d: Bundle default/b-c-d is made for \"b/c-d\"",
        "t/u: Consumer default/t-u exists",
    ] {
        assert!(world.skipped().contains(part), "{}", world.skipped());
    }
    assert!(world.set().status.conditions.is_true(&ConditionType::READY));
}

#[test]
fn members_that_a_commit_adds_do_not_make_a_removal_seem_small() {
    let mut world = World::new("a/1 a/2 a/3");
    world.find("b/1 b/2 b/3 b/4");
    assert!(world.is_held());
    assert_eq!(world.names(Kind::Consumer), "a-1 a-2 a-3 b-1 b-2 b-3 b-4");
    // An approval is of what the approver saw.
    world.approve();
    world.find("b/1");
    assert!(world.is_held());
    assert!(approve(&world.set(), Some("stale"), "someone").is_err());
    world.approve();
    world.settle();
    assert_eq!((&*world.names(Kind::Bundle), world.set().status.removal), ("b-1", None));
    assert!(approve(&world.set(), None, "someone").is_err());
}

#[test]
fn a_rename_to_an_unusable_name_is_held_and_an_old_bad_name_holds_nothing() {
    let mut world = World::new("a/1 a/2 a/3 a/4 Bad/1");
    world.find("a/1 a/2 a/3 Bad/1");
    assert_eq!(world.names(Kind::Bundle), "a-1 a-2 a-3");
    world.find("a/1 a/2 a/Three Bad/1");
    assert!(world.is_held());
    world.find("a/1 a/2 a/three Bad/1");
    assert_eq!(world.names(Kind::Bundle), "a-1 a-2 a-three");
}

#[test]
fn a_held_removal_is_not_released_by_mending_one_of_two_names_nor_by_way_of_an_empty_tree() {
    let mut world = World::new("a/1 a/2 a/3 a/4 a/5 a/6");
    world.find("a/1 a/2 a/3 a/4 a/Five a/Six");
    world.find("a/1 a/2 a/3 a/4 a/five a/Six");
    assert!(world.is_held());
    world.find("a/1 a/2 a/3 a/4 a/five a/six");
    assert_eq!(world.names(Kind::Bundle), "a-1 a-2 a-3 a-4 a-five a-six");

    let mut world = World::new("a/1 a/2 a/3 a/4");
    for directories in ["a/1 b/1 b/2", "", "a/1 b/1 b/2"] {
        world.find(directories);
        assert!(world.is_held(), "{directories}");
    }
}

#[test]
fn an_edit_is_undone_and_a_hold_outlasts_even_the_directory() {
    let (mut world, member) = (World::new("a/1 a/2 a/3"), id(Kind::Bundle, "a-1"));
    let mut edited = crate::model::Bundle::clone(world.catalog.bundle(&member.key).unwrap());
    edited.spec.share_with.push("*".into());
    world.apply(edited.into());
    world.catalog.set_hold(&member, Hold::Pin("r".into()));
    world.settle();
    let spec = &world.catalog.bundle(&member.key).unwrap().spec;
    assert_eq!((spec.share_with.len(), &*spec.pin), (0, "r"));
    world.find("a/2 a/3");
    assert_eq!(world.names(Kind::Consumer), "a-1 a-2 a-3");
    world.catalog.set_hold(&member, Hold::Pin(String::new()));
    world.settle();
    assert_eq!(world.names(Kind::Consumer), "a-2 a-3");
}

#[test]
fn a_new_set_of_an_old_name_adopts_only_what_it_would_make() {
    let mut world = World::new("a/1 a/2 a/3");
    world.catalog.delete(&id(Kind::BundleSet, "s"), false, Timestamp::UNIX_EPOCH);
    world.apply(set_with(json!({})).unwrap());
    world.find("a/1 a/2");
    assert_eq!((&*world.names(Kind::Bundle), &*world.skipped()), ("a-1 a-2 a-3", ""));
    world.find("a/1");
    assert_eq!(world.names(Kind::Bundle), "a-1 a-3");
}

/// With passes that are cut short, a member whose directory stays keeps its UID, no large removal goes unapproved,
/// and the members come to be those of the directories.
#[test]
fn random_histories_lose_nothing_and_come_to_rest() {
    for seed in 0..150 {
        let (mut random, mut world) = (fastrand::Rng::with_seed(seed), World::new(""));
        for _ in 0..10 {
            let uids = |world: &World| -> BTreeMap<String, String> {
                world
                    .catalog
                    .consumers()
                    .map(|it| (it.metadata.name.replace('-', "/"), it.metadata.uid.clone()))
                    .collect()
            };
            let (before, share) = (uids(&world), random.u8(..=4));
            world.directories = (0..8).filter(|_| random.u8(..4) < share).map(|n| format!("a/{n}")).collect();
            let gone = before.keys().filter(|it| !world.directories.contains(*it)).count();
            (0..3).for_each(|_| _ = world.pass(|| random.bool()));
            world.settle();
            assert_eq!(world.is_held(), gone * 2 > before.len(), "seed {seed}");
            let after = uids(&world);
            let mut staying = before.iter().filter(|(name, _)| world.is_held() || world.directories.contains(*name));
            assert!(staying.all(|(name, uid)| after.get(name) == Some(uid)), "seed {seed}");
            if world.is_held() {
                world.approve();
                (0..3).for_each(|_| _ = world.pass(|| random.bool()));
                world.settle();
            }
            assert!(uids(&world).keys().eq(&world.directories), "seed {seed}");
            assert_eq!(world.names(Kind::Bundle), world.names(Kind::Consumer), "seed {seed}");
        }
    }
}
