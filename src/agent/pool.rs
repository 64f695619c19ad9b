//! A limit on how much runs at once, shared fairly among namespaces.

mod fair_queue;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use fair_queue::{FairQueue, TicketId};

/// Hands out turns in the order that [`FairQueue`] decides.
pub struct Pool(Arc<Mutex<State>>);

struct State {
    queue: FairQueue,
    /// Signals each waiting ticket that its turn has come.
    waiting: HashMap<TicketId, CancellationToken>,
}

impl State {
    fn start_turns(&mut self) {
        while let Some(id) = self.queue.start_next() {
            self.waiting.remove(&id).inspect(|granted| granted.cancel());
        }
    }
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Mutex::new(State { queue: FairQueue::new(limit), waiting: HashMap::new() })))
    }

    /// Joins the queue. If there is room, the ticket is granted on return.
    pub fn ticket(&self, namespace: &str) -> Ticket {
        let (mut state, granted) = (self.0.lock(), CancellationToken::new());
        let id = state.queue.join(namespace);
        state.waiting.insert(id, granted.clone());
        state.start_turns();
        Ticket { pool: self.0.clone(), namespace: namespace.to_owned(), id, granted }
    }
}

/// A place in the queue, which becomes a turn once it is granted. Dropping it gives up either.
pub struct Ticket {
    pool: Arc<Mutex<State>>,
    namespace: String,
    id: TicketId,
    granted: CancellationToken,
}

impl Ticket {
    pub fn is_granted(&self) -> bool {
        self.granted.is_cancelled()
    }

    /// Cancel safe: the ticket keeps its place.
    pub async fn until_granted(&self) {
        self.granted.cancelled().await;
    }

    /// Puts it ahead of the other tickets of its own namespace.
    pub fn hurry(&self) {
        self.pool.lock().queue.hurry(&self.namespace, self.id);
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.pool.lock();
        state.waiting.remove(&self.id);
        state.queue.leave(&self.namespace, self.id);
        state.start_turns();
    }
}

/// The worker on which a target runs. The target gives it back early when all that is left is to wait, since
/// what it waits for may need a worker too.
#[derive(Default)]
pub struct Worker(Mutex<Option<Ticket>>);

impl Worker {
    pub fn hold(&self, granted: Option<Ticket>) {
        *self.0.lock() = granted;
    }

    pub fn release(&self) {
        self.hold(None);
    }
}
