//! The survey of what `kubectl get -o yaml` has printed. It has statuses, but only some kinds and namespaces.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{Survey, text::some};
use crate::{
    cluster::json::{key_of, text},
    model::{FluxTargetKind, Kind, flux::Collection, group_of},
    tools::checkout::{Gap, Tree},
};

fn collection_of(object: &Value) -> Option<Collection> {
    let (group, kind) = (group_of(text(object, "/apiVersion")), text(object, "/kind"));
    match (group, kind) {
        ("sheaf.dev", "Consumer") => Some(Collection::Objects(Kind::Consumer)),
        ("source.toolkit.fluxcd.io", _) => serde_json::from_value(kind.into()).ok().map(Collection::Sources),
        _ => FluxTargetKind::named(group, kind).map(|kind| Collection::Objects(kind.into())),
    }
}

/// `None` unless the user has named only files, and each applier in them comes from an API server.
pub fn survey(tree: &Tree, namespaces: &[String]) -> Option<Survey> {
    let files = tree.named.iter().map(|it| tree.files.contains(it).then(|| tree.manifests(it)));
    let files = files.collect::<Option<Vec<_>>>()?;
    let objects = || files.iter().flat_map(|it| &it.objects);
    let mut appliers = objects().filter(|it| it.applier().is_some()).peekable();
    appliers.peek()?;
    if !appliers.all(|it| it.value["metadata"]["uid"].is_string()) {
        return None;
    }
    let name = some(&Vec::from_iter(tree.named.iter().map(|it| tree.show(it))));
    let mut survey = Survey { name, is_live: true, namespaces: namespaces.to_vec(), ..Survey::default() };
    files.iter().filter_map(|it| it.fault.clone()).for_each(|gap| survey.add_gap(gap));
    let mut listed = BTreeSet::new();
    for object in objects().map(|it| it.as_written()) {
        if let Some(collection) = collection_of(&object) {
            listed.insert((collection, key_of(&object).namespace));
            survey.take(collection, &object);
        }
    }
    // A kind that has no object in a namespace may not have been asked for there.
    let mut needed = BTreeSet::new();
    for applier in survey.appliers.iter().filter_map(|id| survey.fleet.applier(id)) {
        let values = applier.values.iter().filter(|_| applier.may_lack_values()).map(|it| it.id.clone());
        let objects = applier.dependencies().map(|(id, _)| id).chain(values);
        needed.extend(objects.map(|id| (Collection::Objects(id.kind), id.key.namespace)));
        needed.extend(applier.source().map(|id| (Collection::Sources(id.kind), id.key.namespace)));
    }
    survey.unseen = needed.difference(&listed).cloned().collect();
    let mut unseen = Vec::new();
    for (collection, namespace) in &survey.unseen {
        let kind = match collection {
            Collection::Objects(kind) => kind.to_string(),
            Collection::Sources(kind) => kind.names().0.to_owned(),
        };
        unseen.push(format!("{kind} in {namespace}"));
        if let Collection::Objects(kind) = collection {
            let why = format!("the files hold no {kind} in {namespace}");
            survey.gaps.push((None, Gap::within(why, Some(*kind), namespace)));
        }
    }
    survey.notes.extend(
        (!unseen.is_empty()).then(|| format!("{}; without -f, doctor looks for those in the cluster", some(&unseen))),
    );
    survey.fleet.settle();
    Some(survey)
}
