use std::{fmt, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Bundle, Conditions, ConfigMap, Consumer, Key, Kind, Metadata, Secret, Summary};

/// One of the four kinds of object.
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

/// What storing an object came to.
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

macro_rules! objects {
    ($($kind:ident),*) => {
        /// An object of any kind, cheap to clone.
        #[derive(Clone, Debug, PartialEq, Serialize)]
        #[serde(untagged)]
        pub(crate) enum Object {
            $($kind(Arc<$kind>),)*
        }

        impl Object {
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$kind(_) => Kind::$kind,)*
                }
            }

            pub fn metadata(&self) -> &Metadata {
                match self {
                    $(Self::$kind(object) => &object.metadata,)*
                }
            }

            pub fn metadata_mut(&mut self) -> &mut Metadata {
                match self {
                    $(Self::$kind(object) => &mut Arc::make_mut(object).metadata,)*
                }
            }

            pub fn deserialize<'de, D: serde::Deserializer<'de>>(kind: Kind, from: D) -> Result<Self, D::Error> {
                match kind {
                    $(Kind::$kind => $kind::deserialize(from).map(Self::from),)*
                }
            }
        }

        $(
            impl sealed::Sealed for $kind {}

            impl Resource for $kind {
                const KIND: Kind = Kind::$kind;

                fn metadata(&self) -> &Metadata {
                    &self.metadata
                }
            }

            impl From<$kind> for Object {
                fn from(object: $kind) -> Self {
                    Self::$kind(Arc::new(object))
                }
            }
        )*
    };
}

objects!(Bundle, Consumer, ConfigMap, Secret);

impl Object {
    pub fn id(&self) -> Id {
        Id::new(self.kind(), self.metadata().key())
    }

    pub fn conditions(&self) -> Option<&Conditions> {
        match self {
            Self::Bundle(bundle) => Some(&bundle.status.conditions),
            Self::Consumer(consumer) => Some(&consumer.status.conditions),
            Self::ConfigMap(_) | Self::Secret(_) => None,
        }
    }

    /// Every object that the spec names.
    pub fn references(&self) -> Vec<Id> {
        let own = self.metadata();
        match self {
            Self::Bundle(bundle) => {
                let includes = bundle.spec.includes.iter();
                let bundles = includes.clone().filter_map(|include| include.bundle.as_ref());
                let secrets = includes.filter_map(|include| include.git.as_ref()).flat_map(|git| git.secrets());
                (bundles.map(|bundle| Id::new(Kind::Bundle, bundle.resolve(own))))
                    .chain(secrets.map(|(_, secret)| Id::new(Kind::Secret, own.key().sibling(&secret.name))))
                    .collect()
            }
            Self::Consumer(consumer) => [Id::new(Kind::Bundle, consumer.bundle())]
                .into_iter()
                .chain(consumer.value_sources().map(|(id, _)| id))
                .chain(consumer.dependencies().map(|(key, _)| Id::new(Kind::Consumer, key)))
                .collect(),
            Self::ConfigMap(_) | Self::Secret(_) => Vec::new(),
        }
    }

    /// Whether the parts that count towards the generation are equal.
    pub fn has_same_spec(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Bundle(a), Self::Bundle(b)) => a.spec == b.spec,
            (Self::Consumer(a), Self::Consumer(b)) => a.spec == b.spec,
            (Self::ConfigMap(a), Self::ConfigMap(b)) => a.data == b.data && a.binary_data == b.binary_data,
            (Self::Secret(a), Self::Secret(b)) => a.data == b.data,
            _ => false,
        }
    }

    /// Replaces the status with that of `other`.
    pub fn take_status_of(&mut self, other: &Self) {
        match (self, other) {
            (Self::Bundle(a), Self::Bundle(b)) => Arc::make_mut(a).status = b.status.clone(),
            (Self::Consumer(a), Self::Consumer(b)) => Arc::make_mut(a).status = b.status.clone(),
            _ => {}
        }
    }

    pub fn summary(&self) -> Summary {
        let ready = self.conditions().and_then(Conditions::ready);
        let consumer = match self {
            Self::Consumer(consumer) => Some(consumer),
            _ => None,
        };
        Summary {
            generation: self.metadata().generation,
            ready: ready.map(|ready| ready.status),
            reason: ready.map(|ready| ready.reason.clone()),
            message: ready.map(|ready| ready.message.clone()),
            agent: consumer.map(|consumer| consumer.spec.agent.clone()),
            last_applied_revision: consumer.and_then(|consumer| consumer.status.last_applied_revision.clone()),
        }
    }
}
