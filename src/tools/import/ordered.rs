//! `--ordered`: a Consumer for each Kustomization, which lets a revision through once its dependencies have applied theirs.
//!
//! Flux's own `dependsOn` stays. It holds the order while the Consumers are being created or are gone, and it alone
//! holds the edges that a Consumer cannot. A Kustomization whose ExternalArtifact is not there yet waits and prunes
//! nothing, so the objects may be applied in any order.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Imported, Input, Source, bootstrap::Kept, carried_labels, checked, cleaned, items, text, without_empty_fields,
};
use crate::{
    model::{Duration, FluxId, FluxKind, Key, Kind, graph},
    support::hash::Digest,
};

const ACCOUNT: &str = "sheaf-flux";
const SHARE_WITH: &str = "sheaf.dev/share-with";
const MAX_NAME: usize = 253;

/// What is settled for a Kustomization that gets a Consumer.
struct Driven<'a> {
    kustomization: &'a Source<'a>,
    consumer: String,
    artifact: String,
    bundle: Key,
}

pub(super) struct Planner<'a> {
    pub all: &'a [Source<'a>],
    pub kept: &'a Kept,
    /// The sources that have become Bundles of their names.
    pub replaced: &'a BTreeSet<FluxId>,
    /// The Bundles and Consumers that the input has already.
    pub own: Vec<(Key, &'a Input)>,
}

/// `name` and `suffix`, or with a hash between them if that is too long or is taken.
fn claim(taken: &mut BTreeSet<Key>, key: &Key, suffix: &str) -> String {
    let hashed = (0u32..).map(|round| {
        let end = format!("-{}{suffix}", &Digest::of(format!("{key}{round}")).hex()[..8]);
        let start = &key.name[..key.name.floor_char_boundary(MAX_NAME - end.len())];
        format!("{}{end}", start.trim_end_matches(['-', '.']))
    });
    let mut names = [format!("{}{suffix}", key.name)].into_iter().chain(hashed);
    names.find(|name| name.len() <= MAX_NAME && taken.insert(key.sibling(name))).unwrap_or_default()
}

impl<'a> Planner<'a> {
    /// Returns the Kustomizations that read a Bundle as they would without `--ordered`.
    pub fn plan(&self, imported: &mut Imported) -> Vec<&'a Source<'a>> {
        let (chosen, unordered) = self.choose(imported);
        let (driven, wrappers) = self.name(chosen);
        let mut sharing = BTreeMap::<Key, BTreeSet<&str>>::new();
        let mut edges = BTreeMap::new();
        for (key, it) in &driven {
            let carried = it.kustomization.dependencies().filter_map(|(dependency, entry)| {
                let edge = self.edge(it.kustomization, &dependency, entry, &driven, imported)?;
                if dependency.namespace != key.namespace {
                    sharing.entry(dependency).or_default().insert(&key.namespace);
                }
                Some(edge)
            });
            edges.insert(key, Vec::from_iter(carried));
        }
        let readers = |bundle: &Key| {
            let readers = driven.iter().filter(|(key, it)| it.bundle == *bundle && key.namespace != bundle.namespace);
            BTreeSet::from_iter(readers.map(|(key, _)| key.namespace.clone()))
        };
        for (bundle, source) in &mut imported.bundles {
            let mut all = readers(&source.key);
            all.extend(items(&bundle["spec"]["shareWith"]).filter_map(Value::as_str).map(str::to_owned));
            if !all.is_empty() {
                bundle["spec"]["shareWith"] = json!(all);
            }
        }
        for (source, key) in &wrappers {
            let include = json!({"name": "source", "flux": {"kind": source.kind, "name": source.key.name}});
            let bundle = object("Bundle", key, &Value::Null, json!({"includes": [include], "shareWith": readers(key)}));
            imported.add_ordering(bundle, &format!("the Bundle for {source}"));
        }
        imported.ordering.extend(rights(driven.keys()));
        for (key, it) in &driven {
            let consumer = consumer(it, edges.remove(key).unwrap_or_default(), sharing.remove(key).unwrap_or_default());
            if imported.add_ordering(consumer, &it.kustomization.label()) {
                let mut object = cleaned(it.kustomization.object);
                object["spec"]["sourceRef"] = json!({"kind": FluxKind::ExternalArtifact, "name": it.artifact});
                imported.flux_objects.push(object);
            }
        }
        // What is left is depended on as it is.
        for (it, namespaces) in self.all.iter().filter_map(|it| Some((it, sharing.get(&it.key)?))) {
            let mut object = cleaned(it.object);
            let listed: BTreeSet<&str> = shared_with(it).chain(namespaces.iter().copied()).collect();
            let annotations = json!({"annotations": {SHARE_WITH: Vec::from_iter(listed).join(",")}});
            json_patch::merge(&mut object, &json!({"metadata": annotations}));
            if !namespaces.iter().all(|namespace| is_shared(it, namespace)) {
                imported.flux_objects.push(object);
            }
        }
        unordered
    }

    fn consumer_in_input(&self, key: &Key) -> bool {
        self.own.iter().any(|(own, input)| {
            let target = &input.object["spec"]["target"]["flux"];
            own.namespace == key.namespace && target["kind"] == "Kustomization" && target["name"] == *key.name
        })
    }

    /// Those that get a Consumer, with their sources, and those that get only a Bundle.
    fn choose(&self, imported: &mut Imported) -> (Vec<(&'a Source<'a>, FluxId)>, Vec<&'a Source<'a>>) {
        let mut by_key = BTreeMap::<&Key, Vec<&Source<'_>>>::new();
        self.all.iter().for_each(|it| by_key.entry(&it.key).or_default().push(it));
        let edges = |key: &Key| {
            Vec::from_iter(by_key.get(key).into_iter().flatten().flat_map(|it| it.dependencies()).map(|(key, _)| key))
        };
        let cycles = graph::analyze(by_key.keys().copied().cloned(), edges).cycles;
        let (mut chosen, mut unordered) = (Vec::new(), Vec::new());
        for (key, same) in &by_key {
            let [it, again @ ..] = &same[..] else { continue };
            let (label, source) = (it.label(), it.resolve(&it.spec()["sourceRef"]));
            if let Some(again) = again.first() {
                let (first, second) = (it.place, again.place);
                imported.failures.push(format!("{label} is at {first} and at {second}; import one cluster at a time"));
            } else if let Some(why) = self.kept.get(key) {
                imported.warnings.push(format!("{label} keeps its source and gets no Consumer: {why}"));
            } else if self.consumer_in_input(key) {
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
                let advice = "import its manifest from Git instead";
                chosen.extend(it.admit(advice, imported).then_some((*it, source)));
            } else {
                imported.failures.push(format!("{label} gets no Consumer: spec.sourceRef names no kind of source"));
            }
        }
        if chosen.iter().any(|(it, _)| it.object["metadata"]["namespace"].is_null()) {
            let advice = "if a kustomization.yaml gives them another, import what kustomize build prints";
            imported
                .warnings
                .push(format!("Kustomizations without a namespace are taken to be in that of -n; {advice}"));
        }
        (chosen, unordered)
    }

    /// With a Bundle for each source that has not become one, which takes that source's files as they are.
    fn name(&self, chosen: Vec<(&'a Source<'a>, FluxId)>) -> (BTreeMap<Key, Driven<'a>>, BTreeMap<FluxId, Key>) {
        let own = |kind: &'static str| {
            self.own.iter().filter(move |(_, it)| it.object["kind"] == kind).map(|(key, _)| key.clone())
        };
        // Bundles and Consumers both publish ExternalArtifacts.
        let read = self.all.iter().filter_map(|it| it.resolve(&it.spec()["sourceRef"]));
        let read = read.filter(|source| source.kind == FluxKind::ExternalArtifact).chain(self.replaced.iter().cloned());
        let mut artifacts: BTreeSet<Key> = read.map(|source| source.key).chain(own("Bundle")).collect();
        let (mut consumers, mut driven, mut wrappers) = (own("Consumer").collect(), BTreeMap::new(), BTreeMap::new());
        for (kustomization, source) in chosen {
            let bundle = if self.replaced.contains(&source) {
                source.key
            } else {
                let suffix = format!("-{}", source.kind.names().0.to_lowercase());
                let free = |source: &FluxId| source.key.sibling(&claim(&mut artifacts, &source.key, &suffix));
                wrappers.entry(source).or_insert_with_key(free).clone()
            };
            let key = &kustomization.key;
            let (consumer, artifact) = (claim(&mut consumers, key, ""), claim(&mut artifacts, key, "-ordered"));
            driven.insert(key.clone(), Driven { kustomization, consumer, artifact, bundle });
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
        let found: Vec<&Source<'_>> = self.all.iter().filter(|it| it.key == *to).collect();
        // The next bootstrap would remove the annotation from flux-system.
        let can_share = |it: &Source<'_>| it.is_printable() && to.name != "flux-system" && self.kept.contains_key(to);
        let why = match (&found[..], driven.get(to)) {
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
        imported.warnings.push(format!("{}: only Flux's own dependsOn holds it behind {to}: {why}", from.label()));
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

fn object(kind: &str, key: &Key, labels: &Value, spec: Value) -> Value {
    let metadata = json!({"name": key.name, "namespace": key.namespace, "labels": carried_labels(labels)});
    without_empty_fields(json!({"apiVersion": "sheaf.dev/v1", "kind": kind, "metadata": metadata, "spec": spec}))
}

fn consumer(it: &Driven<'_>, depends_on: Vec<Value>, share_with: BTreeSet<&str>) -> Value {
    let (key, spec) = (&it.kustomization.key, it.kustomization.spec());
    // Flux retries at its interval unless it is told otherwise.
    let retry = spec["retryInterval"].as_str().or(spec["interval"].as_str());
    let is_usable = |text: &&str| text.contains("${") || text.parse::<Duration>().is_ok_and(|it| !it.get().is_zero());
    let spec = json!({
        "bundleRef": {"name": it.bundle.name, "namespace": Some(&it.bundle.namespace).filter(|it| **it != key.namespace)},
        "dependsOn": depends_on,
        "retryInterval": retry.filter(is_usable),
        "shareWith": share_with,
        "target": {"flux": {"kind": "Kustomization", "name": key.name, "serviceAccountName": ACCOUNT}},
    });
    object("Consumer", &key.sibling(&it.consumer), &it.kustomization.object["metadata"]["labels"], spec)
}

/// For each namespace, an account that may patch these Kustomizations. A later import's Role takes no right from this one.
fn rights<'a>(driven: impl Iterator<Item = &'a Key>) -> Vec<Value> {
    const GROUP: &str = "rbac.authorization.k8s.io";
    let mut by_namespace = BTreeMap::<&str, Vec<&str>>::new();
    driven.for_each(|key| by_namespace.entry(&key.namespace).or_default().push(&key.name));
    let of_namespace = |(namespace, names): (&str, Vec<&str>)| {
        let (name, kind) = (format!("{ACCOUNT}-{}", &Digest::of_parts(&names).hex()[..8]), Kind::Kustomization);
        let (api_version, metadata) = (format!("{GROUP}/v1"), json!({"name": name, "namespace": namespace}));
        let rule = json!({"apiGroups": [kind.group()], "resources": [kind.plural()], "resourceNames": names, "verbs": ["patch"]});
        [
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": ACCOUNT, "namespace": namespace}, "automountServiceAccountToken": false}),
            json!({"apiVersion": api_version, "kind": "Role", "metadata": metadata, "rules": [rule]}),
            json!({
                "apiVersion": api_version,
                "kind": "RoleBinding",
                "metadata": metadata,
                "roleRef": {"apiGroup": GROUP, "kind": "Role", "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": ACCOUNT, "namespace": namespace}],
            }),
        ]
    };
    by_namespace.into_iter().flat_map(of_namespace).collect()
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
