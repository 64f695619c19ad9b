//! What would come of applying manifests: which Bundles would be built, and which Consumers would run.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::model::{
    ApprovalMode, Bundle, Consumer, ConsumerState, Edge, Id, Key, Kind, Object, catalog::Catalog, graph, path,
};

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
        includers.filter(|key| after.bundle(key).is_some_and(|bundle| !bundle.is_held()))
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Effect {
    Runs,
    /// It depends on something that cannot be known here.
    MayRun,
    /// It would, but for something that stands in its way.
    Blocked,
    /// It would not render, and the change is to blame.
    Fails,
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
    /// What comes of the files for each Consumer whose objects were compared.
    pub rendered: BTreeMap<Key, (Effect, String)>,
}

/// Each Consumer that is concerned, after those that it depends on.
pub fn consumers(before: &Catalog, after: &Catalog, changes: &Changes) -> Vec<Impact> {
    let all = after.list(Kind::Consumer, None).map(|object| object.metadata().key());
    let analysis = graph::analyze(all, |key| after.dependencies_of(key));
    let mut effects = BTreeMap::new();
    let impact = |key: &Key| {
        let consumer = after.consumer(key)?;
        let (effect, why) = cause(before, after, consumer, changes)?;
        let (effect, why) = match analysis.cycles.get(key) {
            Some(cycle) => (Effect::Blocked, format!("dependsOn forms a cycle: {}", graph::format_path(cycle))),
            None if consumer.spec.suspend && effect != Effect::Unchanged => {
                (Effect::Blocked, format!("{why}, but it is suspended"))
            }
            None => match obstacle(after, consumer, &effects).filter(|_| effect != Effect::Unchanged) {
                Some((worse, but)) => (effect.max(worse), format!("{why}, but {but}")),
                None => (effect, why),
            },
        };
        effects.insert(key.clone(), effect);
        Some(Impact { namespace: key.namespace.clone(), name: key.name.clone(), effect, why })
    };
    analysis.order.iter().filter_map(impact).collect()
}

/// What it would wait for, with no end in sight. `effects` has what the manifests do to its dependencies.
fn obstacle(after: &Catalog, consumer: &Consumer, effects: &BTreeMap<Key, Effect>) -> Option<(Effect, String)> {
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
    let of_bundle = (consumer.bundle())
        .and_then(|key| lacking(Kind::Bundle, key.clone(), after.bundle(&key).map(|it| it.is_shared_with(namespace))));
    let of_edge = |edge: Edge| {
        let (key, dependency) = (&edge.to.key, after.consumer(&edge.to.key));
        let is_stuck = match effects.get(key) {
            Some(Effect::Blocked | Effect::Fails) => true,
            Some(Effect::Runs | Effect::MayRun) => false,
            // The manifests give it no new input, so it stays as it is.
            Some(Effect::Unchanged) | None => dependency.is_some_and(|it| holds_back(it, &edge)),
        };
        let stuck = || (Effect::MayRun, format!("it depends on Consumer {key}, which does not run"));
        lacking(Kind::Consumer, key.clone(), dependency.map(|it| it.is_shared_with(namespace))).or(is_stuck.then(stuck))
    };
    let of_edges = consumer.open_edges(after).filter(|edge| edge.to.kind == Kind::Consumer).filter_map(of_edge);
    own_obstacle(after, consumer).into_iter().chain(of_bundle).chain(of_edges).max_by_key(|(effect, _)| *effect)
}

/// Whether the dependency keeps the edge unmet, and will not get on by itself.
fn holds_back(dependency: &Consumer, edge: &Edge) -> bool {
    let verdict = dependency.verdict();
    verdict.is_held_up() && !edge.is_met_by(verdict.freshness(false))
}

/// What its status shows to be in its way now, if the manifests do not remove that.
fn own_obstacle(after: &Catalog, consumer: &Consumer) -> Option<(Effect, String)> {
    let verdict = consumer.verdict();
    let still_lacks = |object: &str| {
        consumer
            .value_sources()
            .any(|(id, source)| id.reference() == object && !source.optional && after.get(&id).is_none())
    };
    match verdict.state {
        ConsumerState::Invalid(_) => Some((Effect::Blocked, "its spec cannot work".to_owned())),
        ConsumerState::AgentSilent(_) => Some((Effect::MayRun, "its agent has not been heard from".to_owned())),
        _ if verdict.blamed().is_some_and(still_lacks) => Some((Effect::Blocked, verdict.message())),
        _ if !consumer.spec.pin.is_empty() => {
            Some((Effect::MayRun, "it is rolled back, and takes no new revision".to_owned()))
        }
        _ => (consumer.spec.approval == ApprovalMode::Manual)
            .then(|| (Effect::MayRun, "a new revision needs an approval".to_owned())),
    }
}

/// The strongest of the reasons for which it would run.
fn cause(before: &Catalog, after: &Catalog, consumer: &Consumer, changes: &Changes) -> Option<(Effect, String)> {
    let rendered = changes.rendered.get(&consumer.metadata.key()).cloned();
    if matches!(rendered, Some((Effect::Fails | Effect::Blocked, _))) {
        return rendered;
    }
    let Some(old) = before.consumer(&consumer.metadata.key()) else { return Some((Effect::Runs, "it is new".into())) };
    let mut causes = Vec::new();
    if consumer.spec.as_input() != old.spec.as_input() || consumer.spec.pin != old.spec.pin {
        causes.push((Effect::Runs, "its spec changes".to_owned()));
    }
    let unrendered =
        || consumer.bundle().and_then(|bundle| Some(by_files(consumer, &bundle, changes.files.get(&bundle)?)));
    causes.extend(rendered.or_else(unrendered));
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
