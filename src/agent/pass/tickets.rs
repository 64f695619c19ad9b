//! A pass's places in the queues for a renderer and for a worker.
//!
//! A pass may hold a worker while it waits for a renderer, but never the other way round, so the two cannot
//! deadlock.

use std::time::Duration;

use tokio::sync::Notify;

use super::Context;
use crate::agent::pool::Ticket;

/// The longest that a pass keeps its lease while it waits for a renderer.
const MAX_WAIT_WITH_LEASE: Duration = Duration::from_secs(5);

pub struct Tickets<'a> {
    context: &'a Context,
    namespace: &'a str,
    renderer: Option<Ticket>,
    worker: Option<Ticket>,
}

impl<'a> Tickets<'a> {
    pub fn new(context: &'a Context, namespace: &'a str) -> Self {
        Self { context, namespace, renderer: None, worker: None }
    }

    /// A turn to render, or `None` if the pass must queue. Most renders are short, so it waits a little first,
    /// which saves a claim.
    pub async fn renderer(&mut self, news: &Notify) -> Option<Ticket> {
        self.renderer.get_or_insert_with(|| self.context.renderers.ticket(self.namespace));
        let patience = MAX_WAIT_WITH_LEASE.min(self.context.claim.lease_duration.get() / 5);
        tokio::select! {
            biased;
            () = self.context.stopping.cancelled() => None,
            () = self.until_granted() => self.renderer.take(),
            () = tokio::time::sleep(patience) => None,
            () = news.notified() => {
                // The claim is out of date. Passing the news on ends the queueing at once, for a new claim.
                news.notify_one();
                None
            }
        }
    }

    /// A turn to run the target, or `None` if the pass must queue. It does not wait, since it would hold the
    /// unpacked artifact and the render meanwhile.
    pub fn worker(&mut self) -> Option<Ticket> {
        self.renderer = None;
        self.worker.get_or_insert_with(|| self.context.workers.ticket(self.namespace));
        self.worker.take_if(|ticket| ticket.is_granted() && !self.context.stopping.is_cancelled())
    }

    /// Resolves when the turn has come that was last asked for.
    pub async fn until_granted(&self) {
        match (&self.renderer, &self.worker) {
            (Some(renderer), Some(worker)) => {
                tokio::select! {
                    () = renderer.until_granted() => {}
                    // The worker is idle from now until the render is done.
                    () = worker.until_granted() => renderer.hurry(),
                }
                renderer.until_granted().await;
            }
            (Some(ticket), None) | (None, Some(ticket)) => ticket.until_granted().await,
            (None, None) => {}
        }
    }

    pub fn give_up(&mut self) {
        (self.renderer, self.worker) = (None, None);
    }
}
