//! Decides which members a set writes and removes, and what its status says.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{BundleSet, BundleSetStatus, Mark, Removal, Rendered, SkippedDirectory};
use crate::{
    model::{
        ConditionStatus, ConditionType, Conditions, Id, Key, Kind, Object, Reason,
        catalog::Catalog,
        condition::{Observation, shortened_to},
    },
    support::hash::Digest,
};

const MAX_SKIPPED: usize = 100;
const MAX_SKIPPED_TEXT: usize = 512;
const MAX_LISTED_REMOVALS: usize = 20;

/// What each directory of the source calls for, in the order of their paths.
pub type Discovery = [Rendered];
/// Why the last write or deletion of each member failed.
pub type Refusals = BTreeMap<Id, String>;

pub struct Plan {
    /// To create or to replace, each Bundle before its Consumer.
    pub writes: Vec<Object>,
    /// As they are stored.
    pub removals: Vec<Object>,
    pub status: BundleSetStatus,
}

/// The directories that are passed over, with the reason for each.
type Skipped<'a> = BTreeMap<&'a str, String>;

pub fn plan(catalog: &Catalog, set: &BundleSet, found: &Discovery, refusals: &Refusals, now: Timestamp) -> Plan {
    let (wanted, mut skipped) = assign_names(catalog, set, found);
    let (mut writes, mut unwritten, mut returning) = (Vec::new(), 0, None);
    for (directory, objects) in &wanted {
        for object in *objects {
            let stored = catalog.get(&object.id());
            let is_written = stored.is_some_and(|it| Mark::of(it.metadata()) == Mark::of(object.metadata()));
            match stored {
                // Its directory has come back. It is made anew once it has been cleaned up.
                Some(stored) if is_deleting(stored) => returning = Some(stored.id()),
                Some(stored) if is_written && is_unedited(stored, object) => {}
                _ => {
                    writes.push(object.clone());
                    let Some(why) = refusals.get(&object.id()) else {
                        unwritten += u64::from(!is_written);
                        continue;
                    };
                    skipped.insert(directory, format!("cannot write {}: {why}", object.id()));
                    if stored.is_none() {
                        break;
                    }
                }
            }
        }
    }

    let wanted: BTreeSet<Id> = wanted.iter().flat_map(|(_, objects)| objects.iter().map(Object::id)).collect();
    let members = members(catalog, set);
    let is_gone =
        |(member, directory): &(&Object, &str)| !wanted.contains(&member.id()) && !skipped.contains_key(directory);
    let gone: Vec<(&Object, &str)> = members.iter().copied().filter(is_gone).collect();
    let (gone, kept) = unless_held(gone);
    let removal = removal(set, found, &members, &gone, &skipped);
    let is_held = removal.as_ref().is_some_and(|removal| removal.held);
    // What a commit has renamed must have its new Consumer before the old one prunes.
    let is_creating = writes.iter().any(|it| catalog.get(&it.id()).is_none() && !refusals.contains_key(&it.id()));
    let removals = if is_held || is_creating { Vec::new() } else { removable(&gone) };
    let is_removing =
        !is_held && gone.iter().any(|(member, _)| !is_deleting(member) && !refusals.contains_key(&member.id()));
    skipped.extend(kept);
    for (member, directory) in &gone {
        skipped.extend(
            refusals.get(&member.id()).map(|why| (*directory, format!("cannot delete {}: {why}", member.id()))),
        );
    }

    let (count, made) = (found.len(), found.iter().filter(|it| !skipped.contains_key(&*it.directory)).count());
    let mut observed: Vec<Observation> = match &removal {
        _ if unwritten > 0 => Conditions::progressing("writing the members").into(),
        Some(removal) if is_held => held(set, removal, count),
        _ if let Some(id) = returning => Conditions::progressing(&format!("{id} is made anew once it is gone")).into(),
        Some(_) if is_removing => Conditions::progressing("removing the members whose directories are gone").into(),
        _ => {
            let message = if count == 0 {
                "no directory matches".into()
            } else {
                format!("{made} of {count} directories have their members")
            };
            vec![(ConditionType::READY, ConditionStatus::True, Reason::SUCCEEDED, message)]
        }
    };
    observed.extend(skipped.first_key_value().map(|(directory, why)| {
        let more = if skipped.len() > 1 {
            format!(" (and {} more in status.skipped)", skipped.len() - 1)
        } else {
            String::new()
        };
        (
            ConditionType::DIRECTORIES_SKIPPED,
            ConditionStatus::True,
            Reason::DIRECTORIES_SKIPPED,
            format!("{directory:?}: {why}{more}"),
        )
    }));
    let status = BundleSetStatus {
        directories: Some(count as u64),
        unwritten,
        skipped_count: skipped.len() as u64,
        skipped: skipped.into_iter().take(MAX_SKIPPED).map(|(directory, why)| listed(directory, why)).collect(),
        removal,
        ..set.observed(observed, now)
    };
    Plan { writes, removals, status }
}

/// For a set that is being deleted with its members. Nothing once only held ones are left, which stay.
pub fn plan_deletion(catalog: &Catalog, set: &BundleSet, refusals: &Refusals, now: Timestamp) -> Option<Plan> {
    let (gone, _) = unless_held(members(catalog, set));
    let (first, _) = gone
        .iter()
        .max_by_key(|(member, _)| (refusals.contains_key(&member.id()), member.kind()))
        .filter(|_| !set.orphans())?;
    let message = match refusals.get(&first.id()) {
        Some(why) => format!("cannot delete {}: {why}", first.id()),
        None => format!("deleting the members; {} is still there", first.id()),
    };
    Some(Plan {
        writes: Vec::new(),
        removals: removable(&gone),
        status: set.observed(Conditions::progressing(&message), now),
    })
}

fn listed(directory: &str, why: String) -> SkippedDirectory {
    SkippedDirectory {
        directory: shortened_to(directory.into(), MAX_SKIPPED_TEXT),
        message: shortened_to(why, MAX_SKIPPED_TEXT),
    }
}

fn is_deleting(object: &Object) -> bool {
    object.metadata().deletion_timestamp.is_some()
}

/// An operator's hold is no edit.
fn is_unedited(stored: &Object, wanted: &Object) -> bool {
    let mut wanted = wanted.clone();
    stored.operator_holds().into_iter().for_each(|hold| wanted.set_hold(hold));
    stored.has_same_spec(&wanted)
}

/// The objects that this very set has written, each with its directory. An earlier set of its name has left the others.
fn members<'a>(catalog: &'a Catalog, set: &'a BundleSet) -> Vec<(&'a Object, &'a str)> {
    let near =
        [Kind::Bundle, Kind::Consumer].into_iter().flat_map(|kind| catalog.list(kind, Some(&set.metadata.namespace)));
    let marked = near.filter_map(|object| Some((object, Mark::of(object.metadata())?)));
    let own = marked.filter(|(_, mark)| (mark.set, mark.set_uid) == (&set.metadata.name, &set.metadata.uid));
    own.map(|(object, mark)| (object, mark.directory)).collect()
}

/// Gives each name to one directory: the one that has it, or else the first. A directory gets all its names or none.
fn assign_names<'a>(
    catalog: &Catalog,
    set: &BundleSet,
    found: &'a Discovery,
) -> (Vec<(&'a str, &'a [Object])>, Skipped<'a>) {
    let mark_on = |object: &Object| catalog.get(&object.id()).map(|stored| Mark::of(stored.metadata()));
    let (mut wanted, mut skipped, mut holders) = (Vec::new(), Skipped::new(), BTreeMap::<Id, &str>::new());
    let mut usable = Vec::new();
    for Rendered { directory, objects } in found {
        match objects {
            Ok(objects) => usable.push((directory.as_str(), objects.as_slice())),
            Err(why) => drop(skipped.insert(directory, why.clone())),
        }
    }
    usable.sort_by_cached_key(|(directory, objects)| {
        !objects.iter().any(|object| mark_on(object).flatten().is_some_and(|mark| mark.directory == *directory))
    });
    for (directory, objects) in usable {
        let objection = objects.iter().find_map(|object| {
            let id = object.id();
            let holder = match mark_on(object) {
                Some(Some(mark)) if mark.set == set.metadata.name => {
                    // A directory that is passed over keeps what it has.
                    holders.get(&id).copied().or(skipped.get_key_value(mark.directory).map(|(holder, _)| *holder))?
                }
                Some(_) => {
                    return Some(format!("{id} exists, and is not this set's; delete it, or rename the directory"));
                }
                None => holders.get(&id)?,
            };
            Some(format!("{id} is made for {holder:?}; rename a directory, or use more captures in the name"))
        });
        match objection {
            Some(why) => drop(skipped.insert(directory, why)),
            None => {
                holders.extend(objects.iter().map(|object| (object.id(), directory)));
                wanted.push((directory, objects));
            }
        }
    }
    (wanted, skipped)
}

/// Sets apart the directories of which an operator holds a member, since a rollback may be what keeps it running.
fn unless_held<'a>(mut gone: Vec<(&'a Object, &'a str)>) -> (Vec<(&'a Object, &'a str)>, Skipped<'a>) {
    let held = gone.iter().filter(|(member, _)| !member.operator_holds().is_empty() && !is_deleting(member));
    let why = |member: &Object| {
        format!("no longer calls for {}, which is held; lift the hold to have it removed", member.id())
    };
    let kept: Skipped = held.map(|(member, directory)| (*directory, why(member))).collect();
    gone.retain(|(_, directory)| !kept.contains_key(directory));
    (gone, kept)
}

/// A Bundle outlasts its Consumer, whose clean-up is judged by the Bundle's sources.
fn removable(gone: &[(&Object, &str)]) -> Vec<Object> {
    let bundle_of =
        |(member, _): &(&Object, &str)| if let Object::Consumer(consumer) = member { consumer.bundle() } else { None };
    let in_use: BTreeSet<Key> = gone.iter().filter_map(bundle_of).collect();
    let is_due = |member: &&Object| {
        !is_deleting(member) && (member.kind() != Kind::Bundle || !in_use.contains(&member.metadata().key()))
    };
    gone.iter().map(|(member, _)| *member).filter(is_due).cloned().collect()
}

fn removal(
    set: &BundleSet,
    found: &Discovery,
    members: &[(&Object, &str)],
    gone: &[(&Object, &str)],
    skipped: &Skipped<'_>,
) -> Option<Removal> {
    let count_of = |members: &[(&Object, &str)]| {
        let of_kind =
            |kind| members.iter().filter(|(member, _)| member.kind() == kind && !is_deleting(member)).count() as u64;
        of_kind(Kind::Bundle).max(of_kind(Kind::Consumer))
    };
    let (count, earlier) = (Some(count_of(gone)).filter(|count| *count > 0)?, set.status.removal.as_ref());
    // The members that a commit adds must not make those that it removes seem few.
    let of = earlier.map_or(u64::MAX, |earlier| earlier.of).min(count_of(members));
    let (known, new) = (earlier.and_then(|earlier| earlier.suspect.as_deref()), newly_skipped(&set.status, skipped));
    let had_several = earlier.is_some_and(|earlier| earlier.has_several_suspects);
    // Only one is named, so once there were several, any skipped directory may be another of them.
    let suspects: BTreeSet<&str> = match had_several {
        true => skipped.keys().copied().collect(),
        false => known.filter(|it| skipped.contains_key(it)).into_iter().chain(new).collect(),
    };
    let suspect = suspects.first().map(|directory| (*directory).to_owned());
    let spec = format!("{}/{}", set.metadata.uid, set.metadata.generation);
    let id = Digest::of_parts(found.iter().map(|it| &it.directory).chain([&spec])).short();
    let approved_by = earlier.filter(|earlier| earlier.id == id).and_then(|earlier| earlier.approved_by.clone());
    let name = |(member, _): &(&Object, &str)| format!("{}/{}", member.kind().singular(), member.metadata().name);
    Some(Removal {
        held: approved_by.is_none() && (found.is_empty() || count * 2 > of || suspect.is_some()),
        members: gone.iter().take(MAX_LISTED_REMOVALS).map(name).collect(),
        id,
        count,
        of,
        suspect,
        has_several_suspects: suspects.len() > 1,
        approved_by,
    })
}

/// Where the status lists only some, any that it does not list may be new.
fn newly_skipped<'a>(before: &BundleSetStatus, skipped: &Skipped<'a>) -> Vec<&'a str> {
    let is_listed = |directory: &str| {
        before.skipped.iter().any(|it| it.directory == shortened_to(directory.into(), MAX_SKIPPED_TEXT))
    };
    skipped.keys().copied().filter(|directory| !is_listed(directory)).collect()
}

fn held(set: &BundleSet, removal: &Removal, directories: usize) -> Vec<Observation> {
    let Removal { count, of, suspect, .. } = removal;
    let why = match suspect {
        _ if directories == 0 => "no directory matches any more".to_owned(),
        Some(suspect) if count * 2 <= *of => format!("they may have been renamed to {suspect:?}, which cannot be used"),
        _ => "that is more than half".to_owned(),
    };
    let (Key { namespace, name }, of) = (set.metadata.key(), of.max(count));
    let message = format!(
        "{count} of {of} members would be removed, and {why}; if that is meant, run: sheaf approve bundleset/{name} -n {namespace}"
    );
    [(ConditionType::READY, ConditionStatus::False), (ConditionType::STALLED, ConditionStatus::True)]
        .map(|(kind, status)| (kind, status, Reason::REMOVAL_HELD, message.clone()))
        .into()
}
