//! The status of one copy of a `directory` target.

use std::{ops::Deref, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::model::{Consumer, ConsumerStatus};

/// Most Consumers have one copy, whose status is the Consumer's own, so the two share their memory. The fields that
/// only the server sets are no part of it: they are neither stored nor compared.
#[derive(Clone, Debug)]
pub enum SiteStatus {
    Own(Arc<ConsumerStatus>),
    SameAs(Arc<Consumer>),
}

impl SiteStatus {
    fn without_server_fields(&self) -> ConsumerStatus {
        ConsumerStatus::clone(self).with_server_fields(&ConsumerStatus::default())
    }
}

impl From<ConsumerStatus> for SiteStatus {
    fn from(status: ConsumerStatus) -> Self {
        Self::Own(Arc::new(status.with_server_fields(&ConsumerStatus::default())))
    }
}

impl Deref for SiteStatus {
    type Target = ConsumerStatus;

    fn deref(&self) -> &ConsumerStatus {
        match self {
            Self::Own(status) => status,
            Self::SameAs(consumer) => &consumer.status,
        }
    }
}

impl PartialEq for SiteStatus {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(&**self, &**other) || self.without_server_fields() == other.without_server_fields()
    }
}

impl Serialize for SiteStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.without_server_fields().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SiteStatus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        ConsumerStatus::deserialize(deserializer).map(Self::from)
    }
}
