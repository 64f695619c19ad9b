//! The state of a Consumer's runs.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::NextAttempt;

/// What changes with each run of a Consumer, and so is kept apart from its status and its events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Runtime {
    pub lease: Option<Lease>,
    pub last_run_at: Option<Timestamp>,
    pub next_attempt: Option<NextAttempt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Lease {
    pub token: String,
    pub holder: String,
    pub duration: crate::model::Duration,
    pub expires_at: Timestamp,
}
