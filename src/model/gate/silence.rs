//! Notices agents that do not do the work that is due.
//!
//! There is no heartbeat. A live agent claims a Consumer after each of its events and whenever a run is
//! due, and renews its lease while it works. So one that is stuck, lacks the rights or serves other
//! namespaces counts as silent too.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use jiff::Timestamp;

use super::sites;
use crate::{
    model::{
        ConditionStatus, ConditionType, Conditions, Consumer, ConsumerState, ConsumerStatus, Duration, Key, Kind,
        Observation, Reason,
        catalog::{Catalog, Contact, Runtime, Seat, SeatId, differences},
    },
    support::hash::Digest,
};

/// For an agent that has never said how long its leases are.
const USUAL_LEASE: Duration = Duration::from_secs(30);

/// How far ahead a scan of all Consumers looks for runs that will fall due.
const SCAN_PERIOD: Duration = Duration::from_secs(60);

/// A hash that changes whenever the Consumer's agent has something new to look at.
pub fn news_mark(consumer: &Consumer) -> String {
    let (metadata, status) = (&consumer.metadata, &consumer.status);
    let roots: Vec<_> = status.agents.iter().map(|agent| (&agent.host, &agent.root)).collect();
    let news = (metadata.generation, metadata.requested_at(), consumer.is_deleting(), &status.stamp, roots);
    let is_waiting = (status.waiting_for.is_some(), status.newest_stamp());
    Digest::of(serde_json::json!([news, is_waiting]).to_string()).short()
}

/// Keeps the time for agents. A server that starts knows of no work that is due, which gives them a lease to find it.
#[derive(Default)]
pub struct Silences {
    /// Since when each seat has had work due.
    due_since: BTreeMap<(Key, SeatId), Timestamp>,
    /// The Consumers that have work due by `next_scan`.
    watched: BTreeSet<Key>,
    next_scan: Timestamp,
    /// The snapshot of the last review.
    reviewed: Catalog,
}

/// A seat whose work has been due for a lease.
pub struct Overdue {
    key: Key,
    seat: SeatId,
    contact: Option<Contact>,
    /// Its agent is heard from, but has no worker for it.
    is_busy: bool,
}

impl Silences {
    /// The seats that are overdue. Between scans it costs nothing for a Consumer that is idle and has not changed.
    pub fn review(&mut self, catalog: &Catalog, now: Timestamp) -> Vec<Overdue> {
        let (before, mut overdue, unclaimed) = (std::mem::take(&mut self.due_since), Vec::new(), Runtime::default());
        let last_heard = LazyCell::new(|| last_heard(catalog));
        for key in self.keys_to_review(catalog, now) {
            let Some(consumer) = catalog.consumer(&key) else { continue };
            let runtime = catalog.runtimes.get(&key).unwrap_or(&unclaimed);
            if due_seats(consumer, runtime, self.next_scan).is_empty() {
                continue;
            }
            self.watched.insert(key.clone());
            for (id, seat, status) in due_seats(consumer, runtime, now) {
                let place = (key.clone(), id.cloned());
                let since = *self.due_since.entry(place.clone()).or_insert(*before.get(&place).unwrap_or(&now));
                let contact = seat.contact.as_ref();
                let lease = runtime.seats().find_map(|(_, other)| contact.or(other.contact.as_ref()));
                let lease = lease.map_or(USUAL_LEASE, |contact| contact.lease_duration);
                if lease.after(contact.map_or(since, |contact| since.max(contact.at))) > now {
                    continue;
                }
                let queued = contact.filter(|contact| contact.is_queued);
                let is_busy =
                    queued.and_then(|it| last_heard.get(&*it.holder)).is_some_and(|at| lease.after(*at) > now);
                // A routine run may wait for a worker without a word in the conditions.
                let verdict = consumer.verdict_on(status);
                let is_misleading = !verdict.is_applied
                    && (status.conditions.is_true(&ConditionType::READY)
                        || verdict.state == ConsumerState::AgentPending);
                if !is_busy || is_misleading {
                    overdue.push(Overdue { key: place.0, seat: place.1, contact: contact.cloned(), is_busy });
                }
            }
        }
        overdue
    }

    /// The watched Consumers and those that have changed, or all of them when a scan is due.
    fn keys_to_review(&mut self, catalog: &Catalog, now: Timestamp) -> BTreeSet<Key> {
        let mut keys = std::mem::take(&mut self.watched);
        let before = std::mem::replace(&mut self.reviewed, catalog.clone());
        if now >= self.next_scan {
            self.next_scan = SCAN_PERIOD.after(now);
            return catalog.consumers().map(|consumer| consumer.metadata.key()).collect();
        }
        let edited = catalog.changes_since(&before).filter(|(id, ..)| id.kind == Kind::Consumer);
        keys.extend(edited.map(|(id, ..)| id.key.clone()));
        keys.extend(differences(&before.runtimes, &catalog.runtimes).map(|(key, ..)| key.clone()));
        keys
    }
}

fn last_heard(catalog: &Catalog) -> HashMap<&str, Timestamp> {
    let mut heard = HashMap::new();
    for contact in catalog.runtimes.values().flat_map(Runtime::seats).filter_map(|(_, seat)| seat.contact.as_ref()) {
        let at = heard.entry(&*contact.holder).or_insert(contact.at);
        *at = contact.at.max(*at);
    }
    heard
}

/// The seats that a live agent would claim now, or holds.
fn due_seats<'a>(
    consumer: &'a Consumer,
    runtime: &'a Runtime,
    now: Timestamp,
) -> Vec<(Option<&'a String>, &'a Seat, &'a ConsumerStatus)> {
    let mut seats = sites::working_seats(consumer, runtime);
    let is_one_of_many = seats.len() > 1;
    let is_resting = consumer.spec.suspend && !consumer.is_deleting();
    seats.retain(|(_, seat, status)| {
        let lacks_newest = consumer
            .status
            .newest_stamp()
            .is_some_and(|stamp| status.newest.as_ref().is_none_or(|it| it.stamp != *stamp));
        let has_work = !consumer.verdict_on(status).is_applied
            || lacks_newest
            || consumer.has_new_request()
            || consumer.is_deleting();
        let has_news = || seat.contact.as_ref().is_none_or(|contact| contact.seen != news_mark(consumer));
        let is_due = seat.lease.is_some()
            || seat.contact.as_ref().is_some_and(|contact| contact.is_queued)
            || status.next_attempt.or(seat.next_attempt).is_some_and(|next| next.every.is_none() && next.at <= now)
            || ((has_work || is_one_of_many) && has_news());
        is_due && !seat.is_cleaned && (is_one_of_many || (!is_resting && status.silence().is_none()))
    });
    let former =
        runtime.sites.iter().filter(|(_, site)| !sites::is_active(consumer, site) && sites::may_leave(consumer));
    seats.extend(former.map(|(id, site)| (Some(id), &site.seat, &*site.status)));
    seats
}

impl Overdue {
    /// Drops a silent site if the Consumer has another. Otherwise it marks the Consumer as not Ready.
    pub fn record(self, catalog: &mut Catalog, now: Timestamp) {
        let Some(consumer) = catalog.consumer(&self.key).cloned() else { return };
        let mut runtime = catalog.runtimes.get(&self.key).cloned().unwrap_or_default();
        let is_this = |id: Option<&String>| id == self.seat.as_ref();
        let due = due_seats(&consumer, &runtime, now).into_iter().find(|(id, ..)| is_this(*id));
        let Some((.., status)) = due.filter(|(_, seat, _)| seat.contact == self.contact) else { return };
        let has_other = sites::working_seats(&consumer, &runtime).iter().any(|(id, ..)| !is_this(*id));
        match &self.seat {
            Some(id) if has_other && !self.is_busy => {
                runtime.sites.remove(id);
                sites::show(catalog, &consumer, &mut runtime, now);
            }
            seat => {
                let conditions = self.conditions(&consumer, status);
                let conditions = status.conditions.replaced(conditions, consumer.metadata.generation, now);
                let status = ConsumerStatus { conditions, ..status.clone() };
                sites::set_status(catalog, &consumer, &mut runtime, seat, status, now);
            }
        }
        sites::store(catalog, &consumer, runtime);
    }

    fn conditions(&self, consumer: &Consumer, status: &ConsumerStatus) -> Vec<Observation> {
        let (agent, namespace) = (&consumer.spec.agent, &consumer.metadata.namespace);
        let mut observed = if self.is_busy {
            Conditions::progressing(&format!("waiting for a free worker of the agent {agent:?}")).into()
        } else {
            let message = format!(
                "work is due, and the agent {agent:?} has not been heard from; it must be running, and serve the \
                 namespace {namespace}"
            );
            vec![(ConditionType::READY, ConditionStatus::False, Reason::AGENT_SILENT, message)]
        };
        observed.extend(status.conditions.observations().filter(|(kind, _, reason, _)| {
            *kind == ConditionType::PRUNE_HELD || *reason == Reason::PROGRESS_DEADLINE_EXCEEDED
        }));
        observed
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Object;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// A Consumer that has applied the stamp `s`, and runs next at `due`.
    fn consumer(name: &str, stamp: &str, due: i64) -> Object {
        let ready = json!({"type": "Ready", "status": "True", "reason": "Succeeded", "message": "", "lastTransitionTime": at(0)});
        let json = json!({
            "apiVersion": "", "kind": "Consumer", "metadata": {"namespace": "a", "name": name},
            "spec": {"bundleRef": {"name": "b"}, "target": {"command": {"name": "c"}}},
            "status": {
                "conditions": [ready], "nextAttempt": {"at": at(due), "reason": "Interval"},
                "stamp": stamp, "observedStamp": "s", "observedInput": "i", "appliedInput": "i",
            },
        });
        Object::deserialize(Kind::Consumer, json).unwrap()
    }

    #[test]
    fn work_is_overdue_one_lease_after_it_falls_due_though_idle_consumers_are_not_watched() {
        let (mut catalog, mut silences, mut noticed) = (Catalog::default(), Silences::default(), Vec::new());
        for (name, due) in [("soon", 20), ("at-a-scan", 60), ("later", 130), ("pushed", 9000), ("idle", 9000)] {
            catalog.put(consumer(name, "s", due));
        }
        for second in 0..200 {
            if second == 75 {
                catalog.put(consumer("pushed", "new", 9000));
            }
            for overdue in silences.review(&catalog, at(second)) {
                noticed.push(format!("{} {second}", overdue.key.name));
                overdue.record(&mut catalog, at(second));
            }
            assert!(!silences.watched.contains(&Key::new("a", "idle")));
        }
        assert_eq!(noticed, ["soon 50", "at-a-scan 90", "pushed 105", "later 160"]);
        assert!(silences.keys_to_review(&catalog, at(200)).is_empty());
    }
}
