//! A `dependsOn` entry as the gate reads it: one requirement in place of the entry's flags.

use super::{Consumer, Dependency, Duration, Freshness, Id, Kind, Object, catalog::Catalog};

/// What an edge asks of the object that it points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requirement {
    /// It must be current.
    Current,
    /// `skipUnchanged`: it is enough that its input is that of its last success.
    Unchanged,
    /// `once`: it is enough that it has ever been Ready. That asks less than `skipUnchanged`, so it wins over that.
    ReadyOnce,
}

pub struct Edge {
    pub to: Id,
    pub requirement: Requirement,
    /// How often to look again while waiting, should a wake-up be lost.
    pub requeue_after: Option<Duration>,
    pub soak: Option<Duration>,
}

impl Edge {
    fn new(to: Id, entry: &Dependency) -> Self {
        let requirement = match (entry.once, entry.skip_unchanged) {
            (true, _) => Requirement::ReadyOnce,
            (false, true) => Requirement::Unchanged,
            (false, false) => Requirement::Current,
        };
        Self { to, requirement, requeue_after: entry.requeue_after, soak: entry.soak }
    }

    /// Whether a dependency that has got this far lets its dependent run.
    pub fn is_met_by(&self, freshness: Freshness) -> bool {
        match self.requirement {
            Requirement::Current | Requirement::ReadyOnce => freshness == Freshness::Current,
            Requirement::Unchanged => freshness >= Freshness::Unchanged,
        }
    }

    /// Whether it will never hold `from` back again. The status of `from` remembers that, so it outlasts the dependency.
    pub fn is_met_for_good(&self, catalog: &Catalog, from: &Consumer) -> bool {
        match self.requirement {
            Requirement::Current | Requirement::Unchanged => false,
            Requirement::ReadyOnce => {
                let has_been_ready = match catalog.dependency(&self.to, &from.metadata.namespace) {
                    Some(Object::Consumer(consumer)) => consumer.status.first_ready_at.is_some(),
                    other => other.and_then(Object::as_flux).is_some_and(|flux| flux.status.has_been_ready),
                };
                has_been_ready || from.status.satisfied_once.contains(&self.to.as_dependency())
            }
        }
    }
}

impl Id {
    /// `namespace/name` for a Consumer, and with the kind in front for any other.
    pub fn as_dependency(&self) -> String {
        if self.kind == Kind::Consumer { self.key.to_string() } else { self.reference() }
    }
}

impl Consumer {
    pub(crate) fn edges(&self) -> impl Iterator<Item = Edge> {
        self.dependencies().map(|(to, entry)| Edge::new(to, entry))
    }

    /// The edges that can still hold it back.
    pub(crate) fn open_edges(&self, catalog: &Catalog) -> impl Iterator<Item = Edge> {
        self.edges().filter(|edge| !edge.is_met_for_good(catalog, self))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_flags_of_an_entry_come_to_one_requirement() {
        for (once, skip, requirement, met) in [
            (false, false, Requirement::Current, [false, false, true]),
            (false, true, Requirement::Unchanged, [false, true, true]),
            (true, false, Requirement::ReadyOnce, [false, false, true]),
            (true, true, Requirement::ReadyOnce, [false, false, true]),
        ] {
            let entry = serde_json::from_value(json!({"name": "db", "once": once, "skipUnchanged": skip})).unwrap();
            let edge = Edge::new(Id::new(Kind::Consumer, crate::model::Key::new("a", "db")), &entry);
            let found = [Freshness::Behind, Freshness::Unchanged, Freshness::Current].map(|it| edge.is_met_by(it));
            assert_eq!((edge.requirement, found), (requirement, met));
        }
    }
}
