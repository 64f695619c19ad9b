//! The graph of sources, BundleSets, Bundles, Consumers and Flux objects, as `/v1/graph` gives it.

use std::{collections::BTreeMap, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Consumer, Id, Kind, Timestamp, is_default};

/// Sources, BundleSets, Bundles, Consumers, Kustomizations and HelmReleases, from one snapshot.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Graph {
    /// Sorted by id.
    pub nodes: Vec<Node>,
    /// Each points the way that a change travels.
    pub edges: Vec<Edge>,
    /// Every namespace in which the caller sees one of these objects.
    pub namespaces: Vec<String>,
    /// Follow events after this to learn of every later change.
    pub cursor: String,
    /// Where to draw it, if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
}

impl Graph {
    pub fn by_id(&self) -> BTreeMap<&str, &Node> {
        self.nodes.iter().map(|node| (&*node.id, node)).collect()
    }
}

/// A source or an object.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "GraphNode")]
pub struct Node {
    /// `KIND/NAMESPACE/NAME` with the kind in lower case, or something opaque for a source.
    pub id: String,
    /// What it is.
    pub kind: NodeKind,
    /// Empty for a repository.
    pub namespace: String,
    /// For a repository, its address; for a Flux source, `KIND/NAME`.
    pub name: String,
    /// How it fares.
    #[serde(flatten)]
    pub standing: Standing,
    /// The id of the next node on the way to its root cause, as `sheaf why` goes. Absent for a root cause.
    #[serde(rename = "explainedBy", skip_serializing_if = "Option::is_none")]
    pub explained_by: Option<String>,
    /// For a Ready node, the id of the next one on the way down to a member of it, or a Flux object that it feeds or
    /// applies, which has failed, waits or is under way. `sheaf why` goes this way first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<String>,
    /// The revision that it serves, or has last applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
    /// For a Consumer, the revision that waits for its turn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<NextRevision>,
    /// Present if a BundleSet of this graph has made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member: Option<Member>,
}

/// Where a Bundle or a Consumer comes from.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "GraphMember")]
pub struct Member {
    /// The id of its BundleSet.
    pub set: String,
    /// The directory that it was made for.
    pub directory: String,
}

/// A revision that a Consumer may not run yet.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NextRevision {
    /// The revision.
    pub revision: String,
    /// What holds it, in one word.
    pub reason: String,
    /// When that ends by itself, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl NextRevision {
    pub fn of(consumer: &Consumer) -> Option<Self> {
        let (status, wait) = (&consumer.status, consumer.status.waiting_for.as_ref()?);
        let revision = wait.revision.clone().filter(|next| status.last_attempted_revision.as_ref() != Some(next))?;
        Some(Self { revision, reason: wait.reason.to_string(), until: wait.until })
    }

    /// Enough of its checksum to name it in a command.
    pub fn short_revision(&self) -> String {
        self.revision.rsplit(':').next().unwrap_or_default().chars().filter(char::is_ascii_hexdigit).take(12).collect()
    }
}

pub fn node_id(id: &Id) -> String {
    id.reference()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodeKind {
    Repository,
    FluxSource,
    BundleSet,
    Bundle,
    Consumer,
    Kustomization,
    HelmRelease,
}

impl NodeKind {
    /// `kind` is one that has nodes.
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::BundleSet => Self::BundleSet,
            Kind::Bundle => Self::Bundle,
            Kind::Kustomization => Self::Kustomization,
            Kind::HelmRelease => Self::HelmRelease,
            _ => Self::Consumer,
        }
    }

    pub fn is_source(self) -> bool {
        matches!(self, Self::Repository | Self::FluxSource)
    }

    /// Whether it is Kustomization or HelmRelease.
    pub fn is_of_flux(self) -> bool {
        matches!(self, Self::Kustomization | Self::HelmRelease)
    }
}

impl fmt::Display for NodeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Standing {
    /// The state, as the dashboard colours it.
    pub state: NodeState,
    /// Why, in one word.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// The id of what it waits for or, if it is Ready, of what keeps changes from it. A missing
    /// ConfigMap or Secret has no node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
}

/// `Held` is suspended or pinned. `Unknown` is a source without news, a Flux object that the server cannot read, or
/// an object that the caller may not see, whether or not it exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NodeState {
    Ready,
    Progressing,
    Waiting,
    Held,
    Failed,
    Missing,
    Unknown,
}

impl fmt::Display for NodeState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A reference in the spec of `to`; or, for `target`, `applies` and `member`, from `from` to the object that it acts on.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "GraphEdge")]
pub struct Edge {
    /// The id of the node that a change comes from.
    pub from: String,
    /// The id of the node that it goes to.
    pub to: String,
    /// The field that links them. `sourceRef` also stands for the chart of a HelmRelease, and `applies` for a
    /// Kustomization's inventory and health checks. `directories` leads from a source to a BundleSet. `member` leads on to
    /// each Bundle that the set has made, in place of that Bundle's `include` of the same source, and to each Consumer that
    /// reads none of those.
    pub kind: EdgeKind,
    /// It is part of a cycle.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cycle: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum EdgeKind {
    DependsOn,
    BundleRef,
    Include,
    Target,
    Applies,
    SourceRef,
    Directories,
    Member,
}

/// x and y in pixels, from the top left.
pub type Point = [i32; 2];

/// A drawing, from left to right.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Layout {
    /// The width and height of the whole.
    pub size: Point,
    /// The width and height of each node.
    pub node_size: Point,
    /// The top left corner of each node, in the order of `nodes`.
    pub nodes: Vec<Point>,
    /// The points that each edge passes between its ends, in the order of `edges`. None if it is not routed.
    pub edges: Vec<Vec<Point>>,
    /// A large graph has one for each namespace.
    pub frames: Vec<Frame>,
}

/// Surrounds the nodes of one namespace.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Frame {
    /// The namespace.
    pub namespace: String,
    /// The top left corner.
    pub at: Point,
    /// The width and height.
    pub size: Point,
}
