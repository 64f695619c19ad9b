//! Objects, the event log and artifact files.
//!
//! Readers take a snapshot from memory. A writer gives a function that edits a copy of the newest
//! snapshot; the difference is committed with its events, and only then becomes visible.

mod artifacts;
mod database;
mod edit;
mod log;
mod writer;

use std::{path::Path, sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot, watch};

pub use artifacts::Artifacts;
pub use edit::{apply, delete, request_run};
pub use log::{Cursor, Logged};

use crate::catalog::Catalog;
use database::Database;
use log::Recent;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Where Secrets are kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Secrets {
    Stored,
    /// Someone else has them, and gives them again after a restart.
    InMemory,
}

/// The stored state, and the last event that it reflects.
#[derive(Clone)]
pub struct Snapshot {
    pub catalog: Catalog,
    pub cursor: Cursor,
}

#[derive(Clone)]
pub struct Store {
    database: Database,
    jobs: mpsc::Sender<writer::Job>,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    recent: Arc<Recent>,
}

impl Store {
    /// Opens the SQLite database at `path`, creating and migrating it as needed.
    pub async fn open(path: &Path, secrets: Secrets) -> Result<Self, Error> {
        let (database, mut connection) = Database::open(path, secrets).await?;
        let (publish, snapshots) = watch::channel(Arc::new(connection.load().await?));
        let (jobs, queue) = mpsc::channel(writer::MAX_BATCH);
        let recent = Arc::new(Recent::default());
        tokio::spawn(writer::run(connection, queue, publish, recent.clone()));
        Ok(Self { database, jobs, snapshots, recent })
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// Tells of each commit that changed an object or a history.
    pub fn watch(&self) -> watch::Receiver<Arc<Snapshot>> {
        self.snapshots.clone()
    }

    /// Applies `edit` in one durable transaction. If it fails, nothing changes.
    ///
    /// Once queued, the edit goes ahead even if this future is dropped.
    pub async fn write<T, E>(&self, edit: impl FnOnce(&mut Catalog) -> Result<T, E> + Send + 'static) -> Result<T, E>
    where
        T: Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let job: writer::Job = Box::new(move |catalog| {
            let mut edited = catalog.clone();
            let result = edit(&mut edited);
            if result.is_ok() {
                *catalog = edited;
            }
            Box::new(move |committed| drop(reply.send(committed.map_err(E::from).and(result))))
        });
        let stopped = || Error("the store has stopped".into());
        self.jobs.send(job).await.map_err(|_| stopped())?;
        answer.await.map_err(|_| stopped())?
    }

    /// The position of a cursor that a client brings, if every event after it is still here.
    pub async fn position_of(&self, cursor: &str) -> Result<Option<i64>, Error> {
        let (position, tag) = match Cursor::parse(cursor) {
            Some(cursor) if cursor == self.snapshot().cursor => return Ok(Some(cursor.position)),
            Some(cursor) => (cursor.position, Some(cursor.tag)),
            None if cursor == "0" => (0, None),
            None => return Ok(None),
        };
        let stored = self.database.tag_at(position).await?;
        Ok(stored.filter(|stored| tag.is_none_or(|tag| tag == *stored)).map(|_| position))
    }

    /// The next events after `position`, which must be behind the snapshot. None if they are pruned.
    pub async fn events_after(&self, position: i64) -> Result<Option<Vec<Arc<Logged>>>, Error> {
        let mut events = match self.recent.after(position) {
            Some(events) => events,
            None => self.database.events_after(position, log::PAGE).await?,
        };
        // The database is ahead of the snapshot for a moment, and no event may outrun its change.
        let visible = self.snapshot().cursor.position;
        events.retain(|event| event.cursor.position <= visible);
        Ok(events.first().is_some_and(|first| first.cursor.position == position + 1).then_some(events))
    }

    /// Drops the events that are older than `age` or not among the newest `count`.
    pub async fn prune_events(&self, age: Duration, count: u32) -> Result<(), Error> {
        let before = crate::model::now().as_millisecond().saturating_sub_unsigned(age.as_millis() as u64);
        self.database.prune_events(before, self.snapshot().cursor.position - i64::from(count)).await
    }

    pub async fn is_healthy(&self) -> bool {
        !self.jobs.is_closed() && self.database.tag_at(0).await.is_ok()
    }
}
