use std::{fmt, sync::Arc};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Conditions, Hold, Key, Kind, Metadata, Summary, kind::with_each_kind, validate::Checked};

/// One of the kinds of object.
pub trait Resource: sealed::Sealed + Clone + Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Which one.
    const KIND: Kind;

    /// The object's identity.
    fn metadata(&self) -> &Metadata;
}

mod sealed {
    pub trait Sealed {}
}

/// Objects from one consistent snapshot.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}List")]
#[non_exhaustive]
pub struct List<T> {
    /// The objects.
    pub items: Vec<T>,
    /// Follow events after this to see every later change.
    pub cursor: String,
}

/// What an apply did to an object.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Applied {
    Created,
    Configured,
    Unchanged,
}

impl fmt::Display for Applied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Names one object among all kinds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id {
    pub kind: Kind,
    pub key: Key,
}

impl Id {
    pub fn new(kind: Kind, key: Key) -> Self {
        Self { kind, key }
    }

    pub fn route(&self) -> String {
        format!("/v1/namespaces/{}/{}/{}", self.key.namespace, self.kind.plural(), self.key.name)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.key)
    }
}

/// How one kind's type takes part in what is done to every object. Each kind implements this beside
/// its type. The defaults suit a kind that has no status and names nothing.
pub(crate) trait Behaviour: Resource {
    /// Whether the parts that count towards the generation are equal.
    fn has_same_spec(&self, other: &Self) -> bool;

    /// Brings what was read from a manifest into the form that is stored.
    fn normalize(&mut self) {}

    /// The rules for a manifest that the types alone do not carry.
    fn validate(&self) -> Checked {
        Ok(())
    }

    /// Every object that the spec names.
    fn references(&self) -> Vec<Id> {
        Vec::new()
    }

    fn conditions(&self) -> Option<&Conditions> {
        None
    }

    /// Gives a new object its first status.
    fn start_status(&mut self, _now: Timestamp) {}

    fn take_status_of(&mut self, _other: &Self) {}

    /// Each hold that the kind has, whether on or off.
    fn holds(&self) -> Vec<Hold> {
        Vec::new()
    }

    /// Does nothing if the kind has no such field.
    fn set_hold(&mut self, _hold: Hold) {}

    /// What events say of it, besides its generation and its Ready condition.
    fn event_details(&self) -> Summary {
        Summary::default()
    }
}

/// A type that an [`Object`] may hold.
pub(crate) trait Variant: Resource {
    fn of(object: &Object) -> Option<&Arc<Self>>;
}

/// Makes `Object`, with a variant for each kind, and passes its methods on to the kinds' types.
macro_rules! objects {
    ($($kind:ident),*) => {
        /// An object of any kind, cheap to clone.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub(crate) enum Object {
            $($kind(Arc<super::$kind>),)*
        }

        /// Evaluates `$then` with `$typed` bound to the `Arc` in an object, whatever its kind.
        macro_rules! typed {
            ($object:expr, $typed:ident => $then:expr) => {
                match $object {
                    $(Object::$kind($typed) => $then,)*
                }
            };
        }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$kind(_) => Kind::$kind,)*
                }
            }

            pub fn deserialize<'de, D: serde::Deserializer<'de>>(kind: Kind, from: D) -> Result<Self, D::Error> {
                match kind {
                    $(Kind::$kind => super::$kind::deserialize(from).map(Self::from),)*
                }
            }
        }

        impl Kind {
            /// The schema of one object.
            pub(crate) fn schema(self, generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                match self {
                    $(Self::$kind => generator.subschema_for::<super::$kind>(),)*
                }
            }

            /// The schema of a [`List`] of them.
            pub(crate) fn list_schema(self, generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                match self {
                    $(Self::$kind => generator.subschema_for::<List<super::$kind>>(),)*
                }
            }
        }

        $(
            impl sealed::Sealed for super::$kind {}

            impl Resource for super::$kind {
                const KIND: Kind = Kind::$kind;

                fn metadata(&self) -> &Metadata {
                    &self.metadata
                }
            }

            impl Variant for super::$kind {
                fn of(object: &Object) -> Option<&Arc<Self>> {
                    if let Object::$kind(typed) = object { Some(typed) } else { None }
                }
            }

            impl From<super::$kind> for Object {
                fn from(object: super::$kind) -> Self {
                    Self::$kind(Arc::new(object))
                }
            }
        )*
    };
}

with_each_kind!(objects);

/// Where a method has the name of one in [`Behaviour`], that says what it does.
impl Object {
    pub fn id(&self) -> Id {
        Id::new(self.kind(), self.metadata().key())
    }

    pub fn metadata(&self) -> &Metadata {
        typed!(self, object => &object.metadata)
    }

    pub fn metadata_mut(&mut self) -> &mut Metadata {
        typed!(self, object => &mut Arc::make_mut(object).metadata)
    }

    pub fn has_same_spec(&self, other: &Self) -> bool {
        typed!(self, object => Variant::of(other).is_some_and(|other| Behaviour::has_same_spec(&**object, Arc::as_ref(other))))
    }

    pub(super) fn normalize(&mut self) {
        typed!(self, object => Arc::make_mut(object).normalize());
    }

    pub(super) fn validate(&self) -> Checked {
        typed!(self, object => object.validate())
    }

    pub fn references(&self) -> Vec<Id> {
        typed!(self, object => object.references())
    }

    pub fn conditions(&self) -> Option<&Conditions> {
        typed!(self, object => object.conditions())
    }

    pub(super) fn start_status(&mut self, now: Timestamp) {
        typed!(self, object => Arc::make_mut(object).start_status(now));
    }

    pub fn take_status_of(&mut self, other: &Self) {
        typed!(self, object => Variant::of(other).into_iter().for_each(|other| Arc::make_mut(object).take_status_of(Arc::as_ref(other))));
    }

    pub fn holds(&self) -> Vec<Hold> {
        typed!(self, object => object.holds())
    }

    pub fn set_hold(&mut self, hold: Hold) {
        typed!(self, object => Arc::make_mut(object).set_hold(hold));
    }

    /// What an event says of it.
    pub fn summary(&self) -> Summary {
        let ready = self.conditions().and_then(Conditions::ready);
        Summary {
            generation: self.metadata().generation,
            ready: ready.map(|ready| ready.status),
            reason: ready.map(|ready| ready.reason.clone()),
            message: ready.map(|ready| ready.message.clone()),
            ..typed!(self, object => object.event_details())
        }
    }
}
