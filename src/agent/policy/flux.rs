//! The policy's attempts, for a target that Flux runs.
//!
//! An attempt is a note in the status, which the server carries out, and it ends when the Flux object shows a
//! result for it. So a restart of the agent or the server neither fails nor repeats one.

use super::{RunOutcome, attempt_time, input_hash, is_due, is_exhausted, must_wait};
use crate::model::{
    Claim, ConditionType, Consumer, ConsumerSpec, ConsumerStatus, FluxObject, FluxState, FluxTargetKind, Reason,
    Timestamp, Wait,
    flux::{Cause, FluxAttempt, FluxProgress, Offer, OwnRetries, may_lack_values},
};

/// After this many resets without an upgrade, the attempt counts as failed all the same.
const MAX_LOST_RESETS: u32 = 3;

/// Flux goes on while no agent looks, so an attempt that was under way has not failed.
pub(super) fn catch_up(consumer: &Consumer, status: &mut ConsumerStatus) {
    status.attempting = false;
    if consumer.has_new_request() {
        let progress = status.flux.get_or_insert_default();
        (progress.is_requested, progress.attempt) = (true, None);
    }
}

/// Set while the last failure is Flux's to retry.
pub(super) fn retries_left_to_flux(status: &ConsumerStatus) -> Option<OwnRetries> {
    status.flux.as_ref()?.own_retries.filter(|_| status.failures > 0)
}

/// When to say that Flux has not started the attempt, unless that time has come and it had.
pub(super) fn patience_ends(spec: &ConsumerSpec, status: &ConsumerStatus) -> Option<Timestamp> {
    let attempt = status.flux.as_ref()?.attempt.as_ref().filter(|it| status.attempting && !it.has_started)?;
    Some(spec.timeout.after(attempt.at))
}

/// The Bundle's revision, or else that of the Flux object's own source.
fn revision<'a>(claim: &'a Claim, object: &'a FluxObject) -> &'a str {
    let of_bundle = claim.artifact.as_ref().map(|artifact| &artifact.revision);
    of_bundle.or(object.status.source_revision.as_ref()).map_or("", String::as_str)
}

/// Records the input that the claim's stamp stands for. An attempt at another input ends without a result.
pub fn observe(claim: &Claim, status: &mut ConsumerStatus) {
    let (Some(stamp), Some(settings), Some(object)) = (&claim.stamp, &claim.settings, &claim.flux) else { return };
    let input = input_hash(settings, revision(claim, object));
    let progress = status.flux.get_or_insert_default();
    progress.attempt.take_if(|attempt| attempt.input != input);
    if progress.values != object.status.values {
        (progress.values, progress.has_unread_values) = (object.status.values.clone(), true);
    }
    progress.offer.take_if(|_| claim.artifact.is_none());
    super::observe(status, stamp, input);
}

/// The wait that keeps Flux from going back, if the ExternalArtifact has an offer that the status has forgotten.
/// That happens when the database is restored, together with the agent's own notes.
fn target_ahead(claim: &Claim, status: &ConsumerStatus, object: &FluxObject) -> Option<Wait> {
    let (progress, published_at) = (status.flux.as_ref()?, object.status.published_at?);
    let published = object.status.source_revision.as_ref().filter(|it| *it != revision(claim, object))?;
    let is_forgotten = progress.offer.as_ref()?.at < published_at && !progress.is_requested;
    let has_caught_up = claim.served_at >= Some(published_at) && !claim.may_be_stale;
    (is_forgotten && !has_caught_up).then(|| super::bundle_behind(&claim.consumer, published))
}

/// What to report, with the notes for the server brought up to date in `status`. Call [`observe`] first.
pub fn follow(claim: &Claim, status: &mut ConsumerStatus, wait: Option<Wait>, now: Timestamp) -> RunOutcome {
    let consumer = &claim.consumer;
    let (object, wait) = match (&claim.flux, wait) {
        (_, Some(wait)) if wait.reason == Reason::INVALID_SPEC => return RunOutcome::Invalid(wait.message),
        _ if consumer.spec.suspend => return RunOutcome::Suspended,
        (Some(object), wait) => (object, target_ahead(claim, status, object).or(wait)),
        (None, Some(wait)) if must_wait(consumer, status, &wait, None, now) || status.failures == 0 => {
            return RunOutcome::Waiting(wait);
        }
        (None, _) => return RunOutcome::NotDue { revision: String::new() },
    };
    let mut progress = status.flux.clone().unwrap_or_default();
    let revision = revision(claim, object);
    let outcome = Look { claim, object, revision, status, progress: &mut progress, now }.outcome(wait);
    status.flux = Some(progress);
    outcome
}

struct Look<'a> {
    claim: &'a Claim,
    object: &'a FluxObject,
    revision: &'a str,
    status: &'a mut ConsumerStatus,
    progress: &'a mut FluxProgress,
    now: Timestamp,
}

impl Look<'_> {
    /// How the object fares with the Consumer's input, which its source may not have yet.
    fn state(&self) -> FluxState {
        let has_input = self.object.status.source_revision.as_deref().unwrap_or_default() == self.revision;
        if has_input { self.object.status.state } else { FluxState::Pending }
    }

    fn is_out_of_retries(&self) -> bool {
        let stalled = self.object.status.conditions.get(&ConditionType::STALLED);
        stalled.is_some_and(|stalled| stalled.reason == Reason::RETRIES_EXCEEDED)
    }

    /// Flux has not said which values it read, so only a run that was asked for afterwards shows that.
    fn needs_fresh_run(&self) -> bool {
        self.progress.is_requested || self.progress.has_unread_values
    }

    fn outcome(mut self, wait: Option<Wait>) -> RunOutcome {
        let (consumer, revision) = (&self.claim.consumer, self.revision.to_owned());
        let has_failed = self.status.failures > 0;
        let is_let_through = self.status.is_unchanged() || has_failed;
        let is_applied = is_let_through && self.state() == FluxState::Applied && !self.needs_fresh_run();
        // Order has nothing more to say of an input that is under way, or that Flux has and must only get back to.
        let is_in_order = self.progress.attempt.is_some() || is_applied || (self.status.is_unchanged() && !has_failed);
        if let Some(wait) = wait.filter(|wait| !(wait.ordering && is_in_order)) {
            let is_reported =
                !has_failed || must_wait(consumer, self.status, &wait, self.claim.stamp.as_ref(), self.now);
            return if is_reported { RunOutcome::Waiting(wait) } else { RunOutcome::NotDue { revision } };
        }
        let attempt = match self.progress.attempt.take() {
            Some(attempt) => attempt,
            None if is_applied && (has_failed || is_due(consumer, self.status, self.now)) => return self.succeed(),
            None if is_applied => return RunOutcome::NotDue { revision },
            None if has_failed && !is_due(consumer, self.status, self.now) => {
                self.note_failure();
                return RunOutcome::NotDue { revision };
            }
            None => self.begin(),
        };
        self.judge(attempt)
    }

    fn begin(&mut self) -> FluxAttempt {
        let (at, has_failed) = (attempt_time(self.status, self.claim.at), self.status.failures > 0);
        (self.status.attempted_at, self.status.last_attempted_revision) = (Some(at), Some(self.revision.to_owned()));
        if !self.object.status.is_unchanged || self.state() == FluxState::Pending {
            self.status.applied_input = None;
        }
        let is_offered =
            self.progress.offer.as_ref().is_some_and(|it| it.revision == self.revision && !it.is_withdrawn);
        if self.claim.artifact.is_some() && !(is_offered && self.state() != FluxState::Pending) {
            self.progress.offer = Some(Offer { revision: self.revision.to_owned(), at, is_withdrawn: false });
        }
        let is_helm = self.object.kind == FluxTargetKind::HelmRelease;
        let attempt = FluxAttempt {
            input: self.status.observed_input.clone().unwrap_or_default(),
            token: String::new(),
            at,
            needs_run: has_failed || self.needs_fresh_run(),
            resets: is_helm && (has_failed || self.progress.is_requested),
            release: self.object.status.release,
            has_started: false,
            has_waited: false,
            repeats: 0,
        };
        self.with_new_token(attempt)
    }

    fn with_new_token(&self, attempt: FluxAttempt) -> FluxAttempt {
        let cause = if self.status.failures > 0 { Cause::Retry } else { Cause::Attempt };
        let at = attempt.at.max(self.claim.at);
        let token = cause.token(&serde_json::json!([self.claim.consumer.metadata.uid, at, attempt.token]));
        // If the run that had to wait made an upgrade before, another reset would buy a second.
        let resets = attempt.resets && self.object.status.release == attempt.release;
        FluxAttempt { token, at, resets, has_started: false, has_waited: false, ..attempt }
    }

    fn judge(self, mut attempt: FluxAttempt) -> RunOutcome {
        let flux = &self.object.status;
        let is_handled = flux.last_handled_reconcile_at.as_ref() == Some(&attempt.token);
        // This shows even if the status that named the token was lost, or someone else's request has replaced it.
        let has_upgraded = attempt.resets && self.progress.stalled_release.is_some_and(|last| flux.release > last);
        let running = RunOutcome::Running { revision: self.revision.to_owned() };
        let outcome = match self.state() {
            FluxState::Applied if is_handled || !self.needs_fresh_run() => return self.succeed(),
            FluxState::Failed if has_upgraded && self.is_out_of_retries() => return self.fail(),
            FluxState::Failed if is_handled => {
                // A run that ends early uses up a reset.
                let is_lost = attempt.resets && self.is_out_of_retries() && flux.release <= attempt.release;
                if !is_lost || attempt.repeats >= MAX_LOST_RESETS {
                    return self.fail();
                }
                attempt = self.with_new_token(FluxAttempt { repeats: attempt.repeats + 1, ..attempt });
                running
            }
            FluxState::Failed if flux.is_attempted && !attempt.needs_run => return self.fail(),
            FluxState::Waiting => {
                attempt.has_waited = true;
                self.waiting()
            }
            FluxState::Unblocked if attempt.has_waited => {
                attempt = self.with_new_token(attempt);
                running
            }
            // That run may have looked a moment too early.
            FluxState::Unblocked if is_handled && attempt.repeats == 0 => {
                attempt = self.with_new_token(FluxAttempt { repeats: 1, ..attempt });
                running
            }
            FluxState::Unblocked
                if is_handled && self.object.ready().is_some_and(|it| may_lack_values(it.reason.as_str())) =>
            {
                return self.fail();
            }
            // Such as a download that goes on failing. Flux's own timer may be a day.
            FluxState::Unblocked if is_handled => {
                if self.claim.consumer.spec.retry_interval.after(attempt.at) <= self.now {
                    attempt = self.with_new_token(attempt);
                }
                self.waiting()
            }
            FluxState::Running => {
                attempt.has_started = true;
                running
            }
            _ if self.is_within_timeout(&attempt) => running,
            _ if is_handled => self.unconfirmed(),
            _ if attempt.has_started => running,
            _ => self.silent(),
        };
        self.progress.attempt = Some(attempt);
        outcome
    }

    fn is_within_timeout(&self, attempt: &FluxAttempt) -> bool {
        self.now < self.claim.consumer.spec.timeout.after(attempt.at)
    }

    fn wait(&self, reason: Reason, message: String) -> RunOutcome {
        RunOutcome::Waiting(Wait::new(reason, self.object.id().reference(), message))
    }

    fn waiting(&self) -> RunOutcome {
        let reason = self.object.ready().map_or(Reason::PROGRESSING, |ready| ready.reason.clone());
        self.wait(reason, format!("{} waits: {}", self.object.id(), self.object.message()))
    }

    fn silent(&self) -> RunOutcome {
        let (id, timeout) = (self.object.id(), self.claim.consumer.spec.timeout);
        let controller = self.object.kind.controller();
        self.wait(
            Reason::TARGET_SILENT,
            format!("{controller} has not begun a new run of {id} within {timeout}; check that it is running"),
        )
    }

    fn unconfirmed(&self) -> RunOutcome {
        let (id, revision) = (self.object.id(), self.revision);
        let message = format!("Flux has run {id}, but its status does not show {revision}; see kubectl describe");
        self.wait(Reason::TARGET_SILENT, message)
    }

    fn end_attempt(&mut self) {
        (self.progress.is_requested, self.progress.has_unread_values) = (false, false);
    }

    fn succeed(mut self) -> RunOutcome {
        self.end_attempt();
        (self.progress.stalled_release, self.progress.own_retries) = (None, None);
        // A run that was under way can succeed before the artifact is gone.
        self.progress.offer.iter_mut().for_each(|offer| offer.is_withdrawn = false);
        RunOutcome::Applied { revision: self.revision.to_owned(), output: String::new() }
    }

    fn fail(mut self) -> RunOutcome {
        self.end_attempt();
        self.note_failure();
        let after = ConsumerStatus { failures: self.status.failures.saturating_add(1), ..ConsumerStatus::default() };
        let is_last = self.object.kind == FluxTargetKind::Kustomization && is_exhausted(&self.claim.consumer, &after);
        self.progress.offer.iter_mut().for_each(|offer| offer.is_withdrawn = is_last);
        RunOutcome::Failed { message: self.error(), output: String::new() }
    }

    fn error(&self) -> String {
        format!("{}: {}", self.object.id(), self.object.message())
    }

    /// Keeps up with a failure that Flux may go on working at.
    fn note_failure(&mut self) {
        if self.state() != FluxState::Failed {
            return;
        }
        let (is_stalled, error) = (self.is_out_of_retries(), self.error());
        self.progress.stalled_release = is_stalled.then_some(self.object.status.release);
        let stage = if is_stalled { OwnRetries::Exhausted } else { OwnRetries::Continuing };
        self.progress.own_retries = self.object.spec.own_retries.as_ref().map(|_| stage);
        self.status.last_failure.iter_mut().for_each(|failure| failure.message.clone_from(&error));
    }
}

#[cfg(test)]
mod tests;
