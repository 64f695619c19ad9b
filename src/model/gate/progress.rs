//! How far a dependency has got, and which of a dependent's revisions that lets through.

use std::sync::Arc;

use super::{inputs::wait, waves::Entry};
use crate::model::{ConsumerRun, Duration, Edge, Key, Reason, Requirement, RunResult, Timestamp, Wait};

/// The first waves that have not been completed.
#[derive(Clone, Copy, PartialEq)]
pub struct Reach {
    /// For revisions of the dependency's own Bundle, whose order is exact.
    own_bundle: Timestamp,
    /// For those of any other, which may have had a commit earlier.
    others: Timestamp,
}

impl Reach {
    pub const ALL: Self = Self { own_bundle: Timestamp::MAX, others: Timestamp::MAX };

    /// What a Consumer has completed with this run. `is_outdated` tells of its Bundle.
    pub fn of(run: &ConsumerRun, is_outdated: bool) -> Self {
        let own_bundle = run.notes.replaced_by.unwrap_or(Timestamp::MAX);
        let is_unsure = if run.notes.replaced_by.is_some() { run.notes.is_replaced_late } else { is_outdated };
        Self { own_bundle, others: if is_unsure { Timestamp::MIN } else { own_bundle } }
    }

    /// What all of them have completed.
    pub fn of_all(links: &[Link<'_>]) -> Option<Self> {
        links.iter().try_fold(Self::ALL, |all, link| Some(all.min(link.reach()?)))
    }

    pub fn min(self, other: Self) -> Self {
        Self { own_bundle: self.own_bundle.min(other.own_bundle), others: self.others.min(other.others) }
    }
}

/// A Consumer or a Flux object, as its dependents see it.
#[derive(Clone, Default, PartialEq)]
pub struct Progress {
    pub bundle: Option<Key>,
    /// Absent until it has applied its present spec and values.
    pub own: Option<Reach>,
    /// What all of its own dependencies have completed, and theirs. Absent in the same way.
    pub upstream: Option<Reach>,
    /// Its latest attempt failed, or its target may not be as it should.
    pub is_troubled: bool,
    /// Even so, its input is that of its last success.
    pub is_unchanged: bool,
    pub history: Arc<Vec<ConsumerRun>>,
    pub has_outdated_bundle: bool,
    pub is_suspended: bool,
    /// It is a stage, or comes after one, so its revisions may wait for days.
    pub is_staged: bool,
    /// A `once` edge reads this from the status. It is here so that it counts as news.
    pub has_been_ready: bool,
    /// The cycle that it is on, or that keeps it from becoming current.
    pub cycle: Option<String>,
}

impl Progress {
    /// As it holds for a dependent's Bundle and for others.
    pub fn reach(&self, requirement: Requirement, shares_bundle: bool) -> Option<Reach> {
        let reach = match requirement {
            Requirement::Unchanged => self.own?,
            Requirement::Current | Requirement::ReadyOnce => self.own?.min(self.upstream?),
        };
        Some(if shares_bundle { reach } else { Reach { own_bundle: reach.others, ..reach } })
    }
}

/// How far one revision is through an edge's `soak`.
#[derive(Clone, Copy)]
pub enum Soak {
    Done,
    Until(Timestamp),
    /// The dependency has passed it over, replaced it too soon, or failed on it.
    Spoiled,
}

/// One edge of a Consumer, with the dependency that it leads to.
pub struct Link<'a> {
    pub edge: Edge,
    pub to: &'a Progress,
    pub shares_bundle: bool,
}

impl Link<'_> {
    pub fn reach(&self) -> Option<Reach> {
        self.to.reach(self.edge.requirement, self.shares_bundle)
    }

    /// Whether it lets the dependent start anything at all.
    pub fn is_open(&self) -> bool {
        let overlooks_trouble = self.edge.requirement == Requirement::Unchanged && self.to.is_unchanged;
        self.reach().is_some() && (!self.to.is_troubled || overlooks_trouble)
    }

    /// `edited_at` is the time of an edit that would run with it.
    pub fn lets_through(&self, entry: &Entry<'_>, edited_at: Option<Timestamp>) -> bool {
        let wave = edited_at.map_or(entry.wave, |edited_at| edited_at.max(entry.wave));
        self.is_open() && self.reach().is_some_and(|reach| wave < reach.own_bundle) && !self.has_only_failed_on(entry)
    }

    /// With two dependencies, the one that is further on may have left behind a revision that it could not apply.
    pub fn has_only_failed_on(&self, entry: &Entry<'_>) -> bool {
        let mut runs = self.to.history.iter().filter(|run| self.shares_bundle && run.has_revision(entry.revision));
        runs.clone().any(|run| run.result == RunResult::Failed) && runs.all(|run| run.succeeded_at.is_none())
    }

    /// Its runs, newest first, each with the time of its replacement. Those that it was rolled back from do not count.
    fn runs(&self) -> impl Iterator<Item = (&ConsumerRun, Option<Timestamp>)> {
        let (mut limit, mut replaced_at) = (Timestamp::MAX, None);
        self.to.history.iter().filter_map(move |run| {
            let counted = (run.pinned || run.notes.wave <= limit).then_some((run, replaced_at));
            limit = if run.pinned { limit.min(run.notes.wave) } else { limit };
            replaced_at = Some(run.started_at);
            counted
        })
    }

    /// Whether a run of the dependency had what goes with this revision.
    fn covers(&self, run: &ConsumerRun, entry: &Entry<'_>) -> bool {
        let notes = &run.notes;
        match self.to.bundle {
            None => self.to.history.first() == Some(run),
            Some(_) if self.shares_bundle => {
                run.has_revision(entry.revision)
                    || notes.same_since.is_some_and(|since| (since..=notes.wave).contains(&entry.wave))
            }
            Some(_) => entry.wave < Reach::of(run, self.to.has_outdated_bundle).others,
        }
    }

    /// Having completed a later wave is not enough. With another Bundle there is no revision in common to ask about.
    pub fn has_applied(&self, entry: &Entry<'_>) -> bool {
        !self.shares_bundle || self.runs().any(|(run, _)| run.succeeded_at.is_some() && self.covers(run, entry))
    }

    pub fn is_rolled_back_from(&self, entry: &Entry<'_>) -> bool {
        self.to.history.first().is_some_and(|run| run.pinned && !self.covers(run, entry) && run.notes.wave < entry.wave)
    }

    pub fn soak(&self, entry: &Entry<'_>, length: Duration, now: Timestamp) -> Soak {
        let mut soak = Soak::Spoiled;
        for (run, replaced_at) in self.runs().filter(|(run, _)| self.covers(run, entry)) {
            // A failure spoils only the revisions that there were at the time.
            let is_later = run.interrupted_at.is_some_and(|failed_at| entry.wave > failed_at);
            let stays = [(run.succeeded_at, run.interrupted_at), (run.recovered_at.filter(|_| is_later), replaced_at)];
            for (since, until) in stays {
                match since.map(|at| length.after(at)) {
                    Some(end) if end <= until.unwrap_or(now) => return Soak::Done,
                    Some(end) if until.is_none() => soak = Soak::Until(end),
                    _ => {}
                }
            }
        }
        soak
    }

    /// The wait for the dependency to get further.
    pub fn wait(&self) -> Wait {
        let id = &self.edge.to;
        let not_ready = |why: &str| wait(Reason::DEPENDENCY_NOT_READY, id, format!("{id} {why}"));
        let in_order = |why: &str| Wait { ordering: true, ..not_ready(why) };
        let wait = match self.to {
            Progress { cycle: Some(path), .. } => not_ready(&format!("is held up by the dependsOn cycle {path}")),
            to if to.has_outdated_bundle && !self.shares_bundle => {
                in_order("is not current: its Bundle has changes that are not built")
            }
            to if to.is_suspended => in_order("is not current, and is suspended"),
            _ => in_order("is not current yet"),
        };
        Wait { requeue_after: self.edge.requeue_after, ..wait }
    }
}
