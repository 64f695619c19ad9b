//! The last write of each part of an object, and how it ended.

use super::plan::{Part, Write};
use crate::cluster::Error;

pub struct Attempt {
    part: Part,
    fingerprint: u64,
    result: WriteResult,
    /// The object's pause has ended since.
    may_repeat: bool,
}

pub enum WriteResult {
    Stored,
    /// Admission stored something else, and would do so again.
    Altered,
    /// The object was no longer at this version.
    Outdated {
        version: u64,
    },
    Gone,
    Failed(Box<Error>),
}

impl Attempt {
    pub(super) fn new(write: &Write, result: WriteResult) -> Self {
        Self { part: write.part, fingerprint: write.fingerprint, result, may_repeat: false }
    }

    pub fn is_altered(&self) -> bool {
        matches!(self.result, WriteResult::Altered)
    }

    pub fn has_written_artifact(&self) -> bool {
        self.part.is_of_artifact() && matches!(self.result, WriteResult::Stored)
    }

    pub fn has_lost_artifact(&self) -> bool {
        self.part.is_of_artifact() && matches!(self.result, WriteResult::Gone)
    }
}

#[derive(Default)]
pub struct Attempts(Vec<Attempt>);

impl Attempts {
    pub fn record(&mut self, attempt: Attempt) {
        self.0.retain(|earlier| earlier.part != attempt.part);
        self.0.reserve_exact(1);
        self.0.push(attempt);
    }

    /// Called when the object's pause has ended.
    pub fn allow_repeats(&mut self) {
        self.0.iter_mut().for_each(|attempt| attempt.may_repeat = true);
    }

    /// How this same write ended, if that is a reason not to make it now.
    pub(super) fn holding_back(&self, write: &Write) -> Option<&WriteResult> {
        let same = self.0.iter().find(|last| (last.part, last.fingerprint) == (write.part, write.fingerprint))?;
        let holds_back = match same.result {
            WriteResult::Altered => true,
            WriteResult::Outdated { version } => !same.may_repeat && version == write.version as u64,
            _ => !same.may_repeat,
        };
        holds_back.then_some(&same.result)
    }

    pub(super) fn has_failed(&self, part: Part) -> bool {
        self.0.iter().any(|last| last.part == part && matches!(last.result, WriteResult::Failed(_)))
    }
}
