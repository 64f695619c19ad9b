//! What the CRDs take for a path, and a path that becomes empty.

use serde_json::json;

use crate::{
    rig::Rig,
    support::{cluster::*, *},
};

#[test]
fn the_crds_take_the_spellings_that_validate_does() {
    let (cluster, cases) = (Cluster::start(), spellings::objects());
    let ran = cluster.try_apply(&cases.iter().map(|(object, _)| object.clone()).collect::<Vec<_>>());
    for (object, is_valid) in cases {
        let created = format!("/{} created", text(&object["metadata"]["name"]));
        assert_eq!(ran.out.contains(&created), is_valid, "{object}");
    }
}

#[test]
fn the_objects_of_an_optional_include_go_with_its_last_file() {
    let rig = Rig::new(&[("app/a.yaml", &config_map("app", "1")), ("extra/x.yaml", &config_map("extra", "1"))], &[]);
    let include = |name: &str| rig.repo.include(name, json!({"fromPath": name, "toPath": name, "optional": true}));
    rig.cluster.apply(&[bundle("b", json!([include("app"), include("extra")]))]);
    rig.cluster.reason("bundle", "b", "Succeeded");
    rig.consume("extra", json!({"targetNamespace": "default"}), json!({}));
    rig.cluster.until_value("extra", "1");

    rig.repo.remove("extra");
    rig.server.reconcile("b");
    rig.settled("extra");
    rig.cluster.until("configmap", "extra", serde_json::Value::is_null);
}
