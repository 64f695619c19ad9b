//! Follows the Consumers' events and gives each Consumer a pass when it is woken or due.

use std::{collections::BTreeMap, fs, io, path::Path, sync::Arc, time::Duration};

use tokio::{
    sync::{Notify, Semaphore, mpsc},
    task::JoinSet,
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{
    Agent,
    artifacts::ArtifactCache,
    attempts::Attempts,
    net::{self, Nets},
    pass::{self, Context, Next},
    pool::Pool,
    targets::{Host, Targets},
};
use crate::{
    client::{Client, Update},
    model::{ClaimRequest, Consumer, EventData, Key, LookRequest},
    support::{disk, hash::random_token, queue::Queue, work},
};

/// How many passes talk to the server at once. One that queues, renders or runs a target does not count.
const CONCURRENT_CLAIMS: usize = 32;
/// Where runs keep their private copies, in the data directory.
const WORK_DIR: &str = "work";
const GRACE: Duration = Duration::from_secs(10);
const SWEEP_PERIOD: Duration = Duration::from_secs(30);

enum News {
    /// All of the agent's Consumers in a namespace, or in all.
    All(Option<String>, Vec<Key>),
    Changed(Key),
    /// It is deleted, or names another agent.
    NotOurs(Key),
}

pub async fn run(agent: Agent, stop: impl Future<Output = ()>) -> io::Result<()> {
    let scopes = agent.namespaces.clone().map_or(vec![None], |names| names.into_iter().map(Some).collect());
    let (wake, mut woken_by_targets) = mpsc::channel(1024);
    let (_data_dir_lock, context) = start(agent, wake).await?;
    let (tell, mut news) = mpsc::channel(1024);
    let mut followers = JoinSet::new();
    for namespace in scopes {
        followers.spawn(follow(context.client.clone(), context.claim.agent.clone(), namespace, tell.clone()));
    }

    // Each Consumer's `Notify` tells a pass under way that there is news.
    let mut consumers: BTreeMap<Key, Arc<Notify>> = BTreeMap::new();
    let (mut queue, mut passes) = (Queue::<Key>::default(), JoinSet::new());
    let mut sweeps = tokio::time::interval_at(Instant::now() + SWEEP_PERIOD, SWEEP_PERIOD);
    let (mut slot, mut nets, mut looks) = (None, Nets::new(), JoinSet::new());
    tokio::pin!(stop);
    loop {
        tokio::select! {
            () = &mut stop => break,
            Some(news) = news.recv() => {
                let woken = match news {
                    News::All(namespace, keys) => {
                        // A pass finds out what has become of those that are no longer listed.
                        let known = consumers.keys().cloned().chain(context.attempts.consumers());
                        known.filter(|key| namespace.as_ref().is_none_or(|listed| *listed == key.namespace)).chain(keys).collect()
                    }
                    News::Changed(key) => vec![key],
                    News::NotOurs(key) => Vec::from_iter(consumers.contains_key(&key).then_some(key)),
                };
                for key in woken {
                    consumers.entry(key.clone()).or_default().notify_one();
                    queue.schedule(key, Instant::now());
                }
            }
            Some(key) = woken_by_targets.recv() => {
                if consumers.contains_key(&key) {
                    queue.schedule(key, Instant::now());
                }
            }
            free = context.claim_slots.clone().acquire_owned(), if slot.is_none() => slot = free.ok(),
            key = queue.next(), if slot.is_some() => {
                nets.remove(&key);
                let news = consumers.entry(key.clone()).or_default().clone();
                let (context, slot) = (context.clone(), slot.take());
                let span = tracing::info_span!("run", consumer = %key);
                passes.spawn(async move { (pass::run(&context, &key, slot, &news).await, key) }.instrument(span));
            }
            Some(ended) = passes.join_next() => {
                let (next, key) = ended.map_err(io::Error::other)?;
                queue.done(&key);
                let pause = match next {
                    Next::After(pause) => Some(pause),
                    Next::Waiting(pause, net) => {
                        nets.set(key.clone(), net);
                        pause
                    }
                    Next::OnNews => None,
                    Next::Never => consumers.remove(&key).and(None),
                };
                pause.and_then(|pause| Instant::now().checked_add(pause)).into_iter().for_each(|at| queue.schedule(key.clone(), at));
            }
            consumers = nets.next(), if looks.is_empty() => {
                looks.spawn(net::ask(context.client.clone(), LookRequest { agent: context.claim.agent.clone(), consumers }));
            }
            Some(answers) = looks.join_next() => {
                nets.settle(answers.map_err(io::Error::other)?).into_iter().for_each(|key| queue.schedule(key, Instant::now()));
            }
            _ = sweeps.tick() => context.artifacts.sweep(|key| consumers.contains_key(key)).await,
        }
    }
    context.stopping.cancel();
    let _ = tokio::time::timeout(GRACE, async { while passes.join_next().await.is_some() {} }).await;
    passes.shutdown().await;
    Ok(())
}

/// Takes over the data directory, whose lock lasts as long as the returned file is open, and starts the targets.
async fn start(agent: Agent, wake: mpsc::Sender<Key>) -> io::Result<(fs::File, Arc<Context>)> {
    let data_dir = std::path::absolute(&agent.data_dir)?;
    let directory = data_dir.clone();
    let opened = work::blocking(move || io::Result::Ok((take_over(&directory)?, Attempts::load(&directory)))).await;
    let ((lock, holder), attempts) = opened
        .map_err(|error| io::Error::other(format!("cannot use the data directory {}: {error}", data_dir.display())))?;
    let host =
        Host { client: agent.client, agent: agent.name, holder, work_dir: data_dir.join(WORK_DIR), data_dir, wake };
    let targets = Targets::start(agent.targets, &host).await?;
    let (lease_duration, root) = (agent.lease_duration.into(), Some(targets.root()));
    let context = Context {
        claim: ClaimRequest { agent: host.agent, holder: host.holder, lease_duration, root },
        claim_slots: Arc::new(Semaphore::new(CONCURRENT_CLAIMS)),
        attempts,
        artifacts: ArtifactCache::new(host.client.clone(), &host.data_dir, agent.limits),
        targets,
        client: host.client,
        work_dir: host.work_dir,
        requeue_dependency: agent.requeue_dependency.into(),
        renderers: Pool::new(agent.concurrency),
        workers: Pool::new(agent.concurrency),
        stopping: CancellationToken::new(),
    };
    Ok((lock, Arc::new(context)))
}

/// Locks the directory, clears what a crash left, and returns the identity that goes with it.
fn take_over(data_dir: &Path) -> io::Result<(fs::File, String)> {
    let lock = disk::lock(data_dir, "agent.lock")?;
    disk::remove(&data_dir.join(WORK_DIR))?;
    let path = data_dir.join("agent.id");
    let stored = fs::read_to_string(&path).ok().filter(|id| !id.is_empty()).map_or_else(random_token, Ok)?;
    fs::write(&path, &stored)?;
    // A copy of the directory is another holder, since the lock does not cover it.
    let inode = std::os::unix::fs::MetadataExt::ino(&lock.metadata()?);
    Ok((lock, format!("{stored}-{inode}")))
}

async fn follow(client: Client, agent: String, namespace: Option<String>, tell: mpsc::Sender<News>) {
    let mut subscription = client.subscribe::<Consumer>(namespace.as_deref());
    let mut last_error = None;
    loop {
        let news = match subscription.next().await {
            Ok(Update::Listed(consumers)) => {
                let own = consumers.iter().filter(|consumer| consumer.spec.agent == agent);
                let mut keys: Vec<Key> = own.map(|consumer| consumer.metadata.key()).collect();
                keys.sort();
                tracing::info!(
                    agent,
                    namespace = namespace.as_deref().unwrap_or("*"),
                    consumers = keys.len(),
                    "following"
                );
                if let Some(other) = consumers.first().filter(|_| keys.is_empty()) {
                    tracing::warn!(
                        agent,
                        seen = other.spec.agent,
                        "all Consumers in sight name other agents; check --name and the token"
                    );
                }
                News::All(namespace.clone(), keys)
            }
            Ok(Update::Changed(event)) => match &event.data {
                EventData::Summary(summary) if summary.agent.as_ref() == Some(&agent) && !event.is_deletion() => {
                    News::Changed(event.key())
                }
                _ => News::NotOurs(event.key()),
            },
            Err(error) => {
                // An outage is logged once, and again if it turns into another kind of failure.
                let kind = (std::mem::discriminant(&error), error.status());
                if last_error.replace(kind) != Some(kind) {
                    tracing::warn!(%error, "cannot follow events; trying again");
                }
                continue;
            }
        };
        last_error = None;
        if tell.send(news).await.is_err() {
            return;
        }
    }
}
