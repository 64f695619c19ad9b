//! A claimed Consumer: its status as the agent has it, and the writes that keep the lease.

use std::time::Duration;

use tokio::{
    sync::Mutex,
    time::{Instant, sleep, timeout_at},
};

use super::policy::{self, Outcome};
use crate::{
    client::{Client, Error},
    model::{self, AfterWrite, Claim, ConsumerStatus, StatusWrite},
};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub struct Lease {
    client: Client,
    pub claim: Claim,
    duration: Duration,
    requeue_dependency: model::Duration,
    status: parking_lot::Mutex<ConsumerStatus>,
    /// When the lease was last extended, or a moment before. Held during a write, to keep them in order.
    renewed: Mutex<Instant>,
}

impl Lease {
    pub fn new(
        client: Client,
        claim: Claim,
        asked_at: Instant,
        duration: Duration,
        requeue_dependency: model::Duration,
    ) -> Self {
        let status = parking_lot::Mutex::new(policy::catch_up(&claim.consumer, model::now()));
        Self { client, claim, duration, requeue_dependency, status, renewed: Mutex::new(asked_at) }
    }

    pub fn status(&self) -> ConsumerStatus {
        self.status.lock().clone()
    }

    pub fn edit(&self, edit: impl FnOnce(&mut ConsumerStatus)) {
        edit(&mut self.status.lock());
    }

    /// Applies the policy to the status here. A write makes it known.
    pub fn record(&self, outcome: Outcome) {
        self.edit(|status| {
            *status =
                policy::decide(&self.claim.consumer, status.clone(), outcome, self.requeue_dependency, model::now());
        });
    }

    pub async fn write_status(&self, then: AfterWrite) -> Result<(), Error> {
        self.write(true, then).await
    }

    /// Gives the lease up without a status, whatever the generation is by now.
    pub async fn end(&self, then: AfterWrite) -> Result<(), Error> {
        self.write(false, then).await
    }

    /// Tries for as long as the lease lasts, which carries a result over a restart of the server.
    async fn write(&self, with_status: bool, then: AfterWrite) -> Result<(), Error> {
        let mut renewed = self.renewed.lock().await;
        let write = StatusWrite { lease: self.claim.lease.clone(), status: with_status.then(|| self.status()), then };
        let key = self.claim.consumer.metadata.key();
        loop {
            let sent = Instant::now();
            match self.client.write_status(&key, &write).await {
                Err(error) if error.is_transient() && renewed.elapsed() < self.duration => sleep(RETRY_PAUSE).await,
                written => return written.inspect(|()| *renewed = sent),
            }
        }
    }

    /// Renews the lease, and returns only once it is lost: a little before anyone else could take it.
    pub async fn keep(&self) -> Error {
        let mut last = *self.renewed.lock().await;
        loop {
            tokio::time::sleep_until(last + self.duration / 4).await;
            let renewal = async {
                self.write(false, AfterWrite::Renew).await?;
                Ok(*self.renewed.lock().await)
            };
            match timeout_at(last + self.duration.mul_f64(0.9), renewal).await {
                Ok(Ok(renewed)) => last = renewed,
                Ok(Err(error)) => return error,
                Err(_) => return Error::Unreachable { url: "the server".into(), cause: "the lease ran out".into() },
            }
        }
    }
}
