//! When to prune, for how long to wait, and what the status says of it.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::api::core::v1::ServiceAccount;
use tokio::time::{Instant, sleep};

use super::{
    Kubernetes, Run, TargetError, kept,
    objects::{Objects, is_terminating},
    prune::{Kept, Pruner, Round},
    render::Render,
    spec,
};
use crate::{
    agent::{lease::Lease, pool::Worker},
    cluster::{Address, Error, built_in},
    model::{InventoryEntry, KeptObject, Reason, Wait, footprint::Outlook},
    support::{backoff::Backoff, clock},
};

/// How long a run waits for the rest of its wave before it leaves the pruning to a later one.
const PATIENCE: Duration = Duration::from_secs(10);
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(25), longest: Duration::from_secs(1) };

/// Makes the inventory what is rendered and what is kept, and lists the latter with the reasons.
fn record<'a>(lease: &Lease, rendered: impl IntoIterator<Item = &'a InventoryEntry>, kept: &'a [Kept]) {
    let inventory: BTreeSet<_> = rendered.into_iter().chain(kept.iter().map(|kept| &kept.entry)).cloned().collect();
    let listed = kept.iter().map(|kept| KeptObject { object: kept.entry.clone(), message: kept.message.clone() });
    lease.edit(|status| {
        status.inventory = inventory.into_iter().collect();
        kept::record(&lease.claim.consumer.spec, status, listed, clock::now());
    });
}

fn log(lease: &Lease, round: &Round) {
    let (consumer, known) = (lease.claim.consumer.metadata.key(), &lease.claim.consumer.status.kept);
    for Kept { entry, message, .. } in round.kept.iter().take(kept::MAX_LISTED) {
        if !known.iter().any(|known| (&known.object, &known.message) == (entry, message)) {
            tracing::info!(%consumer, object = %entry, cause = message, "not pruned");
        }
    }
}

impl Kubernetes {
    /// Prunes without applying, which could run a Job again.
    pub async fn prune_again(&self, run: &Run, render: &Render) -> Result<(), TargetError> {
        let names = render.names.as_ref().ok_or("the render's names cannot be substituted")?;
        let applied = run.lease.status().inventory.into_iter().filter(|entry| names.has(entry)).collect();
        self.prune_stale(run, &self.objects(run.consumer()).await?, &applied).await
    }

    /// Prunes what the inventory has beside `applied`.
    pub(super) async fn prune_stale(
        &self,
        run: &Run,
        objects: &Objects<'_>,
        applied: &BTreeSet<InventoryEntry>,
    ) -> Result<(), TargetError> {
        let (lease, rendered) = (&run.lease, applied.iter().map(InventoryEntry::identity).collect::<BTreeSet<_>>());
        let mut stale = lease.status().inventory;
        stale.retain(|entry| !rendered.contains(&entry.identity()));
        if stale.is_empty() || !spec(run.consumer())?.prune {
            objects.give_up(&stale).await?;
            record(lease, applied, &[]);
            return Ok(());
        }
        let (stamp, cluster) = (lease.claim.stamp.clone(), self.cluster_id().await);
        let pruner = Pruner { objects, client: &self.client, stamp, cluster };
        let deadline = Instant::now() + PATIENCE.min(run.consumer().spec.timeout.get() / 4);
        let mut rounds = 0;
        loop {
            rounds += 1;
            let pause = BACKOFF.after(rounds);
            let round = pruner.round(&stale).await?;
            round.deleted.iter().for_each(|entry| run.print(format!("{entry} deleted\n")));
            record(lease, applied, &round.kept);
            if let Some(error) = round.error {
                let is_forbidden = matches!(error.cause, Error::Forbidden(_));
                return Err(if is_forbidden {
                    objects.explain_forbidden(error.to_string()).await
                } else {
                    error.into()
                });
            }
            if !round.kept.iter().any(|kept| kept.outlook == Outlook::Soon) || Instant::now() + pause > deadline {
                log(lease, &round);
                return Ok(());
            }
            stale = round.kept.into_iter().map(|kept| kept.entry).collect();
            // The Consumer that it waits for may need the worker.
            run.start_waiting();
            sleep(pause).await;
        }
    }

    /// Cleans up after a Consumer that is being deleted, or says what that must wait for.
    pub async fn clean_up(&self, lease: &Lease, worker: &Worker) -> Result<Option<Wait>, TargetError> {
        let (consumer, inventory) = (&lease.claim.consumer, lease.status().inventory);
        let orphans = consumer.orphans() || !spec(consumer)?.prune;
        if inventory.is_empty() || (orphans && !self.has_cluster()) {
            return Ok(None);
        }
        let objects = self.objects(consumer).await?;
        if orphans {
            return objects.give_up(&inventory).await.map(|()| None);
        }
        let cluster = self.cluster_id().await;
        let pruner = Pruner { objects: &objects, client: &self.client, stamp: None, cluster };
        let round = pruner.round(&inventory).await?;
        if let Some(error) = round.error {
            // Its namespace is being deleted, and waiting would hold that up for ever.
            let account = Address::new(built_in::<ServiceAccount>(), objects.account.clone());
            if matches!(error.cause, Error::Forbidden(_)) && objects.discovery.cluster.get(&account).await?.is_none() {
                tracing::warn!(consumer = %objects.consumer, "its ServiceAccount is gone, so its objects are left in place");
                return Ok(None);
            }
            return Err(error.into());
        }
        // What it depends on, such as an operator, may be needed to finalize these.
        for entry in round.deleted.iter().filter(|entry| !consumer.spec.depends_on.is_empty() && !entry.is_namespace())
        {
            while objects.get(entry).await.is_ok_and(|live| live.as_ref().is_some_and(is_terminating)) {
                // The object may be a Consumer whose own clean-up needs the worker.
                worker.release();
                sleep(Duration::from_millis(500)).await;
            }
        }
        record(lease, [], &round.kept);
        log(lease, &round);
        let Some(first) = round.kept.iter().min_by_key(|kept| kept.outlook) else { return Ok(None) };
        // What is in use stays for good, once a status has said so.
        let status = lease.status();
        if !round.is_unfinished() && status.kept == consumer.status.kept {
            return objects.give_up(&status.inventory).await.map(|()| None);
        }
        let now = clock::now();
        let pause = status.next_attempt.map_or(now, |next| next.at).duration_since(now);
        let (object, message) =
            (format!("consumer/{}", objects.consumer), format!("{} is kept: {}", first.entry, first.message));
        Ok(Some(Wait {
            requeue_after: Some(Duration::try_from(pause).unwrap_or_default().into()),
            ..Wait::new(Reason::OBJECTS_KEPT, object, message)
        }))
    }
}
