//! Chooses the revision that a Consumer runs: the newest that nothing holds back, or else the one that it has.
//!
//! A choice binds nobody until an attempt begins. So a window that closes, or a dependency that fails, takes it back.

use std::cell::LazyCell;

use super::{
    history::is_attempting,
    inputs::wait,
    progress::{Link, Soak},
    waves::{Entry, Waves},
};
use crate::model::{
    Approval, ApprovalMode, Consumer, ConsumerRun, Id, Kind, Reason, RunResult, Timestamp, Wait, window::Opening,
};

pub struct Chooser<'a> {
    pub consumer: &'a Consumer,
    pub history: &'a [ConsumerRun],
    pub links: &'a [Link<'a>],
    /// An edge whose dependency is missing, which lets no new revision through.
    pub broken_edge: Option<&'a Wait>,
    pub approvals: &'a mut Vec<Approval>,
    /// The newest waiting revision that had been through every soak when it was last asked.
    pub soaked: Option<&'a str>,
    /// The time of an edit that has yet to run.
    pub edited_at: Option<Timestamp>,
    pub has_dependents: bool,
    pub now: Timestamp,
}

pub struct Choice<'a> {
    /// If nothing may run, the one that waits.
    pub entry: Entry<'a>,
    /// What holds back a newer one; or else `entry` itself, in which case it does not say that the Consumer goes on.
    pub wait: Option<Wait>,
    pub review_at: Option<Timestamp>,
    pub soaked: Option<String>,
}

/// How far a revision has come. Of those that wait, the one that has come furthest is shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Hurdle {
    Spoiled,
    Order,
    Soak,
    Approval,
    Turn,
}

/// The entries that are newer than what a Consumer was last given, newest first.
pub fn newer<'a>(waves: &Waves<'a>, history: &[ConsumerRun]) -> impl Iterator<Item = Entry<'a>> {
    let last = history.first();
    // The newest always counts, since waves are forgotten with a lost volume.
    let is_newer = move |entry: &Entry<'_>| {
        !entry.is_withdrawn
            && last.is_none_or(|run| {
                entry.revision != run.latest_revision() && (entry.is_newest() || entry.wave > run.notes.wave)
            })
    };
    waves.iter().filter(is_newer)
}

impl Chooser<'_> {
    pub fn choose<'w>(mut self, waves: &Waves<'w>) -> Choice<'w> {
        let waiting: Vec<Entry<'w>> = newer(waves, self.history).collect();
        // A pin sets the approvals aside, and does not use them up.
        if !self.consumer.spec.pin.is_empty() {
            return self.pinned(waves);
        }
        self.approvals.retain(|approval| waiting.iter().any(|entry| entry.revision == approval.revision));

        let (consumer, now, edited_at) = (self.consumer, self.now, self.edited_at);
        let windows = LazyCell::new(|| {
            let opening = Opening::of(&consumer.spec.windows);
            (consumer.spec.windows.is_empty() || opening.is_open(now), opening.next_change(now))
        });
        let fits_edit = |entry: &Entry<'_>| edited_at.is_none_or(|at| entry.lasted_past(at));
        let (mut held, mut chosen, mut soaked, mut soak_ends) = (Vec::new(), None, None, Vec::new());
        for entry in waiting.iter().rev().filter(|entry| fits_edit(entry)) {
            self.note_history(entry);
            let soak = self.soak(entry, &mut soaked);
            // Its end is noted even if something else holds the revision.
            soak_ends.extend(soak.as_ref().and_then(|(_, wait)| wait.until));
            match self.hurdle(entry, soak, || *windows) {
                Some(hold) => held.push((*entry, hold)),
                None => {
                    held.clear();
                    chosen = Some(*entry);
                }
            }
        }
        let closes_at = chosen.and_then(|_| windows.1);
        let review_at = held.iter().filter_map(|(_, (_, wait))| wait.until).chain(soak_ends).chain(closes_at).min();
        let is_wanted = |entry: &Entry<'_>, hurdle| hurdle != Hurdle::Spoiled && self.approval_of(entry).is_some();
        let next = held.into_iter().max_by_key(|(entry, (hurdle, _))| (is_wanted(entry, *hurdle), *hurdle));
        let next = next.map(|(entry, (_, wait))| (entry, Wait { revision: Some(entry.revision.to_owned()), ..wait }));

        let present = self.history.first().and_then(|run| waves.find(run.latest_revision())).filter(fits_edit);
        let before_edit = |entry: &Entry<'_>| self.links.iter().find(|link| !link.lets_through(entry, edited_at));
        let (entry, wait) = match (chosen, present, next) {
            (None, Some(entry), _)
                if edited_at.is_some()
                    && let Some(link) = before_edit(&entry) =>
            {
                (entry, Some(link.wait()))
            }
            (Some(entry), _, next) | (None, Some(entry), next) => {
                (entry, next.map(|(_, wait)| Wait { goes_on: true, ..wait }))
            }
            (None, None, Some((entry, wait))) => (entry, Some(wait)),
            (None, None, None) => (waves.newest(), None),
        };
        Choice { entry, wait, review_at, soaked }
    }

    fn pinned<'w>(&self, waves: &Waves<'w>) -> Choice<'w> {
        let pin = &self.consumer.spec.pin;
        let has_run =
            self.history.iter().any(|run| (run.succeeded_at.is_some() || run.pinned) && run.has_revision(pin));
        let why = match waves.find(pin) {
            Some(entry) if has_run => return Choice { entry, wait: None, review_at: None, soaked: None },
            Some(_) => "is not among those that it has applied",
            None => "is not retained",
        };
        let message = format!("the pinned revision {pin:?} {why}; see sheaf history, or remove spec.pin");
        let present = self.history.first().and_then(|run| waves.find(run.latest_revision()));
        let wait = Some(wait(Reason::PIN_NOT_FOUND, &self.own_id(), message));
        Choice { entry: present.unwrap_or(waves.newest()), wait, review_at: None, soaked: None }
    }

    fn own_id(&self) -> Id {
        Id::new(Kind::Consumer, self.consumer.metadata.key())
    }

    fn approval_of(&self, entry: &Entry<'_>) -> Option<&Approval> {
        self.approvals.iter().find(|approval| approval.revision == entry.revision)
    }

    /// Remembers that the dependencies have applied it, since their histories move on. A rollback takes that back.
    fn note_history(&mut self, entry: &Entry<'_>) {
        let is_taken_back = self.links.iter().any(|link| link.is_rolled_back_from(entry));
        self.soaked.take_if(|soaked| is_taken_back && *soaked == entry.revision);
        for approval in self.approvals.iter_mut().filter(|it| it.revision == entry.revision) {
            approval.is_proven |= self.broken_edge.is_none() && self.links.iter().all(|link| link.has_applied(entry));
            approval.is_proven &= !is_taken_back;
            approval.has_soaked &= !is_taken_back;
        }
    }

    /// The first thing that holds it back. `windows` tells whether one is open, and when that changes.
    fn hurdle(
        &self,
        entry: &Entry<'_>,
        soak: Option<(Hurdle, Wait)>,
        windows: impl Fn() -> (bool, Option<Timestamp>),
    ) -> Option<(Hurdle, Wait)> {
        let unmet = self.links.iter().find(|link| !link.lets_through(entry, self.edited_at));
        if let Some(wait) = self.broken_edge.cloned().or_else(|| unmet.map(Link::wait)) {
            let is_spoiled = self.links.iter().any(|link| link.has_only_failed_on(entry));
            return Some((if is_spoiled { Hurdle::Spoiled } else { Hurdle::Order }, wait));
        }
        let (spec, approval) = (&self.consumer.spec, self.approval_of(entry));
        let own = |reason, until, message| Wait { ordering: true, until, ..wait(reason, &self.own_id(), message) };
        // A person picks one revision, which a dependency may have passed over on its way to a later one.
        let is_picked = spec.approval == ApprovalMode::Manual || approval.is_some();
        if is_picked
            && approval.is_none_or(|approval| !approval.is_proven)
            && let Some(link) = self.links.iter().find(|link| !link.has_applied(entry))
        {
            let message =
                format!("{} has passed over {}; approve a revision that it has applied", link.edge.to, entry.revision);
            return Some((Hurdle::Spoiled, Wait { message, ..link.wait() }));
        }
        match approval {
            Some(approval) if approval.overrides => return None,
            _ if soak.is_some() => return soak,
            None if spec.approval == ApprovalMode::Manual => {
                let message = format!("{} waits for sheaf approve", entry.revision);
                return Some((Hurdle::Approval, own(Reason::AWAITING_APPROVAL, None, message)));
            }
            _ => {}
        }
        let wait = match self.turn() {
            Some((reason, until, why)) => own(reason, Some(until), format!("{} waits {why}", entry.revision)),
            None => {
                let (_, opens_at) = Some(windows()).filter(|(is_open, _)| !is_open)?;
                let when = opens_at.map(|at| format!(", which opens at {}", to_the_second(at))).unwrap_or_default();
                own(Reason::OUTSIDE_WINDOW, opens_at, format!("{} waits for a window{when}", entry.revision))
            }
        };
        Some((Hurdle::Turn, wait))
    }

    /// Remembers a soak that is done, since the dependency's history moves on while a revision waits for other things.
    fn soak(&mut self, entry: &Entry<'_>, newest_soaked: &mut Option<String>) -> Option<(Hurdle, Wait)> {
        let mut soaks = self.links.iter().filter_map(|link| Some((link, link.edge.soak?))).peekable();
        soaks.peek()?;
        let is_remembered =
            self.soaked == Some(entry.revision) || self.approval_of(entry).is_some_and(|it| it.has_soaked);
        let unfinished = soaks.filter(|_| !is_remembered).filter_map(|(link, length)| {
            let (id, revision) = (&link.edge.to, entry.revision);
            let (hurdle, until, message) = match link.soak(entry, length, self.now) {
                Soak::Done => return None,
                Soak::Until(end) => {
                    (Hurdle::Soak, Some(end), format!("{revision} soaks in {id} until {}", to_the_second(end)))
                }
                Soak::Spoiled => {
                    let fix = "it takes a newer revision, or sheaf approve --now";
                    (
                        Hurdle::Spoiled,
                        None,
                        format!("{id} did not run {revision} for {length} without failure or replacement; {fix}"),
                    )
                }
            };
            Some((hurdle, Wait { ordering: true, until, ..wait(Reason::SOAKING, id, message) }))
        });
        let worst = unfinished.min_by_key(|(hurdle, wait)| (*hurdle, std::cmp::Reverse(wait.until)));
        if worst.is_none() && self.broken_edge.is_none() {
            *newest_soaked = Some(entry.revision.to_owned());
            self.approvals.iter_mut().filter(|it| it.revision == entry.revision).for_each(|it| it.has_soaked = true);
        }
        worst
    }

    /// Until when the present input keeps its place, and why.
    fn turn(&self) -> Option<(Reason, Timestamp, String)> {
        let (spec, present) = (&self.consumer.spec, self.history.first()?);
        let turn = match present.result {
            RunResult::Succeeded => {
                let end = spec.dwell?.after(present.succeeded_at?);
                (
                    Reason::DWELLING,
                    end,
                    format!("for the dwell of the last success, which ends at {}", to_the_second(end)),
                )
            }
            // If each attempt gave way to the next commit, none would end, and nothing after this Consumer would run.
            RunResult::Running if is_attempting(&self.consumer.status) => {
                let has_given_way = self.history.get(1).is_some_and(|run| run.result == RunResult::Superseded);
                let reason = match spec.dwell {
                    Some(_) => Reason::DWELLING,
                    None if self.has_dependents && has_given_way => Reason::PROGRESSING,
                    None => return None,
                };
                (reason, spec.timeout.after(present.started_at), "for the attempt under way".to_owned())
            }
            _ => return None,
        };
        (turn.1 > self.now).then_some(turn)
    }
}

fn to_the_second(time: Timestamp) -> impl std::fmt::Display {
    time.strftime("%Y-%m-%dT%H:%M:%SZ")
}
