//! The producing loop: poll, compose, publish.

mod binding;
mod build;
mod externals;
mod input;
mod once;
mod poll;
mod publish;
mod record;
mod remotes;
mod run;
mod status;
mod wave;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use tokio::sync::{mpsc, oneshot};

pub use externals::{External, Externals};
pub use once::build_once;
pub use status::Retention;

use crate::{
    limits::Limits,
    model::{Bundle, FluxId, Key, RemoteStatus},
    store::{Artifacts, Store},
};

/// Completes a sentence about `git.url`.
pub const LOCAL_REFUSED: &str = "is a local path, which this server reads only when started with --allow-local";

#[derive(Clone)]
pub struct Settings {
    pub data_dir: PathBuf,
    /// What artifact URLs start with, without a trailing slash.
    pub base_url: String,
    pub allow_local: bool,
    /// Something offers the artifacts of Flux sources.
    pub has_flux_sources: bool,
    pub git: crate::git::Options,
    pub limits: Limits,
    pub wave_timeout: Duration,
    pub retention: Retention,
}

enum Command {
    /// Poll every remote under a Bundle, and tell when the result is published.
    Reconcile(Key, Option<oneshot::Sender<()>>),
    /// Look at a Bundle again without polling.
    Check(Key),
    Offer(FluxId, Option<External>),
    /// Poll the mirrors of a repository, given in its spellings, and tell how many there are.
    Pushed(BTreeSet<String>, oneshot::Sender<usize>),
    Describe(Vec<Arc<Bundle>>, oneshot::Sender<Vec<Vec<RemoteStatus>>>),
}

/// Talks to the loop.
#[derive(Clone)]
pub struct Bundler {
    commands: mpsc::Sender<Command>,
    pub artifacts: Arc<Artifacts>,
}

impl Bundler {
    /// The handle, and the loop, which runs until it is dropped.
    pub fn new(store: Store, settings: Settings) -> (Self, impl Future<Output = ()> + Send) {
        let (commands, received) = mpsc::channel(1024);
        let state = run::Loop::new(store, settings);
        (Self { commands, artifacts: state.artifacts() }, state.run(received))
    }

    /// Polls every remote under a Bundle. With `wait`, returns once the outcome is published.
    pub async fn reconcile(&self, key: Key, wait: bool) {
        let (done, published) = oneshot::channel();
        let _ = self.commands.send(Command::Reconcile(key, wait.then_some(done))).await;
        if wait {
            let _ = published.await;
        }
    }

    /// Like `reconcile`, for a caller that cannot wait even for room in the queue.
    pub fn request_poll(&self, key: Key) {
        let _ = self.commands.try_send(Command::Reconcile(key, None));
    }

    /// Tells what a Flux source now gives, or that no Bundle names it any more.
    pub async fn offer(&self, source: FluxId, external: Option<External>) {
        let _ = self.commands.send(Command::Offer(source, external)).await;
    }

    /// Polls the mirrors of a repository soon, and returns how many there are.
    pub async fn pushed(&self, spellings: BTreeSet<String>) -> usize {
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.send(Command::Pushed(spellings, reply)).await;
        answer.await.unwrap_or_default()
    }

    /// Reports that a Bundle's file could not be served. If the loop is busy, its sweep will see it.
    pub fn report_lost(&self, key: Key) {
        let _ = self.commands.try_send(Command::Check(key));
    }

    /// The polling of each Bundle's Git includes.
    pub async fn remotes(&self, bundles: Vec<Arc<Bundle>>) -> Vec<Vec<RemoteStatus>> {
        let (reply, answer) = oneshot::channel();
        let _ = self.commands.send(Command::Describe(bundles, reply)).await;
        answer.await.unwrap_or_default()
    }
}
