//! Flux's objects in the commands and the graph. The test writes the statuses that Flux would.

use serde_json::{Value, json};

use crate::support::{cluster::*, git::*, process::*, server::*, stuck::*, *};

/// Waits until a command's output has this part, and returns that output.
#[track_caller]
fn prints(server: &Server, line: &str, part: &str) -> String {
    eventually(|| {
        let ran = server.cli(line);
        let both = ran.out + &ran.err;
        if both.contains(part) { Ok(both) } else { Err(format!("{line} does not print {part:?}:\n{both}")) }
    })
}

/// A token of a new ServiceAccount that has these ClusterRoles in `default`.
fn account(cluster: &Cluster, name: &str, roles: &[&str]) -> String {
    cluster.kubectl(&format!("create serviceaccount {name}")).ok();
    for role in roles {
        let binding = format!("create rolebinding {name}-{role} --clusterrole {role} --serviceaccount default:{name}");
        cluster.kubectl(&binding).ok();
    }
    cluster.kubectl(&format!("create token {name}")).ok().trim().to_owned()
}

#[test]
fn why_tree_and_wait_follow_flux_for_those_who_may_see_it() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    install(&cluster);
    cluster.kubectl("create clusterrole flux-view --verb get,list,watch --resource kustomizations").ok();
    let tokens =
        [account(&cluster, "plain", &["sheaf-view"]), account(&cluster, "tenant", &["sheaf-view", "flux-view"])];
    let server = cluster.sheaf(&["--wake-flux", "*"]);
    let start = server.cursor();

    let why = prints(&server, "why kustomization/apps", "RetriesExceeded");
    let expected = format!(
        "kustomization/apps: Waiting (DependencyNotReady)
└─ kustomization/infra: Progressing
   └─ helmrelease/data/db: Failed (RetriesExceeded)

Root cause: helmrelease/data/db: {HELM_ERROR}
Next: flux reconcile helmrelease db -n data --reset
"
    );
    assert_eq!(why, expected);
    let why = server.cli("why ks/root").ok();
    assert!(why.starts_with("kustomization/root: Ready, but what it delivers is not\n") && why.contains(HELM_ERROR));
    let tree = server.cli("tree").ok();
    let rows: Vec<String> =
        tree.lines().skip(1).map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect();
    let expected = [
        "GitRepository/fleet",
        "└─ kustomization/root Ready main@sha1:01234567",
        "├─ kustomization/infra Progressing: helmrelease/data/db",
        "│ └─ helmrelease/data/db Failed: RetriesExceeded",
        "└─ kustomization/apps Waiting for kustomization/infra infra",
    ];
    assert_eq!(rows, expected, "{tree}");
    assert_contains(server.cli("get hr -A").ok(), "InstallFailed");
    assert_contains(server.cli("describe kustomization/infra").ok(), "HelmRelease data/db");
    assert_contains(server.cli("wait kustomization/root").ok(), "is Ready");
    assert_contains(server.cli("wait hr/db -n data").fails(1), &format!("Stalled: RetriesExceeded: {HELM_ERROR}"));
    for command in ["wait", "why", "tree", "get"] {
        assert_contains(server.cli(&format!("{command} kustomization/typo")).fails(1), "--wake-flux");
    }
    for command in ["delete", "suspend", "resume", "reconcile"] {
        assert_contains(server.cli(&format!("{command} kustomization/root")).fails(2), "use flux or kubectl");
    }

    // A Kustomization reads a Bundle, one Consumer follows a Kustomization, and one names what is not shared.
    let repo = git.repo("r", &[("f", "1")]);
    let outsider = |name: &str| {
        let edge = json!({"kind": "HelmRelease", "namespace": "data", "name": name});
        consumer(&format!("after-{name}"), "b", json!({"dependsOn": [edge], "target": {"directory": {"path": name}}}))
    };
    cluster.grant("default/driver", false);
    let target = json!({"flux": {"kind": "Kustomization", "name": "apps", "serviceAccountName": "driver"}});
    cluster.apply(&[
        bundle("b", json!([repo.include("i", json!({}))])),
        kustomization("reader", json!({"sourceRef": {"kind": "ExternalArtifact", "name": "b"}})),
        object("Consumer", "follower", json!({"spec": {"target": target}})),
        outsider("db"),
        outsider("no"),
    ]);
    let why = prints(&server, "why consumer/follower", HELM_ERROR);
    assert_contains(why, "\n└─ kustomization/apps: Waiting");
    let first = revision(&server.reason("bundle", "b", "Succeeded"));
    prints(&server, "why bundle/b", "└─ kustomization/reader: Progressing");
    cluster.patch("kustomization", "reader", applied(&first));
    assert_contains(server.cli("wait kustomization/reader").ok(), &first);
    assert_contains(server.cli("why bundle/b").ok(), "is Ready, and waits for nothing");
    repo.commit(&[("f", "2")]);
    let second = revision(&server.reconcile("b"));
    assert_ne!(server.get("kustomization", "reader")["status"]["state"], "Applied");
    assert_contains(server.cli("wait kustomization/reader --timeout 1s").fails(1), "timed out");
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| server.cli("wait kustomization/reader").ok());
        cluster.patch("kustomization", "reader", applied(&second));
        assert_contains(waiting.join().unwrap(), &second);
    });

    let nodes_for = |token: &str| {
        let graph = server.send_as(Some(token), "GET", "/v1/graph", "");
        assert!(
            !graph.text().contains("Helm install") && !graph.text().contains("RetriesExceeded"),
            "{}",
            graph.text()
        );
        graph.json()["nodes"].as_array().unwrap().clone()
    };
    let states = |nodes: &[Value], kind: &str| -> Vec<String> {
        let of_kind = nodes.iter().filter(|node| node["kind"] == kind);
        of_kind.map(|node| format!("{} {}", text(&node["name"]), text(&node["reason"]))).collect()
    };
    for name in ["after-db", "after-no"] {
        server.reason("consumer", name, "DependencyNotFound");
    }
    let [plain, tenant] = tokens.each_ref().map(|token| nodes_for(token));
    assert_eq!(states(&plain, "Kustomization"), ["apps Hidden"]);
    assert_eq!(states(&tenant, "Kustomization").len(), 4);
    for nodes in [&plain, &tenant] {
        assert_eq!(states(nodes, "HelmRelease"), ["db Hidden", "no Hidden"]);
        // What exists and what does not look alike.
        let [there, absent] = ["db", "no"].map(|name| {
            let node = nodes.iter().find(|node| node["name"] == format!("after-{name}")).unwrap();
            node.to_string().replace(&format!("-{name}"), "-").replace(&format!("data/{name}"), "data/")
        });
        assert_eq!(there, absent);
    }
    let cli_as = |token: &str, line: &str| run(server.client().env("SHEAF_TOKEN", token).args(line.split(' ')));
    let [plain, tenant] = &tokens;
    assert!(!cli_as(plain, "get all").ok().contains("kustomization/"));
    assert!(!cli_as(plain, "tree").ok().contains("kustomization/root"));
    assert_contains(cli_as(plain, "get kustomizations").fails(1), "list on kustomizations.kustomize.toolkit.fluxcd.io");
    assert_contains(cli_as(tenant, "get hr/db -n data").fails(1), "get on helmreleases.helm.toolkit.fluxcd.io");
    assert_contains(cli_as(tenant, "why ks/apps").ok(), "Root cause: kustomization/infra");
    assert_eq!(server.send_as(Some(tenant), "GET", "/v1/helmreleases", "").json()["items"], json!([]));

    cluster.kubectl("delete consumer after-no").ok();
    let sees_flux = |token: &str| {
        let events = events_of(server.open_as(Some(token), "GET", &format!("/v1/events?after={start}"), ""));
        let mut types = events.map(|event| text(&event["type"])).take_while(|it| it != "dev.sheaf.consumer.deleted");
        types.any(|it| it.starts_with("dev.sheaf.kustomization."))
    };
    assert_eq!([sees_flux(plain), sees_flux(tenant)], [false, true]);
    assert!(!server.send("GET", "/metrics", "").text().contains("name=\"infra\""));

    // helm-controller has yet to see a new chart, with which it starts afresh.
    let chart = format!("sha256:{}", "cd".repeat(32));
    cluster.patch("ocirepository", "data/db", json!({"status": {"artifact": {"revision": chart}}}));
    eventually_eq(|| server.get("helmrelease", "data/db")["status"]["sourceRevision"].clone(), chart);
    assert_contains(server.cli("wait hr/db -n data --timeout 1s").fails(1), "timed out");
}
