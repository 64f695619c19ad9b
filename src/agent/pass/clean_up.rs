//! Lets go of a Consumer that is being deleted, or has moved to another agent.

use super::{Context, End, Next, PAUSE_AFTER_ERROR, Pass, after_error, attempt::guarded};
use crate::{
    agent::{
        lease::Lease,
        output::Output,
        policy::{self, RunOutcome},
        pool::Worker,
        targets::Removal,
    },
    model::{Key, LeaveRequest},
    support::{clock, work},
};

impl Pass<'_> {
    pub(super) async fn clean_up(&mut self, lease: &Lease) -> End {
        let (targets, consumer) = (&self.context.targets, &lease.claim.consumer);
        let (driver, status, now) = (targets.driver(consumer), lease.status(), clock::now());
        if let Some(wait) = lease.claim.wait.clone().filter(|_| !consumer.orphans()) {
            return End::Report(RunOutcome::Waiting(wait));
        }
        let needs_worker = match driver.plan_removal(consumer, now) {
            Removal::Waiting(wait) => return End::Report(RunOutcome::Waiting(wait)),
            Removal::OnWorker => true,
            Removal::AtOnce => false,
        };
        let has_failed =
            status.last_failure.as_ref().is_some_and(|it| Some(it.at) >= consumer.metadata.deletion_timestamp);
        // An edit, such as to `Orphan`, is tried at once.
        let is_edited = status.observed_generation != consumer.metadata.generation;
        if has_failed && !is_edited && !policy::is_due(consumer, &status, now) {
            return End::Report(RunOutcome::NotDue { revision: String::new() });
        }
        self.claim_slot = None;
        let worker = Worker::default();
        match self.tickets.worker() {
            None if needs_worker => return End::Queue,
            granted => worker.hold(granted),
        }
        self.tickets.give_up();
        let remove = async {
            targets.release_former(lease).await?;
            driver.remove(lease, &worker).await
        };
        match guarded(lease, remove).await {
            Ok(None) => End::Finalize,
            Ok(Some(wait)) => End::Report(RunOutcome::Waiting(wait)),
            Err(error) => {
                let (output, text) = (Output::of(&lease.claim), error.to_string());
                let cause =
                    work::blocking(move || format!("cannot clean up: {}", output.mask(text.as_bytes(), 0))).await;
                self.log_failure(&cause);
                End::Report(RunOutcome::Failed { message: error.message(&cause, ""), output: String::new() })
            }
        }
    }
}

/// Cleans up after a Consumer that names another agent by now.
pub(super) async fn leave(context: &Context, key: &Key) -> Next {
    let request = LeaveRequest { agent: context.claim.agent.clone(), cleaned_root: None };
    let leave = match context.client.leave(key, &request).await {
        Ok(leave) if leave.is_due => leave,
        // The new agent's success is an event.
        Ok(_) => return Next::OnNews,
        Err(error) => return after_error(context, key, &error).await,
    };
    if let Err(error) = context.targets.leave(key, &leave).await {
        tracing::warn!(consumer = %key, %error, "cannot remove what it had with this agent");
        return Next::After(30 * PAUSE_AFTER_ERROR);
    }
    let cleaned_root = context.claim.root.as_ref().map(|root| root.id.clone());
    if let Err(error) = context.client.leave(key, &LeaveRequest { cleaned_root, ..request }).await {
        return after_error(context, key, &error).await;
    }
    context.attempts.mark_gone(key).await;
    Next::Never
}
