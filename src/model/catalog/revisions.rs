//! Picks from a Bundle's revisions or its history. Each error completes a sentence about the Bundle.

use std::{borrow::Borrow, sync::Arc};

use super::Log;
use crate::model::{Bundle, HistoryEntry, Revision, Served};

const MIN_DIGITS: usize = 4;

/// The position of a revision that is given whole, by its start, or by the start of its checksum.
fn position(history: &[impl Borrow<Revision>], wanted: &str) -> Result<usize, String> {
    let is_meant = |revision: &str| {
        let sum = revision.split_once("@sha256:").map_or("", |(_, sum)| sum);
        wanted.len() >= MIN_DIGITS && (revision.starts_with(wanted) || sum.starts_with(wanted))
    };
    let mut found = history.iter().enumerate().filter(|(_, record)| is_meant(&(*record).borrow().revision));
    match (found.next(), found.next()) {
        (Some((index, _)), None) => Ok(index),
        (None, _) => Err(format!("has no retained revision {wanted:?}; sheaf history lists them")),
        _ => Err(format!("has several revisions that start with {wanted:?}; give more of it")),
    }
}

pub fn served(bundle: &Bundle) -> Result<&str, String> {
    let artifact = bundle.status.artifact.as_ref();
    artifact.map(|artifact| &*artifact.revision).ok_or_else(|| "has no artifact; sheaf why tells the cause".into())
}

pub fn find<'a>(history: &'a [impl Borrow<Revision>], wanted: &str) -> Result<&'a Revision, String> {
    position(history, wanted).map(|index| history[index].borrow())
}

fn numbered(history: &[HistoryEntry], number: u64) -> Option<&HistoryEntry> {
    history.iter().find(|entry| entry.served.as_ref().is_some_and(|served| served.number == number))
}

/// The newest entry that was served.
pub fn present(history: &[HistoryEntry]) -> Option<&HistoryEntry> {
    history.iter().find(|entry| entry.served.is_some())
}

/// Which two revisions to compare.
#[derive(Default)]
pub struct Comparison<'a> {
    /// Defaults to what `to` replaced; or, if that was never served, to what it would replace.
    pub from: Option<&'a str>,
    /// Defaults to the revision of `entry`.
    pub to: Option<&'a str>,
    /// Defaults to the newest with the revision `to`, or else to the newest of all.
    pub entry: Option<u64>,
}

impl Comparison<'_> {
    /// The first is absent if nothing came before the second, or if that is no longer retained.
    pub fn pair<'a>(&self, retained: &'a [Arc<Revision>]) -> Result<(Option<&'a Revision>, &'a Revision), String> {
        let history = Log::of(retained).lines();
        let to = self.to.map(|to| find(retained, to)).transpose()?;
        let entry = match self.entry {
            Some(number) => numbered(&history, number)
                .ok_or_else(|| format!("has no entry {number} in its history; sheaf history lists them"))?,
            None => (history.iter().find(|entry| to.is_none_or(|to| to.revision == entry.record.revision)))
                .ok_or("has no revision yet; sheaf why tells the cause")?,
        };
        let replaced = match &entry.served {
            Some(served) => served.previous_revision.as_ref(),
            None => present(&history).map(|present| &present.record.revision),
        };
        let from = match self.from {
            Some(from) => Some(find(retained, from)?),
            None => replaced.and_then(|replaced| find(retained, replaced).ok()),
        };
        Ok((from, to.map_or_else(|| find(retained, &entry.record.revision), Ok)?))
    }
}

/// What a rollback pins by default.
pub fn rollback_target(history: &[HistoryEntry]) -> Result<&Revision, String> {
    const ADVICE: &str = "sheaf history lists what --to can name";
    match present(history).and_then(|present| present.served.as_ref()) {
        None => Err("has served nothing yet; sheaf why tells the cause".into()),
        Some(Served { rolls_back_to: None, .. }) => {
            Err(format!("has served no revision before the one that it is at; {ADVICE}"))
        }
        Some(Served { rolls_back_to: Some(number), .. }) => (numbered(history, *number).map(|entry| &entry.record))
            .ok_or_else(|| format!("retains no revision before the one that it serves; {ADVICE}")),
    }
}
