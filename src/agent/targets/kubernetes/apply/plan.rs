//! Decides from the dry runs what to do next. Pure.
//!
//! While an object is refused, only what could end the refusal is written. An object that cannot be
//! judged yet holds nothing back, since the rest of the render may be what it waits for.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::super::objects::{Cause, is_crd, manifest, stage};
use crate::{
    cluster::json::{list, text},
    model::{InventoryEntry, Key},
};

/// The groups with a dot in their name that no CRD adds to.
const BUILT_IN: [&str; 16] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "authentication",
    "authorization",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
];

fn is_custom(entry: &InventoryEntry) -> bool {
    entry.group().contains('.') && !entry.group().strip_suffix(".k8s.io").is_some_and(|name| BUILT_IN.contains(&name))
}

/// A change that has passed its dry run.
#[derive(Clone)]
pub struct Passed {
    pub entry: InventoryEntry,
    pub is_new: bool,
}

/// An object that cannot be applied now.
pub struct Obstacle {
    pub entry: InventoryEntry,
    pub cause: Cause,
    pub message: String,
    /// Its Namespace, if that is in the render.
    namespace: Option<InventoryEntry>,
    /// Its CRD, if that is in the render.
    pub crd: Option<InventoryEntry>,
}

/// The Namespaces and CRDs of a render.
#[derive(Default)]
pub struct Definitions {
    namespaces: BTreeMap<String, InventoryEntry>,
    /// By group and kind, with the `apiVersion`s that each serves.
    crds: BTreeMap<(String, String), (InventoryEntry, Vec<String>)>,
}

impl Definitions {
    pub fn of(manifests: &[Value], consumer: &Key) -> Self {
        let mut found = Self::default();
        for manifest in manifests {
            let entry = InventoryEntry { namespace: String::new(), ..manifest::entry(manifest, consumer) };
            if entry.is_namespace() {
                found.namespaces.insert(entry.name.clone(), entry);
            } else if is_crd(&entry) {
                let (group, kind) = (text(manifest, "/spec/group"), text(manifest, "/spec/names/kind"));
                let served = list(&manifest["spec"]["versions"]).filter(|version| version["served"] == true);
                let served = served.map(|version| format!("{group}/{}", text(version, "/name"))).collect();
                found.crds.insert((group.into(), kind.into()), (entry, served));
            }
        }
        found
    }

    pub fn obstacle(&self, entry: InventoryEntry, cause: Cause, message: String) -> Obstacle {
        let crd = self.crds.get(&(entry.group().into(), entry.kind.clone()));
        let version = &entry.api_version;
        let absent = format!("the cluster has no such kind in {version}");
        let (cause, message) = match (cause, crd) {
            (Cause::NoKind, Some((crd, served))) if !served.contains(version) => {
                (Cause::Final, format!("{crd} does not serve {version}; correct apiVersion"))
            }
            (Cause::NoKind, Some((crd, _))) => (cause, format!("{crd} is not established")),
            (Cause::NoKind, None) if is_custom(&entry) => {
                (cause, format!("{absent}; install its CRD first, with dependsOn"))
            }
            (Cause::NoKind, None) => (Cause::Final, format!("{absent}; correct kind or apiVersion")),
            _ => (cause, message),
        };
        let namespace = self.namespaces.get(&entry.namespace).cloned();
        Obstacle { entry, cause, message, namespace, crd: crd.map(|(crd, _)| crd.clone()) }
    }

    /// The Namespace and the CRD that an object would be deleted with.
    pub fn holders(&self, entry: &InventoryEntry) -> impl Iterator<Item = &InventoryEntry> {
        let crd = self.crds.get(&(entry.group().into(), entry.kind.clone()));
        self.namespaces.get(&entry.namespace).into_iter().chain(crd.map(|(crd, _)| crd))
    }
}

impl Obstacle {
    fn is_refusal(&self) -> bool {
        !matches!(self.cause, Cause::NoKind | Cause::Terminating | Cause::Unanswered)
    }

    /// The Namespace or CRD of the render that is missing in the cluster.
    fn lacks(&self) -> Option<&InventoryEntry> {
        match self.cause {
            Cause::NoNamespace => self.namespace.as_ref(),
            Cause::NoKind => self.crd.as_ref(),
            _ => None,
        }
    }

    fn may_end_with(&self, Passed { entry, is_new }: &Passed) -> bool {
        let is_its_crd = self.crd.as_ref() == Some(entry);
        let is_its_namespace = self.namespace.as_ref() == Some(entry);
        let sets_rules = || {
            is_its_crd
                || is_its_namespace
                || stage(entry.group(), &entry.kind) == 1
                || (entry.group() == "admissionregistration.k8s.io" && !is_new)
        };
        let permits = || {
            matches!(
                (entry.group(), entry.kind.as_str()),
                ("rbac.authorization.k8s.io", _) | ("", "ServiceAccount" | "ResourceQuota" | "LimitRange")
            )
        };
        match self.cause {
            Cause::Invalid | Cause::NoKind | Cause::Unanswered => is_its_crd,
            Cause::NoNamespace if self.namespace.is_some() => is_its_namespace,
            // An operator may make it, for a tenant or a release.
            Cause::NoNamespace => *is_new && is_custom(entry),
            Cause::InUse => !is_new && (entry.group(), &entry.kind) == (self.entry.group(), &self.entry.kind),
            Cause::Denied => sets_rules(),
            Cause::Forbidden => sets_rules() || permits(),
            Cause::Final | Cause::Terminating => false,
        }
    }
}

pub enum Step<'a> {
    /// Write the changes at these positions.
    Write(Vec<usize>),
    /// Check again in a moment.
    Wait(&'a Obstacle),
    Fail(&'a Obstacle),
    Done,
}

/// `recent` is what was written so short a time ago that it may not have taken effect.
pub fn next<'a>(passed: &[Passed], obstacles: &'a [Obstacle], recent: &[Passed]) -> Step<'a> {
    // An object that lacks a blocked Namespace or CRD is judged once that is there.
    let blocked: BTreeSet<&InventoryEntry> = obstacles.iter().map(|obstacle| &obstacle.entry).collect();
    let obstacles =
        obstacles.iter().filter(|obstacle| !obstacle.lacks().is_some_and(|holder| blocked.contains(holder)));
    let obstacles: Vec<&Obstacle> = obstacles.collect();
    let find = |is_sought: fn(&Obstacle) -> bool| obstacles.iter().copied().find(|obstacle| is_sought(obstacle));
    let mut refusals = obstacles.iter().copied().filter(|obstacle| obstacle.is_refusal());
    let is_hopeless = |obstacle: &&Obstacle| !passed.iter().chain(recent).any(|change| obstacle.may_end_with(change));
    if let Some(hopeless) = refusals.clone().find(is_hopeless) {
        return Step::Fail(hopeless);
    }
    let is_needed = |index: &usize| obstacles.iter().any(|obstacle| obstacle.may_end_with(&passed[*index]));
    let needed: Vec<usize> = (0..passed.len()).filter(is_needed).collect();
    if !needed.is_empty() {
        return Step::Write(needed);
    }
    let unestablished = || find(|obstacle| obstacle.cause == Cause::NoKind && obstacle.crd.is_some());
    if let Some(obstacle) = refusals.next().or_else(unestablished) {
        return Step::Wait(obstacle);
    }
    if !passed.is_empty() {
        return Step::Write((0..passed.len()).collect());
    }
    match (find(|obstacle| obstacle.cause == Cause::Terminating), obstacles.first()) {
        (Some(terminating), _) => Step::Wait(terminating),
        (None, Some(obstacle)) if recent.is_empty() => Step::Fail(obstacle),
        (None, Some(obstacle)) => Step::Wait(obstacle),
        (None, None) => Step::Done,
    }
}

#[cfg(test)]
mod tests;
