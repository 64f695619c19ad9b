//! Repositories on this machine, which are read in place.

use std::{
    collections::{BTreeSet, HashSet},
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use git2::{Config, ErrorCode, Repository, RepositoryOpenFlags, StatusOptions};

use super::{
    Endpoint, Error, Git, Heads, Objects,
    protocol::Listing,
    refs::{self, Targets},
};
use crate::{model::GitRef, support::work};

pub struct LocalRepository {
    path: PathBuf,
    objects: Option<Arc<Objects>>,
    /// What the last poll found. The heads are read again only if the targets change.
    targets: Targets,
    heads: Heads,
}

impl LocalRepository {
    pub fn new(path: PathBuf) -> Self {
        Self { path, objects: None, targets: Targets::new(), heads: Heads::new() }
    }

    pub fn last_heads(&self) -> Heads {
        self.heads.clone().into_iter().filter(|(_, head)| head.is_ok()).collect()
    }

    pub async fn heads(
        &mut self,
        git: &Git,
        endpoint: &Endpoint,
        references: &BTreeSet<GitRef>,
    ) -> Result<Heads, Error> {
        let (path, wanted) = (self.path.clone(), references.clone());
        let (listing, directory) = work::blocking(move || list(&path, &wanted)).await?;
        let (mut targets, mut heads) = refs::resolve_all(references, &listing);
        let usable = self.objects.clone().filter(|objects| !objects.is_damaged());
        let objects = usable.clone().unwrap_or_else(|| Objects::new(git, endpoint, directory));
        let (from, tied) = (objects.clone(), refs::tied_tags(references, &listing));
        if !tied.is_empty() {
            targets = work::blocking(move || {
                refs::settle_ties(&mut targets, &listing, |tag| from.head(tied.get(tag)?).ok()?.time);
                targets
            })
            .await;
        }
        if usable.is_none() || targets != self.targets || self.heads.values().any(Result::is_err) {
            let (from, wanted) = (objects.clone(), targets.clone());
            let read = move |(reference, target): (GitRef, refs::Target)| {
                let head = if from.has(target.id) { from.head(&target) } else { Err(refs::not_found(&reference)) };
                (reference, head)
            };
            self.heads = work::blocking(move || wanted.into_iter().map(read).collect()).await;
            (self.objects, self.targets) = (Some(objects), targets);
        }
        heads.extend(self.heads.clone());
        Ok(heads)
    }
}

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
fn list(path: &Path, references: &BTreeSet<GitRef>) -> Result<(Listing, PathBuf), Error> {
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
