//! Jobs with `ttlSecondsAfterFinished`, which can finish and be deleted between two looks.
//!
//! The status says when each was last seen running. A watch from then on shows how it ended.

use k8s_openapi::api::batch::v1::Job;
use serde_json::Value;

use super::{super::objects::Objects, Run};
use crate::{
    cluster::{
        Address, Error, built_in,
        health::{self, Health},
        json::text,
    },
    model::{AfterWrite, ConsumerStatus, ExpiringJob, InventoryEntry, Key},
    support::{clock, hash::Digest},
};

fn is_job(entry: &InventoryEntry) -> bool {
    (entry.group(), entry.kind.as_str()) == ("batch", "Job")
}

pub fn expires(entry: &InventoryEntry, live: &Value) -> bool {
    is_job(entry) && !live["spec"]["ttlSecondsAfterFinished"].is_null()
}

fn is_about(record: &ExpiringJob, entry: &InventoryEntry) -> bool {
    record.namespace == entry.namespace && record.name == entry.name
}

fn record_of(run: &Run, entry: &InventoryEntry) -> Option<ExpiringJob> {
    run.lease.status().expiring_jobs.into_iter().find(|record| is_about(record, entry))
}

fn input_and_request(status: &ConsumerStatus) -> String {
    let parts = [&status.observed_input, &status.last_handled_reconcile_at];
    Digest::of_parts(parts.map(|part| part.as_deref().unwrap_or_default())).short()
}

/// Lets the Jobs run again that ran for an earlier input or reconcile request.
pub fn forget_earlier(run: &Run) {
    run.lease.edit(|status| {
        let present = input_and_request(status);
        status.expiring_jobs.retain(|record| record.ran_for == present);
    });
}

/// Records the Job's state at a resource version. One that failed is forgotten, so that it runs again.
pub fn note(run: &Run, entry: &InventoryEntry, job: &Value, version: &str) {
    let running_at = (!health::is_complete(job)).then(|| version.to_owned());
    let has_failed = matches!(health::of(job, clock::now()), Health::Failed(_));
    run.lease.edit(|status| {
        let (namespace, name) = (entry.namespace.clone(), entry.name.clone());
        let record = ExpiringJob { namespace, name, ran_for: input_and_request(status), running_at };
        let records = &mut status.expiring_jobs;
        records.retain(|record| !is_about(record, entry));
        records.extend((!has_failed).then_some(record));
        records.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));
    });
}

/// Whether this is a Job that has already run to completion for the present input.
pub async fn has_completed(run: &Run, objects: &Objects<'_>, entry: &InventoryEntry) -> bool {
    if !is_job(entry) || record_of(run, entry).is_none() {
        return false;
    }
    follow(run, objects, entry).await;
    record_of(run, entry).is_some_and(|record| record.running_at.is_none())
}

/// The Job's health, even if it is gone.
pub async fn follow(run: &Run, objects: &Objects<'_>, entry: &InventoryEntry) -> Health {
    let running_at = match record_of(run, entry) {
        Some(ExpiringJob { running_at: None, .. }) => return Health::Current,
        record => record.and_then(|record| record.running_at),
    };
    let (job, version) = match last_state(objects, entry, running_at).await {
        Ok(Some(seen)) => seen,
        Ok(None) => return Health::InProgress("it is gone".into()),
        Err(error @ (Error::Forbidden(_) | Error::Expired(_))) => {
            return Health::Failed(format!("cannot tell how it ended: {error}"));
        }
        Err(error) => return Health::InProgress(error.to_string()),
    };
    let health = health::of(&job, clock::now());
    if version.is_none() && matches!(health, Health::InProgress(_)) {
        return Health::Failed("it was deleted before it finished".into());
    }
    note(run, entry, &job, &version.unwrap_or_default());
    if health::is_complete(&job) {
        // The write at the end of the attempt is another chance, and a lost lease ends the attempt anyway.
        let _ = run.lease.write_status(AfterWrite::Renew).await;
    }
    health
}

/// The Job, with a resource version at which it existed; or the Job as it was deleted, without one.
async fn last_state(
    objects: &Objects<'_>,
    entry: &InventoryEntry,
    running_at: Option<String>,
) -> Result<Option<(Value, Option<String>)>, Error> {
    let (cluster, address) =
        (&objects.cluster, Address::new(built_in::<Job>(), Key::new(&entry.namespace, &entry.name)));
    let found = match cluster.list_one(&address).await {
        // An account that may not list Jobs can still follow one that it finds.
        Err(Error::Forbidden(_)) => cluster.get(&address).await?.map(|job| {
            let version = text(&job, "/metadata/resourceVersion").to_owned();
            (job, version)
        }),
        listed => listed?,
    };
    if let Some((job, version)) = found {
        return Ok(Some((job, Some(version))));
    }
    let since = running_at.ok_or_else(|| Error::Expired("it is gone".into()))?;
    Ok(cluster.deleted_since(&address, &since).await?.map(|job| (job, None)))
}
