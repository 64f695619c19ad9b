//! The agent's pass, with the policy's decisions and without its effects.

use super::{
    referee::version_in,
    world::{World, key},
};
use crate::{
    agent::policy::{self, RunOutcome},
    model::{AfterWrite, Claim, ClaimRequest, ConsumerStatus, Duration, NewestInput, StatusWrite, Timestamp, gate},
};

/// Too long to hide a lost wake-up.
const SAFETY_NET: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Agent {
    pub has_news: bool,
    next_look: Option<Timestamp>,
    attempt: Option<Attempt>,
    /// A status that the server refused, with the settings that it was for.
    refused: Option<(Option<String>, ConsumerStatus)>,
}

struct Attempt {
    claim: Claim,
    status: ConsumerStatus,
    ends_at: Timestamp,
    /// It only waits, as for health, so a newer input may end it.
    gives_way: bool,
}

impl Agent {
    pub fn has_work(&self, now: Timestamp) -> bool {
        match &self.attempt {
            Some(attempt) => attempt.ends_at <= now || (attempt.gives_way && self.has_news),
            None => self.has_news || self.next_look.is_some_and(|at| at <= now),
        }
    }
}

impl World {
    pub fn crash(&mut self, index: usize) {
        self.referee.note(self.now, format!("the agent of c{index} crashes"));
        self.referee.may_have_given_up = true;
        self.agents[index] = Agent { has_news: true, ..Agent::default() };
    }

    pub fn work(&mut self, index: usize) {
        self.agents[index].has_news = false;
        let Some(attempt) = self.agents[index].attempt.take() else { return self.look(index) };
        let (claim, present) = (&attempt.claim, self.consumer(index));
        let outcome = if attempt.ends_at <= self.now {
            match self.is_stormy && self.random.u8(..5) == 0 {
                true => RunOutcome::Failed { message: "boom".into(), output: String::new() },
                false => RunOutcome::Applied { revision: claim.revision(), output: String::new() },
            }
        } else if present.status.stamp != claim.stamp
            || present.metadata.generation != claim.consumer.metadata.generation
        {
            RunOutcome::Superseded
        } else {
            self.agents[index].attempt = Some(attempt);
            return;
        };
        self.report(index, claim, attempt.status, outcome, AfterWrite::Release);
        self.agents[index].has_news = true;
    }

    fn look(&mut self, index: usize) {
        let request =
            ClaimRequest { agent: "default".into(), holder: "h".into(), lease_duration: SAFETY_NET, root: None };
        let claim = self.write(|catalog, now| gate::claim(catalog, &key(index), request, "token".into(), now).ok());
        let mut claim = claim.unwrap();
        if let Some((_, status)) = self.agents[index].refused.take().filter(|(settings, _)| *settings == claim.settings)
        {
            claim.consumer.status = status.with_server_fields(&claim.consumer.status);
        }
        let mut status = policy::catch_up(&claim.consumer, self.now);
        let input = |revision: &str| {
            policy::input_hash(claim.settings.as_ref().unwrap(), &version_in(revision, index).to_string())
        };
        if let Some(newest) = claim.newest.as_ref().filter(|_| policy::must_look_ahead(&claim, &status)) {
            status.newest =
                Some(Box::new(NewestInput { stamp: newest.stamp.clone(), input: input(&newest.artifact.revision) }));
        }
        let outcome = policy::take_newest_if_same(&claim, &mut status).or_else(|| {
            claim.stamp.iter().for_each(|stamp| policy::observe(&mut status, stamp, input(&claim.revision())));
            policy::instead_of_run(&claim, &status, claim.wait.clone(), claim.stamp.is_some(), self.now)
        });
        if let Some(outcome) = outcome {
            self.report(index, &claim, status, outcome, AfterWrite::Release);
            return;
        }
        self.referee.begin(self.now, index, &claim);
        if !policy::is_routine(&status) {
            let running = RunOutcome::Running { revision: claim.revision() };
            status = self.report(index, &claim, status, running, AfterWrite::Renew);
        }
        let (ends_at, gives_way) = (Duration::from_secs(self.random.u32(..3)).after(self.now), self.random.bool());
        self.agents[index].attempt = Some(Attempt { claim, status, ends_at, gives_way });
    }

    fn report(
        &mut self,
        index: usize,
        claim: &Claim,
        status: ConsumerStatus,
        outcome: RunOutcome,
        then: AfterWrite,
    ) -> ConsumerStatus {
        let status = policy::decide(&claim.consumer, status, outcome.clone(), SAFETY_NET, self.now);
        let lease = claim.lease.clone();
        let write = StatusWrite { lease, status: Some(status.clone()), footprint: None, newest_footprint: None, then };
        let is_stored = self.write(|catalog, now| gate::write_status(catalog, &key(index), write, now).is_ok());
        self.referee.end(self.now, index, &outcome, is_stored);
        let agent = &mut self.agents[index];
        agent.next_look = policy::next_look(&claim.consumer.spec, &status);
        agent.refused = (!is_stored).then(|| (claim.settings.clone(), status.clone()));
        status
    }
}
