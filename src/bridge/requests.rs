//! Runs the requests about many objects: one at a time for each, a few at a time in all, and each object with its own backoff.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::{task::JoinSet, time::Instant};

use crate::support::{backoff::Backoff, queue::Queue};

const CONCURRENT: usize = 16;
/// Objects whose requests hang and fail must leave room for the others.
const CONCURRENT_RETRIES: usize = CONCURRENT / 2;
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(250), longest: Duration::from_secs(10) };
/// An object that has needed no pause for this long starts again with the shortest.
const FAILURES_EXPIRE: Duration = Duration::from_secs(30);

pub struct Requests<K, T> {
    queue: Queue<K>,
    running: JoinSet<(K, T)>,
    pauses: BTreeMap<K, Pause>,
    /// The running requests that follow a pause.
    retrying: BTreeSet<K>,
    /// The running requests whose answers are no longer wanted.
    abandoned: BTreeSet<K>,
}

struct Pause {
    failures: u32,
    until: Instant,
    /// The retry that follows it has yet to be made.
    is_pending: bool,
}

pub enum Step<K, T> {
    /// Follow this with `start` or `skip`. It is a retry if the object's pause has just ended.
    Due {
        key: K,
        is_retry: bool,
    },
    Answered(K, T),
}

impl<K, T> Default for Requests<K, T> {
    fn default() -> Self {
        Self {
            queue: Queue::default(),
            running: JoinSet::new(),
            pauses: BTreeMap::new(),
            retrying: BTreeSet::new(),
            abandoned: BTreeSet::new(),
        }
    }
}

impl<K: Ord + Clone + Send + 'static, T: Send + 'static> Requests<K, T> {
    /// Makes the object due, behind those that are due already. That does not end its pause.
    pub fn wake(&mut self, key: K) {
        self.queue.schedule(key, Instant::now());
    }

    pub fn wake_at(&mut self, key: K, at: Instant) {
        self.queue.schedule(key, at);
    }

    /// Plans a retry after a pause that grows each time, unless one is planned already.
    pub fn back_off(&mut self, key: K) {
        let (now, last) = (Instant::now(), self.pauses.get(&key));
        if !last.is_some_and(|pause| pause.is_pending) {
            let failures =
                1 + last.filter(|pause| now < pause.until + FAILURES_EXPIRE).map_or(0, |pause| pause.failures);
            let until = now + BACKOFF.after(failures);
            self.pauses.insert(key.clone(), Pause { failures, until, is_pending: true });
            self.queue.schedule(key, until);
        }
    }

    /// Forgets the object's failures, after a request has succeeded.
    pub fn recover(&mut self, key: &K) {
        self.pauses.remove(key);
    }

    /// Drops what is planned for the object, and the answer to a request that is under way.
    pub fn forget(&mut self, key: &K) {
        self.queue.cancel(key);
        self.pauses.remove(key);
        if self.queue.is_running(key) {
            self.abandoned.insert(key.clone());
        }
    }

    pub fn start(&mut self, key: K, request: impl Future<Output = T> + Send + 'static) {
        self.running.spawn(async move { (key, request.await) });
    }

    /// Ends the turn of an object that needs no request.
    pub fn skip(&mut self, key: &K) {
        self.queue.done(key);
        self.retrying.remove(key);
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Step<K, T> {
        loop {
            tokio::select! {
                key = self.queue.next(), if self.running.len() < CONCURRENT => {
                    if let Some(step) = self.admit(key) {
                        return step;
                    }
                }
                Some(ended) = self.running.join_next() => match ended {
                    Ok((key, answer)) => {
                        self.skip(&key);
                        if !self.abandoned.remove(&key) {
                            return Step::Answered(key, answer);
                        }
                    }
                    Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                    // The runtime is shutting down.
                    Err(_) => std::future::pending().await,
                },
            }
        }
    }

    /// `None` for a retry that finds no room, and is put off.
    fn admit(&mut self, key: K) -> Option<Step<K, T>> {
        let Some(pause) = self.pauses.get_mut(&key).filter(|pause| pause.is_pending) else {
            return Some(Step::Due { key, is_retry: false });
        };
        if Instant::now() < pause.until {
            self.queue.schedule(key.clone(), pause.until);
            return Some(Step::Due { key, is_retry: false });
        }
        if self.retrying.len() >= CONCURRENT_RETRIES {
            pause.until = Instant::now() + BACKOFF.after(1);
            self.queue.schedule(key.clone(), pause.until);
            self.queue.done(&key);
            return None;
        }
        pause.is_pending = false;
        self.retrying.insert(key.clone());
        Some(Step::Due { key, is_retry: true })
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use tokio::time::timeout;

    use super::*;

    const PATIENCE: Duration = Duration::from_secs(20);

    async fn due(requests: &mut Requests<usize, ()>) -> Option<(usize, bool)> {
        match timeout(PATIENCE, requests.next()).await.ok()? {
            Step::Due { key, is_retry } => Some((key, is_retry)),
            Step::Answered(key, ()) => panic!("{key} was answered"),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_grow_for_one_object_alone_and_news_does_not_end_them() {
        let mut requests = Requests::default();
        for least in [125, 250, 500, 1000, 2000, 4000, 5000, 5000] {
            let failed_at = Instant::now();
            requests.back_off(1);
            requests.wake(1);
            assert_eq!(due(&mut requests).await, Some((1, false)));
            requests.skip(&1);
            assert_eq!(due(&mut requests).await, Some((1, true)));
            requests.skip(&1);
            assert!((least..=2 * least + 1).contains(&failed_at.elapsed().as_millis()), "{least}");
        }
        requests.back_off(1);
        requests.back_off(2);
        assert_eq!(due(&mut requests).await, Some((2, true)));
    }

    #[tokio::test(start_paused = true)]
    async fn retries_that_hang_leave_room_for_other_objects() {
        let mut requests = Requests::default();
        (0..2 * CONCURRENT).for_each(|key| requests.back_off(key));
        while let Some((key, _)) = due(&mut requests).await {
            requests.start(key, pending());
        }
        requests.wake(100);
        assert_eq!(due(&mut requests).await, Some((100, false)));
    }

    #[tokio::test(start_paused = true)]
    async fn the_answer_about_an_object_that_was_deleted_meanwhile_is_dropped() {
        let mut requests = Requests::default();
        requests.wake(1);
        due(&mut requests).await.unwrap();
        requests.start(1, ready(()));
        requests.forget(&1);
        requests.wake(1);
        assert_eq!(due(&mut requests).await, Some((1, false)));
        requests.start(1, ready(()));
        assert!(matches!(requests.next().await, Step::Answered(1, ())));
    }
}
