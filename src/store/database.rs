//! All of the SQL.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;
use sqlx::{
    Connection as _, SqliteConnection, SqlitePool,
    migrate::MigrateError,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::{Cursor, Error, Logged, Secrets, Snapshot};
use crate::{
    catalog::{Catalog, History, differences},
    model::{self, Id, Key, Kind, Object},
};

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self(format!("the database failed: {error}"))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // The text of the error could quote a Secret.
        Self(format!("a stored record is not valid at column {}; restore the database from a backup", error.column()))
    }
}

/// The rows that one transaction writes. A row without a body is deleted.
pub struct Batch {
    objects: Vec<(Id, Option<String>)>,
    revisions: Vec<(Key, String, Option<String>)>,
    leases: Vec<(Key, Option<String>)>,
    pub events: Vec<Arc<Logged>>,
    time: Timestamp,
}

impl Batch {
    pub fn between(
        before: &Catalog,
        after: &Catalog,
        events: Vec<Arc<Logged>>,
        time: Timestamp,
    ) -> Result<Self, Error> {
        let mut batch = Self { objects: Vec::new(), revisions: Vec::new(), leases: Vec::new(), events, time };
        for (id, _, new) in after.changes_since(before) {
            batch.objects.push((id.clone(), new.map(serde_json::to_string).transpose()?));
        }
        for (key, old, new) in differences(&before.histories, &after.histories) {
            let mut old: BTreeMap<&str, _> =
                old.into_iter().flatten().map(|record| (&*record.revision, record)).collect();
            for record in new.into_iter().flatten() {
                if old.remove(&*record.revision).is_none_or(|was| !Arc::ptr_eq(was, record)) {
                    batch.revisions.push((key.clone(), record.revision.clone(), Some(serde_json::to_string(record)?)));
                }
            }
            batch.revisions.extend(old.into_keys().map(|revision| (key.clone(), revision.to_owned(), None)));
        }
        for (key, _, new) in differences(&before.runtimes, &after.runtimes) {
            batch.leases.push((key.clone(), new.map(serde_json::to_string).transpose()?));
        }
        Ok(batch)
    }

    /// Leases alone need not survive a power cut: an agent that finds its lease gone stops its run.
    pub fn is_durable(&self) -> bool {
        !(self.objects.is_empty() && self.revisions.is_empty() && self.events.is_empty())
    }
}

/// For reading and pruning the log.
#[derive(Clone)]
pub struct Database(SqlitePool);

/// For the writer.
pub struct Connection {
    connection: SqliteConnection,
    is_durable: bool,
    secrets: Secrets,
}

impl Database {
    pub async fn open(path: &Path, secrets: Secrets) -> Result<(Self, Connection), Error> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .pragma("secure_delete", "fast")
            .busy_timeout(Duration::from_secs(30));
        let mut connection = SqliteConnection::connect_with(&options).await?;
        sqlx::migrate!().run(&mut connection).await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => {
                Error("the database was written by a newer release of Sheaf; run that release".into())
            }
            other => Error(format!("cannot migrate the database: {other}")),
        })?;
        sqlx::query("INSERT INTO events SELECT 0, $1, $2, '' WHERE NOT EXISTS (SELECT 1 FROM events)")
            .bind(Cursor::random_tag())
            .bind(model::now().as_millisecond())
            .execute(&mut connection)
            .await?;
        let pool = SqlitePoolOptions::new().max_connections(2).connect_lazy_with(options);
        Ok((Self(pool), Connection { connection, is_durable: true, secrets }))
    }

    pub async fn tag_at(&self, position: i64) -> Result<Option<String>, Error> {
        Ok(sqlx::query_scalar("SELECT tag FROM events WHERE position = $1")
            .bind(position)
            .fetch_optional(&self.0)
            .await?)
    }

    pub async fn events_after(&self, position: i64, limit: usize) -> Result<Vec<Arc<Logged>>, Error> {
        let rows: Vec<(i64, String, String)> =
            sqlx::query_as("SELECT position, tag, body FROM events WHERE position > $1 ORDER BY position LIMIT $2")
                .bind(position)
                .bind(limit as i64)
                .fetch_all(&self.0)
                .await?;
        let logged = |(position, tag, body): (i64, String, String)| {
            Ok(Logged::new(Cursor { position, tag }, &serde_json::from_str(&body)?, body))
        };
        rows.into_iter().map(logged).collect()
    }

    /// Keeps the last event before `time`, or the one at `position` if that is later, as the anchor.
    pub async fn prune_events(&self, time: i64, position: i64) -> Result<(), Error> {
        let (oldest, expired): (i64, i64) = sqlx::query_as(
            "SELECT (SELECT MIN(position) FROM events),
                    COALESCE((SELECT position - 1 FROM events WHERE time >= $1 ORDER BY position LIMIT 1),
                             (SELECT MAX(position) FROM events))",
        )
        .bind(time)
        .fetch_one(&self.0)
        .await?;
        let anchor = expired.max(position);
        if anchor > oldest {
            sqlx::query("DELETE FROM events WHERE position < $1").bind(anchor).execute(&self.0).await?;
        }
        Ok(())
    }
}

impl Connection {
    pub async fn load(&mut self) -> Result<Snapshot, Error> {
        let mut catalog = Catalog::default();
        for kind in Kind::ALL {
            let bodies: Vec<String> = sqlx::query_scalar("SELECT body FROM objects WHERE kind = $1")
                .bind(kind.to_string())
                .fetch_all(&mut self.connection)
                .await?;
            for body in bodies {
                catalog.put(Object::deserialize(kind, &mut serde_json::Deserializer::from_str(&body))?);
            }
        }
        let mut histories: BTreeMap<Key, History> = BTreeMap::new();
        for (key, body) in self.rows("SELECT namespace, name, body FROM revisions").await? {
            histories.entry(key).or_default().push(serde_json::from_str(&body)?);
        }
        for (key, mut history) in histories {
            history.sort_by_key(|record| std::cmp::Reverse(record.created_at));
            catalog.histories.insert(key, history);
        }
        for (key, body) in self.rows("SELECT namespace, name, body FROM leases").await? {
            catalog.runtimes.insert(key, serde_json::from_str(&body)?);
        }
        let (position, tag) = sqlx::query_as("SELECT position, tag FROM events ORDER BY position DESC LIMIT 1")
            .fetch_one(&mut self.connection)
            .await?;
        Ok(Snapshot { catalog, cursor: Cursor { position, tag } })
    }

    async fn rows(&mut self, query: &'static str) -> Result<Vec<(Key, String)>, Error> {
        let rows: Vec<(String, String, String)> = sqlx::query_as(query).fetch_all(&mut self.connection).await?;
        Ok(rows.into_iter().map(|(namespace, name, body)| (Key::new(namespace, name), body)).collect())
    }

    pub async fn commit(&mut self, batch: &Batch) -> Result<(), Error> {
        if !batch.is_durable() && batch.leases.is_empty() {
            return Ok(());
        }
        if self.is_durable != batch.is_durable() {
            let pragma = if batch.is_durable() { "PRAGMA synchronous = FULL" } else { "PRAGMA synchronous = NORMAL" };
            sqlx::raw_sql(pragma).execute(&mut self.connection).await?;
            self.is_durable = batch.is_durable();
        }
        let mut transaction = self.connection.begin_with("BEGIN IMMEDIATE").await?;
        let written = write(&mut transaction, batch, self.secrets).await;
        let committed = match written {
            Ok(()) => transaction.commit().await,
            Err(error) => transaction.rollback().await.and(Err(error)),
        };
        Ok(committed?)
    }
}

async fn write(connection: &mut SqliteConnection, batch: &Batch, secrets: Secrets) -> Result<(), sqlx::Error> {
    async fn row(
        connection: &mut SqliteConnection,
        (upsert, delete): (&'static str, &'static str),
        key: &[&str],
        body: &Option<String>,
    ) -> Result<(), sqlx::Error> {
        let query = sqlx::query(if body.is_some() { upsert } else { delete });
        let values = key.iter().copied().chain(body.as_deref());
        values.fold(query, |query, value| query.bind(value)).execute(connection).await.map(drop)
    }
    for (id, body) in batch.objects.iter().filter(|(id, _)| id.kind != Kind::Secret || secrets == Secrets::Stored) {
        let queries = (
            "INSERT INTO objects VALUES ($1, $2, $3, $4) ON CONFLICT (kind, namespace, name) DO UPDATE SET body = $4",
            "DELETE FROM objects WHERE kind = $1 AND namespace = $2 AND name = $3",
        );
        row(connection, queries, &[&id.kind.to_string(), &id.key.namespace, &id.key.name], body).await?;
    }
    for (key, revision, body) in &batch.revisions {
        let queries = (
            "INSERT INTO revisions VALUES ($1, $2, $3, $4) ON CONFLICT (namespace, name, revision) DO UPDATE SET body = $4",
            "DELETE FROM revisions WHERE namespace = $1 AND name = $2 AND revision = $3",
        );
        row(connection, queries, &[&key.namespace, &key.name, revision], body).await?;
    }
    for (key, body) in &batch.leases {
        let queries = (
            "INSERT INTO leases VALUES ($1, $2, $3) ON CONFLICT (namespace, name) DO UPDATE SET body = $3",
            "DELETE FROM leases WHERE namespace = $1 AND name = $2",
        );
        row(connection, queries, &[&key.namespace, &key.name], body).await?;
    }
    for event in &batch.events {
        sqlx::query("INSERT INTO events VALUES ($1, $2, $3, $4)")
            .bind(event.cursor.position)
            .bind(&event.cursor.tag)
            .bind(batch.time.as_millisecond())
            .bind(&event.json)
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}
