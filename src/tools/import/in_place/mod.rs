//! Imports a whole checkout, as edits to its files.
//!
//! `plan` decides for each cluster alone. The plans must then agree on each manifest that they share, `rewrite` must
//! be able to make each edit, and `check` must find the planned cluster in the edited files. Whatever fails becomes an
//! obstacle, which keeps a Kustomization on its source, and all is planned again. Only `save` has effects.

mod bundles;
mod check;
mod home;
mod plan;
mod rewrite;
mod round;
mod save;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

pub use self::{plan::Plan, save::save};
use self::{
    plan::{Obstacles, kustomizations},
    round::Round,
};
use super::{Options, Source, bootstrap, items, origin::Origin, text};
use crate::{
    model::flux::SHARE_WITH,
    support::yaml::Position,
    tools::checkout::{self, Certainty, Deployed, Object, Tree},
};

pub struct Request<'a> {
    pub options: Options<'a>,
    /// Give each Kustomization a Bundle of just what it reads.
    pub is_split: bool,
}

#[derive(Clone)]
pub struct Rewritten {
    /// `None` for a new file.
    pub before: Option<Vec<u8>>,
    pub after: Vec<u8>,
}

/// By their paths in the tree.
type Files = BTreeMap<String, Rewritten>;

pub struct Migration {
    pub files: Files,
    pub clusters: Vec<Outcome>,
    /// What is about no one cluster.
    pub warnings: Vec<String>,
}

pub struct Outcome {
    pub name: String,
    /// The error says why nothing changes in it.
    pub plan: Result<Plan, String>,
    /// Each new or changed object, with its file or its place in one.
    pub objects: Vec<(String, Value)>,
}

/// One manifest, which several clusters may be given.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Site {
    file: String,
    at: Position,
}

impl Site {
    fn of(object: &Object) -> Self {
        Self { file: object.file.clone(), at: object.position() }
    }
}

pub enum Edit {
    /// A merge patch for a Kustomization, on which all who are given it must agree.
    Source(Value),
    /// Lets these namespaces refer to it, which harms no other cluster.
    Share(BTreeSet<String>),
}

fn source_of<'a>(object: &'a Object, value: &'a Value) -> Source<'a> {
    Source { key: object.key(), object: value, place: &object.place, file: None, origin: Origin::AsWritten }
}

/// The merge patch that shares a Kustomization, a Bundle or a set's Bundles with these namespaces too.
fn sharing_patch(object: &Value, namespaces: &BTreeSet<String>) -> Value {
    let (kind, spec) = (text(object, "/kind"), &object["spec"]);
    let mut listed: Vec<&str> = match kind {
        "Kustomization" => text(&object["metadata"]["annotations"][SHARE_WITH], "").split(',').map(str::trim).collect(),
        "BundleSet" => items(&spec["bundle"]["spec"]["shareWith"]).filter_map(Value::as_str).collect(),
        _ => items(&spec["shareWith"]).filter_map(Value::as_str).collect(),
    };
    listed.retain(|it| !it.is_empty());
    let missing = Vec::from_iter(namespaces.iter().map(String::as_str).filter(|it| !listed.contains(it)));
    if missing.is_empty() || listed.contains(&"*") {
        return json!({});
    }
    listed.extend(missing);
    match kind {
        "Kustomization" => json!({"metadata": {"annotations": {SHARE_WITH: listed.join(",")}}}),
        "BundleSet" => json!({"spec": {"bundle": {"spec": {"shareWith": listed}}}}),
        _ => json!({"spec": {"shareWith": listed}}),
    }
}

/// Whether the named directories hold whole clusters, and not just the manifests of one.
pub fn holds_clusters(tree: &Tree) -> bool {
    let is_whole = |it: &Deployed| {
        let holds =
            |named: &String| tree.repositories.contains(named) || (tree.show(named) != it.name && it.start != *named);
        !it.is_flat
            && it.certainty != Certainty::Guessed
            && tree.named.iter().any(|named| checkout::is_within(&it.start, named) && holds(named))
    };
    checkout::read(&tree.with(BTreeMap::new()), "default").is_ok_and(|found| found.clusters.iter().any(is_whole))
}

/// The error says why nothing can be imported.
pub fn migrate(tree: &Tree, request: &Request<'_>) -> Result<Migration, String> {
    let namespace = request.options.default_namespace.unwrap_or("default");
    // A cluster that was not named may be given the same files.
    let read_all = |files: &Files| {
        let mut tree = tree.with(files.iter().map(|(file, it)| (file.clone(), it.after.clone())).collect());
        tree.named = [tree.roots.clone(), tree.named].concat();
        checkout::read(&tree, namespace)
    };
    let (named, all) = (checkout::read(tree, namespace)?, read_all(&Files::new())?.clusters);
    let is_named = |it: &Deployed| {
        named.clusters.iter().any(|named| named.start == it.start)
            && tree.named.iter().any(|named| checkout::is_within(&it.start, named))
    };
    let chosen = Vec::from_iter(all.iter().filter(|it| is_named(it)));
    if chosen.is_empty() {
        return Err(
            "no cluster starts in these files; name the root of the repository, or the directory of a cluster".into()
        );
    }
    let is_known =
        |name: &&String| chosen.iter().flat_map(|it| kustomizations(it)).any(|it| bootstrap::is_named(&it.key(), name));
    if let Some(name) = request.options.keep.iter().find(|name| !is_known(name)) {
        return Err(format!("--keep: no cluster has a Kustomization {name:?}; write NAME or NAMESPACE/NAME"));
    }
    let mut obstacles = vec![Obstacles::default(); chosen.len()];
    loop {
        let known = obstacles.clone();
        let mut round = Round::new(tree, &chosen, request, &mut obstacles);
        round.agree(&all);
        let (files, objects) = round.write();
        if *round.obstacles == known && !files.is_empty() {
            round.check(&read_all(&files)?);
        }
        if *round.obstacles != known {
            continue;
        }
        let plans = round.plans.into_iter().map(|planned| planned.map(|(_, plan)| plan));
        let clusters = chosen.iter().zip(plans).zip(objects);
        let clusters = clusters.map(|((cluster, plan), objects)| outcome(tree, cluster, plan, objects)).collect();
        let unapplied = Vec::from_iter(named.unapplied.iter().filter(|it| it.kind() == "Kustomization"));
        let warning = unapplied.first().map(|first| {
            let (count, place) = (unapplied.len(), &first.place);
            format!("Kustomizations that no cluster applies are left as they are: {count}, the first at {place}")
        });
        return Ok(Migration { files, clusters, warnings: Vec::from_iter(warning) });
    }
}

fn outcome(tree: &Tree, cluster: &Deployed, mut plan: Result<Plan, String>, objects: Vec<(String, Value)>) -> Outcome {
    if let Ok(plan) = &mut plan {
        plan.warnings
            .extend(cluster.gaps.iter().map(|gap| format!("{}; a Kustomization in there stays as it is", gap.why)));
        if cluster.certainty != Certainty::Declared && !plan.new.is_empty() {
            let start = tree.show(&cluster.start);
            plan.warnings
                .push(format!("no file says where Flux starts; see to it that {start}/sheaf-bundles is applied"));
        }
    }
    Outcome { name: cluster.name.clone(), plan, objects }
}
