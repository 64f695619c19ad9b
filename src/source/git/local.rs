//! Repositories on this machine, which are read in place.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use git2::{Config, ErrorCode, Repository, RepositoryOpenFlags, StatusOptions};

use super::{Error, protocol::Listing, refs};
use crate::model::GitRef;

/// What Git ignores in the work tree that `directory` is in, if it is in one, as canonical paths. Blocks.
pub fn ignored_files(directory: &Path) -> HashSet<PathBuf> {
    let list = |repository: Repository| {
        let root = repository.workdir()?.canonicalize().ok()?;
        let mut options = StatusOptions::new();
        options.include_ignored(true).include_untracked(true).recurse_untracked_dirs(true).exclude_submodules(true);
        let statuses = repository.statuses(Some(&mut options)).ok()?;
        let ignored = statuses.iter().filter(|entry| entry.status().is_ignored());
        Some(ignored.map(|entry| root.join(OsStr::from_bytes(entry.path_bytes()))).collect::<HashSet<_>>())
    };
    Repository::discover(directory).ok().and_then(list).unwrap_or_default()
}

/// The wanted refs, and the directory of the objects. Blocks.
pub fn list(path: &Path, references: &BTreeSet<GitRef>) -> Result<(Listing, PathBuf), Error> {
    let failed = |error: git2::Error| match error.code() {
        ErrorCode::NotFound => {
            Error::unreachable("it is not the root of a Git repository; correct url, and name a directory in fromPath")
        }
        _ if object_format(path).is_ok_and(|format| format == "sha256") => Error::sha256(),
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

/// The hash that the repository's configuration names. libgit2 opens no repository with one that it lacks.
fn object_format(path: &Path) -> Result<String, git2::Error> {
    let git_directory = Repository::discover_path(path, path.parent())?;
    // That of a linked work tree says where the shared files are.
    let shared = fs::read_to_string(git_directory.join("commondir")).unwrap_or_default();
    Config::open(&git_directory.join(shared.trim_end()).join("config"))?.get_string("extensions.objectformat")
}
