//! From the refs in specs to the objects that they name.

use std::{cmp::Reverse, collections::BTreeMap};

use git2::Oid;
use jiff::Timestamp;

use super::{
    Error, ErrorKind, Heads,
    protocol::{Listing, Wanted},
};
use crate::model::{
    GitRef,
    version_range::{VersionRange, version_of},
};

/// The most tags of one version whose commits are read for their dates.
const MAX_TIED: usize = 256;

/// A commit or an annotated tag, and what to call it.
#[derive(Clone, PartialEq)]
pub struct Target {
    pub label: String,
    pub id: Oid,
}

pub type Targets = BTreeMap<GitRef, Target>;

/// The ref or the prefix to look up, unless the commit is pinned.
fn full_name(reference: &GitRef) -> Option<String> {
    match reference {
        GitRef { commit: Some(_), .. } => None,
        GitRef { semver: Some(_), tag_prefix, .. } => {
            Some(format!("refs/tags/{}*", tag_prefix.as_deref().unwrap_or("")))
        }
        GitRef { name: Some(_), .. } => reference.plain_name().map(str::to_owned),
        GitRef { tag: Some(tag), .. } => Some(format!("refs/tags/{tag}")),
        GitRef { branch: Some(branch), .. } => Some(format!("refs/heads/{branch}")),
        _ => Some("HEAD".to_owned()),
    }
}

pub fn wanted<'a>(references: impl IntoIterator<Item = &'a GitRef>) -> Wanted {
    Wanted(references.into_iter().filter_map(full_name).collect())
}

/// The tags that share the highest version in the range of `reference`, with the highest build metadata first.
fn highest(reference: &GitRef, listing: &Listing) -> Vec<Target> {
    let Some(Ok(range)) = reference.semver.as_deref().map(VersionRange::parse) else { return Vec::new() };
    let prefix = reference.tag_prefix.as_deref().unwrap_or("");
    let versions = listing.refs.iter().filter_map(|(name, id)| {
        let tag = name.strip_prefix("refs/tags/")?;
        Some((version_of(tag.strip_prefix(prefix)?).filter(|version| range.contains(version))?, tag, *id))
    });
    let mut versions: Vec<_> = versions.collect();
    versions.sort_unstable_by(|a, b| b.cmp(a));
    let tied = versions.chunk_by(|a, b| a.0.cmp_precedence(&b.0).is_eq()).next().unwrap_or_default();
    tied.iter().take(MAX_TIED).map(|(_, tag, id)| Target { label: (*tag).to_owned(), id: *id }).collect()
}

fn as_tag(target: &Target) -> GitRef {
    GitRef { tag: Some(target.label.clone()), ..GitRef::default() }
}

/// The tags among which only the dates of their commits can choose, for any of `references`.
pub fn tied_tags<'a>(references: impl IntoIterator<Item = &'a GitRef>, listing: &Listing) -> Targets {
    let ties = references.into_iter().map(|reference| highest(reference, listing)).filter(|tags| tags.len() > 1);
    ties.flatten().map(|target| (as_tag(&target), target)).collect()
}

/// Points each range at the newest commit among its [`tied_tags`], as Flux does. A tag with no known date loses.
pub fn settle_ties(targets: &mut Targets, listing: &Listing, date_of: impl Fn(&GitRef) -> Option<Timestamp>) {
    for (reference, target) in targets {
        if let Some(newest) = highest(reference, listing).into_iter().min_by_key(|tag| Reverse(date_of(&as_tag(tag)))) {
            *target = newest;
        }
    }
}

pub fn resolve(reference: &GitRef, listing: &Listing) -> Result<Target, Error> {
    if reference.semver.is_some() {
        return highest(reference, listing).into_iter().next().ok_or_else(|| not_found(reference));
    }
    let id = match (&reference.commit, full_name(reference)) {
        (Some(commit), _) => Oid::from_str(commit).ok(),
        (None, name) => name.and_then(|name| listing.refs.get(&name).copied()),
    };
    let default_branch = || match &listing.head {
        _ if reference.commit.is_some() => String::new(),
        Some(head) => head.trim_start_matches("refs/heads/").to_owned(),
        None => "HEAD".to_owned(),
    };
    let label = reference.plain_name().or(reference.tag.as_deref()).or(reference.branch.as_deref());
    Ok(Target { id: id.ok_or_else(|| not_found(reference))?, label: label.map_or_else(default_branch, str::to_owned) })
}

/// The refs that the listing resolves, and errors for the others.
pub fn resolve_all<'a>(references: impl IntoIterator<Item = &'a GitRef>, listing: &Listing) -> (Targets, Heads) {
    let (mut targets, mut failures) = (Targets::new(), Heads::new());
    for reference in references {
        match resolve(reference, listing) {
            Ok(target) => drop(targets.insert(reference.clone(), target)),
            Err(error) => drop(failures.insert(reference.clone(), Err(error))),
        }
    }
    (targets, failures)
}

pub fn not_found(reference: &GitRef) -> Error {
    let message = match reference {
        GitRef { commit: Some(commit), .. } => format!("it has no commit {commit}; push it, or correct ref.commit"),
        GitRef { semver: Some(range), tag_prefix, .. } => {
            let example = format!("{}v1.2.3", tag_prefix.as_deref().unwrap_or(""));
            format!("it has no tag of the form {example} in the range {range:?}; push one, or correct ref.semver")
        }
        GitRef { name: Some(name), .. } => format!("it has no ref {name:?}; push it, or correct ref.name"),
        GitRef { tag: Some(tag), .. } => format!("it has no tag {tag:?}; push it, or correct ref.tag"),
        GitRef { branch: Some(branch), .. } => format!("it has no branch {branch:?}; push it, or correct ref.branch"),
        _ => "it is empty, or its HEAD names no branch; push a commit, or set ref.branch".to_owned(),
    };
    Error::new(ErrorKind::RefNotFound, message)
}
