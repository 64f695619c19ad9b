//! Remembers how far each Consumer has got, so that a change is followed only as far as it makes a difference.

use std::{collections::BTreeSet, sync::Arc};

use imbl::OrdMap;

use super::{bottleneck::Bottleneck, order::prerequisites, progress::Progress};
use crate::model::{
    Id, Kind, Object,
    catalog::{Catalog, differences},
    graph,
};

/// Whatever has a finding, its prerequisites have one too.
#[derive(Clone, Default)]
pub struct Findings {
    pub(super) by_id: OrdMap<Id, Arc<Finding>>,
    /// How many Consumers and edges have been judged to get here.
    pub verdicts: u64,
}

/// Of a Consumer, or of a Flux object that one depends on.
pub(super) struct Finding {
    pub progress: Progress,
    pub place: Place,
    pub bottleneck: Option<Bottleneck>,
    /// The hash of a Consumer's spec and values. That of a `flux` target moves with its object, and is not kept.
    pub settings: Option<String>,
}

/// Only an edit of a spec changes it.
#[derive(Clone)]
pub(super) struct Place {
    /// More than that of each prerequisite, except on a cycle.
    pub depth: usize,
    /// The path of the cycle that it is on.
    pub cycle: Option<String>,
}

/// What a transaction has done to the gates' inputs.
#[derive(Default)]
pub(super) struct Changes {
    /// The graph or the settings may differ at these, and so at all that follow them.
    pub reshaped: Vec<Id>,
    /// These must be judged again, and their followers if that gives another progress.
    pub moved: Vec<Id>,
}

impl Changes {
    pub fn between(before: &Catalog, after: &Catalog) -> Self {
        let mut changes = Self::default();
        for (key, ..) in differences(&before.histories, &after.histories) {
            changes.moved.extend(followers(after, &Id::new(Kind::Bundle, key.clone())));
        }
        for (id, old, new) in after.changes_since(before) {
            match (old, new) {
                (Some(Object::Consumer(old)), Some(Object::Consumer(new)))
                    if (&old.spec, &old.metadata.uid, old.is_deleting())
                        == (&new.spec, &new.metadata.uid, new.is_deleting()) =>
                {
                    changes.moved.push(id.clone());
                }
                (Some(Object::Consumer(old)), _) => {
                    // A dependency that is being deleted waits for its dependents.
                    let named = old.dependencies().map(|(id, _)| id).filter(|id| id.kind == Kind::Consumer);
                    changes.moved.extend(named.filter(|id| after.consumer(&id.key).is_some_and(|it| it.is_deleting())));
                    changes.reshaped.extend(old.flux_target().map(|(id, _)| id).into_iter().chain([id.clone()]));
                }
                _ if id.kind == Kind::Bundle => changes.moved.extend(followers(after, id)),
                _ if let Some((old, new)) = old.and_then(Object::as_flux).zip(new.and_then(Object::as_flux))
                    && (&old.spec, &old.metadata.uid) == (&new.spec, &new.metadata.uid) =>
                {
                    changes.moved.extend(followers(after, id).into_iter().chain([id.clone()]));
                }
                _ => changes.reshaped.push(id.clone()),
            }
        }
        changes
    }
}

/// The Consumers and Flux objects whose gates or progress read this object.
pub(super) fn followers(catalog: &Catalog, id: &Id) -> Vec<Id> {
    let naming = [Kind::Consumer, Kind::Kustomization, Kind::HelmRelease].into_iter();
    let naming = naming.flat_map(|kind| catalog.referrers(id, kind).into_iter().map(move |key| Id::new(kind, key)));
    let consumer = catalog.consumer(&id.key).filter(|_| id.kind == Kind::Consumer);
    naming.chain(consumer.and_then(|it| it.flux_target()).map(|(id, _)| id)).collect()
}

impl Findings {
    /// Forgets these and all that follow them. Returns what must be judged instead, in order, with each one's cycle.
    pub(super) fn forget(&mut self, catalog: &Catalog, ids: Vec<Id>) -> Vec<(Id, Option<String>)> {
        let reached: BTreeSet<Id> = graph::reachable(ids, |id| followers(catalog, id));
        reached.iter().for_each(|id| drop(self.by_id.remove(id)));
        let unknown = |id: &Id| {
            prerequisites(catalog, id).into_iter().filter(|it| !self.by_id.contains_key(it)).collect::<Vec<_>>()
        };
        let analysis = graph::analyze(reached.into_iter().filter(|id| id.kind == Kind::Consumer), unknown);
        let cycle = |id: &Id| {
            Some(graph::format_path(&analysis.cycles.get(id)?.iter().map(Id::as_dependency).collect::<Vec<_>>()))
        };
        analysis.order.iter().map(|id| (id.clone(), cycle(id))).collect()
    }

    pub(super) fn place(&self, catalog: &Catalog, id: &Id, cycle: Option<String>) -> Place {
        let before = prerequisites(catalog, id).into_iter().filter_map(|it| Some(self.by_id.get(&it)?.place.depth + 1));
        Place { depth: before.max().unwrap_or_default(), cycle }
    }
}
