//! One run of a Consumer's target.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;

use super::{End, Pass, prepare::PreparedRun, time_until};
use crate::{
    agent::{
        Run,
        attempts::Attempt,
        error::RunError,
        lease::Lease,
        policy::{self, RunOutcome},
    },
    client::Error,
    model::{AfterWrite, Consumer},
    support::clock,
};

impl Pass<'_> {
    pub(super) async fn attempt(
        &mut self,
        lease: &Lease,
        prepared: PreparedRun<'_>,
        revision: String,
    ) -> Result<End, Error> {
        let running = RunOutcome::Running { revision: revision.clone() };
        let (run, work) = match prepared {
            PreparedRun::Ready(run, work) => (run, work),
            PreparedRun::Unusable(message) => {
                lease.record(running);
                self.log_failure(&message);
                return Ok(End::Report(RunOutcome::Failed { message, output: String::new() }));
            }
        };
        let Some(worker) = self.tickets.worker() else { return Ok(End::Queue) };
        run.worker.hold(Some(worker));
        self.announce(lease, &revision).await?;

        let is_follow_up = policy::is_follow_up(run.consumer(), &lease.status(), clock::now());
        let applied = tokio::select! {
            applied = guarded(lease, if is_follow_up { work.follow_up(&run) } else { work.apply(&run) }) => applied,
            () = self.superseded(&run) => return Ok(End::Report(RunOutcome::Superseded)),
            never = raise_deadline(lease, running) => match never {},
        };
        let driver = self.context.targets.driver(run.consumer());
        if let Some(notes) = driver.notes(&run.consumer().status, &lease.status()) {
            self.context.attempts.remember_notes(self.key, notes).await;
        }
        Ok(End::Report(match applied {
            Ok(()) if is_follow_up => RunOutcome::NotDue { revision },
            Ok(()) => {
                if !policy::is_routine(&lease.status()) {
                    tracing::info!(consumer = %self.key, revision, "applied");
                }
                RunOutcome::Applied { revision, output: run.output().await }
            }
            Err(error) => {
                let (cause, output) = (run.mask(error.to_string()).await, run.output().await);
                self.log_failure(&cause);
                RunOutcome::Failed { message: error.message(&cause, &output), output }
            }
        }))
    }

    /// Records that an attempt begins, on the server and on disk, so that a crash counts as its failure.
    /// A routine run leaves no such record.
    async fn announce(&self, lease: &Lease, revision: &str) -> Result<(), Error> {
        let status = lease.status();
        if policy::is_routine(&status) {
            return lease.flush().await;
        }
        let at = policy::attempt_time(&status, lease.claim.at);
        lease.edit(|status| status.attempted_at = Some(at));
        lease.record(RunOutcome::Running { revision: revision.to_owned() });
        lease.write_status(AfterWrite::Renew).await?;
        let input = status.observed_input.unwrap_or_default();
        self.context
            .attempts
            .remember(self.key, Attempt::new(&lease.claim.consumer, at, input, revision.to_owned()))
            .await;
        Ok(())
    }

    pub(super) fn log_failure(&self, masked_cause: &str) {
        tracing::warn!(consumer = %self.key, cause = masked_cause, "the attempt failed");
    }

    /// Resolves when the target only waits, and there is something newer to do.
    async fn superseded(&self, run: &Run) {
        run.until_waiting().await;
        let claim = &run.lease.claim;
        let is_newer = |now: Consumer| {
            now.status.stamp != claim.stamp
                || now.metadata.generation != claim.consumer.metadata.generation
                || now.is_deleting()
                || now.has_new_request()
        };
        let watch = async {
            while !self.context.client.get::<Consumer>(self.key).await.is_ok_and(is_newer) {
                self.news.notified().await;
            }
        };
        self.context.stopping.run_until_cancelled(watch).await;
    }
}

/// A target's work, ended at `timeout`. Its panic fails one Consumer, not the agent.
pub async fn guarded<T>(lease: &Lease, work: impl Future<Output = Result<T, RunError>>) -> Result<T, RunError> {
    let timeout = lease.claim.consumer.spec.timeout;
    match tokio::time::timeout(timeout.get(), AssertUnwindSafe(work).catch_unwind()).await {
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(RunError::Panicked),
        Err(_) => Err(RunError::TimedOut(timeout)),
    }
}

/// Raises Stalled when `progressDeadline` passes during a run.
async fn raise_deadline(lease: &Lease, running: RunOutcome) -> std::convert::Infallible {
    let status = lease.status();
    if let Some(at) = policy::next_look(&lease.claim.consumer.spec, &status).filter(|_| status.attempting) {
        tokio::time::sleep(time_until(at)).await;
        lease.record(running);
        let _ = lease.write_status(AfterWrite::Renew).await;
    }
    std::future::pending().await
}
