//! What a survey comes to. Objects are named as `kind/namespace/name`.

use serde::Serialize;

use super::{
    Survey,
    installation::{self, Findings},
    order::{self, Chain, Cycle, Missing},
    waiting::{self, Holdup},
};
use crate::model::{FluxTargetKind, Kind, Timestamp, flux::Applier};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    /// The kubeconfig's context, or where Flux starts in a checkout.
    pub name: String,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub kustomizations: Coverage,
    pub helm_releases: Coverage,
    pub cycles: Vec<Cycle>,
    pub missing: Vec<Missing>,
    /// What would be a cycle or a missing dependency, but for something that could not be read.
    pub uncertain: Vec<String>,
    /// Absent for a checkout, which has no statuses.
    pub waiting: Option<Vec<Holdup>>,
    /// Those that Sheaf would wake at this moment.
    pub overdue: Vec<String>,
    pub chains: Vec<Chain>,
    /// Absent unless the cluster has Sheaf's CRDs or its Deployment.
    pub installation: Option<Findings>,
    /// What was not seen.
    pub notes: Vec<String>,
}

/// What Sheaf does for the objects of one kind. Each that has `dependsOn` is woken, driven or left out.
#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Coverage {
    pub total: usize,
    pub with_depends_on: usize,
    pub woken: usize,
    /// Of the woken, those with a `readyExpr`, which Sheaf does not evaluate.
    pub with_ready_expr: usize,
    pub driven: usize,
    pub left_out: Vec<LeftOut>,
}

#[derive(Debug, Serialize)]
pub struct LeftOut {
    pub object: String,
    pub why: &'static str,
}

impl Report {
    pub fn has_faults(&self) -> bool {
        self.has_broken_order() || self.installation.as_ref().is_some_and(Findings::has_faults)
    }

    /// Whether something can never be applied.
    pub(super) fn has_broken_order(&self) -> bool {
        !(self.cycles.is_empty() && self.missing.is_empty())
    }
}

pub fn examine(survey: &Survey, now: Timestamp) -> Report {
    let mut uncertain = Vec::new();
    Report {
        name: survey.name.clone(),
        namespaces: survey.namespaces.clone(),
        kustomizations: coverage(survey, Kind::Kustomization),
        helm_releases: coverage(survey, Kind::HelmRelease),
        cycles: order::cycles(survey, &mut uncertain),
        missing: order::missing(survey, &mut uncertain),
        uncertain,
        waiting: survey.is_live.then(|| waiting::holdups(survey, now)),
        overdue: waiting::overdue(survey),
        chains: FluxTargetKind::ALL.into_iter().filter_map(|kind| order::longest_chain(survey, kind)).collect(),
        installation: survey.installation.as_ref().map(|it| installation::examine(it, survey)),
        notes: survey.notes.clone(),
    }
}

fn coverage(survey: &Survey, kind: Kind) -> Coverage {
    let mut coverage = Coverage::default();
    for applier in survey.covered().filter(|it| it.id.kind == kind) {
        coverage.total += 1;
        if applier.spec.depends_on.is_empty() {
            continue;
        }
        coverage.with_depends_on += 1;
        match why_left_out(survey, applier) {
            Some(why) => coverage.left_out.push(LeftOut { object: applier.id.reference(), why }),
            None if survey.driven.contains(&applier.id) => coverage.driven += 1,
            None => {
                coverage.woken += 1;
                coverage.with_ready_expr += usize::from(applier.spec.depends_on.iter().any(|it| it.has_ready_expr));
            }
        }
    }
    coverage
}

fn why_left_out(survey: &Survey, applier: &Applier) -> Option<&'static str> {
    if survey.fleet.cycle_of(&applier.id).is_some() {
        Some("on a cycle")
    } else if applier.spec.suspend {
        Some("suspended")
    } else {
        (applier.is_wake_disabled && !survey.driven.contains(&applier.id)).then_some("sheaf.dev/wake: disabled")
    }
}
