//! A role that predates BundleSets.

use serde_json::json;

use crate::support::{cluster::*, git::*, process::*, *};

#[test]
fn whoever_may_not_list_sets_still_sees_their_members() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    cluster.kubectl("create serviceaccount old").ok();
    cluster.kubectl("create role old --verb get,list,watch --resource bundles.sheaf.dev,consumers.sheaf.dev").ok();
    cluster.kubectl("create rolebinding old --role old --serviceaccount default:old").ok();
    let (token, server) = (cluster.kubectl("create token old").ok(), cluster.sheaf(&[]));
    let repo = git.repo("r", &[("apps/web/dev/v", "1")]);
    cluster.apply(&[bundle_set("fleet", &repo.url, json!({}))]);
    server.reason("bundleset", "fleet", "Succeeded");
    assert_contains(server.cli("wait --members bundleset/fleet").ok(), "members");
    assert_contains(server.cli("tree").ok(), "bundleset/fleet");

    let as_old = |line: &str| run(server.client().env("SHEAF_TOKEN", token.trim()).args(line.split(' ')));
    for line in ["get", "get -A", "tree", "tree -A", "why bundle/web-dev"] {
        let output = as_old(line).ok();
        assert!(output.contains("web-dev") && !output.contains("bundleset/"), "{line}: {output}");
    }
    assert_contains(as_old("describe all").ok(), "apps/web/dev");
    assert_contains(as_old("get bundlesets").err, "may not");
}
