//! Leases, and the status writes that they allow.

use jiff::Timestamp;

use super::{Verdicts, inputs};
use crate::{
    catalog::{Catalog, Lease},
    model::{AfterWrite, AttemptReason, Claim, ClaimRequest, Consumer, Duration, Id, Key, Kind, StatusWrite},
};

const MAX_LEASE: Duration = Duration::from_secs(3600);

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the Consumer does not exist")]
    NotFound,
    #[error("the Consumer belongs to the agent {0:?}")]
    OtherAgent(String),
    #[error("another agent holds the lease until {0}")]
    Held(Timestamp),
    #[error("the lease has ended; claim the Consumer again")]
    LeaseLost,
    #[error("the status is for generation {written}, but the Consumer is at {current}; claim it again")]
    Outdated { written: i64, current: i64 },
    #[error("the Consumer is not being deleted")]
    NotDeleting,
}

/// The Consumer as API reads show it, with its routine schedule.
pub fn with_runtime(catalog: &Catalog, consumer: &Consumer) -> Consumer {
    let mut shown = consumer.clone();
    if let Some(runtime) = catalog.runtimes.get(&consumer.metadata.key()) {
        shown.status.last_run_at = runtime.last_run_at;
        shown.status.next_attempt = shown.status.next_attempt.or(runtime.next_attempt);
    }
    shown
}

pub fn claim(
    catalog: &mut Catalog,
    key: &Key,
    request: ClaimRequest,
    token: String,
    now: Timestamp,
) -> Result<Claim, Refusal> {
    let consumer = catalog.consumer(key).ok_or(Refusal::NotFound)?.clone();
    if consumer.spec.agent != request.agent {
        return Err(Refusal::OtherAgent(consumer.spec.agent.clone()));
    }
    let mut runtime = catalog.runtimes.get(key).cloned().unwrap_or_default();
    if let Some(lease) = runtime.lease.filter(|lease| lease.expires_at > now && lease.holder != request.holder) {
        return Err(Refusal::Held(lease.expires_at));
    }
    let duration = request.lease_duration.min(MAX_LEASE);
    runtime.lease =
        Some(Lease { token: token.clone(), holder: request.holder, duration, expires_at: duration.after(now) });
    catalog.runtimes.insert(key.clone(), runtime);

    let inputs = inputs::inputs(catalog, &consumer).ok();
    let values = inputs::values(catalog, &consumer);
    Ok(Claim {
        lease: token,
        consumer: with_runtime(catalog, &consumer),
        artifact: inputs.as_ref().map(|inputs| inputs.artifact.clone()),
        stamp: inputs.as_ref().map(|inputs| inputs.stamp.clone()),
        settings: inputs.map(|inputs| inputs.settings),
        secret_keys: values.iter().filter(|(_, (_, is_secret))| *is_secret).map(|(key, _)| key.clone()).collect(),
        values: values.into_iter().map(|(key, (value, _))| (key, value)).collect(),
        wait: Verdicts::new(catalog, [key.clone()]).get(key).and_then(|verdict| verdict.wait.clone()),
    })
}

pub fn write_status(catalog: &mut Catalog, key: &Key, write: StatusWrite, now: Timestamp) -> Result<(), Refusal> {
    let consumer = catalog.consumer(key).ok_or(Refusal::NotFound)?.clone();
    let mut runtime = catalog.runtimes.get(key).cloned().unwrap_or_default();
    // A lease that has expired is still good as long as nobody else has taken it.
    let lease = runtime.lease.take().filter(|lease| lease.token == write.lease).ok_or(Refusal::LeaseLost)?;
    if let Some(mut status) = write.status {
        if status.observed_generation != consumer.metadata.generation {
            return Err(Refusal::Outdated {
                written: status.observed_generation,
                current: consumer.metadata.generation,
            });
        }
        runtime.last_run_at = status.last_run_at.take();
        runtime.next_attempt = status.next_attempt.take_if(|next| next.reason != AttemptReason::Retry);
        status.stamp.clone_from(&consumer.status.stamp);
        status.waiting_for.clone_from(&consumer.status.waiting_for);
        status.satisfied_once.clone_from(&consumer.status.satisfied_once);
        catalog.put(Consumer { status, ..Consumer::clone(&consumer) });
    }
    match write.then {
        AfterWrite::Renew => runtime.lease = Some(Lease { expires_at: lease.duration.after(now), ..lease }),
        AfterWrite::Release => {}
        AfterWrite::Finalize if consumer.is_deleting() => {
            catalog.remove(&Id::new(Kind::Consumer, key.clone()));
            return Ok(());
        }
        AfterWrite::Finalize => return Err(Refusal::NotDeleting),
    }
    catalog.runtimes.insert(key.clone(), runtime);
    Ok(())
}
