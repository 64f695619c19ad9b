//! Records the approval of a Consumer's revision.

use super::{choice, review, waves::Waves};
use crate::model::{
    Approval, ApprovalMode, ApprovalRequest, Consumer, Key, Reason, Timestamp,
    catalog::{Catalog, revisions},
};

const MAX_PENDING: usize = 8;
const MAX_REASON: usize = 256;

/// Each text completes a sentence about the Consumer, except that of `Invalid`.
#[derive(Debug, PartialEq)]
pub enum NotApproved {
    NotFound,
    Invalid(&'static str),
    UnknownRevision(String),
    Needless(String),
}

pub fn approve(
    catalog: &mut Catalog,
    key: &Key,
    request: &ApprovalRequest,
    by: &str,
    now: Timestamp,
) -> Result<(), NotApproved> {
    let reason = request.reason.trim();
    if request.now && reason.is_empty() {
        return Err(NotApproved::Invalid("an override needs a reason, which the history keeps"));
    }
    if reason.chars().count() > MAX_REASON {
        return Err(NotApproved::Invalid("the reason is longer than 256 characters; shorten it"));
    }
    review(catalog, vec![key.clone()], now);
    let mut consumer = Consumer::clone(catalog.consumer(key).ok_or(NotApproved::NotFound)?);
    let revision = meant_revision(catalog, &consumer, request)?;
    let approvals = &mut consumer.status.approvals;
    let earlier = approvals.iter().position(|approval| approval.revision == revision);
    let approval = match earlier.map(|at| approvals.remove(at)) {
        // A second approval adds nothing, and must not take the first one's place in the history.
        Some(first) if first.overrides || !request.now => first,
        earlier => Approval {
            revision,
            by: by.to_owned(),
            at: now,
            reason: reason.to_owned(),
            overrides: request.now,
            has_soaked: earlier.as_ref().is_some_and(|it| it.has_soaked),
            is_proven: earlier.is_some_and(|it| it.is_proven),
        },
    };
    approvals.push(approval);
    approvals.drain(..approvals.len().saturating_sub(MAX_PENDING));
    catalog.put(consumer);
    // So that the answer tells what still holds it.
    review(catalog, vec![key.clone()], now);
    Ok(())
}

fn meant_revision(catalog: &Catalog, consumer: &Consumer, request: &ApprovalRequest) -> Result<String, NotApproved> {
    let needless = |why: &str| NotApproved::Needless(why.to_owned());
    if consumer.is_deleting() {
        return Err(needless("is being deleted"));
    }
    if !consumer.spec.pin.is_empty() {
        return Err(needless("is pinned; run sheaf rollback --undo first"));
    }
    if consumer.spec.approval == ApprovalMode::Automatic && !request.now {
        return Err(needless("needs no approval; to override its soak, windows or dwell, add --now"));
    }
    let bundle = consumer.bundle().and_then(|key| catalog.bundle(&key));
    let bundle = bundle.filter(|bundle| bundle.is_shared_with(&consumer.metadata.namespace));
    let waves = bundle.and_then(|bundle| Waves::of(catalog, bundle));
    let waves = waves.ok_or_else(|| needless("has no Bundle with a revision; sheaf why tells the cause"))?;
    let Some(wanted) = &request.revision else {
        let waiting = match request.now {
            // An override is for a fix, which is the last to have come.
            true => choice::newer(&waves, &consumer.status.history).next().map(|entry| entry.revision.to_owned()),
            false => consumer.status.waiting_for.as_ref().and_then(|wait| wait.revision.clone()),
        };
        return waiting.ok_or_else(|| needless("has no revision that waits"));
    };
    let bundle = waves.bundle.metadata.key();
    let unknown = |why: String| NotApproved::UnknownRevision(format!("reads Bundle {bundle}, which {why}"));
    let revision = &revisions::find(catalog.history(&bundle), wanted).map_err(unknown)?.revision;
    match waves.find(revision) {
        None => return Err(unknown(format!("has built {revision} under a pin, and has never served it"))),
        Some(entry) if entry.is_withdrawn => return Err(unknown(format!("was rolled back from {revision}"))),
        Some(_) => {}
    }
    if choice::newer(&waves, &consumer.status.history).all(|entry| entry.revision != revision) {
        return Err(needless(&format!("is at {revision} or past it; to go back, use sheaf rollback")));
    }
    Ok(revision.clone())
}

/// The approvals that a change has added, and whether it has made another revision wait for one.
pub fn approval_news<'a>(before: Option<&Consumer>, after: &'a Consumer) -> (Vec<&'a Approval>, bool) {
    let awaited = |consumer: &Consumer| {
        consumer.status.waiting_for.as_ref().filter(|wait| wait.reason == Reason::AWAITING_APPROVAL)?.revision.clone()
    };
    let is_known = |new: &Approval, old: &Approval| {
        (&new.revision, new.at, new.overrides) == (&old.revision, old.at, old.overrides)
    };
    // A Consumer that comes back from the cluster brings its approvals along.
    let is_new =
        |new: &&Approval| before.is_some_and(|before| !before.status.approvals.iter().any(|old| is_known(new, old)));
    let is_asking = awaited(after).is_some_and(|revision| before.and_then(awaited) != Some(revision));
    (after.status.approvals.iter().filter(is_new).collect(), is_asking)
}
