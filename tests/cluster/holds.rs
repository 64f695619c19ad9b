//! Holds on objects that the cluster owns, and that something else keeps applying.

use serde_json::{Value, json};

use crate::support::{cluster::*, git::*, process::*, server::*, *};

type Applier<'a> = &'a dyn Fn(&Value);

fn holds(cluster: &Cluster, kind: &str, name: &str) -> (String, bool) {
    let spec = &cluster.get(kind, name)["spec"];
    (text(&spec["pin"]), spec["suspend"] == true)
}

/// The Bundle's `managedFields`, once none of them has a hold.
fn managers_without_holds(cluster: &Cluster, name: &str) -> Vec<Value> {
    eventually(|| {
        let bundle = cluster.kubectl(&format!("get bundle {name} -o json --show-managed-fields")).ok();
        let managers = serde_json::from_str::<Value>(&bundle).unwrap()["metadata"]["managedFields"].take();
        let is_free = !["f:pin", "f:suspend"].iter().any(|field| managers.to_string().contains(field));
        if is_free { Ok(managers.as_array().unwrap().clone()) } else { Err(managers.to_string()) }
    })
}

/// As kustomize-controller applies: it makes kubectl's fields its own, so that the apply removes them.
fn apply_as_flux(cluster: &Cluster, manifest: &Value) {
    let live = cluster.kubectl("get bundle flux -o json --show-managed-fields").out;
    let live: Value = serde_json::from_str(&live).unwrap_or_default();
    if let Some(managers) = live["metadata"]["managedFields"].as_array() {
        let is_taken =
            |entry: &&Value| ["kubectl", "kustomize"].iter().any(|it| text(&entry["manager"]).starts_with(it));
        let (taken, others): (Vec<&Value>, Vec<&Value>) = managers.iter().partition(is_taken);
        let fields = taken.iter().fold(json!({}), |all, entry| with(all, entry["fieldsV1"].clone()));
        let own = json!({"manager": "kustomize-controller", "operation": "Apply", "fieldsV1": fields});
        let own = with(taken[0].clone(), own);
        cluster.patch("bundle", "flux", json!({"metadata": {"managedFields": ([others, vec![&own]].concat())}}));
    }
    let flags = ["apply", "--server-side", "--force-conflicts", "--field-manager=kustomize-controller", "-f", "-"];
    run_with_input(cluster.command("kubectl").args(flags), manifest.to_string()).ok();
}

#[test]
fn holds_outlive_kubectl_flux_and_a_consumer_until_the_manifest_sets_the_field() {
    let (git, cluster) = (GitServer::start(), Cluster::start());
    let (server, fleet) = (cluster.sheaf(&[]), git.repo("fleet", &[("README", "")]));
    cluster.grant("admin", true);
    let target = json!({"target": {"kubernetes": {"serviceAccountName": "admin"}}});
    let by_consumer = |manifest: &Value| {
        fleet.commit(&[("bundle.yaml", &manifest.to_string())]);
        cluster.apply(&[
            bundle("fleet", json!([fleet.include("i", json!({}))])),
            consumer("fleet", "fleet", target.clone()),
        ]);
        server.reason("bundle", "fleet", "Succeeded");
        let wanted = revision(&server.reconcile("fleet"));
        server.until("consumer", "fleet", |fleet| fleet["status"]["lastAppliedRevision"] == wanted);
    };
    let server_side = |manifest: &Value| {
        run_with_input(cluster.command("kubectl").args(["apply", "--server-side", "-f", "-"]), manifest.to_string())
            .ok();
    };
    let appliers: [(&str, Applier<'_>); 4] = [
        ("flux", &|manifest| apply_as_flux(&cluster, manifest)),
        ("consumer", &by_consumer),
        ("client-side", &|manifest| cluster.apply(std::slice::from_ref(manifest))),
        ("server-side", &server_side),
    ];
    for (name, applier) in appliers {
        let repo = git.repo(name, &[("f", "good")]);
        let manifest = |spec: Value| with(bundle(name, json!([repo.include("i", json!({}))])), json!({"spec": spec}));
        let preview =
            || run_with_input(server.client().args(["diff", "-f", "-"]), manifest(json!({})).to_string()).ok();
        let serves = |content: &str| {
            let generation = cluster.get("bundle", name)["metadata"]["generation"].clone();
            server.until("bundle", name, |bundle| bundle["metadata"]["generation"] == generation);
            assert_eq!(files(&server.reconcile(name))["f"], content, "{name}");
        };
        applier(&manifest(json!({})));
        let good = revision(&server.reason("bundle", name, "Succeeded"));
        repo.commit(&[("f", "bad")]);
        serves("bad");

        cluster.patch("bundle", name, json!({"spec": {"pin": good}}));
        managers_without_holds(&cluster, name);
        applier(&manifest(json!({"interval": "1h"})));
        serves("good");
        server.cli(&format!("rollback --undo bundle/{name}")).ok();
        serves("bad");

        assert_contains(server.cli(&format!("rollback bundle/{name}")).ok(), "pinned; serving");
        server.cli(&format!("suspend bundle/{name}")).ok();
        applier(&manifest(json!({"interval": "2h"})));
        serves("good");
        assert_eq!(holds(&cluster, "bundle", name), (good.clone(), true), "{name}");
        assert_contains(preview(), "stays held: pinned");

        assert!(!managers_without_holds(&cluster, name).is_empty());
        applier(&manifest(json!({"pin": good, "suspend": false})));
        serves("good");
        assert_contains(preview(), "+bad");
        applier(&manifest(json!({})));
        serves("bad");
        assert_eq!(holds(&cluster, "bundle", name), ("".into(), false), "{name}");
    }

    server.cli("suspend consumer/fleet").ok();
    cluster.apply(&[consumer("fleet", "fleet", with(target, json!({"interval": "1h"})))]);
    assert!(holds(&cluster, "consumer", "fleet").1);
    server.cli("resume consumer/fleet").ok();
    assert!(!holds(&cluster, "consumer", "fleet").1);
}

#[test]
fn only_a_caller_who_may_patch_the_object_can_hold_it() {
    let cluster = Cluster::start();
    let tokens = cluster.dir.path().join(TOKEN_FILE);
    std::fs::write(&tokens, json!({"tokens": [grant("static", "admin", "*")]}).to_string()).unwrap();
    let server = cluster.sheaf(&["--token-file", tokens.to_str().unwrap()]);
    let includes = json!([{"name": "i", "bundle": {"name": "none"}}]);
    let target = json!({"target": {"directory": {"path": "one"}}});
    cluster.apply(&[bundle("one", includes.clone()), bundle("two", includes), consumer("one", "one", target)]);
    server.until("consumer", "one", |consumer| consumer["kind"] == "Consumer");
    let account = |name: &str, rule: &str| {
        cluster.kubectl(&format!("create serviceaccount {name}")).ok();
        cluster.kubectl(&format!("create role {name} {rule}")).ok();
        cluster.kubectl(&format!("create rolebinding {name} --role {name} --serviceaccount default:{name}")).ok();
        cluster.kubectl(&format!("create token {name}")).ok().trim().to_owned()
    };
    let patcher = account("patcher", "--verb patch --resource bundles.sheaf.dev --resource-name one");
    let other =
        account("other", "--verb get,list,watch,update,delete --resource bundles.sheaf.dev,consumers.sheaf.dev");
    let run_as = |token: &str, line: &str| run(server.client().env("SHEAF_TOKEN", token).args(line.split(' ')));
    for (token, line, cause) in [
        (&other, "suspend bundle/one", "the verb patch on bundles.sheaf.dev"),
        (&other, "rollback --undo bundle/one", "the verb patch on bundles.sheaf.dev"),
        (&patcher, "suspend bundle/two", "the verb patch on bundles.sheaf.dev"),
        (&patcher, "suspend consumer/one", "the verb patch on consumers.sheaf.dev"),
        (&token("static"), "suspend bundle/one", "an account that may patch"),
    ] {
        assert_contains(run_as(token, line).fails(1), cause);
    }
    let suspended = || {
        [("bundle", "one"), ("bundle", "two"), ("consumer", "one")].map(|(kind, name)| holds(&cluster, kind, name).1)
    };
    assert_eq!(suspended(), [false; 3]);
    run_as(&patcher, "suspend bundle/one").ok();
    assert_eq!(suspended(), [true, false, false]);
    assert_contains(server.process.log(), "system:serviceaccount:default:patcher");
}
