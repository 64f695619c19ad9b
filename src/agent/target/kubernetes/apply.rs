//! Applies a render in stages, and waits for it to be healthy.

use std::{collections::BTreeSet, time::Duration};

use futures_util::{StreamExt, stream};
use serde_json::Value;

use super::{
    Run, TargetError,
    health::{self, Health},
    objects::{Objects, Placed, stage},
};
use crate::{
    kubernetes::cluster::text,
    model::{AfterWrite, InventoryEntry},
};

const CONCURRENT_REQUESTS: usize = 8;

#[derive(Default)]
pub struct Applied {
    /// Every object of the render.
    pub entries: BTreeSet<InventoryEntry>,
    /// The UIDs that the live objects name as their owners.
    #[allow(dead_code)]
    pub owners: BTreeSet<String>,
    /// What this run created or configured.
    #[allow(dead_code)]
    pub changed: Vec<InventoryEntry>,
    unhealthy: Vec<InventoryEntry>,
}

pub async fn all(run: &Run, objects: &Objects<'_>, mut manifests: Vec<Value>) -> Result<Applied, TargetError> {
    let stage_of = |manifest: &Value| {
        stage(text(manifest, "/apiVersion").split_once('/').map_or("", |(group, _)| group), text(manifest, "/kind"))
    };
    manifests.sort_by_key(stage_of);
    let (mut wanted, mut applied) = (Vec::new(), Applied::default());
    for manifests in manifests.chunk_by(|a, b| stage_of(a) == stage_of(b)).map(<[Value]>::to_vec).collect::<Vec<_>>() {
        let placed = objects.place(manifests, &wanted).await?;
        apply_stage(run, objects, &placed, &mut applied).await?;
        wanted.extend(placed);
    }
    Ok(Applied { entries: wanted.into_iter().map(|placed| placed.entry).collect(), ..applied })
}

/// Applies the objects, those of one kind side by side.
async fn apply_stage(
    run: &Run,
    objects: &Objects<'_>,
    placed: &[Placed],
    applied: &mut Applied,
) -> Result<(), TargetError> {
    // An object enters the inventory before it is made, so that no crash can leave it untracked.
    let listed: BTreeSet<InventoryEntry> = run.lease.status().inventory.into_iter().collect();
    let mut unmade: BTreeSet<InventoryEntry> =
        placed.iter().map(|placed| placed.entry.clone()).filter(|entry| !listed.contains(entry)).collect();
    if !unmade.is_empty() {
        run.lease.edit(|status| status.inventory = listed.union(&unmade).cloned().collect());
        run.lease.write_status(AfterWrite::Renew).await?;
    }
    for same_kind in placed.chunk_by(|a, b| a.entry.kind == b.entry.kind).collect::<Vec<_>>() {
        let applies: Vec<_> = same_kind.iter().map(|placed| objects.apply(placed)).collect();
        let results: Vec<_> = stream::iter(applies).buffered(CONCURRENT_REQUESTS).collect().await;
        let mut first_error = None;
        for (Placed { entry, .. }, result) in same_kind.iter().zip(results) {
            if !result.as_ref().is_err_and(|error| matches!(error.code, Some(400..500))) {
                unmade.remove(entry);
            }
            match result {
                Ok(Some((change, live))) => {
                    change.inspect(|change| run.print(format!("{entry} {change}\n")));
                    applied.changed.extend(change.map(|_| entry.clone()));
                    let owners = live["metadata"]["ownerReferences"].as_array().into_iter().flatten();
                    applied.owners.extend(owners.map(|owner| text(owner, "/uid").to_owned()));
                    applied.unhealthy.extend((health::of(&live) != Health::Current).then(|| entry.clone()));
                }
                Ok(None) => {}
                Err(error) => drop(first_error.get_or_insert(format!("{entry}: {error}"))),
            }
        }
        if let Some(error) = first_error {
            // Pruning what was refused would be refused too, for ever.
            run.lease.edit(|status| status.inventory.retain(|entry| !unmade.contains(entry)));
            // The last line of output goes into the message, and must be about the failure.
            run.print(format!("{error}\n"));
            return Err(error.into());
        }
    }
    Ok(())
}

pub async fn await_health(run: &Run, objects: &Objects<'_>, applied: &Applied) -> Result<(), TargetError> {
    let mut unhealthy = applied.unhealthy.clone();
    let (mut pause, mut last_said) = (Duration::from_millis(50), String::new());
    while !unhealthy.is_empty() {
        run.start_waiting();
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(2));
        let reads: Vec<_> = unhealthy.iter().map(|entry| objects.get(entry)).collect();
        let found: Vec<_> = stream::iter(reads).buffered(CONCURRENT_REQUESTS).collect().await;
        let mut waiting = Vec::new();
        for (entry, live) in unhealthy.into_iter().zip(found) {
            match live.map(|live| live.as_ref().map(health::of)) {
                Ok(Some(Health::Current)) => {}
                Ok(Some(Health::Failed(why))) => return Err(format!("{entry} has failed: {why}").into()),
                Ok(Some(Health::InProgress(why))) => waiting.push((entry, why)),
                Ok(None) => waiting.push((entry, "it is gone".into())),
                Err(error) => waiting.push((entry, error.message)),
            }
        }
        if let Some(said) = waiting
            .first()
            .map(|(entry, why)| format!("waiting for {entry}: {why}\n"))
            .filter(|said| *said != last_said)
        {
            run.print(&said);
            last_said = said;
        }
        unhealthy = waiting.into_iter().map(|(entry, _)| entry).collect();
    }
    Ok(())
}
