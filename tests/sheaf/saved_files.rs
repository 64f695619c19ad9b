//! Manifests and values files as people really write and save them.

use serde_json::json;

use crate::support::{git::*, server::*, *};

fn refusal(manifest: &str) -> String {
    process::run_with_input(process::sheaf().args(["validate", "-f", "-"]), manifest).fails(2)
}

#[test]
fn a_no_break_space_is_named() {
    let manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name:\u{a0}a\n  namespace: b\n";
    assert_contains(refusal(manifest), "<stdin>:4:8: a no-break space");
}

#[test]
fn a_typo_in_json_with_a_surrogate_pair_has_its_place() {
    let manifest = r#"{
  "apiVersion": "v1", "kind": "ConfigMap",
  "data": {"a": "\ud83d\ude00"},
  "metadata": {"nmae": "a"}
}"#;
    assert_contains(refusal(manifest), "<stdin>:4:16: metadata.nmae: unknown field");
}

#[test]
fn values_that_helm_reads_are_merged() {
    let (git, server) = (GitServer::start(), Server::start(&[]));
    let repo =
        git.repo("r", &[("a/values.yaml", "a: 1\nb: 2\na: 3\n"), ("b/values.yaml", "b: \"x\"# c\nc: [\n1\n]\n")]);
    let includes = [
        repo.include("a", json!({"fromPath": "a"})),
        repo.include("b", json!({"fromPath": "b", "onConflict": "Merge"})),
    ];
    let built = server.build(bundle("b", json!(includes)));
    assert_eq!(files(&built)["values.yaml"], "a: 3\nb: \"x\"\nc:\n  - 1\n");
}
