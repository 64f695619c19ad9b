use serde_json::json;

use super::*;

fn entry(kind: &str) -> InventoryEntry {
    let (api_version, namespace, name) = match kind {
        "Namespace" => ("v1", "", "shop"),
        "CustomResourceDefinition" => ("apiextensions.k8s.io/v1", "", "widgets.example.com"),
        "Role" => ("rbac.authorization.k8s.io/v1", "shop", "n"),
        "Ingres" => ("networking.k8s.io/v1", "shop", "n"),
        "Widget" => ("example.com/v1", "shop", "n"),
        "Gateway" => ("gateway.networking.k8s.io/v1", "elsewhere", "n"),
        _ => ("v1", "shop", "n"),
    };
    InventoryEntry {
        api_version: api_version.into(),
        kind: kind.into(),
        namespace: namespace.into(),
        name: name.into(),
    }
}

fn step(passed: &[&str], obstacles: &[(&str, Cause)], recent: &[&str]) -> String {
    let spec =
        json!({"group": "example.com", "names": {"kind": "Widget"}, "versions": [{"name": "v1", "served": true}]});
    let manifests = ["Namespace", "CustomResourceDefinition"].map(entry).map(|entry| {
        json!({"apiVersion": entry.api_version, "kind": entry.kind, "metadata": {"name": entry.name}, "spec": spec})
    });
    let definitions = Definitions::of(&manifests, &Key::new("default", "c"));
    let changes = |kinds: &[&str]| Vec::from_iter(kinds.iter().map(|kind| Passed { entry: entry(kind), is_new: true }));
    let obstacles: Vec<_> =
        obstacles.iter().map(|(kind, cause)| definitions.obstacle(entry(kind), *cause, String::new())).collect();
    match next(&changes(passed), &obstacles, &changes(recent)) {
        Step::Write(indices) => format!("write {}", Vec::from_iter(indices.iter().map(|at| passed[*at])).join(" ")),
        Step::Wait(obstacle) => format!("wait for {}", obstacle.entry.kind),
        Step::Fail(obstacle) => format!("fail on {}", obstacle.entry.kind),
        Step::Done => "done".into(),
    }
}

const ALL: &[&str] = &["Namespace", "CustomResourceDefinition", "Role", "ConfigMap"];

#[test]
fn a_refusal_lets_through_only_what_could_end_it() {
    for (kind, cause, expected) in [
        ("Pod", Cause::Invalid, "fail on Pod"),
        ("Ingres", Cause::NoKind, "fail on Ingres"),
        ("Gateway", Cause::NoNamespace, "fail on Gateway"),
        ("Gateway", Cause::Denied, "fail on Gateway"),
        ("Widget", Cause::Invalid, "write CustomResourceDefinition"),
        ("Widget", Cause::NoKind, "write CustomResourceDefinition"),
        ("Pod", Cause::NoNamespace, "write Namespace"),
        ("Pod", Cause::Forbidden, "write Namespace Role"),
    ] {
        assert_eq!(step(ALL, &[(kind, cause)], &[]), expected, "{cause:?}");
    }
    assert_eq!(step(ALL, &[("Pod", Cause::NoNamespace), ("Service", Cause::Invalid)], &[]), "fail on Service");
    assert_eq!(step(&["ConfigMap", "Widget"], &[("Gateway", Cause::NoNamespace)], &[]), "write Widget");
}

#[test]
fn what_cannot_be_judged_comes_after_the_rest() {
    for cause in [Cause::NoKind, Cause::Unanswered, Cause::Terminating] {
        assert_eq!(step(ALL, &[("Gateway", cause)], &[]), format!("write {}", ALL.join(" ")));
        assert_eq!(step(&[], &[("Gateway", cause)], ALL), "wait for Gateway");
    }
    assert_eq!(step(&[], &[("Gateway", Cause::NoKind)], &[]), "fail on Gateway");
    assert_eq!(step(&[], &[("Gateway", Cause::Terminating)], &[]), "wait for Gateway");
}

#[test]
fn an_object_shares_the_fate_of_a_blocked_namespace_or_crd() {
    for (holder, inside) in
        [("Namespace", ("Pod", Cause::NoNamespace)), ("CustomResourceDefinition", ("Widget", Cause::NoKind))]
    {
        assert_eq!(step(&["Gateway"], &[(holder, Cause::Unanswered), inside], &[]), "write Gateway");
        assert_eq!(step(&["Gateway", "Role"], &[(holder, Cause::Forbidden), inside], &[]), "write Role");
        assert_eq!(step(&[], &[(holder, Cause::Unanswered), inside], &[]), format!("fail on {holder}"));
    }
}

#[test]
fn a_write_is_given_time_to_take_effect() {
    assert_eq!(step(&["ConfigMap"], &[("Pod", Cause::Forbidden)], &["Role"]), "wait for Pod");
    assert_eq!(step(&["ConfigMap"], &[("Pod", Cause::Forbidden)], &[]), "fail on Pod");
    assert_eq!(step(&["ConfigMap"], &[("Pod", Cause::Invalid)], ALL), "fail on Pod");
    assert_eq!(step(&["ConfigMap"], &[("Widget", Cause::NoKind)], &[]), "wait for Widget");
    assert_eq!(step(&[], &[], ALL), "done");
}
