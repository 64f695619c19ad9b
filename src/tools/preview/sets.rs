//! Which members each BundleSet would make, change and remove, by the server's own plan.

use std::collections::{BTreeMap, BTreeSet};

use super::{Fate, MemberDiff, Preview, SetDiff, bundles::Shelf, object_diff};
use crate::{
    model::{
        BundleSet, Id, Key, Kind, SkippedDirectory,
        catalog::Catalog,
        set::{self, Mark, Refusals, Rendered},
    },
    support::{clock, hash::random_id},
};

/// A plan writes members, the next removes Consumers, and the third their Bundles.
const PLANS: usize = 4;

/// Gives `after` the members that its sets would have. Returns those whose removal would be held, with their sets.
pub async fn settle_all(
    shelf: &mut Shelf<'_>,
    after: &mut Catalog,
    preview: &mut Preview,
) -> anyhow::Result<BTreeMap<Id, Key>> {
    let (mut done, mut held) = (BTreeSet::new(), BTreeMap::new());
    loop {
        let placed = shelf.stand_ins.placed_in(after);
        let touched = shelf.touched(&placed);
        let is_due = |set: &BundleSet| {
            let is_edited = shelf.before.set(&set.metadata.key()).is_none_or(|stored| stored.spec != set.spec);
            !done.contains(&set.metadata.key())
                && !set.is_deleting()
                && (is_edited || set.source_bundle().is_some_and(|source| touched.contains(&source)))
        };
        // What a set looks in may be the member of another.
        let waits = |set: &BundleSet| set.source_bundle().is_some_and(|source| placed.bundle(&source).is_none());
        let Some(set) = placed.all::<BundleSet>().filter(|set| is_due(set)).min_by_key(|set| waits(set)) else {
            return Ok(held);
        };
        let key = set.metadata.key();
        done.insert(key.clone());
        if set.spec.suspend {
            preview.notes.push(format!("BundleSet {key} is suspended, so it makes and removes no member"));
            continue;
        }
        let is_usable = |source: &Key| placed.bundle(source).is_some_and(|it| it.is_shared_with(&key.namespace));
        let content = match set.source_bundle().filter(is_usable) {
            Some(source) => shelf.build(&placed, &[source.clone()].into()).await?.remove(&source),
            None => None,
        };
        let Ok(content) = content.transpose() else {
            preview.notes.push(format!("BundleSet {key} is not previewed, since its Bundle has no files to give"));
            continue;
        };
        match shelf.workshop.discover(&placed, set, content).await {
            Ok(found) => {
                held.extend(settle(after, &key, &found, preview)?.into_iter().map(|id| (id, key.clone())));
                shelf.stranded.extend(stranded(after, &key, &found));
            }
            Err(why) => preview.errors.push(format!("BundleSet {key} cannot look for its directories: {why}")),
        }
    }
}

fn stranded(catalog: &Catalog, set: &Key, found: &[Rendered]) -> Vec<Key> {
    let found: BTreeSet<&str> = found.iter().map(|it| &*it.directory).collect();
    let near = catalog.list(Kind::Bundle, Some(&set.namespace)).map(|bundle| bundle.metadata());
    let gone =
        near.filter(|it| Mark::of(it).is_some_and(|mark| mark.set == set.name && !found.contains(mark.directory)));
    gone.map(|metadata| metadata.key()).collect()
}

/// Returns the members whose removal would be held.
fn settle(after: &mut Catalog, key: &Key, found: &[Rendered], preview: &mut Preview) -> anyhow::Result<Vec<Id>> {
    let start = after.clone();
    carry_out(after, key, found);
    let (Some(earlier), Some(set)) = (start.set(key), after.set(key)) else { return Ok(Vec::new()) };
    let (mut approved, mut removal_held) = (after.clone(), None);
    if set.status.removal.as_ref().is_some_and(|removal| removal.held) {
        removal_held = set.status.conditions.ready().map(|ready| ready.message.clone());
        approved.put(set::approve(set, None, "").map_err(anyhow::Error::msg)?);
        carry_out(&mut approved, key, found);
    }

    let (mut members, mut held) = (Vec::new(), Vec::new());
    for (id, old, new) in approved.changes_since(&start).filter(|(id, ..)| id.kind != Kind::BundleSet) {
        let directory = new.or(old).and_then(|it| Mark::of(it.metadata())).map_or("", |mark| mark.directory).to_owned();
        members.push(MemberDiff { directory, object: id.to_string(), change: Fate::of(old, new) });
        match new {
            Some(new) => preview.objects.extend(object_diff(old, new)?),
            None => held.extend(after.get(id).map(|_| id.clone())),
        }
    }
    members.sort_by(|a, b| a.directory.cmp(&b.directory));

    let is_new = |it: &&SkippedDirectory| earlier.status.skipped.iter().all(|known| known.directory != it.directory);
    let skipped: Vec<SkippedDirectory> = set.status.skipped.iter().filter(is_new).cloned().collect();
    // One that is gone is listed because an operator holds its member, which is no fault.
    let is_there = |it: &&SkippedDirectory| found.iter().any(|rendered| rendered.directory == it.directory);
    for it in skipped.iter().filter(is_there).filter(|_| earlier.status.directories.is_some()) {
        preview.errors.push(format!("BundleSet {key} cannot use {:?}: {}", it.directory, it.message));
    }
    if !members.is_empty() || !skipped.is_empty() {
        let Key { namespace, name } = key.clone();
        preview.sets.push(SetDiff { namespace, name, members, removal_held, skipped });
    }
    Ok(held)
}

/// Plans until nothing is left to do, as if each clean-up ended at once.
fn carry_out(catalog: &mut Catalog, key: &Key, found: &[Rendered]) {
    for _ in 0..PLANS {
        let Some(set) = catalog.set(key).cloned() else { return };
        let plan = set::plan(catalog, &set, found, &Refusals::new(), clock::now());
        catalog.put(BundleSet { status: plan.status, ..BundleSet::clone(&set) });
        if plan.writes.is_empty() && plan.removals.is_empty() {
            return;
        }
        for member in plan.writes {
            // Only a member that is being deleted is refused, and the plan writes none of those.
            let _ = catalog.apply(member, random_id(), clock::now());
        }
        plan.removals.iter().for_each(|member| catalog.remove(&member.id()));
    }
}
