//! What a Bundle's failure is about, for programs that must not read its message.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Bundle, Id, Key, Kind, condition::shortened};

/// The include that a Bundle's conditions complain of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Blame {
    /// The include's name.
    pub include: String,
    /// The included Bundle or Flux source, or a Secret that is missing or unusable, as `kind/namespace/name`. It is
    /// always one that the include names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<String>,
    /// What is wrong with it, for people.
    pub message: String,
}

impl Blame {
    /// Blames the include `name` of `bundle`. A `secret` counts only for a Git include: one behind an included Bundle
    /// may be of a namespace that the readers of this status cannot see.
    pub(crate) fn of(bundle: &Bundle, name: &str, secret: Option<&Key>, message: &str) -> Option<Self> {
        let include = bundle.spec.includes.iter().find(|include| include.name == name)?;
        let object = match (&include.bundle, &include.flux) {
            (Some(included), _) => Some(Id::new(Kind::Bundle, included.resolve(&bundle.metadata)).reference()),
            (_, Some(flux)) => Some(flux.resolve(&bundle.metadata).reference()),
            _ => secret.map(|key| Id::new(Kind::Secret, key.clone()).reference()),
        };
        Some(Self { include: name.to_owned(), object, message: shortened(message.to_owned()) })
    }
}

impl Id {
    /// `kind/namespace/name`, as statuses and the graph name an object.
    pub fn reference(&self) -> String {
        format!("{}/{}", self.kind.singular(), self.key)
    }
}
