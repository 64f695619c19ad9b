//! The `command` target: whichever program or library [`Target`] the operator registered under a name.

use std::{collections::BTreeMap, sync::Arc};

use async_trait::async_trait;

use super::{Host, Prepared, Run, Target, TargetDriver, TargetWork, command};
use crate::{
    agent::{error::RunError, lease::Lease, pool::Worker},
    model::{Consumer, TargetKind, Wait},
    support::{suggest, work},
};

pub struct Registered(BTreeMap<String, Arc<dyn Target>>);

#[derive(Debug, thiserror::Error)]
#[error("the agent has no command {name:?}{advice}")]
struct UnknownCommand {
    name: String,
    advice: String,
}

impl Registered {
    pub async fn start(targets: BTreeMap<String, Arc<dyn Target>>, host: &Host) -> Self {
        let work_dir = host.work_dir.clone();
        work::blocking(move || command::remove_values_files(&work_dir)).await;
        Self(targets)
    }

    fn find(&self, consumer: &Consumer) -> Result<&dyn Target, UnknownCommand> {
        let name = match consumer.spec.target.kind() {
            Some(TargetKind::Command(command)) => &*command.name,
            _ => "",
        };
        self.0.get(name).map(|target| &**target).ok_or_else(|| {
            let hint = suggest::hint(name, self.0.keys().map(String::as_str));
            let advice = if hint.is_empty() { "; start it with --command NAME=PROGRAM".into() } else { hint };
            UnknownCommand { name: name.into(), advice }
        })
    }
}

#[async_trait]
impl TargetDriver for Registered {
    async fn prepare<'a>(&'a self, run: &Run) -> Result<Prepared<'a>, RunError> {
        let target = self.find(run.consumer()).map_err(|unknown| RunError::Target(unknown.into()))?;
        Ok(Prepared { content: target.content(run).await.map_err(RunError::Command)?, work: Box::new(Call(target)) })
    }

    async fn remove(&self, lease: &Lease, _: &Worker) -> Result<Option<Wait>, RunError> {
        let consumer = &lease.claim.consumer;
        // A command that is not registered has applied nothing that this agent could undo.
        if let Some(target) = self.find(consumer).ok().filter(|_| !consumer.orphans()) {
            target.remove(consumer).await.map_err(RunError::Command)?;
        }
        Ok(None)
    }
}

struct Call<'a>(&'a dyn Target);

#[async_trait]
impl TargetWork for Call<'_> {
    async fn apply(&self, run: &Run) -> Result<(), RunError> {
        self.0.apply(run).await.map_err(RunError::Command)
    }
}
