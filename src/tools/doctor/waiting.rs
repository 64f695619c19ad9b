//! What waits on what in a live cluster, gathered under the root of each wait.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Survey;
use crate::model::{
    FluxState, Id, Timestamp,
    flux::{Applier, Collection, Lack, Subject, summarize, wake_up},
    graph,
};

/// Something that has failed or that others wait for, and that itself waits for nothing.
#[derive(Debug, Serialize)]
pub struct Holdup {
    pub cause: String,
    pub message: String,
    /// Each comes after what it waits for.
    pub waiting: Vec<Wait>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub object: String,
    pub waits_for: String,
}

#[derive(Default)]
struct Standing {
    waits_for: Option<Subject>,
    has_failed: bool,
    message: String,
}

impl Survey {
    fn sees(&self, id: &Id) -> bool {
        !self.unseen.contains(&(Collection::Objects(id.kind), id.key.namespace.clone()))
    }

    /// Whether the fleet has all that the applier needs, if that exists.
    fn sees_needs_of(&self, applier: &Applier) -> bool {
        applier.source().is_none_or(|id| !self.unseen.contains(&(Collection::Sources(id.kind), id.key.namespace)))
            && applier.dependencies().all(|(id, _)| self.sees(&id))
            && (!applier.may_lack_values() || applier.values.iter().all(|it| self.sees(&it.id)))
    }
}

pub fn overdue(survey: &Survey) -> Vec<String> {
    let is_overdue = |it: &&Applier| survey.sees_needs_of(it) && wake_up(&survey.fleet, it).is_some();
    survey.covered().filter(is_overdue).map(|it| it.id.reference()).collect()
}

/// The appliers whose health a Kustomization checks.
pub fn awaited(applier: &Applier) -> impl Iterator<Item = Id> {
    applier.spec.applies.iter().filter(|it| it.is_awaited).map(|it| it.id())
}

fn standing(survey: &Survey, id: &Id, now: Timestamp) -> Option<Standing> {
    let (fleet, applier) = (&survey.fleet, survey.fleet.applier(id)?);
    let summary = summarize(fleet, id, None, now)?;
    let (state, message) = (summary.status.state, summary.message().to_owned());
    let is_unready = |id: &Id| fleet.applier(id).is_some_and(|it| !it.is_ready());
    let child = awaited(applier).find(|child| child != id && is_unready(child)).map(Subject::Object);
    Some(match state {
        FluxState::Suspended | FluxState::OnCycle => Standing { message, ..Standing::default() },
        // An absence proves nothing then, so only Flux's own words are passed on.
        _ if !survey.sees_needs_of(applier) => match applier.failure() {
            Some(failure) => {
                let unready = survey.dependencies(id).into_iter().find(is_unready);
                let waits_for = unready.filter(|_| applier.lack == Some(Lack::Dependency)).map(Subject::Object);
                Standing { waits_for, has_failed: true, message: format!("Flux says: {}", failure.message) }
            }
            None => Standing { message: "Flux reports no failure".into(), ..Standing::default() },
        },
        FluxState::Waiting => {
            let objects = survey.dependencies(id).into_iter().chain(applier.values.iter().map(|it| it.id.clone()));
            let mut needs = objects.map(Subject::Object).chain(applier.source().map(Subject::Source));
            let waits_for = needs.find(|it| Some(it.reference()) == summary.status.waiting_for);
            Standing { waits_for, has_failed: false, message }
        }
        FluxState::Unblocked => Standing {
            message: format!("nothing seems to be missing now, and Flux has yet to look again after: {message}"),
            ..Standing::default()
        },
        FluxState::Failed | FluxState::Running => {
            Standing { waits_for: child, has_failed: state == FluxState::Failed, message }
        }
        _ => Standing { message, ..Standing::default() },
    })
}

/// Those that hold up most come first.
pub fn holdups(survey: &Survey, now: Timestamp) -> Vec<Holdup> {
    let all = survey.appliers.iter().filter_map(|id| Some((Subject::Object(id.clone()), standing(survey, id, now)?)));
    let standings: BTreeMap<Subject, Standing> = all.collect();
    let covered = survey.covered().map(|it| Subject::Object(it.id.clone()));
    let analysis = graph::analyze(covered, |it| standings.get(it).and_then(|it| it.waits_for.clone()));
    let (mut roots, mut found) = (BTreeMap::<&Subject, &Subject>::new(), BTreeMap::<&Subject, Holdup>::new());
    for (subject, standing) in analysis.order.iter().filter_map(|it| Some((it, standings.get(it)?))) {
        // A parent that awaits a child which depends on it closes a ring. The first of that stands as its root.
        let is_first_of_ring = |next: &&Subject| standings.contains_key(next) && !roots.contains_key(next);
        let next = standing.waits_for.as_ref().filter(|next| !is_first_of_ring(next));
        let root = next.map_or(subject, |next| roots.get(next).copied().unwrap_or(next));
        roots.insert(subject, root);
        if next.is_some() || standing.has_failed {
            // What is no applier, or is not there, is described by the one that lacks it.
            let message = standings.get(root).unwrap_or(standing).message.clone();
            let holdup = found.entry(root).or_insert(Holdup { cause: root.reference(), message, waiting: Vec::new() });
            holdup.waiting.extend(next.map(|next| Wait { object: subject.reference(), waits_for: next.reference() }));
        }
    }
    let mut found: Vec<Holdup> = found.into_values().collect();
    found.sort_by_key(|it| std::cmp::Reverse(it.waiting.len()));
    found
}
