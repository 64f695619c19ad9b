//! Puts a Consumer's promotion and its history into words.

use super::terminal::{self, abbreviate, distance};
use crate::model::{Approval, ApprovalMode, Consumer, ConsumerRun, overview::NextRevision};

pub fn next_revision(next: &NextRevision) -> String {
    let until = next.until.map(|at| format!(", for {} more", distance(at)));
    format!("{} ({}{})", abbreviate(&next.revision), next.reason, until.unwrap_or_default())
}

fn consent(approval: &Approval) -> String {
    let verb = if approval.overrides { "overridden" } else { "approved" };
    let reason = if approval.reason.is_empty() { String::new() } else { format!(": {}", approval.reason) };
    format!("{verb} by {}{reason}", approval.by)
}

/// For `describe`.
pub fn facts(consumer: &Consumer) -> [(&'static str, Option<String>); 9] {
    let (spec, next) = (&consumer.spec, NextRevision::of(consumer));
    let listed = |items: Vec<String>| Some(items.join("; ")).filter(|list| !list.is_empty());
    let soaks = consumer.edges().filter_map(|edge| Some(format!("{} in {}", edge.soak?, edge.to.as_dependency())));
    let approvals = consumer.status.approvals.iter().map(|it| format!("{} {}", abbreviate(&it.revision), consent(it)));
    let until = next.as_ref().and_then(|next| next.until);
    [
        ("Next", next.as_ref().map(|next| next.revision.clone())),
        ("Held by", next.map(|next| next.reason)),
        ("Until", until.map(|at| format!("{at:.0}, in {}", distance(at)))),
        ("Approved", listed(approvals.collect())),
        ("Pinned to", Some(spec.pin.clone()).filter(|pin| !pin.is_empty())),
        ("Approval", (spec.approval == ApprovalMode::Manual).then(|| "Manual".into())),
        ("Soak", listed(soaks.collect())),
        ("Windows", listed(spec.windows.iter().map(ToString::to_string).collect())),
        ("Dwell", spec.dwell.map(|dwell| dwell.to_string())),
    ]
}

pub fn history(runs: &[ConsumerRun]) -> String {
    let row = |run: &ConsumerRun| {
        let note =
            if run.pinned { "rolled back to".into() } else { run.approval.as_deref().map(consent).unwrap_or_default() };
        vec![
            abbreviate(&run.revision),
            run.number.to_string(),
            distance(run.started_at),
            format!("{:?}{}", run.result, if run.recovered_at.is_some() { " again" } else { "" }),
            note,
        ]
    };
    terminal::table(&["REVISION", "ENTRY", "AGE", "RESULT", "NOTE"], runs.iter().map(row))
}
