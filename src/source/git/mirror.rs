//! The local copy of one remote, as one credential sees it.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{Arc, Weak},
    time::Duration,
};

use git2::Oid;
use tempfile::NamedTempFile;
use tokio_util::sync::CancellationToken;

use super::{
    Deadline, Endpoint, Error, ErrorKind, Git, Heads, Objects,
    connection::Connection,
    lfs, local, pack,
    protocol::{Fetch, Listing, Wanted},
    refs::{self, Target},
    saved,
};
use crate::{
    model::{GitRef, git_url::GitUrl},
    support::{
        disk,
        hash::{Digest, random_id},
        work,
    },
};

/// Packs are never merged, so a mirror that has gained this many is fetched afresh.
const MAX_PACKS: usize = 64;
/// Packs below this size are indexed at once, without waiting behind large ones.
const SMALL_PACK: u64 = 1 << 20;

type Targets = BTreeMap<GitRef, Target>;

pub struct Mirror {
    git: Arc<Git>,
    id: Digest,
    endpoint: Endpoint,
    connection: Option<Connection>,
    state: Option<State>,
    /// Earlier directories of objects. Each is removed once no build reads from it.
    retired: Vec<Weak<Objects>>,
    /// The size of each pack just after this process last fetched afresh.
    fresh_packs: Vec<u64>,
    /// The sets of tips whose whole history is here, so that a missing commit is not sought in it again.
    searched: Vec<Digest>,
}

#[derive(Clone)]
struct State {
    objects: Arc<Objects>,
    targets: Targets,
    heads: Heads,
}

impl State {
    /// Blocks.
    fn read(objects: Arc<Objects>, targets: Targets) -> Self {
        let head = |(reference, target): (&GitRef, &Target)| {
            let head = if objects.has(target.id) { objects.head(target) } else { Err(refs::not_found(reference)) };
            (reference.clone(), head)
        };
        Self { heads: targets.iter().map(head).collect(), objects, targets }
    }

    fn is_whole(&self) -> bool {
        !self.objects.is_damaged() && self.heads.values().all(Result::is_ok)
    }
}

impl Mirror {
    pub fn new(git: Arc<Git>, endpoint: Endpoint) -> Self {
        Self {
            git,
            id: endpoint.id(),
            endpoint,
            connection: None,
            state: None,
            retired: Vec::new(),
            fresh_packs: Vec::new(),
            searched: Vec::new(),
        }
    }

    fn directory(&self) -> PathBuf {
        self.git.directory.join(self.id.hex())
    }

    /// Where the refs stood when they were last fetched, perhaps by an earlier process.
    pub fn last_heads(&self) -> Heads {
        let heads = self.state.iter().flat_map(|state| &state.heads);
        heads.filter(|(_, head)| head.is_ok()).map(|(reference, head)| (reference.clone(), head.clone())).collect()
    }

    /// Brings `references` up to date. With `is_extra`, they do not replace those that are followed.
    pub async fn sync(
        &mut self,
        references: &BTreeSet<GitRef>,
        is_extra: bool,
        deadline: Deadline,
    ) -> Result<Heads, Error> {
        let synced = deadline.bound(async {
            match self.endpoint.url.clone() {
                GitUrl::Local(path) => self.sync_local(path, references).await,
                GitUrl::Http(_) | GitUrl::Ssh(_) => self.sync_remote(references, is_extra).await,
            }
        });
        let mut synced = synced.await;
        if let Some(connection) = &mut self.connection {
            connection.end_poll(&mut synced);
        }
        synced
    }

    async fn sync_local(&mut self, path: PathBuf, references: &BTreeSet<GitRef>) -> Result<Heads, Error> {
        let wanted = references.clone();
        let (listing, directory) = work::blocking(move || local::list(&path, &wanted)).await?;
        let (targets, mut heads) = resolve_all(references, &listing);
        if !self.state.as_ref().is_some_and(|state| state.targets == targets && state.is_whole()) {
            let objects = self.usable_objects().unwrap_or_else(|| Objects::new(&self.git, &self.endpoint, directory));
            self.state = Some(work::blocking(move || State::read(objects, targets)).await);
        }
        heads.extend(self.state.iter().flat_map(|state| state.heads.clone()));
        Ok(heads)
    }

    async fn sync_remote(&mut self, references: &BTreeSet<GitRef>, is_extra: bool) -> Result<Heads, Error> {
        if self.connection.is_none() {
            self.open().await;
        }
        let wanted = refs::wanted(references);
        let listing = if wanted.0.is_empty() { Listing::default() } else { self.connection()?.list(&wanted).await? };
        let (targets, mut heads) = resolve_all(references, &listing);
        let is_current = self.state.as_ref().is_some_and(|state| state.targets == targets && state.is_whole());
        if !is_current && !targets.is_empty() {
            let updated = self.update(targets.clone(), is_extra).await;
            self.tidy().await;
            updated?;
        } else if !self.retired.is_empty() {
            self.tidy().await;
        }
        let known = self.state.iter().flat_map(|state| state.heads.clone());
        heads.extend(known.filter(|(reference, _)| targets.contains_key(reference)));
        Ok(heads)
    }

    async fn open(&mut self) {
        let (git, endpoint, directory) = (self.git.clone(), self.endpoint.clone(), self.directory());
        self.state = work::blocking(move || {
            let (objects, targets) = saved::load(&directory)?;
            Some(State::read(Objects::new(&git, &endpoint, directory.join(objects)), targets))
        })
        .await;
        self.connection = Connection::new(self.git.clone(), &self.endpoint);
    }

    fn connection(&mut self) -> Result<&mut Connection, Error> {
        self.connection.as_mut().ok_or_else(|| Error::unreachable("it is not a remote repository"))
    }

    fn usable_objects(&self) -> Option<Arc<Objects>> {
        self.state.as_ref().map(|state| state.objects.clone()).filter(|objects| !objects.is_damaged())
    }

    /// Adds to the objects that are here; if they are too many packs or damaged, starts over.
    async fn update(&mut self, targets: Targets, is_extra: bool) -> Result<(), Error> {
        let mut state = None;
        if let Some(objects) = self.usable_objects() {
            let (measured, wanted) = (objects.clone(), targets.clone());
            let fresh = self.fresh_packs.clone();
            let suffices = move || {
                wanted.values().all(|to| measured.has(to.id)) || is_compact(&pack::sizes(measured.directory()), &fresh)
            };
            if work::blocking(suffices).await {
                state = self.fill(objects, &targets).await?;
            }
        }
        if let (true, Some(state), Some(old)) = (is_extra, &mut state, &self.state) {
            let is_followed = |reference: &GitRef| reference.commit.is_none();
            state.targets.extend(old.targets.clone().into_iter().filter(|(reference, _)| is_followed(reference)));
            state.heads.extend(old.heads.clone().into_iter().filter(|(reference, _)| is_followed(reference)));
        }
        if state.is_none() {
            let objects = Objects::new(&self.git, &self.endpoint, self.directory().join(random_id()));
            state = self.fill(objects.clone(), &targets).await?;
            self.fresh_packs = work::blocking(move || pack::sizes(objects.directory())).await;
            self.retired.extend(self.state.iter().map(|old| Arc::downgrade(&old.objects)));
        }
        let state =
            state.ok_or_else(|| Error::unreachable("the pack that it sent is incomplete; it will be tried again"))?;
        let (directory, saved) = (self.directory(), state.clone());
        self.state = Some(state);
        work::blocking(move || saved::store(&directory, saved.objects.directory(), &saved.targets))
            .await
            .map_err(Error::storage)
    }

    /// Fetches what `objects` lacks of `targets`. Gives nothing if `objects` proves unusable.
    async fn fill(&mut self, objects: Arc<Objects>, targets: &Targets) -> Result<Option<State>, Error> {
        let old_commits: BTreeSet<Oid> = self.last_heads().values().flatten().map(|head| head.commit).collect();
        let (probed, asked) = (objects.clone(), targets.clone());
        let (mut haves, missing): (Vec<Oid>, Targets) = work::blocking(move || {
            let haves = old_commits.into_iter().filter(|commit| probed.has(*commit)).collect();
            (haves, asked.into_iter().filter(|(_, target)| !probed.has(target.id)).collect())
        })
        .await;
        let (pinned, listed): (Targets, Targets) =
            missing.into_iter().partition(|(reference, _)| reference.commit.is_some());

        let wants: Vec<Oid> = listed.values().map(|target| target.id).collect::<BTreeSet<_>>().into_iter().collect();
        if !wants.is_empty() {
            let pack = self.download(&Fetch { wants: &wants, haves: &haves, with_history: false }).await?;
            match self.index(pack, &objects).await {
                // A thin pack cannot be completed from damaged objects.
                Err(error) if !haves.is_empty() && error.kind != ErrorKind::Storage => return Ok(None),
                indexed => indexed?,
            }
        }
        let mut arrived: Vec<Target> = listed.into_values().collect();
        for (reference, target) in pinned {
            // What has just come makes the next pack thin.
            let probed = objects.clone();
            let whole = move || {
                arrived
                    .iter()
                    .filter(|to| probed.has(to.id))
                    .filter_map(|to| Some(probed.head(to).ok()?.commit))
                    .collect::<Vec<_>>()
            };
            haves.extend(work::blocking(whole).await);
            self.fetch_commit(&reference, target.id, &haves, &objects).await?;
            arrived = vec![target];
        }
        let targets = targets.clone();
        let state = work::blocking(move || State::read(objects, targets)).await;
        Ok((!state.objects.is_damaged()).then_some(state))
    }

    /// Asks for one commit by itself, since a server refuses a whole request for one that it lacks.
    async fn fetch_commit(
        &mut self,
        reference: &GitRef,
        id: Oid,
        haves: &[Oid],
        objects: &Arc<Objects>,
    ) -> Result<(), Error> {
        if self.connection()?.capabilities().await?.serves_any_commit() {
            return match self.download(&Fetch { wants: &[id], haves, with_history: false }).await {
                Err(error) if error.kind == ErrorKind::Refused => Ok(()),
                pack => self.index(pack?, objects).await,
            };
        }
        // An older server gives only what its refs lead to: try the branch, and then them all.
        let branch = reference.branch.iter().map(|branch| Wanted([format!("refs/heads/{branch}")].into()));
        let searches: Vec<Wanted> =
            branch.chain([Wanted(["refs/heads/*".into(), "refs/tags/*".into()].into())]).collect();
        for wanted in searches {
            let probed = objects.clone();
            if work::blocking(move || probed.has(id)).await {
                break;
            }
            let tips: BTreeSet<Oid> = self.connection()?.list(&wanted).await?.refs.into_values().collect();
            let wants: Vec<Oid> = tips.into_iter().collect();
            let search = Digest::of_parts(
                wants.iter().map(Oid::as_bytes).chain([objects.directory().as_os_str().as_encoded_bytes()]),
            );
            if !wants.is_empty() && !self.searched.contains(&search) {
                let pack = self.download(&Fetch { wants: &wants, haves: &[], with_history: true }).await?;
                self.index(pack, objects).await?;
                self.searched.truncate(MAX_PACKS);
                self.searched.insert(0, search);
            }
        }
        Ok(())
    }

    async fn download(&mut self, fetch: &Fetch<'_>) -> Result<(NamedTempFile, u64), Error> {
        let (directory, limit) = (self.directory(), self.git.limits.max_fetch_size);
        self.connection()?.download(fetch, &directory, limit).await
    }

    async fn index(&mut self, (pack, length): (NamedTempFile, u64), objects: &Arc<Objects>) -> Result<(), Error> {
        let _turn = if length > SMALL_PACK { self.git.indexers.acquire().await.ok() } else { None };
        // When the deadline drops this future, the indexer stops too.
        let cancel = CancellationToken::new();
        let _cancel_on_drop = cancel.clone().drop_guard();
        let objects = objects.clone();
        work::blocking(move || objects.add(pack, &cancel)).await
    }

    /// Removes the directories of objects that nothing reads, and what failed fetches left.
    async fn tidy(&mut self) {
        self.retired.retain(|objects| objects.strong_count() > 0);
        let live = self.retired.iter().filter_map(Weak::upgrade).chain(self.state.iter().map(|s| s.objects.clone()));
        let kept: Vec<PathBuf> = live.map(|objects| objects.directory().to_owned()).collect();
        let directory = self.directory();
        work::blocking(move || {
            disk::sweep(&directory, Duration::ZERO, |name| {
                [saved::FILE_NAME, lfs::DIRECTORY].contains(&name) || kept.contains(&directory.join(name))
            });
        })
        .await;
    }
}

/// The refs that the listing resolves, and errors for the others.
fn resolve_all(references: &BTreeSet<GitRef>, listing: &Listing) -> (Targets, Heads) {
    let (mut targets, mut failures) = (Targets::new(), Heads::new());
    for reference in references {
        match refs::resolve(reference, listing) {
            Ok(target) => drop(targets.insert(reference.clone(), target)),
            Err(error) => drop(failures.insert(reference.clone(), Err(error))),
        }
    }
    (targets, failures)
}

/// Not many more packs or bytes than a fresh fetch gave. If none is known, the largest pack stands for it.
fn is_compact(pack_sizes: &[u64], fresh: &[u64]) -> bool {
    let needed = pack_sizes.iter().copied().max().unwrap_or(0).max(fresh.iter().sum());
    pack_sizes.len() < fresh.len().saturating_sub(1) + MAX_PACKS
        && pack_sizes.iter().sum::<u64>() <= 2 * needed + (4 << 20)
}
