//! One attempt of a `directory` target.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use super::{
    Directory, OnDisk, PathRefused, give_way,
    links::{Links, Obstacle, Owner, Yielding},
    spare::{self, Spare},
    tree::WantedTree,
};
use crate::{
    agent::{Run, TargetError, error::RunError, targets::TargetWork},
    model::Key,
    support::work,
};

#[async_trait]
impl TargetWork for &Directory {
    async fn apply(&self, run: &Run) -> Result<(), RunError> {
        Ok(self.publish(run).await?)
    }
}

impl Directory {
    async fn publish(&self, run: &Run) -> Result<(), TargetError> {
        let owner = Owner::of(run.consumer()).ok_or(PathRefused::Invalid)?;
        let (input, listing) = (run.lease.status().observed_input.unwrap_or_default(), run.files().await?);
        let had_this_input = self.on_disk(run.consumer()).await == Some(OnDisk::Input(input.clone()));
        let mut slot = match spare::is_worthwhile(&listing) {
            true => Some(self.spares.lock(&owner.uid, listing.len()).await),
            false => {
                self.spares.forget(&owner.uid).await;
                None
            }
        };
        // A repair trusts nothing that was there.
        let spare = slot.as_mut().and_then(|slot| slot.take_if(|spare| !had_this_input && !spare.holds(&listing)));
        // The thread that writes outlives this future, which is dropped at the timeout.
        let abandoned = CancellationToken::new();
        let _abandon = abandoned.clone().drop_guard();
        let tree = Arc::new(WantedTree { listing, input, abandoned, spare: spare.into(), reused: Vec::new().into() });

        let has_written = self.link(&owner, &tree, slot.is_some()).await?;
        if has_written && had_this_input {
            run.lease.note_repair(format!("files in {:?} had been changed", owner.path));
        }
        self.wake_waiters(&owner.uid, Some(&owner.path)).await;
        if let Some(slot) = slot {
            let links = self.links.clone();
            drop(tokio::task::spawn_blocking(move || prepare_next(&links, &owner, &tree, slot, has_written)));
        }
        Ok(())
    }

    /// Points the owner's link at the tree, once every link in the way has agreed to go.
    async fn link(&self, owner: &Owner, tree: &Arc<WantedTree>, tidies_later: bool) -> Result<bool, TargetError> {
        let (key, mut yielding) = (Key::new(&owner.namespace, &owner.name), Vec::<Yielding>::new());
        self.waiters.forget(&key);
        loop {
            let (links, taker, tree, others) = (self.links.clone(), owner.clone(), tree.clone(), yielding.clone());
            let wake = self.wake.clone();
            let published = work::blocking(move || {
                let published = links.publish(&taker, &others, &*tree);
                if published.is_err() || !tidies_later {
                    links.root.empty_staging();
                }
                // One that has come back for its link meanwhile must find that it is gone.
                for Owner { namespace, name, .. } in
                    others.iter().filter(|_| published.is_ok()).map(|it| &it.link.owner)
                {
                    let _ = wake.blocking_send(Key::new(namespace, name));
                }
                published
            });
            match published.await {
                Ok(has_written) => {
                    self.waiters.forget(&key);
                    return Ok(has_written);
                }
                Err(Obstacle::Link(link)) => {
                    self.waiters.wait(key.clone(), link.owner.clone());
                    let link_use = self.link_use(&link.owner, owner).await?;
                    yielding.retain(|other| other.link.owner.path != link.owner.path);
                    yielding.push(give_way(*link, &link_use, owner)?);
                }
                Err(Obstacle::Overtaken) => {}
                Err(obstacle) => return Err(obstacle.into()),
            }
        }
    }
}

/// Does all that grows with the size of the tree after the attempt has ended, and before the next one. Blocks.
fn prepare_next(
    links: &Links,
    owner: &Owner,
    tree: &WantedTree,
    mut slot: OwnedMutexGuard<Option<Spare>>,
    has_written: bool,
) {
    slot.take_if(|spare| has_written || !spare.holds(&tree.listing));
    // First, since removing a link changes its file's stamp.
    links.root.empty_staging();
    if let Some(revision) = links.current(owner).filter(|_| slot.is_none()) {
        match Spare::make(&links.root, &revision, &tree.listing, &tree.reused.lock()) {
            Ok(spare) => *slot = Some(spare),
            Err(error) => {
                tracing::debug!(path = owner.path, %error, "the next revision will be written whole");
                links.root.empty_staging();
            }
        }
    }
}
