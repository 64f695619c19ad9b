//! Gives builds their threads, so that long ones cannot keep short ones waiting.
//!
//! A build starts in the short lane. If it goes on, it moves to the long one, or is stopped until that has room.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use tokio::{
    sync::Semaphore,
    task::{AbortHandle, JoinSet},
    time::timeout,
};
use tracing::{Instrument, Span};

use super::Builder;
use crate::{
    bundler::plan::{BuildOutcome, Job, WaveId},
    model::Key,
    support::{cancel::Cancel, metrics::METRICS, work},
};

/// In each lane. Builds mostly wait for the disk to sync, so more run at once than there are cores.
const BUILDS_PER_CORE: usize = 4;
const SHORT_BUILD: Duration = Duration::from_millis(500);

type Lane = Arc<Semaphore>;

fn lane() -> Lane {
    Arc::new(Semaphore::new(BUILDS_PER_CORE * *work::CORES))
}

/// The builds under way. Dropping this cancels them.
pub struct Builds {
    builder: Arc<Builder>,
    short: Lane,
    long: Lane,
    /// A wave's builds first pass a lane of its own, so that a large wave cannot fill the short lane's queue.
    running: BTreeMap<WaveId, (Lane, BTreeMap<Key, AbortHandle>)>,
    tasks: JoinSet<Option<(WaveId, Key, BuildOutcome)>>,
}

impl Builds {
    pub fn new(builder: Arc<Builder>) -> Self {
        Self { builder, short: lane(), long: lane(), running: BTreeMap::new(), tasks: JoinSet::new() }
    }

    pub fn start(&mut self, wave: WaveId, job: Job) {
        let key = job.bundle.metadata.key();
        let span = tracing::info_span!("wave", number = wave, bundle = %key);
        let (own_lane, builds) = self.running.entry(wave).or_insert_with(|| (lane(), BTreeMap::new()));
        let lanes = [own_lane.clone(), self.short.clone(), self.long.clone()];
        let (building, built) = (build(self.builder.clone(), Arc::new(job), lanes), key.clone());
        builds.insert(key, self.tasks.spawn(async move { Some((wave, built, building.await?)) }.instrument(span)));
    }

    pub fn cancel(&mut self, wave: WaveId, key: &Key) {
        if let Some(task) = self.remove(wave, key) {
            tracing::debug!(bundle = %key, "cancelling a build");
            task.abort();
            METRICS.builds_cancelled.inc();
        }
    }

    fn remove(&mut self, wave: WaveId, key: &Key) -> Option<AbortHandle> {
        let (_, builds) = self.running.get_mut(&wave)?;
        let task = builds.remove(key);
        if builds.is_empty() {
            self.running.remove(&wave);
        }
        task
    }

    /// The next build to end, or nothing if none is under way. Cancel safe.
    pub async fn next(&mut self) -> Option<(WaveId, Key, BuildOutcome)> {
        loop {
            match self.tasks.join_next().await? {
                Ok(Some((wave, key, outcome))) => {
                    self.remove(wave, &key);
                    return Some((wave, key, outcome));
                }
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                _ => {}
            }
        }
    }
}

async fn build(builder: Arc<Builder>, job: Arc<Job>, [own_lane, short, long]: [Lane; 3]) -> Option<BuildOutcome> {
    let attempt = async |cancel: &Cancel| {
        let (builder, job, cancel, span) = (builder.clone(), job.clone(), cancel.clone(), Span::current());
        let _cancel_if_dropped = cancel.set_on_drop();
        work::blocking(move || span.in_scope(|| builder.run(&job, &cancel))).await
    };
    let places = (own_lane.acquire().await, short.acquire().await);
    let cancel = Cancel::default();
    let mut first = pin!(attempt(&cancel));
    if let Ok(outcome) = timeout(SHORT_BUILD, &mut first).await {
        return outcome;
    }
    if let Ok(_place) = long.try_acquire() {
        drop(places);
        return first.await;
    }
    // The runs that it has compressed are kept for its second start.
    cancel.set();
    if let Some(outcome) = first.await {
        return Some(outcome);
    }
    drop(places);
    let _place = long.acquire().await;
    attempt(&Cancel::default()).await
}
