//! Downloads and renders a Consumer's input, on a turn of the renderers.

use std::sync::Arc;

use super::{Pass, attempt::guarded};
use crate::{
    agent::{
        Run,
        artifacts::Unavailable,
        lease::Lease,
        targets::{Prepared, TargetWork},
    },
    model::Wait,
};

pub struct Input<'a> {
    /// Text that changes exactly when the content does. If the content cannot be used, this stands for the
    /// error instead, so that the same error does not reset the retry count.
    pub content: String,
    pub run: PreparedRun<'a>,
}

pub enum PreparedRun<'a> {
    Ready(Box<Run>, Box<dyn TargetWork + 'a>),
    /// An attempt fails with this message, in which Secret values are masked.
    Unusable(String),
}

pub enum NotPrepared {
    Queued,
    Waiting(Wait),
}

impl<'a> Pass<'a> {
    pub(super) async fn prepare(&mut self, lease: &Arc<Lease>) -> Result<Input<'a>, NotPrepared> {
        self.claim_slot = None;
        let _turn = self.tickets.renderer(self.news).await.ok_or(NotPrepared::Queued)?;
        let (context, claim) = (self.context, &lease.claim);
        let driver = context.targets.driver(&claim.consumer);
        let (content, message) = match driver.fetch(claim, &context.artifacts).await {
            Ok(files) => {
                let run = Box::new(Run::new(lease.clone(), files, context.work_dir.clone()));
                match guarded(lease, driver.prepare(&run)).await {
                    Ok(Prepared { content, work }) => return Ok(Input { content, run: PreparedRun::Ready(run, work) }),
                    Err(error) => {
                        let message = error.message(&run.mask(error.to_string()).await, "");
                        (message.clone(), message)
                    }
                }
            }
            Err(Unavailable::Waiting(wait)) => return Err(NotPrepared::Waiting(wait)),
            Err(Unavailable::Unusable(error)) => {
                (claim.artifact.as_ref().map(|artifact| artifact.digest.clone()).unwrap_or_default(), error.to_string())
            }
        };
        driver.report_unusable(lease).await;
        Ok(Input { content, run: PreparedRun::Unusable(message) })
    }
}
