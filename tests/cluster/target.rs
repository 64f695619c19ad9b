//! The agent's `kubernetes` target.

use serde_json::{Value, json};

use crate::{
    rig::*,
    support::{cluster::*, *},
};

#[test]
fn an_overlay_is_rendered_patched_substituted_and_kept_from_drifting() {
    let rig = Rig::new(
        &[
            ("base/kustomization.yaml", "resources: [a-widget.yaml, crd.yaml, ns.yaml, map.yaml, literal.yaml]"),
            (
                "base/a-widget.yaml",
                "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: w}\nspec: {count: '${count}', size: '${size:=large}'}",
            ),
            ("base/crd.yaml", WIDGETS),
            ("base/ns.yaml", "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}"),
            ("base/map.yaml", &config_map("map", "base")),
            ("base/literal.yaml", &marked(config_map("literal", "${count}"), "substitute", "disabled")),
            ("prod/kustomization.yaml", "resources: [../base]\npatches: [{path: ../patch.yaml}]"),
            ("patch.yaml", &config_map("map", "overlay")),
        ],
        &[],
    );
    let patch = json!({"patch": "- {op: add, path: /spec/colour, value: red}", "target": {"kind": "Widget"}});
    rig.consume(
        "prod",
        json!({"targetNamespace": "shop", "patches": [patch], "wait": true}),
        json!({"values": {"count": "3"}, "interval": "300ms"}),
    );
    rig.settled("prod");
    assert_eq!(rig.cluster.get("widget", "shop/w")["spec"], json!({"count": 3, "size": "large", "colour": "red"}));
    rig.cluster.until_value("shop/literal", "${count}");

    let conditions = rig.cluster.reason("consumer", "prod", "Succeeded")["status"]["conditions"].clone();
    rig.cluster.patch("configmap", "shop/map", json!({"data": {"value": "drift", "added": "by hand"}}));
    rig.cluster.until("configmap", "shop/map", |map| map["data"] == json!({"value": "overlay"}));
    let repaired = rig.cluster.until("consumer", "prod", |prod| prod["status"]["lastRepair"].is_object());
    assert_eq!(repaired["status"]["conditions"], conditions);

    // The input is what is rendered, wherever in the artifact that comes from.
    let input = || rig.server.get("consumer", "prod")["status"]["appliedInput"].clone();
    let before = input();
    rig.push(&[("prod/notes.txt", "not rendered")]);
    rig.settled("prod");
    assert_eq!(input(), before);
    rig.push(&[("patch.yaml", &config_map("map", "changed"))]);
    rig.cluster.until_value("shop/map", "changed");
}

#[test]
fn only_what_a_consumer_owns_is_pruned_and_never_after_a_bad_render() {
    let kept = marked(config_map("kept", "1"), "prune", "disabled");
    let maps = ["stays", "goes", "moves"].map(|name| config_map(name, "1"));
    let rig = Rig::new(
        &[
            ("a/1.yaml", &maps[0]),
            ("a/2.yaml", &maps[1]),
            ("a/3.yaml", &maps[2]),
            ("a/4.yaml", &kept),
            ("b/3.yaml", &maps[2]),
        ],
        &[],
    );
    let present = || ["stays", "goes", "moves", "kept"].map(|name| !rig.cluster.get("configmap", name).is_null());
    rig.consume("a", json!({}), json!({}));
    rig.settled("a");
    rig.consume("b", json!({}), json!({}));
    rig.settled("b");

    let encrypted = format!(
        "{}\nsops:\n  mac: ENC[AES256_GCM,data:x,type:str]\n",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: s}"
    );
    for (path, content, expected) in [
        ("a/kustomization.yaml", "resources: [missing.yaml]", "\"missing.yaml\" is no file of the artifact"),
        ("a/kustomization.yaml", "resources:\nnamePrefix: x", "the render is empty"),
        ("a/kustomization.yaml", &format!("resources: ['{}']", rig.repo.url), "remote base"),
        ("a/values.yaml", "just: values", "kustomize failed"),
        ("a/secret.yaml", &encrypted, "\"a/secret.yaml\" is encrypted with SOPS"),
    ] {
        rig.push(&[(path, content)]);
        rig.fails_with("a", expected);
        rig.repo.remove(path);
    }
    assert_eq!(present(), [true; 4]);

    rig.repo.git(&["rm", "-q", "a/2.yaml", "a/3.yaml", "a/4.yaml"]);
    rig.push(&[]);
    rig.settled("a");
    assert_eq!(present(), [true, false, true, true]);
    assert_eq!(
        rig.server.get("consumer", "a")["status"]["inventory"],
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "stays"}])
    );
    rig.cluster.patch("consumer", "b", json!({"spec": {"deletionPolicy": "Orphan"}}));
    rig.cluster.kubectl("delete consumer a b").ok();
    assert_eq!(present(), [false, false, true, true]);
}

#[test]
fn a_tenant_cannot_apply_what_its_service_account_may_not() {
    let elsewhere = with(
        serde_json::from_str(&config_map("stolen", "1")).unwrap(),
        json!({"metadata": {"namespace": "kube-system"}}),
    );
    let rig = Rig::new(
        &[
            ("own/m.yaml", &config_map("own", "1")),
            ("greedy/m.yaml", &elsewhere.to_string()),
            ("nameless/m.yaml", &config_map("m", "1")),
            ("mistyped/m.yaml", &config_map("m", "1")),
        ],
        &[],
    );
    rig.cluster.kubectl("create namespace tenant").ok();
    rig.cluster.grant("tenant/deployer", false);
    rig.consume("tenant/own", json!({"serviceAccountName": "deployer"}), json!({}));
    rig.consume("tenant/greedy", json!({"serviceAccountName": "deployer"}), json!({}));
    rig.consume("tenant/nameless", json!({"serviceAccountName": null}), json!({}));
    rig.consume("tenant/mistyped", json!({"serviceAccountName": "deplyer"}), json!({}));
    rig.cluster.until_value("tenant/own", "1");
    rig.fails_with("tenant/mistyped", "the ServiceAccount tenant/deplyer does not exist; create it");
    rig.fails_with("tenant/greedy", "User \"system:serviceaccount:tenant:deployer\" cannot");
    assert!(!ready_message(&rig.server.get("consumer", "tenant/greedy")).contains("does not exist"));
    rig.fails_with("tenant/nameless", "User \"system:serviceaccount:tenant:default\" cannot");
    assert!(rig.cluster.get("configmap", "kube-system/stolen").is_null());

    // Neither what was refused nor a lost account holds up a deletion.
    rig.cluster.kubectl("delete consumer greedy -n tenant").ok();
    rig.cluster.kubectl("delete rolebinding/deployer serviceaccount/deployer consumer/own -n tenant").ok();
}

#[test]
fn a_deletion_gets_past_its_own_binding_a_retired_version_and_an_earlier_owner() {
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
    let subjects = json!([{"kind": "ServiceAccount", "name": "own", "namespace": "default"}]);
    let binding = object(
        "RoleBinding",
        "own",
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "roleRef": role, "subjects": subjects}),
    );
    let (account, inherited) = (object("ServiceAccount", "second", json!({})), config_map("inherited", "1"));
    let widget = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: w}";
    let rig = Rig::new(
        &[
            ("x/b.yaml", &binding.to_string()),
            ("x/a.yaml", &account.to_string()),
            ("x/m.yaml", &inherited),
            ("x/w.yaml", widget),
        ],
        &[],
    );
    let as_flux = |manifest: &str| {
        process::run_with_input(
            rig.cluster.command("kubectl").args([
                "apply",
                "--server-side",
                "--field-manager=kustomize-controller",
                "-f",
                "-",
            ]),
            manifest,
        )
        .ok()
    };
    as_flux(&inherited);
    as_flux(WIDGETS);
    rig.cluster.grant("own", false);
    rig.consume("x", json!({"serviceAccountName": "own"}), json!({"retryInterval": "200ms"}));
    rig.settled("x");
    let both = "[{name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}, {name: v1, served: false";
    as_flux(&WIDGETS.replace("[{name: v1, served: true", both));
    eventually_eq(|| rig.cluster.kubectl("get --raw /apis/example.com/v1").code, Some(1));
    let widget_exists =
        || rig.cluster.kubectl("get --raw /apis/example.com/v2/namespaces/default/widgets/w").code == Some(0);
    eventually_eq(widget_exists, true);

    rig.cluster.kubectl("delete consumer x").ok();
    assert!(!widget_exists());
    for (kind, name) in [("rolebinding", "own"), ("serviceaccount", "second"), ("configmap", "inherited")] {
        assert!(rig.cluster.get(kind, name).is_null(), "{kind}");
    }
}

#[test]
fn a_health_wait_holds_no_worker_and_yields_and_dependents_are_pruned_first() {
    let guarded = with(
        serde_json::from_str(&config_map("app", "1")).unwrap(),
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    );
    let rig = Rig::new(
        &[
            ("web/d.yaml", DEPLOYMENT),
            ("app/m.yaml", &guarded.to_string()),
            ("other/m.yaml", &config_map("other", "1")),
        ],
        &["--concurrency", "1"],
    );
    let image_becomes = |image: &str| {
        rig.cluster.until("deployment", "web", |web| web["spec"]["template"]["spec"]["containers"][0]["image"] == image)
    };
    rig.consume("web", json!({"wait": true}), json!({"timeout": "1h"}));
    rig.consume("app", json!({}), json!({"dependsOn": [{"name": "web"}]}));
    image_becomes("web:1");
    rig.consume("other", json!({}), json!({}));
    rig.settled("other");
    rig.server.reason("consumer", "app", "DependencyNotReady");

    rig.push(&[("web/d.yaml", &DEPLOYMENT.replace("web:1", "web:2"))]);
    let generation = image_becomes("web:2")["metadata"]["generation"].clone();
    let rolled_out = json!({"observedGeneration": generation, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    let conditions = json!([
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"},
    ]);
    let rolled_out = with(rolled_out, json!({"conditions": conditions}));
    rig.cluster.patch("deployment", "web", json!({"status": rolled_out}));
    rig.settled("app");
    assert_eq!(rig.server.get("consumer", "web")["status"]["failures"], 0);

    rig.cluster.patch("consumer", "web", json!({"spec": {"timeout": "4s"}}));
    rig.push(&[("web/d.yaml", &DEPLOYMENT.replace("web:1", "web:3"))]);
    rig.fails_with("web", "waiting for Deployment default/web");

    rig.cluster.kubectl("delete consumer web app --wait=false").ok();
    rig.cluster.until("configmap", "app", |map| map["metadata"]["deletionTimestamp"].is_string());
    assert_contains(ready_message(&rig.cluster.reason("consumer", "web", "DependentsRemain")), "Consumer default/app");
    assert!(!rig.cluster.get("deployment", "web").is_null());
    rig.cluster.patch("configmap", "app", json!({"metadata": {"finalizers": null}}));
    rig.cluster.until("consumer", "web", Value::is_null);
    assert!(rig.cluster.get("deployment", "web").is_null());
}
