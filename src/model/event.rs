use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Approval, ConditionStatus, Key, Kind, Reason};

/// One stored change to one object, as a CloudEvent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Event {
    /// `1.0`.
    pub specversion: String,
    /// The cursor from which to resume after this event.
    pub id: String,
    /// The object's route.
    pub source: String,
    /// `dev.sheaf.<kind>.created`, `.updated` or `.deleted`; `dev.sheaf.bundle.revised`; or
    /// `dev.sheaf.consumer.approval-needed` or `.approved`, which follow the event of the same change.
    #[serde(rename = "type")]
    pub event_type: String,
    /// The object, as `namespace/name`.
    pub subject: String,
    /// When the change was stored.
    pub time: Timestamp,
    /// `application/json`.
    pub datacontenttype: String,
    /// The details.
    pub data: EventData,
}

impl Event {
    /// The object that changed.
    pub fn key(&self) -> Key {
        let (namespace, name) = self.subject.split_once('/').unwrap_or(("", &self.subject));
        Key::new(namespace, name)
    }

    /// The kind of that object, unless it is one that this library does not know.
    pub fn kind(&self) -> Option<Kind> {
        Kind::from_event_type(&self.event_type)
    }

    /// Whether the object is gone.
    pub fn is_deletion(&self) -> bool {
        self.event_type.ends_with(".deleted")
    }

    /// The details, if this announces a new revision.
    pub fn revised(&self) -> Option<&Revised> {
        match &self.data {
            EventData::Revised(revised) => Some(revised),
            EventData::Summary(_) => None,
        }
    }
}

/// The details of an event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum EventData {
    /// For `dev.sheaf.bundle.revised`.
    Revised(Revised),
    /// For every other type.
    Summary(Summary),
}

/// A Bundle serves a new revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Revised {
    /// The revision now served.
    pub revision: String,
    /// The one served before, if any.
    pub previous_revision: Option<String>,
    /// The checksum of the archive.
    pub digest: String,
    /// Where to download it.
    pub url: String,
    /// The leaf includes that moved.
    pub changed: Vec<Change>,
}

/// One leaf include that was added, changed or removed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Change {
    /// Its path through the Bundles, such as `base/app`.
    pub name: String,
    /// Null when it was removed.
    pub checksum: Option<String>,
    /// Null when it was added.
    pub previous_checksum: Option<String>,
    /// The commit that brought the new checksum.
    pub commit: Option<String>,
    /// The commit that brought the previous one.
    pub previous_commit: Option<String>,
    /// The first line of the new commit's message.
    pub message: Option<String>,
}

/// The gist of an object after a change. Read the object for the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    /// The object's generation.
    pub generation: i64,
    /// The status of its Ready condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready: Option<ConditionStatus>,
    /// The reason of that condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// The message of that condition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// A Consumer's agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// A Consumer's last applied revision.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_applied_revision: Option<String>,
    /// The revision that a Consumer's gate holds back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_revision: Option<String>,
    /// For `dev.sheaf.consumer.approved`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Box<Approval>>,
}
