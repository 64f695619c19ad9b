//! Decides whose turn is next. A pure state machine: no clock, no tasks.
//!
//! With a limit of N, a turn starts when fewer than N are under way. A namespace that has none under way also
//! gets one as long as fewer than N namespaces have any. So:
//!
//! - one namespace alone gets all N, and never more;
//! - it takes N namespaces, whatever they run and for however long, to make another wait;
//! - at most 2N - 1 turns are under way, and with a limit of 1 that is one.

use std::collections::{BTreeMap, BTreeSet};

pub type TicketId = u64;

pub struct FairQueue {
    limit: usize,
    /// Only those with a ticket.
    namespaces: BTreeMap<String, Namespace>,
    /// Counts up, to number the tickets and to order the namespaces.
    counter: u64,
}

struct Namespace {
    running: BTreeSet<TicketId>,
    waiting: BTreeSet<(Urgency, TicketId)>,
    /// The counter when it arrived, or when one of its turns last began or ended.
    last_served: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    Hurried,
    Normal,
}

impl FairQueue {
    pub fn new(limit: usize) -> Self {
        Self { limit, namespaces: BTreeMap::new(), counter: 0 }
    }

    fn count(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    pub fn join(&mut self, namespace: &str) -> TicketId {
        let id = self.count();
        let arrive = || Namespace { running: BTreeSet::new(), waiting: BTreeSet::new(), last_served: id };
        self.namespaces.entry(namespace.to_owned()).or_insert_with(arrive).waiting.insert((Urgency::Normal, id));
        id
    }

    /// Moves a waiting ticket ahead within its namespace. No other namespace waits longer for it.
    pub fn hurry(&mut self, namespace: &str, id: TicketId) {
        if let Some(own) = self.namespaces.get_mut(namespace)
            && own.waiting.remove(&(Urgency::Normal, id))
        {
            own.waiting.insert((Urgency::Hurried, id));
        }
    }

    /// Ends a ticket's turn, or its wait.
    pub fn leave(&mut self, namespace: &str, id: TicketId) {
        let now = self.count();
        let Some(own) = self.namespaces.get_mut(namespace) else { return };
        if own.running.remove(&id) {
            own.last_served = now;
        }
        own.waiting.remove(&(Urgency::Hurried, id));
        own.waiting.remove(&(Urgency::Normal, id));
        if own.running.is_empty() && own.waiting.is_empty() {
            self.namespaces.remove(namespace);
        }
    }

    /// Starts one turn if the limit allows: in the namespace with the fewest under way, and among those in the
    /// one that was served longest ago.
    pub fn start_next(&mut self) -> Option<TicketId> {
        let now = self.count();
        let counts = self.namespaces.values().map(|namespace| namespace.running.len()).filter(|count| *count > 0);
        let (turns, busy_namespaces) = counts.fold((0, 0), |(turns, busy), count| (turns + count, busy + 1));
        let candidates = self.namespaces.values_mut().filter(|namespace| !namespace.waiting.is_empty());
        let next = candidates.min_by_key(|namespace| (namespace.running.len(), namespace.last_served))?;
        let used = if next.running.is_empty() { busy_namespaces } else { turns };
        if used >= self.limit {
            return None;
        }
        let (_, id) = next.waiting.pop_first()?;
        next.running.insert(id);
        next.last_served = now;
        Some(id)
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.namespaces.is_empty()
    }
}
