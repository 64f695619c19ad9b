//! The one budget for the memory that outside input takes while it is received, parsed and merged.
//!
//! It has two pools, and the rules for them rule out a deadlock:
//!
//! - A *body* takes room as its bytes arrive. It never waits for room: it gets it, or is refused.
//! - *Work* reserves its whole estimated cost at once, and waits for that in the order of arrival.
//!   Whoever holds such a reservation must not ask for another.
//!
//! Each pool has a lane for small items and one for large ones, so that no small item waits for a large
//! one. An item that is larger than its lane takes all of it, and so runs alone.

use std::{
    pin::pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
    },
    task::{Context, Poll, Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// For commands that build without a server.
const DEFAULT_SIZE: u64 = 256 << 20;
/// Room is counted in units of this many bytes.
const UNIT: u64 = 1 << 10;
/// How often a thread that waits for room checks whether its work is still wanted.
const CANCELLATION_PERIOD: Duration = Duration::from_millis(50);

static BUDGET: OnceLock<Budget> = OnceLock::new();

/// Sizes the budget of this process. Has no effect once [`get`] has been called.
pub fn set_size(bytes: u64) {
    BUDGET.get_or_init(|| Budget::new(bytes));
}

/// The budget of this process.
pub fn get() -> &'static Budget {
    BUDGET.get_or_init(|| Budget::new(DEFAULT_SIZE))
}

pub struct Budget {
    bodies: Pool,
    work: Pool,
}

/// Room for work, which is given back when this is dropped. Keep it with the memory that it stands for.
#[must_use]
pub struct Reservation {
    _room: Option<OwnedSemaphorePermit>,
}

/// A body cannot have the room that it needs now.
#[derive(Debug, PartialEq)]
pub struct NoRoom;

impl Budget {
    /// A quarter is for bodies, and the rest for work.
    fn new(bytes: u64) -> Self {
        Self { bodies: Pool::new(bytes / 4), work: Pool::new(bytes - bytes / 4) }
    }

    /// The bytes that are taken now, by the name of their pool.
    pub fn used(&self) -> [(&'static str, u64); 2] {
        [("bodies", &self.bodies), ("work", &self.work)]
            .map(|(name, pool)| (name, pool.small.used() + pool.large.used()))
    }

    /// Whether work of this cost runs in the lane for small items.
    pub fn is_small(&self, cost: u64) -> bool {
        self.work.is_small(cost)
    }

    /// Waits for room for work that takes `cost` bytes. Cancel safe.
    pub async fn reserve(&self, cost: u64) -> Reservation {
        let lane = self.work.lane_for(cost);
        // This fails only for a closed semaphore, and none is ever closed.
        Reservation { _room: lane.free.clone().acquire_many_owned(lane.units_for(cost)).await.ok() }
    }

    /// Like [`reserve`](Self::reserve), for a thread that may block. `None` if the work was cancelled meanwhile.
    pub fn reserve_blocking(&self, cost: u64, is_cancelled: impl Fn() -> bool) -> Option<Reservation> {
        let (mut reserving, waker) = (pin!(self.reserve(cost)), Waker::from(Arc::new(Unpark(thread::current()))));
        while !is_cancelled() {
            match reserving.as_mut().poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(reservation) => return Some(reservation),
                Poll::Pending => thread::park_timeout(CANCELLATION_PERIOD),
            }
        }
        None
    }

    /// Room for a body that will have up to `length` bytes. It holds none until it grows.
    pub fn body(&self, length: u64) -> BodyRoom<'_> {
        BodyRoom::new(&self.bodies, self.bodies.lane_for(length))
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// The room that one body holds, which is given back when this is dropped.
pub struct BodyRoom<'a> {
    pool: &'a Pool,
    lane: &'a Lane,
    held: Option<OwnedSemaphorePermit>,
    /// The lane's count of refusals when [`is_wanted`](Self::is_wanted) last looked.
    refusals_seen: u64,
}

impl<'a> BodyRoom<'a> {
    fn new(pool: &'a Pool, lane: &'a Lane) -> Self {
        Self { pool, lane, held: None, refusals_seen: lane.refusals.load(Ordering::Relaxed) }
    }

    fn units(&self) -> u32 {
        self.held.as_ref().map_or(0, |held| held.num_permits() as u32)
    }

    pub fn grow_to(&mut self, bytes: u64) -> Result<(), NoRoom> {
        let more = self.lane.units_for(bytes).saturating_sub(self.units());
        let Ok(more) = self.lane.free.clone().try_acquire_many_owned(more) else {
            self.lane.refusals.fetch_add(1, Ordering::Relaxed);
            return Err(NoRoom);
        };
        match &mut self.held {
            Some(held) => held.merge(more),
            None => self.held = Some(more),
        }
        Ok(())
    }

    /// For a body that is going to wait for large work, and must not fill the lane of small ones meanwhile.
    pub fn move_to_large_lane(&mut self, bytes: u64) -> Result<(), NoRoom> {
        if !std::ptr::eq(self.lane, &self.pool.large) {
            *self = Self::new(self.pool, &self.pool.large);
        }
        self.grow_to(bytes)
    }

    /// Whether this holds room, and another body has been refused room in its lane since the last call.
    pub fn is_wanted(&mut self) -> bool {
        let refusals = self.lane.refusals.load(Ordering::Relaxed);
        std::mem::replace(&mut self.refusals_seen, refusals) != refusals && self.units() > 0
    }
}

struct Pool {
    small: Lane,
    large: Lane,
}

impl Pool {
    /// A quarter is for small items.
    fn new(bytes: u64) -> Self {
        Self { small: Lane::new(bytes / 4), large: Lane::new(bytes - bytes / 4) }
    }

    /// An item is small if two of them fit into that lane.
    fn is_small(&self, bytes: u64) -> bool {
        bytes.div_ceil(UNIT) <= u64::from(self.small.units / 2)
    }

    fn lane_for(&self, bytes: u64) -> &Lane {
        if self.is_small(bytes) { &self.small } else { &self.large }
    }
}

struct Lane {
    /// Serves those who wait in the order of their arrival.
    free: Arc<Semaphore>,
    units: u32,
    refusals: AtomicU64,
}

impl Lane {
    fn new(bytes: u64) -> Self {
        let units = (bytes / UNIT).clamp(1, u64::from(u32::MAX >> 3)) as u32;
        Self { free: Arc::new(Semaphore::new(units as usize)), units, refusals: AtomicU64::new(0) }
    }

    fn used(&self) -> u64 {
        (u64::from(self.units) - self.free.available_permits() as u64) * UNIT
    }

    fn units_for(&self, bytes: u64) -> u32 {
        bytes.div_ceil(UNIT).min(self.units.into()) as u32
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::FutureExt;

    use super::*;

    const MIB: u64 = 1 << 20;

    /// Its lanes have 48 and 144 MiB for work, and 16 and 48 MiB for bodies.
    fn budget() -> Budget {
        Budget::new(256 * MIB)
    }

    #[test]
    fn large_work_waits_in_order_and_small_work_passes_it() {
        let budget = budget();
        let first = budget.reserve(100 * MIB).now_or_never().unwrap();
        let (mut oversized, mut later) = (pin!(budget.reserve(u64::MAX)), pin!(budget.reserve(30 * MIB)));
        assert!(oversized.as_mut().now_or_never().is_none());
        assert!(later.as_mut().now_or_never().is_none(), "it would fit, but it came later");
        assert!(budget.reserve(24 * MIB).now_or_never().is_some());

        drop(first);
        let alone = oversized.now_or_never().unwrap();
        assert!(later.as_mut().now_or_never().is_none());
        assert!(budget.reserve(MIB).now_or_never().is_some());
        drop(alone);
        assert!(later.now_or_never().is_some());
    }

    #[test]
    fn a_thread_waits_until_there_is_room_or_it_is_cancelled() {
        let budget = budget();
        let held = Cell::new(budget.reserve_blocking(100 * MIB, || false));
        let checks = Cell::new(0);
        let is_second_check = || checks.replace(checks.get() + 1) == 1;
        assert!(budget.reserve_blocking(u64::MAX, is_second_check).is_none());
        assert!(budget.reserve(44 * MIB).now_or_never().is_some(), "the cancelled one has left the queue");

        checks.set(0);
        let release_while_waiting = || {
            if is_second_check() {
                held.take();
            }
            false
        };
        assert!(budget.reserve_blocking(u64::MAX, release_while_waiting).is_some());
        assert!(held.take().is_none());
    }

    #[test]
    fn a_body_holds_only_what_it_has_grown_to_and_learns_when_that_is_wanted() {
        let budget = budget();
        let [mut silent, mut first, mut second] = [(); 3].map(|()| budget.body(100 * MIB));
        assert_eq!((first.grow_to(40 * MIB), second.grow_to(8 * MIB)), (Ok(()), Ok(())));
        assert!(!first.is_wanted());
        assert_eq!(second.grow_to(9 * MIB), Err(NoRoom));
        assert_eq!([silent.is_wanted(), first.is_wanted(), first.is_wanted()], [false, true, false]);

        let mut small = budget.body(MIB);
        assert_eq!(small.grow_to(MIB), Ok(()));
        assert_eq!(small.move_to_large_lane(MIB), Err(NoRoom));
        drop(second);
        assert_eq!(first.grow_to(100 * MIB), Ok(()), "alone, it may be larger than its lane");
    }
}
