//! What follows from `dependsOn` alone: cycles, missing dependencies and the longest chain.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Survey;
use crate::{
    model::{Duration, FluxTargetKind, Id, Kind, graph},
    support::suggest,
    tools::checkout::is_unresolved,
};

pub const DEFAULT_REQUEUE: Duration = Duration::from_secs(30);
/// Each hint looks at every other name.
const MAX_HINTS: usize = 100;

/// Objects that can all reach each other.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cycle {
    pub members: Vec<String>,
    /// A shortest way from the first of them back to itself, as `a -> b -> a`.
    pub path: String,
    /// Where the steps of that are written.
    pub places: Vec<String>,
    /// The others that depend on it.
    pub holds_up: Vec<String>,
    /// The others that hear of no new revision of their source.
    pub silences: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Missing {
    pub object: String,
    pub dependency: String,
    pub place: Option<String>,
    pub message: String,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Chain {
    pub kind: FluxTargetKind,
    /// In the order of applying.
    pub objects: Vec<String>,
    pub requeue: Duration,
    /// How that interval is known.
    pub requeue_origin: String,
    /// Each step can lose one interval.
    pub cost: Duration,
}

fn references<'a>(ids: impl IntoIterator<Item = &'a Id>) -> Vec<String> {
    ids.into_iter().map(Id::reference).collect()
}

pub fn cycles(survey: &Survey, uncertain: &mut Vec<String>) -> Vec<Cycle> {
    let analysis = graph::analyze(survey.covered().map(|it| it.id.clone()), |id| survey.dependencies(id));
    let (mut groups, mut dependents) = (BTreeMap::<usize, BTreeSet<&Id>>::new(), BTreeMap::<Id, Vec<Id>>::new());
    for (id, group) in &analysis.groups {
        groups.entry(*group).or_default().insert(id);
    }
    for id in &survey.appliers {
        survey.dependencies(id).into_iter().for_each(|it| dependents.entry(it).or_default().push(id.clone()));
    }
    // kustomize-controller sorts only the readers of the source that has changed, so a cycle must lie among those.
    let source_of = |id: &Id| survey.fleet.applier(id).filter(|_| id.kind == Kind::Kustomization)?.source();
    let on_one_source = graph::analyze(analysis.cycles.keys().cloned(), |id| {
        Vec::from_iter(survey.dependencies(id).into_iter().filter(|other| source_of(other) == source_of(id)))
    });
    let mut found = Vec::new();
    for members in groups.into_values().collect::<BTreeSet<_>>() {
        let Some(steps) = members.first().and_then(|first| analysis.cycles.get(first)) else { continue };
        let path = graph::format_path(&Vec::from_iter(steps.iter().map(|id| &id.key)));
        if let Some(doubt) = steps.iter().find_map(|id| survey.manifests.get(id)?.doubt.as_ref()) {
            uncertain.push(format!("{path} may be a cycle, but see {doubt}"));
            continue;
        }
        let silenced = members.iter().filter(|id| on_one_source.cycles.contains_key(id));
        let silenced: BTreeSet<_> = silenced.filter_map(|id| source_of(id)).collect();
        let readers = survey.appliers.iter().filter(|id| source_of(id).is_some_and(|it| silenced.contains(&it)));
        let behind = graph::reachable(members.iter().copied(), |id| dependents.get(*id).into_iter().flatten());
        found.push(Cycle {
            path,
            places: steps.windows(2).filter_map(|step| survey.place_of(&step[0], &step[1])).collect(),
            holds_up: references(behind.difference(&members).copied()),
            silences: references(readers.filter(|id| !members.contains(id))),
            members: references(members),
        });
    }
    found
}

pub fn missing(survey: &Survey, uncertain: &mut Vec<String>) -> Vec<Missing> {
    let mut found = Vec::new();
    for applier in survey.covered() {
        let id = &applier.id;
        for dependency in BTreeSet::from_iter(survey.dependencies(id)).iter().filter(|it| !survey.appliers.contains(it))
        {
            let (place, edge) = (survey.place_of(id, dependency), format!("{id} depends on {}", dependency.key));
            match why_unsure(survey, id, dependency) {
                Some(why) => uncertain.push(format!("{}{edge}, {why}", place.map(|it| it + ": ").unwrap_or_default())),
                None => {
                    let lack = if survey.is_live { "does not exist" } else { "these files do not give the cluster" };
                    let hint = if found.len() < MAX_HINTS { hint(survey, id, dependency) } else { String::new() };
                    let message = format!("{edge}, which {lack}{hint}");
                    found.push(Missing { object: id.reference(), dependency: dependency.reference(), place, message });
                }
            }
        }
    }
    found
}

/// One with the dependency's name in another namespace. `id` cannot have meant itself.
fn namesake<'a>(survey: &'a Survey, id: &Id, dependency: &Id) -> Option<&'a Id> {
    survey.appliers.iter().find(|it| it.kind == dependency.kind && it.key.name == dependency.key.name && *it != id)
}

fn elsewhere<'a>(survey: &'a Survey, id: &Id) -> Option<&'a String> {
    survey.elsewhere.get(&(id.kind, id.key.name.clone()))
}

/// Why a dependency that was not found may be there all the same.
fn why_unsure(survey: &Survey, id: &Id, dependency: &Id) -> Option<String> {
    if is_unresolved(&dependency.key.to_string()) {
        return Some("which only the cluster can fill in".to_owned());
    }
    let manifest = survey.manifests.get(id);
    let in_other_file = || Some(format!("the one at {}", elsewhere(survey, dependency)?));
    if let Some(why) = manifest.and_then(|it| it.looseness)
        && let Some(other) = namesake(survey, id, dependency).map(|it| it.key.to_string()).or_else(in_other_file)
    {
        return Some(format!("which may be {other}: {why}"));
    }
    let gap = survey.gaps.iter().find(|(of, gap)| of.as_ref() != Some(id) && gap.may_hold(dependency));
    let why = manifest.and_then(|it| it.doubt.as_ref()).or(gap.map(|(_, gap)| &gap.why))?;
    Some(format!("which was not found, but not all was read: {why}"))
}

fn hint(survey: &Survey, id: &Id, dependency: &Id) -> String {
    if let Some(other) = namesake(survey, id, dependency) {
        return format!("; did you mean {:?}?", other.key.to_string());
    }
    if let Some(place) = elsewhere(survey, dependency) {
        return format!("; one of that name is at {place}, which it does not apply");
    }
    let beside =
        survey.appliers.iter().filter(|it| it.kind == dependency.kind && it.key.namespace == dependency.key.namespace);
    suggest::hint(&dependency.key.name, beside.filter(|it| *it != id).map(|it| &*it.key.name))
}

/// `None` if nothing waits for anything. What is suspended or on a cycle does not run, and so ends a chain.
pub fn longest_chain(survey: &Survey, kind: FluxTargetKind) -> Option<Chain> {
    let runs =
        |id: &Id| survey.fleet.applier(id).is_some_and(|it| !it.spec.suspend) && survey.fleet.cycle_of(id).is_none();
    let steps = |id: &Id| Vec::from_iter(survey.dependencies(id).into_iter().filter(runs));
    let ends: Vec<&Id> = survey.covered().map(|it| &it.id).filter(|id| id.kind == kind.into() && runs(id)).collect();
    // The length of the longest chain that ends at each, and the step before.
    let mut best = BTreeMap::<Id, (u32, Option<Id>)>::new();
    for id in graph::analyze(ends.iter().copied().cloned(), steps).order {
        let before = steps(&id).into_iter().rev().filter_map(|it| Some((best.get(&it)?.0, it))).max_by_key(|it| it.0);
        best.insert(id, before.map_or((0, None), |(length, it)| (length + 1, Some(it))));
    }
    let measured = ends.into_iter().rev().filter_map(|id| Some((best.get(id)?.0, id)));
    let (length, end) = measured.max_by_key(|it| it.0).filter(|it| it.0 > 0)?;
    let mut objects = references(std::iter::successors(Some(end), |id| best.get(*id)?.1.as_ref()));
    objects.reverse();
    let assumed = (DEFAULT_REQUEUE, "assumed; --requeue-dependency sets another".to_owned());
    let (requeue, requeue_origin) = survey.requeues.get(&kind.into()).cloned().unwrap_or(assumed);
    Some(Chain { kind, objects, requeue, requeue_origin, cost: requeue.get().saturating_mul(length).into() })
}
