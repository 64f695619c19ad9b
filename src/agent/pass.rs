//! One look at one Consumer: claim it, work out its input, run the target if that is due, report.

mod attempt;
mod clean_up;

use std::{panic::AssertUnwindSafe, path::PathBuf, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    Run, TargetError,
    artifacts::{ArtifactCache, Unavailable},
    attempts::{Attempt, Attempts},
    lease::Lease,
    policy::{self, Outcome},
    targets::{OnDisk, Targets},
};
use crate::{
    client::{Client, Error},
    model::{self, AfterWrite, Artifact, ClaimRequest, Key, ProblemCode, Reason, Wait, validate},
    support::{clock, hash::Digest},
};

const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

pub struct Context {
    pub client: Client,
    pub claim: ClaimRequest,
    pub artifacts: ArtifactCache,
    pub attempts: Attempts,
    pub targets: Targets,
    pub work_dir: PathBuf,
    pub requeue_dependency: model::Duration,
    pub workers: Arc<Semaphore>,
    pub claims: Arc<Semaphore>,
    pub stopping: CancellationToken,
}

/// How a pass ends.
enum End {
    Report(Outcome),
    /// Cleaned up after a deletion.
    Finalize,
    /// A run is due and every worker is busy.
    NeedsWorker,
}

/// When the Consumer needs its next pass.
pub enum Next {
    After(Duration),
    OnNews,
    /// It is gone, or is another agent's.
    Never,
}

pub async fn run(context: &Context, key: &Key, mut slot: Option<OwnedSemaphorePermit>, news: &Notify) -> Next {
    let mut worker = None;
    // A result that was refused because the Consumer was edited meanwhile, and the settings it was for.
    let mut refused: Option<(Option<String>, model::ConsumerStatus)> = None;
    loop {
        let asked_at = Instant::now();
        let mut claim = match context.client.claim(key, &context.claim).await {
            Ok(claim) => claim,
            Err(error) if error.is(ProblemCode::OtherAgent) => return clean_up::leave(context, key).await,
            Err(error) => return after_error(context, key, &error).await,
        };
        // Suspending is an edit that changes no setting, and must not undo a finished run.
        if let Some((_, status)) =
            refused.take().filter(|(settings, _)| settings.is_some() && *settings == claim.settings)
        {
            claim.consumer.status = status.with_server_fields(&claim.consumer.status);
        }
        let duration = context.claim.lease_duration.get();
        let lease = Arc::new(Lease::new(context.client.clone(), claim, asked_at, duration, context.requeue_dependency));
        let mut pass = Pass {
            context,
            lease: lease.clone(),
            news,
            slot: slot.take(),
            worker: worker.take(),
            owes_footprint: false,
        };
        let end = tokio::select! {
            end = pass.look() => end,
            lost = lease.keep() => Err(lost),
        };
        pass.worker = None;
        let has_outcome = matches!(end, Ok(End::Report(_)));
        let written = match end {
            Ok(End::Report(outcome)) => {
                lease.record(outcome);
                lease.write_status(AfterWrite::Release).await
            }
            Ok(End::Finalize) => match lease.write_lease(AfterWrite::Finalize).await {
                Ok(()) => return Next::OnNews,
                Err(error) => Err(error),
            },
            // What was claimed may be out of date by the time that a worker is free, so claim again.
            Ok(End::NeedsWorker) => {
                let _ = lease.write_lease(AfterWrite::Queue).await;
                drop(pass);
                let free = context.stopping.run_until_cancelled(context.workers.clone().acquire_owned()).await;
                let Some(Ok(free)) = free else { return Next::OnNews };
                worker = Some(free);
                continue;
            }
            Err(error) => Err(error),
        };
        if let Err(error) = written {
            if error.is(ProblemCode::GenerationChanged) {
                refused = has_outcome.then(|| (lease.claim.settings.clone(), lease.status()));
                continue;
            }
            return after_error(context, key, &error).await;
        }
        let next_look = policy::next_look(&lease.claim.consumer.spec, &lease.status()).map(time_until);
        let next_try = pass.owes_footprint.then_some(PAUSE_AFTER_ERROR);
        return next_look.into_iter().chain(next_try).min().map_or(Next::OnNews, Next::After);
    }
}

/// Stored times are cut to the millisecond; waking within one would find nothing due.
fn time_until(time: model::Timestamp) -> Duration {
    Duration::try_from(time.duration_since(clock::now())).unwrap_or_default() + Duration::from_millis(1)
}

async fn after_error(context: &Context, key: &Key, error: &Error) -> Next {
    match error.code() {
        Some(ProblemCode::NotFound) => {
            context.attempts.mark_gone(key).await;
            return Next::Never;
        }
        // The lease or the Consumer has changed hands, which the next look sorts out.
        Some(ProblemCode::LeaseHeld | ProblemCode::LeaseLost | ProblemCode::OtherAgent | ProblemCode::SameAgent) => {}
        _ => tracing::warn!(consumer = %key, %error, "cannot reach a verdict; trying again"),
    }
    Next::After(PAUSE_AFTER_ERROR)
}

struct Pass<'a> {
    context: &'a Context,
    lease: Arc<Lease>,
    news: &'a Notify,
    /// Given up before anything slow, so that other Consumers get their look.
    slot: Option<OwnedSemaphorePermit>,
    worker: Option<OwnedSemaphorePermit>,
    /// The server lacks the footprint, and the artifact could not be downloaded to render it.
    owes_footprint: bool,
}

/// A run that can start, or the reason why the attempt fails without one.
type Prepared = Result<Run, String>;

impl Pass<'_> {
    async fn look(&mut self) -> Result<End, Error> {
        let lease = self.lease.clone();
        let (claim, consumer) = (&lease.claim, &lease.claim.consumer);
        if consumer.is_deleting() {
            return Ok(self.clean_up().await);
        }
        if let Err(violation) = validate::consumer_spec(&consumer.spec) {
            return Ok(End::Report(Outcome::Invalid(violation.to_string())));
        }

        let forgotten = self.forgotten_attempt().await;
        self.check_directory().await;
        let (mut wait, mut prepared) = (claim.wait.clone(), None);
        // What it prunes now was dropped by an input that it has applied in order.
        if consumer.is_ready_at(claim.stamp.as_ref())
            && policy::is_only_pruning(consumer, &lease.status(), clock::now())
        {
            wait = wait.filter(|wait| !wait.ordering);
        }
        let is_due = || !consumer.spec.suspend && policy::is_due(consumer, &lease.status(), clock::now());
        if let (Some(artifact), Some(stamp), Some(settings)) = (&claim.artifact, &claim.stamp, &claim.settings) {
            self.context.artifacts.mark_used(consumer.metadata.key(), artifact);
            let is_new = lease.status().observed_stamp.as_ref() != Some(stamp);
            let is_held_back =
                forgotten.as_ref().is_some_and(|attempt| attempt.hold_back(claim, &lease.status()).is_some());
            let needs_content = is_new || (wait.is_none() && !is_held_back && is_due());
            if needs_content || claim.lacks_footprint {
                match self.prepare(artifact).await {
                    Ok((content, ready)) => {
                        lease.edit(|status| {
                            policy::observe(status, stamp, Digest::of_parts([settings, &content]).short())
                        });
                        prepared = Some(ready);
                    }
                    // The target is as it should be, so this is nothing to report.
                    Err(_) if !needs_content => self.owes_footprint = true,
                    Err(unreachable) => wait = wait.filter(|wait| !wait.ordering).or(Some(unreachable)),
                }
            }
            wait = forgotten.and_then(|attempt| attempt.hold_back(claim, &lease.status())).or(wait);
        }
        let must_wait =
            |wait: &Wait| policy::must_wait(consumer, &lease.status(), wait, claim.stamp.as_ref(), clock::now());
        let revision = claim.artifact.as_ref().map(|artifact| artifact.revision.clone()).unwrap_or_default();
        let end = match (wait, prepared) {
            // Its input is worked out all the same, since its dependents may go on if that is unchanged.
            _ if consumer.spec.suspend => Ok(End::Report(Outcome::Suspended)),
            (Some(wait), _) if must_wait(&wait) => Ok(End::Report(Outcome::Waiting(wait))),
            (None, Some(prepared)) if is_due() => self.attempt(prepared, revision).await,
            _ => Ok(End::Report(Outcome::NotDue { revision })),
        }?;
        let has_applied = matches!(end, End::Report(Outcome::Applied { .. }))
            || (matches!(end, End::Report(Outcome::NotDue { .. })) && lease.status().failures == 0);
        if has_applied && let Err(error) = self.context.targets.release_former_directory(consumer).await {
            tracing::warn!(consumer = %self.key(), %error, "cannot remove the directory of its former target");
        }
        Ok(end)
    }

    /// The agent's last attempt, if the status is from before it. The status then says nothing of the target.
    async fn forgotten_attempt(&self) -> Option<Attempt> {
        let (attempts, key, consumer) = (&self.context.attempts, self.key(), &self.lease.claim.consumer);
        let forgotten = attempts.last(&key).filter(|attempt| attempt.is_forgotten_by(&consumer.status));
        if forgotten.is_some() {
            let inventory = attempts.inventory(&key).await;
            self.lease.edit(|status| policy::distrust(status, inventory));
        } else if let Some(applied) = Attempt::applied(consumer) {
            // It may be that of another agent of this name.
            attempts.remember(&key, applied).await;
        }
        if forgotten.is_some() && consumer.has_new_request() {
            attempts.forget(&key).await;
            return None;
        }
        forgotten
    }

    /// Holds the status against what is on disk.
    async fn check_directory(&self) {
        let (lease, status) = (&self.lease, self.lease.status());
        if self.context.targets.take_freed_path(&self.key()) {
            lease.edit(policy::run_afresh);
        }
        let (consumer, Some(applied)) = (&lease.claim.consumer, &status.applied_input) else { return };
        match self.context.targets.on_disk(consumer).await {
            Some(OnDisk::Input(found)) if found == *applied => {}
            Some(OnDisk::Unknown) => lease.edit(|edited| edited.run_owed |= policy::is_routine(&status)),
            Some(found) => {
                if found == OnDisk::Missing
                    && status.is_unchanged_at(lease.claim.stamp.as_ref())
                    && !consumer.spec.suspend
                {
                    lease.note_repair("the directory was gone".into());
                }
                lease.edit(|status| status.applied_input = None);
            }
            None => {}
        }
    }

    /// What stands for the content, and the run. Content that cannot be used stands for itself by its error.
    async fn prepare(&mut self, artifact: &Artifact) -> Result<(String, Prepared), Wait> {
        self.slot = None;
        let consumer = &self.lease.claim.consumer;
        let files = match self.context.artifacts.files(artifact).await {
            Ok(files) => files,
            Err(Unavailable::Unusable(message)) => {
                self.context.targets.report_failed_render(&self.lease).await;
                return Ok((artifact.digest.clone(), Err(message)));
            }
            Err(Unavailable::Unreachable(cause)) => {
                let bundle = consumer.bundle();
                return Err(Wait {
                    reason: Reason::ARTIFACT_NOT_READY,
                    message: format!("cannot download the artifact of Bundle {bundle}: {cause}"),
                    object: format!("bundle/{bundle}"),
                    requeue_after: None,
                    ordering: false,
                });
            }
        };
        let run = Run::new(self.lease.clone(), files, self.context.work_dir.clone());
        Ok(match self.guarded(self.context.targets.content(&run)).await {
            Ok(content) => (content, Ok(run)),
            Err(error) => {
                self.context.targets.report_failed_render(&self.lease).await;
                let message = run.mask(&error.to_string());
                (message.clone(), Err(message))
            }
        })
    }

    fn key(&self) -> Key {
        self.lease.claim.consumer.metadata.key()
    }

    fn take_worker(&mut self) -> Option<OwnedSemaphorePermit> {
        self.slot = None;
        let free = || self.context.workers.clone().try_acquire_owned().ok();
        self.worker.take().or_else(free).filter(|_| !self.context.stopping.is_cancelled())
    }

    fn failed(&self, mut message: String, output: String) -> End {
        tracing::warn!(consumer = %self.key(), cause = message, "the attempt failed");
        message.truncate(message.floor_char_boundary(2048));
        if let Some(last_line) =
            output.lines().rfind(|line| !line.trim().is_empty()).filter(|line| !message.contains(line))
        {
            message = format!("{message}: {}", &last_line[..last_line.floor_char_boundary(300)]);
        }
        End::Report(Outcome::Failed { message, output })
    }

    /// A target's work, ended at `timeout`. Its panic fails one Consumer, not the agent.
    async fn guarded<T>(&self, work: impl Future<Output = Result<T, TargetError>>) -> Result<T, TargetError> {
        let timeout = self.lease.claim.consumer.spec.timeout;
        match tokio::time::timeout(timeout.get(), AssertUnwindSafe(work).catch_unwind()).await {
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err("the target panicked".into()),
            Err(_) => Err(format!("timed out after {timeout}").into()),
        }
    }
}
