//! The log of what a Bundle has served. Each entry is stored with its revision, and goes with it.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use jiff::Timestamp;

use super::{Catalog, History};
use crate::model::{self, Bundle, HistoryEntry, LogEntry, Revision, Served};

/// Bounds the log of a Bundle that goes back and forth between the same revisions.
const ENTRIES_PER_REVISION: usize = 20;

pub type Entry<'a> = (&'a Revision, &'a LogEntry);

/// The entries of the retained revisions, by their numbers.
pub struct Log<'a> {
    revisions: &'a [Arc<Revision>],
    entries: BTreeMap<u64, Entry<'a>>,
}

impl<'a> Log<'a> {
    pub fn of(revisions: &'a [Arc<Revision>]) -> Self {
        let entries = revisions.iter().flat_map(|record| record.log.iter().map(move |entry| (&**record, entry)));
        Self { revisions, entries: entries.map(|entry| (entry.1.served.number, entry)).collect() }
    }

    /// Newest first.
    pub fn entries(&self) -> impl Iterator<Item = Entry<'a>> {
        self.entries.values().rev().copied()
    }

    fn present(&self) -> Option<Entry<'a>> {
        self.entries.values().next_back().copied()
    }

    /// The present entry, and then those that one rollback after another would go to.
    fn way_back(&self) -> impl Iterator<Item = Entry<'a>> {
        std::iter::successors(self.present(), |(_, entry)| self.entries.get(&entry.served.rolls_back_to?).copied())
    }

    /// The served revision, and then those that one rollback after another would serve.
    pub fn rollback_targets(&self) -> impl Iterator<Item = &'a str> {
        self.way_back().map(|(record, _)| &*record.revision)
    }

    /// The entry for serving `record` next, unless it is served already.
    fn next_entry(&self, record: &Revision, pinned: bool, now: Timestamp) -> Option<LogEntry> {
        let (previous, present) = self.present().map(|(record, entry)| (record, &entry.served)).unzip();
        if previous.is_some_and(|previous| previous.revision == record.revision) {
            return None;
        }
        // A pin to something that ran before steps back in the log. A further rollback goes on from
        // there, and not to the revision that was just left.
        let on_way_back = self.way_back().find(|(old, _)| old.revision == record.revision).map(|(_, entry)| entry);
        let rolls_back_to = match on_way_back.or(record.log.last()).filter(|_| pinned) {
            Some(returned_to) => returned_to.served.rolls_back_to,
            None => present.map(|present| present.number),
        };
        let served = Served {
            number: present.map_or(1, |present| present.number + 1),
            at: present.map_or(now, |present| present.at.max(now)),
            previous_revision: previous.map(|previous| previous.revision.clone()),
            pinned,
            rolls_back_to,
            assumed: false,
        };
        Some(LogEntry {
            served,
            changed: model::changes(previous, record),
            wave: None,
            is_late: false,
            is_withdrawn: false,
        })
    }

    /// The entries and the revisions that were never served, newest first.
    pub fn lines(&self) -> Vec<HistoryEntry> {
        let line = |record: &Revision, changed, served| HistoryEntry {
            record: Revision { changed, log: Vec::new(), ..record.clone() },
            served,
        };
        let present = self.present().map(|(record, _)| record);
        let served = (self.entries.values().rev())
            .map(|(record, entry)| line(record, entry.changed.clone(), Some(entry.served.clone())));
        let never_served = (self.revisions.iter().filter(|record| record.log.is_empty()))
            .map(|record| line(record, model::changes(present, record), None));
        let mut lines: Vec<HistoryEntry> = served.chain(never_served).collect();
        lines.sort_by_key(|line| Reverse(line.served.as_ref().map_or(line.record.created_at, |served| served.at)));
        lines
    }
}

/// Logs that `revision` is served, if that is news.
pub fn log_served(history: &mut History, revision: &str, pinned: bool, now: Timestamp) {
    let last_served = history.iter().find(|record| record.revision == revision).and_then(|record| record.log.last());
    if let Some(returned_to) = last_served.filter(|_| pinned).map(|entry| entry.served.number) {
        let is_left = |entry: &LogEntry| entry.served.number > returned_to;
        for record in history.iter_mut().filter(|record| record.log.iter().any(is_left)) {
            Arc::make_mut(record).log.iter_mut().for_each(|entry| entry.is_withdrawn |= is_left(entry));
        }
    }
    append(history, revision, |log, record| log.next_entry(record, pinned, now));
}

/// Gives the present entry to a wave, unless it is the one that `before` ended with.
pub fn note_wave(history: &mut History, before: &[Arc<Revision>], wave: Timestamp, is_late: bool) {
    let last = |history: &[Arc<Revision>]| {
        let numbers =
            history.iter().enumerate().filter_map(|(index, record)| Some((record.log.last()?.served.number, index)));
        numbers.max()
    };
    if let Some((number, index)) = last(history)
        && last(before).is_none_or(|(earlier, _)| earlier != number)
        && let Some(entry) = Arc::make_mut(&mut history[index]).log.last_mut()
    {
        (entry.wave, entry.is_late) = (Some(wave), is_late);
    }
}

fn append(history: &mut History, revision: &str, make: impl FnOnce(&Log<'_>, &Revision) -> Option<LogEntry>) {
    let Some(index) = history.iter().position(|record| record.revision == revision) else { return };
    if let Some(entry) = make(&Log::of(history), &history[index]) {
        let log = &mut Arc::make_mut(&mut history[index]).log;
        log.reserve_exact(1);
        log.push(entry);
        log.drain(..log.len().saturating_sub(ENTRIES_PER_REVISION));
    }
}

impl Catalog {
    /// The number of the newest wave.
    pub fn last_wave(&self) -> Timestamp {
        self.histories.values().flatten().filter_map(|record| Some(record.log.last()?.wave())).max().unwrap_or_default()
    }

    /// Gives a log to each Bundle that serves something and has none.
    pub fn begin_logs(&mut self) {
        let begun = self.bundles().filter_map(|bundle| {
            let key = bundle.metadata.key();
            Some((key.clone(), with_assumed_log(bundle, self.history(&key))?))
        });
        let begun: Vec<_> = begun.collect();
        self.histories.extend(begun);
    }
}

/// Takes the revisions as served in the order of their builds, and the served one as the last.
pub fn with_assumed_log(bundle: &Bundle, revisions: &[Arc<Revision>]) -> Option<History> {
    let served = &bundle.status.artifact.as_ref()?.revision;
    if revisions.is_empty() || revisions.iter().any(|record| !record.log.is_empty()) {
        return None;
    }
    let mut history = revisions.to_vec();
    let built = revisions.iter().rev().map(|record| (&record.revision, false));
    for (revision, pinned) in built.chain([(served, true)]) {
        append(&mut history, revision, |log, record| {
            let mut entry = log.next_entry(record, pinned, record.created_at)?;
            entry.served.assumed = true;
            Some(entry)
        });
    }
    Some(history)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Serves each letter's revision in turn; a small letter by a pin.
    fn serve(letters: &str) -> History {
        let mut history = History::new();
        for letter in letters.chars() {
            let name = letter.to_uppercase().to_string();
            if history.iter().all(|record| record.revision != name) {
                let at = Timestamp::UNIX_EPOCH;
                let record = json!({"revision": name, "digest": "", "size": 0, "createdAt": at, "includes": []});
                history.insert(0, serde_json::from_value(record).unwrap());
            }
            log_served(&mut history, &name, letter.is_lowercase(), Timestamp::UNIX_EPOCH);
        }
        history
    }

    #[test]
    fn rollbacks_walk_back_through_what_ran() {
        for (served, way_back) in [
            ("ABC", "CBA"),
            ("ABCB", "BCBA"),
            ("ABCb", "BA"),
            ("ABCba", "A"),
            ("ABCbC", "CBA"),
            ("ABCac", "CBA"),
            ("ABCbd", "DBA"),
            ("ABCADa", "ACBA"),
            ("ABCADacba", "A"),
            ("AaA", "A"),
        ] {
            assert_eq!(Log::of(&serve(served)).rollback_targets().collect::<String>(), way_back, "{served}");
        }
    }

    #[test]
    fn going_back_and_forth_does_not_grow_the_log_for_ever() {
        let history = serve(&format!("C{}", "AB".repeat(100)));
        let lines = Log::of(&history).lines();
        let numbers: Vec<u64> = lines.iter().map(|line| line.served.as_ref().unwrap().number).collect();
        assert_eq!(numbers, (162..=201).rev().chain([1]).collect::<Vec<_>>());
    }
}
