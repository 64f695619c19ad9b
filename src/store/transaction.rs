//! The writer's connection, and how a transaction begins and ends in each database.

use std::time::Duration;

use super::{
    Cursor, Error,
    database::{Connection, Database, Value},
    log::JOURNAL,
    reserve::DiskReserve,
    rows::Batch,
};
use crate::support::clock;

/// One lock orders all transactions, so positions in the logs are taken in the order of the commits.
/// Its number is a table's, which keeps schemas apart. A commit must outlive a crash, since other
/// replicas act on it.
const BEGIN_SHARED: &str = "
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL lock_timeout = '1s';
    SET LOCAL idle_in_transaction_session_timeout = '10s';
    SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
    SELECT pg_advisory_xact_lock('journal'::regclass::oid::bigint)";

/// A replica that is paused or cut off while it holds the lock would stop all the others. This also
/// ends one that stalls within a message, which the timeout above does not; but only in the same role.
const END_STALLED_HOLDER: &str = "
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND granted AND classid = 0 AND objid = 'journal'::regclass::oid
      AND datname = current_database() AND wait_event_type = 'Client'
      AND state_change < clock_timestamp() - make_interval(secs => $1)";

const STALLED_AFTER: Duration = Duration::from_secs(5);
const LOCK_ATTEMPTS: u32 = 20;

/// Begins a transaction that no other runs beside, in PostgreSQL.
pub async fn begin_shared(connection: &mut Connection) -> Result<(), Error> {
    for _ in 0..LOCK_ATTEMPTS {
        let Err(error) = connection.script(BEGIN_SHARED).await else { return Ok(()) };
        // Only a connection that still works can have failed at the lock.
        connection.script("ROLLBACK").await.map_err(|_| error)?;
        connection.execute(END_STALLED_HOLDER, &[Value::Integer(STALLED_AFTER.as_secs() as i64)]).await?;
    }
    Err(Error("the database's write lock did not come free; see pg_locks for who holds it".into()))
}

pub struct Session {
    database: Database,
    connection: Option<Connection>,
    /// This field and the next are used only with SQLite.
    reserve: Option<DiskReserve>,
    syncs_commits: bool,
}

impl Session {
    pub fn new(database: Database, reserve: Option<DiskReserve>) -> Self {
        Self { database, connection: None, reserve, syncs_commits: true }
    }

    pub fn is_shared(&self) -> bool {
        self.database.is_shared()
    }

    pub async fn connection(&mut self) -> Result<&mut Connection, Error> {
        let connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.database.private_connection().await?,
        };
        Ok(self.connection.insert(connection))
    }

    pub async fn begin(&mut self) -> Result<&mut Connection, Error> {
        match self.is_shared() {
            true => begin_shared(self.connection().await?).await?,
            false => self.connection().await?.script("BEGIN IMMEDIATE").await?,
        }
        self.connection().await
    }

    /// Call this after any error, so that the next transaction starts clean.
    pub async fn abandon(&mut self) {
        match (&mut self.connection, self.database.is_shared()) {
            // On a full disk, a new connection might not open.
            (Some(connection), false) => drop(connection.script("ROLLBACK").await),
            _ => self.connection = None,
        }
    }

    /// Ends the open transaction with `batch`, and enters that in the journal after `version`.
    pub async fn commit_shared(&mut self, batch: &Batch, version: &Cursor) -> Result<Cursor, Error> {
        let connection = self.connection().await?;
        if batch.is_empty() {
            return connection.script("COMMIT").await.map(|()| version.clone());
        }
        let next = Cursor { position: version.position + 1, tag: Cursor::random_tag() };
        batch.write(connection).await?;
        let entry = (next.position, next.tag.clone(), clock::now().as_millisecond(), serde_json::to_string(batch)?);
        JOURNAL.append(connection, &[entry]).await?;
        connection.script("NOTIFY sheaf, 'journal'; COMMIT").await?;
        Ok(next)
    }

    /// Writes `batch` in a transaction of its own, in SQLite.
    pub async fn commit_alone(&mut self, batch: &Batch) -> Result<(), Error> {
        if batch.is_empty() {
            return Ok(());
        }
        if let Some(reserve) = &mut self.reserve {
            reserve.hold().await;
        }
        let Err(error) = self.try_commit_alone(batch).await else { return Ok(()) };
        self.abandon().await;
        match &mut self.reserve {
            Some(reserve) => reserve.release().await.then_some(()).ok_or(error)?,
            None => return Err(error),
        }
        self.try_commit_alone(batch).await
    }

    async fn try_commit_alone(&mut self, batch: &Batch) -> Result<(), Error> {
        if self.syncs_commits != batch.is_news() {
            let pragma = if batch.is_news() { "PRAGMA synchronous = FULL" } else { "PRAGMA synchronous = NORMAL" };
            self.connection().await?.script(pragma).await?;
            self.syncs_commits = batch.is_news();
        }
        let connection = self.begin().await?;
        batch.write(connection).await?;
        connection.script("COMMIT").await
    }
}
