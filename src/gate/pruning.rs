//! May this object be deleted: judged against what all the Consumers of its cluster want.

#[cfg(test)]
mod tests;

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

use super::Refusal;
use crate::{
    catalog::Catalog,
    graph,
    model::{
        ConditionType, Consumer, InventoryEntry, Key, Reason,
        footprint::{Candidate, Footprint, ObjectNames, Outlook, PruneRequest, Verdict},
        git_url::GitUrl,
    },
};

const API_GROUP: &str = "sheaf.dev";

/// One verdict for each candidate.
pub fn judge_pruning(catalog: &Catalog, key: &Key, request: &PruneRequest) -> Result<Vec<Verdict>, Refusal> {
    let asker = catalog.consumer(key).ok_or(Refusal::NotFound)?;
    // Its own next render may have the object again, and the others' footprints may be of that wave.
    if request.stamp.is_some() && (request.stamp != asker.status.stamp || asker.is_deleting()) {
        return Ok(vec![keep(Outlook::Soon, "a newer input has arrived".into()); request.candidates.len()]);
    }
    let own_sources = sources(catalog, &bundle_of(asker));
    let mut related = BTreeMap::new();
    let peers =
        catalog.consumers().filter(|consumer| consumer.spec.target.kubernetes.is_some()).filter_map(|consumer| {
            let footprint = catalog.runtimes.get(&consumer.metadata.key()).and_then(|it| it.footprint.as_deref());
            let is_in_cluster = match (&request.cluster, footprint.and_then(|footprint| footprint.cluster.as_ref())) {
                (Some(own), Some(other)) if own != other => return None,
                (Some(_), Some(_)) => true,
                _ => consumer.spec.agent == asker.spec.agent,
            };
            let shares_source = *related
                .entry(bundle_of(consumer))
                .or_insert_with_key(|bundle| !sources(catalog, bundle).is_disjoint(&own_sources));
            let may_read =
                catalog.bundle(&bundle_of(consumer)).is_some_and(|it| it.is_shared_with(&consumer.metadata.namespace));
            Some(Peer { consumer, asker, footprint, is_in_cluster, is_in_wave: shares_source && may_read })
        });
    let peers: Vec<Peer> = peers.collect();

    let mut verdicts = vec![Verdict::Delete; request.candidates.len()];
    for peer in &peers {
        let (inventory, doubt) =
            (LazyCell::new(|| peer.consumer.status.inventory.iter().collect()), peer.doubt(catalog));
        for (candidate, verdict) in request.candidates.iter().zip(&mut verdicts) {
            let claims = [peer.claim_on(candidate, || &*inventory), doubt.clone()];
            if let Some(stronger) =
                claims.into_iter().flatten().max_by_key(weight).filter(|it| weight(it) > weight(verdict))
            {
                *verdict = stronger;
            }
        }
    }
    Ok(verdicts)
}

fn keep(outlook: Outlook, message: String) -> Verdict {
    Verdict::Keep { outlook, message }
}

/// Of several verdicts on one object, the weightiest stands.
fn weight(verdict: &Verdict) -> u8 {
    match verdict {
        Verdict::Delete => 0,
        Verdict::Keep { outlook: Outlook::InUse, .. } => 1,
        Verdict::Keep { outlook: Outlook::Soon, .. } => 2,
        Verdict::Keep { outlook: Outlook::Later, .. } => 3,
        Verdict::HandOver { .. } => 4,
    }
}

fn bundle_of(consumer: &Consumer) -> Key {
    consumer.spec.bundle_ref.resolve(&consumer.metadata)
}

/// The repositories and Flux sources under a Bundle. One commit can change all Bundles that share one.
fn sources(catalog: &Catalog, bundle: &Key) -> BTreeSet<String> {
    let under = graph::reachable([bundle.clone()], |key| catalog.included_by(key));
    let bundles = under.iter().filter_map(|key| catalog.bundle(key));
    let includes = bundles.flat_map(|bundle| bundle.spec.includes.iter().map(move |include| (bundle, include)));
    let leaves = includes.filter(|(_, include)| include.bundle.is_none());
    leaves
        .map(|(bundle, include)| {
            let repository = include.git.as_ref().and_then(|git| GitUrl::parse(&git.url).ok()?.repository());
            repository.unwrap_or_else(|| include.source(&bundle.metadata))
        })
        .collect()
}

/// A Consumer that may be in the asker's cluster. The asker is one too.
struct Peer<'a> {
    consumer: &'a Consumer,
    asker: &'a Consumer,
    footprint: Option<&'a Footprint>,
    /// It is known to be.
    is_in_cluster: bool,
    /// The commit that took an object from the asker could have given it to this one.
    is_in_wave: bool,
}

impl Peer<'_> {
    fn is_asker(&self) -> bool {
        std::ptr::eq(self.consumer, self.asker)
    }

    fn is_current(&self) -> bool {
        let is_of_stamp = |footprint: &Footprint| Some(&footprint.stamp) == self.consumer.status.stamp.as_ref();
        self.footprint.is_some_and(|footprint| is_of_stamp(footprint) && !footprint.has_failed)
    }

    /// A namespace learns nothing of what is not shared with it.
    fn name(&self) -> String {
        match self.consumer.is_shared_with(&self.asker.metadata.namespace) {
            _ if self.is_asker() => "this Consumer".into(),
            true => format!("Consumer {}", self.consumer.metadata.key()),
            false => "a Consumer of another namespace".into(),
        }
    }

    /// When it will have applied its present input.
    fn outlook(&self) -> Outlook {
        let Consumer { spec, status, .. } = self.consumer;
        let is_stuck =
            spec.suspend || status.waiting_for.is_some() || status.failures > 0 || status.silence().is_some();
        if is_stuck { Outlook::Later } else { Outlook::Soon }
    }

    /// Why it cannot be told what this Consumer wants of the wave.
    fn doubt(&self, catalog: &Catalog) -> Option<Verdict> {
        let status = &self.consumer.status;
        let is_invalid = status.observed_generation == self.consumer.metadata.generation
            && status.conditions.ready().is_some_and(|ready| ready.reason == Reason::INVALID_SPEC);
        if !self.is_in_wave || self.is_asker() || self.consumer.is_deleting() || is_invalid {
            return None;
        }
        let bundle = catalog.bundle(&bundle_of(self.consumer))?;
        let (conditions, is_held) = (&bundle.status.conditions, bundle.spec.suspend || !bundle.spec.pin.is_empty());
        let is_unobserved = bundle.status.observed_generation != bundle.metadata.generation;
        let is_unbuilt = is_unobserved
            || bundle.status.artifact.is_none()
            || (conditions.is_true(&ConditionType::ARTIFACT_OUTDATED) && !is_held);
        let is_rendered = self.footprint.is_some_and(|footprint| Some(&footprint.stamp) == status.stamp.as_ref());
        let soon_if = |is_soon| if is_soon { Outlook::Soon } else { Outlook::Later };
        let objects = self.footprint.and_then(|footprint| footprint.objects.as_ref());
        let (outlook, why) = if is_unbuilt {
            (soon_if(is_unobserved || conditions.is_true(&ConditionType::RECONCILING)), "its Bundle is not built")
        } else if !is_rendered {
            (soon_if(status.stamp.is_some() && status.silence().is_none()), "it has not rendered its present input")
        } else if !self.is_current() {
            (Outlook::Later, "its render fails")
        } else if objects.is_some_and(|objects| objects.has_group(API_GROUP))
            && !status.is_unchanged_at(status.stamp.as_ref())
        {
            (self.outlook(), "it has not applied the Consumers and Bundles that it renders")
        } else {
            return None;
        };
        Some(keep(outlook, format!("it may have moved to {}, but {why}", self.name())))
    }

    fn claim_on<'a>(&self, candidate: &Candidate, inventory: impl Fn() -> &'a ObjectNames) -> Option<Verdict> {
        let (entry, consumer): (&InventoryEntry, _) = (&candidate.object, self.consumer);
        let footprint = self.footprint.filter(|_| !consumer.is_deleting());
        // A stranger cannot keep an object alive just by naming it. It must have had the right to apply it.
        let is_trusted = self.is_in_wave || consumer.metadata.namespace == self.asker.metadata.namespace;
        if let Some(rendered) = footprint.and_then(|footprint| footprint.objects.as_ref()) {
            if !self.is_asker() && rendered.has(entry) && (is_trusted || inventory().has(entry)) {
                return Some(self.receives(inventory().has(entry)));
            }
            let is_owner = footprint.and_then(|it| it.owners.as_ref()).is_some_and(|it| it.contains(&candidate.uid));
            if (is_owner && !self.is_asker()) || (is_trusted && rendered.lives_in(candidate)) {
                return Some(keep(Outlook::InUse, format!("{} renders objects that would go with it", self.name())));
            }
        }
        let is_container = entry.is_namespace() || candidate.defines.is_some();
        let prunes = consumer.spec.target.kubernetes.as_ref().is_some_and(|target| target.prune)
            && !(consumer.is_deleting() && consumer.orphans());
        // One that waits for the asker to be deleted would wait for ever.
        let goes_after =
            consumer.status.waiting_for.as_ref().is_some_and(|wait| wait.reason == Reason::DEPENDENTS_REMAIN);
        let is_emptying = is_container && is_trusted && self.is_in_cluster && !self.is_asker() && prunes && !goes_after;
        (is_emptying && inventory().lives_in(candidate))
            .then(|| keep(self.outlook(), format!("{} has yet to prune objects that would go with it", self.name())))
    }

    fn receives(&self, has_listed_it: bool) -> Verdict {
        let name = self.name();
        if !self.is_in_cluster {
            let fix = "let both agents get the namespace kube-system";
            keep(Outlook::InUse, format!("{name} renders it, and may be in this cluster; {fix}"))
        } else if has_listed_it && self.is_current() {
            Verdict::HandOver { to: self.consumer.metadata.key().to_string() }
        } else {
            keep(self.outlook(), format!("{name} renders it, and has not applied it yet"))
        }
    }
}
