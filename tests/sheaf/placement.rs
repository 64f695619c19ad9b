//! Which files an include takes, and where it puts them.

use serde_json::{Value, json};

use crate::support::{git::*, server::*, *};

struct Probe {
    server: Server,
    repo: Repo,
    _git: GitServer,
}

impl Probe {
    fn new(files: &[(&str, &str)]) -> Self {
        let git = GitServer::start();
        Self { server: Server::start(&[]), repo: git.repo("r", files), _git: git }
    }

    fn built(&self, includes: &[Value]) -> Value {
        let includes =
            includes.iter().enumerate().map(|(n, fields)| self.repo.include(&format!("i{n}"), fields.clone()));
        self.server.put(bundle("b", includes.collect()));
        self.server.reconcile("b")
    }

    #[track_caller]
    fn paths(&self, fields: Value) -> Vec<String> {
        let bundle = self.built(&[fields]);
        assert!(is_true(&bundle, "Ready"), "{}", ready_message(&bundle));
        paths(&bundle)
    }

    #[track_caller]
    fn error(&self, fields: Value) -> String {
        let bundle = self.built(&[fields]);
        assert_eq!(condition(&bundle, "Ready")["reason"], "BuildFailed");
        ready_message(&bundle)
    }
}

#[test]
fn editing_the_placement_at_a_fixed_commit_gives_a_new_revision() {
    let probe = Probe::new(&[("a.yaml", "a"), ("b.md", "b"), ("sub/c.yaml", "c")]);
    let fixed = json!({"git": {"ref": {"commit": probe.repo.head()}}});
    let mut revisions = std::collections::BTreeSet::new();
    for (fields, expected) in [
        (json!({}), &["a.yaml", "b.md", "sub/c.yaml"][..]),
        (json!({"ignore": "*.md"}), &["a.yaml", "sub/c.yaml"]),
        (json!({"select": ["/*.yaml"]}), &["a.yaml"]),
        (json!({"select": ["*.yaml", "!a.*"], "toPath": "./x/y/"}), &["x/y/sub/c.yaml"]),
        (json!({"fromPath": "/sub"}), &["c.yaml"]),
        (json!({"fromPath": "sub/c.yaml", "toPath": "renamed.yaml"}), &["renamed.yaml"]),
        (json!({"fromPath": "sub/c.yaml", "toPath": "into/"}), &["into/c.yaml"]),
    ] {
        assert_eq!(probe.paths(with(fixed.clone(), fields)), expected);
        assert!(revisions.insert(revision(&probe.server.get("bundle", "b"))));
    }
}

#[test]
fn only_the_files_of_git_and_of_ci_tools_are_left_out_whatever_else_is_ignored() {
    let files = ["a.md", "logo.png", "charts/dep.tar.gz", ".gitignore", ".github/ci.yaml", "charts/.gitlab-ci.yml"];
    let probe = Probe::new(&files.map(|path| (path, "")));
    assert_eq!(probe.paths(json!({})), ["a.md", "charts/dep.tar.gz", "logo.png"]);
    assert_eq!(probe.paths(json!({"ignore": "*.md"})), ["charts/dep.tar.gz", "logo.png"]);
    assert_eq!(probe.paths(json!({"ignore": "*\n!.github/\n!.gitignore"})), [".github/ci.yaml", ".gitignore"]);
    probe.repo.commit(&[("charts/.sourceignore", "*.gz\n!.gitlab-ci.yml")]);
    assert_eq!(probe.paths(json!({})), ["a.md", "charts/.gitlab-ci.yml", "charts/.sourceignore", "logo.png"]);
}

#[test]
fn a_sourceignore_counts_in_above_or_below_but_not_beside() {
    let probe = Probe::new(&[("app/a.yaml", ""), ("app/logo.png", ""), ("beside/.sourceignore", "a.yaml")]);
    assert_eq!(probe.paths(json!({"fromPath": "app"})), ["a.yaml", "logo.png"]);
    probe.repo.commit(&[(".sourceignore", "app/\n!*.png\n")]);
    assert_eq!(probe.paths(json!({"fromPath": "app"})), ["logo.png"]);
    probe.repo.remove(".sourceignore");
    probe.repo.commit(&[("app/deep/.sourceignore", "a.yaml"), ("app/deep/a.yaml", "")]);
    assert_eq!(probe.paths(json!({"fromPath": "app"})), ["a.yaml", "deep/.sourceignore", "logo.png"]);
}

#[test]
fn a_sourceignore_is_read_whole_however_it_was_saved_or_is_refused_by_name() {
    let probe = Probe::new(&[("app/a", ""), ("app/é", ""), ("app/kept", "")]);
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>();
    let save = |bytes: Vec<u8>| {
        probe.repo.write(".sourceignore", bytes);
        probe.repo.commit(&[]);
    };
    for bytes in [utf16("\u{feff}a\r\né\r\n"), "\u{feff}a \r\né".into()] {
        save(bytes);
        assert_eq!(probe.paths(json!({"fromPath": "app"})), ["kept"]);
    }
    for bytes in [utf16("a\n"), b"a\n\xe9\n".into()] {
        save(bytes);
        assert_contains(probe.error(json!({"fromPath": "app"})), "\".sourceignore\"");
    }
}

#[test]
fn a_leading_dot_means_the_root_in_a_pattern_as_in_a_path() {
    let probe = Probe::new(&[("docs/a", ""), ("app/docs/b", "")]);
    assert_eq!(probe.paths(json!({"ignore": "./docs"})), ["app/docs/b"]);
    assert_eq!(probe.paths(json!({"select": ["./docs/"]})), ["docs/a"]);
}

#[test]
fn symlinks_arrive_as_content_and_follow_their_targets() {
    let probe = Probe::new(&[("shared/one", "1"), ("shared/dir/two", "2")]);
    probe.repo.link("app/file", "../shared/one");
    probe.repo.link("app/dir", "../shared/dir/");
    probe.repo.link("alias", "app");
    probe.repo.commit(&[]);
    let content = |from: &str| {
        files(&probe.built(&[json!({"fromPath": from})]))
            .into_iter()
            .map(|(path, text)| format!("{path}={text}"))
            .collect::<Vec<_>>()
    };
    assert_eq!(content("app"), ["dir/two=2", "file=1"]);
    probe.repo.commit(&[("shared/one", "one")]);
    assert_eq!(content("app"), ["dir/two=2", "file=one"]);
    probe.repo.commit(&[("shared/dir/two", "two")]);
    assert_eq!(content("app"), ["dir/two=two", "file=one"]);
    assert_eq!(content("alias/dir"), ["two=two"]);
}

#[test]
fn what_cannot_go_into_a_bundle_is_an_error_naming_it_unless_ignored() {
    let probe = Probe::new(&[("slash/a\\b", ""), ("dots/a../b", "")]);
    for (path, target) in [
        ("dangling/l", "nowhere"),
        ("out/l", "../../etc"),
        ("absolute/l", "/etc/passwd"),
        ("self/l", "l"),
        ("up/l", ".."),
    ] {
        probe.repo.link(path, target);
    }
    for (directory, expected) in [
        ("dangling", "\"dangling/l\" is a symlink that points to nothing"),
        ("out", "\"out/l\" is a symlink that leaves the repository"),
        ("absolute", "\"absolute/l\" is a symlink that leaves the repository"),
        ("self", "\"self/l\" is a symlink that loops"),
        ("up", "\"up/l\" is a symlink that loops"),
        ("slash", "\"slash/a\\\\b\" has a backslash"),
        ("dots", "\"dots/a../b\" has a directory whose name ends in"),
    ] {
        probe.repo.commit(&[(&format!("{directory}/fine"), "")]);
        assert_contains(probe.error(json!({"fromPath": directory})), expected);
        assert_eq!(probe.paths(json!({"fromPath": directory, "ignore": "l\na*b\na.."})), ["fine"]);
    }
}

#[test]
fn a_typo_is_an_error_unless_the_include_is_optional() {
    let probe = Probe::new(&[("config/a.yaml", "")]);
    assert_contains(
        probe.error(json!({"fromPath": "confg"})),
        "include \"i0\": fromPath \"confg\" does not exist; did you mean \"config\"?",
    );
    assert_contains(probe.error(json!({"select": ["*.yaml", "*.yml"]})), "\"*.yml\" matches no file");
    assert_contains(probe.error(json!({"ignore": "*"})), "no file is left");
    for fields in [json!({"fromPath": "confg"}), json!({"select": ["*.yml"]})] {
        assert!(probe.paths(with(fields, json!({"optional": true}))).is_empty());
    }
}

#[test]
fn chart_values_merge_in_a_subdirectory_as_at_the_root() {
    let probe = Probe::new(&[
        ("chart/values.yaml", "image: {tag: 1.10, repo: a}\nports: [1, 2]\n"),
        ("prod.yaml", "image: {repo: 'no'}\nports: [3]\n"),
    ]);
    for directory in ["", "charts/shop/"] {
        let overlay =
            json!({"fromPath": "prod.yaml", "toPath": format!("{directory}values.yaml"), "onConflict": "Merge"});
        let merged = files(&probe.built(&[json!({"fromPath": "chart", "toPath": directory}), overlay]));
        assert_eq!(merged[&format!("{directory}values.yaml")], "image:\n  repo: \"no\"\n  tag: 1.10\nports:\n  - 3\n");
    }
    let clash = probe.built(&[json!({"fromPath": "chart"}), json!({"fromPath": "prod.yaml", "toPath": "values.yaml"})]);
    assert_contains(ready_message(&clash), "includes \"i0\" and \"i1\" both have \"values.yaml\"");
}

#[test]
fn each_limit_is_refused_by_the_name_of_its_flag() {
    let git = GitServer::start();
    let repo = git.repo("r", &[("many/1", ""), ("many/2", ""), ("many/3", ""), ("big/f", &"x".repeat(2000))]);
    let limits = [
        "--max-files=2",
        "--max-bundle-size=1KiB",
        "--max-includes=1",
        "--max-include-depth=0",
        "--max-fetch-size=4KiB",
    ];
    let server = Server::start(&limits);
    let large = git.repo("large", &[]);
    large.write("noise", noise(1, 10_000));
    large.commit(&[]);
    for (name, include, flag) in [
        ("many", repo.include("i", json!({"fromPath": "many"})), "--max-files"),
        ("big", repo.include("i", json!({"fromPath": "big"})), "--max-bundle-size"),
        ("deep", json!({"name": "i", "bundle": {"name": "big"}}), "--max-include-depth"),
        ("large", large.include("i", json!({})), "--max-fetch-size"),
    ] {
        server.put(bundle(name, json!([include])));
        assert_contains(ready_message(&server.reason("bundle", name, "LimitExceeded")), flag);
    }
    let wide = bundle("wide", json!([repo.include("a", json!({})), repo.include("b", json!({}))]));
    assert_contains(server.send("PUT", &route_of(&wide), &wide.to_string()).text(), "--max-includes");
}
