//! What `kubernetes` targets tell the server of their renders, and ask it before they prune.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GitRef, Include, InventoryEntry, Metadata, git_url::GitUrl};

/// Where commits come from: a ref of a repository, or a Flux source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    /// The same for all spellings of a repository.
    pub name: String,
    reference: GitRef,
}

impl Source {
    /// Nothing for an include of another Bundle.
    pub fn of(include: &Include, user: &Metadata) -> Option<Self> {
        let repository = include.git.as_ref().and_then(|git| GitUrl::parse(&git.url).ok()?.repository());
        let reference = include.git.as_ref().map(|git| git.reference.clone()).unwrap_or_default();
        let branch = reference.name.as_deref().and_then(|name| name.strip_prefix("refs/heads/"));
        let reference = branch.map_or(reference.clone(), |it| GitRef { branch: Some(it.into()), ..GitRef::default() });
        let name = repository.unwrap_or_else(|| include.describe_source(user));
        include.bundle.is_none().then_some(Self { name, reference })
    }

    /// Whether one commit can move both. Any branch may be the default one.
    pub fn may_be(&self, other: &Self) -> bool {
        let is_default_of =
            |a: &GitRef, b: &GitRef| *a == GitRef::default() && b.branch.is_some() && b.commit.is_none();
        let (own, others) = (&self.reference, &other.reference);
        self.name == other.name && (own == others || is_default_of(own, others) || is_default_of(others, own))
    }
}

/// The names of objects, by namespace and then by `Kind.group`.
///
/// A render does not say which kinds have no namespace, so such an object can be under any.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectNames(BTreeMap<String, BTreeMap<String, BTreeSet<String>>>);

pub fn qualified_kind(kind: &str, group: &str) -> String {
    format!("{kind}.{group}")
}

impl ObjectNames {
    pub fn has(&self, entry: &InventoryEntry) -> bool {
        let kind = qualified_kind(&entry.kind, entry.group());
        let has_it =
            |kinds: &BTreeMap<_, BTreeSet<_>>| kinds.get(&kind).is_some_and(|names| names.contains(&entry.name));
        if entry.namespace.is_empty() {
            self.0.values().any(has_it)
        } else {
            self.0.get(&entry.namespace).is_some_and(has_it)
        }
    }

    /// Whether one of the objects lives in the candidate, if that is a Namespace or a CRD.
    pub fn lives_in(&self, candidate: &Candidate) -> bool {
        (candidate.object.is_namespace() && self.0.contains_key(&candidate.object.name))
            || candidate.defines.as_ref().is_some_and(|kind| self.0.values().any(|kinds| kinds.contains_key(kind)))
    }
}

impl<'a> FromIterator<&'a InventoryEntry> for ObjectNames {
    fn from_iter<T: IntoIterator<Item = &'a InventoryEntry>>(entries: T) -> Self {
        let mut names = Self::default();
        for entry in entries {
            let kinds = names.0.entry(entry.namespace.clone()).or_default();
            kinds.entry(qualified_kind(&entry.kind, entry.group())).or_default().insert(entry.name.clone());
        }
        names
    }
}

/// What a Consumer wants in its cluster. It is reported as soon as it is known, before any wait.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Footprint {
    /// The stamp that was rendered.
    pub stamp: String,
    /// The UID of the namespace kube-system, if the agent may read it.
    pub cluster: Option<String>,
    /// That render failed, so `objects` is of an earlier one.
    pub has_failed: bool,
    /// The rendered objects. Absent: as before.
    pub objects: Option<ObjectNames>,
    /// The UIDs of their owners in the cluster. Absent: as before.
    pub owners: Option<BTreeSet<String>>,
    /// A hash of the Consumers and Bundles among the objects. Absent: there are none.
    pub children: Option<String>,
    /// That hash when they were last applied. Absent: as before.
    pub applied_children: Option<String>,
}

impl Footprint {
    /// With what this report leaves out taken from the one before.
    pub fn over(self, before: Option<&Self>) -> Self {
        Self {
            objects: self.objects.or_else(|| before?.objects.clone()),
            owners: self.owners.or_else(|| before?.owners.clone()),
            applied_children: self.applied_children.or_else(|| before?.applied_children.clone()),
            ..self
        }
    }
}

/// Asks which objects may be deleted.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PruneRequest {
    /// The stamp whose render lacks them. Absent: the Consumer is being deleted.
    pub stamp: Option<String>,
    /// The UID of the namespace kube-system, if the agent may read it.
    pub cluster: Option<String>,
    /// The objects.
    pub candidates: Vec<Candidate>,
}

/// An object that a Consumer applied last and no longer renders.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Candidate {
    /// The object.
    pub object: InventoryEntry,
    /// Its UID.
    pub uid: String,
    /// For a CRD, the `Kind.group` of its objects.
    pub defines: Option<String>,
}

/// What becomes of a candidate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "verdict")]
pub enum Verdict {
    /// No Consumer wants it, or anything that would go with it.
    Delete,
    /// Another Consumer renders it and has it in its inventory.
    HandOver {
        /// That Consumer, as `namespace/name`.
        to: String,
    },
    /// It must stay for now.
    Keep {
        /// When that may change.
        outlook: Outlook,
        /// Why, for people.
        message: String,
    },
}

/// `Soon` is when a Consumer has done what it is about to do, `Later` is when one gets past a wait or a
/// failure, and `InUse` lasts as long as something needs the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Outlook {
    Soon,
    Later,
    InUse,
}
