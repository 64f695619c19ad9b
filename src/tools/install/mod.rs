//! The manifests that install Sheaf. They are those of `deploy/` and `api/crds`, with the user's choices filled in.

mod overlay;

use std::collections::BTreeSet;

pub use overlay::Error;
use serde_json::{Value, json};

const WAKE_ALL: &str = "--wake-flux=*";
/// The ClusterRole, and its binding, that waking adds.
pub const WAKE_ROLE: &str = "sheaf-wake";

pub struct Choices {
    pub image: String,
    /// More than one share PostgreSQL and S3.
    pub replicas: u16,
    pub has_tls: bool,
    pub waking: Waking,
}

/// Where Sheaf wakes Flux's objects.
#[derive(Clone, Debug, PartialEq)]
pub enum Waking {
    Nowhere,
    In(BTreeSet<String>),
    Everywhere,
}

impl Waking {
    /// From the values of `--wake-flux`.
    pub fn of<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let namespaces: BTreeSet<String> = values.into_iter().map(|it| it.trim().to_owned()).collect();
        match namespaces.contains("*") {
            true => Self::Everywhere,
            false if namespaces.is_empty() => Self::Nowhere,
            false => Self::In(namespaces),
        }
    }
}

/// In an order in which they can be applied.
pub fn manifests(choices: &Choices) -> Result<Vec<Value>, Error> {
    let mut objects = overlay::build(if choices.replicas > 1 { "deploy/replicas" } else { "deploy" }, Vec::new())?;
    for (component, is_wanted) in [("deploy/wake", choices.waking != Waking::Nowhere), ("deploy/tls", choices.has_tls)]
    {
        if is_wanted {
            objects = overlay::build(component, objects)?;
        }
    }
    for deployment in objects.iter_mut().filter(|it| it["kind"] == "Deployment") {
        deployment["spec"]["replicas"] = choices.replicas.into();
        if let Some(server) = server_container(deployment) {
            server["image"] = choices.image.as_str().into();
        }
    }
    if let Waking::In(namespaces) = &choices.waking {
        objects = objects.into_iter().flat_map(|object| wake_only_in(namespaces, object)).collect();
    }
    // Its pod should not start before it has its rights.
    objects.sort_by_key(|it| it["kind"] == "Deployment");
    Ok(objects)
}

/// The CRDs and the roles of this version, among the other objects, to compare an installation with.
pub fn reference() -> Result<Vec<Value>, Error> {
    overlay::build("deploy/wake", overlay::build("deploy", Vec::new())?)
}

fn server_container(object: &mut Value) -> Option<&mut Value> {
    object.pointer_mut("/spec/template/spec/containers/0")
}

/// Narrows the flag, and replaces the binding for the whole cluster with one for each namespace.
fn wake_only_in(namespaces: &BTreeSet<String>, mut object: Value) -> Vec<Value> {
    if object["kind"] == "ClusterRoleBinding" && object["metadata"]["name"] == WAKE_ROLE {
        let bind = |namespace| {
            let mut binding = object.clone();
            json_patch::merge(&mut binding, &json!({"kind": "RoleBinding", "metadata": {"namespace": namespace}}));
            binding
        };
        return namespaces.iter().map(bind).collect();
    }
    let args = server_container(&mut object).and_then(|it| it["args"].as_array_mut()).into_iter().flatten();
    for flag in args.filter(|arg| **arg == WAKE_ALL) {
        *flag = format!("--wake-flux={}", Vec::from_iter(namespaces.iter().map(String::as_str)).join(",")).into();
    }
    vec![object]
}
