//! The status that Flux gives a Kustomization or a HelmRelease.
//!
//! Flux writes the conditions first and the other fields a moment later, so the two can disagree.

use serde::Deserialize;

use crate::model::{ConditionStatus, Id, condition::shortened};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FluxCondition {
    #[serde(rename = "type")]
    kind: String,
    pub status: ConditionStatus,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub message: String,
    pub observed_generation: Option<i64>,
}

pub(super) fn find<'a>(conditions: &'a [FluxCondition], kind: &str) -> Option<&'a FluxCondition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

/// One entry of a HelmRelease's history.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Release {
    pub version: i64,
    pub status: String,
    pub chart_version: String,
    pub config_digest: String,
    pub oci_digest: String,
}

/// What Flux's last run lacked. Flux looks for it again only by a timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lack {
    Dependency,
    Source,
    Values,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    pub observed_generation: i64,
    conditions: Vec<FluxCondition>,
    pub last_handled_reconcile_at: Option<String>,
    pub last_applied_revision: String,
    /// For a HelmRelease, the chart's version.
    pub last_attempted_revision: String,
    pub last_attempted_revision_digest: String,
    pub last_attempted_config_digest: String,
    /// Newest first.
    history: Vec<Release>,
    /// A HelmRelease has once been released, and has passed its tests.
    #[serde(skip)]
    pub has_been_released: bool,
}

impl Report {
    /// Drops what nothing reads, since a cluster has many of these.
    pub(super) fn trimmed(mut self) -> Self {
        let has = |kind, status| find(&self.conditions, kind).is_some_and(|it| it.status == status);
        let is_good = has("Released", ConditionStatus::True) && !has("TestSuccess", ConditionStatus::False);
        let was_good = self.history.iter().skip(1).any(|it| ["deployed", "superseded"].contains(&&*it.status));
        self.has_been_released = is_good || was_good;
        // A Kustomization's history has no versions.
        self.history = Vec::from_iter(self.history.into_iter().next().filter(|release| release.version > 0));
        self.history.shrink_to_fit();
        let is_failed_release = |it: &FluxCondition| it.kind == "Released" && it.status == ConditionStatus::False;
        self.conditions.retain(|it| ["Ready", "Reconciling", "Stalled"].contains(&&*it.kind) || is_failed_release(it));
        self.conditions.shrink_to_fit();
        self.conditions.iter_mut().for_each(|it| it.message = shortened(std::mem::take(&mut it.message)));
        self
    }

    pub fn ready(&self) -> Option<&FluxCondition> {
        find(&self.conditions, "Ready")
    }

    pub fn readiness(&self) -> Option<ConditionStatus> {
        self.ready().map(|ready| ready.status)
    }

    pub fn reconciling(&self) -> Option<&FluxCondition> {
        find(&self.conditions, "Reconciling").filter(|it| it.status == ConditionStatus::True)
    }

    pub fn stalled(&self) -> Option<&FluxCondition> {
        find(&self.conditions, "Stalled").filter(|it| it.status == ConditionStatus::True)
    }

    /// The error that a rollback or an uninstall followed. Ready then tells only of that.
    pub fn remedied_error(&self) -> Option<&str> {
        let is_remedy = |ready: &FluxCondition| ["RollbackSucceeded", "UninstallSucceeded"].contains(&&*ready.reason);
        find(&self.conditions, "Released").filter(|_| self.ready().is_some_and(is_remedy)).map(|it| &*it.message)
    }

    pub fn release(&self) -> Option<&Release> {
        self.history.first()
    }
}

/// Whether a failure's reason is of a step that reads ConfigMaps and Secrets.
pub fn may_lack_values(reason: &str) -> bool {
    ["BuildFailed", "ReconciliationFailed", "ValuesError", "RESTClientError"].contains(&reason)
}

impl FluxCondition {
    /// What a failure says that the run lacked, given the name of the object's source, and its values.
    ///
    /// This is the one place that reads Flux's words. Its reasons do not tell a missing ConfigMap from a broken
    /// manifest, and what was missing may have arrived before the failure is seen.
    pub(super) fn lack<'a>(&self, source: &str, mut values: impl Iterator<Item = &'a Id>) -> Option<Lack> {
        let misses = |kind: &str, name: &str| self.message.contains(&format!("{kind} \"{name}\" not found"));
        match &*self.reason {
            "DependencyNotReady" => Some(Lack::Dependency),
            "SourceNotReady" => Some(Lack::Source),
            "ArtifactFailed" => {
                let unreachable = ["artifact not found", "failed to download", "giving up after"];
                let is_lacking = misses("", source) || unreachable.iter().any(|words| self.message.contains(words));
                is_lacking.then_some(Lack::Source)
            }
            "ValuesError" if self.message.contains("key not found") => Some(Lack::Values),
            reason => {
                let is_named =
                    |id: &Id| [id.kind.plural(), &id.kind.to_string()].iter().any(|it| misses(it, &id.key.name));
                (may_lack_values(reason) && values.any(is_named)).then_some(Lack::Values)
            }
        }
    }

    /// Whether the run may have ended before Flux noted the revision that it was for.
    pub(super) fn is_early(&self) -> bool {
        ["ArtifactFailed", "ChartMutateError", "ValuesError", "RESTClientError"].contains(&&*self.reason)
    }
}
