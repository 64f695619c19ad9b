//! The one reading of how a Kustomization or a HelmRelease fares.

use super::{Applier, Collection, Fleet, FluxObject, FluxSpec, FluxState, FluxStatus, FluxTargetKind, Lack, Subject};
use crate::model::{ConditionStatus, ConditionType, Id, Kind, Metadata, Reason, Timestamp, graph};

struct Reading {
    state: FluxState,
    reason: Reason,
    message: String,
    waiting_for: Option<Subject>,
}

fn reading(state: FluxState, reason: Reason, message: impl Into<String>) -> Reading {
    Reading { state, reason, message: message.into(), waiting_for: None }
}

/// `None` if it does not exist. `before` is its last summary, which remembers a success through a routine run.
pub fn summarize(fleet: &Fleet, id: &Id, before: Option<&FluxObject>, now: Timestamp) -> Option<FluxObject> {
    let mut summary = FluxObject {
        api_version: id.kind.api_version().to_owned(),
        kind: FluxTargetKind::of(id.kind)?,
        metadata: Metadata::named(&id.key),
        spec: FluxSpec::default(),
        status: FluxStatus::default(),
    };
    let applier = fleet.applier(id);
    let before = before.filter(|before| before.metadata.uid == applier.map_or("", |it| &it.uid));
    let found = match applier {
        Some(applier) => describe(fleet, applier, before, &mut summary),
        None => {
            let why = fleet.why_unreadable(Collection::Objects(id.kind))?;
            reading(FluxState::Unreadable, Reason::TARGET_UNREADABLE, format!("Sheaf cannot read it: {why}"))
        }
    };
    let readiness = match found.state {
        FluxState::Applied => ConditionStatus::True,
        FluxState::Pending | FluxState::Running | FluxState::Unreadable => ConditionStatus::Unknown,
        _ => ConditionStatus::False,
    };
    let stalled = match found.state {
        FluxState::OnCycle => Some((found.reason.clone(), found.message.clone())),
        FluxState::Failed => {
            applier.and_then(|it| it.report.stalled()).map(|it| (Reason::of_flux(&it.reason), it.message.clone()))
        }
        _ => None,
    };
    let stalled = stalled.map(|(reason, message)| (ConditionType::STALLED, ConditionStatus::True, reason, message));
    let observed = [(ConditionType::READY, readiness, found.reason, found.message)].into_iter().chain(stalled);
    let conditions = before.map_or(&summary.status.conditions, |before| &before.status.conditions);
    summary.status.conditions = conditions.replaced(observed, summary.metadata.generation, now);
    summary.status.state = found.state;
    summary.status.waiting_for = found.waiting_for.as_ref().map(Subject::reference);
    Some(summary)
}

/// Fills in the facts, and says what they come to.
fn describe(fleet: &Fleet, applier: &Applier, before: Option<&FluxObject>, summary: &mut FluxObject) -> Reading {
    let shows_source = may_show_source(applier, before);
    let (report, revision) = (&applier.report, fleet.revision_for(applier).filter(|_| shows_source));
    let release = report.release().map_or(0, |release| release.version);
    // Flux's status forgets that another input came between, and calls a release deployed whose tests have failed.
    let was_unchanged = before.map(|it| &it.status).is_some_and(|it| {
        it.is_unchanged
            && (it.source_revision.as_deref(), it.observed_generation, it.release)
                == (revision, applier.generation, release)
    });
    let is_unchanged =
        revision.is_some_and(|revision| applier.is_at(revision)) && (applier.is_ready() || was_unchanged);
    // Each routine run of a Kustomization passes through Ready=Unknown. That of a HelmRelease means an upgrade.
    let is_routine = applier.id.kind == Kind::Kustomization
        && report.readiness() == Some(ConditionStatus::Unknown)
        && !applier.is_requested()
        && before.is_some_and(|it| it.status.state == FluxState::Applied);
    let is_applied = is_unchanged && (applier.is_ready() || is_routine);

    let metadata = &mut summary.metadata;
    (metadata.uid, metadata.generation) = (applier.uid.clone(), applier.generation);
    metadata.creation_timestamp = applier.created_at;
    summary.spec = FluxSpec { own_retries: own_retries(applier), ..applier.spec.clone() };
    let last_applied = match applier.id.kind {
        Kind::Kustomization => Some(&*report.last_applied_revision).filter(|it| !it.is_empty()),
        _ => revision.filter(|_| is_applied).or(before.and_then(|it| it.status.last_applied_revision.as_deref())),
    };
    let published = fleet.source_of(applier).filter(|source| shows_source && source.consumer().is_some());
    let keys = |path: &[Id]| path.iter().map(|id| id.key.clone()).collect::<Vec<_>>();
    summary.status = FluxStatus {
        observed_generation: applier.generation,
        cycle: fleet.cycle_of(&applier.id).map(|path| graph::format_path(&keys(path))),
        source_revision: revision.map(str::to_owned),
        last_applied_revision: last_applied.map(str::to_owned),
        source_owner: fleet.source_of(applier).filter(|_| shows_source).and_then(|source| source.owner.clone()),
        published_at: published.and_then(|source| source.artifact.as_ref()?.last_update_time),
        // Values that cannot be seen have not changed for that.
        values: (fleet.values_hash(applier).or_else(|| Some(before?.status.values.clone()))).unwrap_or_default(),
        is_unchanged,
        is_attempted: applier.failure().is_some_and(|it| !it.is_early())
            && revision.is_some_and(|it| applier.has_attempted(it)),
        has_been_ready: last_applied.is_some() || report.has_been_released || applier.is_ready(),
        last_handled_reconcile_at: report.last_handled_reconcile_at.clone(),
        release,
        ..FluxStatus::default()
    };

    let controller = summary.kind.controller();
    match (&summary.status.cycle, revision) {
        _ if applier.is_deleting => reading(FluxState::Pending, Reason::PROGRESSING, "it is being deleted"),
        _ if applier.spec.suspend => {
            reading(FluxState::Suspended, Reason::SUSPENDED, "Flux will not run it until it is resumed")
        }
        (Some(path), _) => reading(FluxState::OnCycle, Reason::DEPENDENCY_CYCLE, graph::cycle_message(path)),
        (_, Some(revision)) if is_applied => {
            reading(FluxState::Applied, Reason::SUCCEEDED, format!("applied {revision}"))
        }
        _ if applier.is_running() => {
            reading(FluxState::Running, Reason::PROGRESSING, format!("{controller} is running it"))
        }
        _ if let Some(waiting) = waiting(fleet, applier, shows_source) => waiting,
        _ if let Some(failure) = applier.failure() => {
            let state = if applier.lack.is_some() { FluxState::Unblocked } else { FluxState::Failed };
            let message = Vec::from_iter(report.remedied_error().into_iter().chain([&*failure.message])).join("; ");
            reading(state, Reason::of_flux(&failure.reason), message)
        }
        _ => reading(FluxState::Pending, Reason::PROGRESSING, format!("{controller} has yet to take up its change")),
    }
}

/// Flux may be set to refuse references across namespaces. Naming a source must then tell nothing of it, so one in
/// another namespace counts only once Flux has got past that check.
fn may_show_source(applier: &Applier, before: Option<&FluxObject>) -> bool {
    let Some(source) = applier.spec.source.as_ref().filter(|it| it.namespace != applier.id.key.namespace) else {
        return true;
    };
    let was_shown =
        before.is_some_and(|it| it.spec.source.as_ref() == Some(source) && it.status.source_revision.is_some());
    match applier.current_ready().map(|ready| &*ready.reason) {
        Some("AccessDenied") => false,
        None | Some("InvalidCELExpression" | "FeatureGateDisabled") => was_shown,
        Some("DependencyNotReady") => was_shown || applier.id.kind == Kind::Kustomization,
        Some(_) => true,
    }
}

/// What it lacks, if that is why it does not run. A source's own message is left out, since other people may read that.
fn waiting(fleet: &Fleet, applier: &Applier, shows_source: bool) -> Option<Reading> {
    let lack = if shows_source && fleet.revision_for(applier).is_none() { Lack::Source } else { applier.lack? };
    let by_expression = || {
        let mut edges = applier.dependencies().filter(|_| lack == Lack::Dependency);
        edges.find(|(_, entry)| entry.has_ready_expr).map(|(id, _)| Subject::Object(id))
    };
    let blocker = fleet.blocker(applier, lack).or_else(by_expression)?;
    let (reason, message) = match &blocker {
        Subject::Source(id) if let Some(why) = fleet.why_unreadable(Collection::Sources(id.kind)) => {
            return Some(reading(
                FluxState::Unreadable,
                Reason::TARGET_UNREADABLE,
                format!("Sheaf cannot read {id}: {why}"),
            ));
        }
        Subject::Source(id) => {
            let why = match fleet.source(id) {
                None => "does not exist",
                Some(source) if source.artifact.is_none() => "has no artifact",
                Some(_) => "is not ready",
            };
            (Reason::ARTIFACT_NOT_READY, format!("{id} {why}"))
        }
        Subject::Object(id) if lack == Lack::Values => (Reason::VALUES_NOT_FOUND, format!("{id} does not exist")),
        Subject::Object(id) if fleet.applier(id).is_none() => {
            (Reason::DEPENDENCY_NOT_FOUND, format!("{id} does not exist"))
        }
        Subject::Object(id) if fleet.blocker(applier, lack).is_none() => {
            (Reason::DEPENDENCY_NOT_READY, format!("{id} is Ready, but Flux has not found its readyExpr true"))
        }
        Subject::Object(id) => (Reason::DEPENDENCY_NOT_READY, format!("{id} is not ready")),
    };
    Some(Reading { state: FluxState::Waiting, reason, message, waiting_for: Some(blocker) })
}

/// Without such a setting, a failed release stalls at once. Only a feature gate makes it go on.
fn own_retries(applier: &Applier) -> Option<String> {
    let report = &applier.report;
    let goes_on = report.release().is_some_and(|release| release.status == "failed")
        && report.reconciling().is_some_and(|it| it.reason == "ProgressingWithRetry");
    let by_gate = || "helm-controller's feature gate DefaultToRetryOnFailure".to_owned();
    applier.spec.own_retries.clone().or(goes_on.then(by_gate))
}
