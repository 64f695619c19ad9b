//! Holds: the fields of a spec that an operator sets beside the manifest.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Object;

/// One field that holds an object, with its value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Hold {
    /// A retained revision for a Bundle to serve or a Consumer to run, or its start. Empty lifts the pin.
    Pin(String),
    /// True suspends, and false resumes.
    Suspend(bool),
}

impl Hold {
    /// Its name in the spec.
    pub fn field(&self) -> &'static str {
        match self {
            Self::Pin(_) => "pin",
            Self::Suspend(_) => "suspend",
        }
    }

    pub fn is_on(&self) -> bool {
        match self {
            Self::Pin(revision) => !revision.is_empty(),
            Self::Suspend(is_suspended) => *is_suspended,
        }
    }

    fn annotation(&self) -> String {
        format!("sheaf.dev/{}-origin", self.field())
    }
}

/// Where a write comes from, and so which holds its author knows of. A write that leaves a field
/// out lifts the hold only if its origin is not less than the hold's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    /// It knows only what manifests have set.
    Manifest,
    /// It was made from the stored object at this generation.
    Generation(i64),
}

const MANIFEST: &str = "manifest";

impl Object {
    /// The origin that is recorded for the field of `hold`.
    pub fn origin_of(&self, hold: &Hold) -> Option<Origin> {
        match self.metadata().annotations.get(&hold.annotation())?.as_str() {
            MANIFEST => Some(Origin::Manifest),
            generation => generation.parse().ok().map(Origin::Generation),
        }
    }

    pub fn set_origin(&mut self, hold: &Hold, origin: Option<Origin>) {
        let annotations = &mut self.metadata_mut().annotations;
        match origin {
            Some(Origin::Manifest) => annotations.insert(hold.annotation(), MANIFEST.into()),
            Some(Origin::Generation(generation)) => annotations.insert(hold.annotation(), generation.to_string()),
            None => annotations.remove(&hold.annotation()),
        };
    }

    /// The holds that stay when a manifest leaves them out.
    pub fn operator_holds(&self) -> Vec<Hold> {
        let is_operators = |hold: &Hold| hold.is_on() && self.origin_of(hold) != Some(Origin::Manifest);
        self.holds().into_iter().filter(is_operators).collect()
    }
}
