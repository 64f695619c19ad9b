//! One look at one Consumer: claim it, work out its input, run the target if that is due, report.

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
    lease::Lease,
    output::Output,
    policy::{self, Outcome},
    target::Targets,
};
use crate::{
    client::{Client, Error},
    hash::Digest,
    model::{self, AfterWrite, Artifact, ClaimRequest, Consumer, DeletionPolicy, Key, Reason, Wait, validate},
};

const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

pub struct Context {
    pub client: Client,
    pub claim: ClaimRequest,
    pub artifacts: ArtifactCache,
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

/// Returns how long to leave the Consumer alone unless something wakes it.
pub async fn run(
    context: &Context,
    key: &Key,
    mut slot: Option<OwnedSemaphorePermit>,
    news: &Notify,
) -> Option<Duration> {
    let mut worker = None;
    // A result that was refused because the Consumer was edited meanwhile, and the settings it was for.
    let mut refused: Option<(Option<String>, model::ConsumerStatus)> = None;
    loop {
        let asked_at = Instant::now();
        let mut claim = match context.client.claim(key, &context.claim).await {
            Ok(claim) => claim,
            Err(error) => return pause_after(key, &error),
        };
        // Suspending is an edit that changes no setting, and must not undo a finished run.
        if let Some((_, status)) =
            refused.take().filter(|(settings, _)| settings.is_some() && *settings == claim.settings)
        {
            claim.consumer.status = model::ConsumerStatus { stamp: claim.stamp.clone(), ..status };
        }
        let duration = context.claim.lease_duration.get();
        let lease = Arc::new(Lease::new(context.client.clone(), claim, asked_at, duration, context.requeue_dependency));
        let mut pass = Pass { context, lease: lease.clone(), news, slot: slot.take(), worker: worker.take() };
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
            Ok(End::Finalize) => return lease.end(AfterWrite::Finalize).await.err().and_then(|e| pause_after(key, &e)),
            // What was claimed may be out of date by the time that a worker is free, so claim again.
            Ok(End::NeedsWorker) => {
                let _ = lease.end(AfterWrite::Release).await;
                drop(pass);
                worker =
                    Some(context.stopping.run_until_cancelled(context.workers.clone().acquire_owned()).await?.ok()?);
                continue;
            }
            Err(error) => Err(error),
        };
        if let Err(error) = written {
            if error.status() == Some(412) {
                refused = has_outcome.then(|| (lease.claim.settings.clone(), lease.status()));
                continue;
            }
            return pause_after(key, &error).or(Some(PAUSE_AFTER_ERROR));
        }
        return policy::next_look(&lease.claim.consumer.spec, &lease.status()).map(time_until);
    }
}

/// Stored times are cut to the millisecond; waking within one would find nothing due.
fn time_until(time: model::Timestamp) -> Duration {
    Duration::try_from(time.duration_since(model::now())).unwrap_or_default() + Duration::from_millis(1)
}

fn pause_after(key: &Key, error: &Error) -> Option<Duration> {
    match error.status() {
        // Gone, or given to another agent.
        Some(404 | 409) => None,
        Some(423) => Some(PAUSE_AFTER_ERROR),
        _ => {
            tracing::warn!(consumer = %key, %error, "cannot reach a verdict; trying again");
            Some(PAUSE_AFTER_ERROR)
        }
    }
}

struct Pass<'a> {
    context: &'a Context,
    lease: Arc<Lease>,
    news: &'a Notify,
    /// Given up before anything slow, so that other Consumers get their look.
    slot: Option<OwnedSemaphorePermit>,
    worker: Option<OwnedSemaphorePermit>,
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

        if policy::is_routine(&lease.status()) && self.context.targets.is_missing(consumer).await {
            lease.edit(|status| status.run_owed = true);
        }
        let (mut wait, mut prepared) = (claim.wait.clone(), None);
        let is_due = || !consumer.spec.suspend && policy::is_due(consumer, &lease.status(), model::now());
        if let (Some(artifact), Some(stamp), Some(settings)) = (&claim.artifact, &claim.stamp, &claim.settings) {
            self.context.artifacts.mark_used(consumer.metadata.key(), artifact);
            if lease.status().observed_stamp.as_ref() != Some(stamp) || (wait.is_none() && is_due()) {
                match self.prepare(artifact).await {
                    Ok((content, ready)) => {
                        lease.edit(|status| {
                            policy::observe(status, stamp, Digest::of_parts([settings, &content]).short())
                        });
                        prepared = Some(ready);
                    }
                    Err(unreachable) => wait = wait.filter(|wait| !wait.ordering).or(Some(unreachable)),
                }
            }
        }
        let must_wait =
            |wait: &Wait| policy::must_wait(consumer, &lease.status(), wait, claim.stamp.as_ref(), model::now());
        let revision = claim.artifact.as_ref().map(|artifact| artifact.revision.clone()).unwrap_or_default();
        match (wait, prepared) {
            // Its input is worked out all the same, since its dependents may go on if that is unchanged.
            _ if consumer.spec.suspend => Ok(End::Report(Outcome::Suspended)),
            (Some(wait), _) if must_wait(&wait) => Ok(End::Report(Outcome::Waiting(wait))),
            (None, Some(prepared)) if is_due() => self.attempt(prepared, revision).await,
            _ => Ok(End::Report(Outcome::NotDue { revision })),
        }
    }

    /// What stands for the content, and the run. Content that cannot be used stands for itself by its error.
    async fn prepare(&mut self, artifact: &Artifact) -> Result<(String, Prepared), Wait> {
        self.slot = None;
        let consumer = &self.lease.claim.consumer;
        let files = match self.context.artifacts.files(artifact).await {
            Ok(files) => files,
            Err(Unavailable::Unusable(message)) => return Ok((artifact.digest.clone(), Err(message))),
            Err(Unavailable::Unreachable(cause)) => {
                let bundle = consumer.spec.bundle_ref.resolve(&consumer.metadata);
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
                let message = run.mask(&error.to_string());
                (message.clone(), Err(message))
            }
        })
    }

    async fn attempt(&mut self, prepared: Prepared, revision: String) -> Result<End, Error> {
        let running = Outcome::Running { revision: revision.clone() };
        let run = match prepared {
            Ok(run) => run,
            Err(message) => {
                self.lease.record(running);
                return Ok(self.failed(message, String::new()));
            }
        };
        let Some(worker) = self.take_worker() else { return Ok(End::NeedsWorker) };
        run.occupy(worker);
        if !policy::is_routine(&self.lease.status()) {
            self.lease.record(running.clone());
            self.lease.write_status(AfterWrite::Renew).await?;
        }
        let applied = tokio::select! {
            applied = self.guarded(self.context.targets.apply(&run)) => applied,
            () = self.superseded(&run) => return Ok(End::Report(Outcome::Superseded)),
            never = self.raise_deadline(running) => match never {},
        };
        Ok(match applied {
            Ok(()) => {
                let log = !policy::is_routine(&self.lease.status());
                log.then(|| tracing::info!(consumer = %self.key(), revision, "applied"));
                End::Report(Outcome::Applied { revision, output: run.output() })
            }
            Err(error) => self.failed(run.mask(&error.to_string()), run.output()),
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

    /// Resolves when the target only waits, and there is something newer to do.
    async fn superseded(&self, run: &Run) {
        run.until_waiting().await;
        let claim = &self.lease.claim;
        let is_newer = |now: Consumer| {
            now.status.stamp != claim.stamp
                || now.metadata.generation != claim.consumer.metadata.generation
                || now.is_deleting()
                || now.has_new_request()
        };
        let watch = async {
            while !self.context.client.get::<Consumer>(&self.key()).await.is_ok_and(is_newer) {
                self.news.notified().await;
            }
        };
        self.context.stopping.run_until_cancelled(watch).await;
    }

    /// Raises Stalled when `progressDeadline` passes during a run.
    async fn raise_deadline(&self, running: Outcome) -> std::convert::Infallible {
        if let Some(at) = policy::next_look(&self.lease.claim.consumer.spec, &self.lease.status())
            .filter(|_| self.lease.status().attempting)
        {
            tokio::time::sleep(time_until(at)).await;
            self.lease.record(running);
            let _ = self.lease.write_status(AfterWrite::Renew).await;
        }
        std::future::pending().await
    }

    async fn clean_up(&mut self) -> End {
        let lease = self.lease.clone();
        let consumer = &lease.claim.consumer;
        // As in Flux, deleting what is suspended leaves what it applied.
        let orphans = consumer.spec.deletion_policy == DeletionPolicy::Orphan || consumer.spec.suspend;
        if orphans && consumer.status.inventory.is_empty() {
            return End::Finalize;
        }
        let wait = lease.claim.wait.clone().or_else(|| policy::deletion_pause(consumer, model::now()));
        if let Some(wait) = wait.filter(|_| !orphans) {
            return End::Report(Outcome::Waiting(wait));
        }
        let status = lease.status();
        let has_failed = status
            .last_failure
            .as_ref()
            .is_some_and(|failure| Some(failure.at) >= consumer.metadata.deletion_timestamp);
        // An edit, such as to `Orphan`, is tried at once.
        let is_edited = status.observed_generation != consumer.metadata.generation;
        if has_failed && !is_edited && !policy::is_due(consumer, &status, model::now()) {
            return End::Report(Outcome::NotDue { revision: String::new() });
        }
        let Some(_worker) = self.take_worker() else { return End::NeedsWorker };
        let targets = &self.context.targets;
        let work = async { if orphans { targets.orphan(consumer).await } else { targets.remove(consumer).await } };
        match self.guarded(work).await {
            Ok(()) => End::Finalize,
            Err(error) => {
                let cause = Output::of(&lease.claim).mask(error.to_string().as_bytes(), 0);
                self.failed(format!("cannot clean up: {cause}"), String::new())
            }
        }
    }
}
