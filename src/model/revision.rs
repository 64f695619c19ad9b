use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Artifact, Change, IncludeStatus, Key, LogEntry, ORIGIN_REVISION, is_default};

/// The key in an artifact's metadata that lists its empty directories, as JSON.
const EMPTY_DIRECTORIES: &str = "sheaf.dev/empty-directories";

/// One retained revision of a Bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Revision {
    /// Identifies the content.
    pub revision: String,
    /// The checksum of the archive, as `sha256:<hex>`.
    pub digest: String,
    /// Where to download it. Filled in on API reads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: String,
    /// The archive's length in bytes.
    pub size: u64,
    /// When it was built.
    pub created_at: Timestamp,
    /// When it was last the newest or the served revision; absent while it is either.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub superseded_at: Option<Timestamp>,
    /// The commit that gets commit statuses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Provenance>,
    /// The directories of the archive that hold no file, since an `optional` include gave none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub empty_directories: Vec<String>,
    /// What each include gave.
    pub includes: Vec<RevisionInclude>,
    /// What moved since the revision that was built before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub changed: Vec<Change>,
    /// The times that it was served, oldest first. Left out of API reads.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub(crate) log: Vec<LogEntry>,
}

/// What one include gave to a revision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RevisionInclude {
    /// The include's name; for a leaf, its path through the included Bundles.
    pub name: String,
    /// The checksum of its files, as `sha256:<hex>`.
    pub checksum: String,
    /// How many files it gave.
    pub files: u64,
    /// Where this checksum was first seen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Provenance>,
    /// Why it took all files in spite of `kustomize`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_narrowed: Option<String>,
    /// For an included Bundle, the includes at the ends of its own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub leaves: Vec<RevisionInclude>,
}

/// A commit, and the repository and ref in which it was found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct Provenance {
    /// As `main@sha1:<id>`.
    pub commit: String,
    /// The first line of its message.
    #[serde(skip_serializing_if = "is_default")]
    pub message: String,
    /// When it was committed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Timestamp>,
    /// Opaque: equal for includes that follow the same ref of the same repository.
    #[serde(skip_serializing_if = "is_default")]
    pub source: String,
}

impl Revision {
    /// The archive's place below `/artifacts/`.
    pub(crate) fn path(&self, bundle: &Key) -> String {
        artifact_path(bundle, &self.digest)
    }

    pub(crate) fn url(&self, bundle: &Key, base_url: &str) -> String {
        format!("{base_url}/artifacts/{}", self.path(bundle))
    }

    pub(crate) fn artifact(&self, bundle: &Key, base_url: &str) -> Artifact {
        let origin = self.origin.iter().map(|from| (ORIGIN_REVISION.to_owned(), from.commit.clone()));
        let empty = (!self.empty_directories.is_empty())
            .then(|| (EMPTY_DIRECTORIES.to_owned(), serde_json::json!(self.empty_directories).to_string()));
        Artifact {
            revision: self.revision.clone(),
            digest: self.digest.clone(),
            url: self.url(bundle, base_url),
            path: self.path(bundle),
            size: self.size,
            last_update_time: Timestamp::from_second(self.created_at.as_second()).unwrap_or(self.created_at),
            metadata: origin.chain(empty).collect(),
        }
    }

    /// As much of the served revision's record as a status holds.
    pub(crate) fn recovered(status: &super::BundleStatus) -> Option<Self> {
        let artifact = status.artifact.as_ref()?;
        let from = |commit: Option<&String>| {
            commit.map(|commit| Provenance { commit: commit.clone(), ..Provenance::default() })
        };
        let include = |status: &IncludeStatus| RevisionInclude {
            name: status.name.clone(),
            checksum: status.checksum.clone(),
            files: status.files,
            from: from(status.commit.as_ref()),
            not_narrowed: status.not_narrowed.clone(),
            leaves: Vec::new(),
        };
        Some(Self {
            revision: artifact.revision.clone(),
            // It becomes part of a path.
            digest: crate::support::hash::Digest::parse(&artifact.digest)?.to_string(),
            url: String::new(),
            size: artifact.size,
            created_at: artifact.last_update_time,
            superseded_at: None,
            empty_directories: artifact.empty_directories(),
            origin: from(artifact.metadata.get(ORIGIN_REVISION)),
            includes: status.includes.iter().map(include).collect(),
            changed: Vec::new(),
            log: Vec::new(),
        })
    }

    pub(crate) fn include_statuses(&self) -> Vec<IncludeStatus> {
        let status = |include: &RevisionInclude| IncludeStatus {
            name: include.name.clone(),
            checksum: include.checksum.clone(),
            files: include.files,
            commit: include.from.as_ref().map(|from| from.commit.clone()),
            not_narrowed: include.not_narrowed.clone(),
        };
        self.includes.iter().map(status).collect()
    }
}

impl Artifact {
    pub(crate) fn empty_directories(&self) -> Vec<String> {
        self.metadata.get(EMPTY_DIRECTORIES).and_then(|list| serde_json::from_str(list).ok()).unwrap_or_default()
    }
}

pub(crate) fn artifact_path(bundle: &Key, digest: &str) -> String {
    format!("{bundle}/{}.tar.gz", digest.trim_start_matches("sha256:"))
}

/// The leaf includes that differ between two revisions.
pub(crate) fn changes(before: Option<&Revision>, after: &Revision) -> Vec<Change> {
    let before = before.map_or(&[][..], |revision| &revision.includes);
    let mut changed = Vec::new();
    for (old, new) in differing(before, &after.includes) {
        let leaves = |include: Option<&RevisionInclude>| include.map(RevisionInclude::flattened).unwrap_or_default();
        let (old_leaves, new_leaves) = (leaves(old), leaves(new));
        let mut pairs = differing(&old_leaves, &new_leaves);
        // The same leaves can give other files, when the include that holds them was edited.
        if pairs.is_empty() {
            pairs.push((old, new));
        }
        changed.extend(pairs.into_iter().filter_map(|(old, new)| {
            let from = new.and_then(|new| new.from.as_ref());
            Some(Change {
                name: new.or(old)?.name.clone(),
                checksum: new.map(|new| new.checksum.clone()),
                previous_checksum: old.map(|old| old.checksum.clone()),
                commit: from.map(|from| from.commit.clone()),
                previous_commit: old.and_then(|old| Some(old.from.as_ref()?.commit.clone())),
                message: from.map(|from| from.message.clone()),
            })
        }));
    }
    changed.shrink_to_fit();
    changed
}

type Pair<'a> = (Option<&'a RevisionInclude>, Option<&'a RevisionInclude>);

fn differing<'a>(before: &'a [RevisionInclude], after: &'a [RevisionInclude]) -> Vec<Pair<'a>> {
    let mut old: BTreeMap<&str, &RevisionInclude> = before.iter().map(|include| (&*include.name, include)).collect();
    let mut pairs: Vec<Pair<'a>> = after.iter().map(|new| (old.remove(&*new.name), Some(new))).collect();
    pairs.extend(old.into_values().map(|old| (Some(old), None)));
    pairs.retain(|(old, new)| old.map(|old| &old.checksum) != new.map(|new| &new.checksum));
    pairs
}

impl RevisionInclude {
    /// Its leaves under their full names, or itself if it has none.
    pub(crate) fn flattened(&self) -> Vec<Self> {
        if self.leaves.is_empty() {
            return vec![self.clone()];
        }
        self.leaves.iter().map(|leaf| Self { name: format!("{}/{}", self.name, leaf.name), ..leaf.clone() }).collect()
    }
}
