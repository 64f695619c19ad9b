//! A BundleSet makes a Bundle, and perhaps a Consumer, for each directory of a source. Those are its members.

mod members;
mod pattern;
mod plan;
mod status;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub(crate) use members::{DIRECTORY, Mark, Rendered, render};
pub(crate) use pattern::{DirectoryPattern, Step};
pub(crate) use plan::{Plan, Refusals, plan, plan_deletion};
pub use status::{BundleSetStatus, Removal, SkippedDirectory};
pub(crate) use status::{approve, failed};

use super::{
    Behaviour, BundleSpec, Conditions, ConsumerSpec, DeletionPolicy, Duration, FluxId, FluxRef, GitSource, Hold, Id,
    Include, Key, Kind, LocalId, Metadata, ObjectRef,
    bundle::one_minute,
    is_default,
    validate::{self, Checked, MAX_DIRECTORIES, check, require},
};

/// The most directories that one set may match.
pub(crate) const MAX_MEMBERS: usize = 10_000;
/// The name is the value of a label.
pub(crate) const MAX_NAME: usize = 63;

/// Makes a Bundle, and perhaps a Consumer, for each directory that matches a pattern.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BundleSet {
    /// `sheaf.dev/v1`.
    pub api_version: String,
    /// `BundleSet`.
    pub kind: String,
    /// The set's identity.
    pub metadata: Metadata,
    /// Where to look, and what to make.
    pub spec: BundleSetSpec,
    /// What was found and made. Set by the server.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: BundleSetStatus,
}

/// Where a BundleSet looks, and what it makes. Its source is exactly one of `git`, `flux` and `bundle.name`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BundleSetSpec {
    /// How often to poll the remote.
    #[serde(default = "one_minute")]
    pub interval: Duration,
    /// Make, change and remove no member. The members themselves go on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// Look in a Git repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub git: Option<GitSource>,
    /// Look in the artifact of a Flux source in this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flux: Option<FluxRef>,
    /// Patterns such as `apps/{app}/{env}`. A capture, or `*`, stands for the name of one directory.
    #[schemars(length(min = 1))]
    pub directories: Vec<String>,
    /// Leave out the directories that these gitignore patterns match.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exclude: Vec<String>,
    /// The Bundle to make for each directory. Captures, and `{path}` for the directory, are filled in in any text.
    pub bundle: BundleTemplate,
    /// The Consumer to make for each directory, in the same way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub consumer: ConsumerTemplate,
    /// What becomes of the members when the set is deleted.
    #[serde(default = "orphan")]
    pub deletion_policy: DeletionPolicy,
    /// Set by a command that has the files at hand, in place of the source above.
    #[serde(skip)]
    pub(crate) local: Option<LocalId>,
}

fn orphan() -> DeletionPolicy {
    DeletionPolicy::Orphan
}

/// The Bundle that a set makes for each directory, and perhaps the Bundle that it looks in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BundleTemplate {
    /// Look for the directories in this Bundle, in place of `git` or `flux`. A member's name is in `metadata`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The namespace of that Bundle, if it is another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// Must have a name that differs for each directory.
    pub metadata: MemberMetadata,
    /// What each member builds.
    pub spec: BundleSpec,
}

/// The Consumer that a set makes for each directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ConsumerTemplate {
    /// The name defaults to that of the directory's Bundle.
    #[serde(default, skip_serializing_if = "is_default")]
    pub metadata: MemberMetadata,
    /// Its `bundleRef` defaults to the directory's Bundle. Absent: no Consumer is made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<ConsumerSpec>,
}

/// A member is in its set's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct MemberMetadata {
    /// Such as `{app}-{env}`, in quotes.
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    /// Free-form labels.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// Free-form annotations.
    #[serde(skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
}

impl BundleSet {
    /// Its source, as an include of all of it. Finding directories takes no LFS object.
    pub(crate) fn source(&self) -> Include {
        let BundleSetSpec { git, flux, bundle, local, .. } = &self.spec;
        Include {
            git: git.clone().map(|git| GitSource { lfs: Some(false), ..git }),
            flux: flux.clone(),
            bundle: bundle.name.clone().map(|name| ObjectRef { name, namespace: bundle.namespace.clone() }),
            local: *local,
            ..Include::named("source")
        }
    }

    pub(crate) fn flux_source(&self) -> Option<FluxId> {
        self.source().flux_source(&self.metadata)
    }

    /// The Bundle that it looks in.
    pub(crate) fn source_bundle(&self) -> Option<Key> {
        self.source().included_bundle(&self.metadata)
    }

    /// Its name among the users of a source. No Bundle can have it.
    pub(crate) fn user_key(key: &Key) -> Key {
        key.sibling(&format!("{USER_PREFIX}{}", key.name))
    }

    /// The set that has this [`user_key`](Self::user_key).
    pub(crate) fn of_user(user: &Key) -> Option<Key> {
        user.name.strip_prefix(USER_PREFIX).map(|name| user.sibling(name))
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether its members stay when it is deleted. As with a Consumer, those of a suspended one do.
    pub(crate) fn orphans(&self) -> bool {
        self.spec.deletion_policy == DeletionPolicy::Orphan || self.spec.suspend
    }

    /// The rules that do not depend on a directory.
    fn validate_own(&self) -> Checked {
        let spec = &self.spec;
        require("metadata.name", self.metadata.name.len() <= MAX_NAME, "is longer than 63 characters; shorten it")?;
        validate::positive("spec.interval", Some(spec.interval))?;
        validate::within("spec", validate::source(&self.source(), "needs exactly one of git, flux and bundle.name"))?;
        let is_stray = spec.bundle.name.is_none() && spec.bundle.namespace.is_some();
        require("spec.bundle.namespace", !is_stray, "goes only with bundle.name; members are in the set's namespace")?;
        let has_some = (1..=MAX_DIRECTORIES).contains(&spec.directories.len());
        require("spec.directories", has_some, "needs 1 to 256 patterns, such as \"apps/{app}\"")?;
        for (index, text) in spec.directories.iter().enumerate() {
            check(format!("spec.directories[{index}]"), DirectoryPattern::parse(text))?;
        }
        require("spec.exclude", spec.exclude.len() <= MAX_DIRECTORIES, "has more than 256 entries; join them")?;
        for (index, pattern) in spec.exclude.iter().enumerate() {
            let field = format!("spec.exclude[{index}]");
            validate::one_pattern(&field, pattern).and(check(field, validate::pattern_spelling(pattern)))?;
        }
        let (name, consumer) = (&spec.bundle.metadata.name, &spec.consumer);
        require("spec.bundle.metadata.name", !name.is_empty(), "is required; write it with captures, as \"{app}\"")?;
        let is_whole = consumer.spec.is_some() || is_default(consumer);
        require("spec.consumer.spec", is_whole, "is required; say where the Consumer applies, or remove consumer")
    }
}

const USER_PREFIX: &str = "bundleset/";

impl Behaviour for BundleSet {
    fn has_same_spec(&self, other: &Self) -> bool {
        self.spec == other.spec
    }

    fn validate(&self) -> Checked {
        self.validate_own().and_then(|()| members::validate_templates(self))
    }

    fn references(&self) -> Vec<Id> {
        let secrets = self.spec.git.iter().flat_map(GitSource::secrets);
        let secrets = secrets.map(|(_, secret)| Id::new(Kind::Secret, self.metadata.key().sibling(&secret.name)));
        secrets.chain(self.source_bundle().map(|key| Id::new(Kind::Bundle, key))).collect()
    }

    fn conditions(&self) -> Option<&Conditions> {
        Some(&self.status.conditions)
    }

    fn start_status(&mut self, now: Timestamp) {
        let waiting = Conditions::progressing("looking for directories");
        self.status.conditions = self.status.conditions.replaced(waiting, 1, now);
    }

    fn take_status_of(&mut self, other: &Self) {
        self.status = other.status.clone();
    }

    fn holds(&self) -> Vec<Hold> {
        vec![Hold::Suspend(self.spec.suspend)]
    }

    fn set_hold(&mut self, hold: Hold) {
        if let Hold::Suspend(is_on) = hold {
            self.spec.suspend = is_on;
        }
    }
}
