//! What each layer of `src/` may know.

use std::{collections::BTreeSet, fs, path::Path};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

const ASYNC: &str = "tokio tokio_util futures_util async";
const GIT: &str = "git2 russh";
const HTTP: &str = "axum hyper hyper_util reqwest crate::support::net";
const KUBERNETES: &str = "kube k8s_openapi";
const IO: &str = "std::fs std::net std::process std::env std::thread tempfile crate::support::disk crate::support::work crate::support::metrics";
const CHANCE: &str = "fastrand getrandom crate::support::hash::random_id crate::support::hash::random_token crate::support::hash::random_bytes crate::support::backoff";
const CLOCK: &str = "crate::support::clock Timestamp::now Instant::now SystemTime::now";

/// Each layer, the layers that it may import, and what else it must never name. It may import only earlier ones.
const LAYERS: [(&str, &str, &[&str]); 14] = [
    ("support", "", &[GIT, KUBERNETES, "sqlx axum"]),
    ("model", "support", &[ASYNC, GIT, HTTP, KUBERNETES, IO, CHANCE, CLOCK, "sqlx"]),
    ("content", "support model", &[ASYNC, GIT, HTTP, KUBERNETES, "sqlx"]),
    ("cluster", "support model", &[GIT, "sqlx axum crate::model::catalog"]),
    (
        "source",
        "support model content",
        &[
            KUBERNETES,
            "sqlx axum crate::model::catalog crate::model::Bundle crate::model::BundleSpec crate::model::Object",
        ],
    ),
    ("render", "support model content cluster", &[GIT, HTTP, KUBERNETES, "sqlx crate::model::catalog"]),
    ("store", "support model", &[GIT, KUBERNETES, "axum"]),
    ("client", "support model", &[GIT, KUBERNETES, "sqlx axum"]),
    ("bundler", "support model content source store", &[GIT, HTTP, KUBERNETES, "sqlx"]),
    ("agent", "support model content cluster render client", &[GIT, "sqlx axum crate::model::catalog"]),
    ("bridge", "support model cluster source store bundler", &[GIT, "sqlx axum"]),
    ("tools", "support model content cluster render source client bundler", &[GIT, "sqlx axum"]),
    ("api", "support model content cluster store bundler bridge tools", &[GIT, "sqlx"]),
    ("app", "support model content cluster source store client bundler agent bridge tools api", &[GIT, "sqlx"]),
];

/// The parts that decide, and leave all effects to others.
const PURE: [&str; 2] = ["bundler/plan", "agent/policy"];

/// Every path in `tokens`, with `a::{b, c}` as two. What is compiled only for tests is passed over.
fn paths(tokens: TokenStream, prefix: &str, found: &mut BTreeSet<String>) {
    let (mut path, mut tokens) = (prefix.to_owned(), tokens.into_iter());
    while let Some(token) = tokens.next() {
        // The colon before a type joins nothing.
        if path.ends_with(':')
            && !path.ends_with("::")
            && !matches!(&token, TokenTree::Punct(mark) if mark.as_char() == ':')
        {
            path.clear();
        }
        let is_open = path.is_empty() || path.ends_with("::");
        match token {
            TokenTree::Ident(name) if is_open => path += &name.to_string(),
            TokenTree::Punct(mark) if mark.as_char() == ':' => path.push(':'),
            TokenTree::Group(group) if path.ends_with("::") => paths(group.stream(), &std::mem::take(&mut path), found),
            other => {
                found.insert(std::mem::replace(&mut path, prefix.to_owned()));
                match other {
                    TokenTree::Ident(name) => path = name.to_string(),
                    TokenTree::Group(group) if is_for_tests(&group.stream()) => drop(tokens.find(ends_item)),
                    TokenTree::Group(group) => paths(group.stream(), "", found),
                    _ => {}
                }
            }
        }
    }
    found.insert(path);
}

fn is_for_tests(attribute: &TokenStream) -> bool {
    ["cfg(test)", "cfg(any(test,fuzzing))"].contains(&&*attribute.to_string().replace(' ', ""))
}

fn ends_item(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Punct(mark) if mark.as_char() == ';')
        || matches!(token, TokenTree::Group(group) if group.delimiter() == Delimiter::Brace)
}

/// The paths in a file of `src/` that break its rules.
fn offences(file: &str, source: &str) -> Vec<String> {
    let layer = file.split(['/', '.']).next().unwrap();
    let (_, allowed, never) =
        LAYERS.iter().find(|(name, ..)| *name == layer).unwrap_or_else(|| panic!("{file} is in no layer"));
    let strangers = LAYERS
        .iter()
        .map(|(name, ..)| *name)
        .filter(|name| *name != layer && !allowed.split(' ').any(|it| it == *name));
    let mut banned: Vec<String> = strangers.map(|name| format!("crate::{name}")).collect();
    let effects = [IO, CHANCE, CLOCK, "async crate::store crate::client"]
        .into_iter()
        .filter(|_| PURE.iter().any(|it| file.starts_with(it)));
    banned.extend(never.iter().copied().chain(effects).flat_map(|names| names.split(' ')).map(str::to_owned));

    let mut found = BTreeSet::new();
    paths(source.parse().unwrap(), "", &mut found);
    // This many `super` lead from the file to the crate's root.
    let to_root = "super::".repeat(file.trim_end_matches("/mod.rs").split('/').count());
    let absolute =
        found.into_iter().map(|path| path.strip_prefix(&to_root).map_or(path.clone(), |rest| format!("crate::{rest}")));
    let names = |path: &str, name: &str| {
        format!("{path}::").starts_with(&format!("{name}::")) || (name.ends_with("::now") && path.ends_with(name))
    };
    absolute.filter(|path| banned.iter().any(|name| names(path, name))).collect()
}

fn files(directory: &Path, found: &mut Vec<std::path::PathBuf>) {
    for path in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() { files(&path, found) } else { found.push(path) }
    }
}

#[test]
fn no_module_imports_what_it_must_never_know() {
    for (index, (layer, allowed, _)) in LAYERS.iter().enumerate() {
        let is_earlier = |name| LAYERS[..index].iter().any(|(earlier, ..)| *earlier == name);
        assert!(allowed.split_whitespace().all(is_earlier), "the rules for {layer} allow a cycle");
    }
    let (root, mut all, mut broken) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new(), Vec::new());
    files(&root, &mut all);
    all.retain(|path| path.extension().is_some_and(|it| it == "rs"));
    assert!(all.len() > 200);
    for path in all {
        let file = path.strip_prefix(&root).unwrap().to_str().unwrap();
        let is_test = file.split(['/', '.']).any(|part| ["tests", "fuzz", "simulation"].contains(&part));
        if !is_test && !["lib.rs", "main.rs"].contains(&file) {
            broken.extend(offences(file, &fs::read_to_string(&path).unwrap()).iter().map(|it| format!("{file}: {it}")));
        }
    }
    assert!(broken.is_empty(), "see the layers in docs/architecture.md:\n{}", broken.join("\n"));
}

#[test]
fn an_import_is_found_however_it_is_written() {
    for (file, source, expected) in [
        (
            "model/a.rs",
            "use crate::{support::hash, store::{self, Store}};",
            &["crate::store::Store", "crate::store::self"][..],
        ),
        ("model/a.rs", "fn f(at: jiff::Timestamp) { g(jiff::Timestamp::now()) }", &["jiff::Timestamp::now"]),
        ("model/a.rs", "fn f(store: crate::store::Store) {}", &["crate::store::Store"]),
        ("model/gate/mod.rs", "use super::super::api as web;", &["crate::api"]),
        ("content/a.rs", "pub async fn f() { format!(\"{}\", git2::Oid::zero()); }", &["async", "git2::Oid::zero"]),
        ("bundler/plan/a.rs", "use std::{fs, sync::Arc};", &["std::fs"]),
        ("model/a.rs", "#[cfg(test)] mod tests { use fastrand::Rng; } use tokio::spawn;", &["tokio::spawn"]),
    ] {
        assert_eq!(offences(file, source), expected, "{source}");
    }
}
