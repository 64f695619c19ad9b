//! Fetches by id the blobs that a filter has left out. Those who ask at the same time share a request.

use std::{collections::BTreeSet, sync::Arc};

use git2::Oid;
use parking_lot::Mutex;
use quick_cache::unsync::Cache;
use tokio::time::Instant;

use super::{
    Deadline, Error, ErrorKind, Objects, Repository, mirror,
    protocol::{Extent, FetchRequest},
};
use crate::support::{hash::Digest, work};

/// The most ids in one request, which then has a megabyte.
const MAX_WANTS: usize = 20_000;

#[derive(Default)]
pub struct BlobFetches {
    /// What those who wait for their turn have asked for.
    asked: Mutex<BTreeSet<Oid>>,
    turn: tokio::sync::Mutex<Failures>,
}

struct Failures {
    /// It is the answer for all who were waiting at the time.
    latest: Option<(Instant, Error)>,
    /// By a hash of the ids. Another attempt would waste a whole download.
    too_large: Cache<Digest, Error>,
}

impl Default for Failures {
    fn default() -> Self {
        Self { latest: None, too_large: Cache::new(64) }
    }
}

impl Repository {
    /// Brings these blobs into `objects`.
    pub(super) async fn fetch_blobs(
        &self,
        objects: &Arc<Objects>,
        ids: BTreeSet<Oid>,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let asked_at = Instant::now();
        self.blobs.asked.lock().extend(&ids);
        let mut failures = deadline.bound(async { Ok(self.blobs.turn.lock().await) }).await?;
        let own = lacking(objects, ids).await;
        if own.is_empty() {
            return Ok(());
        }
        let (key, others) =
            (Digest::of_parts(own.iter().map(Oid::as_bytes)), std::mem::take(&mut *self.blobs.asked.lock()));
        let shared_failure = failures.latest.as_ref().filter(|(at, _)| *at >= asked_at).map(|(_, error)| error);
        if let Some(error) = failures.too_large.get(&key).or(shared_failure) {
            return Err(error.clone());
        }
        let all = lacking(objects, others.into_iter().chain(own.iter().copied()).collect()).await;
        let mut fetched = deadline.bound(self.request(objects, &all)).await;
        if all.len() > own.len() && fetched.as_ref().is_err_and(|error| error.kind == ErrorKind::Limit) {
            fetched = deadline.bound(self.request(objects, &own)).await;
        }
        match &fetched {
            Err(error) if error.kind == ErrorKind::Limit => failures.too_large.insert(key, error.clone()),
            Err(error) => failures.latest = Some((Instant::now(), error.clone())),
            Ok(()) => {}
        }
        if fetched.as_ref().is_err_and(|error| error.kind == ErrorKind::Refused) {
            objects.give_up_filters();
        }
        fetched
    }

    async fn request(&self, objects: &Arc<Objects>, ids: &[Oid]) -> Result<(), Error> {
        let Some(mut connection) = self.connect().await else { return Ok(()) };
        for wants in ids.chunks(MAX_WANTS) {
            let request = FetchRequest { wants, haves: &[], extent: Extent::Alone };
            let (pack, length) =
                connection.download(&request, objects.directory(), self.git.limits.max_fetch_size).await?;
            let objects = objects.clone();
            mirror::index(&self.git, length, move |cancel| objects.add(pack, cancel)).await?;
        }
        match lacking(objects, ids.iter().copied().collect()).await.first() {
            Some(id) => Err(Error::new(ErrorKind::Refused, format!("it did not send the blob {id}"))),
            None => Ok(()),
        }
    }
}

async fn lacking(objects: &Arc<Objects>, ids: BTreeSet<Oid>) -> Vec<Oid> {
    let objects = objects.clone();
    work::blocking(move || ids.into_iter().filter(|id| objects.lacks(*id)).collect()).await
}
