//! Which revision a Bundle serves, given its pin and its suspension.

use std::sync::Arc;

use crate::model::{Bundle, Revision};

type Record = Arc<Revision>;

fn retained<'a>(history: &'a [Record], revision: &str) -> Option<&'a Record> {
    history.iter().find(|record| record.revision == revision)
}

/// What its status says that it serves.
pub fn current<'a>(bundle: &Bundle, history: &'a [Record]) -> Option<&'a Record> {
    retained(history, &bundle.status.artifact.as_ref()?.revision)
}

/// What a hold keeps it at. A pin that is not retained keeps it where it is.
fn held<'a>(bundle: &Bundle, history: &'a [Record]) -> Option<&'a Record> {
    retained(history, &bundle.spec.pin).or(current(bundle, history)).filter(|_| bundle.is_held())
}

/// Whether an edit has placed a hold, or moved a pin.
pub fn is_newly_held(before: &Bundle, after: &Bundle) -> bool {
    let (before, after) = (&before.spec, &after.spec);
    (after.suspend && !before.suspend) || (!after.pin.is_empty() && after.pin != before.pin)
}

/// Whether the held revision is at hand, so that serving it needs no source.
pub fn can_serve_at_once(bundle: &Bundle, history: &[Record]) -> bool {
    held(bundle, history).is_some_and(|held| bundle.spec.pin.is_empty() || held.revision == bundle.spec.pin)
}

#[derive(Debug, PartialEq)]
pub enum Goal<'a> {
    Newest,
    /// A suspended Bundle builds only to bring back the very revision whose file it has lost.
    Restore(&'a str),
    Nothing,
}

pub fn goal<'a>(bundle: &Bundle, history: &'a [Record], is_lost: impl Fn(&Record) -> bool) -> Goal<'a> {
    match held(bundle, history) {
        _ if !bundle.spec.suspend => Goal::Newest,
        Some(held) if is_lost(held) => Goal::Restore(&held.revision),
        _ => Goal::Nothing,
    }
}

/// The revision to serve once `built` has been built, or nothing has.
pub fn served<'a>(bundle: &Bundle, history: &'a [Record], built: Option<&'a Record>) -> Option<&'a Record> {
    match (built, held(bundle, history)) {
        (Some(built), Some(held)) if built.revision == held.revision => Some(built),
        // A pin that is not retained may name the revision that was just built.
        (Some(built), _) if !bundle.is_held() || built.revision == bundle.spec.pin => Some(built),
        (_, held) => held.or(current(bundle, history)),
    }
}
