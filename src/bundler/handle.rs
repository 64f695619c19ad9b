//! Talks to the loop, in this process or in the replica that leads.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};

use super::{MemberWriter, Settings, run::Loop};
use crate::{
    model::{
        FluxId, Key, RemoteStatus,
        footprint::Outlook,
        gate::{Lagging, Wave},
    },
    source::flux::Offer,
    store::{Artifacts, Error, Store},
};

/// How long a request that can do without the leader's answer waits for it.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// What any replica may ask.
#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Question {
    /// Poll every remote under a Bundle. With `wait`, answer once the outcome is published.
    Reconcile { namespace: String, name: String, wait: bool },
    /// Poll the mirrors of a repository, given in its spellings.
    Pushed(BTreeSet<String>),
    /// Tell how these Bundles, by namespace and name, are polled.
    Describe(Vec<(String, String)>),
    /// Tell which Bundles may not have a wave's commit yet, and poll for it.
    Lagging(Wave),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Answer {
    pub mirrors: usize,
    pub remotes: Vec<Vec<RemoteStatus>>,
    /// By namespace and name.
    pub lagging: Option<Vec<(String, String, Outlook)>>,
    /// The leader has no loop yet, since it cannot read the cluster.
    pub is_declined: bool,
}

pub(super) enum Command {
    Ask(Question, oneshot::Sender<Answer>),
    /// Look at a Bundle again without polling.
    Check(Key),
    Offer(FluxId, Option<Offer>),
}

#[derive(Clone)]
pub struct Bundler {
    store: Store,
    pub settings: Arc<Settings>,
    /// Leads to this process's last loop, which may have ended.
    commands: Arc<Mutex<Option<mpsc::Sender<Command>>>>,
    pub artifacts: Arc<Artifacts>,
}

impl Bundler {
    pub fn new(store: Store, settings: Arc<Settings>, artifacts: Arc<Artifacts>) -> Self {
        Self { store, settings, commands: Arc::default(), artifacts }
    }

    /// A loop that starts from nothing but the store, writes through `store`, and runs until it is dropped.
    pub fn start_loop(
        &self,
        store: Store,
        members: Option<Arc<dyn MemberWriter>>,
    ) -> impl Future<Output = ()> + Send + use<> {
        let (commands, received) = mpsc::channel(1024);
        *self.commands.lock() = Some(commands);
        let (state, this) = (Loop::new(store, self.settings.clone(), self.artifacts.clone(), members), self.clone());
        async move {
            tokio::select! {
                () = state.run(received) => {}
                () = this.store.answer_requests(|question| this.answer_replica(question)), if this.store.is_shared() => {}
            }
        }
    }

    /// Answers for a leader that cannot start its loop. No poll is lost, since a new loop polls everything.
    pub async fn decline_questions(store: &Store) {
        let declined = serde_json::json!(Answer { is_declined: true, ..Answer::default() }).to_string();
        store.answer_requests(|_| std::future::ready(declined.clone())).await;
    }

    /// Whether the loop runs in this process.
    pub fn is_here(&self) -> bool {
        self.local().is_some()
    }

    fn local(&self) -> Option<mpsc::Sender<Command>> {
        self.commands.lock().clone().filter(|commands| !commands.is_closed())
    }

    async fn ask_here(&self, question: Question) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        self.local()?.send(Command::Ask(question, reply)).await.ok()?;
        answer.await.ok()
    }

    async fn answer_replica(&self, question: String) -> String {
        // A question from a newer release gets the empty answer.
        let answer = match serde_json::from_str(&question) {
            Ok(question) => self.ask_here(question).await,
            Err(_) => None,
        };
        serde_json::json!(answer.unwrap_or_default()).to_string()
    }

    /// After `patience` the answer is the empty one, but the question stands.
    async fn ask(&self, question: Question, patience: Duration) -> Result<Answer, Error> {
        if let Some(answer) = self.ask_here(question.clone()).await {
            return Ok(answer);
        }
        let posted = self.store.post(&serde_json::json!(question).to_string()).await?;
        let answer = tokio::time::timeout(patience, posted.answer()).await;
        Ok(answer.ok().and_then(|answer| serde_json::from_str(&answer).ok()).unwrap_or_default())
    }

    /// Polls every remote under a Bundle. With `wait`, returns once the outcome is published.
    pub async fn reconcile(&self, key: Key, wait: bool) -> Result<(), Error> {
        let question = Question::Reconcile { namespace: key.namespace, name: key.name, wait };
        if self.ask(question, if wait { Duration::MAX } else { Duration::ZERO }).await?.is_declined && wait {
            return Err(Error::leader_not_started());
        }
        Ok(())
    }

    /// Polls the mirrors of a repository soon, and returns how many there are.
    pub async fn pushed(&self, spellings: BTreeSet<String>) -> Result<usize, Error> {
        self.ask(Question::Pushed(spellings), ANSWER_TIMEOUT).await.map(|answer| answer.mirrors)
    }

    /// The polling of each Bundle's Git includes; nothing while no replica leads.
    pub async fn remotes(&self, bundles: Vec<Key>) -> Vec<Vec<RemoteStatus>> {
        let question = Question::Describe(bundles.into_iter().map(|key| (key.namespace, key.name)).collect());
        self.ask(question, ANSWER_TIMEOUT).await.unwrap_or_default().remotes
    }

    pub async fn lagging(&self, wave: Wave) -> Lagging {
        let lagging = self.ask(Question::Lagging(wave), ANSWER_TIMEOUT).await.ok()?.lagging?;
        Some(lagging.into_iter().map(|(namespace, name, outlook)| (Key::new(namespace, name), outlook)).collect())
    }

    /// Tells what a Flux source now offers, or that no Bundle names it any more.
    pub async fn offer(&self, source: FluxId, offer: Option<Offer>) {
        if let Some(commands) = self.local() {
            let _ = commands.send(Command::Offer(source, offer)).await;
        }
    }

    /// Reports that a Bundle's file could not be served. A loop that is busy or elsewhere sees it in its sweep.
    pub fn report_lost(&self, key: Key) {
        if let Some(commands) = self.local() {
            let _ = commands.try_send(Command::Check(key));
        }
    }
}
