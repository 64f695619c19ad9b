//! Requests to reconcile a Bundle. Each is answered by the first wave that starts after its polls.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::oneshot;

use super::{
    handle::Answer,
    plan::{MemberState, Publication, Schedule, Trigger, WaveId},
};
use crate::{
    model::{Key, catalog::Catalog, graph},
    source::{Source, Ticket},
};

pub enum Asker {
    Annotation(String),
    Caller(oneshot::Sender<Answer>),
    /// A caller who does not wait for the outcome.
    NotWaiting,
}

struct Request {
    key: Key,
    asker: Asker,
    stage: Stage,
}

enum Stage {
    Fetching(Vec<Ticket>),
    /// The first wave that can answer it.
    Building(WaveId),
}

impl Request {
    fn is_answered_by(&self, publication: &Publication) -> bool {
        let (Stage::Building(first), Some(built)) = (&self.stage, publication.built.get(&self.key)) else {
            return false;
        };
        built.wave >= *first && !built.outcome.is_pending()
    }
}

#[derive(Default)]
pub struct Requests(Vec<Request>);

fn under(catalog: &Catalog, key: &Key) -> BTreeSet<Key> {
    graph::reachable([key.clone()], |key| catalog.included_by(key))
}

impl Requests {
    /// Polls every source under the Bundle.
    pub fn add(&mut self, key: Key, asker: Asker, catalog: &Catalog, sources: &mut impl Source) {
        self.0.retain(|earlier| match (&earlier.asker, &asker) {
            (Asker::Caller(caller), _) => !caller.is_closed(),
            (Asker::Annotation(_), Asker::Annotation(_)) | (Asker::NotWaiting, _) => earlier.key != key,
            _ => true,
        });
        let tickets = under(catalog, &key).iter().flat_map(|key| sources.refresh(key)).collect();
        self.0.push(Request { key, asker, stage: Stage::Fetching(tickets) });
    }

    /// The requested Bundles whose polls have not ended.
    pub fn fetching(&self) -> BTreeSet<&Key> {
        self.0
            .iter()
            .filter(|request| matches!(request.stage, Stage::Fetching(_)))
            .map(|request| &request.key)
            .collect()
    }

    /// Asks for a wave for each request whose polls have ended, and answers those whose Bundle is gone.
    pub fn advance(&mut self, catalog: &Catalog, sources: &impl Source, schedule: &mut Schedule) {
        self.answer(|request| catalog.bundle(&request.key).is_none());
        for request in &mut self.0 {
            if matches!(&request.stage, Stage::Fetching(tickets) if !tickets.iter().any(|it| sources.is_fetching(it))) {
                request.stage = Stage::Building(schedule.next_wave());
                schedule.trigger(Trigger::new([request.key.clone()], MemberState::default()));
            }
        }
    }

    /// The annotations that a publication answers.
    pub fn handled_by(&self, publication: &Publication) -> BTreeMap<Key, String> {
        let handled = self.0.iter().filter_map(|request| match &request.asker {
            Asker::Annotation(at) if request.is_answered_by(publication) => Some((request.key.clone(), at.clone())),
            _ => None,
        });
        handled.collect()
    }

    pub fn published(&mut self, publication: &Publication, refused: &BTreeSet<Key>) {
        self.answer(|request| request.is_answered_by(publication) && !refused.contains(&request.key));
    }

    fn answer(&mut self, is_done: impl Fn(&Request) -> bool) {
        for request in self.0.extract_if(.., |request| is_done(request)) {
            if let Asker::Caller(caller) = request.asker {
                let _ = caller.send(Answer::default());
            }
        }
    }
}
