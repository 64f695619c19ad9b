//! From the outcome of a build to the Bundle's next status and history.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{BuildOutcome, pins};
use crate::{
    model::{
        self, Blame, Bundle, BundleStatus, ConditionStatus, ConditionType, Conditions, Observation, Reason, Revision,
        catalog::{History, Log, log_served},
    },
    source::{Problem, Severity},
};

const BEING_BUILT: &str = "a change is still being built, and other Bundles may go ahead of it; see --wave-timeout";

pub struct Update {
    pub status: BundleStatus,
    pub history: History,
}

/// With `is_outdated`, the status says that something newer than `outcome` is on its way.
pub fn next_update(
    bundle: &Bundle,
    history: &[Arc<Revision>],
    outcome: &BuildOutcome,
    is_outdated: bool,
    base_url: &str,
    now: Timestamp,
) -> Update {
    let status = next_status(bundle, outcome, is_outdated, base_url, now);
    Update { history: next_history(bundle, history, (outcome, &status), now), status }
}

/// Whether the Bundle already serves what `outcome` has, and fares as it says.
pub fn agrees_with(bundle: &Bundle, history: &[Arc<Revision>], outcome: &BuildOutcome) -> bool {
    let is_served =
        |record: &Arc<Revision>| pins::current(bundle, history).is_some_and(|it| it.digest == record.digest);
    let is_ready = bundle.status.conditions.is_true(&ConditionType::READY);
    let has_failed = outcome.is_lost || (outcome.problem.is_some() && !bundle.is_held());
    outcome.served.iter().all(is_served) && (is_ready != has_failed || outcome.is_pending())
}

/// Whether it has an artifact, and a status that is about its present spec.
pub fn is_observed(bundle: &Bundle) -> bool {
    bundle.status.artifact.is_some() && bundle.status.observed_generation == bundle.metadata.generation
}

/// The status of a Bundle that keeps what it serves while a change is built.
pub fn marked_as_building(bundle: &Bundle, now: Timestamp) -> BundleStatus {
    let (mut status, generation) = (bundle.status.clone(), bundle.metadata.generation);
    // Under steady pushes it stays Ready, or its Consumers would never run what it has published.
    let is_marked = status.is_building_newer() && status.observed_generation == generation;
    if !is_marked && !bundle.is_held() {
        let outdated = status.artifact.as_ref().map(|_| being_built());
        let observed = Conditions::progressing(BEING_BUILT).into_iter().chain(outdated);
        status.conditions = status.conditions.replaced(observed, generation, now);
        (status.observed_generation, status.blame) = (generation, None);
    }
    status
}

fn being_built() -> Observation {
    holds(ConditionType::ARTIFACT_OUTDATED, &Problem::pending(BEING_BUILT))
}

fn next_status(
    bundle: &Bundle,
    outcome: &BuildOutcome,
    is_outdated: bool,
    base_url: &str,
    now: Timestamp,
) -> BundleStatus {
    let mut status = bundle.status.clone();
    let is_pending = outcome.is_pending();
    match &outcome.served {
        // The fetch that is under way may yet bring it back.
        Some(_) if outcome.is_lost && is_pending => {}
        Some(served) if !outcome.is_lost => {
            status.artifact = Some(served.artifact(&bundle.metadata.key(), base_url));
            status.includes = served.include_statuses();
        }
        _ => status.artifact = None,
    }
    if let Some(mut observed) = observe(bundle, outcome, status.artifact.is_some()) {
        let is_unsaid = observed.iter().all(|(kind, ..)| *kind != ConditionType::ARTIFACT_OUTDATED);
        observed.extend((is_outdated && is_unsaid && status.artifact.is_some() && !bundle.is_held()).then(being_built));
        status.observed_generation = bundle.metadata.generation;
        status.blame = outcome.problem.as_ref().and_then(|problem| blame(bundle, problem, &observed)).map(Box::new);
        status.conditions = status.conditions.replaced(observed, bundle.metadata.generation, now);
    }
    status
}

/// The include at fault, if the conditions report `problem` as a failure.
fn blame(bundle: &Bundle, problem: &Problem, observed: &[Observation]) -> Option<Blame> {
    let is_reported = observed.iter().any(|(_, _, reason, _)| *reason == problem.reason);
    let culprit = problem.culprit.as_ref().filter(|_| is_reported && problem.severity != Severity::Pending)?;
    let (include, message) = culprit.include.as_ref()?;
    Blame::of(bundle, include, culprit.secret.as_ref(), message)
}

/// The conditions, or nothing if there is no news yet.
fn observe(bundle: &Bundle, outcome: &BuildOutcome, has_artifact: bool) -> Option<Vec<Observation>> {
    let spec = &bundle.spec;
    let served = outcome.served.as_ref().map(|served| &served.revision);
    let ready = |message: String| vec![(ConditionType::READY, ConditionStatus::True, Reason::SUCCEEDED, message)];
    let is_held = bundle.is_held();
    let is_pending = outcome.is_pending();
    Some(match (&outcome.problem, served) {
        _ if !spec.pin.is_empty() && served != Some(&spec.pin) && (has_artifact || !is_pending) => {
            let message =
                format!("the pinned revision {:?} is not retained; pin one that is, or remove spec.pin", spec.pin);
            failed(&Problem::new(Severity::Stalled, Reason::PIN_NOT_FOUND, message), false)
        }
        (_, Some(revision)) if spec.suspend && has_artifact => ready(format!("suspended; serving {revision}")),
        (problem, Some(revision)) if is_held && has_artifact => match problem {
            Some(problem) if problem.severity == Severity::Fetch => {
                [ready(format!("pinned; serving {revision}")), vec![holds(ConditionType::FETCH_FAILED, problem)]]
                    .concat()
            }
            Some(problem) if !is_pending => {
                ready(format!("pinned; serving {revision}; the newest cannot be built: {}", problem.message))
            }
            _ => ready(format!("pinned; serving {revision}")),
        },
        (_, Some(revision)) if is_held && !is_pending => {
            let message =
                format!("the file of {revision} is lost, and the sources have moved on; resume or unpin the Bundle");
            failed(&Problem::new(Severity::Build, Reason::STORAGE_FAILED, message), false)
        }
        (Some(problem), Some(revision)) if is_pending && outcome.built.is_some() => {
            ready(format!("serving {revision}")).into_iter().chain(outdated(problem)).collect()
        }
        (Some(problem), _) if is_pending => {
            let is_announced = bundle.status.conditions.is_true(&ConditionType::RECONCILING);
            let is_news = if has_artifact {
                problem.is_behind
            } else {
                !is_announced && bundle.status.observed_generation != bundle.metadata.generation
            };
            let outdated = outdated(problem).filter(|_| has_artifact);
            is_news.then(|| Conditions::progressing(&problem.message).into_iter().chain(outdated).collect())?
        }
        (Some(problem), _) => failed(problem, has_artifact),
        (None, Some(revision)) => ready(format!("serving {revision}")),
        (None, None) => {
            let message = "suspended with nothing to serve; resume it".to_owned();
            vec![(ConditionType::READY, ConditionStatus::False, Reason::SUSPENDED, message)]
        }
    })
}

fn holds(kind: ConditionType, problem: &Problem) -> Observation {
    (kind, ConditionStatus::True, problem.reason.clone(), problem.message.clone())
}

fn outdated(problem: &Problem) -> Option<Observation> {
    problem.is_behind.then(|| holds(ConditionType::ARTIFACT_OUTDATED, problem))
}

fn failed(problem: &Problem, may_be_outdated: bool) -> Vec<Observation> {
    let mut observed =
        vec![(ConditionType::READY, ConditionStatus::False, problem.reason.clone(), problem.message.clone())];
    match problem.severity {
        Severity::Fetch => observed.push(holds(ConditionType::FETCH_FAILED, problem)),
        Severity::Stalled => observed.push(holds(ConditionType::STALLED, problem)),
        Severity::Pending | Severity::Build => {}
    }
    observed.extend(outdated(problem).filter(|_| may_be_outdated));
    observed
}

/// The revisions with what was built at their head, the time at which each other one left service,
/// and what `status` serves in the log.
fn next_history(
    bundle: &Bundle,
    history: &[Arc<Revision>],
    (outcome, status): (&BuildOutcome, &BundleStatus),
    now: Timestamp,
) -> History {
    let is_rebuilt = |old: &Arc<Revision>| outcome.built.as_ref().is_some_and(|built| built.revision == old.revision);
    let built = outcome.built.as_ref().map(|built| match history.iter().find(|old| is_rebuilt(old)) {
        Some(old) if old.log != built.log => Arc::new(Revision { log: old.log.clone(), ..Revision::clone(built) }),
        _ => built.clone(),
    });
    let older = history.iter().filter(|old| !is_rebuilt(old));
    let dated = built.iter().chain(older).enumerate().map(|(index, record)| {
        let is_live = index == 0 || outcome.served.as_ref().is_some_and(|served| served.revision == record.revision);
        if is_live == record.superseded_at.is_none() {
            return record.clone();
        }
        Arc::new(Revision { superseded_at: (!is_live).then_some(now), ..Revision::clone(record) })
    });
    let mut history = dated.collect();
    if let Some(artifact) = &status.artifact {
        log_served(&mut history, &artifact.revision, artifact.revision == bundle.spec.pin, now);
    }
    history
}

#[derive(Clone, Copy)]
pub struct Retention {
    pub count: usize,
    pub age: Duration,
}

impl Retention {
    /// Those that are not among the last `count` built or the last `count` served, are not pinned, and
    /// were superseded at least `age` ago. Builds under a pin thus never crowd out a rollback's target.
    pub fn expired<'a>(&self, bundle: &Bundle, history: &'a [Arc<Revision>], now: Timestamp) -> BTreeSet<&'a str> {
        let served: BTreeSet<&str> = Log::of(history).rollback_targets().take(self.count).collect();
        let is_old = |record: &&Arc<Revision>| {
            record.superseded_at.is_some_and(|at| now >= model::Duration::from(self.age).after(at))
        };
        let old = history.iter().skip(self.count).filter(is_old).map(|record| &*record.revision);
        old.filter(|revision| *revision != bundle.spec.pin && !served.contains(revision)).collect()
    }
}
