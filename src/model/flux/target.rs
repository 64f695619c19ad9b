//! The `flux` target of a Consumer, and its notes in the status.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Cause, Poke};
use crate::{
    model::{
        Consumer, ConsumerSpec, Id, Kind, Reason, TargetKind, Timestamp, is_default,
        validate::{Checked, check, name, require},
    },
    support::hash::Digest,
};

/// A Kustomization or a HelmRelease in the Consumer's namespace, which Flux applies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FluxTarget {
    /// The object's kind.
    pub kind: FluxTargetKind,
    /// The object's name.
    pub name: String,
    /// The ServiceAccount, in the Consumer's namespace, that must be allowed to patch the object.
    /// Defaults to the server's `--default-service-account`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
}

/// The kinds of Flux object that apply something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum FluxTargetKind {
    Kustomization,
    HelmRelease,
}

impl FluxTargetKind {
    pub(crate) const ALL: [Self; 2] = [Self::Kustomization, Self::HelmRelease];

    pub(crate) fn of(kind: Kind) -> Option<Self> {
        Self::ALL.into_iter().find(|it| Kind::from(*it) == kind)
    }

    /// kustomize has a Kustomization too, in another group.
    pub(crate) fn named(group: &str, kind: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| Kind::from(*it).group() == group && it.to_string() == kind)
    }

    pub(crate) fn controller(self) -> &'static str {
        match self {
            Self::Kustomization => "kustomize-controller",
            Self::HelmRelease => "helm-controller",
        }
    }
}

impl From<FluxTargetKind> for Kind {
    fn from(kind: FluxTargetKind) -> Self {
        match kind {
            FluxTargetKind::Kustomization => Self::Kustomization,
            FluxTargetKind::HelmRelease => Self::HelmRelease,
        }
    }
}

impl fmt::Display for FluxTargetKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Kind::from(*self).fmt(f)
    }
}

impl FluxTarget {
    /// Changes when the permission to drive it must be checked anew.
    pub(crate) fn mark(&self) -> String {
        Digest::of(serde_json::json!(self).to_string()).short()
    }
}

impl Consumer {
    pub(crate) fn flux_target(&self) -> Option<(Id, &FluxTarget)> {
        let Some(TargetKind::Flux(target)) = self.spec.target.kind() else { return None };
        Some((Id::new(target.kind.into(), self.metadata.key().sibling(&target.name)), target))
    }
}

/// What the agent wants of Flux, and all that it needs to go on after a restart. The server carries it out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct FluxProgress {
    /// The last revision that the gate let through.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offer: Option<Offer>,
    /// The attempt that has no result yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<FluxAttempt>,
    /// The hash of the Flux object's values, as last seen.
    #[serde(skip_serializing_if = "is_default")]
    pub values: String,
    /// They have changed since a run is known to have read them.
    #[serde(skip_serializing_if = "is_default")]
    pub has_unread_values: bool,
    /// A reconcile request has had no result yet.
    #[serde(skip_serializing_if = "is_default")]
    pub is_requested: bool,
    /// The release at which the HelmRelease was last seen to be out of retries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled_release: Option<i64>,
    /// Set while a failure is Flux's to retry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_retries: Option<OwnRetries>,
}

/// What the Consumer's ExternalArtifact should hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Offer {
    /// A revision of the Consumer's Bundle.
    pub revision: String,
    /// When the gate let it through.
    pub at: Timestamp,
    /// The retries are used up, and only the lack of an artifact stops a Kustomization's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_withdrawn: bool,
}

/// A wait for Flux's result on one input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct FluxAttempt {
    /// The hash of that input.
    pub input: String,
    /// The value for `requestedAt`.
    pub token: String,
    /// When the token was made.
    pub at: Timestamp,
    /// Flux's last result does not count, so it must be asked for a run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_run: bool,
    /// The request also gives a HelmRelease its retries back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub resets: bool,
    /// The HelmRelease's newest release when the attempt began.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release: i64,
    /// Flux has been seen at work since the token was made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_started: bool,
    /// Flux has had to wait since the token was made, so a run may have used it up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_waited: bool,
    /// How many tokens Flux has used up without a result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeats: u32,
}

impl FluxAttempt {
    pub fn poke(&self, is_retry: bool) -> Poke {
        let cause = if is_retry { Cause::Retry } else { Cause::Attempt };
        Poke { cause, token: self.token.clone(), resets: self.resets, may_be_needless: !self.needs_run }
    }
}

/// `Continuing`: Flux will try again by the object's own settings. `Exhausted`: it will not.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum OwnRetries {
    Continuing,
    Exhausted,
}

/// Whether the cluster lets the server drive the Flux object for this Consumer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct FluxAccess {
    /// A hash of the target that this is about.
    pub target: String,
    /// Why not, in one word.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    /// Why not, for people.
    #[serde(default, skip_serializing_if = "is_default")]
    pub message: String,
}

/// The rules that need no look at the Flux object.
pub fn validate(spec: &ConsumerSpec, target: &FluxTarget) -> Checked {
    check("spec.target.flux.name", name(&target.name))?;
    check("spec.target.flux.serviceAccountName", target.service_account_name.as_deref().map_or(Ok(()), name))?;
    let unused = format!("is not used by a flux target; set it on the {}", target.kind);
    require("spec.path", spec.path.is_empty(), &unused)?;
    require("spec.values", spec.values.is_empty(), &unused)?;
    require("spec.valuesFrom", spec.values_from.is_empty(), &unused)?;
    if spec.has_bundle() {
        return Ok(());
    }
    let fix = "add a bundleRef, or remove this";
    let no_order = format!("cannot be enforced without a revision to hold back; {fix}");
    require("spec.dependsOn", spec.depends_on.is_empty(), &no_order)?;
    require("spec.approval", is_default(&spec.approval), &no_order)?;
    require("spec.windows", spec.windows.is_empty(), &no_order)?;
    require("spec.dwell", spec.dwell.is_none(), &no_order)?;
    require("spec.pin", spec.pin.is_empty(), &no_order)?;
    let no_limit = format!("cannot be enforced on a Kustomization that keeps its own source; {fix}");
    require("spec.retries", spec.retries < 0 || target.kind == FluxTargetKind::HelmRelease, &no_limit)
}
