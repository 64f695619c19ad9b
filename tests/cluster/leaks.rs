//! Values are planted in Secrets of each kind, kustomize and the API server quote them, and no output holds them.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::{
    rig::{DEPLOYMENT, Rig},
    support::{planted::*, *},
};

const JOB: &str = "apiVersion: batch/v1
kind: Job
metadata: {name: migrate}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: 'app:1', env: [{name: A, value: '${word}'}, {name: B, value: '${lines}'}]}]
";

/// Refuses an operation on each object named `quoted…`, and repeats the value under `k` in `object` or `oldObject`.
fn indiscreet_policy(operation: &str, resource: &str, object: &str) -> [Value; 2] {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": [operation], "resources": [resource]});
    let check = json!({
        "expression": format!("!{object}.metadata.name.startsWith('quoted')"),
        "messageExpression": format!("'will not take ' + {object}.data.k"),
    });
    [
        ("ValidatingAdmissionPolicy", json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]})),
        ("ValidatingAdmissionPolicyBinding", json!({"policyName": resource, "validationActions": ["Deny"]})),
    ]
    .map(|(kind, spec)| {
        let metadata = json!({"name": resource});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    })
}

fn secret(name: &str, rest: &str) -> String {
    format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\n{rest}\n")
}

/// The files of each Consumer that must fail, by its name.
fn failures() -> Vec<(&'static str, Vec<(&'static str, String)>)> {
    let (word, lines) = (word(), json!(lines()));
    let manifest = |text: String| vec![("a.yaml", text)];
    let kustomized = |text: String, other: String| vec![("kustomization.yaml", text), ("other", other)];
    let generator =
        |fields: String, other: String| kustomized(format!("secretGenerator: [{{name: quoted, {fields}}}]"), other);
    let patched = |patch: Value| {
        let kustomization =
            json!({"resources": ["other"], "patches": [{"target": {"kind": "Secret"}, "patch": patch}]});
        kustomized(kustomization.to_string(), secret("quoted", "stringData: {a: public}"))
    };
    vec![
        ("value-in-label", manifest(DEPLOYMENT.replace("{name: web}\n", "{name: web, labels: {a: '${lines}'}}\n"))),
        ("value-as-number", manifest(DEPLOYMENT.replace("replicas: 1", "replicas: '${lines}'"))),
        ("value-as-choice", manifest(DEPLOYMENT.replace("replicas: 1", "strategy: {type: '${word}'}"))),
        ("value-in-part", manifest(DEPLOYMENT.replace("replicas: 1", "strategy: {type: '${word:0:7}'}"))),
        ("value-as-name", manifest(secret("'${word}'", ""))),
        ("value-by-default", manifest(secret("quoted", &format!("stringData: {{k: '${{unset:={MARK}}}'}}")))),
        ("value-in-secret", manifest(secret("quoted", "stringData: {k: 'a:${lines}'}"))),
        ("string-data", manifest(secret("quoted", &format!("stringData: {{k: {lines}}}")))),
        ("data", manifest(secret("quoted", &format!("data: {{k: {}}}", base64_of(&planted::lines()))))),
        ("data-in-plain", manifest(secret("s", &format!("data: {{k: {lines}}}")))),
        ("list-as-value", manifest(secret("s", &format!("stringData: {{k: [{lines}]}}")))),
        ("text-as-map", manifest(secret("s", &format!("stringData: {lines}")))),
        ("alias", manifest(secret("s", &format!("stringData:\n  k: *{MARK}a")))),
        ("tag", manifest(secret("s", &format!("stringData:\n  k: !!int {word}")))),
        ("repeated-key", manifest(secret("s", &format!("stringData:\n  k: {lines}\n  k: {word}")))),
        ("no-kind", manifest(secret("s", &format!("data: {{k: {lines}}}")).replace("kind: Secret", "Kind: Secret"))),
        ("no-name", manifest(secret("''", &format!("stringData: {{k: {lines}}}")))),
        ("twice", manifest([0, 1].map(|_| secret("s", &format!("stringData: {{k: {lines}}}"))).join("---\n"))),
        ("literal", generator(format!("literals: [{}]", json!(format!("k={}", planted::lines()))), String::new())),
        ("literal-without-key", generator(format!("literals: [{}]", json!(word)), String::new())),
        (
            "literal-beside-a-bad-one",
            generator(format!("literals: [{}, oops]", json!(format!("k={word}"))), String::new()),
        ),
        ("literal-twice", generator(format!("literals: [{0}, {0}]", json!(format!("k={word}"))), String::new())),
        ("literal-as-file", generator(format!("files: [{}]", json!(format!("k={word}"))), String::new())),
        ("env-file", generator("envs: [other]".into(), format!("k={word}\n"))),
        ("env-file-twice", generator("envs: [other]".into(), format!("k={word}\nk={word}\n"))),
        ("env-file-without-key", generator("envs: [other]".into(), format!("k=1\n{word}\n"))),
        ("file", generator("files: [k=other]".into(), planted::lines())),
        (
            "merged-into-nothing",
            generator(format!("behavior: merge, literals: [{}]", json!(format!("k={word}"))), String::new()),
        ),
        ("patch", patched(format!("- {{op: add, path: /stringData/k, value: {lines}}}").into())),
        ("patch-of-nothing", patched(format!("- {{op: replace, path: /data/a/b, value: {lines}}}").into())),
        ("patch-broken", patched(format!("- op: add\n  path: /data/k\n   value: {word}").into())),
        ("patch-without-kind", patched(format!("data:\n  k: {lines}").into())),
    ]
}

fn base64_of(text: &str) -> String {
    base64::Engine::encode(&base64::engine::general_purpose::STANDARD, text)
}

#[test]
fn no_value_reaches_a_status_an_event_a_notification_or_a_log() {
    let posted = Arc::new(Mutex::new(Vec::new()));
    let inbox = posted.clone();
    let events_addr = http::serve(move |request| {
        inbox.lock().unwrap().push(String::from_utf8(request.body).unwrap());
        http::response("202 Accepted", "", b"")
    });
    let kept = "{apiVersion: v1, kind: ConfigMap, metadata: {name: quoted}, data: {k: '${word}'}}";
    let files = [("job/a.yaml", JOB), ("patched/a.yaml", &secret("quoted", "")), ("deleted/a.yaml", kept)];
    let rig = Rig::new(&files, &["--events-addr", &events_addr]);
    rig.cluster.apply(&indiscreet_policy("DELETE", "configmaps", "oldObject"));
    rig.cluster.apply(&indiscreet_policy("CREATE", "secrets", "object"));
    rig.cluster.apply(&[object("Secret", "values", json!({"stringData": {"word": word(), "lines": lines()}}))]);
    eventually_eq(
        || rig.cluster.kubectl("create secret generic quoted --from-literal k=v --dry-run=server").code,
        Some(1),
    );
    let values = json!({"valuesFrom": [{"kind": "Secret", "name": "values"}], "retryInterval": "24h"});
    rig.consume("job", json!({}), values.clone());
    rig.consume("deleted", json!({"prune": true}), values.clone());
    rig.settled("job");
    rig.settled("deleted");
    rig.cluster.kubectl("delete consumer deleted --wait=false").ok();
    // Once the Consumers below fail to render, the next commit would hold its pruning back.
    rig.fails_with("deleted", "cannot clean up");

    let (mut names, mut consumers) = (vec!["job", "deleted"], Vec::new());
    for (name, files) in failures() {
        files.iter().for_each(|(file, text)| rig.repo.write(&format!("{name}/{file}"), text));
        let spec =
            json!({"path": name, "retryInterval": "24h", "target": {"kubernetes": {"serviceAccountName": "admin"}}});
        // Only those have values, since the others' would be masked as the same.
        consumers.push(consumer(name, "b", if name.starts_with("value-") { with(spec, values.clone()) } else { spec }));
        names.push(name);
    }
    let generator = "secretGenerator: [{name: s, envs: [other]}]";
    rig.repo.write("env-file-in-latin-1/other", [b"k=\xe9", word().as_bytes()].concat());
    rig.push(&[("job/a.yaml", &JOB.replace("app:1", "app:2")), ("env-file-in-latin-1/kustomization.yaml", generator)]);
    rig.cluster.apply(&consumers);
    rig.consume("env-file-in-latin-1", json!({}), json!({"retryInterval": "24h"}));
    names.push("env-file-in-latin-1");

    let mut outputs = Outputs::default();
    let has_failed = |consumer: &Value| consumer["status"]["failures"].as_u64() > Some(0);
    names.iter().for_each(|name| drop(rig.server.until("consumer", name, has_failed)));
    outputs.add_server(&rig.server);

    // This one's spec shows its value to whoever may read it, so it comes after the outputs that hold specs.
    let patch = json!([{"op": "add", "path": "/data/a/b", "value": lines()}, {"value": word()}]).to_string();
    let patches = json!({"patches": [{"target": {"kind": "Secret"}, "patch": patch}]});
    rig.consume("patched", patches, json!({"retryInterval": "24h"}));
    names.push("patched");
    for name in &names {
        let status = &rig.cluster.until("consumer", name, has_failed)["status"];
        outputs.add(&format!("the status of {name}"), status);
        let is_about = |notification: &String| notification.contains(&format!("\"default/{name}\""));
        eventually_eq(|| posted.lock().unwrap().iter().any(is_about), true);
    }
    for name in ["job", "deleted", "string-data", "literal-without-key"] {
        assert_contains(ready_message(&rig.cluster.get("consumer", name)), "***");
    }
    let events = eventually(|| {
        let events = rig.cluster.kubectl("get events --field-selector type=Warning").ok();
        let missing = names.iter().find(|name| !events.contains(&format!("consumer/{name} ")));
        missing.map_or(Ok(()), |name| Err(format!("no Event of {name}")))?;
        Ok(rig.cluster.kubectl("get events -A -o json").ok())
    });
    outputs.add("Kubernetes Events", events);
    outputs.add("notifications", posted.lock().unwrap().join("\n"));
    outputs.add("the server's log", rig.server.process.log());
    outputs.assert_clean();
}
