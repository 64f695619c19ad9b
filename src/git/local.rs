//! Repositories on this machine, which are read in place.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use git2::{ErrorCode, Repository, RepositoryOpenFlags};

use super::{Error, protocol::Listing, refs};
use crate::model::GitRef;

/// The wanted refs, and the directory of the objects. Blocks.
pub fn list(path: &Path, references: &BTreeSet<GitRef>) -> Result<(Listing, PathBuf), Error> {
    let failed = |error: git2::Error| match error.code() {
        _ if error.message().contains("sha256") || error.message().contains("objectformat") => Error::sha256(),
        ErrorCode::NotFound => {
            Error::unreachable("it is not the root of a Git repository; correct url, and name a directory in fromPath")
        }
        _ => Error::unreachable(format!("cannot open it: {}", error.message())),
    };
    let no_ceilings: [&Path; 0] = [];
    let repository = Repository::open_ext(path, RepositoryOpenFlags::NO_SEARCH, no_ceilings).map_err(failed)?;
    let mut listing = Listing::default();
    for name in refs::wanted(references).0 {
        if name.ends_with('*') {
            let matching = repository.references_glob(&name).map_err(failed)?.flatten();
            listing.refs.extend(matching.filter_map(|found| Some((found.name().ok()?.to_owned(), found.target()?))));
        } else if let Ok(id) = repository.refname_to_id(&name) {
            listing.refs.insert(name, id);
        }
    }
    if let Ok(head) = repository.find_reference("HEAD") {
        listing.head = head.symbolic_target().ok().flatten().map(str::to_owned);
    }
    Ok((listing, repository.commondir().join("objects")))
}
