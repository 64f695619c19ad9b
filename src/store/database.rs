//! SQLite and PostgreSQL behind one kind of connection.

use std::{path::Path, time::Duration};

use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection as _, FromRow, PgPool, Postgres, Sqlite, SqlitePool,
    migrate::MigrateError,
    pool::{PoolConnection, PoolOptions},
    postgres::{PgConnectOptions, PgConnection, PgRow, PgSslMode},
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqliteRow, SqliteSynchronous},
};

use url::Url;

use super::{Error, migrations};
use crate::support::net;

/// A network that has gone silent must not hold a statement for ever.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Three replicas then fit into the 20 connections that PgBouncer's pool has by default.
const MAX_CONNECTIONS: u32 = 6;
/// The SQLSTATEs of a prepared statement that is missing or exists already, which come of sharing a session.
const SHARED_SESSION: [&str; 2] = ["26000", "42P05"];

const PARAMETERS: [&str; 12] = [
    "application_name",
    "dbname",
    "host",
    "hostaddr",
    "options",
    "password",
    "port",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "user",
];

/// sqlx would not say which one is wrong. The error completes a sentence about the parameter.
async fn check_tls_parameter(name: &str, value: &str) -> Result<(), String> {
    match name {
        "sslmode" if value.parse::<PgSslMode>().is_err() => {
            Err("must be disable, allow, prefer, require, verify-ca or verify-full".into())
        }
        "sslrootcert" | "sslcert" | "sslkey" => {
            tokio::fs::File::open(value).await.map(drop).map_err(|error| format!("must name a readable file: {error}"))
        }
        _ => Ok(()),
    }
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let is_of_tls = match &error {
            sqlx::Error::Io(cause) => cause.get_ref().is_some_and(|cause| cause.is::<rustls::Error>()),
            other => matches!(other, sqlx::Error::Tls(_)),
        };
        match error {
            _ if is_of_tls => Self(format!(
                "the database failed: {}; check sslmode and sslrootcert in its URL",
                net::root_cause(&error)
            )),
            sqlx::Error::Database(error) if error.code().is_some_and(|code| SHARED_SESSION.contains(&&*code)) => {
                Self(format!("the database failed: {error}; if a pooler stands before it, set that to session mode"))
            }
            sqlx::Error::PoolTimedOut => Self("the database cannot be reached".into()),
            error => Self(format!("the database failed: {error}")),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        // The text of the error could quote a Secret.
        Self(format!("a stored record is not valid at column {}; restore the database from a backup", error.column()))
    }
}

impl From<MigrateError> for Error {
    fn from(error: MigrateError) -> Self {
        Self(match error {
            MigrateError::VersionMissing(_) => {
                "the database was written by a newer release of Sheaf; run that release".into()
            }
            other => format!("cannot migrate the database: {other}"),
        })
    }
}

#[derive(Clone)]
pub enum Database {
    Sqlite(SqlitePool),
    Postgres(PgPool),
}

pub enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    Postgres(PoolConnection<Postgres>),
}

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Text(&'a str),
    Integer(i64),
}

pub trait Row: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin {}

impl<T: for<'r> FromRow<'r, SqliteRow> + for<'r> FromRow<'r, PgRow> + Send + Unpin> Row for T {}

impl Database {
    /// Creates and migrates the file as needed.
    pub async fn sqlite(path: &Path) -> Result<Self, Error> {
        let options = SqliteConnectOptions::new()
            .filename(path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .pragma("secure_delete", "fast")
            // Reads come from the snapshot.
            .pragma("cache_size", "-512")
            .busy_timeout(Duration::from_secs(30))
            .disable_statement_logging();
        let pool: SqlitePool =
            PoolOptions::new().max_connections(3).test_before_acquire(false).connect_with(options).await?;
        migrations::migrator().run(&pool).await?;
        Ok(Self::Sqlite(pool))
    }

    /// Creates and migrates the tables as needed. No error quotes the URL, which may hold a password.
    pub async fn postgres(url: &str) -> Result<Self, Error> {
        let invalid = || Error("--database-url is not valid; write postgres://USER:PASSWORD@HOST/DATABASE".into());
        let url =
            Url::parse(url).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql")).ok_or_else(invalid)?;
        // sqlx would log the value, and go on without it.
        if let Some((name, _)) = url.query_pairs().find(|(name, _)| !PARAMETERS.contains(&&**name)) {
            // After a "?" or "&" that is not escaped, the rest of a password looks like a parameter.
            let may_be_password = url.as_str().split_once('?').is_some_and(|(_, rest)| rest.contains('@'))
                || url.query_pairs().any(|(name, _)| name == "password");
            let name = if may_be_password { "one of its parameters".into() } else { format!("{name:?}") };
            return Err(Error(format!(
                "--database-url cannot take {name}; it takes {}, and punctuation in a password must be percent-encoded",
                PARAMETERS.join(", ")
            )));
        }
        for (name, value) in url.query_pairs() {
            check_tls_parameter(&name, &value).await.map_err(|why| Error(format!("{name} in --database-url {why}")))?;
        }
        let options = PgConnectOptions::from_url(&url).map_err(|_| invalid())?.disable_statement_logging();
        // PgBouncer refuses this startup parameter, and no column holds a float.
        let mut options = options.extra_float_digits(None);
        if options.get_application_name().is_none() {
            options = options.application_name("sheaf");
        }
        // A pool would hide why the first connection fails.
        let mut first = within(STATEMENT_TIMEOUT, PgConnection::connect_with(&options)).await?;
        let encoding: String = sqlx::query_scalar("SHOW server_encoding").fetch_one(&mut first).await?;
        if encoding != "UTF8" {
            return Err(Error(format!("its encoding is {encoding}; create it with ENCODING 'UTF8'")));
        }
        migrations::migrator().run(&mut first).await?;
        first.close().await?;
        Ok(Self::Postgres(
            PoolOptions::new()
                .max_connections(MAX_CONNECTIONS)
                .acquire_timeout(CONNECT_TIMEOUT)
                .connect_lazy_with(options),
        ))
    }

    /// Whether other processes may write to it too.
    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    pub async fn connection(&self) -> Result<Connection, Error> {
        Ok(match self {
            Self::Sqlite(pool) => Connection::Sqlite(pool.acquire().await?),
            Self::Postgres(pool) => Connection::Postgres(pool.acquire().await?),
        })
    }

    /// A connection that is closed after use, so that no transaction or lock of it can outlive its user.
    pub async fn private_connection(&self) -> Result<Connection, Error> {
        let mut connection = self.connection().await?;
        match &mut connection {
            Connection::Sqlite(connection) => connection.close_on_drop(),
            Connection::Postgres(connection) => connection.close_on_drop(),
        }
        Ok(connection)
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = sqlx::Result<T>>) -> Result<T, Error> {
    Ok(tokio::time::timeout(limit, work).await.map_err(|_| Error("the database did not answer in time".into()))??)
}

/// Users' text reaches SQL only as values.
macro_rules! run {
    ($connection:expr, $query:expr, $values:expr, $method:ident $(, $then:ident)?) => {{
        let query = $values.iter().fold($query, |query, value| match *value {
            Value::Text(text) => query.bind(text),
            Value::Integer(number) => query.bind(number),
        });
        within(STATEMENT_TIMEOUT, query.$method(&mut **$connection)).await?$(.$then())?
    }};
}

impl Connection {
    /// Returns how many rows changed.
    pub async fn execute(&mut self, sql: &str, values: &[Value<'_>]) -> Result<u64, Error> {
        Ok(match self {
            Self::Sqlite(to) => run!(to, sqlx::query(AssertSqlSafe(sql)), values, execute, rows_affected),
            Self::Postgres(to) => run!(to, sqlx::query(AssertSqlSafe(sql)), values, execute, rows_affected),
        })
    }

    pub async fn fetch<T: Row>(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Vec<T>, Error> {
        Ok(match self {
            Self::Sqlite(from) => run!(from, sqlx::query_as(AssertSqlSafe(sql)), values, fetch_all),
            Self::Postgres(from) => run!(from, sqlx::query_as(AssertSqlSafe(sql)), values, fetch_all),
        })
    }

    /// Several statements in one round trip.
    pub async fn script(&mut self, sql: &'static str) -> Result<(), Error> {
        match self {
            Self::Sqlite(to) => within(STATEMENT_TIMEOUT, sqlx::raw_sql(sql).execute(&mut **to)).await.map(drop),
            Self::Postgres(to) => within(STATEMENT_TIMEOUT, sqlx::raw_sql(sql).execute(&mut **to)).await.map(drop),
        }
    }

    /// The table, with the one column `value`, of the elements of the JSON array in `$1`.
    pub fn elements(&self) -> &'static str {
        match self {
            Self::Sqlite(_) => "json_each($1)",
            Self::Postgres(_) => "json_array_elements($1::json)",
        }
    }
}
