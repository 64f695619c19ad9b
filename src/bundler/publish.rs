//! Commits a publication.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::{Publication, marked_as_building};
use crate::{
    model::{
        Bundle, BundleStatus, ConditionStatus, Key, Kind, Timestamp,
        catalog::{Catalog, note_wave},
        graph,
    },
    store::{self, Store},
    support::clock,
};

/// Writes every status that changes, and so their events, in one transaction; or nothing at all.
///
/// `catalog` is the one that the publication was taken with, `wave` is its number in the Bundles' logs, and `handled` has the reconcile annotations
/// that it answers. Returns the Bundles that were left out, because an edit has overtaken them since.
pub async fn publish(
    store: &Store,
    base_url: &str,
    catalog: Catalog,
    wave: Timestamp,
    publication: &Publication,
    handled: &BTreeMap<Key, String>,
) -> Result<BTreeSet<Key>, store::Error> {
    let writes = publication.writes(&catalog, handled, base_url, clock::now()).ok_or_else(store::Error::outdated)?;
    if writes.is_empty() {
        return Ok(BTreeSet::new());
    }
    let committed = store.write(move |stored| {
        let overtaken = overtaken(&catalog, stored);
        let mut written = Vec::new();
        for (before, status, history) in writes {
            let key = before.metadata.key();
            let Some(current) = stored.bundle(&key) else { continue };
            if !overtaken.contains(&key) && current.status != before.status {
                return Err(store::Error::outdated());
            }
            let (status, history) = match overtaken.contains(&key) {
                false => (status, history),
                // Its wave goes ahead without it. An edit of its own already shows that it is not current.
                true if current.metadata.generation == before.metadata.generation
                    && status.artifact != before.status.artifact =>
                {
                    (marked_as_building(current, clock::now()), None)
                }
                true => continue,
            };
            let is_late = current.is_outdated();
            stored.put(Bundle { status: status.clone(), ..Bundle::clone(current) });
            if let Some(mut history) = history {
                note_wave(&mut history, stored.history(&key), wave, is_late);
                stored.histories.insert(key, history);
            }
            written.push((before, status));
        }
        Ok((written, overtaken))
    });
    let (written, overtaken) = committed.await?;
    for (before, status) in written {
        log(&before, &status);
    }
    Ok(overtaken)
}

/// The Bundles whose specs differ between two catalogs, and all that included them.
fn overtaken(before: &Catalog, after: &Catalog) -> BTreeSet<Key> {
    let edited =
        after.changes_since(before).filter(|(id, old, new)| id.kind == Kind::Bundle && super::is_edit(*old, *new));
    graph::reachable(edited.map(|(id, ..)| id.key.clone()), |key| before.includers_of(key))
}

fn log(before: &Bundle, status: &BundleStatus) {
    let bundle = before.metadata.key();
    if let Some(artifact) = &status.artifact
        && before
            .status
            .artifact
            .as_ref()
            .is_none_or(|old| old.url != artifact.url || old.revision != artifact.revision)
    {
        tracing::info!(%bundle, revision = artifact.revision, url = artifact.url, "published");
    }
    if let Some(ready) = status.conditions.ready().filter(|ready| ready.status == ConditionStatus::False)
        && before.status.conditions.ready() != Some(ready)
    {
        tracing::warn!(%bundle, reason = %ready.reason, cause = ready.message, "not ready");
    }
}
