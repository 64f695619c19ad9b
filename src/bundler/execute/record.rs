//! What is recorded of a new revision: which commit each include is credited to, and the origin.

use jiff::Timestamp;

use crate::{
    content::compose::Placed,
    model::{self, BundleSpec, Provenance, Revision, RevisionInclude},
    source::Available,
    store::Written,
};

/// A ladder of diamonds has exponentially many leaves. Past this, an include stands for its own.
const MAX_LEAVES: usize = 1024;

pub struct Contribution<'a> {
    pub input: &'a Available,
    pub placed: &'a Placed,
}

/// All that decides the bytes of an archive. The revision stands only for the files.
#[derive(Clone, PartialEq)]
pub struct Content {
    pub revision: String,
    pub empty_directories: Vec<String>,
}

impl Content {
    pub fn is_that_of(&self, record: &Revision) -> bool {
        self.revision == record.revision && self.empty_directories == record.empty_directories
    }
}

/// The record of what was built. Returns `previous` again if nothing in it would differ.
pub fn record(
    spec: &BundleSpec,
    contributions: &[Contribution<'_>],
    (Content { revision, empty_directories }, written): (Content, Written),
    previous: Option<&Revision>,
    now: Timestamp,
) -> Revision {
    let mut includes = Vec::with_capacity(contributions.len());
    let mut fresh = Vec::new();
    for (include, Contribution { input, placed }) in spec.includes.iter().zip(contributions) {
        let checksum = placed.checksum.to_string();
        let earlier =
            previous.and_then(|previous| previous.includes.iter().find(|earlier| earlier.name == include.name));
        let kept = earlier.filter(|earlier| earlier.checksum == checksum && same_source(&earlier.from, &input.from));
        fresh.push(kept.is_none());
        let mut recorded = kept.cloned().unwrap_or_else(|| RevisionInclude {
            name: include.name.clone(),
            checksum,
            files: placed.files.len() as u64,
            from: input.from.clone(),
            not_narrowed: None,
            leaves: Vec::new(),
        });
        recorded.not_narrowed.clone_from(&placed.not_narrowed);
        // These two are also missing from a record that was recovered from a status.
        if recorded.leaves.is_empty() {
            recorded.leaves = input.revision.as_deref().map(leaves).unwrap_or_default();
        }
        if let (Some(recorded), Some(present)) = (&mut recorded.from, &input.from) {
            recorded.source.clone_from(&present.source);
        }
        includes.push(recorded);
    }
    let origin = origin(spec, &includes, &fresh, previous);
    let (digest, size) = (written.digest.to_string(), written.size);
    if let Some(same) = previous.filter(|previous| previous.revision == revision) {
        return Revision { digest, size, origin, includes, empty_directories, ..same.clone() };
    }
    // Revisions are ordered by this time, even if the clock steps back.
    let tick = jiff::SignedDuration::from_millis(1);
    let created_at =
        previous.and_then(|previous| previous.created_at.checked_add(tick).ok()).map_or(now, |at| at.max(now));
    let mut record = Revision {
        revision,
        digest,
        url: String::new(),
        size,
        created_at,
        superseded_at: None,
        origin,
        empty_directories,
        includes,
        changed: Vec::new(),
        log: Vec::new(),
    };
    record.changed = model::changes(previous, &record);
    record
}

/// A record recovered from a status has no source, and matches any.
fn same_source(earlier: &Option<Provenance>, now: &Option<Provenance>) -> bool {
    match (earlier, now) {
        (Some(earlier), Some(now)) => earlier.source == now.source || earlier.source.is_empty(),
        (earlier, now) => earlier.is_none() && now.is_none(),
    }
}

fn leaves(included: &Revision) -> Vec<RevisionInclude> {
    let leaves: Vec<_> = included.includes.iter().flat_map(RevisionInclude::flattened).take(MAX_LEAVES + 1).collect();
    if leaves.len() > MAX_LEAVES { Vec::new() } else { leaves }
}

/// The newest commit among the includes that follow the same ref as the origin.
fn origin(
    spec: &BundleSpec,
    includes: &[RevisionInclude],
    fresh: &[bool],
    previous: Option<&Revision>,
) -> Option<Provenance> {
    let is_origin =
        |include: &&RevisionInclude| spec.origin.as_ref().map_or(include.from.is_some(), |name| *name == include.name);
    let source = &includes.iter().find(is_origin)?.from.as_ref()?.source;
    let before = previous.and_then(|previous| previous.origin.as_ref()).map(|origin| &origin.commit);
    let peers = includes.iter().zip(fresh).filter_map(|(include, is_fresh)| {
        let from = include.from.as_ref().filter(|from| from.source == *source)?;
        // A fresh Git include is at the ref's tip. Commit times are only the last resort: they lie.
        let rank =
            (*is_fresh, *is_fresh && include.leaves.is_empty(), !is_fresh && before == Some(&from.commit), from.time);
        Some((rank, from))
    });
    peers.max_by_key(|(rank, _)| *rank).map(|(_, from)| from.clone())
}
