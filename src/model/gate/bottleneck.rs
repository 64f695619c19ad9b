//! The dependency that is furthest behind. Until it moves, little that the others do matters to the gate.
//!
//! Without this, a Consumer with a thousand dependencies would go through them all whenever one wrote its status.

use super::progress::{Link, Progress, Reach};
use crate::{
    model::{Consumer, Id, Requirement, RunResult},
    support::hash::Digest,
};

/// Among more dependencies than this, a hash breaks ties. Whatever order they finish in, few are then ever the slowest.
const FEW: usize = 8;

pub(super) struct Bottleneck {
    id: Id,
    reach: Option<Reach>,
}

impl Bottleneck {
    /// Moves its link to the front, so that each wait names it. Nothing if the gate reads more than how far each has got.
    pub fn find(consumer: &Consumer, links: &mut [Link<'_>]) -> Option<Self> {
        let floor = Reach::of_all(links);
        let is_plain = !consumer.spec.is_stage()
            && consumer.status.approvals.is_empty()
            && links.iter().all(|link| link.edge.requirement != Requirement::ReadyOnce)
            && (floor.is_none() || links.iter().all(Link::is_open));
        let rank = |link: &Link<'_>| (links.len() > FEW).then(|| Digest::of(&link.edge.to.key.name));
        let slowest = links.iter().enumerate().filter(|(_, link)| is_plain && link.reach() == floor);
        let (position, _) = slowest.min_by_key(|(_, link)| rank(link))?;
        links[..=position].rotate_right(1);
        Some(Self { id: links[0].edge.to.clone(), reach: floor })
    }

    /// Whether the gate of `dependent` stays as it is when the dependency `id` goes from `old` to `new`.
    pub fn hides(&self, dependent: &Progress, id: &Id, old: &Progress, new: &Progress) -> bool {
        let is_ordinary =
            |it: &Progress| it.cycle.is_none() && it.history.iter().all(|run| run.result != RunResult::Failed);
        let reach = new.reach(Requirement::Current, new.bundle.is_some() && new.bundle == dependent.bundle);
        let is_further =
            reach.is_some_and(|reach| self.reach.is_none_or(|floor| floor != reach && floor.min(reach) == floor));
        *id != self.id
            && is_ordinary(old)
            && is_ordinary(new)
            && (old.is_staged, &old.bundle) == (new.is_staged, &new.bundle)
            && (self.reach.is_none() || !new.is_troubled)
            && (is_further || (old.own, old.upstream) == (new.own, new.upstream))
    }
}
