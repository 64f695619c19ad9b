//! What the routes for looking around share: their turns, their caches and their headers.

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

/// Of the scratch space and the memory that unpacked revisions take.
const CACHED_BYTES: u64 = 512 << 20;
const RUNNING: usize = 2;
const ADMITTED: usize = 256;

/// Whatever a repository holds, a browser neither runs the answer nor keeps it.
pub const INERT: [(HeaderName, &str); 3] = [
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CONTENT_SECURITY_POLICY, "default-src 'none'; sandbox"),
    (header::CACHE_CONTROL, "no-store"),
];

pub struct Views {
    // Apart, so that unpacking a large revision does not freeze every graph.
    pub graphs: Turns,
    pub contents: Turns,
    pub layouter: Layouter,
    /// By the digest of the archive.
    pub listings: Mutex<Cache<String, Listing, BySize>>,
}

impl Views {
    pub fn new() -> Self {
        Self {
            graphs: Turns::new(),
            contents: Turns::new(),
            layouter: Layouter::new(),
            listings: Mutex::new(Cache::with_weighter(CACHED_BYTES, BySize)),
        }
    }
}

#[derive(Clone)]
pub struct BySize;

impl Weighter<String, Listing> for BySize {
    /// Each also holds a file open, and each entry takes memory, which is dearer than the disk.
    fn weight(&self, _: &String, files: &Listing) -> u64 {
        files.iter().map(|file| file.blob.size + 8 * file.path.len() as u64 + 1024).sum::<u64>().max(CACHED_BYTES / 64)
    }
}

/// Keeps readers from taking the cores and the threads that builds need.
pub struct Turns {
    admitted: Semaphore,
    running: Arc<Semaphore>,
}

impl Turns {
    fn new() -> Self {
        Self { admitted: Semaphore::new(ADMITTED), running: Arc::new(Semaphore::new(RUNNING)) }
    }

    /// Runs `work` on the blocking pool. The turn lasts as long as the work, even if the caller hangs up.
    pub async fn answer<T: Serialize>(
        &self,
        work: impl FnOnce() -> Result<T, Problem> + Send + 'static,
    ) -> Result<Response, Problem> {
        let busy = |_| Problem::new(ProblemCode::Busy, "too many such requests are waiting; try again");
        let _place = self.admitted.try_acquire().map_err(busy)?;
        let turn = self.running.clone().acquire_owned().await;
        work::blocking(move || {
            let _turn = turn;
            work().map(|answer| (INERT, Json(answer)).into_response())
        })
        .await
    }
}
