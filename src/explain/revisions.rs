//! Picks revisions from a history, which is newest first. Each error completes a sentence about the Bundle.

use std::borrow::Borrow;

use crate::model::{Bundle, Revision};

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

/// The two to compare. `to` defaults to the newest, and `from` to the one before `to`, if there is one.
pub fn pair<'a>(
    history: &'a [impl Borrow<Revision>],
    from: Option<&str>,
    to: Option<&str>,
) -> Result<(Option<&'a Revision>, &'a Revision), String> {
    let to = to.map_or(Ok(0), |to| position(history, to))?;
    let from = from.map_or(Ok(to + 1), |from| position(history, from))?;
    let to = history.get(to).ok_or("has no revision yet; sheaf why tells the cause")?;
    Ok((history.get(from).map(Borrow::borrow), to.borrow()))
}

/// What a rollback pins by default: the revision before the served one.
pub fn before<'a>(history: &'a [impl Borrow<Revision>], served: &str) -> Result<&'a Revision, String> {
    let (from, _) = pair(history, None, Some(served))?;
    from.ok_or_else(|| {
        "retains no revision before the one that it serves; sheaf history lists what --to can name".into()
    })
}
