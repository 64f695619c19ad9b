//! Leases, and the status writes that they allow.

use std::sync::Arc;

use jiff::Timestamp;

use super::{Gates, findings::Changes, inputs, pruning, silence, sites};
use crate::model::{
    AfterWrite, AgentActivity, AttemptReason, Claim, ClaimRequest, Consumer, ConsumerState, ConsumerStatus, Duration,
    Id, Key, Kind, Leave, LeaveRequest, Look, Newest, StatusWrite, TargetRoot,
    catalog::{Catalog, Contact, Lease, Runtime, Seat, SeatId},
    footprint::Footprint,
};
use crate::support::hash::Digest;

const MAX_LEASE: Duration = Duration::from_secs(3600);

/// Why an agent's request is refused.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("the Consumer does not exist")]
    NotFound,
    #[error("the Consumer belongs to the agent {0:?}")]
    OtherAgent(String),
    #[error("the Consumer belongs to this agent; claim it")]
    SameAgent,
    #[error("another agent holds the lease until {0}")]
    Held(Timestamp),
    #[error("{} agents keep this directory already; give the others another name and Consumer", sites::MAX_SITES)]
    TooManySites,
    #[error("the lease has ended; claim the Consumer again")]
    LeaseLost,
    #[error("the status is for generation {written}, but the Consumer is at {current}; claim it again")]
    Outdated { written: i64, current: i64 },
    #[error("the Consumer is not being deleted")]
    NotDeleting,
}

/// The Consumer as API reads show it, with its routine schedule.
pub fn with_runtime(catalog: &Catalog, consumer: &Consumer, now: Timestamp) -> Consumer {
    let mut shown = consumer.clone();
    if let Some(runtime) = catalog.runtimes.get(&consumer.metadata.key()) {
        let seats = sites::working_seats(consumer, runtime);
        let next = seats.iter().filter_map(|(_, seat, _)| seat.next_attempt).min_by_key(|next| next.at);
        shown.status.last_run_at = seats.iter().filter_map(|(_, seat, _)| seat.last_run_at).max();
        shown.status.next_attempt = shown.status.next_attempt.or(next.map(|next| next.upcoming(now)));
        shown.status.activity = activity(catalog, consumer);
    }
    shown
}

/// What an agent is doing about a Consumer whose stored status would say that no agent has seen its last change.
/// It is read from the leases, so a Consumer that queues costs no status write and no event.
pub fn activity(catalog: &Catalog, consumer: &Consumer) -> Option<AgentActivity> {
    if !matches!(consumer.verdict().state, ConsumerState::AgentPending | ConsumerState::Deleting) {
        return None;
    }
    let (runtime, mark) = (catalog.runtimes.get(&consumer.metadata.key())?, silence::news_mark(consumer));
    sites::working_seats(consumer, runtime).into_iter().find_map(|(_, seat, _)| {
        let contact = seat.contact.as_ref().filter(|contact| contact.seen == mark)?;
        if contact.is_queued {
            Some(AgentActivity::Queued)
        } else {
            seat.lease.as_ref().map(|_| AgentActivity::Working)
        }
    })
}

/// Gives an agent the lease on a Consumer, with all that it needs to decide on a run.
pub fn claim(
    catalog: &mut Catalog,
    key: &Key,
    request: ClaimRequest,
    token: String,
    now: Timestamp,
) -> Result<Claim, Refusal> {
    // A wait may have ended, or a window closed, a moment before the timer for that.
    let snapshot = catalog.clone();
    let gates =
        Gates::new(&snapshot, Changes { moved: vec![Id::new(Kind::Consumer, key.clone())], ..Changes::default() }, now);
    super::store(catalog, &gates, now);
    let (consumer, gate) = catalog.consumer(key).cloned().zip(gates.gates.get(key)).ok_or(Refusal::NotFound)?;
    if consumer.spec.agent != request.agent {
        return Err(Refusal::OtherAgent(consumer.spec.agent.clone()));
    }
    let mut runtime = catalog.runtimes.get(key).cloned().unwrap_or_default();
    let own_root = || TargetRoot { id: request.holder.clone(), host: String::new(), path: String::new() };
    let root = consumer.spec.target.has_copy_per_root().then(|| request.root.clone().unwrap_or_else(own_root));
    let id: SeatId = root.as_ref().map(|root| root.id.clone());
    // Only copies under different roots can be worked on side by side.
    let rivals = runtime.seats().filter(|(other, _)| other.is_none() || id.is_none() || *other == id.as_ref());
    let leases = rivals.filter_map(|(_, seat)| seat.lease.as_ref());
    if let Some(until) =
        leases.filter(|it| it.holder != request.holder).map(|it| it.expires_at).max().filter(|end| *end > now)
    {
        return Err(Refusal::Held(until));
    }
    let status = match &root {
        Some(root) => sites::join(&consumer, &mut runtime, root, &request.holder)?,
        None => {
            runtime.sites.retain(|_, site| site.agent != request.agent);
            consumer.status.clone()
        }
    };
    let (holder, duration) = (request.holder, request.lease_duration.min(MAX_LEASE));
    let seat = runtime.seat_mut(&id);
    seat.lease =
        Some(Lease { token: token.clone(), holder: holder.clone(), duration, expires_at: duration.after(now) });
    let seen = silence::news_mark(&consumer);
    seat.contact = Some(Contact { holder, at: now, lease_duration: duration, seen, is_queued: false });
    let next_attempt = status.next_attempt.or(seat.next_attempt);
    let status = ConsumerStatus { last_run_at: seat.last_run_at, next_attempt, ..status };

    let (inputs, values) = (gate.inputs.as_ref(), inputs::values(catalog, &consumer));
    let waves = inputs.and_then(|inputs| inputs.waves.as_ref());
    let lacks = |footprint: &Option<Arc<Footprint>>, stamp: Option<&String>| {
        consumer.spec.target.renders_objects() && footprint.as_ref().map(|footprint| &footprint.stamp) != stamp
    };
    let newest = waves.zip(gate.notes.newest_stamp.as_ref()).map(|(waves, stamp)| Newest {
        artifact: waves.artifact(&waves.newest()),
        stamp: stamp.clone(),
        lacks_footprint: lacks(&runtime.newest_footprint, Some(stamp)),
    });
    let claim = Claim {
        lease: token,
        at: now,
        mark: look_mark(&consumer),
        // The agent has no use for the history, and would send it back with each write.
        consumer: Consumer {
            status: ConsumerStatus { history: Arc::default(), ..status },
            ..Consumer::clone(&consumer)
        },
        artifact: waves.zip(gate.entry).map(|(waves, entry)| waves.artifact(&entry)),
        newest: newest.map(Box::new),
        flux: inputs.and_then(|inputs| inputs.flux.cloned().map(Box::new)),
        served_at: gate.entry.and_then(|entry| entry.served_at),
        may_be_stale: inputs.is_some_and(|inputs| inputs.is_outdated || inputs.has_failed_fetch),
        lacks_footprint: lacks(&runtime.footprint, gate.stamp.as_ref()),
        stamp: gate.stamp.clone(),
        settings: inputs.map(|inputs| inputs.settings.clone()),
        secret_keys: values.iter().filter(|(_, (_, is_secret))| *is_secret).map(|(key, _)| key.clone()).collect(),
        values: values.into_iter().map(|(key, (value, _))| (key, value)).collect(),
        wait: gate.wait.clone(),
    };
    catalog.runtimes.insert(key.clone(), runtime);
    Ok(claim)
}

/// Changes whenever another claim might find something new.
fn look_mark(consumer: &Consumer) -> String {
    let wait = serde_json::json!([consumer.status.waiting_for, consumer.status.silence().is_some()]).to_string();
    Digest::of_parts([&consumer.metadata.uid, &silence::news_mark(consumer), &wait]).short()
}

/// Whether the Consumer is no longer as it was at the claim that gave this mark.
pub fn has_moved(catalog: &Catalog, agent: &str, look: &Look) -> bool {
    let consumer = catalog.consumer(&Key::new(&look.namespace, &look.name));
    consumer.is_none_or(|consumer| consumer.spec.agent != agent || look_mark(consumer) != look.mark)
}

/// Stores what the holder of a lease reports, and renews or releases that lease.
pub fn write_status(catalog: &mut Catalog, key: &Key, write: StatusWrite, now: Timestamp) -> Result<(), Refusal> {
    let mut consumer = catalog.consumer(key).ok_or(Refusal::NotFound)?.clone();
    let mut runtime = catalog.runtimes.get(key).cloned().unwrap_or_default();
    // A lease that has expired is still good as long as nobody else has taken it.
    let holds_it = |seat: &Seat| seat.lease.as_ref().is_some_and(|lease| lease.token == write.lease);
    let id: SeatId = runtime.seats().find(|(_, seat)| holds_it(seat)).ok_or(Refusal::LeaseLost)?.0.cloned();
    if let Some(footprint) = write.footprint {
        runtime.footprint = Some(Arc::new(footprint.over(runtime.footprint.as_deref())));
        let has_pruned =
            |status: &ConsumerStatus| status.is_unchanged() && status.kept.is_empty() && !status.attempting;
        if write.status.as_ref().is_some_and(has_pruned) {
            runtime.sources.clear();
        }
        runtime.sources.extend(pruning::sources(catalog, &consumer));
    }
    let earlier = runtime.newest_footprint.take().filter(|_| consumer.status.newest_stamp().is_some());
    runtime.newest_footprint = write.newest_footprint.map(|it| Arc::new(it.over(earlier.as_deref()))).or(earlier);
    let seat = runtime.seat_mut(&id);
    let lease = seat.lease.take();
    match write.then {
        AfterWrite::Renew => seat.lease = lease.map(|lease| Lease { expires_at: lease.duration.after(now), ..lease }),
        AfterWrite::Release | AfterWrite::Queue => {}
        AfterWrite::Finalize if consumer.is_deleting() => seat.is_cleaned = true,
        AfterWrite::Finalize => return Err(Refusal::NotDeleting),
    }
    if let Some(contact) = &mut seat.contact {
        (contact.at, contact.is_queued) = (now, write.then == AfterWrite::Queue);
    }
    if let Some(mut status) = write.status {
        let (written, current) = (status.observed_generation, consumer.metadata.generation);
        if written != current {
            return Err(Refusal::Outdated { written, current });
        }
        seat.last_run_at = status.last_run_at.take();
        seat.next_attempt = status.next_attempt.take_if(|next| next.reason != AttemptReason::Retry);
        // The Consumer shows the copy that fares worst, which may never come to this attempt.
        if status.attempting && consumer.status.agents.len() > 1 {
            let of_copy =
                Consumer { status: status.clone().with_server_fields(&consumer.status), ..Consumer::clone(&consumer) };
            let history =
                super::history::updated(&of_copy, inputs::inputs(catalog, &consumer, None).ok().as_ref(), now);
            Arc::make_mut(&mut consumer).status.history = history;
        }
        sites::set_status(catalog, &consumer, &mut runtime, &id, status, now);
    }
    sites::store(catalog, &consumer, runtime);
    Ok(())
}

/// Tells a former agent what becomes of its directory, and forgets its copy once it has cleaned up.
pub fn leave(catalog: &mut Catalog, key: &Key, request: LeaveRequest) -> Result<Leave, Refusal> {
    let consumer = catalog.consumer(key).ok_or(Refusal::NotFound)?.clone();
    if consumer.spec.agent == request.agent {
        return Err(Refusal::SameAgent);
    }
    if let Some(cleaned) = request.cleaned_root {
        let mut runtime: Runtime = catalog.runtimes.get(key).cloned().unwrap_or_default();
        runtime.sites.retain(|id, site| *id != cleaned || site.agent != request.agent);
        sites::store(catalog, &consumer, runtime);
    }
    Ok(Leave {
        uid: consumer.metadata.uid.clone(),
        agent: consumer.spec.agent.clone(),
        orphans: consumer.orphans(),
        is_due: sites::may_leave(&consumer),
    })
}
