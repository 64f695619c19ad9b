//! The types that a kind gives its fields. The common kinds are compiled in, and the cluster knows the others.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use k8s_openapi::{
    Resource,
    api::{admissionregistration, apps, autoscaling, batch, core, networking, policy, rbac, scheduling, storage},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::cluster::{
    Error,
    discovery::Discovery,
    json::{list, text},
};

/// The cluster publishes a schema about a second after it starts to serve the kind.
const PUBLISHING_PAUSE: Duration = Duration::from_millis(250);
const PUBLISHING_TRIES: usize = 12;

#[derive(Clone, Copy)]
pub struct Kind<'a> {
    pub api_version: &'a str,
    pub name: &'a str,
}

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Key(&'a str),
    Item(usize),
}

#[derive(Default)]
pub struct Schemas {
    /// OpenAPI schemas, by `apiVersion` and kind.
    of_kinds: BTreeMap<(String, String), Value>,
    /// What those refer to, by name.
    components: BTreeMap<String, Value>,
    /// The kinds that were asked about in vain.
    missing: BTreeSet<(String, String)>,
}

impl Schemas {
    /// Whether the field at `path` can hold `value`. `None` if the schema leaves that open, or is not loaded.
    pub fn takes(&mut self, kind: Kind<'_>, path: &[Step<'_>], value: &Value) -> Option<bool> {
        if let [Step::Key("metadata"), rest @ ..] = path {
            return Some(ObjectMeta::deserialize(placed(rest, value)).is_ok());
        }
        if let Some(fits) = compiled_in(kind) {
            return Some(fits(&placed(path, value)));
        }
        let key = (kind.api_version.to_owned(), kind.name.to_owned());
        let Some(root) = self.of_kinds.get(&key) else {
            self.missing.insert(key);
            return None;
        };
        let field = path.iter().try_fold(root, |schema, step| {
            self.resolved(match step {
                Step::Key(key) => schema["properties"].get(key).or(schema.get("additionalProperties"))?,
                Step::Item(_) => schema.get("items")?,
            })
        })?;
        if field["x-kubernetes-int-or-string"] == true {
            return Some(value.is_i64());
        }
        Some(match field["type"].as_str()? {
            _ if value.is_null() => true,
            "integer" | "number" => value.is_number(),
            "boolean" => value.is_boolean(),
            "array" => value.is_array(),
            "object" => value.is_object(),
            _ => false,
        })
    }

    fn resolved<'a>(&'a self, schema: &'a Value) -> Option<&'a Value> {
        match schema["$ref"].as_str().or(schema["allOf"][0]["$ref"].as_str()) {
            Some(reference) => self.components.get(reference.rsplit('/').next()?),
            None => Some(schema),
        }
    }

    pub fn lacks_any(&self) -> bool {
        !self.missing.is_empty()
    }

    /// Loads what was missing. A CRD among `objects` is about to replace the cluster's, so it comes first.
    pub async fn load_missing(&mut self, objects: &[Value], discovery: &Discovery) -> Result<(), Error> {
        objects.iter().for_each(|object| self.add_definition(object));
        for key in std::mem::take(&mut self.missing) {
            let (api_version, kind) = &key;
            if self.of_kinds.contains_key(&key) || discovery.find(api_version, kind).await?.is_none() {
                continue;
            }
            for _ in 0..PUBLISHING_TRIES {
                let document = discovery.schemas(api_version).await?;
                self.add_document(api_version, &document.unwrap_or_default());
                if self.of_kinds.contains_key(&key) {
                    break;
                }
                tokio::time::sleep(PUBLISHING_PAUSE).await;
            }
        }
        Ok(())
    }

    /// Does nothing unless `object` is a CRD.
    pub(super) fn add_definition(&mut self, object: &Value) {
        if object["apiVersion"] != "apiextensions.k8s.io/v1" || object["kind"] != "CustomResourceDefinition" {
            return;
        }
        for version in list(&object["spec"]["versions"]) {
            let api_version = format!("{}/{}", text(object, "/spec/group"), text(version, "/name"));
            let kind = text(object, "/spec/names/kind").to_owned();
            self.of_kinds.insert((api_version, kind), version["schema"]["openAPIV3Schema"].clone());
        }
    }

    fn add_document(&mut self, api_version: &str, document: &Value) {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        for (name, schema) in document["components"]["schemas"].as_object().into_iter().flatten() {
            let mut kinds = list(&schema["x-kubernetes-group-version-kind"]);
            match kinds.find(|kind| kind["group"] == group && kind["version"] == version) {
                Some(kind) => {
                    self.of_kinds.entry((api_version.into(), text(kind, "/kind").into())).or_insert(schema.clone())
                }
                None => self.components.entry(name.clone()).or_insert(schema.clone()),
            };
        }
    }
}

/// An object that has only `value`, at `path`.
fn placed(path: &[Step<'_>], value: &Value) -> Value {
    path.iter().rfold(value.clone(), |inner, step| match step {
        Step::Key(key) => Value::from_iter([(*key, inner)]),
        Step::Item(_) => Value::Array(vec![inner]),
    })
}

/// Whether a part of an object has the types that its kind asks for. Fields may be missing or unknown.
type Fits = fn(&Value) -> bool;

fn compiled_in(kind: Kind<'_>) -> Option<Fits> {
    fn of<T: Resource + DeserializeOwned>() -> (&'static str, &'static str, Fits) {
        (T::API_VERSION, T::KIND, |part| T::deserialize(part).is_ok())
    }
    let known = [
        of::<admissionregistration::v1::MutatingWebhookConfiguration>(),
        of::<admissionregistration::v1::ValidatingAdmissionPolicy>(),
        of::<admissionregistration::v1::ValidatingAdmissionPolicyBinding>(),
        of::<admissionregistration::v1::ValidatingWebhookConfiguration>(),
        of::<apps::v1::DaemonSet>(),
        of::<apps::v1::Deployment>(),
        of::<apps::v1::ReplicaSet>(),
        of::<apps::v1::StatefulSet>(),
        of::<autoscaling::v2::HorizontalPodAutoscaler>(),
        of::<batch::v1::CronJob>(),
        of::<batch::v1::Job>(),
        of::<core::v1::ConfigMap>(),
        of::<core::v1::PersistentVolume>(),
        of::<core::v1::PersistentVolumeClaim>(),
        of::<core::v1::Pod>(),
        of::<core::v1::Secret>(),
        of::<core::v1::Service>(),
        of::<core::v1::ServiceAccount>(),
        of::<networking::v1::Ingress>(),
        of::<networking::v1::NetworkPolicy>(),
        of::<policy::v1::PodDisruptionBudget>(),
        of::<rbac::v1::ClusterRole>(),
        of::<rbac::v1::ClusterRoleBinding>(),
        of::<rbac::v1::Role>(),
        of::<rbac::v1::RoleBinding>(),
        of::<scheduling::v1::PriorityClass>(),
        of::<storage::v1::StorageClass>(),
    ];
    known.into_iter().find(|known| (known.0, known.1) == (kind.api_version, kind.name)).map(|known| known.2)
}
