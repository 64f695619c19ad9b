//! How a BundleSet fares.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::BundleSet;
use crate::model::{ConditionStatus, ConditionType, Conditions, Reason, condition::Observation, is_default};

/// What a BundleSet has found and made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct BundleSetStatus {
    /// The generation that this status describes.
    pub observed_generation: i64,
    /// Ready, Reconciling, Stalled, FetchFailed and DirectoriesSkipped.
    pub conditions: Conditions,
    /// How many directories match. Absent until the source has been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub directories: Option<u64>,
    /// How many members have yet to be created or changed.
    #[serde(skip_serializing_if = "is_default")]
    pub unwritten: u64,
    /// The first 100 directories whose members are not as the templates say, with the reason for each.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped: Vec<SkippedDirectory>,
    /// How many there are in all.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped_count: u64,
    /// The members that no directory calls for any more, while they are there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removal: Option<Removal>,
    /// The last `reconcile.fluxcd.io/requestedAt` annotation that was acted on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_handled_reconcile_at: Option<String>,
}

/// A directory that a set passes over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SkippedDirectory {
    /// Its path in the source.
    pub directory: String,
    /// The cause, and the fix.
    pub message: String,
}

/// Members that are to be deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Removal {
    /// Stands for the spec and the directories that call for it. An approval holds only for one id.
    pub id: String,
    /// How many members go. A directory's Bundle and Consumer count as one.
    pub count: u64,
    /// How many there were when the first of them was found to be gone.
    pub of: u64,
    /// The first 20, as `bundle/NAME` or `consumer/NAME`.
    pub members: Vec<String>,
    /// A directory that could not be used when they were found to be gone. They may have been renamed to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspect: Option<String>,
    /// There are more such directories.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) has_several_suspects: bool,
    /// It waits for `sheaf approve`.
    #[serde(skip_serializing_if = "is_default")]
    pub held: bool,
    /// Who has approved it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
}

impl BundleSet {
    /// Its status, with these conditions for its present spec.
    pub(super) fn observed(
        &self,
        observations: impl IntoIterator<Item = Observation>,
        now: Timestamp,
    ) -> BundleSetStatus {
        let (status, generation) = (&self.status, self.metadata.generation);
        let conditions = status.conditions.replaced(observations, generation, now);
        BundleSetStatus { observed_generation: generation, conditions, ..status.clone() }
    }

    /// The status of a set that does nothing.
    pub(crate) fn suspended(&self, now: Timestamp) -> BundleSetStatus {
        let ready = match self.status.directories {
            Some(_) => (ConditionStatus::True, Reason::SUCCEEDED, "suspended; the members stay as they are"),
            None => (ConditionStatus::False, Reason::SUSPENDED, "suspended before it made anything; resume it"),
        };
        self.observed([(ConditionType::READY, ready.0, ready.1, ready.2.to_owned())], now)
    }
}

/// The status after a discovery that failed. `also` is the condition that names the kind of failure.
pub fn failed(
    set: &BundleSet,
    reason: Reason,
    message: &str,
    also: Option<ConditionType>,
    now: Timestamp,
) -> BundleSetStatus {
    let also = also.map(|kind| (kind, ConditionStatus::True, reason.clone(), message.to_owned()));
    set.observed(
        [(ConditionType::READY, ConditionStatus::False, reason, message.to_owned())].into_iter().chain(also),
        now,
    )
}

/// Lets the held removal go ahead, unless `id` names another. An error completes a sentence about the set.
pub fn approve(set: &BundleSet, id: Option<&str>, by: &str) -> Result<BundleSet, String> {
    let mut set = set.clone();
    let is_current = set.status.observed_generation == set.metadata.generation;
    let removal =
        set.status.removal.as_mut().filter(|removal| is_current && (removal.held || removal.approved_by.is_some()));
    let removal = removal.ok_or("holds no removal, so there is nothing to approve")?;
    if id.is_some_and(|id| id != removal.id) {
        return Err(format!("now holds the removal {}; see what that removes, and approve it instead", removal.id));
    }
    removal.approved_by.get_or_insert_with(|| by.to_owned());
    removal.held = false;
    Ok(set)
}
