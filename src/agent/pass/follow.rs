//! A look at a Consumer whose target Flux runs. It holds no worker, and waits for nothing.

use super::{End, Pass};
use crate::{
    agent::{
        attempts::Attempt,
        lease::Lease,
        policy::{self, RunOutcome},
    },
    client::Error,
    model::AfterWrite,
    support::clock,
};

impl Pass<'_> {
    pub(super) async fn follow_flux(&self, lease: &Lease, forgotten: Option<Attempt>) -> Result<End, Error> {
        let (claim, mut status) = (&lease.claim, lease.status());
        policy::flux::observe(claim, &mut status);
        let held_back = forgotten.and_then(|attempt| attempt.hold_back(claim, &status));
        let outcome = policy::flux::follow(claim, &mut status, held_back.or(claim.wait.clone()), clock::now());
        let begun = status.attempted_at.filter(|_| status.attempted_at != claim.consumer.status.attempted_at);
        lease.edit(|before| *before = status.clone());
        match &outcome {
            RunOutcome::Failed { message, .. } => self.log_failure(message),
            RunOutcome::Applied { revision, .. } if !policy::is_routine(&status) => {
                tracing::info!(consumer = %self.key, revision, "applied");
            }
            _ => {}
        }
        // The attempt may be remembered only once the server has it, or it would look like one that a restore has lost.
        if let (Some(at), Some(input), RunOutcome::Running { revision }) = (begun, status.observed_input, &outcome) {
            lease.record(outcome.clone());
            lease.write_status(AfterWrite::Renew).await?;
            self.context.attempts.remember(self.key, Attempt::new(&claim.consumer, at, input, revision.clone())).await;
        }
        Ok(End::Report(outcome))
    }
}
