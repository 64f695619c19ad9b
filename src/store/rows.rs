//! The catalog as rows: what a transaction writes, and what a start or another replica reads back.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Cursor, Error, Logged, Secrets, Snapshot,
    database::{Connection, Value},
    log::{self, Entry},
};
use crate::{
    model::{
        Ability, Id, Key, Kind, Object, Revision,
        catalog::{Catalog, differences},
    },
    support::{clock, metrics::METRICS},
};

/// The rows of one transaction. A row without a body is deleted.
#[derive(Default, Serialize, Deserialize)]
pub struct Batch {
    objects: Vec<(Kind, String, String, Option<String>)>,
    revisions: Vec<(String, String, String, Option<String>)>,
    leases: Vec<(String, String, Option<String>)>,
    events: Vec<Entry>,
}

impl Batch {
    pub fn between(
        before: &Catalog,
        after: &Catalog,
        events: &[Arc<Logged>],
        secrets: &Secrets,
    ) -> Result<Self, Error> {
        let time = clock::now().as_millisecond();
        let entry =
            |event: &Arc<Logged>| (event.cursor.position, event.cursor.tag.clone(), time, event.json.to_string());
        let mut batch = Self { events: events.iter().map(entry).collect(), ..Self::default() };
        for (id, _, new) in after.changes_since(before) {
            let body = match (id.kind.has(Ability::Confidential), secrets, new.map(serde_json::to_string).transpose()?)
            {
                (true, Secrets::InMemory, _) => continue,
                (true, Secrets::Sealed(keys), Some(body)) => Some(keys.seal(&id.key.to_string(), &body)?),
                (.., body) => body,
            };
            batch.objects.push((id.kind, id.key.namespace.clone(), id.key.name.clone(), body));
        }
        for (key, old, new) in differences(&before.histories, &after.histories) {
            let row = |revision: &str, body| (key.namespace.clone(), key.name.clone(), revision.to_owned(), body);
            let mut old: BTreeMap<&str, _> =
                old.into_iter().flatten().map(|record| (&*record.revision, record)).collect();
            for record in new.into_iter().flatten() {
                if old.remove(&*record.revision).is_none_or(|was| !Arc::ptr_eq(was, record)) {
                    batch.revisions.push(row(&record.revision, Some(serde_json::to_string(record)?)));
                }
            }
            batch.revisions.extend(old.into_keys().map(|revision| row(revision, None)));
        }
        for (key, _, new) in differences(&before.runtimes, &after.runtimes) {
            batch.leases.push((key.namespace.clone(), key.name.clone(), new.map(serde_json::to_string).transpose()?));
        }
        Ok(batch)
    }

    /// Leases alone are no news, and need not survive a power cut: an agent that finds its lease gone stops its run.
    pub fn is_news(&self) -> bool {
        !(self.objects.is_empty() && self.revisions.is_empty() && self.events.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        !self.is_news() && self.leases.is_empty()
    }

    /// Repeats the transaction on `snapshot`, and returns its events.
    pub fn replay(self, snapshot: &mut Snapshot, secrets: &Secrets) -> Result<Vec<Arc<Logged>>, Error> {
        let catalog = &mut snapshot.catalog;
        catalog.findings = Default::default();
        for (kind, namespace, name, body) in self.objects {
            let id = Id::new(kind, Key::new(namespace, name));
            let body = match (kind.has(Ability::Confidential), secrets, body) {
                (true, Secrets::Sealed(keys), Some(body)) => Some(keys.open(&id.key.to_string(), &body)?.text),
                (.., body) => body,
            };
            match body {
                Some(body) => catalog.put(Object::deserialize(kind, &mut serde_json::Deserializer::from_str(&body))?),
                None => catalog.remove(&id),
            }
        }
        for (namespace, name, revision, body) in self.revisions {
            let key = Key::new(namespace, name);
            let mut history = catalog.histories.remove(&key).unwrap_or_default();
            history.retain(|record| record.revision != revision);
            history.extend(body.map(|body| serde_json::from_str::<Arc<Revision>>(&body)).transpose()?);
            history.sort_by_key(|record| std::cmp::Reverse(record.created_at));
            catalog.histories.extend((!history.is_empty()).then_some((key, history)));
        }
        for (namespace, name, body) in self.leases {
            let key = Key::new(namespace, name);
            match body {
                Some(body) => catalog.runtimes.insert(key, serde_json::from_str(&body)?),
                None => catalog.runtimes.remove(&key),
            };
        }
        let events: Vec<_> = self.events.into_iter().map(Logged::read).collect::<Result<_, _>>()?;
        if let Some(last) = events.last() {
            snapshot.cursor = last.cursor.clone();
        }
        Ok(events)
    }

    /// Everything that is stored, and the last event that it reflects. Needs a transaction.
    pub async fn read_all(from: &mut Connection) -> Result<(Self, Cursor), Error> {
        let mut objects = Vec::new();
        for kind in Kind::ALL {
            let query = "SELECT namespace, name, body FROM objects WHERE kind = $1";
            let rows: Vec<(String, String, _)> = from.fetch(query, &[Value::Text(&kind.to_string())]).await?;
            objects.extend(rows.into_iter().map(|(namespace, name, body)| (kind, namespace, name, body)));
        }
        let revisions = from.fetch("SELECT namespace, name, revision, body FROM revisions", &[]).await?;
        let leases = from.fetch("SELECT namespace, name, body FROM leases", &[]).await?;
        Ok((Self { objects, revisions, leases, events: Vec::new() }, log::EVENTS.end(from).await?))
    }

    /// At most two statements a table, however many rows there are. Needs a transaction.
    pub async fn write(&self, to: &mut Connection) -> Result<(), Error> {
        write_table(to, "objects", &["kind", "namespace", "name"], &self.objects, |row| row.3.is_some()).await?;
        write_table(to, "revisions", &["namespace", "name", "revision"], &self.revisions, |row| row.3.is_some())
            .await?;
        write_table(to, "leases", &["namespace", "name"], &self.leases, |row| row.2.is_some()).await?;
        if !self.events.is_empty() {
            METRICS.statements.inc();
            log::EVENTS.append(to, &self.events).await?;
        }
        Ok(())
    }
}

async fn write_table<R: Serialize + Sync>(
    to: &mut Connection,
    table: &'static str,
    key: &[&'static str],
    rows: &[R],
    has_body: fn(&R) -> bool,
) -> Result<(), Error> {
    let (kept, deleted): (Vec<&R>, Vec<&R>) = rows.iter().partition(|row| has_body(row));
    let (columns, elements) = (key.join(", "), to.elements());
    let fields = |count: usize| (0..count).map(|index| format!("value ->> {index}")).collect::<Vec<_>>().join(", ");
    // Without a WHERE, SQLite reads ON as the start of a join.
    let upsert = format!(
        "INSERT INTO {table} SELECT {} FROM {elements} WHERE true ON CONFLICT ({columns}) DO UPDATE SET body = excluded.body",
        fields(key.len() + 1)
    );
    let delete = format!("DELETE FROM {table} WHERE ({columns}) IN (SELECT {} FROM {elements})", fields(key.len()));
    for (statement, rows) in [(upsert, kept), (delete, deleted)] {
        if !rows.is_empty() {
            METRICS.statements.inc();
            to.execute(&statement, &[Value::Text(&serde_json::to_string(&rows)?)]).await?;
        }
    }
    Ok(())
}
