//! What agents and the server say to each other.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Artifact, Consumer, ConsumerStatus, Duration, Wait};

/// An agent's bid to run a Consumer.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ClaimRequest {
    /// Must equal the Consumer's `spec.agent`.
    pub agent: String,
    /// Identifies one agent process, and its successors on the same data directory. A holder may
    /// take back its own lease before it expires.
    pub holder: String,
    /// How long the lease lasts unless it is renewed; at most an hour.
    pub lease_duration: Duration,
}

/// A lease on a Consumer, and everything needed to run it, from one snapshot.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Claim {
    /// Goes with each status write.
    pub lease: String,
    /// The Consumer.
    pub consumer: Consumer,
    /// Its Bundle's artifact.
    pub artifact: Option<Artifact>,
    /// Stands for the spec, the values and the artifact. Absent while one of them is missing.
    pub stamp: Option<String>,
    /// Stands for the spec and the values alone; a Secret enters it by identity and version.
    pub settings: Option<String>,
    /// The merged values.
    pub values: BTreeMap<String, String>,
    /// The keys of those values that came from Secrets.
    pub secret_keys: Vec<String>,
    /// What it must wait for, if anything.
    pub wait: Option<Wait>,
}

/// A status from the holder of a lease.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StatusWrite {
    /// From the claim.
    pub lease: String,
    /// The new status, whose `observedGeneration` must be current. Absent: act on the lease only.
    pub status: Option<ConsumerStatus>,
    /// What becomes of the lease.
    pub then: AfterWrite,
}

/// `Renew` extends the lease, `Release` ends it, and `Finalize` also removes a Consumer that is
/// marked for deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum AfterWrite {
    Renew,
    Release,
    Finalize,
}
