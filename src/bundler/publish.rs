//! Commits a wave, and clears away what is no longer needed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Settings,
    build::{Builder, Outcome},
    status::{next_history, next_status},
};
use crate::{
    model::{
        self, Bundle, BundleStatus, ConditionStatus, Id, Key, Kind,
        catalog::{Catalog, History},
        graph,
    },
    source::git::Git,
    store::{self, Store},
    support::{clock, work},
};

/// Writes every status that changed, and so their events, in one transaction; or nothing at all.
///
/// `handled` has the reconcile annotations that this wave answers. Returns the Bundles that an edit has
/// overtaken. They count as outdated until the next wave, which is due.
pub async fn publish(
    store: &Store,
    base_url: &str,
    built_from: &Catalog,
    outcomes: &BTreeMap<Key, Outcome>,
    handled: &BTreeMap<Key, String>,
) -> Result<BTreeSet<Key>, store::Error> {
    let now = clock::now();
    let mut updates: Vec<(Arc<Bundle>, BundleStatus, History)> = Vec::new();
    for (key, outcome) in outcomes {
        let Some(bundle) = built_from.bundle(key) else { continue };
        let mut status = next_status(bundle, outcome, base_url, now);
        status.last_handled_reconcile_at = handled.get(key).cloned().or(status.last_handled_reconcile_at);
        let history = next_history(bundle, built_from.history(key), (outcome, &status), now);
        if status != bundle.status || history != built_from.history(key) {
            updates.push((bundle.clone(), status, history));
        }
    }
    if updates.is_empty() {
        return Ok(BTreeSet::new());
    }
    let written = store.write(move |catalog| {
        let mut overtaken = overtaken_by_holds(catalog, updates.iter().map(|(built, ..)| &**built));
        let mut written = Vec::new();
        for (built, status, history) in updates {
            let key = built.metadata.key();
            let identity = |bundle: &Bundle| (bundle.metadata.uid.clone(), bundle.metadata.generation);
            let unedited = catalog.bundle(&key).filter(|current| identity(current) == identity(&built));
            let Some(current) = unedited.filter(|_| !overtaken.contains(&key)) else {
                overtaken.insert(key);
                continue;
            };
            // An earlier commit that seemed to fail went through, and this wave would undo it.
            if current.status != built.status {
                return Err(store::Error::outdated());
            }
            catalog.put(Bundle { status: status.clone(), ..Bundle::clone(current) });
            catalog.histories.insert(key, history);
            written.push((built, status));
        }
        Ok::<_, store::Error>((written, overtaken))
    });
    let (written, overtaken) = written.await?;
    for (before, status) in written {
        log(&before, &status);
    }
    Ok(overtaken)
}

/// The Bundles that were pinned or suspended while they were built, and all that include them.
/// Their builds have what the hold is to keep back.
fn overtaken_by_holds<'a>(catalog: &Catalog, built: impl Iterator<Item = &'a Bundle>) -> BTreeSet<Key> {
    let is_newly_held = |built: &&Bundle| {
        catalog.bundle(&built.metadata.key()).is_some_and(|current| {
            let (now, then) = (&current.spec, &built.spec);
            (now.suspend && !then.suspend) || (!now.pin.is_empty() && now.pin != then.pin)
        })
    };
    let held = built.filter(is_newly_held).map(|built| built.metadata.key());
    graph::reachable(held, |key: &Key| catalog.referrers(&Id::new(Kind::Bundle, key.clone()), Kind::Bundle))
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

/// Applies retention, removes unused files, and returns the Bundles whose artifact needs a look.
///
/// Runs between waves, since a wave's files are not yet in any history.
pub async fn sweep(
    (store, builder, git): (&Store, &Arc<Builder>, &Arc<Git>),
    settings: &Settings,
    building: BTreeSet<Key>,
) -> Result<Vec<Key>, store::Error> {
    let (snapshot, artifacts, retention) = (store.snapshot(), builder.artifacts.clone(), settings.retention);
    let (expired, suspect) = work::blocking(move || {
        let (mut expired, mut suspect, now) = (Vec::new(), Vec::new(), clock::now());
        for bundle in snapshot.catalog.bundles() {
            let key = bundle.metadata.key();
            let history = snapshot.catalog.history(&key);
            let too_old = retention.expired(bundle, history, now);
            for record in history {
                let is_gone = !artifacts.exists(&key, &record.digest);
                if record.superseded_at.is_some() && (is_gone || too_old.contains(&*record.revision)) {
                    expired.push((key.clone(), record.revision.clone()));
                }
            }
            let is_ready = bundle.status.conditions.is_true(&model::ConditionType::READY);
            if !is_ready
                || bundle.status.artifact.as_ref().is_some_and(|artifact| !artifacts.exists(&key, &artifact.digest))
            {
                suspect.push(key);
            }
        }
        (expired, suspect)
    })
    .await;
    let mut pruned = Ok(());
    if !expired.is_empty() {
        let prune = store.write(move |catalog| {
            for (key, revision) in expired {
                if catalog.bundle(&key).is_some_and(|bundle| bundle.spec.pin != revision)
                    && let Some(history) = catalog.histories.get_mut(&key)
                {
                    history.retain(|record| record.revision != revision);
                }
            }
            Ok(())
        });
        pruned = prune.await;
    }
    // A commit that seemed to fail may have published files.
    store.catch_up().await?;
    let (snapshot, builder, git) = (store.snapshot(), builder.clone(), git.clone());
    work::blocking(move || {
        builder.artifacts.sweep(&snapshot.catalog, |key| building.contains(key));
        // A build that overran is still writing runs.
        if building.is_empty() {
            builder.sweep_runs(retention.age);
        }
        git.sweep(retention.age);
    })
    .await;
    pruned.map(|()| suspect)
}
