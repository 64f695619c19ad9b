//! The appliers of a cluster and what they read, with the cycles among them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Applier, FluxId, FluxKind, Lack, SourceFacts, may_lack_values};
use crate::{
    model::{Id, Key, Kind, graph},
    support::hash::Digest,
};

/// All objects of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Collection {
    Objects(Kind),
    Sources(FluxKind),
}

/// An applier, a ConfigMap, a Secret or a source.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Object(Id),
    Source(FluxId),
}

impl Collection {
    pub fn all() -> impl Iterator<Item = Self> {
        let kinds = [Kind::Kustomization, Kind::HelmRelease, Kind::ConfigMap, Kind::Secret];
        kinds.into_iter().map(Self::Objects).chain(FluxKind::ALL.map(Self::Sources))
    }

    pub fn member(self, key: Key) -> Subject {
        match self {
            Self::Objects(kind) => Subject::Object(Id::new(kind, key)),
            Self::Sources(kind) => Subject::Source(FluxId { kind, key }),
        }
    }
}

impl Subject {
    /// `kind/namespace/name`.
    pub fn reference(&self) -> String {
        match self {
            Self::Object(id) => id.reference(),
            Self::Source(id) => id.reference(),
        }
    }
}

/// All that is kept of a ConfigMap or a Secret.
#[derive(Clone, Copy, Debug, PartialEq)]
struct ValuesMark {
    identity: u64,
    version: u64,
}

#[derive(Default)]
pub struct Fleet {
    appliers: BTreeMap<Id, Box<Applier>>,
    sources: BTreeMap<FluxId, Box<SourceFacts>>,
    values: BTreeMap<Id, ValuesMark>,
    /// The appliers that name each subject, whether or not that exists.
    readers: BTreeMap<Subject, BTreeSet<Id>>,
    /// The ExternalArtifacts that Sheaf has made for each Consumer.
    published: BTreeSet<(Key, String)>,
    unreadable: BTreeMap<Collection, String>,
    cycles: BTreeMap<Id, Vec<Id>>,
    /// The sources that a member of a cycle reads.
    sources_of_cycles: BTreeSet<FluxId>,
    /// The revision that each such source had when its cycle ended. Flux does not repeat its news of that.
    dropped_revisions: BTreeMap<FluxId, String>,
    /// The appliers whose edges have changed since `settle`.
    rewired: BTreeSet<Id>,
    /// The appliers that may fare differently since `settle`.
    affected: BTreeSet<Id>,
}

fn needs(applier: &Applier) -> impl Iterator<Item = Subject> {
    let objects = applier.dependencies().map(|(id, _)| id).chain(applier.values.iter().map(|it| it.id.clone()));
    objects.map(Subject::Object).chain(applier.source().map(Subject::Source))
}

impl Fleet {
    /// Takes in an object, unless a newer version of it is known. The error says why an applier cannot be read.
    pub fn observe(&mut self, collection: Collection, key: Key, object: &Value) -> Result<(), String> {
        match collection.member(key) {
            Subject::Source(id) => self.put_source(SourceFacts::parse(id.kind, object), id),
            Subject::Object(id) if id.kind.is_of_flux() => self.put_applier(Applier::parse(id.kind, object)?),
            Subject::Object(id) => {
                let hash = |field: &str| Digest::of(object["metadata"][field].to_string()).number();
                let mark = ValuesMark { identity: hash("uid"), version: hash("resourceVersion") };
                if self.values.insert(id.clone(), mark) != Some(mark) {
                    self.affect_readers(&Subject::Object(id));
                }
            }
        }
        Ok(())
    }

    pub fn put_applier(&mut self, mut new: Applier) {
        let id = new.id.clone();
        let old = self.appliers.get(&id);
        if let Some(old) = old.filter(|old| old.uid == new.uid) {
            if old.version > new.version {
                return;
            }
            let (before, now) = (&old.report, &new.report);
            if old.is_ready() && before.last_applied_revision == now.last_applied_revision {
                new.ready_since = old.ready_since;
            }
            if (old.failure(), &before.last_handled_reconcile_at) == (new.failure(), &now.last_handled_reconcile_at) {
                new.lack = new.lack.or(old.lack);
            }
        }
        if old.is_none_or(|old| !needs(old).eq(needs(&new))) {
            self.remove(&Subject::Object(id.clone()));
            for subject in needs(&new) {
                self.readers.entry(subject).or_default().insert(id.clone());
            }
            self.rewired.insert(id.clone());
        }
        self.appliers.insert(id.clone(), Box::new(new));
        self.affect_readers(&Subject::Object(id.clone()));
        self.affected.insert(id);
    }

    fn put_source(&mut self, new: SourceFacts, id: FluxId) {
        if self.sources.get(&id).is_some_and(|old| old.uid == new.uid && old.version >= new.version) {
            return;
        }
        let revision = new.artifact.as_ref().map(|artifact| &artifact.revision);
        let dropped = self.dropped_revisions.remove(&id).filter(|dropped| Some(dropped) == revision);
        self.remove(&Subject::Source(id.clone()));
        self.dropped_revisions.extend(dropped.map(|revision| (id.clone(), revision)));
        self.published.extend(new.consumer().map(|name| (id.key.sibling(name), id.key.name.clone())));
        self.sources.insert(id, Box::new(new));
    }

    pub fn remove(&mut self, subject: &Subject) {
        self.affect_readers(subject);
        match subject {
            Subject::Source(id) => {
                self.dropped_revisions.remove(id);
                if let Some(consumer) = self.sources.remove(id).as_ref().and_then(|old| old.consumer()) {
                    self.published.remove(&(id.key.sibling(consumer), id.key.name.clone()));
                }
            }
            Subject::Object(id) => {
                self.values.remove(id);
                let Some(old) = self.appliers.remove(id) else { return };
                for subject in needs(&old) {
                    if self.readers.get_mut(&subject).is_some_and(|readers| readers.remove(id) && readers.is_empty()) {
                        self.readers.remove(&subject);
                    }
                }
                self.rewired.insert(id.clone());
                self.affected.insert(id.clone());
            }
        }
    }

    /// Ends a listing: whatever it did not have is gone. The error says why the collection cannot be read.
    pub fn finish_listing(&mut self, collection: Collection, listed: Result<&BTreeSet<Key>, String>) {
        let known: Vec<&Key> = match collection {
            Collection::Sources(kind) => self.sources.keys().filter(|id| id.kind == kind).map(|id| &id.key).collect(),
            Collection::Objects(kind) => {
                self.appliers.keys().chain(self.values.keys()).filter(|id| id.kind == kind).map(|id| &id.key).collect()
            }
        };
        let gone = known.into_iter().filter(|key| !listed.as_ref().is_ok_and(|listed| listed.contains(key)));
        let gone: Vec<Subject> = gone.map(|key| collection.member(key.clone())).collect();
        gone.iter().for_each(|subject| self.remove(subject));
        let why = listed.err();
        if self.unreadable.remove(&collection) != why {
            self.affected.extend(self.appliers.keys().cloned());
        }
        self.unreadable.extend(why.map(|why| (collection, why)));
    }

    fn affect_readers(&mut self, subject: &Subject) {
        self.affected.extend(self.readers.get(subject).into_iter().flatten().cloned());
    }

    /// Works out what follows from the news so far. Returns the appliers, present or gone, that may fare differently.
    pub fn settle(&mut self) -> BTreeSet<Id> {
        if !self.rewired.is_empty() {
            self.find_cycles();
        }
        let affected = std::mem::take(&mut self.affected);
        for id in &affected {
            // Once the object has arrived, nothing else would show that the failure was for the lack of it.
            let lack = self.applier(id).filter(|it| it.lack.is_none()).and_then(|it| self.lack_behind_failure(it));
            if let Some(applier) = self.appliers.get_mut(id).filter(|_| lack.is_some()) {
                applier.lack = lack;
            }
        }
        affected
    }

    /// A new cycle passes through a changed edge, and one that ends has members that are known.
    fn find_cycles(&mut self) {
        let roots = std::mem::take(&mut self.rewired).into_iter().chain(self.cycles.keys().cloned());
        let named = |id: &Id| self.applier(id).map(|it| it.dependencies().map(|(id, _)| id).collect::<Vec<_>>());
        let cycles = graph::analyze(roots, |id| named(id).unwrap_or_default()).cycles;
        let before = std::mem::replace(&mut self.cycles, cycles);
        let members = before.keys().chain(self.cycles.keys());
        self.affected.extend(members.filter(|id| before.get(id) != self.cycles.get(id)).cloned());
        let sources: BTreeSet<FluxId> = self.cycles.keys().filter_map(|id| self.applier(id)?.source()).collect();
        for source in &sources - &self.sources_of_cycles {
            self.affect_readers(&Subject::Source(source));
        }
        for id in &self.sources_of_cycles - &sources {
            let artifact = self.source(&id).and_then(|source| source.artifact.as_ref());
            self.dropped_revisions.extend(artifact.map(|artifact| (id, artifact.revision.clone())));
        }
        self.sources_of_cycles = sources;
    }

    fn lack_behind_failure(&self, applier: &Applier) -> Option<Lack> {
        let failure = applier.failure()?;
        let lack = match () {
            () if failure.reason == "ArtifactFailed" => Lack::Source,
            () if may_lack_values(&failure.reason) => Lack::Values,
            () => return None,
        };
        self.blocker(applier, lack).map(|_| lack)
    }

    pub fn applier(&self, id: &Id) -> Option<&Applier> {
        self.appliers.get(id).map(|applier| &**applier)
    }

    pub fn source(&self, id: &FluxId) -> Option<&SourceFacts> {
        self.sources.get(id).map(|source| &**source)
    }

    pub fn source_of(&self, applier: &Applier) -> Option<&SourceFacts> {
        self.source(&applier.source()?)
    }

    /// The revision that its source offers.
    pub fn revision_for(&self, applier: &Applier) -> Option<&str> {
        self.source_of(applier)?.artifact.as_ref().map(|artifact| &*artifact.revision)
    }

    /// The ExternalArtifacts that Sheaf has made for a Consumer.
    pub fn published_for<'a>(&'a self, consumer: &'a Key) -> impl Iterator<Item = FluxId> {
        let own = self.published.range((consumer.clone(), String::new())..).take_while(move |(it, _)| it == consumer);
        own.map(|(_, name)| FluxId { kind: FluxKind::ExternalArtifact, key: consumer.sibling(name) })
    }

    pub fn why_unreadable(&self, collection: Collection) -> Option<&str> {
        self.unreadable.get(&collection).map(String::as_str)
    }

    /// A shortest way from it back to itself.
    pub fn cycle_of(&self, id: &Id) -> Option<&[Id]> {
        self.cycles.get(id).map(Vec::as_slice)
    }

    /// kustomize-controller sorts the readers of a source before it queues them, and a cycle makes it queue none.
    /// Any cycle with a reader of the source counts, which costs at most one needless run.
    pub fn may_have_missed_revision(&self, applier: &Applier) -> bool {
        applier.source().is_some_and(|source| {
            self.sources_of_cycles.contains(&source) || self.dropped_revisions.contains_key(&source)
        })
    }

    /// The first thing of this sort that the applier needs and lacks. An edge with `readyExpr` counts as met
    /// when its dependency is Ready.
    pub fn blocker(&self, applier: &Applier, lack: Lack) -> Option<Subject> {
        match lack {
            Lack::Dependency => {
                let mut edges = applier.dependencies();
                let unmet = edges.find(|(id, entry)| !self.accepts(applier, id, entry.has_ready_expr));
                unmet.map(|(id, _)| Subject::Object(id))
            }
            Lack::Source => {
                let is_usable = |source: &SourceFacts| {
                    source.artifact.is_some() && (source.is_settled || applier.id.kind == Kind::Kustomization)
                };
                applier.source().filter(|id| !self.source(id).is_some_and(is_usable)).map(Subject::Source)
            }
            Lack::Values => {
                let is_absent = |id: &Id| {
                    !self.values.contains_key(id) && !self.unreadable.contains_key(&Collection::Objects(id.kind))
                };
                let missing = applier.values.iter().find(|values| !values.is_optional && is_absent(&values.id));
                missing.map(|values| Subject::Object(values.id.clone()))
            }
        }
    }

    /// Whether Flux would let `applier` run after this dependency.
    fn accepts(&self, applier: &Applier, dependency: &Id, has_ready_expr: bool) -> bool {
        let Some(dependency) = self.applier(dependency).filter(|it| it.is_ready()) else { return false };
        let is_on_one_source = applier.id.kind == Kind::Kustomization && applier.spec.source == dependency.spec.source;
        has_ready_expr
            || !is_on_one_source
            || self.revision_for(applier) == Some(&dependency.report.last_applied_revision)
    }

    /// Of the ConfigMaps and Secrets that it needs. `None` unless each is known to exist.
    pub fn values_identities(&self, applier: &Applier) -> Option<Vec<u64>> {
        let needed = applier.values.iter().filter(|it| !it.is_optional);
        needed.map(|it| self.values.get(&it.id).map(|mark| mark.identity)).collect()
    }

    /// Changes when one that it takes values from does. Empty if there is none, and `None` if they cannot be read.
    pub fn values_hash(&self, applier: &Applier) -> Option<String> {
        let inputs = || applier.values.iter().filter(|it| it.is_input).map(|it| &it.id);
        if inputs().any(|id| self.unreadable.contains_key(&Collection::Objects(id.kind))) {
            return None;
        }
        let marks = inputs().filter_map(|id| self.values.get(id));
        let parts: Vec<_> = marks.flat_map(|mark| [mark.identity, mark.version].map(u64::to_le_bytes)).collect();
        Some(if parts.is_empty() { String::new() } else { Digest::of_parts(parts).short() })
    }
}
