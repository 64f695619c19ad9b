//! Approvals. Only the server writes them, and only into statuses, so no editor of a spec can forge one.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::is_default;

/// `Manual` has each new revision wait for `sheaf approve`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum ApprovalMode {
    #[default]
    Automatic,
    Manual,
}

/// Lets something go ahead that waits for a person.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalRequest {
    /// For a Consumer, a revision or its start. For a BundleSet, the `id` of its held removal. Absent: what waits, or with `now` the newest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// For a Consumer: also override `soak`, `windows` and `dwell`. Needs a `reason`.
    #[serde(skip_serializing_if = "is_default")]
    pub now: bool,
    /// Why, for the history. At most 256 characters.
    #[serde(skip_serializing_if = "is_default")]
    pub reason: String,
}

/// Someone's consent that a Consumer runs one revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Approval {
    /// The revision.
    pub revision: String,
    /// The name of the token or the Kubernetes user.
    pub by: String,
    /// When.
    pub at: Timestamp,
    /// Why, in the approver's words.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: String,
    /// It also overrides `soak`, `windows` and `dwell`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: bool,
    /// The revision has been through every `soak`, which the dependencies' histories may no longer show.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) has_soaked: bool,
    /// Likewise, every dependency on the same Bundle has applied it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) is_proven: bool,
}
