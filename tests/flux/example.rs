//! Flux's public example, imported and rendered both ways.

use std::fs;

use serde_json::{Value, json};

use crate::support::{cluster::*, process::*, *};

/// The documents of a YAML stream, read by kubectl.
fn objects(cluster: &Cluster, yaml: &str) -> Vec<Value> {
    let json = run_with_input(
        cluster.command("kubectl").args(["patch", "--local", "--type=merge", "-p", "{}", "-o", "json", "-f", "-"]),
        yaml,
    )
    .ok();
    serde_json::Deserializer::from_str(&json).into_iter().map(Result::unwrap).collect()
}

/// A CRD that keeps whatever it is given, so that what Sheaf applied can be read back as it was.
fn stand_in(object: &Value) -> Option<Value> {
    let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
    let (group, version) = api_version.split_once('/')?;
    let (plural, scope) = (
        format!("{}s", kind.to_lowercase()),
        if object["metadata"]["namespace"].is_null() { "Cluster" } else { "Namespaced" },
    );
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    Some(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}},
        "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [{"name": version, "served": true, "storage": true, "schema": schema}]},
    }))
}

/// Without what the server, or either applier, adds for its own use.
fn content(object: &Value) -> Value {
    let own = |field: &str| -> Value {
        let entries = object["metadata"][field].as_object().into_iter().flatten();
        let added = [
            "kustomize.toolkit.fluxcd.io/name",
            "kustomize.toolkit.fluxcd.io/namespace",
            "sheaf.dev/consumer",
            "kubernetes.io/metadata.name",
        ];
        entries
            .filter(|(key, _)| !added.contains(&key.as_str()))
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    };
    let mut content = with(
        object.clone(),
        if object["kind"] == "Namespace" { json!({"spec": null, "status": null}) } else { json!({}) },
    );
    content["metadata"] =
        json!([object["metadata"]["namespace"], object["metadata"]["name"], own("labels"), own("annotations")]);
    content
}

#[test]
fn both_environments_render_to_the_same_objects_as_through_flux() {
    let example = crate::directory_from("FLUX_EXAMPLE");
    for environment in ["production", "staging"] {
        let (cluster, manifests) = (Cluster::start(), example.join("clusters").join(environment));
        let _server = cluster.sheaf(&["--allow-local"]);
        cluster.grant("flux-system/admin", true);
        // `flux bootstrap` would write this one.
        let branch = run(isolated("git").current_dir(&example).args(["branch", "--show-current"])).ok();
        let bootstrap = flux_object(
            "GitRepository",
            "flux-system/flux-system",
            json!({"url": example, "ref": {"branch": branch.trim()}}),
        );
        let imported = objects(
            &cluster,
            &run_with_input(sheaf().args(["import", "-f", "-", "-f"]).arg(&manifests), bootstrap.to_string()).ok(),
        );
        let of_kind = |kind: &'static str| imported.iter().filter(move |object| object["kind"] == kind);
        cluster.apply(&of_kind("Bundle").cloned().collect::<Vec<_>>());
        assert_eq!((of_kind("Bundle").count(), of_kind("Kustomization").count()), (3, 3));

        for kustomization in of_kind("Kustomization") {
            let (name, spec) = (text(&kustomization["metadata"]["name"]), &kustomization["spec"]);
            // Each artifact is a directory of the repository, under the same name.
            let (source, file) = (text(&spec["sourceRef"]["name"]), cluster.dir.path().join("kustomization.json"));
            fs::write(&file, kustomization.to_string()).unwrap();
            let mut flux = cluster.command("flux");
            flux.args(["build", "kustomization", &name, "--dry-run", "--kustomization-file"]).arg(&file);
            let expected =
                objects(&cluster, &run(flux.arg("--path").arg(example.join(&source).join(text(&spec["path"])))).ok());
            cluster.apply(&expected.iter().filter_map(stand_in).collect::<Vec<_>>());

            let target = json!({"kubernetes": {"serviceAccountName": "admin", "patches": spec["patches"]}});
            let name = format!("flux-system/{name}");
            cluster.apply(&[consumer(
                &name,
                &source,
                json!({"path": spec["path"], "retryInterval": "200ms", "target": target}),
            )]);
            let inventory = cluster.reason("consumer", &name, "Succeeded")["status"]["inventory"].clone();
            assert_eq!(inventory.as_array().unwrap().len(), expected.len());
            for object in &expected {
                let live = run_with_input(
                    cluster.command("kubectl").args(["get", "-o", "json", "-f", "-"]),
                    object.to_string(),
                )
                .ok();
                let live: Value = serde_json::from_str(&live).unwrap();
                assert_eq!(content(&live["items"][0]), content(object));
            }
            println!("{environment}: {name} gives the same {} objects", expected.len());
        }
    }
}
