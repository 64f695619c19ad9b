//! One run of a Consumer's target.

use super::{End, Pass, Prepared, time_until};
use crate::{
    agent::{
        Run,
        attempts::Attempt,
        policy::{self, Outcome},
    },
    client::Error,
    model::{AfterWrite, Consumer},
    support::clock,
};

impl Pass<'_> {
    pub(super) async fn attempt(&mut self, prepared: Prepared, revision: String) -> Result<End, Error> {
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
            let status = self.lease.status();
            let at = policy::attempt_time(&status, self.lease.claim.at);
            self.lease.edit(|status| status.attempted_at = Some(at));
            self.lease.record(running.clone());
            self.lease.write_status(AfterWrite::Renew).await?;
            let attempt = Attempt::new(run.consumer(), at, status.observed_input.unwrap_or_default(), revision.clone());
            self.context.attempts.remember(&self.key(), attempt).await;
        } else if self.lease.has_unsent_footprint() {
            self.lease.write_lease(AfterWrite::Renew).await?;
        }
        let (targets, only_prunes) =
            (&self.context.targets, policy::is_only_pruning(run.consumer(), &self.lease.status(), clock::now()));
        let work = async { if only_prunes { targets.prune(&run).await } else { targets.apply(&run).await } };
        let applied = tokio::select! {
            applied = self.guarded(work) => applied,
            () = self.superseded(&run) => return Ok(End::Report(Outcome::Superseded)),
            never = self.raise_deadline(running) => match never {},
        };
        let inventory = self.lease.status().inventory;
        if inventory != run.consumer().status.inventory {
            self.context.attempts.remember_inventory(&self.key(), &inventory).await;
        }
        Ok(match applied {
            Ok(()) if only_prunes => End::Report(Outcome::NotDue { revision }),
            Ok(()) => {
                let log = !policy::is_routine(&self.lease.status());
                log.then(|| tracing::info!(consumer = %self.key(), revision, "applied"));
                End::Report(Outcome::Applied { revision, output: run.output() })
            }
            Err(error) => self.failed(run.mask(&error.to_string()), run.output()),
        })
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
}
