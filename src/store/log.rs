//! A table that grows at its end and is pruned at its start, and cursors into it.

use std::fmt;

use super::{
    Error,
    database::{Connection, Value},
};
use crate::support::clock;

pub const EVENTS: Log = Log("events");
pub const JOURNAL: Log = Log("journal");

/// Position, tag, time in milliseconds, and body.
pub type Entry = (i64, String, i64, String);

#[derive(Clone, Debug, PartialEq)]
pub struct Cursor {
    pub position: i64,
    pub tag: String,
}

impl Cursor {
    pub fn parse(text: &str) -> Option<Self> {
        let (position, tag) = text.split_once('-')?;
        Some(Self { position: position.parse().ok()?, tag: tag.to_owned() })
    }

    pub fn random_tag() -> String {
        crate::support::hash::random_id()[..12].to_owned()
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.position, self.tag)
    }
}

/// The name of the table.
pub struct Log(&'static str);

impl Log {
    /// The cursor of the last entry. An empty log gets an anchor: an entry that only marks where it starts. Needs a transaction.
    pub async fn end(&self, connection: &mut Connection) -> Result<Cursor, Error> {
        let query = format!("SELECT position, tag FROM {} ORDER BY position DESC LIMIT 1", self.0);
        if let Some((position, tag)) = connection.fetch(&query, &[]).await?.pop() {
            return Ok(Cursor { position, tag });
        }
        let tag = Cursor::random_tag();
        self.append(connection, &[(0, tag.clone(), clock::now().as_millisecond(), String::new())]).await?;
        Ok(Cursor { position: 0, tag })
    }

    pub async fn append(&self, to: &mut Connection, entries: &[Entry]) -> Result<(), Error> {
        let statement = format!(
            "INSERT INTO {} SELECT CAST(value ->> 0 AS BIGINT), value ->> 1, CAST(value ->> 2 AS BIGINT), value ->> 3 FROM {}",
            self.0,
            to.elements()
        );
        to.execute(&statement, &[Value::Text(&serde_json::to_string(entries)?)]).await.map(drop)
    }

    pub async fn tag_at(&self, from: &mut Connection, position: i64) -> Result<Option<String>, Error> {
        let query = format!("SELECT tag FROM {} WHERE position = $1", self.0);
        Ok(from.fetch(&query, &[Value::Integer(position)]).await?.pop().map(|(tag,)| tag))
    }

    /// The entry at `position`, without its body, and up to `limit` after it.
    pub async fn read(&self, from: &mut Connection, position: i64, limit: usize) -> Result<Vec<Entry>, Error> {
        let query = format!(
            "SELECT position, tag, time, CASE WHEN position > $1 THEN body ELSE '' END FROM {}
             WHERE position >= $1 ORDER BY position LIMIT $2",
            self.0
        );
        from.fetch(&query, &[Value::Integer(position), Value::Integer(limit as i64 + 1)]).await
    }

    /// Drops the entries that are older than `age` or not among the newest `count`, but for the last
    /// of those, which is the new anchor.
    pub async fn prune(&self, connection: &mut Connection, age: std::time::Duration, count: u32) -> Result<(), Error> {
        let (table, time) = (self.0, clock::now().as_millisecond().saturating_sub_unsigned(age.as_millis() as u64));
        let query = format!(
            "SELECT (SELECT MIN(position) FROM {table}), (SELECT MAX(position) FROM {table}),
                    (SELECT position - 1 FROM {table} WHERE time >= $1 ORDER BY position LIMIT 1)"
        );
        let bounds: Vec<(i64, i64, Option<i64>)> = connection.fetch(&query, &[Value::Integer(time)]).await?;
        for (oldest, newest, expired) in bounds {
            let anchor = expired.unwrap_or(newest).max(newest - i64::from(count));
            if anchor > oldest {
                connection
                    .execute(&format!("DELETE FROM {table} WHERE position < $1"), &[Value::Integer(anchor)])
                    .await?;
            }
        }
        Ok(())
    }
}
