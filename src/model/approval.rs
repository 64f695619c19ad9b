//! What an approver sends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Lets something go ahead that waits for a person.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ApprovalRequest {
    /// For a BundleSet, the `id` of its held removal. Absent: whichever it holds now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
}
