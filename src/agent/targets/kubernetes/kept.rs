//! When to try again to prune what a run has kept, and when a deletion may begin. Pure functions.

use crate::model::{
    AttemptReason, Consumer, ConsumerSpec, ConsumerStatus, Duration, KeptObject, NextAttempt, Reason, Timestamp, Wait,
};

pub const MAX_LISTED: usize = 100;

/// Lists the objects that could not be pruned, and plans the next try. The pause is as long as they have been kept
/// for the present input, between a second and `retryInterval`, so it needs no counter in the status.
pub fn record(
    spec: &ConsumerSpec,
    status: &mut ConsumerStatus,
    kept: impl Iterator<Item = KeptObject>,
    now: Timestamp,
) {
    const SHORTEST: Duration = Duration::from_secs(1);
    status.kept = kept.take(MAX_LISTED).collect();
    status.kept_since = status.kept.first().map(|_| status.kept_since.unwrap_or(now));
    let age = now.duration_since(status.kept_since.max(status.stamped_at).unwrap_or(now));
    let pause = Duration::from(age.unsigned_abs()).max(SHORTEST).min(spec.retry_interval);
    status.next_attempt = Some(NextAttempt { at: pause.after(now), reason: AttemptReason::Interval, every: None });
}

/// `kubectl delete -f` deletes in the order of the file, where dependents come last. This gives their
/// deletions a moment to arrive, so that they can be pruned first.
pub fn deletion_pause(consumer: &Consumer, now: Timestamp) -> Option<Wait> {
    const PAUSE: Duration = Duration::from_secs(2);
    let deleted_at = consumer.metadata.deletion_timestamp.filter(|_| !consumer.status.inventory.is_empty())?;
    let left = std::time::Duration::try_from(PAUSE.after(deleted_at).duration_since(now)).ok()?;
    let object = format!("consumer/{}", consumer.metadata.key());
    Some(Wait {
        requeue_after: Some(PAUSE.min(left.into())),
        ..Wait::new(Reason::DEPENDENTS_REMAIN, object, "those that depend on it may be about to be deleted too".into())
    })
}
