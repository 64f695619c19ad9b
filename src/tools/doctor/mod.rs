//! What is wrong with the order among Flux's objects, what it costs, and what Sheaf would do about it. In a cluster that
//! has Sheaf, also whether that installation can work.
//!
//! `live`, `dump` and `files` each make a `Survey`. The report is a pure function of that.

mod dump;
pub mod files;
mod installation;
pub mod live;
mod order;
mod report;
#[cfg(test)]
mod tests;
pub mod text;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};

pub use report::{Report, examine};
use serde_json::Value;

use self::installation::{Installation, Workload};
use super::checkout::Gap;
use crate::{
    cluster::json::{key_of, text},
    model::{
        Duration, FluxTargetKind, Id, Kind,
        flux::{Applier, Collection, Fleet},
    },
};

/// All that is known of one cluster.
#[derive(Default)]
pub struct Survey {
    name: String,
    /// It has statuses.
    is_live: bool,
    fleet: Fleet,
    appliers: BTreeSet<Id>,
    /// The report is about these, or about all if there is none.
    namespaces: Vec<String>,
    /// The targets of Consumers.
    driven: BTreeSet<Id>,
    manifests: BTreeMap<Id, Manifest>,
    /// Where more appliers may be. What a Kustomization applies, with that Kustomization, is of no use to itself.
    gaps: Vec<(Option<Id>, Gap)>,
    /// The place of each kind and name in files that the cluster is not given.
    elsewhere: BTreeMap<(Kind, String), String>,
    /// What could not be listed, by namespace.
    unseen: BTreeSet<(Collection, String)>,
    /// Each controller's `--requeue-dependency`, and how that is known.
    requeues: BTreeMap<Kind, (Duration, String)>,
    /// The Deployments of Flux's controllers, where they could be read.
    controllers: BTreeMap<Kind, Workload>,
    installation: Option<Installation>,
    notes: Vec<String>,
}

/// How an applier is written in a checkout.
#[derive(Default)]
struct Manifest {
    /// Where each dependency is named.
    edge_places: BTreeMap<Id, String>,
    /// Why Flux may get something else.
    doubt: Option<String>,
    /// Why a dependency may be met by an object of its name in another namespace or file.
    looseness: Option<&'static str>,
}

impl Survey {
    fn add(&mut self, applier: Applier) {
        self.appliers.insert(applier.id.clone());
        self.fleet.put_applier(applier);
    }

    fn add_gap(&mut self, gap: Gap) {
        self.notes.push(gap.why.clone());
        self.gaps.push((None, gap));
    }

    /// Adds an object as an API server has it.
    fn take(&mut self, collection: Collection, object: &Value) {
        match collection {
            Collection::Objects(Kind::Consumer) => self.add_consumer(object),
            Collection::Objects(kind) if kind.is_of_flux() => match Applier::parse(kind, object) {
                Ok(applier) => self.add(applier),
                Err(why) => {
                    let id = Id::new(kind, key_of(object));
                    self.add_gap(Gap::named(format!("{id} cannot be read: {why}"), [id]));
                }
            },
            // Only an applier can be refused.
            _ => drop(self.fleet.observe(collection, key_of(object), object)),
        }
    }

    fn add_consumer(&mut self, consumer: &Value) {
        let target = &consumer["spec"]["target"]["flux"];
        if let Ok(kind) = serde_json::from_value::<FluxTargetKind>(target["kind"].clone()) {
            self.driven.insert(Id::new(kind.into(), key_of(consumer).sibling(text(target, "/name"))));
        }
    }

    /// Takes this for both controllers, whatever was found.
    pub fn set_requeue(&mut self, interval: Duration) {
        let given = FluxTargetKind::ALL.map(|kind| (kind.into(), (interval, "as given".to_owned())));
        self.requeues = given.into();
    }

    fn covers(&self, id: &Id) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(&id.key.namespace)
    }

    /// Those that the report is about.
    fn covered(&self) -> impl Iterator<Item = &Applier> {
        self.appliers.iter().filter(|id| self.covers(id)).filter_map(|id| self.fleet.applier(id))
    }

    fn dependencies(&self, id: &Id) -> Vec<Id> {
        self.fleet.applier(id).into_iter().flat_map(Applier::dependencies).map(|(id, _)| id).collect()
    }

    /// Where an entry of an applier's `dependsOn` is written.
    fn place_of(&self, id: &Id, dependency: &Id) -> Option<String> {
        self.manifests.get(id)?.edge_places.get(dependency).cloned()
    }
}
