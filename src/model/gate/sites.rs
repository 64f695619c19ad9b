//! The copies of a `directory` target, which are called sites. Each has its own status, and the Consumer shows the worst.

use jiff::Timestamp;

use super::Refusal;
use crate::model::{
    AgentStatus, ConditionStatus, ConditionType, Conditions, Consumer, ConsumerStatus, Id, Kind, Observation,
    TargetRoot,
    catalog::{Catalog, Runtime, Seat, SeatId, Site, SiteStatus},
};

pub const MAX_SITES: usize = 64;

/// Whether the site is one of the Consumer's present target. Any other only waits for its agent to clean up.
pub fn is_active(consumer: &Consumer, site: &Site) -> bool {
    site.agent == consumer.spec.agent && consumer.spec.target.has_copy_per_root()
}

/// Former agents keep their copies until the present one has made its own.
pub fn may_leave(consumer: &Consumer) -> bool {
    consumer.is_deleting() || consumer.verdict().is_applied
}

fn active<'a>(consumer: &Consumer, runtime: &'a Runtime) -> Vec<(&'a String, &'a Site)> {
    runtime.sites.iter().map(|(id, site)| (id, &**site)).filter(|(_, site)| is_active(consumer, site)).collect()
}

/// The seats on which the Consumer's present target runs, each with its status.
pub fn working_seats<'a>(
    consumer: &'a Consumer,
    runtime: &'a Runtime,
) -> Vec<(Option<&'a String>, &'a Seat, &'a ConsumerStatus)> {
    let sites: Vec<_> =
        active(consumer, runtime).into_iter().map(|(id, site)| (Some(id), &site.seat, &*site.status)).collect();
    if sites.is_empty() { vec![(None, &runtime.shared, &consumer.status)] } else { sites }
}

/// Lists the root as a site of the Consumer's present agent, and returns that site's status.
pub fn join(
    consumer: &Consumer,
    runtime: &mut Runtime,
    root: &TargetRoot,
    holder: &str,
) -> Result<ConsumerStatus, Refusal> {
    let last_run_at = runtime.seats().filter_map(|(_, seat)| seat.last_run_at).max();
    // An agent has one root, so its earlier one is gone.
    runtime
        .sites
        .retain(|id, site| *id == root.id || site.seat.contact.as_ref().is_none_or(|contact| contact.holder != holder));
    if runtime.sites.len() >= MAX_SITES && !runtime.sites.contains_key(&root.id) {
        return Err(Refusal::TooManySites);
    }
    // The only copy carries on where the Consumer was, with its failures and its schedule.
    let is_only = active(consumer, runtime).is_empty();
    let site = runtime.sites.entry(root.id.clone()).or_insert_with(|| {
        Box::new(Site {
            agent: String::new(),
            root: root.clone(),
            seat: Seat { last_run_at: last_run_at.filter(|_| is_only), ..Seat::default() },
            status: SiteStatus::from(if is_only { consumer.status.clone() } else { ConsumerStatus::default() }),
        })
    });
    site.agent.clone_from(&consumer.spec.agent);
    // Agents that share a root may know it by different names. Only its last user may rename it, or it would flap.
    if site.status.silence().is_some() || site.seat.contact.as_ref().is_none_or(|contact| contact.holder == holder) {
        site.root = root.clone();
    }
    Ok(ConsumerStatus::clone(&site.status).with_server_fields(&consumer.status))
}

/// Stores the status that an agent has written for one seat.
pub fn set_status(
    catalog: &mut Catalog,
    consumer: &Consumer,
    runtime: &mut Runtime,
    seat: &SeatId,
    status: ConsumerStatus,
    now: Timestamp,
) {
    match seat.as_ref().and_then(|id| runtime.sites.get_mut(id)) {
        Some(site) => {
            site.status = status.into();
            show(catalog, consumer, runtime, now);
        }
        None => {
            let status = ConsumerStatus { agents: Vec::new(), ..status.with_server_fields(&consumer.status) };
            catalog.put(Consumer { status, ..consumer.clone() });
        }
    }
}

/// Brings the Consumer's status in line with those of its sites.
pub fn show(catalog: &mut Catalog, consumer: &Consumer, runtime: &mut Runtime, now: Timestamp) {
    let sites: Vec<&Site> = active(consumer, runtime).into_iter().map(|(_, site)| site).collect();
    let Some(status) = summary(consumer, &sites, now) else { return };
    // The summary of one site that is Ready says what that site says.
    let is_same = sites.len() == 1 && status.conditions.is_true(&ConditionType::READY);
    catalog.put(Consumer { status, ..consumer.clone() });
    if is_same
        && let Some(shown) = catalog.consumer(&consumer.metadata.key())
        && let Some(site) = runtime.sites.values_mut().find(|site| is_active(consumer, site))
    {
        site.status = SiteStatus::SameAs(shown.clone());
    }
}

/// Stores the runtime, or removes the Consumer once all of its agents have cleaned up.
pub fn store(catalog: &mut Catalog, consumer: &Consumer, runtime: Runtime) {
    let key = consumer.metadata.key();
    let has_begun = consumer.is_deleting() && runtime.seats().any(|(_, seat)| seat.is_cleaned);
    if has_begun && runtime.sites.values().all(|site| site.seat.is_cleaned) {
        catalog.remove(&Id::new(Kind::Consumer, key));
    } else {
        catalog.runtimes.insert(key, runtime);
    }
}

/// How bad a site's last report is, from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    Done,
    Rerunning,
    /// It has not reported on the present input.
    Behind,
    Applying,
    Waiting,
    Failing,
    Stalled,
}

fn progress(consumer: &Consumer, status: &ConsumerStatus) -> Progress {
    let verdict = consumer.verdict_on(status);
    match status.conditions.ready().map(|ready| ready.status) {
        _ if status.conditions.is_true(&ConditionType::STALLED) => Progress::Stalled,
        _ if status.failures > 0 => Progress::Failing,
        Some(ConditionStatus::False) if !status.reports_success() => Progress::Waiting,
        Some(ConditionStatus::Unknown) => Progress::Applying,
        _ if !verdict.is_applied => Progress::Behind,
        _ if verdict.has_run_due => Progress::Rerunning,
        _ => Progress::Done,
    }
}

fn summary(consumer: &Consumer, sites: &[&Site], now: Timestamp) -> Option<ConsumerStatus> {
    let judge = |site: &Site| progress(consumer, &site.status);
    let (worst, shown) = (sites.iter().max_by_key(|site| judge(site))?, &consumer.status);
    let observed: Vec<Observation> = match judge(worst) {
        Progress::Behind if sites.iter().any(|site| judge(site) < Progress::Behind) => {
            Conditions::progressing(&format!("waiting for the agent at {}", worst.root)).into()
        }
        Progress::Failing | Progress::Stalled if sites.len() > 1 => (worst.status.conditions.observations())
            .map(|(kind, holds, reason, message)| (kind, holds, reason, format!("at {}: {message}", worst.root)))
            .collect(),
        _ => worst.status.conditions.observations().collect(),
    };
    let listed = |site: &&Site| AgentStatus {
        host: site.root.host.clone(),
        root: site.root.path.clone(),
        ready: site.status.reports_success(),
        last_applied_revision: site.status.last_applied_revision.clone(),
    };
    let repairs = sites.iter().filter_map(|site| site.status.last_repair.as_ref());
    let generation =
        worst.status.conditions.ready().map_or(worst.status.observed_generation, |it| it.observed_generation);
    let conditions = shown.conditions.replaced(observed, generation, now);
    Some(ConsumerStatus {
        first_ready_at: shown
            .first_ready_at
            .or((judge(worst) < Progress::Behind || conditions.is_true(&ConditionType::READY)).then_some(now)),
        conditions,
        last_repair: repairs.chain(&shown.last_repair).max_by_key(|repair| repair.at).cloned(),
        // This is never cleared, since a Consumer without it would be deleted without waiting for its agents.
        last_attempted_revision: worst.status.last_attempted_revision.clone().or(shown.last_attempted_revision.clone()),
        agents: sites.iter().map(listed).collect(),
        ..ConsumerStatus::clone(&worst.status).with_server_fields(shown)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_only_site_shares_the_status_of_its_consumer_and_is_stored_as_its_own() {
        let now = Timestamp::UNIX_EPOCH;
        let consumer: Consumer = serde_json::from_value(json!({
            "apiVersion": "", "kind": "Consumer", "metadata": {"namespace": "a", "name": "x"},
            "spec": {"bundleRef": {"name": "b"}, "target": {"directory": {"path": "x"}}}, "status": {"stamp": "s"},
        }))
        .unwrap();
        let ready = json!({"type": "Ready", "status": "True", "reason": "Succeeded", "message": "", "observedGeneration": 0, "lastTransitionTime": now});
        let reported = json!({"observedGeneration": 0, "conditions": [ready], "failures": 0, "firstReadyAt": now});
        let (mut catalog, mut runtime) = (Catalog::default(), Runtime::default());
        for (id, is_shared) in [("one", true), ("two", false)] {
            let root = TargetRoot { id: id.into(), host: id.into(), path: "/".into() };
            join(&consumer, &mut runtime, &root, id).unwrap();
            let status = serde_json::from_value(reported.clone()).unwrap();
            set_status(&mut catalog, &consumer, &mut runtime, &Some(id.into()), status, now);

            let (site, shown) = (&runtime.sites[id], catalog.consumer(&consumer.metadata.key()).unwrap());
            assert_eq!(std::ptr::eq(&*site.status, &shown.status), is_shared);
            assert_eq!(json!(site.status), reported);
            // Otherwise a restart would find something to write.
            assert_eq!(serde_json::from_value::<Runtime>(json!(runtime)).unwrap(), runtime);
        }
    }
}
