//! The table in docs/consumers.md, row by row, through the agent's queue on a paused clock.

use std::time::Duration as Span;

use serde_json::json;
use tokio::time::{Instant, timeout};

use super::*;
use crate::{model::REQUESTED_AT, support::queue::Queue};

struct Bench {
    consumer: Consumer,
    start: Instant,
}

impl Bench {
    fn new(mut spec: serde_json::Value) -> Self {
        spec["bundleRef"] = json!({"name": "b"});
        spec["target"] = json!({"command": {"name": "c"}});
        let metadata = json!({"name": "x", "uid": "u", "generation": 1});
        let consumer =
            serde_json::from_value(json!({"apiVersion": "", "kind": "", "metadata": metadata, "spec": spec}));
        let mut bench = Self { consumer: consumer.unwrap(), start: Instant::now() };
        bench.input("first");
        bench
    }

    fn now(&self) -> Timestamp {
        Duration::from(self.start.elapsed()).after(Timestamp::UNIX_EPOCH)
    }

    fn input(&mut self, input: &str) {
        self.consumer.status = catch_up(&self.consumer, self.now());
        observe(&mut self.consumer.status, input, input.to_owned());
    }

    fn report(&mut self, outcome: RunOutcome) {
        let status = self.consumer.status.clone();
        self.consumer.status = decide(&self.consumer, status, outcome, Duration::from_secs(5), self.now());
    }

    fn attempt(&mut self, succeeds: bool) {
        assert!(self.is_due());
        let (revision, output) = ("r".to_owned(), String::new());
        self.report(RunOutcome::Running { revision: revision.clone() });
        self.report(if succeeds {
            RunOutcome::Applied { revision, output }
        } else {
            RunOutcome::Failed { message: "boom".into(), output }
        });
    }

    fn is_due(&self) -> bool {
        is_due(&self.consumer, &self.consumer.status, self.now())
    }

    /// Lets the clock run to the next look, and returns the seconds that took; none within a year.
    async fn sleep(&self) -> Option<u64> {
        let (mut queue, asleep) = (Queue::default(), Instant::now());
        if let Some(at) = next_look(&self.consumer.spec, &self.consumer.status) {
            queue.schedule((), self.start + Span::from_nanos(at.as_nanosecond() as u64));
        }
        timeout(Span::from_secs(365 * 86_400), queue.next()).await.ok().map(|()| asleep.elapsed().as_secs())
    }

    fn reasons(&self) -> (&str, Option<&str>) {
        let conditions = &self.consumer.status.conditions;
        (
            conditions.ready().unwrap().reason.as_str(),
            conditions.get(&ConditionType::STALLED).map(|c| c.reason.as_str()),
        )
    }
}

fn wait(reason: Reason, requeue_after: Option<u32>) -> RunOutcome {
    let requeue_after = requeue_after.map(Duration::from_secs);
    RunOutcome::Waiting(Wait { requeue_after, ..Wait::new(reason, String::new(), String::new()) })
}

#[tokio::test(start_paused = true)]
async fn applied_runs_again_at_the_interval_with_jitter_or_at_once_on_a_change() {
    let mut bench = Bench::new(json!({}));
    let mut pauses = std::collections::BTreeSet::new();
    for _ in 0..20 {
        bench.attempt(true);
        assert_eq!(bench.reasons(), ("Succeeded", None));
        assert!(!bench.is_due());
        pauses.insert(bench.sleep().await.unwrap());
    }
    assert!(pauses.len() > 1 && pauses.iter().all(|pause| (570..=630).contains(pause)), "{pauses:?}");
    bench.attempt(true);
    bench.input("second");
    assert!(bench.is_due());
}

#[tokio::test(start_paused = true)]
async fn every_wait_has_the_same_fixed_safety_net_and_is_no_failure() {
    for reason in [
        Reason::BUNDLE_NOT_FOUND,
        Reason::ARTIFACT_NOT_READY,
        Reason::VALUES_NOT_FOUND,
        Reason::DEPENDENCY_NOT_FOUND,
        Reason::DEPENDENCY_NOT_READY,
    ] {
        let mut bench = Bench::new(json!({"retries": 0}));
        for (requeue_after, expected) in [(None, 5), (None, 5), (None, 5), (Some(2), 2), (Some(90), 90)] {
            bench.report(wait(reason.clone(), requeue_after));
            assert_eq!((bench.reasons(), bench.consumer.status.failures), ((reason.as_str(), None), 0));
            assert_eq!(bench.sleep().await, Some(expected));
        }
        assert!(bench.is_due());
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_is_retried_at_a_fixed_interval_for_ever() {
    let mut bench = Bench::new(json!({"retryInterval": "7s"}));
    for failures in 1..=100 {
        bench.attempt(false);
        assert_eq!((bench.reasons(), bench.consumer.status.failures), (("ApplyFailed", None), failures));
        assert!(!bench.is_due());
        assert_eq!(bench.sleep().await, Some(7));
    }
}

#[tokio::test(start_paused = true)]
async fn retries_exceeded_stalls_until_a_new_input_or_a_request() {
    let mut bench = Bench::new(json!({"retries": 2}));
    for round in ["input", "request", "end"] {
        for expected in [Some(30), Some(30), None] {
            bench.attempt(false);
            assert_eq!(bench.sleep().await, expected);
        }
        assert_eq!(bench.reasons(), ("RetriesExceeded", Some("RetriesExceeded")));
        assert!(!bench.is_due());
        if round == "request" {
            bench.consumer.metadata.annotations.insert(REQUESTED_AT.into(), "now".into());
        }
        bench.input("second");
    }
    assert!(!bench.is_due());
}

#[tokio::test(start_paused = true)]
async fn the_progress_deadline_counts_waiting_is_only_a_signal_and_clears_on_success() {
    let mut bench = Bench::new(json!({"progressDeadline": "50s"}));
    bench.report(wait(Reason::VALUES_NOT_FOUND, Some(40)));
    assert_eq!(bench.sleep().await, Some(40));
    bench.attempt(false);
    assert_eq!((bench.sleep().await, bench.is_due()), (Some(10), false));
    bench.report(RunOutcome::NotDue { revision: "r".into() });
    assert_eq!(bench.reasons(), ("ApplyFailed", Some("ProgressDeadlineExceeded")));
    assert_eq!(bench.sleep().await, Some(20));
    bench.attempt(true);
    assert_eq!(bench.reasons(), ("Succeeded", None));
}

#[tokio::test(start_paused = true)]
async fn a_cycle_and_an_invalid_spec_stall_with_no_timer() {
    for (outcome, reason) in
        [(wait(Reason::DEPENDENCY_CYCLE, None), "DependencyCycle"), (RunOutcome::Invalid("bad".into()), "InvalidSpec")]
    {
        let mut bench = Bench::new(json!({"progressDeadline": "1s"}));
        bench.report(outcome);
        assert_eq!((bench.reasons(), bench.sleep().await), ((reason, Some(reason)), None));
    }
}

#[tokio::test(start_paused = true)]
async fn a_revert_runs_only_if_another_input_was_attempted() {
    let mut bench = Bench::new(json!({}));
    bench.attempt(true);
    bench.input("second");
    bench.input("first");
    assert!(!bench.is_due());
    bench.input("second");
    bench.attempt(false);
    bench.input("first");
    assert!(bench.is_due());
}

#[tokio::test(start_paused = true)]
async fn an_attempt_cut_short_by_a_crash_counts() {
    let mut bench = Bench::new(json!({"retries": 1}));
    for is_due_again in [true, false] {
        bench.report(RunOutcome::Running { revision: "r".into() });
        bench.input("first");
        assert_eq!(bench.is_due(), is_due_again);
    }
}
