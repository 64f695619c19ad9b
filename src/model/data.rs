use std::{collections::BTreeMap, fmt};

use base64::{Engine, engine::general_purpose::STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{Behaviour, Metadata, is_default, validate};

/// Plain values for Consumers, in the format of Kubernetes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConfigMap {
    /// `v1`.
    pub api_version: String,
    /// `ConfigMap`.
    pub kind: String,
    /// The ConfigMap's identity.
    pub metadata: Metadata,
    /// The values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: BTreeMap<String, String>,
    /// Kept, but not offered as values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub binary_data: BTreeMap<String, String>,
    /// Kept, but not enforced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub immutable: Option<bool>,
}

impl Behaviour for ConfigMap {
    fn has_same_spec(&self, other: &Self) -> bool {
        self.data == other.data && self.binary_data == other.binary_data
    }
}

/// Credentials or confidential values, in the format of Kubernetes. Reads never return the values.
#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Secret {
    /// `v1`.
    pub api_version: String,
    /// `Secret`.
    pub kind: String,
    /// The Secret's identity.
    pub metadata: Metadata,
    /// Kept, but not interpreted.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub secret_type: Option<String>,
    /// The values, in base64.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: BTreeMap<String, SecretBytes>,
    /// Values as plain text. They win over `data`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub string_data: BTreeMap<String, String>,
    /// The keys that the server holds. Shown on API reads only.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keys: Vec<String>,
    /// Kept, but not enforced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub immutable: Option<bool>,
}

impl Behaviour for Secret {
    fn has_same_spec(&self, other: &Self) -> bool {
        self.data == other.data
    }

    /// Folds `stringData` into `data`.
    fn normalize(&mut self) {
        let plain = std::mem::take(&mut self.string_data);
        self.data.extend(plain.into_iter().map(|(key, text)| (key, SecretBytes(text.into_bytes()))));
    }

    fn validate(&self) -> validate::Checked {
        validate::require(
            "keys",
            self.keys.is_empty() || !self.data.is_empty(),
            "this Secret was read back without its values, and applying it would erase them; give data or stringData",
        )
    }
}

impl Secret {
    /// The Secret as reads show it.
    pub(crate) fn redacted(&self) -> Self {
        let mut metadata = self.metadata.clone();
        // Tools copy whole manifests into annotations.
        metadata.annotations.clear();
        Self {
            metadata,
            keys: self.data.keys().cloned().collect(),
            data: BTreeMap::new(),
            string_data: BTreeMap::new(),
            ..self.clone()
        }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secret").field("metadata", &self.metadata).finish_non_exhaustive()
    }
}

/// One value of a Secret, in base64.
#[derive(Clone, PartialEq, JsonSchema)]
#[schemars(with = "String", inline)]
pub struct SecretBytes(pub(crate) Vec<u8>);

impl fmt::Debug for SecretBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

impl Serialize for SecretBytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for SecretBytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // `base64` wraps its output in lines, and Kubernetes accepts that.
        let text: String = String::deserialize(deserializer)?.split_ascii_whitespace().collect();
        let refuse = |_| de::Error::custom("the value is not base64; encode it, or put it under stringData");
        STANDARD.decode(text).map(Self).map_err(refuse)
    }
}
