//! What the routes for looking around share: their limit on concurrent work, their caches and their headers.

use std::sync::Arc;

use axum::{
    Json,
    http::{HeaderName, header},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use quick_cache::{Weighter, unsync::Cache};
use serde::Serialize;
use tokio::sync::Semaphore;

use super::problem::Problem;
use crate::{api::dashboard::Layouter, content::compose::Listing, model::ProblemCode, support::work};

/// The most scratch space and memory that the cached, unpacked revisions take together.
const CACHED_BYTES: u64 = 512 << 20;
const MAX_RUNNING: usize = 2;
/// Running and waiting together.
const MAX_ADMITTED: usize = 256;

/// Headers that keep a browser from running or caching an answer, which may hold any text from a repository.
pub const INERT: [(HeaderName, &str); 3] = [
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct Views {
    // Each has its own limiter, so that unpacking a large revision does not freeze every graph.
    pub graphs: WorkLimiter,
    pub contents: WorkLimiter,
    pub layouter: Layouter,
    /// By the digest of the archive.
    pub listings: Mutex<Cache<String, Listing, BySize>>,
}

impl Views {
    pub fn new() -> Self {
        Self {
            graphs: WorkLimiter::new(),
            contents: WorkLimiter::new(),
            layouter: Layouter::new(),
            listings: Mutex::new(Cache::with_weighter(CACHED_BYTES, BySize)),
        }
    }
}

#[derive(Clone)]
pub struct BySize;

impl Weighter<String, Listing> for BySize {
    /// Paths weigh more than file contents, since they are in memory. Each listing also holds a file open,
    /// so the least weight keeps their number to 64.
    fn weight(&self, _: &String, files: &Listing) -> u64 {
        files.iter().map(|file| file.blob.size + 8 * file.path.len() as u64 + 1024).sum::<u64>().max(CACHED_BYTES / 64)
    }
}

/// Keeps readers from taking the cores and the threads that builds need.
pub struct WorkLimiter {
    admitted: Semaphore,
    running: Arc<Semaphore>,
}

impl WorkLimiter {
    fn new() -> Self {
        Self { admitted: Semaphore::new(MAX_ADMITTED), running: Arc::new(Semaphore::new(MAX_RUNNING)) }
    }

    /// Runs `work` on the blocking pool. It counts as running until it ends, even if the caller hangs up.
    pub async fn answer<T: Serialize>(
        &self,
        work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<Response, Problem> {
        let busy = |_| Problem::new(ProblemCode::Busy, "too many such requests are waiting; try again");
        let _place = self.admitted.try_acquire().map_err(busy)?;
        let slot = self.running.clone().acquire_owned().await;
        work::blocking(move || {
            let _slot = slot;
            work().map(|answer| (INERT, Json(answer)).into_response())
        })
        .await
    }
}
