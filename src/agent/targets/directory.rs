//! Keeps a symlink pointing at one whole revision of the files.

use std::{
    collections::BTreeSet,
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    Run, Target, TargetError,
    links::{Link, Links, Obstacle, Owner, Tree, Yielding},
    root::Root,
    waiters::Waiters,
};
use crate::{
    agent::run::write_files,
    client::{self, Client},
    content::compose::{File, Listing},
    model::{Consumer, DeletionPolicy, Key, Leave, LeaveRequest, ProblemCode, path, validate},
    support::{hash::Digest, work},
};

const HANDOVER_PATIENCE: Duration = Duration::from_secs(5);

pub struct Directory {
    links: Arc<Links>,
    client: Client,
    /// Is told of each Consumer whose link another has taken, or whose path has become free.
    wake: mpsc::Sender<Key>,
    pub waiters: Waiters,
}

/// What is at a Consumer's path.
#[derive(PartialEq)]
pub enum OnDisk {
    Missing,
    Unknown,
    /// It was last checked against the input with this hash.
    Input(String),
}

/// What the owner of a link makes of it by now.
#[derive(Debug, PartialEq)]
enum Standing {
    Wanted,
    /// Its Consumer is on its way elsewhere.
    Vacated,
    /// It was left in place on purpose.
    Orphan,
}

impl Directory {
    pub fn new(root: PathBuf, client: Client, wake: mpsc::Sender<Key>) -> Self {
        Self { links: Arc::new(Links { root: Root { path: root } }), client, wake, waiters: Waiters::default() }
    }

    /// Nothing for a Consumer with another kind of target.
    pub async fn on_disk(&self, consumer: &Consumer) -> Option<OnDisk> {
        let (links, owner) = (self.links.clone(), Owner::of(consumer)?);
        let look = move || match links.current(&owner) {
            Some(_) => links.input(&owner).map_or(OnDisk::Unknown, OnDisk::Input),
            None => OnDisk::Missing,
        };
        Some(work::blocking(look).await)
    }

    /// As the agent of `taker` can tell.
    async fn standing(&self, owner: &Owner, taker: &Owner) -> Result<Standing, client::Error> {
        let key = Key::new(&owner.namespace, &owner.name);
        // An agent's token shows it no other agent's Consumer.
        let consumer = match self.client.get::<Consumer>(&key).await {
            _ if owner.is_orphan => return Ok(Standing::Orphan),
            Err(error) if error.is(ProblemCode::NotFound) => return Ok(Standing::Orphan),
            Err(error) if error.is(ProblemCode::Forbidden) => None,
            found => Some(found?),
        };
        let kept_here = taker.agent.clone().filter(|_| owner.agent == taker.agent);
        match (consumer, kept_here) {
            (Some(consumer), Some(agent)) if consumer.spec.agent == agent => Ok(standing(owner, &consumer)),
            (consumer, None) => Ok(consumer.map_or(Standing::Wanted, |consumer| standing(owner, &consumer))),
            (_, Some(agent)) => match self.client.leave(&key, &LeaveRequest { agent, cleaned_root: None }).await {
                Ok(leave) if leave.uid != owner.uid => Ok(Standing::Orphan),
                Ok(Leave { agent, orphans, .. }) => {
                    let links = self.links.clone();
                    let is_taken_over = work::blocking(move || links.root.is_used_by(&agent)).await;
                    Ok(if is_taken_over {
                        Standing::Wanted
                    } else if orphans {
                        Standing::Orphan
                    } else {
                        Standing::Vacated
                    })
                }
                Err(error) if error.is(ProblemCode::Forbidden) => Ok(Standing::Wanted),
                Err(error) => Err(error),
            },
        }
    }

    /// Removes the directory of a Consumer that is deleted or has another kind of target, or leaves it as an orphan.
    pub async fn release(&self, consumer: &Consumer) -> io::Result<()> {
        let (links, uid, orphans) = (self.links.clone(), consumer.metadata.uid.clone(), consumer.orphans());
        let is_deleted = consumer.is_deleting() && consumer.spec.target.directory.is_some();
        if consumer.is_deleting() {
            self.waiters.forget(&consumer.metadata.key());
        }
        if self.wake_waiters(&uid, None).await && is_deleted && !orphans {
            // So that the path of a Consumer that is renamed is never empty.
            let is_taken = async {
                while self.on_disk(consumer).await != Some(OnDisk::Missing) {
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            };
            let _ = tokio::time::timeout(HANDOVER_PATIENCE.min(consumer.spec.timeout.get() / 2), is_taken).await;
        }
        work::blocking(move || links.withdraw(&uid, orphans, |owner| is_deleted || !owner.is_orphan)).await?;
        self.wake_waiters(&consumer.metadata.uid, None).await;
        Ok(())
    }

    /// Wakes those that failed on a link of this owner, other than the one it `keeps`. Returns whether there were any.
    async fn wake_waiters(&self, uid: &str, keeps: Option<&str>) -> bool {
        let freed = self.waiters.free(uid, keeps);
        for key in &freed {
            let _ = self.wake.send(key.clone()).await;
        }
        !freed.is_empty()
    }

    /// The same for one that `agent` no longer runs. An agent that shares the root takes it over as it is.
    pub async fn leave(&self, agent: &str, leave: Leave) -> io::Result<()> {
        let (links, agent) = (self.links.clone(), Some(agent.to_owned()));
        let uid = leave.uid.clone();
        let is_ours = move |links: &Links, owner: &Owner| {
            owner.agent == agent && !owner.is_orphan && !links.root.is_used_by(&leave.agent)
        };
        work::blocking(move || links.withdraw(&leave.uid, leave.orphans, |owner| is_ours(&links, owner))).await?;
        self.wake_waiters(&uid, None).await;
        Ok(())
    }
}

fn standing(owner: &Owner, consumer: &Consumer) -> Standing {
    let is_deleted_by_policy = consumer.spec.deletion_policy == DeletionPolicy::Delete;
    match Owner::of(consumer) {
        _ if consumer.metadata.uid != owner.uid => Standing::Orphan,
        _ if consumer.spec.suspend => Standing::Wanted,
        _ if consumer.is_deleting() && is_deleted_by_policy => Standing::Vacated,
        Some(now) if now.path == owner.path => Standing::Wanted,
        Some(now) if now.agent == owner.agent => Standing::Vacated,
        _ if is_deleted_by_policy => Standing::Vacated,
        _ => Standing::Wanted,
    }
}

/// Whether `link` gives way to `taker`. An orphan does only in its own namespace, and only if all of it is replaced.
fn give_way(link: Link, standing: &Standing, taker: &Owner) -> Result<Yielding, String> {
    let Owner { namespace, name, path, .. } = &link.owner;
    let is_inside = path::below(&taker.path, path).is_some_and(|rest| !rest.is_empty());
    match standing {
        Standing::Vacated => Ok(Yielding { link, is_orphan: false }),
        _ if *namespace != taker.namespace => Err("the path is in use by another namespace; choose another".into()),
        Standing::Orphan if is_inside => Err(format!(
            "the path is inside {path:?}, which Consumer {namespace}/{name} left in place; remove that link, or choose another"
        )),
        Standing::Orphan => Ok(Yielding { link, is_orphan: true }),
        Standing::Wanted if *path == taker.path => {
            Err(format!("the path {path:?} belongs to Consumer {namespace}/{name}; choose another"))
        }
        Standing::Wanted => {
            Err(format!("the path overlaps {path:?}, which belongs to Consumer {namespace}/{name}; choose another"))
        }
    }
}

impl Owner {
    fn of(consumer: &Consumer) -> Option<Self> {
        let metadata = &consumer.metadata;
        Some(Self {
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            path: validate::directory_path(&consumer.spec.target.directory.as_ref()?.path).ok()?,
            agent: Some(consumer.spec.agent.clone()),
            is_orphan: false,
        })
    }
}

struct Files {
    listing: Listing,
    input: String,
    abandoned: CancellationToken,
}

impl Tree for Files {
    fn input(&self) -> &str {
        &self.input
    }

    /// Whether nobody has edited, added or removed a file.
    fn is_in(&self, directory: &Path) -> bool {
        let parents: BTreeSet<&str> = self.listing.iter().flat_map(|file| path::ancestors(&file.path)).collect();
        let count = |parent: &&str| fs::read_dir(directory.join(parent)).map_or(0, Iterator::count);
        let is_real = |parent: &&str| fs::symlink_metadata(directory.join(parent)).is_ok_and(|found| found.is_dir());
        let is_intact = |file: &File| {
            let path = directory.join(&*file.path);
            !self.abandoned.is_cancelled()
                && fs::symlink_metadata(&path)
                    .is_ok_and(|found| found.is_file() && (found.permissions().mode() & 0o100 != 0) == file.executable)
                && fs::File::open(path).and_then(Digest::of_reader).is_ok_and(|(digest, _)| digest == file.blob.digest)
        };
        parents.iter().all(is_real)
            && parents.iter().chain([&""]).map(count).sum::<usize>() == parents.len() + self.listing.len()
            && self.listing.iter().all(is_intact)
    }

    fn write(&self, directory: &Path) -> io::Result<()> {
        write_files(&self.listing, directory, true, || self.is_still_wanted())
    }

    fn is_still_wanted(&self) -> io::Result<()> {
        if self.abandoned.is_cancelled() { Err(io::Error::other("the attempt was given up")) } else { Ok(()) }
    }
}

#[async_trait]
impl Target for Directory {
    async fn apply(&self, run: &Run) -> Result<(), TargetError> {
        let owner = Owner::of(run.consumer()).ok_or("the Consumer has no valid directory target")?;
        let input = run.lease.status().observed_input.unwrap_or_default();
        let had_this_input = self.on_disk(run.consumer()).await == Some(OnDisk::Input(input.clone()));
        // The thread that writes outlives this future, which is dropped at the timeout.
        let files = Arc::new(Files { listing: run.files()?, input, abandoned: CancellationToken::new() });
        let _abandon = files.abandoned.clone().drop_guard();
        let (key, mut yielding) = (run.consumer().metadata.key(), Vec::<Yielding>::new());
        self.waiters.forget(&key);
        loop {
            let (links, taker, files, others) = (self.links.clone(), owner.clone(), files.clone(), yielding.clone());
            let wake = self.wake.clone();
            let published = work::blocking(move || {
                let published = links.publish(&taker, &others, &*files)?;
                // One that has come back for its link meanwhile must find that it is gone.
                for Owner { namespace, name, .. } in others.iter().map(|other| &other.link.owner) {
                    let _ = wake.blocking_send(Key::new(namespace, name));
                }
                Ok(published)
            });
            match published.await {
                Ok(has_written) => {
                    if has_written && had_this_input {
                        run.lease.note_repair(format!("files in {:?} had been changed", owner.path));
                    }
                    self.waiters.forget(&key);
                    self.wake_waiters(&owner.uid, Some(&owner.path)).await;
                    return Ok(());
                }
                Err(Obstacle::Link(link)) => {
                    self.waiters.wait(key.clone(), link.owner.clone());
                    let standing = self.standing(&link.owner, &owner).await?;
                    yielding.retain(|other| other.link.owner.path != link.owner.path);
                    yielding.push(give_way(*link, &standing, &owner)?);
                }
                Err(Obstacle::Overtaken) => {}
                Err(obstacle) => return Err(obstacle.into()),
            }
        }
    }
}
