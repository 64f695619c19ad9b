//! The event for each change, and the newest ones in memory.

use std::{collections::VecDeque, sync::Arc};

use jiff::Timestamp;
use parking_lot::RwLock;

use super::{Cursor, Error, log::Entry};
use crate::model::{self, Event, EventData, Id, Key, Object, Revised, Summary, catalog::Catalog, gate};

/// The most events that one reader holds at a time.
pub const PAGE: usize = 128;
const MAX_RECENT: usize = 1024;

/// An event, serialized once for all its readers.
pub struct Logged {
    pub cursor: Cursor,
    pub event_type: String,
    pub key: Key,
    pub json: Box<str>,
}

impl Logged {
    pub fn new(cursor: Cursor, event: &Event, json: String) -> Arc<Self> {
        Arc::new(Self { cursor, event_type: event.event_type.clone(), key: event.key(), json: json.into() })
    }

    pub(super) fn read((position, tag, _, json): Entry) -> Result<Arc<Self>, Error> {
        Ok(Self::new(Cursor { position, tag }, &serde_json::from_str(&json)?, json))
    }
}

/// The verb and the data of the event for the change of `id` between two catalogs, and of any about approvals.
pub fn news(id: &Id, before: &Catalog, after: &Catalog) -> Vec<(&'static str, EventData)> {
    let summary = |object: &Object| EventData::Summary(object.summary());
    let change = match (before.get(id), after.get(id)) {
        (None, Some(new)) => ("created", summary(new)),
        (Some(_), Some(new)) => match revised(id, before, after) {
            Some(revised) => ("revised", EventData::Revised(revised)),
            None => ("updated", summary(new)),
        },
        (old, None) => ("deleted", EventData::Summary(old.map(Object::summary).unwrap_or_default())),
    };
    let Some(object @ Object::Consumer(consumer)) = after.get(id) else { return vec![change] };
    let (approvals, is_asking) = gate::approval_news(before.consumer(&id.key).map(|old| &**old), consumer);
    let approved = approvals.into_iter().map(|approval| {
        ("approved", EventData::Summary(Summary { approval: Some(Box::new(approval.clone())), ..object.summary() }))
    });
    [change].into_iter().chain(approved).chain(is_asking.then(|| ("approval-needed", summary(object)))).collect()
}

pub fn describe(id: &Id, verb: &str, data: EventData, cursor: &Cursor, time: Timestamp) -> Event {
    Event {
        specversion: "1.0".into(),
        id: cursor.to_string(),
        source: id.route(),
        event_type: id.kind.event_type(verb),
        subject: id.key.to_string(),
        time,
        datacontenttype: "application/json".into(),
        data,
    }
}

fn revised(id: &Id, before: &Catalog, after: &Catalog) -> Option<Revised> {
    let (Object::Bundle(old), Object::Bundle(new)) = (before.get(id)?, after.get(id)?) else { return None };
    let previous = old.status.artifact.as_ref().map(|artifact| &artifact.revision);
    let artifact = new.status.artifact.as_ref().filter(|artifact| Some(&artifact.revision) != previous)?;
    let old_record = before.history(&id.key).iter().find(|record| Some(&record.revision) == previous);
    let new_record = after.history(&id.key).iter().find(|record| record.revision == artifact.revision);
    Some(Revised {
        revision: artifact.revision.clone(),
        previous_revision: previous.cloned(),
        digest: artifact.digest.clone(),
        url: artifact.url.clone(),
        changed: new_record.map(|new| model::changes(old_record.map(|old| &**old), new)).unwrap_or_default(),
    })
}

/// The newest events, so that readers who keep up never touch the database.
#[derive(Default)]
pub struct RecentEvents(RwLock<VecDeque<Arc<Logged>>>);

impl RecentEvents {
    pub fn extend(&self, events: Vec<Arc<Logged>>) {
        let mut recent = self.0.write();
        for event in events {
            // A replica that had to load everything again has skipped some.
            if recent.back().is_some_and(|last| last.cursor.position + 1 != event.cursor.position) {
                recent.clear();
            }
            if recent.len() == MAX_RECENT {
                recent.pop_front();
            }
            recent.push_back(event);
        }
    }

    pub fn after(&self, position: i64) -> Option<Vec<Arc<Logged>>> {
        let recent = self.0.read();
        let skip = usize::try_from(position + 1 - recent.front()?.cursor.position).ok()?;
        (skip < recent.len()).then(|| recent.iter().skip(skip).take(PAGE).cloned().collect())
    }
}
