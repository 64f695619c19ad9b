//! Lets go of a Consumer that is being deleted, or has moved to another agent.

use super::{Context, End, Next, PAUSE_AFTER_ERROR, Pass, after_error};
use crate::{
    agent::{
        output::Output,
        policy::{self, Outcome},
    },
    model::{Key, LeaveRequest},
    support::clock,
};

impl Pass<'_> {
    pub(super) async fn clean_up(&mut self) -> End {
        let (lease, now) = (self.lease.clone(), clock::now());
        let (consumer, status) = (&lease.claim.consumer, lease.status());
        let wait = lease.claim.wait.clone().or_else(|| policy::deletion_pause(consumer, now));
        if let Some(wait) = wait.filter(|_| !consumer.orphans()) {
            return End::Report(Outcome::Waiting(wait));
        }
        let has_failed =
            status.last_failure.as_ref().is_some_and(|it| Some(it.at) >= consumer.metadata.deletion_timestamp);
        // An edit, such as to `Orphan`, is tried at once.
        let is_edited = status.observed_generation != consumer.metadata.generation;
        if has_failed && !is_edited && !policy::is_due(consumer, &status, now) {
            return End::Report(Outcome::NotDue { revision: String::new() });
        }
        // Leaving everything in place must not wait behind hung targets.
        let worker = self.take_worker();
        if worker.is_none() && !(consumer.orphans() && status.inventory.is_empty()) {
            return End::NeedsWorker;
        }
        match self.guarded(self.context.targets.remove(&lease)).await {
            Ok(None) => End::Finalize,
            Ok(Some(wait)) => End::Report(Outcome::Waiting(wait)),
            Err(error) => {
                let cause = Output::of(&lease.claim).mask(error.to_string().as_bytes(), 0);
                self.failed(format!("cannot clean up: {cause}"), String::new())
            }
        }
    }
}

/// Cleans up the directory, if any, of a Consumer that names another agent by now.
pub(super) async fn leave(context: &Context, key: &Key) -> Next {
    let request = LeaveRequest { agent: context.claim.agent.clone(), cleaned_root: None };
    let leave = match context.client.leave(key, &request).await {
        Ok(leave) if leave.is_due => leave,
        // The new agent's success is an event.
        Ok(_) => return Next::OnNews,
        Err(error) => return after_error(context, key, &error).await,
    };
    if let Err(error) = context.targets.leave(key, &request.agent, leave).await {
        tracing::warn!(consumer = %key, %error, "cannot remove the directory that it had with this agent");
        return Next::After(30 * PAUSE_AFTER_ERROR);
    }
    let cleaned_root = context.claim.root.as_ref().map(|root| root.id.clone());
    if let Err(error) = context.client.leave(key, &LeaveRequest { cleaned_root, ..request }).await {
        return after_error(context, key, &error).await;
    }
    context.attempts.mark_gone(key).await;
    Next::Never
}
