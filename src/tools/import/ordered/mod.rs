//! `--ordered`: a Consumer for each Kustomization, which lets a revision through once its dependencies have applied theirs.
//!
//! Flux's own `dependsOn` stays, though across sources it asks only that a dependency is Ready. A Kustomization whose
//! ExternalArtifact is not there yet waits and prunes nothing, so the objects may be applied in any order.

pub(super) mod objects;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    FROM_GIT, Imported, Options, Source,
    bootstrap::{self, Family, Kept},
    checked, cleaned, items, text,
};
use crate::{
    model::{FluxId, FluxKind, Key, Kind, flux::SHARE_WITH, graph},
    support::hash::Digest,
};

const ARTIFACT_SUFFIX: &str = "-ordered";
const MAX_NAME: usize = 253;

/// What is settled for a Kustomization that gets a Consumer.
struct Driven<'a> {
    kustomization: &'a Source<'a>,
    consumer: String,
    artifact: String,
    bundle: Key,
}

pub(super) struct Planner<'a> {
    family: Family<'a>,
    kept: Kept,
    /// The Bundles and Consumers that the input has already.
    own: Vec<(Key, &'a Value)>,
    /// The Kustomizations that those Consumers drive.
    targets: BTreeSet<Key>,
    /// Whether the user or the input has told what installs Sheaf.
    knows_installer: bool,
}

/// The key's name and `suffix`, and then the same with one hash after another between them.
fn names(key: &Key, suffix: &str) -> impl Iterator<Item = String> {
    let hashed = (0u32..).map(move |round| {
        let end = format!("-{}{suffix}", &Digest::of(format!("{key}{round}")).hex()[..8]);
        let start = &key.name[..key.name.floor_char_boundary(MAX_NAME - end.len())];
        format!("{}{end}", start.trim_end_matches(['-', '.']))
    });
    [format!("{}{suffix}", key.name)].into_iter().chain(hashed).filter(|name| name.len() <= MAX_NAME)
}

/// Takes the first of `names` that is free.
pub(super) fn claim(taken: &mut BTreeSet<Key>, key: &Key, suffix: &str) -> String {
    names(key, suffix).find(|name| taken.insert(key.sibling(name))).unwrap_or_default()
}

/// Whether it reads the artifact that an earlier import has given it.
fn was_ordered(it: &Source<'_>) -> bool {
    let artifact = it.source().filter(|source| source.kind == FluxKind::ExternalArtifact);
    artifact
        .is_some_and(|source| names(&it.key, ARTIFACT_SUFFIX).take(2).any(|name| it.key.sibling(&name) == source.key))
}

/// The Kustomizations that the Consumers among these drive.
pub(super) fn targets(own: &[(Key, &Value)]) -> BTreeSet<Key> {
    let target = |(key, consumer): &(Key, &Value)| {
        let target = &consumer["spec"]["target"]["flux"];
        (target["kind"] == "Kustomization").then(|| key.sibling(text(target, "/name")))
    };
    own.iter().filter_map(target).collect()
}

/// Writes Consumers for Kustomizations whose Bundles are settled. `artifacts` has the names that are taken.
pub(super) fn drive<'a>(
    family: Family<'a>,
    own: Vec<(Key, &'a Value)>,
    chosen: Vec<(&'a Source<'a>, Key)>,
    artifacts: &mut BTreeSet<Key>,
) -> Imported {
    let consumers = own.iter().filter(|(_, it)| it["kind"] == "Consumer");
    let (mut consumers, mut driven) = (consumers.map(|(key, _)| key.clone()).collect(), BTreeMap::new());
    for (kustomization, bundle) in chosen {
        driven.insert(kustomization.key.clone(), Driven::new(kustomization, bundle, &mut consumers, artifacts));
    }
    let others = family.kustomizations.keys().filter(|key| !driven.contains_key(**key));
    let kept = others.map(|key| (Key::clone(key), "it gets no Consumer")).collect();
    let mut imported = Imported::default();
    Planner { family, kept, targets: targets(&own), own, knows_installer: true }.write(&driven, &mut imported);
    imported
}

impl<'a> Driven<'a> {
    fn new(
        kustomization: &'a Source<'a>,
        bundle: Key,
        consumers: &mut BTreeSet<Key>,
        artifacts: &mut BTreeSet<Key>,
    ) -> Self {
        let key = &kustomization.key;
        Self {
            kustomization,
            consumer: claim(consumers, key, ""),
            artifact: claim(artifacts, key, ARTIFACT_SUFFIX),
            bundle,
        }
    }
}

impl<'a> Planner<'a> {
    /// Refuses an input from which it would write Consumers that leave their Kustomizations without a source.
    pub fn new(family: Family<'a>, own: Vec<(Key, &'a Value)>, options: &Options<'_>) -> Result<Self, String> {
        let is_known = |name: &&String| family.kustomizations.keys().any(|key| bootstrap::is_named(key, name));
        if let Some(name) = options.keep.iter().find(|name| !is_known(name)) {
            return Err(format!("--keep: the files hold no Kustomization {name:?}; write NAME or NAMESPACE/NAME"));
        }
        let targets = targets(&own);
        for it in family.kustomizations.values().flatten() {
            let why = if it.object["metadata"]["namespace"].is_null() && options.default_namespace.is_none() {
                "has no namespace, and its Consumer must be in the same; import what kustomize build prints, or give -n"
            } else if was_ordered(it) && !targets.contains(&it.key) {
                "seems to have a Consumer that is not in the input; add the Consumers and the Bundles, or restore its sourceRef"
            } else {
                continue;
            };
            return Err(format!("the Kustomization at {} {why}", it.place));
        }
        let kept = family.kept(options.keep);
        let knows_installer = !options.keep.is_empty() || bootstrap::has_sheaf(&kept);
        Ok(Self { family, kept, own, targets, knows_installer })
    }

    /// The sources that must not become Bundles, and why.
    pub fn kept_sources(&self) -> BTreeMap<FluxId, String> {
        self.family.kept_sources(&self.kept)
    }

    /// `replaced` has the sources that have become Bundles of their names. Returns the Kustomizations that read a
    /// Bundle as they would without `--ordered`.
    pub fn plan(&self, replaced: &BTreeSet<FluxId>, imported: &mut Imported) -> Vec<&'a Source<'a>> {
        let (chosen, unordered) = self.choose(imported);
        let (driven, wrappers) = self.name(chosen, replaced);
        self.share_bundles(&driven, &wrappers, imported);
        if self.write(&driven, imported) {
            self.advise(&mut imported.warnings);
        }
        unordered
    }

    /// The Consumers, their rights, and the Kustomizations that change. Returns whether there is a Consumer.
    fn write(&self, driven: &BTreeMap<Key, Driven<'_>>, imported: &mut Imported) -> bool {
        let mut sharing = BTreeMap::<Key, BTreeSet<&str>>::new();
        let mut edges = BTreeMap::new();
        for (key, it) in driven {
            let carried = it.kustomization.dependencies().filter_map(|(dependency, entry)| {
                let edge = self.edge(it.kustomization, &dependency, entry, driven, imported)?;
                if dependency.namespace != key.namespace {
                    sharing.entry(dependency).or_default().insert(&key.namespace);
                }
                Some(edge)
            });
            edges.insert(key, Vec::from_iter(carried));
        }
        let mut written = Vec::new();
        for (key, it) in driven {
            let (edges, shared) = (edges.remove(key).unwrap_or_default(), sharing.remove(key).unwrap_or_default());
            if imported.add_ordering(objects::consumer(it, edges, shared), &it.kustomization.label()) {
                let mut object = cleaned(it.kustomization.object);
                object["spec"]["sourceRef"] = json!({"kind": FluxKind::ExternalArtifact, "name": it.artifact});
                imported.flux_objects.push(object);
                written.push(key);
            }
        }
        imported.ordering.extend(objects::rights(written.iter().copied()));
        // What is left is depended on as it is.
        for (key, namespaces) in &sharing {
            imported.flux_objects.extend(self.family.named(key).iter().filter_map(|it| shared(it, namespaces)));
        }
        !written.is_empty()
    }

    fn advise(&self, warnings: &mut Vec<String>) {
        warnings.extend([
            "change each Kustomization in the file where it is now, and remove no file: this output lacks all that does not change, and Flux prunes a Kustomization that is dropped or moved, with its workloads",
            "commit the Bundles, the Consumers and their rights under a Kustomization that gets no Consumer, and that runs after Sheaf's CRDs and their namespaces are there",
        ].map(String::from));
        if !self.knows_installer {
            warnings.push(bootstrap::NO_INSTALLER.into());
        }
    }

    /// Adds the wrappers, and shares each Bundle with the Consumers that read it, old and new.
    fn share_bundles(
        &self,
        driven: &BTreeMap<Key, Driven<'_>>,
        wrappers: &BTreeMap<FluxId, Key>,
        imported: &mut Imported,
    ) {
        let old = self.own.iter().filter_map(|(key, consumer)| {
            let bundle = &consumer["spec"]["bundleRef"];
            Some((key, Key::new(bundle["namespace"].as_str()?, text(bundle, "/name"))))
        });
        let mut readers = BTreeMap::<Key, BTreeSet<String>>::new();
        for (reader, bundle) in driven.iter().map(|(key, it)| (key, it.bundle.clone())).chain(old) {
            if reader.namespace != bundle.namespace {
                readers.entry(bundle).or_default().insert(reader.namespace.clone());
            }
        }
        for (bundle, source) in &mut imported.bundles {
            if let Some(mut all) = readers.remove(&source.key) {
                all.extend(items(&bundle["spec"]["shareWith"]).filter_map(Value::as_str).map(str::to_owned));
                bundle["spec"]["shareWith"] = json!(all);
            }
        }
        for (source, key) in wrappers {
            let bundle = objects::wrapper(source, key, readers.remove(key).unwrap_or_default());
            imported.add_ordering(bundle, &format!("the Bundle for {source}"));
        }
    }

    /// Those that get a Consumer, with their sources, and those that get only a Bundle.
    fn choose(&self, imported: &mut Imported) -> (Vec<(&'a Source<'a>, FluxId)>, Vec<&'a Source<'a>>) {
        let by_key = &self.family.kustomizations;
        let edges = |key: &Key| {
            Vec::from_iter(self.family.named(key).iter().flat_map(|it| it.dependencies()).map(|(key, _)| key))
        };
        let cycles = graph::analyze(by_key.keys().copied().cloned(), edges).cycles;
        let (mut chosen, mut unordered) = (Vec::new(), Vec::new());
        for (key, same) in by_key {
            let [it, again @ ..] = &same[..] else { continue };
            let (label, source) = (it.label(), it.source());
            if let Some(again) = again.first() {
                let (first, second) = (it.place, again.place);
                imported.failures.push(format!("{label} is at {first} and at {second}; import one cluster at a time"));
            } else if let Some(why) = self.kept.get(key) {
                imported.warnings.push(format!("{label} keeps its source and gets no Consumer: {why}"));
            } else if self.targets.contains(key) {
                imported.warnings.push(format!("{label} has a Consumer already, and is left as it is"));
            } else if cycles.contains_key(key) {
                let advice = "remove an edge of it, which sheaf doctor shows";
                imported.failures.push(format!("{label} gets no Consumer: it is on a dependsOn cycle; {advice}"));
                unordered.push(*it);
            } else if it.spec()["suspend"] == true {
                imported
                    .warnings
                    .push(format!("{label} gets no Consumer: it is suspended; import it again once resumed"));
                unordered.push(*it);
            } else if let Some(source) = source {
                chosen.extend(it.admit(FROM_GIT, imported).then_some((*it, source)));
            } else {
                imported.failures.push(format!("{label} gets no Consumer: spec.sourceRef names no kind of source"));
            }
        }
        (chosen, unordered)
    }

    /// With a Bundle for each source that has not become one, which takes that source's files as they are.
    fn name(
        &self,
        chosen: Vec<(&'a Source<'a>, FluxId)>,
        replaced: &BTreeSet<FluxId>,
    ) -> (BTreeMap<Key, Driven<'a>>, BTreeMap<FluxId, Key>) {
        let own =
            |kind: &'static str| self.own.iter().filter(move |(_, it)| it["kind"] == kind).map(|(key, _)| key.clone());
        // Bundles and Consumers both publish ExternalArtifacts.
        let read = self.family.kustomizations.values().flatten().filter_map(|it| it.source());
        let read = read.filter(|source| source.kind == FluxKind::ExternalArtifact).chain(replaced.iter().cloned());
        let mut artifacts: BTreeSet<Key> = read.map(|source| source.key).chain(own("Bundle")).collect();
        let (mut consumers, mut driven, mut wrappers) = (own("Consumer").collect(), BTreeMap::new(), BTreeMap::new());
        for (kustomization, source) in chosen {
            let bundle = if replaced.contains(&source) {
                source.key
            } else {
                let suffix = format!("-{}", source.kind.names().0.to_lowercase());
                let free = |source: &FluxId| source.key.sibling(&claim(&mut artifacts, &source.key, &suffix));
                wrappers.entry(source).or_insert_with_key(free).clone()
            };
            driven
                .insert(kustomization.key.clone(), Driven::new(kustomization, bundle, &mut consumers, &mut artifacts));
        }
        (driven, wrappers)
    }

    /// `None` for an edge on which a Consumer could wait for ever while Flux would go on.
    fn edge(
        &self,
        from: &Source<'_>,
        to: &Key,
        entry: &Value,
        driven: &BTreeMap<Key, Driven<'_>>,
        imported: &mut Imported,
    ) -> Option<Value> {
        let namespace = Some(&to.namespace).filter(|it| **it != from.key.namespace);
        // The next bootstrap would remove the annotation from flux-system.
        let can_share = |it: &Source<'_>| it.is_printable() && to.name != "flux-system" && self.kept.contains_key(to);
        let why = match (self.family.named(to), driven.get(to)) {
            _ if !text(entry, "/readyExpr").is_empty() => "Sheaf does not evaluate readyExpr",
            (_, Some(driven)) => return Some(json!({"name": driven.consumer, "namespace": namespace})),
            ([it], _) if it.spec()["suspend"] == true => "that is suspended",
            (found, _)
                if namespace.is_none()
                    || matches!(found, [it] if can_share(it) || is_shared(it, &from.key.namespace)) =>
            {
                return Some(json!({"kind": Kind::Kustomization.to_string(), "name": to.name, "namespace": namespace}));
            }
            _ => "that is in another namespace, and is not known to have the annotation sheaf.dev/share-with",
        };
        let weaker = format!("only Flux's own dependsOn holds it behind {to}, and no longer compares their revisions");
        imported.warnings.push(format!("{}: {weaker}: {why}", from.label()));
        None
    }
}

fn shared_with<'a>(kustomization: &Source<'a>) -> impl Iterator<Item = &'a str> {
    let listed = kustomization.object["metadata"]["annotations"][SHARE_WITH].as_str().unwrap_or_default();
    listed.split(',').map(str::trim).filter(|it| !it.is_empty())
}

fn is_shared(kustomization: &Source<'_>, namespace: &str) -> bool {
    shared_with(kustomization).any(|it| it == "*" || it == namespace)
}

/// With the annotation that lets these namespaces depend on it. `None` if they may already.
fn shared(kustomization: &Source<'_>, namespaces: &BTreeSet<&str>) -> Option<Value> {
    if namespaces.iter().all(|namespace| is_shared(kustomization, namespace)) {
        return None;
    }
    let listed: BTreeSet<&str> = shared_with(kustomization).chain(namespaces.iter().copied()).collect();
    let mut object = cleaned(kustomization.object);
    json_patch::merge(
        &mut object,
        &json!({"metadata": {"annotations": {SHARE_WITH: Vec::from_iter(listed).join(",")}}}),
    );
    Some(object)
}

impl Imported {
    /// Whether it is valid. If not, says so.
    fn add_ordering(&mut self, object: Value, label: &str) -> bool {
        let why = checked(&object).err();
        self.failures.extend(why.as_ref().map(|why| format!("{label}: {why}")));
        self.ordering.extend(why.is_none().then_some(object));
        why.is_none()
    }
}
