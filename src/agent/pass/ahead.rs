//! Looks at the Bundle's newest revision while the Consumer is held at an older one.
//!
//! If that changes nothing for it, it has nothing to wait for. Otherwise others must know what it is going to want.

use std::sync::Arc;

use super::{End, Pass, prepare::NotPrepared};
use crate::{
    agent::{lease::Lease, policy},
    model::NewestInput,
};

impl Pass<'_> {
    /// `None` lets the look go on.
    pub(super) async fn look_ahead(&mut self, lease: &Arc<Lease>) -> Option<End> {
        let claim = &lease.claim;
        // Only once in a pass, or steady commits would keep one that queues from ever running.
        match (&self.newest, claim.newest.as_ref().zip(claim.settings.as_ref())) {
            (Some(known), _) => lease.edit(|status| status.newest = Some(Box::new(known.clone()))),
            (None, Some((newest, settings))) if policy::must_look_ahead(claim, &lease.status()) => {
                let at_newest = Arc::new(lease.at_newest(newest));
                match self.prepare(&at_newest).await {
                    Ok(prepared) => {
                        let known = NewestInput {
                            stamp: newest.stamp.clone(),
                            input: policy::input_hash(settings, &prepared.content),
                        };
                        lease.edit(|status| status.newest = Some(Box::new(known.clone())));
                        lease.report_newest_footprint(&at_newest);
                        self.newest = Some(known);
                    }
                    Err(NotPrepared::Queued) => return Some(End::Queue),
                    Err(NotPrepared::Waiting(_)) => self.owes_footprint = true,
                }
            }
            (None, _) => {}
        }
        let mut taken = None;
        lease.edit(|status| taken = policy::take_newest_if_same(claim, status));
        taken.inspect(|_| lease.adopt_newest_footprint()).map(End::Report)
    }
}
