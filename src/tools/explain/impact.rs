//! What would come of applying manifests: which Bundles would be built, and which Consumers would run.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::{Bundle, Consumer, ConsumerSpec, Id, Key, Kind, Object, catalog::Catalog, graph, path};

pub fn is_held(bundle: &Bundle) -> bool {
    bundle.spec.suspend || !bundle.spec.pin.is_empty()
}

/// The Bundles whose files may change: the edited ones, and all that include them and are not held.
pub fn touched_bundles(before: &Catalog, after: &Catalog) -> BTreeSet<Key> {
    let is_edited = |new: &Bundle| {
        before.bundle(&new.metadata.key()).is_none_or(|old| {
            let (old, new) = (&old.spec, &new.spec);
            (&old.includes, &old.pin, old.suspend, &old.share_with)
                != (&new.includes, &new.pin, new.suspend, &new.share_with)
        })
    };
    let edited = after.bundles().filter(|bundle| is_edited(bundle)).map(|bundle| bundle.metadata.key());
    graph::reachable(edited, |key: &Key| {
        let includers = after.referrers(&Id::new(Kind::Bundle, key.clone()), Kind::Bundle).into_iter();
        includers.filter(|key| after.bundle(key).is_some_and(|bundle| !is_held(bundle)))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Effect {
    Runs,
    /// It depends on something that cannot be known here.
    MayRun,
    /// It would, but for something that stands in its way.
    Blocked,
    /// Its Bundle gets a new revision, which it records without running.
    Unchanged,
}

#[derive(Debug, Serialize)]
pub struct Impact {
    pub namespace: String,
    pub name: String,
    pub effect: Effect,
    pub why: String,
}

/// What is known to change besides the specs.
#[derive(Default)]
pub struct Changes {
    /// The paths that differ in each Bundle that gets another revision.
    pub files: BTreeMap<Key, Vec<String>>,
    /// The ConfigMaps and Secrets that cannot be compared.
    pub uncompared: BTreeSet<Id>,
}

/// Each Consumer that is concerned, after those that it depends on.
pub fn consumers(before: &Catalog, after: &Catalog, changes: &Changes) -> Vec<Impact> {
    let all = after.list(Kind::Consumer, None).map(|object| object.metadata().key());
    let analysis = graph::analyze(all, |key| after.dependencies_of(key));
    let mut held = BTreeSet::new();
    let impact = |key: &Key| {
        let consumer = after.consumer(key)?;
        let (effect, why) = cause(before, after, consumer, changes)?;
        let (effect, why) = match analysis.cycles.get(key) {
            Some(cycle) => (Effect::Blocked, format!("dependsOn forms a cycle: {}", graph::format_path(cycle))),
            None if consumer.spec.suspend && effect != Effect::Unchanged => {
                (Effect::Blocked, format!("{why}, but it is suspended"))
            }
            None => match obstacle(after, consumer, &held).filter(|_| effect != Effect::Unchanged) {
                Some((worse, but)) => (effect.max(worse), format!("{why}, but {but}")),
                None => (effect, why),
            },
        };
        held.extend((effect == Effect::Blocked).then(|| key.clone()));
        Some(Impact { namespace: key.namespace.clone(), name: key.name.clone(), effect, why })
    };
    analysis.order.iter().filter_map(impact).collect()
}

/// What it would wait for, with no end in sight. `held` has the Consumers that are blocked.
fn obstacle(after: &Catalog, consumer: &Consumer, held: &BTreeSet<Key>) -> Option<(Effect, String)> {
    let namespace = &consumer.metadata.namespace;
    let lacking = |kind: Kind, key: Key, is_shared: Option<bool>| {
        let (is_near, id) = (key.namespace == *namespace, Id::new(kind, key));
        match is_shared {
            Some(true) => None,
            Some(false) => Some((Effect::Blocked, format!("{id} is not shared with {namespace}"))),
            None if is_near => Some((Effect::Blocked, format!("{id} does not exist"))),
            None => Some((Effect::MayRun, format!("{id} does not exist, or you may not see it"))),
        }
    };
    let bundle = consumer.bundle();
    let of_bundle = lacking(Kind::Bundle, bundle.clone(), after.bundle(&bundle).map(|it| it.is_shared_with(namespace)));
    let open = consumer.dependencies().filter(|(key, _)| !consumer.status.satisfied_once.contains(&key.to_string()));
    let of_edges = open.filter_map(|(key, _)| match held.contains(&key) {
        true => Some((Effect::MayRun, format!("it depends on Consumer {key}, which does not run"))),
        false => lacking(Kind::Consumer, key.clone(), after.consumer(&key).map(|it| it.is_shared_with(namespace))),
    });
    of_bundle.into_iter().chain(of_edges).max_by_key(|(effect, _)| *effect)
}

/// The strongest of the reasons for which it would run.
fn cause(before: &Catalog, after: &Catalog, consumer: &Consumer, changes: &Changes) -> Option<(Effect, String)> {
    let Some(old) = before.consumer(&consumer.metadata.key()) else { return Some((Effect::Runs, "it is new".into())) };
    let mut causes = Vec::new();
    if (ConsumerSpec { suspend: old.spec.suspend, ..consumer.spec.clone() }) != old.spec {
        causes.push((Effect::Runs, "its spec changes".to_owned()));
    }
    let bundle = consumer.bundle();
    causes.extend(changes.files.get(&bundle).map(|paths| by_files(consumer, &bundle, paths)));
    let values = |catalog: &Catalog, id: &Id| match catalog.get(id) {
        Some(Object::ConfigMap(map)) => Some(Some(map.data.clone())),
        other => other.map(|_| None),
    };
    for (id, _) in consumer.value_sources() {
        if changes.uncompared.contains(&id) {
            causes.push((Effect::MayRun, format!("if the values of {id} differ")));
        } else if values(before, &id) != values(after, &id) {
            causes.push((Effect::Runs, format!("the values of {id} change")));
        }
    }
    if old.spec.suspend && !consumer.spec.suspend {
        causes.push((Effect::MayRun, "it is resumed, and runs if it is due".into()));
    }
    causes.into_iter().min_by_key(|(effect, _)| *effect)
}

fn by_files(consumer: &Consumer, bundle: &Key, paths: &[String]) -> (Effect, String) {
    let directory = path::clean(&consumer.spec.path).unwrap_or_default();
    let place = if directory.is_empty() { format!("in Bundle {bundle}") } else { format!("under {directory}") };
    let count = paths.iter().filter(|changed| path::below(changed, &directory).is_some()).count();
    let what = match count {
        0 => format!("nothing changes {place}"),
        1 => format!("1 file changes {place}"),
        _ => format!("{count} files change {place}"),
    };
    match (consumer.spec.target.renders_objects() && !paths.is_empty(), count) {
        (true, 0) => (Effect::MayRun, format!("{what}, but its overlay may reach outside that")),
        (true, _) => (Effect::MayRun, format!("{what}; it runs if the rendered objects differ")),
        (false, 0) => (Effect::Unchanged, what),
        (false, _) => (Effect::Runs, what),
    }
}
