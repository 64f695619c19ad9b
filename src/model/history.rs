//! The log of what a Bundle has served.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Change, Revision, is_default};

/// One line of a Bundle's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The revision. Its `changed` is against the entry before; or, if it was never served, against the present one.
    #[serde(flatten)]
    pub record: Revision,
    /// Null for a revision that was built under a pin, and never served.
    pub served: Option<Served>,
}

/// One time that a revision went into service.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Served {
    /// Counts a Bundle's entries from 1. The highest is the present one.
    pub number: u64,
    /// When it began.
    pub at: Timestamp,
    /// The revision that it replaced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_revision: Option<String>,
    /// Whether a pin chose it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pinned: bool,
    /// The number of the entry to which a rollback goes from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rolls_back_to: Option<u64>,
    /// It is from before the log began, and is inferred from the order of the builds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub assumed: bool,
}

/// An entry as it is stored, in the record of its revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LogEntry {
    #[serde(flatten)]
    pub served: Served,
    /// Kept, since the revision before may be dropped, or be built again from other commits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed: Vec<Change>,
    /// The number of its wave, which is a time that never goes back. Absent: when it was served.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wave: Option<Timestamp>,
    /// The Bundle was outdated before it, so it may have a commit that other Bundles had in an earlier wave.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_late: bool,
    /// A rollback has stepped back over it, so no Consumer may begin on it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_withdrawn: bool,
}

impl LogEntry {
    pub fn wave(&self) -> Timestamp {
        self.wave.unwrap_or(self.served.at)
    }
}
