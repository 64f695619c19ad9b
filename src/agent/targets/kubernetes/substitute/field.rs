//! Which fields of an object hold text, so that a value such as `123` is not made a number there.

use std::fmt;

use serde_json::Value;

use super::schemas::{Kind, Schemas, Step};

/// Where no schema gives a type, as in a chart's values, these names mean what they mean in Kubernetes' own kinds.
const MAPS_OF_TEXT: [&str; 10] = [
    "annotations",
    "commonAnnotations",
    "commonLabels",
    "labels",
    "matchLabels",
    "nodeSelector",
    "podAnnotations",
    "podLabels",
    "stringData",
    "substitute",
];
const LISTS_OF_TEXT: [&str; 3] = ["args", "command", "extraArgs"];
const LISTS_OF_VARIABLES: [&str; 4] = ["env", "extraEnv", "extraEnvs", "extraEnvVars"];

/// A place in an object.
#[derive(Clone, Copy)]
pub struct Field<'a> {
    parent: Option<(&'a Field<'a>, Step<'a>)>,
    /// Set where an object starts: at the root, or inside another, as in a chart's list of extra objects.
    object: Option<Kind<'a>>,
}

impl<'a> Field<'a> {
    pub fn root() -> Self {
        Self { parent: None, object: None }
    }

    pub fn key(&'a self, key: &'a str) -> Self {
        Self { parent: Some((self, Step::Key(key))), object: None }
    }

    pub fn item(&'a self, index: usize) -> Self {
        Self { parent: Some((self, Step::Item(index))), object: None }
    }

    /// The same place, once it is known to hold `map`.
    pub fn holding(&self, map: &'a Value) -> Self {
        match (map["apiVersion"].as_str(), map["kind"].as_str(), map.get("metadata")) {
            (Some(api_version), Some(name), Some(_)) => Self { object: Some(Kind { api_version, name }), ..*self },
            _ => *self,
        }
    }

    /// This place and those above it.
    fn upwards(&self) -> impl Iterator<Item = &Field<'a>> {
        std::iter::successors(Some(self), |field| field.parent.map(|(parent, _)| parent))
    }

    fn steps_upwards(&self) -> impl Iterator<Item = Step<'a>> {
        self.upwards().filter_map(|field| field.parent.map(|(_, step)| step))
    }

    pub fn is_secret(&self) -> bool {
        self.upwards().any(|field| field.object.is_some_and(|kind| kind.name == "Secret"))
    }

    /// Whether something other than text, such as `value`, may stand here.
    pub fn takes(&self, value: &Value, schemas: &mut Schemas) -> bool {
        let nearest_object = self.upwards().enumerate().find_map(|(depth, field)| Some((depth, field.object?)));
        let by_schema = nearest_object.and_then(|(depth, kind)| {
            let mut path: Vec<Step<'_>> = self.steps_upwards().take(depth).collect();
            path.reverse();
            schemas.takes(kind, &path, value)
        });
        by_schema.unwrap_or_else(|| !self.is_text_by_name())
    }

    fn is_text_by_name(&self) -> bool {
        use Step::{Item, Key};
        match self.steps_upwards().take(3).collect::<Vec<_>>()[..] {
            [Key("name" | "value"), Item(_), Key(list)] if LISTS_OF_VARIABLES.contains(&list) => true,
            [Key(_), Key(map), ..] => MAPS_OF_TEXT.contains(&map),
            [Item(_), Key(list), ..] => LISTS_OF_TEXT.contains(&list),
            _ => false,
        }
    }
}

/// Such as `spec.containers[0].image`.
impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parent {
            Some((parent, Step::Item(index))) => write!(f, "{parent}[{index}]"),
            Some((Field { parent: None, .. }, Step::Key(key))) => f.write_str(key),
            Some((parent, Step::Key(key))) => write!(f, "{parent}.{key}"),
            None => Ok(()),
        }
    }
}
