//! What becomes of each Kustomization of one cluster.

mod remarks;
mod staying;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use self::staying::unwritable;
use super::{
    Edit, Request, Site,
    bundles::{Bundles, is_narrow},
    home::{self, Home},
    source_of,
};
use crate::{
    cluster::json::key_of,
    model::{FluxId, FluxKind, Key, Kind, flux::SHARE_WITH, graph},
    tools::{
        checkout::{Deployed, Object, Tree, is_unresolved},
        import::{Source, bootstrap::Family, ordered, origin::Origin, text},
    },
};

/// Why each of these Kustomizations cannot move.
pub type Holds = BTreeMap<Key, String>;

/// What earlier attempts have found to be impossible in a cluster.
#[derive(Clone, Default, PartialEq)]
pub struct Obstacles {
    pub holds: Holds,
    /// The Kustomizations that cannot be given an annotation.
    pub closed: BTreeSet<Key>,
    /// Why nothing can be done in it.
    pub refusal: Option<String>,
}

#[derive(Default)]
pub struct Plan {
    /// The ExternalArtifact that each moved Kustomization is to read.
    pub moved: BTreeMap<Key, Key>,
    /// How many of them get a Bundle of their own.
    pub narrowed: usize,
    /// Those that stay on a source of Flux's, and why.
    pub left: Holds,
    pub new: Vec<Value>,
    pub edits: Vec<(Site, Edit)>,
    /// Each new Bundle that should have the same files as a source.
    pub replacing: Vec<(Key, FluxId)>,
    pub warnings: Vec<String>,
}

pub fn kustomizations(cluster: &Deployed) -> impl Iterator<Item = &Object> {
    cluster.appliers.iter().filter(|(id, _)| id.kind == Kind::Kustomization).map(|(_, it)| it)
}

/// As it would be in the cluster, without the fields that Sheaf's objects copy and only a cluster can fill in.
fn as_applied(object: &Object) -> Value {
    let mut value = object.value.clone();
    let is_open = |value: &Value| value.as_str().is_some_and(is_unresolved);
    if let Some(spec) = value["spec"].as_object_mut() {
        spec.retain(|field, value| !(["interval", "retryInterval"].contains(&field.as_str()) && is_open(value)));
    }
    if let Some(labels) = value["metadata"]["labels"].as_object_mut() {
        labels.retain(|key, value| !is_open(value) && !key.starts_with("kustomize.toolkit.fluxcd.io/"));
    }
    if let Some(parent) = &object.parent {
        let labels = json!({"kustomize.toolkit.fluxcd.io/name": parent.name, "kustomize.toolkit.fluxcd.io/namespace": parent.namespace});
        json_patch::merge(&mut value, &json!({"metadata": {"labels": labels}}));
    }
    value
}

struct Planner<'a> {
    cluster: &'a Deployed,
    request: &'a Request<'a>,
    home: &'a Home,
    objects: BTreeMap<Key, &'a Object>,
    kustomizations: &'a [Source<'a>],
    releases: &'a [Source<'a>],
    own: Vec<(Key, &'a Value)>,
    /// The Kustomizations that have a Consumer.
    targets: BTreeSet<Key>,
}

pub fn plan(tree: &Tree, cluster: &Deployed, home: &Home, request: &Request<'_>, obstacles: &Obstacles) -> Plan {
    let appliers =
        Vec::from_iter(cluster.appliers.values().filter(|it| !home::is_own(it)).map(|it| (it, as_applied(it))));
    let of_kind = |kind: &str| {
        let found = appliers.iter().filter(|(it, _)| it.kind() == kind);
        Vec::from_iter(found.map(|(object, value)| {
            let is_closed = obstacles.closed.contains(&object.key()) || unwritable(tree, cluster, object).is_some();
            Source { origin: if is_closed { Origin::Filled } else { Origin::AsWritten }, ..source_of(object, value) }
        }))
    };
    let (sources, releases) = (of_kind("Kustomization"), of_kind("HelmRelease"));
    let own = cluster.others.iter().filter(|it| text(&it.value, "/apiVersion").starts_with("sheaf.dev/"));
    let own = Vec::from_iter(own.map(|it| (it.key(), &it.value)));
    let objects = kustomizations(cluster).map(|it| (it.key(), it)).collect();
    let targets = ordered::targets(&own);
    let planner =
        Planner { cluster, request, home, objects, kustomizations: &sources, releases: &releases, own, targets };
    let mut holds = obstacles.holds.clone();
    holds.extend(sources.iter().filter_map(|it| Some((it.key.clone(), planner.hindrance(tree, it)?))));
    holds.extend(planner.essential());
    // Each round holds one more, which can make others stay.
    loop {
        match planner.attempt(&holds) {
            Ok(plan) => return plan,
            Err(more) => holds.extend(more),
        }
    }
}

impl<'a> Planner<'a> {
    fn family(&self) -> Family<'a> {
        Family::new(self.kustomizations, self.releases).with_free_parents()
    }

    fn reads_bundle(&self, it: &Source<'_>) -> bool {
        let artifact = it.source().filter(|source| source.kind == FluxKind::ExternalArtifact);
        artifact.is_some_and(|source| match self.cluster.makers.get(&source.key) {
            Some(maker) => !maker.is_generator(),
            None => self.targets.contains(&it.key),
        })
    }

    /// The error has more Kustomizations that must be held.
    fn attempt(&self, holds: &Holds) -> Result<Plan, Holds> {
        let (kept, mut failed) = (self.staying(holds), Holds::new());
        let (staying, free): (Vec<_>, Vec<_>) = self.kustomizations.iter().partition(|it| kept.contains_key(&it.key));
        let staying = staying.into_iter().filter_map(Source::source).chain([self.home.source.clone()]).collect();
        let read = self.kustomizations.iter().chain(self.releases).filter_map(Source::source);
        let (mut bundles, mut plan) = (Bundles::new(self.cluster, staying, read), Plan::default());
        let (ordered, mut chosen) = (self.ordered(&mut plan.warnings, &kept), Vec::new());
        for it in free.into_iter().filter(|it| !self.targets.contains(&it.key)) {
            let (Some(source), Some(object)) = (it.source(), self.objects.get(&it.key)) else { continue };
            let mut bundle = match bundles.whole(&source) {
                Ok(bundle) => bundle,
                Err(why) => {
                    failed.insert(it.key.clone(), why);
                    continue;
                }
            };
            if self.request.is_split && !self.cluster.makers.get(&bundle).is_some_and(is_narrow) {
                match bundles.narrow(object, &bundle) {
                    Ok(narrow) => (bundle, plan.narrowed) = (narrow, plan.narrowed + 1),
                    Err(why) => plan.warnings.push(format!("{} reads all of Bundle {bundle}: {why}", it.label())),
                }
            }
            if ordered.contains(&it.key) {
                bundles.share(&bundle, &it.key.namespace);
                chosen.push((it, bundle));
            } else if !(source.kind == FluxKind::ExternalArtifact && bundle == source.key) {
                plan.moved.insert(it.key.clone(), bundle);
            }
        }
        let wanted = Vec::from_iter(chosen.iter().map(|(it, _)| *it));
        let driven = ordered::drive(self.family(), self.own.clone(), chosen, &mut bundles.taken);
        for (key, changed) in driven.flux_objects.iter().map(|it| (key_of(it), it)) {
            if wanted.iter().any(|it| it.key == key) {
                plan.moved.insert(key.clone(), key.sibling(text(changed, "/spec/sourceRef/name")));
            } else if let Some(object) = self.objects.get(&key) {
                let namespaces = text(&changed["metadata"]["annotations"][SHARE_WITH], "").split(',');
                plan.edits.push((Site::of(object), Edit::Share(namespaces.map(str::to_owned).collect())));
            }
        }
        for it in wanted.iter().filter(|it| !plan.moved.contains_key(&it.key)) {
            let why = driven.failures.iter().find_map(|why| why.strip_prefix(&format!("{}: ", it.label())));
            failed.insert(it.key.clone(), format!("its Consumer would be invalid: {}", why.unwrap_or_default()));
        }
        if !failed.is_empty() {
            return Err(failed);
        }
        for it in self.kustomizations {
            if let (Some(artifact), Some(object)) = (plan.moved.get(&it.key), self.objects.get(&it.key)) {
                plan.edits.push((Site::of(object), Edit::Source(source_patch(it, artifact))));
            } else if let Some(why) = kept.get(&it.key).filter(|_| !self.reads_bundle(it)) {
                plan.left.insert(it.key.clone(), why.clone());
            }
        }
        plan.edits.extend(bundles.finish_sharing());
        plan.warnings.extend(bundles.warnings.into_iter().chain(driven.warnings));
        plan.warnings.extend(self.remarks(&plan, &ordered));
        Ok(Plan { new: [bundles.new, driven.ordering].concat(), replacing: bundles.replacing, ..plan })
    }

    /// Those that get a Consumer if they move. To keep the order, only the two ends of an edge need one.
    fn ordered(&self, warnings: &mut Vec<String>, kept: &Holds) -> BTreeSet<Key> {
        let (family, mut ordered) = (self.family(), BTreeSet::new());
        let edges =
            |key: &Key| Vec::from_iter(family.named(key).iter().flat_map(|it| it.dependencies()).map(|(to, _)| to));
        let cycles = graph::analyze(self.kustomizations.iter().map(|it| it.key.clone()), edges).cycles;
        let awaited: BTreeSet<Key> = self.kustomizations.iter().flat_map(|it| edges(&it.key)).collect();
        for it in self.kustomizations.iter().filter(|it| !kept.contains_key(&it.key) && !self.targets.contains(&it.key))
        {
            let has_edge = awaited.contains(&it.key) || it.dependencies().next().is_some();
            if !(self.request.options.is_ordered || (self.request.is_split && has_edge)) {
                continue;
            }
            let why = match it.spec()["suspend"] == true {
                true => Some("it is suspended; import again once it is resumed"),
                false => cycles.contains_key(&it.key).then_some("it is on a dependsOn cycle; remove an edge of that"),
            };
            warnings.extend(why.map(|why| format!("{} gets no Consumer: {why}", it.label())));
            ordered.extend(why.is_none().then(|| it.key.clone()));
        }
        ordered
    }
}

/// Changes only the fields that must change.
fn source_patch(it: &Source<'_>, artifact: &Key) -> Value {
    let (mut patch, source) =
        (json!({"kind": FluxKind::ExternalArtifact, "apiVersion": null}), it.key_of(&it.spec()["sourceRef"]));
    if source.name != artifact.name {
        patch["name"] = artifact.name.clone().into();
    }
    // An artifact is either where the source is, or where the Kustomization is.
    if source.namespace != artifact.namespace {
        patch["namespace"] = Value::Null;
    }
    json!({"spec": {"sourceRef": patch}})
}
