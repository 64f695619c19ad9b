//! What agents and the server say to each other.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Artifact, Consumer, ConsumerStatus, Duration, FluxObject, Timestamp, Wait, footprint::Footprint};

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
    /// Where the agent keeps `directory` targets. Absent: in a place that it shares with no other.
    pub root: Option<TargetRoot>,
}

/// An agent's `--target-root`. Each root has its own lease and status for a `directory` target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct TargetRoot {
    /// The same for all agents that share the root.
    pub id: String,
    /// The name of the agent's machine.
    pub host: String,
    /// The root's place on that machine.
    pub path: String,
}

impl std::fmt::Display for TargetRoot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.path)
    }
}

/// A lease on a Consumer, and everything needed to run it, from one snapshot.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Claim {
    /// Goes with each status write.
    pub lease: String,
    /// When it was granted.
    pub at: Timestamp,
    /// Stands for all that the agent has now been told, in a later look.
    #[serde(default)]
    pub mark: String,
    /// The Consumer. The status of a `directory` target is that of the agent's own root.
    pub consumer: Consumer,
    /// The artifact that it may run, or waits to run.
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
    /// When the Bundle began to serve the artifact.
    pub served_at: Option<Timestamp>,
    /// The artifact may be behind its sources, since one does not answer or a change is not built.
    pub may_be_stale: bool,
    /// The server does not know what this `kubernetes` target renders at this stamp.
    pub lacks_footprint: bool,
    /// The Bundle's newest revision, if that is not `artifact`. Never for a `flux` target.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest: Option<Box<Newest>>,
    /// The object of a `flux` target, whenever there is a stamp.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flux: Option<Box<FluxObject>>,
}

impl Claim {
    /// That of its artifact. Empty without one.
    pub fn revision(&self) -> String {
        self.artifact.as_ref().map(|artifact| artifact.revision.clone()).unwrap_or_default()
    }
}

/// A revision for the agent to look at and not to run, so that others learn what it changes for this Consumer.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Newest {
    /// Its artifact.
    pub artifact: Artifact,
    /// The stamp that the Consumer would have with it.
    pub stamp: String,
    /// The server does not know what this `kubernetes` target renders from it.
    pub lacks_footprint: bool,
}

/// The waiting Consumers of an agent whose safety net is due.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct LookRequest {
    /// The agent's name.
    pub agent: String,
    /// At most 1,024.
    pub consumers: Vec<Look>,
}

impl LookRequest {
    pub const MAX_CONSUMERS: usize = 1024;
}

/// A Consumer as its agent last saw it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Look {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// From its last claim.
    pub mark: String,
}

/// A status from the holder of a lease.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct StatusWrite {
    /// From the claim.
    pub lease: String,
    /// The new status, whose `observedGeneration` must be current. Absent: act on the lease only.
    pub status: Option<ConsumerStatus>,
    /// What a `kubernetes` target renders. Absent: as before.
    pub footprint: Option<Footprint>,
    /// What it would render from the claim's `newest`. Absent: as before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub newest_footprint: Option<Footprint>,
    /// What becomes of the lease.
    pub then: AfterWrite,
}

/// `Renew` extends the lease and `Release` ends it. `Queue` ends it until the agent has a free worker.
/// `Finalize` says that the agent has cleaned up after a Consumer that is marked for deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum AfterWrite {
    Renew,
    Release,
    Queue,
    Finalize,
}

/// From an agent that a Consumer no longer names.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LeaveRequest {
    /// The name of the agent that asks.
    pub agent: String,
    /// The id of its target root, once it has cleaned up there.
    pub cleaned_root: Option<String>,
}

/// What becomes of the directory that a Consumer had with its former agent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Leave {
    /// The Consumer's UID.
    pub uid: String,
    /// The agent that it names now.
    pub agent: String,
    /// The directory stays.
    pub orphans: bool,
    /// The new agent has succeeded, or the Consumer is being deleted.
    pub is_due: bool,
}
