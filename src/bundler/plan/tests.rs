use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    MemberState, Trigger,
    pins::{self, Goal},
    trigger::plan,
};
use crate::model::{Bundle, Key, Revision, catalog::Catalog};

pub fn key(name: char) -> Key {
    Key::new("default", name)
}

pub fn bundle(name: char, includes: impl IntoIterator<Item = char>) -> Bundle {
    let of_bundles = includes.into_iter().map(|it| json!({"name": it, "bundle": {"name": it}}));
    let includes: Vec<Value> =
        [json!({"name": "own", "git": {"url": "https://git.example.com/r"}})].into_iter().chain(of_bundles).collect();
    let metadata = json!({"namespace": "default", "name": name, "generation": 1});
    let bundle =
        json!({"apiVersion": "sheaf.dev/v1", "kind": "Bundle", "metadata": metadata, "spec": {"includes": includes}});
    serde_json::from_value(bundle).unwrap()
}

pub fn record(revision: &str) -> Arc<Revision> {
    let record = json!({"revision": revision, "digest": revision, "size": 1, "createdAt": "2026-01-01T00:00:00Z", "includes": []});
    Arc::new(serde_json::from_value(record).unwrap())
}

/// `a b:a` is two Bundles, the second of which includes the first.
fn catalog(graph: &str) -> Catalog {
    let mut catalog = Catalog::default();
    for word in graph.split(' ') {
        catalog.put(bundle(word.chars().next().unwrap(), word.chars().skip(2)));
    }
    catalog
}

/// A capital is late.
fn states(names: &str, state: MemberState) -> BTreeMap<Key, MemberState> {
    let named = names.chars().filter(char::is_ascii_alphabetic);
    named.map(|name| (key(name.to_ascii_lowercase()), MemberState { is_late: name.is_uppercase(), ..state })).collect()
}

/// `ab` has changed, `?a` is routine, and `!a` is newly held.
fn trigger(word: &str) -> Trigger {
    let is_routine = word.starts_with('?');
    let state =
        MemberState { changed_since: (!is_routine).then_some(0), is_late: false, is_newly_held: word.starts_with('!') };
    Trigger { bundles: states(word, state), is_routine }
}

fn spelled(triggers: &[Trigger]) -> String {
    let name =
        |(key, state): (&Key, &MemberState)| if state.is_late { key.name.to_uppercase() } else { key.name.clone() };
    let mut words: Vec<String> = triggers.iter().map(|it| it.bundles.iter().map(name).collect()).collect();
    words.sort();
    words.join(" ")
}

#[test]
fn triggers_become_waves() {
    // The Bundles, the triggers and the busy Bundles; then the waves and what waits. `*` asks for marks.
    for (rule, [graph, triggers, busy], expected) in [
        ("one fetch is one wave", ["a b c", "ab", ""], ["ab", ""]),
        ("two fetches are two", ["a b", "a b", ""], ["a b", ""]),
        ("includers come along", ["a b:a c:b d", "a", ""], ["abc", ""]),
        ("what is included does not", ["a b:a c:a", "b c", ""], ["b c", ""]),
        ("a common includer joins two", ["a b t:ab", "a b", ""], ["abt", ""]),
        ("a cycle is one wave", ["a:b b:a", "a", ""], ["ab", ""]),
        ("a Bundle that is gone is dropped", ["a", "z", ""], ["", ""]),
        ("an unrelated build holds nothing up", ["a s", "a", "s"], ["a", ""]),
        ("a wave waits as a whole", ["a s", "as", "s"], ["", "as"]),
        ("and is not overtaken in part", ["a s", "as a", "s"], ["", "as"]),
        ("it waits for what it includes", ["s t:s", "t", "s"], ["", "t"]),
        ("and for what includes it", ["a t:a", "a", "t"], ["", "at"]),
        ("but not for a late one", ["a s", "as", "S"], ["a*", "S"]),
        ("whose includers stay behind", ["a s t:as", "a", "ST"], ["a*", "T"]),
        ("a change above a late one is announced", ["s t:s", "t", "S"], ["*", "T"]),
        ("once", ["s t:s", "T", "S"], ["", "T"]),
        ("one late Bundle does not wait for another", ["r s", "RS", "S"], ["R", "S"]),
        ("what includes a late one is late", ["a s t:s", "aS", ""], ["aST*", ""]),
        ("a routine check that waits holds nothing up", ["a b t:ab u:b", "a ?b", "u"], ["at", "btu"]),
        ("nor does it tie two that share an include", ["b a:b s:b", "s ?b", ""], ["s", "abs"]),
        ("a hold does not wait for what includes it", ["a s t:as", "!a", "s"], ["a*", "T"]),
        ("nor with a fetch that waits", ["a s", "as !a", "s"], ["a", "as"]),
        ("routine checks do not pile up", ["s", "?s ?s ?s", "s"], ["", "s"]),
        ("a hold needs no include", ["s t:s u:t", "!t", "s"], ["tu", ""]),
        ("not even a late one", ["s t:s u:t", "!t S", "S"], ["tu", "Stu"]),
    ] {
        let busy = states(busy, MemberState::CHANGED);
        let plan = plan(&catalog(graph), triggers.split(' ').map(trigger).collect(), |key| busy.get(key).copied());
        assert_eq!(
            [spelled(&plan.waves) + if plan.needs_marks { "*" } else { "" }, spelled(&plan.waiting)],
            expected,
            "{rule}"
        );
    }
}

#[test]
fn a_bundle_that_may_not_include_another_is_not_in_its_wave() {
    let (mut catalog, mut stranger) = (catalog("a"), bundle('s', ['a']));
    stranger.metadata.namespace = "other".into();
    stranger.spec.includes[1].bundle.as_mut().unwrap().namespace = Some("default".into());
    catalog.put(stranger);
    assert_eq!(spelled(&plan(&catalog, vec![trigger("a")], |_| None).waves), "a");
}

#[test]
fn holds_decide_what_is_built_and_served() {
    let history = ["v2", "v1"].map(record);
    // The Bundle serves v2. Its suspension and pin, the lost file and what is built; then the goal and what is served.
    for (suspend, pin, lost, built, goal, served) in [
        (false, "", "", Some("v3"), Goal::Newest, "v3"),
        (false, "", "", None, Goal::Newest, "v2"),
        (false, "v1", "", Some("v3"), Goal::Newest, "v1"),
        (false, "v3", "", Some("v3"), Goal::Newest, "v3"),
        (false, "v0", "", Some("v3"), Goal::Newest, "v2"),
        (true, "", "", None, Goal::Nothing, "v2"),
        (true, "", "v1", None, Goal::Nothing, "v2"),
        (true, "", "v2", Some("v2"), Goal::Restore("v2"), "v2"),
        (true, "v1", "", None, Goal::Nothing, "v1"),
        (true, "v1", "v1", None, Goal::Restore("v1"), "v1"),
    ] {
        let (mut bundle, built) = (bundle('a', []), built.map(record));
        (bundle.spec.suspend, bundle.spec.pin) = (suspend, pin.into());
        bundle.status.artifact = Some(history[0].artifact(&key('a'), ""));
        let found = pins::served(&bundle, &history, built.as_ref()).unwrap();
        let case = format!("suspend {suspend}, pin {pin:?}, lost {lost:?}");
        assert_eq!(
            (pins::goal(&bundle, &history, |it| it.revision == lost), &*found.revision),
            (goal, served),
            "{case}"
        );
    }
}
