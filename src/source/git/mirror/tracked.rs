//! What a mirror knows of one ref.

use std::sync::Arc;

use tokio::time::Instant;

use super::plan::{Fault, Priority, Setback, Want};
use crate::source::git::{Error, ErrorKind, Head, Lag, Objects, refs::Target};

/// A commit or tag that has been fetched.
pub struct Fetched {
    pub target: Target,
    pub objects: Arc<Objects>,
    pub head: Result<Arc<Head>, Error>,
}

impl Fetched {
    /// Nothing if `objects` lacks the target. Blocks.
    pub fn read(objects: &Arc<Objects>, target: &Target) -> Option<Self> {
        let read = || Self { target: target.clone(), objects: objects.clone(), head: objects.head(target) };
        objects.has(target.id).then(read)
    }
}

pub struct TrackedRef {
    /// Where the remote has the ref.
    pub target: Target,
    pub fetched: Option<Fetched>,
    /// The remote has had the ref at `fetched` since this process started.
    pub is_confirmed: bool,
    pub setback: Option<Box<Setback>>,
    /// See [`Want::group`]. It outlasts a move, or a ref that moves often could never part from a bad one.
    pub group: u64,
    /// The number of the last poll for which the ref has its commit, or its failure.
    pub answered_poll: u64,
    /// The last poll asked for it. Otherwise it is a submodule's commit, or no longer wanted.
    pub is_followed: bool,
    pub last_asked: Instant,
}

impl TrackedRef {
    pub fn new(target: Target, answered_poll: u64, now: Instant) -> Self {
        let (fetched, setback) = (None, None);
        Self {
            target,
            fetched,
            is_confirmed: false,
            setback,
            group: 0,
            answered_poll,
            is_followed: false,
            last_asked: now,
        }
    }

    /// Records where a listing has the ref. A ref that has moved is tried at once, whatever failed before.
    pub fn move_to(&mut self, target: Target, now: Instant) {
        if let Some(setback) = self.setback.as_mut().filter(|_| target.id != self.target.id) {
            (setback.until, setback.count) = (now, 0);
        }
        (self.target, self.last_asked) = (target, now);
        self.is_confirmed |= self.is_up_to_date();
    }

    /// Ends the pause after a failure, if `is_meant` holds for its fault.
    pub fn retry(&mut self, now: Instant, is_meant: impl Fn(Fault) -> bool) {
        if let Some(setback) = self.setback.as_mut().filter(|setback| is_meant(setback.fault)) {
            setback.until = now;
        }
    }

    pub fn receive(&mut self, fetched: Fetched) {
        (self.fetched, self.is_confirmed) = (Some(fetched), true);
        self.forget_failure();
    }

    pub fn forget_failure(&mut self) {
        (self.setback, self.group) = (None, 0);
    }

    /// See [`Setback::count`].
    pub fn failures(&self) -> u32 {
        self.setback.as_ref().map_or(0, |setback| setback.count)
    }

    /// Records a failure for which another ref of the batch may be to blame. It shows, but brings no pause.
    pub fn share_failure(&mut self, fault: Fault, error: Error) {
        let count = if fault.is_costly() { 0 } else { self.failures() };
        self.setback = Some(Setback { fault, error, until: self.last_asked, count }.into());
    }

    /// Records that `tried` could not be fetched. The ref may have moved on since that fetch began.
    pub fn fail(&mut self, tried: &Target, mut setback: Setback) {
        if tried.id != self.target.id {
            (setback.until, setback.count) = (self.last_asked, 0);
        }
        // A commit that has proved incomplete twice is nothing to fall back on.
        self.fetched.take_if(|fetched| setback.fault == Fault::BadPack && fetched.objects.is_damaged());
        self.setback = Some(setback.into());
    }

    pub fn head(&self) -> Option<&Arc<Head>> {
        self.fetched.as_ref()?.head.as_ref().ok()
    }

    /// Whether the commit that the remote has is here, in any directory.
    pub fn is_up_to_date(&self) -> bool {
        self.fetched.as_ref().is_some_and(|fetched| fetched.target == self.target && !fetched.objects.is_damaged())
    }

    pub fn is_in(&self, objects: &Arc<Objects>) -> bool {
        self.fetched.as_ref().is_some_and(|fetched| Arc::ptr_eq(&fetched.objects, objects))
    }

    /// Whether nothing is left to fetch into `objects` for this ref.
    pub fn is_settled_in(&self, objects: &Arc<Objects>) -> bool {
        self.is_up_to_date() && self.is_in(objects)
    }

    /// The setback that keeps the ref from being fetched at `now`.
    pub fn pause(&self, now: Instant) -> Option<&Setback> {
        self.setback.as_deref().filter(|setback| now < setback.until)
    }

    /// What to fetch into `objects` for this ref, unless it is there or must wait.
    pub fn want(&self, is_pinned: bool, objects: &Arc<Objects>, now: Instant) -> Option<Want> {
        let has_moved = self.fetched.is_some() && !is_pinned;
        let priority = match &self.setback {
            _ if self.pause(now).is_some() || self.is_settled_in(objects) => return None,
            Some(setback) if setback.fault.is_costly() && setback.count > 0 => Priority::Suspect,
            _ if self.is_up_to_date() => Priority::Refill,
            Some(_) if has_moved => Priority::Recovering,
            Some(_) => Priority::Retry,
            None if has_moved => Priority::Moved,
            None => Priority::New,
        };
        Some(Want { id: self.target.id, is_pinned, priority, group: self.group })
    }

    /// What to report at the end of poll number `poll`: the head to use, if any, and how it lags the remote.
    pub fn report(&mut self, poll: u64, now: Instant) -> (Option<Result<Arc<Head>, Error>>, Option<Lag>) {
        if self.is_up_to_date() || self.pause(now).is_some() {
            self.answered_poll = poll;
        }
        if self.is_up_to_date() {
            return (self.fetched.as_ref().map(|fetched| fetched.head.clone()), None);
        }
        let failure = self.setback.as_ref().map(|setback| setback.error.clone());
        let head = match (self.head(), &failure) {
            (Some(head), Some(error)) if error.kind != ErrorKind::RefNotFound => Some(Ok(head.clone())),
            (_, Some(error)) => Some(Err(error.clone())),
            (head, None) => head.filter(|_| self.is_confirmed).cloned().map(Ok),
        };
        let unanswered_polls = if self.pause(now).is_some() { 0 } else { (poll - self.answered_poll).max(1) };
        (head, Some(Lag { failure, unanswered_polls, is_confirmed: self.is_confirmed }))
    }
}
