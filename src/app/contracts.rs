//! The files in `api/` are generated from the types. `UPDATE_API=1 cargo test contracts` rewrites them.

use std::{fs, path::Path};

use schemars::{JsonSchema, Schema, generate::SchemaSettings, transform::RecursiveTransform};
use serde_json::json;

use crate::{
    api::openapi,
    model::{Bundle, BundleSet, Consumer, Event, Resource},
};

fn assert_current(name: &str, generated: String) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("api").join(name);
    if std::env::var_os("UPDATE_API").is_some() {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, &generated).unwrap();
    }
    let committed = fs::read_to_string(&path).unwrap_or_default();
    assert!(committed == generated, "api/{name} has drifted from the types; run UPDATE_API=1 cargo test contracts");
}

/// As strict as the parser, so that an editor flags what `sheaf apply` would refuse.
fn manifest_schema<T: Resource + JsonSchema>() -> String {
    let close = RecursiveTransform(|schema: &mut Schema| {
        if schema.get("properties").is_some() {
            schema.insert("additionalProperties".into(), false.into());
        }
    });
    let mut schema = SchemaSettings::draft07().with_transform(close).into_generator().root_schema_for::<T>().to_value();
    schema["properties"]["apiVersion"]["const"] = T::KIND.api_version().into();
    schema["properties"]["kind"]["const"] = json!(T::KIND);
    format!("{schema:#}\n")
}

#[test]
fn openapi_is_current() {
    assert_current("openapi.json", format!("{:#}\n", openapi::document()));
}

#[test]
fn json_schemas_are_current() {
    assert_current("schemas/bundle.json", manifest_schema::<Bundle>());
    assert_current("schemas/bundleset.json", manifest_schema::<BundleSet>());
    assert_current("schemas/consumer.json", manifest_schema::<Consumer>());
    assert_current("schemas/event.json", format!("{:#}\n", schemars::schema_for!(Event).to_value()));
}

#[test]
fn crds_are_current() {
    use crate::bridge::crd;
    for (name, definition) in
        [("bundles", crd::bundle()), ("bundlesets", crd::bundle_set()), ("consumers", crd::consumer())]
    {
        let yaml = serde_saphyr::to_string(&definition).unwrap();
        assert_current(&format!("crds/{name}.yaml"), format!("# Generated from src/model; do not edit.\n{yaml}"));
    }
}
