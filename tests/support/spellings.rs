//! Paths and patterns in each field that takes one, for `sheaf validate` and the CRDs to judge alike.

use serde_json::{Value, json};

use super::{bundle, consumer, with};

/// Each object, and whether it is valid.
pub fn objects() -> Vec<(Value, bool)> {
    let (long_name, long_path) = ("n".repeat(256), "abc/".repeat(257));
    let paths = [
        ("a/b", true),
        ("./a/", true),
        ("/a//b/.", true),
        ("..a/b..", true),
        ("a/../b", false),
        ("a/b/..", false),
        ("../a", false),
        ("a../b", false),
        ("a\\b", false),
        (&long_name, false),
        (&long_path, false),
    ];
    let patterns =
        [("./a/*", true), ("!/a/", true), ("..a", true), ("a/../b", false), ("!../a", false), ("a/.. ", false)];
    let include = |fields| bundle("x", json!([with(json!({"name": "i", "bundle": {"name": "other"}}), fields)]));
    let directory = |path: &str| consumer("x", "b", json!({"target": {"directory": {"path": path}}}));

    let mut all = Vec::new();
    for (path, is_valid) in paths {
        let within = with(directory("d"), json!({"spec": {"path": path}}));
        let fields = [include(json!({"fromPath": path})), include(json!({"toPath": path})), within, directory(path)];
        all.extend(fields.map(|object| (object, is_valid)));
    }
    for (pattern, is_valid) in patterns {
        let fields = [json!({"select": [pattern]}), json!({"ignore": format!("# see ../x\n{pattern}\r\nb")})];
        all.extend(fields.map(|fields| (include(fields), is_valid)));
    }
    all.extend(["# a", " ", "a\nb"].map(|pattern| (include(json!({"select": [pattern]})), false)));
    all.extend(["/", "./", "./.sheaf/a"].map(|path| (directory(path), false)));
    all.push((directory(".sheaf-a"), true));
    for (number, (object, _)) in all.iter_mut().enumerate() {
        object["metadata"]["name"] = format!("x{number}").into();
    }
    all
}
