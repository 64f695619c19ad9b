//! From the refs in specs to the objects that they name.

use git2::Oid;

use super::{
    Error, ErrorKind,
    protocol::{Listing, Wanted},
};
use crate::model::GitRef;

/// A commit or an annotated tag, and what to call it.
#[derive(Clone, PartialEq)]
pub struct Target {
    pub label: String,
    pub id: Oid,
}

/// The ref to look up, unless the commit is pinned.
fn full_name(reference: &GitRef) -> Option<String> {
    match reference {
        GitRef { commit: Some(_), .. } => None,
        GitRef { name: Some(name), .. } => Some(name.clone()),
        GitRef { tag: Some(tag), .. } => Some(format!("refs/tags/{tag}")),
        GitRef { branch: Some(branch), .. } => Some(format!("refs/heads/{branch}")),
        _ => Some("HEAD".to_owned()),
    }
}

pub fn wanted<'a>(references: impl IntoIterator<Item = &'a GitRef>) -> Wanted {
    Wanted(references.into_iter().filter_map(full_name).collect())
}

pub fn resolve(reference: &GitRef, listing: &Listing) -> Result<Target, Error> {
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

pub fn not_found(reference: &GitRef) -> Error {
    let message = match reference {
        GitRef { commit: Some(commit), .. } => format!("it has no commit {commit}; push it, or correct ref.commit"),
        GitRef { name: Some(name), .. } => format!("it has no ref {name:?}; push it, or correct ref.name"),
        GitRef { tag: Some(tag), .. } => format!("it has no tag {tag:?}; push it, or correct ref.tag"),
        GitRef { branch: Some(branch), .. } => format!("it has no branch {branch:?}; push it, or correct ref.branch"),
        _ => "it is empty, or its HEAD names no branch; push a commit, or set ref.branch".to_owned(),
    };
    Error::new(ErrorKind::RefNotFound, message)
}
