//! From a set's source to the directories that match.

use std::{collections::BTreeSet, sync::Arc};

use super::as_user;
use crate::{
    bundler::execute::Builder,
    content::compose::{self, Search},
    model::{Backlog, BundleSet, Key, Reason, Revision, catalog::Catalog, limits::Limits, validate},
    source::{Problem, Severity, Snapshot, Source, Sources},
    support::cancel::Cancel,
};

/// What a set looks in.
#[derive(Clone)]
pub enum Place {
    Files(Snapshot),
    Served(Key, Arc<Revision>),
}

impl Place {
    /// What is left of an earlier poll is no place: it may be older than the members.
    pub fn of(set: &BundleSet, catalog: &Catalog, sources: &Sources) -> Result<Self, Problem> {
        let Some(key) = set.source_bundle() else {
            let input = as_user(set, |user| sources.input(user, 0));
            let available = input.unwrap_or_else(|| Err(Problem::pending("fetching")))?;
            return available.stale.map_or(Ok(Self::Files(available.files)), Err);
        };
        let unavailable =
            |why: String| Problem::new(Severity::Build, Reason::INCLUDE_UNAVAILABLE, format!("Bundle {key} {why}"));
        let namespace = &set.metadata.namespace;
        let bundle = catalog.bundle(&key).filter(|bundle| bundle.is_shared_with(namespace));
        let bundle = bundle.ok_or_else(|| unavailable(format!("does not exist, or is not shared with {namespace}")))?;
        let served = bundle.status.artifact.as_ref();
        let served = served.and_then(|it| catalog.history(&key).iter().find(|record| record.revision == it.revision));
        match served {
            Some(record) => Ok(Self::Served(key.clone(), record.clone())),
            None if bundle.backlog() == Backlog::Building => Err(Problem::pending(format!("waiting for Bundle {key}"))),
            None => Err(unavailable("has no artifact to give; see its status".into())),
        }
    }

    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Files(a), Self::Files(b)) => a.is_same(b),
            (Self::Served(_, a), Self::Served(_, b)) => a.digest == b.digest,
            _ => false,
        }
    }

    /// Blocks.
    pub fn search(&self, set: &BundleSet, builder: &Builder, cancel: &Cancel) -> Result<BTreeSet<String>, Problem> {
        match self {
            Self::Files(files) => directories_in(set, files, &[], &builder.limits, cancel),
            Self::Served(key, revision) => {
                let files = builder.files_of(key, revision, cancel).ok_or_else(|| {
                    Problem::new(
                        Severity::Build,
                        Reason::STORAGE_FAILED,
                        format!("cannot read the artifact of Bundle {key}"),
                    )
                })?;
                directories_in(set, &Snapshot::Listing(files), &revision.empty_directories, &builder.limits, cancel)
            }
        }
    }
}

/// `empty` has the directories of a listing that hold no file. Blocks.
pub fn directories_in(
    set: &BundleSet,
    files: &Snapshot,
    empty: &[String],
    limits: &Limits,
    cancel: &Cancel,
) -> Result<BTreeSet<String>, Problem> {
    let search = Search::new(&set.spec, limits, cancel);
    let found: Result<_, compose::Error> = match files {
        Snapshot::Tree(tree, root) => search.in_tree(&**tree, *root),
        Snapshot::Listing(files) => search.in_listing(files, empty),
    };
    Ok(found?)
}

/// A cluster lets through what its schema cannot check. Blocks.
pub fn check(set: &BundleSet) -> Result<(), Problem> {
    validate::object(&set.clone().into())
        .map_err(|why| Problem::new(Severity::Stalled, Reason::INVALID_SPEC, why.to_string()))
}
