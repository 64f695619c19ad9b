//! What a Consumer or a Flux Kustomization adds to the kustomization of its directory.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::model::KubernetesTarget;

/// The fields have their names in a Flux Kustomization's spec.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Overlay {
    pub target_namespace: Option<String>,
    pub name_prefix: Option<String>,
    pub name_suffix: Option<String>,
    pub patches: Option<Vec<Value>>,
    pub components: Option<Vec<String>>,
    pub ignore_missing_components: bool,
    pub images: Option<Vec<Map<String, Value>>>,
    /// Flux applies the result, so files that are encrypted with SOPS are rendered as they are.
    #[serde(skip)]
    pub is_for_flux: bool,
}

impl From<&KubernetesTarget> for Overlay {
    fn from(target: &KubernetesTarget) -> Self {
        let patches = Some(target.patches.iter().map(|patch| json!(patch)).collect());
        Self { target_namespace: target.target_namespace.clone(), patches, ..Self::default() }
    }
}

impl Overlay {
    /// As Flux does it: a text takes the place of the kustomization's own, and a list goes after its own.
    /// The names in `fields` are in lower case.
    pub(super) fn add_to(&self, fields: &mut Map<String, Value>) {
        let texts = [
            ("namespace", &self.target_namespace),
            ("nameprefix", &self.name_prefix),
            ("namesuffix", &self.name_suffix),
        ];
        fields.extend(texts.into_iter().filter_map(|(name, text)| Some((name.to_owned(), text.clone()?.into()))));
        for patch in self.patches.iter().flatten() {
            list_in(fields, "patches").into_iter().for_each(|patches| patches.push(patch.clone()));
        }
        for component in self.components.iter().flatten() {
            list_in(fields, "components").into_iter().for_each(|components| components.push(json!(component)));
        }
        for image in self.images.iter().flatten() {
            list_in(fields, "images").into_iter().for_each(|images| add_image(images, image));
        }
    }
}

/// Anything but a list is left for kustomize to refuse.
fn list_in<'a>(fields: &'a mut Map<String, Value>, name: &str) -> Option<&'a mut Vec<Value>> {
    let own = fields.entry(name).or_insert(Value::Null);
    if own.is_null() {
        *own = json!([]);
    }
    own.as_array_mut()
}

fn add_image(images: &mut Vec<Value>, image: &Map<String, Value>) {
    let same = images.iter_mut().filter_map(Value::as_object_mut).find(|own| own.get("name") == image.get("name"));
    let Some(own) = same else { return images.push(image.clone().into()) };
    let version = ["newTag", "digest"];
    if version.iter().any(|field| image.contains_key(*field)) {
        own.retain(|field, _| !version.contains(&field.as_str()));
    }
    own.extend(image.clone());
}
