//! From the refs in specs to the objects that they name.

use std::collections::BTreeMap;

use git2::Oid;

use super::{
    Error, ErrorKind, Heads,
    protocol::{Listing, Wanted},
};
use crate::model::{
    GitRef,
    version_range::{VersionRange, version_of},
};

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
        GitRef { name: Some(name), .. } => Some(name.clone()),
        GitRef { tag: Some(tag), .. } => Some(format!("refs/tags/{tag}")),
        GitRef { branch: Some(branch), .. } => Some(format!("refs/heads/{branch}")),
        _ => Some("HEAD".to_owned()),
    }
}

pub fn wanted<'a>(references: impl IntoIterator<Item = &'a GitRef>) -> Wanted {
    Wanted(references.into_iter().filter_map(full_name).collect())
}

/// The tag with the highest version in `range`. Build metadata, then the name, settles a tie.
fn highest(range: &str, prefix: &str, listing: &Listing) -> Option<Target> {
    let range = VersionRange::parse(range).ok()?;
    let versions = listing.refs.iter().filter_map(|(name, id)| {
        let tag = name.strip_prefix("refs/tags/")?;
        Some((version_of(tag.strip_prefix(prefix)?).filter(|version| range.contains(version))?, tag, *id))
    });
    versions.max().map(|(_, tag, id)| Target { label: tag.to_owned(), id })
}

pub fn resolve(reference: &GitRef, listing: &Listing) -> Result<Target, Error> {
    if let Some(range) = &reference.semver {
        let prefix = reference.tag_prefix.as_deref().unwrap_or("");
        return highest(range, prefix, listing).ok_or_else(|| not_found(reference));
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
    let label = [&reference.name, &reference.tag, &reference.branch].into_iter().flatten().next();
    Ok(Target { id: id.ok_or_else(|| not_found(reference))?, label: label.cloned().unwrap_or_else(default_branch) })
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
