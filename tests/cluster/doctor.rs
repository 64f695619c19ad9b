//! `sheaf doctor` and `import --ordered` against Flux's CRDs, with statuses that the test writes and no server of Sheaf's.

use std::fs;

use serde_json::{Value, json};

use crate::support::{cluster::*, process::*, *};

fn kustomization(name: &str, after: &[&str], spec: Value) -> Value {
    let edges =
        after.iter().map(|it| split_name(it)).map(|(namespace, name)| json!({"namespace": namespace, "name": name}));
    let source = json!({"kind": "GitRepository", "name": "git", "namespace": "default"});
    let common = json!({"interval": "1h", "prune": true, "sourceRef": source, "dependsOn": Vec::from_iter(edges)});
    flux_object("Kustomization", name, with(common, spec))
}

fn ready(status: &str, reason: &str, message: &str) -> Value {
    let at = "2026-01-01T00:00:00Z";
    let ready = json!({"type": "Ready", "status": status, "reason": reason, "message": message, "lastTransitionTime": at, "observedGeneration": 1});
    json!({"status": {"observedGeneration": 1, "conditions": [ready]}})
}

/// Each cause, with who waits for it.
fn waits(report: &Value) -> Vec<String> {
    let line = |holdup: &Value| {
        let waiting = Vec::from_iter(holdup["waiting"].as_array().unwrap().iter().map(|it| text(&it["object"])));
        format!("{} < {}", text(&holdup["cause"]), waiting.join(" ")).replace("kustomization/", "")
    };
    report["waiting"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_cluster_is_read_with_the_users_rights_and_nothing_unseen_is_called_missing() {
    let cluster = Cluster::start();
    let doctor =
        |args: &str| run(cluster.command(env!("CARGO_BIN_EXE_sheaf")).arg("doctor").args(args.split_whitespace()));
    let report = |args: &str, code: i32| {
        let ran = doctor(&format!("-o json {args}"));
        assert_eq!(ran.code, Some(code), "{ran:?}");
        serde_json::from_str::<Value>(&ran.out).unwrap()["clusters"][0].clone()
    };
    assert_contains(doctor("").fails(2), "install Flux");

    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": "v2beta1", "served": true, "storage": true, "schema": schema}]);
    let names = json!({"kind": "HelmRelease", "plural": "helmreleases"});
    cluster.apply(&[json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "helmreleases.helm.toolkit.fluxcd.io"},
        "spec": {"group": "helm.toolkit.fluxcd.io", "scope": "Namespaced", "names": names, "versions": versions},
    })]);
    eventually(|| {
        Some(doctor("").out).filter(|out| out.contains("v2beta1, and Sheaf's server needs")).ok_or("no note".into())
    });
    cluster.kubectl("delete crd helmreleases.helm.toolkit.fluxcd.io").ok();

    cluster.install_flux_crds();
    let none = || json!({});
    let pods = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "manager", "image": "x", "args": ["--requeue-dependency=7s"]}]}});
    let controller =
        json!({"apiVersion": "apps/v1", "spec": {"selector": {"matchLabels": {"a": "b"}}, "template": pods}});
    let values = json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "there"}, {"kind": "ConfigMap", "name": "absent"}]}});
    let check =
        json!({"healthChecks": [{"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "name": "pg"}]});
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}),
        object("Deployment", "flux-system/kustomize-controller", controller),
        object("Secret", "shop/there", json!({"stringData": {"key": "hunter2"}})),
        flux_object("GitRepository", "git", json!({"url": "https://git.example.com/r", "interval": "1h"})),
        flux_object("OCIRepository", "chart", json!({"url": "oci://registry.example.com/c", "interval": "1h"})),
        flux_object(
            "HelmRelease",
            "pg",
            json!({"interval": "1h", "chartRef": {"kind": "OCIRepository", "name": "chart"}}),
        ),
        kustomization("crds", &[], none()),
        kustomization("late", &["crds"], none()),
        kustomization("db", &["crds"], check),
        kustomization("shop/api", &["db"], none()),
        kustomization("shop/web", &["shop/api"], none()),
        kustomization("shop/mail", &[], values),
    ];
    cluster.apply(&objects);
    let artifact = json!({"revision": "r", "digest": "sha256:00", "path": "p", "url": "http://a.example.com", "lastUpdateTime": "2026-01-01T00:00:00Z"});
    for (kind, name) in [("gitrepository", "git"), ("ocirepository", "chart")] {
        cluster.patch(kind, name, json!({"status": {"observedGeneration": 1, "artifact": artifact}}));
    }
    let applied = json!({"status": {"lastAppliedRevision": "r", "lastAttemptedRevision": "r"}});
    cluster.patch("kustomization", "crds", with(ready("True", "ReconciliationSucceeded", ""), applied));
    cluster.patch("helmrelease", "pg", ready("False", "InstallFailed", "no \u{1b}[31mroom"));
    cluster.patch("kustomization", "db", ready("False", "HealthCheckFailed", "timeout"));
    cluster.patch("kustomization", "shop/mail", ready("False", "BuildFailed", "configmaps \"absent\" not found"));
    for name in ["late", "shop/api", "shop/web"] {
        cluster.patch("kustomization", name, ready("False", "DependencyNotReady", "dependency is not ready"));
    }

    let whole = report("", 0);
    assert_eq!(
        waits(&whole),
        ["helmrelease/default/pg < default/db shop/api shop/web", "configmap/shop/absent < shop/mail"]
    );
    let found = json!([whole["overdue"], whole["chains"][0]["cost"], whole["kustomizations"]["woken"], whole["notes"]]);
    assert_eq!(found, json!([["kustomization/default/late"], "21s", 4, []]));
    assert_contains(doctor("").ok(), "helmrelease/default/pg: no \\u{1b}[31mroom");
    let part = report("-n shop", 0);
    assert_eq!((waits(&part), &part["kustomizations"]["total"]), (waits(&whole), &json!(3)));

    // A tenant, through a second context that impersonates.
    cluster.kubectl("create role reader -n shop --verb list --resource kustomizations").ok();
    cluster.kubectl("create rolebinding reader -n shop --role reader --user tenant").ok();
    let mut config: Value = serde_json::from_slice(&fs::read(cluster.kubeconfig("admin")).unwrap()).unwrap();
    config["users"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "tenant", "user": {"token": "admin-token", "as": "tenant"}}));
    let context = json!({"name": "tenant", "context": {"cluster": "test", "user": "tenant", "namespace": "shop"}});
    config["contexts"].as_array_mut().unwrap().push(context);
    fs::write(cluster.kubeconfig("both"), config.to_string()).unwrap();
    let tenant = "--kubeconfig both.kubeconfig --context tenant";
    eventually_eq(|| doctor(tenant).code, Some(0));
    let blind = report(tenant, 0);
    assert_eq!(json!([blind["namespaces"], blind["missing"], blind["overdue"]]), json!([["shop"], [], []]));
    assert_eq!(waits(&blind), ["shop/api < shop/web", "shop/mail < "]);
    assert_contains(&blind["uncertain"], "cannot list kustomizations in default");
    assert_contains(&blind["notes"], "cannot list secrets in shop");
    assert_contains(&blind["chains"][0]["requeueOrigin"], "assumed");
    assert_contains(doctor(&format!("{tenant} -n default")).fails(2), "name a namespace that you may read");

    // What import writes passes the CRDs, and grants just enough.
    let live = cluster.kubectl("get gitrepositories,kustomizations -A -o yaml").ok();
    let imported =
        run_with_input(cluster.command(env!("CARGO_BIN_EXE_sheaf")).args(["import", "--ordered", "-f", "-"]), live);
    run_with_input(cluster.command("kubectl").args(["apply", "--validate=strict", "-f", "-"]), imported.ok()).ok();
    let can = |what: &str| {
        cluster.kubectl(&format!("auth can-i {what} --as system:serviceaccount:shop:sheaf-flux")).code == Some(0)
    };
    let asked =
        ["patch kustomizations/api -n shop", "patch kustomizations/db -n default", "delete kustomizations/api -n shop"];
    eventually_eq(|| asked.map(can), [true, false, false]);
    assert_eq!(report("", 0)["kustomizations"]["driven"], 4);

    // The faults are on the second page.
    objects = Vec::from_iter((0..500).map(|at| kustomization(&format!("filler-{at}"), &[], none())));
    objects.extend([kustomization("x", &["shop/y"], none()), kustomization("shop/y", &["x", "shop/ghost"], none())]);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string();
    run_with_input(cluster.command("kubectl").args(["create", "--validate=false", "-f", "-"]), list).ok();
    let faulty = report("", 1);
    assert_eq!(faulty["cycles"][0]["path"], "default/x -> shop/y -> default/x");
    assert_eq!(faulty["cycles"][0]["silences"].as_array().unwrap().len(), 500);
    assert_eq!(faulty["missing"][0]["dependency"], "kustomization/shop/ghost");
    let shown = doctor("").out;
    assert!(shown.lines().count() < 60 && !shown.contains("hunter2"), "{shown}");
}
