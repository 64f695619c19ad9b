//! Whether a Bundle serves all that it is known to have been given.

use super::{Bundle, ConditionType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// Its artifact is of its present spec, and of the newest commits that it knows.
    Empty,
    /// A new spec or a new commit is being built.
    Building,
    /// It has no artifact, or something newer than its artifact, and that cannot be built.
    Stuck,
}

impl Bundle {
    pub(crate) fn backlog(&self) -> Backlog {
        let conditions = &self.status.conditions;
        let is_unbuilt = self.status.artifact.is_none() || conditions.is_true(&ConditionType::ARTIFACT_OUTDATED);
        if self.status.observed_generation != self.metadata.generation
            || (is_unbuilt && conditions.is_true(&ConditionType::RECONCILING))
        {
            Backlog::Building
        } else if is_unbuilt {
            Backlog::Stuck
        } else {
            Backlog::Empty
        }
    }

    pub(crate) fn is_outdated(&self) -> bool {
        self.backlog() != Backlog::Empty
    }
}
